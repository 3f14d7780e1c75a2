"""Scout's main loop: explore, fit a model, plan on it, and evaluate the plans, in growing rounds."""

import logging
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import Brief, RemainingBudget, RolloutRequest
from clew.agents.scout.candidate_generator import CandidateGenerator
from clew.agents.scout.candidate_runner import CandidateRunner
from clew.agents.scout.exploration_policy import ExplorationConfig, ExplorationPolicy, ExplorationState
from clew.agents.scout.intrinsic_rewards import IntrinsicPlanner
from clew.agents.scout.model_store import ModelStore
from clew.agents.scout.policy_selector import CandidatePolicy, PolicySelector
from clew.agents.scout.replay_buffer import BUFFER_CAPACITY
from clew.agents.scout.stopping_criterion import StoppingCriterion
from clew.agents.scout.trajectories import sample_trajectories
from clew.core.objective import UNLIMITED
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.jit.records import to_record
from clew.model_learning.forward_filter import ForwardFilter
from clew.model_learning.model_selection import compute_fit_budget

logger = logging.getLogger(__name__)

# These keep one round's steps within the replay buffer's free capacity.
_MAX_ROUND_STEPS: Final = BUFFER_CAPACITY / 3
_MAX_RECORDED_EPISODE_STEPS: Final = BUFFER_CAPACITY // 10
_MIN_PLANNING_SECONDS: Final = 1e-3


@dataclass(frozen=True)
class LoopConfig:
    # A round has this many steps, or this fraction of the steps so far if that is more.
    # Shorter rounds use steps better, and spend more time on fitting and planning.
    min_round_steps: int = 300
    round_growth: float = 0.6
    # It has at most this fraction of the steps left. Lower leaves more rounds in which to repair a plan.
    max_remaining_fraction: float = 0.7
    # The steps left, relative to the steps taken, below which a round is near the end, and below which there
    # is only evaluation. Higher values select more reliably, and explore less.
    near_end_fraction: float = 0.2
    evaluation_only_fraction: float = 0.025
    # After convergence, the next round waits for this multiple of the steps taken. Lower spends more time.
    converged_pause_factor: int = 2

    # The fraction of a round for the incumbent with random actions, which tests the model near its path, and
    # the range of their probability. These steps are taken from exploration.
    noisy_incumbent_fraction: float = 0.12
    noisy_incumbent_epsilons: tuple[float, float] = (0.03, 0.3)
    # The largest fraction of a round for evaluating candidates. These are taken from exploration too.
    evaluation_fraction: float = 0.25

    # Exploration recounts the model when the buffer has grown by this fraction.
    # Lower keeps the model more current, and is slower.
    recount_growth: float = 0.06
    # The (min, max) steps for one set of Q-tables, unless more are needed to bring their cost for each step
    # down to the second value. Fewer steps give more varied targets, and are slower.
    steps_per_q_tables: tuple[int, int] = (50, 2000)
    max_cost_per_step: float = 4000
    exploration: ExplorationConfig = ExplorationConfig()  # noqa: RUF009

    # Planner effort for each unit of the fitting budget, which gives planning about a third as much time, and
    # the least effort near the end. More gives better controllers, and is slower.
    effort_per_fit_cost: float = 0.3e-10
    min_final_effort: float = 0.07
    # The fraction of the remaining seconds that fitting may take, and then planning.
    # Higher leaves time for fewer rounds.
    time_fraction: float = 0.3


_DEFAULT_CONFIG: Final = LoopConfig()


class TrainingLoop:
    def __init__(self, brief: Brief, max_nodes: int | None, config: LoopConfig = _DEFAULT_CONFIG) -> None:
        self._brief = brief
        self._config = config
        self._rng = np.random.default_rng(brief.seed)
        self.store = ModelStore(brief, self._rng)
        self.selector = PolicySelector(brief.goal_reward)
        self.has_converged = False
        self._generator = CandidateGenerator(brief, self.store, self.selector, max_nodes)
        self._stopping_criterion = StoppingCriterion(self.selector, brief.spaces.allowed)
        # A recorded episode is abandoned after this many steps, so that it cannot use the whole budget.
        self._step_limit = brief.max_steps

    def generate_rollouts(self, budget: RemainingBudget) -> Iterator[RolloutRequest]:
        """Yield requests without end. The caller stops when the budget is spent, or at `has_converged`."""
        config = self._config
        selector = self.selector
        self._step_limit = min(self._step_limit, config.min_round_steps + budget.get_step_count())
        first_epsilon = 0.0 if selector.candidates else 1.0
        yield from self.run_candidate(selector.incumbent, episode_count=1, epsilon=first_epsilon)

        while budget.get_remaining_steps() > config.evaluation_only_fraction * budget.get_step_count():
            problem = yield from self._run_round(budget)
            self.has_converged = self._stopping_criterion.check_convergence(budget, self.store.hmm, problem)
            if self.has_converged:
                logger.info("Converged after %d steps", budget.get_step_count())
                pause_steps = config.converged_pause_factor * budget.get_step_count()
                yield from self.run_candidate(selector.incumbent, step_count=pause_steps, is_recording=False)

        while True:
            yield from self._evaluate_candidates(budget, budget.get_remaining_steps())
            episode_count = 1 + selector.incumbent.episode_count
            yield from self.run_candidate(selector.incumbent, episode_count, is_recording=False)

    def run_candidate(
        self,
        candidate: CandidatePolicy,
        episode_count: int = UNLIMITED,
        step_count: float = UNLIMITED,
        epsilon: float = 0.0,
        is_recording: bool = True,
    ) -> Iterator[RolloutRequest]:
        """Run whole episodes of `candidate`, until `episode_count` or `step_count` is reached.

        Args:
            epsilon: The probability of a random action. Returns are added to `candidate` only if it is 0.
            is_recording: Whether to add the steps to the replay buffer.
        """
        is_limited = is_recording and not candidate.is_user_supplied
        runner = CandidateRunner.create(
            candidate,
            self._brief,
            self.store.buffer,
            epsilon=epsilon,
            is_recording=is_recording,
            step_limit=self._step_limit if is_limited else UNLIMITED,
        )
        yield RolloutRequest(runner, episode_count, math.ceil(min(step_count, UNLIMITED)))
        if not epsilon:
            candidate.add_returns(runner.totals)

    def get_incumbent_rules(self) -> RuleTable:
        """Return the incumbent's rules, with a column for each observation in the replay buffer."""
        buffer = self.store.buffer
        max_observation = int(buffer.observation[: buffer.row_count].max(initial=0))
        return self.selector.incumbent.pad_rules(max_observation + 1)

    def _run_round(self, budget: RemainingBudget) -> Generator[RolloutRequest, None, Problem | None]:
        """Return the problem that was planned for, if there was one."""
        config = self._config
        first_step = budget.get_step_count()
        round_steps = min(
            max(config.min_round_steps, config.round_growth * first_step),
            config.max_remaining_fraction * budget.get_remaining_steps(),
            _MAX_ROUND_STEPS,
        )
        self._step_limit = min(
            self._brief.max_steps, max(config.min_round_steps, first_step // 2), _MAX_RECORDED_EPISODE_STEPS
        )

        if self.selector.incumbent.episode_count:
            yield from self.run_candidate(
                self.selector.incumbent,
                step_count=config.noisy_incumbent_fraction * round_steps,
                epsilon=self._rng.uniform(*config.noisy_incumbent_epsilons),
            )
        yield from self._explore(
            budget, last_step=first_step + (1 - config.evaluation_fraction) * round_steps
        )

        fit_budget = compute_fit_budget(first_step + round_steps)
        yield from self._fit_model(budget, fit_budget)

        effort = config.effort_per_fit_cost * (fit_budget - compute_fit_budget(first_step))
        is_near_end = budget.get_remaining_steps() < config.near_end_fraction * first_step
        if is_near_end:
            effort = max(effort, config.min_final_effort)
        seconds = config.time_fraction * max(budget.get_remaining_seconds(), _MIN_PLANNING_SECONDS)
        problem = self._generator.generate_candidates(effort, seconds, is_near_end)

        yield from self._evaluate_candidates(budget, config.evaluation_fraction * round_steps)
        incumbent = self.selector.incumbent
        logger.info(
            "After %d steps, the best controller has %d nodes and a mean return of %.4g over %d episodes",
            budget.get_step_count(),
            incumbent.rules.node_count,
            incumbent.mean_return,
            incumbent.episode_count,
        )
        return problem

    def _explore(self, budget: RemainingBudget, last_step: float) -> Iterator[RolloutRequest]:
        """Run the exploration policy until `budget.get_step_count()` reaches `last_step`."""
        config = self._config
        brief = self._brief
        horizon = min(self._step_limit, 1 / (1 - brief.discount) if brief.discount < 1 else math.inf)
        while budget.get_step_count() < last_step:
            hmm = self.store.hmm
            action_counts = self.store.count_task_actions()
            belief = ForwardFilter.from_hmm(hmm, brief.rng, self.store.selector.filter_config)
            planner = IntrinsicPlanner(hmm, brief.spaces.allowed, horizon, self._rng)
            trajectories = sample_trajectories(hmm, self._rng)
            recount_step = min(
                budget.get_step_count() + config.recount_growth * hmm.sequence.row_count, last_step
            )
            while budget.get_step_count() < recount_step:
                trajectory = trajectories[self._rng.integers(len(trajectories))]
                policy = ExplorationPolicy(
                    buffer=self.store.buffer,
                    state_sequence=hmm.state_sequence,
                    trajectories=trajectories,
                    belief=belief,
                    quantizer=hmm.sequence.quantizer,
                    q_tables=planner.sample_q_tables(action_counts, trajectory),
                    action_counts=action_counts,
                    allowed=brief.spaces.allowed,
                    step_limit=self._step_limit,
                    rng=brief.rng,
                    config=to_record(config.exploration),
                    status=ExplorationState.create(),
                )
                step_count = np.clip(recount_step - budget.get_step_count(), *config.steps_per_q_tables)
                step_count = max(step_count, planner.last_cost / config.max_cost_per_step)
                yield RolloutRequest(
                    policy, step_count=math.ceil(min(step_count, last_step - budget.get_step_count()))
                )

    def _fit_model(self, budget: RemainingBudget, fit_budget: float) -> Iterator[RolloutRequest]:
        """Yield empty requests while fitting, so that the caller can report progress or stop."""
        self.store.compact()
        reserved_seconds = (1 - self._config.time_fraction) * budget.get_remaining_seconds()
        for _ in self.store.selector.fit(
            fit_budget, lambda: budget.get_remaining_seconds() < reserved_seconds
        ):
            yield RolloutRequest()

    def _evaluate_candidates(self, budget: RemainingBudget, max_steps: float) -> Iterator[RolloutRequest]:
        last_step = budget.get_step_count() + max_steps
        evaluated = []
        while budget.get_step_count() < last_step:
            candidate = self.selector.select_next_candidate()
            if candidate is None:
                break
            episode_count = 2 + candidate.episode_count // 2
            yield from self.run_candidate(candidate, episode_count, last_step - budget.get_step_count())
            evaluated.append(candidate)
        self.selector.finish_round(evaluated)

"""The backend for a Gymnasium environment with no known model, in which scores are sampled."""

import random
from dataclasses import replace
from functools import cache
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.env_spec import EnvSpec
from clew.core.environment import EpisodeResult
from clew.core.lazy import cache_weakly
from clew.core.minimization import minimize_controller
from clew.core.objective import Objective
from clew.core.rule_table import RuleTable
from clew.core.spaces import ABANDON, Spaces
from clew.evaluation.monte_carlo import EpisodeSample, MonteCarloConfig, estimate_score, sample_episodes
from clew.evaluation.score import Score
from clew.simulation.env_adapter import EnvAdapter
from clew.simulation.rollout import ControllerAgent, make_rule_lookup
from clew.training.backends.base import (
    BASELINE_SEED,
    Baseline,
    LearnerChoice,
    ScoredTable,
    ScoringCallback,
    ignore_progress,
)
from clew.training.backends.online import OnlineBackend
from clew.training.request import TrainingRequest
lazy from clew.agents.base import Learner
lazy from clew.training.backends.env_session import EnvSession

# Training seeds are below 2**32, so training, pruning and scoring never share their episodes.
_PRUNING_SEED: Final = 2**32 + 2
_FIRST_SCORING_SEED: Final = 2**33

_SCORING_CONFIG: Final = MonteCarloConfig()
# Every result has a baseline, so it is limited to about 0.1 seconds.
_BASELINE_CONFIG: Final = MonteCarloConfig(min_episodes=30, sufficient_steps=10_000)


class EnvBackend(OnlineBackend[EnvSpec]):
    default_learner = LearnerChoice(
        learner="scout",
        reason="the model is unknown, and scout finds out whether memory is needed",
        parameters={"thrifty": True},
        budget=300_000,
    )
    _training_environment: EnvAdapter | None = None
    _scored_sample: EpisodeSample | None = None  # The episodes of the latest score.

    def create_session(self, learner: Learner, request: TrainingRequest) -> EnvSession:
        session = EnvSession(learner, self.dynamics, request)
        self._training_environment = session.environment
        return session

    def create_environment(self, seed: int) -> EnvAdapter:
        return EnvAdapter(self.dynamics, seed)

    def get_abort_reward(self) -> float:
        """Return the lowest reward that training or random actions have produced, or 0."""
        training_min_reward = self._training_environment.min_reward if self._training_environment else 0.0
        return min(training_min_reward, _sample_random_episodes(self.dynamics).min_reward)

    def evaluate_controller(self, controller: Controller, progress_callback: ScoringCallback) -> Score:
        return replace(self._sample_score(controller)[0], rule_count=controller.rule_count)

    def evaluate_table(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        score, agent = self._sample_score(Controller(self.to_named_rules(table, spaces)))
        return ScoredTable(score, table, _mark_reached_rules(agent, table, spaces))

    def prune_and_evaluate(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        """Sampling can miss a reachable rule, so the pruned table is scored on other episodes."""
        pruned = minimize_controller(table, self.find_reachable_rules(table, spaces))
        return self.evaluate_table(pruned, spaces)

    def find_reachable_rules(self, table: RuleTable, spaces: Spaces) -> BoolArray:
        environment = self.create_environment(_PRUNING_SEED)

        def look_up_rule(node: int, observation: int) -> tuple[int, int]:
            column = spaces.observation_index.get(environment.observation_names[observation])
            if column is None:
                return ABANDON, node
            return table.action.item(node, column), table.target.item(node, column)

        agent = ControllerAgent(look_up_rule, environment)
        _sample_episodes(agent, self.dynamics, _SCORING_CONFIG)
        return _mark_reached_rules(agent, table, spaces)

    def compute_random_baseline(self) -> Baseline:
        return _compute_baseline(self.dynamics)

    @property
    def success_rule(self) -> str | None:
        """The rule that this run's episodes have established so far."""
        return self.dynamics.get_instance().success_criterion.description

    @property
    def has_goal(self) -> bool:
        return self.success_rule is not None

    @property
    def warning(self) -> str | None:
        """Report a step limit that differs from the one at which the environment ends its episodes."""
        step_limit = self.task.objective.max_steps
        if self.dynamics.is_step_limit_requested:
            own_limit = self.dynamics.get_instance().max_truncated_length
            if not 0 < own_limit < step_limit:
                return None
            return f"The environment stops its episodes within {own_limit:,} steps, so max_steps did nothing."
        if self._scored_sample is None:
            return None
        if self._scored_sample.is_cut:
            return (
                f"The environment does not end every episode, so the score covers only the first "
                f"{step_limit:,} steps of each. Choose the step limit with --max-steps."
            )
        max_length = max(episode.step_count for episode in self._scored_sample.episodes)
        if self._training_environment is None or max_length <= step_limit:
            return None
        return (
            f"The environment's episodes last up to {max_length:,} steps, but training covered only the "
            f"first {step_limit:,}. Raise the step limit with --max-steps."
        )

    def _sample_score(self, controller: Controller) -> tuple[Score, ControllerAgent]:
        """Return the score of `controller`, and the agent that played its episodes."""
        spec = self.dynamics
        controller.validate_spaces(spec.spaces)
        abort_reward = self.get_abort_reward()
        environment = self.create_environment(_FIRST_SCORING_SEED + self.seed)
        look_up_rule = make_rule_lookup(controller, environment.observation_names, spec.spaces.actions)
        agent = ControllerAgent(cache(look_up_rule), environment)
        self._scored_sample = _sample_episodes(agent, spec, _SCORING_CONFIG)
        score = estimate_score(
            self._scored_sample.episodes,
            _get_observed_objective(spec),
            node_count=len(controller.nodes),
            has_goal=self.has_goal,
            abort_reward=min(abort_reward, environment.min_reward),
        )
        if spec.discovers_observations:
            controller.validate_spaces(environment.get_spaces())
        return score, agent


def _sample_episodes(agent: ControllerAgent, spec: EnvSpec, config: MonteCarloConfig) -> EpisodeSample:
    return sample_episodes(agent, spec.objective, config, can_extend=not spec.is_step_limit_requested)


def _get_observed_objective(spec: EnvSpec) -> Objective:
    """Return the objective whose limit is the environment's own, up to which a missing rule is charged."""
    observed_limit = spec.get_instance().max_truncated_length
    if spec.is_step_limit_requested or not observed_limit:
        return spec.objective
    return replace(spec.objective, step_limit=observed_limit)


def _mark_reached_rules(agent: ControllerAgent, table: RuleTable, spaces: Spaces) -> BoolArray:
    """Return the rules that `agent` reached, as a mask over `table`. Observations are matched by name."""
    mask = np.zeros(table.action.shape, bool)
    for node, observation in agent.reached_rules:
        column = spaces.observation_index.get(agent.environment.observation_names[observation])
        if column is not None:
            mask[node, column] = True
    return mask


class _RandomEpisodes(NamedTuple):
    episodes: list[EpisodeResult]
    min_reward: float  # The lowest reward of any step, or 0.


@cache_weakly
def _sample_random_episodes(spec: EnvSpec) -> _RandomEpisodes:
    environment = EnvAdapter(spec, BASELINE_SEED)
    rng = random.Random(BASELINE_SEED)
    all_actions = range(len(spec.spaces.actions))

    def draw_random_rule(node: int, observation: int) -> tuple[int, int]:
        mask = environment.action_mask
        return rng.choice(all_actions if mask is None else np.flatnonzero(mask).tolist()), node

    agent = ControllerAgent(draw_random_rule, environment)
    episodes = _sample_episodes(agent, spec, _BASELINE_CONFIG).episodes
    return _RandomEpisodes(episodes, environment.min_reward)


@cache_weakly
def _compute_baseline(spec: EnvSpec) -> Baseline:
    episodes, min_reward = _sample_random_episodes(spec)
    has_goal = spec.get_instance().success_criterion.description is not None
    score = estimate_score(
        episodes, _get_observed_objective(spec), node_count=1, has_goal=has_goal, abort_reward=min_reward
    )
    return Baseline(score.value, score.success)

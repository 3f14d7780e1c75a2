"""Guided Dyna-Q (Hayamizu, Amiri, Chandan, Zhang and Takadama, section 3).

The state-action pairs on the plans that the rules give start with optimistic Q-values. Each real step makes
a Q-learning update and is recorded in a model. The agent then samples a plan from the current state, and
updates the pairs along it from the model.
"""

from typing import Annotated, Any, ClassVar, Final, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from clew.agents.base import Brief
from clew.agents.guided.base import Stretch, build_greedy_controller, require_plans
from clew.agents.guided.optimism import OptimisticValues, RewardBounds, compute_long_plan_gamma
from clew.agents.tabular.dyna_q import UpdateCount
from clew.agents.tabular.model import NULL_INDEX, TabularModel
from clew.agents.tabular.q_learning import QLearningAgent
from clew.agents.tabular.q_table import DEFAULT_GAMMA, QTable, TemporalDifferenceLearner
from clew.agents.update_rules import is_terminal
from clew.algorithm_config import Extras
from clew.array_types import BoolArray, IndexArray, IntArray
from clew.asp.plans import NO_INDEX, PlanGraph
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_kernel, jit_struct, to_signed, to_unsigned
from clew.jit.intrinsics import likely
from clew.jit.random import draw_index
from clew.jit.records import Record, allocate_records
from clew.settings import Fraction, NonNegativeInt, Real

_SWEEP_TOLERANCE: Final = 1e-9
_MAX_DETOUR: Final = 2**31  # Fits a uint32, and exceeds any slack.


class GuidedDynaQ(TemporalDifferenceLearner, frozen=True):
    """Dyna-Q with optimistic initial values and simulated updates along the plans that its rules give."""

    side_information: ClassVar[tuple[str, ...]] = ("rules",)

    gamma: Annotated[
        Fraction | None,
        "γ: the discount factor. Default: the world's if it is below 1, else 0.9, or more for long plans.",
    ] = None
    initial_value: Annotated[
        Real | None, "The initial Q-value of pairs on no plan. Default: 0, or less than any plan's return."
    ] = None  # type: ignore[assignment]
    r_max: Annotated[
        Real | None,
        "R_max: the initial Q-value of pairs on a plan. Default: the goal reward, or a long plan's return.",
    ] = None
    stretch: Stretch = 1.0
    updates: UpdateCount = 10
    sweeps: Annotated[
        NonNegativeInt, "The maximum number of sweeps of the learned model at the start of a new task."
    ] = 1000

    def build(self, brief: Brief) -> GuidedDynaQAgent:
        return self._build_agent(brief, TabularModel.create(brief), RewardBounds.create())

    def next_task(self, agent: GuidedDynaQAgent, brief: Brief) -> GuidedDynaQAgent:
        """Keep the learned model with the new goal, and initialize the Q-values again."""
        symbolic_model = brief.knowledge()
        goal_observations = symbolic_model.observation[symbolic_model.goals]
        agent.model.replace_goals(np.isin(np.arange(brief.observations), goal_observations))
        return self._build_agent(brief, agent.model, agent.optimism.bounds)

    def extras(self, agent: GuidedDynaQAgent, brief: Brief) -> Extras:
        return {"plans": require_plans(brief, self.stretch)}

    def _build_agent(self, brief: Brief, model: TabularModel, bounds: RewardBounds) -> GuidedDynaQAgent:
        plans = require_plans(brief, self.stretch)
        gamma = self.get_gamma(brief, default=max(DEFAULT_GAMMA, compute_long_plan_gamma(plans)))
        optimism = OptimisticValues.create(brief, plans, bounds, gamma, self.r_max, self.initial_value)
        return GuidedDynaQAgent(
            q_agent=QLearningAgent(self._initialize_q_table(brief, gamma, optimism, model)),
            model=model,
            plan_table=PlanTable.from_graph(plans, brief.observations),
            sampled_pairs=np.zeros(self.updates, np.uint32),
            optimism=optimism,
        )

    def _initialize_q_table(
        self, brief: Brief, gamma: float, optimism: OptimisticValues, model: TabularModel
    ) -> QTable:
        """Apply the optimistic initialization of section 3.1, and any experience from earlier tasks."""
        parameters = msgspec.structs.replace(
            self, gamma=gamma, initial_value=optimism.compute_off_plan_value()
        )
        q_table = parameters.build_q_table(brief)

        # Sweep all pairs first. Optimism that reached an off-plan pair would take real steps to correct.
        is_on_plan = optimism.plan_lengths > 0
        self._run_value_iteration(model, q_table, np.ones_like(is_on_plan))
        q_table.values[is_on_plan] = optimism.compute_on_plan_value(optimism.plan_lengths[is_on_plan])
        self._run_value_iteration(model, q_table, is_on_plan)
        return q_table

    def _run_value_iteration(self, model: TabularModel, q_table: QTable, pair_mask: BoolArray) -> None:
        if model.scalars.pair_count == 0:
            return
        for _ in range(self.sweeps):
            if _sweep_pairs(model, q_table, pair_mask) < _SWEEP_TOLERANCE:
                break


@jit_kernel
def _sweep_pairs(model: TabularModel, q_table: QTable, pair_mask: BoolArray) -> float:
    """Set each visited pair in `pair_mask` to its expected target. Return the largest change."""
    max_change = 0.0
    for pair_index in range(model.scalars.pair_count, 0, -1):
        pair = model.pairs[pair_index]
        if pair_mask[pair.state, pair.action]:
            values = q_table.rows[pair.state].value
            target = model.compute_expected_target(q_table, pair_index)
            max_change = max(max_change, abs(target - values[pair.action]))
            values[pair.action] = target
    return max_change


class _PlanStep(Record):
    action: np.uint32
    next_state: np.uint32
    detour: np.uint32  # The number of steps that this action adds to the state's shortest plan.


@jit_struct
class PlanTable(NamedTuple):
    """The plans from every symbolic state, in a layout for sampling them."""

    observation_states: IntArray  # (observation_count,): the symbolic state, or NONE.
    state_observations: IntArray  # (state_count,): the observation, or NONE.
    plan_lengths: IntArray  # (state_count, action_count): see `SymbolicModel`.
    slack: IntArray  # (state_count,): the maximum total detour of a plan from each state.
    steps: NDArray[Any]  # (state_count, action_count): _PlanStep records, by increasing detour.
    optimal_step_counts: IndexArray  # (state_count,): the number of steps with no detour; 0 at a goal.

    @classmethod
    def from_graph(cls, plans: PlanGraph, observation_count: int) -> PlanTable:
        symbolic_model = plans.model
        detours = np.minimum(
            symbolic_model.plan_lengths - symbolic_model.goal_distances[:, None], _MAX_DETOUR
        )
        actions = np.argsort(detours, axis=1, kind="stable")
        steps = allocate_records(_PlanStep, actions.size).reshape(actions.shape)
        steps["action"] = actions
        steps["next_state"] = np.take_along_axis(symbolic_model.next_state, actions, axis=1)
        steps["detour"] = np.take_along_axis(detours, actions, axis=1)
        return cls(
            observation_states=plans.map_observations_to_states(observation_count),
            state_observations=symbolic_model.observation,
            plan_lengths=symbolic_model.plan_lengths,
            slack=plans.length_limits - symbolic_model.goal_distances,
            steps=steps,
            optimal_step_counts=(detours == 0).sum(axis=1, dtype=np.uint32),
        )


@jit_struct
class GuidedDynaQAgent(NamedTuple):
    q_agent: QLearningAgent
    model: TabularModel
    plan_table: PlanTable
    sampled_pairs: IndexArray  # (updates,): scratch space for indexes into `model.pairs`.
    optimism: OptimisticValues

    def begin_episode(self, progress: float) -> None:
        self.q_agent.begin_episode(progress)

    def act(self, observation: int) -> int:
        return self.q_agent.act(observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        if not likely(self.optimism.is_within_bounds(reward, ending)):
            self.optimism.widen_bounds(reward, ending)
            self.optimism.reset_untried_pairs(self.q_agent.q_table, self.model)
        self.q_agent.observe(observation, action, reward, next_observation, ending)
        self.model.record_step(observation, action, reward, next_observation, ending)
        state = self.plan_table.observation_states[observation if is_terminal(ending) else next_observation]
        if state != NO_INDEX:
            self.update_sampled_pairs(self.sample_plan_pairs(state))

    def sample_plan_pairs(self, start_state: int) -> int:
        """Follow random plans from `start_state` for `updates` steps, starting again at each goal.

        Write the pairs that the model has visited to `sampled_pairs`, and return their count.
        """
        table = self.plan_table
        state = to_unsigned(start_state)
        slack = table.slack[start_state]
        pair_count = 0
        for _ in range(len(self.sampled_pairs)):
            choice_count = to_signed(table.optimal_step_counts[state])
            while (
                slack > 0
                and choice_count < table.steps.shape[1]
                and table.steps[state, choice_count].detour <= slack
            ):
                choice_count += 1
            choice = draw_index(self.q_agent.q_table.rng, choice_count) if choice_count > 1 else 0
            step = table.steps[state, to_unsigned(choice)]

            observation = table.state_observations[state]
            if observation != NO_INDEX:
                pair_index = self.model.pair_indexes[to_unsigned(observation), step.action]
                self.sampled_pairs[to_unsigned(pair_count)] = pair_index
                pair_count += pair_index != NULL_INDEX

            state = step.next_state
            slack -= step.detour
            if table.optimal_step_counts[state] == 0:
                state = to_unsigned(start_state)
                slack = table.slack[start_state]
        return pair_count

    def update_sampled_pairs(self, pair_count: int) -> None:
        """Make the simulated updates of section 3.2, in reverse order so that values propagate at once."""
        for index in range(pair_count - 1, -1, -1):
            self.model.update_pair(self.q_agent.q_table, self.sampled_pairs[to_unsigned(index)])

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        table = self.plan_table
        q_values = self.model.compute_final_values(self.q_agent.q_table)
        return build_greedy_controller(q_values, table.observation_states, table.plan_lengths)

"""DARLING (Leonetti, Iocchi and Stone, 2016): reinforcement learning restricted to the actions of plans.

The agent may take only the actions of near-shortest plans that have no redundant steps. Other actions have
the Q-value −∞, which excludes them both from action selection and from the maximum in an update. On reaching
an observation that no plan covers, the agent adds the plans from there.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np

from clew.agents.base import Brief
from clew.agents.guided.base import Stretch, build_greedy_controller, require_plans
from clew.agents.tabular.argmax_cache import set_value
from clew.agents.tabular.history_window import HistoryWindow
from clew.agents.tabular.q_learning import QLearningAgent
from clew.agents.tabular.q_table import TemporalDifferenceLearner
from clew.agents.tabular.sarsa import SarsaAgent, TraceDecay
from clew.agents.update_rules import is_terminal
from clew.algorithm_config import Extras
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.asp.plans import NO_INDEX
from clew.asp.redundancy import filter_redundant_plans
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_struct, to_signed

type _BaseAgent = QLearningAgent | SarsaAgent


class Darling(TemporalDifferenceLearner, frozen=True):
    """Q-learning or Sarsa(λ), restricted to the actions of plans that have no redundant steps."""

    side_information: ClassVar[tuple[str, ...]] = ("rules",)

    stretch: Stretch = 1.0
    update: Annotated[
        Literal["q-learning", "sarsa-lambda"], "The update rule: `q-learning` or `sarsa-lambda`."
    ] = "q-learning"
    trace_decay: TraceDecay = 0.9

    def build(self, brief: Brief) -> DarlingAgent:
        q_table = self.build_q_table(brief)
        base_agent: _BaseAgent
        if self.update == "q-learning":
            base_agent = QLearningAgent(q_table)
        else:
            window = HistoryWindow.create(0, brief.observations, brief.actions, max_context_count=0)
            base_agent = SarsaAgent.create(q_table, window, self.trace_decay, brief)
        return self._restrict_to_plans(base_agent, q_table.values.copy(), brief)

    def next_task(self, agent: DarlingAgent, brief: Brief) -> DarlingAgent:
        q_values = agent.base_agent.q_table.values
        unmasked_q = np.where(q_values == -np.inf, agent.unmasked_q, q_values)
        return self._restrict_to_plans(agent.base_agent, unmasked_q, brief)

    def extras(self, agent: DarlingAgent, brief: Brief) -> Extras:
        return {"plans": require_plans(brief, self.stretch)}

    def _restrict_to_plans(
        self, base_agent: _BaseAgent, unmasked_q: FloatArray, brief: Brief
    ) -> DarlingAgent:
        """Set the Q-values of `base_agent` to `unmasked_q` on the plans from the starts, and −∞ elsewhere."""
        plans = require_plans(brief, self.stretch)
        symbolic_model = plans.model
        filtered_plans = filter_redundant_plans(plans)

        states, actions = np.divmod(filtered_plans.start_pairs, brief.actions)
        observations = symbolic_model.observation[states]
        is_observable = observations != NO_INDEX
        observations = observations[is_observable]
        actions = actions[is_observable]

        q_table = base_agent.q_table
        q_table.values[:] = -np.inf
        q_table.values[observations, actions] = unmasked_q[observations, actions]
        if isinstance(base_agent, QLearningAgent):
            base_agent = QLearningAgent(q_table.build_argmax_cache())
        return DarlingAgent(
            base_agent=base_agent,
            unmasked_q=unmasked_q,
            is_covered=np.isin(np.arange(brief.observations), observations),
            observation_states=plans.map_observations_to_states(brief.observations),
            state_observations=symbolic_model.observation,
            plan_lengths=symbolic_model.plan_lengths,
            pair_ranges=filtered_plans.pair_ranges,
            pairs=filtered_plans.pairs,
        )


@jit_struct
class DarlingAgent(NamedTuple):
    base_agent: _BaseAgent
    unmasked_q: FloatArray  # (observation_count, action_count): a pair's Q-value when a plan first allows it.
    is_covered: BoolArray  # (observation_count,): whether any action is allowed.
    observation_states: IntArray  # (observation_count,): the symbolic state, or NONE.
    state_observations: IntArray  # (state_count,): the observation, or NONE.
    plan_lengths: IntArray  # (state_count, action_count): see `SymbolicModel`.
    # The nonredundant plans from each state: see `FilteredPlans`.
    pair_ranges: IntArray
    pairs: IntArray

    def begin_episode(self, progress: float) -> None:
        self.base_agent.begin_episode(progress)

    def act(self, observation: int) -> int:
        if not self.is_covered[observation]:
            self.allow_plans_from(observation)
        return self.base_agent.act(observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        if not self.is_covered[next_observation] and not is_terminal(ending):
            self.allow_plans_from(next_observation)
        self.base_agent.observe(observation, action, reward, next_observation, ending)

    def allow_plans_from(self, observation: int) -> None:
        state = self.observation_states[observation]
        action_count = self.plan_lengths.shape[1]
        if state != NO_INDEX and self.pair_ranges[state, 1] > 0:
            for pair in self.pairs[self.pair_ranges[state, 0] : self.pair_ranges[state, 1]]:
                pair_observation = self.state_observations[pair // action_count]
                if pair_observation != NO_INDEX:
                    self.allow_action(pair_observation, pair % action_count)
            return

        # No filtered plans are stored. Allow the first actions of the shortest plans, or with no plan, all.
        min_length = self.plan_lengths[state, 0]
        for action in range(action_count):
            min_length = min(min_length, self.plan_lengths[state, action])
        for action in range(action_count):
            if state == NO_INDEX or self.plan_lengths[state, action] == min_length:
                self.allow_action(to_signed(observation), action)

    def allow_action(self, observation: int, action: int) -> None:
        self.is_covered[observation] = True
        q_table = self.base_agent.q_table
        if q_table.rows[observation].value[action] == -np.inf:
            value = self.unmasked_q[observation, action]
            set_value(q_table.argmax_cache, q_table.rows, observation, action, value)

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        q_values = self.base_agent.q_table.values
        return build_greedy_controller(q_values, self.observation_states, self.plan_lengths)

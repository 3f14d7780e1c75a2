"""Q-learning (Watkins and Dayan, 1992), with the observation as the state.

After each step, Q(s, a) moves a fraction α toward r + γ max Q(s', ·). Actions are ε-greedy.
"""

from typing import NamedTuple

from clew.agents.base import Brief
from clew.agents.tabular.q_table import QTable, TemporalDifferenceLearner
from clew.agents.update_rules import is_terminal
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_struct


class QLearning(TemporalDifferenceLearner, frozen=True):
    """Learns a Q-value for each observation and action, without a model."""

    def build(self, brief: Brief) -> QLearningAgent:
        return QLearningAgent(self.build_q_table(brief).build_argmax_cache())


@jit_struct
class QLearningAgent(NamedTuple):
    q_table: QTable

    def begin_episode(self, progress: float) -> None:
        self.q_table.decay_rates(progress)

    def act(self, observation: int) -> int:
        return self.q_table.select_action(observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        target = self.q_table.compute_target(reward, next_observation, is_terminal(ending))
        self.q_table.update_value(observation, action, target)

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        return RuleTable.reactive(self.q_table.values.argmax(axis=1))

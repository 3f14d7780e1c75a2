"""Dyna-Q (Sutton, 1990).

Each real step makes a Q-learning update and is recorded in a model. Planning then updates a fixed number
of random visited state-action pairs from the model.
"""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from clew.agents.base import Brief
from clew.agents.tabular.last_outcome_model import LastOutcomeModel
from clew.agents.tabular.model import TabularModel
from clew.agents.tabular.q_learning import QLearningAgent
from clew.agents.tabular.q_table import TemporalDifferenceLearner
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_struct

type UpdateCount = Annotated[int, Meta(ge=0, le=10_000), "The number of simulated updates per real step."]


class DynaQ(TemporalDifferenceLearner, frozen=True):
    """Q-learning, plus simulated updates of visited state-action pairs from a learned model."""

    updates: UpdateCount = 10
    model: Annotated[
        Literal["last", "counts"],
        "`last` replays a pair's last outcome. `counts` averages over all its outcomes, as gdq does.",
    ] = "counts"

    def build(self, brief: Brief) -> DynaQAgent:
        model = LastOutcomeModel.create(brief) if self.model == "last" else TabularModel.create(brief)
        return DynaQAgent(QLearningAgent(self.build_q_table(brief)), model, self.updates)

    def next_task(self, agent: DynaQAgent, brief: Brief) -> DynaQAgent:
        # One visit overwrites a last outcome, but stale counts would take as many visits again to outweigh.
        if isinstance(agent.model, TabularModel):
            agent.model.replace_goals(None)
        return agent


@jit_struct
class DynaQAgent(NamedTuple):
    q_agent: QLearningAgent
    model: LastOutcomeModel | TabularModel
    update_count: int

    def begin_episode(self, progress: float) -> None:
        self.q_agent.begin_episode(progress)

    def act(self, observation: int) -> int:
        return self.q_agent.act(observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        self.q_agent.observe(observation, action, reward, next_observation, ending)
        self.model.record_step(observation, action, reward, next_observation, ending)
        self.model.update_random_pairs(self.q_agent.q_table, self.update_count)

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        if isinstance(self.model, LastOutcomeModel):
            return self.q_agent.controller()
        return RuleTable.reactive(self.model.compute_final_values(self.q_agent.q_table).argmax(axis=1))

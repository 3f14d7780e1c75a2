"""The result of DRGA and HQ-learning: memoryless policies that transfer control at subgoals."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import IntArray
from clew.core.rule_table import RuleTable

NO_SUBGOAL: Final = -1


class Subagents(NamedTuple):
    actions: IntArray  # (subagent_count, observation_count)
    subgoals: IntArray  # (subagent_count,): the observation that ends each one's control, or NO_SUBGOAL.
    next_subagents: IntArray  # (subagent_count,): the subagent that takes control at each one's subgoal.
    initial_subagents: IntArray  # (observation_count,): the first subagent, by initial observation.
    # DRGA labels a subagent by the observation on which it starts. HQ-learning numbers them from 1.
    has_observation_labels: bool

    def format_label(self, subagent: int, observation_names: Sequence[str]) -> str:
        return observation_names[subagent] if self.has_observation_labels else str(subagent + 1)

    def to_rule_table(self) -> RuleTable:
        """Return the equivalent controller. Node 0 is initial; in node n + 1, subagent n has control."""
        subagent_count, observation_count = self.actions.shape
        observations = np.arange(observation_count)
        is_subgoal = self.subgoals[:, None] == observations
        after_transfer = np.where(
            is_subgoal, self.next_subagents[:, None], np.arange(subagent_count)[:, None]
        )
        acting_subagents = np.vstack([self.initial_subagents, after_transfer])  # [node, observation]
        return RuleTable.of(self.actions[acting_subagents, observations], acting_subagents + 1)

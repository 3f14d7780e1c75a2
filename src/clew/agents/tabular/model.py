"""The maximum-likelihood model that Dyna-Q and Guided Dyna-Q plan with.

An outcome is a next state and an ending, since a state that is only an observation need not determine whether
the episode ends. P(outcome | s, a) = N(s, a, outcome) / N(s, a), and each outcome has a running mean reward.
A state-action pair stores its outcomes in a linked list, with the most frequent ones near the head.
"""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.agents.base import Brief
from clew.agents.tabular.q_table import QTable
from clew.agents.update_rules import is_terminal
from clew.array_types import BoolArray, FloatArray, IndexArray
from clew.core.spaces import Ending
from clew.errors import InputError
from clew.jit.compiler import jit_kernel, jit_struct, to_unsigned
from clew.jit.random import draw_index
from clew.jit.records import Record, allocate_records

NULL_INDEX: Final = 0  # Pairs and outcomes are numbered from 1, so zeroed memory is an empty model.

_ENDING_COUNT: Final = 3  # CONTINUES, GOAL and TERMINATED.
_OUTCOME_CAPACITY_PER_PAIR: Final = 16
_EXTRA_OUTCOME_CAPACITY: Final = 2**20
_MAX_OUTCOME_CAPACITY: Final = 2**26
_MAX_VISIT_COUNT: Final = 2**32 - 1
_CAPACITY_MESSAGE: Final = (
    f"The learned model is full. Its capacity is {_OUTCOME_CAPACITY_PER_PAIR} outcomes for each "
    f"state-action pair plus {_EXTRA_OUTCOME_CAPACITY:,}, and at most {_MAX_OUTCOME_CAPACITY:,}."
)


class _StateActionPair(Record):
    state: np.uint32
    action: np.uint32
    visit_count: np.uint32
    first_outcome: np.uint32  # The head of its linked list.


class _Outcome(Record):
    mean_reward: float  # Excludes the goal reward, so that the model stays valid when the goal changes.
    next_state: np.uint32
    transition_count: np.uint32
    next_outcome: np.uint32  # NULL_INDEX at the end of the list.
    is_terminal: bool  # A timeout is not terminal.
    is_goal: bool
    is_stale: bool  # Whether the task has changed since it last occurred, so that its ending may be wrong.


class _ModelScalars(Record):
    pair_count: int
    outcome_count: int
    goal_reward: float


@jit_struct
class TabularModel(NamedTuple):
    """The arrays fill from the front, so resident memory grows with the number of pairs visited."""

    pair_indexes: IndexArray  # (state_count, action_count): the index in `pairs`, or NULL_INDEX.
    pairs: NDArray[Any]  # _StateActionPair records.
    outcomes: NDArray[Any]  # _Outcome records.
    scalars: _ModelScalars

    @classmethod
    def create(cls, brief: Brief) -> TabularModel:
        """Allocate an empty model whose states are the observations of `brief`."""
        state_count = brief.observations
        pair_capacity = state_count * brief.actions
        outcome_capacity = min(
            pair_capacity * state_count * _ENDING_COUNT,
            pair_capacity * _OUTCOME_CAPACITY_PER_PAIR + _EXTRA_OUTCOME_CAPACITY,
            _MAX_OUTCOME_CAPACITY,
        )
        return cls(
            pair_indexes=np.zeros((state_count, brief.actions), np.uint32),
            pairs=allocate_records(_StateActionPair, pair_capacity + 1),
            outcomes=allocate_records(_Outcome, outcome_capacity + 1),
            scalars=_ModelScalars.create(goal_reward=brief.goal_reward),
        )

    def replace_goals(self, goal_mask: BoolArray | None) -> None:
        """Unmark the current goals, and mark the states in `goal_mask`, which is None if they are unknown."""
        outcomes = self.outcomes[1 : self.scalars.outcome_count + 1]
        outcomes["is_stale"] = True
        outcomes["is_terminal"] &= ~outcomes["is_goal"]
        outcomes["is_goal"] = False if goal_mask is None else goal_mask[outcomes["next_state"]]
        outcomes["is_terminal"] |= outcomes["is_goal"]

    def record_step(self, state: int, action: int, reward: float, next_state: int, ending: int) -> None:
        scalars = self.scalars
        if self.pair_indexes[state, action] == NULL_INDEX:
            scalars.pair_count += 1
            self.pair_indexes[state, action] = scalars.pair_count
            self.pairs[scalars.pair_count].state = state
            self.pairs[scalars.pair_count].action = action
        pair = self.pairs[self.pair_indexes[state, action]]

        # Find the outcome in the pair's list, or append it. A stale outcome takes the new ending.
        is_goal = ending == Ending.GOAL
        ends_episode = is_terminal(ending)
        previous_index = to_unsigned(NULL_INDEX)
        index = pair.first_outcome
        while index != NULL_INDEX:
            candidate = self.outcomes[index]
            has_same_ending = candidate.is_terminal == ends_episode and candidate.is_goal == is_goal
            if candidate.next_state == next_state and (has_same_ending or candidate.is_stale):
                break
            previous_index = index
            index = candidate.next_outcome
        if index == NULL_INDEX:
            index = self.allocate_outcome(next_state)
            if previous_index == NULL_INDEX:
                pair.first_outcome = index
            else:
                self.outcomes[previous_index].next_outcome = index

        outcome = self.outcomes[index]
        outcome.is_terminal = ends_episode
        outcome.is_goal = is_goal
        outcome.is_stale = False
        if pair.visit_count < _MAX_VISIT_COUNT:
            pair.visit_count += 1
            outcome.transition_count += 1
            step_reward = reward - scalars.goal_reward * is_goal
            outcome.mean_reward += (step_reward - outcome.mean_reward) / outcome.transition_count

        # Move the outcome to the head once it is more frequent than the head.
        if (
            previous_index != NULL_INDEX
            and outcome.transition_count > self.outcomes[pair.first_outcome].transition_count
        ):
            self.outcomes[previous_index].next_outcome = outcome.next_outcome
            outcome.next_outcome = pair.first_outcome
            pair.first_outcome = index

    def allocate_outcome(self, next_state: int) -> int:
        """Return the index of a new outcome that is in no list."""
        self.scalars.outcome_count += 1
        if self.scalars.outcome_count == len(self.outcomes):
            raise InputError(_CAPACITY_MESSAGE)
        self.outcomes[self.scalars.outcome_count].next_state = next_state
        return to_unsigned(self.scalars.outcome_count)

    def update_random_pairs(self, q_table: QTable, update_count: int) -> None:
        """Update `update_count` pairs of `q_table`, sampled uniformly from the visited ones."""
        for _ in range(update_count):
            self.update_pair(q_table, to_unsigned(1 + draw_index(q_table.rng, self.scalars.pair_count)))

    def update_pair(self, q_table: QTable, pair_index: int) -> None:
        """Move the Q-value of `pairs[pair_index]` toward its expected target."""
        pair = self.pairs[pair_index]
        q_table.update_value(pair.state, pair.action, self.compute_expected_target(q_table, pair_index))

    def compute_expected_target(self, q_table: QTable, pair_index: int) -> float:
        """Return the Q-learning target of `pairs[pair_index]`, averaged over its outcomes."""
        index = self.pairs[pair_index].first_outcome
        visit_weight = 1 / self.pairs[pair_index].visit_count
        expected_target = 0.0
        while index != NULL_INDEX:
            outcome = self.outcomes[index]
            reward = outcome.mean_reward
            if outcome.is_goal:
                reward += self.scalars.goal_reward
            probability = outcome.transition_count * visit_weight
            target = q_table.compute_target(reward, outcome.next_state, outcome.is_terminal)
            expected_target += probability * target
            index = outcome.next_outcome
        return expected_target

    def compute_final_values(self, q_table: QTable) -> FloatArray:
        """Return the Q-values from which to extract a controller. Kernels cannot call this.

        With a large α, the Q-value of a pair that has several outcomes mostly reflects its last sample. So
        each such pair gets its expected target instead.
        """
        values = q_table.values.copy()
        _back_up_stochastic_pairs(self, q_table, values)
        return values


@jit_kernel
def _back_up_stochastic_pairs(model: TabularModel, q_table: QTable, values: FloatArray) -> None:
    for pair_index in range(1, model.scalars.pair_count + 1):
        pair = model.pairs[pair_index]
        if model.outcomes[pair.first_outcome].next_outcome != NULL_INDEX:
            values[pair.state, pair.action] = model.compute_expected_target(q_table, pair_index)

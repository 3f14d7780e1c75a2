"""Extend a trial merge of two states to their successors, as in ALERGIA (Carrasco and Oncina, 1994).

Two copies of a region can only be merged as a whole. Folding merges the states that follow the same outcome,
recursively, and fails if a likelihood-ratio test finds any such pair incompatible.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.algorithms.csr import build_indptr
from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.records import Record
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.state_partition import StatePartition
from clew.model_learning.state_splitting import xlogx


@dataclass(frozen=True)
class FoldingConfig:
    # Two states are incompatible if pooling one action's outcomes loses more nats than this, beyond one for
    # each shared outcome. Higher rejects fewer true copies, and scores more false ones.
    max_log_likelihood_loss: float = 7.0
    # Folding follows a transition only if it has this fraction of its state-action's count, and more than
    # this fraction of its outcome's count. Lower values fold further, and follow more noise.
    min_action_fraction: float = 0.1
    min_outcome_fraction: float = 0.6


_DEFAULT_CONFIG: Final = FoldingConfig()


class _FoldCounters(Record):
    queue_length: int
    comparison_count: int


@jit_struct
class FoldingTable(NamedTuple):
    # A CSR table of each state-action's visible outcomes (see `Hmm.group_by_visible_outcome`), in order.
    indptr: IntArray
    outcome: IntArray
    counts: FloatArray
    dominant_state: IntArray  # The next state that folding follows, or BOUNDARY_STATE if there is none.
    action_totals: FloatArray  # (state_count, action_count), before any merge.
    max_log_likelihood_loss: float
    queue: IntArray  # (capacity, 2): the pairs of states to merge.
    counters: _FoldCounters

    @classmethod
    def from_hmm(cls, hmm: Hmm, config: FoldingConfig = _DEFAULT_CONFIG) -> FoldingTable:
        transitions = hmm.transitions
        visible_outcomes = hmm.group_by_visible_outcome()
        outcome_count = len(visible_outcomes.keys)
        groups = count_unique(transitions.state_action * outcome_count + visible_outcomes.inverse)
        state_actions, outcomes = np.divmod(groups.keys, outcome_count)
        counts = sum_by_index(groups.inverse, transitions.counts)

        action_totals = hmm.action_totals[transitions.state_action]
        is_dominant = transitions.counts > config.min_outcome_fraction * counts[groups.inverse]
        is_dominant &= transitions.counts >= config.min_action_fraction * action_totals
        dominant_states = np.full(len(outcomes), BOUNDARY_STATE)
        dominant_states[groups.inverse[is_dominant]] = transitions.next_state[is_dominant]
        return cls(
            indptr=build_indptr(state_actions, hmm.state_action_count),
            outcome=outcomes,
            counts=counts,
            dominant_state=dominant_states,
            action_totals=hmm.action_totals.reshape(hmm.state_count, -1),
            max_log_likelihood_loss=config.max_log_likelihood_loss,
            queue=np.zeros((len(outcomes) + 1, 2), np.int64),
            counters=_FoldCounters.create(),
        )

    def is_compatible(self, first: int, second: int) -> bool:
        self.counters.queue_length = 0
        return self.compare_and_enqueue(first, second)

    def fold(self, partition: StatePartition, first: int, second: int) -> bool:
        """Join two states and their successors in the partition's trial. Return False if that fails."""
        self.counters.queue_length = 0
        self.enqueue(first, second)
        position = 0
        while position < self.counters.queue_length:
            first = partition.find_trial_root(self.queue[position, 0])
            second = partition.find_trial_root(self.queue[position, 1])
            position += 1
            if first != second:
                if not self.compare_and_enqueue(first, second):
                    return False
                partition.join(first, second)
        return True

    def compare_and_enqueue(self, first: int, second: int) -> bool:
        """Return whether two states are compatible, and enqueue their successors on each shared outcome."""
        action_count = self.action_totals.shape[1]
        for action in range(action_count):
            first_total = self.action_totals[first, action]
            second_total = self.action_totals[second, action]
            if first_total == 0 or second_total == 0:
                continue
            loss = xlogx(first_total + second_total) - xlogx(first_total) - xlogx(second_total)
            first_state_action = first * action_count + action
            second_entry = self.indptr[second * action_count + action]
            second_end = self.indptr[second * action_count + action + 1]
            for first_entry in range(self.indptr[first_state_action], self.indptr[first_state_action + 1]):
                while second_entry < second_end and self.outcome[second_entry] < self.outcome[first_entry]:
                    second_entry += 1
                if second_entry < second_end and self.outcome[second_entry] == self.outcome[first_entry]:
                    first_count = self.counts[first_entry]
                    second_count = self.counts[second_entry]
                    loss -= xlogx(first_count + second_count) - xlogx(first_count) - xlogx(second_count) + 1
                    first_successor = self.dominant_state[first_entry]
                    second_successor = self.dominant_state[second_entry]
                    if first_successor != BOUNDARY_STATE and second_successor != BOUNDARY_STATE:
                        self.enqueue(first_successor, second_successor)
            self.counters.comparison_count += 1
            if loss > self.max_log_likelihood_loss:
                return False
        return True

    def enqueue(self, first: int, second: int) -> None:
        self.queue[self.counters.queue_length, 0] = first
        self.queue[self.counters.queue_length, 1] = second
        self.counters.queue_length += 1

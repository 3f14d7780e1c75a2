"""Split each state in two, by the feature of its recent history that best predicts its next transition.

This is the utile distinction test of McCallum (1993), applied to whole transitions instead of rewards. For
each state and feature, 2-means clustering divides the feature's values into two sides. A split is accepted if
its gain in log-likelihood exceeds a penalty.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.csr import build_indptr
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct
from clew.jit.records import to_record
from clew.model_learning.hmm import Hmm

_NO_TRANSITION: Final = -1


@dataclass(frozen=True)
class SplitConfig:
    # A feature's values in one state beyond this many are pooled. More allows finer splits, and is slower.
    max_value_count: int = 48
    # Iterations of 2-means. More can improve a split, and is slower.
    max_iterations: int = 4
    # Up to this lag the feature is the state-action. Beyond it the feature is the observation,
    # which carries less information but has fewer values.
    max_state_action_lag: int = 2
    # Penalties in nats: for a split, for each feature value that it assigns, and for each probability that it
    # adds. Higher values give fewer spurious splits, and need more data.
    split_penalty: float = 5.0
    value_penalty: float = 0.7
    parameter_penalty: float = 0.8


_DEFAULT_CONFIG: Final = SplitConfig()


@jit_struct
class StateSplits(NamedTuple):
    gain: FloatArray  # (state_count,): nats beyond the penalty, or 0 if the state is not split.
    side: BoolArray  # (row_count,): which copy of its state each row goes to.


@jit_struct
class _RowsByState(NamedTuple):
    """A CSR table of the sequence's rows in each state."""

    indptr: IntArray
    row: IntArray
    next_transition: IntArray  # _NO_TRANSITION in the last row of an episode.


def find_best_splits(hmm: Hmm, history_length: int, config: SplitConfig = _DEFAULT_CONFIG) -> StateSplits:
    """Return the best split of each state, among features of the last `history_length` rows."""
    sequence = hmm.sequence
    rows_by_state = _group_rows_by_state(hmm)
    max_transition_count = int(np.diff(hmm.transitions.indptr[:: sequence.action_count]).max())
    table = _ContingencyTable(
        transition_indptr=hmm.transitions.indptr,
        action_count=sequence.action_count,
        counts=np.zeros((config.max_value_count, max_transition_count)),
        total_counts=np.zeros(max_transition_count),
        side_counts=np.zeros((2, max_transition_count)),
        log_odds=np.zeros(max_transition_count),
        side=np.zeros(config.max_value_count, bool),
        best_side=np.zeros(config.max_value_count, bool),
        config=to_record(config),
    )
    splits = StateSplits(np.zeros(hmm.state_count), np.zeros(sequence.row_count, bool))
    for feature in _generate_features(hmm, history_length, config):
        last_state, value_index = np.zeros((2, int(feature.max()) + 1), np.int64)
        _improve_splits(table, rows_by_state, feature, last_state, value_index, splits)
    return splits


def _generate_features(hmm: Hmm, history_length: int, config: SplitConfig) -> Iterator[IntArray]:
    """Yield nonnegative integer features of shape (row_count,)."""
    sequence = hmm.sequence
    state_actions = hmm.state_action_sequence
    yield state_actions
    # The state-action that entered the current state, however many self-loops have followed.
    is_entry = (hmm.state_sequence != np.roll(hmm.state_sequence, 1)) | (sequence.timestep == 0)
    yield state_actions[np.maximum.accumulate(np.arange(sequence.row_count) * is_entry)]
    if hmm.has_noisy_emissions:
        yield sequence.observation
    for lag in range(1, history_length):
        column = state_actions if lag <= config.max_state_action_lag else sequence.observation
        yield sequence.shift_column(column, lag)


def _group_rows_by_state(hmm: Hmm) -> _RowsByState:
    indptr = build_indptr(hmm.state_sequence, hmm.state_count)
    rows = np.empty(hmm.sequence.row_count, np.int64)
    _sort_rows_by_state(hmm.state_sequence, indptr[:-1].copy(), rows)
    has_next_row = np.roll(hmm.sequence.timestep, -1) > 0
    next_transitions = np.where(has_next_row, np.roll(hmm.transition_sequence, -1), _NO_TRANSITION)
    return _RowsByState(indptr, rows, next_transitions[rows])


@jit_kernel
def _sort_rows_by_state(states: IntArray, next_position: IntArray, sorted_rows: IntArray) -> None:
    """A counting sort. `next_position` holds each state's first position in `sorted_rows`."""
    for row in range(len(states)):
        sorted_rows[next_position[states[row]]] = row
        next_position[states[row]] += 1


@jit_inline
def xlogx(count: float) -> float:
    return count * np.log(count) if count > 0 else 0.0


@jit_struct
class _ContingencyTable(NamedTuple):
    """The rows of one state, counted by feature value and next transition.

    Each of the state's transitions is a column. The columns of one action are consecutive.
    """

    transition_indptr: IntArray
    action_count: int
    counts: FloatArray  # (value, column)
    total_counts: FloatArray  # (column,)
    side_counts: FloatArray  # (side, column)
    log_odds: FloatArray  # (column,): of side 1 against side 0.
    side: BoolArray  # (value,): the current partition.
    best_side: BoolArray  # (value,)
    config: SplitConfig

    def get_first_column(self, state: int, action: int) -> int:
        """Return the first column of `action`, or the number of columns if `action` is `action_count`."""
        offset = state * self.action_count
        return self.transition_indptr[offset + action] - self.transition_indptr[offset]  # type: ignore[no-any-return]

    def partition_values(self, state: int, value_count: int, column_count: int) -> float:
        """Run 2-means from the most atypical value. Set `best_side`, and return its gain in nats."""
        for column in range(column_count):
            self.total_counts[column] = 0.0
        for value in range(value_count):
            for column in range(column_count):
                self.total_counts[column] += self.counts[value, column]
        seed_value = 0
        max_chi_square = -1.0
        for value in range(value_count):
            chi_square = self.compute_chi_square(state, value)
            if chi_square > max_chi_square:
                seed_value = value
                max_chi_square = chi_square
        for value in range(value_count):
            self.side[value] = value == seed_value

        best_gain = 0.0
        for _ in range(self.config.max_iterations):
            gain = self.evaluate_partition(state, value_count, column_count)
            if gain <= best_gain:
                break
            best_gain = gain
            for value in range(value_count):
                log_odds = 0.0
                for column in range(column_count):
                    log_odds += self.counts[value, column] * self.log_odds[column]
                self.best_side[value] = self.side[value]
                self.side[value] = log_odds > 0
        return best_gain

    def compute_chi_square(self, state: int, value: int) -> float:
        """Return a smoothed chi-square statistic for the transitions of `value` against `total_counts`."""
        chi_square = 0.0
        for action in range(self.action_count):
            begin = self.get_first_column(state, action)
            end = self.get_first_column(state, action + 1)
            value_total = 0.0
            total = 0.0
            for column in range(begin, end):
                value_total += self.counts[value, column]
                total += self.total_counts[column]
            for column in range(begin, end):
                expected = value_total * self.total_counts[column] / total
                variance = expected * (1 - value_total / total) + 1
                chi_square += (self.counts[value, column] - expected) ** 2 / variance
        return chi_square

    def evaluate_partition(self, state: int, value_count: int, column_count: int) -> float:
        """Return the gain in log-likelihood from the partition `side`, and update `log_odds` for it."""
        side_counts = self.side_counts
        for column in range(column_count):
            side_counts[0, column] = 0.0
            side_counts[1, column] = 0.0
        for value in range(value_count):
            for column in range(column_count):
                side_counts[int(self.side[value]), column] += self.counts[value, column]

        gain = 0.0
        for action in range(self.action_count):
            begin = self.get_first_column(state, action)
            end = self.get_first_column(state, action + 1)
            left_total = 0.0
            right_total = 0.0
            for column in range(begin, end):
                left = side_counts[0, column]
                right = side_counts[1, column]
                left_total += left
                right_total += right
                gain += xlogx(left) + xlogx(right) - xlogx(left + right)
            gain -= xlogx(left_total) + xlogx(right_total) - xlogx(left_total + right_total)
            for column in range(begin, end):
                left = side_counts[0, column]
                right = side_counts[1, column]
                prior = (left + right) / (left_total + right_total)
                right_probability = (right + prior) / (right_total + 1)
                self.log_odds[column] = np.log(right_probability * (left_total + 1) / (left + prior))
        return gain


@jit_kernel
def _improve_splits(
    table: _ContingencyTable,
    rows: _RowsByState,
    feature: IntArray,
    last_state: IntArray,
    value_index: IntArray,
    splits: StateSplits,
) -> None:
    """Replace each state's split in `splits` by its split on `feature`, if that gains more.

    `last_state` and `value_index` are zeroed scratch arrays. They hold, for each value of `feature`, the last
    state in which it occurred and its index in that state's table.
    """
    config = table.config
    for state in range(1, len(rows.indptr) - 1):
        first_transition = table.transition_indptr[state * table.action_count]
        column_count = table.get_first_column(state, table.action_count)
        parameter_count = column_count
        for action in range(table.action_count):
            if table.get_first_column(state, action + 1) > table.get_first_column(state, action):
                parameter_count -= 1
        if parameter_count == 0:
            continue

        value_count = 0
        for position in range(rows.indptr[state], rows.indptr[state + 1]):
            value = feature[rows.row[position]]
            if last_state[value] != state:
                if value_count < config.max_value_count:
                    for column in range(column_count):
                        table.counts[value_count, column] = 0.0
                    value_count += 1
                last_state[value] = state
                value_index[value] = value_count - 1
            if rows.next_transition[position] != _NO_TRANSITION:
                table.counts[value_index[value], rows.next_transition[position] - first_transition] += 1

        penalty = (
            config.split_penalty
            + config.value_penalty * value_count
            + config.parameter_penalty * parameter_count
        )
        gain = table.partition_values(state, value_count, column_count) - penalty
        if gain > splits.gain[state]:
            splits.gain[state] = gain
            for position in range(rows.indptr[state], rows.indptr[state + 1]):
                row = rows.row[position]
                splits.side[row] = table.best_side[value_index[feature[row]]]

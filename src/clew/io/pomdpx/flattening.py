"""Build the sparse tables of a factored model's reachable states, by breadth-first search in batches.

A state or an observation has a code: the row-major index of its variables' values.
"""

import logging
import math
import statistics
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.csr import build_indptr
from clew.array_types import FloatArray, IndexArray, IntArray
from clew.core.transitions import MAX_OUTCOME_COUNT, InitialDistribution, TransitionTable
from clew.errors import InputError
from clew.io.pomdpx.factor_tables import (
    ConditionalTable,
    build_conditional_table,
    build_reward_table,
    decode_assignments,
    encode_assignments,
    validate_row_count,
)
from clew.io.pomdpx.model import FactoredPomdp, Variable

logger = logging.getLogger(__name__)

MAX_STATE_COUNT: Final = 5_000_000  # Also of observations.
MAX_STATE_ACTION_COUNT: Final = 50_000_000
MAX_ACTION_COUNT: Final = 100_000
MAX_BATCH_OUTCOME_COUNT: Final = 5_000_000  # So also of one state, and of the initial belief.
_MAX_CODE_COUNT: Final = 2**62
_TARGET_BATCH_OUTCOME_COUNT: Final = 100_000  # Small enough for a batch's columns to stay in the cache.
# The remaining outcomes are estimated at this many states, and again whenever their number has doubled.
_FIRST_ESTIMATE_STATE_COUNT: Final = 1000
_ESTIMATE_SAMPLE_SIZE: Final = 15
_ESTIMATE_SAFETY_FACTOR: Final = 1.5


class FlatModel(NamedTuple):
    """Action indexes are row-major over the action variables.

    Attributes:
        state_values: For each `current` state variable, its value in each state.
        observation_values: For each observed variable, its value in each observation. An observation
            variable is NaN in the first observation of an episode.
    """

    outcomes: TransitionTable
    initial: InitialDistribution
    state_values: dict[Variable, NDArray[Any]]
    observation_values: dict[Variable, NDArray[Any]]


class _Batch(NamedTuple):
    """Weighted assignments. `rows` has the index of the input assignment that each one extends."""

    assignments: dict[Variable, NDArray[Any]]
    rows: IntArray
    probabilities: FloatArray

    def encode(self, variables: Sequence[Variable], dtype: Any = np.int32) -> NDArray[Any]:
        return encode_assignments(variables, self.assignments, len(self.rows), dtype)


class _BatchSizeError(InputError):
    """A batch would have over MAX_BATCH_OUTCOME_COUNT outcomes."""


class _CodeIndex:
    """Assigns consecutive indexes to codes. `kind` names what they encode, for error messages."""

    def __init__(self, kind: str, variables: Sequence[Variable], action_count: int) -> None:
        if math.prod(variable.size for variable in variables) > _MAX_CODE_COUNT:
            raise InputError(f"<Variable>: the {kind} have over 2⁶² combinations of values, the limit.")
        self.codes: list[int] = []
        self._index_by_code: dict[int, int] = {}
        self._kind = kind
        self._max_count = min(MAX_STATE_COUNT, MAX_STATE_ACTION_COUNT // action_count)

    def add_codes(self, codes: IntArray) -> IndexArray:
        """Return the index of each of `codes`, after adding those that are new."""
        distinct_codes, inverse = np.unique(codes, return_inverse=True)
        code_list = distinct_codes.tolist()
        new_codes = [code for code in code_list if code not in self._index_by_code]
        count = len(self.codes) + len(new_codes)
        if count > self._max_count:
            raise InputError(
                f"it has over {self._max_count:,} reachable {self._kind}, the limit for its action count."
            )
        self._index_by_code.update(zip(new_codes, range(len(self.codes), count), strict=True))
        self.codes += new_codes
        return np.array([self._index_by_code[code] for code in code_list], np.uint32)[inverse]


def flatten_model(model: FactoredPomdp) -> FlatModel:
    """Enumerate the reachable part of `model`. Raise InputError if it exceeds a limit."""
    return _Flattener(model).build_model()


class _Flattener:
    def __init__(self, model: FactoredPomdp) -> None:
        self._model = model
        self._previous = [state.previous for state in model.states]
        self._current = [state.current for state in model.states]
        self._observed_states = [state for state in model.states if state.is_observed]
        self._observed = [*(state.current for state in self._observed_states), *model.observations]
        self._action_count = math.prod(variable.size for variable in model.actions)
        if self._action_count > MAX_ACTION_COUNT:
            raise InputError(
                f"<ActionVar>: there are {self._action_count:,} actions; the limit is {MAX_ACTION_COUNT:,}."
            )
        self._action_values = decode_assignments(model.actions, np.arange(self._action_count))
        self._states = _CodeIndex("states", self._current, self._action_count)
        self._observations = _CodeIndex("observations", self._observed, self._action_count)
        validate_row_count([*model.initial_factors, *model.step_factors, *model.reward_factors])
        self._initial_tables = [build_conditional_table(factor) for factor in model.initial_factors]
        self._step_tables = [build_conditional_table(factor) for factor in model.step_factors]
        self._reward_tables = [build_reward_table(factor) for factor in model.reward_factors]

    def build_model(self) -> FlatModel:
        initial = self._build_initial_distribution()
        outcomes = self._build_transition_table()
        observation_codes = np.array(self._observations.codes)
        is_initial = observation_codes < 0
        observation_values = decode_assignments(
            self._observed, np.where(is_initial, ~observation_codes, observation_codes)
        )
        for variable in self._model.observations:
            observation_values[variable] = np.where(is_initial, np.nan, observation_values[variable])
        state_values = decode_assignments(self._current, np.array(self._states.codes))
        return FlatModel(outcomes, initial, state_values, observation_values)

    def _build_initial_distribution(self) -> InitialDistribution:
        batch = _expand_tables(self._initial_tables, {}, 1, "<InitialStateBelief>")
        codes = batch.encode([state.previous for state in self._observed_states], np.int64)
        if self._model.observations:  # They are absent before the first action. A negative code marks that.
            codes = ~(codes * math.prod(variable.size for variable in self._model.observations))
        states = self._states.add_codes(batch.encode(self._previous, np.int64))
        return InitialDistribution(batch.probabilities, states, self._observations.add_codes(codes))

    def _build_transition_table(self) -> TransitionTable:
        state_codes = self._states.codes  # The list grows during the loop.
        chunks = []
        start = 0
        outcome_count = 0
        batch_size = 1
        next_estimate_state_count = _FIRST_ESTIMATE_STATE_COUNT
        while start < len(state_codes):
            if len(state_codes) >= next_estimate_state_count:
                next_estimate_state_count = 2 * len(state_codes)
                logger.debug("Found %d states", len(state_codes))
                self._validate_estimated_size(state_codes[start:])
            batch_codes = state_codes[start : start + batch_size]
            try:
                batch = self._expand_states(batch_codes)
            except _BatchSizeError:
                if len(batch_codes) == 1:
                    raise
                batch_size = 1
                continue
            if outcome_count + len(batch.rows) > MAX_OUTCOME_COUNT:
                raise InputError(f"it has over {MAX_OUTCOME_COUNT:,} transitions, the limit.")
            chunks.append(self._build_columns(batch, len(batch_codes), outcome_count))
            outcome_count += len(batch.rows)
            start += len(batch_codes)
            batch_size = max(1, _TARGET_BATCH_OUTCOME_COUNT * len(batch_codes) // len(batch.rows))
        row_ends, probability, next_state, observation, reward = map(
            np.concatenate, zip(*chunks, strict=True)
        )
        indptr = np.insert(row_ends, 0, 0)
        ending = np.zeros(outcome_count, np.uint8)
        return TransitionTable(indptr, probability, next_state, observation, reward, ending)

    def _expand_states(self, state_codes: Sequence[int]) -> _Batch:
        """Return the outcomes of every action in each state."""
        state_values = decode_assignments(self._previous, np.array(state_codes))
        assignments = {
            **{variable: column.repeat(self._action_count) for variable, column in state_values.items()},
            **{
                variable: np.tile(column, len(state_codes))
                for variable, column in self._action_values.items()
            },
        }
        row_count = len(state_codes) * self._action_count
        return _expand_tables(self._step_tables, assignments, row_count, "one state")

    def _build_columns(self, batch: _Batch, state_count: int, first_outcome: int) -> tuple[NDArray[Any], ...]:
        """Return each row's end in `indptr`, and the columns of a `TransitionTable` except `ending`."""
        rewards = np.zeros(len(batch.rows))
        for table in self._reward_tables:
            rewards += table.rewards.take(batch.encode(table.parents))
        row_ends = first_outcome + build_indptr(batch.rows, state_count * self._action_count)[1:]
        return (
            row_ends.astype(np.uint32),
            batch.probabilities,
            self._states.add_codes(batch.encode(self._current, np.int64)),
            self._observations.add_codes(batch.encode(self._observed, np.int64)),
            rewards,
        )

    def _validate_estimated_size(self, pending_codes: Sequence[int]) -> None:
        """Fail early if a sample shows that the states in `pending_codes` far exceed MAX_OUTCOME_COUNT."""
        sample = np.random.default_rng(0).choice(len(pending_codes), _ESTIMATE_SAMPLE_SIZE)
        outcome_counts = [len(self._expand_states([pending_codes[index]]).rows) for index in sample]
        # Unlike the mean, the median is not raised by one unusual state.
        estimate = statistics.median_low(outcome_counts) * len(pending_codes)
        if estimate > _ESTIMATE_SAFETY_FACTOR * MAX_OUTCOME_COUNT:
            raise InputError(
                f"the states found so far have about {round(estimate, -6):,} transitions; "
                f"the limit is {MAX_OUTCOME_COUNT:,}."
            )


def _expand_tables(
    tables: Sequence[ConditionalTable],
    assignments: dict[Variable, NDArray[Any]],
    row_count: int,
    subject: str,
) -> _Batch:
    """Extend each of `row_count` assignments by every possible combination of the variables of `tables`.

    Args:
        subject: What the error message says has too many outcomes.
    """
    batch = _Batch(assignments, np.arange(row_count), np.ones(row_count))
    min_growth = math.prod(table.min_support_size for table in tables)  # Over the remaining tables.
    for table in tables:
        min_growth //= table.min_support_size
        distributions = table.distribution_indexes.take(batch.encode(table.parents))
        if table.max_support_size == 1:
            batch.assignments[table.variable] = table.values.take(distributions)
            continue
        starts = table.indptr.take(distributions)
        counts = table.indptr[1:].take(distributions) - starts
        ends = counts.cumsum()
        if int(ends[-1]) * min_growth > MAX_BATCH_OUTCOME_COUNT:
            raise _BatchSizeError(f"{subject} has over {MAX_BATCH_OUTCOME_COUNT:,} outcomes, the limit.")
        sources = np.arange(len(counts)).repeat(counts)
        entries = np.arange(len(sources)) + (starts + counts - ends).take(sources)
        batch = _Batch(
            {variable: column.take(sources) for variable, column in batch.assignments.items()},
            batch.rows.take(sources),
            batch.probabilities.take(sources) * table.probabilities.take(entries),
        )
        batch.assignments[table.variable] = table.values.take(entries)
    return batch

"""The sparse tables of a model: its transitions and its initial distribution."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.csr import select_csr_rows
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.spaces import Ending, EndingArray
from clew.errors import InputError
from clew.jit.compiler import jit_struct

MAX_OUTCOME_COUNT: Final = 100_000_000


@jit_struct
class TransitionTable(NamedTuple):
    """The outcomes of each (state, action), in CSR form.

    Row `state * action_count + action` has the outcomes `indptr[row]` to `indptr[row + 1] - 1`. The other
    fields are the columns, each of shape (outcome_count,).
    """

    indptr: IndexArray
    probability: FloatArray
    next_state: IndexArray
    observation: IndexArray
    reward: FloatArray
    ending: EndingArray

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """Every field except `indptr`."""
        return self[1:]

    @property
    def outcome_count(self) -> int:
        return len(self.probability)

    def make_read_only(self) -> TransitionTable:
        """Clear each array's write flag, and return `self`.

        The flag is part of a kernel's signature, so a writable array would cause a recompilation.
        """
        for array in self:
            array.setflags(write=False)
        return self

    def get_row_indexes(self) -> IntArray:
        """Return the row of each outcome."""
        return self.repeat_per_outcome(np.arange(len(self.indptr) - 1))

    def repeat_per_outcome[T: np.generic](self, row_values: NDArray[T]) -> NDArray[T]:
        """Expand `row_values`, of shape (state_count, action_count) or flat, to shape (outcome_count,)."""
        return row_values.ravel().repeat(np.diff(self.indptr))

    def select_rows(self, rows: IntArray) -> TransitionTable:
        """Return the table that consists of `rows`, in that order."""
        indptr, outcome_indexes = select_csr_rows(self.indptr, rows)
        return TransitionTable(indptr, *(column[outcome_indexes] for column in self.columns))

    def mean_rewards(self) -> FloatArray:
        """Compute the expected immediate reward of each row, with shape (state_count * action_count,)."""
        return np.add.reduceat(self.probability * self.reward, self.indptr[:-1])


@jit_struct
class InitialDistribution(NamedTuple):
    """The joint distribution of the first state and observation, with one entry for each possible pair."""

    probability: FloatArray
    state: IndexArray
    observation: IndexArray

    @property
    def first_entry_indexes(self) -> IntArray:
        """The index of each distinct state's first entry. With a noisy sensor, a state has several."""
        return np.sort(np.unique(self.state, return_index=True)[1])


def make_goal_endings(reaches_goal: BoolArray) -> EndingArray:
    """Return GOAL where `reaches_goal` is true, and CONTINUES elsewhere."""
    return np.where(reaches_goal, np.uint8(Ending.GOAL), np.uint8(Ending.CONTINUES))


def validate_outcome_count(world_name: str, outcome_count: int) -> None:
    """Raise InputError if a model with `outcome_count` outcomes would be too large to build."""
    if outcome_count > MAX_OUTCOME_COUNT:
        raise InputError(
            f"{world_name}: its model needs {outcome_count:,} transitions; "
            f"the limit is {MAX_OUTCOME_COUNT:,}."
        )

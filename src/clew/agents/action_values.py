"""Storage for Q-values, and the operations on one row that every tabular learner needs."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray
from clew.errors import InputError
from clew.jit.compiler import jit_inline

MAX_Q_VALUE_COUNT: Final = 200_000_000

# A structured array. Kernels read `rows[row].value[action]`; in NumPy, `rows["value"]` is the whole matrix.
type QRows = NDArray[Any]


class QRow(NamedTuple):
    """The interface of an element of `QRows`. Construct one to pass a plain array in its place."""

    value: FloatArray


def allocate_q_rows(row_count: int, action_count: int, initial_value: float = 0.0) -> QRows:
    """Allocate a table of shape (row_count, action_count), filled with `initial_value`.

    `action_count` is part of the dtype, so the compiler can unroll loops over a row.
    """
    value_count = row_count * action_count
    if value_count > MAX_Q_VALUE_COUNT:
        raise InputError(
            f"The learner would need {value_count:,} Q-values; the limit is {MAX_Q_VALUE_COUNT:,}."
        )
    row_dtype = np.dtype([("value", np.float64, (action_count,))], align=True)
    rows = np.zeros(row_count, np.dtype((np.record, row_dtype)))
    if initial_value:
        rows["value"] = initial_value
    return rows


@jit_inline
def compute_row_max(row: QRow) -> float:
    values = row.value
    maximum: float = values[0]
    for index in range(1, len(values)):
        maximum = max(values[index], maximum)
    return maximum


@jit_inline
def sample_index_at_least(row: QRow, threshold: float, random_bits: int) -> int:
    """Return a uniformly random index whose value is at least `threshold`, given 32 `random_bits`.

    The loops have no branches, which the processor would mispredict.
    """
    values = row.value
    candidate_count = 0
    for index in range(len(values)):
        candidate_count += values[index] >= threshold
    sampled_rank = random_bits * candidate_count >> 32

    prefix_count = 0
    sampled_index = 0
    for index in range(len(values) - 1):
        prefix_count += values[index] >= threshold
        sampled_index += prefix_count <= sampled_rank
    return sampled_index

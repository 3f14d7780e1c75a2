"""A cache of each row's maximum and argmax, which makes a greedy action one lookup.

It is faster than scanning the row if there is one update for each step, and there are few actions. Each
function also accepts None as the cache. It then scans the row, and the compiler removes the other branch.
"""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.agents.action_values import QRows, compute_row_max, sample_index_at_least
from clew.array_types import FloatArray
from clew.jit.compiler import jit_inline, jit_struct, to_signed, to_unsigned
from clew.jit.intrinsics import TIED, assign_and_rank, likely

MAX_CACHED_ACTION_COUNT: Final = 16
# As a threshold, this admits every action except the masked ones, whose value is −∞.
_MIN_FINITE_VALUE: Final = float(np.finfo(float).min)


@jit_struct
class ArgmaxCache(NamedTuple):
    max_values: FloatArray  # (row_count,)
    best_actions: NDArray[np.uint8]  # (row_count,): TIED if several actions have the maximum.

    @classmethod
    def from_rows(cls, rows: QRows) -> ArgmaxCache:
        values = rows["value"]
        max_values = values.max(axis=1)
        is_unique = (values == max_values[:, None]).sum(axis=1) == 1
        return cls(max_values, np.where(is_unique, values.argmax(axis=1), TIED).astype(np.uint8))


@jit_inline
def sample_action(
    cache: ArgmaxCache | None, rows: QRows, row: int, is_exploring: bool, random_bits: int
) -> int:
    """Use 32 `random_bits` to sample among the greedy actions, or all unmasked ones if `is_exploring`."""
    if cache is None:
        threshold = _MIN_FINITE_VALUE if is_exploring else compute_row_max(rows[row])
        return sample_index_at_least(rows[row], threshold, random_bits)
    if likely(not is_exploring) and likely(cache.best_actions[row] != TIED):
        return to_signed(cache.best_actions[row])
    threshold = _MIN_FINITE_VALUE if is_exploring else cache.max_values[row]
    return sample_index_at_least(rows[row], threshold, random_bits)


@jit_inline
def get_max_value(cache: ArgmaxCache | None, rows: QRows, row: int) -> float:
    return compute_row_max(rows[row]) if cache is None else cache.max_values[row]


@jit_inline
def set_value(cache: ArgmaxCache | None, rows: QRows, row: int, action: int, value: float) -> None:
    """Set the Q-value of (`row`, `action`), and update the cache."""
    if cache is None:
        rows[row].value[to_unsigned(action)] = value
    else:
        max_value, best_action = assign_and_rank(rows[row].value, to_signed(action), value)
        cache.max_values[row] = max_value
        cache.best_actions[row] = best_action

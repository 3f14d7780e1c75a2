"""Boltzmann (softmax) sampling from values that change one at a time: equation 3 of the DRGA paper.

Each row tracks its maximum, and recomputes its cumulative weights only when a sample needs them. A row
whose maximum dominates the other values needs no weights and no random draw.
"""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray
from clew.jit.compiler import jit_inline, jit_struct, to_signed
from clew.jit.intrinsics import count_at_most
from clew.jit.random import Rng, draw_index

_VECTOR_WIDTH: Final = 8  # Rows are padded to a multiple of this, with values of −∞.
_MAX_TOTAL_WEIGHT: Final = 2**31 - 1
# Beyond this gap in value / temperature, the smaller probability is below the resolution of a draw.
_MAX_LOGIT_GAP: Final = 22.0
# Weights are summed in fixed point, where the order of additions does not affect the result. At this
# scale, an int32 holds the sum of 4,000 columns.
_FIXED_POINT_SCALE: Final = 2**19
_MIN_TEMPERATURE: Final = 1e-300


def _build_row_dtype(padded_width: int) -> np.dtype[Any]:
    fields = [
        ("cumulative_weight", np.int32, (padded_width,)),
        ("weight", np.float32, (padded_width,)),
        ("value", np.float64, (padded_width,)),
        ("best_value", np.float64),
        ("runner_up_bound", np.float64),  # An upper bound on the values of all columns except the best.
        ("best_column", np.uint32),
        ("is_stale", np.bool_),  # Whether a value has changed since the weights were computed.
    ]
    return np.dtype((np.record, np.dtype(fields, align=True)))


@jit_struct
class BoltzmannTable(NamedTuple):
    temperature: float
    column_count: int
    rows: NDArray[Any]  # See `_build_row_dtype`.

    @classmethod
    def create(cls, row_count: int, column_count: int, temperature: float) -> BoltzmannTable:
        """Allocate a table of zeros, of shape (row_count, column_count)."""
        padded_width = column_count + -column_count % _VECTOR_WIDTH
        rows = np.zeros(row_count, _build_row_dtype(padded_width))
        rows["value"][:, column_count:] = -np.inf
        rows["is_stale"] = True
        return cls(temperature, column_count, rows)

    @property
    def values(self) -> FloatArray:
        """A view of shape (row_count, column_count). Write through `set_value` only."""
        return self.rows["value"][:, : self.column_count]

    def set_value(self, row_index: int, column: int, value: float) -> None:
        row = self.rows[row_index]
        row.value[column] = value
        row.is_stale = True
        if column == row.best_column:
            row.best_value = value
        else:
            row.runner_up_bound = max(row.runner_up_bound, value)
        if row.best_value < row.runner_up_bound:
            _recompute_best_column(row)

    def clear_row(self, row_index: int) -> None:
        row = self.rows[row_index]
        row.value[: self.column_count].fill(0)
        row.best_column = 0
        row.best_value = 0.0
        row.runner_up_bound = 0.0
        row.is_stale = True

    def sample_column(self, rng: Rng, row_index: int) -> int:
        """Return a column with probability proportional to exp(value / temperature)."""
        row = self.rows[row_index]
        if row.best_value - row.runner_up_bound > _MAX_LOGIT_GAP * self.temperature:
            return to_signed(row.best_column)
        if row.is_stale:
            self.update_weights(row_index)
        return count_at_most(row.cumulative_weight, draw_index(rng, row.cumulative_weight[-1]))

    def update_weights(self, row_index: int) -> None:
        """Compute a row's softmax weights, as integers whose sum is just under _MAX_TOTAL_WEIGHT."""
        row = self.rows[row_index]
        best_value = row.best_value
        inverse_temperature = 1 / max(self.temperature, _MIN_TEMPERATURE)
        fixed_point_sum = np.int32(0)
        for column in range(len(row.weight)):
            weight = _approximate_exp(np.float32((row.value[column] - best_value) * inverse_temperature))
            row.weight[column] = weight
            fixed_point_sum = np.int32(fixed_point_sum + np.int32(weight * np.float32(_FIXED_POINT_SCALE)))

        # The margin of two units for each column covers rounding, so the cumulative sum cannot overflow.
        scale = np.float32(_MAX_TOTAL_WEIGHT * _FIXED_POINT_SCALE / (fixed_point_sum + 2 * len(row.weight)))
        cumulative_weight = np.int32(0)
        for column in range(len(row.weight)):
            cumulative_weight = np.int32(cumulative_weight + np.int32(row.weight[column] * scale))
            row.cumulative_weight[column] = cumulative_weight
        row.is_stale = False


@jit_inline
def _approximate_exp(exponent: np.float32) -> np.float32:
    """Return exp(exponent) to five digits, for `exponent` ≤ 0. Unlike libm's `exp`, it vectorizes.

    It evaluates a Taylor series at exponent / 32, and squares the result five times.
    """
    reduced = max(exponent, np.float32(-_MAX_LOGIT_GAP)) * np.float32(1 / 32)
    result = np.float32(1)
    for degree in range(8, 0, -1):
        result = np.float32(1) + result * (reduced * np.float32(1 / degree))
    for _ in range(5):
        result *= result
    return result


@jit_inline
def _recompute_best_column(row: Any) -> None:
    """Find the two largest values, without branches. The first of equal columns is the best."""
    best_column = 0
    best_value = row.value[0]
    runner_up = -np.inf
    for column in range(1, len(row.value)):
        value = row.value[column]
        runner_up = max(runner_up, min(best_value, value))
        best_column = max(best_column, column * (value > best_value))
        best_value = max(best_value, value)
    row.best_column = best_column
    row.best_value = best_value
    row.runner_up_bound = runner_up

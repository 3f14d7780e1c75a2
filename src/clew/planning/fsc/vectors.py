"""The dense float32 loops in which the search spends its time. Unsigned indexes let LLVM vectorize them."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.vectors import Vector, add_scaled
from clew.array_types import FloatArray, IndexArray
from clew.jit.compiler import jit_fastmath, jit_inline

type Float32Array = NDArray[np.float32]  # A SIMD register holds twice as many elements as with float64.

_ARGMAX_BLOCK_SIZE: Final = 32


def compute_inner_product(left: Vector, right: Vector) -> float:
    """Sum `left * right` in float64. It avoids BLAS, whose rounding depends on the number of cores."""
    return float(np.einsum("i,i", left.ravel(), right.ravel(), dtype=float))


@jit_fastmath
def compute_sum(values: Float32Array) -> float:
    total = np.float32(0)
    for index in range(np.uint64(len(values))):
        total += values[index]
    return float(total)


@jit_inline
def has_value_above(values: Float32Array, threshold: np.float32) -> bool:
    count = np.int32(0)
    for index in range(np.uint64(len(values))):
        count = np.int32(count + (values[index] > threshold))
    return bool(count)


@jit_inline
def fill_vector(target: Float32Array, value: float) -> None:
    for index in range(np.uint64(len(target))):
        target[index] = value


@jit_fastmath
def add_weighted_rows(
    target: Float32Array,
    matrix: Float32Array,
    rows: IndexArray,
    weights: FloatArray,
    start: int,
    end: int,
    scale: float,
) -> None:
    """Add `scale * weights[i] * matrix[rows[i]]` to `target`, for each i in [start, end)."""
    position = np.uint64(start)
    width = np.uint64(len(target))
    while position + np.uint64(4) <= end:  # Four rows at a time take a quarter of the stores.
        block_rows = rows[position:]
        block_weights = weights[position:]
        row0 = matrix[block_rows[0]]
        row1 = matrix[block_rows[1]]
        row2 = matrix[block_rows[2]]
        row3 = matrix[block_rows[3]]
        weight0 = np.float32(scale * block_weights[0])
        weight1 = np.float32(scale * block_weights[1])
        weight2 = np.float32(scale * block_weights[2])
        weight3 = np.float32(scale * block_weights[3])
        for index in range(width):
            target[index] += (weight0 * row0[index] + weight1 * row1[index]) + (
                weight2 * row2[index] + weight3 * row3[index]
            )
        position += np.uint64(4)
    while position < end:
        add_scaled(target, np.float32(scale * weights[position]), matrix[rows[position]])
        position += np.uint64(1)


@jit_inline
def find_argmax(values: Float32Array) -> int:
    """Return the index of the first maximum. A vectorized test skips each block with no larger value."""
    best_value = values[0]
    best_index = 0
    for start in range(0, len(values), _ARGMAX_BLOCK_SIZE):
        block = values[start : start + _ARGMAX_BLOCK_SIZE]
        if has_value_above(block, best_value):
            for offset in range(len(block)):
                if block[offset] > best_value:
                    best_value = block[offset]
                    best_index = start + offset
    return best_index

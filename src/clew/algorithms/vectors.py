"""BLAS level 1 operations on float32 or float64 vectors. Unsigned indexes let LLVM vectorize the loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clew.jit.compiler import jit_fastmath

type Vector = NDArray[Any]


@jit_fastmath
def add_scaled(target: Vector, factor: Any, source: Vector) -> None:
    """Add `factor * source` to `target` in place."""
    for index in range(np.uint64(len(target))):
        target[index] += factor * source[index]


@jit_fastmath
def compute_dot(left: Vector, right: Vector) -> Any:
    """Return the dot product, in the precision of `left`."""
    total = left.dtype.type(0)
    for index in range(np.uint64(len(left))):
        total += left[index] * right[index]
    return total

"""The fixed point of an affine map, such as a Gauss–Seidel sweep, by BiCGSTAB (van der Vorst, 1992).

For a sweep x ↦ M x + b, it solves A x = b with A = I − M. Repeating the sweep converges only at the rate of
the discount, and this takes far fewer sweeps. The scalars have the paper's names.
"""

from typing import Final, Protocol

import numpy as np

from clew.algorithms.vectors import Vector, add_scaled, compute_dot
from clew.jit.compiler import jit_fastmath, jit_kernel

SCRATCH_VECTOR_COUNT: Final = 5
# A coefficient whose magnitude is outside this range, or is NaN, indicates a breakdown.
_MIN_COEFFICIENT: Final = 1e-9
_MAX_COEFFICIENT: Final = 1e9


class Sweeper(Protocol):
    def sweep(self, values: Vector, include_rewards: bool, /) -> None:
        """Replace `values` in place by M values + b, or by M values if `include_rewards` is false."""


@jit_kernel
def solve_fixed_point(
    sweeper: Sweeper, values: Vector, scratch: Vector, tolerance: float, max_sweep_count: int
) -> int:
    """Improve `values` in place until a sweep changes none by more than `tolerance`.

    Args:
        values: (size,), float32 or float64. The initial estimate, and the result.
        scratch: (SCRATCH_VECTOR_COUNT, size), with the dtype of `values`.
        max_sweep_count: It stops after about this many sweeps even if it has not converged.

    Returns:
        The number of sweeps.
    """
    residual = scratch[0]
    shadow_residual = scratch[1]
    direction = scratch[2]
    a_direction = scratch[3]  # A times `direction`.
    a_residual = scratch[4]  # A times `residual`.
    float_type = values.dtype.type
    sweep_count = 0
    # Each restart computes the true residual, to recover from a breakdown or to confirm convergence.
    while True:
        _subtract_sweep(sweeper, values, residual, True)
        sweep_count += 1
        if sweep_count >= max_sweep_count or not _is_above_tolerance(residual, tolerance):
            add_scaled(values, float_type(-1), residual)
            return sweep_count
        for index in range(len(values)):
            residual[index] = -residual[index]
            shadow_residual[index] = residual[index]
            direction[index] = residual[index]
        rho = compute_dot(shadow_residual, residual)

        while sweep_count < max_sweep_count - 1:
            _subtract_sweep(sweeper, direction, a_direction, False)
            alpha = rho / compute_dot(shadow_residual, a_direction)
            if not abs(alpha) < _MAX_COEFFICIENT:
                alpha = float_type(1)
            add_scaled(values, alpha, direction)
            add_scaled(residual, -alpha, a_direction)

            _subtract_sweep(sweeper, residual, a_residual, False)
            sweep_count += 2
            omega = compute_dot(a_residual, residual) / compute_dot(a_residual, a_residual)
            if not _MIN_COEFFICIENT < abs(omega) < _MAX_COEFFICIENT:
                break
            add_scaled(values, omega, residual)
            add_scaled(residual, -omega, a_residual)

            previous_rho = rho
            rho = compute_dot(shadow_residual, residual)
            beta = rho / previous_rho * alpha / omega
            if not (0 < abs(beta) < _MAX_COEFFICIENT and _is_above_tolerance(residual, tolerance / 2)):
                break
            for index in range(len(values)):
                direction[index] = residual[index] + beta * (direction[index] - omega * a_direction[index])


@jit_kernel
def _subtract_sweep(sweeper: Sweeper, vector: Vector, result: Vector, include_rewards: bool) -> None:
    """Set `result` to `vector` minus its sweep: A vector − b, or A vector if `include_rewards` is false."""
    for index in range(len(vector)):
        result[index] = vector[index]
    sweeper.sweep(result, include_rewards)
    for index in range(len(vector)):
        result[index] = vector[index] - result[index]


@jit_fastmath
def _is_above_tolerance(residual: Vector, tolerance: float) -> bool:
    """Test whether any magnitude exceeds `tolerance`. Counting vectorizes, and an early exit would not."""
    threshold = residual.dtype.type(tolerance)
    count = np.int32(0)
    for index in range(len(residual)):
        count = np.int32(count + (abs(residual[index]) > threshold))
    return bool(count)

"""Expected total rewards in an absorbing Markov chain: the solution of v = r + P v for a substochastic P.

A small system is solved densely. The sparse LU factors of a large one can fill in, so BiCGSTAB with a
symmetric Gauss–Seidel preconditioner is tried first. Its result is accepted only if its error is provably
within tolerance: the error is at most the residual times the maximum expected time to absorption, and that
time is bounded by solving the same system with r = 1. Otherwise the matrix is factorized.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np
from scipy.sparse import csr_array
lazy from scipy.sparse import eye_array
lazy from scipy.sparse.linalg import splu

from clew.array_types import FloatArray, IndexArray
from clew.evaluation.bicgstab import SCRATCH_VECTOR_COUNT, solve_fixed_point
from clew.jit.compiler import jit_struct

TOLERANCE: Final = 1e-9  # The maximum error, relative to the largest total.


@dataclass(frozen=True)
class LinearSolverConfig:
    # Up to this size, a dense solve takes less time than importing the sparse solver.
    max_dense_state_count: int = 200
    # The sweep limit of each iterative attempt. A chain that needs more has a large diameter and few paths,
    # so it is cheap to factorize.
    sweep_limits: tuple[int, ...] = (40, 160, 400)
    # The residual at which the absorption time is accepted. Lower takes more sweeps, for a tighter bound.
    absorption_time_residual: float = 0.1
    # BiCGSTAB measures the preconditioned residual, so it gets this fraction of the true residual's limit.
    # Lower takes more sweeps in each attempt, but fewer attempts.
    preconditioned_tolerance_ratio: float = 1 / 8


CONFIG: Final = LinearSolverConfig()


class AbsorbingChain:
    def __init__(self, transition_matrix: csr_array, max_absorption_time: float | None = None) -> None:
        """Prepare to solve for any number of reward vectors.

        Args:
            transition_matrix: (state_count, state_count). A row's missing probability is absorbed, and
                absorption must be reachable from every state.
            max_absorption_time: An upper bound on the expected number of steps from any state, such as
                1 / (1 − γ) if the matrix includes a discount γ. Default: computed when it is needed.
        """
        self._matrix = transition_matrix
        self._state_count = transition_matrix.shape[0]
        self._max_absorption_time = max_absorption_time
        self._has_iteration_failed = False

    def solve_totals(self, rewards: FloatArray) -> FloatArray:
        """Return each state's expected total of `rewards` until absorption, with shape (state_count,)."""
        if not rewards.any():
            return np.zeros(self._state_count)
        if self._state_count <= CONFIG.max_dense_state_count:
            dense_system = np.eye(self._state_count) - self._matrix.toarray()
            return np.asarray(np.linalg.solve(dense_system, rewards), float)
        if not self._has_iteration_failed:
            values = self._solve_iteratively(rewards)
            if values is not None:
                return values
            self._has_iteration_failed = True
        return np.asarray(self._lu_factors.solve(rewards))

    @cached_property
    def _lu_factors(self) -> Any:
        # The matrix is diagonally dominant, so diagonal pivots are stable. A symmetric ordering limits fill.
        system = (eye_array(self._state_count) - self._matrix).tocsc()
        return splu(
            system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
        )

    def _solve_iteratively(self, rewards: FloatArray) -> FloatArray | None:
        """Return values whose relative error is at most TOLERANCE, or None if that cannot be shown."""
        if self._max_absorption_time is None:
            max_residual = CONFIG.absorption_time_residual
            times = self._run_bicgstab(np.ones(self._state_count), absolute_tolerance=max_residual)
            if times is None:
                return None
            self._max_absorption_time = times.max() / (1 - max_residual)
        return self._run_bicgstab(rewards, relative_tolerance=TOLERANCE / self._max_absorption_time)

    def _run_bicgstab(
        self, rewards: FloatArray, relative_tolerance: float = 0.0, absolute_tolerance: float = 0.0
    ) -> FloatArray | None:
        """Return values whose residual, in the maximum norm, is within the tolerances, or else None."""
        matrix = self._matrix
        sweeper = _SymmetricGaussSeidel(
            indptr=matrix.indptr.astype(np.uint32),
            targets=matrix.indices.astype(np.uint32),
            probabilities=matrix.data,
            rewards=np.array(rewards),
        )
        values = np.zeros(self._state_count)
        scratch = np.empty((SCRATCH_VECTOR_COUNT, self._state_count))
        for max_sweep_count in CONFIG.sweep_limits:
            value_scale = max(np.abs(values).max(), np.abs(rewards).max())
            tolerance = absolute_tolerance + relative_tolerance * value_scale
            sweep_tolerance = CONFIG.preconditioned_tolerance_ratio * tolerance
            solve_fixed_point(sweeper, values, scratch, sweep_tolerance, max_sweep_count)
            residual = np.abs(rewards - values + matrix @ values).max()
            if np.isnan(residual):
                return None
            if residual <= absolute_tolerance + relative_tolerance * np.abs(values).max():
                return values
        return None


@jit_struct
class _SymmetricGaussSeidel(NamedTuple):
    indptr: IndexArray
    targets: IndexArray
    probabilities: FloatArray
    rewards: FloatArray

    def sweep(self, values: FloatArray, include_rewards: bool) -> None:
        """Update the states in descending and then ascending order, since edges may go mostly either way."""
        state_count = len(values)
        for update_index in range(2 * state_count - 1):
            state = abs(state_count - 1 - update_index)
            total = self.rewards[state] * include_rewards
            self_loop_probability = 0.0
            for edge in range(self.indptr[state], self.indptr[state + 1]):
                if self.targets[edge] == state:
                    self_loop_probability += self.probabilities[edge]
                else:
                    total += self.probabilities[edge] * values[self.targets[edge]]
            values[state] = total / (1 - self_loop_probability)

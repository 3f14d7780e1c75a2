"""Evaluation with a step limit, by propagating the induced chain's distribution forward one step at a time.

Each step visits only the vertices that have probability mass, so the cost of a deterministic path is
proportional to its length.
"""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray, IndexArray
from clew.core.objective import sum_remaining_discounts
from clew.core.problem import Problem
from clew.evaluation.induced_chain import ROOT, InducedChain
from clew.evaluation.score import Totals
from clew.jit.compiler import jit_kernel, jit_struct, to_unsigned
from clew.jit.records import Record

_MIN_VERTEX_MASS: Final = 1e-20  # A vertex with no more probability than this is not propagated.
_MIN_TOTAL_MASS: Final = 1e-13  # Propagation ends when no more probability than this remains.
_MIN_EDGE_MASS: Final = 1e-300  # Prevents underflow, since a mass of 0 marks a vertex as inactive.
_TOLERANCE: Final = 1e-12  # For equal rewards, and for the convergence of goal probabilities.
_EDGES_PER_CALL: Final = 10_000_000  # A kernel returns after this many, to allow progress reports and Ctrl-C.
# If more than one vertex in this many is active, one scan after the step costs less than a test on each edge.
_DENSE_SCAN_RATIO: Final = 8


def compute_totals(
    chain: InducedChain, problem: Problem, progress_callback: Callable[[float], object]
) -> Totals:
    """Compute the expectations over an episode. If that is slow, report the fraction of steps completed."""
    propagator = _ForwardPropagator.create(chain, problem)
    scalars = propagator.scalars
    if not _propagate_batch(propagator):
        # This takes a graph search, which only a long evaluation repays.
        propagator.is_trapped[:] = _find_trapped_vertices(chain)
        while not _propagate_batch(propagator):
            progress_callback(scalars.step / scalars.horizon)
    return Totals(
        value=scalars.value,
        goal=scalars.goal,
        failure=scalars.failure,
        no_rule=scalars.no_rule,
        goal_steps=scalars.goal_steps,
    )


def _find_trapped_vertices(chain: InducedChain) -> BoolArray:
    """Mark the vertices that cannot terminate, provided that they all have the same reward.

    Their remaining return has a closed form, so their mass need not be propagated.
    """
    is_trapped = ~chain.can_terminate
    is_trapped[ROOT] = False
    if is_trapped.any() and np.ptp(chain.vertices["reward"][is_trapped]) < _TOLERANCE:
        return is_trapped
    return np.zeros_like(is_trapped)


class _PropagatorScalars(Record):
    horizon: int
    discount: float
    abort_reward: float
    failure_step_reward: float
    step: int  # The root is step 0, and the first action is step 1.
    active_count: int
    # The fields of `Totals`, accumulated over the steps so far.
    value: float
    goal: float
    failure: float
    no_rule: float
    goal_steps: float


@jit_struct
class _ForwardPropagator(NamedTuple):
    vertices: NDArray[Any]
    indptr: IndexArray
    targets: IndexArray
    probabilities: FloatArray
    is_trapped: BoolArray
    # The next two are double buffers, whose first index is the parity of the step.
    masses: FloatArray  # (2, vertex_count): the probability of being at each vertex.
    active_vertices: IndexArray  # (2, vertex_count + 1): the list of vertices that have mass.
    scalars: _PropagatorScalars

    @classmethod
    def create(cls, chain: InducedChain, problem: Problem) -> _ForwardPropagator:
        """Start with all of the mass at the root."""
        objective = problem.objective
        masses = np.zeros((2, chain.vertex_count))
        masses[0, ROOT] = 1
        active_vertices = np.zeros((2, chain.vertex_count + 1), np.uint32)
        active_vertices[0, 0] = ROOT
        return cls(
            vertices=chain.vertices,
            indptr=chain.indptr,
            targets=chain.targets,
            probabilities=chain.probabilities,
            is_trapped=np.zeros(chain.vertex_count, bool),
            masses=masses,
            active_vertices=active_vertices,
            scalars=_PropagatorScalars.create(
                horizon=objective.horizon,
                discount=objective.discount,
                abort_reward=problem.abort_reward,
                failure_step_reward=objective.failure_step_reward,
                active_count=1,
            ),
        )

    def advance(self) -> int:
        """Propagate one step and add it to the totals. Return the number of vertices and edges expanded."""
        scalars = self.scalars
        parity = scalars.step & 1
        masses = self.masses[parity]
        next_masses = self.masses[1 - parity]
        next_active = self.active_vertices[1 - parity]
        next_active_count = 0
        is_dense = scalars.active_count > len(masses) // _DENSE_SCAN_RATIO
        expanded_count = 0

        # Sums over this step's vertices, weighted by mass.
        reward = 0.0
        goal = 0.0
        failure = 0.0
        no_rule = 0.0
        trapped_reward = 0.0
        propagated_mass = 0.0
        for source in self.active_vertices[parity, : scalars.active_count]:
            vertex = self.vertices[source]
            mass = masses[source]
            masses[source] = 0
            reward += mass * vertex.reward
            goal += mass * vertex.goal
            failure += mass * vertex.failure
            no_rule += mass * vertex.no_rule
            if self.is_trapped[source]:
                trapped_reward += mass * vertex.reward
            elif mass > _MIN_VERTEX_MASS:
                propagated_mass += mass
                expanded_count += 1 + self.indptr[source + 1] - self.indptr[source]
                for edge in range(self.indptr[source], self.indptr[source + 1]):
                    target = self.targets[edge]
                    if not is_dense and next_masses[target] == 0:
                        next_active[next_active_count] = target
                        next_active_count += 1
                    next_masses[target] += max(mass * self.probabilities[edge], _MIN_EDGE_MASS)
        if is_dense:
            for index in range(len(next_masses)):  # Appends without a branch.
                next_active[to_unsigned(next_active_count)] = index
                next_active_count += next_masses[index] > 0

        has_next_step = scalars.step < scalars.horizon
        if scalars.step > 0:
            scalars.value += reward * scalars.discount ** float(scalars.step - 1)
        if has_next_step:
            # The mass that stops propagating here earns a constant reward at each remaining step.
            constant_reward = (
                trapped_reward + no_rule * scalars.abort_reward + failure * scalars.failure_step_reward
            )
            remaining_weight = sum_remaining_discounts(scalars.discount, scalars.step, scalars.horizon)
            scalars.value += constant_reward * remaining_weight
            scalars.no_rule += no_rule
        scalars.goal += goal
        scalars.failure += failure
        scalars.goal_steps += goal * scalars.step
        scalars.active_count = next_active_count if has_next_step and propagated_mass > _MIN_TOTAL_MASS else 0
        scalars.step += 1
        return expanded_count


@jit_kernel
def _propagate_batch(propagator: _ForwardPropagator) -> bool:
    """Advance by about _EDGES_PER_CALL edges. Return whether the propagation is complete."""
    cost = 0
    while propagator.scalars.active_count > 0 and cost < _EDGES_PER_CALL:
        cost += propagator.advance() + 1
    return propagator.scalars.active_count == 0


def compute_goal_probabilities(chain: InducedChain, horizon: int) -> FloatArray:
    """Return each vertex's probability of reaching the goal within `horizon` steps, by backward induction."""
    values = np.zeros(chain.vertex_count)
    scratch = np.zeros(chain.vertex_count)
    immediate_values = chain.vertices["goal"].copy()
    steps_per_call = _EDGES_PER_CALL // (chain.edge_count + 1) + 1
    for completed_count in range(0, horizon, steps_per_call):
        step_count = min(steps_per_call, horizon - completed_count)
        has_converged = _extend_horizon(
            chain.indptr, chain.targets, chain.probabilities, immediate_values, values, scratch, step_count
        )
        if has_converged:
            break
    return values


@jit_kernel
def _extend_horizon(
    indptr: IndexArray,
    targets: IndexArray,
    probabilities: FloatArray,
    immediate_values: FloatArray,
    values: FloatArray,
    scratch: FloatArray,
    step_count: int,
) -> bool:
    """Apply up to `step_count` backups to `values`, in place. Return whether they have converged."""
    for _ in range(step_count):
        for vertex in range(len(values)):
            scratch[vertex] = immediate_values[vertex]
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                scratch[vertex] += probabilities[edge] * values[targets[edge]]
        max_change = 0.0
        for vertex in range(len(values)):
            max_change = max(max_change, scratch[vertex] - values[vertex])
            values[vertex] = scratch[vertex]
        if max_change < _TOLERANCE:
            return True
    return False

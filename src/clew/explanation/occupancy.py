"""The expected number of visits to each vertex of an induced chain."""

from typing import Final, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.evaluation.induced_chain import ROOT, InducedChain
lazy from clew.evaluation.absorbing_chain import AbsorbingChain

STEP_OVERHEAD: Final = 3000  # The time of one step's NumPy calls, in edge updates.
_MIN_TOTAL_MASS: Final = 1e-13  # Propagation ends when no more probability than this remains.
_MAX_STORED_MASS_COUNT: Final = 20_000_000


class StepMasses(NamedTuple):
    """The distribution over vertices at one step."""

    vertices: IntArray
    masses: FloatArray

    def to_dense(self, vertex_count: int) -> FloatArray:
        return np.asarray(np.bincount(self.vertices, self.masses, vertex_count), float)


def get_edge_sources(chain: InducedChain) -> IntArray:
    return np.arange(chain.vertex_count).repeat(np.diff(chain.indptr))


def propagate_masses(chain: InducedChain, step_limit: int, max_updates: int) -> list[StepMasses] | None:
    """Return the distribution at steps 0 (the root) to `step_limit`, or until every episode has ended.

    Return None if that takes more than `max_updates` edge updates, or too much memory.
    """
    sources = get_edge_sources(chain)
    max_step_count = max_updates // (chain.edge_count + chain.vertex_count + STEP_OVERHEAD)
    masses = np.zeros(chain.vertex_count)
    masses[ROOT] = 1
    history: list[StepMasses] = []
    stored_count = 0
    while len(history) <= step_limit and masses.sum() > _MIN_TOTAL_MASS:
        vertices = np.flatnonzero(masses)
        history.append(StepMasses(vertices, masses[vertices]))
        stored_count += len(vertices)
        if len(history) > max_step_count or stored_count > _MAX_STORED_MASS_COUNT:
            return None
        edge_masses = masses[sources] * chain.probabilities
        masses = np.asarray(np.bincount(chain.targets, edge_masses, chain.vertex_count), float)
    return history


def sum_visits(chain: InducedChain, step_count: int) -> FloatArray:
    """Return each vertex's expected visits in steps 1 to `step_count`, with no discount."""
    transposed = build_transition_matrix(chain, np.ones(chain.vertex_count)).T.tocsr()
    masses = np.asarray(np.arange(chain.vertex_count) == ROOT, float)
    visits = np.zeros(chain.vertex_count)
    for _ in range(step_count):
        masses = transposed @ masses
        visits += masses
    return visits


def build_transition_matrix(chain: InducedChain, row_weights: FloatArray | BoolArray) -> csr_array:
    """Return the chain's matrix, with each vertex's row multiplied by its element of `row_weights`."""
    probabilities = chain.probabilities * row_weights[get_edge_sources(chain)]
    shape = (chain.vertex_count, chain.vertex_count)
    return csr_array((probabilities, chain.targets, chain.indptr), shape=shape)


def solve_discounted_visits(chain: InducedChain, discount: float) -> FloatArray:
    """Return each vertex's visits, where one at step t counts `discount ** t`. The root is at step 0."""
    matrix = build_transition_matrix(chain, np.full(chain.vertex_count, discount))
    return _solve_visits(matrix, max_absorption_time=1 / (1 - discount))


def solve_transient_visits(chain: InducedChain) -> FloatArray:
    """Return each vertex's visits, up to and including the first to a vertex that cannot terminate."""
    if not chain.can_terminate[ROOT]:
        return np.asarray(np.arange(chain.vertex_count) == ROOT, float)
    matrix = build_transition_matrix(chain, chain.can_terminate)
    absorption_times = AbsorbingChain(matrix).solve_totals(np.ones(chain.vertex_count))
    return _solve_visits(matrix, float(absorption_times.max()))


def _solve_visits(matrix: csr_array, max_absorption_time: float) -> FloatArray:
    """Solve visits = start + visits · matrix. Its error is bounded in the sum norm, as it is transposed."""
    start = np.zeros(matrix.shape[0])
    start[ROOT] = 1
    return np.maximum(AbsorbingChain(matrix.T.tocsr(), max_absorption_time).solve_totals(start), 0.0)

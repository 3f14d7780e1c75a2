"""Shortest distances to a set of target vertices, by the Bellman-Ford-Moore label-correcting algorithm.

With equal edge costs it is breadth-first search. It reads CSR tables directly. SciPy's searches need the
graph and its transpose as weighted matrices, which for a large map take more memory than the map itself.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray, IndexArray
from clew.jit.compiler import jit_kernel, jit_struct

_MIN_IMPROVEMENT: Final = 1e-9  # A smaller decrease in distance is rounding error.


@jit_struct
class PredecessorIndex(NamedTuple):
    """The incoming edges of each vertex, in CSR form, without self-loops."""

    indptr: IndexArray  # (vertex_count + 1,)
    edge: IndexArray  # The edge's index in the forward table.
    source: IndexArray  # The vertex that the edge leaves.

    @classmethod
    def from_successors(cls, indptr: IndexArray, targets: IndexArray) -> PredecessorIndex:
        """Transpose the graph in which vertex `v` has edges to `targets[indptr[v] : indptr[v + 1]]`."""
        # Kernels are compiled once for each array type, and writability is part of the type.
        read_only_targets = np.asarray(targets, np.uint32).view()
        read_only_targets.setflags(write=False)
        index = cls(np.zeros(len(indptr) + 1, np.uint32), *np.empty((2, len(targets)), np.uint32))
        _sort_edges_by_target(np.array(indptr, np.uint32), read_only_targets, index)
        return index._replace(indptr=index.indptr[:-1])


@jit_kernel
def _sort_edges_by_target(indptr: IndexArray, targets: IndexArray, index: PredecessorIndex) -> None:
    """A counting sort. Counts are stored two positions up, so that filling the rows leaves `indptr`."""
    vertex_count = len(indptr) - 1
    for source in range(vertex_count):
        for edge in range(indptr[source], indptr[source + 1]):
            index.indptr[targets[edge] + 2] += targets[edge] != source
    for vertex in range(vertex_count):
        index.indptr[vertex + 2] += index.indptr[vertex + 1]
    for source in range(vertex_count):
        for edge in range(indptr[source], indptr[source + 1]):
            if targets[edge] != source:
                position = index.indptr[targets[edge] + 1]
                index.edge[position] = edge
                index.source[position] = source
                index.indptr[targets[edge] + 1] += 1


def compute_shortest_distances(
    graph: PredecessorIndex,
    terminal_costs: FloatArray,
    edge_costs: FloatArray | None = None,
    blocked: BoolArray | None = None,
) -> FloatArray:
    """Return each vertex's minimum of path cost plus terminal cost, or ∞ if it reaches no target.

    Args:
        terminal_costs: (vertex_count,). The cost of ending at each vertex, which is ∞ unless it is a target.
        edge_costs: (edge_count,). There must be no negative cycle. Default: 1 for each edge.
        blocked: (edge_count,). True for the edges that cannot be used. Default: none.
    """
    distances = np.array(terminal_costs, float)
    is_queued = np.isfinite(distances)
    targets = np.flatnonzero(is_queued)
    queue = np.empty(len(distances) + 1, np.uint32)
    queue[: len(targets)] = targets
    edge_costs = np.zeros(0) if edge_costs is None else edge_costs
    blocked = np.zeros(0, bool) if blocked is None else blocked
    _relax_edges(graph, edge_costs, blocked, distances, queue, is_queued, len(targets))
    return distances


@jit_kernel
def _relax_edges(
    graph: PredecessorIndex,
    edge_costs: FloatArray,
    blocked: BoolArray,
    distances: FloatArray,
    queue: IndexArray,
    is_queued: BoolArray,
    back: int,
) -> None:
    """`queue` is a ring buffer whose first `back` entries are filled. Empty arrays select the defaults."""
    front = 0
    while front != back:
        vertex = queue[front]
        front = front + 1 if front + 1 < len(queue) else 0
        is_queued[vertex] = False
        for position in range(graph.indptr[vertex], graph.indptr[vertex + 1]):
            edge = graph.edge[position]
            source = graph.source[position]
            distance = distances[vertex] + (edge_costs[edge] if len(edge_costs) else 1.0)
            if distance < distances[source] - _MIN_IMPROVEMENT and not (len(blocked) and blocked[edge]):
                distances[source] = distance
                if not is_queued[source]:
                    is_queued[source] = True
                    queue[back] = source
                    back = back + 1 if back + 1 < len(queue) else 0

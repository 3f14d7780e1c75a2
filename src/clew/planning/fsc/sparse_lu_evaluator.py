"""Policy evaluation by sparse LU factorization, for a model that is a long chain of small cycles.

In such a model, the error that a sweep leaves in one strongly connected component passes to the next, so an
iterative solver needs thousands of sweeps. LU factors, however, fill in only within each component.
"""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple, override

import numpy as np
from scipy.sparse import csr_array, eye_array, kron
lazy from scipy.sparse.linalg import splu

from clew.array_types import FloatArray
from clew.core.pomdp import POMDP
from clew.planning import cost_model
from clew.planning.almost_sure import find_components
from clew.planning.fsc.policy_evaluator import EvaluatedGraph, Occupancy, PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.vectors import Float32Array


@dataclass(frozen=True)
class SparseLuConfig:
    # With a nearer goal, or fewer cyclic components for each initial state, sweeps converge and cost less.
    min_goal_distance: int = 100
    min_components_per_start: int = 12
    # The fill-in grows with the square of a component's state count.
    max_component_size: int = 256
    # A larger controller has just been grown by trials, and an approximate occupancy suffices to merge it.
    max_exact_occupancy_nodes: int = 128


_CONFIG: Final = SparseLuConfig()


def should_use_sparse_lu(model: POMDP) -> bool:
    """Return whether `model` is a long chain of small strongly connected components."""
    min_component_count = _CONFIG.min_components_per_start * len(model.initial.state)
    if model.max_start_distance < _CONFIG.min_goal_distance or model.states < min_component_count:
        return False
    sizes = np.bincount(find_components(model, model.enabled))
    return bool(sizes.max() <= _CONFIG.max_component_size and (sizes > 1).sum() >= min_component_count)


class _Factorization(NamedTuple):
    """The linear system (I - discount * P) V = rewards, over flattened (emission class, node) indexes."""

    key: bytes  # The controller's choices.
    factors: Any  # A `scipy.sparse.linalg.SuperLU`.
    rewards: FloatArray


class SparseLuEvaluator(PolicyEvaluator):
    _cached: _Factorization | None = None

    @override
    def compute_occupancy(self, graph: PolicyGraph) -> Occupancy:
        if graph.node_count > _CONFIG.max_exact_occupancy_nodes:
            return super().compute_occupancy(graph)
        start = np.zeros((self.model.class_count, graph.node_count))
        start[:, graph.start_node] = self.start_distribution
        solution = self._factorize(graph).factors.solve(start.ravel(), "T")
        occupancy = solution.reshape(start.shape).clip(0).astype(np.float32)
        return Occupancy(propagated=occupancy, total=occupancy)

    @override
    def _solve_values(
        self, graph: PolicyGraph, initial_values: Float32Array | None, occupancy: Occupancy
    ) -> EvaluatedGraph:
        system = self._factorize(graph)
        values = system.factors.solve(system.rewards).reshape(-1, graph.node_count).astype(np.float32)
        return self._build_result(graph, values, occupancy.total, residual_weights=np.zeros_like(values))[0]

    def _factorize(self, graph: PolicyGraph) -> _Factorization:
        key = graph.choices.tobytes()
        if self._cached is not None and self._cached.key == key:
            return self._cached
        model = self.model
        node_count = graph.node_count
        row_count = model.class_count * node_count
        emissions = model.emissions.to_scipy(model.pair_count)

        # The rules map each (pair, node) to a row of the transition matrix and a next node.
        rows = model.pair_state[:, None] * np.int64(model.action_count) + graph.action[model.pair_observation]
        transitions = model.transitions.to_scipy(model.class_count)[rows.ravel()]
        next_nodes = graph.next_node[model.pair_observation].ravel().repeat(np.diff(transitions.indptr))
        successors = csr_array(
            (transitions.data, transitions.indices * node_count + next_nodes, transitions.indptr),
            (rows.size, row_count),
        )
        chain = kron(emissions, eye_array(node_count), "csr") @ successors

        matrix = (eye_array(row_count) - model.discount * chain).tocsc()
        factors = splu(matrix, "NATURAL", diag_pivot_thresh=0.0, relax=1, panel_size=1)
        self._cached = _Factorization(key, factors, (emissions @ model.reward.ravel()[rows]).ravel())
        self.budget.charge(cost_model.estimate_sparse_lu(row_count, factors.nnz))
        return self._cached

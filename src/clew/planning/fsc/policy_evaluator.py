"""Approximate policy evaluation for the search: a controller's occupancy, values and Q-values.

Values come from a bounded number of Gauss-Seidel sweeps in float32, accelerated by BiCGSTAB where that is
safe. The start value is then corrected by the occupancy-weighted Bellman residuals, which makes it far more
accurate than the values themselves. Reported scores never come from here, but from `clew.evaluation`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import FloatArray, IndexArray, IntArray
from clew.evaluation.bicgstab import SCRATCH_VECTOR_COUNT, solve_fixed_point
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.rule_analysis import RuleAnalysis, add_performance_difference, compute_rule_analysis
from clew.planning.fsc.sweeps import GraphSweeper, compute_q_and_residuals, propagate_occupancy, run_sweeps
from clew.planning.fsc.vectors import Float32Array, compute_inner_product

_MIN_NODE_OCCUPANCY: Final = 1e-9  # A node with no more occupancy counts as unreachable.
_FLOAT32_RESOLUTION: Final = 4e-7  # Relative.


@dataclass(frozen=True)
class PolicyEvaluationConfig:
    """Higher limits and lower tolerances are more accurate, but leave time for fewer search steps."""

    # Gauss-Seidel tests for convergence after each batch of sweeps.
    gauss_seidel_batch_size: int = 6
    max_gauss_seidel_batches: int = 8
    # BiCGSTAB restarts after each batch of sweeps.
    bicgstab_batch_size: int = 30
    max_bicgstab_batches: int = 3
    # Both solvers stop when their error estimate is below this many value tolerances.
    convergence_factor: float = 10
    # Up to this discount, errors in the initial values decay fast enough for a warm start to be safe.
    max_warm_start_discount: float = 0.97
    # Occupancy propagation stops after this many passes, or with this much probability mass still pending.
    max_occupancy_passes: int = 24
    occupancy_tolerance: float = 2e-4
    # States with less weight in a rule's belief are ignored when its choices are ranked.
    min_state_weight: float = 1e-5


_CONFIG: Final = PolicyEvaluationConfig()


class Occupancy(NamedTuple):
    """Expected discounted visits, of shape (class_count, node_count)."""

    propagated: Float32Array  # From the passes that were made. It never exceeds the true occupancy.
    total: Float32Array  # Includes an extrapolation of the remaining passes.

    def list_reachable_nodes(self) -> IntArray:
        return np.flatnonzero(self.total.sum(axis=0) > _MIN_NODE_OCCUPANCY)


@dataclass(eq=False)
class EvaluatedGraph:
    """A policy graph with the results of its evaluation."""

    evaluator: PolicyEvaluator
    graph: PolicyGraph
    start_value: float  # The expected discounted return from the initial distribution.
    values: Float32Array  # (class_count, node_count)
    q_values: Float32Array  # (state_count, choice_count)
    occupancy: Float32Array  # (class_count, node_count)

    @property
    def node_count(self) -> int:
        return self.graph.node_count

    @cached_property
    def rule_analysis(self) -> RuleAnalysis:
        return self.evaluator.analyze_rules(
            self.graph.choices, self.q_values, self.occupancy, include_merge_costs=True
        )


class PolicyEvaluator:
    """Evaluates policy graphs on `model`, charges `budget`, and passes each result to `on_evaluate`."""

    def __init__(
        self,
        model: FactoredModel,
        budget: ComputeBudget,
        on_evaluate: Callable[[EvaluatedGraph], None] = lambda _: None,
    ) -> None:
        self.model = model
        self.model_size = model.size
        self.budget = budget
        self.value_tolerance = 0.0  # Smaller differences between start values are insignificant.
        self.iteration_factor = 1  # Multiplies the limits on sweeps and passes.
        self.start_distribution = model.build_start_distribution()
        self._on_evaluate = on_evaluate
        emissions = model.emissions
        probabilities = emissions.probabilities.astype(np.float32)
        self._class_to_pair = csr_array(
            (probabilities, emissions.indices, emissions.indptr), (model.class_count, model.pair_count)
        ).T
        self._class_to_observation = csr_array(
            (probabilities, model.pair_observation[emissions.indices], emissions.indptr),
            (model.class_count, model.observation_count),
        ).T

    def evaluate(
        self,
        graph: PolicyGraph,
        initial_values: Float32Array | None = None,
        occupancy: Occupancy | None = None,
    ) -> EvaluatedGraph:
        """Remove the unreachable nodes of `graph`, and evaluate the rest.

        Args:
            graph: The controller.
            initial_values: A warm start, of shape (class_count, node_count).
            occupancy: The result of `compute_occupancy(graph)`, if the caller already has it.
        """
        occupancy = occupancy or self.compute_occupancy(graph)
        nodes = occupancy.list_reachable_nodes()
        evaluated = self._solve_values(
            graph.select_nodes(nodes),
            None if initial_values is None else initial_values[:, nodes],
            Occupancy(occupancy.propagated.take(nodes, axis=1), occupancy.total.take(nodes, axis=1)),
        )
        self._on_evaluate(evaluated)
        return evaluated

    def evaluate_from_values(self, graph: PolicyGraph, values: Float32Array) -> EvaluatedGraph:
        """Accept `values` as nearly correct. This keeps every node, and does not call `on_evaluate`."""
        occupancy = self.compute_occupancy(graph)
        values = np.ascontiguousarray(values)
        return self._build_result(graph, values, occupancy.total, occupancy.propagated)[0]

    def compute_occupancy(self, graph: PolicyGraph) -> Occupancy:
        pending, propagated, tail = np.zeros((3, self.model.class_count, graph.node_count), np.float32)
        pending[:, graph.start_node] = self.start_distribution
        operation_counts = propagate_occupancy(
            self._create_sweeper(graph),
            pending,
            propagated,
            tail,
            np.empty(graph.node_count, np.uint32),
            self.iteration_factor * _CONFIG.max_occupancy_passes,
            _CONFIG.occupancy_tolerance,
        )
        self.budget.charge(
            cost_model.estimate_occupancy(self.model_size, graph.node_count, *operation_counts)
        )
        return Occupancy(propagated, propagated + tail)

    def compute_rule_occupancy(self, graph: PolicyGraph) -> FloatArray:
        """Return the expected discounted uses of each rule, of shape (observation_count, node_count)."""
        return np.asarray(self._class_to_observation @ self.compute_occupancy(graph).total, float)

    def compute_pair_occupancy(self, occupancy: Float32Array) -> Float32Array:
        """Convert an `occupancy` of shape (class_count, node_count) to shape (node_count, pair_count)."""
        return np.ascontiguousarray((self._class_to_pair @ occupancy).T)

    def analyze_rules(
        self, choices: IndexArray, q_values: Float32Array, occupancy: Float32Array, include_merge_costs: bool
    ) -> RuleAnalysis:
        """Call `compute_rule_analysis` with an `occupancy` of shape (class_count, node_count)."""
        pair_occupancy = self.compute_pair_occupancy(occupancy)
        analysis, q_row_count = compute_rule_analysis(
            self.model, choices, q_values, pair_occupancy, _CONFIG.min_state_weight, include_merge_costs
        )
        comparison_count = int(np.count_nonzero(analysis.rule_occupancy)) * len(analysis.merge_cost)
        self.budget.charge(
            cost_model.estimate_rule_analysis(
                q_row_count, q_values.shape[1], pair_occupancy.size, comparison_count
            )
        )
        return analysis

    def compute_performance_difference(
        self, current: EvaluatedGraph, new_choices: IndexArray, new_occupancy: Occupancy
    ) -> FloatArray:
        """Return each rule's contribution to the change in start value if `current` takes `new_choices`."""
        gain = np.zeros(new_choices.shape)
        add_performance_difference(
            self.model, current.graph.choices, new_choices, current.q_values, new_occupancy.total, gain
        )
        self.budget.charge(cost_model.estimate_performance_difference(self.model_size, current.node_count))
        return gain

    def estimate_sweep_cost(self, node_count: int) -> float:
        return cost_model.estimate_sweep(self.model_size, node_count)

    def _solve_values(
        self, graph: PolicyGraph, initial_values: Float32Array | None, occupancy: Occupancy
    ) -> EvaluatedGraph:
        values = np.full(occupancy.total.shape, self.model.min_value, np.float32)
        if self.model.is_looping_worst and self.model.discount > _CONFIG.max_warm_start_discount:
            # A warm start would overvalue a controller that is stuck in a loop, for thousands of sweeps.
            return self._solve_by_gauss_seidel(graph, values, occupancy)
        if initial_values is not None:
            values[:] = initial_values
        return self._solve_by_bicgstab(graph, values, occupancy)

    def _solve_by_gauss_seidel(
        self, graph: PolicyGraph, values: Float32Array, occupancy: Occupancy
    ) -> EvaluatedGraph:
        """Raise `values` from a lower bound, until their occupancy-weighted mean stops rising."""
        sweeper = self._create_sweeper(graph)
        sweep_count = _CONFIG.gauss_seidel_batch_size
        total_occupancy = float(occupancy.total.sum())
        previous_mean = -np.inf
        for _ in range(self.iteration_factor * _CONFIG.max_gauss_seidel_batches):
            run_sweeps(sweeper, values.ravel(), sweep_count)
            self.budget.charge(
                cost_model.estimate_gauss_seidel(self.model_size, graph.node_count, sweep_count)
            )
            mean = compute_inner_product(occupancy.total, values) / total_occupancy
            if mean - previous_mean < _CONFIG.convergence_factor * self.value_tolerance:
                break
            previous_mean = mean
        return self._build_result(graph, values, occupancy.total, occupancy.propagated)[0]

    def _solve_by_bicgstab(
        self, graph: PolicyGraph, values: Float32Array, occupancy: Occupancy
    ) -> EvaluatedGraph:
        """If the solver does not converge, the start value is lowered by its residual bound."""
        sweeper = self._create_sweeper(graph)
        scratch = np.empty((SCRATCH_VECTOR_COUNT, values.size), np.float32)
        total_occupancy = float(occupancy.total.sum())
        for _ in range(self.iteration_factor * _CONFIG.max_bicgstab_batches):
            resolution = _FLOAT32_RESOLUTION * float(np.abs(values).max())
            tolerance = max(self.value_tolerance / total_occupancy, resolution)
            sweep_count = solve_fixed_point(
                sweeper, values.ravel(), scratch, tolerance, _CONFIG.bicgstab_batch_size
            )
            self.budget.charge(cost_model.estimate_bicgstab(self.model_size, graph.node_count, sweep_count))
            np.fmax(values, self.model.min_value, out=values)  # Unlike `clip`, this also replaces NaN.
            np.fmin(values, self.model.max_value, out=values)
            evaluated, residual_bound = self._build_result(graph, values, occupancy.total, occupancy.total)
            if residual_bound < _CONFIG.convergence_factor * self.value_tolerance:
                return evaluated
        return replace(evaluated, start_value=evaluated.start_value - residual_bound)

    def _build_result(
        self,
        graph: PolicyGraph,
        values: Float32Array,
        occupancy: Float32Array,
        residual_weights: Float32Array,
    ) -> tuple[EvaluatedGraph, float]:
        """Compute the Q-values and the corrected start value. Also return the weighted absolute residual."""
        q_values = np.empty((self.model.state_count, self.model.action_count * graph.node_count), np.float32)
        scratch = np.empty(graph.node_count, np.float32)
        correction, residual_bound = compute_q_and_residuals(
            self._create_sweeper(graph), values, residual_weights, q_values, scratch
        )
        self.budget.charge(cost_model.estimate_q_values(self.model_size, graph.node_count))
        start_value = compute_inner_product(self.start_distribution, values[:, graph.start_node]) + correction
        return EvaluatedGraph(self, graph, start_value, values, q_values, occupancy), residual_bound

    def _create_sweeper(self, graph: PolicyGraph) -> GraphSweeper:
        choice_count = self.model.action_count * graph.node_count
        return GraphSweeper(self.model, graph.choices, np.empty(choice_count, np.float32))

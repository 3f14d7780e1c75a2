"""Evaluate a forest on the surrogate model, and compute what each label would pay on each observation."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import FloatArray
from clew.core.rule_table import RuleTable
from clew.planning import cost_model
from clew.planning.fsc.policy_evaluator import EvaluatedGraph, Occupancy
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.portfolio.context import SearchContext
from clew.planning.trees.forest import Forest, SubtreeFactory, count_forest_leaves, count_forest_rules
from clew.planning.trees.labels import LabelCodec

_MAX_ITERATION_FACTOR: Final = 16
_CALIBRATION_TOLERANCE: Final = 1e-3  # Relative.


@dataclass(eq=False)
class RulePayoffs:
    """For an evaluated controller, the first-order change in its value if one rule took another label."""

    context: SearchContext
    codec: LabelCodec
    evaluated: EvaluatedGraph
    _payoffs_by_node: dict[int, FloatArray] = field(default_factory=dict)

    def get_payoffs(self, node: int) -> FloatArray:
        """Return the change for each label in `node`, of shape (observation_count, label_count)."""
        if node not in self._payoffs_by_node:
            self._payoffs_by_node[node] = self._compute_payoffs(node)
        return self._payoffs_by_node[node]

    def compute_deviations(self, node: int) -> FloatArray:
        """Return each rule's occupancy for the labels that differ from its own, and 0 for the others."""
        evaluated = self.evaluated
        observations = self.context.original_observations
        occupancy = np.add.reduceat(self._pair_occupancy[node], self.context.model.pair_indptr[:-1])
        choices = self.codec.list_choices(node, evaluated.node_count, observations)
        deviations = np.zeros((len(self.codec.effective_actions), choices.shape[1]))
        deviations[observations] = occupancy[:, None] * (choices != evaluated.graph.choices[:, [node]])
        return deviations

    def _compute_payoffs(self, node: int) -> FloatArray:
        model = self.context.model
        observations = self.context.original_observations
        evaluated = self.evaluated
        beliefs = csr_array(
            (self._pair_occupancy[node], model.pair_state, model.pair_indptr),
            (model.observation_count, model.state_count),
        )
        choice_values = beliefs @ evaluated.q_values
        rows = np.arange(len(observations))[:, None]
        label_values = choice_values[rows, self.codec.list_choices(node, evaluated.node_count, observations)]
        payoffs = np.zeros((len(self.codec.effective_actions), label_values.shape[1]))
        payoffs[observations] = label_values - choice_values[rows, evaluated.graph.choices[:, [node]]]
        evaluated.evaluator.budget.charge(
            cost_model.estimate_payoffs(model.pair_count, evaluated.q_values.shape[1], payoffs.size)
        )
        return payoffs

    @cached_property
    def _pair_occupancy(self) -> FloatArray:
        return self.evaluated.evaluator.compute_pair_occupancy(self.evaluated.occupancy).astype(float)


@dataclass(frozen=True, eq=False)
class EvaluatedForest:
    forest: Forest
    rule_count: int
    payoffs: RulePayoffs

    @property
    def estimate(self) -> float:
        """The value in the surrogate model."""
        return self.payoffs.evaluated.start_value


class ForestEvaluator:
    def __init__(
        self, context: SearchContext, codec: LabelCodec, factory: SubtreeFactory, budget: ComputeBudget
    ) -> None:
        self._context = context
        self._codec = codec
        self._factory = factory
        self._budget = budget
        self._evaluator = context.evaluator_class(context.model, budget)
        self._prediction_by_key: dict[int, float] = {}
        self._last_expansion: tuple[Forest, PolicyGraph, Occupancy] | None = None
        self.set_precision(context.mdp_start_value)

    def set_precision(self, value: float) -> None:
        """Make evaluations accurate enough to compare controllers worth about `value`."""
        self._evaluator.value_tolerance = 0.1 * self._context.compute_value_tolerance(value)

    def calibrate(self, table: RuleTable) -> None:
        """Raise the limits on iterations until they stop changing the value of the complete `table`.

        The portfolio's limits suit controllers that it improves gradually. Trees make larger steps.
        """
        graph = self._context.to_policy_graph(table)
        evaluator = self._evaluator
        value = evaluator.evaluate(graph).start_value
        while evaluator.iteration_factor < _MAX_ITERATION_FACTOR:
            evaluator.iteration_factor *= 2
            previous_value = value
            value = evaluator.evaluate(graph).start_value
            if abs(value - previous_value) < _CALIBRATION_TOLERANCE * abs(value):
                evaluator.iteration_factor //= 2
                return

    def evaluate_table(self, table: RuleTable) -> RulePayoffs:
        """Evaluate a complete `table`, without its unreachable nodes."""
        graph = self._context.to_policy_graph(table)
        return RulePayoffs(self._context, self._codec, self._evaluator.evaluate(graph))

    def evaluate(self, forest: Forest, similar: EvaluatedForest | None = None) -> EvaluatedForest:
        """Remove the unreachable nodes of `forest`, and evaluate it. `similar` gives a warm start."""
        graph, occupancy = self._expand(forest)
        nodes = occupancy.list_reachable_nodes()
        if len(nodes) < len(forest):
            new_nodes = np.full(len(forest), -1)
            new_nodes[nodes] = np.arange(len(nodes))
            new_labels = self._codec.map_targets(new_nodes)
            return self.evaluate(tuple(self._factory.map_labels(forest[node], new_labels) for node in nodes))
        values = similar.payoffs.evaluated.values if similar and len(similar.forest) == len(forest) else None
        payoffs = RulePayoffs(self._context, self._codec, self._evaluator.evaluate(graph, values, occupancy))
        return EvaluatedForest(forest, count_forest_rules(forest), payoffs)

    def predict(self, forest: Forest, similar: EvaluatedForest) -> float:
        """Return the value of `forest` from its occupancy alone, given `similar`, which has the same nodes.

        This costs much less than `evaluate`, and nothing if the same table has been predicted before.
        """
        key = hash(b"".join(tree.labels.tobytes() for tree in forest))
        if key not in self._prediction_by_key:
            graph, occupancy = self._expand(forest)
            gains = self._evaluator.compute_performance_difference(
                similar.payoffs.evaluated, graph.choices, occupancy
            )
            self._prediction_by_key[key] = similar.estimate + float(gains.sum())
        return self._prediction_by_key[key]

    def _expand(self, forest: Forest) -> tuple[PolicyGraph, Occupancy]:
        if self._last_expansion is None or self._last_expansion[0] != forest:
            graph = self._context.to_policy_graph(self._codec.to_table(forest))
            leaf_count = count_forest_leaves(forest)
            self._budget.charge(cost_model.estimate_forest(graph.action.size, leaf_count))
            self._last_expansion = (forest, graph, self._evaluator.compute_occupancy(graph))
        return self._last_expansion[1:]

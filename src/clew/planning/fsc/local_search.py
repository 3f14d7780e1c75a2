"""Local search that trades a controller's value against its size.

It maximizes the penalized value, `start_value - size_penalty * log(node_count)`. Two operators remove nodes,
and policy iteration repairs the result of each:

- `merge_compatible_nodes` merges, in one pass, all nodes that differ only in rarely used rules.
- `merge_cheapest_pairs` merges the pairs of nodes that lose the least value by sharing their rules.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.array_types import IntArray
from clew.planning import cost_model
from clew.planning.fsc.policy_evaluator import EvaluatedGraph, PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.policy_iteration import run_policy_iteration
from clew.planning.fsc.vectors import Float32Array


@dataclass(frozen=True)
class LocalSearchConfig:
    # The range of log10 of the occupancy below which a rule may be overwritten. Higher values merge more.
    log_threshold_range: tuple[float, float] = (-3.5, -1.5)
    # The threshold is multiplied by this while the merged controller is too large.
    threshold_growth: float = 3
    # In a large model, many iterations with few nodes gain more than a few with many. So if a sweep costs
    # more than `max_unrestricted_sweep_cost`, n nodes may grow only to growth_factor * n + growth_offset.
    max_unrestricted_sweep_cost: float = 400_000
    growth_factor: int = 2
    growth_offset: int = 8
    # Above this sweep cost, a grown controller is evaluated only after merging, which may lose value.
    max_unmerged_sweep_cost: float = 1_500_000
    # The fraction of the value gained by growing that merging may give up, in addition to the size penalty.
    gain_fraction_for_merging: float = 0.1

    # The sigma of the log-normal noise on merge costs. More noise varies retries, but picks worse pairs.
    merge_cost_noise: float = 0.3
    # The number of cheapest pairs, for each node, that the matching considers. It bounds the matching's cost.
    candidate_pairs_per_node: int = 100
    # A rejected merge is retried with this many times fewer pairs, until `max_rejection_count` rejections.
    pair_count_divisor: int = 3
    max_rejection_count: int = 2
    # Shrinking stops when a merge removes fewer than 1 in this many nodes, as further ones rarely repay.
    min_progress_divisor: int = 10
    # `shrink_to_size` removes at most 1 in this many nodes between repairs. Smaller merges lose less.
    forced_merge_divisor: int = 4

    # Limits on policy iteration. More iterations recover more value, but leave time for fewer merges.
    iterations_after_compatible_merge: int = 6
    iterations_after_pair_merge: int = 2
    iterations_before_shrinking: int = 4


_CONFIG: Final = LocalSearchConfig()


@dataclass
class LocalSearch:
    evaluator: PolicyEvaluator
    rng: np.random.Generator
    size_penalty: float = 0.0  # The value that a factor of e in the node count must gain.

    def get_penalized_value(self, evaluated: EvaluatedGraph) -> float:
        return evaluated.start_value - self.size_penalty * math.log(evaluated.node_count)

    def improve_rules(self, current: EvaluatedGraph, max_iterations: int) -> EvaluatedGraph:
        return run_policy_iteration(self.evaluator, current, max_iterations, self.rng)

    def compress_grown_graph(
        self, graph: PolicyGraph, values: Float32Array, parent: EvaluatedGraph
    ) -> EvaluatedGraph:
        """Improve and shrink a controller that point-based backups have grown.

        Args:
            graph: The grown controller.
            values: Its approximate values, of shape (class_count, node_count).
            parent: The controller that it grew from.
        """
        best = self.merge_compatible_nodes(graph, values, parent.node_count)
        if self.evaluator.estimate_sweep_cost(graph.node_count) <= _CONFIG.max_unmerged_sweep_cost:
            unmerged = self.evaluator.evaluate_from_values(graph, values)
            best = max(best, unmerged, key=self.get_penalized_value)
        best = self.improve_rules(best, _CONFIG.iterations_before_shrinking)
        gain = max(best.start_value - parent.start_value, 0)
        return self.shrink_graph(best, extra_penalty=_CONFIG.gain_fraction_for_merging * gain)

    def merge_compatible_nodes(
        self, graph: PolicyGraph, values: Float32Array, parent_node_count: int, threshold: float | None = None
    ) -> EvaluatedGraph:
        """Merge the nodes that agree on their frequent rules, then run policy iteration.

        Args:
            graph: A grown controller.
            values: Its approximate values, of shape (class_count, node_count).
            parent_node_count: Its size before growing, which limits the result's size in a large model.
            threshold: The occupancy up to which a rule may be overwritten. By default it is random.
        """
        evaluator = self.evaluator
        if threshold is None:
            threshold = 10 ** self.rng.uniform(*_CONFIG.log_threshold_range)
        max_node_count = _CONFIG.growth_factor * parent_node_count + _CONFIG.growth_offset
        rule_occupancy = evaluator.compute_rule_occupancy(graph)
        while True:
            merged, representatives = graph.merge_compatible_nodes(rule_occupancy, threshold)
            evaluator.budget.charge(
                cost_model.estimate_compatible_merge(rule_occupancy.size, merged.node_count)
            )
            is_cheap = evaluator.estimate_sweep_cost(merged.node_count) <= _CONFIG.max_unrestricted_sweep_cost
            if is_cheap or merged.node_count <= max_node_count:
                break
            threshold *= _CONFIG.threshold_growth
        evaluated = evaluator.evaluate(merged, values[:, representatives])
        return self.improve_rules(evaluated, _CONFIG.iterations_after_compatible_merge)

    def shrink_graph(self, current: EvaluatedGraph, extra_penalty: float = 0.0) -> EvaluatedGraph:
        """Merge pairs of nodes while the loss is within `size_penalty + extra_penalty`."""
        max_pair_count = current.node_count
        rejection_count = 0
        while current.node_count > 1 and rejection_count < _CONFIG.max_rejection_count:
            penalty_per_node = (self.size_penalty + extra_penalty) / current.node_count
            merged = self.merge_cheapest_pairs(current, max_pair_count, max_value_loss=penalty_per_node)
            removed_count = current.node_count - merged.node_count
            allowed_loss = extra_penalty * removed_count / current.node_count
            required_value = self.get_penalized_value(current) - allowed_loss
            if self.get_penalized_value(merged) < required_value:
                merged = self.improve_rules(merged, _CONFIG.iterations_after_pair_merge)
            if self.get_penalized_value(merged) < required_value:
                max_pair_count = removed_count // _CONFIG.pair_count_divisor
                rejection_count += 1
                continue
            current = merged
            if removed_count < current.node_count // _CONFIG.min_progress_divisor:
                break
        return current

    def shrink_to_size(self, current: EvaluatedGraph, node_count: int) -> EvaluatedGraph:
        """Merge pairs of nodes, whatever the loss, until at most `node_count` remain."""
        while current.node_count > node_count:
            max_pair_count = min(
                current.node_count - node_count, current.node_count // _CONFIG.forced_merge_divisor
            )
            merged = self.merge_cheapest_pairs(current, max_pair_count)
            current = self.improve_rules(merged, _CONFIG.iterations_after_pair_merge)
        return current

    def merge_cheapest_pairs(
        self, current: EvaluatedGraph, max_pair_count: int, max_value_loss: float = math.inf
    ) -> EvaluatedGraph:
        """Merge disjoint pairs of nodes. The cheapest pair is merged even if it exceeds both limits."""
        survivors, absorbed = self._select_pairs(current, max_pair_count, max_value_loss)
        occupancy = current.occupancy
        rule_occupancy = current.rule_analysis.rule_occupancy

        # A merged node takes each value and each rule from the member that uses it more.
        values = current.values.copy()
        use_absorbed_value = occupancy[:, absorbed] > occupancy[:, survivors]
        values[:, survivors] = np.where(use_absorbed_value, values[:, absorbed], values[:, survivors])
        choices = current.graph.choices
        use_absorbed_rule = rule_occupancy[:, absorbed] > rule_occupancy[:, survivors]
        choices[:, survivors] = np.where(use_absorbed_rule, choices[:, absorbed], choices[:, survivors])

        # Its rules then become greedy for the combined occupancy.
        analysis = self.evaluator.analyze_rules(
            choices.take(survivors, axis=1),
            current.q_values,
            occupancy[:, survivors] + occupancy[:, absorbed],
            include_merge_costs=False,
        )
        choices[:, survivors] = np.where(analysis.gain > 0, analysis.greedy_choice, choices[:, survivors])

        remaining = np.delete(np.arange(current.node_count), absorbed)
        new_index = np.zeros(current.node_count, np.int64)
        new_index[remaining] = np.arange(len(remaining))
        new_index[absorbed] = new_index[survivors]
        graph = PolicyGraph.from_choices(choices, current.graph.start_node).select_nodes(remaining, new_index)
        return self.evaluator.evaluate(graph, values[:, remaining])

    def _select_pairs(self, current: EvaluatedGraph, max_pair_count: int, max_value_loss: float) -> IntArray:
        """Return a greedy matching by noisy merge cost, of shape (2, pair_count), lower nodes first."""
        higher, lower = np.tril_indices(current.node_count, -1)
        noise = self.rng.lognormal(sigma=_CONFIG.merge_cost_noise, size=len(higher))
        merge_cost = current.rule_analysis.merge_cost[higher, lower] * noise
        affordable_count = max(int(np.count_nonzero(merge_cost <= max_value_loss)), 1)
        candidate_count = min(affordable_count, _CONFIG.candidate_pairs_per_node * current.node_count)
        candidates = np.argsort(merge_cost, kind="stable")[:candidate_count]

        pairs: list[tuple[int, int]] = []
        matched_nodes: set[int] = set()
        for pair in zip(lower[candidates].tolist(), higher[candidates].tolist(), strict=True):
            if matched_nodes.isdisjoint(pair):
                pairs.append(pair)
                matched_nodes.update(pair)
                if len(pairs) >= max_pair_count:
                    break
        self.evaluator.budget.charge(cost_model.estimate_pair_selection(len(merge_cost), candidate_count))
        return np.array(pairs).T

"""A deterministic finite-state controller over the observations of a `FactoredModel`.

The controller is a Mealy machine. A *rule* is an (observation, node) entry of its table, and selects a
*choice*: an action and a next node, encoded as `action * node_count + next_node`.
"""

from typing import NamedTuple

import numpy as np

from clew.array_types import FloatArray, IndexArray, IntArray
from clew.core.minimization import find_equivalent_nodes
from clew.core.rule_table import RuleTable


class PolicyGraph(NamedTuple):
    action: IntArray  # (observation_count, node_count)
    next_node: IntArray  # (observation_count, node_count)
    start_node: int = 0

    @classmethod
    def from_choices(cls, choices: IndexArray | IntArray, start_node: int = 0) -> PolicyGraph:
        """Decode `choices`, of shape (observation_count, node_count)."""
        action, next_node = np.divmod(choices.astype(np.int64), choices.shape[1])
        return cls(action, next_node, start_node)

    @classmethod
    def from_rule_table(cls, table: RuleTable, original_observations: IntArray) -> PolicyGraph:
        """Keep the columns `original_observations` of `table`, which must have no missing rule."""
        return cls(
            action=table.action[:, original_observations].T.astype(np.int64),
            next_node=table.target[:, original_observations].T.astype(np.int64),
        )

    def to_rule_table(self, original_observations: IntArray, observation_count: int) -> RuleTable:
        """Return a table that starts in node 0, with rules only in the columns `original_observations`."""
        other_nodes = np.delete(np.arange(self.node_count), self.start_node)
        reordered = self.select_nodes(np.append(self.start_node, other_nodes))
        table = RuleTable.empty(self.node_count, observation_count)
        table.action[:, original_observations] = reordered.action.T
        table.target[:, original_observations] = reordered.next_node.T
        return table

    @property
    def node_count(self) -> int:
        return int(self.action.shape[1])

    @property
    def choices(self) -> IndexArray:
        """A new array with the choice of each rule, of shape (observation_count, node_count)."""
        return np.ascontiguousarray(self.action * self.node_count + self.next_node, np.uint32)

    def select_nodes(self, nodes: IntArray, new_index: IntArray | None = None) -> PolicyGraph:
        """Return the graph that consists of `nodes`, in that order.

        Args:
            nodes: The nodes to keep.
            new_index: For each old node, the new node to which its incoming edges are redirected.
                By default, edges to removed nodes become self-loops.
        """
        if new_index is None:
            new_index = np.full(self.node_count, -1)
            new_index[nodes] = np.arange(len(nodes))
        next_node = new_index[self.next_node[:, nodes]]
        return PolicyGraph(
            action=self.action[:, nodes],
            next_node=np.where(next_node < 0, np.arange(len(nodes)), next_node),
            start_node=int(new_index[self.start_node]),
        )

    def merge_compatible_nodes(
        self, rule_occupancy: FloatArray, threshold: float
    ) -> tuple[PolicyGraph, IntArray]:
        """Greedily merge nodes that agree on all their frequent rules, in order of descending occupancy.

        For each observation, a merged node takes the rule that has the highest occupancy in its group.

        Args:
            rule_occupancy: Expected discounted uses of each rule, of shape (observation_count, node_count).
            threshold: A rule with no more occupancy than this may be overwritten.

        Returns:
            The merged graph, and an original node that represents each of its nodes.
        """
        node_occupancy = rule_occupancy.sum(axis=0)
        order = np.argsort(-node_occupancy, kind="stable")[: np.count_nonzero(node_occupancy)]
        graph = self.select_nodes(order)
        rule_occupancy = rule_occupancy[:, order]

        table = RuleTable.of(graph.action.T, graph.next_node.T)
        is_frequent = np.ascontiguousarray(threshold < rule_occupancy.T)
        representatives, group = np.unique(find_equivalent_nodes(table, is_frequent), return_inverse=True)

        # Writing in ascending order of occupancy leaves the most frequent rule of each group.
        ascending_nodes = np.argsort(rule_occupancy, axis=1, kind="stable")
        source_node = np.zeros((len(rule_occupancy), len(representatives)), np.int64)
        np.put_along_axis(source_node, group[ascending_nodes], ascending_nodes, axis=1)
        merged = PolicyGraph(
            action=np.take_along_axis(graph.action, source_node, axis=1),
            next_node=group[np.take_along_axis(graph.next_node, source_node, axis=1)],
            start_node=int(group[graph.start_node]),
        )
        return merged, order[representatives]

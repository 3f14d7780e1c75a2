"""Minimize a controller: remove unreachable nodes, and merge compatible ones.

To merge two nodes, their successors on each observation must be merged too. A union-find structure tracks
these implied merges, which are rolled back if two rules take different actions on one observation. Pairs are
tried greedily in breadth-first order. If every rule is required, the result has the minimum number of nodes.
With don't-care rules the problem is NP-hard, and the result may be larger than the minimum.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.rule_table import NO_RULE, RuleTable
from clew.jit.compiler import jit_kernel, jit_struct, to_signed

_UNREACHED: Final = -1
_NO_OBSERVATION: Final = -1


def minimize_controller(table: RuleTable, required_rules: BoolArray | None = None) -> RuleTable:
    """Return a controller with as few nodes as the greedy search finds, and the same required behavior.

    Args:
        required_rules: (node_count, observation_count). False for don't-care rules, which may be changed or
            dropped. Default: every rule is required, and a missing rule stays missing.
    """
    if required_rules is None:
        required_rules = np.ones(table.action.shape, bool)
    table = table.select_rules(required_rules)
    if table.node_count == 1:
        return table
    table, original_nodes = remove_unreachable_nodes(table)
    merger = _merge_in_place(table, required_rules[original_nodes])
    return remove_unreachable_nodes(table.select_rules(merger.required_rules))[0]


def find_equivalent_nodes(table: RuleTable, required_rules: BoolArray) -> IntArray:
    """Return, for each node, the lowest node that the merging in `minimize_controller` groups it with."""
    return _merge_in_place(table.select_rules(required_rules), required_rules.copy()).parent


def remove_unreachable_nodes(table: RuleTable) -> tuple[RuleTable, IntArray]:
    """Keep the nodes that are reachable from node 0, and renumber them in breadth-first order.

    Returns:
        The new table, and the original index of each of its nodes.
    """
    original_nodes = np.zeros(table.node_count, np.int64)
    new_indexes = np.full(table.node_count, _UNREACHED)
    reachable_count = _search_breadth_first(table, original_nodes, new_indexes)
    original_nodes = original_nodes[:reachable_count]
    # The target of a missing rule is arbitrary, and may be unreachable.
    targets = np.maximum(new_indexes[table.target[original_nodes]], 0)
    return RuleTable.of(table.action[original_nodes], targets), original_nodes


@jit_kernel
def _search_breadth_first(table: RuleTable, queue: IntArray, queue_indexes: IntArray) -> int:
    """Fill `queue`, which starts with node 0, and its inverse `queue_indexes`. Return the queue's length."""
    queue_indexes[0] = 0
    front = 0
    back = 1
    while front < back:
        node = queue[front]
        for observation in range(table.action.shape[1]):
            target = table.target[node, observation]
            if table.action[node, observation] != NO_RULE and queue_indexes[target] == _UNREACHED:
                queue_indexes[target] = back
                queue[back] = target
                back += 1
        front += 1
    return back


@jit_struct
class _NodeMerger(NamedTuple):
    table: RuleTable
    required_rules: BoolArray
    parent: IntArray  # The union-find forest over nodes. Each set's root is its lowest node.
    pending_pairs: IntArray  # A stack of the node pairs that the current merge implies.
    # The current merge's changes: (node, observation) if a rule was copied to the node, or
    # (node, _NO_OBSERVATION) if the node was merged into another.
    undo_log: IntArray

    def find_root(self, node: int) -> int:
        while self.parent[node] != node:
            node = self.parent[node]
        return node

    def try_merge(self, first_node: int, second_node: int) -> bool:
        """Merge two nodes and all implied pairs. If any rules conflict, change nothing and return False."""
        action, target = self.table
        self.pending_pairs[0, 0] = first_node
        self.pending_pairs[0, 1] = second_node
        pending_count = 1
        change_count = 0
        while pending_count > 0:
            pending_count -= 1
            first_root = self.find_root(self.pending_pairs[pending_count, 0])
            second_root = self.find_root(self.pending_pairs[pending_count, 1])
            if first_root == second_root:
                continue
            root = min(first_root, second_root)
            child = max(first_root, second_root)
            self.parent[child] = root
            self.undo_log[change_count, 0] = child
            self.undo_log[change_count, 1] = _NO_OBSERVATION
            change_count += 1
            for observation in range(action.shape[1]):
                if not self.required_rules[child, observation]:
                    continue
                if not self.required_rules[root, observation]:
                    action[root, observation] = action[child, observation]
                    target[root, observation] = target[child, observation]
                    self.required_rules[root, observation] = True
                    self.undo_log[change_count, 0] = root
                    self.undo_log[change_count, 1] = observation
                    change_count += 1
                elif action[root, observation] != action[child, observation]:
                    self.undo_changes(change_count)
                    return False
                elif action[root, observation] != NO_RULE:
                    self.pending_pairs[pending_count, 0] = target[root, observation]
                    self.pending_pairs[pending_count, 1] = target[child, observation]
                    pending_count += 1
        return True

    def undo_changes(self, change_count: int) -> None:
        for index in range(change_count):
            node = self.undo_log[index, 0]
            observation = self.undo_log[index, 1]
            if observation == _NO_OBSERVATION:
                self.parent[node] = node
            else:
                self.required_rules[node, observation] = False


def _merge_in_place(table: RuleTable, required_rules: BoolArray) -> _NodeMerger:
    """Merge compatible nodes, updating both arguments. Merged nodes become unreachable."""
    capacity = table.action.size + 1
    merger = _NodeMerger(
        table=table,
        required_rules=required_rules,
        parent=np.arange(table.node_count),
        pending_pairs=np.empty((capacity, 2), np.int64),
        undo_log=np.empty((capacity + table.node_count, 2), np.int64),
    )
    _merge_greedily(merger)
    return merger


@jit_kernel
def _merge_greedily(merger: _NodeMerger) -> None:
    """Merge each node into the first compatible earlier one, then redirect every rule to a root."""
    parent = merger.parent
    target = merger.table.target
    for node in range(1, len(parent)):
        if parent[node] != node:
            continue
        for earlier_node in range(node):
            if parent[earlier_node] == earlier_node and merger.try_merge(earlier_node, node):
                break
    for node in range(len(parent)):
        parent[node] = merger.find_root(node)
        for observation in range(target.shape[1]):
            target[node, observation] = merger.find_root(to_signed(target[node, observation]))

"""The meaning of a leaf's label.

A label encodes an action and a next node as `action + action_count * target`, where target 0 stays in the
current node and target k + 1 is node k. So one subtree can serve several nodes.
"""

from dataclasses import dataclass

import numpy as np

from clew.array_types import IntArray
from clew.core.rule_table import RuleTable
from clew.core.tree import Leaf
from clew.planning.trees.forest import Forest


@dataclass(frozen=True)
class LabelCodec:
    actions: tuple[str, ...]  # The world's actions.
    # (observation_count, action_count): the action of the searched problem that each of them stands for.
    effective_actions: IntArray

    def to_table(self, forest: Forest) -> RuleTable:
        """Return the controller for the searched problem that `forest` stands for."""
        targets, actions = np.divmod(np.stack([tree.labels for tree in forest]), len(self.actions))
        return RuleTable.of(
            self.effective_actions[np.arange(actions.shape[1]), actions],
            np.where(targets, targets - 1, np.arange(len(forest))[:, None]),
        )

    def to_leaf(self, label: int) -> Leaf:
        target, action = divmod(label, len(self.actions))
        return Leaf(self.actions[action], target - 1 if target else None)

    def encode_leaf(self, leaf: Leaf) -> int:
        target = 0 if leaf.node is None else leaf.node + 1
        return self.actions.index(leaf.action) + len(self.actions) * target

    def list_choices(self, node: int, node_count: int, observations: IntArray) -> IntArray:
        """Return `action * node_count + next_node` for each label: shape (len(observations), label_count)."""
        next_nodes = np.append(node, np.arange(node_count))
        choices = self.effective_actions[observations][:, None, :] * node_count + next_nodes[:, None]
        return np.asarray(choices.reshape(len(observations), len(next_nodes) * len(self.actions)))

    def map_targets(self, new_nodes: IntArray) -> list[int]:
        """Return the new label for each label, given each node's new index, or -1 to stay instead."""
        targets = np.append(0, new_nodes + 1)
        return list((targets[:, None] * len(self.actions) + np.arange(len(self.actions))).ravel().tolist())

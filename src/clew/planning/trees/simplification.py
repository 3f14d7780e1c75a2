"""Make a forest easier to read, without changing any decision that can occur."""

from collections import defaultdict

import numpy as np

from clew.array_types import BoolArray
from clew.core.tree import Leaf
from clew.planning.trees.forest import Forest, Subtree, SubtreeFactory
from clew.planning.trees.labels import LabelCodec


def simplify_forest(
    forest: Forest,
    reachable_rules: BoolArray,
    available: BoolArray,
    factory: SubtreeFactory,
    codec: LabelCodec,
) -> Forest:
    """Remove the branches that never split, and use the simplest equivalent conditions and actions.

    Args:
        reachable_rules: (node_count, observation_count). The decisions that can occur.
        available: (observation_count, action_count). The actions that the world enables.
    """
    results = factory.candidates.results
    reaching: dict[Subtree, BoolArray] = defaultdict(lambda: np.zeros(len(results), bool))

    users: dict[Subtree, set[int]] = defaultdict(set)

    def mark_reaching(tree: Subtree, is_reaching: BoolArray) -> None:
        if tree.children:
            reaching[tree] |= is_reaching
            mark_reaching(tree.children[0], is_reaching & tree.is_true)
            mark_reaching(tree.children[1], is_reaching & ~tree.is_true)

    def simplify(tree: Subtree, is_reaching: BoolArray, nodes: set[int]) -> Subtree:
        if not tree.children:
            leaf = codec.to_leaf(tree.index)
            action = _select_plainest_action(codec.actions.index(leaf.action), is_reaching, available, codec)
            next_node = None if nodes == {leaf.node} else leaf.node
            return factory.create_leaf(codec.encode_leaf(Leaf(codec.actions[action], next_node)))
        is_reaching = reaching[tree]  # From every node, so that a shared branch stays shared.
        if_true = simplify(tree.children[0], is_reaching & tree.is_true, users[tree])
        if_false = simplify(tree.children[1], is_reaching & ~tree.is_true, users[tree])
        is_true = tree.is_true[is_reaching]
        if is_true.all() or not is_true.any():
            return if_true if is_true.all() else if_false
        agreement_counts = (results[is_reaching] == is_true[:, None]).sum(axis=0)
        condition = int(np.isin(agreement_counts, (0, len(is_true))).argmax())
        if agreement_counts[condition]:
            return factory.create_branch(condition, if_true, if_false)
        return factory.create_branch(condition, if_false, if_true)

    for node, tree in enumerate(forest):
        mark_reaching(tree, reachable_rules[node])
        for branch in tree.branches:
            users[branch].add(node)
    return tuple(simplify(tree, reachable_rules[node], {node}) for node, tree in enumerate(forest))


def _select_plainest_action(
    action: int, is_reaching: BoolArray, available: BoolArray, codec: LabelCodec
) -> int:
    """Of the actions that have the effect of `action`, return the one that is most often available."""
    effective_actions = codec.effective_actions[is_reaching]
    is_equivalent = (effective_actions == effective_actions[:, [action]]).all(axis=0)
    return int(np.where(is_equivalent, available[is_reaching].sum(axis=0), -1).argmax())

"""Decision trees in the form that the search edits: over indexes, with each subtree's output cached.

A leaf has an integer *label*, and a branch has the index of a condition in a `CandidateSet`. A *forest* has
one tree for each node of a controller.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray
from clew.core.tree import Branch, Leaf, Tree
from clew.planning.trees.candidates import CandidateSet

type Forest = tuple[Subtree, ...]


@dataclass(frozen=True, eq=False)
class Subtree:
    """An immutable tree. A `SubtreeFactory` creates each one once, so identity is equality."""

    candidates: CandidateSet
    index: int  # The label of a leaf, or the condition of a branch.
    children: tuple[Subtree, ...]  # Empty for a leaf. For a branch, the true side and then the false side.
    leaf_count: int
    depth: int

    @property
    def is_true(self) -> BoolArray:
        """(observation_count,): the results of a branch's condition."""
        return self.candidates.results[:, self.index]

    @cached_property
    def labels(self) -> NDArray[np.int32]:
        """(observation_count,): the label of the leaf that each observation reaches."""
        if not self.children:
            return np.full(len(self.candidates.results), self.index, np.int32)
        return np.where(self.is_true, self.children[0].labels, self.children[1].labels)

    @cached_property
    def branches(self) -> tuple[Subtree, ...]:
        """Each occurrence of a branch in this tree, with parents first."""
        if not self.children:
            return ()
        return (self, *self.children[0].branches, *self.children[1].branches)

    @cached_property
    def own_leaf_count(self) -> int:
        """The number of children that are leaves."""
        return sum(not child.children for child in self.children)

    def find_observations(self, branch: Subtree) -> BoolArray:
        """Return a mask of the observations that pass through `branch`."""
        if self is branch or branch not in self.branches:
            return np.full(len(self.candidates.results), self is branch)
        return np.where(self.is_true, *(child.find_observations(branch) for child in self.children))

    def to_tree[L](self, convert_label: Callable[[int], L]) -> Branch[L] | L:
        """Return the same tree with named conditions, and with `convert_label` applied to its leaves."""
        if not self.children:
            return convert_label(self.index)
        if_true, if_false = (child.to_tree(convert_label) for child in self.children)
        return Branch(self.candidates.conditions[self.index], if_true, if_false)


class SubtreeFactory:
    def __init__(self, candidates: CandidateSet) -> None:
        self.candidates = candidates
        self._subtrees: WeakValueDictionary[tuple[int, ...], Subtree] = WeakValueDictionary()
        # For each condition, a bit set of the observations on which it is true.
        self._true_sets = [_pack_bits(column) for column in candidates.results.T]
        self._all_observations = _pack_bits(np.ones(len(candidates.results), bool))

    def create_leaf(self, label: int) -> Subtree:
        return self._intern(label, ())

    def create_branch(self, condition: int, if_true: Subtree, if_false: Subtree) -> Subtree:
        return if_true if if_true is if_false else self._intern(condition, (if_true, if_false))

    def convert_tree(self, tree: Tree, encode_leaf: Callable[[Leaf], int]) -> Subtree:
        """The inverse of `Subtree.to_tree`. The candidates must include the conditions of `tree`."""
        if isinstance(tree, Leaf):
            return self.create_leaf(encode_leaf(tree))
        children = (self.convert_tree(child, encode_leaf) for child in (tree.if_true, tree.if_false))
        return self.create_branch(self.candidates.conditions.index(tree.condition), *children)

    def replace_branch(self, tree: Subtree, old: Subtree, new: Subtree) -> Subtree:
        """Return `tree` with `new` in place of each occurrence of the branch `old`."""
        if tree is old or old not in tree.branches:
            return new if tree is old else tree
        return self.create_branch(
            tree.index, *(self.replace_branch(child, old, new) for child in tree.children)
        )

    def replace_at_path(self, tree: Subtree, path: Sequence[int], new: Subtree) -> Subtree:
        """Return `tree` with `new` at the end of `path`, which has the index of a child for each level."""
        if not path:
            return new
        children = list(tree.children)
        children[path[0]] = self.replace_at_path(children[path[0]], path[1:], new)
        return self.create_branch(tree.index, *children)

    def remove_dead_branches(self, tree: Subtree, observations: int | None = None) -> Subtree:
        """Return `tree` without the tests that have the same result for every observation that reaches them.

        `observations` is the bit set of those that reach `tree`. Default: all.
        """
        if not tree.children:
            return tree
        observations = observations or self._all_observations
        true_set = observations & self._true_sets[tree.index]
        if true_set in (0, observations):
            return self.remove_dead_branches(tree.children[0 if true_set else 1], observations)
        if_true = self.remove_dead_branches(tree.children[0], true_set)
        if_false = self.remove_dead_branches(tree.children[1], observations ^ true_set)
        return (
            tree
            if (if_true, if_false) == tree.children
            else self.create_branch(tree.index, if_true, if_false)
        )

    def map_labels(self, tree: Subtree, new_labels: Sequence[int]) -> Subtree:
        """Return `tree` with each label replaced by `new_labels[label]`."""
        if not tree.children:
            return self.create_leaf(new_labels[tree.index])
        return self.create_branch(
            tree.index, *(self.map_labels(child, new_labels) for child in tree.children)
        )

    def _intern(self, index: int, children: tuple[Subtree, ...]) -> Subtree:
        key = (index, *map(id, children))
        subtree = self._subtrees.get(key)
        if subtree is None:
            leaf_count = sum(child.leaf_count for child in children) or 1
            depth = max((child.depth + 1 for child in children), default=0)
            subtree = self._subtrees[key] = Subtree(self.candidates, index, children, leaf_count, depth)
        return subtree


def _pack_bits(mask: BoolArray) -> int:
    return int.from_bytes(np.packbits(mask).tobytes())


def count_forest_leaves(forest: Forest) -> int:
    """Count a shared leaf once for each use."""
    return sum(tree.leaf_count for tree in forest)


def count_forest_rules(forest: Forest) -> int:
    """Count as `clew.core.tree.count_rules` does."""
    occurrences: Counter[Subtree] = Counter()
    for tree in forest:
        occurrences |= Counter(tree.branches)
    root_leaf_count = sum(not tree.children for tree in forest)
    return root_leaf_count + sum(count * branch.own_leaf_count for branch, count in occurrences.items())

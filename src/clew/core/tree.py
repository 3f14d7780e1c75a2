"""Decision trees over features. Trees are immutable, so several nodes can share a subtree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec
import numpy as np

from clew.array_types import IntArray
from clew.core.conditions import Condition
from clew.core.features import FeatureRecord, FeatureTable
from clew.errors import InputError

MAX_TREE_DEPTH: Final = 250


class Leaf(msgspec.Struct, frozen=True):
    """A rule: take `action`, and go to `node`. If that is None, stay in the current node."""

    action: str
    node: int | None = None


class Branch[L](msgspec.Struct, frozen=True, cache_hash=True):
    """A test, with a subtree for each result. `L` is the type of the leaves."""

    condition: Condition
    if_true: Branch[L] | L
    if_false: Branch[L] | L


type Tree = Branch[Leaf] | Leaf
# Its leaves list the actions that the world enables, in the world's order.
type AvailabilityTree = Branch[tuple[str, ...]] | tuple[str, ...]


def find_leaf[L](tree: Branch[L] | L, record: FeatureRecord) -> L:
    """Return the leaf of `tree` that `record` reaches."""
    while isinstance(tree, Branch):
        tree = tree.if_true if tree.condition.test_record(record) else tree.if_false
    return tree


def iter_leaf_rows[L](
    tree: Branch[L] | L, table: FeatureTable
) -> Iterator[tuple[tuple[bool, ...], L, IntArray]]:
    """Yield (path, leaf, rows) for each leaf that some rows of `table` reach, with true sides first.

    A path has the result of each test on the way from the root.
    """
    stack: list[tuple[tuple[bool, ...], Branch[L] | L, IntArray]] = [((), tree, np.arange(len(table)))]
    while stack:
        path, subtree, rows = stack.pop()
        if not len(rows):
            continue
        if isinstance(subtree, Branch):
            is_true = subtree.condition.test_table(table.select_rows(rows))
            stack.append(((*path, False), subtree.if_false, rows[~is_true]))
            stack.append(((*path, True), subtree.if_true, rows[is_true]))
        else:
            yield path, subtree, rows


def list_subtrees[L](trees: Sequence[Branch[L] | L]) -> list[Branch[L] | L]:
    """Return each branch and leaf of `trees` once, by identity, with children before their parents."""
    subtree_by_id: dict[int, Branch[L] | L] = {}

    def visit(subtree: Branch[L] | L, depth: int) -> None:
        if id(subtree) in subtree_by_id:
            return
        if isinstance(subtree, Branch):
            if depth == MAX_TREE_DEPTH:
                raise InputError(f"A tree is over the limit of {MAX_TREE_DEPTH} nested tests.")
            visit(subtree.if_true, depth + 1)
            visit(subtree.if_false, depth + 1)
        subtree_by_id[id(subtree)] = subtree

    for tree in trees:
        visit(tree, 0)
    return list(subtree_by_id.values())


def share_subtrees[L](trees: Sequence[Branch[L] | L]) -> list[Branch[L] | L]:
    """Return `trees` with equal subtrees replaced by one object, so that identity is equality."""
    shared_by_key: dict[Any, Branch[L] | L] = {}
    shared_by_id: dict[int, Branch[L] | L] = {}
    for subtree in list_subtrees(trees):
        if isinstance(subtree, Branch):
            if_true = shared_by_id[id(subtree.if_true)]
            if_false = shared_by_id[id(subtree.if_false)]
            key = (subtree.condition, id(if_true), id(if_false))
            shared = shared_by_key.setdefault(key, Branch(subtree.condition, if_true, if_false))
        else:
            shared = shared_by_key.setdefault(subtree, subtree)
        shared_by_id[id(subtree)] = shared
    return [shared_by_id[id(tree)] for tree in trees]


def count_rules[L](trees: Sequence[Branch[L] | L]) -> int:
    """Count the leaves of `trees`, whose equal subtrees must be one object.

    The leaves of a branch that several trees share count once. A branch that one tree repeats counts each
    time, so no tree has more leaves than this count.
    """
    max_occurrences: dict[int, int] = {}
    rule_count = 0
    for tree in trees:
        rule_count += not isinstance(tree, Branch)
        occurrences = Counter({id(tree): 1})
        for branch in reversed(list_subtrees([tree])):
            if not isinstance(branch, Branch):
                continue
            occurrence_count = occurrences[id(branch)]
            counted = max_occurrences.get(id(branch), 0)
            max_occurrences[id(branch)] = max(counted, occurrence_count)
            for child in (branch.if_true, branch.if_false):
                if isinstance(child, Branch):
                    occurrences[id(child)] += occurrence_count
                else:
                    rule_count += max(occurrence_count - counted, 0)
    return rule_count

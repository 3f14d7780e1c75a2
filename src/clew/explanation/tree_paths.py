"""The rules of a decision tree as conjunctions, one for each path from the root to a leaf."""

import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

import msgspec

from clew.core.conditions import Condition, Inequality, Membership, Threshold
from clew.core.features import Feature, FeatureKind, FeatureRecord
from clew.core.text_format import format_condition
from clew.core.text_tokens import format_literal, format_name
from clew.core.tree import Branch, Leaf, Tree

type TreePath = tuple[bool, ...]
"""The result of each test on the way from the root."""

type _Term = tuple[Condition, bool]

_OPPOSITE_OPERATORS: Final[dict[str, Inequality]] = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}


def iter_leaves(tree: Tree, path: TreePath = ()) -> Iterator[tuple[TreePath, Leaf]]:
    """Yield each leaf with its path, true sides first."""
    if isinstance(tree, Branch):
        yield from iter_leaves(tree.if_true, (*path, True))
        yield from iter_leaves(tree.if_false, (*path, False))
    else:
        yield path, tree


def format_path(
    tree: Tree, path: TreePath, features: Sequence[Feature], reached: Container[TreePath] | None = None
) -> str:
    """Format the conjunction of the tests on `path`, without those that the others imply.

    If `reached` has the prefixes of the paths that occur, a test that always has one result is left out too.
    """
    feature_by_name = {feature.name: feature for feature in features}
    terms: list[_Term] = []
    for index, result in enumerate(path):
        assert isinstance(tree, Branch)
        term = _normalize_term(tree.condition, result, feature_by_name)
        is_decided = reached is not None and (*path[:index], not result) not in reached
        if not (is_decided or any(_implies(other, term) for other in terms)):
            terms = [other for other in terms if not _implies(term, other)]
            terms.append(term)
        tree = tree.if_true if result else tree.if_false
    terms = _join_integer_bounds(_tighten_integer_bounds(terms, feature_by_name), feature_by_name)
    texts = (
        format_condition(condition) if result else _format_negation(condition) for condition, result in terms
    )
    return " and ".join(texts) or "always"


def _normalize_term(condition: Condition, result: bool, feature_by_name: Mapping[str, Feature]) -> _Term:
    """Negate a threshold by its operator, unless a feature can be absent, which makes both forms false."""
    if result or not isinstance(condition, Threshold):
        return condition, result
    if any(feature_by_name[name].is_optional for name in condition.features):
        return condition, result
    return msgspec.structs.replace(condition, operator=_OPPOSITE_OPERATORS[condition.operator]), True


def _implies(term: _Term, other_term: _Term) -> bool:
    """Test a sufficient condition for `term` to imply `other_term`."""
    condition, result = term
    other, other_result = other_term
    if term == other_term:
        return True
    if condition.features != other.features:
        return False
    if not result:
        return not other_result and _implies((other, True), (condition, True))
    if isinstance(condition, Threshold) and isinstance(other, Membership) and not other_result:
        return not any(condition.test_record({other.feature: value}) for value in other.values)
    if isinstance(condition, Membership):
        return all(
            other.test_record({condition.feature: value}) == other_result for value in condition.values
        )
    if isinstance(condition, Threshold) and isinstance(other, Threshold) and other_result:
        is_tighter = (
            condition.limit < other.limit if condition.operator[0] == "<" else condition.limit > other.limit
        )
        return condition.operator[0] == other.operator[0] and is_tighter
    return False


def _tighten_integer_bounds(terms: list[_Term], feature_by_name: Mapping[str, Feature]) -> list[_Term]:
    """Merge a bound with the exclusion of its first integer, such as `x > 2 and x != 3` into `x > 3`."""
    for bound_term, exclusion_term in itertools.permutations(terms, 2):
        match bound_term, exclusion_term:
            case (Threshold() as bound, True), (Membership(name, (int(value),)), False) if (
                bound.features == (name,) and feature_by_name[name].kind == FeatureKind.INTEGER
            ):
                direction = 1 if bound.operator[0] == ">" else -1
                if bound.test_record({name: value}) and not bound.test_record({name: value - direction}):
                    tightened = (msgspec.structs.replace(bound, limit=bound.limit + direction), True)
                    others = [term for term in terms if term != exclusion_term]
                    merged = [tightened if term == bound_term else term for term in others]
                    return _tighten_integer_bounds(merged, feature_by_name)
    return terms


def _join_integer_bounds(terms: list[_Term], feature_by_name: Mapping[str, Feature]) -> list[_Term]:
    """Replace a lower and an upper bound that leave one integer, such as `x > 0 and x <= 1`, by `x == 1`."""
    for (first, first_result), (second, second_result) in itertools.combinations(terms, 2):
        if not (
            isinstance(first, Threshold) and isinstance(second, Threshold) and first_result and second_result
        ):
            continue
        name = first.feature
        is_integer = (
            first.features == second.features == (name,) and feature_by_name[name].kind == FeatureKind.INTEGER
        )
        if is_integer and first.operator[0] != second.operator[0] and abs(first.limit - second.limit) <= 2:
            candidates = range(math.floor(first.limit) - 3, math.ceil(first.limit) + 4)
            values = [
                value
                for value in candidates
                if first.test_record({name: value}) and second.test_record({name: value})
            ]
            if len(values) == 1:
                equality: _Term = (Membership(name, (values[0],)), True)
                others = [term for term in terms if term[0] != second]
                joined = [equality if term[0] == first else term for term in others]
                return _join_integer_bounds(joined, feature_by_name)
    return terms


def _format_negation(condition: Condition) -> str:
    match condition:
        case Membership(feature, (True,)):
            return f"not {format_name(feature)}"
        case Membership(feature, (value,)):
            return f"{format_name(feature)} != {format_literal(value)}"
    return f"not ({format_condition(condition)})"


class TreeLine(NamedTuple):
    """One line of a tree, written as nested if/elif/else with every shared subtree in place."""

    depth: int
    test: str  # Such as "elif fuel <= 2:". It is empty if the whole tree is one leaf.
    path: TreePath  # The observations that take this arm are those whose path starts with it.
    leaf: Leaf | None  # None if the arm has nested lines.
    body_path: TreePath  # The path to the leaf or the nested lines. It extends `path` by any omitted tests.


def iter_tree_lines(
    tree: Tree, reached: Container[TreePath] | None = None, depth: int = 0, path: TreePath = ()
) -> Iterator[TreeLine]:
    """Yield the lines of `tree`, which is at `path`.

    If `reached` has the prefixes of the paths that occur, a test that always has one result is left out.
    """
    tree, path = _skip_decided_tests(tree, path, reached)
    if isinstance(tree, Leaf):
        yield TreeLine(depth, "", path, tree, path)
        return
    keyword = "if"
    while isinstance(tree, Branch):
        test = f"{keyword} {format_condition(tree.condition)}:"
        subtree, subtree_path = _skip_decided_tests(tree.if_true, (*path, True), reached)
        if isinstance(subtree, Leaf):
            yield TreeLine(depth, test, (*path, True), subtree, subtree_path)
        else:
            yield TreeLine(depth, test, (*path, True), None, subtree_path)
            yield from iter_tree_lines(subtree, reached, depth + 1, subtree_path)
        keyword = "elif"
        else_path = (*path, False)
        tree, path = _skip_decided_tests(tree.if_false, else_path, reached)
    yield TreeLine(depth, "else:", else_path, tree, path)


def _skip_decided_tests(
    tree: Tree, path: TreePath, reached: Container[TreePath] | None
) -> tuple[Tree, TreePath]:
    while reached is not None and isinstance(tree, Branch):
        result = (*path, True) in reached
        if result == ((*path, False) in reached):
            break
        path = (*path, result)
        tree = tree.if_true if result else tree.if_false
    return tree, path


def find_path(tree: Tree, record: FeatureRecord) -> TreePath:
    """Return the path to the leaf that `record` reaches."""
    path = []
    while isinstance(tree, Branch):
        path.append(tree.condition.test_record(record))
        tree = tree.if_true if path[-1] else tree.if_false
    return tuple(path)

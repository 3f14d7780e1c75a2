"""Format a controller as text that a person can read and edit. `text_parser` reads it back."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final, Protocol

from clew.core.conditions import Condition, Count, Membership, Threshold
from clew.core.features import Feature
from clew.core.text_tokens import (
    TEXT_HEADER,
    TEXT_VERSION,
    format_literal,
    format_name,
    format_name_range,
    quote_json,
)
from clew.core.tree import AvailabilityTree, Leaf, Tree
from clew.core.tree_layout import Case, iter_indented_lines, lay_out_trees

_LEGEND: Final = """\
# The controller starts in the first node. On each observation, the rule that matches gives the action.
# `-> NODE` names the node for the next observation; without it, the node stays the same."""
_AVAILABILITY_COMMENT: Final = "# If a rule's action is not available, the first available one is taken."


class ControllerRules(Protocol):
    """The part of a `Controller` that is formatted."""

    @property
    def trees(self) -> Sequence[Tree]: ...
    @property
    def tables(self) -> Sequence[Mapping[str, tuple[str, int]]]: ...
    @property
    def node_names(self) -> Sequence[str] | None: ...
    @property
    def features(self) -> Sequence[Feature]: ...
    @property
    def availability(self) -> AvailabilityTree | None: ...


def format_condition(condition: Condition) -> str:
    """Format `condition`, as in `fuel <= 2`, `load in (low, high)` or `any of wear[0..2] >= 3`."""
    match condition:
        case Threshold():
            operand = " - ".join(map(format_name, condition.features))
            return f"{operand} {condition.operator} {format_literal(condition.limit)}"
        case Membership(feature, (True,)):
            return format_name(feature)
        case Membership(feature, (value,)):
            return f"{format_name(feature)} == {format_literal(value)}"
        case Membership(feature, values):
            return f"{format_name(feature)} in ({', '.join(map(format_literal, values))})"
        case Count(features, operator, value, minimum):
            quantifier = "any" if minimum == 1 else f"at least {minimum}"
            operands = format_name_range(features) or f"({', '.join(map(format_name, features))})"
            return f"{quantifier} of {operands} {operator} {format_literal(value)}"


def format_leaf(leaf: Leaf, node_names: Sequence[str] | None = None) -> str:
    """Format a rule, as in `refuel`, `refuel -> 2` or, with `node_names`, `refuel -> charging`."""
    action = format_name(leaf.action)
    return action if leaf.node is None else f"{action} -> {format_node_name(leaf.node, node_names)}"


def format_rule_body(body: Leaf | int, node_names: Sequence[str] | None) -> str:
    """Format what follows a colon: a rule, or the number of a shared subtree."""
    return f"use shared_{body}" if isinstance(body, int) else format_leaf(body, node_names)


def format_node_name(node: int, node_names: Sequence[str] | None) -> str:
    return format_name(node_names[node]) if node_names else str(node)


def format_rules(controller: ControllerRules) -> str:
    """Return the rules of every node, and then the subtrees that they share."""
    return "\n\n".join(_iter_rule_sections(controller))


def format_controller_text(controller: ControllerRules, metadata: Mapping[str, Any]) -> str:
    """Return the whole text file, with any warning first. Empty `metadata` values are omitted."""
    metadata_lines = [
        f"{key}: {quote_json(value)}"
        for key, value in sorted(metadata.items(), key=lambda item: item[0] != "warning")
        if value not in (None, {}) and key != "node_names"
    ]
    sections = [f"{TEXT_HEADER} {TEXT_VERSION}\n{_LEGEND}", "\n".join(metadata_lines)]
    if controller.trees and controller.features:
        sections.append("\n    ".join(["features:", *_iter_feature_lines(controller.features)]))
    sections.extend(_iter_rule_sections(controller))
    if controller.availability is not None:
        sections.extend(_iter_availability_sections(controller.availability))
    return "\n\n".join(filter(None, sections)) + "\n"


def _iter_rule_sections(controller: ControllerRules) -> Iterator[str]:
    node_names = controller.node_names
    for node, rules in enumerate(controller.tables):
        lines = [f"node {format_node_name(node, node_names)}:"]
        for observation in sorted(rules, key=lambda name: name == "*"):
            action, target = rules[observation]
            test = "else" if observation == "*" else f"on {format_name(observation)}"
            lines.append(
                f"    {test}: {format_leaf(Leaf(action, None if target == node else target), node_names)}"
            )
        yield "\n".join(lines)

    format_body = partial(format_rule_body, node_names=node_names)
    layout = lay_out_trees(controller.trees)
    for node, chain in enumerate(layout.roots):
        yield _format_section(f"node {format_node_name(node, node_names)}", chain, format_body)
    for number, chain in layout.subtrees.items():
        yield _format_section(f"subtree shared_{number}", chain, format_body)


def _iter_availability_sections(availability: AvailabilityTree) -> Iterator[str]:
    def format_body(body: tuple[str, ...] | int) -> str:
        return f"use available_{body}" if isinstance(body, int) else ", ".join(map(format_name, body))

    layout = lay_out_trees([availability])
    yield f"{_AVAILABILITY_COMMENT}\n{_format_section('available', layout.roots[0], format_body)}"
    for number, chain in layout.subtrees.items():
        yield _format_section(f"subtree available_{number}", chain, format_body)


def _format_section[L](title: str, chain: Sequence[Case[L]], format_body: Callable[[L | int], str]) -> str:
    return "\n".join([f"{title}:", *iter_indented_lines(chain, format_condition, format_body)])


def _iter_feature_lines(features: Sequence[Feature]) -> Iterator[str]:
    """Yield a line for each feature, or one for consecutive elements of an array that have one type."""
    groups = itertools.groupby(
        features, lambda feature: (feature.name.partition("[")[0], _format_type(feature))
    )
    for (_, type_text), group in groups:
        names = [feature.name for feature in group]
        name_range = format_name_range(names)
        for subject in [name_range] if name_range else map(format_name, names):
            yield f"{subject}: {type_text}"


def _format_type(feature: Feature) -> str:
    categories = f" ({', '.join(map(format_literal, feature.categories))})" if feature.categories else ""
    return f"{feature.kind}{categories}{' or absent' if feature.is_optional else ''}"

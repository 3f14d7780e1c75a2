"""Attribute a behavior's decisions to the controller's rules."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.controller import Controller
from clew.core.rule_table import NO_RULE
from clew.core.spaces import Spaces
from clew.core.table_nodes import WILDCARD
from clew.core.tree import Leaf, iter_leaf_rows
from clew.explanation.behavior import Behavior, group_indexes
from clew.explanation.contrast import describe_subset
from clew.explanation.tree_paths import TreePath, format_path, iter_leaves
from clew.explanation.variables import Variables

_MAX_UNUSED_LEAF_COUNT: Final = 20_000  # For each node. Shared subtrees can multiply the number of paths.


class RuleKey(NamedTuple):
    node: int
    selector: str | TreePath  # A table's observation name, or the path to a tree's leaf.


@dataclass(frozen=True)
class Substitution:
    """An action that the world forces on some decisions. The field names are keys in JSON output."""

    action: str
    share: float  # Of one rule's decisions, or of all of them.
    conditions: list[str]  # They hold on each of those observations.


@dataclass(frozen=True, kw_only=True)
class ExplainedRule:
    """One rule of one node. The field names are keys in JSON output. None stands for unknown."""

    node: int
    condition: str  # A table's observation name, or the tests on the way to a leaf.
    action: str
    next_node: int
    share: float | None = None  # Of all decisions.
    is_reached: bool | None = None
    has_choice: bool | None = None  # False if the world enables only one action wherever the rule fires.
    forced_share: float | None = None  # The fraction of its decisions in which only one action is enabled.
    # It is `action`, unless that is never enabled. Decisions with no choice count only if all are such.
    effective_action: str | None = None
    # The other actions that it takes there, because `action` is not enabled.
    substitutions: list[Substitution] = field(default_factory=list)
    # The actions other than `effective_action` that a tree's rule takes where only one action is enabled.
    overrides: list[Substitution] = field(default_factory=list)
    costs: dict[str, float] | None = None  # The mean loss of return if one decision takes another action.
    is_indifferent: bool | None = None  # Whether every other action in this rule gives the same value.
    key: RuleKey = field(repr=False)
    decisions: IntArray = field(default_factory=lambda: np.zeros(0, np.int64), repr=False, compare=False)


def iter_rules(controller: Controller) -> Iterator[ExplainedRule]:
    """Yield every rule of `controller` in order, with nothing known about its use."""
    for node, rules in enumerate(controller.tables):
        for name, (action, next_node) in rules.items():
            yield _describe_rule(controller, RuleKey(node, name), Leaf(action, next_node))
    for node, tree in enumerate(controller.trees):
        for path, leaf in itertools.islice(iter_leaves(tree), _MAX_UNUSED_LEAF_COUNT):
            yield _describe_rule(controller, RuleKey(node, path), leaf)


def list_used_rules(
    controller: Controller, behavior: Behavior, spaces: Spaces, observations: Variables | None, is_exact: bool
) -> list[ExplainedRule]:
    """Return the rules that `behavior` reaches, most used first.

    If `is_exact`, no others can be reached, so conditions omit the tests that always have one result.
    """
    decisions = behavior.decisions
    total_weight = decisions.weight.sum() or 1.0
    is_forced = find_forced_decisions(behavior, spaces)
    rules = []
    rule_decisions = list(_iter_rule_decisions(controller, behavior, observations))
    prefixes: dict[int, set[TreePath]] = defaultdict(set)
    for (node, path), _, _ in rule_decisions:
        if not isinstance(path, str):
            prefixes[node].update(path[:length] for length in range(len(path) + 1))
    for key, leaf, indexes in rule_decisions:
        weights = decisions.weight[indexes]
        effective_action = leaf.action
        substitutions = []
        overrides = []
        if controller.trees:
            compared = indexes if is_forced[indexes].all() else indexes[~is_forced[indexes]]
            effective_index = _find_effective_action(behavior, compared, spaces.actions.index(leaf.action))
            effective_action = spaces.actions[effective_index]
            is_replaced = decisions.action[compared] != effective_index
            substitutions = list_substitutions(behavior, compared, is_replaced, spaces.actions, observations)
            if len(compared) < len(indexes):
                compared_share = float(decisions.weight[compared].sum() / (weights.sum() or 1))
                substitutions = [replace(item, share=item.share * compared_share) for item in substitutions]
                is_overridden = is_forced[indexes] & (decisions.action[indexes] != effective_index)
                overrides = list_substitutions(behavior, indexes, is_overridden, spaces.actions, None)
        rule = replace(
            _describe_rule(controller, key, leaf, prefixes[key.node] if is_exact else None),
            share=float(weights.sum() / total_weight),
            is_reached=True,
            has_choice=not is_forced[indexes].all(),
            forced_share=float(weights @ is_forced[indexes] / (weights.sum() or 1)),
            effective_action=effective_action,
            substitutions=substitutions,
            overrides=overrides,
            decisions=indexes,
        )
        rules.append(rule)
    return sorted(rules, key=lambda rule: -round(rule.share or 0, 12))


def _find_effective_action(behavior: Behavior, indexes: IntArray, own_action: int) -> int:
    """Return `own_action` if any of the decisions `indexes` takes it, or else the one that they take most."""
    actions = behavior.decisions.action[indexes]
    is_taken = actions != NO_RULE
    if own_action in actions or not is_taken.any():
        return own_action
    candidates, inverse = np.unique(actions[is_taken], return_inverse=True)
    return int(candidates[np.bincount(inverse, behavior.decisions.weight[indexes][is_taken]).argmax()])


def find_forced_decisions(behavior: Behavior, spaces: Spaces) -> BoolArray:
    """Mark the decisions for which the world enables only one action."""
    observations = behavior.decisions.observation
    if spaces.available is None or observations.max(initial=0) >= len(spaces.available):
        return np.full(len(observations), len(spaces.actions) == 1)
    return np.asarray(spaces.available.sum(axis=1) == 1)[observations]


def list_substitutions(
    behavior: Behavior,
    indexes: IntArray,
    is_selected: BoolArray,
    action_names: Sequence[str],
    observations: Variables | None,
) -> list[Substitution]:
    """Group the selected ones among the decisions `indexes` by action, and contrast each with the rest."""
    actions = behavior.decisions.action[indexes]
    weights = behavior.decisions.weight[indexes]
    observation_indexes = behavior.decisions.observation[indexes]
    substitutions = []
    for action in np.unique(actions[is_selected & (actions != NO_RULE)]).tolist():
        is_member = is_selected & (actions == action)
        conditions = []
        if observations:
            members = observations.sum_weights(observation_indexes, is_member.astype(float)) > 0
            other_weights = observations.sum_weights(observation_indexes, weights * ~is_member)
            conditions = describe_subset(observations.table, members, other_weights)
        share = weights[is_member].sum() / weights.sum() if weights.any() else is_member.mean()
        substitutions.append(Substitution(action_names[action], float(share), conditions))
    return sorted(substitutions, key=lambda substitution: -substitution.share)


def _iter_rule_decisions(
    controller: Controller, behavior: Behavior, observations: Variables | None
) -> Iterator[tuple[RuleKey, Leaf, IntArray]]:
    """Yield each rule that is reached, with the indexes of its decisions."""
    decisions = behavior.decisions
    for node, node_decisions in group_indexes(decisions.node):
        node_observations = decisions.observation[node_decisions]
        if controller.trees:
            assert observations
            table = observations.table.select_rows(observations.find_rows(node_observations))
            for path, leaf, rows in iter_leaf_rows(controller.trees[node], table):
                yield RuleKey(node, path), leaf, node_decisions[rows]
            continue
        rules = controller.tables[node]
        groups = defaultdict(list)
        for observation, rows in group_indexes(node_observations):
            name = behavior.observation_names[observation]
            groups[name if name in rules else WILDCARD].append(node_decisions[rows])
        for name, index_arrays in groups.items():
            if name in rules:
                yield RuleKey(node, name), Leaf(*rules[name]), np.concatenate(index_arrays)


def _describe_rule(
    controller: Controller, key: RuleKey, leaf: Leaf, reached: set[TreePath] | None = None
) -> ExplainedRule:
    condition = key.selector
    if not isinstance(condition, str):
        condition = format_path(controller.trees[key.node], condition, controller.features, reached)
    next_node = key.node if leaf.node is None else leaf.node
    return ExplainedRule(node=key.node, condition=condition, action=leaf.action, next_node=next_node, key=key)

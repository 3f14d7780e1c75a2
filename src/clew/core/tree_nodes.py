"""The nodes of a controller that are decision trees: their validation, and their expansion to a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clew.core.conditions import validate_condition
from clew.core.features import Feature, FeatureKind, FeatureTable
from clew.core.gym_names import parse_observation_name
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.core.tree import AvailabilityTree, Branch, Leaf, Tree, iter_leaf_rows, list_subtrees
from clew.errors import InputError, format_list


def validate_trees(
    trees: Sequence[Any], features: Sequence[Feature], availability: AvailabilityTree | None
) -> None:
    """Raise InputError unless `trees`, one for each node, and `availability` fit `features`."""
    feature_by_name = {feature.name: feature for feature in features}
    if len(feature_by_name) < len(features):
        raise InputError("Two features of the controller have the same name.")
    for subtree in list_subtrees(trees):
        if isinstance(subtree, Branch):
            validate_condition(subtree.condition, feature_by_name)
        elif not (isinstance(subtree, Leaf) and isinstance(subtree.action, str)):
            raise InputError(f"Expected a Branch, or a Leaf with an action name, not {subtree!r:.60}.")
        elif subtree.node is not None and not (type(subtree.node) is int and 0 <= subtree.node < len(trees)):
            raise InputError(f"A rule goes to node {subtree.node!r}, which does not exist.")
    for subtree in list_subtrees([] if availability is None else [availability]):
        if isinstance(subtree, Branch):
            validate_condition(subtree.condition, feature_by_name)
        elif not (isinstance(subtree, tuple) and subtree and all(isinstance(name, str) for name in subtree)):
            raise InputError(f"The available actions must be one or more names, not {subtree!r:.60}.")


def get_world_features(spaces: Spaces, features: Sequence[Feature]) -> FeatureTable:
    """Return the features of the observations in `spaces`. Raise InputError unless they fit `features`."""
    table = spaces.features
    if table is None:
        try:
            table = FeatureTable.from_records([parse_observation_name(name) for name in spaces.observations])
        except InputError as error:
            raise InputError(
                "The controller is for another world: it reads features such as "
                f"{format_list((feature.name for feature in features), 3)}, but this world has observations "
                f"such as {format_list(map(repr, spaces.observations[:3]))}."
            ) from error
    for feature in features:
        if feature.name in table.feature_index:
            actual = table.features[table.feature_index[feature.name]]
            is_compatible = actual.kind == feature.kind or (actual.is_numeric and feature.is_numeric)
            if not is_compatible and (feature.kind != FeatureKind.CATEGORICAL or not actual.is_numeric):
                raise InputError(
                    f"The controller is for another world: its feature {feature.name!r} is {feature.kind}, "
                    f"but this world's is {actual.kind}."
                )
        elif len(table) and not feature.is_optional:
            raise InputError(
                f"The controller is for another world: it reads the feature {feature.name!r}, "
                f"but this world's features are {format_list(table.feature_index, 12)}."
            )
    return table


def expand_trees(
    trees: Sequence[Tree], availability: AvailabilityTree | None, table: FeatureTable, actions: Sequence[str]
) -> RuleTable:
    """Return the rule of each of `trees` for each row of `table`, with actions as indexes in `actions`."""
    action_index = {name: index for index, name in enumerate(actions)}
    rules = RuleTable.empty(len(trees), len(table))
    for node, tree in enumerate(trees):
        for _, leaf, rows in iter_leaf_rows(tree, table):
            rules.action[node, rows] = action_index[leaf.action]
            rules.target[node, rows] = node if leaf.node is None else leaf.node
    if availability is not None:
        for _, names, rows in iter_leaf_rows(availability, table):
            enabled = [action_index[name] for name in names]
            chosen = rules.action[:, rows]
            rules.action[:, rows] = np.where(np.isin(chosen, enabled), chosen, enabled[0])
    return rules

"""The actions and feature types of a controller, as every generated program declares them."""

from collections.abc import Sequence
from typing import Final, Literal

from clew.core.conditions import Condition
from clew.core.controller import Controller
from clew.core.features import Feature, FeatureKind
from clew.core.gym_names import is_numeric_action
from clew.core.tree import Branch, list_subtrees
from clew.envs.grid.layout import MOVES
from clew.io.export.literals import make_action_identifiers

type TemplateContext = dict[str, object]
type ValueType = Literal["boolean", "integer", "real", "string", "scalar"]

_VALUE_TYPES: Final[dict[object, ValueType]] = {
    FeatureKind.BOOLEAN: "boolean",
    FeatureKind.INTEGER: "integer",
    FeatureKind.REAL: "real",
    frozenset([int]): "integer",
    frozenset([str]): "string",
}


def list_actions(controller: Controller) -> list[str]:
    """Return the world's actions in its order, and then any other actions that the controller names."""
    # A controller file that does not list the world's actions may still have the option `moves`.
    moves = controller.options.get("moves")
    compass_actions = list(MOVES)[:moves] if moves in (4, 8) else []
    return list(dict.fromkeys([*(controller.world_actions or compass_actions), *controller.actions]))


def list_conditions(controller: Controller) -> list[Condition]:
    """Return the distinct conditions in the nodes and the availability of `controller`."""
    trees: Sequence[object] = [*controller.trees, controller.availability]
    branches = (subtree for subtree in list_subtrees(trees) if isinstance(subtree, Branch))
    return list(dict.fromkeys(branch.condition for branch in branches))


def get_value_type(feature: Feature) -> ValueType:
    """Return the type of the values of `feature`. It is "scalar" for categories of other or mixed types."""
    key = (
        frozenset(map(type, feature.categories)) if feature.kind == FeatureKind.CATEGORICAL else feature.kind
    )
    return _VALUE_TYPES.get(key, "scalar")


def build_python_action_context(controller: Controller) -> TemplateContext:
    actions = list_actions(controller)
    return {
        # Such actions come from Gymnasium or from arrays, where `act` gets values as well as names.
        "has_numeric_actions": not controller.has_string_actions and all(map(is_numeric_action, actions)),
        "has_array_actions": any(action.startswith("[") for action in actions),
    }


def build_c_action_context(controller: Controller) -> TemplateContext:
    actions = list_actions(controller)
    max_index = max(len(actions), len(controller.nodes))
    return {
        "actions": actions,
        "action_constants": make_action_identifiers(actions),
        "integer_bits": next(bits for bits in (8, 16, 32) if max_index < 2 ** (bits - 1)),
    }


def build_python_feature_context(features: Sequence[Feature]) -> TemplateContext:
    return {
        "value_types": {feature.name: get_value_type(feature) for feature in features},
        "optional_features": [feature.name for feature in features if feature.is_optional],
    }

"""The variables of the Python template for decision trees."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from clew.core.conditions import Condition, Count, Membership, Threshold
from clew.core.controller import Controller
from clew.core.features import FeatureKind, FeatureValue
from clew.core.tree import Leaf
from clew.core.tree_layout import Case, iter_indented_lines, lay_out_trees
from clew.io.export.literals import IdentifierScope, format_comment_name, quote_python_string
from clew.io.export.schema import TemplateContext, build_python_action_context, build_python_feature_context

_TEMPLATE_CONSTANTS: Final = ("STAY", "NODES", "FEATURE_TYPES", "OPTIONAL_FEATURES")


class _Function(NamedTuple):
    name: str
    comment: str | None
    body: str


def build_context(controller: Controller) -> TemplateContext:
    writer = _TreeWriter(controller)
    functions = writer.format_rule_functions() + writer.format_availability_functions()
    return {
        **build_python_action_context(controller),
        **build_python_feature_context(controller.features),
        "functions": functions,
        "has_availability": controller.availability is not None,
        "node_constants": writer.node_constants,
        "category_constants": {name: value for (_, value), name in writer.category_constants.items()},
        "group_constants": {name: group for group, name in writer.group_constants.items()},
    }


class _TreeWriter:
    """Formats trees as functions, and collects the constants that they use."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._feature_by_name = {feature.name: feature for feature in controller.features}
        self._scope = IdentifierScope(_TEMPLATE_CONSTANTS)
        self.node_constants = [
            self._scope.add_constant(f"node {name}") for name in controller.node_names or ()
        ]
        self.category_constants: dict[tuple[str, str], str] = {}  # By (array or feature name, category).
        self.group_constants: dict[tuple[str, ...], str] = {}  # By the features that a `Count` tests.

    def format_rule_functions(self) -> list[_Function]:
        def format_body(body: Leaf | int) -> str:
            if isinstance(body, int):
                return f"return _decide_in_shared_{body}(features)"
            target = "STAY" if body.node is None else self.node_constants[body.node] if names else body.node
            return f"return {quote_python_string(body.action)}, {target}"

        names = self._controller.node_names
        layout = lay_out_trees(self._controller.trees)
        functions = []
        for node, chain in enumerate(layout.roots):
            comment = f"Node {format_comment_name(names[node])}" if names else None
            functions.append(
                _Function(f"_decide_in_node_{node}", comment, self._format_chain(chain, format_body))
            )
        for number, chain in layout.subtrees.items():
            functions.append(
                _Function(f"_decide_in_shared_{number}", None, self._format_chain(chain, format_body))
            )
        return functions

    def format_availability_functions(self) -> list[_Function]:
        def format_body(body: tuple[str, ...] | int) -> str:
            if isinstance(body, int):
                return f"return _list_available_actions_{body}(features)"
            return f"return [{', '.join(map(quote_python_string, body))}]"

        if self._controller.availability is None:
            return []
        layout = lay_out_trees([self._controller.availability])
        chains = {"": layout.roots[0]} | {f"_{number}": chain for number, chain in layout.subtrees.items()}
        return [
            _Function(f"_list_available_actions{suffix}", None, self._format_chain(chain, format_body))
            for suffix, chain in chains.items()
        ]

    def _format_chain[L](self, chain: Sequence[Case[L]], format_body: Callable[[L | int], str]) -> str:
        return "\n".join(iter_indented_lines(chain, self._format_condition, format_body, is_inline=False))

    def _format_condition(self, condition: Condition) -> str:
        match condition:
            case Threshold(operator=operator, limit=limit):
                guards = [
                    f"{_format_access(name)} is not None"
                    for name in condition.features
                    if self._is_optional(name)
                ]
                operand = " - ".join(map(_format_access, condition.features))
                return " and ".join([*guards, f"{operand} {operator} {limit!r}"])
            case Membership(name, values):
                return self._format_membership(_format_access(name), name, values)
            case Count():
                return self._format_count(condition)

    def _format_membership(self, operand: str, name: str, values: Sequence[FeatureValue]) -> str:
        if len(values) > 1:
            return f"{operand} in ({', '.join(self._format_value(name, value) for value in values)})"
        if values[0] is None:
            return f"{operand} is None"
        if self._feature_by_name[name].kind == FeatureKind.BOOLEAN and (
            values[0] or not self._is_optional(name)
        ):
            return operand if values[0] else f"not {operand}"
        return f"{operand} == {self._format_value(name, values[0])}"

    def _format_count(self, condition: Count) -> str:
        names = tuple(condition.features)
        if names not in self.group_constants:
            self.group_constants[names] = self._scope.add_constant(f"{_get_array_name(names[0])} group")
        test = f"features[name] {condition.operator} {self._format_value(names[0], condition.value)}"
        if condition.value is None:
            test = "features[name] is None"
        elif condition.operator != "==" and any(map(self._is_optional, names)):
            test = f"features[name] is not None and {test}"
        generator = f"({test} for name in {self.group_constants[names]})"
        return f"any{generator}" if condition.minimum == 1 else f"sum{generator} >= {condition.minimum}"

    def _format_value(self, name: str, value: FeatureValue) -> str:
        if not isinstance(value, str):
            return repr(value)
        key = (_get_array_name(name), value)
        if key not in self.category_constants:
            self.category_constants[key] = self._scope.add_constant(" ".join(key))
        return self.category_constants[key]

    def _is_optional(self, name: str) -> bool:
        return self._feature_by_name[name].is_optional


def _format_access(name: str) -> str:
    return f"features[{quote_python_string(name)}]"


def _get_array_name(feature_name: str) -> str:
    return feature_name.partition("[")[0]

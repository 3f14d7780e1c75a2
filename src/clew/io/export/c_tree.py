"""The variables of the C template for decision trees."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from clew.core.conditions import Condition, Count, Membership, Threshold
from clew.core.controller import Controller
from clew.core.features import FeatureValue, format_value
from clew.core.tree import Leaf
from clew.core.tree_layout import Case, lay_out_trees
from clew.io.export.c_struct import FeatureStruct
from clew.io.export.literals import IdentifierScope, format_comment_name, make_action_identifiers
from clew.io.export.schema import TemplateContext, build_c_action_context, list_actions, list_conditions

_TEMPLATE_CONSTANTS: Final = ("CONTROLLER_H", "NODES", "NO_RULE")  # Each follows the prefix.
_INDENT: Final = "    "
_TERMS_PER_LINE: Final = 3
_MAX_LONG_LONG: Final = 2**63 - 1


class _Function(NamedTuple):
    name: str
    comment: str | None
    body: str


def build_context(controller: Controller, prefix: str) -> TemplateContext:
    writer = _TreeWriter(controller, prefix)
    struct = writer.struct
    return build_c_action_context(controller) | {
        "struct": struct,
        "required_features": {feature.name for feature in controller.features if not feature.is_optional},
        "value_types": {field.value_type for field in struct.fields},
        "format_value": format_value,
        "node_constants": writer.node_constants,
        "rule_functions": writer.format_rule_functions(),
        "availability_functions": writer.format_availability_functions(),
    }


class _TreeWriter:
    """Formats trees as functions, each before those that call it."""

    def __init__(self, controller: Controller, prefix: str) -> None:
        self._controller = controller
        self._prefix = prefix
        actions = list_actions(controller)
        suffixes = [f"ACTION_{identifier}" for identifier in make_action_identifiers(actions)]
        scope = IdentifierScope([*_TEMPLATE_CONSTANTS, *suffixes])
        self._action_constants = {
            action: f"{prefix.upper()}_{suffix}" for action, suffix in zip(actions, suffixes, strict=True)
        }
        self.node_constants = [
            f"{prefix.upper()}_{scope.add_constant(f'node {name}')}" for name in controller.node_names or ()
        ]
        self.struct = FeatureStruct(controller.features, list_conditions(controller), prefix, scope)

    def format_rule_functions(self) -> list[_Function]:
        def format_body(body: Leaf | int) -> list[str]:
            if isinstance(body, int):
                return [f"return {self._prefix}_decide_in_shared_{body}(controller, features);"]
            statement = f"return {self._action_constants[body.action]};"
            if body.node is None:
                return [statement]
            return [
                f"controller->node = {self.node_constants[body.node] if names else body.node};",
                statement,
            ]

        names = self._controller.node_names
        layout = lay_out_trees(self._controller.trees)
        chains: list[tuple[str, str | None, list[Case[Leaf]]]] = [
            (f"shared_{number}", None, chain) for number, chain in layout.subtrees.items()
        ]
        for node, chain in enumerate(layout.roots):
            chains.append(
                (f"node_{node}", f"Node {format_comment_name(names[node])}" if names else None, chain)
            )
        return [
            _Function(
                f"decide_in_{name}", comment, self._format_function_body(chain, format_body, "controller")
            )
            for name, comment, chain in chains
        ]

    def format_availability_functions(self) -> list[_Function]:
        def format_body(body: tuple[str, ...] | int) -> list[str]:
            if isinstance(body, int):
                return [f"return {self._prefix}_restrict_action_{body}(action, features);"]
            if self._action_constants.keys() <= set(body):
                return ["return action;"]
            first, *others = (self._action_constants[action] for action in body)
            test = " || ".join(f"action == {constant}" for constant in others)
            return [f"return {test} ? action : {first};" if others else f"return {first};"]

        if self._controller.availability is None:
            return []
        layout = lay_out_trees([self._controller.availability])
        chains = {f"_{number}": chain for number, chain in layout.subtrees.items()} | {"": layout.roots[0]}
        return [
            _Function(
                f"restrict_action{suffix}", None, self._format_function_body(chain, format_body, "action")
            )
            for suffix, chain in chains.items()
        ]

    def _format_function_body[L](
        self, chain: Sequence[Case[L]], format_body: Callable[[L | int], list[str]], first_parameter: str
    ) -> str:
        """Format `chain`, and mark the parameters as possibly unused, for compilers that warn of that."""
        body = "\n".join(self._iter_lines(chain, format_body, _INDENT))
        uses = {
            first_parameter: (f"({first_parameter}, ", "controller->node", "return action"),
            "features": ("features->", "features);"),
        }
        unused = [name for name, patterns in uses.items() if not any(pattern in body for pattern in patterns)]
        return "".join(f"{_INDENT}(void){name};\n" for name in unused) + body

    def _iter_lines[L](
        self, chain: Sequence[Case[L]], format_body: Callable[[L | int], list[str]], indent: str
    ) -> Iterator[str]:
        is_conditional = len(chain) > 1
        body_indent = indent + _INDENT * is_conditional
        for keyword, condition, body in chain:
            if condition is not None:
                test = self._format_condition(condition).replace("\n", f"\n{body_indent}")
                yield f"{indent}{'if' if keyword == 'if' else '} else if'} ({test}) {{"
            elif is_conditional:
                yield indent + "} else {"
            if isinstance(body, list):
                yield from self._iter_lines(body, format_body, body_indent)
            else:
                yield from (body_indent + statement for statement in format_body(body))
        if is_conditional:
            yield indent + "}"

    def _format_condition(self, condition: Condition) -> str:
        match condition:
            case Threshold(operator=operator, limit=limit):
                members = [self.struct.members[name] for name in condition.features]
                guards = [f"features->{member.presence_path}" for member in members if member.presence_path]
                operand = " - ".join(f"features->{member.value_path}" for member in members)
                return " && ".join([*guards, f"{operand} {operator} {_format_number(limit)}"])
            case Membership(name, values):
                return _join_alternatives([self._format_equality(name, value) for value in values])
            case Count(minimum=1):
                return _join_alternatives(list(map(self._format_condition, condition.terms)))
            case Count(minimum=minimum):
                terms = [f"({self._format_condition(term)})" for term in condition.terms]
                return f"{_join_terms(terms, '+')} >= {minimum}"

    def _format_equality(self, name: str, value: FeatureValue) -> str:
        member = self.struct.members[name]
        operand = f"features->{member.value_path}"
        if value is None:
            return f"!features->{member.presence_path}"
        if member.field.enum:
            test = f"{operand} == {member.field.enum.constants[value]}"
        elif member.field.value_type == "boolean":
            test = operand if value else f"!{operand}"
        else:
            test = f"{operand} == {_format_number(value)}"
        return f"features->{member.presence_path} && {test}" if member.presence_path else test


def _format_number(value: FeatureValue) -> str:
    return repr(float(value) if isinstance(value, int) and abs(value) > _MAX_LONG_LONG else value)


def _join_alternatives(tests: Sequence[str]) -> str:
    return _join_terms([f"({test})" if "&&" in test and len(tests) > 1 else test for test in tests], "||")


def _join_terms(terms: Sequence[str], operator: str) -> str:
    lines = (f" {operator} ".join(batch) for batch in itertools.batched(terms, _TERMS_PER_LINE, strict=False))
    return f" {operator}\n".join(lines)

"""Parse the condition of an `if` line. `not`, `and` and `or` become branches on simple conditions."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from clew.core.conditions import Condition, Count, Membership, Threshold, validate_condition
from clew.core.features import Feature
from clew.core.text_tokens import TokenReader
from clew.core.tree import Branch
from clew.errors import InputError

type BranchBuilder = Callable[[Any, Any], Any]
"""Returns the tree that tests a parsed expression, given the subtrees for true and for false."""

_INEQUALITIES: Final = ("<=", "<", ">=", ">")


class ConditionParser:
    """A recursive-descent parser, with Python's precedence: `not`, then `and`, then `or`."""

    def __init__(self, tokens: TokenReader, feature_by_name: Mapping[str, Feature]) -> None:
        self._tokens = tokens
        self._feature_by_name = feature_by_name

    def parse_expression(self) -> BranchBuilder:
        left = self._parse_conjunction()
        if not self._tokens.accept("or"):
            return left
        right = self.parse_expression()
        return lambda if_true, if_false: left(if_true, right(if_true, if_false))

    def _parse_conjunction(self) -> BranchBuilder:
        left = self._parse_operand()
        if not self._tokens.accept("and"):
            return left
        right = self._parse_conjunction()
        return lambda if_true, if_false: left(right(if_true, if_false), if_false)

    def _parse_operand(self) -> BranchBuilder:
        tokens = self._tokens
        if tokens.accept("not"):
            return _negate_condition(self._parse_operand())
        if tokens.accept("("):
            expression = self.parse_expression()
            tokens.expect(")")
            return expression
        if tokens.peek() in ("any", "at"):
            return self._make_builder(self._parse_count())
        return self._parse_comparison()

    def _parse_count(self) -> Count:
        tokens = self._tokens
        minimum: Any = 1
        if tokens.expect("any", "at") == "at":
            tokens.expect("least")
            minimum = tokens.read_number()
        tokens.expect("of")
        if tokens.peek() == "(":
            names = [
                name for item in tokens.read_parenthesized_list(tokens.read_feature_names) for name in item
            ]
        else:
            names = tokens.read_feature_names()
        operator: Any = tokens.expect(*_INEQUALITIES, "==")
        return Count(tuple(names), operator, tokens.read_value(), minimum)

    def _parse_comparison(self) -> BranchBuilder:
        tokens = self._tokens
        name = tokens.read_name("a feature")
        subtrahend = tokens.read_name("a feature") if tokens.accept("-") else None
        if subtrahend is None and name not in self._feature_by_name:
            # A hyphen can be part of a word, so a difference without spaces is one token.
            minuend, _, remainder = name.partition("-")
            if {minuend, remainder} <= self._feature_by_name.keys():
                name = minuend
                subtrahend = remainder
        if subtrahend is not None or tokens.peek() in _INEQUALITIES:
            operator: Any = tokens.expect(*_INEQUALITIES)
            return self._make_builder(Threshold(name, operator, tokens.read_number(), subtrahend))
        if tokens.peek() in (":", ")", "and", "or"):
            feature = self._feature_by_name.get(name)
            if feature and not feature.accepts(True):
                raise InputError(f"The feature {name!r} is {feature.kind}, so it needs a comparison.")
            return self._make_builder(Membership(name, (True,)))
        operator = tokens.expect("==", "!=", "in", "not", *_INEQUALITIES, ":")
        if operator == "not":
            tokens.expect("in")
        is_list = operator in ("in", "not")
        values = tokens.read_parenthesized_list(tokens.read_value) if is_list else [tokens.read_value()]
        builder = self._make_builder(Membership(name, tuple(values)))
        return _negate_condition(builder) if operator in ("!=", "not") else builder

    def _make_builder(self, condition: Condition) -> BranchBuilder:
        validate_condition(condition, self._feature_by_name)
        return lambda if_true, if_false: Branch(condition, if_true, if_false)


def _negate_condition(builder: BranchBuilder) -> BranchBuilder:
    return lambda if_true, if_false: builder(if_false, if_true)

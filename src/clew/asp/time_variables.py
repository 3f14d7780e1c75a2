"""Analyze the time arguments of one timed rule.

The last argument of a timed atom is its step. Timed rules are solved one transition at a time, which is
valid only if each rule is Markovian and stationary: it relates at most two consecutive steps, and it is the
same at every step. This module computes the steps that a rule spans, and rejects any other rule.
"""

import itertools
import math
from collections.abc import Iterator, Set
from typing import Final, NamedTuple

from clingo import SymbolType
from clingo.ast import AST, ASTType, BinaryOperator, ComparisonOperator

from clew.asp.syntax import Atom, Signature, Statement, raise_at_line, walk_ast

NOT_STATIONARY_MESSAGE: Final = "it depends on the step number. Rules must hold at every step"
_NOT_MARKOVIAN_MESSAGE: Final = "it looks further back than one step. Carry what it needs in a fluent"

# The values of `TimeTerm.base` that are not named variables.
_NO_BASE: Final = ""
_HORIZON: Final = "n"
_ANONYMOUS: Final = "_"

# Each operator maps to the amount that turns its bound into an inclusive one.
_GREATER_OPERATORS: Final = {ComparisonOperator.GreaterEqual: 0, ComparisonOperator.GreaterThan: 1}
_LESS_OPERATORS: Final = {ComparisonOperator.LessEqual: 0, ComparisonOperator.LessThan: 1}


class TimeTerm(NamedTuple):
    """A term of the form base + offset: `I+1` is ("I", 1), `n-1` is ("n", -1), and `3` is ("", 3)."""

    base: str
    offset: int

    @property
    def is_variable(self) -> bool:
        return self.base not in (_NO_BASE, _HORIZON, _ANONYMOUS)


INITIAL_STEP: Final = TimeTerm(_NO_BASE, 0)


class StepRange(NamedTuple):
    """The steps from `start` to n + `end_offset`, inclusive. An unbounded side is infinite."""

    start: float
    end_offset: float


class _VariableBound(NamedTuple):
    variable: str
    step_range: StepRange
    terms: tuple[AST, AST]  # The two sides of the comparison.


class TimedAtom(NamedTuple):
    atom: Atom
    is_next_step: bool  # True at the later of a rule's two steps; False at the earlier or only one.


class RuleSpan(NamedTuple):
    """The timed atoms of a rule, and the steps at which the rule applies."""

    rule: Statement
    head: list[TimedAtom]
    body: list[TimedAtom]
    skips_first_step: bool  # Whether the rule's bounds exclude step 0.
    skips_last_step: bool  # Whether they exclude step n.

    @property
    def has_two_steps(self) -> bool:
        return any(timed_atom.is_next_step for timed_atom in self.head + self.body)


def parse_time_term(term: AST) -> TimeTerm | None:
    """Return `term` as base + offset, or None if it has another form."""
    if term.ast_type == ASTType.Variable:
        return TimeTerm(term.name, 0)
    if term.ast_type == ASTType.SymbolicTerm:
        if term.symbol.type == SymbolType.Number:
            return TimeTerm(_NO_BASE, term.symbol.number)
        return TimeTerm(_HORIZON, 0) if term.symbol.match(_HORIZON, 0) else None
    if term.ast_type == ASTType.BinaryOperation:
        left = parse_time_term(term.left)
        right = parse_time_term(term.right)
        if left is None or right is None:
            return None
        if term.operator_type == BinaryOperator.Plus and _NO_BASE in (left.base, right.base):
            return TimeTerm(left.base or right.base, left.offset + right.offset)
        if term.operator_type == BinaryOperator.Minus and right.base == _NO_BASE:
            return TimeTerm(left.base, left.offset - right.offset)
    return None


def parse_step_range(term: AST) -> StepRange | None:
    """Return an interval from a number to the horizon, such as `1..n-1`, or None for any other term."""
    if term.ast_type != ASTType.Interval:
        return None
    start = parse_time_term(term.left)
    end = parse_time_term(term.right)
    if start and end and start.base == _NO_BASE and end.base == _HORIZON:
        return StepRange(start.offset, end.offset)
    return None


def find_time_variables(rule: Statement, timed_signatures: Set[Signature]) -> set[str]:
    """Return the variables of `rule` that are the step of a timed atom, or are bounded by the horizon."""
    times = (parse_time_term(atom.arguments[-1]) for atom in rule.atoms if atom.signature in timed_signatures)
    variables = {time.base for time in times if time and time.is_variable}
    return variables | {
        bound.variable for bound in _iter_bounds(rule) if bound.step_range.end_offset < math.inf
    }


def compute_rule_span(rule: Statement, timed_signatures: Set[Signature], source: str) -> RuleSpan:
    """Return the span of `rule`. Raise InputError, naming `source`, unless it is Markovian and stationary."""
    head = [atom for atom in rule.head if atom.signature in timed_signatures]
    body = [atom for atom in rule.body if atom.signature in timed_signatures]
    variables = find_time_variables(rule, timed_signatures)
    offsets = [_get_time_offset(atom, rule, source) for atom in head + body]
    min_offset = min(offsets, default=0)
    max_offset = max(offsets, default=0)
    if len(variables) > 1 or max_offset - min_offset > 1 or _ranges_over_steps(rule, head, body):
        raise_at_line(source, rule.line, _NOT_MARKOVIAN_MESSAGE)

    time_arguments = [atom.arguments[-1] for atom in head + body]
    bounds = [bound for bound in _iter_bounds(rule) if bound.variable in variables]
    bound_terms = [term for bound in bounds for term in bound.terms]
    _reject_other_uses_of_time(rule, variables, time_arguments + bound_terms, source)

    # Over all its instances, the rule's atoms cover the steps from `start` to n + `end_offset`.
    ranges = [*filter(None, map(parse_step_range, time_arguments)), *(bound.step_range for bound in bounds)]
    start = max((step_range.start for step_range in ranges), default=-math.inf) + min_offset
    end_offset = min((step_range.end_offset for step_range in ranges), default=math.inf) + max_offset
    timed_atoms = [
        TimedAtom(atom, offset > min_offset) for atom, offset in zip(head + body, offsets, strict=True)
    ]
    span = RuleSpan(
        rule,
        head=timed_atoms[: len(head)],
        body=timed_atoms[len(head) :],
        skips_first_step=start > 0,
        skips_last_step=end_offset < 0,
    )

    is_stationary = start <= 1 and end_offset >= -1
    if span.has_two_steps:
        # It must apply to every transition, and must not apply to one from step -1 to step 0.
        needs_earlier_step = any(atom.is_positive and not is_next_step for atom, is_next_step in span.body)
        applies_to_all_steps = not span.skips_first_step and not span.skips_last_step
        is_stationary = applies_to_all_steps and (start == 0 or needs_earlier_step)
    if not is_stationary:
        raise_at_line(source, rule.line, NOT_STATIONARY_MESSAGE)
    return span


def _iter_bounds(rule: Statement) -> Iterator[_VariableBound]:
    """Yield the comparisons that bound a variable below by a number, or above relative to the horizon."""
    for comparison in rule.comparisons:
        terms = [comparison.term, *(guard.term for guard in comparison.guards)]
        for (left, right), guard in zip(itertools.pairwise(terms), comparison.guards, strict=True):
            operator = ComparisonOperator(guard.comparison)
            for term, limit, is_left_side in ((left, right, True), (right, left, False)):
                time = parse_time_term(term)
                if time and time.is_variable and (term_range := _parse_bound(operator, limit, is_left_side)):
                    variable_range = StepRange(
                        term_range.start - time.offset, term_range.end_offset - time.offset
                    )
                    yield _VariableBound(time.base, variable_range, (left, right))


def _parse_bound(operator: ComparisonOperator, limit: AST, is_left_side: bool) -> StepRange | None:
    """Return the range of T in `T operator limit` if `is_left_side`, and else in `limit operator T`."""
    if operator == ComparisonOperator.Equal:
        return parse_step_range(limit)
    time = parse_time_term(limit)
    lower_bound_operators = _GREATER_OPERATORS if is_left_side else _LESS_OPERATORS
    upper_bound_operators = _LESS_OPERATORS if is_left_side else _GREATER_OPERATORS
    if time and time.base == _NO_BASE and operator in lower_bound_operators:
        return StepRange(time.offset + lower_bound_operators[operator], math.inf)
    if time and time.base == _HORIZON and operator in upper_bound_operators:
        return StepRange(-math.inf, time.offset - upper_bound_operators[operator])
    return None


def _get_time_offset(atom: Atom, rule: Statement, source: str) -> int:
    """Return the offset of the atom's step from the rule's time variable. Reject a fixed step."""
    argument = atom.arguments[-1]
    if parse_step_range(argument):
        return 0
    time = parse_time_term(argument)
    if time is None or time.base in (_NO_BASE, _HORIZON):
        cause = f"it names step {argument}. Rules must hold at every step, and clew supplies the goal"
        raise_at_line(source, rule.line, cause)
    return time.offset


def _ranges_over_steps(rule: Statement, timed_head: list[Atom], timed_body: list[Atom]) -> bool:
    """Whether one ground instance of `rule` reads or derives atoms at arbitrarily many steps."""
    timed_atoms = timed_head + timed_body
    has_untimed_head = len(timed_head) < len(rule.head)
    if has_untimed_head and timed_atoms:
        return True

    # A plain head, or a choice with no cardinality bounds, derives each step independently of the others.
    head = rule.node.head
    is_unbounded_choice = head.ast_type == ASTType.Aggregate and not (head.left_guard or head.right_guard)
    if not timed_body and (head.ast_type == ASTType.Literal or is_unbounded_choice):
        return False

    # `_` or an interval matches any step. Only a constraint on one positive atom is then still per step.
    times = [parse_time_term(atom.arguments[-1]) for atom in timed_atoms]
    if any(time is None or time.base == _ANONYMOUS for time in times):
        return (
            bool(timed_head)
            or len(timed_body) > 1
            or timed_body[0].is_nested
            or not timed_body[0].is_positive
        )

    # A time variable that is local to an aggregate or a condition ranges over all steps.
    global_variables = _find_global_variables(rule)
    return any(
        atom.is_nested and time and time.base not in global_variables
        for atom, time in zip(timed_atoms, times, strict=True)
    )


def _find_global_variables(rule: Statement) -> set[str]:
    """Return the variables that occur in the body outside aggregates and conditions."""
    atoms = (literal.atom for literal in rule.node.body if literal.ast_type == ASTType.Literal)
    return {
        node.name
        for atom in atoms
        if atom.ast_type in (ASTType.Comparison, ASTType.SymbolicAtom)
        for node in walk_ast(atom)
        if node.ast_type == ASTType.Variable
    }


def _reject_other_uses_of_time(
    rule: Statement, variables: set[str], allowed_terms: list[AST], source: str
) -> None:
    """Reject a use of the time `variables` or the horizon outside `allowed_terms`, as in arithmetic."""
    allowed_locations = {node.location for term in allowed_terms for node in walk_ast(term)}
    for node in walk_ast(rule.node):
        if (
            node.ast_type in (ASTType.Variable, ASTType.SymbolicTerm)
            and node.location not in allowed_locations
        ):
            time = parse_time_term(node)
            if time and time.base in variables:
                raise_at_line(source, rule.line, NOT_STATIONARY_MESSAGE)
            if time and time.base == _HORIZON:
                raise_at_line(
                    source, rule.line, "n is the horizon, which clew sets, and may only bound the step"
                )

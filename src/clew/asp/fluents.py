"""Infer which atoms of timed rules have a time argument, and which of those are fluents: the state."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from clingo.ast import ASTType

from clew.asp.lint import reject_misspelled_atoms, reject_vacuous_constraints
from clew.asp.names import parse_name
from clew.asp.syntax import (
    Atom,
    Signature,
    Statement,
    collect_head_signatures,
    format_signature,
    raise_at_line,
    walk_ast,
)
from clew.asp.time_variables import (
    INITIAL_STEP,
    NOT_STATIONARY_MESSAGE,
    RuleSpan,
    TimedAtom,
    compute_rule_span,
    find_time_variables,
    parse_step_range,
    parse_time_term,
)
from clew.errors import InputError, format_list

POSITION: Final = ("pos", 3)
OBSERVATION: Final = ("observation", 2)
OCCURS: Final = ("occurs", 2)
NEVER: Final = ("never", 1)
GRID_STATE_SIGNATURES: Final = {POSITION, ("key", 1), ("door", 2)}  # The atoms that name a state on a grid.

_UNSUPPORTED_KINDS: Final = {ASTType.Minimize: "optimization", ASTType.Edge: "#edge"}
_MAX_LISTED_ACTIONS: Final = 12


class TemporalProgram(NamedTuple):
    initial_rules: list[Statement]  # The rules for step 0 only.
    general_statements: list[Statement]  # All the other statements.
    timed_signatures: set[Signature]  # The atoms whose last argument is a step.
    fluents: set[Signature]  # The timed atoms that one step derives and the next one reads.
    action_predicates: list[str]  # The world's actions that the rules write as `action(I)`.


def analyze_temporal_rules(
    statements: Sequence[Statement], actions: tuple[str, ...], source: str
) -> TemporalProgram:
    """Classify timed rules, and raise InputError unless they can be solved one transition at a time.

    Args:
        actions: The world's action names.
        source: The name of the rules in error messages.
    """
    used_signatures = {atom.signature for statement in statements for atom in statement.atoms}
    action_predicates = [action for action in actions if (action, 1) in used_signatures]
    action_signatures = {OCCURS, *((action, 1) for action in action_predicates)}
    rules = [statement for statement in statements if statement.kind == ASTType.Rule]
    directives = [statement for statement in statements if statement.kind != ASTType.Rule]

    reserved_signatures = {POSITION, OBSERVATION, NEVER} | action_signatures
    timed_signatures = _infer_timed_signatures(rules, reserved_signatures & used_signatures)
    _reject_multistep_directives(directives, timed_signatures, source)
    initial_rules = []
    spans = []
    for rule in rules:
        if _is_initial_rule(rule, timed_signatures):
            initial_rules.append(rule)
        else:
            spans.append(compute_rule_span(rule, timed_signatures, source))

    _reject_unknown_actions(statements, timed_signatures - action_signatures - {NEVER}, actions, source)
    reject_misspelled_atoms(statements, reserved_signatures | GRID_STATE_SIGNATURES, source)
    if action_signatures.isdisjoint(used_signatures):
        raise InputError(
            f"{source}: no atom matches an action of the world. Write transition(S, A, T), or timed actions "
            f"such as {actions[0]}(I). Its actions are {format_list(actions, _MAX_LISTED_ACTIONS)}."
        )
    reject_vacuous_constraints(statements, {POSITION, *action_signatures}, source)
    _reject_boundary_dependence(spans, action_signatures, source)

    derived = collect_head_signatures(initial_rules) & timed_signatures
    read = {POSITION}
    for span in spans:
        derived |= _select_signatures(span.head, is_next_step=True)
        read |= _select_signatures(span.body, is_next_step=False)
    return TemporalProgram(
        initial_rules=initial_rules,
        general_statements=directives + [span.rule for span in spans],
        timed_signatures=timed_signatures,
        fluents=(derived & read) - action_signatures,
        action_predicates=action_predicates,
    )


def _select_signatures(timed_atoms: Iterable[TimedAtom], is_next_step: bool) -> set[Signature]:
    return {
        timed_atom.atom.signature for timed_atom in timed_atoms if timed_atom.is_next_step == is_next_step
    }


def _infer_timed_signatures(rules: list[Statement], known_signatures: set[Signature]) -> set[Signature]:
    """Extend `known_signatures` to a fixed point: an atom is timed if it ends in a time variable or range."""
    timed_signatures = set(known_signatures)
    while True:
        inferred = set()
        for rule in rules:
            variables = find_time_variables(rule, timed_signatures)
            inferred |= {atom.signature for atom in rule.atoms if _has_time_argument(atom, variables)}
        if inferred <= timed_signatures:
            return timed_signatures
        timed_signatures |= inferred


def _has_time_argument(atom: Atom, time_variables: set[str]) -> bool:
    if not atom.arguments:
        return False
    argument = atom.arguments[-1]
    if parse_step_range(argument):
        return True
    time = parse_time_term(argument)
    return time is not None and time.base in time_variables


def _is_initial_rule(rule: Statement, timed_signatures: set[Signature]) -> bool:
    """Whether `rule` derives only timed atoms other than `never`, and refers only to step 0."""
    derived = {atom.signature for atom in rule.head}
    if not derived or not derived <= timed_signatures - {NEVER}:
        return False
    timed_atoms = (atom for atom in rule.atoms if atom.signature in timed_signatures)
    return all(parse_time_term(atom.arguments[-1]) == INITIAL_STEP for atom in timed_atoms)


def _reject_multistep_directives(
    directives: Sequence[Statement], timed_signatures: set[Signature], source: str
) -> None:
    for directive in directives:
        is_timed = any(atom.signature in timed_signatures for atom in directive.atoms)
        if directive.kind == ASTType.External and is_timed:
            feature = "an #external that has a step"
        elif directive.kind in _UNSUPPORTED_KINDS:
            feature = _UNSUPPORTED_KINDS[directive.kind]
        else:
            continue
        cause = f"timed rules are solved one step at a time, so {feature} is not supported"
        raise_at_line(source, directive.line, cause)


def _reject_unknown_actions(
    statements: Sequence[Statement],
    non_action_signatures: set[Signature],
    actions: tuple[str, ...],
    source: str,
) -> None:
    """Reject an atom with the form of an action, `jump(I)` or `occurs(jump, I)`, that is not in `actions`."""
    underived_signatures = non_action_signatures - collect_head_signatures(statements)
    action_terms = {str(parse_name(action)) for action in actions}
    for statement in statements:
        for atom in statement.body:
            _, arity = atom.signature
            if arity == 1 and atom.signature in underived_signatures:
                unknown_action = format_signature(atom.signature)
            elif atom.signature == OCCURS and _is_unknown_constant(atom, action_terms):
                unknown_action = str(atom.arguments[0])
            else:
                continue
            cause = (
                f"{unknown_action} matches no action of the world, "
                f"whose actions are {format_list(actions, _MAX_LISTED_ACTIONS)}"
            )
            raise_at_line(source, statement.line, cause)


def _is_unknown_constant(occurs_atom: Atom, action_terms: set[str]) -> bool:
    """Whether the action of `occurs_atom` has no variables or arithmetic, and is not in `action_terms`."""
    term = occurs_atom.arguments[0]
    is_constant = all(node.ast_type in (ASTType.Function, ASTType.SymbolicTerm) for node in walk_ast(term))
    return is_constant and str(term) not in action_terms


def _reject_boundary_dependence(
    spans: list[RuleSpan], action_signatures: set[Signature], source: str
) -> None:
    """Reject a rule whose effect depends on whether a step is the first or the last.

    Each transition is solved with horizon 1, so its two steps are the first and the last.
    """
    absent_at_first, absent_at_last = _find_boundary_signatures(spans, action_signatures)
    for span in spans:
        if _depends_on_boundary(span, absent_at_first, absent_at_last):
            raise_at_line(source, span.rule.line, NOT_STATIONARY_MESSAGE)


def _find_boundary_signatures(
    spans: list[RuleSpan], action_signatures: set[Signature]
) -> tuple[set[Signature], set[Signature]]:
    """Return the atoms that may be absent at the first step, and at the last, only because of its position.

    Actions are absent at the last step. Absence propagates from bodies to heads, up to a fixed point.
    """
    absent_at_first: set[Signature] = set()
    absent_at_last = set(action_signatures)
    while True:
        previous_count = len(absent_at_first) + len(absent_at_last)
        for span in spans:
            derived = _select_signatures(span.head, is_next_step=False)
            read = {atom.signature for atom, _ in span.body}
            if span.has_two_steps or span.skips_last_step or read & absent_at_last:
                absent_at_last |= derived
            if not span.has_two_steps and (span.skips_first_step or read & absent_at_first):
                absent_at_first |= derived
        if len(absent_at_first) + len(absent_at_last) == previous_count:
            return absent_at_first, absent_at_last


def _depends_on_boundary(
    span: RuleSpan, absent_at_first: set[Signature], absent_at_last: set[Signature]
) -> bool:
    rule = span.rule
    read_at_step = _select_signatures(span.body, is_next_step=False)
    # Whether a positive body atom keeps the rule from applying at the last step.
    is_guarded = any(atom.is_positive and atom.signature in absent_at_last for atom, _ in span.body)

    if span.has_two_steps:
        read_at_next_step = _select_signatures(span.body, is_next_step=True)
        reads_absent_atom = bool(read_at_step & absent_at_first or read_at_next_step & absent_at_last)
        needs_next_step = any(atom.is_positive and is_next_step for atom, is_next_step in span.body)
        applies_past_horizon = rule.is_constraint and not (is_guarded or needs_next_step or rule.comparisons)
        return reads_absent_atom or applies_past_horizon

    skips_last_step = span.skips_last_step or is_guarded
    reads_absent_at_last = bool(read_at_step & absent_at_last)
    differs_at_first_step = span.skips_first_step or bool(read_at_step & absent_at_first)
    differs_at_last_step = skips_last_step or reads_absent_at_last
    needs_interior_step = differs_at_first_step and differs_at_last_step
    constrains_last_step = rule.is_constraint and reads_absent_at_last and not skips_last_step
    derives_never = any(atom.signature == NEVER for atom in rule.head)
    exempts_last_step = derives_never and span.skips_last_step and not is_guarded
    return needs_interior_step or constrains_last_step or exempts_last_step

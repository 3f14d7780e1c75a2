"""Reject statements that clingo accepts, but that would silently fail to apply a constraint."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Final

from clingo.ast import ASTType

from clew.asp.syntax import (
    Signature,
    Statement,
    collect_head_signatures,
    format_signature,
    make_signature,
    raise_at_line,
)

TRANSITION: Final = ("transition", 3)
RELATIONAL_CONSTRAINT_ADVICE: Final = (
    "To rule out a state, use forbidden(State), or avoid(X, Y) in rules that clew wrote"
)

_CONSTRAINT_SIGNATURES: Final = {
    ("forbidden", 1),
    ("forbidden", 2),
    ("never", 1),
    ("never", 2),
    ("avoid", 2),
    ("never_enter", 2),
}
_RESERVED_SIGNATURES: Final = _CONSTRAINT_SIGNATURES | {TRANSITION}
_MIN_NAME_SIMILARITY: Final = 0.8  # The difflib ratio of a five-letter name with two letters transposed.


def is_restriction(statement: Statement) -> bool:
    """Whether `statement` is an integrity constraint, or derives an atom that excludes states or actions."""
    return statement.is_constraint or any(atom.signature in _CONSTRAINT_SIGNATURES for atom in statement.head)


def reject_misspelled_atoms(
    statements: Sequence[Statement], output_signatures: Collection[Signature], source: str
) -> None:
    """Reject a derived atom that nothing reads, if its name equals or resembles a reserved or declared one.

    Args:
        output_signatures: The atoms that clew itself reads from an answer set.
        source: The name of the rules in error messages.
    """
    read = {*output_signatures, *(atom.signature for statement in statements for atom in statement.body)}
    known = {*_RESERVED_SIGNATURES, *output_signatures, *_collect_declarations(statements, ASTType.Defined)}
    known_names = sorted({name for name, _ in known})
    accepted = read | (_collect_declarations(statements, ASTType.ShowSignature) - known)

    for statement in statements:
        if statement.kind == ASTType.ShowTerm:
            _reject_shown_reserved_atom(statement, source)
        for signature in {atom.signature for atom in statement.head} - accepted:
            accepted.add(signature)
            intended_name = _find_intended_name(signature[0], known_names)
            if intended_name is None:
                continue
            suggestions = [
                format_signature(other) for other in sorted(known & read) if other[0] == intended_name
            ]
            if suggestions:
                advice = f"Did you mean {' or '.join(suggestions)}?"
            else:
                advice = f"These rules give {intended_name} no meaning."
            cause = (
                f"nothing reads {format_signature(signature)}, so it has no effect. {advice} "
                "If it is meant to be unused, rename it"
            )
            raise_at_line(source, statement.line, cause)


def reject_vacuous_constraints(
    statements: Sequence[Statement], input_signatures: Collection[Signature], source: str
) -> None:
    """Reject a constraint that can never apply, because its body requires an atom that nothing derives.

    Args:
        input_signatures: The atoms that clew itself derives.
        source: The name of the rules in error messages.
    """
    derived = {
        *input_signatures,
        *collect_head_signatures(statements),
        *_collect_declarations(statements, ASTType.Defined),
    }
    for statement in statements:
        if not statement.body or not is_restriction(statement):
            continue
        for atom in statement.body:
            if atom.is_positive and atom.signature not in derived:
                cause = (
                    f"{format_signature(atom.signature)} matches nothing, so this constraint has no effect"
                )
                if TRANSITION in derived:
                    cause += f". {RELATIONAL_CONSTRAINT_ADVICE}"
                raise_at_line(source, statement.line, cause)


def _reject_shown_reserved_atom(statement: Statement, source: str) -> None:
    term = statement.node.term
    if term.ast_type == ASTType.Function and (term.name, len(term.arguments)) in _RESERVED_SIGNATURES:
        raise_at_line(source, statement.line, f"#show only prints {term.name}(...). Derive it with a rule")


def _find_intended_name(name: str, known_names: Sequence[str]) -> str | None:
    """Return the known name that `name` resembles. A prefix, as in `-never` or `not_never`, is deliberate."""
    matches = get_close_matches(name.lower(), known_names, n=1, cutoff=_MIN_NAME_SIMILARITY)
    if not matches or name.startswith("-") or name.endswith(f"_{matches[0]}"):
        return None
    return matches[0]


def _collect_declarations(statements: Sequence[Statement], kind: ASTType) -> set[Signature]:
    """Return the signatures in the `#defined` or `#show` statements, as `kind` selects."""
    nodes = (statement.node for statement in statements if statement.kind == kind)
    return {make_signature(node.name, node.arity, is_negated=not node.positive) for node in nodes}

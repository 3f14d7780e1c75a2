"""Solve time-free rules, whose one answer set lists every `transition(State, Action, NextState)`."""

from collections.abc import Sequence
from typing import Final

from clingo import Symbol

from clew.asp.lint import (
    RELATIONAL_CONSTRAINT_ADVICE,
    TRANSITION,
    reject_misspelled_atoms,
    reject_vacuous_constraints,
)
from clew.asp.names import format_name
from clew.asp.program import Program
from clew.asp.protocol import SolverReply
from clew.asp.syntax import Statement, format_signature
from clew.errors import InputError

_OUTPUT_SIGNATURES: Final = (TRANSITION, ("forbidden", 1), ("forbidden", 2), ("never", 1), ("never", 2))


class _TermIndex(dict[Symbol, int]):
    """Numbers terms in order of first lookup. Terms with the same name share an index."""

    def __init__(self) -> None:
        self.name_indexes: dict[str, int] = {}

    def __missing__(self, term: Symbol) -> int:
        index = self.name_indexes.setdefault(format_name(term), len(self.name_indexes))
        self[term] = index
        return index


def solve_relational_rules(statements: Sequence[Statement], source: str) -> SolverReply:
    """Return the transitions and constraints in the answer set. `source` names the rules in errors."""
    reject_misspelled_atoms(statements, _OUTPUT_SIGNATURES, source)
    reject_vacuous_constraints(statements, (), source)
    show_directives = " ".join(f"#show {format_signature(signature)}." for signature in _OUTPUT_SIGNATURES)
    # With a constant key, a second answer set is an error.
    answer_sets = list(Program(statements, source).iter_answer_sets(show_directives, key=lambda _: None))
    if not answer_sets:
        raise InputError(f"{source}: the rules contradict each other. {RELATIONAL_CONSTRAINT_ADVICE}.")

    reply = SolverReply()
    state_index = _TermIndex()
    action_index = _TermIndex()
    _, transition_arity = TRANSITION
    for atom in answer_sets[0]:
        terms = atom.arguments
        if len(terms) == transition_arity:  # Faster than reading the name from clingo.
            reply.edges += state_index[terms[0]], action_index[terms[1]], state_index[terms[2]]
        else:
            constraints = reply.never if atom.name == "never" else reply.forbidden
            constraints.append([format_name(term) for term in terms])
    reply.states = list(state_index.name_indexes)
    reply.actions = list(action_index.name_indexes)
    return reply

"""Ground and solve with clingo, and convert its diagnostics to errors that name a line of the rules."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Final, NoReturn

import clingo
from clingo import MessageCode, Symbol, ast
from clingo.ast import ASTType

from clew.asp.lint import is_restriction
from clew.asp.syntax import Signature, Statement, make_signature, parse_diagnostic, raise_at_line
from clew.errors import InputError

type KeyFunction = Callable[[Sequence[Symbol]], Hashable]

_MAX_MESSAGE_COUNT: Final = 10_000


def get_signature(atom: Symbol) -> Signature:
    return make_signature(atom.name, len(atom.arguments), is_negated=atom.negative)


class Program:
    """The user's statements without their `#show` directives, so that clew controls what is shown."""

    def __init__(self, statements: Sequence[Statement], source: str) -> None:
        show_kinds = (ASTType.ShowSignature, ASTType.ShowTerm)
        self._statements = [statement for statement in statements if statement.kind not in show_kinds]
        self._source = source

    def iter_answer_sets(
        self, extra_rules: str, key: KeyFunction, horizon: int | None = None
    ) -> Iterator[Sequence[Symbol]]:
        """Yield the shown atoms of each optimal answer set.

        Args:
            extra_rules: Text to add to the program, including its `#show` directives.
            key: Maps shown atoms to a value that must be unique. A duplicate raises InputError.
            horizon: The value of the constant `n`, for timed rules.
        """
        keys = set()
        for model in self._iter_models(extra_rules, horizon):
            shown_atoms = model.symbols(shown=True)
            model_key = key(shown_atoms)
            if model_key in keys:
                self._raise_ambiguity_error(extra_rules, horizon, key, model_key)
            keys.add(model_key)
            yield shown_atoms

    def _iter_models(self, extra_rules: str, horizon: int | None) -> Iterator[clingo.Model]:
        """Yield the optimal models. Each is valid only until the generator resumes."""
        control = self._ground(extra_rules, horizon)  # The solve handle does not keep it alive.
        with control.solve(yield_=True) as models:
            yield from (model for model in models if model.optimality_proven or not model.cost)

    def _ground(self, extra_rules: str, horizon: int | None) -> clingo.Control:
        options = ["--models=0", "--opt-mode=optN", "--warn=no-atom-undefined"]
        if horizon is not None:
            options += ["--const", f"n={horizon}"]
        messages: list[tuple[MessageCode, str]] = []
        control = clingo.Control(
            options, logger=lambda *message: messages.append(message), message_limit=_MAX_MESSAGE_COUNT
        )
        try:
            with ast.ProgramBuilder(control) as builder:
                for statement in self._statements:
                    builder.add(statement.node)
            control.add(extra_rules)
            control.ground([("base", [])])
        except RuntimeError as error:
            first_error = next(
                (text for code, text in messages if code == MessageCode.RuntimeError), str(error)
            )
            line, cause = parse_diagnostic(first_error)
            location = f"{self._source}, line {line}" if line else self._source
            raise InputError(f"{location}: {cause}") from error
        self._reject_dropped_constraints(
            [text for code, text in messages if code == MessageCode.OperationUndefined]
        )
        return control

    def _reject_dropped_constraints(self, warnings: Sequence[str]) -> None:
        """clingo drops a rule whose arithmetic is undefined, with only one of these `warnings`."""
        for line, cause in dict(map(parse_diagnostic, warnings)).items():
            for statement in filter(is_restriction, self._statements):
                if line and statement.line <= line <= statement.node.location.end.line:
                    raise_at_line(self._source, line, f"{cause}, so clingo would drop this constraint")

    def _raise_ambiguity_error(
        self, extra_rules: str, horizon: int | None, key: KeyFunction, duplicate_key: Hashable
    ) -> NoReturn:
        """Solve again, and name an atom on which two answer sets with `duplicate_key` differ."""
        answer_sets = (
            set(model.symbols(atoms=True))
            for model in self._iter_models(extra_rules, horizon)
            if key(model.symbols(shown=True)) == duplicate_key
        )
        difference = next(answer_sets) ^ next(answer_sets)
        differing_atoms = {get_signature(atom): atom for atom in sorted(difference)}

        # Prefer a choice or an external, which causes the difference, to an atom that follows from it.
        candidates = []
        for statement in self._statements:
            for atom in statement.head:
                if atom.signature in differing_atoms:
                    is_choice = atom.is_nested or statement.kind == ASTType.External
                    candidates.append((not is_choice, statement.line, differing_atoms[atom.signature]))
        _, line, open_atom = min(candidates, default=(True, 1, "an atom"))

        expected = "one answer set" if horizon is None else "one answer set for each state and action"
        cause = f"{open_atom} is left open. The rules must have {expected}, but have several"
        raise_at_line(self._source, line, cause)

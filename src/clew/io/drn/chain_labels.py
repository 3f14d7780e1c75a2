"""Name the labels and rewards of an exported chain so that Storm's properties can refer to them."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.envs.property_syntax import Property, evaluate_formula

_OPERATOR_WORDS: Final = {
    "!=": "ne",
    "<=": "le",
    ">=": "ge",
    "=": "eq",
    "<": "lt",
    ">": "gt",
    "&": "and",
    "|": "or",
    "!": "not",
}
_OPERATOR: Final = re.compile("|".join(map(re.escape, _OPERATOR_WORDS)))
_MAX_IDENTIFIER_LENGTH: Final = 60  # Of a generated identifier.
_MAX_ROOT_CANDIDATE_COUNT: Final = 4096


@dataclass(frozen=True)
class _FormulaText:
    """The text of a state formula, which `evaluate_formula` can combine."""

    text: str

    def __invert__(self) -> _FormulaText:
        return _FormulaText(f"(!{self.text})")

    def __and__(self, other: _FormulaText) -> _FormulaText:
        return _FormulaText(f"({self.text} & {other.text})")

    def __or__(self, other: _FormulaText) -> _FormulaText:
        return _FormulaText(f"({self.text} | {other.text})")


def assign_identifiers(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Map each of `names` to a distinct identifier that is not `reserved`: to itself, if possible."""
    identifiers = {name: name for name in names}
    used = {name for name in identifiers if name.isascii() and name.isidentifier()} | set(reserved)
    for name in identifiers:
        if name in used and name not in reserved:
            continue
        words = re.findall(
            r"[A-Za-z0-9]+", _OPERATOR.sub(lambda match: f" {_OPERATOR_WORDS[match[0]]} ", name)
        )
        stem = "_".join(words)[:_MAX_IDENTIFIER_LENGTH] or "unnamed"
        if name in reserved or not stem[:1].isalpha():
            stem = f"model_{stem}"
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        identifiers[name] = next(candidate for candidate in candidates if candidate not in used)
        used.add(identifiers[name])
    return identifiers


def find_undecided_labels(specification: Property, labels: Collection[str]) -> set[str] | None:
    """Return the set nearest to `labels` that leaves `specification` undecided, or None if none is found."""
    names = [atom.strip('"') for atom in specification.list_atoms()]
    changes = (change for size in range(len(names) + 1) for change in itertools.combinations(names, size))
    for change in itertools.islice(changes, _MAX_ROOT_CANDIDATE_COUNT):
        candidate = set(labels).symmetric_difference(change)
        is_safe = _is_satisfied(specification.safe_formula, candidate)
        if is_safe and not _is_satisfied(specification.goal_formula, candidate):
            return candidate
    return None


def format_chain_property(
    specification: Property, identifiers: Mapping[str, str], reward_identifier: str, skips_first_state: bool
) -> str:
    """Return the property whose value in the chain is that of `specification`.

    Args:
        identifiers: The chain's name for each label.
        reward_identifier: The chain's name for the property's reward model, or "" if it has none.
        skips_first_state: Whether the path formula applies from the second state.
    """

    def format_atom(atom: str) -> _FormulaText:
        return _FormulaText(atom if atom in ("true", "false") else f'"{identifiers[atom.strip('"')]}"')

    safe = evaluate_formula(specification.safe_formula, format_atom).text
    goal = evaluate_formula(specification.goal_formula, format_atom).text
    path = f"F {goal}" if safe == "true" else f"{safe} U {goal}"
    if specification.has_rewards:
        return f'R{{"{reward_identifier}"}}=? [{path}]' if reward_identifier else f"R=? [{path}]"
    return f"P=? [X ({path})]" if skips_first_state else f"P=? [{path}]"


def _is_satisfied(formula: str, labels: Collection[str]) -> bool:
    def evaluate_atom(atom: str) -> np.bool:
        return np.bool(atom == "true" or (atom != "false" and atom.strip('"') in labels))

    return bool(evaluate_formula(formula, evaluate_atom))

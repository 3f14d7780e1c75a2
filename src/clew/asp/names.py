"""Convert between ASP terms and the names of a world's states and actions."""

from collections.abc import Iterable, Iterator

import clingo
from clingo import Symbol, SymbolType


def format_name(*terms: Symbol) -> str:
    """Join `terms` with commas. Flatten tuples, unquote strings, and put `door(3)` last, as `door3`."""
    door_numbers: list[int] = []
    parts = list(_flatten_terms(terms, door_numbers))
    return ",".join(parts + [f"door{number}" for number in sorted(door_numbers)])


def parse_name(name: str) -> Symbol:
    """Return `name` as a term if clingo prints that term as `name`, and otherwise as a quoted string."""
    if not name.isascii():
        return clingo.String(name)
    try:
        term = clingo.parse_term(name, logger=lambda *_: None)
    except RuntimeError:
        return clingo.String(name)
    return term if str(term) == name else clingo.String(name)


def _flatten_terms(terms: Iterable[Symbol], door_numbers: list[int]) -> Iterator[str]:
    """Yield the text of each term except `door(N)`, whose N is appended to `door_numbers`."""
    for term in terms:
        kind = term.type
        if kind == SymbolType.Number:
            yield str(term.number)
        elif kind == SymbolType.String:
            yield term.string
        elif kind == SymbolType.Function and not term.name and term.positive:  # A tuple.
            yield from _flatten_terms(term.arguments, door_numbers)
        elif term.match("door", 1) and term.arguments[0].type == SymbolType.Number:
            door_numbers.append(term.arguments[0].number)
        else:
            yield str(term)

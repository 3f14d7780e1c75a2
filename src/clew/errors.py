"""Exceptions and warnings, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Input that clew cannot use. The message names the cause; the command line exits with status 2."""


class NoFreeCellError(InputError):
    """A map that parses, but has no free cell."""


class PoorControllerWarning(UserWarning):
    """An exported controller never arrives, is no better than random actions, or is not recommended."""


class Interrupted(KeyboardInterrupt):
    """Raised after Ctrl-C. `result` holds the work that was completed."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`. `kind` says what it should name."""
    choices = list(valid_names)
    hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, choices, n=1))
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {format_list(choices, 30) or 'none'}.")


def format_list(names: Iterable[object], max_count: int = 6, separator: str = ", ") -> str:
    """Join the first `max_count` of `names`, and give the number of the others."""
    items = [str(name) for name in names]
    return separator.join(items[:max_count]) + (
        f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    )

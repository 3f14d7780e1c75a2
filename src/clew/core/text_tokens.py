"""The tokens of a controller's text: words, quoted strings, values and ranges of array elements."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Final

from clew.core.features import FeatureValue
from clew.errors import InputError

TEXT_HEADER: Final = "clew controller text"
TEXT_VERSION: Final = 1

_KEYWORDS: Final = frozenset(
    {"if", "elif", "else", "on", "use", "not", "and", "or", "in", "any", "at", "true", "false", "absent"}
)
_CONSTANTS: Final[dict[str, FeatureValue]] = {"true": True, "false": False, "absent": None}
_WORD: Final = re.compile(r"(?:[\w.\[\]+]|-(?=[\w.]))+")
_STRING: Final = r'"(?:[^"\\]|\\.)*"'
_TOKEN: Final = re.compile(rf"{_STRING}|#.*|->|[<>=!]=|{_WORD.pattern}|\S")
_INTEGER: Final = re.compile(r"[+-]?[0-9]+")
_NUMBER: Final = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_INDEX: Final = re.compile(r"\[(0|[1-9][0-9]*)\]")
_INDEX_RANGE: Final = re.compile(r"\[([0-9]+)\.\.([0-9]+)\]")
_MAX_RANGE_SIZE: Final = 1_000_000


def quote_json(value: object) -> str:
    """Format `value` as JSON on one line, in which only unprintable characters are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    )


def format_name(name: str) -> str:
    """Return `name`, in quotes unless it is one word that has no meaning in the grammar."""
    is_bare = _WORD.fullmatch(name) and name not in _KEYWORDS and ".." not in name
    return name if is_bare else quote_json(name)


def format_literal(value: FeatureValue) -> str:
    """Format a feature's value. A string that looks like a number is quoted."""
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        return format_name(value)
    return "absent" if value is None else quote_json(value)


def format_name_range(names: Sequence[str]) -> str | None:
    """Return a word such as `wear[0..2]` that stands for exactly `names`, or None if there is none."""
    first_parts = _INDEX.split(names[0])
    last_parts = _INDEX.split(names[-1])
    if len(names) < 2 or first_parts[::2] != last_parts[::2] or format_name(names[0]) != names[0]:
        return None
    index_pairs = zip(first_parts[1::2], last_parts[1::2], strict=True)
    bounds = [(int(first), int(last)) for first, last in index_pairs]
    if math.prod(max(last - first + 1, 0) for first, last in bounds) != len(names):
        return None
    subscripts = (f"[{first}]" if first == last else f"[{first}..{last}]" for first, last in bounds)
    word = _INDEX.sub(lambda _: next(subscripts), names[0])
    return word if _expand_name_range(word) == list(names) else None


def _expand_name_range(word: str) -> list[str]:
    parts = _INDEX_RANGE.split(word)
    ranges = [range(int(first), int(last) + 1) for first, last in zip(parts[1::3], parts[2::3], strict=True)]
    if not 0 < math.prod(max(indexes.stop - indexes.start, 0) for indexes in ranges) <= _MAX_RANGE_SIZE:
        raise InputError(f"The range {word} must have from 1 to {_MAX_RANGE_SIZE:,} elements.")
    template = "[{}]".join(parts[::3])
    return [template.format(*indexes) for indexes in itertools.product(*ranges)]


class TokenReader:
    """Reads the tokens of one line from left to right. Errors are InputError, without the line number."""

    def __init__(self, line: str) -> None:
        self.tokens = [token for token in _TOKEN.findall(line) if not token.startswith("#")]
        self.index = 0

    def peek(self) -> str:
        """Return the next token, or "" at the end of the line."""
        return self.tokens[self.index] if self.index < len(self.tokens) else ""

    def accept(self, *options: str) -> str | None:
        """Consume and return the next token if it is one of `options`."""
        token = self.peek()
        if token not in options:
            return None
        self.index += 1
        return token

    def expect(self, *options: str) -> str:
        """Consume and return the next token, which must be one of `options`."""
        token = self.accept(*options)
        if token is None:
            raise self.make_error(" or ".join(f"`{option}`" for option in options))
        return token

    def expect_end(self) -> None:
        if self.peek():
            raise self.make_error("the end of the line")

    def make_error(self, expected: str) -> InputError:
        token = self.peek()
        if token == '"':
            return InputError("A string has no closing quote.")
        return InputError(
            f"Expected {expected}, but found {f'`{token:.60}`' if token else 'the end of the line'}."
        )

    def read_name(self, description: str) -> str:
        """Consume a word or a quoted string. `description` says what it should be, as in "an action"."""
        token = self.peek()
        if token.startswith('"') and len(token) > 1:
            try:
                name: str = json.loads(token)
            except json.JSONDecodeError as error:
                raise InputError(f"The string {token:.60} is not valid JSON: {error.msg}.") from error
        elif _WORD.fullmatch(token) and token not in _KEYWORDS:
            name = token
        else:
            raise self.make_error(description)
        self.index += 1
        return name

    def read_feature_names(self) -> list[str]:
        """Consume a feature's name, or a range such as `wear[0..2]`."""
        is_quoted = self.peek().startswith('"')
        name = self.read_name("a feature")
        return [name] if is_quoted else _expand_name_range(name)

    def read_value(self) -> FeatureValue:
        if constant := self.accept(*_CONSTANTS):
            return _CONSTANTS[constant]
        return self.read_number() if _NUMBER.fullmatch(self.peek()) else self.read_name("a value")

    def read_number(self) -> int | float:
        token = self.peek()
        if not _NUMBER.fullmatch(token):
            raise self.make_error("a number")
        self.index += 1
        return int(token) if _INTEGER.fullmatch(token) else float(token)

    def read_list[T](self, read_item: Callable[[], T]) -> list[T]:
        """Consume one or more items that are separated by commas."""
        items = [read_item()]
        while self.accept(","):
            items.append(read_item())
        return items

    def read_parenthesized_list[T](self, read_item: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = self.read_list(read_item)
        self.expect(")")
        return items

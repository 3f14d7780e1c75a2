"""Split a `.POMDP` file into statements. The file is a stream of tokens, so line breaks have no meaning."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Final, NamedTuple, NoReturn

from clew.errors import InputError

TABLE_KEYWORDS: Final = frozenset(["T", "O", "R"])  # Only these are followed by indexes.
_TWO_WORD_KEYWORDS: Final = (["start", "include"], ["start", "exclude"])
_KEYWORDS: Final = TABLE_KEYWORDS | {
    "discount",
    "values",
    "states",
    "actions",
    "observations",
    "start",
    "start include",
    "start exclude",
}
_MAX_MAGNITUDE: Final = 1e100
_MAX_PROBABILITY: Final = 1.0001  # Allows for rounding in the file.
_NUMBER: Final = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
# The last index and the first value need no space between them, as in `*0.5` or `3-1`.
_WILDCARD_THEN_VALUE: Final = re.compile(r"(\*)(.+)")
_INDEX_THEN_VALUE: Final = re.compile(r"(\*|\d+(?=[-+]))(.+)")


class Statement(NamedTuple):
    """A statement such as `T: listen : left 0.5 0.5`."""

    keyword: str
    position: int  # The index of its first token in the file.
    indexes: list[str]  # The names, numbers or wildcards that follow its colons.
    data: list[str]  # Its remaining tokens.


class Tokenizer:
    """The tokens of one file, and errors that give a token's line number.

    Args:
        text: The file's content.
        source_name: The file's name in error messages.
    """

    def __init__(self, text: str, source_name: str) -> None:
        self.source_name = source_name
        self._text = re.sub(r"#[^\r\n]*", "", text).replace(":", " : ")

    def iterate_statements(self) -> Iterator[Statement]:
        """Yield the file's statements in order."""
        tokens = self._text.split()
        if not tokens:
            raise InputError(f"{self.source_name}: the file is empty.")
        # A keyword is a word that precedes a colon and does not follow one.
        keyword_colons = [
            position
            for position, token in enumerate(tokens)
            if token == ":" and (position < 2 or tokens[position - 2] != ":")
        ]
        starts = [
            colon - 2 if tokens[colon - 2 : colon] in _TWO_WORD_KEYWORDS else colon - 1
            for colon in keyword_colons
        ]
        if starts[:1] != [0]:
            self.raise_error(
                0, f"expected a keyword and a colon, such as `discount:`, but found {tokens[0][:30]!r}"
            )
        for start, colon, end in zip(starts, keyword_colons, [*starts[1:], len(tokens)], strict=True):
            keyword = " ".join(tokens[start:colon])
            if keyword not in _KEYWORDS:
                self.raise_error(start, f"unknown keyword {keyword[:30]!r}")
            if keyword not in TABLE_KEYWORDS:
                yield Statement(keyword, start, [], tokens[colon + 1 : end])
                continue
            indexes_end = colon
            while indexes_end + 1 < end and tokens[indexes_end] == ":":
                indexes_end += 2
            indexes = tokens[colon + 1 : indexes_end : 2]
            data = tokens[max(indexes_end, colon + 1) : end]
            joined_pattern = _WILDCARD_THEN_VALUE if data else _INDEX_THEN_VALUE
            if indexes and (match := joined_pattern.fullmatch(indexes[-1])):
                indexes[-1] = match[1]
                data.insert(0, match[2])
            yield Statement(keyword, start, indexes, data)

    def parse_numbers(self, statement: Statement, count: int, are_probabilities: bool = False) -> list[float]:
        """Return the data of `statement`, which must be `count` finite numbers, or probabilities."""
        try:
            values = _parse_floats(statement.data)
        except ValueError as error:
            quoted_token = str(error).partition(": ")[2]
            self.raise_statement_error(statement, f"expected a number, but found {quoted_token[:30]}")
        if len(values) != count:
            self.raise_statement_error(statement, f"expected {count:,} numbers, but found {len(values):,}")
        if not all(map(math.isfinite, values)) or max(map(abs, values)) > _MAX_MAGNITUDE:
            self.raise_statement_error(statement, "a number is infinite, too large or not a number")
        if are_probabilities and not 0 <= min(values) <= max(values) <= _MAX_PROBABILITY:
            self.raise_statement_error(statement, "a probability is not between 0 and 1")
        return values

    def validate_names(self, statement: Statement) -> None:
        """Reject a name in the data of `statement` that is a number, or a keyword that lacks its colon."""
        names = statement.data
        for index, name in enumerate(names):
            position = statement.position + 2 + index  # The names follow the keyword and its colon.
            if name in _KEYWORDS and 0 < index < len(names) - 1:
                # A keyword would be the first token on its line, but not the only one.
                begins_line = position in self._line_ends and position + 1 not in self._line_ends
                if begins_line or (name == "start" and names[index + 1] in ("uniform", "include", "exclude")):
                    self.raise_error(position, f"expected a colon after `{name}`")
            if name != str(index) and _NUMBER.fullmatch(name):
                self.raise_error(
                    position, f"the name {name[:30]} is a number, which would be confused with an index"
                )

    def raise_error(self, position: int, message: str) -> NoReturn:
        """Raise an `InputError` for the line that contains the token at `position`."""
        line_number = bisect.bisect(self._line_ends, position) + 1
        raise InputError(f"{self.source_name}, line {line_number}: {message}.")

    def raise_statement_error(self, statement: Statement, message: str) -> NoReturn:
        """Raise an `InputError` that gives the line and the keyword of `statement`."""
        self.raise_error(statement.position, f"{statement.keyword}: {message}")

    @cached_property
    def _line_ends(self) -> list[int]:
        """The cumulative token count at the end of each line."""
        return list(itertools.accumulate(len(line.split()) for line in self._text.split("\n")))


def _parse_floats(tokens: list[str]) -> list[float]:
    try:
        return list(map(float, tokens))
    except ValueError:
        # In pomdp-solve a sign is a token of its own, whatever spaces surround it.
        return list(map(float, re.sub(r"(?<![eE])([-+])\s*", r" \1", " ".join(tokens)).split()))

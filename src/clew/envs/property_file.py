"""PRISM's property files: declarations and properties, of which `--property` selects one."""

import os
import re
from pathlib import Path
from typing import Any, Final, NamedTuple, Self

from clew.errors import InputError, format_list
from clew.files import read_text

_DECLARATION: Final = re.compile(r"\s*(const|formula|label)\b")
_PROPERTY_NAME: Final = re.compile(r'"([^"]*)"\s*:')
_SELECTOR: Final = re.compile(r'\w+|"\w+"')
_MAX_LISTED_COUNT: Final = 30  # In an error message.


class PropertyFile(NamedTuple):
    """The statements of a property file, each on one line and without its semicolon."""

    declarations: tuple[str, ...]  # Each begins with `const`, `formula` or `label`.
    properties: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        statements = _split_statements(re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL))
        return cls(
            declarations=tuple(filter(_DECLARATION.match, statements)),
            properties=tuple(statement for statement in statements if not _DECLARATION.match(statement)),
        )

    @property
    def text(self) -> str:
        return "; ".join([*self.declarations, *self.properties])

    def select(self, selector: str, source_name: str) -> PropertyFile:
        """Return the declarations, and the one property whose name or number from 1 is `selector`."""
        selector = selector.strip('"')
        for number, text in enumerate(self.properties, 1):
            name = _PROPERTY_NAME.match(text)
            if selector in (str(number), name and name[1]):
                return self._replace(properties=(text,))
        raise InputError(f"{source_name} has no property {selector!r}. It has {self.format_choices()}.")

    def format_choices(self) -> str:
        entries = (f"({number}) {text[:200]}" for number, text in enumerate(self.properties, 1))
        return format_list(entries, _MAX_LISTED_COUNT, "; ") or "none"


def is_property_selector(value: Any) -> bool:
    """Return whether `value` has the form of a property's name or number."""
    return _SELECTOR.fullmatch(str(value)) is not None


def read_property_option(value: Any) -> str:
    """Convert a value of `--property` to text that needs no file, since a controller's file stores it.

    `value` is the text of a property file, its path, `PATH:SELECTOR`, or a selector. A selector is returned
    unchanged, for the reader of the model to resolve.
    """
    text = str(value)
    path, _, selector = text.rpartition(":")
    is_file = os.path.isfile(text)  # noqa: PTH113 (it accepts a name of any length)
    if is_property_selector(text) and not is_file:
        return text
    if is_property_selector(selector) and not is_file and os.path.isfile(path):  # noqa: PTH113
        return PropertyFile.parse(read_text(Path(path))).select(selector, path).text
    is_inline = re.search(r"[][?\"]", text) and not is_file
    file = PropertyFile.parse(text if is_inline else read_text(Path(text)))
    if not file.properties:
        raise InputError(f"{text[:200]} has 0 properties.")
    return file.text


def _split_statements(text: str) -> list[str]:
    """Split at semicolons. A property needs none if its brackets are closed at the end of a line."""
    statements = []
    start = 0
    depth = 0
    has_bracket = False
    for token in re.finditer(r"[][();\n]", text):
        if token[0] in "[(":
            depth += 1
        elif token[0] in "])":
            depth -= 1
            has_bracket |= token[0] == "]"
        elif token[0] == ";" or (has_bracket and depth <= 0):
            statements.append(text[start : token.start()])
            start = token.end()
            depth = 0
            has_bracket = False
    statements.append(text[start:])
    return [" ".join(statement.split()) for statement in statements if statement.strip()]

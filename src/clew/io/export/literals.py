"""Turn users' text into string literals, comments and identifiers that cannot change a program's meaning."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Final

from clew.core.text_tokens import format_name

_C_UNESCAPED_BYTE: Final = re.compile(rb"[\w ,.#()\[\]{}:+=%-]")
_DOT_ESCAPES: Final = str.maketrans(
    {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\l", "\r": " ", "\0": " "}
)
# The keywords of C and C++, and the lowercase macros of common compilers and headers.
C_RESERVED_WORDS: Final = frozenset(
    re.findall(
        r"\w+",
        """
        alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
        char32_t class co_await co_return co_yield compl complex concept const const_cast consteval
        constexpr constinit continue decltype default delete do double dynamic_cast else enum errno explicit
        export extern false float for friend goto i386 if inline int linux long mutable namespace new
        noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
        reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
        stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename
        typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq
        """,
    )
)


def quote_python_string(text: str) -> str:
    literal = repr(text)
    return literal if '"' in text or "'" in text else f'"{literal[1:-1]}"'


def quote_c_string(text: str) -> str:
    escaped = "".join(
        chr(byte) if _C_UNESCAPED_BYTE.match(bytes([byte])) else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{escaped}"'


def quote_dot_string(text: str) -> str:
    return f'"{text.translate(_DOT_ESCAPES)}"'


def format_comment_name(name: str) -> str:
    """Return `name` on one line, with no comment delimiter or trigraph of C."""
    return re.sub(r"(?<=/)\*|\*(?=/)|\?(?=\?)", lambda match: f"\\u{ord(match[0]):04x}", format_name(name))


def make_action_identifiers(names: Iterable[str]) -> list[str]:
    """Convert `names` to uppercase identifiers. If any two collide, prefix each with its index."""
    identifiers = [re.sub(r"[^A-Z0-9]", "_", name.upper()) for name in names]
    if len(set(identifiers)) == len(identifiers):
        return identifiers
    return [f"{index}_{identifier}" for index, identifier in enumerate(identifiers)]


class IdentifierScope:
    """Makes ASCII identifiers that differ from each other, and from `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._used = set(reserved)

    def add_variable(self, text: str) -> str:
        """Return a new lowercase identifier that resembles `text`."""
        return self._add_unique(_sanitize(text).lower())

    def add_constant(self, text: str) -> str:
        """Return a new uppercase identifier that resembles `text`."""
        return self._add_unique(_sanitize(text).upper())

    def _add_unique(self, stem: str) -> str:
        identifier = stem
        suffix = 1
        while identifier in self._used:
            suffix += 1
            identifier = f"{stem}_{suffix}"
        self._used.add(identifier)
        return identifier


def _sanitize(text: str) -> str:
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
    )
    words = re.findall("[A-Za-z0-9]+", unaccented)
    return "_".join(words if words and words[0][0].isalpha() else ["feature", *words])

"""The escaping with which a name in a CSV log survives a spreadsheet or pandas.

In version 1 of the format, only a formula has an apostrophe in front. In version 2, which a file declares in
VERSION_COLUMN, so has every name that might be read as a number, a date, a boolean or a missing value.
"""

import re
from typing import Final

VERSION_COLUMN: Final = "clew_log_version"
FORMAT_VERSION: Final = 2
# How R, pandas, NumPy, spreadsheets and databases write a missing value.
MISSING_MARKERS: Final = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL"])

_PLAIN_NAME: Final = re.compile(r"0|-?[1-9][0-9]{0,10}|[^\W\d](.*\S)?|[\[{].*[\]}]|\([^\W\d].*\)")
_CONVERTED_WORD: Final = re.compile(
    r"(?i)true|false|na|n/a|nan|nat|null|none|inf|infinity"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d\W]*"
)
_ESCAPED_FORMULA: Final = re.compile(r"'\s*[=+@-]")


def escape_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and not _CONVERTED_WORD.fullmatch(name) else f"'{name}"


def unescape_name(text: str, version: int) -> str:
    """Return the name in a cell of a CSV file. Spaces around it are dropped, unless it is escaped."""
    if version > 1 and text.lstrip().startswith("'"):
        return text.lstrip()[1:]
    text = text.strip()
    return text[1:] if _ESCAPED_FORMULA.match(text) else text

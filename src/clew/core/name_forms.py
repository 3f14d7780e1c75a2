"""Infer what a table's observation names look like, to tell an unlisted observation from a malformed one.

A form is a name in which each value is replaced by a placeholder, as in `(%d, %d)` or `x=%d,open=%b`.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Final

from clew.core.features import EMPTY_RECORD_NAME, FeatureValue, format_value, parse_record
from clew.errors import InputError

# The names under which worlds emit no observation: before the first step of a `.POMDP` file, and in code.
NULL_NAMES: Final = ("(start)", EMPTY_RECORD_NAME)

_PLACEHOLDER_PATTERNS: Final = {
    "1": "[01]",  # One wall bit.
    "n": "[#.G]",  # One neighboring cell.
    "c": ".",  # One character. It stands for a literal percent sign.
    "d": "(?:0|-?[1-9][0-9]*)",
    "f": "[-+.0-9e]+",
    "b": "(?:true|false)",
    "B": "(?:True|False)",
    "w": r"[\w.\[\]]+",  # A category without quotes.
    "s": ".*?",
}
_POSITION_FORMS: Final = ("%d,%d", "%d,%d,%s")
_LITERAL_TOKEN: Final = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(?P<colon>:)?"""
    r"|(?P<number>(?<![\w.])-?[0-9]+(?P<fraction>\.[0-9]*)?(?P<exponent>e[-+]?[0-9]+)?)"
    r"|true|false|True|False"
)
_NUMPY_SCALAR: Final = re.compile(r"np\.\w+\(([^()]*)\)")
_NUMPY_ARRAY: Final = re.compile(r"\[[][\s0-9.e+-]*\]")
_NUMPY_SEPARATOR: Final = re.compile(r"(?<=[]0-9.])\s+(?=[\[0-9-])")


def infer_sensor_forms(names: Sequence[str], sensor: object) -> tuple[str, ...]:
    """Return the forms of a grid's sensor, or none if `names` are not its readings.

    `sensor` is the world option, or None if it is unknown.
    """
    if names and len(set(map(len, names))) == 1 and len(names[0]) > 1:
        symbols = set("".join(names))
        if symbols <= set("01") and (sensor == "walls" or any(name.startswith("0") for name in names)):
            return ("%1" * len(names[0]),)
        if symbols <= set("#.G"):
            return ("%n" * len(names[0]),)
    is_position = sensor == "position" and all(map(compile_forms(_POSITION_FORMS).fullmatch, names))
    return _POSITION_FORMS if is_position else ()


def infer_name_forms(names: Iterable[str], sensor: object = None) -> tuple[str, ...]:
    """Return the forms of `names`, apart from `NULL_NAMES`. Return none if any text could be a name."""
    names = [name for name in names if name not in NULL_NAMES]
    if forms := infer_sensor_forms(names, sensor):
        return forms
    if records := parse_record_names(names):
        return _merge_number_forms(
            ",".join(map(_infer_assignment_form, record.items())) for record in records
        )
    if all(parse_literal_name(name) is not None for name in names):
        return infer_literal_forms(names)
    return ()


def infer_literal_forms(names: Iterable[str]) -> tuple[str, ...]:
    """Return the forms of `names`, which are JSON or Python literals."""
    return _merge_number_forms(_LITERAL_TOKEN.sub(_replace_token, name.replace("%", "%c")) for name in names)


def compile_forms(forms: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern whose `fullmatch` accepts the names that have one of `forms`."""
    pattern = "|".join(map(re.escape, forms))
    return re.compile(re.sub("%(.)", lambda match: _PLACEHOLDER_PATTERNS[match[1]], pattern), re.DOTALL)


def parse_record_names(names: Iterable[str]) -> list[dict[str, FeatureValue]]:
    """Return the record of each name, such as `x=1,open=true`. Return none unless all are records."""
    try:
        records = [parse_record(name) for name in names]
    except InputError:
        return []
    return records if any(records) else []


def parse_literal_name(name: str) -> Any:
    """Return the value that JSON, Python or NumPy prints as `name`, or None if there is none."""
    try:
        return json.loads(name)
    except ValueError, RecursionError:
        text = _NUMPY_SEPARATOR.sub(",", name) if _NUMPY_ARRAY.fullmatch(name) else name
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text))
        return json.loads(json.dumps(value))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None


def _replace_token(match: re.Match[str]) -> str:
    if match["string"]:  # A dict's key is part of the form.
        return match[0] if match["colon"] else f"{match[0][0]}%s{match[0][0]}"
    if match["number"]:
        return "%f" if match["fraction"] or match["exponent"] else "%d"
    return "%b" if match[0].islower() else "%B"


def _infer_assignment_form(assignment: tuple[str, FeatureValue]) -> str:
    name, value = assignment
    text = format_value(value)
    is_bare_category = isinstance(value, str) and text == value
    value_form = "%w" if is_bare_category else _LITERAL_TOKEN.sub(_replace_token, text)
    return f"{format_value(name).replace('%', '%c')}={value_form}"


def _merge_number_forms(forms: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `forms`. If any has a real number, every number may be one."""
    distinct_forms = set(forms)
    if any("%f" in form for form in distinct_forms):
        distinct_forms = {form.replace("%d", "%f") for form in distinct_forms}
    return tuple(sorted(distinct_forms))

"""Parse the values of `KEY=VALUE` options that are passed to the user's code."""

import ast
import contextlib
import json
from typing import Any


def parse_literal(value: Any) -> Any:
    """Parse text that is a JSON or Python literal, as in `--env is_slippery=False`. Keep any other value."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(value)
    return value

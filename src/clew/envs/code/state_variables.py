"""Describe a code model's state as a record of named variables."""

import dataclasses
from collections.abc import Iterator
from enum import Enum
from typing import Any, Final

import numpy as np

from clew.core.features import FeatureValue

_ROOT_NAME: Final = "state"
_MAX_EXACT_INTEGER: Final = 2**53


def flatten_state(state: object) -> dict[str, FeatureValue]:
    """Return the scalars in `state`, named as in `wear`, `pump.wear`, `wear[0]`, `state[0]` or `state`."""
    fields = _list_fields(state) or [(_ROOT_NAME, state)]
    return dict(variable for name, value in fields for variable in _iter_variables(name, value))


def _iter_variables(name: str, value: Any) -> Iterator[tuple[str, FeatureValue]]:
    if type(value) in (bool, str, float):
        yield name, value
    elif fields := _list_fields(value):
        for field_name, field_value in fields:
            yield from _iter_variables(f"{name}.{field_name}", field_value)
    elif isinstance(value, tuple):
        for index, element in enumerate(value):
            yield from _iter_variables(f"{name}[{index}]", element)
    else:
        yield name, _convert_scalar(value)


def _list_fields(value: Any) -> list[tuple[str, object]]:
    """Return the fields of a dataclass or a named tuple, and none for any other value."""
    if isinstance(value, tuple):
        return list(zip(getattr(value, "_fields", ()), value, strict=False))
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def _convert_scalar(value: Any) -> FeatureValue:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, frozenset):  # Its own order differs between processes.
        return "{" + ", ".join(sorted(str(_convert_scalar(element)) for element in value)) + "}"
    is_exact_integer = isinstance(value, int) and abs(value) <= _MAX_EXACT_INTEGER
    return value if value is None or is_exact_integer or isinstance(value, float | str) else repr(value)

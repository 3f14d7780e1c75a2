"""Mutable scalars that kernels read and write by name, stored as NumPy records."""

import functools
from typing import Annotated, Any, Self, cast, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from clew.settings import resolve_alias

_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, np.uint64: np.uint64, np.uint32: np.uint32}


class Record:
    """A subclass declares numeric fields by annotation. `create` returns a NumPy record with those fields."""

    @classmethod
    def create(cls, **values: Any) -> Self:
        """Fields that `values` omits are zero."""
        record = allocate_records(cls, 1)[0]
        for name, value in values.items():
            record[name] = value
        return cast(Self, record)


def allocate_records(record_class: type[Record], count: int) -> NDArray[Any]:
    """Return a zeroed structured array of shape (count,), with the fields of `record_class`."""
    return np.zeros(count, _build_dtype(cast(Any, record_class)))


def to_record[T](config: T) -> T:
    """Copy the numeric fields of a dataclass or `Settings` into a record, so that kernels can read them."""
    dtype = _build_dtype(cast(Any, type(config)))
    values = tuple(getattr(config, name) for name in dtype.names or ())
    return cast(T, np.array([values], dtype)[0])


@functools.cache
def _build_dtype(cls: type) -> np.dtype[Any]:
    field_types = {name: _strip_annotation(hint) for name, hint in get_type_hints(cls).items()}
    fields = [(name, _DTYPES[hint]) for name, hint in field_types.items() if hint in _DTYPES]
    for name, _ in fields:
        if hasattr(np.record, name):
            raise TypeError(f"{cls.__name__}.{name} is hidden by the attribute numpy.record.{name}.")
    return np.dtype((np.record, np.dtype(fields, align=True)))


def _strip_annotation(annotation: Any) -> Any:
    """Return the type under any `type` aliases and `Annotated` metadata."""
    annotation = resolve_alias(annotation)
    return _strip_annotation(annotation.__origin__) if get_origin(annotation) is Annotated else annotation

"""Build a log's observations: names from one column, or records from its feature columns."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np

from clew.array_types import IntArray
from clew.core.features import Feature, FeatureKind, FeatureTable, format_record
from clew.core.gym_names import flatten_observation, parse_observation_name
from clew.core.lazy import LazySequence
from clew.errors import InputError
from clew.io.logs.escaping import MISSING_MARKERS
from clew.io.logs.table import Column, LogTable

MISSING: Final = -1
# An observation column that holds real numbers is a set of names unless it has more values than this.
_MAX_REAL_NAME_COUNT: Final = 32


class LoggedObservations(NamedTuple):
    names: Sequence[str]
    features: FeatureTable | None  # A row for each name.
    current: IntArray  # For each step, an index into `names`.
    following: IntArray  # The same for its next observation, or MISSING.


def index_names(names: Iterable[str | None]) -> dict[str, int]:
    """Number `names` by length and then alphabetically, which sorts unsigned integers by value."""
    distinct_names = {name for name in names if name is not None}
    return {
        name: index for index, name in enumerate(sorted(distinct_names, key=lambda name: (len(name), name)))
    }


def encode_names(table: LogTable, column: Column, index_by_name: dict[str, int]) -> IntArray:
    """Return the index of each step's name, or MISSING."""
    indexes = [MISSING if name is None else index_by_name[name] for name in table.list_names(column)]
    return np.array(indexes)[column.codes]


def parse_observations(table: LogTable) -> LoggedObservations:
    if table.features:
        return _index_records(
            [_parse_feature(table, name, column) for name, column in table.features.items()]
        )
    column = table.columns["observation"]
    next_column = table.columns.get("next_observation")
    next_names = table.list_names(next_column) if next_column else []
    index_by_name = index_names([*table.list_names(column), *next_names])
    current = encode_names(table, column, index_by_name)
    table.validate_cells(column, current == MISSING, "a name")
    following = (
        encode_names(table, next_column, index_by_name) if next_column else np.full_like(current, MISSING)
    )
    names = list(index_by_name)
    features = None
    if len(names) > _MAX_REAL_NAME_COUNT:
        features = _parse_real_numbers(table, column, names) or _parse_real_records(names)
    return LoggedObservations(names, features, current, following)


def _parse_real_numbers(table: LogTable, column: Column, names: list[str]) -> FeatureTable | None:
    """Return one feature for `names` if they are numbers of which some are fractional, or else None."""
    are_integers_or_cells = all(re.fullmatch(r"-?\d+(,(0|-?[1-9]\d*))?", name) for name in names)
    if column.is_text_type or are_integers_or_cells or table.try_parse_numbers(column) is None:
        return None
    numbers = table.try_parse_numbers(column._replace(texts=names, codes=np.arange(len(names))))
    return (
        None if numbers is None else FeatureTable((Feature(column.name, FeatureKind.REAL),), numbers[:, None])
    )


def _parse_real_records(names: list[str]) -> FeatureTable | None:
    """Return the features of `names` if they are records or arrays with real numbers, or else None."""
    if not any("." in name for name in names):
        return None
    try:
        records = list(map(parse_observation_name, names))
    except ValueError:
        return None
    features = FeatureTable.from_records(records)
    is_real = [feature.kind == FeatureKind.REAL for feature in features.features]
    return features if np.nan_to_num(features.values[:, is_real] % 1).any() else None


def _parse_feature(table: LogTable, name: str, column: Column) -> FeatureTable:
    """Return a table with a row for each step. It has several features if the column holds arrays."""
    texts = [text.strip() for text in column.texts]
    present = [text for text in texts if text not in MISSING_MARKERS]
    # A leading zero marks a code, such as a wall reading or a part number.
    is_code = column.is_text_type or any(re.match(r"'|0\d", text) for text in present)
    fraction_count = sum(bool(re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d+)?", text)) for text in present)
    numeral_count = sum(bool(re.fullmatch(r"[-+]?[\d.,]+", text)) for text in present)
    # One stray text must not turn measurements into categories.
    is_measurement = fraction_count > _MAX_REAL_NAME_COUNT or (
        not is_code and (2 * fraction_count > len(present) or numeral_count > _MAX_REAL_NAME_COUNT)
    )
    numbers = None
    if is_measurement:
        numbers = table.parse_numbers(column, allow_missing=True)
    elif not is_code:
        numbers = table.try_parse_numbers(column)
    if numbers is not None:
        is_real = column.is_float_type or not all(re.fullmatch(r"[-+]?\d+", text) for text in present)
        feature = Feature(
            name, FeatureKind.REAL if is_real else FeatureKind.INTEGER, is_optional=len(present) < len(texts)
        )
        return FeatureTable((feature,), numbers[:, None])

    values: list[Any] = list(table.list_names(column))
    if not column.is_text_type and {text.lower() for text in present} <= {"true", "false"}:
        values = [None if text in MISSING_MARKERS else text.lower() == "true" for text in texts]
    elif not column.is_text_type and all(text.startswith(("[", "{")) for text in present):
        try:
            values = [value and json.loads(value) for value in values]
        except json.JSONDecodeError as error:
            raise InputError(
                f"{table.name}: {name} has {error.doc!r:.60}, which is not a JSON array."
            ) from error
    records = [
        flatten_observation({name: value}) if isinstance(value, list | dict) else {name: value}
        for value in values
    ]
    records = [{key: value for key, value in record.items() if value is not None} for record in records]
    return FeatureTable.from_records(records).select_rows(column.codes)


def _index_records(tables: list[FeatureTable]) -> LoggedObservations:
    """Join `tables`, which have a row for each step, and number the distinct records."""
    values = np.hstack([table.values for table in tables])
    _, first_steps, current = np.unique(
        np.where(np.isnan(values), np.inf, values), axis=0, return_index=True, return_inverse=True
    )
    features = FeatureTable(sum((table.features for table in tables), ()), values[first_steps])
    names = LazySequence(len(features), partial(_format_row, features))
    return LoggedObservations(names, features, current, np.full_like(current, MISSING))


def _format_row(features: FeatureTable, row: int) -> str:
    return format_record(features.get_record(row))

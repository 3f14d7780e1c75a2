"""Named features: an observation or a state as a record of boolean, numeric and categorical values."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Final, Self

import msgspec
import numpy as np

from clew.array_types import FloatArray
from clew.errors import InputError, format_list, make_unknown_name_error

type FeatureValue = bool | int | float | str | None  # None means that the feature is absent.
type FeatureRecord = Mapping[str, FeatureValue]

EMPTY_RECORD_NAME: Final = "nothing"

_BARE_WORD: Final = re.compile(r"(?!(?:true|false|null|NaN|Infinity)$)[^\W\d][\w.\[\]]*")
_TOKEN: Final = r'"(?:[^"\\]|\\.)*"|[^",=]+'
_ASSIGNMENT: Final = re.compile(rf"({_TOKEN})=({_TOKEN})(?:,|$)")
_MAX_EXACT_INTEGER: Final = 2**53  # Larger integers are not exact as floats.


class FeatureKind(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    REAL = "real"
    CATEGORICAL = "categorical"


class Feature(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One named field of a record. The elements of an array are named `name[0]`, `name[1]` and so on.

    Attributes:
        categories: The known values of a categorical feature.
        is_optional: Whether the feature can be absent.
    """

    name: str
    kind: FeatureKind
    categories: tuple[bool | int | float | str, ...] = ()
    is_optional: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in (FeatureKind.INTEGER, FeatureKind.REAL)

    def accepts(self, value: object) -> bool:
        """Test whether `value` has this feature's type. A category need not be a known one."""
        match self.kind:
            case _ if value is None:
                return self.is_optional
            case FeatureKind.BOOLEAN:
                return isinstance(value, int) and value in (0, 1)
            case FeatureKind.CATEGORICAL:
                return type(value) in {type(category) for category in self.categories} or not self.categories
        if not isinstance(value, int | float) or isinstance(value, bool):
            return False
        return self.kind == FeatureKind.REAL or value % 1 == 0


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The record of each observation, or of each state.

    Attributes:
        values: (row_count, feature_count). A boolean is 0 or 1, a category is its index in
            `Feature.categories`, and an absent feature is NaN.
    """

    features: tuple[Feature, ...]
    values: FloatArray

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]]) -> Self:
        """Create a table with one row for each record, and infer each feature's kind from its values."""
        names = list(dict.fromkeys(name for record in records for name in record))
        values = np.empty((len(records), len(names)), order="F")
        features = []
        for index, name in enumerate(names):
            column = [convert_feature_value(name, record.get(name)) for record in records]
            feature = _infer_feature(name, column)
            if feature.kind == FeatureKind.CATEGORICAL:
                codes = {category: code for code, category in enumerate(feature.categories)}
                column = [None if value is None else codes[value] for value in column]
            values[:, index] = np.array(column, float)
            features.append(feature)
        return cls(tuple(features), values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def feature_index(self) -> dict[str, int]:
        """The column of each feature, by name."""
        return {feature.name: index for index, feature in enumerate(self.features)}

    def get_column(self, name: str) -> FloatArray:
        """Return the encoded values of a feature. One that the table lacks is absent in every row."""
        if name not in self.feature_index:
            return np.full(len(self), np.nan)
        return self.values[:, self.feature_index[name]]

    def encode_value(self, name: str, value: FeatureValue) -> float:
        """Return the number that stands for `value` in a column, or NaN if there is none."""
        if name in self.feature_index and (categories := self.features[self.feature_index[name]].categories):
            return categories.index(value) if value in categories else math.nan
        return float(value) if isinstance(value, int | float) else math.nan

    def get_record(self, row: int) -> dict[str, FeatureValue]:
        """Return the features that are present in `row`."""
        pairs = zip(self.features, self.values[row].tolist(), strict=True)
        return {feature.name: decode_value(feature, code) for feature, code in pairs if not math.isnan(code)}

    def select_rows(self, rows: Any) -> FeatureTable:
        """Return the table of `rows`, which is a NumPy index."""
        return FeatureTable(self.features, self.values[rows])


def decode_value(feature: Feature, code: float) -> FeatureValue:
    """Return the value for which `code` stands in a `FeatureTable`."""
    if math.isnan(code):
        return None
    match feature.kind:
        case FeatureKind.BOOLEAN:
            return bool(code)
        case FeatureKind.INTEGER:
            return int(code)
        case FeatureKind.CATEGORICAL:
            return feature.categories[int(code)]
    return float(code)


def convert_feature_value(name: str, value: object) -> FeatureValue:
    """Convert a NumPy scalar to a Python one, and NaN to None. Raise InputError for any other object."""
    if isinstance(value, np.generic):
        value = value.item()
    if not (value is None or isinstance(value, bool | int | float | str)):
        raise InputError(
            f"The feature {name!r} is {value!r:.60}. Expected a boolean, a number, a string or None."
        )
    return None if isinstance(value, float) and math.isnan(value) else value


def validate_record(features: Sequence[Feature], record: Mapping[str, Any]) -> dict[str, FeatureValue]:
    """Return `record` with Python values. Raise InputError unless it fits `features`."""
    feature_by_name = {feature.name: feature for feature in features}
    for name in record:
        if name not in feature_by_name:
            raise make_unknown_name_error("feature", name, feature_by_name)
    values = {name: convert_feature_value(name, record.get(name)) for name in feature_by_name}
    for name, value in values.items():
        if not feature_by_name[name].accepts(value):
            description = "missing" if value is None else repr(value)
            raise InputError(f"The {feature_by_name[name].kind} feature {name!r} is {description}.")
    return values


def format_value(value: FeatureValue) -> str:
    """Format `value` as JSON, except that a string that is one plain word has no quotes."""
    is_bare = isinstance(value, str) and _BARE_WORD.fullmatch(value)
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)


def format_record(record: FeatureRecord) -> str:
    """Return the name of `record`, as in `x=1,open=true,load=high`. Absent features are omitted."""
    assignments = (
        f"{format_value(name)}={format_value(value)}" for name, value in record.items() if value is not None
    )
    return ",".join(assignments) or EMPTY_RECORD_NAME


def parse_record(text: str) -> dict[str, FeatureValue]:
    """Return the record whose name is `text`. This is the inverse of `format_record`."""
    if text == EMPTY_RECORD_NAME:
        return {}
    matches = list(_ASSIGNMENT.finditer(text))
    if matches and "".join(match[0] for match in matches) == text:
        try:
            return {str(_parse_value(match[1])): _parse_value(match[2]) for match in matches}
        except json.JSONDecodeError:
            pass
    raise InputError(f"Expected features, as in 'x=1,open=true', not {text!r:.60}.")


def _parse_value(text: str) -> Any:
    return text if _BARE_WORD.fullmatch(text) else json.loads(text)


def _infer_feature(name: str, column: Sequence[FeatureValue]) -> Feature:
    if not isinstance(name, str):
        raise InputError(f"A feature's name must be a string, not {name!r:.60}.")
    present = [value for value in column if value is not None]
    types = set(map(type, present))
    is_optional = len(present) < len(column)
    if types <= {bool}:
        return Feature(name, FeatureKind.BOOLEAN, is_optional=is_optional)
    if types <= {int, float}:
        if int in types and (
            inexact := [v for v in present if type(v) is int and abs(v) > _MAX_EXACT_INTEGER]
        ):
            raise InputError(
                f"The feature {name!r} has integers over 2⁵³: {format_list(map(str, inexact), 3)}."
            )
        kind = FeatureKind.REAL if float in types else FeatureKind.INTEGER
        return Feature(name, kind, is_optional=is_optional)
    return Feature(name, FeatureKind.CATEGORICAL, tuple(sorted(set(present), key=str)), is_optional)

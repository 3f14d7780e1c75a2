"""The tests that a decision tree applies to an observation's features.

Each condition can test one record (`test_record`) or every row of a table (`test_table`). A comparison with
an absent feature is false.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Final, Literal

import msgspec
import numpy as np

from clew.array_types import BoolArray
from clew.core.features import Feature, FeatureRecord, FeatureTable, FeatureValue
from clew.errors import InputError, make_unknown_name_error

type Inequality = Literal["<=", "<", ">=", ">"]

_COMPARISONS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Condition(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    tag_field="test",
    tag=str.lower,
):
    """The settings that all conditions share. A controller's file stores their fields."""


class Threshold(_Condition, frozen=True):
    """`feature <= limit`, or `feature - subtrahend <= limit`, or the same with another `operator`."""

    feature: str
    operator: Inequality
    limit: int | float
    subtrahend: str | None = None

    @property
    def features(self) -> tuple[str, ...]:
        return (self.feature,) if self.subtrahend is None else (self.feature, self.subtrahend)

    def test_record(self, record: FeatureRecord) -> bool:
        value: Any = record.get(self.feature)
        subtracted: Any = 0 if self.subtrahend is None else record.get(self.subtrahend)
        if value is None or subtracted is None:
            return False
        return bool(_COMPARISONS[self.operator](value - subtracted, self.limit))

    def test_table(self, table: FeatureTable) -> BoolArray:
        values = table.get_column(self.feature)
        if self.subtrahend is not None:
            values = values - table.get_column(self.subtrahend)
        return np.asarray(_COMPARISONS[self.operator](values, self.limit))


class Membership(_Condition, frozen=True):
    """`feature` equals one of `values`, where None stands for an absent feature."""

    feature: str
    values: tuple[FeatureValue, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return (self.feature,)

    def test_record(self, record: FeatureRecord) -> bool:
        return record.get(self.feature) in self.values

    def test_table(self, table: FeatureTable) -> BoolArray:
        column = table.get_column(self.feature)
        is_member = np.isin(column, [table.encode_value(self.feature, value) for value in self.values])
        return is_member | np.isnan(column) if None in self.values else is_member


class Count(_Condition, frozen=True):
    """At least `minimum` of `features` compare with `value` by `operator`. A `minimum` of 1 means "any"."""

    features: tuple[str, ...]
    operator: Literal["<=", "<", ">=", ">", "=="]
    value: FeatureValue
    minimum: int = 1

    @property
    def terms(self) -> list[Threshold | Membership]:
        """The test of each feature."""
        if self.operator == "==":
            return [Membership(feature, (self.value,)) for feature in self.features]
        limit: Any = self.value
        return [Threshold(feature, self.operator, limit) for feature in self.features]

    def test_record(self, record: FeatureRecord) -> bool:
        return sum(term.test_record(record) for term in self.terms) >= self.minimum

    def test_table(self, table: FeatureTable) -> BoolArray:
        return np.asarray(np.sum([term.test_table(table) for term in self.terms], axis=0) >= self.minimum)


type Condition = Threshold | Membership | Count


def validate_condition(condition: Condition, feature_by_name: Mapping[str, Feature]) -> None:
    """Raise InputError if `condition` names an unknown feature, or a value of the wrong type."""
    if not isinstance(condition, Threshold | Membership | Count):
        raise InputError(f"Expected a Threshold, a Membership or a Count, not {condition!r:.60}.")
    for name in condition.features:
        if name not in feature_by_name:
            raise make_unknown_name_error("feature", name, feature_by_name)
    match condition:
        case Threshold(limit=limit):
            if condition.operator not in _COMPARISONS:
                raise make_unknown_name_error("operator", condition.operator, _COMPARISONS)
            if type(limit) not in (int, float) or not math.isfinite(limit):
                raise InputError(
                    f"The limit of {condition.feature!r} must be a finite number, not {limit!r}."
                )
            for name in condition.features:
                if not feature_by_name[name].is_numeric:
                    raise InputError(
                        f"The feature {name!r} is {feature_by_name[name].kind}, and has no order."
                    )
        case Membership(feature=name, values=values):
            if not values:
                raise InputError(f"The test of {name!r} lists no values.")
            feature = feature_by_name[name]
            for value in values:
                if not feature.accepts(value):
                    raise InputError(f"The {feature.kind} feature {name!r} cannot be {value!r}.")
                if feature.categories and value is not None and value not in feature.categories:
                    raise make_unknown_name_error(
                        f"value of {name}:", str(value), map(str, feature.categories)
                    )
        case Count(features=names, minimum=minimum):
            if type(minimum) is not int or not 1 <= minimum <= len(names):
                raise InputError(f"A count over {len(names)} features cannot have the minimum {minimum!r}.")
            for term in condition.terms:
                validate_condition(term, feature_by_name)

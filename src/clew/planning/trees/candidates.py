"""The conditions that a tree may test, given the features of a world's observations."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.core.conditions import Condition, Count, Membership, Threshold
from clew.core.features import Feature, FeatureKind, FeatureTable, decode_value

_MAX_RESULT_COUNT: Final = 100_000_000  # Conditions × observations, which take one byte each.


@dataclass(frozen=True)
class CandidateConfig:
    """Higher limits can save rules, but each split takes time in proportion to the number of conditions."""

    # The limits on the thresholds of one feature, and of one difference. Beyond them, quantiles are used.
    max_feature_thresholds: int = 256
    max_difference_thresholds: int = 16
    # An integer with up to this many values is also tested for equality.
    max_equality_values: int = 12
    # A categorical feature with up to this many values is also tested for membership in each pair.
    max_paired_categories: int = 8
    # Two features are subtracted only if their ranges overlap by this fraction of their union.
    min_range_overlap: float = 0.6
    # The limit on counts and differences together.
    max_compound_conditions: int = 512


_CONFIG: Final = CandidateConfig()


class CandidateSet(NamedTuple):
    """Conditions that split the observations in distinct ways, with the simplest first."""

    conditions: Sequence[Condition]
    results: BoolArray  # (observation_count, condition_count)
    is_compound: BoolArray  # (condition_count,): whether it reads several features, which is harder to read.

    @classmethod
    def from_features(cls, table: FeatureTable, required: Sequence[Condition] = ()) -> CandidateSet:
        """Generate the conditions for the observations in `table`, and append the `required` ones."""
        simple = itertools.chain.from_iterable(_iter_simple(table, feature) for feature in table.features)
        compound: Iterator[Condition] = itertools.chain(_iter_counts(table), _iter_differences(table))
        generated: Iterator[Condition] = itertools.chain(
            simple, itertools.islice(compound, _CONFIG.max_compound_conditions)
        )
        conditions: list[Condition] = []
        columns = []
        seen_splits = {np.packbits(np.zeros(len(table), bool)).tobytes()}
        for condition in generated:
            if len(conditions) * len(table) > _MAX_RESULT_COUNT:
                break
            column = condition.test_table(table)
            split = np.packbits(column != column[0]).tobytes()  # The same for a condition and its negation.
            if split not in seen_splits:
                seen_splits.add(split)
                conditions.append(condition)
                columns.append(column)
        for condition in required:
            if condition not in conditions:
                conditions.append(condition)
                columns.append(condition.test_table(table))
        results = np.array(columns, bool).reshape(len(columns), len(table)).T.copy()
        return cls(conditions, results, np.array([len(item.features) > 1 for item in conditions], bool))


def _iter_simple(table: FeatureTable, feature: Feature) -> Iterator[Condition]:
    """Yield the conditions on one feature."""
    name = feature.name
    codes = _list_distinct(
        table.get_column(name), _CONFIG.max_feature_thresholds if feature.is_numeric else None
    )
    values: list[Any] = [decode_value(feature, code) for code in reversed(codes)]
    if feature.is_optional:
        yield Membership(name, (None,))
    if feature.is_numeric:  # Thresholds come first, as they extend better to values that were never seen.
        yield from (Threshold(name, "<=", value) for value in reversed(values))
        if feature.is_optional:  # An absent feature fails both comparisons, so they split differently.
            yield from (Threshold(name, ">", value) for value in values)
    is_small_integer = feature.kind == FeatureKind.INTEGER and len(values) <= _CONFIG.max_equality_values
    if is_small_integer or not feature.is_numeric:
        yield from (Membership(name, (value,)) for value in values)
    if not feature.is_numeric and len(values) <= _CONFIG.max_paired_categories:
        yield from (Membership(name, pair) for pair in itertools.combinations(values[::-1], 2))


def _iter_counts(table: FeatureTable) -> Iterator[Count]:
    """Yield counts over each array: the features of one kind whose names differ only in their digits."""
    arrays = defaultdict(list)
    for feature in table.features:
        arrays[re.sub(r"\d+", "0", feature.name), feature.kind, feature.categories].append(feature)
    for elements in arrays.values():
        if len(elements) < 2:
            continue
        names = tuple(feature.name for feature in elements)
        is_numeric = elements[0].is_numeric
        codes = np.concatenate([table.get_column(name) for name in names])
        limit = _CONFIG.max_difference_thresholds if is_numeric else None
        values = [decode_value(elements[0], code) for code in reversed(_list_distinct(codes, limit))]
        operators: list[Any] = [">=", "<="] if is_numeric else ["=="]
        for minimum, operator, value in itertools.product(range(1, len(names) // 2 + 2), operators, values):
            yield Count(names, operator, value, minimum)


def _iter_differences(table: FeatureTable) -> Iterator[Threshold]:
    """Yield thresholds on the difference of each two numeric features with similar ranges.

    If names end alike, as `x` and `target_x` do, those features are paired only with each other.
    """
    ranges = {}
    for feature in table.features:
        if feature.is_numeric and len(codes := _list_distinct(table.get_column(feature.name))) > 2:
            ranges[feature] = (codes[0], codes[-1])
    ending_counts = Counter(feature.name[-1:] for feature in ranges)
    for first, second in itertools.combinations(ranges, 2):
        endings = {first.name[-1:], second.name[-1:]}
        if len(endings) == 2 and all(ending_counts[ending] > 1 for ending in endings):
            continue
        lows, highs = zip(ranges[first], ranges[second], strict=True)
        overlap = (min(highs) - max(lows)) / (max(highs) - min(lows))
        if first.kind == second.kind and overlap >= _CONFIG.min_range_overlap:
            differences = table.get_column(first.name) - table.get_column(second.name)
            for code in _list_distinct(differences, _CONFIG.max_difference_thresholds):
                limit = int(code) if first.kind == FeatureKind.INTEGER else code
                is_less = limit == -1 and first.kind == FeatureKind.INTEGER
                yield Threshold(first.name, "<" if is_less else "<=", 0 if is_less else limit, second.name)


def _list_distinct(column: FloatArray, max_count: int | None = None) -> list[float]:
    """Return the distinct finite values of `column` in ascending order, or `max_count` of them."""
    values = np.unique(column[np.isfinite(column)])
    if max_count and len(values) > max_count:
        values = values[np.linspace(0, len(values) - 1, max_count).round().astype(int)]
    return list(values.tolist())

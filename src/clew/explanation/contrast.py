"""Describe how one distribution over the rows of a `FeatureTable` differs from another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.conditions import Membership
from clew.core.features import Feature, FeatureKind, FeatureTable, decode_value
from clew.core.text_format import format_condition
from clew.core.text_tokens import format_literal, format_name


@dataclass(frozen=True)
class ContrastConfig:
    """Looser limits give longer descriptions."""

    max_variable_count: int = 3  # In a belief.
    # A variable is listed if its condition is more likely than elsewhere by at least this much.
    min_difference: float = 0.1
    max_category_count: int = 3  # In one condition.
    max_distribution_size: int = 12
    max_condition_count: int = 4  # In the description of a subset.
    # A further condition must exclude this fraction of the other rows' remaining weight.
    min_excluded_fraction: float = 0.3
    max_paired_variable_count: int = 24  # With more integer variables, none are compared with each other.


_CONFIG: Final = ContrastConfig()
_MIN_WEIGHT: Final = 1e-12  # Relative to the total. A smaller difference of weights is rounding error.


@dataclass(frozen=True)
class VariableBelief:
    """How one variable is distributed in a node. The field names are keys in JSON output."""

    variable: str
    condition: str  # On the values that are more likely in this node than in the others.
    probability: float  # Of `condition`, in this node.
    probability_elsewhere: float  # Of `condition`, in the other nodes.
    distribution: dict[str, float]  # The most likely values.


class BeliefContrast:
    """Compares the distribution of each group of rows with that of all the other groups."""

    def __init__(self, table: FeatureTable, total_weights: FloatArray) -> None:
        """`total_weights` has the weight of each row of `table`, summed over all groups."""
        self._total_weight = float(total_weights.sum())
        self._columns = []
        for feature in table.features:
            codes, inverse = np.unique(table.get_column(feature.name), return_inverse=True)
            if len(codes) > 1:
                self._columns.append((feature, codes, inverse, np.bincount(inverse, total_weights)))

    def describe_group(self, rows: IntArray, weights: FloatArray) -> list[VariableBelief]:
        """Return the variables that best separate the group that has `weights` on `rows` from the others."""
        weight = weights.sum()
        other_weight = self._total_weight - weight
        if min(weight, other_weight) <= _MIN_WEIGHT * self._total_weight:
            return []
        beliefs = []
        for feature, codes, inverse, totals in self._columns:
            sums = np.bincount(inverse[rows], weights, len(codes))
            other_sums = np.maximum(totals - sums, 0)
            beliefs.append(_contrast_variable(feature, codes, sums / weight, other_sums / other_weight))
        beliefs.sort(key=_get_difference, reverse=True)
        beliefs = [belief for belief in beliefs if _get_difference(belief) >= _CONFIG.min_difference]
        return beliefs[: _CONFIG.max_variable_count]


def _get_difference(belief: VariableBelief) -> float:
    return round(belief.probability - belief.probability_elsewhere, 9)


def _contrast_variable(
    feature: Feature, codes: FloatArray, probabilities: FloatArray, other_probabilities: FloatArray
) -> VariableBelief:
    """Select the interval or the categories that maximize the difference of the two probabilities."""
    differences = probabilities - other_probabilities
    best = np.argsort(-differences, kind="stable")[: _CONFIG.max_category_count]
    if feature.is_numeric and not np.isnan(codes[best[0]]):
        # The maximum subarray, from prefix sums. NaN, which stands for an absent value, is sorted last.
        sums = np.append(0, differences[~np.isnan(codes)].cumsum()).round(12)
        stop = 1 + int(np.argmax(sums[1:] - np.minimum.accumulate(sums[:-1])))
        start = stop - 1 - int(np.argmin(sums[:stop][::-1]))
        selected = np.arange(start, stop)
        condition = _format_interval(feature, codes[start], codes[stop - 1], codes)
    else:
        selected = (
            best[:1] if feature.is_numeric else np.union1d(best[:1], best[differences[best] > _MIN_WEIGHT])
        )
        condition = _format_membership(feature, codes[selected])
    likeliest = np.argsort(-probabilities, kind="stable")[: _CONFIG.max_distribution_size]
    distribution = {
        format_literal(decode_value(feature, codes[index])): float(probabilities[index])
        for index in likeliest
        if probabilities[index] > 0
    }
    return VariableBelief(
        variable=feature.name,
        condition=condition,
        probability=min(float(probabilities[selected].sum()), 1.0),
        probability_elsewhere=min(float(other_probabilities[selected].sum()), 1.0),
        distribution=distribution,
    )


def describe_subset(table: FeatureTable, is_member: BoolArray, other_weights: FloatArray) -> list[str]:
    """Return a few conditions that hold in every member row, and together exclude much of `other_weights`.

    They are chosen greedily, as for a set cover. They are necessary for membership, but may not suffice.
    """
    candidates = list(_iter_invariants(table, is_member)) if is_member.any() else []
    remaining = other_weights
    selected: list[int] = []
    while candidates and len(selected) < _CONFIG.max_condition_count and remaining.any():
        excluded = np.array([remaining[~holds].sum() for _, holds in candidates]) / remaining.sum()
        best = int(np.argmax(excluded.round(9)))
        if excluded[best] < _CONFIG.min_excluded_fraction:
            break
        selected.append(best)
        remaining = remaining * candidates[best][1]
    return [candidates[index][0] for index in sorted(selected)]


def _iter_invariants(table: FeatureTable, is_member: BoolArray) -> Iterator[tuple[str, BoolArray]]:
    """Yield conditions that hold in every member row, each with the mask of all the rows where it holds."""
    varying_integers = []
    for feature in table.features:
        column = table.get_column(feature.name)
        codes = np.unique(column[is_member])
        if feature.is_numeric and not np.isnan(codes).any():
            holds = (codes[0] <= column) & (column <= codes[-1])
            yield _format_interval(feature, codes[0], codes[-1], column), holds
            if feature.kind == FeatureKind.INTEGER and len(codes) > 1:
                varying_integers.append(feature.name)
        elif len(codes) <= _CONFIG.max_category_count:
            holds = np.isin(column, codes) | (np.isnan(column) & np.isnan(codes).any())
            yield _format_membership(feature, codes), holds
    if len(varying_integers) <= _CONFIG.max_paired_variable_count:
        for left, right in itertools.combinations(varying_integers, 2):
            is_equal = table.get_column(left) == table.get_column(right)
            if is_equal[is_member].all():
                yield f"{format_name(left)} == {format_name(right)}", is_equal


def _format_interval(feature: Feature, low: float, high: float, all_codes: FloatArray) -> str:
    """A bound is omitted if none of `all_codes` lies beyond it."""
    name = format_name(feature.name)
    low_text = format_literal(decode_value(feature, low))
    high_text = format_literal(decode_value(feature, high))
    if low == high:
        return f"{name} == {low_text}"
    if low == np.nanmin(all_codes):
        return f"{name} <= {high_text}"
    return f"{name} >= {low_text}" if high == np.nanmax(all_codes) else f"{low_text} <= {name} <= {high_text}"


def _format_membership(feature: Feature, codes: FloatArray) -> str:
    values = tuple(decode_value(feature, code) for code in codes.tolist())
    if len(values) == 1 and values[0] is False:
        return f"not {format_name(feature.name)}"
    return format_condition(Membership(feature.name, values))

"""Discretize a feature into bins whose upper edges are short decimal numbers."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from clew.array_types import FloatArray, IntArray
from clew.core.features import Feature, FeatureKind


@dataclass(frozen=True)
class BinningConfig:
    # More bins allow finer thresholds, and slow the planner. A feature with no more values is not merged.
    bin_count: int = 16
    # An integer feature with up to this many values is not merged either: it may be a position or a mode.
    max_exact_integer_count: int = 64
    # The edges are quantiles at evenly spaced normal scores, up to this one. Higher resolves rarer extremes.
    max_normal_score: float = 2.3


_CONFIG: Final = BinningConfig()


class FeatureBins(NamedTuple):
    """Bin `i` has the values above `values[i - 1]` and up to `values[i]`. The last is NaN, for absence.

    Attributes:
        is_merged: Whether a bin stands for several values of an ordered feature.
    """

    values: FloatArray
    is_merged: bool

    @classmethod
    def from_column(cls, feature: Feature, column: FloatArray) -> Self:
        if feature.kind == FeatureKind.CATEGORICAL:
            return cls(np.append(np.arange(len(feature.categories)), np.nan), is_merged=False)
        present = column[~np.isnan(column)]
        values = np.unique(present)
        is_integer = feature.kind == FeatureKind.INTEGER
        if len(values) <= (_CONFIG.max_exact_integer_count if is_integer else _CONFIG.bin_count):
            return cls(np.append(values if len(values) else 0, np.nan), is_merged=False)
        scores = np.linspace(-_CONFIG.max_normal_score, _CONFIG.max_normal_score, _CONFIG.bin_count - 1)
        quantiles = np.unique(np.quantile(present, ndtr(scores), method="inverted_cdf"))
        gaps = np.diff(quantiles, prepend=-np.inf, append=np.inf)
        gaps = np.minimum(np.minimum(gaps[:-1], gaps[1:]), np.ptp(values))
        edges = np.array([_round_up(*pair) for pair in zip(quantiles, gaps, strict=True)])
        return cls(
            np.append(np.unique(np.append(edges[edges < values[-1]], values[-1])), np.nan), is_merged=True
        )

    def encode(self, column: FloatArray) -> IntArray:
        absent_code = len(self.values) - 1
        return np.where(np.isnan(column), absent_code, np.searchsorted(self.values[:-2], column))


def _round_up(value: float, gap: float) -> float:
    """Return the next number from `value` with few digits. It is less than `value + gap`."""
    digit_count = -math.floor(math.log10(gap))
    rounded = round(float(value), digit_count)
    return rounded if rounded >= value else round(rounded + 10.0**-digit_count, digit_count)

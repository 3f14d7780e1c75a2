"""Point estimates over runs, with 95% confidence intervals. Each function takes one value for each run."""

from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

import numpy as np
from scipy import special

from clew.array_types import BoolArray, FloatArray

_MIN_INFERENCE_RUN_COUNT: Final = 3
_MIN_SIGN_FLIP_PAIR_COUNT: Final = 6  # With fewer, even a unanimous result has a p-value above 0.05.
_LOWER_QUANTILE: Final = 0.025
_UPPER_QUANTILE: Final = 0.975
_RESAMPLE_COUNT: Final = 2000
_MAX_SUBSET_COUNT: Final = 2**12 - 1
_MAX_CHUNK_SIZE: Final = 2_000_000  # The approximate number of resampled values in memory at once.


class Estimate(NamedTuple):
    """A value is None if it is undefined or infinite. The bounds are also None if there are too few runs."""

    point: float | None
    low: float | None = None
    high: float | None = None

    def to_dict(self, statistic_name: str = "mean") -> dict[str, float | None]:
        return {statistic_name: self.point, "low": self.low, "high": self.high}

    def format(self, format_spec: str, missing_text: str = "none") -> str:
        """Return "estimate [low, high]", or only the estimate if its interval is missing or rounds to it."""
        point, low, high = (missing_text if value is None else format(value, format_spec) for value in self)
        return point if self.low is None or low == high else f"{point} [{low}, {high}]"

    def format_direction(self, format_spec: str, positive_template: str, negative_template: str) -> str:
        """Format the magnitude into the template for the sign, such as "{} more" or "{} less"."""
        if self.point is None or self.point >= 0:
            return positive_template.format(self.format(format_spec))
        point, high, low = (None if value is None else 0.0 - value for value in self)
        return negative_template.format(Estimate(point, low, high).format(format_spec))

    def clip(self, min_value: float, max_value: float) -> Estimate:
        """Limit the interval to the values that the quantity can have."""
        return Estimate(*(None if value is None else min(max(value, min_value), max_value) for value in self))


def estimate_mean(values: FloatArray) -> Estimate:
    """Return the mean, with a bootstrap interval."""
    return _bootstrap(values, lambda samples: samples.mean(axis=-1))


def estimate_median(values: FloatArray) -> Estimate:
    """Return the median, with a bootstrap interval. A value may be ∞, for an event that never occurred."""
    return _bootstrap(values, lambda samples: np.median(samples, axis=-1))


def estimate_mean_conservatively(values: FloatArray) -> Estimate:
    """Return the mean, with the union of the bootstrap interval and Student's t interval.

    Use this to test a hypothesis, because the bootstrap interval of a few runs can be too narrow.
    """
    mean, low, high = estimate_mean(values)
    run_count = len(values)
    if mean is None or low is None or high is None or run_count < _MIN_INFERENCE_RUN_COUNT:
        return Estimate(mean)
    t_quantile = special.stdtrit(run_count - 1, _UPPER_QUANTILE)
    half_width = float(t_quantile * values.std(ddof=1) / np.sqrt(run_count))
    return Estimate(mean, min(low, mean - half_width), max(high, mean + half_width))


def estimate_paired_difference(differences: FloatArray) -> Estimate:
    """Return the mean of paired differences, with the interval that inverts Fisher's sign-flip test.

    The bounds are quantiles of the means of the nonempty subsets (Hartigan, 1969). So they are within the
    range of `differences`, and exclude 0 if all have one sign, however skewed they are. Too few pairs for
    that test get the interval of `estimate_mean_conservatively`.
    """
    pair_count = len(differences)
    if pair_count < _MIN_SIGN_FLIP_PAIR_COUNT:
        return estimate_mean_conservatively(differences)
    subset_means = np.sort(
        np.concatenate([masks @ differences / masks.sum(axis=1) for masks in _iter_subset_masks(pair_count)])
    ).clip(differences.min(), differences.max())
    # The true mean is equally likely to be in each interval into which the subsets' means divide the line.
    rank = int(_LOWER_QUANTILE * (len(subset_means) + 1))
    return _build_estimate(differences.mean(), subset_means[rank - 1], subset_means[-rank])


def _iter_subset_masks(item_count: int) -> Iterator[BoolArray]:
    """Yield chunks of masks, of shape (subset_count, item_count): all nonempty subsets, or a sample."""
    if item_count <= _MAX_SUBSET_COUNT.bit_length():
        yield np.arange(1, 2**item_count)[:, None] >> np.arange(item_count) & 1 == 1
        return
    rng = np.random.default_rng(0)
    subsets_per_chunk = min(_MAX_SUBSET_COUNT, _MAX_CHUNK_SIZE // item_count + 1)
    for _ in range(_MAX_SUBSET_COUNT // subsets_per_chunk):
        masks = rng.integers(2, size=(subsets_per_chunk, item_count), dtype=bool)
        yield masks[masks.any(axis=1)]


def estimate_proportion(values: FloatArray) -> Estimate:
    """Return the mean of values between 0 and 1, with the Wilson score interval.

    That interval treats each value as 0 or 1, which is the case with the highest variance.
    """
    proportion = float(values.mean())
    z_squared_over_n = special.ndtri(_UPPER_QUANTILE) ** 2 / len(values)
    midpoint = proportion + z_squared_over_n / 2
    half_width = float(np.sqrt(z_squared_over_n * proportion * (1 - proportion) + z_squared_over_n**2 / 4))
    scale = 1 + z_squared_over_n
    return Estimate(proportion, (midpoint - half_width) / scale, (midpoint + half_width) / scale)


def _bootstrap(values: FloatArray, statistic: Callable[[FloatArray], Any]) -> Estimate:
    """Use Hesterberg's expanded percentile interval, because the plain one is too narrow for a few runs."""
    run_count = len(values)
    if not run_count or np.isnan(values).any():
        return Estimate(None)
    if run_count == 1:
        return _build_estimate(statistic(values))
    if values.min() == values.max():
        return _build_estimate(values[0], values[0], values[0])
    rng = np.random.default_rng(0)
    resamples_per_chunk = min(_RESAMPLE_COUNT, _MAX_CHUNK_SIZE // run_count + 1)
    chunks = [
        statistic(values[rng.integers(run_count, size=(resamples_per_chunk, run_count))])
        for _ in range(_RESAMPLE_COUNT // resamples_per_chunk)
    ]
    t_quantile = special.stdtrit(run_count - 1, _LOWER_QUANTILE)
    tail_probability = special.ndtr(np.sqrt(run_count / (run_count - 1)) * t_quantile)
    low, high = np.quantile(
        np.concatenate(chunks), [tail_probability, 1 - tail_probability], method="nearest"
    )
    return _build_estimate(statistic(values), low, high)


def _build_estimate(*values: float) -> Estimate:
    return Estimate(*(float(value) if np.isfinite(value) else None for value in values))

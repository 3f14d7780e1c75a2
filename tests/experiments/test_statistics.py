import itertools

import numpy as np
import pytest

from clew.experiments.statistics import (
    Estimate,
    estimate_mean,
    estimate_mean_conservatively,
    estimate_median,
    estimate_paired_difference,
    estimate_proportion,
)


@pytest.mark.parametrize("run_count", [10, 40])
def test_bootstrap_interval_has_95_percent_coverage(run_count):
    samples = np.random.default_rng(1).normal(3, 2, (600, run_count))
    coverage = np.mean([low <= 3 <= high for _, low, high in map(estimate_mean, samples)])
    assert coverage == pytest.approx(0.95, abs=0.025)


def test_median_ranks_infinite_values_last():
    assert estimate_median(np.array([1, 5, np.inf])).point == 5
    assert estimate_median(np.array([1, np.inf, np.inf])).point is None


def test_proportion_interval_matches_tabulated_wilson_interval():
    estimate = estimate_proportion(np.array([1.0] * 8 + [0.0] * 2))
    assert (estimate.low, estimate.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_conservative_interval_of_three_runs_matches_tabulated_t_interval():
    estimate = estimate_mean_conservatively(np.array([1.0, 2, 3]))
    half_width = 4.303 / 3**0.5
    assert (estimate.low, estimate.high) == pytest.approx((2 - half_width, 2 + half_width), abs=1e-3)


@pytest.mark.parametrize("pair_count", [6, 10, 12])
def test_paired_interval_inverts_sign_flip_test(pair_count):
    differences = np.random.default_rng(pair_count).exponential(size=pair_count)
    signs = np.array(list(itertools.product([-1, 1], repeat=pair_count)))

    def is_rejected(mean):
        residuals = differences - mean
        return np.mean(abs(signs @ residuals) >= abs(residuals.sum()) - 1e-12) <= 0.05

    _, low, high = estimate_paired_difference(differences)
    means = [low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9]
    assert list(map(is_rejected, means)) == [True, False, False, True]


@pytest.mark.parametrize("pair_count", [4, 10, 40])
def test_paired_interval_has_95_percent_coverage(pair_count):
    samples = np.random.default_rng(1).normal(3, 2, (600, pair_count))
    coverage = np.mean([low <= 3 <= high for _, low, high in map(estimate_paired_difference, samples)])
    assert coverage == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("pair_count", [6, 10, 1000])
def test_paired_interval_of_skewed_unanimous_differences_excludes_zero(pair_count):
    differences = np.array([100] + [0.01] * (pair_count - 1))
    _, low, high = estimate_paired_difference(differences)
    assert 0.01 <= low < high <= 100


def test_negative_estimate_is_formatted_by_its_magnitude():
    templates = ("{} more", "{} less")
    assert Estimate(-5855, -6000, 100).format_direction(",.0f", *templates) == "5,855 [-100, 6,000] less"
    assert Estimate(2).format_direction(".0f", *templates) == "2 more"

"""Find the features that help to predict rewards, directly or through other features.

A generative model would spend its states on any feature that has structure, such as the weather. So a feature
is kept only if it depends on a reward, on an action, or on a feature that is kept.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np
from scipy.special import chdtri, xlogy

from clew.algorithms.counting import count_unique
from clew.array_types import IntArray

_SIGNIFICANCE: Final = 1e-4  # Of each test. Higher keeps more weak features, and more useless ones.
_NULL_SHIFTS: Final = (0.19, 0.31, 0.43, 0.59, 0.73)  # As fractions of the rows.
_MAX_ROW_COUNT: Final = 50_000


def select_relevant_features(
    columns: Sequence[IntArray], action: IntArray, reward_symbol: IntArray, is_last: IntArray
) -> list[int]:
    """Return the indexes of the relevant `columns` of codes. The rows are those of `Episodes`."""
    rows = np.flatnonzero(is_last == 0)[:_MAX_ROW_COUNT]  # Those in which an action is chosen.
    last_rows = np.flatnonzero(is_last)[np.cumsum(is_last)[rows]]
    next_action = action[rows + 1]
    unconditional = np.zeros_like(rows)
    # Each target is what to predict, and what is given.
    targets = [
        (reward_symbol[rows + 1], next_action),
        (reward_symbol[last_rows], action[last_rows]),
        (reward_symbol[rows], action[rows]),
        (action[rows], unconditional),
        (next_action, unconditional),
    ]
    relevant: list[int] = []
    while targets:
        target, given = targets.pop()
        for index, column in enumerate(columns):
            if index not in relevant and are_dependent(column[rows], target, given):
                relevant.append(index)
                targets += [(column[rows + 1], next_action), (column[rows], unconditional)]
    return sorted(relevant)


def are_dependent(first: IntArray, second: IntArray, given: IntArray) -> bool:
    """Apply a G-test of conditional independence to two time series of codes.

    Autocorrelation and sparse counts inflate the statistic. It is scaled by its mean over circular shifts of
    `first`, which keep those but break any dependence (Rao and Scott, 1981).
    """
    second_freedom = len(count_unique(given * (second.max() + 1) + second).keys) - len(
        count_unique(given).keys
    )
    degrees_of_freedom = (len(count_unique(first).keys) - 1) * second_freedom
    if not degrees_of_freedom:
        return False
    statistic, *null_statistics = (
        2 * compute_mutual_information(np.roll(first, int(shift * len(first))), second, given)
        for shift in (0, *_NULL_SHIFTS)
    )
    inflation = max(float(np.mean(null_statistics)) / degrees_of_freedom, 1)
    return bool(statistic > inflation * chdtri(degrees_of_freedom, _SIGNIFICANCE))


def compute_mutual_information(first: IntArray, second: IntArray, given: IntArray) -> float:
    """Return the conditional mutual information of the codes `first` and `second`, in nats for all rows."""
    pairs = given * (second.max() + 1) + second
    code_count = first.max() + 1
    joint_term = _sum_count_logs(pairs * code_count + first) + _sum_count_logs(given)
    return joint_term - _sum_count_logs(given * code_count + first) - _sum_count_logs(pairs)


def _sum_count_logs(keys: IntArray) -> float:
    counts = count_unique(keys).counts
    return float(xlogy(counts, counts).sum())

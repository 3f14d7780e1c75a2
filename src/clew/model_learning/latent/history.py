"""Group rows by what a logging policy with memory may act on, to tell its memory from confounding."""

from typing import Final

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.model_learning.latent.behavior import partition_by_action
from clew.model_learning.latent.steps import Steps

_LAG_COUNT: Final = 8
_DECAYS: Final = (0.5, 0.75, 1.0)  # Of the moving averages of each feature.
_AVERAGE_RESOLUTION: Final = 3  # The codes of an average, for each bin.
_MAX_CODE: Final = 100


def partition_by_history(steps: Steps, is_fitted: BoolArray) -> IntArray:
    """Return each row's leaf in a tree that predicts the action from clocks, features and their averages."""
    indexes = np.arange(len(steps))
    # The steps since the action changed, or since the episode began.
    run_lengths = indexes - np.maximum.accumulate(indexes * (steps.action != np.roll(steps.action, 1)))
    columns = [steps.action, steps.symbol, steps.timestep, run_lengths]
    for bins, record_codes in zip(steps.vocabulary.bins, steps.vocabulary.record_codes.T, strict=True):
        codes = np.append(record_codes, [0, 0])[steps.record]
        columns += [codes, np.roll(codes, 1) * ~steps.is_first]
        if len(bins.values) * _AVERAGE_RESOLUTION > _MAX_CODE:
            continue
        lags = np.arange(_LAG_COUNT)[:, None]
        lagged_codes = codes[(indexes - lags) % len(codes)]
        # A policy may keep its average for the whole episode, or restart it after it acts.
        for max_lags in (steps.timestep, run_lengths + 1):
            for decay in _DECAYS:
                weights = decay**lags * (lags <= np.minimum(max_lags, steps.timestep))
                averages = (weights * lagged_codes).sum(axis=0) / weights.sum(axis=0)
                columns.append((averages * _AVERAGE_RESOLUTION).astype(np.int64))
    rows = np.flatnonzero(is_fitted & (steps.next_action >= 0))
    return partition_by_action(np.minimum(np.column_stack(columns), _MAX_CODE), rows, steps.next_action[rows])

"""Estimators whose states are recent histories: of observations alone, or of observations and actions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.counting import count_unique
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence


@dataclass(frozen=True)
class HistoryConfig:
    # The longest history, in steps before the current observation. Each further step adds a model to score.
    max_lag: int = 8
    # A history is frequent if it occurs this many times for each action. Lower gives noisier counts.
    min_visits_per_action: int = 8
    # Histories stop growing once a smaller fraction of the rows than this has a frequent one.
    # Lower spends time on windows that few rows can use.
    min_frequent_fraction: float = 0.5


_DEFAULT_CONFIG: Final = HistoryConfig()


def generate_memoryless_models(sequence: SymbolSequence) -> Iterator[Hmm]:
    """Yield the one model whose states are the observations."""
    yield Hmm.from_observations(sequence)


def generate_history_models(
    sequence: SymbolSequence, config: HistoryConfig = _DEFAULT_CONFIG
) -> Iterator[Hmm]:
    """Yield variable-order Markov models of increasing order, first without actions and then with them."""
    yield from _grow_histories(sequence, config, includes_actions=False)
    yield from _grow_histories(sequence, config, includes_actions=True)


def _grow_histories(sequence: SymbolSequence, config: HistoryConfig, includes_actions: bool) -> Iterator[Hmm]:
    """A row's state is the longest suffix of its history that is frequent."""
    row_count = sequence.row_count
    min_visit_count = config.min_visits_per_action * sequence.action_count
    states = count_unique(sequence.observation).inverse
    for lag in range(1, config.max_lag + 1):
        lagged_symbols = sequence.shift_column(sequence.observation, lag)
        if includes_actions:
            lagged_actions = sequence.shift_column(sequence.action, lag - 1)
            lagged_symbols = lagged_symbols * (sequence.action_count + 1) + lagged_actions
        histories = count_unique(lagged_symbols * row_count + states)
        is_frequent = (histories.counts >= min_visit_count)[histories.inverse]
        if is_frequent.mean() < config.min_frequent_fraction:
            return
        states = count_unique(np.where(is_frequent, histories.inverse + row_count, states)).inverse
        yield Hmm.from_state_sequence(sequence, states)

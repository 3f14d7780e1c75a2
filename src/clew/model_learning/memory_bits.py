"""Fit a memory bit that some events set and others clear, and that predicts an outcome many steps later.

This is a two-state automaton over events, as in learned reward machines (Toro Icarte and others, 2019). The
bit is on if a setting event is more recent than every clearing event, so it depends only on the age of each
event: the steps since it last occurred in the episode. Events are added greedily, by information gain.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from clew.algorithms.counting import count_unique
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_kernel

_NEVER: Final = 2**30  # The age of an event that has not occurred in the episode.

type _AgeMatrix = NDArray[np.int32]  # (sample_count, event_count)


@dataclass(frozen=True)
class MemoryBitConfig:
    # The setting and clearing events of one bit, in total. More expresses more conditions, and is slower.
    max_member_count: int = 8
    # Nats that an event must gain, beyond the cost of encoding which it is. Higher rejects more coincidences.
    member_penalty: float = 2.0
    # Limits sample_count * event_count. More detects weaker effects, and is slower.
    max_age_matrix_size: int = 500_000
    # Rarer outcomes share the last class. More classes leave fewer samples for each.
    max_class_count: int = 6
    # Greedy searches, each from a different first event. More avoids local optima, and is slower.
    seed_event_count: int = 3
    # First events are ranked by thresholding their ages at these quantiles. More is finer, and slower.
    age_quantiles: tuple[float, ...] = (0.05, 0.2, 0.5, 1)
    # The quantiles are estimated from about this many samples. More is more exact, and slower.
    quantile_sample_count: int = 100


class MemoryBit(NamedTuple):
    """A bit that is clear at the start of an episode. Bits compare by `gain`; the default has none."""

    gain: float = 0.0  # In nats beyond its penalty, on the samples that it was fitted to.
    setting_events: tuple[int, ...] = ()
    clearing_events: tuple[int, ...] = ()
    explained_fraction: float = 0.0  # `gain` relative to the total entropy of the samples' outcomes.

    def compute_values(self, events: IntArray, timesteps: IntArray) -> BoolArray:
        """Return the bit in each row, given `events` of shape (row_count, events_per_row)."""
        rows = np.arange(len(timesteps))
        last_set_row, last_cleared_row = (
            np.maximum.accumulate(np.where(np.isin(events, members).any(axis=1), rows, -1))
            for members in (self.setting_events, self.clearing_events)
        )
        row_before_episode = rows - timesteps - 1
        return np.asarray(last_set_row > np.maximum(last_cleared_row, row_before_episode))


class PredictionTarget(NamedTuple):
    """An outcome to predict from the events up to and including each of some rows."""

    rows: IntArray  # In ascending order.
    outcomes: IntArray  # One for each of `rows`.


class EventTable(NamedTuple):
    events: IntArray  # (row_count, events_per_row). The value `event_count` means no event.
    event_count: int
    timesteps: IntArray  # (row_count,)


def fit_memory_bit(
    table: EventTable, target: PredictionTarget, rng: np.random.Generator, config: MemoryBitConfig
) -> MemoryBit:
    """Return the bit over the events in `table` that best predicts `target`. `rng` subsamples its rows."""
    rows, one_hot_classes = _sample_by_class(
        target, config.max_age_matrix_size / table.event_count, rng, config
    )
    ages = np.empty((len(rows), table.event_count), np.int32)
    _compute_event_ages(table.events, table.timesteps, rows, np.full(table.event_count + 1, -1), ages)
    seed_events = _select_seed_events(ages, one_hot_classes, config)
    bit = max([MemoryBit(), *(_grow_bit(event, ages, one_hot_classes, config) for event in seed_events)])
    class_sizes = one_hot_classes.sum(axis=1)
    total_entropy = -float(xlogy(class_sizes, class_sizes / class_sizes.sum()).sum())
    return bit._replace(explained_fraction=bit.gain / (1 + total_entropy))


def _sample_by_class(
    target: PredictionTarget, max_sample_count: float, rng: np.random.Generator, config: MemoryBitConfig
) -> tuple[IntArray, FloatArray]:
    """Sample the target's rows, with an equal quota for each class of outcome.

    Returns:
        The sampled rows, and their classes as a one-hot matrix of shape (class_count, sample_count).
    """
    outcomes = count_unique(target.outcomes)
    frequency_ranks = np.argsort(np.argsort(-outcomes.counts))
    classes = np.minimum(frequency_ranks, config.max_class_count - 1)[outcomes.inverse]
    class_sizes = np.bincount(classes)
    sampling_rates = max_sample_count / len(class_sizes) / class_sizes
    is_sampled = rng.random(len(target.rows)) < sampling_rates[classes]
    one_hot_classes = classes[is_sampled] == np.arange(len(class_sizes))[:, None]
    return target.rows[is_sampled], one_hot_classes.astype(np.float32)


@jit_kernel
def _compute_event_ages(
    events: IntArray, timesteps: IntArray, sample_rows: IntArray, last_row: IntArray, ages: _AgeMatrix
) -> None:
    """Fill `ages`. `last_row` is scratch for each event's latest row, and starts at -1."""
    first_unread_row = 0
    for sample in range(len(sample_rows)):
        sample_row = sample_rows[sample]
        timestep = timesteps[sample_row]
        for row in range(max(first_unread_row, sample_row - timestep), sample_row + 1):
            for column in range(events.shape[1]):
                last_row[events[row, column]] = row
        first_unread_row = sample_row + 1
        for event in range(ages.shape[1]):
            age = sample_row - last_row[event]
            ages[sample, event] = age if age <= timestep else _NEVER


def _select_seed_events(ages: _AgeMatrix, one_hot_classes: FloatArray, config: MemoryBitConfig) -> list[int]:
    """Return the events whose age alone is most informative about the class."""
    stride = max(len(ages) // config.quantile_sample_count, 1)
    thresholds = np.quantile(ages[::stride], config.age_quantiles, axis=0, method="lower")
    threshold_gains = [
        _compute_information_gains(ages <= np.minimum(threshold, _NEVER - 1), one_hot_classes)
        for threshold in thresholds
    ]
    gains = np.array(threshold_gains, float).max(axis=0)
    min_gain = _compute_member_penalty(ages, config) / 2
    return [int(event) for event in np.argsort(-gains)[: config.seed_event_count] if gains[event] >= min_gain]


def _grow_bit(
    seed_event: int, ages: _AgeMatrix, one_hot_classes: FloatArray, config: MemoryBitConfig
) -> MemoryBit:
    """Start with `seed_event` as the only setting event, and add events while the penalized gain rises."""
    member_penalty = _compute_member_penalty(ages, config)
    class_count = len(one_hot_classes)
    setting_events = [seed_event]
    clearing_events: list[int] = []
    set_age = ages[:, [seed_event]]
    clear_age = np.full((len(ages), 1), _NEVER, np.int32)
    gain = _compute_information_gains(set_age < clear_age, one_hot_classes)[0] - member_penalty - class_count
    for member_count in range(2, config.max_member_count + 1):
        bits_if_setting = np.minimum(set_age, ages) < clear_age
        bits_if_clearing = set_age < np.minimum(clear_age, ages)
        gains = np.array(
            [
                _compute_information_gains(bits, one_hot_classes)
                for bits in (bits_if_setting, bits_if_clearing)
            ]
        )
        gains = gains - member_count * member_penalty - class_count
        if gains.max() <= gain:
            break
        gain = gains.max()
        is_clearing, event = divmod(int(gains.argmax()), ages.shape[1])
        if is_clearing:
            clearing_events.append(event)
            clear_age = np.minimum(clear_age, ages[:, [event]])
        else:
            setting_events.append(event)
            set_age = np.minimum(set_age, ages[:, [event]])
    return MemoryBit(float(gain), tuple(setting_events), tuple(clearing_events))


def _compute_member_penalty(ages: _AgeMatrix, config: MemoryBitConfig) -> float:
    """Return the penalty in nats for choosing one event and whether it sets or clears."""
    return float(np.log(2 * ages.shape[1]) + config.member_penalty)


def _compute_information_gains(bits: BoolArray, one_hot_classes: FloatArray) -> FloatArray:
    """Return what each column of `bits`, of shape (sample_count, n), adds to the classes' log-likelihood."""
    class_sizes = one_hot_classes.sum(axis=1, keepdims=True).astype(float)
    counts_if_set = (one_hot_classes @ bits.astype(np.float32)).astype(float)
    return (
        _compute_log_likelihoods(counts_if_set)
        + _compute_log_likelihoods(class_sizes - counts_if_set)
        - _compute_log_likelihoods(class_sizes)
    )


def _compute_log_likelihoods(counts: FloatArray) -> FloatArray:
    """Return the maximum categorical log-likelihood of each column of `counts`."""
    totals = counts.sum(axis=0)
    return np.asarray(xlogy(counts, counts).sum(axis=0) - xlogy(totals, totals))

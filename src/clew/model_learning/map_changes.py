"""Find the events that change a map within an episode, as picking up a key opens a door.

An event is a visit to a cell, or an observation. Each change is modeled by a memory bit that one event sets.
Bits are added greedily, to predict the outcomes that the cell and the earlier bits leave most uncertain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import IntArray
from clew.model_learning.memory_bits import (
    EventTable,
    MemoryBit,
    MemoryBitConfig,
    PredictionTarget,
    fit_memory_bit,
)
from clew.model_learning.sequence import SymbolSequence


@dataclass(frozen=True)
class MapChangeConfig:
    # Each bit can double the number of states.
    max_bit_count: int = 3
    # The most frequent events are the candidates. More leaves fewer samples for each fit.
    max_event_count: int = 1500
    # Prediction targets of each of the three kinds. Each costs one fit.
    max_target_count: int = 6
    # A target needs more total entropy than this, in nats. Lower spends fits on noise.
    min_target_entropy: float = 9.0
    # An observation is rare if a smaller fraction of the episodes than this has it. Higher adds targets.
    rare_episode_fraction: float = 0.1
    # A bit must gain this many nats, and explain more than this fraction of its target's entropy.
    # Lower values accept the weak correlations that localization errors produce.
    min_gain: float = 3.0
    min_explained_fraction: float = 0.3
    bit: MemoryBitConfig = MemoryBitConfig(max_member_count=1)  # noqa: RUF009


_DEFAULT_CONFIG: Final = MapChangeConfig()


def split_cells(cells: IntArray, sequence: SymbolSequence, bits: list[MemoryBit]) -> IntArray:
    """Return a key for each row that identifies its cell in `cells` and the values of `bits`."""
    keys = cells
    for bit in bits:
        keys = 2 * keys + bit.compute_values(_encode_events(cells, sequence), sequence.timestep)
    return keys


def explain_map_changes(
    cells: IntArray,
    sequence: SymbolSequence,
    rng: np.random.Generator,
    config: MapChangeConfig = _DEFAULT_CONFIG,
) -> list[MemoryBit]:
    """Return memory bits for `split_cells`, given the cell of each row of `sequence`."""
    events = _encode_events(cells, sequence)
    occurrence_counts = np.bincount(events.ravel())
    event_count = min(config.max_event_count, int(np.count_nonzero(occurrence_counts)))
    candidate_events = np.argsort(-occurrence_counts)[:event_count]
    candidate_indexes = np.full(len(occurrence_counts), event_count)
    candidate_indexes[candidate_events] = np.arange(event_count)
    table = EventTable(candidate_indexes[events], event_count, sequence.timestep)

    step_rows = np.flatnonzero(sequence.timestep > 0)
    entry_rows = step_rows[cells[step_rows] != cells[step_rows - 1]]
    bits: list[MemoryBit] = []
    while len(bits) < config.max_bit_count and len(entry_rows):
        states = split_cells(cells, sequence, bits)
        state_actions = states[step_rows - 1] * sequence.action_count + sequence.action[step_rows]
        targets = [
            *_find_uncertain_targets(
                entry_rows - 1, states[entry_rows], sequence.observation[entry_rows], config
            ),
            *_find_uncertain_targets(step_rows - 1, state_actions, sequence.reward_symbol[step_rows], config),
            *_find_rare_observation_targets(states, sequence, config),
        ]
        best_bit = MemoryBit()
        for target in targets:
            bit = fit_memory_bit(table, target, rng, config.bit)
            bit = bit._replace(setting_events=tuple(candidate_events[list(bit.setting_events)]))
            is_new = all(bit.setting_events != other.setting_events for other in bits)
            if is_new and bit.explained_fraction > config.min_explained_fraction:
                best_bit = max(best_bit, bit)
        if best_bit.gain < config.min_gain:
            break
        bits.append(best_bit)
    return bits


def _encode_events(cells: IntArray, sequence: SymbolSequence) -> IntArray:
    """Return shape (row_count, 2). Cells have the even numbers, and observations the odd numbers."""
    return np.column_stack([2 * cells, 2 * sequence.observation + 1])


def _find_uncertain_targets(
    rows: IntArray, contexts: IntArray, outcomes: IntArray, config: MapChangeConfig
) -> Iterator[PredictionTarget]:
    """Group `rows` by context, and yield the groups whose outcomes have the most total entropy."""
    contexts = count_unique(contexts).inverse
    outcome_count = int(outcomes.max()) + 1
    pairs = count_unique(contexts * outcome_count + outcomes)
    pair_contexts = pairs.keys // outcome_count
    surprisals = np.log(np.bincount(contexts)[pair_contexts] / pairs.counts)
    entropies = sum_by_index(pair_contexts, pairs.counts * surprisals)
    target_count = min(config.max_target_count, int((entropies > config.min_target_entropy).sum()))
    for context in np.argsort(-entropies)[:target_count]:
        yield PredictionTarget(rows[contexts == context], outcomes[contexts == context])


def _find_rare_observation_targets(
    states: IntArray, sequence: SymbolSequence, config: MapChangeConfig
) -> Iterator[PredictionTarget]:
    """For each rare observation, yield whether an episode that came within one step of it observed it.

    Localization attributes an infrequent change to slips, so the change shows only in what it let an episode
    reach. A target has one row for each such episode.
    """
    episode_numbers = np.cumsum(sequence.timestep == 0)
    episode_count = episode_numbers[-1]
    counts = np.bincount(sequence.observation)
    rarest_observations = np.argsort(np.where(counts, counts, sequence.row_count))[: config.max_target_count]
    for observation in rarest_observations:
        observed_rows = np.flatnonzero((sequence.observation == observation) & (sequence.timestep > 0))
        positive_episodes, first_occurrences = np.unique(episode_numbers[observed_rows], return_index=True)
        if not 1 < len(positive_episodes) < config.rare_episode_fraction * episode_count:
            continue
        positive_rows = observed_rows[first_occurrences] - 1
        is_adjacent = np.isin(states, states[positive_rows])
        negative_rows = np.flatnonzero(is_adjacent & ~np.isin(episode_numbers, positive_episodes))
        is_last_in_episode = np.diff(episode_numbers[negative_rows], append=0) != 0
        rows = np.sort(np.append(positive_rows, negative_rows[is_last_in_episode]))
        yield PredictionTarget(rows, np.isin(episode_numbers[rows], positive_episodes).astype(np.int64))

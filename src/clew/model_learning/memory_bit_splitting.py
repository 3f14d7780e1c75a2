"""Find a memory bit on which to split every state of an `Hmm`, for a dependency over many steps.

Such a dependency improves the likelihood only when every intermediate state is split, so no single split
finds it. This splits all states on one bit, and merging then removes the copies that are not needed.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.counting import count_unique
from clew.array_types import BoolArray, IntArray
from clew.model_learning.hmm import Hmm
from clew.model_learning.memory_bits import (
    EventTable,
    MemoryBit,
    MemoryBitConfig,
    PredictionTarget,
    fit_memory_bit,
)


@dataclass(frozen=True)
class BitSplitConfig:
    # The state-actions whose outcomes one call tries to predict. Each costs one fit.
    target_count: int = 4
    # A state-action is sampled in proportion to its total entropy in nats, up to this cap.
    # Higher concentrates on frequent state-actions, whose entropy may be irreducible.
    max_sampling_weight: float = 600
    # Candidate events. More leaves fewer samples within `MemoryBitConfig.max_age_matrix_size`.
    max_event_count: int = 1200
    # Rarer events are not candidates. Lower admits more coincidences.
    min_event_occurrences: int = 4
    bit: MemoryBitConfig = MemoryBitConfig()  # noqa: RUF009


_DEFAULT_CONFIG: Final = BitSplitConfig()


def find_splitting_bit(
    hmm: Hmm, rng: np.random.Generator, config: BitSplitConfig = _DEFAULT_CONFIG
) -> BoolArray | None:
    """Fit memory bits to a sample of the least predictable state-actions.

    Returns:
        The value of the best bit in each row, or None if no bit gains more than its penalty.
    """
    targets = _sample_targets(hmm, rng, config)
    if not targets:
        return None
    table = _sample_events(hmm, rng, config)
    best_bit = max(MemoryBit(), *(fit_memory_bit(table, target, rng, config.bit) for target in targets))
    return best_bit.compute_values(table.events, table.timesteps) if best_bit.gain else None


def _sample_targets(hmm: Hmm, rng: np.random.Generator, config: BitSplitConfig) -> list[PredictionTarget]:
    """Up to half of the targets are reward symbols alone. The others include the next observation."""
    sequence = hmm.sequence

    def sample(transition_outcomes: IntArray, row_outcomes: IntArray, count: int) -> list[PredictionTarget]:
        state_actions = _sample_uncertain_state_actions(hmm, transition_outcomes, count, rng, config)
        row_sets = (np.flatnonzero(hmm.state_action_sequence == index) for index in state_actions)
        return [PredictionTarget(rows - 1, row_outcomes[rows]) for rows in row_sets]

    targets = sample(hmm.transitions.reward_symbol, sequence.reward_symbol, (config.target_count + 1) // 2)
    visible_outcomes = hmm.group_by_visible_outcome().inverse
    return targets + sample(visible_outcomes, sequence.encode_outcomes(), config.target_count - len(targets))


def _sample_uncertain_state_actions(
    hmm: Hmm, transition_outcomes: IntArray, count: int, rng: np.random.Generator, config: BitSplitConfig
) -> IntArray:
    """Sample up to `count` state-actions by their outcomes' total entropy, with the Gumbel-top-k trick."""
    outcome_count = int(transition_outcomes.max()) + 1
    groups = count_unique(hmm.transitions.state_action * outcome_count + transition_outcomes)
    state_actions = groups.keys // outcome_count
    counts = np.bincount(groups.inverse, hmm.transitions.counts)
    surprisals = np.log(hmm.action_totals[state_actions] / counts)
    entropies = np.bincount(state_actions, counts * surprisals, hmm.state_action_count)

    min_bit_penalty = np.log(config.max_event_count) + config.bit.member_penalty
    candidates = np.flatnonzero(entropies > min_bit_penalty)
    candidates = candidates[candidates >= hmm.sequence.action_count]  # This excludes BOUNDARY_STATE.
    weights = np.minimum(entropies[candidates], config.max_sampling_weight)
    priorities = np.log(weights) + rng.gumbel(size=len(candidates))
    return candidates[np.argsort(-priorities)[:count]]


def _sample_events(hmm: Hmm, rng: np.random.Generator, config: BitSplitConfig) -> EventTable:
    """Number each row's reward symbol, observation, state and state-action as events.

    If there are too many events, earlier columns have priority, and ties are broken at random.
    """
    sequence = hmm.sequence
    columns = [sequence.reward_symbol, sequence.observation, hmm.state_sequence, hmm.state_action_sequence]
    column_counts = [np.bincount(column) for column in columns]
    priorities = np.concatenate(
        [
            np.where(counts >= config.min_event_occurrences, rng.random(len(counts)) - rank, -np.inf)
            for rank, counts in enumerate(column_counts)
        ]
    )
    event_count = min(config.max_event_count, int(np.isfinite(priorities).sum()))
    event_indexes = np.full(len(priorities), event_count)
    event_indexes[np.argsort(-priorities)[:event_count]] = np.arange(event_count)
    offsets = np.cumsum([0, *map(len, column_counts[:-1])])
    return EventTable(event_indexes[np.column_stack(columns) + offsets], event_count, sequence.timestep)

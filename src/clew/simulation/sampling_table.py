"""Tables that sample most transitions of a model with one lookup, and no branch on the result.

The general method is inverse transform sampling: a 32-bit random `draw` is compared with the cumulative
probabilities of the (state, action) row. In most models every row has the same few cumulative probabilities.
A *band* is a range of draws that contains none of them, so all its draws give the same outcome in any row.
The high bits of a draw select its band, and the outcome is then looked up by (state, band, action).

Outcomes are stored as deltas from their state. The deltas of one state are its *pattern*, and states with
equal patterns share one copy, so the table of a large map stays in the CPU cache.
"""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.hash_table import hash_key
from clew.array_types import IndexArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.jit.compiler import jit_kernel, jit_struct, to_signed, to_unsigned
from clew.jit.records import Record, allocate_records

BUCKET_SHIFT: Final = 22  # A draw's bucket is `draw >> BUCKET_SHIFT`. A band is a run of buckets.
NO_DELTA: Final = -(2**31)  # The outcome ends the episode, or its reward is not `common_reward`.
_NO_BAND: Final = -1
_MAX_DRAW: Final = 2**32 - 1
_BUCKET_COUNT: Final = 2 ** (32 - BUCKET_SHIFT)
_PATTERN_HASH_MULTIPLIER: Final = 1_000_003


@dataclass(frozen=True)
class SamplingTableConfig:
    """These settings affect speed and memory, but not which outcome a draw selects."""

    # More bands send fewer draws to the linear search, but make every pattern longer.
    max_bands: int = 8
    # Bands for each outcome of an average row. It keeps the patterns in proportion to the model's size.
    bands_per_outcome: float = 1.5
    # A larger cache finds more duplicate patterns, but takes longer to clear for a small model.
    pattern_cache_size: int = 2**14
    # `common_reward` is the median of this many rewards. More is more representative, but slower to sort.
    reward_sample_size: int = 1001


_CONFIG: Final = SamplingTableConfig()


class _CdfEntry(Record):
    max_draw: np.uint32  # A higher draw moves on to the next entry of the row.
    outcome_index: np.uint32


@jit_struct
class SamplingTable(NamedTuple):
    """A state and an observation are packed into one integer, `state << state_shift | observation`.

    In a fully observed model, `state_shift` is 0 and both are the whole integer.
    """

    cdf: NDArray[Any]  # A `_CdfEntry` for each outcome, with the most likely outcome first in each row.
    band_offsets: NDArray[np.int32]  # For each bucket, the offset of its band in a pattern, or _NO_BAND.
    pattern_offsets: IndexArray  # For each state, the offset of its pattern in `deltas`.
    # At pattern offset + band offset + action: the packed outcome minus `state << state_shift`, or NO_DELTA.
    deltas: NDArray[np.int32]
    state_shift: int
    observation_mask: int
    common_reward: float

    @classmethod
    def from_model(cls, model: POMDP) -> SamplingTable:
        outcomes = model.outcomes
        cdf = allocate_records(_CdfEntry, len(outcomes.reward))
        _fill_cdf(outcomes, cdf)

        is_fully_observed = np.array_equal(outcomes.observation, outcomes.next_state)
        state_shift = 0 if is_fully_observed else len(model.spaces.allowed).bit_length()
        deltas_fit_int32 = model.states << state_shift < -NO_DELTA
        bands = _select_bands(model, cdf) if deltas_fit_int32 else []
        band_offsets = np.full(_BUCKET_COUNT, _NO_BAND, np.int32)
        for band, (first_bucket, end_bucket) in enumerate(bands):
            band_offsets[first_bucket:end_bucket] = band * model.actions

        reward_sample = np.sort(outcomes.reward[: _CONFIG.reward_sample_size])
        table = cls(
            cdf=cdf,
            band_offsets=band_offsets,
            pattern_offsets=np.zeros(model.states, np.uint32),
            # This is the size with no shared pattern. Pages that are never written take no memory.
            deltas=np.zeros(model.states * model.actions * len(bands), np.int32),
            state_shift=state_shift,
            observation_mask=_MAX_DRAW if is_fully_observed else 2**state_shift - 1,
            common_reward=float(reward_sample[len(reward_sample) // 2]),
        )
        band_draws = np.array([first_bucket << BUCKET_SHIFT for first_bucket, _ in bands], np.int64)
        _fill_patterns(table, outcomes, band_draws, np.zeros(_CONFIG.pattern_cache_size, np.uint32))
        return table

    def find_outcome(self, outcomes: TransitionTable, state_action: int, draw: int) -> int:
        """Return the index of the outcome that `draw` selects in row `state_action`, by linear search."""
        index = outcomes.indptr[state_action]
        while draw > self.cdf[index].max_draw:
            index = to_unsigned(index + 1)
        return self.cdf[index].outcome_index  # type: ignore[no-any-return]


def _select_bands(model: POMDP, cdf: NDArray[Any]) -> list[list[int]]:
    """Return the widest bands, each as [first bucket, end bucket]."""
    thresholds = cdf["max_draw"][cdf["max_draw"] < _MAX_DRAW]
    is_in_band = np.ones(_BUCKET_COUNT, bool)
    is_in_band[thresholds >> BUCKET_SHIFT] = False
    bands = np.flatnonzero(np.diff(is_in_band, prepend=False, append=False)).reshape(-1, 2).tolist()
    row_count = model.states * model.actions
    band_count = 1 if model.is_deterministic else round(_CONFIG.bands_per_outcome * len(cdf) / row_count)
    widest_first = sorted(bands, key=lambda band: band[1] - band[0], reverse=True)
    return widest_first[: min(band_count, _CONFIG.max_bands)]


@jit_kernel
def _fill_cdf(outcomes: TransitionTable, cdf: NDArray[Any]) -> None:
    for state_action in range(len(outcomes.indptr) - 1):
        first = to_signed(outcomes.indptr[state_action])
        end = to_signed(outcomes.indptr[state_action + 1])
        most_likely = first
        for outcome in range(first, end):
            if outcomes.probability[outcome] > outcomes.probability[most_likely]:
                most_likely = outcome
        cumulative_probability = 0.0
        for index in range(first, end):
            # The first outcome and the most likely one are swapped.
            outcome = most_likely if index == first else first if index == most_likely else index
            cumulative_probability += outcomes.probability[outcome]
            # The last entry takes every draw, so that rounding cannot lead the search out of the row.
            is_last = index == end - 1
            cdf[index].max_draw = _MAX_DRAW if is_last else min(cumulative_probability, 1.0) * _MAX_DRAW
            cdf[index].outcome_index = outcome


@jit_kernel
def _fill_patterns(
    table: SamplingTable, outcomes: TransitionTable, band_draws: IntArray, pattern_cache: IndexArray
) -> None:
    """Fill `table.deltas` and `table.pattern_offsets`.

    Args:
        band_draws: One draw from each band.
        pattern_cache: A direct-mapped cache of pattern offsets. A collision only stores a pattern twice.
    """
    deltas = table.deltas
    state_count = len(table.pattern_offsets)
    action_count = (len(outcomes.indptr) - 1) // state_count
    pattern_length = action_count * len(band_draws)
    next_offset = 0
    for state in range(state_count):
        key = 0
        for index in range(pattern_length):
            state_action = state * action_count + index % action_count
            outcome = table.find_outcome(outcomes, state_action, band_draws[index // action_count])
            is_common = (
                outcomes.ending[outcome] == Ending.CONTINUES
                and outcomes.reward[outcome] == table.common_reward
            )
            packed = to_signed(
                outcomes.next_state[outcome] << table.state_shift | outcomes.observation[outcome]
            )
            deltas[next_offset + index] = packed - (state << table.state_shift) if is_common else NO_DELTA
            key = key * _PATTERN_HASH_MULTIPLIER + deltas[next_offset + index]
        slot = hash_key(key, len(pattern_cache))
        is_duplicate = next_offset > 0
        for index in range(pattern_length):
            is_duplicate &= deltas[pattern_cache[slot] + index] == deltas[next_offset + index]
        if not is_duplicate:
            pattern_cache[slot] = next_offset
            next_offset += pattern_length
        table.pattern_offsets[state] = pattern_cache[slot]

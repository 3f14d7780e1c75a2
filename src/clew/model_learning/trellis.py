"""The sparse beliefs of a forward filter after each step, with beam pruning and posterior path sampling.

Each entry stores one predecessor, sampled in proportion to the weight that it contributed. Following the
predecessors from a sampled last entry gives a sample from the posterior over paths, with no backward pass.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.random import Rng, draw_uniform
from clew.jit.records import Record, to_record

_CAPACITY: Final = 2**18  # In entries. Once they are used, the caller must sample the path so far or restart.


@dataclass(frozen=True)
class BeamConfig:
    # States whose weight is below this fraction of the highest are pruned. Lower is more exact, and slower.
    threshold: float
    # A belief with more states than this is also resampled, which bounds the time for a step.
    max_width: int = 100


class _Cursor(Record):
    # The current belief is the entries [begin, end). The next belief, under construction, is [end, next_end).
    begin: int
    end: int
    next_end: int
    most_likely_entry: int
    add_count: int


@jit_struct
class Trellis(NamedTuple):
    state: IntArray  # For each entry.
    weight: FloatArray  # For each entry.
    predecessor: IntArray  # For each entry, an entry of the previous belief.
    next_entry: IntArray  # For each state, its entry in the next belief. Stale if it has none.
    rng: Rng
    cursor: _Cursor
    beam: BeamConfig

    @classmethod
    def create(cls, state_count: int, beam: BeamConfig, rng: Rng) -> Trellis:
        entry_count = _CAPACITY + 2 * state_count
        return cls(
            state=np.empty(entry_count, np.int64),
            weight=np.empty(entry_count),
            predecessor=np.empty(entry_count, np.int64),
            next_entry=np.zeros(state_count, np.int64),
            rng=rng,
            cursor=_Cursor.create(),
            beam=to_record(beam),
        )

    def restart(self, state: int) -> None:
        """Discard all entries, and put all of the belief on `state`."""
        cursor = self.cursor
        self.state[0] = state
        self.weight[0] = 1.0
        cursor.begin = 0
        cursor.end = 1
        cursor.next_end = 1
        cursor.most_likely_entry = 0

    def is_full(self) -> bool:
        return self.cursor.end > _CAPACITY

    def get_most_likely_state(self) -> int:
        return self.state[self.cursor.most_likely_entry]  # type: ignore[no-any-return]

    def add(self, state: int, weight: float, predecessor: int) -> None:
        """Add `weight` to `state` in the next belief, from the entry `predecessor` of the current belief."""
        cursor = self.cursor
        entry = self.next_entry[state]
        if cursor.end <= entry < cursor.next_end and self.state[entry] == state:
            self.weight[entry] += weight
            if draw_uniform(self.rng) * self.weight[entry] < weight:  # Weighted reservoir sampling.
                self.predecessor[entry] = predecessor
        else:
            entry = cursor.next_end
            self.state[entry] = state
            self.weight[entry] = weight
            self.predecessor[entry] = predecessor
            self.next_entry[state] = entry
            cursor.next_end += 1
        cursor.add_count += 1

    def advance(self) -> float:
        """Prune and normalize the next belief, and make it current. Return its total weight before that."""
        cursor = self.cursor
        max_weight = 0.0
        total_weight = 0.0
        for entry in range(cursor.end, cursor.next_end):
            max_weight = max(max_weight, self.weight[entry])
            total_weight += self.weight[entry]
        beam_threshold = self.beam.threshold * max_weight
        threshold = beam_threshold
        if cursor.next_end - cursor.end > self.beam.max_width:
            threshold = max(threshold, total_weight / self.beam.max_width / 2)
        # Resampling keeps a state below `threshold` with probability weight / threshold, at that weight.
        # This is unbiased, which matters in a diffuse belief, where any state may be the true one.
        is_resampling = threshold > beam_threshold

        cursor.begin = cursor.end
        for entry in range(cursor.begin, cursor.next_end):
            weight = self.weight[entry]
            if weight == max_weight:
                cursor.most_likely_entry = cursor.end
            elif not weight > threshold * (draw_uniform(self.rng) if is_resampling else 1.0):
                continue
            self.state[cursor.end] = self.state[entry]
            self.predecessor[cursor.end] = self.predecessor[entry]
            self.weight[cursor.end] = max(weight, threshold) / total_weight
            cursor.end += 1
        cursor.next_end = cursor.end
        return total_weight

    def sample_path(self, states: IntArray, first_row: int, last_row: int) -> None:
        """Sample the path since the last restart into `states[first_row : last_row + 1]`.

        Then restart at the path's last state.
        """
        remainder = draw_uniform(self.rng)
        entry = self.cursor.begin
        while entry < self.cursor.end - 1 and remainder >= self.weight[entry]:
            remainder -= self.weight[entry]
            entry += 1
        for row in range(last_row, first_row - 1, -1):
            states[row] = self.state[entry]
            entry = self.predecessor[entry]
        self.restart(states[last_row])

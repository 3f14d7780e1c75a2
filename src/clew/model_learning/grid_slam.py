"""Simultaneous localization and mapping (SLAM) on a grid, for episodes that all start in the same cell.

The map counts the observations on entering each cell. Gibbs sampling draws each episode's path from its
posterior, given the motion model and the map of the other episodes. The paths are lengthened gradually, so
the map grows outward from the start, and many episodes determine each wall. Memory bits then explain the
cells whose behavior changes within an episode (`map_changes`).
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.algorithms.hash_table import NOT_FOUND, HashTable
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.jit.random import Rng
from clew.jit.records import to_record
from clew.model_learning.cost_model import estimate_filtering_cost
from clew.model_learning.hmm import Hmm
from clew.model_learning.map_changes import explain_map_changes, split_cells
from clew.model_learning.memory_bits import MemoryBit
from clew.model_learning.motion_model import MotionModel
from clew.model_learning.sequence import SymbolSequence
from clew.model_learning.trellis import BeamConfig, Trellis

_MAX_CELL_COUNT: Final = 2**16
_START_CELL: Final = 0
_NO_CELL: Final = -1
_EPISODES_PER_BATCH: Final = 100  # Cancellation is checked between batches.


@dataclass(frozen=True)
class SlamConfig:
    # The weight of the motion model's observation prior, in visits. Lower lets one wrong path create a wall.
    prior_count: float = 3.0
    # The probability that the observation changes without a move, or that a move cannot be undone.
    # Higher tolerates more sensor noise, and constrains the paths less.
    inconsistency_probability: float = 1e-5
    # See `BeamConfig.threshold`.
    beam_threshold: float = 2e-3
    # Paths start with this many rows, and grow by this factor. Higher is cheaper, and distorts the map.
    initial_horizon: int = 10
    horizon_growth_factor: float = 1.2
    # The map is grown from about this many of the latest rows. More is more accurate, and slower.
    mapping_row_count: int = 80_000


_DEFAULT_CONFIG: Final = SlamConfig()


@jit_struct
class _GridMap(NamedTuple):
    motion: MotionModel
    cells: HashTable  # The keys are positions, and their indexes are cells.
    neighbor_cache: IntArray  # (cell, action). _NO_CELL until it is needed.
    observation_counts: FloatArray  # (cell, observation), on entering the cell.
    entry_counts: FloatArray  # (cell,)
    trellis: Trellis
    config: SlamConfig

    def get_neighbor(self, cell: int, action: int) -> int:
        """Return the cell that `action` leads to, adding it if it is new. In a full map that is `cell`."""
        if self.neighbor_cache[cell, action] == _NO_CELL:
            neighbor = self.cells.insert(self.cells.keys[cell] + self.motion.displacement[action])
            self.neighbor_cache[cell, action] = cell if neighbor == NOT_FOUND else neighbor
        return self.neighbor_cache[cell, action]  # type: ignore[no-any-return]

    def update_belief(self, observation: int, action: int, next_observation: int) -> float:
        """Advance the belief over cells by one step. Return the probability of `next_observation`."""
        trellis = self.trellis
        motion = self.motion
        config = self.config
        action_count = len(motion.displacement)
        for executed_action in range(action_count):
            is_intended = executed_action == action
            probability = motion.slip / action_count + (1 - motion.slip if is_intended else 0.0)
            is_move = motion.can_move[observation, executed_action]
            if is_move:
                is_consistent = motion.can_move[next_observation, motion.inverse_action[executed_action]]
            else:
                is_consistent = next_observation == observation
            if not is_consistent:
                if not is_intended:
                    continue
                probability *= config.inconsistency_probability

            prior = (
                config.prior_count * motion.observation_prior[observation, executed_action, next_observation]
            )
            for entry in range(trellis.cursor.begin, trellis.cursor.end):
                cell = trellis.state[entry]
                weight = trellis.weight[entry] * probability
                if is_move:
                    cell = self.get_neighbor(cell, executed_action)
                    count = self.observation_counts[cell, next_observation]
                    weight *= (count + prior) / (self.entry_counts[cell] + config.prior_count)
                trellis.add(cell, weight, entry)
        return trellis.advance()

    def count_path(
        self, cells: IntArray, observations: IntArray, begin: int, end: int, weight: float
    ) -> None:
        """Add `weight` to the counts for each cell that the path enters in the rows [begin, end)."""
        for row in range(begin, end):
            if cells[row] != _NO_CELL and (row == begin or cells[row] != cells[row - 1]):
                self.observation_counts[cells[row], observations[row]] += weight
                self.entry_counts[cells[row]] += weight


@jit_kernel
def _resample_paths(
    grid_map: _GridMap,
    actions: IntArray,
    observations: IntArray,
    episode_bounds: IntArray,
    horizon: int,
    cells: IntArray,
) -> float:
    """Run one Gibbs sweep over `cells`, in the first `horizon` rows of each episode in `episode_bounds`.

    Return the log-likelihood of those rows' observations.
    """
    trellis = grid_map.trellis
    log_likelihood = 0.0
    for episode in range(len(episode_bounds) - 1):
        begin = episode_bounds[episode]
        end = min(episode_bounds[episode + 1], begin + horizon)
        grid_map.count_path(cells, observations, begin, end, -1.0)
        trellis.restart(_START_CELL)
        cells[begin] = _START_CELL
        start_count = grid_map.observation_counts[_START_CELL, observations[begin]]
        log_likelihood += np.log((start_count + 0.5) / (grid_map.entry_counts[_START_CELL] + 1))
        first_unsampled_row = begin + 1
        for row in range(begin + 1, end):
            probability = grid_map.update_belief(observations[row - 1], actions[row], observations[row])
            log_likelihood += np.log(probability)
            if row + 1 == end or trellis.is_full():
                trellis.sample_path(cells, first_unsampled_row, row)
                first_unsampled_row = row + 1
        grid_map.count_path(cells, observations, begin, end, 1.0)
    return log_likelihood


class GridSlam:
    """A map, and the cell of each row of a sequence."""

    def __init__(
        self, motion: MotionModel, row_count: int, rng: Rng, config: SlamConfig = _DEFAULT_CONFIG
    ) -> None:
        """Create an empty map for a sequence of `row_count` rows. Call `build_map` next."""
        observation_count, action_count = motion.can_move.shape
        self._config = config
        self._map = _GridMap(
            motion=motion,
            cells=HashTable.create(_MAX_CELL_COUNT),
            neighbor_cache=np.full((_MAX_CELL_COUNT, action_count), _NO_CELL),
            observation_counts=np.zeros((_MAX_CELL_COUNT, observation_count)),
            entry_counts=np.zeros(_MAX_CELL_COUNT),
            trellis=Trellis.create(_MAX_CELL_COUNT, BeamConfig(config.beam_threshold), rng),
            config=to_record(config),
        )
        self._map.cells.insert(0)  # _START_CELL is at position 0.
        self._cell_sequence = np.full(row_count, _NO_CELL)
        self._memory_bits: list[MemoryBit] = []

    @property
    def cost(self) -> int:
        """The cost of all localization so far, in `ComputeBudget` units."""
        return estimate_filtering_cost(self._map.trellis.cursor.add_count)

    def build_map(self, sequence: SymbolSequence, budget: ComputeBudget) -> float:
        """Localize every row of `sequence`. `budget` can cancel this, but is not charged: see `cost`.

        Returns:
            The mean log-likelihood of a recent row's observation, given the map of the other episodes.
        """
        config = self._config
        bounds = _find_episode_bounds(sequence, 0)
        older_episode_count = int(np.searchsorted(bounds, sequence.row_count - config.mapping_row_count))
        older_episode_count = min(older_episode_count, len(bounds) - 2)
        older_bounds = bounds[: older_episode_count + 1]
        recent_bounds = bounds[older_episode_count:]
        max_length = int(sequence.timestep.max()) + 1

        horizon = float(config.initial_horizon)
        while horizon < config.horizon_growth_factor * max_length:
            self._localize(sequence, recent_bounds, round(horizon))
            horizon *= config.horizon_growth_factor
            budget.charge(0)
        for episode in range(0, older_episode_count, _EPISODES_PER_BATCH):
            self._localize(sequence, older_bounds[episode : episode + _EPISODES_PER_BATCH + 1], max_length)
            budget.charge(0)
        recent_row_count = int(sequence.row_count - recent_bounds[0])
        return self._localize(sequence, recent_bounds, max_length) / recent_row_count

    def fit_memory_bits(self, sequence: SymbolSequence, rng: np.random.Generator) -> None:
        self._memory_bits = explain_map_changes(self._cell_sequence, sequence, rng)

    def select_rows(self, keep_mask: BoolArray) -> None:
        """Drop the other rows. Their counts stay in the map."""
        self._cell_sequence = self._cell_sequence[keep_mask]

    def build_hmm(self, sequence: SymbolSequence) -> Hmm:
        """Localize any new rows. Return the model whose states are (cell, memory bits, observation)."""
        known_row_count = len(self._cell_sequence)
        new_cells = np.full(sequence.row_count - known_row_count, _NO_CELL)
        self._cell_sequence = np.append(self._cell_sequence, new_cells)
        self._localize(sequence, _find_episode_bounds(sequence, known_row_count), sequence.row_count)
        cell_keys = split_cells(self._cell_sequence, sequence, self._memory_bits)
        return Hmm.from_state_sequence(
            sequence, cell_keys * sequence.observation_count + sequence.observation
        )

    def _localize(self, sequence: SymbolSequence, episode_bounds: IntArray, horizon: int) -> float:
        return _resample_paths(
            self._map, sequence.action, sequence.observation, episode_bounds, horizon, self._cell_sequence
        )


def _find_episode_bounds(sequence: SymbolSequence, first_row: int) -> IntArray:
    """Return the first row of each episode from `first_row` on, followed by the row count."""
    return np.append(first_row + np.flatnonzero(sequence.timestep[first_row:] == 0), sequence.row_count)

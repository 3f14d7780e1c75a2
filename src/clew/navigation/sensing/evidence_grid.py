"""Accumulates the evidence of scans about each cell, with a saturating count of hits less misses.

One hit makes a cell occupied, so that the robot avoids it at once. Repeated hits confirm it, which findings
and corrected maps require. A mapped obstacle is cleared only by a run of misses with no hit between them.
Allowing for error, a hit near a mapped surface is attributed to it, and a miss near a hit is ignored.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.envs.grid.layout import Grid
from clew.envs.grid.transform import FREE
from clew.navigation.sensing.ray_casting import CellEvidence, fill_squares, find_expected_hits, trace_beams
from clew.navigation.sensing.scan import Points, Scan, get_pixel_mapping, locate_points
from clew.navigation.sensing.scan_matcher import Match

_CENTER_TOLERANCE: Final = 1e-3  # In cells.
_MIN_MASKED_COUNT: Final = 2000


@dataclass(frozen=True)
class EvidenceConfig:
    # The net hits that confirm an obstacle, with an exact pose and with a noisy one. As many misses clear it.
    # Higher values report fewer false obstacles, and notice later that one has gone.
    confirmation_count: int = 3
    noisy_confirmation_count: int = 3
    # The misses that clear a mapped obstacle, each at most `max_miss_interval` scans after the last.
    # Higher counts erase fewer real walls, and find fewer shortcuts in passing.
    clearing_count: int = 5
    max_miss_interval: int = 10
    # A hit less than this far beyond the tolerance, in meters, is avoided but confirms nothing, because a
    # map's surfaces are rarely exact.
    map_error: float = 0.05
    # A scan does not match the map if its unexpected hits and the mapped obstacles that it sees through
    # both outnumber this fraction of its expected hits, plus `mismatch_margin`. All are counted in cells.
    # A change to a building rarely adds and removes that much at once. A wrong pose does.
    mismatch_fraction: float = 0.5
    mismatch_margin: int = 2


_METRIC_CONFIG: Final = EvidenceConfig()
# Without a metric frame the locations are whole cells, which have no range error.
_CELL_CONFIG: Final = EvidenceConfig(
    confirmation_count=1, noisy_confirmation_count=2, clearing_count=2, map_error=0
)


class Measurement(NamedTuple):
    """What one scan shows, as arrays of cell indexes. Only those of `confirming_cells` may repeat."""

    hit_cells: IntArray  # Without the mapped obstacles that are already occupied.
    confirming_cells: IntArray  # The hits that count toward a confirmation, or that renew a mapped obstacle.
    free_cells: IntArray
    missed_cells: IntArray  # Those of `free_cells` that are occupied, and are not near a hit.
    is_trusted: bool  # If not, it confirms nothing and clears no mapped obstacle.


class EvidenceGrid:
    """The public arrays have one entry for each cell, in row-major order."""

    def __init__(self, grid: Grid) -> None:
        self.config = _METRIC_CONFIG if grid.frame else _CELL_CONFIG
        self._map_error = self.config.map_error / (grid.frame.cell_size if grid.frame else 1)
        is_mapped = ~np.ascontiguousarray(grid.free if grid.obstacle_free is None else grid.obstacle_free)
        pixel_scale, pixel_offset = get_pixel_mapping(grid)
        self._cells = CellEvidence(
            is_mapped=is_mapped,
            score=is_mapped * np.int8(self.config.clearing_count),
            is_confirmed=is_mapped.copy(),
            scratch_mask=np.zeros_like(is_mapped),
            is_free_pixel=grid.frame.pixels == FREE if grid.frame else ~is_mapped,
            pixel_scale=pixel_scale,
            pixel_offset=pixel_offset,
        )
        self.is_mapped = is_mapped.ravel()
        self.score = self._cells.score.ravel()
        self.is_confirmed = self._cells.is_confirmed.ravel()
        self.is_transparent = np.zeros(is_mapped.size, bool)  # Mapped obstacles that misses cannot clear.
        self._last_miss_scan = np.zeros(is_mapped.size, np.int64)
        self._scan_count = 0
        self._free_cell_buffer = np.empty(is_mapped.size, np.int64)

    def count_mismatches(self, scan: Scan) -> int:
        """Count the cells in which the points of `scan` contradict this grid."""
        new_obstacle_count = (self.score[self._to_cells(scan.hits)] == 0).sum()
        return int(new_obstacle_count + (self.score[self._to_cells(scan.free_points)] > 0).sum())

    def measure(self, match: Match) -> Measurement:
        """Apply the inverse sensor model to a scan, without changing the evidence."""
        scan, _, surface_distances, tolerance = match
        hit_indexes, is_inside = locate_points(scan.hits, self._cells.score.shape)
        margin = tolerance + self._map_error
        # Where an unmapped obstacle meets a wall, the hits beside the wall belong to the obstacle too.
        is_confirming = self._find_near(hit_indexes, scan.hits[surface_distances > margin], margin + 0.5)
        is_on_mapped = self.is_mapped[hit_indexes]
        is_confirming |= is_on_mapped
        is_hit = is_inside & (is_confirming | (surface_distances > tolerance))
        free_cells = self._find_free_cells(scan, tolerance)
        missed = free_cells[self.score[free_cells] > 0]
        if len(missed):
            radius = tolerance + 0.5 - _CENTER_TOLERANCE
            is_near_hit = self._find_near(missed, scan.hits[is_hit & ~is_on_mapped], radius)
            is_near_hit |= self.is_mapped[missed] & self._find_near(missed, scan.hits, radius)
            missed = missed[~is_near_hit]
        return Measurement(
            hit_cells=sort_unique(hit_indexes[is_hit & ~(is_on_mapped & (self.score[hit_indexes] > 0))]),
            confirming_cells=hit_indexes[is_inside & is_confirming],
            free_cells=free_cells,
            missed_cells=missed,
            is_trusted=self._is_consistent(match, int(self.is_mapped[missed].sum())),
        )

    def update(self, measurement: Measurement, is_pose_noisy: bool) -> None:
        config = self.config
        score = self.score
        self._scan_count += 1
        missed = measurement.missed_cells
        if len(missed):
            is_mapped = self.is_mapped[missed]
            score[missed[~is_mapped]] -= 1
            walls = missed[is_mapped & ~self.is_transparent[missed] & measurement.is_trusted]
            is_new_run = self._scan_count - self._last_miss_scan[walls] > config.max_miss_interval
            score[walls] = np.where(is_new_run, config.clearing_count, score[walls]) - 1
            self._last_miss_scan[walls] = self._scan_count
        if measurement.is_trusted:
            hit = measurement.confirming_cells
            max_score = config.noisy_confirmation_count if is_pose_noisy else config.confirmation_count
            score[hit] = np.where(
                self.is_mapped[hit], config.clearing_count, np.minimum(score[hit] + 1, max_score)
            )
            self.is_confirmed[hit] |= score[hit] >= max_score
        score[measurement.hit_cells] = np.maximum(score[measurement.hit_cells], 1)

    def _is_consistent(self, match: Match, missed_wall_count: int) -> bool:
        config = self.config
        # The first scan takes the slow path, so that its kernel is not compiled while the robot moves.
        if missed_wall_count <= config.mismatch_margin and self._scan_count:
            return True
        hits = match.scan.hits
        is_expected = np.empty(len(hits), bool)
        find_expected_hits(self._cells, hits, match.tolerance, is_expected)
        expected_count, unexpected_count = (
            len(np.unique(hits[mask].round())) for mask in (is_expected, ~is_expected)
        )
        max_count = config.mismatch_fraction * expected_count + config.mismatch_margin
        return min(unexpected_count, missed_wall_count) <= max_count

    def _find_free_cells(self, scan: Scan, tolerance: float) -> IntArray:
        cells = self._cells
        if scan.beams:
            count = trace_beams(cells, scan.beams, tolerance, self._free_cell_buffer)
            return self._free_cell_buffer[:count].copy()
        indexes, is_evidence = locate_points(scan.free_points, cells.score.shape)
        if cells.pixel_scale > 1:
            # A cell spans several pixels, and a ray through its free part is no evidence about the rest. So a
            # point clears a mapped obstacle only if it lies on the obstacle's pixels or at the cell's center.
            is_centered = abs(scan.free_points - np.round(scan.free_points)) < _CENTER_TOLERANCE
            pixel_points = cells.pixel_scale * scan.free_points + cells.pixel_offset
            is_free_pixel = cells.is_free_pixel.ravel()[
                locate_points(pixel_points, cells.is_free_pixel.shape)[0]
            ]
            is_evidence &= is_centered | ~is_free_pixel | ~self.is_mapped[indexes]
        return sort_unique(indexes[is_evidence])

    def _find_near(self, cell_indexes: IntArray, points: Points, radius: float) -> BoolArray:
        """Return whether each cell's center is within `radius` of one of `points`, along both axes."""
        mask = self._cells.scratch_mask
        fill_squares(mask, points, radius, True)
        is_near = mask.ravel()[cell_indexes]
        fill_squares(mask, points, radius, False)
        return is_near

    def _to_cells(self, points: Points) -> IntArray:
        indexes, is_inside = locate_points(points, self._cells.score.shape)
        return sort_unique(indexes[is_inside])


def sort_unique(cell_indexes: IntArray) -> IntArray:
    """Like `numpy.unique`. A scan covers a narrow range of indexes, so a mask beats sorting many."""
    if not len(cell_indexes):
        return cell_indexes
    if len(cell_indexes) < _MIN_MASKED_COUNT:
        ordered = np.sort(cell_indexes)
        return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    min_index = int(cell_indexes.min())
    is_present = np.zeros(cell_indexes.max() - min_index + 1, bool)
    is_present[cell_indexes - min_index] = True
    return np.flatnonzero(is_present) + min_index

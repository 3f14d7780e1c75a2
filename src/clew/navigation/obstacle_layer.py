"""The costmap's obstacle layer: the cells that the sensor model finds occupied, inflated by the radius.

A cell is occupied if it contains an obstacle. It is blocked if the robot, centered on it, would touch one.
Each cell counts the occupied cells within that footprint, so a scan only updates the cells that it changes.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import ndimage
lazy from scipy.signal import oaconvolve

from clew.array_types import BoolArray, IntArray
from clew.envs.grid.layout import Cell, Grid, inflate_obstacles
from clew.navigation.sensing.evidence_grid import EvidenceGrid, Measurement, sort_unique


class CellUpdate(NamedTuple):
    blocked: IntArray  # Distinct cell indexes.
    confirmed: IntArray  # Those of `blocked` whose obstacle is confirmed. They may repeat.
    free: IntArray  # Distinct cells in which the robot fits.


class ObstacleLayer:
    """Arrays have one entry for each cell, in row-major order."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.evidence = EvidenceGrid(grid)
        self.is_mapped = self.evidence.is_mapped
        self.is_occupied = self.is_mapped.copy()
        self._radius = math.ceil(min(grid.radius, max(grid.free.shape)))  # In whole cells.
        footprint = inflate_obstacles(np.pad([[True]], self._radius), grid.radius)
        self._footprint_offsets = np.array(np.nonzero(footprint)) - self._radius  # Rows, then columns.
        # For each cell, the occupied cells in its footprint. The border of the map counts as occupied.
        self.obstacle_counts = self.is_occupied.astype(np.int32)
        if self._radius:
            padded = np.pad(self.is_mapped.reshape(grid.free.shape), self._radius, constant_values=True)
            self.obstacle_counts[:] = np.rint(oaconvolve(padded.astype(float), footprint, "valid")).ravel()
        self.unmapped_obstacle_counts = np.zeros(grid.free.size, np.int32)

    def integrate(self, measurement: Measurement, is_pose_noisy: bool) -> CellUpdate:
        """Mark and clear obstacles. The parameters are those of `EvidenceGrid.update`."""
        evidence = self.evidence
        hit = measurement.hit_cells
        evidence.update(measurement, is_pose_noisy)
        cleared = measurement.missed_cells[evidence.score[measurement.missed_cells] == 0]
        self.update_counts(np.concatenate([hit, cleared]))
        candidates = measurement.free_cells
        if len(cleared) and self._radius:
            candidates = sort_unique(np.concatenate([candidates, self.inflate_cells(cleared)]))
        # A cell that is free on the map is known to be clear of the map's own obstacles.
        obstacle_counts = np.where(
            self.grid.free.ravel()[candidates],
            self.unmapped_obstacle_counts[candidates],
            self.obstacle_counts[candidates],
        )
        covered, sources = self._list_footprints(hit)
        confirmed = covered[evidence.is_confirmed[sources]]
        return CellUpdate(sort_unique(covered), confirmed, free=candidates[obstacle_counts == 0])

    def restore_transparent_walls(self, cell_index: int, is_visited: BoolArray) -> IntArray:
        """After a collision at `cell_index`, restore the mapped obstacles there that scans had cleared.

        The sensor sees through them, so each connected region is restored whole, and permanently. A region
        in which a cell `is_visited` is a real opening, and is left. Return the cells that become blocked.
        """
        is_cleared = self.is_mapped & ~self.is_occupied
        touched = self.inflate_cells(np.array([cell_index]))
        if not is_cleared[touched].any():
            return touched[:0]
        labels = ndimage.label(is_cleared.reshape(self.grid.free.shape), np.ones((3, 3)))[0].ravel()
        regions = np.setdiff1d(labels[touched], [0, *labels[is_visited]])
        restored = np.flatnonzero(np.isin(labels, regions))
        self.evidence.is_transparent[restored] = True
        self.evidence.score[restored] = self.evidence.config.clearing_count
        self.update_counts(restored)
        return self.inflate_cells(restored)

    def update_counts(self, cell_indexes: IntArray) -> None:
        """Account for a change in the evidence score of the distinct cells `cell_indexes`."""
        changed = cell_indexes[self.is_occupied[cell_indexes] != (self.evidence.score[cell_indexes] > 0)]
        if len(changed):
            self.is_occupied[changed] ^= True
            covered, sources = self._list_footprints(changed)
            increments = np.where(self.is_occupied[sources], 1, -1).astype(np.int32)
            np.add.at(self.obstacle_counts, covered, increments)
            np.add.at(self.unmapped_obstacle_counts, covered, increments * ~self.is_mapped[sources])

    def compute_clearance(self, cell: Cell) -> float:
        """Return the distance in cells to the nearest occupied one, up to what the robot's radius needs."""
        x, y = cell
        left = max(x - self._radius, 0)
        top = max(y - self._radius, 0)
        is_occupied = self.is_occupied.reshape(self.grid.free.shape)
        rows, columns = is_occupied[top : y + self._radius + 1, left : x + self._radius + 1].nonzero()
        limit = min(self.grid.radius + 0.5, x + 1, y + 1, self.grid.width - x, self.grid.height - y)
        return float(np.hypot(columns + (left - x), rows + (top - y)).min(initial=limit))

    def inflate_cells(self, cell_indexes: IntArray) -> IntArray:
        """Return the distinct cells in the footprints of `cell_indexes`."""
        return sort_unique(self._list_footprints(cell_indexes)[0])

    def _list_footprints(self, cell_indexes: IntArray) -> tuple[IntArray, IntArray]:
        """Return the cells in each given cell's footprint, with repetitions, and the given cell for each."""
        if not (self._radius and len(cell_indexes)):
            return cell_indexes, cell_indexes
        rows, columns = np.divmod(cell_indexes[:, None], self.grid.width)
        rows = rows + self._footprint_offsets[0]
        columns = columns + self._footprint_offsets[1]
        is_inside = (columns >= 0) & (columns < self.grid.width) & (rows >= 0) & (rows < self.grid.height)
        return (rows * self.grid.width + columns)[is_inside], cell_indexes.repeat(is_inside.sum(axis=1))

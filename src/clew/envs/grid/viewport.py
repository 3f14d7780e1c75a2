"""The part of a grid that a picture shows, and the mapping from its cells to pixels."""

import math
from typing import Final, NamedTuple

import numpy as np

from clew.envs.grid.layout import Grid
from clew.envs.grid.style import MARGIN, SUPERSAMPLING

# In pixels of the final picture.
_TARGET_SIZE: Final = 900  # The longer side.
_MAX_CELL_SIZE: Final = 56
_MIN_CELL_TICK_SPACING: Final = 26
_MIN_METER_TICK_SPACING: Final = 44  # Labels in meters are longer.


class Viewport(NamedTuple):
    """The cells with left <= x < right and top <= y < bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_grid(cls, grid: Grid) -> Viewport:
        """Show all of a maze. Crop a ROS map to its free cells, since most of it is often unknown space."""
        if grid.frame is None:
            return cls(0, 0, grid.width, grid.height)
        columns = np.flatnonzero(grid.free.any(axis=0))
        rows = np.flatnonzero(grid.free.any(axis=1))
        border = 2 + max(np.ptp(columns), np.ptp(rows)) // 25
        return cls(
            left=int(max(columns[0] - border, 0)),
            top=int(max(rows[0] - border, 0)),
            right=int(min(columns[-1] + border + 1, grid.width)),
            bottom=int(min(rows[-1] + border + 1, grid.height)),
        )

    @property
    def cell_size(self) -> int:
        """In supersampled pixels."""
        longer_side = max(self.right - self.left, self.bottom - self.top)
        return SUPERSAMPLING * max(1, min(_MAX_CELL_SIZE, round(_TARGET_SIZE / longer_side)))

    @property
    def image_size(self) -> tuple[int, int]:
        """The width and height in supersampled pixels, without the margins."""
        return (self.right - self.left) * self.cell_size, (self.bottom - self.top) * self.cell_size

    def to_pixel(self, x: float, y: float) -> tuple[float, float]:
        """Convert cell coordinates to supersampled pixels. Integer coordinates are cell centers."""
        cell_size = self.cell_size
        return MARGIN + (x - self.left + 0.5) * cell_size, MARGIN + (y - self.top + 0.5) * cell_size

    def compute_ticks(self, grid: Grid, axis: int) -> list[tuple[float, str]]:
        """Return (cell coordinate, label) for each tick of the x axis (0) or the y axis (1).

        Labels are in user coordinates. A rotated ROS map has no ticks.
        """
        first_cell, last_cell = (self.left, self.right - 1) if axis == 0 else (self.top, self.bottom - 1)
        if grid.frame is None:
            first_value: float = first_cell
            last_value: float = last_cell
            value_per_cell: float = 1
            min_spacing = _MIN_CELL_TICK_SPACING
            unit = ""
        elif grid.frame.origin[2] == 0:
            first_value = grid.frame.to_meters(first_cell, first_cell)[axis]
            last_value = grid.frame.to_meters(last_cell, last_cell)[axis]
            value_per_cell = grid.frame.cell_size if axis == 0 else -grid.frame.cell_size
            min_spacing = _MIN_METER_TICK_SPACING
            unit = " m"
        else:
            return []
        min_interval = abs(value_per_cell) * min_spacing * SUPERSAMPLING / self.cell_size
        interval = _round_up_interval(max(min_interval, abs(value_per_cell)))
        low, high = sorted((first_value, last_value))
        values = (
            index * interval for index in range(math.ceil(low / interval), math.floor(high / interval) + 1)
        )
        return [(first_cell + (value - first_value) / value_per_cell, f"{value:g}{unit}") for value in values]


def _round_up_interval(interval: float) -> float:
    """Round up to 1, 2 or 5 times a power of 10."""
    magnitude: float = 10 ** math.floor(math.log10(interval))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= interval)

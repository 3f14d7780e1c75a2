"""Conversion between grid cells and the coordinates of a ROS map's frame, in meters."""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IntArray

# The gray levels that ROS map savers write.
FREE: Final = 254
UNKNOWN: Final = 205
OCCUPIED: Final = 0

_MAX_CELL_OFFSET: Final = 2**30  # Larger offsets are clipped, and are still outside any map.


@dataclass(frozen=True, eq=False)
class MapTransform:
    """The pose and scale of a grid. Rows count down from the top, but the frame's y axis points up."""

    origin: tuple[float, float, float]  # x, y (meters) and yaw (radians) of the bottom left corner.
    cell_size: float  # Meters.
    row_count: int  # The height, in cells.

    def to_cells(self, x: FloatArray, y: FloatArray) -> tuple[IntArray, IntArray]:
        """Return the columns and rows that contain these points. They may be outside the grid."""
        origin_x, origin_y, yaw = self.origin
        local_x, local_y = _rotate(x - origin_x, y - origin_y, -yaw)
        return self._discretize(local_x), self.row_count - 1 - self._discretize(local_y)

    def to_cell(self, x: float, y: float) -> tuple[int, int]:
        """Return the column and row that contain one point."""
        column, row = self.to_cells(np.asarray(x, float), np.asarray(y, float))
        return int(column), int(row)

    def to_points(self, column: Any, row: Any) -> tuple[Any, Any]:
        """Return x and y in meters, for scalars or arrays. Integer coordinates are cell centers."""
        origin_x, origin_y, yaw = self.origin
        x, y = _rotate((column + 0.5) * self.cell_size, (self.row_count - row - 0.5) * self.cell_size, yaw)
        return origin_x + x, origin_y + y

    def to_meters(self, column: float, row: float) -> tuple[float, float]:
        """Return one point for display: rounded to a micrometer, and never −0.0."""
        x, y = self.to_points(column, row)
        return round(float(x), 6) + 0.0, round(float(y), 6) + 0.0

    def _discretize(self, meters: FloatArray) -> IntArray:
        offset = np.clip(meters / self.cell_size, -_MAX_CELL_OFFSET, _MAX_CELL_OFFSET)
        # Rounding first puts 0.6 in cell 3 when cell_size is 0.2, although 0.6 / 0.2 is 2.9999999999999996.
        return np.floor(np.round(offset, 7)).astype(int)


@dataclass(frozen=True, eq=False)
class OccupancyImage(MapTransform):
    """A grid's transform, with the ROS map image from which the grid was built."""

    background: NDArray[np.uint8]  # The part of the original image that the grid covers, for drawing.
    pixels: NDArray[np.uint8]  # The whole image, classified as FREE, UNKNOWN or OCCUPIED.
    resolution: float  # Meters per pixel.

    @property
    def pixel_transform(self) -> MapTransform:
        """The transform whose cells are the elements of `pixels`."""
        return MapTransform(self.origin, self.resolution, len(self.pixels))


def lookup_cells(table: NDArray[Any], columns: Any, rows: Any, default: Any) -> NDArray[Any]:
    """Return `table[rows, columns]`, with `default` where the indexes are out of bounds."""
    is_inside = (columns >= 0) & (columns < table.shape[1]) & (rows >= 0) & (rows < table.shape[0])
    # Multiplying by the mask redirects the out-of-bounds indexes to element (0, 0).
    return np.asarray(np.where(is_inside, table[rows * is_inside, columns * is_inside], default))


def _rotate(x: Any, y: Any, angle: float) -> tuple[Any, Any]:
    return x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)

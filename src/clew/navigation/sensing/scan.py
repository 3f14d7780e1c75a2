"""A range scan in grid coordinates.

A point is the complex number column + row × 1j, with integers at the centers of cells, so that a rigid
transform is one multiplication and one addition.
"""

import cmath
import math
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.envs.grid.layout import Grid
from clew.errors import InputError
from clew.jit.compiler import jit_kernel

type Points = NDArray[np.complex128]

_MAX_COORDINATE: Final = 1e9  # Keeps the conversion to integers in range.
_EPSILON: Final = 1e-7  # In cells. Decides which cell contains a point on a boundary, despite rounding error.
# A beam with no return is free only as far as this many beams on each side are, as it may be a dropout.
_DROPOUT_WINDOW: Final = 2


class Beams(NamedTuple):
    origin: complex
    directions: Points  # Unit vectors, at equal angular intervals.
    lengths: FloatArray  # How far each beam shows free space, in cells. 0 for an invalid reading.
    angle_increment: float  # Its absolute value, in radians.


class Scan(NamedTuple):
    hits: Points
    free_points: Points  # Empty if `beams` describes the free space.
    beams: Beams | None = None

    def transform(self, rotation: complex, translation: complex) -> Scan:
        """Return the scan with each point z moved to rotation × z + translation."""
        beams = self.beams and self.beams._replace(
            origin=rotation * self.beams.origin + translation, directions=rotation * self.beams.directions
        )
        return Scan(rotation * self.hits + translation, rotation * self.free_points + translation, beams)


def to_grid_points(grid: Grid, coordinates: FloatArray) -> Points:
    """Convert the user's coordinates, of shape (2, point_count)."""
    x, y = np.clip(coordinates, -_MAX_COORDINATE, _MAX_COORDINATE)
    points: Points = _apply_frame(grid, x + 1j * y)
    return points


def to_grid_point(grid: Grid, x: float, y: float) -> complex:
    """Like `to_grid_points`, without the overhead of arrays."""
    x, y = (min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE) for value in (x, y))
    return complex(_apply_frame(grid, complex(x, y)))


def _apply_frame(grid: Grid, points: Any) -> Any:
    if grid.frame is None:
        return points
    origin_x, origin_y, yaw = grid.frame.origin
    local = (points - complex(origin_x, origin_y)) * (cmath.exp(-1j * yaw) / grid.frame.cell_size)
    return local.conjugate() + complex(_EPSILON - 0.5, grid.height - 0.5 - _EPSILON)


def locate_points(points: Points, shape: tuple[int, ...]) -> tuple[IntArray, BoolArray]:
    """Return each point's row-major index in an array of `shape`, or 0, and whether it is in that array."""
    indexes = np.empty(len(points), np.int64)
    is_inside = np.empty(len(points), bool)
    _locate_points(points, shape[0], shape[1], indexes, is_inside)
    return indexes, is_inside


@jit_kernel
def _locate_points(points: Points, height: int, width: int, indexes: IntArray, is_inside: BoolArray) -> None:
    for index, point in enumerate(points):
        column = point.real + 0.5
        row = point.imag + 0.5
        is_inside[index] = 0 <= column < width and 0 <= row < height
        indexes[index] = int(row) * width + int(column) if is_inside[index] else 0


def get_pixel_mapping(grid: Grid) -> tuple[float, complex]:
    """Return the scale and the offset that convert a point to the coordinates of the map's image."""
    if grid.frame is None:
        return 1.0, 0j
    scale = grid.frame.cell_size / grid.frame.resolution
    return scale, complex(scale / 2 - 0.5, len(grid.frame.pixels) - (grid.height - 0.5) * scale - 0.5)


def parse_laser_scan(
    grid: Grid,
    pose: ArrayLike,
    ranges: ArrayLike,
    angle_min: float,
    angle_increment: float,
    range_min: float,
    range_max: float,
) -> Scan:
    """Convert the arguments of `Pilot.see_scan`. Special readings follow ROS's REP 117."""
    x, y, yaw = _parse_finite_numbers(pose, 3, "`pose` must be a finite (x, y, yaw)")
    angle_min, angle_increment, range_min, range_max = _parse_finite_numbers(
        (angle_min, angle_increment, range_min, range_max),
        4,
        "`angle_min`, `angle_increment`, `range_min` and `range_max` must be finite numbers",
    )
    readings = _to_vector(ranges)
    if readings is None:
        raise InputError(f"`ranges` must be a one-dimensional sequence of numbers; got {ranges!r:.80}.")
    if not 0 <= range_min < range_max:
        raise InputError(f"A scan needs 0 <= `range_min` < `range_max`; got {range_min:g} and {range_max:g}.")
    span = abs(angle_increment) * (len(readings) - 1)
    if len(readings) > 1 and not 0 < span < 1.1 * math.tau:
        raise InputError(
            f"`angle_increment` must be nonzero, in radians, and span at most a full turn; got "
            f"{angle_increment:g} for {len(readings)} ranges."
        )

    cell_size = grid.frame.cell_size if grid.frame else 1.0
    first_angle = yaw + angle_min - (grid.frame.origin[2] if grid.frame else 0.0)
    directions = np.empty(len(readings), complex)
    lengths = np.empty(len(readings))
    offsets = np.empty(len(readings), complex)
    hit_count = _decode_readings(
        readings, first_angle, angle_increment, range_min, range_max, cell_size, directions, lengths, offsets
    )
    origin = to_grid_point(grid, x, y)
    hits = origin + offsets[:hit_count]
    return Scan(hits, hits[:0], Beams(origin, directions, lengths, abs(angle_increment) or math.pi))


@jit_kernel
def _decode_readings(
    readings: FloatArray,
    first_angle: float,
    angle_increment: float,
    range_min: float,
    range_max: float,
    cell_size: float,
    directions: Points,
    lengths: FloatArray,
    hit_offsets: Points,
) -> int:
    """Fill in the fields of `Beams` and each hit's offset from the sensor, and return the number of hits.

    Some drivers report an invalid reading as 0, and no return as `range_max`.
    """
    hit_count = 0
    for index, reading in enumerate(readings):
        directions[index] = cmath.exp(-1j * (first_angle + angle_increment * index))
        length = 0.0
        if reading == np.inf or reading == range_max:
            length = range_max
            for other in range(index - _DROPOUT_WINDOW, index + _DROPOUT_WINDOW + 1):
                neighbor = readings[other % len(readings)]
                if neighbor > 0 and range_min <= neighbor < length:
                    length = neighbor
        elif reading == -np.inf:
            hit_offsets[hit_count] = max(range_min / cell_size, 1.0) * directions[index]
            hit_count += 1
        elif reading > 0 and range_min <= reading < range_max:
            length = reading
            hit_offsets[hit_count] = (reading / cell_size + 10 * _EPSILON) * directions[index]
            hit_count += 1
        lengths[index] = length / cell_size
    return hit_count


def _to_vector(values: Any) -> FloatArray | None:
    try:
        vector = np.array(values, float)
    except TypeError, ValueError:
        return None
    return vector if vector.ndim == 1 else None


def _parse_finite_numbers(values: Any, count: int, requirement: str) -> list[float]:
    vector = _to_vector(values)
    if vector is None or len(vector) != count or not all(map(math.isfinite, vector.tolist())):
        raise InputError(f"{requirement}; got {values!r:.80}.")
    return list(vector.tolist())

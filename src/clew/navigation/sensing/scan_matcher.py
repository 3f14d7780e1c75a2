"""Scan matching on a ROS map: the rigid transform that puts a scan's hits on the map's surfaces.

It minimizes a robust function of each hit's signed distance to the nearest surface, by Gauss-Newton steps
from the reported pose. The scatter that remains measures the error of the sensor and of the map together, so
the user need not state it.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import distance_transform_edt

from clew.array_types import FloatArray
from clew.envs.grid.layout import Grid
from clew.envs.grid.transform import FREE
from clew.jit.compiler import jit_inline, jit_kernel
from clew.navigation.sensing.scan import Points, Scan, get_pixel_mapping

_ITERATION_COUNT: Final = 10


@dataclass(frozen=True)
class ScanMatcherConfig:
    """Lengths are in meters."""

    # Hits within this distance of a surface pull the scan toward it. The distance halves during the search.
    # Higher values correct larger pose errors, and mistake more obstacles beside a wall for the wall.
    capture_distance: float = 0.3
    # A match needs this many hits on surfaces, and this fraction of all hits.
    min_inlier_count: int = 10
    min_inlier_fraction: float = 0.25
    # The fraction for a scan that has no free space, as it may list only the obstacles that the map lacks.
    min_partial_inlier_fraction: float = 0.8
    # A hit within this many standard deviations of a surface is attributed to it. Higher values mark fewer
    # false obstacles, and overlook deeper ones that stand against a wall.
    tolerance_deviations: float = 4
    # The bounds of that distance, and its value before the first match.
    min_tolerance: float = 0.02
    max_tolerance: float = 0.25
    initial_tolerance: float = 0.04
    # The weight of each scan in the error estimates. Higher values adapt faster, and are noisier.
    learning_rate: float = 0.1


_CONFIG: Final = ScanMatcherConfig()


class Match(NamedTuple):
    """Lengths are in cells."""

    scan: Scan  # Corrected if `is_matched`.
    is_matched: bool
    surface_distances: FloatArray  # From each hit to the nearest mapped surface. Negative inside an obstacle.
    tolerance: float  # The error that a hit's position may have.


class ScanMatcher:
    def __init__(self, grid: Grid) -> None:
        assert grid.frame
        self._resolution = grid.frame.resolution
        self._scale, self._offset = get_pixel_mapping(grid)
        is_free = np.pad(grid.frame.pixels == FREE, 1)
        self._offset += 1 + 1j
        self._distance_field = np.where(
            is_free, distance_transform_edt(is_free) - 0.5, 0.5 - distance_transform_edt(~is_free)
        ).astype(np.float32)
        # The field and these estimates are in pixels.
        self._tolerance = _CONFIG.initial_tolerance / self._resolution
        self._pose_variance = 0.0  # The mean squared displacement of a hit by a correction.
        self._match_count = 0

    def match(self, scan: Scan) -> Match:
        hits = self._scale * scan.hits + self._offset
        capture_distance = _CONFIG.capture_distance / self._resolution
        distances = np.empty(len(hits))
        rotation, translation = _align_points(self._distance_field, hits, capture_distance)
        corrected = rotation * hits + translation
        _sample_distances(self._distance_field, corrected, distances)
        inliers = distances[abs(distances) < max(self._tolerance, capture_distance / 3, 1)]
        is_complete = scan.beams is not None or len(scan.free_points) > 0
        min_fraction = _CONFIG.min_inlier_fraction if is_complete else _CONFIG.min_partial_inlier_fraction
        is_matched = len(inliers) >= max(_CONFIG.min_inlier_count, min_fraction * len(hits))
        if is_matched:
            self._update_error_estimates(
                inliers, np.vdot(corrected - hits, corrected - hits).real / len(hits)
            )
            scan = scan.transform(rotation, (translation + (rotation - 1) * self._offset) / self._scale)
            tolerance = self._tolerance
        else:
            _sample_distances(self._distance_field, hits, distances)
            tolerance = math.sqrt(
                self._tolerance**2 + _CONFIG.tolerance_deviations**2 * self._pose_variance / 2
            )
        tolerance = min(max(tolerance * self._resolution, _CONFIG.min_tolerance), _CONFIG.max_tolerance)
        return Match(scan, is_matched, distances / self._scale, tolerance / self._resolution / self._scale)

    def _update_error_estimates(self, distances: FloatArray, squared_displacement: float) -> None:
        self._match_count += 1
        rate = max(_CONFIG.learning_rate, 1 / (self._match_count + 1))
        # A normal distribution's 84th percentile is one standard deviation above its median. The lower half
        # is not used, because the distance does not fall below 0.5 in a wall that is one pixel thick.
        distances.sort()
        median = distances[len(distances) // 2]
        upper = distances[int(0.84 * len(distances))]
        tolerance = max(median, 0.0) + _CONFIG.tolerance_deviations * (upper - median)
        self._tolerance += rate * (tolerance - self._tolerance)
        self._pose_variance += rate * (squared_displacement - self._pose_variance)


@jit_inline
def _interpolate(field: NDArray[np.float32], point: complex) -> tuple[float, complex]:
    """Return the field's bilinear value and gradient, or −∞ outside it."""
    if not (0 <= point.real < field.shape[1] - 1 and 0 <= point.imag < field.shape[0] - 1):
        return -np.inf, 0j
    column = int(point.real)
    row = int(point.imag)
    top_slope = field[row, column + 1] - field[row, column]
    bottom_slope = field[row + 1, column + 1] - field[row + 1, column]
    top = field[row, column] + (point.real - column) * top_slope
    bottom = field[row + 1, column] + (point.real - column) * bottom_slope
    fraction = point.imag - row
    return top + fraction * (bottom - top), complex(
        top_slope + fraction * (bottom_slope - top_slope), bottom - top
    )


@jit_kernel
def _sample_distances(field: NDArray[np.float32], points: Points, distances: FloatArray) -> None:
    for index in range(len(points)):
        distances[index] = _interpolate(field, points[index])[0]


@jit_kernel
def _align_points(
    field: NDArray[np.float32], points: Points, capture_distance: float
) -> tuple[complex, complex]:
    """Return the rotation and the translation, by reweighted least squares with Tukey's biweight.

    The true surface may be anywhere in the outer half of an occupied pixel, so the residual there is 0.
    """
    center = 0j
    for point in points:
        center += point / len(points)
    angle = 0.0
    shift = 0j
    for iteration in range(_ITERATION_COUNT):
        cutoff = capture_distance * max(0.5, 1 - iteration / _ITERATION_COUNT)
        rotation = cmath.exp(1j * angle)
        # The normal equations in x, y and the angle a, damped for directions that nothing constrains.
        xx = yy = 1.0
        aa = 25 * capture_distance**2
        xy = xa = ya = xr = yr = ar = 0.0
        for point in points:
            arm = rotation * (point - center)
            distance, gradient = _interpolate(field, center + arm + shift)
            residual = distance - min(max(distance, -0.5), 0.0)
            if abs(residual) < cutoff:
                weight = (1 - (residual / cutoff) ** 2) ** 2
                dx = gradient.real
                dy = gradient.imag
                da = dy * arm.real - dx * arm.imag
                xx += weight * dx * dx
                xy += weight * dx * dy
                yy += weight * dy * dy
                xa += weight * dx * da
                ya += weight * dy * da
                aa += weight * da * da
                xr -= weight * dx * residual
                yr -= weight * dy * residual
                ar -= weight * da * residual
        # Eliminate the angle, and solve for the shift by Cramer's rule.
        xx -= xa * xa / aa
        xy -= xa * ya / aa
        yy -= ya * ya / aa
        xr -= xa * ar / aa
        yr -= ya * ar / aa
        step = complex(yy * xr - xy * yr, xx * yr - xy * xr) / (xx * yy - xy * xy)
        shift += step
        angle += (ar - xa * step.real - ya * step.imag) / aa
    rotation = cmath.exp(1j * angle)
    return rotation, center + shift - rotation * center

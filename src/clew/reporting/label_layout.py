"""Route a graph's edges around its vertices, and position its labels so that none covers another.

Coordinates are in points. A box is an array (center x, center y, width, height).
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from clew.array_types import FloatArray

# As fractions of an edge's length, in order of preference. They bend it to its right, away from its reverse.
_CURVATURES: Final = (0.16, 0.28, 0.07, 0.42, 0.6)
# The points of a curve that are tested for collisions, and that its label tries.
_CURVE_FRACTIONS: Final = np.linspace(0, 1, 61)
_PREFERRED_FRACTION: Final = 0.45
_MAX_COMPARED_CENTERS: Final = 16
_MARGIN: Final = 1.5
_SEPARATION_ROUNDS: Final = 50


def separate_points(positions: FloatArray, min_distance: float) -> FloatArray:
    """Push apart the pairs of `positions` that are nearer than `min_distance`."""
    for _ in range(_SEPARATION_ROUNDS):
        offsets = positions[:, None] - positions
        distances = np.maximum(np.linalg.norm(offsets, axis=2, keepdims=True), 1e-9)
        positions = positions + (offsets / distances * np.maximum(min_distance - distances, 0) / 2).sum(
            axis=1
        )
    return positions


def route_edge(positions: FloatArray, source: int, target: int, clearance: float) -> tuple[float, FloatArray]:
    """Return the curvature and the points of the first curve that keeps `clearance` from other vertices.

    If none does, return the one that keeps the most.
    """
    others = np.delete(positions, [source, target], axis=0)
    curves = [_trace_curve(positions[source], positions[target], curvature) for curvature in _CURVATURES]
    distances = [np.linalg.norm(curve[:, None] - others, axis=2).min(initial=clearance) for curve in curves]
    best = int(np.argmax(distances))
    return _CURVATURES[best], curves[best]


def _trace_curve(start: FloatArray, end: FloatArray, curvature: float) -> FloatArray:
    """Return points on the quadratic Bézier curve that Matplotlib's `arc3` draws."""
    dx, dy = end - start
    control = (start + end) / 2 + curvature * np.array([dy, -dx])
    fractions = _CURVE_FRACTIONS[:, None]
    return np.asarray(
        (1 - fractions) ** 2 * start + 2 * fractions * (1 - fractions) * control + fractions**2 * end
    )


def list_curve_centers(curve: FloatArray) -> FloatArray:
    """Return the centers that a label on `curve` may have, in order of preference."""
    return curve[np.argsort(abs(_CURVE_FRACTIONS - _PREFERRED_FRACTION))]


def list_surrounding_centers(position: FloatArray, radius: float, size: FloatArray) -> FloatArray:
    """Return the centers that put a label of `size` beside the vertex at `position`."""
    directions = np.array([(0, -1), (1, 0), (-1, 0), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1)])
    return np.asarray(position + directions * (radius + size / 2 + 2 * _MARGIN))


class LabelPlacer:
    """Places labels greedily. Of the free positions, each takes the one that hides the fewest curves."""

    def __init__(self, positions: FloatArray, radius: float, curves: Sequence[FloatArray]) -> None:
        self.boxes = np.column_stack([positions, np.full((len(positions), 2), 2 * radius)])
        self._curves = np.array(curves).reshape(len(curves), len(_CURVE_FRACTIONS), 2)

    def reserve_center(self, centers: FloatArray, size: FloatArray) -> FloatArray | None:
        """Reserve and return one of `centers` for a label of `size`, or return None if none is free."""
        gaps = abs(centers[:, None] - self.boxes[:, :2]) - (size + self.boxes[:, 2:]) / 2
        free_centers = centers[(gaps.max(axis=2) >= _MARGIN).all(axis=1)][:_MAX_COMPARED_CENTERS]
        if not len(free_centers):
            return None
        is_near = (self._curves > free_centers.min(axis=0) - size) & (
            self._curves < free_centers.max(axis=0) + size
        )
        curves = self._curves[is_near.all(axis=2).any(axis=1)]
        is_hidden = (abs(curves - free_centers[:, None, None]) < size / 2 + _MARGIN).all(axis=3)
        center: FloatArray = free_centers[is_hidden.any(axis=2).sum(axis=1).argmin()]
        self.boxes = np.vstack([self.boxes, [*center, *size]])
        return center

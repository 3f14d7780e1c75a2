"""Convert a route of cells to waypoint poses for Nav2."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from clew.envs.grid.layout import Cell, Grid


class Pose(NamedTuple):
    x: float
    y: float
    yaw: float  # Radians counterclockwise from east, or from the x axis of a ROS map's frame.


def compute_corner_poses(grid: Grid, cells: Iterable[Cell]) -> list[Pose]:
    """Return the poses at the ends and corners of the route `cells`, in user coordinates.

    Each pose faces the next one, and the last keeps the heading of the final step.
    """
    route = [cell for cell, _ in itertools.groupby(cells)]
    frame_yaw = grid.frame.origin[2] if grid.frame else 0.0
    # Rows count downward, so dy is negated. A route of one cell has yaw 0.
    headings = [
        math.atan2(y - next_y, next_x - x) for (x, y), (next_x, next_y) in itertools.pairwise(route)
    ] or [-frame_yaw]
    headings.append(headings[-1])
    poses = []
    for index, cell in enumerate(route):
        if index in (0, len(route) - 1) or headings[index] != headings[index - 1]:
            x, y = grid.frame.to_meters(*cell) if grid.frame else cell
            yaw = math.remainder(headings[index] + frame_yaw, math.tau)
            poses.append(Pose(x, y, round(yaw, 6) + 0.0))  # Adding 0.0 converts −0.0 to 0.0.
    return poses

"""The likely extent of an obstacle that the robot has found in one cell. `table` is `OccupancyModel`'s."""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import Cell, Grid
from clew.navigation.graph import NavGraph


@dataclass(frozen=True)
class ExtrapolationConfig:
    # An obstacle is extrapolated this many cells to each side. More gives wider detours and fewer collisions.
    max_distance: int = 11
    # The odds that an obstacle is more than one cell deep.
    depth_odds: float = 1.0
    # The radius of a typical obstacle, in meters. Higher values give a wider detour after a collision.
    obstacle_radius: float = 0.3
    # The expected collisions on a route through the middle of such an obstacle.
    contact_weight: float = 4


_CONFIG: Final = ExtrapolationConfig()


def extrapolate_obstacle(
    graph: NavGraph, table: NDArray[Any], trip: int, cell_index: int, move: Cell, is_new_obstacle: bool
) -> IntArray:
    """Raise the odds of the cells beside and behind a collision by `move`, and return those cells.

    Odds grow with the obstacle's known width, and fall with the squared distance from its end. Cells that
    have been observed are affected only if `is_new_obstacle`, and only for this trip.
    """
    x, y = graph.to_cell(cell_index)
    dx, dy = move
    sides = []
    for side_x, side_y in ((dy, -dx), (-dy, dx)):
        neighbors = []  # As far as a mapped wall, or a cell that was free on this trip.
        extent = 0  # The distance to the last blocked one.
        for distance in range(1, _CONFIG.max_distance + 1):
            neighbor = graph.to_cell_index((x + distance * side_x, y + distance * side_y))
            if neighbor == NO_INDEX or not graph.is_mapped_free[neighbor]:
                break
            neighbors.append(neighbor)
            if table["is_blocked"][neighbor]:
                extent = distance
            elif table["last_seen_trip"][neighbor] == trip:
                break
        sides.append((neighbors, extent))
    width = 1 + sum(extent for _, extent in sides)
    odds_by_cell = {graph.to_cell_index((x + dx, y + dy)): _CONFIG.depth_odds}
    odds_by_cell.pop(NO_INDEX, None)
    for neighbors, extent in sides:
        for distance, neighbor in enumerate(neighbors, 1):
            odds_by_cell[neighbor] = (width + 1) / 2 / max(distance - extent, 0.5) ** 2
    for neighbor, odds in odds_by_cell.items():
        is_observed = table["last_seen_trip"][neighbor] > 0
        if is_new_obstacle or not is_observed:
            column = table["correlated_odds" if is_observed else "extrapolated_odds"]
            column[neighbor] = max(column[neighbor], odds)
    return np.array(list(odds_by_cell), int)


def get_obstacle_scale(grid: Grid) -> float:
    """Return the radius in cells of a typical obstacle, after inflation by the robot's radius."""
    return grid.radius + (_CONFIG.obstacle_radius / grid.frame.cell_size if grid.frame else 0.5)


def list_contact_cells(
    graph: NavGraph, table: NDArray[Any], trip: int, cell_index: int, move: Cell
) -> IntArray:
    """Return the cell of a collision, and those beside it that the same obstacle is taken to block."""
    assert graph.grid
    x, y = graph.to_cell(cell_index)
    reach = int(get_obstacle_scale(graph.grid) / 2)
    side_cells = [(x + offset * move[1], y - offset * move[0]) for offset in range(-reach, reach + 1)]
    sides = np.array(list(map(graph.to_cell_index, side_cells)))
    is_unvisited = table["last_visit_trip"][sides] < trip
    return np.append(cell_index, sides[is_unvisited & (sides != NO_INDEX) & (sides != cell_index)])


def spread_contact_risk(graph: NavGraph, table: NDArray[Any], cell_index: int, move: Cell) -> IntArray:
    """Raise `contact_odds` behind a collision, and return the cells that this affects.

    The obstacle is modeled as a disc of Rayleigh-distributed radius that touches the robot. A cell's odds
    are proportional to the probability that the disc is large enough to cover it.
    """
    grid = graph.grid
    assert grid
    scale = max(get_obstacle_scale(grid), 1)
    reach = math.ceil(4 * scale)
    x, y = graph.to_cell(cell_index)
    rows, columns = np.mgrid[
        max(y - reach, 0) : min(y + reach + 1, grid.height),
        max(x - reach, 0) : min(x + reach + 1, grid.width),
    ].reshape(2, -1)
    # The real part is the distance ahead of the robot, and the imaginary part is to its side.
    offsets = (columns - x + 1j * (rows - y)) / complex(*move) * math.hypot(*move) + 1
    min_radii = abs(offsets) ** 2 / np.maximum(2 * offsets.real, 1e-9)
    cell_indexes = rows * grid.width + columns
    is_covered = (offsets.real > 0) & (min_radii < 2 * scale)
    odds = _CONFIG.contact_weight / (2 * scale) * np.exp(-((min_radii / scale) ** 2))
    table["contact_odds"][cell_indexes[is_covered]] += odds[is_covered]
    return np.extract(is_covered, cell_indexes)

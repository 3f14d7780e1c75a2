"""Parse the locations that a user passes to `Pilot`, whose documentation calls them places."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from clew.array_types import FloatArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.states import parse_cell
from clew.errors import InputError, make_unknown_name_error
from clew.navigation.graph import NavGraph, Position
from clew.navigation.sensing.scan import Points, to_grid_point, to_grid_points

# A state's name, such as "3,4,door2", or coordinates: a column and a row, or meters on a ROS map.
type Location = str | Sequence[float]


class LocationParser:
    def __init__(self, graph: NavGraph, world_name: str) -> None:
        self._graph = graph
        self._world_name = world_name

    def parse_position(self, location: Location) -> Position:
        """The result may be off the graph, with NO_INDEX as its state."""
        grid = self._graph.grid
        if isinstance(location, str):
            state = self._graph.find_state_by_name(location)
            cell = parse_cell(location) if grid else None
            if grid and state == NO_INDEX and cell is None:
                raise InputError(f"{location!r} is not a place on a map, such as '3,4' or '3,4,door2'.")
            return Position(state, cell)
        if grid is None:
            raise InputError(f"{self._world_name} has no coordinates, so a place must be a name.")
        if grid.frame is None:
            return self._graph.to_position(grid.locate_cell(self.parse_point(location), "place"))
        point = to_grid_point(grid, *self.parse_point(location))  # This is faster than `locate_cell`.
        return self._graph.to_position((math.floor(point.real + 0.5), math.floor(point.imag + 0.5)))

    def parse_state(self, location: Location) -> int:
        """Raise InputError if the graph has no state at `location`."""
        state = self.parse_position(location).state
        if state == NO_INDEX:
            raise make_unknown_name_error("place", str(location), self._graph.state_names or ())
        return state

    def parse_point(self, location: Location) -> tuple[float, float]:
        x, y = self.parse_points([location])[:, 0].tolist()
        if not (math.isfinite(x) and math.isfinite(y)):
            raise InputError(f"A place must be finite; got [{x}, {y}].")
        return x, y

    def parse_points(self, locations: Iterable[Location]) -> FloatArray:
        """Return the user's coordinates, with shape (2, location_count). A yaw after X and Y is ignored."""
        items = locations if isinstance(locations, np.ndarray) else list(locations)
        try:
            if isinstance(items, np.ndarray) and items.dtype.kind in "iuf":
                points = items.astype(float) if items.size else np.zeros((0, 2))
            elif str not in set(map(type, items)) and set(map(len, items)) <= {2}:  # A fast path for pairs.
                points = np.fromiter(itertools.chain.from_iterable(items), float).reshape(-1, 2)
            else:
                points = np.array([self._to_coordinates(location) for location in items], float)
            if points.ndim != 2 or points.shape[1] not in (2, 3):
                raise ValueError
        except TypeError, ValueError:
            raise InputError(f"A place must be a name or X, Y; got {str(items[:3])[:80]}.") from None
        return points.T[:2]

    def parse_scan_points(self, locations: Iterable[Location]) -> Points:
        """Return grid coordinates. A point that is not finite is an invalid reading, and is skipped."""
        assert self._graph.grid
        coordinates = self.parse_points(locations)
        is_finite = np.isfinite(coordinates).all(axis=0)
        return to_grid_points(self._graph.grid, coordinates.compress(is_finite, axis=1))

    def _to_coordinates(self, location: Location) -> Sequence[float] | None:
        if not isinstance(location, str):
            return location
        grid = self._graph.grid
        cell = parse_cell(location)
        return grid.frame.to_meters(*cell) if cell and grid and grid.frame else cell

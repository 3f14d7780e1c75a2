"""The safety check, which every move of a `Pilot` must pass, whether it follows a route or recovers."""

from functools import cached_property

import numpy as np
lazy from scipy.ndimage import distance_transform_cdt

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import SIDES, Cell, Side
from clew.navigation.graph import Position
from clew.navigation.navigator import Navigator


class SafetyMonitor:
    def __init__(self, navigator: Navigator) -> None:
        self._graph = navigator.graph
        self._edge_model = navigator.edge_model
        self._occupancy = navigator.occupancy
        self._obstacle_layer = navigator.obstacle_layer

    @cached_property
    def free_space_distances(self) -> IntArray:
        """For each cell, the Manhattan distance to one that is free on the map and in no keep-out zone."""
        assert self._graph.grid
        is_free = self._graph.is_mapped_free & ~self._occupancy.is_keep_out
        return np.ravel(distance_transform_cdt(~is_free[:-1].reshape(self._graph.grid.free.shape), "taxicab"))

    def find_hazard(self, position: Position, action: int, is_retry: bool = False) -> str | None:
        """Return what makes `action` unsafe at `position`, or None if it is safe.

        If `is_retry`, it may enter a cell that the map calls free and that was found blocked earlier.
        """
        graph = self._graph
        grid = graph.grid
        state, cell = position
        if state != NO_INDEX and self._edge_model.is_forbidden[state, action]:
            return "a hard constraint"
        if state == NO_INDEX and cell and ("{},{}".format(*cell), action) in graph.hard_constraints:
            return "a hard constraint"
        move = graph.get_move(action)
        if grid is None or cell is None or move is None:
            return None
        x, y = cell
        dx, dy = move
        swept_cells = [(x + dx, y + dy)]
        has_edge = state != NO_INDEX and self._edge_model.is_permitted(state, action)
        if has_edge and graph.state_names is not None:  # Doors and rules decide where the move leads.
            swept_cells = [graph.to_cell(graph.get_target_cell_index((state, action)))]
        elif graph.to_cell_index(swept_cells[0]) == NO_INDEX:
            return "the edge of the map"
        elif grid.walls is not None and grid.walls[y + dy, x + dx] >> Side(SIDES.index(move)).opposite & 1:
            return "a wall"
        elif dx and dy and not graph.can_cut_corners:
            swept_cells += [(x + dx, y), (x, y + dy)]
        if grid.is_against_one_way(min(max(x, 0), grid.width - 1), min(max(y, 0), grid.height - 1), dx, dy):
            return "a one-way zone"
        hazards = (self._find_cell_hazard(cell, target, is_retry) for target in swept_cells)
        return next(filter(None, hazards), None)

    def _find_cell_hazard(self, source: Cell, target: Cell, is_retry: bool) -> str | None:
        """A cell that is not clear may be entered only on the way out of a zone or away from an obstacle."""
        graph = self._graph
        occupancy = self._occupancy
        obstacle_layer = self._obstacle_layer
        assert obstacle_layer
        source_index = graph.to_cell_index(source)
        target_index = graph.to_cell_index(target)
        if target_index == NO_INDEX:
            return "the edge of the map"
        if occupancy.is_permitted(target_index):
            if graph.state_names is not None and target_index not in graph.cell_index:
                return "a location that the rules lack"
            if is_retry or not occupancy.is_blocked_this_trip(target_index):
                return None
        if occupancy.is_keep_out[target_index] and (
            not occupancy.is_keep_out[source_index]
            or self.free_space_distances[target_index] > self.free_space_distances[source_index]
        ):
            return "a keep-out zone"
        has_collided = occupancy.table["is_contact"][target_index] and occupancy.is_seen_this_trip(
            target_index
        )
        if obstacle_layer.is_occupied[target_index] or has_collided:
            return "an obstacle"
        is_closer = obstacle_layer.compute_clearance(target) < obstacle_layer.compute_clearance(source)
        is_source_blocked = occupancy.is_blocked_this_trip(source_index)
        if is_closer or (occupancy.is_permitted(source_index) and not is_source_blocked):
            return "an obstacle within its radius"
        return None

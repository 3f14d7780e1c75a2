"""Export the nominal route of a controller on a grid, as CSV."""

import itertools

from clew.core.controller import Controller
from clew.core.spaces import Ending
from clew.envs.grid.layout import Cell, Grid
from clew.envs.grid.waypoints import compute_corner_poses
from clew.envs.world import World
from clew.errors import InputError
from clew.simulation.rollout import trace_nominal_route


def format_waypoints(controller: Controller, world: World) -> str:
    """Return a row for each cell of the route. Consecutive steps in one cell share a row."""
    grid, cells = _trace_route_cells(controller, world)
    rows = [f"{grid.format_cell(*cell)}\n" for cell, _ in itertools.groupby(cells)]
    return "x,y\n" + "".join(rows)


def format_poses(controller: Controller, world: World) -> str:
    """Return a row for each end and corner of the route."""
    grid, cells = _trace_route_cells(controller, world)
    rows = [f"{x:.10g},{y:.10g},{yaw:.10g}\n" for x, y, yaw in compute_corner_poses(grid, cells)]
    return "x,y,yaw\n" + "".join(rows)


def _trace_route_cells(controller: Controller, world: World) -> tuple[Grid, list[Cell]]:
    problem = world.tasks[-1].problem
    grid_states = world.grid_states
    if grid_states is None:
        raise InputError(f"{world.name} is not a maze or a map, so it has no waypoints.")
    if len(problem.model.initial.first_entry_indexes) != 1:
        raise InputError("Waypoints need a single start. Pass --start X,Y.")
    steps = trace_nominal_route(controller.to_table(world.spaces), problem)
    if not steps or steps[-1].ending != Ending.GOAL:
        raise InputError(f"The controller does not reach the goal of {world.name}, so it has no waypoints.")
    states = [steps[0].state, *(step.next_state for step in steps)]
    return grid_states.grid, [grid_states.get_cell(state) for state in states]

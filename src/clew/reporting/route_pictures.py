"""Draw a controller's routes, and a training run's coverage, on a grid."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from clew.array_types import BoolArray
from clew.core.rule_table import NO_RULE, RuleTable
from clew.display.colors import PALETTE, TEXT_COLOR, get_color
from clew.envs.grid.background import CellFill, Region, make_blank_fill
from clew.envs.grid.canvas import Canvas
from clew.envs.grid.layout import MOVES, SIDES, Grid
from clew.envs.grid.legend import LegendEntry, Symbol
from clew.envs.grid.states import GridStates
from clew.envs.world import Task, World
from clew.evaluation.exact import compute_success_by_state
from clew.evaluation.score import Score
from clew.reporting.findings import FindingKind, FormattedFinding
from clew.simulation.rollout import RecordedStep, trace_nominal_route, trace_nominal_routes
lazy from clew.asp.plans import PlanGraph

_MAX_ROUTE_COUNT: Final = 2000
_MAX_ANNOTATED_ROUTE_COUNT: Final = 20  # With more routes, rings and wedges would cover the picture.
_MIN_RELIABLE_SUCCESS: Final = 0.99  # A start with a lower success probability is highlighted.
_WITH_KEY_COLOR: Final = get_color(1)
_FINDING_LEGEND: Final = {
    FindingKind.UNMAPPED: LegendEntry("found open", "#1a9641", Symbol.DOT),
    FindingKind.BLOCKED: LegendEntry("found shut", "#d7191c", Symbol.DOT),
    FindingKind.UNRELIABLE: LegendEntry("often fails", "#e69f00", Symbol.DOT),
}


def draw_route(world: World, task: Task, table: RuleTable, score: Score, title: str) -> bytes:
    """Return a PNG of the nominal route from each start, colored by node, with a ring at each node switch.

    Args:
        world: A world that has `grid_states`.
        table: The controller.
        score: The controller's score on `task`.
    """
    grid_states = world.grid_states
    assert grid_states is not None
    cell_fill, fill_legend = _fill_regions(
        grid_states.grid, _list_failing_starts(grid_states, task, table, score)
    )
    canvas = Canvas(grid_states.grid, cell_fill)
    routes = trace_nominal_routes(table, task.problem, _MAX_ROUTE_COUNT)
    for route in routes:
        for step, next_step in zip(route, [*route[1:], None], strict=False):
            ends_straight_line = next_step is None or next_step.action != step.action
            canvas.draw_step(
                grid_states.get_cell(step.state),
                grid_states.get_cell(step.next_state),
                get_color(step.next_node),
                has_arrowhead=ends_straight_line or len(routes) > 1,
            )
    nodes = sorted({step.next_node for route in routes for step in route})
    legend = [LegendEntry(f"node {node}", get_color(node), Symbol.LINE) for node in nodes[: len(PALETTE)]]

    annotated_routes = routes if len(routes) <= _MAX_ANNOTATED_ROUTE_COUNT else []
    annotated_steps = [step for route in annotated_routes for step in route]
    legend += _draw_node_switches(canvas, grid_states, annotated_steps, table.node_count)
    legend += _draw_turns(canvas, grid_states, annotated_steps)
    canvas.draw_markers(world.get_start_cells(task), task.goals, world.start_heading)
    return canvas.render_png(title, legend + fill_legend)


def draw_run(
    world: World,
    task: Task,
    table: RuleTable,
    visited: BoolArray,
    plans: PlanGraph | None,
    findings: list[FormattedFinding],
    title: str,
) -> bytes:
    """Return a PNG of a training run: the cells visited, the cells on plans, and the learned policy.

    Args:
        world: A world that has `grid_states` and the position sensor.
        table: The learned policy, which has one node.
        visited: (state_count,). True for the states that were visited in training.
        plans: The plans that guided the learner, if any.
        findings: The differences that the learner found between its map and the world.
    """
    grid_states = world.grid_states
    assert grid_states is not None
    grid = grid_states.grid
    visited_states = np.union1d(np.flatnonzero(visited), task.model.initial.state[:1])
    is_visited = _make_cell_mask(grid_states, visited_states)
    is_planned = _make_plan_mask(grid, plans)
    regions = [
        Region("visited", "#ffe2a8", is_visited & ~is_planned),
        Region("on a plan, not visited", "#a9cfee", is_planned & ~is_visited),
        Region("on a plan and visited", "#a8dbb0", is_visited & is_planned),
    ]
    cell_fill, legend = _fill_regions(grid, regions)
    canvas = Canvas(grid, cell_fill)

    route = trace_nominal_route(table, task.problem)
    if canvas.can_draw_arrows and grid_states.heading is None:
        _draw_policy(canvas, grid_states, task, table, visited_states, route)
        legend.append(LegendEntry("learned action", TEXT_COLOR, Symbol.LINE))
    else:
        for step in route:
            canvas.draw_step(
                grid_states.get_cell(step.state), grid_states.get_cell(step.next_state), TEXT_COLOR
            )
        legend += _draw_turns(canvas, grid_states, route)
        legend.append(LegendEntry("learned route", TEXT_COLOR, Symbol.LINE))
    if grid.keys:
        legend.append(LegendEntry("with the key", _WITH_KEY_COLOR, Symbol.LINE))
    if grid.doors:
        legend.append(LegendEntry("open", TEXT_COLOR, Symbol.RING))

    canvas.draw_markers(world.get_start_cells(task), task.goals, world.start_heading)
    for finding in findings:
        if finding.position:
            canvas.draw_ring(finding.position, "white", _FINDING_LEGEND[finding.kind].color, radius=0.2)
    finding_kinds = {finding.kind for finding in findings}
    legend += [entry for kind, entry in _FINDING_LEGEND.items() if kind in finding_kinds]
    return canvas.render_png(f"{title}: visited {is_visited.sum():,} of {grid.free.sum():,} cells", legend)


def _draw_node_switches(
    canvas: Canvas, grid_states: GridStates, steps: list[RecordedStep], node_count: int
) -> list[LegendEntry]:
    """Draw a ring where the controller changes node, and return the legend entries."""
    switches = [step for step in steps if step.node != step.next_node]
    # A controller that counts its steps would have a ring in every cell.
    is_step_counter = 2 * len(switches) > len(steps) and node_count > len(PALETTE)
    if is_step_counter or not switches:
        return []
    for step in switches:
        canvas.draw_ring(grid_states.get_cell(step.state), get_color(step.next_node))
    return [LegendEntry("hand-over", TEXT_COLOR, Symbol.RING)]


def _draw_turns(canvas: Canvas, grid_states: GridStates, steps: list[RecordedStep]) -> list[LegendEntry]:
    """Draw the heading after the last turn in each cell, and return the legend entries."""
    heading = grid_states.heading
    if heading is None or not canvas.can_draw_arrows:
        return []
    final_headings = {
        grid_states.get_cell(step.state): heading[step.next_state]
        for step in steps
        if heading[step.state] != heading[step.next_state]
    }
    for cell, side in final_headings.items():
        canvas.draw_heading(cell, SIDES[side], TEXT_COLOR, length=0.26)
    return [LegendEntry("heading after a turn", TEXT_COLOR, Symbol.WEDGE)]


def _draw_policy(
    canvas: Canvas,
    grid_states: GridStates,
    task: Task,
    table: RuleTable,
    visited_states: NDArray[Any],
    route: list[RecordedStep],
) -> None:
    """Draw one action for each cell and key status.

    It is that of the first such state on `route`, or else of the visited state with all doors closed.
    """
    closed_door_states = visited_states[grid_states.open_door_sides[visited_states] == 0]
    states_by_increasing_priority = [*closed_door_states, *(step.state for step in reversed(route))]
    actions = {
        (grid_states.get_cell(state), grid_states.has_key[state]): table.action[0, state]
        for state in states_by_increasing_priority
    }
    for (cell, has_key), action in actions.items():
        if cell in task.goals or action == NO_RULE:
            continue
        color = _WITH_KEY_COLOR if has_key else TEXT_COLOR
        action_name = task.model.spaces.actions[action]
        if action_name == "open":
            canvas.draw_ring(cell, color, radius=0.14)
        else:
            canvas.draw_arrow(cell, MOVES[action_name], color)


def _list_failing_starts(grid_states: GridStates, task: Task, table: RuleTable, score: Score) -> list[Region]:
    starts = np.unique(task.model.initial.state)
    success = np.ones(len(starts))
    # Evaluate each start only if the mean success is low enough for one of them to be unreliable.
    if len(starts) > 1 and (score.success or 0) < 1 - (1 - _MIN_RELIABLE_SUCCESS) / len(starts):
        success = compute_success_by_state(table, task.problem)[starts]
    excluded_starts = np.asarray(task.excluded_starts, int)
    failing_starts = starts[success < 0.5]
    unreliable_starts = starts[(success >= 0.5) & (success < _MIN_RELIABLE_SUCCESS)]
    return [
        Region("no way to the goal: left out", "#c3aee6", _make_cell_mask(grid_states, excluded_starts)),
        Region("start that mostly fails", "#f19a9a", _make_cell_mask(grid_states, failing_starts)),
        Region("start that sometimes fails", "#ffe2a8", _make_cell_mask(grid_states, unreliable_starts)),
    ]


def _make_cell_mask(grid_states: GridStates, states: NDArray[Any]) -> BoolArray:
    mask = np.zeros_like(grid_states.grid.free)
    mask[grid_states.y[states], grid_states.x[states]] = True
    return mask


def _make_plan_mask(grid: Grid, plans: PlanGraph | None) -> BoolArray:
    """Return a mask of the cells from which some plan takes an action."""
    mask = np.zeros_like(grid.free)
    if not plans:
        return mask
    for state in np.flatnonzero(plans.is_on_plan.any(axis=1)):
        x, y = map(int, plans.model.state_names[state].split(",")[:2])
        if 0 <= x < grid.width and 0 <= y < grid.height:  # The learner's map may be larger than the world.
            mask[y, x] = True
    return mask


def _fill_regions(grid: Grid, regions: Sequence[Region]) -> tuple[CellFill, list[LegendEntry]]:
    """Return the cell colors, and a legend entry for each nonempty region."""
    cell_fill = make_blank_fill(grid)
    legend = []
    for region in regions:
        if region.mask.any():
            cell_fill[region.mask] = ImageColor.getrgb(region.color)
            legend.append(LegendEntry(region.label, region.color, Symbol.FILL))
    return cell_fill, legend

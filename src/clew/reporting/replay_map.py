"""Add positions on a map to the frames of a replay."""

import base64
from collections.abc import Sequence
from typing import Any, Final

from clew.core.pomdp import POMDP
from clew.envs.grid.layout import HEADINGS, SIDES
from clew.envs.grid.states import GridStates
from clew.envs.world import Task, World
from clew.simulation.rollout import RecordedStep
lazy from clew.envs.grid.canvas import Canvas

_BOARD_CELL_PIXELS: Final = 60
_BOARD_MOVES: Final = dict(zip(("up", "right", "down", "left"), SIDES, strict=True))
_CLIFF_SYMBOL: Final = "C"

type Frame = dict[str, Any]
"""The situation before a step, or after the last one."""

type FramedEpisode = tuple[list[Frame], Sequence[RecordedStep]]
"""An episode's frames, and the steps between them."""


def locate_frames(world: World, task: Task, episodes: Sequence[FramedEpisode]) -> dict[str, Any]:
    """Add its pixel position and any disturbance to each frame. Return the map's keys, if there is a map."""
    if world.observation_display and (rows := world.observation_display.rows):
        for frames, steps in episodes:
            _locate_on_board(rows, frames, [world.action_labels.get(str(step.action)) for step in steps])
        size = [_BOARD_CELL_PIXELS * len(rows[0]), _BOARD_CELL_PIXELS * len(rows)]
        return {"map": {"rows": rows, "size": size, "pitch": _BOARD_CELL_PIXELS}}
    if not world.grid_states:
        return {}
    canvas = Canvas(world.grid_states.grid)
    canvas.draw_markers(world.get_start_cells(task), task.goals)
    for episode in episodes:
        _locate_on_grid(canvas, world.grid_states, task.model, episode)
    png, image_size, cell_pixels = canvas.render_background()
    side_names = ("left", "front", "right") if world.options.moves == "turns" else HEADINGS
    return {
        "map": {"png": base64.b64encode(png).decode(), "size": image_size, "pitch": cell_pixels},
        "sides": side_names if world.options.sensor == "walls" else None,
    }


def _locate_on_grid(canvas: Canvas, grid_states: GridStates, model: POMDP, episode: FramedEpisode) -> None:
    frames, steps = episode
    for frame in frames:
        state = frame["state"]
        frame["at"] = canvas.get_cell_center(*grid_states.get_cell(state))
        if grid_states.heading is not None:
            frame["heading"] = int(grid_states.heading[state])
        if open_door_bits := grid_states.open_door_sides[state]:
            frame["open"] = [side for side in range(len(SIDES)) if open_door_bits >> side & 1]
    for step, next_frame in zip(steps, frames[1:], strict=True):
        if disturbance := _describe_disturbance(model, step):
            next_frame["mishap"] = disturbance


def _describe_disturbance(model: POMDP, step: RecordedStep) -> str | None:
    """Say how `step` differs from the nominal outcome of its action, which is the first in its row."""
    outcomes = model.outcomes
    nominal_outcome = outcomes.indptr[step.state * model.actions + step.action]
    if step.next_state != outcomes.next_state[nominal_outcome]:
        door_stayed_closed = model.spaces.actions[step.action] == "open" and step.next_state == step.state
        return "the door stayed shut" if door_stayed_closed else "slipped"
    return "misread" if step.next_observation != outcomes.observation[nominal_outcome] else None


def _locate_on_board(rows: Sequence[str], frames: list[Frame], actions: list[str | None]) -> None:
    """The observations of the Gymnasium environment number the cells of `rows`."""
    width = len(rows[0])
    height = len(rows)
    cells = []
    for frame in frames:
        y, x = divmod(int(frame["observation"]), width)
        cells.append((x, y))
        frame["at"] = [_BOARD_CELL_PIXELS * (x + 0.5), _BOARD_CELL_PIXELS * (y + 0.5)]
    for index, action in enumerate(actions):
        x, y = cells[index]
        next_x, next_y = cells[index + 1]
        dx, dy = _BOARD_MOVES.get(action or "", (next_x - x, next_y - y))
        intended_x = min(max(x + dx, 0), width - 1)
        intended_y = min(max(y + dy, 0), height - 1)
        if (next_x, next_y) != (intended_x, intended_y):
            frames[index + 1]["mishap"] = (
                "fell" if rows[intended_y][intended_x] == _CLIFF_SYMBOL else "slipped"
            )

"""Read the MovingAI benchmark's `.map` files, and its `.scen` files of tasks."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Final

import numpy as np

from clew.envs.grid.layout import Cell, Grid, validate_grid_size
from clew.envs.options import WorldOptions
from clew.errors import InputError, NoFreeCellError
from clew.files import read_text
from clew.io.grid_file import MAP_DEFAULTS, GridFile

_FREE_TERRAIN: Final = ".GS"  # S is swamp, which is passable.
_BLOCKED_TERRAIN: Final = "@OTW"  # W is water, which cannot be entered from land.
_HEADER_LINE_COUNT: Final = 4
_DEFAULT_OPTIONS: Final = WorldOptions(moves=8).fill_defaults(MAP_DEFAULTS)
# Bucket, map name, width, height, start x, start y, goal x, goal y and optimal length.
_TASK_PATTERN: Final = re.compile(r"\d+\s+(.+?)" + r"\s+(\d{1,9})" * 6 + r"\s+[-+.\deE]+", re.ASCII)


@dataclass(slots=True)
class _ScenarioTask:
    line_number: int
    map_name: str
    map_size: tuple[int, int]  # Width and height.
    start: Cell
    goal: Cell


def is_movingai_map(text: str) -> bool:
    """Return whether `text` begins with the header of a MovingAI map."""
    return re.match(r"(?i)\s*(type\s+\S+|(height|width)\s+\S+)\s+(type|height|width|map)\b", text) is not None


def parse_movingai_map(text: str, path: Path) -> GridFile:
    """Parse `text`, the content of the octile map at `path`."""
    lines = _list_nonblank_lines(text)
    width, height = _parse_map_header(lines[:_HEADER_LINE_COUNT], path)
    validate_grid_size(path, width, height)
    rows = lines[_HEADER_LINE_COUNT:]
    if len(rows) != height:
        raise InputError(f"{path}: the height is {height}, but there are {len(rows)} rows.")
    unknown_terrain = re.compile(f"[^{_FREE_TERRAIN}{_BLOCKED_TERRAIN}]", re.IGNORECASE | re.ASCII)
    for line_number, row in rows:
        if match := unknown_terrain.search(row):
            raise InputError(
                f"{path}, line {line_number}, column {match.end()}: unknown terrain {match[0]!r}."
            )
        if len(row) != width:
            raise InputError(
                f"{path}, line {line_number}: the width is {width}, but this row has {len(row)} cells."
            )
    terrain = np.frombuffer("".join(row for _, row in rows).upper().encode(), np.uint8).reshape(height, width)
    free = np.isin(terrain, list(_FREE_TERRAIN.encode()))
    if not free.any():
        raise NoFreeCellError(f"{path}: the map has no free cell.")
    return GridFile(Grid(free), _DEFAULT_OPTIONS, {"world": path})


def _parse_map_header(lines: Sequence[tuple[int, str]], path: Path) -> tuple[int, int]:
    """Return the map's width and height."""
    header: dict[str, str] = {}
    for line_number, line in lines:
        key, *words = line.lower().split()
        value = " ".join(words)
        if key == "type" and value != "octile":
            raise InputError(
                f"{path}, line {line_number}: the map type {value!r} is not supported; only 'octile' is."
            )
        if key in ("height", "width") and not re.fullmatch(r"[1-9][0-9]{0,17}", value):
            raise InputError(f"{path}, line {line_number}: the {key} must be a positive integer.")
        header[key] = value
    if header.keys() != {"type", "height", "width", "map"}:
        raise InputError(
            f"{path}: a MovingAI map begins with the lines `type octile`, `height N`, `width N` and `map`."
        )
    return int(header["width"]), int(header["height"])


def read_movingai_scenario(path: Path, row_range: str | None) -> GridFile:
    """Read a scenario and the map that it names.

    Args:
        path: The `.scen` file.
        row_range: The tasks to select, as a slice `A:B` in which either bound may be empty. None selects all.
    """
    all_tasks = _parse_tasks(read_text(path), path)
    bounds = [int(bound) if bound else None for bound in (row_range or ":").split(":")]
    tasks = all_tasks[slice(*bounds)]
    if not tasks:
        selection_note = f", and --rows {row_range} selects none" if row_range else ""
        raise InputError(f"{path}: it has {len(all_tasks)} tasks{selection_note}.")

    map_name = tasks[0].map_name
    map_path = path.parent / map_name
    if not os.path.isfile(map_path):  # noqa: PTH113 (it accepts a name of any length)
        map_path = path.parent / PureWindowsPath(map_name).name
    grid_file = parse_movingai_map(read_text(map_path), map_path)
    _validate_tasks(tasks, map_name, grid_file.grid, path)
    return grid_file._replace(
        files={**grid_file.files, "scenario": path},
        start_goal_pairs=[(task.start, task.goal) for task in tasks],
    )


def _parse_tasks(text: str, path: Path) -> list[_ScenarioTask]:
    tasks: list[_ScenarioTask] = []
    for line_number, line in _list_nonblank_lines(text):
        if match := _TASK_PATTERN.fullmatch(line):
            width, height, start_x, start_y, goal_x, goal_y = map(int, match.groups()[1:])
            tasks.append(
                _ScenarioTask(line_number, match[1], (width, height), (start_x, start_y), (goal_x, goal_y))
            )
        elif tasks or not re.fullmatch(r"version\s+1(\.0)?", line, re.IGNORECASE):
            raise InputError(
                f"{path}, line {line_number}: expected `version 1`, or a task: bucket, map, width, height, "
                "start x, start y, goal x, goal y and length."
            )
    return tasks


def _validate_tasks(tasks: Sequence[_ScenarioTask], map_name: str, grid: Grid, path: Path) -> None:
    map_size = (grid.width, grid.height)
    for task in tasks:
        if task.map_name != map_name or task.map_size != map_size:
            raise InputError(
                f"{path}, line {task.line_number}: this task is not for {map_name}, "
                f"which is {grid.width}×{grid.height}."
            )
        try:
            grid.locate_free_cell(task.start, "start")
            grid.locate_free_cell(task.goal, "goal")
        except InputError as error:
            raise InputError(f"{path}, line {task.line_number}: {error}") from error


def _list_nonblank_lines(text: str) -> list[tuple[int, str]]:
    """Return the line number and stripped text of each line that is not blank."""
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]

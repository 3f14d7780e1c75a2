"""Parse micromouse files that list each cell's walls: `.num` as text, and `.maz` as bytes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from clew.envs.grid.layout import Grid
from clew.errors import InputError
from clew.io.maze.lines import NumberedLine

# The bit for each wall of a cell, both in these files and in `Grid.walls`.
_NORTH: Final = 1
_EAST: Final = 2
_SOUTH: Final = 4
_WEST: Final = 8
_WALL_BITS: Final = np.uint8(_NORTH | _EAST | _SOUTH | _WEST)  # Simulators keep flags in the other bits.
_BINARY_FILE_SIZES: Final = (16**2, 32**2)  # One byte for each cell.
_MAX_COORDINATE_DIGITS: Final = 18


def is_binary_maze(data: bytes) -> bool:
    """Return whether `data` is binary. Text has no byte from 1 to 8, and every maze has one in a corner."""
    return re.search(rb"[\x01-\x08]", data[: max(_BINARY_FILE_SIZES)]) is not None


def parse_binary_maze(data: bytes, source_name: str) -> Grid:
    """Parse the `data` of a binary `.maz` file. `source_name` is the file's name in error messages."""
    if len(data) not in _BINARY_FILE_SIZES:
        raise InputError(
            f"{source_name}: a binary .maz file has 256 or 1,024 bytes, but this has {len(data):,}."
        )
    wall_masks = np.frombuffer(data, np.uint8).reshape(math.isqrt(len(data)), -1) & _WALL_BITS
    return _build_grid(wall_masks, source_name)


def parse_wall_list(lines: Sequence[NumberedLine], source_name: str) -> Grid:
    """Parse `lines` of the form X Y N E S W. `source_name` is the file's name in error messages."""
    mask_by_cell: dict[tuple[int, int], int] = {}
    for line in lines:
        x, y, *wall_flags = (int(digits[:_MAX_COORDINATE_DIGITS]) for digits in re.findall(r"\d+", line.text))
        if (x, y) in mask_by_cell:
            raise InputError(f"{source_name}, line {line.number}: cell {x} {y} is listed twice.")
        mask_by_cell[x, y] = sum(flag << side for side, flag in enumerate(wall_flags))
    width = max(x for x, _ in mask_by_cell) + 1
    height = max(y for _, y in mask_by_cell) + 1
    try:
        wall_masks = [[mask_by_cell[x, y] for y in range(height)] for x in range(width)]
    except KeyError as error:
        missing_x, missing_y = error.args[0]
        raise InputError(f"{source_name}: cell {missing_x} {missing_y} is not listed.") from None
    return _build_grid(np.array(wall_masks, np.uint8), source_name)


def add_contest_marks(grid: Grid) -> Grid:
    """Return `grid` with the contest's start and goals, if it is an unmarked contest maze.

    A contest maze starts in the bottom left cell, which has three walls. Its goals are the four central
    cells, which have no wall between them.
    """
    walls = grid.walls
    if walls is None or grid.starts or grid.goals or grid.width % 2 or grid.height % 2:
        return grid
    x = grid.width // 2
    y = grid.height // 2
    has_central_wall = walls[y - 1, x - 1] & (_EAST | _SOUTH) or walls[y, x] & (_NORTH | _WEST)
    if has_central_wall or int(walls[-1, 0]).bit_count() != 3:
        return grid
    central_cells = ((x - 1, y - 1), (x, y - 1), (x - 1, y), (x, y))
    return replace(grid, starts=((0, grid.height - 1),), goals=central_cells)


def _build_grid(wall_masks: NDArray[np.uint8], source_name: str) -> Grid:
    """Build a grid from `wall_masks`, which is indexed by [x, y] from the bottom left."""
    for direction, cell_walls, neighbor_walls in (
        ("east", wall_masks[:-1] & _EAST, wall_masks[1:] & _WEST),
        ("north", wall_masks[:, :-1] & _NORTH, wall_masks[:, 1:] & _SOUTH),
    ):
        mismatches = np.argwhere((cell_walls > 0) != (neighbor_walls > 0))
        if len(mismatches):
            x, y = mismatches[0]
            raise InputError(
                f"{source_name}: cell {x} {y} and the cell to its {direction} disagree about their wall."
            )
    walls = np.ascontiguousarray(wall_masks.T[::-1])
    return Grid(np.ones(walls.shape, bool), walls)

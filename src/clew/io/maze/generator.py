"""Generate seeded mazes and offices as thin-wall text.

Both are a lattice of rooms, and a maze's rooms are single cells. A randomized depth-first search joins the
rooms by a spanning tree, which gives long corridors. A fraction of the other walls is opened to add loops.
"""

import itertools
from collections import defaultdict
from typing import Annotated, Final, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from clew.settings import Fraction, NonNegativeInt, Settings

type _SideLength = Annotated[int, Meta(ge=2, le=2000)]
type _Position = tuple[int, int]  # The column and row of a cell or a room, from the top left.
type _Passage = tuple[_Position, _Position]  # Two adjacent rooms, with the upper or left one first.

# The distance between adjacent posts, in characters and in lines.
_COLUMN_PITCH: Final = 4
_ROW_PITCH: Final = 2
_DOOR_NUMBER_COUNT: Final = 10  # A door is drawn as one digit.


class GeneratorConfig(Settings, frozen=True):
    """The options of `clew generate`. Lengths are in cells."""

    kind: Literal["maze", "office"] = "maze"
    width: _SideLength = 16
    height: _SideLength = 16
    seed: NonNegativeInt = 0
    loops: Annotated[Fraction, "The fraction of the remaining walls that are opened, to add loops."] = 0.1
    room: Annotated[_SideLength, "In an office, about how wide a room is."] = 8
    doors: Annotated[NonNegativeInt, "In an office, how many openings have doors."] = 20


def generate_maze_text(config: GeneratorConfig) -> str:
    """Return the text of the maze or office that `config` describes.

    The start is the bottom left cell. The goal is the center of a maze, or the top right cell of an office.
    """
    rng = np.random.default_rng(config.seed)
    is_maze = config.kind == "maze"
    room_size = 1 if is_maze else config.room
    column_bounds = _compute_room_bounds(config.width, room_size)
    row_bounds = _compute_room_bounds(config.height, room_size)

    canvas = np.full((_ROW_PITCH * config.height + 1, _COLUMN_PITCH * config.width + 1), " ")
    canvas[_ROW_PITCH * np.array(row_bounds)] = "-"
    canvas[:, _COLUMN_PITCH * np.array(column_bounds)] = "|"
    canvas[::_ROW_PITCH, ::_COLUMN_PITCH] = "+"

    passages = _sample_passages(len(column_bounds) - 1, len(row_bounds) - 1, config.loops, rng)
    door_count = 0 if is_maze else config.doors
    door_numbers: defaultdict[_Position, set[int]] = defaultdict(set)
    for rank, passage_index in enumerate(rng.permutation(len(passages))):
        cell, neighbor = _sample_opening(passages[passage_index], column_bounds, row_bounds, rng)
        door = None
        if rank < door_count:
            door = _assign_door_number(rank, door_numbers[cell], door_numbers[neighbor])
        _draw_opening(canvas, cell, neighbor, door)

    goal = (config.width // 2, (config.height - 1) // 2) if is_maze else (config.width - 1, 0)
    for mark, (x, y) in (("S", (0, config.height - 1)), ("G", goal)):
        canvas[_ROW_PITCH * y + 1, _COLUMN_PITCH * x + _COLUMN_PITCH // 2] = mark
    return "".join("".join(row) + "\n" for row in canvas.tolist())


def _compute_room_bounds(length: int, room_size: int) -> list[int]:
    """Divide `length` cells into rooms of about `room_size`, and return the positions of their walls."""
    room_count = max(round(length / room_size), 1)
    return np.linspace(0, length, room_count + 1).round().astype(int).tolist()  # type: ignore[no-any-return]


def _sample_passages(
    column_count: int, row_count: int, loop_fraction: float, rng: np.random.Generator
) -> list[_Passage]:
    """Return a spanning tree of the rooms, plus each other passage with probability `loop_fraction`."""
    tree = _sample_spanning_tree(column_count, row_count, rng)
    candidates = [
        ((x, y), (next_x, next_y))
        for x, y in itertools.product(range(column_count), range(row_count))
        for next_x, next_y in ((x + 1, y), (x, y + 1))
        if next_x < column_count and next_y < row_count
    ]
    draws = rng.random(len(candidates))
    return [
        passage
        for passage, draw in zip(candidates, draws, strict=True)
        if passage in tree or draw < loop_fraction
    ]


def _sample_spanning_tree(column_count: int, row_count: int, rng: np.random.Generator) -> set[_Passage]:
    """Run a randomized depth-first search from the bottom left room, and return the passages it takes."""
    root = (0, row_count - 1)
    stack = [root]
    visited = {root}
    tree = set()
    while stack:
        room = stack[-1]
        x, y = room
        unvisited = [
            (next_x, next_y)
            for next_x, next_y in ((x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1))
            if 0 <= next_x < column_count and 0 <= next_y < row_count and (next_x, next_y) not in visited
        ]
        if unvisited:
            next_room = unvisited[rng.integers(len(unvisited))]
            stack.append(next_room)
            visited.add(next_room)
            tree.add((min(room, next_room), max(room, next_room)))
        else:
            stack.pop()
    return tree


def _sample_opening(
    passage: _Passage, column_bounds: list[int], row_bounds: list[int], rng: np.random.Generator
) -> tuple[_Position, _Position]:
    """Choose where `passage` crosses the wall between its rooms, and return the cells on either side."""
    (room_x, room_y), (next_room_x, _) = passage
    if room_x == next_room_x:
        x = int(rng.integers(column_bounds[room_x], column_bounds[room_x + 1]))
        y = row_bounds[room_y + 1] - 1
        return (x, y), (x, y + 1)
    x = column_bounds[room_x + 1] - 1
    y = int(rng.integers(row_bounds[room_y], row_bounds[room_y + 1]))
    return (x, y), (x + 1, y)


def _assign_door_number(door_index: int, cell_numbers: set[int], neighbor_numbers: set[int]) -> int:
    """Choose a digit that neither adjacent cell has on another door, and add it to both cells' sets."""
    number = door_index % _DOOR_NUMBER_COUNT
    while number in cell_numbers or number in neighbor_numbers:
        number = (number + 1) % _DOOR_NUMBER_COUNT
    cell_numbers.add(number)
    neighbor_numbers.add(number)
    return number


def _draw_opening(canvas: NDArray[np.str_], cell: _Position, neighbor: _Position, door: int | None) -> None:
    """Replace the wall between `cell` and the `neighbor` to its south or east by a gap, or by `door`."""
    x, y = neighbor
    top = _ROW_PITCH * y
    left = _COLUMN_PITCH * x
    is_horizontal_wall = cell[0] == x
    if is_horizontal_wall:
        canvas[top, left + 1 : left + _COLUMN_PITCH] = list("   " if door is None else f"-{door}-")
    else:
        canvas[top + 1, left] = " " if door is None else str(door)

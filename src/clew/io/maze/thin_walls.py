"""Parse mazes that are drawn with thin walls between posts, as micromouse files are.

Rows of posts alternate with rows of cells. The pitch is the number of characters from one post to the next.

    +---+---+
    | S 1 G |
    +---+---+
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from clew.envs.grid.layout import HEADINGS, SIDES, Cell, Grid
from clew.errors import InputError
from clew.io.maze.lines import MARKS, NumberedLine, align_lines, convert_marks_to_fields

type _CellSide = tuple[int, int, int]  # A cell's x and y, and an index into SIDES.

_NORTH: Final = HEADINGS.index("north")
_WEST: Final = HEADINGS.index("west")
_BOX_JUNCTIONS: Final = "┌┐└┘├┤┬┴┼╴╵╶╷"
_TO_ASCII: Final = str.maketrans(
    dict.fromkeys(_BOX_JUNCTIONS + "O*", "+") | dict.fromkeys("─=–—", "-") | {"│": "|"}
)
_ALPHABET: Final = "-|. 0123456789+" + MARKS
_LEGEND: Final = (
    "A thin-wall maze has posts o or +, walls --- and |, digits for doors, and the marks S and G."
)
# A segment is one pitch of a row: a west side and a cell, or a post and a north side.
_CELL_SEGMENT: Final = re.compile(rf"[|\d ][ .]*[{MARKS}]?[ .]*")
_POST_SEGMENT: Final = re.compile(r"[-+.| ](-+| *|[- ]*\d[- ]*)")


def is_thin_wall_row(row: str) -> bool:
    """Return whether the stripped, uppercase `row` can be the top row of a thin-wall maze."""
    return row[0] in "O+" + _BOX_JUNCTIONS or re.match(r"[.+]-+[.+]", row.translate(_TO_ASCII)) is not None


def parse_thin_wall_maze(lines: Sequence[NumberedLine], source_name: str) -> Grid:
    """Parse the uppercase `lines` of a thin-wall maze. `source_name` is the file's name in error messages."""
    ascii_lines = [NumberedLine(line.number, line.text.translate(_TO_ASCII)) for line in lines]
    rows = align_lines(ascii_lines, source_name, _ALPHABET, _LEGEND)
    pitch = _measure_pitch(rows, is_box_drawing=lines[0].text.lstrip()[0] in _BOX_JUNCTIONS)
    if not pitch or (len(rows[0]) - 1) % pitch:
        raise InputError(f"{source_name}, line {lines[0].number}: the posts are not evenly spaced.")
    if len(rows) % 2 == 0 or len(rows) < 3:
        raise InputError(f"{source_name}, line {lines[-1].number}: the maze must end with a row of posts.")

    width = len(rows[0]) // pitch
    height = len(rows) // 2
    walls = np.zeros((height, width), np.uint8)
    doors: dict[_CellSide, int] = {}
    cells_by_mark: dict[str, list[Cell]] = {mark: [] for mark in MARKS}
    for row_index, (line, row) in enumerate(zip(lines, rows, strict=True)):
        y = row_index // 2
        location = f"{source_name}, line {line.number}"
        scan_row = _scan_cell_row if row_index % 2 else _scan_post_row
        for x, side, symbol in scan_row(row, pitch, location):
            if side is None:
                cells_by_mark[symbol].append((x, y))
                continue
            cell_sides = _list_cell_sides(x, y, side, width, height)
            for cell_x, cell_y, cell_side in cell_sides:
                walls[cell_y, cell_x] |= 1 << cell_side
            if symbol.isdigit():
                _add_door(doors, cell_sides, int(symbol), location)
    return Grid(np.ones((height, width), bool), walls, doors, **convert_marks_to_fields(cells_by_mark))


def _measure_pitch(rows: list[str], is_box_drawing: bool) -> int:
    """Return the pitch, or 0 if the top row has no second post."""
    if not is_box_drawing:
        return max(rows[0].replace(".", "+").find("+", 2), 0)
    # Box-drawing characters do not show the posts along a straight wall, so use every visible post.
    post_columns = (match.start() for row in rows[::2] for match in re.finditer("[+.|]", row))
    return math.gcd(*(column for column in post_columns if column > 1), len(rows[0]) - 1)


def _scan_cell_row(row: str, pitch: int, location: str) -> Iterator[tuple[int, int | None, str]]:
    """Yield (x, side, symbol) for each wall, door and mark in a row of cells. A mark's side is None."""
    for x, start in enumerate(range(0, len(row), pitch)):
        segment = row[start : start + pitch]
        if not _CELL_SEGMENT.fullmatch(segment):
            raise InputError(
                f"{location}, column {start + 1}: expected a wall |, a door or a space, then a cell, "
                f"but found {segment!r}."
            )
        if segment[0] != " ":
            yield x, _WEST, segment[0]
        if mark := segment[1:].strip(" ."):
            yield x, None, mark


def _scan_post_row(row: str, pitch: int, location: str) -> Iterator[tuple[int, int | None, str]]:
    """Yield (x, side, symbol) for each wall and door in a row of posts."""
    for x, start in enumerate(range(0, len(row), pitch)):
        segment = row[start : start + pitch]
        if not _POST_SEGMENT.fullmatch(segment):
            raise InputError(
                f"{location}, column {start + 1}: expected a post, then a wall or a gap, "
                f"but found {segment!r}."
            )
        if wall := segment[1:].strip():
            yield x, _NORTH, wall.strip("- ") or "-"


def _list_cell_sides(x: int, y: int, side: int, width: int, height: int) -> list[_CellSide]:
    """Return the sides of cells that the wall at (x, y, side) covers: two, or one on the border."""
    dx, dy = SIDES[side]
    opposite_side = (side + 2) % 4
    return [
        (cell_x, cell_y, cell_side)
        for cell_x, cell_y, cell_side in ((x, y, side), (x + dx, y + dy, opposite_side))
        if 0 <= cell_x < width and 0 <= cell_y < height
    ]


def _add_door(doors: dict[_CellSide, int], cell_sides: list[_CellSide], number: int, location: str) -> None:
    if len(cell_sides) < 2:
        raise InputError(f"{location}: door {number} is in the outer wall.")
    for x, y, side in cell_sides:
        if any(doors.get((x, y, other_side)) == number for other_side in range(len(SIDES))):
            raise InputError(f"{location}: cell {x},{y} has two doors numbered {number}. Renumber one.")
        doors[x, y, side] = number

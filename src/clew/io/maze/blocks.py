"""Parse block mazes, in which each character is a wall or a free cell."""

from collections.abc import Sequence
from typing import Final

import numpy as np
lazy from scipy.ndimage import label

from clew.array_types import BoolArray
from clew.envs.grid.layout import Grid
from clew.errors import InputError
from clew.io.maze.lines import MARKS, NumberedLine, align_lines, convert_marks_to_fields

_WALL_GLYPHS: Final = "#█▓■⬛1X*@%"  # A file uses only one of these.
FREE_GLYPHS: Final = ". 0·░□⬜"
BLOCK_LEGEND: Final = (
    "A block maze has # or 1 for a wall, . or 0 or a space for a free cell, and the marks S, G, K and D."
)


def parse_block_maze(lines: Sequence[NumberedLine], source_name: str) -> Grid:
    """Parse the uppercase `lines` of a block maze. `source_name` is the file's name in error messages."""
    wall_glyph = _detect_wall_glyph(lines)
    rows = align_lines(lines, source_name, wall_glyph + FREE_GLYPHS + MARKS, BLOCK_LEGEND)
    if wall_glyph == "█" and _is_double_width(rows):
        rows = [_merge_column_pairs(row) for row in rows]
    to_ascii = str.maketrans(wall_glyph + FREE_GLYPHS, "#" + "." * len(FREE_GLYPHS))
    cells = np.frombuffer("".join(rows).translate(to_ascii).encode(), "S1").reshape(len(rows), -1)
    if wall_glyph == "1" and _is_plausible_corridor_mask(cells != b"."):
        raise InputError(
            f"{source_name}: this is ambiguous. Either 1 is a wall and the border is open, "
            "or 0 is a wall and 1 a corridor. Write # for the walls and . for the free cells."
        )
    cells_by_mark = {
        mark: [(x, y) for y, x in np.argwhere(cells == mark.encode()).tolist()] for mark in MARKS
    }
    return Grid(cells != b"#", **convert_marks_to_fields(cells_by_mark))


def _detect_wall_glyph(lines: Sequence[NumberedLine]) -> str:
    """Return `#` if it occurs, and otherwise the most frequent wall glyph."""
    text = "".join(line.text for line in lines)
    return "#" if "#" in text else max(_WALL_GLYPHS, key=text.count)


def _is_double_width(rows: list[str]) -> bool:
    """Return whether full blocks are paired in columns but not in rows.

    A terminal's characters are tall, so programs often print each cell twice to make it square.
    """
    if len(rows[0]) % 2:
        return False
    walls = np.array([[glyph == "█" for glyph in row] for row in rows])
    return np.array_equal(walls[:, ::2], walls[:, 1::2]) and not np.array_equal(walls[::2], walls[1::2])


def _merge_column_pairs(row: str) -> str:
    """Keep one character of each pair: the mark if there is one, and otherwise the first."""
    return "".join(max(pair, key=MARKS.count) for pair in zip(row[::2], row[1::2], strict=True))


def _is_plausible_corridor_mask(mask: BoolArray) -> bool:
    """Return whether `mask` is one connected component that spans the inside of an empty one-cell border."""
    interior = mask[1:-1, 1:-1]
    if min(interior.shape) < 2 or interior.sum() < mask.sum():
        return False
    interior_edges = (interior[0], interior[-1], interior[:, 0], interior[:, -1])
    if not all(edge.any() for edge in interior_edges):
        return False
    _, component_count = label(interior)
    return bool(component_count == 1)

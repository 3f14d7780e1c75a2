"""Find the maze in a text file, detect its format, and call that format's parser."""

import re
from collections.abc import Sequence
from typing import Final

from clew.envs.grid.layout import MAX_CELLS, Grid
from clew.errors import InputError
from clew.io.maze.blocks import parse_block_maze
from clew.io.maze.lines import NumberedLine
from clew.io.maze.micromouse import parse_wall_list
from clew.io.maze.table import parse_table_maze, split_table
from clew.io.maze.thin_walls import is_thin_wall_row, parse_thin_wall_maze

_WALL_LIST_ROW: Final = re.compile(r"\d+(\W+\d+)(\W+[01]){4}\W*")  # X Y N E S W
_DELIMITED_CELLS: Final = re.compile(r"([,;\t] ?[#.01SG](?=[,;\t]|$)){2}")  # These occur in no title.
_MAZE_LETTERS: Final = frozenset("SGKDOX")
_PROSE_SAMPLE_LENGTH: Final = 200  # The number of leading characters by which a line is classified.
# Prose has at least this many distinct letters outside _MAZE_LETTERS. One is more likely a typo in a maze.
_MIN_PROSE_LETTER_COUNT: Final = 2


def parse_text_maze(text: str, source_name: str, *, prefer_wall_list: bool) -> Grid:
    """Parse a maze in any text format, ignoring titles and captions around it.

    Args:
        text: The file's content.
        source_name: The file's name in error messages.
        prefer_wall_list: Whether rows of six 0s and 1s are a micromouse wall list. If not, they are a grid.
    """
    if len(text) > MAX_CELLS:
        raise InputError(
            f"{source_name}: a text maze may have at most the limit of {MAX_CELLS:,} characters."
        )
    lines = _extract_maze_lines(text, source_name)
    if _is_wall_list(lines, prefer_wall_list):
        return parse_wall_list(lines, source_name)
    if is_thin_wall_row(lines[0].text.strip()):
        return parse_thin_wall_maze(lines, source_name)
    table = split_table(lines, source_name)
    grid = (
        parse_block_maze(lines, source_name) if table is None else parse_table_maze(lines, table, source_name)
    )
    permanently_locked = grid.make_mask(() if grid.keys else grid.locks)
    if not (grid.free & ~permanently_locked).any():
        raise InputError(f"{source_name}: the maze has no free cell.")
    return grid


def _extract_maze_lines(text: str, source_name: str) -> list[NumberedLine]:
    """Return the nonblank lines in uppercase, without leading and trailing lines of prose."""
    normalized = text.replace("\N{NO-BREAK SPACE}", " ").upper()
    lines = [
        NumberedLine(number, line) for number, line in enumerate(normalized.split("\n"), 1) if line.strip()
    ]
    if not lines:
        raise InputError(f"{source_name}: the file is empty.")
    first_index = next((index for index, line in enumerate(lines) if not _is_prose(line.text)), None)
    if first_index is None:
        raise InputError(
            f"{source_name}: this is not a maze. See docs/formats.md for the formats that clew reads."
        )
    last_index = next(index for index in reversed(range(len(lines))) if not _is_prose(lines[index].text))
    return lines[first_index : last_index + 1]


def _is_prose(text: str) -> bool:
    sample = text[:_PROSE_SAMPLE_LENGTH]
    if _DELIMITED_CELLS.search(sample):
        return False
    letters = [character for character in sample if character.isalpha()]
    cell_count = sum(map(sample.count, "#.01"))
    return len(set(letters) - _MAZE_LETTERS) >= _MIN_PROSE_LETTER_COUNT and len(letters) >= cell_count


def _is_wall_list(lines: Sequence[NumberedLine], prefer_wall_list: bool) -> bool:
    rows = [line.text.strip() for line in lines]
    if not all(map(_WALL_LIST_ROW.fullmatch, rows)):
        return False
    # A digit above 1 can only be a coordinate.
    return prefer_wall_list or any(re.search("[2-9]", row) for row in rows)

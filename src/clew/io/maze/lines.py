"""What the parsers of drawn mazes share: numbered lines, their alignment, and the marks on cells."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from clew.envs.grid.layout import Cell
from clew.errors import InputError

_GRID_FIELD_BY_MARK: Final = {"S": "starts", "G": "goals", "K": "keys", "D": "locks"}
MARKS: Final = "".join(_GRID_FIELD_BY_MARK)


class NumberedLine(NamedTuple):
    number: int  # In the file, from 1.
    text: str


def align_lines(lines: Sequence[NumberedLine], source_name: str, alphabet: str, legend: str) -> list[str]:
    """Return the lines at one width, without indentation or the spaces past the end of the widest line.

    Args:
        lines: The nonblank lines of the maze.
        source_name: The file's name in error messages.
        alphabet: The characters that the maze may contain.
        legend: The explanation of `alphabet` that follows an error about any other character.
    """
    indents = _measure_indents(lines)
    invalid_character = re.compile(f"[^{re.escape(alphabet)}]")
    for line, indent in zip(lines, indents, strict=True):
        if match := invalid_character.search(line.text.rstrip(), indent):
            raise InputError(
                f"{source_name}, line {line.number}, column {match.end()}: unexpected {match[0]!r}. {legend}"
            )
    rows = [line.text[indent:] for line, indent in zip(lines, indents, strict=True)]
    stripped_widths = [len(row.rstrip()) for row in rows]
    width = max(stripped_widths)
    # If dots are the free cells, the trailing spaces of a short row are padding, and not free cells.
    uses_dots = any("." in row for row in rows) and not any(" " in row.rstrip() for row in rows)
    min_width = min(stripped_widths) if uses_dots else min(map(len, rows))
    if min_width < width:
        modal_width = int(np.bincount(stripped_widths).argmax())
        index = next(index for index, row_width in enumerate(stripped_widths) if row_width != modal_width)
        raise InputError(
            f"{source_name}, line {lines[index].number}: the maze is ragged. "
            f"This row is {stripped_widths[index]} characters wide, but others are {modal_width}."
        )
    return [row.rstrip().ljust(width) for row in rows]


def _measure_indents(lines: Sequence[NumberedLine]) -> list[int]:
    """Return the number of leading characters of each line that are indentation, and not free cells."""
    indents = [len(line.text) - len(line.text.lstrip()) for line in lines]
    has_equal_stripped_widths = len({len(line.text.strip()) for line in lines}) == 1
    has_equal_widths = len({len(line.text) for line in lines}) == 1
    if has_equal_stripped_widths and not has_equal_widths:
        return indents
    return [min(indents)] * len(lines)


def convert_marks_to_fields(cells_by_mark: Mapping[str, Sequence[Cell]]) -> dict[str, Any]:
    """Return the keyword arguments of `Grid` for the cells that have each of `MARKS`."""
    return {field: tuple(cells_by_mark[mark]) for mark, field in _GRID_FIELD_BY_MARK.items()}

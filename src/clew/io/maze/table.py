"""Parse block mazes whose cells are delimited, as spreadsheets, pandas and NumPy save them."""

import csv
import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from clew.envs.grid.layout import Grid
from clew.errors import InputError
from clew.io.maze.blocks import BLOCK_LEGEND, FREE_GLYPHS, parse_block_maze
from clew.io.maze.lines import NumberedLine

type Table = list[list[str]]  # The text of each cell, for each line.

_DELIMITERS: Final = ",;\t"
_ENCLOSING_BRACKETS: Final = r"^\s*\[+|\]+,?\s*$"  # Those of a printed list or array.
# Each cell is one character, or a 0 or 1 printed as a float.
_SPACE_DELIMITED_ROW: Final = r"\s*(\S|[01]\.[0E+]*)(\s+(\S|[01]\.[0E+]*))*+\s*"
_FLOAT_CELL: Final = r"[01][.,E][0E+]*"


def split_table(lines: Sequence[NumberedLine], source_name: str) -> Table | None:
    """Split `lines` into cells, or return None if neither a delimiter nor spaces separate the cells."""
    rows = [re.sub(_ENCLOSING_BRACKETS, "", line.text) for line in lines]
    delimited_row = next((row for row in rows if set(_DELIMITERS) & set(row.strip())), None)
    if delimited_row is None:
        return _split_on_spaces(rows, source_name)
    try:
        delimiter = csv.Sniffer().sniff(delimited_row, _DELIMITERS).delimiter
        return [next(csv.reader([row], delimiter=delimiter, skipinitialspace=True), []) for row in rows]
    except csv.Error as error:
        raise InputError(f"{source_name}: cannot read it as a table: {error}.") from error


def _split_on_spaces(rows: list[str], source_name: str) -> Table | None:
    if not all(re.fullmatch(_SPACE_DELIMITED_ROW, row) for row in rows):
        return None
    # The spaces could also be free cells, so they delimit only a rectangle that has explicit cells.
    table = [row.split() for row in rows]
    is_rectangular = len({len(cells) for cells in table}) == 1
    if is_rectangular and any(cell[0] in ".01" for cells in table for cell in cells):
        return table
    if len(rows) > 1 and len(table[0]) > 2:
        first_gap_column = rows[0].index(table[0][0]) + 1
        if not any(row[first_gap_column::2].strip() for row in rows):
            raise InputError(
                f"{source_name}: this is ambiguous. Every second column is blank, "
                "and may be a separator or free cells. Write . for each free cell."
            )
    return None


def parse_table_maze(lines: Sequence[NumberedLine], table: Table, source_name: str) -> Grid:
    """Parse a maze from its cells. An empty cell is free only if no free cell is written explicitly.

    Args:
        lines: The lines of the maze, which supply the line numbers.
        table: The result of `split_table` for `lines`.
        source_name: The file's name in error messages.
    """
    width = max(map(len, table))
    rows = [[cell.strip(" '") for cell in cells] + [""] * (width - len(cells)) for cells in table]
    data_lines, rows = _drop_pandas_labels(lines, rows)
    row_span, column_span = _find_bounding_box(rows, source_name)
    block_lines = [
        NumberedLine(line.number, _join_cells(cells[column_span], line.number, source_name))
        for line, cells in zip(data_lines[row_span], rows[row_span], strict=True)
    ]

    visible_free_glyphs = FREE_GLYPHS.replace(" ", "")
    if any(glyph in line.text for line in block_lines for glyph in visible_free_glyphs):
        block_lines = [line for line in block_lines if line.text.strip()]
        _validate_no_empty_cell(block_lines, column_span.start, source_name)
        return parse_block_maze(block_lines, source_name)

    for line, cells in zip(lines, table, strict=True):
        if len(cells) < column_span.stop and any(cells[column_span.start :]):
            raise InputError(f"{source_name}, line {line.number}: the maze is ragged. This row is too short.")
    dotted_lines = [NumberedLine(line.number, line.text.replace(" ", ".")) for line in block_lines]
    return parse_block_maze(dotted_lines, source_name)


def _drop_pandas_labels(lines: Sequence[NumberedLine], rows: Table) -> tuple[Sequence[NumberedLine], Table]:
    """Remove the header of column numbers that pandas writes, and its index column if there is one."""
    header = [cell for cell in rows[0] if cell]
    if len(header) <= 2 or header != list(map(str, range(len(header)))):
        return lines, rows
    first_data_column = rows[0].index("0")
    return lines[1:], [cells[first_data_column:] for cells in rows[1:]]


def _find_bounding_box(rows: Table, source_name: str) -> tuple[slice, slice]:
    """Return the spans of the rows and of the columns that contain the nonempty cells."""
    is_filled = np.array([[bool(cell) for cell in cells] for cells in rows], bool, ndmin=2)
    if not is_filled.any():
        raise InputError(f"{source_name}: the table is empty.")
    filled_rows = np.flatnonzero(is_filled.any(axis=1))
    filled_columns = np.flatnonzero(is_filled.any(axis=0))
    return slice(filled_rows[0], filled_rows[-1] + 1), slice(filled_columns[0], filled_columns[-1] + 1)


def _join_cells(cells: list[str], line_number: int, source_name: str) -> str:
    """Return one character for each cell, with a space for an empty cell."""
    for cell in set(cells):
        if len(cell) > 1 and not re.fullmatch(_FLOAT_CELL, cell):
            raise InputError(f"{source_name}, line {line_number}: unexpected {cell[:30]!r}. {BLOCK_LEGEND}")
    return "".join(cell[:1] or " " for cell in cells)


def _validate_no_empty_cell(lines: Sequence[NumberedLine], column_offset: int, source_name: str) -> None:
    for line in lines:
        if " " in line.text:
            column = column_offset + line.text.index(" ") + 1
            raise InputError(
                f"{source_name}, line {line.number}: cell {column} is empty. Is it free, or a wall?"
            )

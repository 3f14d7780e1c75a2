"""Load a log's file, directory or DataFrame as an Arrow table."""

import csv
import re
from pathlib import Path
from typing import Final, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from clew.envs.options import WorldOptions
from clew.errors import InputError
from clew.files import read_bytes, read_text
from clew.io.log_detection import DataFrame, list_parquet_files
from clew.io.logs.roles import RECORDED_COLUMNS, list_expected_names, normalize_column_name

_DELIMITERS: Final = ",;\t"
_HEADER_SEARCH_LENGTH: Final = 100_000  # The number of leading characters searched for the header.
_MAX_TITLE_LINE_COUNT: Final = 100


class RawTable(NamedTuple):
    """A log's cells, before any is interpreted.

    Attributes:
        name: What messages call the log.
        first_row_number: The number of the first row of `cells`: as a spreadsheet counts in a CSV file, from
            1 in Parquet, and from 0 in a DataFrame.
        delimiter: That of a CSV file, whose cells are all text. None if the columns have types.
        has_recorded_header: Whether the header is exactly what `clew record` writes.
    """

    name: str
    cells: pa.Table
    first_row_number: int
    delimiter: str | None = None
    has_recorded_header: bool = False


def load_raw_table(source: Path | DataFrame, options: WorldOptions) -> RawTable:
    name = str(source) if isinstance(source, Path) else type(source).__name__
    try:
        if not isinstance(source, Path):
            return RawTable(name, pa.table(source), 0)
        if source.is_dir():
            return RawTable(name, pyarrow.parquet.read_table(list(map(str, list_parquet_files(source)))), 1)
        if source.suffix.lower() == ".parquet":
            return RawTable(name, pyarrow.parquet.read_table(pa.BufferReader(read_bytes(source))), 1)
        return _parse_csv(name, read_text(source), list_expected_names(options))
    except InputError:
        raise
    except (pa.ArrowException, csv.Error, OSError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{name}: cannot read it as a log: {error}") from error


def _parse_csv(name: str, text: str, expected_names: set[str]) -> RawTable:
    """Read every cell as text. The header is the first line with the most of `expected_names`."""
    lines = text[:_HEADER_SEARCH_LENGTH].split("\n")[:_MAX_TITLE_LINE_COUNT]

    def rate_header(line: str) -> tuple[int, bool]:
        names = map(normalize_column_name, re.split(f"[{_DELIMITERS}]", line))
        return len(expected_names.intersection(names)), bool(line.strip())

    header = max(lines, key=rate_header)
    title_line_count = lines.index(header)
    delimiter = max(_DELIMITERS, key=lambda delimiter: len(next(csv.reader([header], delimiter=delimiter))))
    column_names = next(csv.reader([header], delimiter=delimiter))
    data = re.sub(r"(?m)^ +$", "", text.split("\n", title_line_count)[-1]).encode()
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
    )
    return RawTable(
        name, cells, title_line_count + 2, delimiter, header.startswith(",".join(RECORDED_COLUMNS))
    )

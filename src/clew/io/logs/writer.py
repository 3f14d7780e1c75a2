"""Serialize recorded steps as a CSV or Parquet log."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from clew.io.logs.escaping import FORMAT_VERSION, VERSION_COLUMN, escape_name
from clew.io.logs.roles import RECORDED_COLUMNS


def serialize_log(rows: Sequence[Sequence[Any]], include_success: bool, suffix: str) -> str | bytes:
    """Return the content of a log file.

    Args:
        rows: For each step, the values of RECORDED_COLUMNS, its success flag and its action's probability.
        include_success: Whether to write the success flags.
        suffix: The file's lowercase suffix. ".parquet" gives Parquet bytes, and any other gives CSV text.
    """
    header = [*RECORDED_COLUMNS, "success", "action_probability"]
    columns: dict[str, Sequence[Any]] = dict(zip(header, zip(*rows, strict=True), strict=True))
    if not include_success:
        del columns["success"]
    if suffix == ".parquet":
        parquet_buffer = io.BytesIO()
        pyarrow.parquet.write_table(pa.table(columns), parquet_buffer)
        return parquet_buffer.getvalue()
    for role in ("observation", "action", "next_observation"):
        escaped_names = {name: escape_name(name) for name in set(columns[role])}
        columns[role] = [escaped_names[name] for name in columns[role]]
    columns[VERSION_COLUMN] = [FORMAT_VERSION] * len(rows)
    csv_buffer = io.StringIO()
    writer = csv.writer(csv_buffer)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return csv_buffer.getvalue()

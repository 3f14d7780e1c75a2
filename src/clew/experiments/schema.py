"""The three flat tables of results, and the nested table in which a batch of runs is first stored.

The nested table has one row for each task of a run. It holds that task's rows of `curves` and `lengths` as
list columns, with names such as "curves.period".
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clew.array_types import FloatArray

type Row = dict[str, Any]  # A row of the nested table, with NumPy arrays in the list columns.

KEY_COLUMNS: Final = {"world": pa.string(), "learner": pa.string(), "seed": pa.int64(), "task": pa.int64()}
_RUN_COLUMNS: Final = {
    "nodes": pa.int64(),
    **dict.fromkeys(["success", "mean_steps", "value"], pa.float64()),
    "exact": pa.bool_(),
    **dict.fromkeys(["optimum", "gap", "regret"], pa.float64()),
    **dict.fromkeys(["steps", "episodes", "steps_to_first_goal"], pa.int64()),
    **dict.fromkeys(["training_success", "seconds"], pa.float64()),
    "controller": pa.large_string(),
    **dict.fromkeys(["failure", "timeout", "no_rule", "baseline"], pa.float64()),
    "warning": pa.string(),
}
_LIST_COLUMNS: Final = {
    "curves": {
        **dict.fromkeys(["period", "episodes", "goals", "steps", "end_episode", "end_step"], pa.int64()),
        "mean_return": pa.float64(),
    },
    "lengths": dict.fromkeys(["period", "length", "episodes"], pa.int64()),
}


class Tables(NamedTuple):
    """The tables are written in this order, because a run counts as stored once it is in `runs`."""

    curves: pa.Table
    lengths: pa.Table
    runs: pa.Table


def build_nested_table(rows: Sequence[Row]) -> pa.Table:
    columns = {
        name: pa.array([row[name] for row in rows], data_type)
        for name, data_type in (KEY_COLUMNS | _RUN_COLUMNS).items()
    }
    for table_name, list_columns in _LIST_COLUMNS.items():
        for column_name, data_type in list_columns.items():
            name = f"{table_name}.{column_name}"
            lists = [row[name] for row in rows]
            offsets = np.cumsum([0, *map(len, lists)])
            values = pa.array(np.concatenate(lists) if lists else [], data_type)
            columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    return pa.table(columns)


def flatten_nested_table(nested: pa.Table) -> Tables:
    nested = nested.combine_chunks()
    tables = {"runs": nested.select(list(KEY_COLUMNS | _RUN_COLUMNS))}
    for table_name, list_columns in _LIST_COLUMNS.items():
        table = nested.select(list(KEY_COLUMNS)).take(pc.list_parent_indices(nested[f"{table_name}.period"]))
        for column_name in list_columns:
            table = table.append_column(column_name, pc.list_flatten(nested[f"{table_name}.{column_name}"]))
        tables[table_name] = table
    return Tables(**tables)


def add_missing_columns(runs: pa.Table) -> pa.Table:
    """Append, as nulls, the columns that a `runs` table of format version 1 lacks."""
    for name, data_type in _RUN_COLUMNS.items():
        if name not in runs.column_names:
            runs = runs.append_column(name, pa.nulls(runs.num_rows, data_type))
    return runs


def select_rows(table: pa.Table, **column_values: Any) -> pa.Table:
    """Return the rows in which each named column has the given value."""
    for column, value in column_values.items():
        table = table.filter(pc.equal(table[column], value))
    return table


def filter_seeds(tables: Tables, seeds: range) -> Tables:
    is_selected = (pc.field("seed") >= seeds.start) & (pc.field("seed") < seeds.stop)
    return Tables(*(table.filter(is_selected) for table in tables))


def read_float_column(table: pa.Table, column: str) -> FloatArray:
    """Return a column as floats, with NaN for null."""
    return np.asarray(table[column].cast(pa.float64()).to_numpy(), float)

"""Helpers for tables in compressed sparse row (CSR) form.

The entries of row `r` have the indexes `indptr[r]` to `indptr[r + 1] - 1`.
"""

import numpy as np

from clew.array_types import IndexArray, IntArray


def build_indptr(entry_rows: IntArray, row_count: int) -> IntArray:
    """Return `indptr`, of shape (row_count + 1,), given the row of each entry in ascending order."""
    return np.append(0, np.bincount(entry_rows, minlength=row_count).cumsum())


def select_csr_rows(indptr: IndexArray | IntArray, rows: IntArray) -> tuple[IndexArray, IntArray]:
    """Compute the table that consists of `rows`, in that order. A row may repeat.

    Returns:
        The new table's `indptr`, and the index in the original table of each of its entries.
    """
    lengths = np.diff(indptr)[rows].astype(np.intp)
    new_indptr = np.append(0, np.cumsum(lengths))
    entry_offsets = np.repeat(indptr[rows] - new_indptr[:-1], lengths)
    return new_indptr.astype(np.uint32), entry_offsets + np.arange(new_indptr[-1])


def expand_csr_rows(indptr: IndexArray | IntArray, rows: IntArray) -> tuple[IntArray, IntArray]:
    """List the entries of each row in `rows`.

    Returns:
        The index of each entry, and the position in `rows` of the row that it belongs to.
    """
    new_indptr, entries = select_csr_rows(indptr, rows)
    return entries, np.arange(len(rows)).repeat(np.diff(new_indptr))

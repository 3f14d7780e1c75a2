"""Count and sum by key."""

from typing import NamedTuple

import numpy as np

from clew.algorithms.hash_table import HashTable, insert_keys
from clew.array_types import BoolArray, FloatArray, IntArray


class UniqueCounts(NamedTuple):
    keys: IntArray  # The distinct keys, in ascending order.
    counts: IntArray  # The occurrences of each.
    inverse: IntArray  # For each input element, its index in `keys`.


def count_unique(keys: IntArray) -> UniqueCounts:
    """Like `numpy.unique` on a vector, but by hashing: several times faster if few keys are distinct."""
    table = HashTable.create(len(keys))
    insertion_indexes = np.empty(len(keys), np.int64)
    distinct_count = insert_keys(table, keys, insertion_indexes)
    distinct_keys = table.keys[:distinct_count]
    order = np.argsort(distinct_keys)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    inverse = ranks[insertion_indexes]
    return UniqueCounts(distinct_keys[order], np.bincount(inverse, minlength=len(order)), inverse)


def sum_by_index(
    indexes: IntArray, weights: FloatArray | IntArray | BoolArray | None, min_length: int = 0
) -> FloatArray:
    """Return the sum of `weights` at each index, as floats. With no weights, count the occurrences."""
    return np.asarray(np.bincount(indexes, weights, min_length), float)

"""A sparse array that is defined by assignments with wildcards, in which later ones override earlier ones.

The assignments are stored as given, since expanding a wildcard can take too much memory. A lookup groups them
by the axes that are wildcards, does a binary search in each group, and takes the latest match.
"""

import math
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IntArray
from clew.core.transitions import validate_outcome_count

WILDCARD_INDEX: Final = -1  # Stands for every index on its axis.
_NO_ASSIGNMENT: Final = -1
# These bound the size of temporary arrays.
_LOOKUP_CHUNK_SIZE: Final = 2_000_000
_ASSIGNMENT_CHUNK_SIZE: Final = 200_000


class _WildcardGroup(NamedTuple):
    """The assignments that have wildcards on the same axes. An assignment's ID is its position in order."""

    is_wildcard: list[bool]  # For each axis.
    keys: IntArray  # The sorted, distinct flat indexes, with 0 in place of each wildcard.
    assignment_ids: IntArray  # The last assignment to each key.


class AssignmentTable:
    """An array of zeros that takes assignments. All assignments must precede the first query.

    Args:
        source_name: The file's name in error messages.
        shape: The shape of the equivalent dense array.
    """

    def __init__(self, source_name: str, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._source_name = source_name
        self._index_buffer = array("i")
        self._value_buffer = array("d")

    def assign(self, prefix: Sequence[int], value: float) -> None:
        """Assign `value` to every element whose leading indexes match `prefix`."""
        self._index_buffer.extend([*prefix, *[WILDCARD_INDEX] * (len(self.shape) - len(prefix))])
        self._value_buffer.append(value)

    def assign_block(
        self, prefix: Sequence[int], coordinates: Sequence[IntArray], values: FloatArray
    ) -> None:
        """Replace the block of elements whose leading indexes match `prefix` by a sparse block.

        Args:
            prefix: An index or WILDCARD_INDEX for each leading axis.
            coordinates: For each remaining axis, the index of each of `values`.
            values: The block's nonzero values.
        """
        self.assign(prefix, 0.0)
        validate_outcome_count(self._source_name, len(self._value_buffer) + len(values))
        indexes = np.empty((len(values), len(self.shape)), np.intc)
        indexes[:, : len(prefix)] = prefix
        for axis, axis_indexes in enumerate(coordinates, len(prefix)):
            indexes[:, axis] = axis_indexes
        self._index_buffer.frombytes(indexes.view(np.uint8).ravel().data)
        self._value_buffer.frombytes(values.astype(float, copy=False).view(np.uint8).data)

    def look_up(self, coordinates: Sequence[IntArray]) -> FloatArray:
        """Return the values at `coordinates`, which holds an array of indexes for each axis."""
        if not self._value_buffer:
            return np.zeros(len(coordinates[0]))
        latest_ids = np.full(len(coordinates[0]), _NO_ASSIGNMENT)
        for group in self._groups:
            masked_coordinates = [
                np.zeros_like(indexes) if is_wildcard else indexes
                for indexes, is_wildcard in zip(coordinates, group.is_wildcard, strict=True)
            ]
            keys = np.ravel_multi_index(masked_coordinates, self.shape)
            positions = np.minimum(np.searchsorted(group.keys, keys), len(group.keys) - 1)
            matched_ids = np.where(
                group.keys[positions] == keys, group.assignment_ids[positions], _NO_ASSIGNMENT
            )
            latest_ids = np.maximum(latest_ids, matched_ids)
        return np.where(latest_ids == _NO_ASSIGNMENT, 0.0, self._values[latest_ids])

    def expand_nonzeros(self) -> tuple[IntArray, FloatArray]:
        """Return the sorted flat indexes of the nonzero elements, and their values."""
        flat_indexes = self._list_candidate_indexes()
        flat_indexes.sort()
        values = np.empty(len(flat_indexes))
        for start in range(0, len(flat_indexes), _LOOKUP_CHUNK_SIZE):
            chunk = slice(start, start + _LOOKUP_CHUNK_SIZE)
            values[chunk] = self.look_up(np.unravel_index(flat_indexes[chunk], self.shape))
        keep_mask = values != 0
        keep_mask[1:] &= flat_indexes[1:] != flat_indexes[:-1]
        if keep_mask.all():
            return flat_indexes, values  # This avoids a copy.
        return flat_indexes[keep_mask], values[keep_mask]

    def estimate_nonzero_counts(self) -> FloatArray:
        """Estimate the number of nonzero elements in each slice along axis 0, without expanding wildcards.

        A slice's base is the last assignment that covers all of it. Each later nonzero assignment adds the
        elements that it covers. A later zero subtracts them, but only if the base is nonzero.
        """
        slice_size = math.prod(self.shape[1:])
        base_ids = self._find_base_assignments()
        has_base = base_ids != _NO_ASSIGNMENT
        is_dense = np.zeros(len(base_ids), bool)
        is_dense[has_base] = self._values[base_ids[has_base]] != 0
        counts = np.where(is_dense, float(slice_size), 0.0)
        for start in range(0, len(self._values), _ASSIGNMENT_CHUNK_SIZE):
            chunk = slice(start, start + _ASSIGNMENT_CHUNK_SIZE)
            is_wildcard = self._indexes[chunk, 1:] == WILDCARD_INDEX
            coverage = np.where(is_wildcard, self.shape[1:], 1).prod(axis=1, dtype=float)
            is_zero = self._values[chunk] == 0
            counts += self._sum_after_base(coverage * ~is_zero, chunk, base_ids)
            counts -= self._sum_after_base(coverage * is_zero, chunk, base_ids) * is_dense
        return counts.clip(0, slice_size)

    def _find_base_assignments(self) -> IntArray:
        """Return the last assignment that covers the whole of each slice along axis 0, or _NO_ASSIGNMENT."""
        covering_ids = np.flatnonzero((self._indexes[:, 1:] == WILDCARD_INDEX).all(axis=1))
        # WILDCARD_INDEX is -1, so the extra last element collects the assignments to every slice.
        latest_ids = np.full(self.shape[0] + 1, _NO_ASSIGNMENT)
        np.maximum.at(latest_ids, self._indexes[covering_ids, 0], covering_ids)
        return np.maximum(latest_ids[:-1], latest_ids[-1])  # type: ignore[no-any-return]

    def _sum_after_base(self, weights: FloatArray, chunk: slice, base_ids: IntArray) -> FloatArray:
        """For each slice, sum the `weights` of the assignments in `chunk` that apply to it after its base."""
        slice_indexes = self._indexes[chunk, 0]
        assignment_ids = np.arange(chunk.start, chunk.start + len(weights))
        applies_to_all = slice_indexes == WILDCARD_INDEX
        is_counted = ~applies_to_all & (assignment_ids > base_ids[slice_indexes])
        specific_sums = np.bincount(slice_indexes[is_counted], weights[is_counted], minlength=len(base_ids))
        wildcard_suffix_sums = np.append((weights * applies_to_all)[::-1].cumsum()[::-1], 0)
        first_after_base = np.clip(base_ids + 1 - chunk.start, 0, len(weights))
        return specific_sums + wildcard_suffix_sums[first_after_base]  # type: ignore[no-any-return]

    def _list_candidate_indexes(self) -> IntArray:
        """Return the flat index of every element that a nonzero assignment covers, with repeats."""
        candidates = [np.zeros(0, np.int64)]
        candidate_count = 0
        for group in self._groups:
            flat_indexes = group.keys[self._values[group.assignment_ids] != 0]
            if not len(flat_indexes):
                continue
            wildcard_axes = np.flatnonzero(group.is_wildcard)
            candidate_count += len(flat_indexes) * math.prod(self.shape[axis] for axis in wildcard_axes)
            validate_outcome_count(self._source_name, candidate_count)
            for axis in wildcard_axes:
                stride = math.prod(self.shape[axis + 1 :])
                flat_indexes = (flat_indexes[:, None] + np.arange(self.shape[axis]) * stride).ravel()
            candidates.append(flat_indexes)
        return np.concatenate(candidates)

    @property
    def _values(self) -> FloatArray:
        """The value of each assignment."""
        return np.frombuffer(self._value_buffer, float)

    @property
    def _indexes(self) -> NDArray[np.intc]:
        """The indexes of each assignment, of shape (assignment_count, axis_count)."""
        return np.frombuffer(self._index_buffer, np.intc).reshape(-1, len(self.shape))

    @cached_property
    def _groups(self) -> list[_WildcardGroup]:
        indexes = self._indexes
        wildcard_bits = (indexes == WILDCARD_INDEX) @ (1 << np.arange(len(self.shape)))
        groups = []
        for bits in np.unique(wildcard_bits):
            # `np.unique` finds the first occurrence of a key, so reverse the order to find the last.
            reversed_ids = np.flatnonzero(wildcard_bits == bits)[::-1]
            keys, positions = np.unique(
                np.ravel_multi_index(np.maximum(indexes[reversed_ids], 0).T, self.shape), return_index=True
            )
            is_wildcard = (indexes[reversed_ids[0]] == WILDCARD_INDEX).tolist()
            groups.append(_WildcardGroup(is_wildcard, keys, reversed_ids[positions]))
        return groups

"""A hash table with open addressing and linear probing, for compiled code.

It numbers distinct integer keys in insertion order. Callers store values in arrays under those indexes.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import IndexArray, IntArray
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct, to_signed
from clew.jit.random import scale_to_range
from clew.jit.records import Record

NOT_FOUND: Final = -1
_MAX_BUCKET_VALUE: Final = 2**32 - 1


@jit_inline
def hash_key(key: int, bucket_count: int) -> int:
    """Map `key` to [0, bucket_count) by Fibonacci hashing. `bucket_count` must be at most 2**32."""
    return scale_to_range(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15), bucket_count)


class _Counters(Record):
    length: int
    # A bucket holds offset + index + 1. Lower values mean empty, so raising the offset clears the table.
    offset: int


@jit_struct
class HashTable(NamedTuple):
    keys: IntArray  # (capacity,): the key with each index.
    buckets: IndexArray
    counters: _Counters

    @classmethod
    def create(cls, capacity: int) -> HashTable:
        """Allocate an empty table for up to `capacity` keys. Its load factor stays under one half."""
        return cls(np.zeros(capacity, np.int64), np.zeros(2 * capacity + 1, np.uint32), _Counters.create())

    def get_size(self) -> int:
        return self.counters.length

    def find(self, key: int) -> int:
        """Return the index of `key`, or NOT_FOUND."""
        return max(self.get_bucket_entry(self.find_bucket(key)), NOT_FOUND)

    def insert(self, key: int) -> int:
        """Return the index of `key`, adding it if it is new. Return NOT_FOUND if there is no capacity."""
        counters = self.counters
        bucket = self.find_bucket(key)
        index = self.get_bucket_entry(bucket)
        if index >= 0:
            return index
        index = counters.length
        if index == len(self.keys):
            return NOT_FOUND
        self.keys[index] = key
        self.buckets[bucket] = counters.offset + index + 1
        counters.length += 1
        return index

    def clear(self) -> None:
        """Remove all keys, in amortized constant time."""
        counters = self.counters
        counters.offset += counters.length
        counters.length = 0
        if counters.offset + len(self.keys) > _MAX_BUCKET_VALUE:
            counters.offset = 0
            for bucket in range(len(self.buckets)):
                self.buckets[bucket] = 0

    def resize(self, capacity: int) -> HashTable:
        """Return a copy with the same indexes and a larger `capacity`. Kernels cannot call this."""
        table = HashTable.create(capacity)
        keys = self.keys[: self.get_size()]
        insert_keys(table, keys, np.empty_like(keys))
        return table

    def find_bucket(self, key: int) -> int:
        """Return the bucket that holds `key`, or else the empty bucket where it belongs."""
        bucket = hash_key(key, len(self.buckets))
        while True:
            index = self.get_bucket_entry(bucket)
            if index < 0 or self.keys[index] == key:
                return bucket
            bucket = bucket + 1 if bucket + 1 < len(self.buckets) else 0

    def get_bucket_entry(self, bucket: int) -> int:
        """Return the index in `bucket`, which is negative if the bucket is empty."""
        return to_signed(self.buckets[bucket]) - self.counters.offset - 1


@jit_kernel
def insert_keys(table: HashTable, keys: IntArray, indexes: IntArray) -> int:
    """Insert each of `keys`, and write its index to the same position of `indexes`. Return the new size."""
    for position in range(len(keys)):
        indexes[position] = table.insert(keys[position])
    return table.get_size()

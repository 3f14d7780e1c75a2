"""A binary min-heap of fixed capacity, for compiled code."""

from typing import NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_struct, to_signed
from clew.jit.records import Record


class _Counters(Record):
    length: int


@jit_struct
class MinHeap(NamedTuple):
    priorities: FloatArray
    items: IntArray
    counters: _Counters

    @classmethod
    def create(cls, capacity: int) -> MinHeap:
        return cls(np.zeros(capacity), np.zeros(capacity, np.int64), _Counters.create())

    def is_empty(self) -> bool:
        return self.counters.length == 0

    def is_full(self) -> bool:
        return self.counters.length == len(self.items)

    def clear(self) -> None:
        self.counters.length = 0

    def get_min_priority(self) -> float:
        return float(self.priorities[0])

    def push(self, priority: float, item: int) -> None:
        """Add `item`. The heap must not be full."""
        index = self.counters.length
        self.counters.length += 1
        while index > 0 and self.priorities[(index - 1) // 2] > priority:
            parent = (index - 1) // 2
            self.set_entry(index, self.priorities[parent], self.items[parent])
            index = parent
        self.set_entry(index, priority, item)

    def pop(self) -> int:
        """Remove and return the item with the lowest priority. The heap must not be empty."""
        min_item = to_signed(self.items[0])
        self.counters.length -= 1
        last = self.counters.length
        priority = self.priorities[last]
        index = 0
        while 2 * index + 1 < last:
            child = 2 * index + 1
            child += child + 1 < last and self.priorities[child + 1] < self.priorities[child]
            if self.priorities[child] >= priority:
                break
            self.set_entry(index, self.priorities[child], self.items[child])
            index = child
        self.set_entry(index, priority, self.items[last])
        return min_item

    def set_entry(self, index: int, priority: float, item: int) -> None:
        self.priorities[index] = priority
        self.items[index] = item

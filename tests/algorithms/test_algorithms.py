"""The shared data structures, against Python's and SciPy's own."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from clew.algorithms.counting import count_unique
from clew.algorithms.hash_table import NOT_FOUND, HashTable, insert_keys
from clew.algorithms.heap import MinHeap
from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances

KEYS = st.lists(st.integers(-20, 20).map(lambda key: key * 2**40), max_size=30)


def insert_all(table, keys):
    indexes = np.empty(len(keys), np.int64)
    insert_keys(table, np.array(keys, np.int64), indexes)
    return indexes.tolist()


@given(st.lists(KEYS, min_size=1, max_size=4), st.sampled_from([0, 2**32 - 12]))
def test_hash_table_numbers_keys_until_full_and_after_clearing(batches, offset):
    table = HashTable.create(10)
    table.counters.offset = offset
    for keys in batches:
        expected = {key: index for index, key in enumerate(list(dict.fromkeys(keys))[:10])}
        assert insert_all(table, keys) == [expected.get(key, NOT_FOUND) for key in keys]
        assert insert_all(table.resize(50), list(expected)[::-1]) == list(expected.values())[::-1]
        table.clear()


@given(KEYS)
def test_count_unique_matches_numpy(keys):
    keys = np.array(keys, np.int64)
    unique_keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    assert all(map(np.array_equal, count_unique(keys), (unique_keys, counts, inverse), strict=True))


@given(st.lists(st.integers(-5, 5), max_size=30))
def test_heap_pops_in_priority_order(priorities):
    heap = MinHeap.create(len(priorities))
    for item, priority in enumerate(priorities):
        heap.push(priority, item)
    assert [priorities[heap.pop()] for _ in priorities] == sorted(priorities)
    assert heap.is_empty()


@given(st.integers(0, 1000))
def test_shortest_distances_match_dijkstra(seed):
    rng = np.random.default_rng(seed)
    graph = csr_array(rng.integers(1, 9, (12, 12)) * (rng.random((12, 12)) < 0.2), dtype=float)
    terminal_costs = np.where(np.arange(12) < 2, 0, np.inf)
    index = PredecessorIndex.from_successors(graph.indptr, graph.indices)
    expected = dijkstra(graph.T, indices=[0, 1], min_only=True)
    assert np.array_equal(compute_shortest_distances(index, terminal_costs, graph.data), expected)

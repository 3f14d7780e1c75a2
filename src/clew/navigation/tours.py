"""The order in which to visit several goals: an asymmetric traveling salesman path from a fixed start.

A few goals are solved by enumeration. For more, a nearest-neighbor tour is improved by local search, whose
moves reverse a segment (2-opt) or rotate it by one position. That finds only a local optimum.
"""

import itertools
from typing import Final

from clew.array_types import FloatArray

_MAX_ENUMERATED_GOAL_COUNT: Final = 8


def find_tour(costs: FloatArray) -> list[int]:
    """Return a permutation of the goals, 1 to n. `costs[source, target]` includes the start, as index 0."""
    cost_table = costs.tolist()

    def compute_length(tour: list[int]) -> float:
        return sum(cost_table[source][target] for source, target in itertools.pairwise([0, *tour]))

    goals = range(1, len(cost_table))
    if len(goals) <= _MAX_ENUMERATED_GOAL_COUNT:
        return min(map(list, itertools.permutations(goals)), key=compute_length)
    tour: list[int] = []
    for _ in goals:
        unvisited = (goal for goal in goals if goal not in tour)
        tour.append(min(unvisited, key=cost_table[tour[-1] if tour else 0].__getitem__))
    length = compute_length(tour)
    has_improved = True
    while has_improved:
        has_improved = False
        for start, end in itertools.combinations(range(len(tour) + 1), 2):
            segment = tour[start:end]
            for new_segment in (segment[::-1], segment[1:] + segment[:1], segment[-1:] + segment[:-1]):
                candidate = tour[:start] + new_segment + tour[end:]
                candidate_length = compute_length(candidate)
                if candidate_length < length:
                    tour = candidate
                    length = candidate_length
                    has_improved = True
                    break
    return tour

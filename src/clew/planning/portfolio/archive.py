"""The best controllers that the workers have found, by their values in the surrogate problem."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from clew.planning import cost_model
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.portfolio.context import SearchContext


@dataclass(frozen=True)
class ArchiveConfig:
    # To join the front, a factor of e in the node count must gain this fraction of the value. A lower
    # penalty lists more controllers, each of which may need exact evaluation.
    relative_size_penalty: float = 3e-4
    # A controller whose exact evaluation costs more is left off the front, so that the search ends on time.
    max_scoring_cost: float = 2.5e9
    # This higher limit applies if it improves on the smaller controllers by `large_gain_fraction`.
    max_scoring_cost_for_large_gain: float = 2e10
    large_gain_fraction: float = 0.1


_CONFIG: Final = ArchiveConfig()


@dataclass(frozen=True, eq=False)
class ArchiveEntry:
    graph: PolicyGraph
    start_value: float
    reachable_fraction: float  # The fraction of (emission class, node) pairs with positive occupancy.

    @property
    def node_count(self) -> int:
        return self.graph.node_count

    def estimate_scoring_cost(self, context: SearchContext) -> float:
        return cost_model.estimate_exact_evaluation(
            context.problem, self.node_count, context.model.state_count, self.reachable_fraction
        )


@dataclass(frozen=True)
class ArchiveFront:
    """An immutable snapshot of the archive's Pareto front of size against value."""

    entries: tuple[ArchiveEntry, ...] = ()  # In ascending order of both node count and value.
    value_margin: float = 0.0  # A controller this far below the best value may still be selected.

    @property
    def best_value(self) -> float:
        return self.entries[-1].start_value

    def find_best_within_size(self, max_node_count: int) -> ArchiveEntry | None:
        return next((entry for entry in reversed(self.entries) if entry.node_count <= max_node_count), None)

    def find_smallest_above_size(self, node_count: int) -> ArchiveEntry | None:
        return next((entry for entry in self.entries if entry.node_count > node_count), None)

    def find_smallest_within_margin(self, margin_factor: float = 1.0) -> ArchiveEntry:
        """Return the smallest entry within `margin_factor * value_margin` of the best. One must exist."""
        min_value = self.best_value - margin_factor * self.value_margin
        return next(entry for entry in self.entries if entry.start_value >= min_value)


class SolutionArchive:
    """Holds the best controller of each size. It changes only between rounds."""

    def __init__(self, context: SearchContext) -> None:
        self.front = ArchiveFront()
        self._context = context
        self._best_by_size: dict[int, ArchiveEntry] = {}

    def add_entries(self, entries: Iterable[ArchiveEntry]) -> None:
        for entry in entries:
            incumbent = self._best_by_size.get(entry.node_count)
            if incumbent is None or entry.start_value > incumbent.start_value:
                self._best_by_size[entry.node_count] = entry
        front: list[ArchiveEntry] = []
        for _, entry in sorted(self._best_by_size.items()):
            if not front or self._should_extend_front(front[-1], entry):
                front.append(entry)
        self.front = replace(self.front, entries=tuple(front))

    def set_value_margin(self, value_margin: float) -> None:
        self.front = replace(self.front, value_margin=value_margin)

    def _should_extend_front(self, last: ArchiveEntry, entry: ArchiveEntry) -> bool:
        large_gain = _CONFIG.large_gain_fraction * abs(last.start_value)
        has_large_gain = entry.start_value > last.start_value + large_gain
        max_cost = _CONFIG.max_scoring_cost_for_large_gain if has_large_gain else _CONFIG.max_scoring_cost
        if entry.estimate_scoring_cost(self._context) > max_cost:
            return False
        log_size_ratio = math.log(entry.node_count / last.node_count)
        size_penalty = _CONFIG.relative_size_penalty * abs(entry.start_value) * log_size_ratio
        return entry.start_value > last.start_value + size_penalty

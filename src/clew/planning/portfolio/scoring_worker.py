"""The worker that evaluates archived controllers exactly, in the true problem.

Surrogate values only steer the search: a controller can be returned or listed only once it is on the
`ParetoFront`. Exact evaluation is expensive, so this worker scores the most important entries first.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.core.rule_table import RuleTable
from clew.planning.anytime import CancellationToken
from clew.planning.pareto import ParetoFront, ScoredController
from clew.planning.portfolio.archive import ArchiveEntry, ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext

_FINAL_THREAD_COUNT: Final = 2


@dataclass(frozen=True)
class ScoringConfig:
    # The smallest entry within each of these multiples of the value margin is scored first, in this order.
    # More factors allow for more error in the surrogate values, but cost more evaluations.
    margin_factors: tuple[float, ...] = (0, 0.8, 1, 1.25, 0.4)
    # Then the best entry within each of these sizes is scored, for the table of value against size.
    listed_sizes: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
    # The fraction of the margin that surrogate values may use. With a lower one, the entry that they select
    # is larger, but more often within the true margin.
    margin_safety_factor: float = 0.8
    # After the search, each archive may spend `final_cost` on scoring, and scores at least `min_final_count`
    # entries. More completes the table, but delays the result.
    final_cost: float = 1.2e9
    min_final_count: int = 2


_CONFIG: Final = ScoringConfig()


class ScoringWorker:
    """Scores entries of `archive`, and adds them to `pareto_front` between rounds."""

    def __init__(
        self,
        context: SearchContext,
        archive: SolutionArchive,
        pareto_front: ParetoFront,
        cancellation: CancellationToken,
    ) -> None:
        self._context = context
        self._archive = archive
        self._pareto_front = pareto_front
        self._cancellation = cancellation
        # Excludes the user's initial controller, which must not influence the search through the margin.
        self._search_front = ParetoFront(pareto_front.problem)
        self._tables: dict[ArchiveEntry, RuleTable] = {}
        self._scored_entries: set[ArchiveEntry] = set()
        self._prepaid_entry: ArchiveEntry | None = None
        self._unpublished: list[ScoredController] = []

    def step(self, budget: ComputeBudget) -> bool:
        """Score the entry that the previous step paid for, and pay for the next one.

        Paying in advance postpones an expensive evaluation by some rounds, and it is skipped if a better
        entry arrives meanwhile. Scoring precedes the charge, so it always ends within the current round.
        """
        entries = self._list_unscored_entries(self._archive.front)
        if self._prepaid_entry is not None and self._prepaid_entry in entries:
            self._unpublished.append(self._score_entry(self._prepaid_entry))
            self._scored_entries.add(self._prepaid_entry)
            entries.remove(self._prepaid_entry)
        if not entries:
            self._prepaid_entry = None
            return False
        self._prepaid_entry = entries[0]
        budget.charge(entries[0].estimate_scoring_cost(self._context))
        return True

    def publish_scores(self) -> None:
        """Add the last round's scores to the Pareto front, and update the archive's value margin."""
        while self._unpublished:
            self._add_score(self._unpublished.pop(0))
        if not self._archive.front.entries:
            return
        value_scale = abs(self._archive.front.best_value)
        if not self._context.surrogate.is_exact:
            true_scale = self._search_front.get_value_scale(self._search_front.get_best_value())
            value_scale = _CONFIG.margin_safety_factor * min(true_scale or np.inf, value_scale)
        self._archive.set_value_margin(self._search_front.value_tolerance * value_scale)

    def score_final_entries(self, warm_start_front: ArchiveFront) -> None:
        """Score the most important remaining entries, after the search has ended.

        `warm_start_front` has a separate cost limit, so that it displaces no entry of the main archive.
        """
        expected = self._predict_selection()
        if expected is not None and expected not in self._scored_entries:
            self._pareto_front.propose(self._get_table(expected))
        selected: list[ArchiveEntry] = []
        for front in (self._archive.front, warm_start_front):
            entries = self._list_unscored_entries(front, self._pareto_front.max_node_count)
            entries.sort(key=lambda entry: entry is not expected)
            cumulative_costs = np.cumsum([entry.estimate_scoring_cost(self._context) for entry in entries])
            affordable_count = int((cumulative_costs <= _CONFIG.final_cost).sum())
            selected += entries[: max(affordable_count, _CONFIG.min_final_count)]
        with ThreadPoolExecutor(_FINAL_THREAD_COUNT) as pool:
            for scored in pool.map(self._score_entry, selected):
                self._add_score(scored)

    def _predict_selection(self) -> ArchiveEntry | None:
        """Return the entry that the Pareto front will probably select, judged by surrogate values."""
        front = self._archive.front
        if max_node_count := self._pareto_front.max_node_count:
            return front.find_best_within_size(max_node_count)
        return front.find_smallest_within_margin(_CONFIG.margin_safety_factor) if front.entries else None

    def _list_unscored_entries(
        self, front: ArchiveFront, max_node_count: int | None = None
    ) -> list[ArchiveEntry]:
        """Return the unscored entries that may be selected or listed, in descending order of importance."""
        if not front.entries:
            return []
        entries = [front.find_best_within_size(max_node_count)] if max_node_count else []
        entries += [front.find_smallest_within_margin(factor) for factor in _CONFIG.margin_factors]
        entries += [front.find_best_within_size(node_count) for node_count in _CONFIG.listed_sizes]
        return [
            entry
            for entry in dict.fromkeys(entries)
            if entry is not None and entry not in self._scored_entries
        ]

    def _get_table(self, entry: ArchiveEntry) -> RuleTable:
        """Return the same object on each call, because `ParetoFront` compares tables by identity."""
        if entry not in self._tables:
            self._tables[entry] = self._context.to_rule_table(entry.graph)
        return self._tables[entry]

    def _score_entry(self, entry: ArchiveEntry) -> ScoredController:
        self._cancellation.raise_if_cancelled()
        return self._pareto_front.evaluate(self._get_table(entry), self._cancellation.raise_if_cancelled)

    def _add_score(self, scored: ScoredController) -> None:
        self._pareto_front.add(scored)
        self._search_front.add(scored)

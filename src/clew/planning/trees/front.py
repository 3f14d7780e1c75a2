"""The forests that a search has scored exactly, and the trade-off between their rules and their values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from clew.core.rule_table import RuleTable
from clew.evaluation.score import Score
from clew.planning.pareto import ParetoFront
from clew.planning.trees.forest import Forest, count_forest_leaves, count_forest_rules
from clew.planning.trees.labels import LabelCodec

_ROUNDING_TOLERANCE: Final = 1e-9  # Relative.
_ESTIMATE_TOLERANCE: Final = 1e-5  # Relative. Estimates have single precision.


@dataclass(eq=False)
class ScoredForest:
    forest: Forest
    rule_count: int
    score: Score
    estimate: float  # The value in the surrogate model.


class TreeFront:
    """The nondominated forests. Another thread can read them while the search adds to them.

    Attributes:
        table_front: The results of the search for tables, which set the value that a forest must reach.
        max_rule_count: The limit on the selected forest, or None.
        entries: In increasing order of both rule count and rank.
    """

    def __init__(
        self,
        table_front: ParetoFront,
        codec: LabelCodec,
        max_rule_count: int | None,
        evaluate: Callable[[RuleTable], Score],
    ) -> None:
        self.table_front = table_front
        self.max_rule_count = max_rule_count
        self.codec = codec
        self._evaluate = evaluate
        self.entries: list[ScoredForest] = []

    @property
    def selected(self) -> ScoredForest | None:
        return self.select_forest(self.max_rule_count)

    def allows_nodes(self, node_count: int) -> bool:
        return node_count <= (self.table_front.max_node_count or node_count)

    def is_promising(self, forest: Forest, rule_count: int, estimate: float) -> bool:
        """Test whether a forest would enter the front, judged by its value in the surrogate model."""
        rivals = [entry for entry in self.entries if entry.rule_count <= rule_count]
        if not rivals or self.table_front.problem.objective.max_risk is not None:
            return True  # With a limit on risk, the estimate includes a penalty, and may rank otherwise.
        is_shorter = count_forest_leaves(forest) < count_forest_leaves(rivals[-1].forest)
        return estimate > rivals[-1].estimate - is_shorter * _ESTIMATE_TOLERANCE * abs(estimate)

    def evaluate_and_add(self, forest: Forest, estimate: float = -math.inf) -> None:
        """Score `forest` exactly, and add it unless it is dominated."""
        score = self._evaluate(self.codec.to_table(forest))
        entry = ScoredForest(forest, count_forest_rules(forest), score, estimate)
        smaller = [other for other in self.entries if other.rule_count <= entry.rule_count]
        if smaller and not self._is_better(entry, rival := smaller[-1]):
            is_tie = rival.rule_count == entry.rule_count and not self._is_better(rival, entry)
            if not (is_tie and count_forest_leaves(forest) < count_forest_leaves(rival.forest)):
                return
        self.entries = [
            *(other for other in smaller if other.rule_count < entry.rule_count),
            entry,
            *(other for other in self.entries[len(smaller) :] if self._is_better(other, entry)),
        ]

    def select_forest(self, max_rule_count: int | None) -> ScoredForest | None:
        """Return the best forest within `max_rule_count` or, with no limit, the smallest within margin."""
        entries = self.entries
        if max_rule_count:
            return next((entry for entry in reversed(entries) if entry.rule_count <= max_rule_count), None)
        entries = [entry for entry in entries if self._is_feasible(entry)]
        best_value = max((entry.score.value for entry in entries), default=-math.inf)
        min_value = self.table_front.get_min_selectable_value(best_value)
        return next((entry for entry in entries if entry.score.value >= min_value), None)

    def list_values(self) -> dict[int, float]:
        """Return the value by rule count, for the selected forest and for counts about √2 apart."""
        selected = self.selected
        value_by_rule_count = {}
        next_rule_count = math.inf
        for entry in reversed(self.entries):
            is_listed = entry.rule_count <= next_rule_count and math.isfinite(entry.score.value)
            if entry is selected or (is_listed and self._is_feasible(entry)):
                value_by_rule_count[entry.rule_count] = entry.score.value
                next_rule_count = entry.rule_count / math.sqrt(2)
        return dict(reversed(value_by_rule_count.items()))

    def _is_feasible(self, entry: ScoredForest) -> bool:
        return entry.score.is_within_risk(self.table_front.problem.objective.max_risk)

    def _is_better(self, entry: ScoredForest, other: ScoredForest) -> bool:
        """Compare by risk if either is infeasible, then by value, and by estimate if both values are −∞."""
        if not (self._is_feasible(entry) and self._is_feasible(other)):
            return entry.score.risk < other.score.risk
        if entry.score.value == other.score.value == -math.inf:
            return entry.estimate > other.estimate
        return entry.score.value > other.score.value + _ROUNDING_TOLERANCE * abs(entry.score.value)

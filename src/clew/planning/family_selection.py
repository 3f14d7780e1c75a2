"""Model selection for a family of problems: choose a controller by its scores on held-out members.

The candidates that are statistically tied with the best are ranked by failure rate on augmented problems, and
then by size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.score import Score
from clew.planning.pareto import ParetoFront


@dataclass(frozen=True)
class HoldoutConfig:
    # The members of each split on which a candidate is evaluated. More reduce noise, but take longer.
    max_evaluated_count: int = 200
    # Candidates within this many standard errors of the best are tied. Higher favors size over value.
    standard_error_count: float = 2
    # Caps that margin, as a fraction of the value, so that a noisy holdout cannot excuse a poor controller.
    max_relative_margin: float = 0.1


CONFIG: Final = HoldoutConfig()


class FamilyCandidate(NamedTuple):
    table: RuleTable
    training_scores: list[Score]
    holdout_scores: list[Score]

    @property
    def all_scores(self) -> list[Score]:
        return self.training_scores + self.holdout_scores

    @property
    def mean_score(self) -> Score:
        return Score.aggregate(self.all_scores)


class HoldoutSelector:
    """Collects candidates from a search. Another thread can call `select_controller` at any time."""

    def __init__(
        self,
        family_front: ParetoFront,
        training_members: Sequence[Problem],
        holdout_members: Sequence[Problem],
        is_worst_case: bool,
    ) -> None:
        """`family_front` supplies the objective, the node limit, the initial controller and the tolerance."""
        self.candidates: list[FamilyCandidate] = []
        self._family_front = family_front
        max_count = CONFIG.max_evaluated_count if holdout_members else None
        self._training_members = training_members[:max_count]
        self._holdout_members = holdout_members[:max_count]
        self._is_worst_case = is_worst_case
        self._failure_rates: dict[int, float] = {}  # By `id(table)`. `candidates` keeps the tables alive.

    def add(self, table: RuleTable, failure_rate: float | None = None) -> None:
        """Evaluate `table` unless it is a candidate already. `failure_rate` is on the augmented problems."""
        if failure_rate is not None:
            self._failure_rates[id(table)] = failure_rate
        if not any(candidate.table is table for candidate in self.candidates):
            training_scores = evaluate_members(table, self._training_members)
            holdout_scores = evaluate_members(table, self._holdout_members)
            self.candidates.append(FamilyCandidate(table, training_scores, holdout_scores))

    def select_controller(self) -> RuleTable:
        """Of the candidates tied for best, return that with the lowest failure rate, then the fewest nodes.

        A remaining tie goes to the most recently repaired or, if there was no repair, to the best value.
        There must be at least one candidate.
        """

        def get_sort_key(candidate: FamilyCandidate) -> tuple[float, int, float]:
            failure_rate = self._failure_rates.get(id(candidate.table), 1.0)
            value = 0.0 if self._failure_rates else self._estimate_value(candidate)
            return failure_rate, candidate.table.node_count, -value

        return min(reversed(self._find_tied_candidates()), key=get_sort_key).table

    def _find_tied_candidates(self) -> list[FamilyCandidate]:
        """Return the feasible candidates within the margin of the best, or else the one with minimum risk."""
        front = self._family_front
        candidates = self.candidates.copy()
        max_risk = front.problem.objective.max_risk
        feasible = [candidate for candidate in candidates if candidate.mean_score.is_within_risk(max_risk)]
        if not feasible:
            return [min(candidates, key=lambda candidate: candidate.mean_score.risk)]
        if feasible[0].table is front.initial_controller:
            initial_value = self._aggregate_values(feasible[0].all_scores)
            feasible = [
                candidate
                for candidate in feasible
                if self._aggregate_values(candidate.all_scores) >= initial_value
            ]
        best = max(feasible, key=self._estimate_value)
        min_value = self._estimate_value(best) - self._compute_margin(best)
        return [candidate for candidate in feasible if self._estimate_value(candidate) >= min_value]

    def _compute_margin(self, best: FamilyCandidate) -> float:
        """Return the larger of the sampling error and, if there is no node limit, the usual tolerance."""
        front = self._family_front
        scale = front.get_value_scale(self._estimate_value(best))
        tolerance = front.value_tolerance * scale if front.max_node_count is None else 0.0
        values = [score.value for score in best.holdout_scores]
        if not values or not scale:
            return tolerance
        sampling_error = float(CONFIG.standard_error_count * np.std(values) / np.sqrt(len(values)))
        return max(min(sampling_error, CONFIG.max_relative_margin * scale), tolerance)

    def _estimate_value(self, candidate: FamilyCandidate) -> float:
        """Return the lower of the two splits' values. A holdout value above the training value is noise."""
        splits = (candidate.training_scores, candidate.holdout_scores)
        return min(self._aggregate_values(scores) for scores in splits if scores)

    def _aggregate_values(self, scores: Sequence[Score]) -> float:
        values = np.array([score.value for score in scores])
        return float(values.min() if self._is_worst_case else values.mean())


def evaluate_members(table: RuleTable, members: Sequence[Problem]) -> list[Score]:
    """Return the exact score of `table` on each of `members`."""
    return [evaluate_exactly(table, member)[0] for member in members]


def evaluate_worst_member(table: RuleTable, members: Sequence[Problem]) -> Score:
    """Return the exact score of the complete `table` in the member where its value is lowest."""
    return min(evaluate_members(table, members), key=lambda score: score.value)

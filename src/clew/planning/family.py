"""Plan one controller for a family of problems, so that it generalizes to unseen members.

1. Split the members into a training set and a holdout set.
2. Search the union of the training members. For the worst-case objective, repeat with multiplicative weights
   that favor the members with low values.
3. If the training set is small, search again with augmented problems: random variants of its members.
4. Repair the smallest good candidates by policy iteration on the counterexamples among the variants.
5. Select a candidate (`family_selection.py`).

The holdout set detects overfitting. The variants detect errors that no member exposes.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Protocol

import numpy as np

from clew.algorithm_config import Extras
from clew.array_types import FloatArray
from clew.core.problem import Problem, build_union_problem
from clew.core.rule_table import RuleTable
from clew.evaluation.exact import compute_success_by_state
from clew.evaluation.score import Score
from clew.planning.anytime import CancellationToken
from clew.planning.family_selection import HoldoutSelector, evaluate_members, evaluate_worst_member
from clew.planning.mdp import compute_optimal_return
from clew.planning.pareto import ParetoFront
lazy from clew.planning.portfolio.workers import improve_controller

logger = logging.getLogger(__name__)

_FAILURE_RATE_DECIMALS: Final = 6  # Later digits are numerical error.


@dataclass(frozen=True)
class FamilyConfig:
    # A smaller family has no holdout set, since it cannot spare any training members.
    min_members_for_holdout: int = 5
    # The size of the union that is searched. Larger overfits less, but slows each step of the search.
    # Training members beyond these limits are used only as counterexamples.
    max_search_member_count: int = 160
    max_search_outcome_count: int = 200_000
    # The size of the set of variants. Larger exposes rarer failures, but slows each repair round.
    max_variant_count: int = 2000
    max_variant_outcome_count: int = 1_000_000
    # The effort for the search with variants. The search on the true members gets the remainder.
    augmented_effort_fraction: float = 0.5
    # The effort for each worst-case round. More rounds refine the weights, but search less deeply.
    worst_case_effort_fractions: tuple[float, ...] = (0.4, 0.15, 0.15, 0.15, 0.15)
    # A round multiplies the worst member's weight by exp(this). Higher adapts faster, but can oscillate.
    weight_learning_rate: float = 2
    # A candidate is repaired if it has this fraction of the best success rate. Lower admits smaller ones.
    min_repair_success_ratio: float = 0.9
    # Higher values of the next three remove more failures, but take longer.
    max_repaired_candidate_count: int = 3
    max_repair_round_count: int = 8
    max_counterexamples_per_round: int = 20
    # Above this failure rate, a round that does not halve the rate is the last. Higher gives up less often.
    acceptable_failure_rate: float = 0.02


CONFIG: Final = FamilyConfig()


class UnionSearch(Protocol):
    def __call__(self, front: ParetoFront, effort_fraction: float, prefer_small: bool) -> None:
        """Add controllers for `front.problem` to `front`. `prefer_small` favors those with few nodes."""


class FamilyPlanner:
    """Like a `ParetoFront`, it gives its current result to another thread at any time."""

    def __init__(
        self,
        family_front: ParetoFront,
        holdout_fraction: float,
        is_worst_case: bool,
        rng: np.random.Generator,
    ) -> None:
        """Split the members.

        Args:
            family_front: Holds the family's problem, the node limit and the initial controller.
            is_worst_case: Whether to maximize the minimum value over the members, instead of the mean.
        """
        self._family_front = family_front
        self._latest_front = family_front
        self._is_worst_case = is_worst_case
        self._rng = rng
        self._training, self._holdout = _split_members(family_front.problem.members, holdout_fraction, rng)
        self._selector = HoldoutSelector(family_front, self._training, self._holdout, is_worst_case)

    def run(self, search: UnionSearch, token: CancellationToken) -> None:
        logger.info("Family: %d training and %d held-out worlds", len(self._training), len(self._holdout))
        if self._family_front.initial_controller is not None:
            self._selector.add(self._family_front.initial_controller)
        members = _truncate_for_search(self._training) if self._holdout else self._training
        augmented_members = _truncate_for_search([*members, *self._variants])
        # If the variants would at least double the union, the members alone are few enough to overfit.
        should_augment = len(augmented_members) >= 2 * len(members)
        augmented_fraction = CONFIG.augmented_effort_fraction if should_augment else 0.0

        self._search_members(members, search, 1 - augmented_fraction, token)
        if not token.should_continue():
            return
        if should_augment:
            logger.info("Family: searching with %d variants", len(augmented_members) - len(members))
            self._search_union(build_union_problem(augmented_members), None, search, augmented_fraction)
        test_problems = [*self._variants, *self._training[len(members) :]]
        if test_problems and self._family_front.problem.spaces.has_goal:
            base_problems = _truncate_for_search(self._variants) or members
            for table in self._select_repair_candidates():
                self._repair_controller(table, base_problems, test_problems, token)

    @property
    def unfinished_front(self) -> ParetoFront | None:
        """The results of the first search if it has not produced a candidate yet, or else None."""
        return None if self._selector.candidates else self._latest_front

    def select_controller(self) -> RuleTable:
        return (self.unfinished_front or self._selector).select_controller()

    def score_candidates(self) -> None:
        """Add each candidate to the family's front. For the worst case, it has its worst member's score."""
        front = self._family_front
        for table in [candidate.table for candidate in self._selector.candidates] or [
            self.select_controller()
        ]:
            entry = front.evaluate(table, lambda fraction: None)
            if self._is_worst_case:
                worst = evaluate_worst_member(front.fill_missing_rules(table), front.problem.members)
                entry = entry._replace(score=replace(worst, rule_count=entry.score.rule_count))
            front.add(entry)

    def build_extras(self, table: RuleTable) -> Extras:
        """Return the result keys for the selected `table`: an upper bound, and its scores on each split."""
        front = self._family_front
        member_bounds = [compute_optimal_return(member) for member in front.problem.members]
        mdp_bound = min(member_bounds) if self._is_worst_case else float(np.mean(member_bounds))
        extras: Extras = {
            "upper_bound": min(mdp_bound, front.upper_bound),
            "minimal": False,
            "optimized": "worst" if self._is_worst_case else "mean",
        }
        if self._holdout:
            complete_table = front.fill_missing_rules(table)
            for key, members in (("planned_on", self._training), ("held_out", self._holdout)):
                score = Score.aggregate(evaluate_members(complete_table, members))
                extras[key] = {"worlds": len(members), "value": score.value, "success": score.success}
        return extras

    @cached_property
    def _variants(self) -> list[Problem]:
        """Random variants of the training members, taken in rotation. Empty if there is no holdout set."""
        sources = [member for member in self._training if member.sample_variant]
        if not sources or not self._holdout:
            return []
        repeated_sources = sources * (CONFIG.max_variant_count // len(sources) + 1)
        sources = _truncate(repeated_sources, CONFIG.max_variant_count, CONFIG.max_variant_outcome_count)
        return [source.sample_variant(self._rng) for source in sources if source.sample_variant]

    def _search_members(
        self, members: list[Problem], search: UnionSearch, effort_fraction: float, token: CancellationToken
    ) -> None:
        """Search the union of `members` once for the mean, or in reweighted rounds for the worst case."""
        weights = np.ones(len(members))
        table = self._family_front.initial_controller
        has_common_limit = len({member.objective.step_limit for member in members}) == 1
        if not self._is_worst_case:
            front = self._search_union(build_union_problem(members, weights), table, search, effort_fraction)
            if not self._holdout and has_common_limit:  # The union is then exactly the family's problem.
                self._family_front.upper_bound = front.upper_bound
            return
        for round_fraction in CONFIG.worst_case_effort_fractions:
            union = build_union_problem(members, weights)
            front = self._search_union(union, table, search, round_fraction * effort_fraction)
            if (
                has_common_limit and union.objective.max_risk is None
            ):  # No weighted mean is below the minimum.
                self._family_front.upper_bound = min(self._family_front.upper_bound, front.upper_bound)
            if not token.should_continue():
                return
            table = front.select_controller()
            scores = evaluate_members(front.fill_missing_rules(table), members)
            weights *= np.exp(CONFIG.weight_learning_rate * _compute_normalized_losses(scores))

    def _search_union(
        self,
        union: Problem,
        initial_controller: RuleTable | None,
        search: UnionSearch,
        effort_fraction: float,
    ) -> ParetoFront:
        """Search `union`, and add its selected and its Pareto-optimal controllers to the candidates."""
        front = ParetoFront(union, self._family_front.max_node_count, initial_controller)
        self._latest_front = front
        search(front, effort_fraction, prefer_small=bool(self._holdout))
        tables = [front.select_controller(), *(entry.table for entry in front.find_pareto_optimal())]
        distinct_tables = {id(table): table for table in tables}.values()
        for table in distinct_tables:
            if front.is_within_size_limit(table):
                self._selector.add(front.fill_missing_rules(table))
        return front

    def _select_repair_candidates(self) -> list[RuleTable]:
        """Return the smallest candidates whose success rate is close to the best."""
        candidates = self._selector.candidates
        success_rates = [candidate.mean_score.success or 0.0 for candidate in candidates]
        min_success_rate = CONFIG.min_repair_success_ratio * max(success_rates, default=0.0)
        tables = [
            candidate.table
            for candidate, success_rate in zip(candidates, success_rates, strict=True)
            if success_rate >= min_success_rate
        ]
        return sorted(tables, key=lambda table: table.node_count)[: CONFIG.max_repaired_candidate_count]

    def _repair_controller(
        self,
        table: RuleTable,
        base_problems: list[Problem],
        test_problems: list[Problem],
        token: CancellationToken,
    ) -> None:
        """Alternate between finding counterexamples in `test_problems` and improving `table` on them.

        Each improvement is on the union of `base_problems` and all counterexamples so far. Each version that
        fails no more often than the earlier ones becomes a candidate.
        """
        test_union = build_union_problem(test_problems)
        initial = test_union.model.initial
        entry_counts = [len(problem.model.initial.state) for problem in test_problems]
        problem_by_entry = np.arange(len(test_problems)).repeat(entry_counts)
        counterexamples: list[Problem] = []
        best_failure_rate = np.inf
        for round_index in range(CONFIG.max_repair_round_count + 1):
            success_by_entry = compute_success_by_state(table, test_union)[initial.state]
            failure_by_entry = initial.probability * (1 - success_by_entry)
            failure_rate = round(float(failure_by_entry.sum()), _FAILURE_RATE_DECIMALS)
            logger.info(
                "Family: %d nodes, repair round %d, failure rate %g",
                table.node_count,
                round_index,
                failure_rate,
            )
            has_stalled = failure_rate > max(best_failure_rate / 2, CONFIG.acceptable_failure_rate)
            if failure_rate <= best_failure_rate:
                best_failure_rate = failure_rate
                self._selector.add(table, failure_rate)
            # Even a controller that never fails is improved once, which can raise its value.
            is_repaired = round_index > 0 and failure_rate == 0
            is_last_round = round_index == CONFIG.max_repair_round_count
            if is_repaired or has_stalled or is_last_round or not token.should_continue():
                return

            failure_by_problem = np.bincount(problem_by_entry, failure_by_entry) * len(test_problems)
            for index in np.argsort(-failure_by_problem)[: CONFIG.max_counterexamples_per_round]:
                if failure_by_problem[index] > 10**-_FAILURE_RATE_DECIMALS:
                    counterexamples.append(test_problems[index])
            repair_union = build_union_problem([*base_problems, *counterexamples])
            table = self._family_front.fill_missing_rules(improve_controller(repair_union, table, self._rng))


def _split_members(
    members: Sequence[Problem], holdout_fraction: float, rng: np.random.Generator
) -> tuple[list[Problem], list[Problem]]:
    """Return the training set, which is never empty, and the holdout set."""
    holdout_count = min(round(holdout_fraction * len(members)), len(members) - 1)
    if holdout_count == 0 or len(members) < CONFIG.min_members_for_holdout:
        return list(members), []
    shuffled = [members[index] for index in rng.permutation(len(members))]
    return shuffled[holdout_count:], shuffled[:holdout_count]


def _compute_normalized_losses(scores: Sequence[Score]) -> FloatArray:
    """Map the values linearly to losses: 0 for the best, and 1 for the worst or for a value of −∞."""
    values = np.array([score.value for score in scores])
    return np.asarray(np.nan_to_num((values.max() - values) / (np.ptp(values) or 1), nan=1))


def _truncate_for_search(problems: Sequence[Problem]) -> list[Problem]:
    return _truncate(problems, CONFIG.max_search_member_count, CONFIG.max_search_outcome_count)


def _truncate(problems: Sequence[Problem], max_count: int, max_outcome_count: int) -> list[Problem]:
    """Return the longest prefix of `problems` within both limits, but at least the first two."""
    outcome_totals = np.cumsum([problem.model.outcomes.outcome_count for problem in problems[:max_count]])
    count = int((outcome_totals <= max_outcome_count).sum())
    return list(problems[: max(2, count)])

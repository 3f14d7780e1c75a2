"""The controllers that a search has evaluated, and the trade-off between their sizes and their values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithm_config import Extras
from clew.core.completion import fill_missing_rules
from clew.core.objective import ReachAvoid
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.errors import InputError
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.score import Score
from clew.planning.anytime import CancellationToken

VALUE_TOLERANCE: Final = 0.01  # The fraction of the best value that may be given up for fewer nodes.
_ROUNDING_TOLERANCE: Final = 1e-9  # Relative.
_BOUND_PRECISION: Final = 1e-6  # Rounding error can put a bound this far below a value that attains it.


@dataclass(frozen=True)
class SelectionConfig:
    # Replaces VALUE_TOLERANCE for a reach-avoid property. It keeps the three digits that verification results
    # are quoted to, at the cost of more nodes.
    property_value_tolerance: float = 0.0005
    # The gap is closed at this fraction of the tolerance. Higher stops sooner, but may change the selection.
    closed_gap_fraction: float = 0.2
    # The success probability that may be given up for fewer nodes.
    success_tolerance: float = 0.005
    # If no controller is feasible, the risk may be this many times the minimum, in return for more value.
    infeasible_risk_ratio: float = 1.25


CONFIG: Final = SelectionConfig()


class ScoredController(NamedTuple):
    table: RuleTable
    score: Score


class ParetoFront:
    """The results of a search on one problem. Another thread can read them while the search adds to them.

    A controller is feasible if it is within the objective's `max_risk`. Tables are compared by identity.

    Attributes:
        max_node_count: The size limit on the selected controller, or None. `entries` may include larger ones.
        initial_controller: The warm start, with its missing rules filled. The selection is never worse.
        entries: Every controller that was added, including dominated and infeasible ones.
        upper_bound: A bound on the value of any controller. Searches tighten it.
        value_tolerance: The fraction of `get_value_scale` that may be given up for fewer nodes.
        minimal_controller: A controller that is proved to be the smallest optimal one, if any.
        search_cost: The `ComputeBudget` units that the portfolio has spent on it.
        risk_multiplier: The penalty for failure at which a feasible controller is best, if risk is limited.
    """

    def __init__(
        self, problem: Problem, max_node_count: int | None = None, initial_controller: RuleTable | None = None
    ) -> None:
        self.problem = problem
        self.max_node_count = max_node_count
        self.initial_controller = initial_controller and self.fill_missing_rules(initial_controller)
        self.entries: list[ScoredController] = []
        self.upper_bound = problem.trivial_upper_bound
        is_property = isinstance(problem.objective, ReachAvoid)
        self.value_tolerance = CONFIG.property_value_tolerance if is_property else VALUE_TOLERANCE
        self.minimal_controller: RuleTable | None = None
        self.search_cost = 0.0
        self.risk_multiplier = 0.0
        self._initial_value = -np.inf  # Set when `initial_controller` is added, if it is feasible.
        self._proposal: RuleTable | None = None

    def fill_missing_rules(self, table: RuleTable) -> RuleTable:
        spaces = self.problem.spaces
        return fill_missing_rules(table, spaces.allowed, spaces.action_mask)

    def propose(self, table: RuleTable) -> None:
        """Make `table` the selection until it is added, in case the search is cancelled before then."""
        if self.is_within_size_limit(table):
            self._proposal = table

    def list_unscored(self) -> list[RuleTable]:
        """Return the initial controller and the proposal, unless they have been added."""
        tables = [table for table in (self.initial_controller, self._proposal) if table is not None]
        return [table for table in tables if not any(entry.table is table for entry in self.entries.copy())]

    def evaluate(self, table: RuleTable, progress_callback: Callable[[float], object]) -> ScoredController:
        """Score `table` exactly, as it would act with its missing rules filled. This does not add it."""
        score, _ = evaluate_exactly(self.fill_missing_rules(table), self.problem, progress_callback)
        return ScoredController(table, score)

    def add(self, entry: ScoredController) -> None:
        self.entries.append(entry)
        if entry.table is self._proposal:
            self._proposal = None
        if entry.table is self.initial_controller and self._is_feasible(entry):
            self._initial_value = entry.score.value

    def evaluate_and_add(self, table: RuleTable, token: CancellationToken) -> None:
        self.add(self.evaluate(table, token.raise_if_cancelled))

    def is_within_size_limit(self, table: RuleTable) -> bool:
        return not self.max_node_count or table.node_count <= self.max_node_count

    def get_value_scale(self, value: float) -> float:
        """Return the magnitude to which tolerances on `value` are relative.

        In a maze the goal reward would dominate, so this is the path cost if that is smaller.
        """
        if not np.isfinite(value):
            return 0.0
        return min(abs(value), abs(value - self.problem.objective.goal_reward))

    def subtract_tolerance(self, value: float) -> float:
        """Return the minimum value that is within tolerance of `value`."""
        return value - self.value_tolerance * self.get_value_scale(value)

    def get_best_value(self, within_size_limit: bool = False) -> float:
        """Return the maximum value of a feasible controller, or −∞ if there is none."""
        entries = self._get_feasible_entries(within_size_limit)
        return max((entry.score.value for entry in entries), default=-np.inf)

    def get_min_selectable_value(self, other_value: float = -np.inf) -> float:
        """Return the least value that may be selected, given that another search reached `other_value`."""
        best_value = max(self.get_best_value(within_size_limit=True), other_value)
        min_value = best_value if self.max_node_count else self.subtract_tolerance(best_value)
        return max(min_value, self._initial_value) - _ROUNDING_TOLERANCE * self.get_value_scale(best_value)

    def is_gap_closed(self) -> bool:
        """Test whether the best value is so near `upper_bound` that only the size can still improve."""
        if np.isinf(self.upper_bound):
            return self.upper_bound < 0
        best_value = self.get_best_value()
        max_gap = CONFIG.closed_gap_fraction * self.value_tolerance * self.get_value_scale(best_value)
        rounding_error = _ROUNDING_TOLERANCE * (1 + abs(self.upper_bound))
        return self.upper_bound - best_value <= max_gap + rounding_error

    def is_size_limit_harmless(self) -> bool:
        """Test whether a controller within `max_node_count` is within tolerance of the best of any size."""
        min_value = self.subtract_tolerance(self.get_best_value())
        return self.get_best_value(within_size_limit=True) >= min_value

    def find_pareto_optimal(self) -> list[ScoredController]:
        """Return the feasible, nondominated controllers, in increasing order of both size and value."""
        optimal: list[ScoredController] = []
        for entry in sorted(self._get_feasible_entries(), key=_get_sort_key):
            rounding_error = _ROUNDING_TOLERANCE * self.get_value_scale(entry.score.value)
            if not optimal or entry.score.value > optimal[-1].score.value + rounding_error:
                optimal.append(entry)
        return optimal

    def select_controller(self) -> RuleTable:
        """Return the smallest controller within tolerance of the best, or the best within a size limit."""
        proposal = self._proposal
        if self.initial_controller is not None:
            # Until it has been evaluated, nothing is known to be as good.
            if not any(entry.table is self.initial_controller for entry in self.entries.copy()):
                return self.initial_controller
        elif proposal is not None:
            return proposal
        entries = self._get_feasible_entries(within_size_limit=True)
        if not entries:
            return self._select_fallback()
        return min(self._filter_near_best(entries), key=_get_sort_key).table

    def select_within_rule_count(self, max_rule_count: int) -> RuleTable:
        """Return the best table in which at most `max_rule_count` rules can fire, or raise InputError."""
        entries = self._get_feasible_entries(within_size_limit=True) or self.entries.copy()
        fitting = [entry for entry in entries if entry.score.rule_count <= max_rule_count]
        if not fitting:
            min_rule_count = min(entry.score.rule_count for entry in entries)
            raise InputError(
                f"No table with at most {max_rule_count} rules was found; the smallest has {min_rule_count}. "
                "A table needs a rule for each observation that occurs. Trees need named features."
            )
        return max(fitting, key=lambda entry: (entry.score.value, -entry.score.rule_count)).table

    def select_shortlist(self) -> list[ScoredController]:
        """Return controllers to test when the model may be inaccurate. The list may contain duplicates.

        They are the smallest within tolerance, the best, and the best with at most half the first's nodes.
        """
        optimal = [entry for entry in self.find_pareto_optimal() if self.is_within_size_limit(entry.table)]
        if not optimal:
            return []
        min_value = self.subtract_tolerance(self.get_best_value(within_size_limit=True))
        near_best = [entry for entry in optimal if entry.score.value >= min_value]
        smallest = near_best[0]
        half_sized = [entry for entry in optimal if 2 * entry.table.node_count <= smallest.table.node_count]
        return [smallest, near_best[-1], *half_sized[-1:]]

    def build_extras(self, table: RuleTable) -> Extras:
        """Return the result keys for the selected `table`: a bound, its minimality, and the value by size."""
        selected_entries = [entry for entry in self.entries.copy() if entry.table is table]
        listed_entries = selected_entries + self.find_pareto_optimal()
        value_by_size = {entry.table.node_count: entry.score.value for entry in listed_entries}
        best_value = self.get_best_value()
        is_tight = math.isclose(
            self.upper_bound, best_value, rel_tol=_BOUND_PRECISION, abs_tol=_BOUND_PRECISION
        )
        return {
            "upper_bound": max(self.upper_bound, best_value) if is_tight else self.upper_bound,
            "minimal": table is self.minimal_controller or (table.node_count == 1 and self.is_gap_closed()),
            "sizes": dict(sorted(value_by_size.items())),
        }

    def _is_feasible(self, entry: ScoredController) -> bool:
        return entry.score.is_within_risk(self.problem.objective.max_risk)

    def _get_feasible_entries(self, within_size_limit: bool = False) -> list[ScoredController]:
        return [
            entry
            for entry in self.entries.copy()
            if self._is_feasible(entry) and (not within_size_limit or self.is_within_size_limit(entry.table))
        ]

    def _filter_near_best(self, entries: list[ScoredController]) -> list[ScoredController]:
        """Keep the `entries` that are near the best in value and, in a maze, in success rate and steps."""
        min_value = self.get_min_selectable_value()
        entries = [entry for entry in entries if entry.score.value >= min_value]

        # With a discount, the value can be almost the same whether or when a distant goal is reached.
        objective = self.problem.objective
        if objective.goal_reward and objective.max_risk is None:
            min_success = max(entry.score.success or 0 for entry in entries) - CONFIG.success_tolerance
            entries = [entry for entry in entries if (entry.score.success or 0) >= min_success]
        if objective.goal_reward and objective.discount < 1:
            max_steps = (1 + self.value_tolerance) * min(
                entry.score.mean_steps or np.inf for entry in entries
            )
            entries = [entry for entry in entries if (entry.score.mean_steps or np.inf) <= max_steps]
        return entries

    def _select_fallback(self) -> RuleTable:
        """Return the best controller with nearly the minimum risk or, if none fits, a default single node."""
        entries = [entry for entry in self.entries.copy() if self.is_within_size_limit(entry.table)]
        if not entries:
            return self.fill_missing_rules(RuleTable.empty(1, len(self.problem.spaces.allowed)))
        max_risk = CONFIG.infeasible_risk_ratio * min(entry.score.risk for entry in entries)
        safest_entries = [entry for entry in entries if entry.score.risk <= max_risk]
        return max(safest_entries, key=lambda entry: entry.score.value).table


def _get_sort_key(entry: ScoredController) -> tuple[int, float]:
    """Order by increasing size, and then by decreasing value."""
    return entry.table.node_count, -entry.score.value

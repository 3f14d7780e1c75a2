"""Search for decision trees with few rules and a high value, by iterated local search.

The tables that the portfolio found are *teachers*. A descent starts from a forest that is fitted to a
teacher, or from the best forest so far. It repeats three steps:

1. Evaluate the forest, which gives the first-order payoff of each label for each rule (`evaluator.py`).
2. Propose a change to one subtree, by those payoffs (`moves.py`, `fitting.py`).
3. Evaluate the proposal, and accept it by the Metropolis rule on its value minus a penalty for its rules.

The penalty keeps a descent near the rule count that will be selected. Each forest that may improve the
trade-off between rules and value is scored exactly (`front.py`).
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.core.rule_table import RuleTable
from clew.planning import cost_model
from clew.planning.lagrangian import relax_risk_limit
from clew.planning.portfolio.context import SearchContext
from clew.planning.trees.evaluator import EvaluatedForest, ForestEvaluator, RulePayoffs
from clew.planning.trees.forest import Forest, SubtreeFactory, count_forest_leaves, count_forest_rules
from clew.planning.trees.front import TreeFront
from clew.planning.trees.moves import MoveGenerator

logger = logging.getLogger(__name__)

_MAX_PENALTY_EXPONENT: Final = 10


@dataclass(frozen=True)
class TreeSearchConfig:
    # A descent ends after this many proposals without a new best. More are thorough, but explore less.
    max_stalled_step_count: int = 60
    # The fraction of descents that start from a teacher. They explore, while the others refine the best.
    restart_probability: float = 0.7
    # The Metropolis temperature, in penalties of one rule. Higher escapes more optima, but refines less.
    temperature: float = 1.0
    # The probability that a move starts by adding a node. It finds uses for memory, but doubles the cost.
    copy_node_probability: float = 0.06
    # The probability that it starts by merging two nodes instead. It removes memory that does not pay.
    merge_probability: float = 0.03
    # The probability that a rejected proposal gets a second, greedy move. It also doubles the cost.
    repair_probability: float = 0.3

    # The penalty for a rule, as a fraction of the gap to the best teacher divided by the rule count.
    penalty_ratio: float = 0.4
    # The standard deviation of the log of each descent's random factor on that. Higher gives more variety.
    penalty_spread: float = 0.7
    # The penalty grows by a factor of e over this fraction of the rule count. Lower keeps nearer to it.
    penalty_width: float = 0.25
    # What each further use of a shared leaf costs, in rules. Higher is easier to read, but shares less.
    shared_leaf_cost: float = 0.15

    # With a limit on rules, a teacher has at most one node for this many. Lower adds costly, weak starts.
    min_rules_per_node: float = 3
    # With no limit, only this many of the best teachers are used. More add starts that may miss the margin.
    teacher_count: int = 3
    # Scales the tables' penalty for failure, under a limit on risk. Higher keeps more descents feasible.
    risk_multiplier_factor: float = 1.2
    # The fits to a teacher that may be tried, with other penalties, to get near the rule count.
    max_fit_count: int = 4
    # The cost of a decision that differs from the teacher's, as a fraction of the penalty for all rules.
    # Higher avoids endless loops, but needs more rules. Each fit draws a widely spread factor on it.
    deviation_ratio: float = 0.1


_CONFIG: Final = TreeSearchConfig()


class _RulePenalty(NamedTuple):
    """A convex penalty on the rule count, whose slope is `slope` at `target`."""

    target: int
    slope: float

    @property
    def width(self) -> float:
        return max(_CONFIG.penalty_width * self.target, 2)

    def get_slope(self, rule_count: int) -> float:
        exponent = (rule_count - self.target) / self.width
        return self.slope * math.exp(min(exponent, _MAX_PENALTY_EXPONENT))

    def compute_total(self, forest: Forest, rule_count: int) -> float:
        repeated_leaf_count = count_forest_leaves(forest) - rule_count
        return (
            self.width * self.get_slope(rule_count)
            + _CONFIG.shared_leaf_cost * self.slope * repeated_leaf_count
        )

    def compute_objective(self, evaluated: EvaluatedForest) -> float:
        return evaluated.estimate - self.compute_total(evaluated.forest, evaluated.rule_count)


class TreeSearch:
    """Adds forests to `front`. Any method may raise BudgetExhaustedError.

    Args:
        teachers: Complete tables, in increasing order of size and value.
    """

    def __init__(
        self,
        front: TreeFront,
        teachers: Sequence[RuleTable],
        factory: SubtreeFactory,
        budget: ComputeBudget,
        rng: np.random.Generator,
    ) -> None:
        self._front = front
        self._budget = budget
        self._rng = rng
        problem = front.table_front.problem
        if multiplier := front.table_front.risk_multiplier:
            problem = relax_risk_limit(problem, _CONFIG.risk_multiplier_factor * multiplier)
        budget.charge(cost_model.estimate_search_setup(problem))
        self._context = SearchContext.from_problem(problem)
        self._evaluator = ForestEvaluator(self._context, front.codec, factory, budget)
        self._moves = MoveGenerator(factory, front.codec, budget, rng)
        self._evaluator.calibrate(teachers[0])
        self._teachers = [self._evaluator.evaluate_table(table) for table in teachers]
        self._best_estimate = max(teacher.evaluated.start_value for teacher in self._teachers)
        self._evaluator.set_precision(self._best_estimate)
        self._tolerance = self._context.compute_value_tolerance(self._best_estimate) or 1.0
        for entry in front.entries:
            entry.estimate = self._evaluator.evaluate(entry.forest).estimate

    def fit_size_range(self) -> None:
        """Fit a small teacher with ever lower penalties, for a first forest of each size."""
        teacher = self._list_teachers(self._front.max_rule_count)[0]
        for penalty in self._tolerance * np.array([1000, 100, 10, 1]):
            fitted = self._evaluate(self._moves.fit_forest(teacher, penalty, penalty))
            if fitted.rule_count > (self._front.max_rule_count or math.inf):
                return

    def run_descent(self, max_rule_count: int | None, max_cost: float) -> None:
        """Choose a start, and improve it until it stalls or has cost `max_cost`.

        It seeks more value within `max_rule_count` or, if that is None, fewer rules within the margin.
        """
        selected = (
            self._front.select_forest(max_rule_count) or self._front.entries[0 if max_rule_count else -1]
        )
        if max_rule_count:
            # A larger target than this would make the penalty too weak to guide a descent.
            target = min(max_rule_count, 2 * selected.rule_count + 8)
        else:
            target = max(selected.rule_count - 1, 1)
        gap = max(self._best_estimate - selected.estimate, 5 * self._tolerance)
        slope = _CONFIG.penalty_ratio * gap / target * self._rng.lognormal(0, _CONFIG.penalty_spread)
        penalty = _RulePenalty(target, slope)
        if self._rng.random() < _CONFIG.restart_probability:
            start = self._fit_teacher(self._sample_teacher(max_rule_count), penalty)
        else:
            start = self._evaluator.evaluate(selected.forest)
        end = self._descend(self._revise_trees(start, penalty), penalty, self._budget.spent + max_cost)
        logger.debug(
            "Descent ended with %d nodes, %d rules, value %.6g", len(end.forest), end.rule_count, end.estimate
        )

    def _list_teachers(self, max_rule_count: int | None) -> list[RulePayoffs]:
        """Return the teachers that are small enough for `max_rule_count` or, with no limit, the best few."""
        if not max_rule_count:
            return self._teachers[-_CONFIG.teacher_count :]
        max_node_count = max(max_rule_count / _CONFIG.min_rules_per_node, 2)
        teachers = [teacher for teacher in self._teachers if teacher.evaluated.node_count <= max_node_count]
        return teachers or self._teachers[:1]

    def _sample_teacher(self, max_rule_count: int | None) -> RulePayoffs:
        """Prefer small teachers, whose descents are cheaper."""
        teachers = self._list_teachers(max_rule_count)
        weights = 1 / np.sqrt([teacher.evaluated.node_count for teacher in teachers])
        return teachers[self._rng.choice(len(weights), p=weights / weights.sum())]

    def _fit_teacher(self, teacher: RulePayoffs, penalty: _RulePenalty) -> EvaluatedForest:
        slope = penalty.slope
        deviation_cost = _CONFIG.deviation_ratio * slope * penalty.target * self._rng.lognormal(0, 2)
        for _ in range(_CONFIG.max_fit_count):
            forest = self._moves.fit_forest(teacher, slope, deviation_cost)
            size_ratio = count_forest_rules(forest) / penalty.target
            if abs(math.log(size_ratio)) < _CONFIG.penalty_width:
                break
            slope *= size_ratio**2  # The rule count falls roughly with the square root of the penalty.
        return self._evaluate(forest)

    def _revise_trees(self, current: EvaluatedForest, penalty: _RulePenalty) -> EvaluatedForest:
        """Try a revision of each whole tree, which prunes a large forest much sooner than single moves."""
        node = 0
        while node < len(current.forest):
            forest = self._moves.revise_tree(current, node, penalty.get_slope(current.rule_count))
            if forest != current.forest:
                current = max(current, self._evaluate(forest, current), key=penalty.compute_objective)
            node += 1
        return current

    def _descend(self, current: EvaluatedForest, penalty: _RulePenalty, max_spent: float) -> EvaluatedForest:
        best = current
        stalled_count = 0
        while stalled_count < _CONFIG.max_stalled_step_count and self._budget.spent < max_spent:
            current = self._step(current, penalty)
            stalled_count += 1
            if penalty.compute_objective(current) > penalty.compute_objective(best) + 0.01 * penalty.slope:
                best = current
                stalled_count = 0
        return best

    def _step(self, current: EvaluatedForest, penalty: _RulePenalty) -> EvaluatedForest:
        """Return a neighbor of `current` if it is accepted, and otherwise `current`."""
        allowed_loss = _CONFIG.temperature * penalty.slope * self._rng.exponential()
        min_objective = penalty.compute_objective(current) - allowed_loss
        base = current
        draw = self._rng.random()
        if draw < _CONFIG.copy_node_probability and self._front.allows_nodes(len(base.forest) + 1):
            base = self._evaluator.evaluate(self._moves.copy_node(current.forest))
        elif draw > 1 - _CONFIG.merge_probability and len(base.forest) > 1:
            base = self._evaluate(self._moves.merge_nodes(current.forest))
            if penalty.compute_objective(base) >= min_objective:
                return base
        forest = self._moves.propose(base, penalty.get_slope(base.rule_count))
        if forest == base.forest:
            return current

        def is_acceptable(forest: Forest, similar: EvaluatedForest) -> bool:
            value = self._evaluator.predict(forest, similar)
            return value - penalty.compute_total(forest, count_forest_rules(forest)) >= min_objective

        if not is_acceptable(forest, base):
            if self._rng.random() >= _CONFIG.repair_probability:
                return current
            base = self._evaluate(forest, base)
            forest = self._moves.propose(base, penalty.get_slope(base.rule_count), is_greedy=True)
            if forest in (base.forest, current.forest) or not is_acceptable(forest, base):
                forest = base.forest
        proposal = base if forest == base.forest else self._evaluate(forest, base)
        return proposal if penalty.compute_objective(proposal) >= min_objective else current

    def _evaluate(self, forest: Forest, similar: EvaluatedForest | None = None) -> EvaluatedForest:
        """Evaluate `forest` on the surrogate model and, if it is promising, exactly."""
        evaluated = self._evaluator.evaluate(forest, similar)
        if self._front.is_promising(evaluated.forest, evaluated.rule_count, evaluated.estimate):
            self._front.evaluate_and_add(evaluated.forest, evaluated.estimate)
            self._budget.charge(cost_model.estimate_forest_scoring(self._context.model.size, len(forest)))
        return evaluated

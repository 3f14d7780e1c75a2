"""Add to each rule the cost of each other action, and whether its action matters at all."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.core.table_nodes import WILDCARD
from clew.core.tree import iter_leaf_rows
from clew.core.tree_nodes import get_world_features
from clew.evaluation.exact import evaluate_exactly
from clew.explanation.action_costs import Deviations
from clew.explanation.behavior import group_indexes
from clew.explanation.exact_behavior import ExactBehavior
from clew.explanation.rule_usage import ExplainedRule, RuleKey

# For the evaluations that confirm indifference: their total size in edges, and the overhead of each.
_MAX_EVALUATED_EDGE_COUNT: Final = 30_000_000
_EVALUATION_OVERHEAD: Final = 20_000


def add_costs(
    rules: Sequence[ExplainedRule], controller: Controller, behavior: ExactBehavior, deviations: Deviations
) -> list[ExplainedRule]:
    """Return `rules` with their `costs` and `is_indifferent`. Earlier rules have priority for the budget."""
    spaces = behavior.problem.spaces
    rule_indexes = np.full(len(behavior.decisions.weight), -1)
    for index, rule in enumerate(rules):
        rule_indexes[rule.decisions] = index
    weights = behavior.decisions.weight[deviations.decision]
    costs: list[dict[str, float]] = [{} for _ in rules]
    for key, selected in group_indexes(
        rule_indexes[deviations.decision] * len(spaces.actions) + deviations.action
    ):
        index, action = divmod(key, len(spaces.actions))
        cost = float(weights[selected] @ deviations.cost[selected] / weights[selected].sum())
        costs[index][spaces.actions[action]] = cost if abs(cost) > deviations.tolerance else 0.0

    checker = _IndifferenceChecker(controller, behavior, deviations.tolerance)
    return [
        replace(
            rule,
            costs=dict(sorted(rule_costs.items(), key=lambda item: item[1])),
            is_indifferent=False if any(rule_costs.values()) else checker.check_rule(rule),
        )
        for rule, rule_costs in zip(rules, costs, strict=True)
    ]


class _IndifferenceChecker:
    """Evaluates the controller with one rule changed.

    An action that costs nothing once, such as waiting with no discount, can lose everything as a rule.
    """

    def __init__(self, controller: Controller, behavior: ExactBehavior, tolerance: float) -> None:
        self._controller = controller
        self._behavior = behavior
        self._tolerance = tolerance
        self._value = self._evaluate(behavior.table)
        self._remaining_count = _MAX_EVALUATED_EDGE_COUNT // (
            behavior.chain.edge_count + _EVALUATION_OVERHEAD
        )

    def check_rule(self, rule: ExplainedRule) -> bool | None:
        """Return whether every other action gives the same value, or None if the budget is spent."""
        if not rule.has_choice:
            return False
        table = self._behavior.table
        spaces = self._behavior.problem.spaces
        is_covered = _find_rule_observations(self._controller, rule.key, spaces)
        has_fallback = self._controller.availability is not None
        fallback_actions = spaces.action_mask.argmax(axis=1) if has_fallback else table.action[rule.node]
        for action, is_available in enumerate(spaces.action_mask.T):
            actions = np.where(is_available, action, fallback_actions)
            is_changed = is_covered & (table.action[rule.node] != actions)
            if not (is_covered & is_available).any() or not is_changed.any():
                continue
            if not self._remaining_count:
                return None
            self._remaining_count -= 1
            changed = RuleTable.of(table.action, table.target)
            changed.action[rule.node, is_changed] = actions[is_changed]
            if not math.isclose(self._evaluate(changed), self._value, rel_tol=0, abs_tol=self._tolerance):
                return False
        return True

    def _evaluate(self, table: RuleTable) -> float:
        return evaluate_exactly(table, self._behavior.problem)[0].value


def _find_rule_observations(controller: Controller, key: RuleKey, spaces: Spaces) -> BoolArray:
    """Mark every observation of `spaces` on which the rule fires, whether or not it is reachable."""
    if controller.trees:
        is_covered = np.zeros(len(spaces.observations), bool)
        features = get_world_features(spaces, controller.features)
        for path, _, rows in iter_leaf_rows(controller.trees[key.node], features):
            is_covered[rows] = path == key.selector
        return is_covered
    if key.selector == WILDCARD:
        return np.array([name not in controller.tables[key.node] for name in spaces.observations])
    return np.isin(np.arange(len(spaces.observations)), spaces.observation_index[str(key.selector)])

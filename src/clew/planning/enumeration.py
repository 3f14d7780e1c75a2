"""Exhaustive enumeration of the smallest controllers, for very small problems.

The portfolio search optimizes a discounted surrogate, which can mislead it if the objective limits risk or
requires reaching the goal almost surely. Evaluating every controller is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.evaluation.induced_chain import InducedChain


@dataclass(frozen=True)
class EnumerationConfig:
    """Higher limits give exact results on more problems, but delay the search that follows."""

    max_node_count: int = 2
    # For each size. Most of these differ only in unreachable rules, so far fewer are evaluated.
    max_controller_count: int = 50_000
    # The model's size, which determines the cost of each evaluation.
    max_outcome_count: int = 500


CONFIG: Final = EnumerationConfig()


def enumerate_small_controllers(problem: Problem) -> Iterator[RuleTable]:
    """Yield every controller of each size that is within the limits of CONFIG, without unreachable rules."""
    if problem.model.outcomes.outcome_count > CONFIG.max_outcome_count:
        return
    action_counts = problem.spaces.action_mask.sum(axis=1)
    for node_count in range(1, CONFIG.max_node_count + 1):
        log_controller_count = node_count * np.log(node_count * action_counts).sum()
        if log_controller_count > np.log(CONFIG.max_controller_count):
            return
        for table in _enumerate_completions(RuleTable.empty(node_count, len(action_counts)), problem):
            uses_last_node = table.target.max() == node_count - 1
            if uses_last_node:
                yield table


def _enumerate_completions(table: RuleTable, problem: Problem) -> Iterator[RuleTable]:
    """Branch on the first missing rule that is reachable, until there is none."""
    missing_rules = np.argwhere(InducedChain(table, problem).reachable_rules & (table.action == NO_RULE))
    if not len(missing_rules):
        yield table
        return
    node, observation = missing_rules[0]
    for action in np.flatnonzero(problem.spaces.action_mask[observation]):
        for target in range(table.node_count):
            extended = RuleTable(table.action.copy(), table.target.copy())
            extended.action[node, observation] = action
            extended.target[node, observation] = target
            yield from _enumerate_completions(extended, problem)

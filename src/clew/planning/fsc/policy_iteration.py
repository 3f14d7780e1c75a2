"""Policy iteration on the rules of a controller, without adding nodes.

Each iteration switches rules to their greedy choices, and evaluates the result. Unlike in an MDP, that can
lower the value, because the changes shift the beliefs in which the rules are used. So harmful changes are
withdrawn before evaluation, and a rejected iteration is retried with a random subset of its changes.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.array_types import BoolArray
from clew.planning.fsc.policy_evaluator import EvaluatedGraph, PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph


@dataclass(frozen=True)
class PolicyIterationConfig:
    # Iteration stops at a gain below this many value tolerances. Lower values spend more on small gains.
    min_gain: float = 0.3
    # The fraction of the improvable rules to change is multiplied by these after a rejected and an accepted
    # iteration. Small fractions are accepted more often, but gain less.
    rejection_factor: float = 0.25
    acceptance_factor: float = 2
    # The attempts to repair one set of changes by withdrawing the harmful ones. Each computes an occupancy.
    max_attempt_count: int = 6
    # In this many first attempts, the net gain must exceed the total loss. Later, any net gain is accepted.
    strict_attempt_count: int = 3


_CONFIG: Final = PolicyIterationConfig()


def run_policy_iteration(
    evaluator: PolicyEvaluator, current: EvaluatedGraph, max_iterations: int, rng: np.random.Generator
) -> EvaluatedGraph:
    """Return a controller whose start value is at least that of `current`."""
    min_gain = _CONFIG.min_gain * evaluator.value_tolerance
    change_fraction = 1.0
    for _ in range(max_iterations):
        gain = current.rule_analysis.gain
        if gain.sum() <= min_gain:
            break
        change_mask = gain > min_gain / gain.size
        if change_fraction < 1:
            priority = gain * rng.lognormal(size=gain.shape)
            change_count = math.ceil(change_fraction * change_mask.sum())
            change_mask &= priority >= np.sort(priority, axis=None)[-change_count]

        candidate = _apply_greedy_choices(evaluator, current, change_mask)
        if candidate is None or candidate.start_value <= current.start_value:
            change_fraction *= _CONFIG.rejection_factor
        elif candidate.start_value < current.start_value + min_gain:
            return candidate
        else:
            current = candidate
            change_fraction = min(_CONFIG.acceptance_factor * change_fraction, 1.0)
    return current


def _apply_greedy_choices(
    evaluator: PolicyEvaluator, current: EvaluatedGraph, change_mask: BoolArray
) -> EvaluatedGraph | None:
    """Switch the rules in `change_mask` to their greedy choices, except those that prove harmful.

    Changes that each gain alone can together close a loop. The new occupancy shows which ones do, and it
    costs far less to compute than the new values. Return None if no subset with a net gain is found.
    """
    for attempt in range(_CONFIG.max_attempt_count):
        choices = np.where(change_mask, current.rule_analysis.greedy_choice, current.graph.choices)
        graph = PolicyGraph.from_choices(choices, current.graph.start_node)
        occupancy = evaluator.compute_occupancy(graph)
        gain = evaluator.compute_performance_difference(current, choices, occupancy)
        total_loss = -gain[gain < 0].sum()
        required_gain = total_loss if attempt < _CONFIG.strict_attempt_count else 0
        if gain.sum() > required_gain:
            return evaluator.evaluate(graph, current.values, occupancy)
        change_mask = change_mask & (gain >= 0)
        if total_loss == 0 or not change_mask.any():
            break
    return None

"""Maximize value subject to a limit on the probability of failure, by Lagrangian relaxation.

Each round searches the unconstrained problem in which a failure costs an extra `multiplier`. The next
multiplier is the slope between the best controllers on either side of the limit in the (risk, value) plane
(Aneja and Nair, 1979). Every controller is evaluated again on the original problem, for its true value.
"""

import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from clew.core.problem import Problem
from clew.planning.anytime import CancellationToken
from clew.planning.pareto import ParetoFront

logger = logging.getLogger(__name__)

type RelaxedSearch = Callable[[ParetoFront, float], None]
"""Adds controllers to the front of an unconstrained problem, using the given fraction of the effort."""

_MULTIPLIER_TOLERANCE: Final = 1e-6  # A smaller relative change means convergence.


@dataclass(frozen=True)
class LagrangianConfig:
    # Exactly solved rounds use no effort, so this limits them. More can refine the multiplier further.
    max_round_count: int = 30
    # The effort for the first round, whose multiplier is 0. If the constraint is then inactive, the next
    # round gets the remainder. Higher leaves less for the rounds with a penalty.
    first_effort_fraction: float = 0.3
    # The effort for each round with a penalty. Higher searches more deeply, but tries fewer multipliers.
    penalized_effort_fraction: float = 0.12
    # The multiplier grows by this factor until a controller is feasible. Higher overshoots, in fewer rounds.
    multiplier_growth_factor: float = 12
    # The maximum multiplier, relative to the values. Higher enforces lower risks, but loses precision.
    max_relative_multiplier: float = 1e9


CONFIG: Final = LagrangianConfig()


def search_with_risk_limit(
    front: ParetoFront, search: RelaxedSearch, token: CancellationToken, run_until_stopped: bool
) -> None:
    """Add the controllers of each round to `front`, and lower its upper bound to the best dual bound.

    Args:
        front: Its objective must have a `max_risk`.
        run_until_stopped: Whether to ignore the limits on effort and rounds, because there is a timeout.
    """
    problem = front.problem
    max_risk = problem.objective.max_risk
    assert max_risk is not None
    warm_start = front.initial_controller
    multiplier = 0.0
    spent_fraction = 0.0
    for round_index in itertools.count() if run_until_stopped else range(CONFIG.max_round_count):
        logger.info("Lagrangian round %d: multiplier %g", round_index + 1, multiplier)
        relaxed_front = ParetoFront(relax_risk_limit(problem, multiplier), front.max_node_count, warm_start)
        effort_fraction = _get_effort_fraction(round_index, multiplier)
        search(relaxed_front, effort_fraction)

        for entry in relaxed_front.entries:
            if multiplier:
                front.evaluate_and_add(entry.table, token)
            else:
                front.add(entry)
        # With a discount, the penalty is less than multiplier × risk, so the dual bound does not apply.
        if problem.objective.discount == 1 or not multiplier:
            front.upper_bound = min(front.upper_bound, relaxed_front.upper_bound + multiplier * max_risk)

        previous_multiplier = multiplier
        multiplier = _compute_next_multiplier(front, max_risk, previous_multiplier)
        front.risk_multiplier = multiplier
        warm_start = relaxed_front.select_controller()
        if not relaxed_front.is_gap_closed():
            spent_fraction += effort_fraction
        elif abs(multiplier - previous_multiplier) <= _MULTIPLIER_TOLERANCE * multiplier:
            return
        is_effort_spent = spent_fraction >= 1 and not run_until_stopped
        if is_effort_spent or front.is_gap_closed() or not token.should_continue():
            return


def relax_risk_limit(problem: Problem, multiplier: float) -> Problem:
    """Return `problem` with a penalty of `multiplier` for each failure, in place of its limit on risk."""
    objective = replace(problem.objective, max_risk=None)
    return replace(problem, model=problem.add_failure_reward(-multiplier), objective=objective)


def _get_effort_fraction(round_index: int, multiplier: float) -> float:
    if multiplier:
        return CONFIG.penalized_effort_fraction
    return CONFIG.first_effort_fraction if round_index == 0 else 1 - CONFIG.first_effort_fraction


def _compute_next_multiplier(front: ParetoFront, max_risk: float, multiplier: float) -> float:
    """Return the lowest multiplier at which a feasible controller matches every one with a higher value."""
    scores = [entry.score for entry in front.entries if front.is_within_size_limit(entry.table)]
    feasible_scores = [score for score in scores if score.is_within_risk(max_risk)]
    if not feasible_scores:
        scale = max((abs(score.value) for score in scores if math.isfinite(score.value)), default=0) or 1.0
        increased = CONFIG.multiplier_growth_factor * max(multiplier, scale)
        return min(increased, CONFIG.max_relative_multiplier * scale)
    best_feasible_value = max(score.value for score in feasible_scores)
    infeasible_scores = [score for score in scores if score.value > best_feasible_value]
    if not infeasible_scores:
        return 0.0
    return min(
        max((other.value - feasible.value) / (other.risk - feasible.risk) for other in infeasible_scores)
        for feasible in feasible_scores
    )

"""Search for controllers as tables. This module chooses the method.

An unconstrained problem gets the first method that applies:
1. Fully observed: solve the MDP (`fully_observed.py`).
2. Deterministic, with one start: find the smallest controller on an optimal path (`deterministic.py`, then
   `asp_synthesis.py`).
3. Otherwise: run the portfolio of point-based and local searches (`portfolio/`).

Two methods reduce a problem to a series of simpler ones:
4. With a limit on risk: Lagrangian relaxation (`lagrangian.py`).
5. For a family of worlds: search unions of its members, and select on held-out ones (`family.py`).

Each method adds controllers to a `ParetoFront`, which selects the result.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Final

from clew.core.reachability import compute_reachability
from clew.core.rule_table import RuleTable
from clew.jit.random import Rng
from clew.planning.action_mapping import ActionMapping
from clew.planning.anytime import CancellationToken
from clew.planning.deterministic import OptimalPaths, find_optimal_paths, iter_path_controllers
from clew.planning.mdp import compute_optimal_return
from clew.planning.pareto import ParetoFront
lazy from clew.planning.asp_synthesis import minimize_path_controller
lazy from clew.planning.enumeration import enumerate_small_controllers
lazy from clew.planning.family import FamilyPlanner
lazy from clew.planning.fully_observed import solve_fully_observed
lazy from clew.planning.lagrangian import search_with_risk_limit
lazy from clew.planning.portfolio.search import run_portfolio

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EffortConfig:
    """What an effort of 1 corresponds to."""

    # The backtracking steps for each controller size. More find smaller controllers, but delay clingo.
    backtracking_step_count: int = 20_000_000
    # The clingo conflicts for each controller size. More prove minimality more often, but take longer.
    asp_conflict_count: int = 30_000
    # Up to this size, each constant action is always scored exactly. Higher delays more results.
    max_rechecked_outcome_count: int = 200_000


CONFIG: Final = EffortConfig()


@dataclass(frozen=True)
class SearchOptions:
    rng: Rng
    effort: float
    run_until_stopped: bool = False  # Whether open-ended searches ignore `effort`, and run until the timeout.
    prefer_small: bool = False  # Whether the portfolio concentrates on small controllers, which generalize.


def search_unconstrained(front: ParetoFront, options: SearchOptions, token: CancellationToken) -> None:
    """Choose among methods 1 to 3."""
    problem = front.problem
    if front.initial_controller is not None:
        front.evaluate_and_add(front.initial_controller, token)
    if problem.objective.must_reach_goal and compute_optimal_return(problem) == -math.inf:
        logger.info("No policy reaches the goal with probability 1")
        front.upper_bound = -math.inf
        front.evaluate_and_add(RuleTable.empty(1, len(problem.spaces.allowed)), token)
        return

    reachability = compute_reachability(problem.model)
    if not reachability.aliased_states:
        logger.info("The state is fully observed: solving the MDP")
        solve_fully_observed(front, reachability.state_by_observation, token)
        return

    paths = find_optimal_paths(problem)
    if paths is not None:
        logger.info("The model is deterministic: minimizing a controller for an optimal path")
        _search_deterministic(front, paths, options, token)
        if front.is_gap_closed() and front.is_size_limit_harmless():
            return

    _search_portfolio(front, options, token)


def _search_deterministic(
    front: ParetoFront, paths: OptimalPaths, options: SearchOptions, token: CancellationToken
) -> None:
    """Shrink a controller by backtracking, and then with clingo unless it is already proved minimal."""
    problem = front.problem
    should_stop = token.stop_requested.is_set
    max_step_count = math.ceil(CONFIG.backtracking_step_count * options.effort)
    for controller in iter_path_controllers(problem, paths, options.rng, max_step_count, should_stop):
        front.propose(controller.table)
    if not controller.is_minimal and not should_stop():
        logger.info("Searching with clingo for fewer than %d nodes", controller.table.node_count)
        max_conflict_count = math.ceil(CONFIG.asp_conflict_count * options.effort)
        controller = minimize_path_controller(problem, paths, controller, max_conflict_count, should_stop)
        front.propose(controller.table)
    front.evaluate_and_add(controller.table, token)
    front.minimal_controller = controller.table if controller.is_minimal else None
    front.upper_bound = compute_optimal_return(problem)


def _search_portfolio(front: ParetoFront, options: SearchOptions, token: CancellationToken) -> None:
    with token.timer.pause():
        search = run_portfolio  # Resolves the lazy import, which must not count toward the timeout.
    effort = math.inf if options.run_until_stopped else options.effort
    search(front, int(options.rng.state), effort, token, options.prefer_small)


def search_problem(front: ParetoFront, options: SearchOptions, token: CancellationToken) -> None:
    """Search one problem with any objective. With a limit on risk, use Lagrangian relaxation."""
    objective = front.problem.objective
    if objective.max_risk is not None or objective.must_reach_goal:
        for table in enumerate_small_controllers(front.problem):
            if not token.should_continue():
                break
            front.evaluate_and_add(table, token)
    if objective.max_risk is None:
        search_unconstrained(front, options, token)
        return

    def search_relaxation(relaxed_front: ParetoFront, effort_fraction: float) -> None:
        token.begin_phase(effort_fraction)
        round_options = replace(options, effort=effort_fraction * options.effort, run_until_stopped=False)
        search_unconstrained(relaxed_front, round_options, token)

    if front.initial_controller is not None:
        front.evaluate_and_add(front.initial_controller, token)
    search_with_risk_limit(front, search_relaxation, token, options.run_until_stopped)


def search_family(planner: FamilyPlanner, options: SearchOptions, token: CancellationToken) -> None:
    """Method 5."""

    def search_union(front: ParetoFront, effort_fraction: float, prefer_small: bool) -> None:
        token.begin_phase(effort_fraction)
        effort = effort_fraction * options.effort
        search_problem(front, SearchOptions(options.rng, effort, prefer_small=prefer_small), token)

    planner.run(search_union, token)


def add_constant_controllers(front: ParetoFront) -> None:
    """After a search, ensure that the selection is no worse than always taking one action."""
    model = front.problem.model
    # In the surrogate model, the portfolio's best single node is at least as good as any constant action.
    is_covered = model.outcomes.outcome_count > CONFIG.max_rechecked_outcome_count and any(
        entry.table.node_count == 1 for entry in front.entries
    )
    if is_covered or front.is_gap_closed():
        return
    effective_actions = ActionMapping(front.problem).list_effective_actions()
    tables = [RuleTable.reactive(actions) for actions in effective_actions.T]
    for table in [*tables, *front.list_unscored()]:
        front.add(front.evaluate(table, lambda fraction: None))

"""The `plan` solver: a small, near-optimal controller for a known model.

It searches for tables (`table_search.py`). If the observations have features, it then searches for decision
trees, starting from those tables (`trees/`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Final

import numpy as np
from msgspec import Meta

from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.tree import count_rules
from clew.errors import InputError, Interrupted
from clew.interrupts import attach_partial_result
from clew.planning.action_mapping import ActionMapping
from clew.planning.anytime import AnytimeResult, CancellationToken, run_anytime
from clew.planning.base import Solved, SolveOptions, Solver
from clew.planning.pareto import ParetoFront
from clew.planning.table_search import (
    SearchOptions,
    add_constant_controllers,
    search_family,
    search_problem,
    search_unconstrained,
)
from clew.settings import PositiveFloat, PositiveInt
lazy from clew.planning.family import FamilyPlanner
lazy from clew.planning.family_selection import evaluate_worst_member
lazy from clew.planning.trees.planner import TreePlanner


@dataclass(frozen=True)
class PlanConfig:
    # Converts a timeout to an effort. Higher makes the effort-limited phases finish earlier in the timeout.
    seconds_per_effort: float = 10
    # The fraction of a timeout, and of the progress bar, for trees: with no limit on rules, and with one.
    tree_time_fraction: float = 0.25
    limited_tree_time_fraction: float = 0.6
    # With no limit on rules, trees get this fraction of the cost that tables took, plus a cost for each unit
    # of effort. Higher finds fewer rules, but delays the result.
    tree_cost_fraction: float = 0.22
    base_tree_cost: float = 3e8
    # A large table gets at least this cost for each of its rules, up to the maximum, since it gains the most.
    tree_cost_per_rule: float = 3e6
    max_rule_based_cost: float = 3e9
    # With a limit on rules, the cost for each unit of effort.
    limited_tree_cost: float = 1.2e10


_CONFIG: Final = PlanConfig()


class Plan(Solver, frozen=True):
    """Computes a controller from the true model, with a bound on how far it is from the best."""

    nodes: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000)] | None,
        "The most nodes. Default: the fewest within 1% of the best found.",
    ] = None
    max_rules: Annotated[
        PositiveInt | None, "The most rules. Default: the fewest within 1% of the best found."
    ] = None
    trees: Annotated[bool, "If the observations have features, return decision trees, and not tables."] = True
    effort: Annotated[PositiveFloat, "The work for each task. 1 takes about ten seconds on two cores."] = 1.0
    seconds: Annotated[PositiveFloat | None, "A limit on the clock for each task, in place of that."] = None
    hold_out: Annotated[
        Annotated[float, Meta(ge=0, lt=1)],
        "Of five worlds or more, the share kept to choose the controller by.",
    ] = 0.2
    worst: Annotated[bool, "With several worlds, optimise the worst of them, and not their mean."] = False

    @property
    def advice(self) -> str:  # type: ignore[override]
        return "Try a higher --max-rules." if self.max_rules else Solver.advice

    def solve(self, problem: Problem, options: SolveOptions) -> Solved:
        run = _PlanRun(self, problem, options)
        try:
            return run.search_trees(run.search_tables())
        except InputError:
            raise
        except KeyboardInterrupt:  # Between the searches, which handle their own interrupts.
            return Solved(run.select_table(), stopped=True)
        except (Exception, SystemExit) as error:
            attach_partial_result(error, Solved(run.select_table(), stopped=True))
            raise


class _PlanRun:
    """The state that the two stages of one call of `Plan.solve` share."""

    def __init__(self, plan: Plan, problem: Problem, options: SolveOptions) -> None:
        self._plan = plan
        self._problem = problem
        self._options = options
        self._features = problem.spaces.features if plan.trees else None
        self._timeout = options.seconds or plan.seconds
        self._effort = self._timeout / _CONFIG.seconds_per_effort if self._timeout else plan.effort
        tree_fraction = _CONFIG.limited_tree_time_fraction if plan.max_rules else _CONFIG.tree_time_fraction
        self._table_fraction = 1.0 if self._features is None else 1 - tree_fraction

        # A family's members keep the original actions, so it gets the identity mapping.
        self._mapping = ActionMapping(problem) if problem.members else ActionMapping.from_problem(problem)
        warm_start = options.initial_controller and self._mapping.to_compact(options.initial_controller)
        self._front = ParetoFront(self._mapping.compact_problem, plan.nodes, warm_start)
        if warm_start is not None and not self._front.is_within_size_limit(warm_start):
            raise InputError(
                f"--from has {warm_start.node_count} nodes, which is more than --nodes {plan.nodes}."
            )
        initial_rule_count = count_rules(options.initial_trees)
        if initial_rule_count > (plan.max_rules or initial_rule_count):
            raise InputError(
                f"--from has {initial_rule_count} rules, which is more than --max-rules {plan.max_rules}."
            )
        self._family: FamilyPlanner | None = None
        if problem.members:
            # A limit on rules is met on all members, so none could be called held out.
            holdout_fraction = 0 if plan.max_rules else plan.hold_out
            rng = np.random.default_rng(options.rng.state)
            self._family = FamilyPlanner(self._front, holdout_fraction, plan.worst, rng)

    def select_table(self) -> RuleTable:
        """Return the best table so far, with the world's actions."""
        return self._mapping.to_original((self._family or self._front).select_controller())

    def search_tables(self) -> Solved:
        effort = self._effort * (self._table_fraction if self._timeout else 1)
        search_options = SearchOptions(self._options.rng, effort, run_until_stopped=bool(self._timeout))
        if self._family:
            search = partial(search_family, self._family, search_options)
        else:
            search = partial(search_problem, self._front, search_options)
        seconds, is_interrupted = self._run_stage(search, 0, self._table_fraction)
        front = self._family.unfinished_front if self._family else self._front
        if front is not None and not is_interrupted:
            add_constant_controllers(front)

        results = self._family or self._front
        table = results.select_controller()
        if self._family and (self._plan.max_rules or self._features is not None):
            self._family.score_candidates()
        if self._plan.max_rules and self._features is None and not is_interrupted:
            table = self._front.select_within_rule_count(self._plan.max_rules)
        return Solved(self._mapping.to_original(table), results.build_extras(table), is_interrupted, seconds)

    def search_trees(self, solved: Solved) -> Solved:
        """Return `solved` with trees in place of its table, if the observations have features."""
        plan = self._plan
        if self._features is None or (solved.stopped and not plan.max_rules):
            return solved
        evaluate = (
            partial(evaluate_worst_member, members=self._problem.members)
            if self._family and plan.worst
            else None
        )
        planner = TreePlanner(
            self._front,
            self._mapping,
            self._problem.spaces,
            self._features,
            plan.max_rules,
            evaluate,
            self._options.initial_trees,
        )
        planner.add_imitation(self._mapping.to_compact(solved.table))
        if plan.max_rules:
            planner.add_single_rules()

        seconds, is_interrupted = 0.0, solved.stopped
        # A family's table was chosen for how it generalizes, which fewer rules might not preserve.
        is_imitation_only = bool(self._family) and not plan.max_rules
        if not (is_interrupted or is_imitation_only):
            rng = np.random.default_rng(self._options.rng.state)
            search = partial(
                planner.run, self._compute_tree_cost(), rng, run_until_stopped=bool(self._timeout)
            )
            seconds, is_interrupted = self._run_stage(search, self._table_fraction, 1 - self._table_fraction)
        planned = planner.select_trees(ignore_margin=is_imitation_only)
        if planned is None:
            return solved._replace(stopped=is_interrupted)
        is_minimal = (
            solved.extras["minimal"] and not plan.max_rules and planned.score.nodes <= solved.table.node_count
        )
        extras = solved.extras | {"minimal": is_minimal, "rule_sizes": planned.value_by_rule_count}
        return Solved(
            planned.table, extras, is_interrupted, (solved.seconds or 0) + seconds, planned.controller
        )

    def _compute_tree_cost(self) -> float:
        if self._plan.max_rules:
            return self._effort * _CONFIG.limited_tree_cost
        rule_count = max((entry.score.rule_count for entry in self._front.entries), default=0)
        return max(
            self._effort * _CONFIG.base_tree_cost + _CONFIG.tree_cost_fraction * self._front.search_cost,
            self._effort * min(_CONFIG.tree_cost_per_rule * rule_count, _CONFIG.max_rule_based_cost),
        )

    def _run_stage(
        self, search: Callable[[CancellationToken], None], start: float, fraction: float
    ) -> AnytimeResult:
        """Run `search` as the part of the whole run from `start` to `start + fraction`."""
        return run_anytime(
            search,
            self._timeout and fraction * self._timeout,
            lambda progress: self._options.progress_callback(start + fraction * progress),
        )


def plan_on_model(
    problem: Problem, options: SolveOptions, effort: float, max_node_count: int | None = None
) -> ParetoFront:
    """Search an unconstrained `problem` that an agent has learned, and return all of the results.

    The search ends at `effort` or at `options.seconds`, whichever comes first. If it is interrupted, this
    raises `Interrupted` with the results so far.
    """
    front = ParetoFront(problem, max_node_count, options.initial_controller)
    search = partial(search_unconstrained, front, SearchOptions(options.rng, effort))
    if run_anytime(search, options.seconds, options.progress_callback).is_interrupted:
        raise Interrupted(front)
    return front

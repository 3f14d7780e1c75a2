"""The operations whose implementation depends on what is known about a task's dynamics."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Final, NamedTuple

from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.dynamics import Dynamics
from clew.core.environment import InspectableEnvironment
from clew.core.rule_table import RuleTable, validate_rule_table
from clew.core.spaces import Spaces
from clew.core.table_nodes import WILDCARD, Rule, convert_to_named_rules
from clew.envs.world import Task
from clew.evaluation.score import Score
from clew.interrupts import get_partial_result
from clew.planning.base import Solved, Solver
from clew.training.request import PlayedPhase, TrainingOutput, TrainingRequest
lazy from clew.agents.base import Learner

BASELINE_SEED: Final = 2**32 + 3  # Training seeds are below 2**32.

type ScoringCallback = Callable[[float], object]
"""Called with the fraction that is done, if scoring is slow."""


def ignore_progress(fraction: float) -> None:
    """The default `ScoringCallback`."""


class LearnerChoice(NamedTuple):
    """What the `auto` learner stands for."""

    learner: str
    reason: str
    parameters: dict[str, Any] = {}  # noqa: RUF012
    budget: int | None = None  # In steps. It applies unless the user gives episodes or a budget.


class Baseline(NamedTuple):
    """The score of uniformly random actions."""

    value: float
    success: float | None


class ScoredTable(NamedTuple):
    score: Score
    table: RuleTable
    reachable_rules: BoolArray  # Shape (node_count, observation_count).


class Backend[D: Dynamics = Any](ABC):
    """Trains, evaluates and simulates in one task, for one run.

    Methods that take a `table` also take its `spaces`, since training may have discovered observations.
    """

    default_learner: ClassVar[LearnerChoice]
    is_steppable: ClassVar[bool]  # If false, `create_environment` raises InputError.

    def __init__(self, task: Task, dynamics: D, seed: int) -> None:
        self.task = task
        self.dynamics = dynamics
        self.seed = seed

    @abstractmethod
    def validate_learner(self, learner: Learner, request: TrainingRequest) -> None:
        """Raise the InputError that `train` would raise at its start, if any."""

    @abstractmethod
    def train(self, learner: Learner, request: TrainingRequest) -> TrainingOutput:
        """Run a learner, which gets experience but never the model."""

    def solve(self, solver: Solver, request: TrainingRequest) -> TrainingOutput:
        """Run a solver on the task's model. Raise InputError if there is none."""
        problem = self.task.problem
        options = request.to_solve_options(problem.spaces)
        start_time = time.monotonic()
        error = None
        try:
            solved = solver.solve(problem, options)
        except (Exception, SystemExit) as raised_error:
            error = raised_error
            solved = get_partial_result(error)
            if not isinstance(solved, Solved):
                raise
        elapsed_seconds = time.monotonic() - start_time
        table, extras, stopped, reported_seconds, trees = solved
        return TrainingOutput(
            table=validate_rule_table(table, problem.spaces),
            trees=trees,
            spaces=problem.spaces,
            phases=[PlayedPhase(self.task, episode_count=0)],
            seconds=elapsed_seconds if reported_seconds is None else reported_seconds,
            is_stopped=stopped,
            error=error,
            side_information=tuple(solver.side_information),
            advice=solver.advice,
            get_extras=extras.copy,
        )

    @abstractmethod
    def evaluate_table(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        """Score `table`, and find which of its rules are reached."""

    @abstractmethod
    def prune_and_evaluate(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        """Like `evaluate_table`, but return the table without the rules that are never reached."""

    def evaluate_controller(self, controller: Controller, progress_callback: ScoringCallback) -> Score:
        """Score a controller from any source. Raise InputError if it is for another world."""
        spaces = self.task.spaces
        score = self.evaluate_table(controller.to_table(spaces), spaces, progress_callback).score
        return (
            score
            if score.exact and not controller.trees
            else replace(score, rule_count=controller.rule_count)
        )

    def find_reachable_rules(self, table: RuleTable, spaces: Spaces) -> BoolArray:
        """Return a mask of shape (node_count, observation_count), with which to prune `table`."""
        return self.evaluate_table(table, spaces).reachable_rules

    @abstractmethod
    def compute_random_baseline(self) -> Baseline:
        """Return the score of uniformly random actions. It is cached for each `dynamics`."""

    @abstractmethod
    def create_environment(self, seed: int) -> InspectableEnvironment:
        """Return an environment in which to run a controller from Python."""

    def to_named_rules(self, table: RuleTable, spaces: Spaces) -> list[dict[str, Rule]]:
        """Name the rules. If unlisted observations can occur, each node's modal rule is its wildcard."""
        nodes = convert_to_named_rules(table, spaces)
        if spaces.is_open_ended or not self.task.has_model:
            for rules in filter(None, nodes):
                rules[WILDCARD] = Counter(rules.values()).most_common(1)[0][0]
        return nodes

    @property
    def success_rule(self) -> str | None:
        """A description of success, if the world marks no goal."""
        return self.task.success_rule

    @property
    def has_goal(self) -> bool:
        """Whether anything defines success."""
        return self.task.spaces.has_goal

    @property
    def warning(self) -> str | None:
        """A problem with the task itself, which the episodes so far have revealed."""
        return None

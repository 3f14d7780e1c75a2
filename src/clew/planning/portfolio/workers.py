"""The base class of the workers that search for controllers, and policy iteration outside a portfolio."""

import math
from abc import ABC, abstractmethod
from typing import Final

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.jit.random import Rng
from clew.planning.fsc.local_search import LocalSearch
from clew.planning.fsc.policy_evaluator import EvaluatedGraph
from clew.planning.fsc.policy_iteration import run_policy_iteration
from clew.planning.portfolio.archive import ArchiveEntry, ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext
from clew.planning.portfolio.scheduler import ResultQueue

_MAX_STANDALONE_ITERATIONS: Final = 12


class SearchWorker(ABC):
    """A search algorithm, divided into steps. A subclass implements `initialize` and `iterate`.

    Every controller that `evaluator` evaluates is a candidate for the archive, so subclasses report nothing
    themselves. They see the archive only through the snapshot that `iterate` receives.

    Args:
        context: The problem.
        archive: The archive from which this worker reads, and into which its `results` are merged.
        seed: The seed of this worker's random numbers.
    """

    def __init__(
        self, context: SearchContext, archive: SolutionArchive, seed: np.random.SeedSequence
    ) -> None:
        self.context = context
        self.archive = archive
        self.results = ResultQueue[ArchiveEntry]()
        self.rng, self.kernel_rng = _create_generators(seed)
        recorder = _ImprovementRecorder(self.results)
        self.evaluator = context.evaluator_class(context.model, ComputeBudget(), recorder.record_graph)
        self.local_search = LocalSearch(self.evaluator, self.rng)
        self.update_value_tolerance(0.0)
        self._is_initialized = False

    @property
    def budget(self) -> ComputeBudget:
        """The budget of the current step."""
        return self.evaluator.budget

    def step(self, budget: ComputeBudget) -> bool:
        """Implement `Worker.step`. A search always has more to do."""
        self.evaluator.budget = budget
        if self._is_initialized:
            self.iterate(self.archive.front)
        else:
            self.initialize()
            self._is_initialized = True
        return True

    @abstractmethod
    def initialize(self) -> None:
        """Run the first step."""

    @abstractmethod
    def iterate(self, front: ArchiveFront) -> None:
        """Run one later step, given the archive's `front` at the start of that step."""

    def update_value_tolerance(self, start_value: float) -> None:
        self.evaluator.value_tolerance = self.context.compute_value_tolerance(start_value)


class _ImprovementRecorder:
    """Queues each controller that is one worker's best so far at its size."""

    def __init__(self, results: ResultQueue[ArchiveEntry]) -> None:
        self._results = results
        self._best_value_by_size: dict[int, float] = {}

    def record_graph(self, evaluated: EvaluatedGraph) -> None:
        best_value = self._best_value_by_size.get(evaluated.node_count, -math.inf)
        if math.isfinite(evaluated.start_value) and evaluated.start_value > best_value:
            self._best_value_by_size[evaluated.node_count] = evaluated.start_value
            reachable_fraction = float(np.count_nonzero(evaluated.occupancy) / evaluated.occupancy.size)
            entry = ArchiveEntry(evaluated.graph, evaluated.start_value, reachable_fraction)
            self._results.push(entry, evaluated.evaluator.budget)


def improve_controller(problem: Problem, table: RuleTable, rng: np.random.Generator) -> RuleTable:
    """Run policy iteration on `table` for `problem`, in this thread. `table` must have no missing rule."""
    context = SearchContext.from_problem(problem)
    evaluator = context.evaluator_class(context.model, ComputeBudget())
    evaluator.value_tolerance = context.compute_value_tolerance(0.0)
    search_rng, _ = _create_generators(np.random.SeedSequence(int(rng.integers(2**63))))
    initial = evaluator.evaluate(context.to_policy_graph(table))
    improved = run_policy_iteration(evaluator, initial, _MAX_STANDALONE_ITERATIONS, search_rng)
    return context.to_rule_table(improved.graph)


def _create_generators(seed: np.random.SeedSequence) -> tuple[np.random.Generator, Rng]:
    """Return one generator for NumPy code and one for kernels."""
    rng = np.random.default_rng(seed)
    return rng, Rng.create(state=rng.integers(2**63))

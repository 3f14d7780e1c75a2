"""The solver interface. A solver computes a controller from a model, without acting in the environment."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from clew.algorithm_config import AlgorithmConfig, Extras
from clew.core.controller import Controller
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.tree import Tree
from clew.jit.random import Rng


class SolveOptions(NamedTuple):
    """The inputs to one call of a solver, other than the problem.

    Attributes:
        seconds: The wall-clock timeout, or None for no limit.
        progress_callback: Receives the completed fraction, and returns False to stop the solver.
        initial_controller: A warm start. The solver must not return a worse controller.
        initial_trees: The decision trees of which that is the expansion, if it has any.
    """

    rng: Rng
    seconds: float | None = None
    progress_callback: Callable[[float], bool] = lambda fraction: True
    initial_controller: RuleTable | None = None
    initial_trees: Sequence[Tree] = ()


class Solved(NamedTuple):
    """The result of `Solver.solve`.

    Attributes:
        table: The controller.
        extras: Other outputs. Each item becomes an attribute and a JSON key of the user's result.
        stopped: Whether Ctrl-C or the progress callback interrupted the solver.
        seconds: The running time excluding compilation. If None, the whole call is timed.
        trees: The controller as decision trees, if it has that form. `table` is then their expansion.
    """

    table: RuleTable
    extras: Extras = {}  # noqa: RUF012
    stopped: bool = False
    seconds: float | None = None
    trees: Controller | None = None


class Solver(AlgorithmConfig, frozen=True):
    """The base class of solvers. A subclass declares its parameters as fields, and implements `solve`."""

    side_information: ClassVar[tuple[str, ...]] = ("model",)
    advice: ClassVar[str] = "Try more --seconds, more --nodes or a higher --max-steps."

    def solve(self, problem: Problem, options: SolveOptions) -> Solved:
        raise NotImplementedError

"""`clew.learn`: train or plan, and score the controller."""

import logging
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any, Protocol

from clew.algorithm_config import AlgorithmConfig
from clew.api.solution import Solution, TaskSolution
from clew.api.solution_builder import SolutionBuilder
from clew.core.controller import ControllerLike, resolve_controller
from clew.errors import InputError, Interrupted
from clew.interrupts import (
    attach_partial_result,
    defer_interrupts,
    get_partial_result,
    interrupt_on_termination,
    merge_errors,
)
from clew.io.load import WorldLike, load_world
from clew.planning.base import Solver
from clew.registry import (
    configure_learner,
    find_learners_with_parameter,
    get_learner_name,
    load_learner_class,
)
from clew.settings import NonNegativeInt, convert_value
from clew.training.auto import choose_learner
from clew.training.backends.base import ScoringCallback, ignore_progress
from clew.training.result import TrainingResult
from clew.training.train import ProgressCallback, TrainingBudget, train
lazy from clew.agents.base import ModelLearner

logger = logging.getLogger(__name__)


class SolutionWriter(Protocol):
    def save_checkpoint(self, solution: Solution) -> None:
        """Write the unscored controller of `solution`, in case the process is killed."""

    def save(self, solution: Solution) -> Solution:
        """Write `solution`, and return it with the paths of its files."""


def learn(
    world: WorldLike,
    learner: str | AlgorithmConfig = "auto",
    *,
    episodes: int | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    nodes: int | None = None,
    max_rules: int | None = None,
    worst: bool = False,
    start_from: ControllerLike | None = None,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
    drop_unused: bool = False,
    watch: ProgressCallback | None = None,
    scoring_callback: ScoringCallback = ignore_progress,
    draw_pictures: bool = False,
    require_model: bool = False,
    writer: SolutionWriter | None = None,
    **options: Any,
) -> Solution:
    """Learn and score a controller for each of a world's tasks. No file is written.

    After Ctrl-C, SIGTERM or SIGHUP, it raises `Interrupted`, whose `result` is the `Solution` so far. Any
    other exception that ends the run has that `Solution`, if there is one, as its `partial_result`.

    Args:
        learner: A name, `module:Class`, or an instance of a `Learner` or a `Solver`.
        episodes: The number of episodes for each task. Default: the learner's own schedule.
        budget: The total number of actions.
        seconds: A limit on the learning time.
        nodes: The maximum number of nodes, for `plan` and `scout`.
        max_rules: The maximum number of rules, for `plan`, and for `scout` on a log.
        worst: With several worlds, whether `plan` optimizes the worst of them instead of their mean.
        start_from: A controller, or its file, from which `plan` or `scout` starts. The result is no worse.
        parameters: The learner's parameters, as with `--set`.
        drop_unused: Whether to keep only the rules that are reachable in this world.
        watch: Called with the fraction done and the steps taken. It returns false to stop the run.
        scoring_callback: Called with the fraction done, if scoring is slow.
        draw_pictures: Whether to add the pictures and the replay that `solve` writes.
        require_model: Whether to reject a learner that learns no model.
        writer: Writes the checkpoints and the solution, even an incomplete one.
        options: World options.
    """
    limits = TrainingBudget.parse({"episodes": episodes, "budget": budget, "seconds": seconds}, "option")
    seed = convert_value("seed", seed, NonNegativeInt)
    parameters = dict(parameters or {})
    if nodes is not None:
        parameters["nodes"] = nodes
    if max_rules is not None:
        parameters["max_rules"] = max_rules
    if worst:
        parameters["worst"] = True
    loaded_world = load_world(world, **options)
    logger.info("Loaded %s, with %d task(s)", loaded_world.name, len(loaded_world.tasks))

    reason = None
    if learner == "auto":
        learner, reason, default_parameters, default_budget = choose_learner(loaded_world)
        logger.info("Chose %s, because %s", learner, reason)
        parameters = default_parameters | parameters
        if not (episodes or budget):
            limits = TrainingBudget(budget=default_budget, seconds=limits.seconds)
    name, algorithm = _configure_algorithm(learner, parameters)
    logger.debug("Parameters: %r", algorithm)
    loaded_world.validate_solvable()
    if start_from is not None and not isinstance(algorithm, Solver | ModelLearner):
        raise InputError(f"--from is for plan, scout and your own solvers, not for {name}.")
    if require_model and not isinstance(algorithm, ModelLearner):
        raise InputError(f"--model-out is for scout; {name} learns no model. See `clew inspect --pomdp-out`.")

    builder = SolutionBuilder(loaded_world, name, drop_unused, draw_pictures, scoring_callback)

    def save_checkpoint(result: TrainingResult) -> None:
        assert writer is not None
        writer.save_checkpoint(Solution(name, seed, loaded_world, [_complete_entry(result, builder)], True))

    results = train(
        loaded_world,
        algorithm,
        limits,
        seed,
        progress_callback=watch,
        track_visits=draw_pictures,
        initial_controller=None if start_from is None else resolve_controller(start_from),
        checkpoint_callback=save_checkpoint if writer else None,
    )
    with interrupt_on_termination():
        entries, error = _collect_results(results, builder)
        with defer_interrupts() as deferred_signals:
            tasks = [_complete_entry(entry, builder) for entry in entries]
            solution = Solution(name, seed, loaded_world, tasks, stopped=error is not None, reason=reason)
            try:
                solution = writer.save(solution) if writer else solution
            except Exception as save_error:
                solution = get_partial_result(save_error) or solution
                error = merge_errors(error, save_error)
        if error is None and not deferred_signals:
            return solution
        if error is None or isinstance(error, KeyboardInterrupt):
            notes = getattr(error, "__notes__", [])
            error = Interrupted(solution)
            error.__notes__ = notes
        else:
            attach_partial_result(error, solution)
        if solution.tasks[-1].path:
            error.add_note(f"The best controller so far is in {solution.tasks[-1].path}")
        raise error


def _configure_algorithm(
    learner: str | AlgorithmConfig, parameters: Mapping[str, Any]
) -> tuple[str, AlgorithmConfig]:
    """Return the learner's name and its validated configuration."""
    if isinstance(learner, AlgorithmConfig):
        if parameters:
            raise InputError("Give parameters with a learner's name, or set them in the Learner itself.")
        name = get_learner_name(learner)
        return name, learner.validate(name)
    if not isinstance(learner, str):
        raise InputError(f"A learner is a name, or an instance of a clew.Learner, not {learner!r}.")
    for limit in ("nodes", "max_rules"):
        if limit in parameters and limit not in load_learner_class(learner).__struct_fields__:
            names = " and ".join(sorted(find_learners_with_parameter(limit)))
            raise InputError(f"--{limit.replace('_', '-')} is for {names}, not for {learner}.")
    return learner, configure_learner(learner, parameters)


def _collect_results(
    results: Generator[TrainingResult], builder: SolutionBuilder
) -> tuple[list[TrainingResult | TaskSolution], BaseException | None]:
    """Return the most complete form of each task's result, and the exception that ended the run, if any.

    The exception is raised instead if there is no result.
    """
    entries: list[TrainingResult | TaskSolution] = []
    error: BaseException | None = None
    try:
        for task_number, result in enumerate(results, 1):
            entries.append(result)
            if result.is_stopped:
                error = KeyboardInterrupt() if result.error is None else result.error
            # After an error, a stepped environment may hang or give meaningless rewards.
            if result.error is None or result.task.has_model:
                for solution in builder.build_in_stages(result, task_number):
                    entries[-1] = solution
    except BaseException as raised_error:
        if not entries:
            raise
        error = merge_errors(error, raised_error)
        try:
            results.throw(error)  # This closes the environment, if scoring raised.
        except BaseException as close_error:
            error = merge_errors(error, close_error)
    return entries, error


def _complete_entry(entry: TrainingResult | TaskSolution, builder: SolutionBuilder) -> TaskSolution:
    if isinstance(entry, TaskSolution):
        return entry
    return builder.build_unscored(replace(entry, build_history=entry.build_raw_history))

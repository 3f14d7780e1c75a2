"""Run one learner or solver on each of a world's tasks, in order."""

import logging
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from clew.algorithm_config import AlgorithmConfig
from clew.core.controller import Controller
from clew.envs.world import World
from clew.errors import make_unknown_name_error
from clew.jit.random import Rng, spawn_rngs
from clew.planning.base import Solver
from clew.registry import get_learner_name
from clew.settings import PositiveFloat, PositiveInt, Settings
from clew.simulation.metrics import DEFAULT_PERIOD_COUNT
from clew.training.backends.base import Backend
from clew.training.backends.factory import create_backend
from clew.training.constraints import ConstrainedWorld, apply_hard_constraints
from clew.training.request import TrainingOutput, TrainingRequest
from clew.training.result import TrainingResult
lazy from clew.agents.base import Brief, Learner
lazy from clew.asp.binding import build_symbolic_model, uses_believed_map

logger = logging.getLogger(__name__)


class TrainingBudget(Settings, frozen=True):
    episodes: Annotated[
        PositiveInt | None, "Episodes for each task. Default: the learner's own schedule."
    ] = None
    budget: Annotated[PositiveInt | None, "Actions in all, shared equally between the tasks."] = None
    seconds: Annotated[
        PositiveFloat | None, "Stop after this much learning, shared equally between the tasks."
    ] = None


type ProgressCallback = Callable[[float, int], bool]
"""Called with the fraction of the run that is done, and the steps taken. Returns false to stop the run."""


def train(
    world: World,
    algorithm: AlgorithmConfig,
    budget: TrainingBudget,
    seed: int,
    progress_callback: ProgressCallback | None = None,
    period_count: int = DEFAULT_PERIOD_COUNT,
    track_visits: bool = False,
    initial_controller: Controller | None = None,
    checkpoint_callback: Callable[[TrainingResult], None] | None = None,
) -> Generator[TrainingResult]:
    """Yield the result of each task. Its environment stays open for scoring until the iterator advances.

    If an exception ends training, the result so far is yielded, and then the exception is raised.

    Args:
        algorithm: A `Learner` or a `Solver`.
        period_count: The resolution of the learning curves.
        track_visits: Whether to record the states in which the agent acts.
        initial_controller: A controller from which a solver or a `BatchLearner` starts.
        checkpoint_callback: Called from time to time with the result so far, in a stepped environment.
    """
    world, forbidden = _constrain_world(world, algorithm)
    agent_rng, environment_rng = spawn_rngs(seed, 2)
    task_count = len(world.tasks)
    previous_agent = None
    previous_step_count = 0

    def report_progress(task_index: int, task_fraction: float, task_step_count: int) -> bool:
        fraction = (task_index + min(task_fraction, 1.0)) / task_count
        return progress_callback is None or progress_callback(fraction, previous_step_count + task_step_count)

    def save_checkpoint(backend: Backend, output: TrainingOutput) -> None:
        assert checkpoint_callback is not None
        checkpoint_callback(TrainingResult(**vars(output), backend=backend, forbidden=forbidden))

    for task_index, task in enumerate(world.tasks):
        request = TrainingRequest(
            agent_rng=agent_rng,
            environment_rng=environment_rng,
            build_brief=partial(build_brief, world, task_index, rng=agent_rng),
            side_information=list_side_information(world, algorithm),
            max_episodes=budget.episodes,
            # Adding the index distributes the remainder, so that the parts sum to the budget.
            max_total_steps=budget.budget and (budget.budget + task_index) // task_count,
            max_seconds=budget.seconds and budget.seconds / task_count,
            progress_callback=partial(report_progress, task_index),
            initial_controller=initial_controller,
            previous_agent=previous_agent,
            period_count=period_count,
            track_visits=track_visits,
        )
        run_name = f"{get_learner_name(algorithm)} on {world.title}, task {task_index + 1}, seed {seed}"
        logger.info("Starting %s", run_name)
        with task.open() as opened_task:
            backend = create_backend(opened_task, seed)
            if checkpoint_callback:
                request = replace(request, checkpoint_callback=partial(save_checkpoint, backend))
            output = _run_algorithm(backend, algorithm, request)
            logger.info("Finished %s: %d steps in %.2f s", run_name, output.step_count, output.seconds)
            if output.task is not opened_task:  # The task changed during training.
                backend = create_backend(output.task, seed)
            yield TrainingResult(**vars(output), backend=backend, forbidden=forbidden)
        if output.error is not None:
            raise output.error
        if output.is_stopped:
            return
        previous_agent = output.agent
        previous_step_count += output.step_count


def validate_training_inputs(world: World, algorithm: AlgorithmConfig) -> None:
    """Raise the InputError that every run of `train` would raise, if any."""
    world, _ = _constrain_world(world, algorithm)
    if world.prior_knowledge.rules is not None:
        list(world.tasks)  # Accessing a task checks it against the hard constraints.
    if not isinstance(algorithm, Learner):
        world.tasks[0].problem  # noqa: B018 (it raises InputError if there is no model)
        return
    # Only the rules make a brief differ between tasks.
    checked_task_count = len(world.tasks) if "rules" in algorithm.side_information else 1
    for task_index in range(checked_task_count):
        agent_rng, environment_rng = spawn_rngs(0, 2)
        request = TrainingRequest(
            agent_rng=agent_rng,
            environment_rng=environment_rng,
            build_brief=partial(build_brief, world, task_index, rng=agent_rng),
        )
        with world.tasks[task_index].open() as task:
            create_backend(task).validate_learner(algorithm, request)


def list_side_information(world: World, algorithm: AlgorithmConfig) -> tuple[str, ...]:
    """Return what `algorithm` gets in `world` besides experience, as results report it in `told`."""
    valid_kinds = ["allowed", "rules", "model"] if isinstance(algorithm, Solver) else ["allowed", "rules"]
    kinds = algorithm.side_information
    for kind in kinds:
        if kind not in valid_kinds:
            raise make_unknown_name_error("side information for this learner:", kind, valid_kinds)
    is_given = {
        "allowed": "allowed" in kinds and not np.array_equal(world.spaces.allowed, world.spaces.action_mask),
        "rules": "rules" in kinds and world.prior_knowledge.rules is not None,
        "map": "rules" in kinds and uses_believed_map(world),
        "model": "model" in kinds,
    }
    return tuple(name for name in is_given if is_given[name])


def build_brief(world: World, task_index: int, learner: Learner, rng: Rng) -> Brief:
    """Return all that `learner` is told about a task. Arrays are copied, as kernels trust the originals."""
    spaces = world.spaces
    objective = world.tasks[task_index].objective
    gets_allowed = "allowed" in list_side_information(world, learner)
    gets_rules = "rules" in learner.side_information
    return Brief(
        spaces=replace(
            spaces,
            allowed=spaces.allowed.copy() if gets_allowed else spaces.action_mask,
            available=None if spaces.available is None else spaces.action_mask,
        ),
        max_steps=learner.get_step_limit(world.max_episode_steps),
        discount=objective.discount,
        rng=rng,
        goal_reward=objective.goal_reward,
        rules=build_symbolic_model(world, task_index) if gets_rules else None,
    )


def _constrain_world(world: World, algorithm: AlgorithmConfig) -> ConstrainedWorld:
    """A learner that reads the rules reports a missing path itself, so only the others require one."""
    return apply_hard_constraints(world, require_path="rules" not in algorithm.side_information)


def _run_algorithm(backend: Backend, algorithm: AlgorithmConfig, request: TrainingRequest) -> TrainingOutput:
    if isinstance(algorithm, Solver):
        return backend.solve(algorithm, request)
    assert isinstance(algorithm, Learner)
    return backend.train(algorithm, request)

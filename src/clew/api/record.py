"""`clew record`: play episodes in a world, and write their steps as a log."""

import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

import numpy as np
from msgspec import Meta

from clew.api.controller_world import load_controller_world
from clew.api.results import serialize_fields
from clew.core.controller import Controller, ControllerLike, resolve_controller
from clew.core.environment import InspectableEnvironment
from clew.core.spaces import ABANDON, Ending, Spaces
from clew.envs.world import Task
from clew.errors import InputError
from clew.files import (
    PARTIAL_PREFIX,
    PathLike,
    create_numbered_directory,
    validate_no_overwrite,
    validate_writable,
    write_output,
)
from clew.interrupts import attach_partial_result, defer_interrupts, interrupt_on_termination
from clew.io.load import WorldLike, load_world
from clew.io.logs import serialize_log
from clew.settings import Fraction, NonNegativeInt, convert_value
from clew.simulation.rollout import TrajectoryRecorder, make_rule_lookup
from clew.training.backends.factory import create_backend

logger = logging.getLogger(__name__)

_StepCount: Final = Annotated[int, Meta(ge=1, le=10_000_000)]


@dataclass(frozen=True)
class Recording:
    path: Path
    steps: int
    episodes: int

    def to_dict(self) -> dict[str, Any]:
        return serialize_fields(self)


class _LogRow(NamedTuple):
    """The columns of a log, in the order that `serialize_log` takes them."""

    episode: int
    observation: str
    action: str
    reward: float
    next_observation: str
    terminated: bool
    truncated: bool
    success: bool
    action_probability: float


def record(
    world: WorldLike,
    *,
    steps: int,
    out: PathLike,
    controller: ControllerLike | None = None,
    noise: float = 0.0,
    seed: int = 0,
    force: bool = False,
    **options: Any,
) -> Recording:
    """Write a log of a world's last task.

    Args:
        steps: The number of steps to record.
        out: The log's file: `.csv` or `.parquet`.
        controller: It chooses the actions. Without one, and wherever it has no rule, they are random.
        noise: The probability of a random action instead of the controller's.
        force: Whether to replace `out` if it exists.
        options: World options.
    """
    steps = convert_value("steps", steps, _StepCount)
    noise = convert_value("noise", noise, Fraction)
    seed = convert_value("seed", seed, NonNegativeInt)
    path = Path(out)
    behavior = Controller([{}]) if controller is None else resolve_controller(controller)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: a log's name must end in .csv or .parquet.")
    validate_no_overwrite([path], force)
    validate_writable(path.parent)
    if controller is None:
        loaded_world = load_world(world, **options)
    else:
        loaded_world = load_controller_world(behavior, world, options)
    loaded_world.validate_solvable()
    behavior.validate_spaces(loaded_world.spaces)

    logger.info("Recording %d steps in %s", steps, loaded_world.name)
    rows: list[_LogRow] = []
    try:
        with interrupt_on_termination(), loaded_world.tasks[-1].open() as task:
            backend = create_backend(task)
            environment = backend.create_environment(seed)
            policy = _NoisyPolicy(behavior, environment, task.spaces, noise, seed)
            _record_rows(rows, policy, environment, task, steps)
            has_goal = backend.has_goal
    except BaseException as error:
        if rows:
            with defer_interrupts():
                partial_path = create_numbered_directory(path.parent, PARTIAL_PREFIX) / path.name
                write_output(partial_path, serialize_log(rows, backend.has_goal, path.suffix.lower()), force)
            attach_partial_result(error, Recording(partial_path, len(rows), rows[-1].episode + 1))
            error.add_note(f"The finished episodes are in {partial_path}")
        raise
    write_output(path, serialize_log(rows, has_goal, path.suffix.lower()), force)
    return Recording(path, steps=len(rows), episodes=rows[-1].episode + 1)


class _NoisyPolicy:
    """Takes a random legal action for a missing or illegal rule, and for a fraction `noise` of others."""

    def __init__(
        self,
        controller: Controller,
        environment: InspectableEnvironment,
        spaces: Spaces,
        noise: float,
        seed: int,
    ) -> None:
        self.action_probabilities: list[float] = []  # That of each action that was returned.
        self._look_up_controller_rule = make_rule_lookup(
            controller, environment.observation_names, spaces.actions
        )
        self._environment = environment
        self._spaces = spaces
        self._noise = noise
        self._rng = random.Random(seed)

    def look_up_rule(self, node: int, observation: int) -> tuple[int, int]:
        spaces = self._spaces
        rule_action, next_node = self._look_up_controller_rule(node, observation)
        mask = self._environment.action_mask if spaces.available is None else spaces.available[observation]
        legal_actions = range(len(spaces.actions)) if mask is None else np.flatnonzero(mask).tolist()
        has_rule = rule_action != ABANDON and rule_action in legal_actions
        is_random = not has_rule or self._rng.random() < self._noise
        action = self._rng.choice(legal_actions) if is_random else rule_action
        noise = self._noise if has_rule else 1.0
        self.action_probabilities.append(
            min(noise / len(legal_actions) + (1 - noise) * (action == rule_action), 1.0)
        )
        return action, next_node


def _record_rows(
    rows: list[_LogRow], policy: _NoisyPolicy, environment: InspectableEnvironment, task: Task, row_count: int
) -> None:
    """Append each finished episode to `rows`, until there are `row_count`."""
    observation_names = environment.observation_names
    action_names = task.spaces.actions
    episode = 0
    while len(rows) < row_count:
        recorder = TrajectoryRecorder(policy.look_up_rule, environment)
        policy.action_probabilities.clear()
        recorder.play(min(task.objective.max_steps, row_count - len(rows)))
        rows += (
            _LogRow(
                episode=episode,
                observation=observation_names[step.observation],
                action=action_names[step.action],
                reward=step.reward,
                next_observation=observation_names[step.next_observation],
                terminated=step.ending in (Ending.GOAL, Ending.TERMINATED),
                truncated=step.ending == Ending.TIMED_OUT,
                success=step.ending == Ending.GOAL,
                action_probability=probability,
            )
            for step, probability in zip(recorder.steps, policy.action_probabilities, strict=False)
        )
        episode += 1

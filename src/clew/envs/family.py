"""Combine worlds into a family: each episode samples one member, so one controller must solve them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from clew.core.features import FeatureTable
from clew.core.problem import build_union_problem
from clew.core.spaces import Spaces
from clew.envs.augmentation import sample_maze_variant
from clew.envs.options import WorldOptions
from clew.envs.world import Source, Task, World
from clew.errors import InputError, format_list


def validate_same_spaces(worlds: Sequence[World]) -> None:
    """Raise InputError unless each world has one task, and the actions and sensor of the first."""
    first = worlds[0]
    first_observations = set(first.spaces.observations)
    for world in worlds:
        if len(world.tasks) > 1:
            raise InputError(
                f"{world.name} has {len(world.tasks)} tasks, but a family's worlds have one each."
            )
        if world.spaces.actions != first.spaces.actions:
            raise InputError(
                f"{world.name} has the actions {format_list(world.spaces.actions, 12)}, "
                f"but {first.name} has {format_list(first.spaces.actions, 12)}."
            )
        # Only a grid names its sensor. Other worlds are taken to share one if any observation is common.
        has_disjoint_observations = (
            not world.grid_states
            and first_observations
            and first_observations.isdisjoint(world.spaces.observations)
        )
        if world.options.sensor != first.options.sensor or has_disjoint_observations:
            raise InputError(
                f"{world.name} and {first.name} have different sensors: "
                f"{_describe_sensor(world)}, and {_describe_sensor(first)}."
            )


def build_family(worlds: Sequence[World], options: WorldOptions) -> World:
    """Build a world with one task, whose model is the disjoint union of the models of `worlds`."""
    validate_same_spaces(worlds)
    _validate_same_objective(worlds)
    spaces = _merge_spaces([world.spaces for world in worlds])
    members = tuple(_build_member(world, spaces) for world in worlds)
    for member in members:
        if error := member.tasks[0].error:
            raise InputError(f"{member.name}: {error}")

    first = worlds[0]
    options = options.fill_defaults(WorldOptions(sensor=first.options.sensor, moves=first.options.moves))
    union = build_union_problem([member.tasks[0].problem for member in members])
    file_hashes = {
        f"{role} {number}": file_hash
        for number, world in enumerate(worlds, 1)
        for role, file_hash in world.source.inputs.items()
    }
    return World(
        name=f"{first.title} and {len(worlds) - 1:,} more",
        spaces=spaces,
        tasks=(Task(union, options.drop_belief_options(), members=members),),
        options=options,
        source=Source(inputs=file_hashes),
        action_labels=first.action_labels,
    )


def _describe_sensor(world: World) -> str:
    return world.options.sensor or format_list(world.spaces.observations, 3)


def _validate_same_objective(worlds: Sequence[World]) -> None:
    first = worlds[0]
    expected_signature = _get_objective_signature(first.tasks[0])
    for world in worlds:
        if not world.has_model:
            raise InputError(f"{world.name} has no known model, which each world of a family needs.")
        if _get_objective_signature(world.tasks[0]) != expected_signature:
            raise InputError(f"{world.name} and {first.name} differ in their discount, goal or property.")


def _get_objective_signature(task: Task) -> tuple[object, ...]:
    """Return the parts of the objective on which all members must agree. Step limits may differ in value."""
    objective = task.objective
    return (
        objective.step_limit is None,
        task.dynamics.spaces.has_goal,
        task.options.property,
        objective.discount,
        objective.goal_reward,
        objective.max_risk,
    )


def _merge_spaces(member_spaces: Sequence[Spaces]) -> Spaces:
    """Return the union of the observations, matched by name.

    Among the members that have an observation, an action is allowed if any of them allows it, and is
    available only if it is available in all of them.
    """
    observation_index: dict[str, int] = {}
    rows_by_member = [
        [observation_index.setdefault(name, len(observation_index)) for name in spaces.observations]
        for spaces in member_spaces
    ]
    shape = (len(observation_index), len(member_spaces[0].actions))
    allowed = np.zeros(shape, bool)
    available = np.ones(shape, bool)
    for spaces, rows in zip(member_spaces, rows_by_member, strict=True):
        allowed[rows] |= spaces.allowed
        available[rows] &= spaces.action_mask
    return replace(
        member_spaces[0],
        observations=list(observation_index),
        allowed=allowed,
        available=None if available.all() else available,
        features=_merge_features(member_spaces),
    )


def _merge_features(member_spaces: Sequence[Spaces]) -> FeatureTable | None:
    """Return the features of the union of the observations, or None if a member has no features."""
    record_by_name = {}
    for spaces in member_spaces:
        if spaces.features is None:
            return None
        for row, name in enumerate(spaces.observations):
            if name not in record_by_name:
                record_by_name[name] = spaces.features.get_record(row)
    return FeatureTable.from_records(list(record_by_name.values()))


def _build_member(world: World, family_spaces: Spaces) -> World:
    """Return `world` with its observations indexed as in `family_spaces`, and augmented if possible."""
    task = world.tasks[0]
    observations = world.spaces.observations
    model = replace(task.model, spaces=family_spaces)
    if list(observations) != family_spaces.observations[: len(observations)]:
        new_index = np.array([family_spaces.observation_index[name] for name in observations], np.uint32)
        model = replace(
            model,
            outcomes=model.outcomes._replace(observation=new_index[model.outcomes.observation]),
            initial=model.initial._replace(observation=new_index[model.initial.observation]),
        )
    problem = replace(task.problem, model=model)
    # The wall sensor does not observe the goal, so a variant can move it without changing any observation.
    if world.grid_states and world.options.sensor == "walls" and problem.objective.goal_reward:
        problem = replace(problem, sample_variant=partial(sample_maze_variant, problem, world.grid_states))
    return replace(world, spaces=family_spaces, tasks=(task._replace(dynamics=problem),))

"""Enforce the hard constraints of the user's rules on every learner, by making actions unavailable."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from clew.array_types import BoolArray
from clew.core.lazy import LazySequence
from clew.core.spaces import Spaces
from clew.envs.world import Task, World
from clew.errors import InputError
lazy from clew.asp.binding import compute_hard_constraints


class ConstrainedWorld(NamedTuple):
    world: World
    forbidden: BoolArray | None  # Shape (observation_count, action_count). None if nothing is forbidden.


@lru_cache(maxsize=4)
def apply_hard_constraints(world: World, require_path: bool) -> ConstrainedWorld:
    """Return `world` without the actions that violate a constraint.

    If `require_path` is true, accessing a task raises InputError if no path to its goal remains.
    """
    forbidden = None if world.prior_knowledge.rules is None else compute_hard_constraints(world)
    if forbidden is None or not forbidden.any():
        return ConstrainedWorld(world, None)
    spaces = _restrict_spaces(world.spaces, forbidden)

    def build_task(index: int) -> Task:
        task = _replace_spaces(world.tasks[index], spaces)
        model = task.model
        if require_path and spaces.has_goal and np.isinf(model.goal_distances[model.initial.state]).all():
            raise InputError(f"{world.options.rules}: no path to the goal keeps the hard constraints.")
        return task

    tasks = LazySequence(len(world.tasks), build_task, cache_size=4)
    return ConstrainedWorld(replace(world, spaces=spaces, tasks=tasks), forbidden)


def _restrict_spaces(spaces: Spaces, forbidden: BoolArray) -> Spaces:
    available = spaces.action_mask & ~forbidden
    # A model needs an action for every observation, even if all are forbidden. The controller gets no rule.
    has_no_available_action = ~available.any(axis=1, keepdims=True)
    available |= spaces.action_mask & has_no_available_action
    has_no_allowed_action = ~(spaces.allowed & available).any(axis=1, keepdims=True)
    return replace(spaces, allowed=spaces.allowed | has_no_allowed_action, available=available)


def _replace_spaces(task: Task, spaces: Spaces) -> Task:
    return task._replace(
        dynamics=replace(task.problem, model=replace(task.model, spaces=spaces)),
        changes=tuple((episode, _replace_spaces(phase, spaces)) for episode, phase in task.changes),
    )

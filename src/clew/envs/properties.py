"""Convert a labeled model to the problem of optimizing a reachability property."""

from dataclasses import replace
from typing import Final

import numpy as np

from clew.core.lazy import LazySequence
from clew.core.objective import ReachAvoid
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.envs.labeling import Labeling, build_default_labeling
from clew.envs.options import WorldOptions
from clew.envs.property_syntax import Property as Property
from clew.envs.world import Task, World
from clew.errors import InputError

_MAX_CACHED_TASKS: Final = 4


def apply_property(
    model: POMDP, specification: Property, labeling: Labeling, max_risk: float | None
) -> Problem:
    """Return the problem of optimizing `specification`, whose episodes end as soon as it is decided.

    An outcome that satisfies the goal formula counts as reaching it, even if it is also unsafe. If an
    initial state decides the property, every action there ends the episode, and earns no reward for R.

    Args:
        labeling: The labels and rewards of `model`.
        max_risk: The highest acceptable probability of failure, or None for no constraint.
    """
    specification.validate_direction(has_choices=bool((model.spaces.action_mask.sum(axis=1) > 1).any()))
    outcomes = model.outcomes
    reaches_goal, is_decided = labeling.evaluate_property(specification, outcomes.next_state, outcomes.ending)
    is_decided |= outcomes.ending != Ending.CONTINUES

    # No other state needs this, since entering a state that decides the property ends the episode.
    starts = model.initial.state
    is_goal_start, is_decided_start = labeling.evaluate_property(specification, starts)
    is_after_decision = np.zeros(outcomes.outcome_count, bool)
    if is_decided_start.any():
        source_states = outcomes.get_row_indexes() // model.actions
        is_after_decision = np.isin(source_states, starts[is_decided_start])
        reaches_goal[is_after_decision] = np.isin(source_states[is_after_decision], starts[is_goal_start])
        is_decided |= is_after_decision

    # Under Pmin, satisfying the path formula is the failure.
    is_avoidance = specification.is_minimized and not specification.has_rewards
    endings = (Ending.TERMINATED, Ending.GOAL) if is_avoidance else (Ending.GOAL, Ending.TERMINATED)
    if specification.has_rewards:
        reward = np.where(is_after_decision, 0.0, labeling.evaluate_reward(specification.reward))
    else:
        reward = reaches_goal.astype(float)
    outcomes = outcomes._replace(
        ending=np.select([reaches_goal, is_decided], endings, Ending.CONTINUES).astype(np.uint8),
        reward=0.0 - reward if specification.is_minimized else reward,  # Unary minus would produce −0.0.
    )
    objective = ReachAvoid(
        has_rewards=specification.has_rewards, is_minimized=specification.is_minimized, max_risk=max_risk
    )
    return Problem(
        POMDP(replace(model.spaces, has_goal=not is_avoidance), outcomes, model.initial), objective
    )


def apply_property_options(world: World, options: WorldOptions) -> World:
    """Apply `options.property` and `options.risk` to each task of a world that defines no labels."""
    if options.property is None and options.risk is None:
        return world
    specification = None if options.property is None else Property.parse(options.property)
    if specification and (options.max_steps or options.discount):
        raise InputError("A property is solved with no step limit and no discount. Pass one or the other.")
    overrides = WorldOptions(property=options.property, risk=options.risk)

    def build_task(task_index: int) -> Task:
        task = world.tasks[task_index]
        problem = task.problem
        if specification is None:
            problem = replace(problem, objective=replace(problem.objective, max_risk=options.risk))
            return task._replace(dynamics=problem, options=overrides.fill_defaults(task.options))
        state_names = world.file_tables.state_names if world.file_tables else ()
        labeling = task.labeling or build_default_labeling(problem, state_names)
        labeling = labeling._replace(specification=specification)
        # A .POMDP file is unscorable if its return is unbounded, but the property replaces that objective.
        return task._replace(
            dynamics=apply_property(problem.model, specification, labeling, options.risk),
            options=overrides.fill_defaults(task.options.drop_options(["max_steps", "discount"])),
            error=None if world.file_tables else task.error,
            is_scorable=task.is_scorable or world.file_tables is not None,
            labeling=labeling,
        )

    tasks = LazySequence(len(world.tasks), build_task, cache_size=_MAX_CACHED_TASKS)
    return replace(world, spaces=tasks[0].model.spaces, tasks=tasks)

"""Analyze a task without training: its size, shortest path, optimal return and need for memory."""

import logging
from dataclasses import dataclass, field

import numpy as np

from clew.array_types import FloatArray
from clew.core.features import FeatureTable
from clew.core.pomdp import POMDP
from clew.core.reachability import compute_reachability
from clew.envs.gridworld import determinize_task
from clew.envs.world import Task, World
from clew.planning.mdp import compute_optimal_return
from clew.planning.subagents import SubagentBound, count_required_subagents
from clew.reporting.names import describe_features

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskSummary:
    """The result of `clew inspect` for one task. The field names are its documented JSON keys."""

    states: int | None  # The number of reachable states.
    observations: int | None
    actions: int
    max_steps: int | None = None
    discount: float = 1.0
    solvable: bool | None = None  # Whether every start has a path to a goal within the step limit.
    problem: str | None = None  # Why it is not solvable.
    shortest_path: float | None = None  # In steps, averaged over the starts.
    shortest_cost: float | None = None
    optimal_return: float | None = None  # With the state fully observed.
    memoryless: bool | None = None  # Whether a memoryless policy solves it. None if that is undecided.
    fewest_subagents: int | None = None  # None unless it is proved.
    subagents_at_least: int | None = None
    # The aliased states, by their shared observation.
    look_alikes: dict[str, list[int]] = field(default_factory=dict, repr=False)
    starts_left_out: int = 0  # The cells that `--start any` skips because they cannot reach the goal.
    plans: int | None = None  # The number of plans that the ASP rules admit.
    features: dict[str, str] | None = None  # The values of each feature of an observation, if it has any.
    state_variables: dict[str, str] | None = None


def summarize_task(world: World, task: Task, timeout: float) -> TaskSummary:
    """Summarize `task`. The search for the minimum number of subagents stops after `timeout` seconds."""
    objective = task.objective
    if not task.has_model:
        spaces = task.dynamics.spaces
        return TaskSummary(
            states=None,
            observations=len(spaces.observations) or None,
            actions=len(spaces.actions),
            max_steps=objective.step_limit,
            discount=objective.discount,
            features=_describe_table(spaces.features),
        )

    model = task.model
    state_count, observation_count, _, _, aliased_states = compute_reachability(model)
    has_path = not task.error and bool(np.isfinite(model.goal_distances[model.initial.state]).all())
    is_solvable = has_path and bool(model.goal_distances[model.initial.state].max() <= objective.horizon)
    problem = task.error
    if has_path and not is_solvable:
        problem = (
            f"the limit of {objective.horizon:,} steps is under the shortest path, "
            f"which takes {model.max_start_distance:,.0f}."
        )
    path_costs = task.problem.path_costs if has_path else None

    bound = None
    if is_solvable and not aliased_states:
        bound = SubagentBound(is_memoryless=True, lower_bound=1, is_proved=True)
    elif is_solvable:
        logger.info("Searching for the minimum number of subagents, for up to %.3g s", timeout)
        bound = count_required_subagents(determinize_task(world, task).model, objective.max_steps, timeout)

    return TaskSummary(
        states=state_count,
        observations=observation_count,
        actions=model.actions,
        max_steps=objective.step_limit if task.is_scorable or world.grid_states else None,
        discount=objective.discount,
        solvable=is_solvable if model.spaces.has_goal else None,
        problem=problem,
        shortest_path=_average_over_starts(model, model.goal_distances) if has_path else None,
        shortest_cost=None if path_costs is None else _average_over_starts(model, path_costs),
        optimal_return=None if task.error else compute_optimal_return(task.problem),
        memoryless=bound.is_memoryless if bound else None,
        fewest_subagents=bound.lower_bound if bound and bound.is_proved else None,
        subagents_at_least=bound.lower_bound if bound else None,
        look_alikes=aliased_states,
        starts_left_out=len(task.excluded_starts),
        features=_describe_table(model.spaces.features),
        state_variables=_describe_table(world.state_variables),
    )


def _describe_table(table: FeatureTable | None) -> dict[str, str] | None:
    return None if table is None else describe_features(table)


def _average_over_starts(model: POMDP, state_values: FloatArray) -> float:
    """Return the expectation under the initial distribution, as an int if it is whole."""
    mean = round(float(model.initial.probability @ state_values[model.initial.state]), 10)
    return int(mean) if mean.is_integer() else mean

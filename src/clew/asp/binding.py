"""Map the states of the rules onto a world's starts, goals and observations, by name.

Results are cached, so that all the seeds of an experiment share one run of clingo.
"""

import threading
from functools import lru_cache
from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.asp.plans import NO_INDEX, SymbolicModel
from clew.asp.protocol import SolverRequest
from clew.asp.transition_graph import NamedPair, TransitionGraph, build_transition_graph
from clew.core.spaces import Ending
from clew.envs.grid.sensors import build_observation_model
from clew.envs.grid.states import parse_cell
from clew.envs.grid.transform import lookup_cells
from clew.envs.grid.turning import build_grid_states
from clew.envs.world import Task, World
from clew.errors import InputError, format_list
lazy from clew.asp.writer import generate_map_rules

_USER_RULES_TIMEOUT_SECONDS: Final = 20.0
_MAP_RULES_TIMEOUT_SECONDS: Final = 120.0
_cache_lock = threading.Lock()  # Concurrent seeds wait for the first one to fill the caches.


def get_rules_text(world: World) -> tuple[str, str]:
    """Return the user's rules, or else rules generated from the believed map, and their name for messages."""
    prior_knowledge = world.prior_knowledge
    if prior_knowledge.rules is not None:
        return prior_knowledge.rules, str(world.options.rules)
    if prior_knowledge.map is not None:
        text = generate_map_rules(prior_knowledge.map, world.options)
        return text, f"the rules for {world.options.believe or world.name}"
    if world.tasks[0].members:
        raise InputError("Rules describe one world, so a guided learner cannot take a family.")
    raise InputError(f"{world.name} is not a maze or a map, so clew cannot write its rules. Pass --rules.")


def build_symbolic_model(world: World, task_index: int) -> SymbolicModel:
    """Return the model of `world.tasks[task_index]` that the world's rules define."""
    with _cache_lock:
        return _bind_task(world, task_index)


def uses_believed_map(world: World) -> bool:
    """Return whether the symbolic model depends on the map: for its rules, sensor readings or inflation."""
    grid = world.prior_knowledge.map
    if world.prior_knowledge.rules is None:
        return True
    return grid is not None and (grid.frame is not None or _predicts_sensor_readings(world))


def compute_hard_constraints(world: World) -> BoolArray:
    """Return a mask of shape (observation_count, action_count), True where any task prohibits the action."""
    with _cache_lock:
        pairs = [pair for task in world.tasks for pair in solve_rules(world, task).prohibited_pairs]
        return _build_constraint_mask(world, pairs)


def solve_rules(world: World, task: Task) -> TransitionGraph:
    """Return the transitions and the hard constraints that the rules of `world` define for `task`."""
    text, source = get_rules_text(world)
    has_user_rules = world.prior_knowledge.rules is not None
    start_cells: tuple[tuple[int, int], ...] = ()
    if has_user_rules and world.grid_states:  # Generated rules are time-free, and need no start.
        start_cells = tuple(world.grid_states.get_cell(state) for state in task.model.initial.state)
    default_timeout = _USER_RULES_TIMEOUT_SECONDS if has_user_rules else _MAP_RULES_TIMEOUT_SECONDS
    request = SolverRequest(text, source, world.spaces.actions, start_cells)
    return build_transition_graph(request, world.options.rules_seconds or default_timeout)


@lru_cache(maxsize=16)
def _bind_task(world: World, task_index: int) -> SymbolicModel:
    task = world.tasks[task_index]
    graph = solve_rules(world, task)
    state_names = graph.state_names

    start_names = _get_start_names(world, task)
    is_start = np.array([name in start_names for name in state_names], bool)
    if start_names and not is_start.any() and world.prior_knowledge.rules is not None:
        raise InputError(
            f"{graph.source}: no state of the rules matches the start, {min(start_names)!r}. "
            f"The states of the rules are {format_list(map(repr, state_names), 3) or 'none'}."
        )
    is_goal = _match_goals(world, task, state_names)
    return SymbolicModel(
        state_names=state_names,
        next_state=np.where(is_goal[:, None], NO_INDEX, graph.next_state),
        next_state_with_goals=graph.next_state,
        hard_constraints=_build_constraint_mask(world, graph.prohibited_pairs),
        observation=_match_observations(world, task, state_names),
        starts=np.flatnonzero(is_start & ~is_goal),
        goals=is_goal,
        source=graph.source,
        inflation_costs=_lookup_inflation_costs(world, state_names),
    )


def _build_constraint_mask(world: World, prohibited_pairs: list[NamedPair]) -> BoolArray:
    """Convert `prohibited_pairs` to a mask over observations, which must identify the state."""
    mask = np.zeros(world.spaces.allowed.shape, bool)
    if not prohibited_pairs:
        return mask
    observation_index = world.spaces.observation_index
    source = world.options.rules
    if not world.has_model:
        raise InputError(f"{source}: a hard constraint needs a world whose model is known.")
    requirement = f"{source}: a controller can keep a hard constraint only if it observes the state"
    if world.grid_states:
        if world.options.sensor != "position":
            raise InputError(f"{requirement}. Pass --sensor position.")
    elif not any(name in observation_index for name, _ in prohibited_pairs):
        raise InputError(f"{requirement}, but no observation is {prohibited_pairs[0][0]!r}.")

    for name, action in prohibited_pairs:
        if name in observation_index:
            mask[observation_index[name], action] = True
    return mask


def _get_start_names(world: World, task: Task) -> set[str]:
    initial = task.model.initial
    if world.grid_states:
        return {world.grid_states.get_name(state) for state in initial.state}
    return {world.spaces.observations[observation] for observation in initial.observation}


def _match_goals(world: World, task: Task, state_names: list[str]) -> BoolArray:
    """Return whether each state is a goal: by its cell on a grid, and otherwise by its observation."""
    if world.grid_states:
        goal_cells = set(task.goals)
        return np.array([parse_cell(name) in goal_cells for name in state_names], bool)
    outcomes = task.model.outcomes
    goal_observations = np.unique(outcomes.observation[outcomes.ending == Ending.GOAL])
    goal_names = {world.spaces.observations[observation] for observation in goal_observations}
    return np.array([name in goal_names for name in state_names], bool)


def _match_observations(world: World, task: Task, state_names: list[str]) -> IntArray:
    """Return the index of each state's observation, or NONE if the world has no such observation."""
    observation_names = state_names
    if _predicts_sensor_readings(world):
        readings = _predict_sensor_readings(world, task)
        observation_names = [readings.get(name, "") for name in state_names]
    observation_index = world.spaces.observation_index
    return np.array([observation_index.get(name, NO_INDEX) for name in observation_names], np.int64)


def _predicts_sensor_readings(world: World) -> bool:
    return bool(world.grid_states and world.prior_knowledge.map and world.options.sensor != "position")


def _predict_sensor_readings(world: World, task: Task) -> dict[str, str]:
    """Map each state's name to the name of its observation according to the believed map."""
    assert world.prior_knowledge.map is not None
    states = build_grid_states(world.prior_knowledge.map, world.options)
    sensor = world.options.sensor or "walls"
    observation_model = build_observation_model(sensor, states, world.spaces.actions, [task.goals])
    return {
        states.get_name(state): observation_model.spaces.observations[observation]
        for state, observation in enumerate(observation_model.get_observations(0))
    }


def _lookup_inflation_costs(world: World, state_names: list[str]) -> FloatArray | None:
    """Return the inflation cost of each state's cell, or None unless the believed map is metric."""
    grid = world.prior_knowledge.map
    if grid is None or grid.frame is None:
        return None
    x, y = np.array([parse_cell(name) or (-1, -1) for name in state_names], int).reshape(-1, 2).T
    return lookup_cells(grid.compute_inflation_costs(), x, y, 0.0)

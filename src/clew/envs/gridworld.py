"""Build a world from a grid and its options: one goal-reaching POMDP for each goal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import msgspec
import numpy as np

from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.array_types import BoolArray, FloatArray, IndexArray
from clew.core.lazy import LazySequence
from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.core.transitions import (
    InitialDistribution,
    TransitionTable,
    make_goal_endings,
    validate_outcome_count,
)
from clew.envs.grid.layout import MOVES, Cell, Grid
from clew.envs.grid.noise import BitFlipDistribution, add_slip
from clew.envs.grid.sensors import build_observation_model
from clew.envs.grid.states import GridStates, GridTransitions, build_grid_transitions
from clew.envs.grid.step_limit import compute_default_step_limit
from clew.envs.grid.turning import (
    HEADING_COUNT,
    TURN_ACTIONS,
    OrientedGridStates,
    build_grid_states,
    build_turning_transitions,
)
from clew.envs.options import WorldOptions
from clew.envs.world import PriorKnowledge, Task, World
from clew.errors import InputError, format_list

GOAL_REWARD: Final = 100.0
_MAX_CACHED_TASKS: Final = 16
_MAX_CACHED_OUTCOMES: Final = 50_000_000  # Summed over the cached tasks.


def build_grid_world(
    name: str, grid: Grid, options: WorldOptions, start_goal_pairs: Sequence[tuple[Cell, Cell]] = ()
) -> World:
    """Build a world whose tasks are constructed on first use.

    Args:
        grid: The map, before `options.block` is applied. Guided learners receive it as prior knowledge.
        start_goal_pairs: One for each task, as in a .scen file. By default there is a task for each of
            `options.goal`, or else one task with the grid's own goals.
    """
    options = options.fill_defaults(WorldOptions(sensor="position" if grid.doors else "walls", moves=4))
    if options.heading and options.moves != "turns":
        raise InputError("--heading needs --moves turns.")
    if options.misread and options.sensor != "walls":
        raise InputError(f"--misread needs --sensor walls, but the sensor here is {options.sensor}.")
    builder = _GridTaskBuilder(name, grid.add_obstacles(options.block), options, start_goal_pairs)
    cache_size = max(1, min(_MAX_CACHED_TASKS, _MAX_CACHED_OUTCOMES // len(builder.transitions.next_state)))
    return World(
        name=name,
        spaces=builder.spaces,
        tasks=LazySequence(len(builder.goals_by_task), builder.build_task, cache_size=cache_size),
        options=options,
        grid_states=builder.states,
        prior_knowledge=PriorKnowledge(grid),
    )


def determinize_task(world: World, task: Task) -> Task:
    """Return a grid task without slip or misreads, in which every door that can open always does.

    A task that is not on a grid is returned unchanged.
    """
    if world.grid_states is None or task.model.is_deterministic:
        return task
    doors = {door: float(probability > 0) for door, probability in task.options.door.items()}
    options = msgspec.structs.replace(task.options, slip=None, misread=None, door=doors)
    return build_grid_world(world.name, world.grid_states.grid, options).tasks[0]


class _GridTaskBuilder:
    """Holds the states, transitions and sensor, which are independent of the goal and shared by all tasks."""

    def __init__(
        self, name: str, grid: Grid, options: WorldOptions, start_goal_pairs: Sequence[tuple[Cell, Cell]]
    ) -> None:
        _validate_door_numbers(name, grid, options)
        self._options = options
        self._start_goal_pairs = start_goal_pairs
        actions = _list_actions(grid, options)
        self._action_count = len(actions)
        sensor_bit_count = 3 if options.moves == "turns" else 4
        self._bit_flips = BitFlipDistribution.from_error_rate(options.misread or 0.0, sensor_bit_count)
        validate_outcome_count(name, self._estimate_outcome_count(grid))

        self.states = build_grid_states(grid, options)
        keep_out = grid.make_mask(()) if grid.keep_out is None else grid.keep_out
        self._is_keep_out = keep_out[self.states.y, self.states.x]
        self.goals_by_task = _list_goals_by_task(grid, [goal for _, goal in start_goal_pairs] or options.goal)
        self._has_start = bool(start_goal_pairs or options.start or grid.starts)
        self._locate_explicit_starts(options)  # Reject an invalid start before any task is built.

        self._sensor = build_observation_model(
            options.sensor or "walls", self.states, actions, self.goals_by_task
        )
        self.spaces = self._sensor.spaces
        if options.misread:  # An observed wall may not exist, so a move toward it can be useful.
            self.spaces = replace(self.spaces, allowed=self.spaces.action_mask)

        slip_free = _build_slip_free_transitions(self.states, options)
        with_slip = add_slip(slip_free, self._action_count, options.slip) if options.slip else slip_free
        self.transitions = self._bit_flips.split_outcomes(with_slip)
        self._predecessors = self._build_predecessor_index(self.transitions)
        # The default step limit needs this table only to count the retries at unreliable doors.
        has_unreliable_door = any(0 < probability < 1 for probability in options.door.values())
        self._slip_free_transitions = slip_free if has_unreliable_door else None

    def build_task(self, task_index: int) -> Task:
        goals = self.goals_by_task[task_index]
        is_goal = self.states.grid.make_mask(goals)[self.states.y, self.states.x]
        observations = self._sensor.get_observations(task_index)
        outcomes = self._build_outcomes(is_goal, observations)

        # The starts can depend on the distances to the goal, so the model is first built without any.
        no_starts = InitialDistribution(np.zeros(0), np.zeros(0, np.uint32), np.zeros(0, np.uint32))
        model = POMDP(self.spaces, outcomes, no_starts, self._predecessors)
        distances = model.goal_distances
        options = self._make_task_options(task_index)
        starts = self._locate_explicit_starts(options)
        if self._options.start == "any" or not len(starts):
            starts = self._list_nonterminal_spawn_states(is_goal, self._options.heading)
            if goals:
                starts = starts[np.isfinite(distances[starts])]
        model = model.replace_initial(self._build_initial_distribution(starts, observations))
        excluded_starts = []
        if self._options.start == "any" and goals:
            candidates = self._list_nonterminal_spawn_states(is_goal, heading=None)  # One for each cell.
            excluded_starts = candidates[np.isinf(distances[candidates])].tolist()

        can_fail = bool((outcomes.ending == Ending.TERMINATED).any())
        objective = Objective(
            step_limit=self._options.max_steps or self._compute_step_limit(starts, distances, is_goal),
            discount=self._options.discount or 1.0,
            goal_reward=GOAL_REWARD,
            failure_step_reward=model.min_reward * can_fail,
        )
        compute_inflation_costs = self.states.compute_inflation_costs if self.states.grid.frame else None
        return Task(
            dynamics=Problem(model, objective, compute_inflation_costs),
            options=options,
            goals=goals,
            error=self._explain_unsolvable(starts, goals, is_goal, distances),
            has_start=self._has_start,
            is_scorable=bool(goals) and self._has_start and len(starts) > 0,
            excluded_starts=excluded_starts,
        )

    def _estimate_outcome_count(self, grid: Grid) -> int:
        """Estimate the model's size before allocating it. The few states with an open door are ignored."""
        key_layer_count = 2 if grid.keys else 1
        heading_count = HEADING_COUNT if self._options.moves == "turns" else 1
        state_count = int(grid.free.sum()) * key_layer_count * heading_count
        executed_action_count = self._action_count if self._options.slip else 1
        return state_count * self._action_count * executed_action_count * len(self._bit_flips.masks)

    def _build_predecessor_index(self, transitions: GridTransitions) -> PredecessorIndex:
        state_indptr = transitions.indptr[:: self._action_count]
        return PredecessorIndex.from_successors(state_indptr, transitions.next_state)

    def _build_outcomes(self, is_goal: BoolArray, state_observations: IndexArray) -> TransitionTable:
        """Add one task's observations, rewards and endings to the shared transitions."""
        transitions = self.transitions
        next_state = transitions.next_state
        reaches_goal = is_goal[next_state]
        reward = -transitions.cost
        reward[reaches_goal] += GOAL_REWARD
        ending = make_goal_endings(reaches_goal)
        if self._is_keep_out.any():
            ending[self._is_keep_out[next_state] & ~reaches_goal] = Ending.TERMINATED
        if self._options.crash:
            ending[transitions.is_collision & ~reaches_goal] = Ending.TERMINATED
        # With the position sensor, the two columns share one array to save memory.
        observation = next_state if self._options.sensor == "position" else state_observations[next_state]
        if self._options.misread:
            observation = self._bit_flips.apply_masks(observation)
        return TransitionTable(
            indptr=transitions.indptr,
            probability=transitions.probability,
            next_state=next_state,
            observation=observation,
            reward=reward,
            ending=ending,
        ).make_read_only()

    def _make_task_options(self, task_index: int) -> WorldOptions:
        """Return options that would build this task alone."""
        options = self._options.drop_belief_options()
        if self._start_goal_pairs:
            start, _ = self._start_goal_pairs[task_index]
            return msgspec.structs.replace(
                options, start=start, goal=self.goals_by_task[task_index], rows=None
            )
        return msgspec.structs.replace(options, goal=options.goal[task_index : task_index + 1])

    def _locate_explicit_starts(self, options: WorldOptions) -> IndexArray:
        """Return the states at `options.start`, or else at the grid's own starts. "any" gives none."""
        grid = self.states.grid
        points: Sequence[tuple[float, float]] = grid.starts
        if options.start is not None:
            points = () if isinstance(options.start, str) else (options.start,)
        cells = [grid.locate_free_cell(point, "start") for point in points]
        for x, y in cells:
            if (x, y) in grid.locks:
                raise InputError(f"The start {x},{y} is a locked door.")
        states = np.array([self.states.find_state(x, y) for x, y in cells], np.uint32)
        return self.states.apply_heading(states, options.heading)

    def _list_nonterminal_spawn_states(self, is_goal: BoolArray, heading: str | None) -> IndexArray:
        states = self.states.list_spawn_states(heading)
        return states[~(is_goal | self._is_keep_out)[states]]

    def _build_initial_distribution(
        self, starts: IndexArray, observations: IndexArray
    ) -> InitialDistribution:
        """The start is uniform over `starts`, and the first observation can be misread like any other."""
        masks, mask_probabilities = self._bit_flips
        return InitialDistribution(
            probability=mask_probabilities.repeat(len(starts)) / max(len(starts), 1),
            state=np.tile(starts, len(masks)),
            observation=(masks[:, None] ^ observations[starts]).ravel(),
        )

    def _compute_step_limit(self, starts: IndexArray, distances: FloatArray, is_goal: BoolArray) -> int:
        starts = starts[np.isfinite(distances[starts])]
        path_length = float(distances[starts].max(initial=0))
        length_with_retries = path_length
        if (transitions := self._slip_free_transitions) is not None:
            # An outcome of probability p takes 1 / p attempts on average.
            lengths = compute_shortest_distances(
                self._build_predecessor_index(transitions),
                terminal_costs=np.where(is_goal, 0, np.inf),
                edge_costs=1 / transitions.probability,
            )[starts]
            length_with_retries = max(path_length, float(lengths.max(where=np.isfinite(lengths), initial=0)))
        return compute_default_step_limit(
            path_length,
            length_with_retries,
            slip=self._options.slip or 0.0,
            state_action_count=len(self.states) * self._action_count,
        )

    def _explain_unsolvable(
        self, starts: IndexArray, goals: Sequence[Cell], is_goal: BoolArray, distances: FloatArray
    ) -> str | None:
        """Return the reason why the task cannot be solved, or None if it can."""
        if not goals:
            return "there is no goal. Pass --goal X,Y, or mark one with G in a text maze."
        if not self._has_start:
            return "there is no start. Pass --start X,Y or --start any, or mark one with S in a text maze."
        if not len(starts):
            return "there is no path from any cell to the goal."
        if is_goal[starts].any():
            return "the start is on the goal."
        disconnected_starts = starts[np.isinf(distances[starts])]
        if len(disconnected_starts):
            cell = self.states.get_cell(disconnected_starts[0])
            return f"there is no path from {self.states.grid.format_cell(*cell)} to the goal."
        return None


def _validate_door_numbers(name: str, grid: Grid, options: WorldOptions) -> None:
    door_numbers = set(grid.doors.values())
    for door in options.door:
        if door not in door_numbers:
            choices = format_list(sorted(door_numbers)) or "none"
            raise InputError(f"{name}: there is no door {door}. Its doors: {choices}.")


def _list_actions(grid: Grid, options: WorldOptions) -> tuple[str, ...]:
    moves = tuple(TURN_ACTIONS) if options.moves == "turns" else tuple(MOVES)[: options.count_directions()]
    return (*moves, "open") if grid.doors else moves


def _list_goals_by_task(grid: Grid, goal_points: Sequence[tuple[float, float]]) -> list[tuple[Cell, ...]]:
    """Each point is a separate task. With no points, one task has all of the grid's own free goals."""
    if goal_points:
        return [(grid.locate_free_cell(point, "goal"),) for point in goal_points]
    return [tuple((x, y) for x, y in grid.goals if grid.free[y, x])]


def _build_slip_free_transitions(states: GridStates, options: WorldOptions) -> GridTransitions:
    if isinstance(states, OrientedGridStates):
        return build_turning_transitions(states, options.door)
    return build_grid_transitions(
        states,
        move_count=options.count_directions(),
        can_cut_corners=options.corners is not False,
        diagonal_cost=options.diagonal_cost or 1.0,
        door_probabilities=options.door,
    )

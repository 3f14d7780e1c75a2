"""The navigation graph: the states that a robot plans over, and the intended result of each action."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import sum_by_index
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.asp.binding import build_symbolic_model, solve_rules
from clew.asp.plans import NO_INDEX
from clew.core.reachability import compute_reachability
from clew.core.spaces import Ending
from clew.envs.grid.layout import MOVES, Cell, Grid
from clew.envs.grid.states import GridStates, build_grid_transitions, parse_cell
from clew.envs.grid.transform import lookup_cells
from clew.envs.world import World
from clew.errors import InputError

type Edge = tuple[int, int]  # A state and an action.

# The cost of ending an episode outside the goal, as a multiple of the cheapest step.
_TERMINATION_PENALTY: Final = 10_000
# Without a model, the prior probability that an action other than a move, such as opening a door, fails.
_DEFAULT_FAILURE_PROBABILITY: Final = 0.4


class Position(NamedTuple):
    state: int  # NO_INDEX if the graph has no state there.
    cell: Cell | None  # None if the world is not a grid.


@dataclass(frozen=True, eq=False)
class NavGraph:
    """A deterministic graph with one edge for each state and action.

    Obstacles occupy cells, and several states can share a cell, for example with and without a key. Cells are
    indexed in row-major order. If there is no grid, each state is a cell of its own. Arrays over cells have
    one extra entry at the end, for states outside the grid, which the index NO_INDEX also selects.
    """

    actions: tuple[str, ...]
    successor: IntArray  # (state_count, action_count). The state itself if the action has no effect.
    cost: FloatArray  # (state_count, action_count). The cost of one attempt, or ∞ if there is no such edge.
    cell_index: IntArray  # (state_count,)
    state_names: Sequence[str] | None = None  # None if the states are exactly the cells, including walls.
    grid: Grid | None = None
    can_cut_corners: bool = True
    success_probability: FloatArray | None = None  # (state_count, action_count), if a model provides it.
    # Prohibited pairs of a name and an action. The name may be that of a cell which has no state.
    hard_constraints: set[tuple[str, int]] = field(default_factory=set)

    @cached_property
    def is_forbidden(self) -> BoolArray:
        """Whether each edge is among `hard_constraints`, of shape (state_count, action_count)."""
        return np.zeros(self.successor.shape, bool)

    @cached_property
    def is_mapped_free(self) -> BoolArray:
        """Whether each cell is free on the map, of shape (cell_count + 1,)."""
        return np.append(self.grid.free if self.grid else np.ones(len(self.cell_index), bool), True)

    @cached_property
    def is_plain_grid(self) -> bool:
        """Whether the cell determines the state, as on an occupancy grid."""
        return self.grid is not None and _is_plain(self.grid)

    @cached_property
    def failure_prior(self) -> FloatArray:
        """The prior probability that an attempt fails, of shape (state_count, action_count)."""
        if self.success_probability is not None:
            return 1 - self.success_probability
        is_move = [self.get_move(action) is not None for action in range(len(self.actions))]
        return np.broadcast_to(np.where(is_move, 0, _DEFAULT_FAILURE_PROBABILITY), self.successor.shape)

    @cached_property
    def state_by_name(self) -> dict[str, int]:
        return {name: state for state, name in enumerate(self.state_names or ())}

    def add_hard_constraint(self, name: str, action: int) -> None:
        self.hard_constraints.add((name, action))
        if self.state_names is None or name in self.state_by_name:
            state = self.find_state_by_name(name)
            if state != NO_INDEX:
                self.is_forbidden[state, action] = True

    def get_state_name(self, state: int) -> str:
        if self.state_names is None:
            return "{},{}".format(*self.to_cell(state))
        return self.state_names[state]

    def get_target_cell_index(self, edge: Edge) -> int:
        return int(self.cell_index[self.successor[edge]])

    def get_move(self, action: int) -> Cell | None:
        """Return the action's (dx, dy), or None unless it is a compass move on a grid."""
        return MOVES.get(self.actions[action]) if self.grid and action != NO_INDEX else None

    def to_cell(self, cell_index: int) -> Cell:
        assert self.grid
        row, column = divmod(int(cell_index), self.grid.width)
        return column, row

    def to_cell_index(self, cell: Cell) -> int:
        """Return NO_INDEX if `cell` is outside the grid."""
        assert self.grid
        x, y = cell
        height, width = self.grid.free.shape
        return y * width + x if 0 <= x < width and 0 <= y < height else NO_INDEX

    def to_position(self, cell: Cell) -> Position:
        return Position(self.find_state_by_cell(cell), cell)

    def find_state_by_cell(self, cell: Cell) -> int:
        """Return the state in `cell` without a key, or failing that with one, or NO_INDEX."""
        if self.state_names is None:
            return self.to_cell_index(cell)
        name = "{},{}".format(*cell)
        return self.state_by_name.get(name, self.state_by_name.get(f"{name},key", NO_INDEX))

    def find_state_by_name(self, name: str) -> int:
        """Return the state called `name`, or failing that a state in the cell that it names, or NO_INDEX."""
        cell = parse_cell(name) if self.grid else None
        return self.state_by_name.get(name, NO_INDEX if cell is None else self.find_state_by_cell(cell))

    def find_states_in_cells(self, cell_indexes: IntArray) -> IntArray:
        if self.state_names is None:
            return cell_indexes
        return np.flatnonzero(np.isin(self.cell_index, cell_indexes))


def build_nav_graph(world: World) -> tuple[NavGraph, IntArray]:
    """Build the graph from the world's rules, or failing that its map, or failing that its model.

    Returns:
        The graph, and the goal states of the world's first task.
    """
    grid = world.prior_knowledge.map
    if world.prior_knowledge.rules is not None:
        return _build_rules_graph(world, grid)
    if grid is None:
        return _build_model_graph(world)
    if _is_plain(grid):
        states = np.arange(grid.free.size)
        y, x = np.divmod(states, grid.width)
        moves = [MOVES[name] for name in world.spaces.actions]
        neighbors = [
            lookup_cells(states.reshape(grid.free.shape), x + dx, y + dy, states) for dx, dy in moves
        ]
        return _build_grid_graph(world, grid, np.column_stack(neighbors), x, y, None)
    grid_states = GridStates(grid)
    transitions = build_grid_transitions(
        grid_states, world.options.count_directions(), world.options.corners is not False, 1.0, {}
    )
    successor = transitions.next_state.astype(int).reshape(len(grid_states), -1)
    x, y = np.array([grid_states.x, grid_states.y], int)
    return _build_grid_graph(world, grid, successor, x, y, list(grid_states.names))


def _build_rules_graph(world: World, grid: Grid | None) -> tuple[NavGraph, IntArray]:
    rules = build_symbolic_model(world, 0)
    constraints = solve_rules(world, world.tasks[0])
    names = rules.state_names
    states = np.arange(len(names))
    next_state = rules.next_state_with_goals
    successor = np.where(next_state == NO_INDEX, states[:, None], next_state)
    if grid is None:
        graph = NavGraph(world.spaces.actions, successor, _compute_unit_costs(successor), states, names)
        goals = np.flatnonzero(rules.goals)
    else:
        x, y = np.array([parse_cell(name) or (-1, -1) for name in names]).reshape(-1, 2).T
        graph, goals = _build_grid_graph(world, grid, successor, x, y, names)
        # A recovery can also enter a prohibited state from a cell that has no state.
        for cell_x, cell_y in filter(None, map(parse_cell, constraints.prohibited_states)):
            for action, (dx, dy) in enumerate(list(MOVES.values())[: world.options.count_directions()]):
                if graph.find_state_by_cell((cell_x - dx, cell_y - dy)) == NO_INDEX:
                    graph.add_hard_constraint(f"{cell_x - dx},{cell_y - dy}", action)
    for name, action in constraints.prohibited_pairs:
        graph.add_hard_constraint(name, action)
    return graph, goals


def _is_plain(grid: Grid) -> bool:
    return grid.walls is None and not (grid.keys or grid.locks)


def _compute_unit_costs(successor: IntArray) -> FloatArray:
    is_self_loop = successor == np.arange(len(successor))[:, None]
    return np.where(is_self_loop, np.inf, 1.0)


def _build_grid_graph(
    world: World,
    grid: Grid,
    successor: IntArray,
    x: IntArray,
    y: IntArray,
    state_names: Sequence[str] | None,
) -> tuple[NavGraph, IntArray]:
    """Add the diagonal cost and the one-way zones. `x` and `y` give the cell of each state."""
    actions = world.spaces.actions[: successor.shape[1]]
    cost = _compute_unit_costs(successor)
    for action, (dx, dy) in enumerate(MOVES[name] for name in actions if name in MOVES):
        if dx and dy:
            cost[:, action] *= world.options.diagonal_cost or 1.0
        cost[grid.is_against_one_way(x % grid.width, y % grid.height, dx, dy), action] = np.inf
    graph = NavGraph(
        actions=actions,
        successor=successor,
        cost=cost,
        cell_index=lookup_cells(np.arange(grid.free.size).reshape(grid.free.shape), x, y, grid.free.size),
        state_names=state_names,
        grid=grid,
        can_cut_corners=world.options.corners is not False,
    )
    goal_cell_indexes = np.array([graph.to_cell_index(goal) for goal in world.tasks[0].goals], int)
    return graph, graph.find_states_in_cells(goal_cell_indexes)


def _build_model_graph(world: World) -> tuple[NavGraph, IntArray]:
    """Determinize a fully observable model: an action leads to its most likely outcome that is a move.

    The graph's states are the model's observations.
    """
    spaces = world.spaces
    outcomes = world.tasks[0].model.outcomes
    state_count = len(spaces.observations)
    action_count = len(spaces.actions)
    state_actions = outcomes.get_row_indexes()
    sources = _map_states_to_observations(world)[state_actions // action_count]
    is_move = (
        (sources != NO_INDEX) & (outcomes.observation != sources) & (outcomes.ending != Ending.TERMINATED)
    )
    # In ascending order of probability, so that each edge's most likely outcome is assigned last.
    moves = np.flatnonzero(is_move)[np.argsort(outcomes.probability[is_move], kind="stable")]
    edges = sources[moves], state_actions[moves] % action_count

    states = np.arange(state_count)
    successor = states.repeat(action_count).reshape(-1, action_count)
    successor[edges] = outcomes.observation[moves]
    success_probability = np.ones(successor.shape)
    success_probability[edges] = outcomes.probability[moves]
    cost = np.full(successor.shape, np.inf)
    cost[edges] = _compute_expected_costs(world)[state_actions[moves]]
    cost[~spaces.action_mask] = np.inf
    graph = NavGraph(
        actions=spaces.actions,
        successor=successor,
        cost=cost,
        cell_index=states,
        state_names=spaces.observations,
        success_probability=success_probability,
    )
    return graph, np.unique(outcomes.observation[outcomes.ending == Ending.GOAL]).astype(int)


def _map_states_to_observations(world: World) -> IntArray:
    """Return the observation of each state of the model, or NO_INDEX if it is not known."""
    model = world.tasks[0].model
    if compute_reachability(model).aliased_states:
        raise InputError(
            f"{world.name} has states that share an observation, but a Pilot needs a fully observable world."
        )
    observations = np.full(model.states, NO_INDEX)
    observations[model.outcomes.next_state] = model.outcomes.observation
    observations[model.initial.state] = model.initial.observation
    is_known = observations != NO_INDEX
    is_identity = (observations[is_known] == np.flatnonzero(is_known)).all()
    if is_identity and len(world.spaces.observations) >= model.states:
        return np.arange(model.states)  # A robot can also start in a state that has no incoming edge.
    return observations


def _compute_expected_costs(world: World) -> FloatArray:
    """Return a positive expected cost for each state-action pair, without the goal reward."""
    task = world.tasks[0]
    outcomes = task.model.outcomes
    costs = task.objective.goal_reward * (outcomes.ending == Ending.GOAL) - outcomes.reward
    min_cost = costs[costs > 0].min() if (costs > 0).any() else 1.0
    is_failure = outcomes.ending == Ending.TERMINATED
    costs = np.where(is_failure, _TERMINATION_PENALTY * min_cost, np.maximum(costs, min_cost))
    state_action_count = task.model.states * len(world.spaces.actions)
    return sum_by_index(outcomes.get_row_indexes(), costs * outcomes.probability, state_action_count)

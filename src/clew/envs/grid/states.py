"""The state space of a grid, and its transitions under compass moves without slip."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.csr import select_csr_rows
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.lazy import LazySequence
from clew.envs.grid.layout import MOVES, SIDES, Cell, Grid, Side
from clew.jit.compiler import jit_struct

type _StateColumn = NDArray[np.int32]  # (state_count,)


@jit_struct
class GridTransitions(NamedTuple):
    """A CSR table with row `state * action_count + action`. A row's first outcome is the intended one."""

    indptr: IndexArray
    probability: FloatArray
    next_state: IndexArray
    cost: FloatArray
    is_collision: BoolArray  # Whether the move runs into a wall.

    def select_rows(self, rows: IntArray) -> GridTransitions:
        indptr, outcome_indexes = select_csr_rows(self.indptr, rows)
        return GridTransitions._make([indptr, *(column[outcome_indexes] for column in self[1:])])


class GridStates:
    """Enumerates a grid's states: a cell, whether the agent holds the key, and that cell's open doors.

    The states with no open door come first, ordered by (has_key, y, x).
    """

    x: _StateColumn
    y: _StateColumn
    has_key: _StateColumn  # 0 or 1.
    open_door_sides: _StateColumn  # A bitmask of the cell's sides that have an open door.
    heading: _StateColumn | None = None  # The `Side` that the agent faces. None unless it moves by turning.

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._is_key_cell = grid.make_mask(grid.keys)
        self._door_sides: dict[Cell, int] = {}  # A bitmask of the sides that have a door.
        for x, y, side in sorted(grid.doors):
            self._door_sides[x, y] = self._door_sides.get((x, y), 0) | 1 << side

        # These masks are indexed as [has_key, y, x]. `_is_enterable` is padded with a border of walls.
        free_without_key = grid.free & ~grid.make_mask(grid.locks)
        self._is_enterable = np.pad(np.stack([free_without_key, grid.free]), ((0, 0), (1, 1), (1, 1)))
        # Entering a key's cell picks up the key, so no state on that cell lacks it.
        layers = [free_without_key & ~self._is_key_cell, grid.free] if grid.keys else [free_without_key]
        is_state = np.stack(layers)

        closed_columns = [axis.astype(np.int32) for axis in np.nonzero(is_state)]
        closed_count = len(closed_columns[0])
        closed_columns.append(np.zeros(closed_count, np.int32))
        self._closed_door_index = np.full(is_state.shape, -1, np.int32)
        self._closed_door_index[is_state] = np.arange(closed_count)

        open_door_states = [
            (has_key, y, x, opened)
            for (x, y), door_sides in self._door_sides.items()
            for has_key, opened in product(range(len(is_state)), range(1, 1 << len(Side)))
            if is_state[has_key, y, x] and not opened & ~door_sides
        ]
        self._open_door_index = {fields: state for state, fields in enumerate(open_door_states, closed_count)}
        open_columns = np.array(open_door_states, np.int32).reshape(-1, 4).T
        columns = map(np.concatenate, zip(closed_columns, open_columns, strict=True))
        self.has_key, self.y, self.x, self.open_door_sides = columns

        door_suffixes = {
            state: _format_door_suffix(grid, x, y, opened)
            for (_, y, x, opened), state in self._open_door_index.items()
        }
        # Learners receive the names, so the formatter must not hold a reference to the grid.
        format_name = partial(_format_state_name, self.x, self.y, self.has_key, door_suffixes)
        self.names: Sequence[str] = LazySequence(len(self.x), format_name)

    def __len__(self) -> int:
        return len(self.x)

    def get_cell(self, state: int) -> Cell:
        return int(self.x[state]), int(self.y[state])

    def get_name(self, state: int) -> str:
        return self.names[state]

    def find_state(self, x: int, y: int, has_key: int = 0, opened: int = 0) -> int:
        """Return the state with these fields, or −1 if the agent cannot occupy the cell."""
        has_key |= int(self._is_key_cell[y, x])
        if opened:
            return self._open_door_index[has_key, y, x, opened]
        return int(self._closed_door_index[has_key, y, x])

    def list_spawn_states(self, heading: str | None) -> IndexArray:
        """Return the states in which an episode could start: no door is open, and no key was carried in."""
        is_spawn = (self.has_key == self._is_key_cell[self.y, self.x]) & (self.open_door_sides == 0)
        return self.apply_heading(np.flatnonzero(is_spawn).astype(np.uint32), heading)

    def apply_heading(self, states: IndexArray, heading: str | None) -> IndexArray:
        """Return the states on the same cells that match the `--heading` option, if states have headings."""
        return states

    def select_drawable(self, states: Sequence[int]) -> list[int]:
        """Drop the states that do not face north, since a picture shows one heading for each cell."""
        return [state for state in states if self.heading is None or self.heading[state] == 0]

    def compute_inflation_costs(self) -> FloatArray:
        """Return the grid's inflation costs by state."""
        return np.asarray(self.grid.compute_inflation_costs()[self.y, self.x])

    def can_move(self, dx: int, dy: int, can_cut_corners: bool) -> BoolArray:
        """Return, for each state, whether the step (dx, dy) succeeds."""
        is_diagonal = dx != 0 and dy != 0
        is_passable: BoolArray = self._is_enterable[self.has_key, self.y + (dy + 1), self.x + (dx + 1)]
        if self.grid.one_way_mask is not None:
            is_passable &= ~self.grid.is_against_one_way(self.x, self.y, dx, dy)
        if is_diagonal and not can_cut_corners:
            is_passable &= self.can_move(dx, 0, can_cut_corners) & self.can_move(0, dy, can_cut_corners)
        if self.grid.walls is None:
            return is_passable

        cell_walls = self.grid.walls[self.y, self.x]
        if not is_diagonal:
            is_passable &= (cell_walls & ~self.open_door_sides & (1 << SIDES.index((dx, dy)))) == 0
            return is_passable
        # A diagonal passes the corner by one of two L-shaped paths, and never through a door.
        x_side_bit = 1 << SIDES.index((dx, 0))
        y_side_bit = 1 << SIDES.index((0, dy))
        padded_walls = np.pad(self.grid.walls, 1)
        x_neighbor_walls = padded_walls[self.y + 1, self.x + (dx + 1)]
        y_neighbor_walls = padded_walls[self.y + (dy + 1), self.x + 1]
        can_go_x_first = ((cell_walls & x_side_bit) | (x_neighbor_walls & y_side_bit)) == 0
        can_go_y_first = ((cell_walls & y_side_bit) | (y_neighbor_walls & x_side_bit)) == 0
        is_passable &= can_go_x_first | can_go_y_first if can_cut_corners else can_go_x_first & can_go_y_first
        return is_passable

    def compute_next_states(self, move_count: int, can_cut_corners: bool) -> IndexArray:
        """Return successors of shape (state_count, move_count). A blocked move leaves the state unchanged."""
        next_states = np.empty((len(self), move_count), np.uint32)
        for move, (dx, dy) in enumerate(list(MOVES.values())[:move_count]):
            is_passable = self.can_move(dx, dy, can_cut_corners)
            next_x = self.x + is_passable * np.int32(dx)
            next_y = self.y + is_passable * np.int32(dy)
            next_has_key = self.has_key | self._is_key_cell[next_y, next_x] if self.grid.keys else 0
            next_states[:, move] = self._closed_door_index[next_has_key, next_y, next_x]
            # Leaving a cell closes its doors, except the one that the agent passes through.
            for (has_key, y, x, opened), state in self._open_door_index.items():
                if not is_passable[state]:
                    next_states[state, move] = state
                elif move < len(Side) and opened >> move & 1:
                    entry_side_bit = 1 << Side(move).opposite
                    next_states[state, move] = self.find_state(x + dx, y + dy, has_key, entry_side_bit)
        return next_states

    def iter_open_outcomes(self, door_probabilities: Mapping[int, float]) -> Iterator[tuple[int, int, float]]:
        """Yield (state, next_state, probability) for the action `open` in each state beside a door.

        Each closed door of the cell opens independently, with probability 1 if it is not listed.
        """
        is_beside_door = self.grid.make_mask(self._door_sides)[self.y, self.x]
        for state in np.flatnonzero(is_beside_door).tolist():
            x, y = self.get_cell(state)
            opened = int(self.open_door_sides[state])
            closed_doors = self._door_sides[x, y] & ~opened
            outcomes = [(opened, 1.0)]  # (next_opened, probability)
            for side in Side:
                if closed_doors >> side & 1:
                    success_probability = door_probabilities.get(self.grid.doors[x, y, side], 1.0)
                    branches = ((1 << side, success_probability), (0, 1 - success_probability))
                    outcomes = [
                        (next_opened | side_bit, probability * branch_probability)
                        for next_opened, probability in outcomes
                        for side_bit, branch_probability in branches
                        if branch_probability > 0
                    ]
            for next_opened, probability in outcomes:
                yield state, self.find_state(x, y, int(self.has_key[state]), next_opened), probability


def _format_door_suffix(grid: Grid, x: int, y: int, opened: int) -> str:
    doors = sorted(grid.doors[x, y, side] for side in Side if opened >> side & 1)
    return "".join(f",door{door}" for door in doors)


def _format_state_name(
    x: _StateColumn, y: _StateColumn, has_key: _StateColumn, door_suffixes: Mapping[int, str], state: int
) -> str:
    key_suffix = ",key" if has_key.item(state) else ""
    return f"{x.item(state)},{y.item(state)}{key_suffix}{door_suffixes.get(state, '')}"


def parse_cell(name: str) -> Cell | None:
    """Return the cell in a state name such as `3,4,key,door1`, or None if it names no grid state."""
    match = re.fullmatch(r"(-?\d{1,9}),(-?\d{1,9})(,key)?(,(north|east|south|west))?(,door\d+)*", name)
    return (int(match[1]), int(match[2])) if match else None


def build_grid_transitions(
    states: GridStates,
    move_count: int,
    can_cut_corners: bool,
    diagonal_cost: float,
    door_probabilities: Mapping[int, float],
) -> GridTransitions:
    """Build the transitions of the compass moves, followed by `open` if the grid has doors.

    Args:
        move_count: 4, or 8 to include the diagonals.
        can_cut_corners: Whether a diagonal may pass a wall's corner.
        diagonal_cost: The cost of a diagonal. Other actions cost 1. `Grid.cost_multiplier` scales both.
        door_probabilities: The probability that `open` succeeds, by door number. Default: 1.
    """
    next_states = states.compute_next_states(move_count, can_cut_corners)
    is_collision = next_states == np.arange(len(states))[:, None]
    action_costs = [1.0 if move < len(Side) else diagonal_cost for move in range(move_count)]
    if states.grid.doors:
        # `open` is a self-loop until its outcomes beside the doors are inserted.
        next_states = np.column_stack([next_states, np.arange(len(states), dtype=np.uint32)])
        is_collision = np.pad(is_collision, ((0, 0), (0, 1)))
        action_costs.append(1.0)
    transitions = GridTransitions(
        indptr=np.arange(next_states.size + 1, dtype=np.uint32),
        probability=np.ones(next_states.size),
        next_state=next_states.ravel(),
        cost=np.tile(action_costs, len(states)),
        is_collision=is_collision.ravel(),
    )
    if states.grid.doors:
        transitions = _insert_open_outcomes(transitions, states, len(action_costs), door_probabilities)
    if states.grid.cost_multiplier is not None:
        transitions.cost[:] *= states.grid.cost_multiplier[states.y, states.x][transitions.next_state]
    return transitions


def _insert_open_outcomes(
    deterministic: GridTransitions,
    states: GridStates,
    action_count: int,
    door_probabilities: Mapping[int, float],
) -> GridTransitions:
    """Replace the single outcome of the last action, `open`, in each state beside a door."""
    open_outcomes = np.array(list(states.iter_open_outcomes(door_probabilities))).reshape(-1, 3)
    state, next_state, probability = open_outcomes.T
    outcome_rows = state.astype(np.int64) * action_count + (action_count - 1)
    open_rows, outcome_counts = np.unique(outcome_rows, return_counts=True)
    row_lengths = np.ones(len(states) * action_count, np.int64)
    row_lengths[open_rows] = outcome_counts
    indptr = np.concatenate([[0], row_lengths.cumsum()]).astype(np.uint32)
    transitions = GridTransitions._make(
        [indptr, *(column.repeat(row_lengths) for column in deterministic[1:])]
    )
    is_open_outcome = np.isin(np.arange(len(row_lengths)), open_rows).repeat(row_lengths)
    transitions.next_state[is_open_outcome] = next_state
    transitions.probability[is_open_outcome] = probability
    return transitions

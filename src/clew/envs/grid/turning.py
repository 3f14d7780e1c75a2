"""States and transitions for `--moves turns`: the agent moves forward, or rotates 90° in its cell."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final, override

import numpy as np
from numpy.typing import NDArray

from clew.array_types import IndexArray
from clew.core.lazy import LazySequence
from clew.envs.grid.layout import HEADINGS, Grid
from clew.envs.grid.states import GridStates, GridTransitions, build_grid_transitions
from clew.envs.options import WorldOptions

# Each action's rotation in clockwise quarter turns, in the order of the action indexes.
TURN_ACTIONS: Final = {"forward": 0, "left": -1, "right": 1}
HEADING_COUNT: Final = len(HEADINGS)


class OrientedGridStates(GridStates):
    """State `HEADING_COUNT * n + heading` is state `n` of `unoriented`, with the agent facing `heading`."""

    heading: NDArray[np.int32]

    def __init__(self, grid: Grid) -> None:
        self.unoriented = GridStates(grid)
        vars(self).update(vars(self.unoriented))  # Share the per-cell tables, which are large.
        self.x = self.unoriented.x.repeat(HEADING_COUNT)
        self.y = self.unoriented.y.repeat(HEADING_COUNT)
        self.has_key = self.unoriented.has_key.repeat(HEADING_COUNT)
        self.open_door_sides = self.unoriented.open_door_sides.repeat(HEADING_COUNT)
        self.heading = np.tile(np.arange(HEADING_COUNT, dtype=np.int32), len(self.unoriented))
        self.names = LazySequence(len(self.x), partial(_format_state_name, self.unoriented.names))

    @override
    def find_state(self, x: int, y: int, has_key: int = 0, opened: int = 0) -> int:
        """Return the state that faces north, or −1 if the agent cannot occupy the cell."""
        return max(HEADING_COUNT * self.unoriented.find_state(x, y, has_key, opened), -1)

    @override
    def apply_heading(self, states: IndexArray, heading: str | None) -> IndexArray:
        headings = np.arange(HEADING_COUNT) if heading == "any" else [HEADINGS.index(heading or "north")]
        facing_north: IndexArray = states[states % HEADING_COUNT == 0]
        return (facing_north[:, None] + headings).ravel().astype(np.uint32)


def _format_state_name(unoriented_names: Sequence[str], state: int) -> str:
    """Insert the heading before the open doors, as in `3,4,key,east,door1`."""
    prefix, separator, doors = unoriented_names[state // HEADING_COUNT].partition(",door")
    return f"{prefix},{HEADINGS[state % HEADING_COUNT]}{separator}{doors}"


def build_grid_states(grid: Grid, options: WorldOptions) -> GridStates:
    """Build the state space of `grid`, with headings if `options.moves` is "turns"."""
    return OrientedGridStates(grid) if options.moves == "turns" else GridStates(grid)


def build_turning_transitions(
    states: OrientedGridStates, door_probabilities: Mapping[int, float]
) -> GridTransitions:
    """Build the transitions of `TURN_ACTIONS`, followed by `open` if the grid has doors.

    Each of `TURN_ACTIONS` copies the row of the compass move in the current heading, and `open` copies
    the row of `open`. The outcomes of `left` and `right` are then overwritten to stay in the cell.
    """
    compass_transitions = build_grid_transitions(
        states.unoriented,
        move_count=HEADING_COUNT,
        can_cut_corners=True,
        diagonal_cost=1.0,
        door_probabilities=door_probabilities,
    )
    unoriented_state, heading = np.divmod(np.arange(len(states)), HEADING_COUNT)
    compass_action_count = HEADING_COUNT
    compass_actions = [heading for _ in TURN_ACTIONS]
    if states.grid.doors:
        compass_actions.append(np.full(len(states), HEADING_COUNT))
        compass_action_count += 1
    compass_rows = unoriented_state[:, None] * compass_action_count + np.column_stack(compass_actions)
    transitions = compass_transitions.select_rows(compass_rows.ravel())

    row_lengths = np.diff(transitions.indptr)
    # From here on, arrays have one element for each outcome.
    state, action = np.divmod(np.arange(compass_rows.size).repeat(row_lengths), len(compass_actions))
    rotation = np.array([*TURN_ACTIONS.values(), 0], np.int8)[action]
    is_turn = rotation != 0
    next_state = HEADING_COUNT * np.where(is_turn, unoriented_state[state], transitions.next_state)
    next_state += (heading[state] + rotation) % HEADING_COUNT
    return transitions._replace(
        next_state=next_state.astype(np.uint32),
        cost=np.where(is_turn, 1.0, transitions.cost),
        is_collision=transitions.is_collision & ~is_turn,
    )

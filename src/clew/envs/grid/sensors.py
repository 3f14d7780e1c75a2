"""The noise-free observation in each state of a grid, for each value of `--sensor`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, IndexArray
from clew.core.spaces import Spaces
from clew.envs.grid.layout import HEADINGS, MOVES, SIDES, Cell
from clew.envs.grid.states import GridStates
from clew.envs.grid.transform import lookup_cells

_CLOCKWISE: Final = ("north", "northeast", "east", "southeast", "south", "southwest", "west", "northwest")
_NEIGHBOR_SYMBOLS: Final = str.maketrans("012", "#.G")  # Base-3 digits: wall, free and goal.


class ObservationModel(NamedTuple):
    spaces: Spaces
    get_observations: Callable[[int], IndexArray]  # Maps a task index to the observation of each state.


def build_observation_model(
    sensor: str, states: GridStates, actions: tuple[str, ...], goals_by_task: Sequence[Sequence[Cell]]
) -> ObservationModel:
    """Build the observation space and the observation function.

    Args:
        sensor: "walls", "neighbours" or "position".
        actions: The names of the actions, in index order.
        goals_by_task: Each task's goal cells, which only the "neighbours" sensor observes.
    """
    if sensor == "neighbours":
        return _build_neighbor_sensor(states, actions, goals_by_task)
    if sensor == "walls":
        return _build_wall_sensor(states, actions)
    return _build_position_sensor(states, actions)


def _build_position_sensor(states: GridStates, actions: tuple[str, ...]) -> ObservationModel:
    """The observation is the state."""
    spaces = Spaces(
        actions=actions,
        observations=states.names,
        allowed=np.ones((len(states), len(actions)), bool),
        has_goal=True,
        available=_build_zone_action_mask(states, actions),
    )
    return ObservationModel(spaces, lambda _: np.arange(len(states), dtype=np.uint32))


def _build_zone_action_mask(states: GridStates, actions: tuple[str, ...]) -> BoolArray | None:
    """Return a (state_count, action_count) mask that is false for the moves that violate a zone.

    No physical wall stops a robot at a keep-out or one-way zone, so such a move must never be attempted.
    """
    grid = states.grid
    if grid.keep_out is None and grid.one_way_mask is None:
        return None
    steps = SIDES if states.heading is not None else [MOVES[name] for name in actions if name in MOVES]
    violations = []
    for dx, dy in steps:
        is_violation = grid.is_against_one_way(states.x, states.y, dx, dy)
        if grid.keep_out is not None:
            is_violation |= lookup_cells(grid.keep_out, states.x + dx, states.y + dy, False)
        violations.append(is_violation)
    if states.heading is not None:
        violations = _to_egocentric(violations, states.heading, offsets=[0])
    # The actions that follow the moves (turns and `open`) violate nothing.
    is_forbidden: BoolArray = np.pad(
        np.column_stack(violations), ((0, 0), (0, len(actions) - len(violations)))
    )
    # Every state needs an action, so one in which all are forbidden keeps them all.
    return ~is_forbidden | is_forbidden.all(axis=1, keepdims=True)


def _build_wall_sensor(states: GridStates, actions: tuple[str, ...]) -> ObservationModel:
    """The observation has a 1 bit for each blocked side: north, east, south, west; or left, front, right."""
    blocked_by_side = [~states.can_move(dx, dy, can_cut_corners=True) for dx, dy in SIDES]
    sensed_actions: Sequence[str | None] = HEADINGS
    if states.heading is not None:
        blocked_by_side = _to_egocentric(blocked_by_side, states.heading, offsets=(-1, 0, 1))
        sensed_actions = (None, "forward", None)
    observations = np.zeros(len(states), np.uint32)
    for is_blocked in blocked_by_side:
        observations = 2 * observations + is_blocked
    bit_count = len(blocked_by_side)
    names = [f"{code:0{bit_count}b}" for code in range(2**bit_count)]
    allowed = _build_wall_action_mask(names, sensed_actions, "1", actions)
    return ObservationModel(Spaces(actions, names, allowed, has_goal=True), lambda _: observations)


def _build_neighbor_sensor(
    states: GridStates, actions: tuple[str, ...], goals_by_task: Sequence[Sequence[Cell]]
) -> ObservationModel:
    """The observation has a symbol for each of the eight neighbors, clockwise from north or the front."""
    steps = [MOVES[direction] for direction in _CLOCKWISE]
    passable_by_step = [states.can_move(dx, dy, can_cut_corners=True) for dx, dy in steps]

    def encode_neighborhoods(task_index: int) -> IndexArray:
        """Return each state's neighborhood as a number with eight base-3 digits."""
        padded_goal_mask = np.pad(states.grid.make_mask(goals_by_task[task_index]), 1)
        digits = []
        for (dx, dy), is_passable in zip(steps, passable_by_step, strict=True):
            is_goal = is_passable & padded_goal_mask[states.y + (dy + 1), states.x + (dx + 1)]
            digits.append(is_passable + is_goal.astype(np.uint8))
        if states.heading is not None:
            digits = _to_egocentric(digits, 2 * states.heading, offsets=range(len(steps)))
        codes = np.zeros(len(states), np.uint32)
        for digit in digits:
            codes = codes * 3 + digit
        return codes

    # Only the neighborhoods that occur in some task are observations.
    codes_by_task = [np.unique(encode_neighborhoods(index)) for index in range(len(goals_by_task))]
    sorted_codes = np.unique(np.concatenate(codes_by_task))

    def get_observations(task_index: int) -> IndexArray:
        return np.searchsorted(sorted_codes, encode_neighborhoods(task_index)).astype(np.uint32)

    names = [np.base_repr(code, 3).zfill(len(steps)).translate(_NEIGHBOR_SYMBOLS) for code in sorted_codes]
    sensed_actions = _CLOCKWISE if states.heading is None else ("forward", *(None for _ in steps[1:]))
    allowed = _build_wall_action_mask(names, sensed_actions, "#", actions)
    return ObservationModel(
        Spaces(actions, names, allowed, has_goal=True, is_open_ended=True), get_observations
    )


def _to_egocentric(
    values_by_direction: list[NDArray[Any]], front: NDArray[Any], offsets: Iterable[int]
) -> list[NDArray[Any]]:
    """Convert per-state arrays in clockwise compass order to arrays at clockwise `offsets` from `front`."""
    direction_count = len(values_by_direction)
    return [np.choose((front + offset) % direction_count, values_by_direction) for offset in offsets]


def _build_wall_action_mask(
    observation_names: list[str],
    sensed_actions: Sequence[str | None],
    wall_symbol: str,
    actions: Sequence[str],
) -> BoolArray:
    """Return an (observation_count, action_count) mask that is false for moves into an observed wall.

    `sensed_actions` gives, for each character of an observation's name, the action that moves toward it.
    """
    symbols_by_action = [dict(zip(sensed_actions, name, strict=True)) for name in observation_names]
    allowed = np.array(
        [[symbols.get(action) != wall_symbol for action in actions] for symbols in symbols_by_action]
    )
    allowed[~allowed.any(axis=1)] = True  # Every observation needs an action, even in an enclosed cell.
    return allowed

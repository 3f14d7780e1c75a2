"""Display names for the numbered actions and observations of well-known Gymnasium environments."""

import enum
from typing import Any, Final

from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from clew.envs.world import ObservationDisplay
from clew.io.gym.toy_text import TOY_TEXT_CLASSES

_ACTION_LABELS: Final = {
    FrozenLakeEnv: ("left", "down", "right", "up"),
    CliffWalkingEnv: ("up", "right", "down", "left"),
    TaxiEnv: ("south", "north", "east", "west", "pickup", "dropoff"),
}
_TERRAIN_LABELS: Final = {
    "S": "the start",
    "G": "the goal",
    "H": "a hole",
    "F": "ice",
    "C": "the cliff",
    ".": "ground",
}
_CLIFF_WALKING_MAP: Final = (
    "............",
    "............",
    "............",
    "SCCCCCCCCCCG",
)
_TAXI_LOCATIONS: Final = ("red", "green", "yellow", "blue", "the taxi")
_TAXI_STATE_COUNT: Final = 500


def build_action_labels(env: Any) -> dict[str, str]:
    """Map each action's name to its label. The result is empty if a wrapper of `env` changes the actions."""
    if env.action_space is not env.unwrapped.action_space:
        return {}
    action_enum: Any = getattr(env.unwrapped, "actions", None)  # MiniGrid has this attribute.
    if isinstance(action_enum, enum.EnumType):
        return {str(member.value): label for label, member in action_enum.__members__.items()}  # type: ignore[var-annotated]
    return {str(action): label for action, label in enumerate(_ACTION_LABELS.get(type(env.unwrapped), ()))}


def build_observation_display(env: Any) -> ObservationDisplay | None:
    """Describe the observations of a toy text `env`. Return None for others, or if a wrapper changes them."""
    unwrapped = env.unwrapped
    if type(unwrapped) not in TOY_TEXT_CLASSES or env.observation_space is not unwrapped.observation_space:
        return None
    if isinstance(unwrapped, TaxiEnv):
        return ObservationDisplay(
            {str(state): _describe_taxi_state(unwrapped, state) for state in range(_TAXI_STATE_COUNT)}
        )
    if isinstance(unwrapped, CliffWalkingEnv):
        rows = list(_CLIFF_WALKING_MAP)
    else:
        rows = [b"".join(row).decode() for row in unwrapped.desc]
    labels = (
        f"{x},{y}: {_TERRAIN_LABELS.get(terrain, terrain)}"
        for y, row in enumerate(rows)
        for x, terrain in enumerate(row)
    )
    return ObservationDisplay({str(state): label for state, label in enumerate(labels)}, rows)


def _describe_taxi_state(env: Any, state: int) -> str:
    y, x, passenger, destination = env.decode(state)
    return f"at {x},{y}; from {_TAXI_LOCATIONS[passenger]} to {_TAXI_LOCATIONS[destination]}"

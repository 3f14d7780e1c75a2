"""Action and observation spaces, and the codes for how a step ends its episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray
from clew.core.features import FeatureTable
from clew.core.former_names import FormerNames
from clew.errors import InputError
from clew.jit.enums import JitEnum


class Ending(JitEnum):
    """Whether and how a step ends its episode."""

    CONTINUES = 0
    GOAL = 1
    TERMINATED = 2  # A terminal state that is not a goal.
    TIMED_OUT = 3
    ABANDONED = 4  # The agent returned ABANDON, or the controller had no rule.


# The names that users' agents import from `clew`.
CONTINUES: Final = Ending.CONTINUES
GOAL: Final = Ending.GOAL
TERMINATED: Final = Ending.TERMINATED
TIMED_OUT: Final = Ending.TIMED_OUT

ABANDON: Final = -1  # An agent returns this instead of an action to abort the episode.

type EndingArray = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Spaces:
    """The discrete actions and observations of a world.

    Attributes:
        actions: The action names, in index order.
        observations: The observation names, in index order.
        allowed: (observation_count, action_count). Advisory: false where the action is known to be useless,
            such as a move into a wall.
        has_goal: Whether the world distinguishes success from other ways to terminate.
        available: (observation_count, action_count). Enforced: false where the action cannot be taken. None
            if every action is always available.
        is_open_ended: Whether the same sensor can emit observations that `observations` does not list.
        features: The named features of each observation, or None if observations are only names.
        former_names: Other names that a stored controller may have for the actions and observations.
    """

    actions: tuple[str, ...]
    observations: Sequence[str]
    allowed: BoolArray
    has_goal: bool
    available: BoolArray | None = None
    is_open_ended: bool = False
    features: FeatureTable | None = None
    former_names: FormerNames | None = None

    def __post_init__(self) -> None:
        if self.available is None:
            return
        object.__setattr__(self, "allowed", self.allowed & self.available)
        invalid_observations = np.flatnonzero(~self.allowed.any(axis=1))
        if invalid_observations.size:
            name = self.observations[invalid_observations[0]]
            raise InputError(f"No action is both allowed and available on {name!r}.")

    @cached_property
    def observation_index(self) -> dict[str, int]:
        """The index of each observation, by name."""
        return {name: index for index, name in enumerate(self.observations)}

    @property
    def action_mask(self) -> BoolArray:
        """A copy of `available`, or an all-true mask if that is None."""
        return np.ones(self.allowed.shape, bool) if self.available is None else self.available.copy()

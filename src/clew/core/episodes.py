"""Recorded episodes in columnar form: the input of model learning and off-policy evaluation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.spaces import Ending, Spaces
from clew.errors import InputError

EPISODE_START: Final = -1  # The `ending` of a row that holds only the first observation of an episode.


@dataclass(frozen=True, eq=False)
class Episodes:
    """Concatenated episodes, with one row for each observation. Each array has shape (row_count,).

    Attributes:
        action: The action that led to the observation. It is ignored in the first row of an episode.
        reward: The reward for that action.
        ending: An `Ending`, or EPISODE_START.
    """

    spaces: Spaces
    action: IntArray
    observation: IntArray
    reward: FloatArray
    ending: IntArray

    def __post_init__(self) -> None:
        if {len(self.action), len(self.observation), len(self.reward)} != {len(self.ending)}:
            raise InputError("Episodes need an action, an observation, a reward and an ending in every row.")
        continues_after_terminal = (self.is_terminal[:-1] & ~self.is_start[1:]).any()
        if self.is_start.all() or not self.is_start[0] or continues_after_terminal:
            raise InputError(
                "Episodes need at least one step, and each must begin with its first observation."
            )
        _validate_range("action", self.action[~self.is_start], 0, len(self.spaces.actions) - 1)
        _validate_range("observation", self.observation, 0, len(self.spaces.allowed) - 1)
        _validate_range("ending", self.ending, EPISODE_START, Ending.TIMED_OUT)

    @cached_property
    def is_start(self) -> BoolArray:
        return np.asarray(self.ending == EPISODE_START)

    @cached_property
    def is_terminal(self) -> BoolArray:
        """Whether each row ends its episode in a terminal state. A timeout does not."""
        return np.asarray((self.ending == Ending.GOAL) | (self.ending == Ending.TERMINATED))

    @cached_property
    def timestep(self) -> IntArray:
        """For each row, the number of steps taken so far in its episode."""
        rows = np.arange(len(self.ending))
        episode_start_rows = np.maximum.accumulate(rows * self.is_start)
        return rows - episode_start_rows

    @cached_property
    def step_limit(self) -> int | None:
        """The inferred step limit: the maximum episode length, if at least two episodes time out at it."""
        max_length = int(self.timestep.max())
        timeout_count = (self.ending[self.timestep == max_length] == Ending.TIMED_OUT).sum()
        return max_length if timeout_count > 1 else None

    def select_rows(self, row_mask: BoolArray) -> Episodes:
        """Return the rows where `row_mask` is true, which must form valid episodes."""
        return Episodes(
            spaces=self.spaces,
            action=self.action[row_mask],
            observation=self.observation[row_mask],
            reward=self.reward[row_mask],
            ending=self.ending[row_mask],
        )


def _validate_range(column_name: str, values: IntArray, min_value: int, max_value: int) -> None:
    if values.min() < min_value or values.max() > max_value:
        raise InputError(
            f"Each {column_name} in the episodes must be from {min_value} to {max_value}; "
            f"got {values.min()} to {values.max()}."
        )

"""The steps that scout has taken, in arrays of fixed capacity that kernels append to."""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.episodes import EPISODE_START, Episodes
from clew.core.spaces import Spaces
from clew.jit.compiler import jit_struct
from clew.jit.records import Record

BUFFER_CAPACITY: Final = 1_200_000  # In rows. The time for each pass of model fitting is proportional to it.


class LabeledRows(NamedTuple):
    """The columns of `Episodes`, and a hidden state for each row. Each array has shape (row_count,)."""

    action: IntArray
    observation: IntArray
    reward: FloatArray
    ending: IntArray
    state: IntArray


class _Cursor(Record):
    row_count: int
    is_episode_start: bool  # Whether the next step is the first of its episode.


@jit_struct
class ReplayBuffer(NamedTuple):
    """The columns of `Episodes`. Steps are dropped while it is full."""

    action: IntArray
    observation: IntArray
    reward: FloatArray
    ending: IntArray
    cursor: _Cursor

    @classmethod
    def create(cls) -> ReplayBuffer:
        action, observation, ending = np.zeros((3, BUFFER_CAPACITY), np.int64)
        return cls(action, observation, np.zeros(BUFFER_CAPACITY), ending, _Cursor.create())

    @property
    def row_count(self) -> int:
        return int(self.cursor.row_count)

    def begin_episode(self) -> None:
        self.cursor.is_episode_start = True

    def add_step(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        if self.cursor.row_count + 2 > len(self.action):
            return
        if self.cursor.is_episode_start:
            self.append_row(0, observation, 0.0, EPISODE_START)
            self.cursor.is_episode_start = False
        self.append_row(action, next_observation, reward, ending)

    def append_row(self, action: int, observation: int, reward: float, ending: int) -> None:
        row = self.cursor.row_count
        self.action[row] = action
        self.observation[row] = observation
        self.reward[row] = reward
        self.ending[row] = ending
        self.cursor.row_count += 1

    def get_columns(self, rows: slice | IntArray) -> tuple[IntArray, IntArray, FloatArray, IntArray]:
        return self.action[rows], self.observation[rows], self.reward[rows], self.ending[rows]

    def set_columns(
        self, action: IntArray, observation: IntArray, reward: FloatArray, ending: IntArray
    ) -> None:
        """Replace the contents of the buffer."""
        row_count = len(action)
        self.action[:row_count] = action
        self.observation[:row_count] = observation
        self.reward[:row_count] = reward
        self.ending[:row_count] = ending
        self.cursor.row_count = row_count

    def to_episodes(self, spaces: Spaces, first_row: int = 0) -> Episodes:
        """Return a view of the rows from `first_row` on."""
        return Episodes(spaces, *self.get_columns(slice(first_row, self.row_count)))

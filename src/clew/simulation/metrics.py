"""The limits and learning curves of one task's training.

Episodes are summed into a fixed number of periods, so memory does not grow with the episode count.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IntArray
from clew.core.environment import EpisodeResult
from clew.core.objective import UNLIMITED, sum_remaining_discounts
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct, to_unsigned
from clew.jit.enums import JitEnum
from clew.jit.intrinsics import likely
from clew.jit.records import Record

DEFAULT_PERIOD_COUNT: Final = 200
_MAX_LENGTH_BINS: Final = 1000
# Training ends once episodes with no step outnumber the steps by this many. Otherwise an agent that seldom
# acts would never exhaust its step budget.
_MAX_EMPTY_EPISODES: Final = 1_000_000


class Schedule(Record):
    max_episodes: int
    max_total_steps: int
    pause_episode: int  # Training pauses at this episode count, so that the task or the agent can change.
    step_limit: int  # The most steps in one training episode.
    abort_horizon: int  # An abandoned episode is charged for every step up to this one.
    discount: float


class _Counters(Record):
    episode_count: int
    step_count: int
    steps_to_first_goal: int  # 0 until a goal is reached.
    empty_episode_count: int
    period: int


class _Column(JitEnum):
    """The columns of `TrainingMetrics.totals`."""

    EPISODES = 0
    GOALS = 1
    STEPS = 2
    RETURN = 3
    ABORTED_STEPS = 4  # The discounted number of steps that abandoned episodes did not take.


@dataclass(frozen=True)
class History:
    """The learning curves of one task. Each array has one row for each period of consecutive episodes."""

    steps: int  # The total, including any episode that the budget truncated.
    steps_to_first_goal: int | None
    episodes: IntArray  # The number of episodes.
    goals: IntArray  # The number of episodes that reached a goal.
    actions: IntArray  # The number of steps.
    returns: FloatArray  # The sum of the episodes' returns.
    # lengths[period, bin] counts the successful episodes whose length rounds up to bin × length_step.
    lengths: NDArray[np.int32]
    length_step: int

    @classmethod
    def create_empty(cls) -> History:
        no_counts = np.zeros(0, np.int64)
        return cls(
            steps=0,
            steps_to_first_goal=None,
            episodes=no_counts,
            goals=no_counts,
            actions=no_counts,
            returns=np.zeros(0),
            lengths=np.zeros((0, 1), np.int32),
            length_step=1,
        )

    def get_final_success_rate(self) -> float | None:
        """Return the success rate in the last period or, if that is incomplete, in the last two."""
        if not len(self.episodes):
            return None
        is_last_incomplete = len(self.episodes) > 1 and self.episodes[-1] < self.episodes[-2]
        first_period = -2 if is_last_incomplete else -1
        return float(self.goals[first_period:].sum() / self.episodes[first_period:].sum())


@jit_struct
class TrainingMetrics(NamedTuple):
    """Accumulates episodes, and reports when `schedule` pauses or ends the training."""

    schedule: Schedule
    counters: _Counters
    period_ends: IntArray  # The episode count at which each period ends.
    totals: FloatArray  # Shape (period_count, len(_Column)).
    length_counts: NDArray[np.int32]  # As `History.lengths`.
    length_step: int

    @classmethod
    def create(
        cls, schedule: Schedule, period_ends: IntArray | None = None, period_count: int = DEFAULT_PERIOD_COUNT
    ) -> TrainingMetrics:
        """Use `period_ends`, or else at most `period_count` periods of equal length.

        If the episode count is unknown, periods begin with one episode each, and are merged as needed.
        """
        if schedule.max_total_steps < UNLIMITED or schedule.max_episodes == UNLIMITED:
            even_period_count = period_count + period_count % 2
            period_ends = np.arange(1, even_period_count + 1)
        elif period_ends is None:
            width = _divide_rounding_up(schedule.max_episodes, period_count)
            period_ends = np.append(np.arange(width, schedule.max_episodes, width), schedule.max_episodes)
        length_step = _divide_rounding_up(schedule.step_limit, _MAX_LENGTH_BINS)
        bin_count = _divide_rounding_up(schedule.step_limit, length_step) + 1
        return cls(
            schedule=schedule,
            counters=_Counters.create(),
            period_ends=period_ends,
            totals=np.zeros((len(period_ends), len(_Column))),
            length_counts=np.zeros((len(period_ends), bin_count), np.int32),
            length_step=length_step,
        )

    def is_finished(self) -> bool:
        counters = self.counters
        return (
            counters.episode_count >= self.schedule.max_episodes
            or counters.step_count >= self.schedule.max_total_steps
            or counters.empty_episode_count >= _MAX_EMPTY_EPISODES + counters.step_count
        )

    def should_pause(self) -> bool:
        return self.is_finished() or self.counters.episode_count >= self.schedule.pause_episode

    def get_progress(self) -> float:
        """Return the fraction of training that is done: 0 for the first episode, and 1 for the last."""
        episode_fraction = self.counters.episode_count / max(self.schedule.max_episodes - 1, 1)
        return max(episode_fraction, self.counters.step_count / self.schedule.max_total_steps)

    def get_next_step_limit(self) -> int:
        return min(self.schedule.step_limit, self.schedule.max_total_steps - self.counters.step_count)

    def get_work_done(self) -> int:
        """Return steps plus episodes, which grows even if the agent abandons every episode at once."""
        return self.counters.step_count + self.counters.episode_count

    def record(self, episode: EpisodeResult) -> None:
        counters = self.counters
        schedule = self.schedule
        counters.step_count += episode.step_count
        counters.empty_episode_count += episode.step_count == 0
        if (
            episode.ending == Ending.TIMED_OUT
            and counters.step_count == schedule.max_total_steps
            and episode.step_count < schedule.step_limit
        ):
            return  # The step budget truncated this episode, so it would bias the curves.
        if not likely(counters.episode_count != self.period_ends[to_unsigned(counters.period)]):
            counters.period += 1
            if counters.period == len(self.period_ends):
                self.merge_periods()
        counters.episode_count += 1
        period = to_unsigned(counters.period)
        totals = self.totals[period]
        if episode.ending == Ending.GOAL:
            counters.steps_to_first_goal = counters.steps_to_first_goal or counters.step_count
            totals[_Column.GOALS] += 1
            length_bin = to_unsigned(episode.step_count + self.length_step - 1) // to_unsigned(
                self.length_step
            )
            self.length_counts[period, length_bin] += 1
        elif episode.ending == Ending.ABANDONED:
            totals[_Column.ABORTED_STEPS] += sum_remaining_discounts(
                schedule.discount, episode.step_count, schedule.abort_horizon
            )
        totals[_Column.EPISODES] += 1
        totals[_Column.STEPS] += episode.step_count
        totals[_Column.RETURN] += episode.discounted_return

    def merge_periods(self) -> None:
        """Merge adjacent pairs of periods, which frees the second half of the rows."""
        totals = self.totals
        counts = self.length_counts
        merged_count = len(self.period_ends) // 2
        self.counters.period = merged_count
        for period in range(len(self.period_ends)):
            self.period_ends[period] *= 2
            is_used = period < merged_count
            first = 2 * period
            for column in range(totals.shape[1]):
                totals[period, column] = totals[first, column] + totals[first + 1, column] if is_used else 0.0
            for column in range(counts.shape[1]):
                counts[period, column] = counts[first, column] + counts[first + 1, column] if is_used else 0

    @property
    def has_aborted_steps(self) -> bool:
        return bool(self.totals[:, _Column.ABORTED_STEPS].any())

    def to_history(self, abort_reward: float) -> History:
        """Return the curves, charging `abort_reward` for each step that an abandoned episode did not take.

        The charge is applied last, because a stepped environment reveals its lowest reward only gradually.
        """
        counters = self.counters
        used_period_count = counters.period + 1 if counters.episode_count else 0
        totals = self.totals[:used_period_count]
        return History(
            steps=int(counters.step_count),
            steps_to_first_goal=int(counters.steps_to_first_goal) or None,
            episodes=totals[:, _Column.EPISODES].astype(np.int64),
            goals=totals[:, _Column.GOALS].astype(np.int64),
            actions=totals[:, _Column.STEPS].astype(np.int64),
            returns=totals[:, _Column.RETURN] + abort_reward * totals[:, _Column.ABORTED_STEPS],
            lengths=self.length_counts[:used_period_count],
            length_step=self.length_step,
        )


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-int(dividend) // divisor)

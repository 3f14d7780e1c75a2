"""Encode episodes as discrete symbols. A step's quantized reward and its ending form one reward symbol."""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.episodes import Episodes
from clew.core.spaces import Ending
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct

# reward_symbol = reward_class * _ENDING_COUNT + ending. A timeout is encoded as CONTINUES.
_ENDING_COUNT: Final = Ending.TERMINATED + 1


@dataclass(frozen=True)
class QuantizerConfig:
    # With at most this many distinct rewards, each has its own class. More classes thin out the counts.
    max_distinct_rewards: int = 12
    # With more, a reward has its own class only if it occurs in this fraction of the steps.
    min_reward_frequency: float = 0.02
    # Bins for the other rewards. More bins distinguish hidden states better, and thin out the counts.
    bin_count: int = 4
    # A time penalty is fitted only if the positive terminal rewards have this many distinct values
    # and this strong a negative correlation with the timestep. Lower values mistake noise for a penalty.
    min_distinct_terminal_rewards: int = 4
    min_time_correlation: float = 0.7


_DEFAULT_CONFIG: Final = QuantizerConfig()


@jit_inline
def decode_ending[T: (int, IntArray)](reward_symbol: T) -> T:
    """Return the `Ending` in each reward symbol: CONTINUES, GOAL or TERMINATED."""
    return reward_symbol % _ENDING_COUNT


@jit_struct
class RewardQuantizer(NamedTuple):
    """Maps rewards to a few classes: one for each frequent reward, then one for each bin."""

    frequent_rewards: FloatArray  # In ascending order.
    bin_edges: FloatArray  # The boundaries between bins.
    time_penalty: float  # The decrease in a positive terminal reward for each step before it.

    @classmethod
    def from_episodes(cls, episodes: Episodes, config: QuantizerConfig = _DEFAULT_CONFIG) -> RewardQuantizer:
        time_penalty = _estimate_time_penalty(episodes, config)
        step_rewards = _remove_time_penalty(episodes, time_penalty)[~episodes.is_start]
        rewards, counts = np.unique(step_rewards, return_counts=True)
        has_few_rewards = len(rewards) <= config.max_distinct_rewards
        is_frequent = has_few_rewards | (counts >= config.min_reward_frequency * counts.sum())
        if time_penalty:
            # Removing the penalty is inexact, so a later positive reward would never compare equal.
            is_frequent &= rewards <= 0
        binned_rewards = rewards[~is_frequent]
        if not len(binned_rewards):
            return cls(rewards, np.zeros(0), time_penalty)
        bin_width = max(np.ptp(binned_rewards), np.abs(binned_rewards).max() / 2) / config.bin_count
        bin_edges = np.arange(binned_rewards[0] + bin_width, binned_rewards[-1] - bin_width / 2, bin_width)
        return cls(rewards[is_frequent], bin_edges, time_penalty)

    def encode(self, reward: float, ending: int, timestep: int) -> int:
        """Return the reward symbol of the step that brings an episode's length to `timestep`."""
        is_terminal = Ending.CONTINUES < ending <= Ending.TERMINATED
        if is_terminal and reward > 0:
            reward += self.time_penalty * timestep
        reward_class = len(self.frequent_rewards)
        for bin_edge in self.bin_edges:
            reward_class += reward >= bin_edge
        for index in range(len(self.frequent_rewards)):
            if self.frequent_rewards[index] == reward:
                reward_class = index
        return reward_class * _ENDING_COUNT + (ending if is_terminal else Ending.CONTINUES)


def _estimate_time_penalty(episodes: Episodes, config: QuantizerConfig) -> float:
    """Regress the positive terminal rewards on the timestep, and return the decrease for each step, or 0.

    Some environments pay less for finishing later. No hidden state explains that, so it is removed from the
    rewards and modeled as a discount.
    """
    is_rewarded = episodes.is_terminal & (episodes.reward > 0)
    timesteps = episodes.timestep[is_rewarded]
    rewards = episodes.reward[is_rewarded]
    if len(np.unique(rewards)) < config.min_distinct_terminal_rewards or timesteps.min() == timesteps.max():
        return 0.0
    is_decreasing = np.corrcoef(timesteps, rewards)[0, 1] < -config.min_time_correlation
    return -float(np.polyfit(timesteps, rewards, 1)[0]) if is_decreasing else 0.0


def _remove_time_penalty(episodes: Episodes, time_penalty: float) -> FloatArray:
    is_rewarded = episodes.is_terminal & (episodes.reward > 0)
    return np.asarray(episodes.reward + time_penalty * episodes.timestep * is_rewarded)


class SymbolSequence(NamedTuple):
    """Concatenated episodes, with the rows of `Episodes`. Each array has shape (row_count,).

    A row holds an observation, and the action and reward that came before it. The first row of an episode has
    action 0 and reward symbol 0.
    """

    action_count: int
    action: IntArray
    observation: IntArray
    reward_symbol: IntArray
    reward: FloatArray  # Without the quantizer's time penalty.
    timestep: IntArray  # The steps so far in the row's episode.
    is_terminal: BoolArray
    quantizer: RewardQuantizer

    @classmethod
    def from_episodes(cls, episodes: Episodes, quantizer: RewardQuantizer | None = None) -> SymbolSequence:
        """Encode `episodes` with `quantizer`, which by default is fitted to them."""
        quantizer = quantizer or RewardQuantizer.from_episodes(episodes)
        reward_symbols = np.zeros(len(episodes.timestep), np.int64)
        _encode_rewards(quantizer, episodes.reward, episodes.ending, episodes.timestep, reward_symbols)
        is_step = ~episodes.is_start
        return cls(
            action_count=len(episodes.spaces.actions),
            action=episodes.action * is_step,
            observation=episodes.observation,
            reward_symbol=reward_symbols * is_step,
            reward=_remove_time_penalty(episodes, quantizer.time_penalty),
            timestep=episodes.timestep,
            is_terminal=episodes.is_terminal,
            quantizer=quantizer,
        )

    @property
    def row_count(self) -> int:
        return len(self.action)

    @property
    def observation_count(self) -> int:
        """One more than the highest observation that occurs."""
        return int(self.observation.max()) + 1

    @property
    def _columns(self) -> tuple[IntArray | FloatArray | BoolArray, ...]:
        return self[1:-1]

    def concatenate(self, other: SymbolSequence) -> SymbolSequence:
        """Return these rows followed by those of `other`, which must have the same quantizer."""
        columns = map(np.concatenate, zip(self._columns, other._columns, strict=True))
        return SymbolSequence._make([self.action_count, *columns, self.quantizer])

    def select_rows(self, rows: slice | IntArray | BoolArray) -> SymbolSequence:
        columns = (column[rows] for column in self._columns)
        return SymbolSequence._make([self.action_count, *columns, self.quantizer])

    def move_actions_to_symbols(self) -> SymbolSequence:
        """Return a sequence with one action, in which the real actions are outcomes to be predicted."""
        symbol_count = (self.reward_symbol.max() // _ENDING_COUNT + 1) * _ENDING_COUNT
        symbols = self.action * symbol_count + self.reward_symbol
        return self._replace(action_count=1, action=np.zeros_like(self.action), reward_symbol=symbols)

    def shift_column(self, column: IntArray, lag: int) -> IntArray:
        """Return `column[row - lag] + 1` for each row, or 0 where that is before the row's episode."""
        return np.where(self.timestep >= lag, np.roll(column, lag) + 1, 0)

    def encode_outcomes(self) -> IntArray:
        """Return a code for each row's reward symbol and observation. Terminal observations are ignored."""
        return self.reward_symbol * self.observation_count + self.observation * ~self.is_terminal


@jit_kernel
def _encode_rewards(
    quantizer: RewardQuantizer,
    rewards: FloatArray,
    endings: IntArray,
    timesteps: IntArray,
    reward_symbols: IntArray,
) -> None:
    for row in range(len(reward_symbols)):
        reward_symbols[row] = quantizer.encode(rewards[row], endings[row], timesteps[row])

"""The Q-table and the parameters that Q-learning, Sarsa(λ), Dyna-Q, Guided Dyna-Q and DARLING share."""

from typing import Annotated, ClassVar, Final, NamedTuple

import numpy as np
from msgspec import Meta

from clew.agents.action_values import QRows, allocate_q_rows
from clew.agents.base import Brief, Learner
from clew.agents.tabular.argmax_cache import (
    MAX_CACHED_ACTION_COUNT,
    ArgmaxCache,
    get_max_value,
    sample_action,
    set_value,
)
from clew.agents.update_rules import interpolate
from clew.array_types import FloatArray
from clew.jit.compiler import jit_struct, to_signed, to_unsigned
from clew.jit.intrinsics import likely
from clew.jit.random import Rng, draw_bits
from clew.jit.records import Record
from clew.settings import Fraction, Real

DEFAULT_GAMMA: Final = 0.9  # From the Guided Dyna-Q paper.
_LOW_32_BITS: Final = np.uint64(2**32 - 1)

type LearningRate = Annotated[float, Meta(gt=0, le=1)]


class TemporalDifferenceLearner(Learner, frozen=True):
    """The base class of the learners that use a `QTable`."""

    side_information: ClassVar[tuple[str, ...]] = ()

    alpha: Annotated[LearningRate, "α: the learning rate."] = 0.9
    final_alpha: Annotated[
        LearningRate | None, "If set, α decays geometrically to this value over each task."
    ] = None
    epsilon: Annotated[Fraction, "The probability of a random action: 1 − the paper's ε."] = 0.1
    final_epsilon: Annotated[
        Fraction | None, "If set, `epsilon` decays linearly to this value over each task."
    ] = None
    gamma: Annotated[
        Fraction | None, "γ: the discount factor. Default: the world's if it is below 1, else 0.9."
    ] = None
    initial_value: Annotated[Real, "The initial Q-value."] = 0.0

    def build_q_table(self, brief: Brief, row_count: int | None = None) -> QTable:
        """Allocate a table with a row for each observation, followed by others up to `row_count`."""
        rates = _Rates.create(
            gamma=self.get_gamma(brief),
            initial_alpha=self.alpha,
            final_alpha=self.final_alpha or self.alpha,
            initial_epsilon=self.epsilon,
            final_epsilon=self.epsilon if self.final_epsilon is None else self.final_epsilon,
            alpha=self.alpha,
            exploration_threshold=int(self.epsilon * 2**32),
        )
        rows = allocate_q_rows(row_count or brief.observations, brief.actions, self.initial_value)
        if brief.spaces.available is not None:
            rows["value"][: brief.observations][~brief.spaces.available] = -np.inf
        return QTable(rows, brief.rng, rates)

    def get_gamma(self, brief: Brief, default: float = DEFAULT_GAMMA) -> float:
        """Return `gamma` if it is set, else the task's discount factor if it is below 1, else `default`."""
        if self.gamma is not None:
            return self.gamma
        return brief.discount if brief.discount < 1 else default


class _Rates(Record):
    gamma: float
    initial_alpha: float
    final_alpha: float
    initial_epsilon: float
    final_epsilon: float
    alpha: float  # The current learning rate.
    exploration_threshold: int  # The current ε × 2**32, for comparison with 32 random bits.


@jit_struct
class QTable(NamedTuple):
    """Q-values, with ε-greedy action selection and one-step updates."""

    rows: QRows  # −∞ masks an action, so that it is never selected or backed up.
    rng: Rng
    rates: _Rates
    argmax_cache: ArgmaxCache | None = None

    @property
    def values(self) -> FloatArray:
        """A view of shape (row_count, action_count). Writing to it invalidates `argmax_cache`."""
        return self.rows["value"]

    def build_argmax_cache(self) -> QTable:
        """Return a table that shares these values and has a new cache, unless there are too many actions."""
        if self.values.shape[1] > MAX_CACHED_ACTION_COUNT:
            return self
        return self._replace(argmax_cache=ArgmaxCache.from_rows(self.rows))

    def decay_rates(self, progress: float) -> None:
        """Set α and ε for `progress`, which runs from 0 to 1 over a task."""
        rates = self.rates
        if rates.final_epsilon != rates.initial_epsilon:
            epsilon = interpolate(rates.initial_epsilon, rates.final_epsilon, progress)
            rates.exploration_threshold = to_signed(epsilon * 2.0**32)
        if rates.final_alpha != rates.initial_alpha:
            rates.alpha = rates.initial_alpha * (rates.final_alpha / rates.initial_alpha) ** progress

    def select_action(self, row: int) -> int:
        """Select ε-greedily. One draw's high half decides whether to explore, and its low half picks."""
        bits = draw_bits(self.rng)
        is_exploring = to_signed(bits >> np.uint64(32)) < self.rates.exploration_threshold
        return sample_action(self.argmax_cache, self.rows, row, is_exploring, to_signed(bits & _LOW_32_BITS))

    def compute_target(self, reward: float, next_row: int, is_terminal: bool) -> float:
        """Return the Q-learning target r + γ max Q(s', ·), or r if the step is terminal."""
        if likely(not is_terminal):
            return reward + self.rates.gamma * get_max_value(self.argmax_cache, self.rows, next_row)
        return reward

    def update_value(self, row: int, action: int, target: float) -> None:
        """Move the Q-value of (`row`, `action`) a fraction α toward `target`."""
        value = interpolate(self.rows[row].value[to_unsigned(action)], target, self.rates.alpha)
        set_value(self.argmax_cache, self.rows, row, action, value)

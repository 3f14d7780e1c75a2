"""Scout's replay buffer and the model of it, kept consistent with each other.

The buffer may begin with inherited rows, which come from an earlier task or are simulated on a prior map.
"""

import logging
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import Brief
from clew.agents.scout.replay_buffer import BUFFER_CAPACITY, LabeledRows, ReplayBuffer
from clew.array_types import BoolArray, IntArray
from clew.core.objective import Objective
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.model_learning.hmm import Hmm
from clew.model_learning.learned_problem import build_learned_problem
from clew.model_learning.model_selection import ModelSelector, compute_fit_budget
from clew.model_learning.sequence import SymbolSequence, decode_ending
from clew.model_learning.smoothing import Smoothing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RetentionConfig:
    # Once this fraction of the buffer is used, episodes are evicted down to the second fraction.
    # Higher values keep more data, and make fitting slower.
    eviction_threshold: float = 0.55
    retained_fraction: float = 0.35
    # Inherited rows are dropped once this task has this many times as many rows.
    # Higher uses them for longer, even if they are wrong.
    max_new_to_inherited_ratio: int = 4


_DEFAULT_CONFIG: Final = RetentionConfig()


class ModelStore:
    def __init__(
        self, brief: Brief, rng: np.random.Generator, config: RetentionConfig = _DEFAULT_CONFIG
    ) -> None:
        self.buffer = ReplayBuffer.create()
        self.inherited_row_count = 0
        self._brief = brief
        self._rng = rng
        self._config = config
        self._inherited_states = np.zeros(0, np.int64)
        self._selector: ModelSelector | None = None

    def inherit_rows(self, rows: LabeledRows) -> None:
        """Start from `rows` and their states. Call this before taking any step."""
        self.buffer.set_columns(rows.action, rows.observation, rows.reward, rows.ending)
        self.inherited_row_count = self.buffer.row_count
        self._inherited_states = rows.state

    def export_rows(self) -> LabeledRows:
        """Return the rows for another task to inherit, without the steps that reached this task's goal."""
        row_count = min(self.buffer.row_count, round(self._config.retained_fraction * BUFFER_CAPACITY))
        rows = np.flatnonzero(self.buffer.ending[:row_count] != Ending.GOAL)
        states = self.hmm.state_sequence if self._selector else self.buffer.observation
        return LabeledRows(*self.buffer.get_columns(rows), states[rows])

    @property
    def selector(self) -> ModelSelector:
        """The model selector, after extending its sequence with any new rows in the buffer."""
        spaces = self._brief.spaces
        if self._selector is None:
            self._selector = ModelSelector(self._build_initial_hmm(), spaces.allowed, self._rng)
        sequence = self._selector.hmm.sequence
        if sequence.row_count < self.buffer.row_count:
            new_episodes = self.buffer.to_episodes(spaces, first_row=sequence.row_count)
            self._selector.extend(SymbolSequence.from_episodes(new_episodes, sequence.quantizer))
        return self._selector

    @property
    def hmm(self) -> Hmm:
        return self.selector.hmm

    def count_task_actions(self) -> IntArray:
        """Return how often each action was taken in this task, with shape (state_count, action_count)."""
        hmm = self.hmm
        state_actions = hmm.state_action_sequence[self.inherited_row_count :]
        return np.bincount(state_actions, minlength=hmm.state_action_count).reshape(hmm.state_count, -1)

    def build_objective(self) -> Objective:
        brief = self._brief
        # An environment may truncate its episodes sooner than it declares.
        observed_step_limit = self.buffer.to_episodes(brief.spaces).step_limit
        return Objective(observed_step_limit or brief.max_steps, brief.discount, brief.goal_reward)

    def build_problem(self, smoothing: Smoothing | None = None) -> Problem:
        return build_learned_problem(
            self.hmm, self._brief.spaces, self.build_objective(), smoothing, self.inherited_row_count
        )

    def export_model(self, fit_if_missing: bool) -> Problem | None:
        """Return the unsmoothed model, if there is one. Charting alone does not fit a model."""
        if self._selector is None and fit_if_missing and self.buffer.row_count:
            for _ in self.selector.fit(compute_fit_budget(self.buffer.row_count)):
                pass
        return self.build_problem() if self._selector else None

    def compact(self) -> None:
        """Drop outdated rows, evict episodes if the buffer is too full, and refit the reward quantizer."""
        selector = self.selector
        keep_mask = self._find_valid_rows() & self._select_retained_rows()
        logger.debug("Keeping %d of %d rows", keep_mask.sum(), len(keep_mask))
        self.buffer.set_columns(*self.buffer.get_columns(np.flatnonzero(keep_mask)))
        self.inherited_row_count = int(keep_mask[: self.inherited_row_count].sum())
        selector.select_rows(self._encode_buffer(), keep_mask)

    def _encode_buffer(self) -> SymbolSequence:
        return SymbolSequence.from_episodes(self.buffer.to_episodes(self._brief.spaces))

    def _build_initial_hmm(self) -> Hmm:
        sequence = self._encode_buffer()
        if not self.inherited_row_count:
            return Hmm.from_observations(sequence)
        inherited_sequence = sequence.select_rows(slice(self.inherited_row_count))
        return Hmm.from_state_sequence(inherited_sequence, self._inherited_states)

    def _find_valid_rows(self) -> BoolArray:
        """Return a mask that cuts each inherited episode where it would have reached this task's goal."""
        hmm = self.hmm
        inherited_count = self.inherited_row_count
        rows = np.arange(self.buffer.row_count)
        is_inherited = rows < inherited_count
        if len(rows) - inherited_count > self._config.max_new_to_inherited_ratio * inherited_count:
            return ~is_inherited
        reaches_goal = decode_ending(hmm.sequence.reward_symbol[inherited_count:]) == Ending.GOAL
        goal_counts = np.bincount(
            hmm.state_action_sequence[inherited_count:], reaches_goal, hmm.state_action_count
        )
        usually_reaches_goal = 2 * goal_counts > self.count_task_actions().ravel()
        is_outdated = is_inherited & usually_reaches_goal[hmm.state_action_sequence]
        last_outdated_row = np.maximum.accumulate(np.where(is_outdated, rows, -1))
        episode_start_row = rows - hmm.sequence.timestep
        return np.asarray(last_outdated_row < episode_start_row)

    def _select_retained_rows(self) -> BoolArray:
        """Return a mask of the episodes with rare state-actions, a sample of the rest, and the last."""
        hmm = self.hmm
        row_count = self.buffer.row_count
        if row_count < self._config.eviction_threshold * BUFFER_CAPACITY:
            return np.ones(row_count, bool)
        max_row_count = self._config.retained_fraction * BUFFER_CAPACITY
        start_rows = np.flatnonzero(hmm.sequence.timestep == 0)
        lengths = np.diff(start_rows, append=row_count)
        min_action_totals = np.minimum.reduceat(hmm.action_totals[hmm.state_action_sequence], start_rows)
        rarity_ranks = np.argsort(np.argsort(min_action_totals, kind="stable"))
        random_ranks = self._rng.permutation(len(start_rows))
        order = np.argsort(np.minimum(2 * rarity_ranks, random_ranks), kind="stable")
        episode_count = 1 + np.searchsorted(lengths[order].cumsum(), max_row_count)
        is_retained = np.zeros(len(start_rows), bool)
        is_retained[order[:episode_count]] = True
        is_retained[-1] = True
        return np.asarray(is_retained.repeat(lengths) & (hmm.sequence.timestep < max_row_count))

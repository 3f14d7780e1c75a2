"""The agent that runs a candidate controller in the environment, and sums its returns."""

from typing import NamedTuple

import numpy as np

from clew.agents.base import Brief
from clew.agents.random_walk import sample_allowed_action
from clew.agents.scout.policy_selector import CandidatePolicy, ReturnTotals
from clew.agents.scout.replay_buffer import ReplayBuffer
from clew.array_types import BoolArray
from clew.core.completion import fill_missing_rules
from clew.core.objective import sum_remaining_discounts
from clew.core.rule_table import RuleTable
from clew.core.spaces import ABANDON, Ending
from clew.jit.compiler import jit_struct, to_signed
from clew.jit.random import Rng, draw_uniform
from clew.jit.records import Record


class _RunOptions(Record):
    epsilon: float
    is_recording: bool
    step_limit: int
    horizon: int  # The objective's step limit.
    discount: float


class _EpisodeState(Record):
    node: int
    timestep: int
    discounted_return: float
    discount_weight: float  # discount ** timestep


@jit_struct
class CandidateRunner(NamedTuple):
    buffer: ReplayBuffer
    rules: RuleTable  # Complete. Its last column applies to all higher observations too.
    allowed: BoolArray
    rng: Rng
    options: _RunOptions
    episode: _EpisodeState
    totals: ReturnTotals

    @classmethod
    def create(
        cls,
        candidate: CandidatePolicy,
        brief: Brief,
        buffer: ReplayBuffer,
        *,
        epsilon: float,
        is_recording: bool,
        step_limit: int,
    ) -> CandidateRunner:
        """Create an agent for `candidate`, with zero totals.

        Args:
            epsilon: The probability of a random action instead of the rule's.
            is_recording: Whether to add the steps to `buffer`.
            step_limit: An episode is abandoned after this many steps, and its return is extrapolated.
        """
        column_count = candidate.rules.action.shape[1]
        allowed = np.vstack([brief.spaces.allowed[:column_count], np.ones(brief.actions, bool)])
        options = _RunOptions.create(
            epsilon=epsilon,
            is_recording=is_recording,
            step_limit=step_limit,
            horizon=brief.max_steps,
            discount=brief.discount,
        )
        return cls(
            buffer=buffer,
            rules=fill_missing_rules(candidate.pad_rules(column_count + 1), allowed, np.ones_like(allowed)),
            allowed=brief.spaces.allowed,
            rng=brief.rng,
            options=options,
            episode=_EpisodeState.create(),
            totals=ReturnTotals.create(),
        )

    def begin_episode(self, progress: float) -> None:
        self.buffer.begin_episode()
        episode = self.episode
        episode.node = 0
        episode.timestep = 0
        episode.discounted_return = 0.0
        episode.discount_weight = 1.0

    def act(self, observation: int) -> int:
        episode = self.episode
        options = self.options
        if episode.timestep >= options.step_limit:
            # Assume that the remaining steps have the same mean reward.
            total_weight = sum_remaining_discounts(options.discount, 0, options.horizon)
            elapsed_weight = sum_remaining_discounts(options.discount, 0, episode.timestep)
            episode.discounted_return *= total_weight / elapsed_weight
            return ABANDON
        default_column = self.rules.action.shape[1] - 1
        column = min(to_signed(observation), default_column)
        action = to_signed(self.rules.action[episode.node, column])
        episode.node = self.rules.target[episode.node, column]
        is_disallowed_default = column == default_column and not self.allowed[observation, action]
        if is_disallowed_default or (options.epsilon > 0 and draw_uniform(self.rng) < options.epsilon):
            return sample_allowed_action(self.rng, self.allowed, observation)
        return action

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        if self.options.is_recording:
            self.buffer.add_step(observation, action, reward, next_observation, ending)
        episode = self.episode
        episode.discounted_return += episode.discount_weight * reward
        episode.discount_weight *= self.options.discount
        episode.timestep += 1
        self.totals.goal_count += ending == Ending.GOAL

    def end_episode(self) -> None:
        self.totals.episode_count += 1
        self.totals.return_sum += self.episode.discounted_return
        self.totals.squared_return_sum += self.episode.discounted_return**2

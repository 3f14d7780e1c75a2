"""Group a behavior's steps by their reward, and say when each group occurs."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.objective import ReachAvoid
from clew.core.rule_table import NO_RULE
from clew.core.spaces import Ending
from clew.envs.world import Task
from clew.explanation.behavior import Behavior, group_indexes
from clew.explanation.variables import Variables, describe_members, list_likeliest

_MAX_DISTINCT_REWARD_COUNT: Final = 12
# With more distinct rewards than that, ranges end at these quantiles. They are finest among the worst.
_RANGE_QUANTILES: Final = (0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95)
_MAX_SPLIT_ACTION_COUNT: Final = 3
_REWARD_DECIMALS: Final = 9
_MAX_WORST_SHARE: Final = 0.5  # Several rewards form the worst kind of step only up to this share of steps.


@dataclass(frozen=True, kw_only=True)
class ExplainedReward:
    """The steps with one reward, or with a range of rewards. The field names are keys in JSON output."""

    reward: float  # The worst in the range, with the sign of the property if there is one.
    best_reward: float
    share: float  # Of all steps.
    actions: dict[str, float]  # The most likely few, each with its share of these steps.
    state_conditions: list[str]  # They hold before each of these steps.
    observation_conditions: list[str]


@dataclass(frozen=True, kw_only=True)
class WorstSteps(ExplainedReward):
    """The worst kind of step. Its `share` is not discounted. The field names are keys in JSON output."""

    step_count: int | None  # `share` is that in so many first steps. None if it covers whole episodes.


class RewardDescriber:
    def __init__(
        self, task: Task, behavior: Behavior, states: Variables | None, observations: Variables | None
    ) -> None:
        decisions = behavior.decisions
        self._task = task
        self._behavior = behavior
        self._rewards = behavior.rewards
        self._decisions = decisions
        self._observations = observations
        # If the observation determines the state, conditions on the state would repeat those on the features.
        pair_count = len(
            np.unique(decisions.observation * (decisions.state.max(initial=0) + 1) + decisions.state)
        )
        is_state_observed = observations is not None and pair_count == len(np.unique(decisions.observation))
        self._states = None if is_state_observed else states

    def list_rewards(self) -> list[ExplainedReward]:
        """Return groups that cover every step, worst first.

        The list is empty if the value is a probability, or is mostly the reward for a goal.
        """
        objective = self._task.objective
        if not objective.must_reach_goal and (
            isinstance(objective, ReachAvoid) or self._task.spaces.has_goal
        ):
            return []
        indexes = np.flatnonzero(self._rewards.weight > 0)
        keys = _assign_ranges(self._rewards.reward[indexes], self._rewards.weight[indexes])
        return [reward for _, rows in group_indexes(keys) for reward in self._split_group(indexes[rows])]

    def describe_worst_steps(self) -> WorstSteps | None:
        """Describe the steps below the widest gap between rewards, in a process with no goal and no end.

        Return None for any other process, or if all steps have one reward.
        """
        rewards = self._rewards
        is_endless = (self._behavior.exits.ending == Ending.TIMED_OUT).any()
        if not is_endless or self._task.spaces.has_goal or isinstance(self._task.objective, ReachAvoid):
            return None
        indexes = np.flatnonzero(rewards.weight > 0)
        values, ranks = np.unique(rewards.reward[indexes].round(_REWARD_DECIMALS), return_inverse=True)
        if len(values) < 2:
            return None
        cumulative_shares = np.bincount(ranks, rewards.weight[indexes]).cumsum() / rewards.weight.sum()
        gaps = np.diff(values) * (cumulative_shares[:-1] <= _MAX_WORST_SHARE)
        worst_indexes = indexes[ranks <= gaps.argmax()]
        weights, step_count = self._behavior.compute_undiscounted_weights()
        share = float(weights[worst_indexes].sum() / weights.sum())
        group = replace(self._describe_group(worst_indexes), share=share)
        return WorstSteps(**vars(group), step_count=step_count)

    def _split_group(self, indexes: IntArray) -> list[ExplainedReward]:
        """Describe the steps `indexes` together, or by action if only then they have conditions."""
        whole = self._describe_group(indexes)
        groups = [indexes[rows] for _, rows in group_indexes(self._rewards.action[indexes])]
        if _has_conditions(whole) or not 1 < len(groups) <= _MAX_SPLIT_ACTION_COUNT:
            return [whole]
        parts = [self._describe_group(group) for group in groups]
        return parts if all(map(_has_conditions, parts)) else [whole]

    def _describe_group(self, indexes: IntArray) -> ExplainedReward:
        rewards = self._rewards
        decisions = self._decisions
        objective = self._task.objective
        action_names = self._task.spaces.actions
        sign = -1 if isinstance(objective, ReachAvoid) and objective.is_minimized else 1
        values = rewards.reward[indexes].round(_REWARD_DECIMALS)
        state_actions = rewards.state[indexes] * len(action_names) + rewards.action[indexes]
        is_cause = np.isin(decisions.state * len(action_names) + decisions.action, state_actions)
        is_cause &= decisions.action != NO_RULE
        return ExplainedReward(
            reward=float(sign * values.min()) + 0.0,
            best_reward=float(sign * values.max()) + 0.0,
            share=float(rewards.weight[indexes].sum() / rewards.weight.sum()),
            actions=list_likeliest(
                rewards.action[indexes], rewards.weight[indexes], action_names.__getitem__
            ),
            state_conditions=describe_members(
                self._states, decisions.state[is_cause], decisions.state, decisions.weight
            ),
            observation_conditions=describe_members(
                self._observations,
                decisions.observation[is_cause],
                decisions.observation,
                decisions.weight * ~is_cause,
            ),
        )


def _assign_ranges(rewards: FloatArray, weights: FloatArray) -> IntArray:
    """Return a group for each of `rewards`. Groups are numbered in ascending order of reward."""
    values, inverse = np.unique(rewards.round(_REWARD_DECIMALS), return_inverse=True)
    if len(values) <= _MAX_DISTINCT_REWARD_COUNT:
        return inverse
    fractions = np.bincount(inverse, weights) / weights.sum()
    return np.searchsorted(_RANGE_QUANTILES, fractions.cumsum() - fractions / 2)[inverse]


def _has_conditions(reward: ExplainedReward) -> bool:
    return bool(reward.state_conditions or reward.observation_conditions)

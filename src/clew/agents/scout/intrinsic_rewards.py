"""Q-tables that lead the exploration policy to what the model knows least about.

Each table solves the learned model as a fully observable MDP, with its own reward function and an additional
stop action. The rewards are the real ones with an exploration bonus, or a reward for stopping in a novel
state, a landmark, or a state of a past trajectory.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.scout.trajectories import sample_waypoint
from clew.algorithms.csr import build_indptr
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.model_learning.cost_model import estimate_value_iteration_cost
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.sequence import decode_ending
from clew.planning.value_iteration import MDP, approximate_values, compute_q_values


@dataclass(frozen=True)
class IntrinsicRewardConfig:
    # The tables for novel states or landmarks. Their horizons rise geometrically from `min_horizon`.
    # More tables give more varied targets, and each costs one value iteration.
    target_table_count: int = 5
    min_horizon: float = 4
    # The probability that such a table leads to a landmark instead of a novel state. It is higher while all
    # rewards are equal, since the first reward may depend on the order of visits.
    landmark_probability: float = 0.3
    unrewarded_landmark_probability: float = 0.7
    # A landmark's reward is (uniform * visits / (visits + landmark_prior_visits)) ** landmark_exponent.
    # A higher prior avoids spurious states. A higher exponent prefers the best landmark to the nearest.
    landmark_prior_visits: float = 20
    landmark_exponent: int = 4
    # Novelty is lognormal noise / (action_count_prior + the least tried action's count) ** action_exponent
    # / (1 + visits) ** visit_exponent. More noise diversifies the targets; higher exponents concentrate them.
    novelty_noise: float = 0.4
    action_count_prior: float = 0.25
    action_exponent: float = 0.3
    visit_exponent: float = 0.5
    # The exploration bonus, relative to the range of the rewards. Higher explores more, and exploits less.
    bonus_scale: float = 0.3
    # The outcomes that value iteration may visit for one table. More gives more exact values, and is slower.
    max_outcome_visits: float = 1.5e6


_DEFAULT_CONFIG: Final = IntrinsicRewardConfig()


class IntrinsicPlanner:
    """Its MDP has the transitions of `hmm`, and a terminal outcome for each stop or untried action."""

    def __init__(
        self,
        hmm: Hmm,
        allowed: BoolArray,
        horizon: float,
        rng: np.random.Generator,
        config: IntrinsicRewardConfig = _DEFAULT_CONFIG,
    ) -> None:
        """Build the MDP for `hmm`.

        Args:
            allowed: `Spaces.allowed`. A state has the actions of its modal observation.
            horizon: The longest effective horizon, in steps.
        """
        self.last_cost = 0  # Of the last call of `sample_q_tables`, in `ComputeBudget` units.
        self._hmm = hmm
        self._horizon = horizon
        self._rng = rng
        self._config = config
        self._enabled = np.column_stack([allowed[hmm.modal_observation], np.ones(hmm.state_count, bool)])

        transitions = hmm.transitions
        action_count = hmm.sequence.action_count
        is_untried = hmm.action_totals.reshape(hmm.state_count, -1) == 0
        terminal_rows = np.flatnonzero(np.column_stack([is_untried, np.ones(hmm.state_count, bool)]))
        self._terminal_states, terminal_actions = np.divmod(terminal_rows, action_count + 1)
        self._is_stop = terminal_actions == action_count
        # The MDP has one more action, so a row is the state-action plus the state.
        transition_rows = transitions.state_action + transitions.state_action // action_count
        outcome_rows = np.append(transition_rows, terminal_rows)
        self._outcome_order = np.argsort(outcome_rows, kind="stable")

        probabilities = transitions.counts / hmm.action_totals[transitions.state_action]
        next_states = self._build_column(transitions.next_state, BOUNDARY_STATE).astype(np.uint32)
        is_continuing = decode_ending(transitions.reward_symbol) == Ending.CONTINUES
        endings = np.where(is_continuing, Ending.CONTINUES, Ending.TERMINATED)
        self._outcomes = TransitionTable(
            indptr=build_indptr(outcome_rows, self._enabled.size).astype(np.uint32),
            probability=self._build_column(probabilities, 1),
            next_state=next_states,
            observation=next_states,
            reward=np.zeros(len(outcome_rows)),
            ending=self._build_column(endings, Ending.TERMINATED).astype(np.uint8),
        )

    def sample_q_tables(self, action_counts: IntArray, trajectory: IntArray) -> FloatArray:
        """Return Q-tables of shape (table_count, state_count, action_count + 1). The last action is stop.

        The last two tables lead to a waypoint on `trajectory`, and to its last state.

        Args:
            action_counts: (state_count, action_count). How often each action was taken.
            trajectory: Its first and last row.
        """
        config = self._config
        hmm = self._hmm
        self.last_cost = 0
        q_tables = [self._plan_for_reward(action_counts, is_optimistic=True)]
        landmark_probability = config.unrewarded_landmark_probability
        if np.ptp(hmm.mean_rewards):
            q_tables.append(self._plan_for_reward(action_counts, is_optimistic=False))
            landmark_probability = config.landmark_probability

        for horizon in np.geomspace(config.min_horizon, self._horizon, config.target_table_count):
            if self._rng.random() < landmark_probability:
                q_tables.append(self._plan_for_landmark())
            else:
                q_tables.append(self._plan_for_novelty(action_counts, horizon))

        first_row, last_row = trajectory
        for target_state in (
            sample_waypoint(hmm, first_row, last_row, self._rng),
            hmm.state_sequence[last_row],
        ):
            stop_rewards = np.zeros(hmm.state_count)
            stop_rewards[target_state] = 1.0
            q_tables.append(self._plan_for_stop_rewards(stop_rewards, self._horizon))
        return np.array(q_tables)

    def _plan_for_reward(self, action_counts: IntArray, is_optimistic: bool) -> FloatArray:
        """Maximize the real reward plus a count-based bonus (Strehl and Littman, 2008).

        An untried action pays more than any transition if `is_optimistic`, and is otherwise avoided.
        """
        rewards = self._hmm.mean_rewards
        reward_range = float(np.ptp(rewards)) or 1.0
        counts = action_counts.ravel()[self._hmm.transitions.state_action]
        bonuses = self._config.bonus_scale * reward_range / np.sqrt(self._horizon) / (1 + counts)
        worst_return = min(rewards.min(), 0) * self._horizon - reward_range
        untried_reward = max(rewards.max(), 0) + reward_range if is_optimistic else worst_return
        terminal_rewards = np.where(self._is_stop, worst_return, untried_reward)
        return self._solve(self._build_column(rewards + bonuses, terminal_rewards), self._horizon)

    def _plan_for_novelty(self, action_counts: IntArray, horizon: float) -> FloatArray:
        """Reach a state that has few visits or a rarely tried action, within about `horizon` steps."""
        config = self._config
        min_counts = action_counts.min(axis=1, where=self._enabled[:, :-1], initial=action_counts.max())
        novelty = self._rng.lognormal(0, config.novelty_noise, len(min_counts))
        novelty /= (config.action_count_prior + min_counts) ** config.action_exponent
        novelty /= (1 + action_counts.sum(axis=1)) ** config.visit_exponent
        return self._plan_for_stop_rewards(novelty, horizon)

    def _plan_for_landmark(self) -> FloatArray:
        """Reach a state with a uniformly sampled modal observation, however few states have it."""
        config = self._config
        hmm = self._hmm
        is_landmark = hmm.modal_observation == self._rng.choice(np.unique(hmm.modal_observation))
        weights = self._rng.random(hmm.state_count) * hmm.visit_counts
        weights /= hmm.visit_counts + config.landmark_prior_visits
        return self._plan_for_stop_rewards(is_landmark * weights**config.landmark_exponent, self._horizon)

    def _plan_for_stop_rewards(self, stop_rewards: FloatArray, horizon: float) -> FloatArray:
        """Only stopping pays. `stop_rewards` has shape (state_count,), and is scaled to a maximum of 1."""
        max_reward = stop_rewards[1:].max(initial=0) or 1
        terminal_rewards = self._is_stop * stop_rewards[self._terminal_states] / max_reward
        return self._solve(
            self._build_column(np.zeros(self._hmm.transition_count), terminal_rewards), horizon
        )

    def _solve(self, rewards: FloatArray, horizon: float) -> FloatArray:
        discount = 1 - 1 / max(horizon, 2)
        mdp = MDP(self._outcomes._replace(reward=rewards).make_read_only(), self._enabled, discount)
        values, sweep_count = approximate_values(mdp, self._config.max_outcome_visits)
        self.last_cost += estimate_value_iteration_cost(sweep_count, len(rewards))
        # Disabled actions get a finite value, so that the table can be averaged over a belief.
        min_q_value = values.min() - abs(rewards).max()
        return np.asarray(np.maximum(compute_q_values(mdp, values), min_q_value))

    def _build_column(
        self, transition_values: FloatArray | IntArray, terminal_values: FloatArray | float
    ) -> FloatArray:
        """Combine values for the transitions and for the terminal outcomes, in the MDP's order."""
        values = np.append(transition_values, np.broadcast_to(terminal_values, len(self._is_stop)))
        return np.asarray(values[self._outcome_order])

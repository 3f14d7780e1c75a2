"""The agent that explores: it goes to a target that the model knows little about, and acts randomly there.

Returning first and then exploring is the scheme of Go-Explore (Ecoffet and others, 2021). The agent tracks a
belief with the forward filter, and reaches targets by QMDP on `intrinsic_rewards` or by replaying a past
trajectory. Repeating an action for a heavy-tailed duration (Dabney and others, 2021) crosses aliased regions.
Alternating between two actions follows a wall and finds any gap in it.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.agents.random_walk import sample_allowed_action
from clew.agents.scout.replay_buffer import ReplayBuffer
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.spaces import ABANDON
from clew.jit.compiler import jit_struct, to_signed
from clew.jit.enums import JitEnum
from clew.jit.random import Rng, draw_index, draw_index_pair, draw_uniform
from clew.jit.records import Record
from clew.model_learning.forward_filter import NO_STATE, ForwardFilter
from clew.model_learning.hmm import BOUNDARY_STATE
from clew.model_learning.sequence import RewardQuantizer


class ExplorationMode(JitEnum):
    REPLAY = 0  # Repeat the actions of a past trajectory.
    GUIDED = 1  # Follow one of the Q-tables.
    # The others are the random modes.
    LEAST_TRIED = 2
    UNIFORM = 3  # Uniform, after trying each action once.
    REPEATED = 4  # Repeat each random action for a heavy-tailed duration.
    DRIFT = 5  # Mix a forward action with a lateral one.


_RANDOM_MODE_COUNT: Final = len(ExplorationMode) - ExplorationMode.LEAST_TRIED
_NO_ROW: Final = -1


@dataclass(frozen=True)
class ExplorationConfig:
    # The fractions of episodes that begin with a replay, with the Q-tables for a trajectory's waypoint,
    # and in a random mode. Each takes episodes from the rest, which begin with a random Q-table.
    replay_probability: float = 0.25
    waypoint_probability: float = 0.12
    random_mode_probability: float = 0.1
    # GUIDED lasts min_guided_steps + step_limit ** x steps, and a random mode (step_limit / 2 + 2) ** x,
    # where x is uniform in [min, min + range]. Longer phases go further, and try fewer targets.
    min_guided_steps: int = 5
    guided_exponent_min: float = 0.5
    guided_exponent_range: float = 0.7
    random_exponent_min: float = -0.4
    random_exponent_range: float = 1.4
    # The probability of deviating from a replay or from a Q-table, which in a wrong model may cycle.
    # Higher reaches distant targets less often.
    epsilon: float = 0.03
    # After a step with a lower predicted probability than this, a newly allowed action is tried with the
    # second probability. Higher values find opened doors sooner, and interrupt more paths.
    unexpected_step_threshold: float = 0.05
    new_action_probability: float = 0.6
    # A replay looks this many rows ahead for the current state, or else this many for the current
    # observation. Longer windows recover from more slips, and may skip necessary steps.
    state_match_window: int = 200
    observation_match_window: int = 12
    # A replay ends after about this many steps with no match. More persists further off the trajectory.
    max_replay_misses: int = 10
    # REPEATED repeats an action uniform ** -repeat_exponent times. Higher gives longer straight runs.
    repeat_exponent: float = 1.3
    # The fraction of DRIFT's steps that go forward. Lower tests a wall more often, and advances more slowly.
    drift_forward_probability: float = 0.7


class ExplorationState(Record):
    timestep: int
    mode: int  # An ExplorationMode.
    mode_steps_left: int
    q_table: int  # The table that GUIDED follows.
    last_action: int
    last_observation: int  # The one on which `last_action` was taken.
    was_step_unexpected: bool
    repeats_left: int  # Of `last_action`.
    replay_row: int  # The first row of the trajectory that can still be matched.
    replay_last_row: int
    loop_skip_probability: float  # The probability of skipping each loop of the trajectory.
    forward_action: int
    lateral_action: int


@jit_struct
class ExplorationPolicy(NamedTuple):
    buffer: ReplayBuffer
    state_sequence: IntArray  # The model's state in each row of `buffer`.
    trajectories: IntArray  # See `sample_trajectories`.
    belief: ForwardFilter
    quantizer: RewardQuantizer
    q_tables: FloatArray  # See `IntrinsicPlanner.sample_q_tables`.
    action_counts: IntArray  # (state_count, action_count). It is updated in each step.
    allowed: BoolArray
    step_limit: int  # An episode is abandoned after this many steps.
    rng: Rng
    config: ExplorationConfig  # As a record.
    status: ExplorationState

    def begin_episode(self, progress: float) -> None:
        self.buffer.begin_episode()
        status = self.status
        config = self.config
        status.timestep = 0
        status.was_step_unexpected = False
        draw = draw_uniform(self.rng)
        self.start_guided_mode()
        if draw < config.replay_probability:
            self.start_replay_mode()
        elif draw < config.replay_probability + config.waypoint_probability:
            status.q_table = self.get_waypoint_table()
            status.mode_steps_left = self.step_limit
        elif draw > 1 - config.random_mode_probability:
            self.start_random_mode()

    def act(self, observation: int) -> int:
        status = self.status
        if status.timestep == 0:
            self.belief.trellis.restart(BOUNDARY_STATE)
            self.belief.update(0, 0, observation)
        if status.timestep >= self.step_limit:
            return ABANDON
        state = self.belief.trellis.get_most_likely_state()
        status.last_action = self.select_action(observation, state)
        if state != NO_STATE:
            self.action_counts[state, status.last_action] += 1
        return status.last_action

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        self.buffer.add_step(observation, action, reward, next_observation, ending)
        status = self.status
        status.timestep += 1
        trellis = self.belief.trellis
        if trellis.is_full():
            trellis.restart(trellis.get_most_likely_state())
        reward_symbol = self.quantizer.encode(reward, ending, status.timestep)
        probability = self.belief.update(action, reward_symbol, next_observation)
        status.was_step_unexpected = probability < self.config.unexpected_step_threshold
        status.last_observation = observation
        if reward > 0 and status.mode == ExplorationMode.GUIDED:  # A reward counts as reaching the target.
            status.mode_steps_left = 0

    def end_episode(self) -> None:
        pass

    def get_waypoint_table(self) -> int:
        """Return the index of the Q-table for a trajectory's waypoint. The table for its end is next."""
        return len(self.q_tables) - 2

    def start_guided_mode(self) -> None:
        status = self.status
        config = self.config
        status.mode = ExplorationMode.GUIDED
        status.q_table = draw_index(self.rng, self.get_waypoint_table() + 1)
        status.repeats_left = 0
        exponent = config.guided_exponent_min + config.guided_exponent_range * draw_uniform(self.rng)
        status.mode_steps_left = config.min_guided_steps + to_signed(self.step_limit**exponent)

    def start_replay_mode(self) -> None:
        status = self.status
        trajectory = draw_index(self.rng, len(self.trajectories))
        status.mode = ExplorationMode.REPLAY
        status.replay_row = self.trajectories[trajectory, 0]
        status.replay_last_row = self.trajectories[trajectory, 1]
        status.mode_steps_left = self.step_limit
        status.loop_skip_probability = draw_uniform(self.rng) ** 2

    def start_random_mode(self) -> None:
        status = self.status
        config = self.config
        status.mode = ExplorationMode.LEAST_TRIED + draw_index(self.rng, _RANDOM_MODE_COUNT)
        status.repeats_left = 0
        status.forward_action, status.lateral_action = draw_index_pair(self.rng, self.belief.action_count)
        exponent = config.random_exponent_min + config.random_exponent_range * draw_uniform(self.rng)
        status.mode_steps_left = to_signed((self.step_limit / 2 + 2) ** exponent)

    def select_action(self, observation: int, state: int) -> int:
        """Select an action in the most likely `state`, and switch modes if the current one has ended."""
        status = self.status
        status.mode_steps_left -= 1
        status.repeats_left -= 1
        if status.was_step_unexpected and draw_uniform(self.rng) < self.config.new_action_probability:
            for _ in range(self.belief.action_count):
                action = sample_allowed_action(self.rng, self.allowed, observation)
                if not self.allowed[status.last_observation, action]:
                    return action
        if status.repeats_left >= 0 and self.allowed[observation, status.last_action]:
            return status.last_action
        if status.mode_steps_left < 0 and status.mode != ExplorationMode.GUIDED:
            self.start_guided_mode()
        if state == NO_STATE:
            return self.select_random_action(observation)

        least_tried_action = self.select_least_tried_action(observation, state)
        if status.mode == ExplorationMode.REPLAY:
            return self.select_replay_action(observation, state, least_tried_action)
        if status.mode == ExplorationMode.GUIDED:
            return self.select_guided_action(observation, state, least_tried_action)
        is_untried = self.action_counts[state, least_tried_action] == 0
        if status.mode == ExplorationMode.LEAST_TRIED or (
            status.mode == ExplorationMode.UNIFORM and is_untried
        ):
            return least_tried_action
        return self.select_random_action(observation)

    def select_guided_action(self, observation: int, state: int, fallback_action: int) -> int:
        status = self.status
        if status.q_table == self.get_waypoint_table() and self.is_at_target(state):
            status.q_table += 1
        if status.mode_steps_left < 0 or self.is_at_target(state):
            self.start_random_mode()
            return fallback_action
        if draw_uniform(self.rng) > self.config.epsilon:
            return self.select_qmdp_action(observation)
        return fallback_action

    def is_at_target(self, state: int) -> bool:
        """Return whether stopping is optimal in `state`, by the current Q-table."""
        table = self.status.q_table
        stop_action = self.belief.action_count
        is_optimal = True
        for action in range(stop_action):
            is_optimal &= self.q_tables[table, state, stop_action] >= self.q_tables[table, state, action]
        return is_optimal

    def select_qmdp_action(self, observation: int) -> int:
        """Return the allowed action with the highest expected Q-value under the belief."""
        trellis = self.belief.trellis
        best_action = 0
        best_value = -np.inf
        for action in range(self.belief.action_count):
            value = 0.0
            for entry in range(trellis.cursor.begin, trellis.cursor.end):
                value += (
                    trellis.weight[entry] * self.q_tables[self.status.q_table, trellis.state[entry], action]
                )
            if value > best_value and self.allowed[observation, action]:
                best_action = action
                best_value = value
        return best_action

    def select_replay_action(self, observation: int, state: int, fallback_action: int) -> int:
        status = self.status
        row = self.find_replay_row(observation, state)
        if row == _NO_ROW:
            status.mode_steps_left -= self.step_limit // self.config.max_replay_misses
            return fallback_action
        status.replay_row = row + 1
        action = to_signed(self.buffer.action[status.replay_row])
        if status.replay_row == status.replay_last_row:
            self.start_random_mode()
        epsilon = self.config.epsilon * status.loop_skip_probability
        return (
            action
            if self.allowed[observation, action] and draw_uniform(self.rng) > epsilon
            else fallback_action
        )

    def find_replay_row(self, observation: int, state: int) -> int:
        """Return a later row of the trajectory with this state, or else with this observation, or _NO_ROW.

        Taking a later match skips a loop, which tests whether the loop was necessary.
        """
        status = self.status
        begin = status.replay_row
        matched_row = _NO_ROW
        for row in range(begin, min(begin + self.config.state_match_window, status.replay_last_row)):
            if self.state_sequence[row] == state:
                if matched_row != _NO_ROW and draw_uniform(self.rng) >= status.loop_skip_probability:
                    break
                matched_row = row
        if matched_row != _NO_ROW:
            return matched_row
        for row in range(begin, min(begin + self.config.observation_match_window, status.replay_last_row)):
            if self.buffer.observation[row] == observation:
                return row
        return _NO_ROW

    def select_random_action(self, observation: int) -> int:
        status = self.status
        if status.mode == ExplorationMode.DRIFT:
            is_lateral_allowed = self.allowed[observation, status.lateral_action]
            if self.allowed[observation, status.forward_action] and (
                draw_uniform(self.rng) < self.config.drift_forward_probability or not is_lateral_allowed
            ):
                return status.forward_action
            if is_lateral_allowed:
                return status.lateral_action
            status.forward_action, status.lateral_action = draw_index_pair(self.rng, self.belief.action_count)
        if status.mode == ExplorationMode.REPEATED:
            status.repeats_left = to_signed((1 - draw_uniform(self.rng)) ** -self.config.repeat_exponent)
        return sample_allowed_action(self.rng, self.allowed, observation)

    def select_least_tried_action(self, observation: int, state: int) -> int:
        """Return the allowed action with the lowest count, breaking ties at random."""
        best_action = 0
        min_count = np.inf
        for action in range(self.belief.action_count):
            count = self.action_counts[state, action] + draw_uniform(self.rng)
            if self.allowed[observation, action] and count < min_count:
                best_action = action
                min_count = count
        return best_action

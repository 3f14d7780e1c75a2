"""Five Gymnasium tasks that need memory."""

from functools import partial

import gymnasium
from gymnasium.spaces import Discrete


class MemoryTask(gymnasium.Env):
    """A subclass sets the two spaces and `step_limit`, and implements the following two methods."""

    def start_episode(self):
        """Sample the hidden state, and return the first observation."""
        raise NotImplementedError

    def apply_action(self, action):
        """Return (observation, reward, terminated). `timestep` counts this action."""
        raise NotImplementedError

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.timestep = 0
        return self.start_episode(), {}

    def step(self, action):
        self.timestep += 1
        return *self.apply_action(action), False, {}

    def draw_index(self, count):
        return int(self.np_random.integers(count))


class MatchToSample(MemoryTask):
    """One of three samples, eight distractors, then a probe. Action 1 says they match. The optimum is 1."""

    observation_space = Discrete(9)  # Three each of samples, distractors and probes.
    action_space = Discrete(2)
    step_limit = 20

    def start_episode(self):
        self.sample = self.draw_index(3)
        self.probe = self.draw_index(3)
        return self.sample

    def apply_action(self, action):
        if self.timestep == 10:
            is_correct = action == (self.sample == self.probe)
            return 0, 1.0 if is_correct else -1.0, True
        observation = 6 + self.probe if self.timestep == 9 else 3 + self.draw_index(3)
        return observation, 0.0, False


class Parity(MemoryTask):
    """A random number of bits, then a query. Action 1 says that their sum is odd. The optimum is 1."""

    QUERY = 2
    observation_space = Discrete(3)
    action_space = Discrete(2)
    step_limit = 200

    def start_episode(self):
        self.parity = self.draw_index(2)
        self.is_queried = False
        return self.parity

    def apply_action(self, action):
        if self.is_queried:
            return self.QUERY, 1.0 if action == self.parity else -1.0, True
        bit = self.draw_index(2)
        self.is_queried = self.draw_index(8) == 0
        if self.is_queried:
            return self.QUERY, 0.0, False
        self.parity ^= bit
        return bit, 0.0, False


class HiddenSwitch(MemoryTask):
    """A 6×6 grid. Entering one corner toggles a hidden switch, which opens the exit. The optimum is 0.86."""

    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
    SWITCH_CELL = (5, 0)
    EXIT_CELL = (0, 5)
    observation_space = Discrete(36)
    action_space = Discrete(4)
    step_limit = 100

    def start_episode(self):
        self.cell = (0, 0)
        self.is_switch_on = False
        return 0

    def apply_action(self, action):
        dx, dy = self.MOVES[action]
        x = min(max(self.cell[0] + dx, 0), 5)
        y = min(max(self.cell[1] + dy, 0), 5)
        if (x, y) == self.SWITCH_CELL and self.cell != self.SWITCH_CELL:
            self.is_switch_on = not self.is_switch_on
        self.cell = (x, y)
        has_exited = self.cell == self.EXIT_CELL and self.is_switch_on
        return 6 * y + x, 1.0 if has_exited else -0.01, has_exited


class HiddenArm(MemoryTask):
    """Three arms: one pays with probability 0.9, and the others 0.1. Knowing which would earn 18."""

    observation_space = Discrete(3)  # The last reward, or 2 at the start.
    action_space = Discrete(3)
    step_limit = 20

    def start_episode(self):
        self.best_arm = self.draw_index(3)
        return 2

    def apply_action(self, action):
        is_likely_outcome = self.draw_index(10) > 0
        reward = int(is_likely_outcome == (action == self.best_arm))
        return reward, float(reward), False


class CombinationLock(MemoryTask):
    """Five actions in the right order open the lock. The observation is constant. The optimum is 0.96."""

    COMBINATION = (2, 0, 0, 1, 2)
    observation_space = Discrete(1)
    action_space = Discrete(3)
    step_limit = 50

    def start_episode(self):
        self.correct_count = 0
        return 0

    def apply_action(self, action):
        self.correct_count = self.correct_count + 1 if action == self.COMBINATION[self.correct_count] else 0
        is_open = self.correct_count == len(self.COMBINATION)
        return 0, 1.0 if is_open else -0.01, is_open


def make_time_limited(task_class):
    return gymnasium.wrappers.TimeLimit(task_class(), task_class.step_limit)


TASK_FACTORIES = {
    task_class.__name__: partial(make_time_limited, task_class)
    for task_class in (MatchToSample, Parity, HiddenSwitch, HiddenArm, CombinationLock)
}

"""Small environments that need memory and have known optimal returns, and builders of their episodes."""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from clew.core.episodes import EPISODE_START, Episodes
from clew.core.spaces import Ending, Spaces


class RecallEnv(gymnasium.Env):
    """Emits a bit, then blanks, then a query for the bit. The answer pays ±1, so the optimal return is 1."""

    BLANK = 2
    QUERY = 3

    def __init__(self, delay=4):
        self.delay = delay
        self.observation_space = Discrete(4)
        self.action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        self.timestep = 0
        return self.bit, {}

    def step(self, action):
        self.timestep += 1
        if self.timestep > self.delay:
            return self.QUERY, 1.0 if action == self.bit else -1.0, True, False, {}
        return self.QUERY if self.timestep == self.delay else self.BLANK, 0.0, False, False, {}


class RingEnv(gymnasium.Env):
    """A ring of five cells, of which only cell 0 is marked. Entering it forward pays 1. The optimum is 25."""

    FORWARD = 1
    observation_space = Discrete(2)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        self.timestep = 0
        return 1, {}

    def step(self, action):
        self.cell = (self.cell + (1 if action == self.FORWARD else -1)) % 5
        self.timestep += 1
        reward = float(self.cell == 0 and action == self.FORWARD)
        return int(self.cell == 0), reward, False, self.timestep == 50, {}


def sample_random_episodes(env, step_count, seed=0):
    """Return the episodes of `step_count` uniformly random actions."""
    actions = np.random.default_rng(seed).integers(env.action_space.n, size=step_count)
    rows = [(0, env.reset(seed=seed)[0], 0, EPISODE_START)]
    for action in actions.tolist():
        observation, reward, terminated, truncated, _ = env.step(action)
        ending = Ending.TERMINATED if terminated else Ending.TIMED_OUT if truncated else Ending.CONTINUES
        rows.append((action, observation, reward, ending))
        if ending != Ending.CONTINUES:
            rows.append((0, env.reset()[0], 0, EPISODE_START))
    return build_episodes(rows, env.observation_space.n, env.action_space.n)


def build_episodes(rows, observation_count, action_count):
    """Each of `rows` is (action, observation, reward, ending)."""
    action, observation, reward, ending = map(np.array, zip(*rows, strict=True))
    spaces = Spaces(
        actions=tuple(map(str, range(action_count))),
        observations=list(map(str, range(observation_count))),
        allowed=np.ones((observation_count, action_count), bool),
        has_goal=False,
    )
    return Episodes(spaces, action, observation, reward.astype(float), ending)

"""Gymnasium environments that each follow another convention. Each has a best return of 8, in three steps."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def get_observation(self):
        return self.position

    def get_info(self):
        return {}

    def is_forward(self, action):
        return action == 1

    def convert_step(self, observation, reward, terminated, truncated, info):
        return observation, reward, terminated, truncated, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        self.step_count = 0
        return self.get_observation(), self.get_info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.position += bool(self.is_forward(action))
        self.step_count += 1
        terminated = self.position == 3
        reward = 10.0 if terminated else -1.0
        truncated = self.step_count == 30
        return self.convert_step(self.get_observation(), reward, terminated, truncated, self.get_info())


def make_corridor(**members):
    """Return a `Corridor` in which `members` replace attributes and methods."""
    return type("CustomCorridor", (Corridor,), members)()


def make_masked_corridor(action_space, is_legal, **members):
    """Return a `Corridor` in which the action for which `is_legal` holds moves, and any other raises."""

    def is_forward(self, action):
        assert is_legal(np.asarray(action).tolist()), f"masked action {action}"
        return True

    return make_corridor(action_space=action_space, is_forward=is_forward, **members)

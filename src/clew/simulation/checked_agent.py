"""Validate the actions of an agent written in Python, because compiled code does not check indexes."""

import operator
from typing import Any

from clew.core.spaces import ABANDON, Spaces
from clew.errors import InputError


class CheckedAgent:
    """Wraps a user's agent, whose `begin_episode` and `end_episode` are optional."""

    def __init__(self, agent: Any, spaces: Spaces) -> None:
        for method in ("act", "observe"):
            if not callable(getattr(agent, method, None)):
                raise InputError(
                    f"A learner's `build` must return an agent, but {agent!r:.60} has no `{method}`."
                )
        self._agent = agent
        self._spaces = spaces
        self._action_count = len(spaces.actions)
        self.observe = agent.observe
        self.begin_episode = getattr(agent, "begin_episode", lambda progress: None)
        self.end_episode = getattr(agent, "end_episode", lambda: None)

    def act(self, observation: int) -> int:
        value = self._agent.act(observation)
        try:
            action = operator.index(value)
        except TypeError:
            action = None
        if action is None or not ABANDON <= action < self._action_count:
            raise InputError(
                f"The learner chose the action {value!r}, not a number from 0 to {self._action_count - 1}."
            )
        spaces = self._spaces
        if spaces.available is not None and action != ABANDON and not spaces.available[observation, action]:
            raise InputError(
                f"The learner chose {spaces.actions[action]!r}, which is not available on "
                f"{spaces.observations[observation]!r}. See `brief.spaces.available`."
            )
        return action

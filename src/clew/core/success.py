"""Which episodes count as successes, in a world that marks no goal."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

# The description of each rule, as results report it in `success_rule`.
SUCCESS_RULES: Final = {
    "flag": 'the episode ends, and its info["is_success"] is true',
    "logged": "the episode terminates, and the log's `success` is true",
    "always": "the episode terminates",
    "positive": "the episode terminates with a positive reward",
}


class GoalTest(NamedTuple):
    """The definition of success in a well-known environment."""

    description: str
    is_met: Callable[[Any, float], bool]  # Takes the unwrapped environment and its last reward.


class SuccessCriterion:
    """Classifies the ends of episodes. Success is never inferred from rewards unless `rule` says so.

    Args:
        rule: The user's choice: "always", "positive" or "never". It overrides the environment's definition.
        goal_test: Applies to `env` if there is no `rule`, and the environment gives no success flag.
        env: An unwrapped environment.
    """

    def __init__(self, rule: str | None, goal_test: GoalTest | None = None, env: Any = None) -> None:
        self._rule = rule
        self._goal_test = goal_test
        self._env = env
        self._has_success_flag = False

    def is_success(self, reward: float, success_flag: bool | None, terminated: bool = True) -> bool:
        """Classify an episode by its last `reward` and the environment's `success_flag`, if any.

        Only the flag can make a success of an episode that was truncated, and not `terminated`.
        """
        if self._rule:
            return terminated and (self._rule == "always" or (self._rule == "positive" and reward > 0))
        if success_flag is not None:
            self._has_success_flag = True
            return bool(success_flag)
        return terminated and self._goal_test is not None and self._goal_test.is_met(self._env, reward)

    @property
    def description(self) -> str | None:
        """The rule in effect, or None if nothing so far defines a success."""
        if self._rule:
            return SUCCESS_RULES.get(self._rule)
        if self._has_success_flag:
            return SUCCESS_RULES["flag"]
        return self._goal_test.description if self._goal_test else None

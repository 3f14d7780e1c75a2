"""The definitions of success in well-known Gymnasium environments."""

from typing import Any, Final

import gymnasium
from gymnasium import wrappers

from clew.core.success import SUCCESS_RULES, GoalTest
from clew.io.gym.toy_text import GOAL_DESCRIPTIONS, is_goal_state
from clew.io.gym.wrappers import has_base_class, list_wrappers

_WRAPPERS_THAT_KEEP_REWARDS: Final = (
    gymnasium.Wrapper,
    gymnasium.ActionWrapper,
    gymnasium.ObservationWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)


def find_goal_test(env: Any) -> GoalTest | None:
    """Return the definition of success in `env`, or None if it is not known before stepping."""
    unwrapped = env.unwrapped
    for env_class, description in GOAL_DESCRIPTIONS.items():
        if isinstance(unwrapped, env_class):
            return GoalTest(description, lambda env, reward: is_goal_state(env, env.s))
    if has_base_class(unwrapped, "clew.gym.WorldEnv") and unwrapped.task.spaces.has_goal:
        return GoalTest(SUCCESS_RULES["flag"], lambda env, reward: False)  # Each step has the flag.
    if _has_minigrid_rewards(env):
        return GoalTest(SUCCESS_RULES["positive"], lambda env, reward: reward > 0)
    return None


def _has_minigrid_rewards(env: Any) -> bool:
    """MiniGrid defines success as a positive last reward, which holds only if nothing changes the rewards."""
    unwrapped = env.unwrapped
    if not has_base_class(unwrapped, "minigrid.minigrid_env.MiniGridEnv"):
        return False
    step_methods = [wrapper_class.step for wrapper_class in _WRAPPERS_THAT_KEEP_REWARDS]
    return all(type(wrapper).step in step_methods for wrapper in list_wrappers(env)) and all(
        method.__module__.startswith("minigrid.") for method in (unwrapped.step, unwrapped._reward)
    )

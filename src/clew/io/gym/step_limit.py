"""Find the step limit that a Gymnasium environment declares."""

from numbers import Integral
from typing import Any, Final

from gymnasium import wrappers

from clew.core.env_spec import make_env_error
from clew.core.objective import DEFAULT_STEP_LIMIT, MAX_STEPS
from clew.errors import InputError
from clew.io.gym.wrappers import has_base_class, list_wrappers

_MISSION_SAMPLE_COUNT: Final = 20  # More missions are likelier to include the one with the longest limit.


def resolve_step_limit(env: Any, name: str, requested_limit: int | None) -> int:
    """Return `requested_limit`, which must not exceed the limit of `env`, or else that limit."""
    limits = [
        wrapper._max_episode_steps
        for wrapper in list_wrappers(env)
        if isinstance(wrapper, wrappers.TimeLimit)
    ]
    if builtin_limit := _find_builtin_limit(env.unwrapped):
        limits.append(builtin_limit)
    if requested_limit and limits and requested_limit > min(limits):
        raise InputError(
            f"{name} stops its episodes at {min(limits):,} steps, "
            f"so max_steps cannot be {requested_limit:,}. Make it with a longer limit."
        )
    return requested_limit or min(int(min(limits, default=DEFAULT_STEP_LIMIT)), MAX_STEPS)


def _find_builtin_limit(env: Any) -> int | None:
    """Return the attribute `max_steps` of the unwrapped `env`, as in MiniGrid, if it is positive."""
    is_babyai = has_base_class(env, "minigrid.envs.babyai.core.roomgrid_level.RoomGridLevel")
    if is_babyai and not env.fixed_max_steps:
        return max(_reset_and_get_limit(env, seed) for seed in range(_MISSION_SAMPLE_COUNT))
    limit = getattr(env, "max_steps", None)
    return int(limit) if isinstance(limit, Integral) and int(limit) > 0 else None


def _reset_and_get_limit(env: Any, seed: int) -> int:
    """A BabyAI level computes its limit from the mission that `reset` draws."""
    try:
        env.reset(seed=seed)
    except Exception as error:
        raise make_env_error("reset", error) from error
    return int(env.max_steps)

"""Build a world from a Gymnasium environment.

The world has a tabular model if the environment's table `P` is known to describe it exactly. Otherwise it
has an `EnvSpec`, and learners step the environment itself.
"""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Final

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import load_env_creator

from clew.core.env_spec import EnvSpec, make_env_error
from clew.core.objective import Objective
from clew.core.problem import Problem
from clew.core.spaces import Spaces
from clew.core.success import SuccessCriterion
from clew.envs.options import WorldOptions
from clew.envs.world import Source, Task, World
from clew.errors import InputError
from clew.io.gym.goals import find_goal_test
from clew.io.gym.labels import build_action_labels, build_observation_display
from clew.io.gym.masks import create_mask_reader, has_mask_method
from clew.io.gym.spaces import (
    build_feature_schema,
    is_enumerable,
    list_action_names,
    list_discrete_names,
    make_observation_key,
)
from clew.io.gym.step_limit import resolve_step_limit
from clew.io.gym.toy_text import build_tabular_model, has_exact_table
from clew.io.gym.wrappers import list_wrappers
from clew.io.literals import parse_literal
from clew.registry import add_working_directory_to_path

logger = logging.getLogger(__name__)

# These wrappers change no transition, observation or reward.
_TRANSPARENT_WRAPPERS: Final = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# For each prefix of an environment ID, the module whose import registers those environments.
_MODULE_BY_ID_PREFIX: Final = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "clew/": "clew.gym"}


def read_gym(source: Any, options: WorldOptions) -> World:
    """Build the world for `source`, which is an environment or the text `gym:ID`."""
    applicable_options = "max_steps discount stepped success rules rules_seconds"
    if isinstance(source, str):
        applicable_options += " env"
    options.validate_applicable(applicable_options, "this Gymnasium environment")
    if not isinstance(source, str):
        return _build_world(source, partial(_get_same_env, source), None, options)
    env = _make_registered_env(source.removeprefix("gym:"), options)
    try:
        # A run may execute in a process where the ID is not registered, so resolve the entry point here.
        entry_point = env.spec.entry_point
        if not callable(entry_point):
            entry_point = load_env_creator(entry_point)
        make_env = partial(gymnasium.make, replace(env.spec, entry_point=entry_point))
        return _build_world(env, make_env, source, options)
    finally:
        try:
            env.close()
        except Exception as error:
            # This instance only supplied the spaces. A run reports the same error from its own instance.
            logger.info("%s", make_env_error("close", error))


def _get_same_env(env: Any) -> Any:
    """Serve as the factory for an environment that the user constructed."""
    return env


def _make_registered_env(env_id: str, options: WorldOptions) -> Any:
    for prefix, module_name in _MODULE_BY_ID_PREFIX.items():
        if env_id.startswith(prefix):
            with contextlib.suppress(ImportError):
                importlib.import_module(module_name)
    if ":" in env_id:  # The form MODULE:ID.
        add_working_directory_to_path()
    arguments: dict[str, Any] = {
        "max_episode_steps": options.max_steps,
        **{key: parse_literal(value) for key, value in options.env.items()},
        "disable_env_checker": True,
    }
    try:
        # The warning about a deprecated version would only repeat the error that follows it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(env_id, **arguments)
    except Exception as error:
        raise InputError(
            f"gym:{env_id}: Gymnasium cannot make it: {type(error).__name__}: {error}"
        ) from error


def _build_world(
    env: Any, make_env: Callable[[], Any], source_name: str | None, options: WorldOptions
) -> World:
    """Build the world for `env`.

    Args:
        env: The instance whose spaces and attributes are read.
        make_env: Returns the instance for a run.
        source_name: The text `gym:ID`, or None if the user constructed `env`.
        options: The world's options.
    """
    _validate_env(env)
    name = source_name or (env.spec.id if env.spec else type(env.unwrapped).__name__)
    action_names = list_action_names(env.action_space, name)
    observation_key = make_observation_key(env.observation_space, name)
    discovers_observations = not is_enumerable(env.observation_space)
    observation_names = [] if discovers_observations else list_discrete_names(env.observation_space)
    goal_test = find_goal_test(env)
    success_description = SuccessCriterion(options.success, goal_test).description
    spaces = Spaces(
        action_names,
        observation_names,
        allowed=np.ones((len(observation_names), len(action_names)), bool),
        has_goal=success_description is not None,
        features=build_feature_schema(env.observation_space),
    )
    objective = Objective(resolve_step_limit(env, name, options.max_steps), options.discount or 1.0)

    has_transparent_wrappers = all(type(wrapper) in _TRANSPARENT_WRAPPERS for wrapper in list_wrappers(env))
    is_tabular = has_transparent_wrappers and has_exact_table(env.unwrapped) and not has_mask_method(env)
    dynamics: Problem | EnvSpec
    if is_tabular and not options.stepped:
        dynamics = Problem(build_tabular_model(env.unwrapped, spaces, options.success), objective)
    else:
        dynamics = EnvSpec(
            spaces=spaces,
            objective=objective,
            create_env=make_env,
            create_mask_reader=create_mask_reader,
            observation_key=observation_key,
            discovers_observations=discovers_observations,
            success_rule=options.success,
            goal_test=goal_test,
            is_step_limit_requested=options.max_steps is not None,
            description=f"{env} {env.spec}",
            module_name=type(env.unwrapped).__module__,
            is_borrowed=source_name is None,
        )
    task = Task(dynamics, options.drop_belief_options(), success_rule=success_description)
    return World(
        name,
        dynamics.spaces,
        (task,),
        options,
        source=Source(source_name),
        action_labels=build_action_labels(env),
        observation_display=build_observation_display(env),
    )


def _validate_env(env: Any) -> None:
    """Raise InputError unless `env` is one instance of `gymnasium.Env` with both of its spaces."""
    if isinstance(env, type):
        raise InputError(f"{env.__name__} is a class. Pass an instance, as in {env.__name__}().")
    name = type(env).__name__
    if not isinstance(env, gymnasium.Env):
        if hasattr(env, "num_envs"):
            raise InputError(
                f"{name} is a vector environment. Pass a single one, from gymnasium.make and not make_vec."
            )
        raise InputError(f"{name} is not a subclass of gymnasium.Env.")
    for attribute in ("action_space", "observation_space"):
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            raise InputError(f"The `{attribute}` of {name} must be a space from gymnasium.spaces.")

"""Adapt a Gymnasium environment to the episode loop, in which observations and actions are indexes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from clew.array_types import BoolArray
from clew.core.env_spec import EnvSpec, make_env_error
from clew.core.gym_names import DiscoveredFeatureTable, decode_action, encode_observation
from clew.core.spaces import Ending, Spaces
from clew.errors import InputError

MAX_DISCOVERED_OBSERVATIONS: Final = 2**17


class EnvAdapter:
    """An `InspectableEnvironment` that indexes observations in the order of their discovery.

    Args:
        spec: An opened spec. Several adapters may use its instance, one after another.
        seed: The seed of the first `reset`.
        known_observations: The names of observations that get the first indexes, if they are discovered.
    """

    def __init__(self, spec: EnvSpec, seed: int, known_observations: Sequence[str] = ()) -> None:
        self.spec = spec
        self.min_reward = 0.0  # The lowest reward so far, or 0.
        self.action_mask: BoolArray | None = None  # The legal actions at this step, if the environment says.
        # For each observation that has had a mask, the actions that were legal every time.
        self.observation_masks: dict[int, BoolArray] = {}
        # Called with an observation and its entry of `observation_masks`, whenever that changes.
        self.mask_callback: Callable[[int, BoolArray], object] = lambda observation, mask: None

        self._instance = spec.get_instance()
        self._step_env = self._instance.env.step
        self._next_seed: int | None = seed
        self._step_count = 0  # Within the episode.
        action_dtype = self._instance.env.action_space.dtype
        self._env_actions = [decode_action(name, action_dtype) for name in spec.spaces.actions]
        self._get_key = spec.observation_key
        self._index_by_key: dict[Hashable, int] = {}
        self._discovered_names = list(known_observations) if spec.discovers_observations else []
        self._known_index_by_name = {name: index for index, name in enumerate(self._discovered_names)}

    @property
    def observation_names(self) -> Sequence[str]:
        return self._discovered_names if self.spec.discovers_observations else self.spec.spaces.observations

    def get_state(self, observation: int) -> int:
        return observation

    def get_spaces(self, capacity: int | None = None) -> Spaces:
        """Return the spaces with the observations and action masks discovered so far.

        With `capacity`, the spaces are for a learner: `allowed` has that many rows, and nothing is masked.
        """
        spec = self.spec
        names = list(self._discovered_names) if spec.discovers_observations else spec.spaces.observations
        allowed = np.ones((capacity or len(names), len(spec.spaces.actions)), bool)
        available = None
        if self.observation_masks and capacity is None:
            available = allowed.copy()
            for observation, mask in self.observation_masks.items():
                available[observation] = mask
        features = spec.spaces.features
        if features is not None:
            # A learner's spaces have rows for observations that are not yet known.
            features = None if capacity else DiscoveredFeatureTable(features.features, names)
        return Spaces(
            actions=spec.spaces.actions,
            observations=names,
            allowed=allowed,
            has_goal=spec.spaces.has_goal,
            available=available,
            is_open_ended=spec.discovers_observations,
            features=features,
        )

    def reset(self) -> int:
        try:
            result = self._instance.env.reset(seed=self._next_seed)
        except Exception as error:
            raise make_env_error("reset", error) from error
        self._next_seed = None
        self._step_count = 0
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise InputError("The environment's `reset` must return (observation, info), as in Gymnasium.")
        return self._process_observation(result[0], result[1] or {})

    def step(self, action: int, steps_left: int) -> tuple[int, float, int, int]:
        """Take `action` or, if it is masked, the next legal action. So every learner obeys the mask."""
        if self.action_mask is not None:
            action = find_next_legal_action(action, self.action_mask)
        env_action = self._env_actions[action]
        try:
            # The environment may modify an array in place.
            result = self._step_env(env_action if type(env_action) is int else env_action.copy())
        except Exception as error:
            raise make_env_error("step", error) from error
        observation, reward, terminated, truncated, info = _unpack_step(result)
        self._step_count += 1
        if reward < self.min_reward:
            self.min_reward = reward
        if not (terminated or truncated or steps_left == 1):
            return self._process_observation(observation, info), reward, Ending.CONTINUES, 1

        instance = self._instance
        if truncated:
            instance.max_truncated_length = max(instance.max_truncated_length, self._step_count)
        ending = Ending.TERMINATED if terminated else Ending.TIMED_OUT
        if instance.success_criterion.is_success(reward, info.get("is_success"), terminated):
            ending = Ending.GOAL
        return self._get_index(observation), reward, ending, 1

    def _process_observation(self, observation: Any, info: Mapping[str, Any]) -> int:
        """Return the index of an observation on which the agent will act, and record its action mask."""
        index = self._get_index(observation)
        self.action_mask = self._instance.read_action_mask(observation, info)
        if self.action_mask is not None:
            self._update_observation_mask(index, self.action_mask)
        return index

    def _update_observation_mask(self, observation: int, mask: BoolArray) -> None:
        """Intersect the stored mask with `mask`. If the intersection is empty, `mask` replaces it."""
        previous = self.observation_masks.get(observation)
        if previous is not None:
            if previous is mask or not (previous & ~mask).any():
                return
            intersection = previous & mask
            if intersection.any():
                mask = intersection
        self.observation_masks[observation] = mask
        self.mask_callback(observation, mask)

    def _get_index(self, observation: Any) -> int:
        try:
            key = self._get_key(observation)
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"The environment gave the observation {observation!r:.100}, which does not fit its space, "
                f"{self._instance.env.observation_space!s:.100}: {error}."
            ) from error
        index = self._index_by_key.get(key)
        if index is None:
            index = self._assign_index(observation, key)
            self._index_by_key[key] = index
        return index

    def _assign_index(self, observation: Any, key: Any) -> int:
        names = self.observation_names
        if not self.spec.discovers_observations:
            index = int(key) - int(names[0])
            if not 0 <= index < len(names):
                raise InputError(
                    f"The environment gave the observation {observation}, which is outside its space."
                )
            return index
        name = str(key) if isinstance(key, int) else encode_observation(observation)
        if name in self._known_index_by_name:
            return self._known_index_by_name[name]
        if len(names) == MAX_DISCOVERED_OBSERVATIONS:
            raise InputError(
                f"Over {MAX_DISCOVERED_OBSERVATIONS:,} observations were seen. "
                "Wrap the environment to reduce its observation space."
            )
        self._discovered_names.append(name)
        return len(self._discovered_names) - 1


def find_next_legal_action(action: int, action_mask: BoolArray) -> int:
    """Return the first action that `action_mask` allows, searching cyclically from `action`."""
    while not action_mask[action]:
        action = (action + 1) % len(action_mask)
    return action


def _unpack_step(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """Validate the `result` of an environment's `step`, and convert its values to Python's types."""
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError) as error:
        raise InputError(
            "The environment's `step` must return five values, as in Gymnasium: observation, reward, "
            "terminated, truncated and info. Old Gym's has four."
        ) from error
    try:
        reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The environment gave the reward {reward!r:.60}. Expected one number.") from error
    if not math.isfinite(reward):
        raise InputError(f"The environment gave the reward {reward}. Rewards must be finite.")
    if type(info) is not dict:
        if not isinstance(info, Mapping | None):
            raise InputError(f"The environment gave the info {info!r:.60}. Expected a dict.")
        info = info or {}
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated = _to_flag("terminated", terminated)
        truncated = _to_flag("truncated", truncated)
    return observation, reward, terminated, truncated, info


def _to_flag(name: str, value: Any) -> bool:
    if isinstance(value, Mapping) or np.size(value) != 1:
        raise InputError(f"The environment gave {value!r:.60} as `{name}`. Expected one boolean.")
    return bool(np.ravel(value)[0])

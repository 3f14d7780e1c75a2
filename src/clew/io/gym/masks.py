"""Read an environment's action mask, in any of the common conventions."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final

import numpy as np
from gymnasium.spaces import Dict, MultiDiscrete

from clew.array_types import BoolArray, IntArray
from clew.core.env_spec import MaskReader, make_env_error
from clew.errors import InputError

_MAX_CACHED_MASK_COUNT: Final = 4096


def has_mask_method(env: Any) -> bool:
    """Return whether `env`, or anything that it wraps, has sb3-contrib's method `action_masks`."""
    return bool(env.has_wrapper_attr("action_masks")) and callable(env.get_wrapper_attr("action_masks"))


def create_mask_reader(env: Any) -> MaskReader:
    """Return a function that reads the first mask that `env` gives.

    The sources are `info["action_mask"]` (Gymnasium), `action_masks()` (sb3-contrib), and the key
    `action_mask` of the observation (RLlib and PettingZoo).
    """
    space = env.action_space
    sizes = space.nvec.ravel() if isinstance(space, MultiDiscrete) else np.array([space.n])
    mask_method = env.get_wrapper_attr("action_masks") if has_mask_method(env) else None
    is_observed = isinstance(env.observation_space, Dict) and "action_mask" in env.observation_space.spaces

    @lru_cache(_MAX_CACHED_MASK_COUNT)
    def convert_array(data: bytes, dtype: np.dtype[Any], is_from_method: bool) -> BoolArray:
        return _convert_mask(np.frombuffer(data, dtype), sizes, is_from_method)

    def read_action_mask(observation: Any, info: Mapping[str, Any]) -> BoolArray | None:
        mask = info.get("action_mask")
        is_from_method = False
        if mask is None:
            if mask_method is not None:
                is_from_method = True
                try:
                    mask = mask_method()
                except Exception as error:
                    raise make_env_error("action_masks", error) from error
            elif is_observed:
                mask = observation["action_mask"]
            if mask is None:
                return None
        if isinstance(mask, np.ndarray) and not mask.dtype.hasobject:
            return convert_array(mask.tobytes(), mask.dtype, is_from_method)
        return _convert_mask(mask, sizes, is_from_method)

    return read_action_mask


def _convert_mask(mask: Any, sizes: IntArray, is_from_method: bool) -> BoolArray:
    """Return one flag for each action of a space whose dimensions have `sizes`.

    `mask` has a flag for each action, or one for each value of each dimension. Where those counts are equal,
    a tuple of masks and a mask from `action_masks()` mean the latter.
    """
    is_legal = _flatten_mask(mask)
    action_count = int(sizes.prod())
    if len(sizes) > 1 and len(is_legal) == sizes.sum():
        is_nested_tuple = isinstance(mask, tuple) and len(mask) < len(is_legal)
        if len(is_legal) == action_count and not (is_from_method or is_nested_tuple):
            raise InputError(
                f"The environment's action mask, {mask}, may have a flag for each of its {action_count} "
                "actions, or one for each value of each dimension. Give a tuple with one mask for each "
                "dimension, as `MultiDiscrete.sample` takes."
            )
        dimension_masks = np.split(is_legal, sizes.cumsum()[:-1])
        is_legal = np.logical_and.reduce(np.meshgrid(*dimension_masks, indexing="ij")).ravel()
    if len(is_legal) != action_count or not is_legal.any():
        raise InputError(
            f"The environment's action mask, {mask}, must have a flag for each of its {action_count} "
            "actions, and allow at least one."
        )
    return is_legal


def _flatten_mask(mask: Any) -> BoolArray:
    """Concatenate the flags in `mask`, which may be a ragged nested sequence, in row-major order."""
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flatten_mask(item) for item in mask])
    flags = np.ravel(mask)
    is_legal: BoolArray = flags == 1
    if np.count_nonzero(flags) != np.count_nonzero(is_legal):
        raise InputError(f"The environment's action mask, {mask}, must hold only 0 and 1, or booleans.")
    return is_legal

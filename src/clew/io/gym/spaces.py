"""Convert Gymnasium's action and observation spaces to names and hashable keys."""

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Final

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from clew.core.features import Feature, FeatureKind, FeatureTable
from clew.core.gym_names import DiscoveredFeatureTable, encode_observation, flatten_observation
from clew.core.lazy import LazySequence
from clew.errors import InputError

_MAX_ACTION_COUNT: Final = 4096
_MAX_ELEMENT_COUNT: Final = 4096  # In an observation that is an array.
_MAX_ENUMERATED_OBSERVATION_COUNT: Final = 1_000_000
_WRAPPER_ADVICE: Final = "Wrap the environment to make it discrete, for instance with gymnasium.wrappers.{}."


def is_enumerable(space: Any) -> bool:
    """Return whether to list the observations of `space` in advance, and not discover them by stepping."""
    return isinstance(space, Discrete) and bool(space.n <= _MAX_ENUMERATED_OBSERVATION_COUNT)


def list_discrete_names(space: Any) -> LazySequence[str]:
    """Return the values of a `Discrete` space as text."""
    start = int(space.start)
    return LazySequence(int(space.n), lambda index: str(start + index))


def list_action_names(space: Any, env_name: str) -> tuple[str, ...]:
    """Return each action of `space` as compact JSON. `env_name` is used in error messages."""
    if not isinstance(space, Discrete | MultiDiscrete):
        advice = _WRAPPER_ADVICE.format("DiscretizeAction")
        raise InputError(f"{env_name}: its actions are {space}, not Discrete or MultiDiscrete. {advice}")
    action_count = int(space.n) if isinstance(space, Discrete) else math.prod(space.nvec.ravel().tolist())
    if action_count > _MAX_ACTION_COUNT:
        raise InputError(f"{env_name}: it has {action_count:,} actions; the limit is {_MAX_ACTION_COUNT:,}.")
    if isinstance(space, Discrete):
        return tuple(list_discrete_names(space))
    offsets = (np.unravel_index(index, space.nvec.ravel()) for index in range(action_count))
    return tuple(encode_observation(np.reshape(offset, space.shape) + space.start) for offset in offsets)


def make_observation_key(space: Any, env_name: str) -> Callable[[Any], Hashable]:
    """Return a fast function from an observation in `space` to a hashable key that identifies it.

    It raises TypeError, ValueError or KeyError for a value of another type or form. `env_name` is used in
    error messages.
    """
    return _to_integer if isinstance(space, Discrete) else _make_key(space, env_name)


def _make_key(space: Any, env_name: str) -> Callable[[Any], Hashable]:
    """Values with different names, such as `[1]` and `[true]`, get different keys: rules match names."""
    if isinstance(space, Dict):
        field_keys = [(field, _make_key(subspace, env_name)) for field, subspace in space.items()]
        return partial(_get_dict_key, field_keys)
    if isinstance(space, Tuple):
        item_keys = [_make_key(subspace, env_name) for subspace in space]
        return lambda value: tuple([key(item) for key, item in zip(item_keys, value, strict=True)])
    if isinstance(space, Discrete):
        return _get_scalar_key
    if space.dtype is not None and space.dtype.kind == "U":  # `Text`, and MiniGrid's mission space.
        return str
    if space.dtype is None or space.dtype.kind not in "biu":
        raise InputError(
            f"{env_name}: its observations, {space}, are continuous or of a kind that clew cannot enumerate. "
            f"{_WRAPPER_ADVICE.format('DiscretizeObservation')}"
        )
    element_count = np.prod(space.shape)
    if element_count > _MAX_ELEMENT_COUNT:
        raise InputError(
            f"{env_name}: its observations have {element_count:,} elements; "
            f"the limit is {_MAX_ELEMENT_COUNT:,}. Wrap it to make them smaller."
        )
    return partial(_get_array_key, space.dtype, space.shape)


def _get_dict_key(field_keys: list[tuple[str, Callable[[Any], Hashable]]], value: Any) -> Hashable:
    if len(value) != len(field_keys):
        raise ValueError(f"expected the keys {[field for field, _ in field_keys]}")
    return tuple([key(value[field]) for field, key in field_keys])


def _to_integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        return int(_to_integer_array(value).item())  # A NumPy boolean, or an array of one element.


def _get_scalar_key(value: Any) -> Hashable:
    if type(value) is int or isinstance(value, np.integer):
        return value
    return _to_integer(value), encode_observation(value)


def _get_array_key(dtype: np.dtype[Any], shape: tuple[int, ...], value: Any) -> Hashable:
    array = _to_integer_array(value)
    if array.dtype == dtype and array.shape == shape:
        return array.tobytes()
    converted = array.astype(dtype)
    if not np.array_equal(converted, array):
        raise ValueError(f"its values do not fit in {dtype}")
    has_standard_name = array.shape == shape and (array.dtype.kind == "b") == (dtype.kind == "b")
    return converted.tobytes() if has_standard_name else encode_observation(value)


def _to_integer_array(value: Any) -> np.ndarray[Any, Any]:
    array = np.asarray(value)
    if array.dtype.kind not in "biu":
        raise TypeError(f"expected integers, not {array.dtype}")
    return array


def build_feature_schema(space: Any) -> FeatureTable | None:
    """Return a table with the features of `space` and no rows, or None if it is one number or one text."""
    kinds = _describe_kinds(space)
    if isinstance(kinds, str):
        return None
    schema = [Feature(name, FeatureKind(str(kind))) for name, kind in flatten_observation(kinds).items()]
    return DiscoveredFeatureTable(schema, ())


def _describe_kinds(space: Any) -> Any:
    """Return a nested value in the form of an observation, in which each element is its feature's kind."""
    if isinstance(space, Dict):
        return {field: _describe_kinds(subspace) for field, subspace in space.items()}
    if isinstance(space, Tuple):
        return list(map(_describe_kinds, space))
    if space.dtype.kind == "U":
        return FeatureKind.CATEGORICAL
    is_boolean = isinstance(space, MultiBinary) or space.dtype.kind == "b"
    return np.full(space.shape, FeatureKind.BOOLEAN if is_boolean else FeatureKind.INTEGER).tolist()

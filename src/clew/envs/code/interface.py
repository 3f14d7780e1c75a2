"""The members of a code model, and the validation of their values and results."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from enum import Enum
from typing import Any, Final, NamedTuple, Protocol

import numpy as np

from clew.core.features import FeatureValue, convert_feature_value
from clew.errors import InputError, format_list

_MEMBER_NAMES: Final = ("actions", "discount", "max_steps", "reset", "step")
_PLAIN_TYPES: Final = frozenset([bool, int, str])  # Feature values that need no conversion.
_FLAG_TYPES: Final = (int, np.integer, np.bool_)
_NUMBER_TYPES: Final = (int, float, np.integer, np.floating, np.bool_)

# A name, the (name, value) pairs of the features that are present, or None.
type ObservationKey = str | tuple[tuple[str, FeatureValue], ...] | None


class ModelRng(Protocol):
    """The only source of randomness that a code model may use."""

    def bernoulli(self, p: float, /) -> bool: ...
    def choice[T](self, options: Iterable[T], p: Iterable[float] | None = None) -> T: ...
    def normal(self, mean: float, standard_deviation: float) -> float: ...
    def random(self) -> float: ...


class CodeModel(Protocol):
    """A POMDP as a generative model. A state is any hashable value."""

    @property
    def actions(self) -> Sequence[str]: ...
    @property
    def discount(self) -> float: ...
    @property
    def max_steps(self) -> int | None: ...

    def reset(self, rng: ModelRng, /) -> tuple[Any, Any]:
        """Return (state, observation)."""

    def step(self, state: Any, action: str, rng: ModelRng, /) -> tuple[Any, ...]:
        """Return (state, observation, reward, terminated), and optionally a dict of named costs."""


class Outcome(NamedTuple):
    """A validated, hashable result of `reset` or `step`."""

    state: Hashable
    observation: ObservationKey
    reward: float = 0.0
    terminated: bool = False
    costs: tuple[tuple[str, float], ...] = ()


def is_code_model(source: object) -> bool:
    """Return whether `source` is meant as a code model, or as the class of one. It may lack some members."""
    return (hasattr(source, "reset") or hasattr(source, "step")) and not hasattr(source, "action_space")


def validate_members(model: object) -> None:
    """Raise InputError unless `model` has every member of `CodeModel`."""
    if missing_names := [name for name in _MEMBER_NAMES if not hasattr(model, name)]:
        raise InputError(
            f"it has no {format_list(missing_names)}. A model has the members {format_list(_MEMBER_NAMES)}."
        )


def parse_actions(actions: Any) -> tuple[str, ...]:
    """Validate a model's `actions`. A set is rejected, because its order differs between processes."""
    is_ordered = isinstance(actions, Sequence | Mapping) and not isinstance(actions, str | Set)
    if not (is_ordered and actions and all(isinstance(action, str) and action for action in actions)):
        raise InputError(f"actions must be a list of one or more names; got {actions!r:.80}.")
    if repeated_names := [name for name, count in Counter(actions).items() if count > 1]:
        raise InputError(f"actions has {repeated_names[0]!r} more than once.")
    return tuple(actions)


def parse_reset_result(result: Any) -> Outcome:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise InputError(f"it must return (state, observation); got {result!r:.80}.")
    return Outcome(_parse_state(result[0]), _parse_observation(result[1]))


def parse_step_result(result: Any) -> Outcome:
    if not (isinstance(result, (tuple, list)) and len(result) in (4, 5)):
        raise InputError(
            "it must return (state, observation, reward, terminated), and optionally a dict of costs; "
            f"got {result!r:.80}."
        )
    terminated = result[3]
    if not (isinstance(terminated, _FLAG_TYPES) and terminated in (0, 1)):
        raise InputError(f"terminated, the fourth item, must be True or False; got {terminated!r:.80}.")
    return Outcome(
        _parse_state(result[0]),
        _parse_observation(result[1]),
        _parse_number("the reward, the third item,", result[2]),
        bool(terminated),
        _parse_costs(result[4]) if len(result) == 5 else (),
    )


def _parse_state(state: Any) -> Any:
    try:
        hash(state)
    except TypeError:
        raise InputError(
            f"the state must be hashable, such as a tuple or a frozen dataclass; got {state!r:.80}."
        ) from None
    return state


def _parse_observation(observation: Any) -> ObservationKey:
    if isinstance(observation, (dict, Mapping)):
        if not all(map(isinstance, observation, itertools.repeat(str))):
            raise InputError(f"a feature's name must be a string; got {observation!r:.80}.")
        if _PLAIN_TYPES.issuperset(map(type, observation.values())):  # The common case.
            return tuple(observation.items())
        pairs = [(name, _parse_feature(name, value)) for name, value in observation.items()]
        return tuple([pair for pair in pairs if pair[1] is not None])
    if observation is None:
        return None
    if not (isinstance(observation, str) and observation):
        raise InputError(
            f"the observation must be a dict of features, a name or None; got {observation!r:.80}."
        )
    return str.__str__(observation)  # The text of a subclass, such as an enum.


def _parse_feature(name: str, value: Any) -> FeatureValue:
    is_primitive_enum = isinstance(value, Enum) and isinstance(value, int | str)
    return convert_feature_value(name, value.value if is_primitive_enum else value)


def _parse_number(description: str, value: Any) -> float:
    if not (isinstance(value, _NUMBER_TYPES) and math.isfinite(value)):
        raise InputError(f"{description} must be a finite number; got {value!r:.80}.")
    return float(value)


def _parse_costs(costs: Any) -> tuple[tuple[str, float], ...]:
    if not (isinstance(costs, Mapping) and all(isinstance(name, str) for name in costs)):
        raise InputError(f"the fifth item must be a dict of costs by name; got {costs!r:.80}.")
    return tuple(sorted((name, _parse_number(f"the cost {name!r}", cost)) for name, cost in costs.items()))

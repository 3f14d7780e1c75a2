"""Enumerate the executions of a function whose only randomness is its `rng` argument.

The function is called once for each path through its tree of random choices, depth first. Each call replays a
prefix of the choices of the one before, and takes the first branch of every choice after that prefix.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, NoReturn

from clew.errors import InputError

MAX_CHOICE_COUNT: Final = 1000  # In one call.
_PROBABILITY_TOLERANCE: Final = 1e-9  # For one probability, such as 1 - 0.9 - 0.1.
_SUM_TOLERANCE: Final = 1e-4  # A larger deviation from 1 is an error, not rounding in the input.

NOT_REPEATABLE_MESSAGE: Final = (
    "it is not repeatable: the same arguments and random choices gave different results. Take all randomness "
    "from `rng`, keep everything that changes in the state, and use states that compare by value."
)


class NotEnumerableError(InputError):
    """A valid model that can only be sampled: it has continuous randomness, or is too large."""


class RngInterrupt(BaseException):
    """Carries `error` out through the model's code, past any `except Exception` in it."""

    def __init__(self, error: InputError) -> None:
        self.error = error


@dataclass(slots=True)
class _ChoicePoint:
    signature: object  # The arguments that a replay must repeat.
    branches: list[tuple[int, float]]  # (option index, probability of the path so far), the current one last.


class ReplayRng:
    """A `ModelRng` that follows one path at a time. Call the function, and then `advance`, until it fails."""

    def __init__(self) -> None:
        self._path: list[_ChoicePoint] = []
        self._depth = 0

    def bernoulli(self, p: float) -> bool:
        if self._depth == len(self._path):
            probability = _parse_probability("bernoulli", p)
            self._add_choice_point(p, (1 - probability, probability))
        return self._replay_choice(p) == 1

    def choice[T](self, options: Iterable[T], p: Iterable[float] | None = None) -> T:
        sequence = options if isinstance(options, Sequence) else list(options)
        weights = None if p is None else list(p)
        signature = (len(sequence), weights)
        if self._depth == len(self._path):
            self._add_choice_point(signature, _parse_distribution(len(sequence), weights))
        return sequence[self._replay_choice(signature)]

    def normal(self, mean: float, standard_deviation: float) -> float:
        _reject_continuous("normal")

    def random(self) -> float:
        _reject_continuous("random")

    @property
    def path_probability(self) -> float:
        """The probability of the choices on the current path."""
        return self._path[-1].branches[-1][1] if self._path else 1.0

    def advance(self) -> bool:
        """Move to the next path, and return whether there is one."""
        path = self._path
        if self._depth < len(path):
            raise InputError(NOT_REPEATABLE_MESSAGE)
        self._depth = 0
        while path and len(path[-1].branches) == 1:
            path.pop()
        if path:
            path[-1].branches.pop()
        return bool(path)

    def _add_choice_point(self, signature: object, probabilities: Sequence[float]) -> None:
        if self._depth == MAX_CHOICE_COUNT:
            raise RngInterrupt(NotEnumerableError(f"it makes over {MAX_CHOICE_COUNT:,} random choices."))
        prefix_probability = self.path_probability
        branches = [(index, prefix_probability * p) for index, p in enumerate(probabilities) if p > 0]
        self._path.append(_ChoicePoint(signature, branches[::-1]))

    def _replay_choice(self, signature: object) -> int:
        point = self._path[self._depth]
        if point.signature != signature:
            raise RngInterrupt(InputError(NOT_REPEATABLE_MESSAGE))
        self._depth += 1
        return point.branches[-1][0]


def _reject_continuous(method_name: str) -> NoReturn:
    message = f"it calls rng.{method_name}, which has infinitely many outcomes. Use bernoulli or choice."
    raise RngInterrupt(NotEnumerableError(message))


def _parse_probability(method_name: str, value: Any) -> float:
    if not -_PROBABILITY_TOLERANCE <= value <= 1 + _PROBABILITY_TOLERANCE:
        raise RngInterrupt(InputError(f"rng.{method_name} needs probabilities from 0 to 1; got {value}."))
    return min(max(float(value), 0.0), 1.0)


def _parse_distribution(option_count: int, weights: list[float] | None) -> list[float]:
    if not option_count:
        raise RngInterrupt(InputError("rng.choice needs at least one option."))
    if weights is None:
        return [1 / option_count] * option_count
    if len(weights) != option_count:
        raise RngInterrupt(InputError(f"rng.choice has {option_count} options, but p has {len(weights)}."))
    probabilities = [_parse_probability("choice", weight) for weight in weights]
    total = math.fsum(probabilities)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise RngInterrupt(InputError(f"the probabilities of rng.choice sum to {total:g}, not 1."))
    return [probability / total for probability in probabilities]

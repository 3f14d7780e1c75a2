"""Find the reachable states of a code model breadth first, with the distribution of each step's outcomes."""

import itertools
import random
import statistics
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from clew.envs.code.interface import CodeModel, Outcome, parse_reset_result, parse_step_result
from clew.envs.code.replay_rng import NOT_REPEATABLE_MESSAGE, NotEnumerableError, ReplayRng, RngInterrupt
from clew.errors import InputError

MAX_STATE_COUNT: Final = 50_000
# A path is one sequence of random choices. Paths are counted before equal outcomes are merged.
MAX_PATH_COUNT: Final = 1_000_000
MAX_PATH_COUNT_PER_CALL: Final = 100_000
# To test repeatability, the steps from the first states are enumerated twice, and then from every n-th state.
_ALWAYS_REPEATED_STATE_COUNT: Final = 64
_REPEAT_INTERVAL: Final = 16
# The remaining paths are estimated after this many, and again whenever their number has doubled.
_FIRST_ESTIMATE_PATH_COUNT: Final = 20_000
_ESTIMATE_SAMPLE_SIZE: Final = 9
_ESTIMATE_SAFETY_FACTOR: Final = 1.5

type Distribution = dict[Outcome, float]


class Enumeration(NamedTuple):
    """The reachable part of a model.

    Attributes:
        state_indexes: The index of each state in which an episode can act.
        initial: The outcomes of `reset`.
        rows: The outcomes of `step`, at `state_index * action_count + action_index`. An outcome that ends
            every episode that reaches it may lead to a state that is not in `state_indexes`.
    """

    state_indexes: dict[Hashable, int]
    initial: Distribution
    rows: list[Distribution]


def enumerate_model(model: CodeModel, actions: Sequence[str], step_limit: int | None) -> Enumeration:
    """Enumerate `model`. `step` is never called on a state that is only reached at the end of an episode.

    Raises:
        NotEnumerableError: If the model has continuous randomness, or exceeds a limit.
        InputError: If the model is invalid.
    """
    enumerator = _Enumerator(model, actions)
    initial = enumerator.enumerate_reset()
    state_indexes: dict[Hashable, int] = {}
    states = _add_new_states(state_indexes, initial)
    depths = [0] * len(states)  # The minimum number of steps to each state.
    rows: list[Distribution] = []
    path_count = 0
    next_estimate_path_count = _FIRST_ESTIMATE_PATH_COUNT
    for index, state in enumerate(states):  # The list grows during the loop.
        if path_count >= next_estimate_path_count:
            next_estimate_path_count = 2 * path_count
            _validate_estimated_size(enumerator, states[index:])
        should_repeat = index < _ALWAYS_REPEATED_STATE_COUNT or index % _REPEAT_INTERVAL == 0
        distributions, state_path_count = enumerator.enumerate_steps(state, should_repeat)
        rows += distributions
        path_count += state_path_count
        if path_count > MAX_PATH_COUNT:
            raise NotEnumerableError(f"it has over {MAX_PATH_COUNT:,} outcomes, the limit.")
        if depths[index] + 1 != step_limit:
            new_states = _add_new_states(state_indexes, itertools.chain(*distributions))
            states += new_states
            depths += [depths[index] + 1] * len(new_states)
    return Enumeration(state_indexes, initial, rows)


def _add_new_states(state_indexes: dict[Hashable, int], outcomes: Iterable[Outcome]) -> list[Hashable]:
    """Index the unseen states in which an episode continues, and return them."""
    new_states = []
    for outcome in outcomes:
        if not outcome.terminated and outcome.state not in state_indexes:
            state_indexes[outcome.state] = len(state_indexes)
            new_states.append(outcome.state)
    if len(state_indexes) > MAX_STATE_COUNT:
        raise NotEnumerableError(f"it has over {MAX_STATE_COUNT:,} reachable states, the limit.")
    return new_states


def _validate_estimated_size(enumerator: _Enumerator, pending_states: Sequence[Hashable]) -> None:
    """Fail early if a sample shows that `pending_states` alone would far exceed MAX_PATH_COUNT."""
    sample = random.Random(0).sample(pending_states, min(len(pending_states), _ESTIMATE_SAMPLE_SIZE))
    path_counts = [enumerator.enumerate_steps(state, should_repeat=False)[1] for state in sample]
    # Unlike the mean, the median is not raised by one unusual state.
    estimate = statistics.median_low(path_counts) * len(pending_states)
    if estimate > _ESTIMATE_SAFETY_FACTOR * MAX_PATH_COUNT:
        raise NotEnumerableError(
            f"the states found so far have about {round(estimate, -5):,} outcomes; "
            f"the limit is {MAX_PATH_COUNT:,}."
        )


class _Enumerator:
    """Enumerates single calls, and raises errors that name the call."""

    def __init__(self, model: CodeModel, actions: Sequence[str]) -> None:
        self._model = model
        self._actions = actions
        # Repeating a call would miss a rare event that another generator decides, so these are watched too.
        self._generators = _find_generators(model)

    def enumerate_reset(self) -> Distribution:
        try:
            return self._enumerate_checked(
                self._model.reset, parse_reset_result, should_repeat=True, should_watch_generators=True
            )[0]
        except InputError as error:
            raise type(error)(f"reset: {error}") from error.__cause__

    def enumerate_steps(
        self, state: Hashable, should_repeat: bool, watch_each_action: bool = False
    ) -> tuple[list[Distribution], int]:
        """Return a distribution for each action, and the total number of paths.

        Args:
            should_repeat: Whether to enumerate twice, and compare the results.
            watch_each_action: Whether to compare the generators' states for each action, and not only once.
        """
        generator_states = self._get_generator_states()
        state_text = repr(state)
        state_hash = hash(state)

        def parse_result(result: Any) -> Outcome:
            if hash(state) != state_hash:
                raise _make_mutation_error(state)
            return parse_step_result(result)

        distributions = []
        total_path_count = 0
        for action in self._actions:
            try:
                distribution, path_count = self._enumerate_checked(
                    partial(self._model.step, state, action), parse_result, should_repeat, watch_each_action
                )
                if repr(state) != state_text:  # The hash may omit a field.
                    raise _make_mutation_error(state)
            except InputError as error:
                location = f"step from state {state_text:.200} with action {str(action)!r}"
                raise type(error)(f"{location}: {error}") from error.__cause__
            distributions.append(distribution)
            total_path_count += path_count
        if not watch_each_action and self._get_generator_states() != generator_states:
            return self.enumerate_steps(state, should_repeat, watch_each_action=True)
        return distributions, total_path_count

    def _enumerate_checked(
        self,
        function: Callable[[ReplayRng], Any],
        parse_result: Callable[[Any], Outcome],
        should_repeat: bool,
        should_watch_generators: bool,
    ) -> tuple[Distribution, int]:
        generator_states = self._get_generator_states() if should_watch_generators else None
        result = _enumerate_call(function, parse_result)
        if should_watch_generators and self._get_generator_states() != generator_states:
            raise InputError("it is not repeatable: it draws from its own random generator. Use `rng`.")
        if should_repeat and _enumerate_call(function, parse_result) != result:
            raise InputError(NOT_REPEATABLE_MESSAGE)
        return result

    def _get_generator_states(self) -> list[object]:
        return [_get_generator_state(generator) for generator in self._generators]


def _enumerate_call(
    function: Callable[[ReplayRng], Any], parse_result: Callable[[Any], Outcome]
) -> tuple[Distribution, int]:
    """Call `function` once for each path. Return the distribution of outcomes, and the number of paths."""
    rng = ReplayRng()
    distribution: Distribution = {}
    for path_count in range(1, MAX_PATH_COUNT_PER_CALL + 1):
        try:
            result = function(rng)
        except RngInterrupt as interrupt:
            raise interrupt.error from None
        except (Exception, SystemExit) as error:
            raise InputError(f"it raises {describe_exception(error)}") from error
        outcome = parse_result(result)
        if probability := rng.path_probability:  # A long product can underflow.
            distribution[outcome] = distribution.get(outcome, 0.0) + probability
        if not rng.advance():
            return distribution, path_count
    raise NotEnumerableError(f"it has over {MAX_PATH_COUNT_PER_CALL:,} outcomes, the limit for one call.")


def describe_exception(error: BaseException) -> str:
    """Return the type and message of an exception from the user's code, with the last line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]  # The first frame is the caller's.
    own_frames = [frame for frame in frames if frame.filename == frames[0].filename]
    location = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in own_frames[-1:])
    return f"{type(error).__name__}: {error}{location}."


def _make_mutation_error(state: Hashable) -> InputError:
    return InputError(f"it mutates its input state, to {state!r:.200}. Return a new state instead.")


def _find_generators(model: CodeModel) -> list[Any]:
    """Return the global random generators, and those in the model's attributes, class and module."""
    namespaces = (
        getattr(model, "__dict__", {}),
        vars(type(model)),
        getattr(model.step, "__globals__", {}),
    )
    return [random, np.random] + [
        value
        for namespace in namespaces
        for value in namespace.values()
        if type(value) in (random.Random, np.random.Generator, np.random.RandomState)
    ]


def _get_generator_state(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    _, key, *position = generator.get_state()
    return key.tobytes(), position

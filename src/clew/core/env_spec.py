"""Dynamics that can only be stepped: a Gymnasium environment whose model is unknown."""

import re
from collections.abc import Buffer, Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from clew.array_types import BoolArray
from clew.core.dynamics import Dynamics
from clew.core.objective import Objective
from clew.core.spaces import Spaces
from clew.core.success import GoalTest, SuccessCriterion
from clew.errors import InputError

type MaskReader = Callable[[Any, Mapping[str, Any]], BoolArray | None]
"""Maps an observation and its `info` to the legal actions, or to None if the environment gives no mask."""


def make_env_error(method_name: str, error: Exception) -> InputError:
    """Return the error to raise from `error`, which the environment's method `method_name` raised."""
    return InputError(f"The environment's `{method_name}` raised {type(error).__name__}: {error}")


@dataclass(eq=False)
class EnvInstance:
    """A live environment, and what all the episodes of one run have revealed about it."""

    env: Any
    success_criterion: SuccessCriterion
    read_action_mask: MaskReader
    max_truncated_length: int = 0  # The longest episode that the environment itself truncated, in steps.


@dataclass(frozen=True, eq=False, kw_only=True)
class EnvSpec(Dynamics):
    """How to create an environment, and what is known about it without stepping."""

    spaces: Spaces  # It lists no observations if they have to be discovered.
    objective: Objective
    create_env: Callable[[], Any]
    create_mask_reader: Callable[[Any], MaskReader]  # Takes an environment instance.
    observation_key: Callable[[Any], Hashable]  # Validates an observation, and maps it to a hashable key.
    discovers_observations: bool
    success_rule: str | None  # The user's rule for the `SuccessCriterion`.
    goal_test: GoalTest | None
    is_step_limit_requested: (
        bool  # If false, the limit is the one that the environment declares, or a default.
    )
    description: str
    module_name: str  # The module that defines the environment's class.
    is_borrowed: bool = False  # Whether `create_env` returns the user's instance, which must not be closed.
    instance: EnvInstance | None = None  # Set by `open`.

    missing_model_reason = "this environment can only be stepped"

    @contextmanager
    def open(self) -> Iterator[Self]:
        """Create one instance for the whole run, because each call of `make` may generate another map."""
        try:
            env = self.create_env()
        except Exception as error:
            raise make_env_error("__init__", error) from error
        try:
            criterion = SuccessCriterion(self.success_rule, self.goal_test, env.unwrapped)
            yield replace(self, instance=EnvInstance(env, criterion, self.create_mask_reader(env)))
        except BaseException as run_error:
            try:
                self._close(env)
            except InputError as close_error:
                if str(close_error) != str(run_error):
                    run_error.add_note(str(close_error))  # The first error is the cause, so it propagates.
            raise
        self._close(env)

    def _close(self, env: Any) -> None:
        if self.is_borrowed:
            return
        try:
            env.close()
        except Exception as error:
            raise make_env_error("close", error) from error

    def get_instance(self) -> EnvInstance:
        assert self.instance is not None, "The EnvSpec must be opened first."
        return self.instance

    def iter_digest_parts(self) -> Iterator[Buffer]:
        yield re.sub(r"0x\w+", "", self.description).encode()  # Memory addresses differ between processes.

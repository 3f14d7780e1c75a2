"""The learner interface. A `Learner` holds parameters, and builds the agent that the episode loop runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, cast

import numpy as np

from clew.algorithm_config import AlgorithmConfig, Extras
from clew.array_types import IntArray
from clew.asp.plans import SymbolicModel
from clew.core.environment import Agent
from clew.core.objective import UNLIMITED
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.errors import InputError
from clew.jit.random import Rng
lazy from clew.evaluation.log_split import LogSplit
lazy from clew.planning.base import Solved, SolveOptions


@dataclass(frozen=True)
class Brief:
    """All the information that an agent gets before a task. It holds no reference to the environment."""

    # `spaces.allowed` excludes only unavailable actions, unless `side_information` includes "allowed".
    spaces: Spaces
    max_steps: int  # The step limit of a training episode.
    discount: float
    rng: Rng
    goal_reward: float = 0.0  # The part of the last step's reward that is paid for reaching the goal.
    # Set if `side_information` includes "rules". The rules may disagree with the environment.
    rules: SymbolicModel | None = None

    def knowledge(self) -> SymbolicModel:
        """Return the model that the rules define. The learner's `side_information` must include "rules"."""
        if self.rules is None:
            raise InputError('This learner reads the rules, so its `side_information` must include "rules".')
        return self.rules

    @property
    def observations(self) -> int:
        """The number of observations."""
        return len(self.spaces.allowed)

    @property
    def actions(self) -> int:
        """The number of actions."""
        return len(self.spaces.actions)

    @property
    def seed(self) -> int:
        """A seed for an agent that has its own random number generator."""
        return int(self.rng.state)


class RolloutRequest(NamedTuple):
    """A request to run `agent` for whole episodes, until either count is reached.

    A request with no agent only returns control to the training loop during a long computation.
    """

    agent: Any = None
    episode_count: int = UNLIMITED
    step_count: int = UNLIMITED


class RemainingBudget(Protocol):
    """The environment steps and the time that a `BatchLearner` may still use on the current task."""

    def get_step_count(self) -> int: ...

    def get_remaining_steps(self) -> float: ...

    def get_remaining_seconds(self) -> float: ...


class BatchLearner:
    """An alternative to `Agent` that alternates between computation and batches of episodes."""

    # Steps for each task, used in place of `Learner.schedule`. Training stops earlier on convergence.
    default_budget: int
    converged = False  # Whether more training would leave the controller unchanged.
    stops_on_convergence = False  # Whether convergence also ends training under a budget that the user set.

    def set_initial_controller(self, controller: RuleTable) -> None:
        """Start from `controller`. The final controller must be at least as good."""
        raise NotImplementedError

    def generate_rollouts(self, budget: RemainingBudget) -> Iterator[RolloutRequest]:
        """Yield the batches to run. The training loop runs each one before it resumes the generator."""
        raise NotImplementedError

    def controller(self) -> RuleTable:
        """Return the best controller so far."""
        raise NotImplementedError


class Learner(AlgorithmConfig, frozen=True):
    """A learner's parameters. A subclass declares them as fields, and implements `build`."""

    side_information: ClassVar[tuple[str, ...]] = ("allowed",)  # Any of "allowed" and "rules".
    advice: ClassVar[str] = "Try a larger --budget, or another --learner."

    def build(self, brief: Brief) -> Agent | BatchLearner:
        """Return an untrained agent for the first task."""
        raise NotImplementedError

    def next_task(self, agent: Any, brief: Brief) -> Agent | BatchLearner:
        """Return the agent for the next task. By default this is `agent`, with all that it has learned."""
        return cast(Agent, agent)

    def extras(self, agent: Any, brief: Brief) -> Extras:
        """Return the trained agent's outputs other than its controller."""
        return {}

    def resize_agent(self, agent: Any, brief: Brief) -> Any:
        """Return a copy of a compiled `agent` with capacity for `brief.observations`, which has increased.

        This is called in mid-episode, when a stepped environment emits more observations than `agent` holds.
        """
        return copy_agent_state(agent, self.build(brief))

    def schedule(self) -> int:
        """Return the episode count for each task, used when the user sets neither episodes nor a budget."""
        return 1000

    def get_period_ends(self, episode_count: int) -> IntArray | None:
        """Return the episode counts at which the learner's own periods, such as generations, end.

        `episode_count` is the length of training. None selects the default periods for training metrics.
        """
        return None

    def get_step_limit(self, world_limit: int) -> int:
        """Return the step limit of a training episode, given the environment's own limit."""
        return world_limit


class ModelLearner(Learner, frozen=True):
    """A learner that estimates a model, which `extras` returns as "model". It also supports `--from`."""

    def fit(self, split: LogSplit, options: SolveOptions) -> Solved:
        """Learn a controller offline, from the episodes that `split` does not hold out."""
        raise NotImplementedError


def copy_agent_state(source: Any, target: Any) -> Any:
    """Return the compiled agent `target` with the state of `source`, whose arrays may be smaller.

    Named tuples are copied field by field. An array is copied into the leading corner of the target's,
    a record is shared with `source`, and any other value comes from `target`.
    """
    if isinstance(source, tuple):
        return type(source)(*map(copy_agent_state, source, target, strict=True))
    if isinstance(source, np.record):
        return source
    if isinstance(source, np.ndarray):
        target[tuple(map(slice, source.shape))] = source
    return target

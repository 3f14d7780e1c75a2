"""What a controller does in a task, as weighted arrays. They come from the induced chain or from episodes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.objective import Objective
from clew.simulation.rollout import RecordedStep


class Decisions(NamedTuple):
    """The situations in which a rule is looked up. `weight` is the expected number in one episode."""

    state: IntArray  # It equals `observation` if the state is unknown.
    observation: IntArray
    node: IntArray
    action: IntArray  # The action taken, or NO_RULE.
    weight: FloatArray


class Rewards(NamedTuple):
    """The rewards of steps, weighted like `Decisions`."""

    state: IntArray
    action: IntArray
    reward: FloatArray
    weight: FloatArray


class Exits(NamedTuple):
    """The last steps of episodes. The probabilities sum to 1."""

    ending: IntArray
    state: IntArray  # After the step.
    observation: IntArray  # After the step.
    action: IntArray  # NO_RULE if the episode has no step.
    probability: FloatArray


class Episode(NamedTuple):
    """The steps of one episode, and the state, observation and node after the last one."""

    steps: list[RecordedStep]
    state: int
    observation: int
    node: int
    ending: int

    def compute_return(self, discount: float) -> float:
        return sum(step.reward * discount**index for index, step in enumerate(self.steps))


class Behavior(Protocol):
    decisions: Decisions
    rewards: Rewards
    exits: Exits
    observation_names: Sequence[str]
    share_discount: float  # The weight of a decision, relative to the one before it.

    def compute_undiscounted_weights(self) -> tuple[FloatArray, int | None]:
        """Return undiscounted weights for `rewards`, and how many first steps they cover, or None for all."""

    def select_episode(self, exit_indexes: IntArray) -> Episode:
        """Return a typical episode among those that end with one of `exit_indexes`."""


def get_share_discount(objective: Objective) -> float:
    """With a step limit, every decision counts equally. Otherwise they are discounted like the rewards."""
    return objective.discount if objective.step_limit is None else 1.0


def group_indexes(keys: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each distinct key in ascending order, with the indexes at which it occurs."""
    order = np.argsort(keys, kind="stable")
    distinct_keys, starts = np.unique(keys[order], return_index=True)
    return zip(distinct_keys.tolist(), np.split(order, starts)[1:], strict=True)

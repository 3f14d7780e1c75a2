"""The two sides of the episode loop. Observations and actions are indexes from 0."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from clew.array_types import BoolArray
from clew.core.rule_table import RuleTable


class Environment(Protocol):
    def reset(self) -> int:
        """Begin an episode, and return its first observation."""

    def step(self, action: int, steps_left: int) -> tuple[int, float, int, int]:
        """Return the next observation, the reward, the `Ending` and the duration in steps.

        The duration is 1 unless `action` is an option, which is truncated after `steps_left` steps.
        """


class InspectableEnvironment(Environment, Protocol):
    """An environment in which controllers are run and recorded. Learners never get one."""

    @property
    def observation_names(self) -> Sequence[str]:
        """The name of each observation. The sequence grows in place if observations are discovered."""

    @property
    def action_mask(self) -> BoolArray | None:
        """The actions that are legal at this step, or None if the environment reports no mask."""

    def get_state(self, observation: int) -> int:
        """Return the hidden state, or the current `observation` if the state is unknown."""


class Actor(Protocol):
    """Chooses actions. Its only inputs are observations, rewards and episode boundaries."""

    def begin_episode(self, progress: float) -> None:
        """`progress` runs from 0 to 1 over the task's training."""

    def act(self, observation: int) -> int:
        """Return an action, or ABANDON to end the episode."""

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        """Receive one transition. `ending` is CONTINUES, GOAL, TERMINATED or TIMED_OUT."""

    def end_episode(self) -> None: ...


class Agent(Actor, Protocol):
    """An actor that learns a controller."""

    def controller(self) -> RuleTable:
        """Return the best controller so far, without exploration."""


class EpisodeResult(NamedTuple):
    step_count: int
    discounted_return: float
    ending: int

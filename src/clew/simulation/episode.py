"""The episode loop. Kernels compile it; with an agent or an environment in Python, it is interpreted."""

from typing import NamedTuple, Protocol

from clew.array_types import BoolArray
from clew.core.environment import Actor, Environment, EpisodeResult
from clew.core.spaces import ABANDON, Ending
from clew.jit.compiler import jit_inline, jit_struct
from clew.jit.intrinsics import likely


@jit_inline
def play_episode(
    agent: Actor, environment: Environment, progress: float, step_limit: int, discount: float
) -> EpisodeResult:
    """Play one episode.

    Args:
        progress: The fraction of training that is done, which is passed to the agent.
        step_limit: The number of steps after which the episode ends as TIMED_OUT.
        discount: The discount of the result's return, applied once for each action.
    """
    agent.begin_episode(progress)
    observation = environment.reset()
    step_count = 0
    discounted_return = 0.0
    cumulative_discount = 1.0
    ending: int = Ending.CONTINUES
    while likely(ending == Ending.CONTINUES):
        action = agent.act(observation)
        if action == ABANDON:
            ending = Ending.ABANDONED
            break
        next_observation, reward, ending, duration = environment.step(action, step_limit - step_count)
        step_count += duration
        discounted_return += cumulative_discount * reward
        cumulative_discount *= discount
        if not likely(step_count != step_limit) and ending == Ending.CONTINUES:
            ending = Ending.TIMED_OUT
        agent.observe(observation, action, reward, next_observation, ending)
        observation = next_observation
    agent.end_episode()
    return EpisodeResult(step_count, discounted_return, ending)


class EpisodeSource(Protocol):
    def play(self, progress: float, step_limit: int, discount: float) -> EpisodeResult:
        """Play one episode. The parameters are those of `play_episode`."""


@jit_struct
class EpisodeRunner(NamedTuple):
    """The `EpisodeSource` for one agent in one environment."""

    agent: Actor
    environment: Environment

    def play(self, progress: float, step_limit: int, discount: float) -> EpisodeResult:
        return play_episode(self.agent, self.environment, progress, step_limit, discount)


@jit_struct
class ActionMaskWrapper(NamedTuple):
    """Abandons the episode, as a missing rule does, if `agent` chooses an action that is not available."""

    agent: Actor
    available: BoolArray  # Shape (observation_count, action_count).

    def begin_episode(self, progress: float) -> None:
        self.agent.begin_episode(progress)

    def act(self, observation: int) -> int:
        action = self.agent.act(observation)
        return action if action != ABANDON and self.available[observation, action] else ABANDON

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        self.agent.observe(observation, action, reward, next_observation, ending)

    def end_episode(self) -> None:
        self.agent.end_episode()

"""The baseline learner, which takes uniformly random actions and learns nothing."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from clew.agents.base import Brief, Learner
from clew.array_types import BoolArray
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_inline, jit_struct
from clew.jit.random import Rng, draw_index
from clew.settings import PositiveInt


class RandomWalk(Learner, frozen=True):
    """Takes uniformly random actions. Its controller has one random action for each observation."""

    side_information: ClassVar[tuple[str, ...]] = ()

    trials: Annotated[PositiveInt, "The number of episodes in the default schedule."] = 20_000

    def schedule(self) -> int:
        return self.trials

    def build(self, brief: Brief) -> RandomAgent:
        return RandomAgent(brief.rng, brief.spaces.action_mask)


@jit_inline
def sample_allowed_action(rng: Rng, allowed: BoolArray, observation: int) -> int:
    """Return a uniformly random action for which `allowed[observation, action]` holds. One must exist."""
    action = draw_index(rng, allowed.shape[1])
    while not allowed[observation, action]:
        action = draw_index(rng, allowed.shape[1])
    return action


@jit_struct
class RandomAgent(NamedTuple):
    rng: Rng
    action_mask: BoolArray  # (observation_count, action_count)

    def begin_episode(self, progress: float) -> None:
        pass

    def act(self, observation: int) -> int:
        return sample_allowed_action(self.rng, self.action_mask, observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        pass

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        generator = np.random.default_rng(int(self.rng.state))
        ranks = generator.integers(self.action_mask.sum(axis=1))  # Among each observation's valid actions.
        actions = (self.action_mask.cumsum(axis=1) > ranks[:, None]).argmax(axis=1)
        return RuleTable.reactive(actions)

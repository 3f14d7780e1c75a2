"""Memoize the results of options in a deterministic, undiscounted model.

There an option that starts in a given state always has the same result. So a whole option can be one action
of the episode loop, which is simulated once and then looked up.
"""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.agents.options import OptionAgent, OptionResult
from clew.array_types import IntArray
from clew.core.environment import EpisodeResult
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct, to_signed, to_unsigned
from clew.jit.records import Record, allocate_records
from clew.simulation.episode import play_episode
from clew.simulation.simulator import Simulator

_CACHE_SIZE: Final = 2**14  # A power of two.
_HASH_MULTIPLIER: Final = 33
_EMPTY_KEY: Final = -1
_INFINITE_DURATION: Final = 2**40  # Exceeds every step limit.


class _Scalars(Record):
    simulation_count: int
    state: int
    observation: int
    # These two describe the latest option.
    duration: int
    distinct_observation_count: int


class _CacheEntry(Record):
    """The result of one option from one state."""

    key: int
    revision: int  # The agent's revision when the option was simulated.
    duration: int
    last_reward: float
    next_state: np.uint32
    next_observation: np.uint32
    distinct_observation_count: np.uint32
    ending: np.uint32


def can_cache_options(problem: Problem) -> bool:
    """Return whether an option's return depends only on its duration and its last step."""
    return (
        problem.model.is_deterministic
        and problem.objective.discount == 1
        and not problem.objective.failure_step_reward
        and problem.model.constant_step_reward is not None
    )


@jit_struct
class OptionCache(NamedTuple):
    """An `EpisodeSource` that is both the actor and the environment of a loop whose actions are options.

    The agent observes the same results as with an `OptionExecutor`, and cached steps count toward the budget.
    """

    agent: OptionAgent
    simulator: Simulator
    step_reward: float  # The reward of every step that does not end the episode.
    entries: NDArray[Any]  # A direct-mapped cache of `_CacheEntry`. A collision evicts the older entry.
    last_simulation: IntArray  # For each observation, the `simulation_count` at which it last occurred.
    scalars: _Scalars

    @classmethod
    def create(cls, agent: OptionAgent, simulator: Simulator, problem: Problem) -> OptionCache:
        """`can_cache_options(problem)` must be true."""
        assert problem.model.constant_step_reward is not None
        entries = allocate_records(_CacheEntry, _CACHE_SIZE)
        entries["key"] = _EMPTY_KEY
        return cls(
            agent=agent,
            simulator=simulator,
            step_reward=problem.model.constant_step_reward,
            entries=entries,
            last_simulation=np.zeros(len(agent.policies), np.int64),
            scalars=_Scalars.create(),
        )

    def play(self, progress: float, step_limit: int, discount: float) -> EpisodeResult:
        return play_episode(self, self, progress, step_limit, 1.0)

    # The actor's side.

    def begin_episode(self, progress: float) -> None:
        self.agent.begin_episode(progress)

    def act(self, observation: int) -> int:
        return self.agent.choose_policy(observation)

    def observe(
        self, observation: int, option: int, reward: float, next_observation: int, ending: int
    ) -> None:
        scalars = self.scalars
        result = OptionResult(
            scalars.duration, scalars.distinct_observation_count, reward, to_signed(next_observation), ending
        )
        self.agent.observe_execution(result)

    def end_episode(self) -> None:
        self.agent.end_episode()

    # The environment's side.

    def reset(self) -> int:
        observation = to_unsigned(self.simulator.reset())
        self.scalars.state = self.simulator.scalars.state
        self.scalars.observation = observation
        return observation

    def step(self, option: int, steps_left: int) -> tuple[int, float, int, int]:
        scalars = self.scalars
        revision = self.agent.get_revision()
        observation_count, option_count, _ = self.agent.policies.shape
        key = (scalars.state * observation_count + scalars.observation) * option_count + option
        entry = self.entries[to_unsigned((scalars.state * _HASH_MULTIPLIER + option) & (_CACHE_SIZE - 1))]
        if entry.key != key or entry.revision != revision:
            entry.key = key
            entry.revision = revision
            self.simulate_option(entry, to_unsigned(scalars.state), to_unsigned(scalars.observation), option)
        duration = entry.duration
        ending = to_signed(entry.ending)
        last_reward = entry.last_reward
        if duration > steps_left:
            duration = steps_left
            ending = Ending.CONTINUES
            last_reward = self.step_reward
        next_observation = entry.next_observation
        scalars.state = entry.next_state
        scalars.observation = next_observation
        scalars.duration = duration
        scalars.distinct_observation_count = entry.distinct_observation_count
        return next_observation, last_reward + (duration - 1) * self.step_reward, ending, duration

    def simulate_option(self, entry: Any, state: int, observation: int, option: int) -> None:
        """Follow the option until its subgoal, the episode's end or a cycle, and fill in `entry`.

        Cycles are detected by Brent's algorithm, which moves a checkpoint after each power of two steps.
        """
        policy = self.agent.policies[observation, option]
        subgoal = policy[len(policy) - 1]
        outcomes = self.simulator.outcomes
        self.scalars.simulation_count += 1
        self.last_simulation[observation] = self.scalars.simulation_count
        duration = 0
        distinct_observation_count = 1
        checkpoint = -1
        while True:
            # The model is deterministic, so a row's index is also the index of its only outcome.
            outcome = state * self.simulator.action_count + policy[observation]
            state = outcomes.next_state[outcome]
            observation = outcomes.observation[outcome]
            duration += 1
            distinct_observation_count += self.last_simulation[observation] != self.scalars.simulation_count
            self.last_simulation[observation] = self.scalars.simulation_count
            if outcomes.ending[outcome] != Ending.CONTINUES or observation == subgoal:
                break
            if outcome == checkpoint:
                duration = _INFINITE_DURATION
                break
            if duration & (duration - 1) == 0:
                checkpoint = outcome
        entry.duration = duration
        entry.distinct_observation_count = distinct_observation_count
        entry.next_state = state
        entry.next_observation = observation
        entry.ending = outcomes.ending[outcome]
        entry.last_reward = outcomes.reward[outcome]

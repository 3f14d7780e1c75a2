"""Proxies through which Python calls a compiled simulator, agent or `TrainingMetrics` at every step.

Passing a struct to a kernel costs microseconds. A compiled generator receives the struct once, and then each
call costs one `next`, with its arguments and results in a shared array, the mailbox. A generator does not
keep its arguments alive, so each proxy holds the struct, its pinned copy and the mailbox.
"""

from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.environment import Actor, EpisodeResult
from clew.jit.compiler import jit_inline, jit_kernel, to_signed, to_unsigned
from clew.jit.pinning import load_pinned, pin_struct
from clew.simulation.metrics import TrainingMetrics
from clew.simulation.simulator import Simulator

# Mailbox indexes and commands are plain integers, since Python reads them faster than enum members.
_COMMAND: Final = 0  # A negative command, or else the action (simulator) or the observation (agent).
_STEPS_LEFT: Final = 1
_OBSERVATION: Final = 2
_ACTION: Final = 3
_NEXT_OBSERVATION: Final = 4
_ENDING: Final = 5
_MAILBOX_SIZE: Final = 6

_RESET: Final = -1
_BEGIN_EPISODE: Final = -2
_END_EPISODE: Final = -3
_NO_TRANSITION: Final = -1  # At index _ENDING: the agent has no transition to observe.


class SimulatorProxy:
    """An `Environment` that steps a compiled `Simulator`."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        mailbox = np.zeros(_MAILBOX_SIZE, np.int64)
        self._mailbox = mailbox.data
        self._pinned = pin_struct(simulator)
        self._server = _serve_simulator(*self._pinned, mailbox)

    def __reduce__(self) -> tuple[Any, ...]:
        return SimulatorProxy, (self.simulator,)

    @property
    def state(self) -> int:
        return int(self.simulator.scalars.state)

    def reset(self) -> int:
        return self.step(_RESET, 0)[0]

    def step(self, action: int, steps_left: int) -> tuple[int, float, int, int]:
        mailbox = self._mailbox
        mailbox[_COMMAND] = action
        mailbox[_STEPS_LEFT] = steps_left
        reward = next(self._server)
        return mailbox[_NEXT_OBSERVATION], reward, mailbox[_ENDING], 1


@jit_kernel
def _serve_simulator(struct_type: Any, buffer: IntArray, mailbox: IntArray) -> Iterator[float]:
    while True:
        yield _call_simulator(load_pinned(struct_type, buffer), mailbox)


@jit_inline
def _call_simulator(simulator: Simulator, mailbox: IntArray) -> float:
    """Run the command in `mailbox`, and return the reward."""
    if mailbox[_COMMAND] == _RESET:
        mailbox[_NEXT_OBSERVATION] = to_signed(simulator.reset())
        return 0.0
    observation, reward, ending, _ = simulator.step(mailbox[_COMMAND], mailbox[_STEPS_LEFT])
    mailbox[_NEXT_OBSERVATION] = observation
    mailbox[_ENDING] = ending
    return reward


class AgentProxy:
    """An `Actor` that calls a compiled agent.

    Args:
        capacity: The number of observations that the agent's tables hold.
        grow_agent: Returns a larger agent and its capacity. It is called when an observation does not fit.
    """

    def __init__(self, agent: Actor, capacity: int, grow_agent: Callable[[], tuple[Actor, int]]) -> None:
        self._grow_agent = grow_agent
        self._mailbox_array = np.full(_MAILBOX_SIZE, _NO_TRANSITION)
        self._float_array = np.zeros(1)  # The reward, or the progress of `begin_episode`.
        self._mailbox = self._mailbox_array.data
        self._float_argument: Any = self._float_array.data
        self._connect(agent, capacity)

    def _connect(self, agent: Actor, capacity: int) -> None:
        self._agent = agent
        self._capacity = capacity
        self._pinned = pin_struct(agent)
        self._call = _serve_agent(*self._pinned, self._mailbox_array, self._float_array).__next__

    def begin_episode(self, progress: float) -> None:
        self._mailbox[_COMMAND] = _BEGIN_EPISODE
        self._float_argument[0] = progress
        self._call()

    def act(self, observation: int) -> int:
        if observation >= self._capacity:
            self._connect(*self._grow_agent())
        self._mailbox[_COMMAND] = observation
        return self._call()

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        """Store the transition. The next call delivers it, which saves one kernel call for each step."""
        if next_observation >= self._capacity:
            self._connect(*self._grow_agent())
        mailbox = self._mailbox
        mailbox[_NEXT_OBSERVATION] = next_observation
        mailbox[_ENDING] = ending
        self._float_argument[0] = reward

    def end_episode(self) -> None:
        self._mailbox[_COMMAND] = _END_EPISODE
        self._call()


@jit_kernel
def _serve_agent(
    struct_type: Any, buffer: IntArray, mailbox: IntArray, float_argument: FloatArray
) -> Iterator[int]:
    while True:
        yield _call_agent(load_pinned(struct_type, buffer), mailbox, float_argument[0])


@jit_inline
def _call_agent(agent: Actor, mailbox: IntArray, float_argument: float) -> int:
    """Deliver any stored transition, run the command in `mailbox`, and return the latest action."""
    if mailbox[_ENDING] != _NO_TRANSITION:
        observation = to_unsigned(mailbox[_OBSERVATION])
        next_observation = to_unsigned(mailbox[_NEXT_OBSERVATION])
        agent.observe(observation, mailbox[_ACTION], float_argument, next_observation, mailbox[_ENDING])
        mailbox[_ENDING] = _NO_TRANSITION
    command = mailbox[_COMMAND]
    if command >= 0:
        mailbox[_OBSERVATION] = command
        mailbox[_ACTION] = agent.act(to_unsigned(command))
    elif command == _BEGIN_EPISODE:
        agent.begin_episode(float_argument)
    elif command == _END_EPISODE:
        agent.end_episode()
    return to_signed(mailbox[_ACTION])


class MetricsProxy:
    """Records episodes in compiled `TrainingMetrics`. Its attributes describe the next episode."""

    def __init__(self, metrics: TrainingMetrics) -> None:
        self._metrics = metrics
        mailbox = np.zeros(len(EpisodeResult._fields))
        self._mailbox: Any = mailbox.data
        self._pinned = pin_struct(metrics)
        self._call = _serve_metrics(*self._pinned, mailbox).__next__
        self.should_pause, self.progress, self.step_limit = self._call()

    def record(self, episode: EpisodeResult) -> None:
        self._mailbox[0], self._mailbox[1], self._mailbox[2] = episode
        self.should_pause, self.progress, self.step_limit = self._call()


@jit_kernel
def _serve_metrics(
    struct_type: Any, buffer: IntArray, mailbox: FloatArray
) -> Iterator[tuple[bool, float, int]]:
    while True:
        yield _describe_next_episode(load_pinned(struct_type, buffer))
        episode = EpisodeResult(to_signed(mailbox[0]), mailbox[1], to_signed(mailbox[2]))
        load_pinned(struct_type, buffer).record(episode)


@jit_inline
def _describe_next_episode(metrics: TrainingMetrics) -> tuple[bool, float, int]:
    return metrics.should_pause(), metrics.get_progress(), metrics.get_next_step_limit()

"""Options (Sutton, Precup and Singh, 1999): memoryless policies that run until their subgoal is observed."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from clew.array_types import IntArray
from clew.core.rule_table import RuleTable
from clew.core.spaces import ABANDON, Ending
from clew.jit.compiler import jit_struct, to_signed
from clew.jit.records import Record


class OptionResult(NamedTuple):
    """The outcome of one execution of an option."""

    step_count: int
    distinct_observation_count: (
        int  # The number of distinct observations during the execution, including the first.
    )
    reward: float  # The undiscounted sum.
    next_observation: int
    ending: int  # Ending.CONTINUES if the option stopped at its subgoal.


class OptionAgent(Protocol):
    """An agent that selects options instead of actions. `OptionExecutor` adapts it to `Agent`."""

    @property
    def policies(self) -> NDArray[np.uint16]:
        """Shape (observation_count, policy_count, observation_count + 1).

        `policies[start_observation, policy]` holds an action for each observation, and then the subgoal.
        """

    def get_revision(self) -> int:
        """Return a number that changes whenever `policies` does."""

    def begin_episode(self, progress: float) -> None: ...

    def choose_policy(self, observation: int) -> int:
        """Return an index into `policies[observation]`, or ABANDON."""

    def observe_execution(self, result: OptionResult) -> None:
        """Receive the outcome of the policy that `choose_policy` last returned."""

    def end_episode(self) -> None: ...

    def controller(self) -> RuleTable: ...


class _Execution(Record):
    serial_number: int
    start_observation: int
    policy: int  # ABANDON between executions.
    step_count: int
    distinct_observation_count: int
    reward: float


@jit_struct
class OptionExecutor(NamedTuple):
    """An `Agent` that executes the options of an `OptionAgent` one step at a time, in any environment."""

    agent: OptionAgent
    # (observation_count,): the serial number of the last execution in which each observation occurred.
    last_execution: IntArray
    execution: _Execution  # The one in progress.
    cacheable: bool  # Whether training may cache the results of executions in a deterministic environment.

    @classmethod
    def create(cls, agent: OptionAgent, cacheable: bool = False) -> OptionExecutor:
        return cls(agent, np.zeros(len(agent.policies), np.int64), _Execution.create(), cacheable)

    def begin_episode(self, progress: float) -> None:
        self.agent.begin_episode(progress)
        self.execution.policy = ABANDON

    def act(self, observation: int) -> int:
        execution = self.execution
        if execution.policy == ABANDON:
            execution.policy = self.agent.choose_policy(observation)
            if execution.policy == ABANDON:
                return ABANDON
            execution.serial_number += 1
            execution.start_observation = observation
            execution.step_count = 0
            execution.distinct_observation_count = 1
            execution.reward = 0.0
            self.last_execution[observation] = execution.serial_number
        return to_signed(self.agent.policies[execution.start_observation, execution.policy, observation])

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        execution = self.execution
        execution.step_count += 1
        execution.reward += reward
        is_new_observation = self.last_execution[next_observation] != execution.serial_number
        execution.distinct_observation_count += is_new_observation
        self.last_execution[next_observation] = execution.serial_number

        subgoal_locus = len(self.last_execution)
        subgoal = self.agent.policies[execution.start_observation, execution.policy, subgoal_locus]
        if ending != Ending.CONTINUES or next_observation == subgoal:
            result = OptionResult(
                execution.step_count,
                execution.distinct_observation_count,
                execution.reward,
                to_signed(next_observation),
                ending,
            )
            self.agent.observe_execution(result)
            execution.policy = ABANDON

    def end_episode(self) -> None:
        self.agent.end_episode()

    def controller(self) -> RuleTable:
        return self.agent.controller()

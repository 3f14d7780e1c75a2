"""The minimum number of subagents that solve a deterministic maze: a measure of the memory that it needs.

As in HQ-learning, a subagent is a memoryless policy that transfers control to the next one when it observes
its subgoal. A depth-first search enumerates one subagent's policies, and assigns each rule when the
simulation first needs it. Wherever an observation occurs for the first time, it could be the subgoal. A
breadth-first search over those transfer states counts the subagents.
"""

import time
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import IndexArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.jit.compiler import jit_kernel, jit_struct, to_signed
from clew.jit.records import Record, allocate_records
from clew.planning.deterministic import SearchStatus

_STEPS_PER_CALL: Final = 2_000_000  # The kernel returns after this many, so that the deadline is checked.
_UNSET: Final = -1


class SubagentBound(NamedTuple):
    is_memoryless: bool | None  # Whether one memoryless policy is enough, or None after a timeout.
    lower_bound: int  # On the number of subagents.
    is_proved: bool  # Whether `lower_bound` subagents are known to be enough.


def count_required_subagents(model: POMDP, step_limit: int, timeout: float) -> SubagentBound | None:
    """Bound the number of subagents that reach the goal within `step_limit` steps from every initial state.

    The result is only a lower bound if the search exceeds `timeout` seconds, or if there are several initial
    states and no memoryless solution. It is None unless `model` is deterministic and solvable.
    """
    initial = model.initial
    if not model.is_deterministic or not len(initial.state):
        return None
    start_distances = model.goal_distances[initial.state]
    if start_distances.max() > step_limit:
        return None
    search = _SubagentSearch(model, step_limit, deadline=time.monotonic() + timeout)
    status = search.find_policy(initial.state, initial.observation, first_step=0)
    if status == SearchStatus.FOUND:
        return SubagentBound(is_memoryless=True, lower_bound=1, is_proved=True)
    if status == SearchStatus.UNDECIDED:
        return SubagentBound(is_memoryless=None, lower_bound=1, is_proved=False)

    lower_bound = 2
    for index in np.argsort(-start_distances, kind="stable"):
        count, status = search.count_subagents(int(initial.state[index]), int(initial.observation[index]))
        lower_bound = max(lower_bound, count)
        if status == SearchStatus.UNDECIDED:
            break
    is_exact = status == SearchStatus.FOUND and len(initial.state) == 1
    return SubagentBound(is_memoryless=False, lower_bound=lower_bound, is_proved=is_exact)


class _SubagentSearch:
    def __init__(self, model: POMDP, step_limit: int, deadline: float) -> None:
        observation_count = len(model.spaces.observations)
        self._deadline = deadline
        self._unreachable_step = step_limit + 1
        self._policy_search = _PolicySearch(
            outcomes=model.outcomes,
            goal_distances=np.minimum(model.goal_distances, self._unreachable_step).astype(np.int64),
            step_limit=step_limit,
            policy=np.full(observation_count, _UNSET),
            stack=allocate_records(_PolicyFrame, observation_count + 1),
            transfer_steps=np.full(model.states, self._unreachable_step),
            transfer_observations=np.zeros(model.states, np.uint32),
            counters=_PolicySearchCounters.create(),
        )

    def find_policy(self, states: IndexArray, observations: IndexArray, first_step: int) -> SearchStatus:
        """Search for one memoryless policy that reaches the goal from all `states`, until the deadline."""
        search = self._policy_search
        search.reset(int(states[0]), int(observations[0]), first_step)
        status = SearchStatus.UNDECIDED
        while status == SearchStatus.UNDECIDED and time.monotonic() < self._deadline:
            # The copies are writable, so that every call has the same signature.
            status = SearchStatus(_search_policies(search, states.copy(), observations.copy(), first_step))
        return status

    def count_subagents(self, initial_state: int, initial_observation: int) -> tuple[int, SearchStatus]:
        """Return the minimum count from one state and FOUND, or a lower bound and UNDECIDED."""
        search = self._policy_search
        search.transfer_steps[:] = self._unreachable_step
        previous_steps = search.transfer_steps.copy()
        search.record_transfer(initial_state, initial_observation, 0)
        count = 0
        while True:
            # The next subagent starts from the states that the last one reached earlier than any before it.
            frontier = np.flatnonzero(search.transfer_steps < previous_steps)
            assert frontier.size, "one subagent for each step of a shortest path is always enough"
            previous_steps = search.transfer_steps.copy()
            count += 1
            for state in frontier[np.argsort(search.goal_distances[frontier], kind="stable")]:
                states = np.array([state], np.uint32)
                observations = search.transfer_observations[states]
                status = self.find_policy(states, observations, first_step=int(previous_steps[state]))
                if status != SearchStatus.INFEASIBLE:
                    return count, status


class _PolicyFrame(Record):
    """A point where the simulation needed a rule for `observation`."""

    state: int
    observation: int
    step: int
    start_index: int  # The start that is being simulated. The policy solves every earlier one.
    first_observation: int  # The subagent's first observation, or _UNSET once it has recurred.
    action: int  # The last action that was tried.


class _PolicySearchCounters(Record):
    depth: int  # The number of frames on the stack.


@jit_struct
class _PolicySearch(NamedTuple):
    outcomes: TransitionTable
    goal_distances: IntArray
    step_limit: int
    policy: IntArray  # The action for each observation, or _UNSET.
    stack: NDArray[Any]
    transfer_steps: IntArray  # For each state, the earliest step at which control can be transferred there.
    transfer_observations: IndexArray  # For each state, the observation at that transfer.
    counters: _PolicySearchCounters

    def reset(self, state: int, observation: int, step: int) -> None:
        """Clear the policy, and start from the given point. Kernels cannot call this."""
        self.policy[self.stack["observation"][: self.counters.depth]] = _UNSET
        self.counters.depth = 0
        self.push_frame(state, observation, step, start_index=0, first_observation=observation)

    def push_frame(
        self, state: int, observation: int, step: int, start_index: int, first_observation: int
    ) -> None:
        frame = self.stack[self.counters.depth]
        frame.state = state
        frame.observation = observation
        frame.step = step
        frame.start_index = start_index
        frame.first_observation = first_observation
        frame.action = _UNSET
        self.counters.depth += 1

    def record_transfer(self, state: int, observation: int, step: int) -> None:
        if step < self.transfer_steps[state]:
            self.transfer_steps[state] = step
            self.transfer_observations[state] = observation


@jit_kernel
def _search_policies(
    search: _PolicySearch, start_states: IndexArray, start_observations: IndexArray, first_step: int
) -> int:
    """Continue the depth-first search, and return a `SearchStatus`. After UNDECIDED it can be resumed."""
    outcomes = search.outcomes
    policy = search.policy
    counters = search.counters
    action_count = (len(outcomes.indptr) - 1) // len(search.goal_distances)
    simulated_count = 0
    while counters.depth > 0 and simulated_count < _STEPS_PER_CALL:
        frame = search.stack[counters.depth - 1]
        frame.action += 1
        if frame.action == action_count:
            policy[frame.observation] = _UNSET
            counters.depth -= 1
            continue
        policy[frame.observation] = frame.action
        state = frame.state
        observation = frame.observation
        step = frame.step
        start_index = frame.start_index
        first_observation = frame.first_observation

        # Brent's cycle detection: compare each outcome with a checkpoint, which moves at doubling intervals.
        checkpoint = _UNSET
        checkpoint_age = 0
        checkpoint_interval = 1
        while policy[observation] != _UNSET:
            outcome = state * action_count + policy[observation]
            state = to_signed(outcomes.next_state[outcome])
            observation = to_signed(outcomes.observation[outcome])
            step += 1
            simulated_count += 1
            checkpoint_age += 1
            if outcomes.ending[outcome] == Ending.GOAL:
                start_index += 1
                if start_index == len(start_states):
                    return SearchStatus.FOUND
                state = to_signed(start_states[start_index])
                observation = to_signed(start_observations[start_index])
                step = first_step
                checkpoint = _UNSET
                continue
            if outcomes.ending[outcome] != Ending.CONTINUES or outcome == checkpoint:
                break
            if step + search.goal_distances[state] > search.step_limit:
                break
            if observation == first_observation:  # Its first recurrence is a possible subgoal too.
                search.record_transfer(state, observation, step)
                first_observation = _UNSET
            if checkpoint_age >= checkpoint_interval:
                checkpoint = outcome
                checkpoint_age = 0
                checkpoint_interval *= 2
        else:  # The simulation reached an observation that has no rule yet.
            search.record_transfer(state, observation, step)
            search.push_frame(state, observation, step, start_index, first_observation)
    return SearchStatus.UNDECIDED if counters.depth > 0 else SearchStatus.INFEASIBLE

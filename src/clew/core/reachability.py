"""The states and observations that are reachable under any policy, and which of those states are aliased.

Two states are aliased if they can emit the same observation. A model with no aliased states is fully
observed.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IndexArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.jit.compiler import jit_kernel, jit_struct, to_signed

# The values of `state_by_observation` that are not states.
_UNREACHED: Final = -1
_ALIASED: Final = -2


class Reachability(NamedTuple):
    state_count: int  # The number of reachable states.
    observation_count: int  # The number of reachable observations.
    decision_states: BoolArray  # For each state, whether it is reachable before the episode has ended.
    state_by_observation: IntArray  # The only reachable state that emits each observation, or else negative.
    # By observation name, the states that emit it, if there are several. The largest group is first.
    aliased_states: dict[str, list[int]]


def compute_reachability(model: POMDP) -> Reachability:
    """Search breadth first from the initial states, over all outcomes of enabled actions."""
    search = _ReachabilitySearch(
        is_reached=np.zeros(model.states, bool),
        is_decision_state=np.zeros(model.states, bool),
        state_by_observation=np.full(len(model.spaces.observations), _UNREACHED),
        queue=np.empty(model.states, np.uint32),
    )
    _search_breadth_first(search, model.outcomes, model.initial, model.enabled)
    return Reachability(
        state_count=int(search.is_reached.sum()),
        observation_count=int((search.state_by_observation != _UNREACHED).sum()),
        decision_states=search.is_decision_state,
        state_by_observation=search.state_by_observation,
        aliased_states=_group_aliased_states(model, search),
    )


def _group_aliased_states(model: POMDP, search: _ReachabilitySearch) -> dict[str, list[int]]:
    is_aliased = search.state_by_observation == _ALIASED
    aliased_observations = np.flatnonzero(is_aliased)
    if not aliased_observations.size:
        return {}
    outcomes = model.outcomes
    is_reachable = outcomes.repeat_per_outcome(search.is_decision_state[:, None] & model.enabled)
    observations = np.concatenate([model.initial.observation, outcomes.observation[is_reachable]])
    states = np.concatenate([model.initial.state, outcomes.next_state[is_reachable]])
    pair_codes = observations.astype(np.int64) * model.states + states
    pair_observations, pair_states = np.divmod(np.unique(pair_codes[is_aliased[observations]]), model.states)
    groups = np.split(pair_states, np.searchsorted(pair_observations, aliased_observations[1:]))
    largest_first = sorted(
        zip(aliased_observations.tolist(), groups, strict=True), key=lambda item: -len(item[1])
    )
    return {model.spaces.observations[observation]: group.tolist() for observation, group in largest_first}


@jit_struct
class _ReachabilitySearch(NamedTuple):
    is_reached: BoolArray
    is_decision_state: BoolArray
    state_by_observation: IntArray
    queue: IndexArray  # The decision states, in order of discovery.

    def visit(self, state: int, observation: int, is_nonterminal: bool, queue_length: int) -> int:
        """Record that `state` emits `observation`, enqueue it if necessary, and return the queue's length."""
        self.is_reached[state] = True
        known_state = self.state_by_observation[observation]
        self.state_by_observation[observation] = state if known_state in (_UNREACHED, state) else _ALIASED
        if not is_nonterminal or self.is_decision_state[state]:
            return queue_length
        self.is_decision_state[state] = True
        self.queue[queue_length] = state
        return queue_length + 1


@jit_kernel
def _search_breadth_first(
    search: _ReachabilitySearch, outcomes: TransitionTable, initial: InitialDistribution, enabled: BoolArray
) -> None:
    action_count = enabled.shape[1]
    front = 0
    back = 0
    for index in range(len(initial.state)):
        back = search.visit(to_signed(initial.state[index]), initial.observation[index], True, back)
    while front < back:
        state = search.queue[front]
        front += 1
        for action in range(action_count):
            if not enabled[state, action]:
                continue
            state_action = state * action_count + action
            for outcome in range(outcomes.indptr[state_action], outcomes.indptr[state_action + 1]):
                next_state = to_signed(outcomes.next_state[outcome])
                is_nonterminal = outcomes.ending[outcome] == Ending.CONTINUES
                back = search.visit(next_state, outcomes.observation[outcome], is_nonterminal, back)

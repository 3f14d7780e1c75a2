"""DARLING's plan filter (Leonetti, Iocchi and Stone, 2016).

A plan is redundant if deleting one block of consecutive actions leaves a valid plan. A shortest plan is
never redundant, so a stretch of 1 needs no work. Otherwise a depth-first search enumerates the plans from
each state, up to a limit on its steps.
"""

import logging
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.asp.plans import NO_INDEX, UNREACHABLE, PlanGraph
from clew.jit.compiler import jit_kernel, jit_struct

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlanFilterConfig:
    """Limits on the steps of search and of redundancy checks."""

    # A higher limit filters longer or more numerous plans exactly, but wastes more time where it is reached.
    max_steps_per_state: int = 5_000_000
    # A higher limit filters the plans from more states besides the starts, but delays training.
    max_total_steps: int = 100_000_000


_DEFAULT_CONFIG: Final = PlanFilterConfig()


class FilteredPlans(NamedTuple):
    """The state-action pairs on nonredundant plans. A pair is encoded as state * action_count + action."""

    start_pairs: IntArray  # The pairs on the plans from the starts.
    is_exact: bool  # False if a limit was reached, so that `start_pairs` is a superset.
    # (state_count, 2): the slice of `pairs` for the plans from each state, or (0, 0) if not computed.
    pair_ranges: IntArray
    pairs: IntArray


@lru_cache(maxsize=16)
def filter_redundant_plans(plans: PlanGraph, config: PlanFilterConfig = _DEFAULT_CONFIG) -> FilteredPlans:
    """Return the pairs on the nonredundant plans, from the starts and from as many other states as fit."""
    if plans.stretch == 1:
        pair_ranges = np.zeros((len(plans.is_on_plan), 2), np.int64)
        return FilteredPlans(np.flatnonzero(plans.is_on_plan), True, pair_ranges, np.zeros(0, np.int64))

    pair_ranges, pairs = _search_from_each_state(plans, config)
    is_exact = bool((pair_ranges[plans.starts, 1] > 0).all())
    if is_exact:
        pairs_by_start = [pairs[start:end] for start, end in pair_ranges[plans.starts]]
        start_pairs = np.unique(np.concatenate([np.zeros(0, np.int64), *pairs_by_start]))
    else:
        logger.info("The plan filter reached its step limit, so some redundant plans remain.")
        start_pairs = _approximate_start_pairs(plans)
    return FilteredPlans(start_pairs, is_exact, pair_ranges, pairs)


def _search_from_each_state(plans: PlanGraph, config: PlanFilterConfig) -> tuple[IntArray, IntArray]:
    """Return `pair_ranges` and `pairs`. The starts are searched first, then states by distance to a goal."""
    model = plans.model
    states = np.flatnonzero((model.goal_distances < UNREACHABLE) & ~model.goals)
    is_start = np.isin(states, plans.starts)
    states = states[np.lexsort((model.goal_distances[states], ~is_start))]

    search = _PlanSearch.create(plans)
    pair_ranges = np.zeros((len(model.goals), 2), np.int64)
    pair_arrays = [np.zeros(0, np.int64)]
    pair_count = 0
    total_step_count = 0
    for state in states.tolist():
        step_count = _mark_nonredundant_plans(
            search, state, plans.length_limits[state], config.max_steps_per_state
        )
        if step_count < config.max_steps_per_state:
            state_pairs = np.flatnonzero(search.is_marked)
            pair_arrays.append(state_pairs)
            pair_ranges[state] = pair_count, pair_count + len(state_pairs)
            pair_count += len(state_pairs)
        search.is_marked[:] = False
        search.is_on_path[:] = False
        total_step_count += step_count + search.is_marked.size
        if total_step_count >= config.max_total_steps:
            break
    logger.debug(
        "Filtered the plans from %d of %d states in %d steps.",
        len(pair_arrays) - 1,
        len(states),
        total_step_count,
    )
    return pair_ranges, np.concatenate(pair_arrays)


def _approximate_start_pairs(plans: PlanGraph) -> IntArray:
    """Return the edges of the plan graph, without self-loops or, if there is one start, edges into it."""
    next_state = plans.model.next_state
    is_redundant = next_state == np.arange(len(next_state))[:, None]
    if len(plans.starts) == 1:
        is_redundant |= next_state == plans.starts[0]
    return np.flatnonzero(plans.is_on_plan & ~is_redundant)


@jit_struct
class _PlanSearch(NamedTuple):
    # See `SymbolicModel`.
    next_state: IntArray
    plan_lengths: IntArray
    goals: BoolArray

    is_marked: BoolArray  # (state_count, action_count): the pairs on the nonredundant plans found so far.
    # The current path of the depth-first search.
    is_on_path: BoolArray  # (state_count,)
    path_states: IntArray
    path_actions: IntArray

    @classmethod
    def create(cls, plans: PlanGraph) -> _PlanSearch:
        model = plans.model
        path_capacity = int(plans.length_limits.max()) + 1
        return cls(
            next_state=model.next_state,
            plan_lengths=model.plan_lengths,
            goals=model.goals,
            is_marked=np.zeros(model.next_state.shape, bool),
            is_on_path=np.zeros(len(model.goals), bool),
            path_states=np.zeros(path_capacity, np.int64),
            path_actions=np.zeros(path_capacity, np.int64),
        )

    def push_state(self, depth: int, state: int) -> None:
        self.path_states[depth] = state
        self.path_actions[depth] = -1  # The search increments it before use.
        self.is_on_path[state] = True

    def has_unmarked_pair(self, length: int) -> bool:
        for step in range(length):
            if not self.is_marked[self.path_states[step], self.path_actions[step]]:
                return True
        return False

    def check_redundancy(self, length: int) -> tuple[bool, int]:
        """Return whether the path is a redundant plan, and the number of steps that the check took."""
        step_count = 0
        for block_start in range(length):
            for block_end in range(block_start + 1, length):
                state = self.path_states[block_start]
                step = block_end
                while step < length and state != NO_INDEX:
                    state = self.next_state[state, self.path_actions[step]]
                    step += 1
                    step_count += 1
                if state != NO_INDEX and self.goals[state]:
                    return True, step_count
        return False, step_count


@jit_kernel
def _mark_nonredundant_plans(search: _PlanSearch, start: int, max_length: int, max_step_count: int) -> int:
    """Mark the pairs on the nonredundant plans from `start`, and return the number of steps taken.

    A cycle is a block that can be deleted, so only acyclic paths are searched.
    """
    action_count = search.next_state.shape[1]
    depth = 0
    step_count = 0
    search.push_state(depth, start)
    while depth >= 0 and step_count < max_step_count:
        step_count += 1
        state = search.path_states[depth]
        search.path_actions[depth] += 1
        action = search.path_actions[depth]
        if action == action_count:
            search.is_on_path[state] = False
            depth -= 1
            continue

        next_state = search.next_state[state, action]
        if search.plan_lengths[state, action] > max_length - depth or search.is_on_path[next_state]:
            continue
        if not search.goals[next_state]:
            depth += 1
            search.push_state(depth, next_state)
        elif search.has_unmarked_pair(depth + 1):
            is_redundant, check_step_count = search.check_redundancy(depth + 1)
            step_count += check_step_count
            if not is_redundant:
                for step in range(depth + 1):
                    search.is_marked[search.path_states[step], search.path_actions[step]] = True
    return step_count

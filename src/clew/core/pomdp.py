"""A partially observable Markov decision process, stored as sparse tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.array_types import BoolArray, FloatArray
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.errors import InputError


@dataclass(frozen=True, eq=False)
class POMDP:
    """A POMDP in which each action draws a joint outcome: next state, observation, reward and ending.

    Kernels index with the tables without bounds checks, so construction validates them and makes them
    read-only.

    Attributes:
        shared_predecessors: The transposed transition graph, if it has been built already. The tasks of one
            map share it.
    """

    spaces: Spaces
    outcomes: TransitionTable
    initial: InitialDistribution
    shared_predecessors: PredecessorIndex | None = None

    def __post_init__(self) -> None:
        self.outcomes.make_read_only()
        for array in self.initial:
            array.setflags(write=False)
        self._validate()

    def _validate(self) -> None:
        outcomes = self.outcomes
        indptr = outcomes.indptr
        row_count = len(indptr) - 1
        if self.spaces.allowed.shape[1] != self.actions or not self.actions or row_count % self.actions:
            raise InputError("A model needs one row of outcomes for each state and action.")
        if indptr[0] != 0 or (indptr[1:] <= indptr[:-1]).any():
            raise InputError("A model's indptr must start at 0, with at least one outcome in each row.")
        if any(len(column) != indptr[-1] for column in outcomes.columns):
            raise InputError(f"Each column of a model's outcomes must have length {indptr[-1]}.")
        observation_count = len(self.spaces.allowed)
        _validate_indexes("state", self.states, outcomes.next_state, self.initial.state)
        _validate_indexes("observation", observation_count, outcomes.observation, self.initial.observation)
        _validate_indexes("ending", Ending.TERMINATED + 1, outcomes.ending)

    @property
    def actions(self) -> int:
        """The number of actions. Their names are `spaces.actions`."""
        return len(self.spaces.actions)

    @property
    def states(self) -> int:
        """The number of states."""
        return (len(self.outcomes.indptr) - 1) // self.actions

    @cached_property
    def is_deterministic(self) -> bool:
        """Whether each (state, action) has one outcome. The initial state may still be random."""
        return self.outcomes.outcome_count == len(self.outcomes.indptr) - 1

    @cached_property
    def enabled(self) -> BoolArray:
        """(state_count, action_count): whether the action is available on any observation of the state.

        A state that emits no observation has every action enabled.
        """
        available = self.spaces.available
        if available is None:
            return np.ones((self.states, self.actions), bool)
        enabled = np.zeros((self.states, self.actions), bool)
        np.logical_or.at(enabled, self.initial.state, available[self.initial.observation])
        np.logical_or.at(enabled, self.outcomes.next_state, available[self.outcomes.observation])
        return enabled | ~enabled.any(axis=1, keepdims=True)

    @cached_property
    def min_reward(self) -> float:
        return float(self.outcomes.reward.min())

    @cached_property
    def can_terminate(self) -> bool:
        """Whether any outcome ends the episode."""
        return bool(self.outcomes.ending.any())

    @cached_property
    def constant_step_reward(self) -> float | None:
        """The reward of every nonterminal outcome, if they all have the same integer reward, or else None."""
        rewards = self.outcomes.reward[self.outcomes.ending == Ending.CONTINUES]
        is_constant = rewards.size and rewards.min() == rewards.max() == round(rewards[0])
        return float(rewards[0]) if is_constant else None

    @cached_property
    def goal_distances(self) -> FloatArray:
        """(state_count,): the minimum number of steps to a goal if any outcome could be chosen, or ∞."""
        return self.compute_costs_to(self.outcomes.ending == Ending.GOAL)

    @property
    def max_start_distance(self) -> float:
        """The maximum finite goal distance of an initial state, or 0 if none is finite."""
        distances = self.goal_distances[self.initial.state]
        return float(distances.max(where=np.isfinite(distances), initial=0))

    def compute_costs_to(self, is_target: BoolArray, costs: FloatArray | None = None) -> FloatArray:
        """Return each state's minimum cost of a path of enabled actions that ends with a target outcome.

        Args:
            is_target: (outcome_count,). The outcomes that a path may end with.
            costs: (outcome_count,). Default: 1 for each outcome.
        """
        outcomes = self.outcomes
        is_blocked = outcomes.ending != Ending.CONTINUES
        if self.spaces.available is not None:
            is_enabled = outcomes.repeat_per_outcome(self.enabled)
            is_target = is_target & is_enabled
            is_blocked = is_blocked | ~is_enabled
        target_outcomes = np.flatnonzero(is_target).astype(np.uint32)
        source_states = (np.searchsorted(outcomes.indptr, target_outcomes, "right") - 1) // self.actions
        terminal_costs = np.full(self.states, np.inf)
        np.minimum.at(terminal_costs, source_states, 1.0 if costs is None else costs[target_outcomes])
        return compute_shortest_distances(self._predecessors, terminal_costs, costs, is_blocked)

    @cached_property
    def _predecessors(self) -> PredecessorIndex:
        if self.shared_predecessors is not None:
            return self.shared_predecessors
        state_indptr = self.outcomes.indptr[:: self.actions]
        return PredecessorIndex.from_successors(state_indptr, self.outcomes.next_state)

    def replace_initial(self, initial: InitialDistribution) -> POMDP:
        """Return a copy with the distribution `initial`. It reuses `goal_distances` if they are cached."""
        model = replace(self, initial=initial)
        # With an `available` mask, the distances depend on the initial observations, through `enabled`.
        if "goal_distances" in vars(self) and self.spaces.available is None:
            vars(model)["goal_distances"] = self.goal_distances
        return model

    def to_fully_observed(self) -> POMDP:
        """Return the underlying MDP, as a POMDP whose observation is the state index and has no name."""
        spaces = Spaces(
            actions=self.spaces.actions,
            observations=(),
            allowed=self.enabled,
            has_goal=self.spaces.has_goal,
            available=None if self.spaces.available is None else self.enabled,
        )
        return replace(
            self,
            spaces=spaces,
            outcomes=self.outcomes._replace(observation=self.outcomes.next_state),
            initial=self.initial._replace(observation=self.initial.state),
        )


def _validate_indexes(kind: str, count: int, *arrays: NDArray[Any]) -> None:
    for indexes in arrays:
        if indexes.dtype.kind != "u":
            raise InputError(f"A model's {kind} indexes must be unsigned integers; got {indexes.dtype}.")
        max_index = indexes.max(initial=0)
        if max_index >= count:
            raise InputError(f"A model's {kind} indexes must be less than {count}; got {max_index}.")

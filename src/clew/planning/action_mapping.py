"""Shrink the action space of a problem in which each observation has only a few of many actions available.

Action k of the compact problem is the k-th action that is available on the current observation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable


class ActionMapping(NamedTuple):
    compact_problem: Problem
    # (observation_count, original action count): the original index of each action. None for the identity.
    original_actions: IntArray | None = None

    @classmethod
    def from_problem(cls, problem: Problem) -> ActionMapping:
        """Compact `problem`. Return the identity mapping if that is impossible or would remove no action."""
        model = problem.model
        spaces = problem.spaces
        if spaces.available is None:
            return cls(problem)
        action_count = int(spaces.available.sum(axis=1).max())
        if action_count == model.actions or not _has_consistent_availability(model, spaces.available):
            return cls(problem)

        original_actions = _sort_true_first(spaces.available)
        kept_actions = original_actions[:, :action_count]
        compact_spaces = replace(
            spaces,
            actions=spaces.actions[:action_count],
            allowed=np.take_along_axis(spaces.allowed, kept_actions, axis=1),
            available=np.take_along_axis(spaces.available, kept_actions, axis=1),
        )
        actions_by_state = _sort_true_first(model.enabled)[:, :action_count]
        state_actions = actions_by_state + model.actions * np.arange(model.states)[:, None]
        compact_outcomes = model.outcomes.select_rows(state_actions.ravel())
        compact_model = POMDP(compact_spaces, compact_outcomes, model.initial)
        return cls(replace(problem, model=compact_model), original_actions)

    def list_effective_actions(self) -> IntArray:
        """Return the compact action for each (observation, original action).

        An action that is not available maps to the first one that is.
        """
        mask = self.compact_problem.spaces.action_mask
        if self.original_actions is None:
            return np.where(mask, np.arange(mask.shape[1]), mask.argmax(axis=1, keepdims=True))
        positions = np.argsort(self.original_actions, axis=1)
        return np.where(positions < mask.sum(axis=1, keepdims=True), positions, 0)

    def to_compact(self, table: RuleTable) -> RuleTable:
        """Convert a controller for the original problem to one for `compact_problem`."""
        if self.original_actions is None:
            return table
        return _map_actions(table, np.argsort(self.original_actions, axis=1))

    def to_original(self, table: RuleTable) -> RuleTable:
        """Convert a controller for `compact_problem` to one for the original problem."""
        if self.original_actions is None:
            return table
        return _map_actions(table, self.original_actions)


def _has_consistent_availability(model: POMDP, available: BoolArray) -> bool:
    """Test whether all observations of a state have the same actions, so that action k is unambiguous."""
    emissions = [
        (model.initial.state, model.initial.observation),
        (model.outcomes.next_state, model.outcomes.observation),
    ]
    return all(
        np.array_equal(model.enabled[states], available[observations]) for states, observations in emissions
    )


def _sort_true_first(mask: BoolArray) -> IntArray:
    """Return the column indexes of each row, with those where `mask` is true first."""
    return np.argsort(~mask, axis=1, kind="stable")


def _map_actions(table: RuleTable, new_actions: IntArray) -> RuleTable:
    """Replace each rule's action by `new_actions[observation, action]`."""
    mapped = RuleTable.of(new_actions[np.arange(len(new_actions)), table.action], table.target)
    return mapped.select_rules(table.action != NO_RULE)

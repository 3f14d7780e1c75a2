"""The variables of the states, and the features of the observations, that occur in a behavior."""

from collections.abc import Callable, Sequence
from typing import Final, Self

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.controller import Controller
from clew.core.features import Feature, FeatureKind, FeatureTable
from clew.core.gym_names import parse_observation_name
from clew.core.text_tokens import format_literal
from clew.envs.grid.layout import HEADINGS
from clew.envs.grid.states import GridStates
from clew.envs.world import Task, World
from clew.explanation.contrast import describe_subset

_MAX_EXAMPLE_COUNT: Final = 3
_STATE_VARIABLE: Final = "state"  # The one variable of a state that has only a name.


class Variables:
    """A `FeatureTable` for some of a world's states or observations.

    Attributes:
        indexes: The state or observation of each row, in ascending order.
    """

    def __init__(self, indexes: IntArray, table: FeatureTable) -> None:
        self.indexes = indexes
        self.table = table

    @classmethod
    def from_states(cls, world: World, task: Task, states: IntArray) -> Self | None:
        """Return None if the states of `task` are unknown."""
        if not task.has_model:
            return None
        states = np.unique(states)
        if world.state_variables is not None and states.max() < len(world.state_variables):
            return cls(states, world.state_variables.select_rows(states))
        if world.grid_states:
            return cls(states, _build_grid_table(world.grid_states, states))
        names = [world.get_state_name(state) for state in states.tolist()]
        is_numbered = names == list(map(str, states.tolist()))
        records = [{_STATE_VARIABLE: value} for value in (states.tolist() if is_numbered else names)]
        return cls(states, FeatureTable.from_records(records))

    @classmethod
    def from_observations(
        cls, controller: Controller, task: Task, names: Sequence[str], observations: IntArray
    ) -> Self | None:
        """Return None if the observations, which index `names`, have no features."""
        observations = np.unique(observations)
        features = task.spaces.features
        if features is not None and observations.max() < len(features):
            return cls(observations, features.select_rows(observations))
        if not controller.trees:
            return None
        records = [parse_observation_name(names[observation]) for observation in observations.tolist()]
        return cls(observations, FeatureTable.from_records(records))

    def find_rows(self, indexes: IntArray) -> IntArray:
        return np.searchsorted(self.indexes, indexes)

    def sum_weights(self, indexes: IntArray, weights: FloatArray) -> FloatArray:
        """Return the total weight of each row, given the state or observation of each of `weights`."""
        return np.asarray(np.bincount(self.find_rows(indexes), weights, len(self.indexes)), float)


def describe_members(
    variables: Variables | None, members: IntArray, others: IntArray, weights: FloatArray
) -> list[str]:
    """Return conditions that hold for `members`, and that exclude much of the `weights` of `others`."""
    if variables is None:
        return []
    is_member = np.isin(variables.indexes, members)
    return describe_subset(variables.table, is_member, variables.sum_weights(others, weights))


def list_likeliest(keys: IntArray, weights: FloatArray, get_name: Callable[[int], str]) -> dict[str, float]:
    """Return the few `keys` with the most weight, by name, each with its fraction of the total."""
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    totals = np.bincount(inverse, weights, len(distinct_keys))
    likeliest = np.argsort(-totals, kind="stable")[:_MAX_EXAMPLE_COUNT]
    return {
        get_name(int(distinct_keys[index])): float(totals[index] / totals.sum())
        for index in likeliest
        if totals[index] > 0
    }


def format_variables(table: FeatureTable, row: int) -> str:
    """Format the record in `row`, as in `x=1, open=true`."""
    return ", ".join(f"{name}={format_literal(value)}" for name, value in table.get_record(row).items())


def format_state(world: World, state: int) -> str:
    """Return the variables of `state`, or else its name."""
    variables = world.state_variables
    if variables is not None and state < len(variables):
        return format_variables(variables, state)
    return world.get_state_name(state)


def _build_grid_table(grid_states: GridStates, states: IntArray) -> FeatureTable:
    columns = {
        Feature("x", FeatureKind.INTEGER): grid_states.x,
        Feature("y", FeatureKind.INTEGER): grid_states.y,
    }
    if grid_states.grid.keys:
        columns[Feature("has_key", FeatureKind.BOOLEAN)] = grid_states.has_key
    if grid_states.heading is not None:
        columns[Feature("heading", FeatureKind.CATEGORICAL, tuple(HEADINGS))] = grid_states.heading
    values = np.column_stack([column[states] for column in columns.values()]).astype(float)
    return FeatureTable(tuple(columns), values)

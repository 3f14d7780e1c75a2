"""The ways in which episodes end, in the model's own terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.objective import ReachAvoid
from clew.core.rule_table import NO_RULE
from clew.core.spaces import Ending
from clew.envs.world import Task, World
from clew.explanation.behavior import Behavior, group_indexes
from clew.explanation.variables import Variables, describe_members, format_state, list_likeliest

# The keys of `Score.endings`.
ENDING_NAMES: Final[dict[int, str]] = {
    Ending.GOAL: "goal",
    Ending.TERMINATED: "failure",
    Ending.TIMED_OUT: "timeout",
    Ending.ABANDONED: "no_rule",
}
_MIN_PROBABILITY: Final = 1e-12  # A less likely ending is rounding error.
_MAX_LABEL_GROUP_COUNT: Final = 6  # For each kind of ending. The last group takes in all the rarer ones.
# "init" marks the first state, and says nothing about an ending.
_INITIAL_LABEL: Final = "init"


@dataclass(frozen=True, kw_only=True)
class ExplainedEnding:
    """One way in which episodes end. The field names are keys in JSON output."""

    ending: str  # A key of `Score.endings`.
    description: str
    probability: float
    labels: list[str]  # Labels, or negated labels, that hold at this ending and never before one.
    state_conditions: list[str]  # They hold in each of its last states.
    observation_conditions: list[str]  # They hold on each of its last observations.
    # The most likely few, each with its probability given this ending.
    last_actions: dict[str, float]
    last_states: dict[str, float]
    last_observations: dict[str, float]  # Only for a missing rule.
    exits: IntArray = field(repr=False, compare=False)


class EndingDescriber(NamedTuple):
    world: World
    task: Task
    behavior: Behavior
    states: Variables | None
    observations: Variables | None

    def list_endings(self, probabilities: Mapping[str, float] | None) -> list[ExplainedEnding]:
        """Return the ways of ending, most likely first. Exits with different labels are different ways.

        If `probabilities` is given, it has the probability of each kind of ending, even one with no exit.
        """
        endings = []
        for ending, name in ENDING_NAMES.items():
            indexes = np.flatnonzero(self.behavior.exits.ending == ending)
            literals = self._evaluate_telling_labels(ending, indexes) if ending != Ending.ABANDONED else {}
            is_split = probabilities is None and ending != Ending.GOAL and literals
            for rows in self._group_by_labels(indexes, literals) if is_split else [np.arange(len(indexes))]:
                labels = [literal for literal, holds in literals.items() if holds[rows].all()]
                explained = self._describe_ending(ending, labels, indexes[rows])
                endings.append(
                    replace(explained, probability=probabilities[name]) if probabilities else explained
                )
        endings = [ending for ending in endings if ending.probability > _MIN_PROBABILITY]
        return sorted(endings, key=lambda ending: -ending.probability)

    def _evaluate_telling_labels(self, ending: int, indexes: IntArray) -> dict[str, BoolArray]:
        """Evaluate, on the exits `indexes`, each label or negation that is false while episodes go on."""
        labeling = self.task.labeling
        property_text = self.task.options.property
        if not (labeling and property_text and len(indexes)):
            return {}
        exits = self.behavior.exits
        decisions = self.behavior.decisions
        continuing_states = np.unique(decisions.state[decisions.weight > 0])
        if self.task.objective.step_limit is None:
            continuing_states = np.setdiff1d(continuing_states, exits.state[exits.ending == Ending.TIMED_OUT])
        # In a `.POMDP` file each state's name is a label, and a goal needs no label but the property's.
        has_any_label = not self.world.file_tables and ending != Ending.GOAL
        literals = {}
        for name, states in labeling.states_by_label.items():
            is_relevant = has_any_label or f'"{name}"' in property_text
            if name == _INITIAL_LABEL or not is_relevant:
                continue
            holds = np.isin(exits.state[indexes], states)
            holds_before = np.isin(continuing_states, states)
            if not holds_before.any():
                literals[f'"{name}"'] = holds
            elif holds_before.all():
                literals[f'!"{name}"'] = ~holds
        return dict(sorted(literals.items(), reverse=True))

    def _group_by_labels(self, indexes: IntArray, literals: Mapping[str, BoolArray]) -> list[IntArray]:
        """Group the positions in `indexes` by the values of `literals`, most likely first."""
        _, keys = np.unique(np.column_stack(list(literals.values())), axis=0, return_inverse=True)
        groups = [rows for _, rows in group_indexes(keys)]
        groups.sort(key=lambda rows: -self.behavior.exits.probability[indexes[rows]].sum())
        if len(groups) > _MAX_LABEL_GROUP_COUNT:
            groups[_MAX_LABEL_GROUP_COUNT - 1 :] = [np.concatenate(groups[_MAX_LABEL_GROUP_COUNT - 1 :])]
        return groups

    def _describe_ending(self, ending: int, labels: list[str], indexes: IntArray) -> ExplainedEnding:
        exits = self.behavior.exits
        decisions = self.behavior.decisions
        weights = exits.probability[indexes]
        actions = exits.action[indexes]
        # Without a goal, or before the first step, running on is the normal course, and has no cause.
        is_normal = ending == Ending.TIMED_OUT and (
            not self.task.spaces.has_goal or (actions == NO_RULE).all()
        )
        states = exits.state[indexes[:0] if is_normal else indexes]
        observations = exits.observation[indexes[:0] if is_normal else indexes]
        has_states = self.states is not None and not is_normal
        has_action = (actions != NO_RULE) & (not is_normal)
        names = self.behavior.observation_names
        return ExplainedEnding(
            ending=ENDING_NAMES[ending],
            description=describe_ending(self.task, ending),
            probability=min(float(weights.sum()), 1.0),
            labels=[] if is_normal else labels,
            state_conditions=describe_members(self.states, states, decisions.state, decisions.weight),
            observation_conditions=describe_members(
                self.observations, observations, decisions.observation, decisions.weight
            ),
            last_actions=list_likeliest(actions[has_action], weights[has_action], self._get_action_name),
            last_states=list_likeliest(states, weights, self._format_state) if has_states else {},
            last_observations=list_likeliest(observations, weights, names.__getitem__)
            if ending == Ending.ABANDONED
            else {},
            exits=indexes,
        )

    def _get_action_name(self, action: int) -> str:
        return self.task.spaces.actions[action]

    def _format_state(self, state: int) -> str:
        return format_state(self.world, state)


def describe_ending(task: Task, ending: int) -> str:
    """Return a predicate, such as "reaches the goal"."""
    has_property = isinstance(task.objective, ReachAvoid)
    has_goal = task.spaces.has_goal
    match ending:
        case Ending.GOAL:
            return "reaches the goal" if has_goal else "ends without satisfying the formula"
        case Ending.TERMINATED:
            return (
                "fails" if has_goal or has_property or task.objective.max_risk is not None else "terminates"
            )
        case Ending.ABANDONED:
            return "has no rule that applies"
    if task.objective.step_limit is None:
        return "never reaches the goal" if has_goal else "runs forever"
    return "runs out of steps" if has_goal else "reaches the step limit"

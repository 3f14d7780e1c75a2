"""Match the choices of a DRN model's states to actions.

DRN gives each state its own list of choices, whereas a `POMDP` has the same actions in every state. So
choices are matched by name, and a controller must be able to tell from an observation which are available.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.transitions import validate_outcome_count
from clew.errors import InputError, format_list
from clew.io.drn.parser import DrnModel

NO_CHOICE: Final = -1
_STORM_UNLABELLED: Final = "__NOLABEL__"
_UNLABELLED: Final = "unlabelled"

# Returns, for each of the given choices, the PRISM commands that produce it.
type ChoiceOrigins = Callable[[Sequence[int]], Sequence[Hashable]]


class ActionTable(NamedTuple):
    """The actions of a model.

    Attributes:
        names: If a state repeats a name, the repeats are `name#2`, `name#3` and so on.
        file_names: The same, but with the file's own name for a choice that has no label.
        choices: (state_count, action_count). The choice that each action selects, or NO_CHOICE.
        available: (observation_count, action_count).
    """

    names: tuple[str, ...]
    file_names: tuple[str, ...]
    choices: IntArray
    available: BoolArray


def align_actions(
    drn: DrnModel,
    state_observations: IntArray,
    is_exempt: BoolArray,
    format_state: Callable[[int], str],
    compute_choice_origins: ChoiceOrigins | None,
) -> ActionTable:
    """Raise InputError unless the choices of states with the same observation can be paired in only one way.

    Args:
        state_observations: The observation of each state. They are numbered from 0 without gaps.
        is_exempt: The states in which no action is taken, and whose choices therefore need not match.
        format_state: Describes a state in an error message.
        compute_choice_origins: None if the origins are unknown.
    """
    actions, choices = _index_choices(drn)
    labels = {label for label, _ in actions}
    renamed = {} if _UNLABELLED in labels else {_STORM_UNLABELLED: _UNLABELLED}
    names = tuple(_format_action(renamed.get(label, label), occurrence) for label, occurrence in actions)

    # One state for each observation, which is exempt only if all of the observation's states are.
    states = np.flatnonzero(~is_exempt)
    representatives = np.zeros(state_observations.max() + 1, np.int64)
    representatives[state_observations] = np.arange(drn.state_count)
    representatives[state_observations[states]] = states
    peers = representatives[state_observations]
    _share_single_choices(choices, states, state_observations[states], len(representatives))

    def make_error(state: int, cause: str) -> InputError:
        return InputError(
            f"{drn.source_name}: states {format_state(state)} and {format_state(peers.item(state))} "
            f"have the same observation, {cause}"
        )

    has_choice = choices != NO_CHOICE
    aliased_states = states[states != peers[states]]
    is_different = (has_choice[aliased_states] != has_choice[peers[aliased_states]]).any(axis=1)
    if is_different.any():
        state = aliased_states.item(is_different.argmax())
        own, other = (format_list(np.array(names)[has_choice[index]]) for index in (state, peers[state]))
        raise make_error(
            state, f"so they must have the same actions, but one has {own} and the other {other}."
        )

    action_index = {action: index for index, action in enumerate(actions)}
    is_repeated = np.zeros((len(aliased_states), len(actions)), bool)
    for index, (label, _) in enumerate(actions):
        if (label, 2) in action_index:
            is_repeated[:, index] = has_choice[aliased_states, action_index[label, 2]]
    rows, columns = np.nonzero(is_repeated & has_choice[aliased_states])
    repeating_states = aliased_states[rows]
    conflict = _find_different_origin(
        choices[repeating_states, columns], choices[peers[repeating_states], columns], compute_choice_origins
    )
    if conflict is not None:
        label = actions[columns[conflict]][0]
        description = "unlabelled choices" if label == _STORM_UNLABELLED else f"choices labelled {label}"
        raise make_error(
            repeating_states.item(conflict),
            f"and each has several {description}, so it is ambiguous which are the same action. "
            "Give each action a label of its own.",
        )
    file_names = tuple(_format_action(*action) for action in actions)
    return ActionTable(names, file_names, choices, has_choice[representatives])


def _format_action(label: str, occurrence: int) -> str:
    return label if occurrence == 1 else f"{label}#{occurrence}"


def _index_choices(drn: DrnModel) -> tuple[list[tuple[str, int]], IntArray]:
    """Return each action's (label, occurrence in a state from 1), and the choice for each [state, action]."""
    label_indexes = {label: index for index, label in enumerate(dict.fromkeys(drn.choice_actions))}
    choice_labels = np.fromiter(map(label_indexes.__getitem__, drn.choice_actions), np.int64)
    choice_states = np.array(drn.choice_states)
    keys = choice_states * len(label_indexes) + choice_labels
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty_like(order)
    occurrences[order] = np.arange(1, len(keys) + 1) - np.searchsorted(keys[order], keys[order])
    _, first_choices, inverse = np.unique(
        occurrences * len(label_indexes) + choice_labels, return_index=True, return_inverse=True
    )
    # Actions are in the order of their first choices.
    action_choices = np.sort(first_choices)
    actions = [(drn.choice_actions[choice], occurrences.item(choice)) for choice in action_choices.tolist()]

    validate_outcome_count(drn.source_name, drn.state_count * len(actions))
    choices = np.full((drn.state_count, len(actions)), NO_CHOICE)
    choices[choice_states, np.searchsorted(action_choices, first_choices)[inverse]] = np.arange(len(keys))
    deadlocked_states = np.flatnonzero((choices == NO_CHOICE).all(axis=1))
    if len(deadlocked_states):
        raise InputError(f"{drn.source_name}: state {deadlocked_states[0]} has no action.")
    return actions, choices


def _share_single_choices(
    choices: IntArray, states: IntArray, observations: IntArray, observation_count: int
) -> None:
    """Where each of an observation's `states` has one choice, let the name of any of them select it."""
    has_choice = choices[states] != NO_CHOICE
    has_decision = np.zeros(observation_count, bool)
    has_decision[observations[has_choice.sum(axis=1) > 1]] = True
    is_forced = ~has_decision[observations]
    forced_states = states[is_forced]
    forced_observations = observations[is_forced]
    is_name = np.zeros((observation_count, choices.shape[1]), bool)
    is_name[forced_observations, has_choice[is_forced].argmax(axis=1)] = True
    only_choices = choices[forced_states].max(axis=1, keepdims=True)
    choices[forced_states] = np.where(is_name[forced_observations], only_choices, NO_CHOICE)


def _find_different_origin(
    choices: IntArray, other_choices: IntArray, compute_choice_origins: ChoiceOrigins | None
) -> int | None:
    """Return the first index at which the two choices are not known to have the same origin, if any."""
    if not len(choices):
        return None
    if compute_choice_origins is None:
        return 0
    origins = compute_choice_origins([*choices.tolist(), *other_choices.tolist()])
    differences = (index for index in range(len(choices)) if origins[index] != origins[len(choices) + index])
    return next(differences, None)

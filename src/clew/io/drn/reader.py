"""Build a world from a DRN model and a property."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray, IndexArray, IntArray
from clew.core.features import FeatureTable
from clew.core.former_names import FormerNames
from clew.core.objective import ReachAvoid
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.envs.arrays import normalize_rows
from clew.envs.labeling import Labeling, format_reward_names
from clew.envs.options import WorldOptions
from clew.envs.properties import apply_property
from clew.envs.property_file import PropertyFile, is_property_selector
from clew.envs.property_syntax import Property
from clew.envs.world import Source, Task, World
from clew.errors import InputError, format_list
from clew.files import hash_files, read_text
from clew.io.drn.actions import NO_CHOICE, ChoiceOrigins, align_actions
from clew.io.drn.parser import DrnModel, parse_drn

logger = logging.getLogger(__name__)

_MAX_LISTED_LABEL_COUNT: Final = 30  # In an error message.


class PropertySelection(NamedTuple):
    """The property for which a model is read. With none, the world can only be inspected."""

    specification: Property | None = None
    error: str | None = None  # Why none of the properties that were found is selected.


class ProgramDetails(NamedTuple):
    """What a PRISM program tells of its DRN export."""

    observation_names: Sequence[str]
    features: FeatureTable  # A row for each observation.
    format_state: Callable[[int], str]
    compute_choice_origins: ChoiceOrigins
    list_former_names: Callable[[], list[tuple[str, str]]]  # See `FormerNames.list_observations`.


def read_drn(path: Path, options: WorldOptions) -> World:
    """Read the DRN file at `path` as a world whose objective is the property in `options`."""
    options.validate_applicable("property risk rules rules_seconds", "a DRN model")
    logger.info("Reading %s", path)
    drn = parse_drn(read_text(path), str(path))
    return build_drn_world(path, drn, options, select_property(path, options.property))


def select_property(model_path: Path, option: str | None) -> PropertySelection:
    """Resolve `--property`. If it is absent, a name or a number, read the `.props` file beside the model."""
    path = model_path.with_suffix(".props")
    if path.is_file() and (option is None or is_property_selector(option)):
        file = PropertyFile.parse(read_text(path))
        text = (file if option is None else file.select(option, str(path))).text
    elif option is None:
        return PropertySelection()
    else:
        text = option
    try:
        return PropertySelection(Property.parse(text))
    except InputError as error:
        if option is not None and len(PropertyFile.parse(text).properties) == 1:
            raise
        # The user has not chosen a property, so this must not prevent inspection.
        cause = f"it needs one --property that clew can solve. {error}"
        return PropertySelection(error=cause if option else f"{cause} The default is {path}.")


def build_drn_world(
    path: Path,
    drn: DrnModel,
    options: WorldOptions,
    selection: PropertySelection,
    details: ProgramDetails | None = None,
) -> World:
    """Build the world for the model `drn`, which came from the file at `path`.

    Args:
        options: Supplies the risk bound.
        details: For a PRISM model. Otherwise states and observations are named by their numbers.
    """
    specification = selection.specification
    options = options.drop_options(["property"])
    labeling = Labeling(dict(drn.states_by_label), specification=specification)
    # With no property, the states that it would decide are unknown, so no state's actions are validated.
    is_exempt = np.ones(drn.state_count, bool)
    if specification:
        options = WorldOptions(property=specification.text).fill_defaults(options)
        _, is_exempt = labeling.evaluate_property(specification, np.arange(drn.state_count))

    observation_numbers, state_observations = np.unique(drn.state_observations, return_inverse=True)
    actions = align_actions(
        drn,
        state_observations,
        is_exempt,
        format_state=details.format_state if details else str,
        compute_choice_origins=details.compute_choice_origins if details else None,
    )
    spaces = Spaces(
        actions=actions.names,
        observations=details.observation_names if details else list(map(str, observation_numbers.tolist())),
        allowed=actions.available,
        has_goal=False,
        available=actions.available,
        features=details.features if details else None,
        former_names=FormerNames(
            dict(zip(actions.file_names, actions.names, strict=True)),
            details.list_former_names if details else tuple,
        ),
    )
    choices = np.where(is_exempt[:, None], NO_CHOICE, actions.choices) if specification else actions.choices
    outcomes = _build_transition_table(drn, choices, state_observations)
    initial_states = _get_initial_states(drn)
    initial = InitialDistribution(
        np.ones(1), initial_states, state_observations[initial_states].astype(np.uint32)
    )
    model = POMDP(spaces, outcomes, initial)
    if specification:
        rewards = {
            name: partial(_compute_outcome_rewards, drn, reward_index, choices, outcomes)
            for reward_index, name in enumerate(drn.reward_names)
        }
        labeling = labeling._replace(rewards=rewards)
        problem = apply_property(model, specification, labeling, options.risk)
        task = Task(problem, options.drop_belief_options(), labeling=labeling)
    else:
        error = selection.error or _format_missing_property(drn)
        task = Task(Problem(model, ReachAvoid()), options, error=error, is_scorable=False)
    source = Source(str(path.resolve()), hash_files({"world": path}))
    return World(str(path), task.model.spaces, (task,), options, source=source)


def _format_missing_property(drn: DrnModel) -> str:
    return (
        "it needs a --property, such as 'Pmax=? [F \"goal\"]'. "
        f"Its labels: {format_list(drn.states_by_label, _MAX_LISTED_LABEL_COUNT)}. "
        f"Its rewards: {format_reward_names(drn.reward_names)}."
    )


def _get_initial_states(drn: DrnModel) -> IndexArray:
    """Return the one state that has the label `init`, as an array."""
    states = drn.states_by_label.get("init", [])
    if len(states) != 1:
        raise InputError(f"{drn.source_name}: one state must have the label init, but {len(states):,} have.")
    return np.array(states, np.uint32)


def _build_transition_table(
    drn: DrnModel, choices: IntArray, state_observations: IntArray
) -> TransitionTable:
    """Build the outcomes, with a self-loop for each NO_CHOICE. The property supplies rewards and endings."""
    max_next_state = max(drn.next_states, default=0)
    if max_next_state >= drn.state_count:
        raise InputError(
            f"{drn.source_name}: an outcome leads to state {max_next_state}, which it does not list."
        )
    # The matrix has a row for each choice, and then a self-loop row for each state.
    states = np.arange(drn.state_count)
    matrix = csr_array(
        (
            np.append(drn.probabilities, np.ones(drn.state_count)),
            np.append(drn.next_states, states),
            np.append(drn.indptr, len(drn.next_states) + 1 + states),
        ),
        shape=(drn.choice_count + drn.state_count, drn.state_count),
    )
    matrix = normalize_rows(
        drn.source_name,
        matrix,
        lambda choice: f" for state {drn.choice_states[choice]}, action {drn.choice_actions[choice]},",
    )
    self_loop_rows = drn.choice_count + states[:, None]
    matrix = matrix[np.where(choices == NO_CHOICE, self_loop_rows, choices).ravel()]
    return TransitionTable(
        indptr=matrix.indptr.astype(np.uint32),
        probability=matrix.data,
        next_state=matrix.indices.astype(np.uint32),
        observation=state_observations[matrix.indices].astype(np.uint32),
        reward=np.zeros(matrix.nnz),
        ending=np.zeros(matrix.nnz, np.uint8),
    )


def _compute_outcome_rewards(
    drn: DrnModel, reward_index: int, choices: IntArray, outcomes: TransitionTable
) -> FloatArray:
    """Return one reward model's value for each outcome. As in Storm, a state's reward is paid on exit."""
    column = slice(reward_index, None, len(drn.reward_names))
    state_rewards = np.array(drn.state_rewards[column])
    choice_rewards = np.array(drn.choice_rewards[column]) + state_rewards[drn.choice_states]
    row_rewards = np.append(choice_rewards, 0.0)[choices.ravel()]  # NO_CHOICE selects the appended zero.
    return row_rewards.repeat(np.diff(outcomes.indptr))

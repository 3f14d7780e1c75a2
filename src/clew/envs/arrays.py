"""Build a world from transition, emission and reward matrices in NumPy or SciPy form."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from clew.array_types import BoolArray, IntArray
from clew.core.objective import DEFAULT_STEP_LIMIT, Objective, ReachAvoid
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import (
    InitialDistribution,
    TransitionTable,
    make_goal_endings,
    validate_outcome_count,
)
from clew.envs.array_arguments import (
    count_dimensions,
    is_matrix_sequence,
    stack_action_matrices,
    stack_emission_matrices,
    to_action_mask,
    to_deterministic_emissions,
    to_list,
    to_matrix,
    to_matrix_or_row,
    to_names,
    to_state_mask,
    to_transition_rewards,
)
from clew.envs.options import WorldOptions
from clew.envs.world import Task, World
from clew.errors import InputError

START_OBSERVATION: Final = "(start)"  # What a controller reads before its first action.
_ROW_SUM_TOLERANCE: Final = 1e-4  # A larger deviation from 1 is an error, not rounding in the input.
_NORMALIZED_TOLERANCE: Final = 1e-12  # A smaller deviation is left alone, so normalizing is idempotent.


class _Emissions(NamedTuple):
    """The probability of each observation.

    Attributes:
        step: After an action. The row is the next state, or `next_state * action_count + action` if
            `depends_on_action`.
        initial: Before the first action. The row is the state.
        depends_on_action: If true, the last observation is START_OBSERVATION, which only `initial` emits.
    """

    step: csr_array
    initial: csr_array
    depends_on_action: bool


def from_arrays(
    transitions: Any,
    rewards: Any,
    start: int | ArrayLike,
    *,
    observe: Any = None,
    goals: Sequence[int] = (),
    terminals: Sequence[int] = (),
    allowed: ArrayLike | None = None,
    available: ArrayLike | None = None,
    actions: Sequence[str] | None = None,
    observations: Sequence[str] | None = None,
    max_steps: int | None = DEFAULT_STEP_LIMIT,
    discount: float = 1.0,
    name: str = "arrays",
) -> World:
    """Build a world from its matrices.

    Args:
        transitions: One states × states matrix of probabilities for each action, dense or sparse.
        rewards: One for acting in each state, a states × actions array, or a states × states matrix for
            each action. With None, the value is the probability of reaching a goal.
        start: A state, or a probability for each state.
        observe: Each state's observation, or a states × observations matrix of probabilities, or one
            such matrix for each action, whose rows are the states that the action leads to. In the last
            form, the first step reads `(start)`. By default the state is observed.
        goals: States whose entry ends the episode in success.
        terminals: States whose entry ends the episode in failure.
        allowed: Observations × actions, false where an action is useless. Learners may ignore it.
        available: Observations × actions, false where an action does not exist. It is enforced.
        actions: The names of the actions. Default: their indexes.
        observations: The names of the observations. Default: their indexes.
        max_steps: The step limit of an episode, or None. With neither a limit nor a discount, the task is
            to reach a goal before a terminal state.
    """
    options = WorldOptions.from_values({"max_steps": max_steps, "discount": discount})
    transition_matrix = stack_action_matrices("transitions", transitions)
    state_count = transition_matrix.shape[1]
    action_count = transition_matrix.shape[0] // state_count
    is_goal = to_state_mask("goals", goals, state_count)
    is_terminal = to_state_mask("terminals", terminals, state_count)
    ends_episode = is_goal | is_terminal
    emissions = _build_emissions(observe, observations, state_count, action_count)
    spaces = Spaces(
        actions=tuple(to_names("actions", actions, action_count)),
        observations=_build_observation_names(observations, emissions),
        allowed=_build_action_mask("allowed", allowed, emissions, action_count),
        has_goal=bool(is_goal.any()),
        available=None
        if available is None
        else _build_action_mask("available", available, emissions, action_count),
    )
    initial = _build_initial_distribution(start, emissions.initial)

    is_never_taken = ends_episode[:, None].repeat(action_count, axis=1)
    if available is not None:
        is_enabled = (emissions.step @ spaces.action_mask).reshape(state_count, -1, action_count).any(axis=1)
        is_enabled[initial.state] |= emissions.depends_on_action  # START_OBSERVATION enables every action.
        is_never_taken |= ~is_enabled
    transition_matrix = normalize_rows(
        "transitions",
        _add_self_loops(transition_matrix, is_never_taken),
        lambda row: f" for state {row // action_count}, action {row % action_count},",
    )
    outcomes = _build_outcomes(name, transition_matrix, emissions, rewards, is_goal, is_terminal)

    if rewards is None and not spaces.has_goal:
        raise InputError("rewards: with none, there must be goals to reach.")
    if ends_episode[initial.state].any():
        raise InputError("start: an episode cannot start in a goal or a terminal state.")
    if max_steps is not None or options.discount not in (None, 1):
        objective = Objective(options.max_steps, options.discount or 1.0)
    elif spaces.has_goal:
        objective = ReachAvoid(has_rewards=rewards is not None)
    else:
        raise InputError("With no step limit and no discount, there must be a goal to reach.")

    model = POMDP(spaces, outcomes, initial)
    is_goal_unreachable = spaces.has_goal and np.isinf(model.goal_distances[initial.state]).all()
    error = "there is no path from the start to a goal." if is_goal_unreachable else None
    return World(str(name), spaces, (Task(Problem(model, objective), WorldOptions(), error=error),))


def join_transitions_with_emissions(
    name: str, transitions: csr_array, emissions: csr_array, emission_rows: Any
) -> tuple[IntArray, IntArray, IntArray]:
    """Enumerate the joint (next state, observation) outcomes of each row of `transitions`.

    Args:
        name: The model's name, for the error that is raised if there are too many outcomes.
        emission_rows: For each stored entry of `transitions`, the row of `emissions` that applies to it.

    Returns:
        Each outcome's index in `transitions.data`, its index in `emissions.data`, and the CSR `indptr`
        that groups the outcomes by row of `transitions`.
    """
    emission_counts = np.diff(emissions.indptr).astype(np.int64)[emission_rows]
    validate_outcome_count(name, int(emission_counts.sum()))
    first_outcome = np.concatenate([[0], emission_counts.cumsum()])  # By transition entry.
    transition_index = np.arange(len(emission_counts)).repeat(emission_counts)
    outcome_to_emission_offset = emissions.indptr[emission_rows] - first_outcome[:-1]
    emission_index = np.arange(len(transition_index)) + outcome_to_emission_offset[transition_index]
    return transition_index, emission_index, first_outcome[transitions.indptr]


def normalize_rows(
    label: str, matrix: csr_array, describe_row: Callable[[int], str] = lambda row: ""
) -> csr_array:
    """Scale each row of `matrix` in place to sum to 1, or raise InputError if it is not nearly stochastic.

    Args:
        label: The prefix of error messages.
        describe_row: Returns the phrase that identifies a row in an error, such as " for state 3".
    """
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not (matrix.data > 0).all():
        raise InputError(f"{label}: a probability is negative or not a number.")
    row_sums = matrix.sum(axis=1)
    deviations = abs(row_sums - 1)
    is_valid = deviations <= _ROW_SUM_TOLERANCE
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(f"{label}: the probabilities{describe_row(row)} sum to {row_sums[row]:g}, not 1.")
    row_sums[deviations < _NORMALIZED_TOLERANCE] = 1
    matrix.data /= row_sums.repeat(np.diff(matrix.indptr))
    return matrix


def _build_emissions(
    observe: Any, observation_names: Sequence[str] | None, state_count: int, action_count: int
) -> _Emissions:
    if observe is None or not is_matrix_sequence("observe", observe):
        matrix = _build_emission_matrix(observe, observation_names, state_count)
        return _Emissions(matrix, matrix, depends_on_action=False)
    matrix = normalize_rows(
        "observe",
        stack_emission_matrices(observe, state_count, action_count),
        lambda row: f" for action {row % action_count}, state {row // action_count},",
    )
    start_observation = matrix.shape[1]
    matrix.resize(matrix.shape[0], start_observation + 1)
    initial = to_deterministic_emissions(np.full(state_count, start_observation), state_count, 0)
    return _Emissions(matrix, initial, depends_on_action=True)


def _build_observation_names(values: Sequence[str] | None, emissions: _Emissions) -> list[str]:
    names = to_names("observations", values, emissions.step.shape[1] - emissions.depends_on_action)
    if not emissions.depends_on_action:
        return names
    if START_OBSERVATION in names:
        raise InputError(f"observations: {START_OBSERVATION!r} is reserved for the first step.")
    return [*names, START_OBSERVATION]


def _build_action_mask(
    argument: str, values: ArrayLike | None, emissions: _Emissions, action_count: int
) -> BoolArray:
    """Convert the user's mask. It has no row for START_OBSERVATION, on which every action is selected."""
    mask = np.ones((emissions.step.shape[1], action_count), bool)
    row_count = len(mask) - emissions.depends_on_action
    mask[:row_count] = to_action_mask(argument, values, (row_count, action_count))
    return mask


def _build_emission_matrix(
    observe: Any, observation_names: Sequence[str] | None, state_count: int
) -> csr_array:
    """Return P(observation | state), of shape (state_count, observation_count)."""
    name_count = 0 if observation_names is None else len(to_list("observations", observation_names))
    if observe is not None and count_dimensions("observe", observe) == 2:
        matrix = normalize_rows("observe", to_matrix("observe", observe), lambda row: f" for state {row}")
    else:
        matrix = to_deterministic_emissions(observe, state_count, name_count)
    if matrix.shape[0] != state_count:
        raise InputError(f"observe: expected {state_count} states, but got {matrix.shape[0]}.")
    return matrix


def _add_self_loops(transitions: csr_array, is_never_taken: BoolArray) -> csr_array:
    """Fill the rows that the user may leave empty. `is_never_taken` has shape (state_count, action_count)."""
    rows = np.flatnonzero(is_never_taken.ravel() & (transitions.sum(axis=1) == 0))
    states = rows // is_never_taken.shape[1]
    return csr_array(transitions + csr_array((np.ones(len(rows)), (rows, states)), shape=transitions.shape))


def _build_outcomes(
    name: str,
    transitions: csr_array,
    emissions: _Emissions,
    rewards: Any,
    is_goal: BoolArray,
    is_terminal: BoolArray,
) -> TransitionTable:
    action_count = transitions.shape[0] // transitions.shape[1]
    emission_rows = transitions.indices
    if emissions.depends_on_action:
        entry_actions = (np.arange(transitions.shape[0]) % action_count).repeat(np.diff(transitions.indptr))
        emission_rows = emission_rows.astype(np.int64) * action_count + entry_actions
    transition_index, emission_index, indptr = join_transitions_with_emissions(
        name, transitions, emissions.step, emission_rows
    )
    next_state = transitions.indices[transition_index].astype(np.uint32)
    ending = make_goal_endings(is_goal[next_state])
    ending[(is_terminal & ~is_goal)[next_state]] = Ending.TERMINATED
    if rewards is None:
        reward = (ending == Ending.GOAL).astype(float)
    else:
        reward = to_transition_rewards(rewards, transitions, action_count)[transition_index]
    return TransitionTable(
        indptr=indptr.astype(np.uint32),
        probability=transitions.data[transition_index] * emissions.step.data[emission_index],
        next_state=next_state,
        observation=emissions.step.indices[emission_index].astype(np.uint32),
        reward=reward,
        ending=ending,
    )


def _build_initial_distribution(start: Any, emissions: csr_array) -> InitialDistribution:
    state_count = emissions.shape[0]
    if count_dimensions("start", start) == 0:
        start = to_state_mask("start", [start], state_count)
    belief = normalize_rows("start", to_matrix_or_row("start", start))
    if belief.shape[1] != state_count:
        raise InputError(f"start: expected {state_count} probabilities, but got {belief.shape[1]}.")
    belief_index, emission_index, _ = join_transitions_with_emissions(
        "start", belief, emissions, belief.indices
    )
    return InitialDistribution(
        probability=belief.data[belief_index] * emissions.data[emission_index],
        state=belief.indices[belief_index].astype(np.uint32),
        observation=emissions.indices[emission_index].astype(np.uint32),
    )

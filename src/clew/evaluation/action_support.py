"""Two checks that a log has tried what a controller does, for a dense model, which may merge rare states.

One compares single actions by observation, with no model. The other compares sequences of actions by state: a
log that never leaves a worn machine running for long says nothing about what happens if one does.
"""

from typing import Final

import numpy as np

from clew.array_types import FloatArray
from clew.core.episodes import Episodes
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.model_learning.latent.problem import compute_unseen_probability
from clew.model_learning.latent.steps import Steps

_MAX_ROW_COUNT: Final = 20_000
_SIMULATED_EPISODE_COUNT: Final = 200
_MAX_SIMULATED_STEP_COUNT: Final = 200
# A sequence of this many steps is supported if the log is expected to have this many like it. A longer one
# allows for slower hidden changes, and asks for more data.
_SEQUENCE_LENGTH: Final = 4
_MIN_SEQUENCE_COUNT: Final = 8
# With more actions than this, a random policy counts as if it had this many.
_REFERENCE_ACTION_COUNT: Final = 3


def compute_unsupported_counts(
    table: RuleTable, episodes: Episodes, steps: Steps, scale: float
) -> FloatArray:
    """Return, for each action, the expected number of unseen outcomes in an episode of `table`.

    The controller is replayed on the observations of `steps`. Its choices are compared with the logged ones
    in each `Steps.behavior_group`. See `compute_unseen_probability` for `scale`.
    """
    rows = np.flatnonzero(steps.next_action >= 0)
    shape = (steps.vocabulary.action_count, int(steps.behavior_group.max()) + 1)
    logged_counts = np.zeros(shape)
    np.add.at(logged_counts, (steps.next_action[rows], steps.behavior_group[rows]), 1)
    chosen_counts = np.zeros(shape)
    node = 0
    rows = rows[:_MAX_ROW_COUNT]
    for row in rows:
        node = 0 if steps.is_first[row] else node
        observation = episodes.observation[steps.row[row]]
        if table.action[node, observation] != NO_RULE:
            chosen_counts[table.action[node, observation], steps.behavior_group[row]] += 1
        node = table.target[node, observation]
    unseen_counts = chosen_counts * compute_unseen_probability(logged_counts, scale)
    return np.asarray(unseen_counts.sum(axis=1) / steps.is_first[rows].sum())


def compute_extrapolated_fractions(
    table: RuleTable, problem: Problem, action_totals: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return, for each action, the fraction of simulated steps in which it ends an unsupported sequence.

    Args:
        problem: A model, in which `table` is simulated.
        action_totals: (action_count, state_count). How often the log took each action in each of its states.
    """
    action_count = len(action_totals)
    probabilities = action_totals / np.maximum(action_totals.sum(axis=0), 1e-9)
    probabilities = np.minimum(probabilities * max(action_count / _REFERENCE_ACTION_COUNT, 1), 1)
    initial = problem.model.initial
    outcomes = problem.model.outcomes
    cumulative = outcomes.probability.cumsum()  # Each row of outcomes spans one unit.
    entries = rng.choice(len(initial.state), _SIMULATED_EPISODE_COUNT, p=initial.probability)
    states = initial.state[entries].astype(np.int64)
    observations = initial.observation[entries]
    nodes = np.zeros_like(states)
    is_running = np.ones(len(states), bool)
    # The log's expected count of the sequence of each length that ends with the current step.
    sequence_counts = np.full((_SEQUENCE_LENGTH, len(states)), np.inf)
    unsupported_weights = np.zeros(action_count)
    total_weight = 0.0
    for timestep in range(min(problem.objective.horizon, _MAX_SIMULATED_STEP_COUNT)):
        actions = table.action[nodes, observations]
        is_running &= actions != NO_RULE
        actions = np.maximum(actions, 0)
        longer_counts = sequence_counts[:-1] * np.maximum(probabilities[actions, states], 1e-9)
        sequence_counts = np.vstack([action_totals[actions, states], longer_counts])
        weights = is_running * problem.objective.discount**timestep
        unsupported_weights += np.bincount(
            actions, weights * (sequence_counts[-1] < _MIN_SEQUENCE_COUNT), action_count
        )
        total_weight += weights.sum()

        rows = states * action_count + actions
        entries = np.searchsorted(cumulative, rows + rng.random(len(rows)))
        entries = np.clip(entries, outcomes.indptr[rows], outcomes.indptr[rows + 1] - 1)
        nodes = table.target[nodes, observations].astype(np.int64)
        states = outcomes.next_state[entries].astype(np.int64)
        observations = outcomes.observation[entries]
        is_running &= outcomes.ending[entries] == 0
    return unsupported_weights / max(total_weight, 1)

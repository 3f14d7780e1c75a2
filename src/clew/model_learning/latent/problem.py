"""Convert a `LatentModel` to a POMDP, with an explicit assumption about outcomes that the log never shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.counting import count_unique, sum_by_index
from clew.algorithms.csr import build_indptr, expand_csr_rows
from clew.array_types import FloatArray, IntArray
from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.model_learning.latent.model import LatentModel

MIN_TRIED_COUNT: Final = 0.5  # A state-action with a lower expected count is untried.
_MIN_EDGE_COUNT: Final = 0.02  # Of each observed step, or of a state-action's total if that is less.


class UnseenOutcome(NamedTuple):
    """An outcome that the log does not show, which ends the episode with `reward` and `ending`.

    Attributes:
        probability: (action_count, state_count). That of each state-action. It is 1 if the model has no edge.
    """

    probability: FloatArray
    reward: float
    ending: Ending = Ending.TERMINATED


def compute_unseen_probability(action_totals: FloatArray, scale: float) -> FloatArray:
    """Return c / (n + c) for each state-action that was tried n times, where c is scale / √(tried pairs).

    Any one state-action may have a rare outcome that n tries missed, but not all of them at once. Their
    errors add in quadrature, hence the square root.
    """
    pseudo_count = scale / np.sqrt(max(int((action_totals >= MIN_TRIED_COUNT).sum()), 4))
    return np.asarray(pseudo_count / (action_totals + pseudo_count + 1e-300))


class ObservationWeights(NamedTuple):
    """The relative frequency of each observation. The entries are sorted by `source`.

    Attributes:
        source: The emitting state or, if `is_by_action`, `previous_action * state_count + state`.
    """

    source: IntArray
    observation: IntArray
    weight: FloatArray
    is_by_action: bool

    @classmethod
    def from_array(cls, weights: FloatArray) -> ObservationWeights:
        """`weights` has shape (1 or input_count, state_count, observation_count)."""
        flat_weights = weights.reshape(-1, weights.shape[-1])
        sources, observations = np.nonzero(flat_weights > 1e-6 * flat_weights.sum(axis=1, keepdims=True))
        return cls(sources, observations, flat_weights[sources, observations], len(weights) > 1)


@dataclass(frozen=True, eq=False)
class LearnedProblem(Problem):
    min_step_reward: float = 0.0  # Of the log. An unseen outcome's reward stands for many steps.

    @property
    def abort_reward(self) -> float:
        return self.min_step_reward


def build_problem(
    model: LatentModel,
    observations: ObservationWeights,
    spaces: Spaces,
    objective: Objective,
    unseen: UnseenOutcome,
    min_step_reward: float = 0.0,
) -> Problem:
    """Return the POMDP of `model`. The indexes in `observations` refer to `spaces`."""
    vocabulary = model.vocabulary
    state_count = model.state_count
    parts = model.edge_parts
    edges = model.edges
    # Merge the edges that differ only in their rewards, which a controller does not observe.
    shape = (state_count, vocabulary.input_count, len(Ending), state_count)
    columns = (parts.state, parts.action, vocabulary.symbol_endings[parts.symbol], parts.next_state)
    merged = count_unique(np.ravel_multi_index(columns, shape))
    counts = sum_by_index(merged.inverse, edges.counts)
    reward_sums = sum_by_index(merged.inverse, edges.reward_sum)
    state, action, ending, next_state = np.unravel_index(merged.keys, shape)
    is_kept = counts > _MIN_EDGE_COUNT * np.minimum(model.action_totals[action, state], 1)
    is_kept |= (action == vocabulary.start_action) & (counts > 1e-4 * model.action_totals[action, state])

    # Pair each edge with each observation of its next state. A state that has none emits observation 0.
    source_count = state_count * (vocabulary.input_count if observations.is_by_action else 1)
    has_entry = np.bincount(observations.source, minlength=source_count) > 0
    silent_sources = np.flatnonzero(~has_entry)
    positions = np.searchsorted(observations.source, silent_sources)
    sources = np.insert(observations.source, positions, silent_sources)
    weights = np.insert(observations.weight, positions, 1)
    entries, indexes = expand_csr_rows(
        build_indptr(sources, source_count),
        (action * state_count * observations.is_by_action + next_state)[is_kept],
    )
    indexes = np.flatnonzero(is_kept)[indexes]
    outcome_counts = counts[indexes] * (weights / sum_by_index(sources, weights)[sources])[entries]
    outcome_observations = np.insert(observations.observation, positions, 0)[entries].astype(np.uint32)

    is_start = action[indexes] == vocabulary.start_action
    initial = InitialDistribution(
        outcome_counts[is_start] / outcome_counts[is_start].sum(),
        next_state[indexes[is_start]].astype(np.uint32),
        outcome_observations[is_start],
    )

    is_step = action[indexes] < vocabulary.action_count
    indexes = indexes[is_step]
    rows = state[indexes] * vocabulary.action_count + action[indexes]
    totals = sum_by_index(rows, outcome_counts[is_step], state_count * vocabulary.action_count)
    unseen_probability = np.where(totals > 0, unseen.probability.T.ravel(), 1)
    probabilities = outcome_counts[is_step] / totals[rows] * (1 - unseen_probability[rows])
    probabilities = np.append(probabilities, unseen_probability)
    rows = np.append(rows, np.arange(len(totals)))
    order = np.flatnonzero(probabilities)
    order = order[np.argsort(rows[order], kind="stable")]

    def join_outcomes(edge_values: NDArray[Any], unseen_value: float) -> NDArray[Any]:
        return np.append(edge_values, np.full(len(totals), unseen_value))[order]

    table = TransitionTable(
        indptr=build_indptr(rows[order], len(totals)).astype(np.uint32),
        probability=probabilities[order],
        next_state=join_outcomes(next_state[indexes], 0).astype(np.uint32),
        observation=join_outcomes(outcome_observations[is_step], 0).astype(np.uint32),
        reward=join_outcomes(reward_sums[indexes] / counts[indexes], unseen.reward),
        ending=join_outcomes(ending[indexes], unseen.ending).astype(np.uint8),
    )
    return LearnedProblem(POMDP(spaces, table, initial), objective, min_step_reward=min_step_reward)


def mix_problems(problems: Sequence[Problem]) -> Problem:
    """Return the problem in which each episode is played in a random one of `problems`."""
    models = [problem.model for problem in problems]
    state_offsets = np.cumsum([0, *(model.states for model in models[:-1])], dtype=np.uint32)
    tables = []
    initials = []
    for model, offset in zip(models, state_offsets, strict=True):
        outcomes = model.outcomes
        tables.append(
            outcomes._replace(indptr=np.diff(outcomes.indptr), next_state=outcomes.next_state + offset)
        )
        initial = model.initial
        initials.append(
            initial._replace(probability=initial.probability / len(models), state=initial.state + offset)
        )
    table = TransitionTable._make(map(np.concatenate, zip(*tables, strict=True)))
    table = table._replace(indptr=np.append(0, table.indptr.cumsum()).astype(np.uint32))
    initial = InitialDistribution._make(map(np.concatenate, zip(*initials, strict=True)))
    return replace(problems[0], model=POMDP(models[0].spaces, table, initial))

"""A POMDP whose joint table P(next state, observation | state, action) is factored into two sparse matrices.

    (state, action) --transitions--> emission class --emissions--> (next state, observation) pair

An *emission class* is a state together with one distribution over observations. If observations depend only
on the state, classes and states coincide. Many (state, action) rows share each class, so the two factors have
far fewer entries than the joint table. A controller's values are stored by (emission class, node): they are
the values after a transition and before its observation.
"""

from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clew.algorithms.csr import build_indptr
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.reachability import compute_reachability
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct
from clew.planning.cost_model import ModelSize
from clew.planning.fsc.vectors import Float32Array

UNAVAILABLE_Q: Final = -1e30  # Replaces -inf as the Q-value of an unavailable action, since 0 * inf is NaN.
_FINGERPRINT_BITS: Final = 37


@jit_struct
class ProbabilityMatrix(NamedTuple):
    """A sparse matrix in CSR form, for kernels."""

    indptr: IndexArray
    indices: IndexArray
    probabilities: FloatArray

    @classmethod
    def from_scipy(cls, matrix: csr_array) -> ProbabilityMatrix:
        return cls(
            matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data.astype(float)
        )

    def to_scipy(self, column_count: int) -> csr_array:
        shape = (len(self.indptr) - 1, column_count)
        return csr_array((self.probabilities, self.indices, self.indptr), shape)


@jit_struct
class FactoredModel(NamedTuple):
    """Holds only the states and observations that can occur.

    States are sorted by distance to the goal, so that one Gauss-Seidel sweep propagates values far from it.
    """

    state_count: int
    action_count: int
    observation_count: int
    class_count: int
    pair_count: int
    discount: float
    min_value: float  # A lower bound on the value of any controller in any state.
    max_value: float  # The corresponding upper bound.
    is_looping_worst: bool  # Only terminal steps pay, so a controller that never terminates is the worst.
    reward: FloatArray  # (state_count, action_count)
    action_mask: BoolArray  # (observation_count, action_count): which actions are available.
    # From row `state * action_count + action` to emission class. A row's missing probability terminates.
    transitions: ProbabilityMatrix
    start_row: int  # One extra, last row of `transitions`, which holds the initial distribution.
    emissions: ProbabilityMatrix  # From emission class to (state, observation) pair.
    class_indptr: IndexArray  # (state_count + 1,): the range of emission classes of each state.
    pair_indptr: IndexArray  # (observation_count + 1,): the range of pairs of each observation.
    pair_state: IndexArray  # (pair_count,)
    pair_observation: IndexArray  # (pair_count,)

    @property
    def size(self) -> ModelSize:
        return ModelSize(
            state_count=self.state_count,
            action_count=self.action_count,
            observation_count=self.observation_count,
            class_count=self.class_count,
            transition_count=len(self.transitions.indices),
            emission_count=len(self.emissions.indices),
        )

    def build_start_distribution(self) -> Float32Array:
        """Return the initial probability of each emission class. Kernels cannot call this."""
        entries = slice(self.transitions.indptr[self.start_row], None)
        distribution = np.zeros(self.class_count, np.float32)
        distribution[self.transitions.indices[entries]] = self.transitions.probabilities[entries]
        return distribution


def build_factored_model(
    problem: Problem, horizon: float, mdp_values: FloatArray
) -> tuple[FactoredModel, IntArray, IntArray]:
    """Factor the model of a discounted `problem`.

    Args:
        problem: A problem with no step limit.
        horizon: An upper bound on the sum of an episode's discount factors.
        mdp_values: The optimal value of each of the problem's states under full observability.

    Returns:
        The factored model, and the index in `problem` of each of its states and of each of its observations.
    """
    pomdp = problem.model
    action_count = pomdp.actions
    original_states = _sort_decision_states(pomdp, mdp_values)
    state_count = len(original_states)
    start_row = state_count * action_count
    row, next_state, original_observation, probability = _list_outcomes(pomdp, original_states)
    original_observations, observation = np.unique(original_observation, return_inverse=True)
    pair_keys, pair = np.unique(observation * state_count + next_state, return_inverse=True)
    pair_observation, pair_state = np.divmod(pair_keys, state_count)

    # An edge is a distinct (row, next state). Each has its own distribution over pairs.
    edge_keys, edge = np.unique(row * state_count + next_state, return_inverse=True)
    edge_row, edge_next_state = np.divmod(edge_keys, state_count)
    edge_probability = np.bincount(edge, probability)
    edge_emissions = csr_array(
        (probability / edge_probability[edge], (edge, pair)), shape=(len(edge_keys), len(pair_keys))
    )

    # Edges with equal distributions form one emission class. A random projection identifies them.
    projection = edge_emissions @ np.random.default_rng(0).random(len(pair_keys))
    fingerprint = (projection * 2 ** (_FINGERPRINT_BITS - 1)).astype(np.int64)
    class_keys, representative_edge, edge_class = np.unique(
        (edge_next_state << _FINGERPRINT_BITS) + fingerprint, return_index=True, return_inverse=True
    )
    class_state = class_keys >> _FINGERPRINT_BITS
    transitions = csr_array((edge_probability, (edge_row, edge_class)), (start_row + 1, len(class_keys)))

    min_value, is_looping_worst = _analyze_worst_case(pomdp, horizon)
    model = FactoredModel(
        state_count=state_count,
        action_count=action_count,
        observation_count=len(original_observations),
        class_count=len(class_keys),
        pair_count=len(pair_keys),
        discount=float(problem.objective.discount),
        min_value=min_value,
        max_value=float(max(mdp_values[original_states].max(), 0)),
        is_looping_worst=is_looping_worst,
        reward=pomdp.outcomes.mean_rewards().reshape(-1, action_count)[original_states],
        action_mask=pomdp.spaces.action_mask[original_observations],
        transitions=ProbabilityMatrix.from_scipy(transitions),
        start_row=start_row,
        emissions=ProbabilityMatrix.from_scipy(edge_emissions[representative_edge]),
        class_indptr=build_indptr(class_state, state_count).astype(np.uint32),
        pair_indptr=build_indptr(pair_observation, len(original_observations)).astype(np.uint32),
        pair_state=pair_state.astype(np.uint32),
        pair_observation=pair_observation.astype(np.uint32),
    )
    return model, original_states, original_observations.astype(np.int64)


def _sort_decision_states(pomdp: POMDP, mdp_values: FloatArray) -> IntArray:
    """Return the reachable nonterminal states, by ascending distance to the goal, then descending value."""
    states = np.flatnonzero(compute_reachability(pomdp).decision_states)
    if pomdp.spaces.has_goal:
        distances = pomdp.goal_distances
    else:
        distances = pomdp.compute_costs_to(pomdp.outcomes.ending != Ending.CONTINUES)
    return states[np.lexsort((-mdp_values[states], distances[states]))]


def _list_outcomes(pomdp: POMDP, states: IntArray) -> tuple[IntArray, IntArray, IndexArray, FloatArray]:
    """List the nonterminal outcomes of `states`, followed by the initial distribution as one more row.

    Returns:
        Each outcome's row, next state, observation and probability. States are positions in `states`.
    """
    outcomes = pomdp.outcomes
    initial = pomdp.initial
    new_index = np.full(pomdp.states, -1)
    new_index[states] = np.arange(len(states))
    source, action = np.divmod(outcomes.get_row_indexes(), pomdp.actions)
    keep_mask = (new_index[source] >= 0) & (outcomes.ending == Ending.CONTINUES)
    keep_mask &= pomdp.enabled[source, action]
    rows = new_index[source[keep_mask]] * pomdp.actions + action[keep_mask]
    return (
        np.append(rows, np.full(len(initial.state), len(states) * pomdp.actions)),
        new_index[np.append(outcomes.next_state[keep_mask], initial.state)],
        np.append(outcomes.observation[keep_mask], initial.observation),
        np.append(outcomes.probability[keep_mask], initial.probability),
    )


def _analyze_worst_case(pomdp: POMDP, horizon: float) -> tuple[float, bool]:
    """Return `FactoredModel.min_value` and `FactoredModel.is_looping_worst`."""
    outcomes = pomdp.outcomes
    terminal_rewards = np.where(outcomes.ending == Ending.CONTINUES, 0, outcomes.reward)
    step_rewards = outcomes._replace(reward=outcomes.reward - terminal_rewards).mean_rewards()
    # The worst return lies between those of never terminating and of terminating at once.
    looping_return = min(step_rewards.min(), 0) * horizon
    terminating_return = step_rewards.min() + terminal_rewards.min()
    is_looping_worst = (
        pomdp.can_terminate
        and step_rewards.max() <= 0
        and (step_rewards.min() < 0 or terminal_rewards.min() >= 0)
    )
    return float(min(looping_return, terminating_return, 0)), bool(is_looping_worst)

"""Restrict a large model to an envelope of states around its optimal routes (Dean et al., 1993).

The envelope is the set of states that an epsilon-greedy optimal MDP policy visits with non-negligible
occupancy. Leaving it terminates the episode with a penalty.
"""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.evaluation.absorbing_chain import AbsorbingChain
from clew.planning.mdp import compute_optimal_policy


@dataclass(frozen=True)
class EnvelopeConfig:
    """A wider envelope contains more detours and recoveries, but makes every sweep slower."""

    # The probability of a random action, and the occupancy above which a state is in the envelope.
    epsilon: float = 0.5
    min_occupancy: float = 1e-6
    # These replace them if a wrong move can end the episode in failure, so that good controllers never stray.
    fatal_epsilon: float = 0.02
    fatal_min_occupancy: float = 1e-4
    # A smaller model, or one whose envelope is a larger fraction of it, is searched whole.
    min_state_count: int = 1500
    max_state_fraction: float = 0.5


_CONFIG: Final = EnvelopeConfig()


def restrict_to_envelope(problem: Problem, exit_penalty: float, has_fatal_moves: bool) -> Problem:
    """Return the restricted problem, or `problem` itself if the envelope would remove too few states.

    Args:
        problem: A discounted problem.
        exit_penalty: Subtracted from the reward of each transition that leaves the envelope.
        has_fatal_moves: Whether a wrong move can end the episode in failure.
    """
    model = problem.model
    outcomes = model.outcomes
    if model.states < max(_CONFIG.min_state_count, len(model.initial.state) / _CONFIG.max_state_fraction):
        return problem
    if has_fatal_moves:
        is_inside = _compute_occupancy(problem, _CONFIG.fatal_epsilon) > _CONFIG.fatal_min_occupancy
    else:
        is_inside = _compute_occupancy(problem, _CONFIG.epsilon) > _CONFIG.min_occupancy
    is_inside[model.initial.state] = True
    if is_inside.mean() > _CONFIG.max_state_fraction:
        return problem
    is_exit = ~is_inside[outcomes.next_state] & (outcomes.ending == Ending.CONTINUES)
    restricted_outcomes = outcomes._replace(
        ending=np.where(is_exit, np.uint8(Ending.TERMINATED), outcomes.ending),
        reward=outcomes.reward - exit_penalty * is_exit,
    )
    return replace(problem, model=replace(model, outcomes=restricted_outcomes))


def _compute_occupancy(problem: Problem, epsilon: float) -> FloatArray:
    """Return each state's expected discounted visits under the epsilon-greedy optimal MDP policy."""
    model = problem.model
    outcomes = model.outcomes
    state, action = np.divmod(outcomes.get_row_indexes(), model.actions)
    is_greedy = action == compute_optimal_policy(problem)[state]
    action_probability = (1 - epsilon) * is_greedy + epsilon / model.actions
    # Only the goal terminates here. Otherwise the policy would not get far where collisions are fatal.
    is_nonterminal = outcomes.ending != Ending.GOAL
    weights = problem.objective.discount * action_probability * outcomes.probability * is_nonterminal
    transposed_chain = csr_array((weights, (outcomes.next_state, state)), (model.states, model.states))
    start_mass = np.bincount(model.initial.state, model.initial.probability, model.states).astype(float)
    return AbsorbingChain(transposed_chain).solve_totals(start_mass)

"""Graph analysis of the underlying MDP: almost-sure reachability of the goal, and maximal end components.

Each is computed by removing actions until a fixed point (Baier and Katoen, 2008, section 10.6). The results
depend only on which outcomes are possible, and not on their probabilities.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.lazy import cache_weakly
from clew.core.pomdp import POMDP
from clew.core.reachability import compute_reachability
from clew.core.spaces import Ending


class AlmostSureAnalysis(NamedTuple):
    """Two masks of shape (state_count, action_count), for an agent that observes the state."""

    # The actions after which some policy reaches the goal with probability 1.
    almost_sure_actions: BoolArray
    # Those of the above that are in a reachable end component, so that a policy can repeat them forever.
    end_component_actions: BoolArray


@cache_weakly
def analyze_almost_sure(model: POMDP) -> AlmostSureAnalysis:
    almost_sure_actions = _find_almost_sure_actions(model)
    return AlmostSureAnalysis(almost_sure_actions, _find_end_component_actions(model, almost_sure_actions))


def has_rewarding_end_component(model: POMDP) -> bool:
    """Test whether a repeatable action has a positive expected reward, so the return may be unbounded."""
    is_repeatable = analyze_almost_sure(model).end_component_actions.ravel()
    return bool((model.outcomes.mean_rewards()[is_repeatable] > 0).any())


def penalize_end_components(model: POMDP, min_cost: float) -> FloatArray:
    """Return the reward column, changed so that each action in an end component costs at least `min_cost`."""
    outcomes = model.outcomes
    is_repeatable = analyze_almost_sure(model).end_component_actions.ravel()
    is_penalized = is_repeatable & (outcomes.mean_rewards() > -min_cost)
    return np.where(outcomes.repeat_per_outcome(is_penalized), -min_cost, outcomes.reward)


def compute_goal_distances(model: POMDP, action_mask: BoolArray) -> FloatArray:
    """Like `model.goal_distances`, but use only the actions where `action_mask[state, action]` is true."""
    costs = model.outcomes.repeat_per_outcome(np.where(action_mask, 1.0, np.inf))
    return model.compute_costs_to(model.outcomes.ending == Ending.GOAL, costs)


def find_components(model: POMDP, action_mask: BoolArray) -> IntArray:
    """Label each state with its strongly connected component, using only `action_mask[state, action]`."""
    outcomes = model.outcomes
    state_actions = outcomes.get_row_indexes()
    is_edge = action_mask.ravel()[state_actions] & (outcomes.ending == Ending.CONTINUES)
    sources = state_actions[is_edge] // model.actions
    targets = outcomes.next_state[is_edge]
    adjacency = csr_array((np.ones(len(sources), bool), (sources, targets)), (model.states, model.states))
    _, labels = connected_components(adjacency, connection="strong")
    return np.asarray(labels)


def _find_almost_sure_actions(model: POMDP) -> BoolArray:
    """Remove the actions that can fail, then those that can enter a state with no path left to the goal."""
    outcomes = model.outcomes
    is_nonterminal = outcomes.ending == Ending.CONTINUES
    action_mask = model.enabled & ~_has_outcome(model, outcomes.ending == Ending.TERMINATED)
    while True:
        is_dead_end = np.isinf(compute_goal_distances(model, action_mask))
        is_unsafe = action_mask & _has_outcome(model, is_nonterminal & is_dead_end[outcomes.next_state])
        if not is_unsafe.any():
            return action_mask
        action_mask &= ~is_unsafe


def _find_end_component_actions(model: POMDP, candidate_actions: BoolArray) -> BoolArray:
    """Remove the actions that can terminate, then those that can leave their strongly connected component."""
    outcomes = model.outcomes
    source_states = outcomes.get_row_indexes() // model.actions
    can_terminate = _has_outcome(model, outcomes.ending != Ending.CONTINUES)
    action_mask = candidate_actions & ~can_terminate & compute_reachability(model).decision_states[:, None]
    while True:
        labels = find_components(model, action_mask)
        can_leave = action_mask & _has_outcome(model, labels[source_states] != labels[outcomes.next_state])
        if not can_leave.any():
            return action_mask
        action_mask &= ~can_leave


def _has_outcome(model: POMDP, outcome_mask: BoolArray) -> BoolArray:
    """Return, for each (state, action), whether `outcome_mask` is true for any of its outcomes."""
    return np.logical_or.reduceat(outcome_mask, model.outcomes.indptr[:-1]).reshape(model.enabled.shape)

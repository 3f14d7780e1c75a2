"""The exact cost of replacing one decision's action, with the same next node and the same rules after it.

That is the difference of two Q-values of the controller. They are vertex values of the induced chain, once
it is extended with the vertices that the other actions lead to.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.objective import sum_remaining_discounts
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE
from clew.evaluation.induced_chain import InducedChain
from clew.explanation.exact_behavior import ExactBehavior, ExactLimits
from clew.explanation.flows import find_vertices
from clew.explanation.occupancy import (
    STEP_OVERHEAD,
    build_transition_matrix,
    get_edge_sources,
)
lazy from clew.evaluation.absorbing_chain import AbsorbingChain

_RELATIVE_TOLERANCE: Final = 1e-8  # Of the largest value. It is above the linear solver's error.


class Deviations(NamedTuple):
    """Each pair of a decision and an available action that it does not take."""

    decision: IntArray
    action: IntArray
    cost: FloatArray  # The expected return that is lost, from that step on. It can be ∞.
    tolerance: float  # A smaller cost is rounding error.


def compute_deviations(behavior: ExactBehavior, limits: ExactLimits) -> Deviations | None:
    """Return None if that would exceed `limits`, or if the controller's own value is infinite."""
    decisions = behavior.decisions
    problem = behavior.problem
    if len(decisions.state) * problem.model.actions > limits.max_flow_count:
        return None
    is_alternative = problem.spaces.action_mask[decisions.observation]
    is_alternative &= np.arange(problem.model.actions) != decisions.action[:, None]
    is_alternative[(decisions.action == NO_RULE) | (decisions.weight == 0)] = False
    indexes, actions = np.nonzero(is_alternative)

    states = decisions.state[indexes]
    next_nodes = behavior.table.target[decisions.node, decisions.observation][indexes].astype(np.int64)
    other_keys = behavior.vertex_keys.encode(states, actions, next_nodes)
    taken_keys = behavior.vertex_keys.encode(states, decisions.action[indexes], next_nodes)
    chain = InducedChain(behavior.table, problem, np.unique(other_keys))
    taken = find_vertices(chain, taken_keys)
    other = find_vertices(chain, other_keys)

    if behavior.step_masses is None:
        values = _solve_values(chain, problem)
        if np.isinf(values[taken]).any():
            return None
        costs = values[taken] - values[other]
    else:
        result = _compute_finite_horizon_costs(behavior, chain, indexes, (taken, other), limits)
        if result is None:
            return None
        costs, values = result
    scale = np.abs(values).max(where=np.isfinite(values), initial=0)
    return Deviations(indexes, actions, costs, _RELATIVE_TOLERANCE * float(scale))


def _solve_values(chain: InducedChain, problem: Problem) -> FloatArray:
    """Return each vertex's expected return with no step limit."""
    discount = problem.objective.discount
    vertices = chain.vertices
    abort_values = vertices["no_rule"] * problem.abort_reward
    if discount < 1:
        matrix = build_transition_matrix(chain, np.full(chain.vertex_count, discount))
        rewards = vertices["reward"] + abort_values * discount / (1 - discount)
        return AbsorbingChain(matrix, 1 / (1 - discount)).solve_totals(rewards)
    matrix = build_transition_matrix(chain, chain.can_terminate)
    values = AbsorbingChain(matrix).solve_totals(vertices["reward"] + abort_values)
    return (
        np.where(_find_uncertain_vertices(chain), -np.inf, values)
        if problem.objective.must_reach_goal
        else values
    )


def _find_uncertain_vertices(chain: InducedChain) -> BoolArray:
    """Mark the vertices from which the goal is reached with a probability below 1."""
    misses_goal = (chain.vertices["failure"] + chain.vertices["no_rule"] > 0) | ~chain.can_terminate
    graph = PredecessorIndex.from_successors(chain.indptr, chain.targets)
    return np.isfinite(compute_shortest_distances(graph, np.where(misses_goal, 0, np.inf)))


def _compute_finite_horizon_costs(
    behavior: ExactBehavior,
    chain: InducedChain,
    decision_indexes: IntArray,
    vertex_pairs: tuple[IntArray, IntArray],
    limits: ExactLimits,
) -> tuple[FloatArray, FloatArray] | None:
    """Average each deviation's cost over the steps at which its decision occurs, by backward induction.

    Args:
        chain: The extended chain.
        decision_indexes: The decision of each deviation.
        vertex_pairs: For each deviation, the vertex of the action taken and that of the other action.

    Returns:
        The costs, and each vertex's value at the first step. None if that would exceed `limits`.
    """
    assert behavior.step_masses is not None
    objective = behavior.problem.objective
    horizon = objective.horizon
    taken, other = vertex_pairs
    flow_sources = behavior.flows.source[behavior.decision_flows]
    flow_probabilities = behavior.flows.probability[behavior.decision_flows]
    update_count = horizon * (chain.edge_count + chain.vertex_count + STEP_OVERHEAD)
    update_count += len(behavior.step_masses) * (len(flow_sources) + len(taken))
    if update_count > limits.max_edge_updates:
        return None

    vertices = chain.vertices
    edge_sources = get_edge_sources(chain)
    rewards = vertices["reward"].copy()
    # The reward of each remaining step, once the episode has failed or has met a missing rule.
    constant_rewards = vertices["no_rule"] * behavior.problem.abort_reward
    constant_rewards += vertices["failure"] * objective.failure_step_reward
    decision_weights = behavior.decisions.weight
    weighted_costs = np.zeros(len(taken))
    values = np.zeros(chain.vertex_count)
    for step in range(horizon, 0, -1):
        next_values = np.bincount(edge_sources, chain.probabilities * values[chain.targets], len(values))
        remaining_weight = sum_remaining_discounts(objective.discount, 0, horizon - step)
        values = rewards + objective.discount * (next_values + remaining_weight * constant_rewards)
        if step <= len(behavior.step_masses):  # The action of `step` is decided on the flows before it.
            source_masses = behavior.step_masses[step - 1].to_dense(behavior.chain.vertex_count)
            flow_masses = source_masses[flow_sources] * flow_probabilities
            masses = np.bincount(behavior.decision_indexes, flow_masses, len(decision_weights))
            weighted_costs += masses[decision_indexes] * (values[taken] - values[other])
    return weighted_costs / decision_weights[decision_indexes], values

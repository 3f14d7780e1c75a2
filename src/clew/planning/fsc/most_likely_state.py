"""The most-likely-state heuristic (Nourbakhsh, Powers and Birchfield, 1995), as an initial controller.

Each node is an estimate of the state. On an observation, the controller moves to the most likely successor
that emits it, and takes that state's optimal MDP action. Where the state can be tracked, this yields at once
the long cycles and counters that point-based backups would only unroll.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray
from clew.evaluation.absorbing_chain import AbsorbingChain
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.policy_graph import PolicyGraph


@dataclass(frozen=True)
class MostLikelyStateConfig:
    """More nodes track the state further from the optimal routes, but take longer to merge and evaluate."""

    max_node_count: int = 4000
    max_rule_count: int = 1_000_000
    # Only states with more discounted visits under the optimal MDP policy get a node.
    min_state_occupancy: float = 1e-3


_CONFIG: Final = MostLikelyStateConfig()


def build_most_likely_state_graph(
    model: FactoredModel, mdp_q_values: FloatArray
) -> tuple[PolicyGraph, FloatArray]:
    """Build the controller, given optimal MDP Q-values of shape (state_count, action_count).

    Returns:
        The controller, and the occupancy that each of its rules would have if every estimate were correct.
    """
    policy = mdp_q_values.argmax(axis=1)

    # The chain that the MDP policy induces. One extra state precedes the initial distribution.
    start_state = model.state_count
    chain_size = model.state_count + 1
    rows = np.append(np.arange(model.state_count) * model.action_count + policy, model.start_row)
    transitions = model.transitions.to_scipy(model.class_count)[rows]
    edges = (transitions @ model.emissions.to_scipy(model.pair_count)).tocoo()
    source = edges.row
    target = model.pair_state[edges.col]
    observation = model.pair_observation[edges.col]
    probability = edges.data
    transposed_chain = csr_array((model.discount * probability, (target, source)), (chain_size, chain_size))
    start_mass = (np.arange(chain_size) == start_state).astype(float)
    occupancy = AbsorbingChain(transposed_chain).solve_totals(start_mass)

    tracked_count = min(
        _CONFIG.max_node_count,
        _CONFIG.max_rule_count // model.observation_count + 1,
        int((occupancy[:-1] > _CONFIG.min_state_occupancy).sum()),
    )
    node_states = np.append(start_state, np.argsort(-occupancy[:-1], kind="stable")[:tracked_count])
    state_node = np.full(chain_size, -1)
    state_node[node_states] = np.arange(len(node_states))

    # The edges between tracked states, by ascending probability: the last write to a rule is the most likely.
    is_tracked = (state_node[source] >= 0) & (state_node[target] >= 0)
    tracked_edges = np.flatnonzero(is_tracked & model.action_mask[observation, policy[target]])
    tracked_edges = tracked_edges[np.argsort(probability[tracked_edges], kind="stable")]
    rules = (observation[tracked_edges], state_node[source[tracked_edges]])
    rule_occupancy = np.zeros((model.observation_count, len(node_states)))
    np.add.at(rule_occupancy, rules, occupancy[source[tracked_edges]] * probability[tracked_edges])

    # An observation that contradicts the estimate leads to the most visited state that can emit it.
    fallback_edges = tracked_edges[np.argsort(occupancy[target[tracked_edges]], kind="stable")]
    fallback_action = model.action_mask.argmax(axis=1)
    fallback_action[observation[fallback_edges]] = policy[target[fallback_edges]]
    fallback_node = np.zeros(model.observation_count, np.int64)
    fallback_node[observation[fallback_edges]] = state_node[target[fallback_edges]]

    action = fallback_action[:, None].repeat(len(node_states), axis=1)
    action[rules] = policy[target[tracked_edges]]
    next_node = fallback_node[:, None].repeat(len(node_states), axis=1)
    next_node[rules] = state_node[target[tracked_edges]]
    return PolicyGraph(action, next_node), rule_occupancy

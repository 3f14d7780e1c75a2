"""The induced chain with one edge for each outcome of the model, which keeps its observation and reward."""

from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.csr import expand_csr_rows
from clew.array_types import FloatArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Ending
from clew.evaluation.induced_chain import ROOT, InducedChain

NOT_FOUND: Final = -1


class Flows(NamedTuple):
    """Each flow is one outcome of a vertex's step, and the decision after it. The root's are the starts."""

    source: IntArray  # The vertex.
    probability: FloatArray  # Given the source.
    reward: FloatArray
    ending: IntArray  # ABANDONED if the episode would continue, but no rule applies.
    state: IntArray
    observation: IntArray
    node: IntArray  # The node that reads `observation`.
    action: IntArray  # The action of its rule, or NO_RULE.
    target: IntArray  # The next vertex, or NOT_FOUND if the episode ends or the chain stops at its horizon.


class VertexKeys(NamedTuple):
    """Converts between the keys of `InducedChain` and their (state, action, next node)."""

    action_count: int
    node_count: int

    def encode(self, states: IntArray, actions: IntArray, nodes: IntArray) -> IntArray:
        return (states * self.action_count + actions) * self.node_count + nodes

    def decode(self, keys: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        rows, nodes = np.divmod(keys, self.node_count)
        states, actions = np.divmod(rows, self.action_count)
        return states, actions, nodes


def find_vertices(chain: InducedChain, keys: IntArray) -> IntArray:
    """Return the vertex with each of `keys`, or NOT_FOUND."""
    order = np.argsort(chain.keys)
    positions = np.searchsorted(chain.keys, keys, sorter=order)
    vertices = order[np.minimum(positions, len(order) - 1)]
    return np.where(chain.keys[vertices] == keys, vertices, NOT_FOUND)


def count_flows(chain: InducedChain, table: RuleTable, model: POMDP) -> int:
    """Return an upper bound on the length of the arrays that `build_flows` returns."""
    rows = chain.keys[ROOT + 1 :] // table.node_count
    indptr = model.outcomes.indptr
    return len(model.initial.state) + int((indptr[rows + 1] - indptr[rows]).sum())


def build_flows(chain: InducedChain, table: RuleTable, model: POMDP) -> Flows:
    """Return the flows with a positive probability. `table` must have no rule with an unavailable action."""
    outcomes = model.outcomes
    initial = model.initial
    rows, vertex_nodes = np.divmod(chain.keys[ROOT + 1 :], table.node_count)
    outcome_indexes, positions = expand_csr_rows(outcomes.indptr, rows)
    start_zeros = np.zeros(len(initial.state), np.int64)

    states = np.append(initial.state, outcomes.next_state[outcome_indexes]).astype(np.int64)
    observations = np.append(initial.observation, outcomes.observation[outcome_indexes]).astype(np.int64)
    nodes = np.append(start_zeros, vertex_nodes[positions])
    endings = np.append(start_zeros, outcomes.ending[outcome_indexes]).astype(np.int64)
    actions = np.where(endings == Ending.CONTINUES, table.action[nodes, observations], NO_RULE).astype(
        np.int64
    )
    endings[(endings == Ending.CONTINUES) & (actions == NO_RULE)] = Ending.ABANDONED
    next_nodes = table.target[nodes, observations].astype(np.int64)
    target_keys = VertexKeys(model.actions, table.node_count).encode(states, actions, next_nodes)
    flows = Flows(
        source=np.append(start_zeros + ROOT, positions + ROOT + 1),
        probability=np.append(initial.probability, outcomes.probability[outcome_indexes]),
        reward=np.append(start_zeros, outcomes.reward[outcome_indexes]),
        ending=endings,
        state=states,
        observation=observations,
        node=nodes,
        action=actions,
        target=np.where(actions == NO_RULE, NOT_FOUND, find_vertices(chain, target_keys)),
    )
    is_possible = flows.probability > 0
    return Flows._make(column[is_possible] for column in flows)

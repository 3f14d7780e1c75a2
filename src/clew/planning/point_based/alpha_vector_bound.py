"""A lower bound on the value of beliefs: a set of alpha vectors that is also a controller (Hansen, 1998).

Each alpha vector holds the Q-values of one choice: take an action, then continue from a node. The bound
starts with every choice of an evaluated controller. A point-based backup that raises it adds a node, whose
rules select the best vector for each observation, and one vector for the choice that leads to that node.
"""

from typing import NamedTuple

import numpy as np

from clew.array_types import FloatArray, IndexArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.records import Record
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.policy_evaluator import EvaluatedGraph
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.vectors import Float32Array, add_weighted_rows, fill_vector, find_argmax
from clew.planning.point_based.beliefs import BeliefStack


class _AlphaVectorCounters(Record):
    vector_count: int
    node_count: int
    cost: float


@jit_struct
class AlphaVectorBound(NamedTuple):
    model: FactoredModel
    min_gain: float  # A backup that gains no more than this adds nothing.
    alpha_vectors: Float32Array  # (state_count, vector capacity): each column is one vector.
    vector_action: IntArray
    vector_next_node: IntArray
    node_rules: IndexArray  # (node capacity, observation_count): the vector that each rule selects.
    node_values: Float32Array  # (node capacity, class_count)
    counters: _AlphaVectorCounters
    vector_scratch: Float32Array
    action_scratch: FloatArray

    @classmethod
    def from_graph(cls, evaluated: EvaluatedGraph, max_new_nodes: int, min_gain: float) -> AlphaVectorBound:
        """Start from a controller, with capacity for `max_new_nodes` backups and a new start node."""
        model = evaluated.evaluator.model
        node_count = evaluated.node_count
        vector_count = evaluated.q_values.shape[1]
        vector_capacity = vector_count + max_new_nodes
        node_capacity = node_count + max_new_nodes + 1

        # An odd multiple of 8, so that the rows do not all map to the same cache sets.
        row_length = vector_capacity // 16 * 16 + 24
        alpha_vectors = np.empty((model.state_count, row_length), np.float32)
        alpha_vectors[:, :vector_count] = evaluated.q_values
        vector_action, vector_next_node = np.divmod(np.arange(vector_capacity), node_count)
        node_rules = np.empty((node_capacity, model.observation_count), np.uint32)
        node_rules[:node_count] = evaluated.graph.choices.T
        node_values = np.empty((node_capacity, model.class_count), np.float32)
        node_values[:node_count] = evaluated.values.T
        return cls(
            model=model,
            min_gain=float(min_gain),
            alpha_vectors=alpha_vectors,
            vector_action=vector_action,
            vector_next_node=vector_next_node,
            node_rules=node_rules,
            node_values=node_values,
            counters=_AlphaVectorCounters.create(vector_count=vector_count, node_count=node_count),
            vector_scratch=np.empty(row_length, np.float32),
            action_scratch=np.zeros(model.action_count),
        )

    def extract_graph(self) -> tuple[PolicyGraph, Float32Array]:
        """Return the controller that starts in the newest node, and its values. Kernels cannot call this."""
        node_count = int(self.counters.node_count)
        vectors = self.node_rules[:node_count].T
        graph = PolicyGraph(self.vector_action[vectors], self.vector_next_node[vectors], node_count - 1)
        return graph, self.node_values[:node_count].T

    def is_full(self) -> bool:
        """Return whether only the capacity for the start node is left."""
        return self.counters.node_count >= len(self.node_rules) - 1

    def evaluate(self, beliefs: BeliefStack, index: int) -> float:
        """Return the bound at belief `index`, and store the maximizing vector in its `best_vector`."""
        belief = beliefs.headers[index]
        values = self.vector_scratch[: self.counters.vector_count]
        fill_vector(values, 0)
        add_weighted_rows(
            values, self.alpha_vectors, beliefs.states, beliefs.weights, belief.start, belief.end, 1.0
        )
        best_vector = find_argmax(values)
        action_mask = self.model.action_mask[belief.observation]
        if not action_mask[self.vector_action[best_vector]]:
            for vector in range(len(values)):
                values[vector] = values[vector] if action_mask[self.vector_action[vector]] else -np.inf
            best_vector = find_argmax(values)
        belief.best_vector = best_vector
        self.counters.cost += cost_model.estimate_alpha_vector_lookup(belief.end - belief.start, len(values))
        return np.float64(values[best_vector])

    def evaluate_mean(self, successors: BeliefStack) -> float:
        """Return the probability-weighted sum of the bound over `successors`."""
        total = 0.0
        for index in range(successors.get_size()):
            total += successors.headers[index].probability * self.evaluate(successors, index)
        return total

    def backup(self, beliefs: BeliefStack, index: int, successors: BeliefStack) -> None:
        """Apply a point-based backup at belief `index`, given its `successors` under every action."""
        model = self.model
        action_values = self.action_scratch
        for action in range(model.action_count):
            if model.action_mask[beliefs.headers[index].observation, action]:
                action_values[action] = beliefs.compute_expectation(index, model.reward[:, action])
            else:
                action_values[action] = -np.inf
        for successor_index in range(successors.get_size()):
            successor = successors.headers[successor_index]
            value = self.evaluate(successors, successor_index)
            action_values[successor.action] += model.discount * successor.probability * value
        best_action = 0
        for action in range(model.action_count):
            if action_values[action] > action_values[best_action]:
                best_action = action
        if action_values[best_action] > self.evaluate(beliefs, index) + self.min_gain:
            self.add_node(successors, best_action)
            self.add_vector(best_action)

    def add_node(self, successors: BeliefStack, action: int) -> None:
        """Add a node whose rules select the `best_vector` of each successor under `action`.

        Observations that cannot follow take their rules from the next node of the most probable successor,
        which was built for nearby states.
        """
        model = self.model
        headers = successors.headers[: successors.get_size()]
        max_probability = 0.0
        template_node = 0
        for successor in headers:
            if successor.action == action and successor.probability > max_probability:
                max_probability = successor.probability
                template_node = self.vector_next_node[successor.best_vector]
        rules = self.node_rules[self.counters.node_count]
        for observation in range(len(rules)):
            rules[observation] = self.node_rules[template_node, observation]
        for successor in headers:
            if successor.action == action:
                rules[successor.observation] = successor.best_vector

        emissions = model.emissions
        values = self.node_values[self.counters.node_count]
        for emission_class in range(model.class_count):
            value = 0.0
            for entry in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
                pair = emissions.indices[entry]
                vector = rules[model.pair_observation[pair]]
                value += emissions.probabilities[entry] * self.alpha_vectors[model.pair_state[pair], vector]
            values[emission_class] = value
        self.counters.node_count += 1
        self.counters.cost += cost_model.estimate_new_node(len(emissions.indices), model.class_count)

    def add_vector(self, action: int) -> None:
        """Add the alpha vector for taking `action` and continuing from the newest node."""
        model = self.model
        transitions = model.transitions
        vector = self.counters.vector_count
        node = self.counters.node_count - 1
        values = self.node_values[node]
        for state in range(model.state_count):
            row = state * model.action_count + action
            next_value = 0.0
            for entry in range(transitions.indptr[row], transitions.indptr[row + 1]):
                next_value += transitions.probabilities[entry] * values[transitions.indices[entry]]
            self.alpha_vectors[state, vector] = model.reward[state, action] + model.discount * next_value
        self.vector_action[vector] = action
        self.vector_next_node[vector] = node
        self.counters.vector_count += 1
        self.counters.cost += cost_model.estimate_new_alpha_vector(
            len(transitions.indices), model.state_count, model.action_count
        )

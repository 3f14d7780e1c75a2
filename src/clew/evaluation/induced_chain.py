"""The Markov chain that a controller induces on a model.

A vertex is a triple (state, action about to be taken, next controller node). Vertices are discovered breadth
first and numbered by a hash table, so memory is proportional to the reachable part of the product.
"""

from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.algorithms.hash_table import HashTable
from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Ending
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.errors import InputError
from clew.jit.compiler import jit_kernel, jit_struct, to_signed
from clew.jit.records import Record, allocate_records

RANDOM_ACTION: Final = -2  # As the action of every rule, it selects an available action uniformly at random.
ROOT: Final = 0  # The vertex before the first step. Its edges are the initial distribution.
MAX_EDGE_COUNT: Final = 400_000_000
_ROOT_KEY: Final = -1  # Any other vertex has the key (state * action_count + action) * node_count + node.
_MIN_CAPACITY: Final = 1024
_GROWTH_FACTOR: Final = 3


class Vertex(Record):
    """The expected result of a vertex's one step. With its edges, the three probabilities sum to 1."""

    reward: float
    goal: float  # The probability of reaching the goal.
    failure: float  # The probability of terminating elsewhere.
    no_rule: float  # The probability of an observation for which the next node has no usable rule.


class InducedChain:
    """The chain of the controller `table` on `problem`. Vertices first reached at the horizon have no edges.

    Attributes:
        vertices: (vertex_count,). `Vertex` records.
        keys: (vertex_count,). Except for ROOT, (state * action_count + action) * node_count + next node.
        indptr: (vertex_count + 1,). The outgoing edges of each vertex, in CSR form.
        targets: (edge_count,). The vertex that each edge leads to.
        probabilities: (edge_count,).
        reachable_rules: (node_count, observation_count). The pairs that occur, with or without a rule.
    """

    def __init__(self, table: RuleTable, problem: Problem, extra_keys: IntArray | None = None) -> None:
        """The vertices in `extra_keys` and their successors are included even if they are unreachable."""
        extra_keys = np.zeros(0, np.int64) if extra_keys is None else extra_keys
        builder = _ChainBuilder.create(table, problem, len(extra_keys))
        while not _expand_breadth_first(
            builder, problem.model.initial, extra_keys, problem.objective.horizon
        ):
            builder = builder.grow()
        self.vertex_count = int(builder.vertex_index.get_size())
        self.edge_count = int(builder.counters.edge_count)
        self.vertices = builder.vertices[: self.vertex_count]
        self.indptr = builder.indptr[: self.vertex_count + 1]
        self.targets = builder.targets[: self.edge_count]
        self.probabilities = builder.probabilities[: self.edge_count]
        self.reachable_rules = builder.reachable_rules
        self.keys = builder.vertex_index.keys[: self.vertex_count]
        self._keys_per_state = problem.model.actions * table.node_count

    def get_states(self, vertex_indexes: IndexArray) -> IntArray:
        """Return the model state of each vertex in `vertex_indexes`, which must not include ROOT."""
        return self.keys[vertex_indexes] // self._keys_per_state

    @cached_property
    def can_terminate(self) -> BoolArray:
        """(vertex_count,): whether a goal, a failure or a missing rule is reachable from the vertex."""
        vertices = self.vertices
        is_exit = vertices["goal"] + vertices["failure"] + vertices["no_rule"] > 0
        graph = PredecessorIndex.from_successors(self.indptr, self.targets)
        return np.isfinite(compute_shortest_distances(graph, np.where(is_exit, 0, np.inf)))


class _BuilderCounters(Record):
    edge_count: int
    current_vertex: int  # The vertex being expanded. Every earlier one has its edges.
    depth: int  # Of the current vertex.
    layer_end: int  # The first vertex with a greater depth.
    max_out_degree: int  # Of any vertex except the root.


@jit_struct
class _ChainBuilder(NamedTuple):
    outcomes: TransitionTable
    table: RuleTable
    action_mask: BoolArray
    reachable_rules: BoolArray
    vertex_index: HashTable  # Its insertion order is the queue of the breadth-first search.
    vertices: NDArray[Any]
    last_incoming_edge: IndexArray  # For each vertex. It detects parallel edges, which are merged.
    indptr: IndexArray
    targets: IndexArray
    probabilities: FloatArray
    counters: _BuilderCounters

    @classmethod
    def create(cls, table: RuleTable, problem: Problem, extra_vertex_count: int) -> _ChainBuilder:
        """Allocate at least enough capacity to expand the root."""
        model = problem.model
        actions_per_rule = model.actions if table.action[0, 0] == RANDOM_ACTION else 1
        max_outcome_count = 1 if model.is_deterministic else int(np.diff(model.outcomes.indptr).max())
        max_out_degree = actions_per_rule * max_outcome_count
        capacity = _MIN_CAPACITY + max_out_degree + actions_per_rule * len(model.initial.state)
        capacity += extra_vertex_count
        return cls(
            outcomes=model.outcomes,
            table=table,
            action_mask=model.spaces.action_mask,
            reachable_rules=np.zeros(table.action.shape, bool),
            vertex_index=HashTable.create(capacity),
            vertices=allocate_records(Vertex, capacity),
            last_incoming_edge=np.zeros(capacity, np.uint32),
            indptr=np.zeros(capacity + 1, np.uint32),
            targets=np.zeros(capacity, np.uint32),
            probabilities=np.zeros(capacity),
            counters=_BuilderCounters.create(max_out_degree=max_out_degree),
        )

    def grow(self) -> _ChainBuilder:
        """Return a copy with more capacity. Kernels cannot call this."""
        counters = self.counters
        if counters.edge_count > MAX_EDGE_COUNT:
            raise InputError(
                f"Scoring this controller needs more than the limit of {MAX_EDGE_COUNT:,} transitions."
            )
        required_vertex_count = int(self.vertex_index.get_size() + counters.max_out_degree)
        required_edge_count = int(counters.edge_count + counters.max_out_degree)
        vertex_capacity = max(_GROWTH_FACTOR * required_vertex_count, len(self.vertices))
        edge_capacity = max(_GROWTH_FACTOR * required_edge_count, len(self.targets))
        return self._replace(
            vertex_index=self.vertex_index.resize(vertex_capacity),
            vertices=_pad_with_zeros(self.vertices, vertex_capacity),
            last_incoming_edge=_pad_with_zeros(self.last_incoming_edge, vertex_capacity),
            indptr=_pad_with_zeros(self.indptr, vertex_capacity + 1),
            targets=_pad_with_zeros(self.targets, edge_capacity),
            probabilities=_pad_with_zeros(self.probabilities, edge_capacity),
        )

    def expand_current_vertex(self, has_next_step: bool) -> None:
        """Fill in the current vertex's record and, if `has_next_step`, its edges."""
        outcomes = self.outcomes
        vertex = self.vertices[self.counters.current_vertex]
        key = self.vertex_index.keys[self.counters.current_vertex]
        state_action, node = divmod(key, len(self.table.action))
        for outcome in range(outcomes.indptr[state_action], outcomes.indptr[state_action + 1]):
            probability = outcomes.probability[outcome]
            vertex.reward += probability * outcomes.reward[outcome]
            if outcomes.ending[outcome] == Ending.GOAL:
                vertex.goal += probability
            elif outcomes.ending[outcome] != Ending.CONTINUES:
                vertex.failure += probability
            elif has_next_step and probability > 0:
                next_state = to_signed(outcomes.next_state[outcome])
                self.apply_rule(next_state, to_signed(outcomes.observation[outcome]), node, probability)

    def apply_rule(self, state: int, observation: int, node: int, probability: float) -> None:
        """Add the current vertex's edges for the event that `node` receives `observation` in `state`."""
        self.reachable_rules[node, observation] = True
        node_count = len(self.table.action)
        action_count = self.action_mask.shape[1]
        action = self.table.action[node, observation]
        next_node = self.table.target[node, observation]
        if action == RANDOM_ACTION:
            available_count = 0
            for candidate in range(action_count):
                available_count += self.action_mask[observation, candidate]
            for candidate in range(action_count):
                if self.action_mask[observation, candidate]:
                    key = (state * action_count + candidate) * node_count + next_node
                    self.add_edge(key, probability / available_count)
        elif action == NO_RULE or not self.action_mask[observation, action]:
            self.vertices[self.counters.current_vertex].no_rule += probability
        else:
            self.add_edge((state * action_count + action) * node_count + next_node, probability)

    def add_edge(self, target_key: int, probability: float) -> None:
        """Add `probability` to the current vertex's edge to `target_key`, creating both if necessary."""
        counters = self.counters
        target = self.vertex_index.insert(target_key)
        edge = to_signed(self.last_incoming_edge[target])
        is_from_current_vertex = self.indptr[counters.current_vertex] <= edge < counters.edge_count
        if not (is_from_current_vertex and self.targets[edge] == target):
            edge = counters.edge_count
            counters.edge_count += 1
            self.targets[edge] = target
            self.last_incoming_edge[target] = edge
        self.probabilities[edge] += probability


def _pad_with_zeros(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Unlike `numpy.pad`, this does not write the padding, which takes no memory until it is used."""
    padded = np.zeros(length, array.dtype)
    padded[: len(array)] = array
    return padded


@jit_kernel
def _expand_breadth_first(
    builder: _ChainBuilder, initial: InitialDistribution, extra_keys: IntArray, horizon: int
) -> bool:
    """Expand every reachable vertex and return True, or return False to be resumed with more capacity."""
    counters = builder.counters
    vertex_index = builder.vertex_index
    vertex_index.insert(to_signed(_ROOT_KEY))
    while counters.current_vertex < vertex_index.get_size():
        if vertex_index.get_size() + counters.max_out_degree > len(builder.vertices):
            return False
        if counters.edge_count + counters.max_out_degree > len(builder.targets):
            return False
        if counters.current_vertex == ROOT:
            for index in range(len(initial.state)):
                state = to_signed(initial.state[index])
                observation = to_signed(initial.observation[index])
                builder.apply_rule(state, observation, to_signed(0), initial.probability[index])
            for key in extra_keys:
                vertex_index.insert(key)
        else:
            builder.expand_current_vertex(counters.depth < horizon)
        counters.current_vertex += 1
        builder.indptr[counters.current_vertex] = counters.edge_count
        if counters.current_vertex >= counters.layer_end:
            counters.layer_end = vertex_index.get_size()
            counters.depth += 1
    return True

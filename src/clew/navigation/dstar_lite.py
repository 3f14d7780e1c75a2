"""The replanner: D* Lite (Koenig and Likhachev, 2002) with a zero heuristic.

The search runs backward from the goals. `g` is a state's cost to the goal when it was last expanded, and
`rhs` is the one-step lookahead on its successors' `g`. States in which the two differ are inconsistent, and
are queued by the smaller one. A cost change only updates `rhs`. A query then expands states until the queried
state is consistent.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.heap import MinHeap
from clew.array_types import FloatArray, IntArray
from clew.asp.plans import NO_INDEX
from clew.jit.compiler import jit_struct

# The cost of a temporary blockage. It is finite, so that a robot with no other route can retry one.
BLOCKED_COST: Final = 1e7
TIE_TOLERANCE: Final = 1e-7


@jit_struct
class DStarLite(NamedTuple):
    """A step costs its edge cost plus the entry cost of the state that it reaches.

    An edge's index is state * action_count + action. After changing a cost, call `update_vertex` for the
    states whose actions it affects. After changing `successor`, call `plan_all_states`.
    """

    successor: IntArray  # (state_count, action_count)
    edge_cost: FloatArray  # (state_count, action_count)
    entry_cost: FloatArray  # (state_count,)
    terminal_cost: FloatArray  # (state_count,). The cost of ending a route there: 0 at a goal, or usually ∞.
    # (action_count, 2). The two straight moves that must be unblocked for a diagonal move, or NO_INDEX.
    corner_actions: IntArray
    first_incoming_edge: IntArray  # (state_count,). The head of a linked list of the edges into each state.
    next_incoming_edge: IntArray  # (edge_count,)
    g: FloatArray
    rhs: FloatArray
    queue: MinHeap  # Entries are never removed early. Stale ones are skipped when they are popped.

    @classmethod
    def create(cls, successor: IntArray) -> DStarLite:
        """Create a search with no goal, in which every edge costs ∞. It shares the array `successor`."""
        state_count, action_count = successor.shape
        return cls(
            successor=successor,
            edge_cost=np.full(successor.shape, np.inf),
            entry_cost=np.zeros(state_count),
            terminal_cost=np.full(state_count, np.inf),
            corner_actions=np.full((action_count, 2), NO_INDEX),
            first_incoming_edge=np.full(state_count, NO_INDEX),
            next_incoming_edge=np.zeros(successor.size, np.int64),
            g=np.full(state_count, np.inf),
            rhs=np.full(state_count, np.inf),
            queue=MinHeap.create(2 * state_count + 1),
        )

    def plan_all_states(self) -> None:
        """Plan from scratch, so that later queries only have to repair."""
        state_count, action_count = self.successor.shape
        self.queue.clear()
        self.first_incoming_edge.fill(NO_INDEX)
        for state in range(state_count):
            self.g[state] = np.inf
            self.rhs[state] = self.terminal_cost[state]
            if self.rhs[state] < np.inf:
                self.queue.push(self.rhs[state], state)
            for action in range(action_count):
                target = self.successor[state, action]
                self.next_incoming_edge[state * action_count + action] = self.first_incoming_edge[target]
                self.first_incoming_edge[target] = state * action_count + action
        self.compute_shortest_path(NO_INDEX)

    def compute_action_cost(self, state: int, action: int) -> float:
        """Return the cost to the goal of taking `action` first, or ∞ if it would cut a blocked corner."""
        if self.corner_actions[action, 0] != NO_INDEX:
            for side in range(2):
                if self.entry_cost[self.successor[state, self.corner_actions[action, side]]] >= BLOCKED_COST:
                    return np.inf
        target = self.successor[state, action]
        cost: float = self.edge_cost[state, action] + self.entry_cost[target] + self.g[target]
        return cost

    def select_action(self, state: int, preferred_action: int) -> int:
        """Return the cheapest action, or NO_INDEX if all cost ∞. A tie goes to `preferred_action`."""
        best_action = NO_INDEX
        best_cost = np.inf
        for action in range(self.successor.shape[1]):
            cost = self.compute_action_cost(state, action)
            if cost < best_cost + (TIE_TOLERANCE if action == preferred_action else -TIE_TOLERANCE):
                best_action = action
                best_cost = cost
        return best_action

    def update_vertex(self, state: int) -> None:
        """The paper's UpdateVertex."""
        rhs = self.terminal_cost[state]
        for action in range(self.successor.shape[1]):
            rhs = min(rhs, self.compute_action_cost(state, action))
        if rhs != self.rhs[state]:
            self.rhs[state] = rhs
            self.push_if_inconsistent(state)

    def update_predecessors(self, state: int, has_decreased: bool) -> None:
        """Account for a change in the cost through `state`. After a decrease, only its edges matter."""
        edge_index = self.first_incoming_edge[state]
        while edge_index != NO_INDEX:
            source, action = divmod(edge_index, self.successor.shape[1])
            if not has_decreased:
                self.update_vertex(source)
            elif self.compute_action_cost(source, action) < self.rhs[source]:
                self.rhs[source] = self.compute_action_cost(source, action)
                self.push_if_inconsistent(source)
            edge_index = self.next_incoming_edge[edge_index]

    def push_if_inconsistent(self, state: int) -> None:
        queue = self.queue
        if queue.is_full():  # At least half of the entries are stale, so rebuild the queue.
            queue.clear()
            for other in range(len(self.g)):
                if self.g[other] != self.rhs[other]:
                    queue.push(min(self.g[other], self.rhs[other]), other)
        if self.g[state] != self.rhs[state]:
            queue.push(min(self.g[state], self.rhs[state]), state)

    def compute_shortest_path(self, start: int) -> None:
        """The paper's ComputeShortestPath. If `start` is NO_INDEX, make every state consistent."""
        g = self.g
        rhs = self.rhs
        while not self.queue.is_empty():
            key = self.queue.get_min_priority()
            if start != NO_INDEX and key > rhs[start] and g[start] == rhs[start]:
                break
            state = self.queue.pop()
            is_stale = g[state] == rhs[state] or key != min(g[state], rhs[state])
            if is_stale:
                continue
            is_overconsistent = g[state] > rhs[state]
            g[state] = rhs[state] if is_overconsistent else np.inf
            self.push_if_inconsistent(state)
            if self.entry_cost[state] < np.inf:
                self.update_predecessors(state, is_overconsistent)

"""`Pilot`'s global planner, which calls the compiled replanner from Python as the costmap changes."""

from typing import Final

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import MOVES, SIDES
from clew.jit.compiler import jit_kernel
from clew.navigation.dstar_lite import DStarLite
from clew.navigation.graph import Edge, NavGraph

_plan_all_states: Final = jit_kernel(DStarLite.plan_all_states)
_compute_shortest_path: Final = jit_kernel(DStarLite.compute_shortest_path)
_select_action: Final = jit_kernel(DStarLite.select_action)


class GlobalPlanner:
    def __init__(self, graph: NavGraph) -> None:
        self._search = search = DStarLite.create(graph.successor)
        if not graph.can_cut_corners and "northeast" in graph.actions:
            for action, (dx, dy) in list(enumerate(MOVES.values()))[len(SIDES) :]:
                search.corner_actions[action] = SIDES.index((dx, 0)), SIDES.index((0, dy))
        # After writing to either cost array directly, call `reset`.
        self.edge_cost = search.edge_cost
        self.entry_cost = search.entry_cost
        # Compile the kernels here, outside the robot's control loop.
        _update_states(search, np.zeros(1, int))
        self.compute_cost_to_goal(0)
        self.select_action(0, NO_INDEX)

    def is_goal(self, state: int) -> bool:
        return state != NO_INDEX and bool(self._search.terminal_cost[state] == 0)

    def reset(self, goals: IntArray) -> None:
        """Plan from every state to the states `goals`."""
        self._search.terminal_cost[:] = np.inf
        self._search.terminal_cost[goals] = 0
        _plan_all_states(self._search)

    def set_entry_costs(self, states: IntArray, costs: FloatArray) -> None:
        changed_states = states[self.entry_cost[states] != costs]
        if len(changed_states):
            self.entry_cost[states] = costs
            _update_states(self._search, changed_states)

    def set_edge_cost(self, edge: Edge, cost: float) -> None:
        if self.edge_cost[edge] != cost:
            self.edge_cost[edge] = cost
            _update_states(self._search, np.array([self._search.successor[edge]]))

    def compute_cost_to_goal(self, state: int) -> float:
        _compute_shortest_path(self._search, state)
        return float(self._search.rhs[state])

    def select_action(self, state: int, previous_action: int) -> int:
        """First call `compute_cost_to_goal` for `state`, or for a state whose route passes through it."""
        return _select_action(self._search, state, previous_action)


@jit_kernel
def _update_states(search: DStarLite, states: IntArray) -> None:
    """Account for a change in the cost of reaching each of `states`."""
    for state in states:
        search.update_predecessors(state, False)

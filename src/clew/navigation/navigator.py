"""The navigator: keeps the planner's costs up to date, and decides whether to move, wait or retry a blockage.

It assumes that the robot's state is known. `state_estimator` and `recovery` handle uncertainty.
"""

import logging
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.navigation.behavior_state import BehaviorState
from clew.navigation.costmap import Costmap
from clew.navigation.dstar_lite import BLOCKED_COST
from clew.navigation.edge_model import EdgeModel, EdgeModelConfig
from clew.navigation.global_planner import GlobalPlanner
from clew.navigation.graph import Edge, NavGraph, Position
from clew.navigation.obstacle_layer import CellUpdate, ObstacleLayer
from clew.navigation.occupancy import OccupancyModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NavigatorConfig:
    # If every route is blocked, the robot retries one with exponential backoff. The delays are in ticks.
    # Shorter ones notice sooner that a route has cleared, and cause more collisions.
    initial_retry_delay: int = 4
    max_retry_delay: int = 128


_CONFIG: Final = NavigatorConfig()
# A blockage holds for one trip, and the costmap then prices its risk. Attempts are costly on a real robot, so
# an edge that has worked gets no more of them than a new one.
_EDGE_MODEL_CONFIG: Final = EdgeModelConfig(
    proven_significance_level=2e-3, initial_backoff=1, backoff_growth=1
)


class Navigator:
    def __init__(self, graph: NavGraph, goals: IntArray, collision_cost: float) -> None:
        """`goals` lists the goal states, and `collision_cost` is in steps."""
        self.graph = graph
        self.goals = goals  # A change takes effect at the next `begin_trip`.
        self.planner = GlobalPlanner(graph)
        self.obstacle_layer = ObstacleLayer(graph.grid) if graph.grid else None
        self.occupancy = OccupancyModel(graph)
        self.edge_model = EdgeModel.create(
            graph.successor, graph.is_forbidden, graph.failure_prior, _EDGE_MODEL_CONFIG
        )
        self.costmap = Costmap(graph, self.occupancy, self.edge_model, collision_cost)
        self.attempted_edges: set[Edge] = set()
        self.is_trip_in_progress = False
        self._is_too_close = False  # Whether the sensor has shown an obstacle within the robot's radius.
        self._retry_delay = _CONFIG.initial_retry_delay
        self._retry_tick = NO_INDEX  # When to retry a blocked route, or NO_INDEX if no retry is scheduled.
        self.begin_trip()

    def begin_trip(self) -> None:
        """Recompute all costs, and plan from every state."""
        logger.debug("Planning trip %d over %d states", self.occupancy.trip, len(self.graph.successor))
        self.edge_model.counters.episode = self.occupancy.trip
        self.occupancy.begin_trip()
        self.planner.edge_cost[:] = self.costmap.begin_trip(self.attempted_edges)
        self.planner.entry_cost[:] = self.costmap.compute_entry_costs(self.graph.cell_index)
        self.planner.reset(self.goals)
        self.repeated_collision_count = 0  # Since the robot reached a cell that was new on this trip.
        self._last_action = NO_INDEX
        self._reset_backoff()

    def end_trip(self) -> None:
        """Record the trip, if the robot has started one, and begin the next."""
        if self.is_trip_in_progress:
            self.occupancy.end_trip()
        self.is_trip_in_progress = False
        self.begin_trip()

    def is_on_graph(self, position: Position) -> bool:
        """Whether the robot can follow a route from `position`, and need not first escape from it."""
        if position.state == NO_INDEX:
            return False
        cell_index = self.graph.cell_index[position.state]
        must_back_away = self._is_too_close and self.occupancy.is_blocked_this_trip(cell_index)
        return self.occupancy.is_permitted(cell_index) and not must_back_away

    def update_clearance(self, state: int) -> None:
        """Start to back away if the latest scan blocks the robot's own cell, and stop on an unblocked one."""
        if state != NO_INDEX and self.graph.grid and self.graph.grid.radius:
            cell_index = self.graph.cell_index[state]
            is_seen_blocked = self.occupancy.count_ticks_since_seen_blocked(cell_index) == 0
            is_blocked = self.occupancy.is_blocked_this_trip(cell_index)
            self._is_too_close = is_blocked and (self._is_too_close or is_seen_blocked)

    def select_action(self, state: int) -> tuple[BehaviorState, int]:
        """Return the behavior and the action, or NO_INDEX to stay, for a state that is not a goal."""
        occupancy = self.occupancy
        cost_to_goal = self.planner.compute_cost_to_goal(state)
        if cost_to_goal == np.inf:
            return BehaviorState.UNREACHABLE, NO_INDEX
        has_unblocked_route = cost_to_goal < BLOCKED_COST
        if has_unblocked_route:
            self._reset_backoff()
        elif self._retry_tick == NO_INDEX:
            self._retry_tick = occupancy.tick + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, _CONFIG.max_retry_delay)
        if occupancy.tick < self._retry_tick:
            return BehaviorState.BACKING_OFF, NO_INDEX

        action = self.planner.select_action(state, self._last_action)
        target = self.graph.get_target_cell_index((state, action))
        is_target_blocked = occupancy.is_blocked_this_trip(target)
        if is_target_blocked:
            observation_age = occupancy.count_ticks_since_seen_blocked(target)
            is_priced_as_wait = self.planner.entry_cost[self.graph.successor[state, action]] < BLOCKED_COST
            if is_priced_as_wait and occupancy.is_expected_to_clear(target):
                # Unless the sensor can see the obstacle, only another attempt can show that it has gone.
                is_visible = occupancy.has_sensor and not occupancy.table["is_contact"][target]
                if is_visible or observation_age <= occupancy.get_mean_blockage_duration(target):
                    return BehaviorState.YIELDING, NO_INDEX
            elif observation_age <= 1 or has_unblocked_route:
                # The cell was just observed to be blocked, or the wait has timed out. Count a failed retry.
                occupancy.record_retry(target)
                self._retry_tick = NO_INDEX
                self._update_cell_costs(np.array([target]))
                return self.select_action(state)
        self._last_action = action
        return BehaviorState.RETRYING if is_target_blocked else BehaviorState.FOLLOWING, action

    def compute_route(self, state: int) -> list[int]:
        """Return the states from `state` to a goal, or an empty list if every route is blocked."""
        if self.planner.compute_cost_to_goal(state) >= BLOCKED_COST:
            return []
        route = [state]
        action = self._last_action
        while not self.planner.is_goal(route[-1]):
            action = self.planner.select_action(route[-1], action)
            route.append(int(self.graph.successor[route[-1], action]))
        return route

    def record_scan(self, update: CellUpdate) -> None:
        self._update_cell_costs(self.occupancy.record_scan(*update))

    def record_visit(self, state: int) -> None:
        """Record that the robot is in `state`, which is on the graph, so that its cell is free."""
        cell_index = self.graph.cell_index[state]
        if self.occupancy.table["last_visit_trip"][cell_index] != self.occupancy.trip:
            self.repeated_collision_count = 0
        self._update_cell_costs(self.occupancy.record_visit(cell_index))

    def record_success(self, edge: Edge, cost: float) -> None:
        self.edge_model.record_success(*edge)
        self.edge_model.record_cost(*edge, cost)
        self._update_edge_cost(edge)

    def record_failure(self, position: Position, action: int, is_collision: bool, can_slip: bool) -> None:
        """Record an action that did not lead where it should.

        Args:
            is_collision: Whether the robot is known to have hit something.
            can_slip: Whether the robot's moves have been seen to go wrong at random.
        """
        graph = self.graph
        move = graph.get_move(action)
        edge = position.state, action
        is_on_edge = self.is_on_graph(position) and graph.cost[edge] < np.inf
        is_new_blockage = False
        if is_on_edge:
            record = self.edge_model.edges[edge]
            is_conclusive = is_collision or (move is not None and (not can_slip or record.failure_streak > 0))
            is_blocked = self.edge_model.record_failure(*edge, is_conclusive)
            self._update_edge_cost(edge)
            if not is_blocked:
                return
            is_retry = self.occupancy.is_blocked_this_trip(graph.get_target_cell_index(edge))
            is_new_blockage = record.blockage_count == 1 and not is_retry
        self.repeated_collision_count += not is_new_blockage
        self._retry_tick = NO_INDEX
        if move and position.cell and self.obstacle_layer and (graph.is_plain_grid or not is_on_edge):
            target = graph.to_cell_index((position.cell[0] + move[0], position.cell[1] + move[1]))
            if target != NO_INDEX:
                is_visited = self.occupancy.table["last_visit_trip"][:-1] > 0
                restored = self.obstacle_layer.restore_transparent_walls(target, is_visited)
                self._update_cell_costs(self.occupancy.mark_blocked(restored))
                if not (len(restored) or (self.obstacle_layer.is_mapped[target] and not is_on_edge)):
                    self._update_cell_costs(self.occupancy.record_collision(target, move))

    def _reset_backoff(self) -> None:
        self._retry_delay = _CONFIG.initial_retry_delay
        self._retry_tick = NO_INDEX

    def _update_cell_costs(self, cell_indexes: IntArray) -> None:
        if len(cell_indexes):
            states = self.graph.find_states_in_cells(cell_indexes)
            costs = self.costmap.compute_entry_costs(self.graph.cell_index[states])
            self.planner.set_entry_costs(states, costs)

    def _update_edge_cost(self, edge: Edge) -> None:
        self.attempted_edges.add(edge)
        self.planner.set_edge_cost(edge, self.costmap.compute_edge_cost(edge))

"""The behavior state machine: selects between the navigator's route and recovery, and checks every move.

A robot is off the graph if it is outside the map, in a wall or a keep-out zone, or too close to an obstacle.
It then escapes to the nearest free cell by A* over safe moves, which visits only nearby cells.
"""

import heapq
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import SIDES, Cell
from clew.navigation.behavior_state import BehaviorState
from clew.navigation.graph import Position
from clew.navigation.safety_monitor import SafetyMonitor
from clew.navigation.state_estimator import StateEstimator


@dataclass(frozen=True)
class RecoveryConfig:
    # The robot is stuck after this many collisions that find no new blockage, with no new cell reached.
    # Higher values outlast longer blockages of the only route, with more collisions.
    max_repeated_collision_count: int = 8
    # A move must be safe from every cell with a higher belief than this. Lower values wait more often.
    min_plausible_probability: float = 0.02


_CONFIG: Final = RecoveryConfig()


class Decision(NamedTuple):
    state: BehaviorState
    action: int = NO_INDEX  # NO_INDEX to stay.
    hazards: tuple[str, ...] = ()  # What the safety check found, if it is why the robot stays.


class EscapePath(NamedTuple):
    cells: list[Cell]  # From the start. Empty if that is on the graph, or if there is no path.
    state: int  # Where it ends, or NO_INDEX if there is no path.
    hazards: tuple[str, ...] = ()  # What blocks the way, if there is no path.


class RecoverySupervisor:
    def __init__(self, estimator: StateEstimator) -> None:
        self._estimator = estimator
        self._navigator = estimator.navigator
        self._graph = estimator.graph
        self._safety_monitor = SafetyMonitor(estimator.navigator)

    def select_action(self) -> Decision:
        decision = self._propose_action()
        if self._should_wait_for_pose(decision):
            decision = Decision(BehaviorState.LOCALIZING)
        elif decision.action != NO_INDEX and (hazard := self._find_hazard(decision)):
            decision = Decision(BehaviorState.HOLDING, hazards=(hazard,))
        if decision.state in (BehaviorState.LOCALIZING, BehaviorState.HOLDING):
            self._estimator.wait_count += 1
        elif decision.state != BehaviorState.ARRIVED:
            self._estimator.wait_count = 0
        return decision

    def plan_escape(self, start: Position) -> EscapePath:
        """Find the shortest safe path to a state on the graph that has an outgoing edge or is a goal."""
        graph = self._graph
        navigator = self._navigator
        if navigator.is_on_graph(start):
            return EscapePath([], start.state)
        if start.cell is None:
            return EscapePath([], NO_INDEX)
        hazards = set()
        paths = {start.cell: [start.cell]}
        queue = [(0, 0, start.cell)]
        while queue:
            *_, cell = heapq.heappop(queue)
            position = start if cell == start.cell else graph.to_position(cell)
            if navigator.is_on_graph(position) and (
                navigator.planner.is_goal(position.state) or graph.cost[position.state].min() < np.inf
            ):
                return EscapePath(paths[cell], position.state)
            for action, (dx, dy) in enumerate(SIDES):
                neighbor = cell[0] + dx, cell[1] + dy
                if neighbor in paths:
                    continue
                if hazard := self._safety_monitor.find_hazard(position, action):
                    hazards.add(hazard)
                else:
                    paths[neighbor] = [*paths[cell], neighbor]
                    heuristic = self._safety_monitor.free_space_distances[graph.to_cell_index(neighbor)]
                    heapq.heappush(queue, (len(paths[neighbor]) + heuristic, heuristic, neighbor))
        return EscapePath([], NO_INDEX, tuple(sorted(hazards)))

    def _propose_action(self) -> Decision:
        navigator = self._navigator
        position = self._estimator.position
        is_on_graph = navigator.is_on_graph(position)
        if is_on_graph and navigator.planner.is_goal(position.state):
            return Decision(BehaviorState.ARRIVED)
        if navigator.repeated_collision_count >= _CONFIG.max_repeated_collision_count:
            return Decision(BehaviorState.STUCK)
        if self._estimator.is_doubting_scan:
            return Decision(BehaviorState.DOUBTING)
        if is_on_graph:
            return Decision(*navigator.select_action(position.state))
        path = self.plan_escape(position)
        if path.state == NO_INDEX:
            return Decision(BehaviorState.TRAPPED, hazards=path.hazards)
        (x, y), (next_x, next_y) = path.cells[:2]
        return Decision(BehaviorState.ESCAPING, SIDES.index((next_x - x, next_y - y)))

    def _should_wait_for_pose(self, decision: Decision) -> bool:
        estimator = self._estimator
        if decision.state == BehaviorState.STUCK:
            return False
        if not estimator.is_localized:
            edge = estimator.position.state, decision.action
            occupancy = self._navigator.occupancy
            # Scans may be discarded while the robot is not localized, so the next cell may be unobserved.
            is_target_unscanned = (
                occupancy.has_sensor
                and NO_INDEX not in edge
                and not occupancy.is_seen_this_trip(self._graph.get_target_cell_index(edge))
            )
            if estimator.pending_failure or decision.state == BehaviorState.ARRIVED or is_target_unscanned:
                return True
        may_be_stalled = estimator.stall_probability > 1 - estimator.config.stall_threshold
        return may_be_stalled and estimator.can_wait and estimator.pose_filter.is_pose_noisy

    def _find_hazard(self, decision: Decision) -> str | None:
        """Check the action from the estimated position, the reported one, and each other plausible one."""
        estimator = self._estimator
        assert estimator.reported_position
        positions = [estimator.position, estimator.reported_position]
        if estimator.can_wait:
            belief = estimator.pose_filter.belief
            positions += [
                self._graph.to_position(cell)
                for cell in belief
                if belief[cell] > _CONFIG.min_plausible_probability
            ]
        is_retry = decision.state == BehaviorState.RETRYING
        hazards = (
            self._safety_monitor.find_hazard(position, decision.action, is_retry and position == positions[0])
            for position in dict.fromkeys(positions)
        )
        return next(filter(None, hazards), None)

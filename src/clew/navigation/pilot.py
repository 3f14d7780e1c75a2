"""`Pilot`: the interface that a robot's control loop calls."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.waypoints import Pose, compute_corner_poses
from clew.envs.world import World
from clew.errors import InputError
from clew.files import PathLike
from clew.io.load import WorldLike, load_world
from clew.navigation import map_diff, serialization
from clew.navigation.behavior_state import BehaviorState, Status
from clew.navigation.dstar_lite import BLOCKED_COST
from clew.navigation.graph import build_nav_graph
from clew.navigation.locations import Location, LocationParser
from clew.navigation.navigator import Navigator
from clew.navigation.obstacle_layer import CellUpdate
from clew.navigation.recovery import Decision, EscapePath, RecoverySupervisor
from clew.navigation.save_format import read_saved_pilot
from clew.navigation.saved_zones import add_saved_zones
from clew.navigation.sensing.scan import Scan, parse_laser_scan
from clew.navigation.state_estimator import StateEstimator
from clew.navigation.tours import find_tour
lazy from clew.io.ros import write_ros_map


class Pilot:
    """Call `act` with the robot's location, execute the action, and call `observe` with the new location.

    A location, or `place`, is a state's name, such as "3,4,door2", or coordinates: a column and a row, or
    meters on a ROS map.
    """

    def __init__(self, believed: WorldLike, *, collision: float = 10.0, **options: Any) -> None:
        """Load the map, and plan to its goal.

        Args:
            believed: The map or world to start from. It may be wrong.
            collision: The cost of a collision, in steps.
            options: World options, such as `goal`, `radius` and `origin_yaw`.
        """
        self.world = world = _load_believed_world(believed, options)
        self._graph, goals = build_nav_graph(world)
        self._parser = LocationParser(self._graph, world.name)
        self._navigator = Navigator(self._graph, goals, _validate_cost(collision, "collision"))
        self._estimator = StateEstimator(self._navigator)
        self._supervisor = RecoverySupervisor(self._estimator)
        self._decision = Decision(BehaviorState.IDLE)
        self._loaded_path: Path | None = None
        self._pending_action: int | None = None  # From `act` until `observe`.
        self._remaining_goals: list[IntArray] = []  # The goal states of each later stop of a tour.

    @property
    def status(self) -> Status:
        return self._decision.state.status

    @property
    def reason(self) -> str:
        """A phrase that explains `status`."""
        state, _, hazards = self._decision
        return f"{state.reason}, because of {' and '.join(hazards)}" if hazards else state.reason

    def see(self, blocked: Iterable[Location] = (), free: Iterable[Location] = ()) -> None:
        """Report a sensor scan, whose locations are based on the pose that is passed to the next `act`."""
        parser = self._parser
        if self._graph.grid:
            self._estimator.add_scan(Scan(parser.parse_scan_points(blocked), parser.parse_scan_points(free)))
            return
        blocked_states = np.unique(np.array([parser.parse_state(location) for location in blocked], int))
        free_states = np.array([parser.parse_state(location) for location in free], int)
        free_states = np.setdiff1d(free_states, blocked_states)
        self._navigator.occupancy.has_sensor = True
        self._navigator.record_scan(CellUpdate(blocked_states, blocked_states, free_states))

    def see_scan(
        self,
        pose: ArrayLike,
        ranges: ArrayLike,
        *,
        angle_min: float,
        angle_increment: float,
        range_max: float,
        range_min: float = 0.0,
    ) -> None:
        """Report a ROS `LaserScan`. Angles are in radians, counterclockwise, and lengths in the map's units.

        Args:
            pose: The sensor's (x, y, yaw) in the map's frame.
            ranges: A reading for each beam. As in REP 117, +inf is no return, -inf is an obstacle nearer than
                `range_min`, and NaN is invalid, as is a finite reading outside the two limits.
            angle_min: The direction of the first beam, relative to the sensor's yaw.
            angle_increment: The angle from each beam to the next.
        """
        grid = self._graph.grid
        if grid is None or grid.walls is not None:
            raise InputError(f"{self.world.name} is not an occupancy grid, so use `see` and not `see_scan`.")
        scan = parse_laser_scan(grid, pose, ranges, angle_min, angle_increment, range_min, range_max)
        self._estimator.add_scan(scan)

    def act(self, place: Location) -> str | None:
        """Return the action to take at `place`, or None to stay, as `status` and `reason` explain."""
        position = self._parser.parse_position(place)
        self._require_goal()
        self._navigator.occupancy.tick += 1
        self._estimator.update_before_action(position)
        self._decision = self._supervisor.select_action()
        self._pending_action = action = self._decision.action
        if self.status != "arrived":
            self._navigator.is_trip_in_progress = True
        return None if action == NO_INDEX else self._graph.actions[action]

    def observe(self, place: Location, cost: float = 1.0, bumped: bool | None = None) -> bool:
        """Report the result of the last action. Return True at the goal, which ends the trip.

        Args:
            place: The robot's location after the action.
            cost: The action's cost, in any consistent unit.
            bumped: Whether the robot collided, or None if it cannot tell.
        """
        if self._pending_action is None:
            raise InputError("Call `act` before `observe`.")
        self._estimator.update_after_action(
            action=self._pending_action,
            reported=self._parser.parse_position(place),
            cost=_validate_cost(cost, "cost"),
            bumped=None if bumped is None else bool(bumped),
        )
        self._pending_action = None
        is_at_goal = self._navigator.planner.is_goal(self._estimator.position.state)
        if not (is_at_goal and self._estimator.is_localized):
            return False
        self._decision = Decision(BehaviorState.ARRIVED)
        if self._remaining_goals:
            self._navigator.goals = self._remaining_goals.pop(0)
        self.end_trip()
        return True

    def end_trip(self) -> None:
        """End the trip. On the next one, its blockages count as risks and not as certainties."""
        self._estimator.flush_scans()
        self._navigator.end_trip()
        self._pending_action = None

    def head_for(self, goal: Location) -> None:
        """End the trip and set a new goal. Everything that was learned is kept."""
        self._navigator.goals = self._find_goal_states(goal)
        self._remaining_goals = []
        self._decision = Decision(BehaviorState.IDLE)
        self.end_trip()

    def tour(self, place: Location, goals: Iterable[Location]) -> list[Location]:
        """Visit each of `goals` in turn, in the cheapest order from `place`. Return that order."""
        goal_locations = list(goals)
        goal_states = [self._find_goal_states(goal) for goal in goal_locations]
        start = self._plan_escape(place).state
        if not goal_locations or start == NO_INDEX:
            raise InputError("A tour needs at least one goal, and a `place` from which the map is reachable.")
        self.end_trip()
        planner = self._navigator.planner
        sources = [start, *(int(states[0]) for states in goal_states)]
        costs = np.zeros((len(sources), len(sources)))
        for target, states in enumerate(goal_states, 1):
            planner.reset(states)
            costs[:, target] = [planner.compute_cost_to_goal(source) for source in sources]
        order = [target - 1 for target in find_tour(np.minimum(costs, BLOCKED_COST))]
        self._navigator.goals, *self._remaining_goals = (goal_states[index] for index in order)
        self._navigator.begin_trip()
        return [goal_locations[index] for index in order]

    def route(self, place: Location) -> list[Pose] | list[str]:
        """Return the route from `place` to the goal, or an empty list if there is none.

        On a grid it lists the poses at the ends and corners, and otherwise the name of every state.
        """
        self._require_goal()
        graph = self._graph
        escape_path, start, _ = self._plan_escape(place)
        states = [] if start == NO_INDEX else self._navigator.compute_route(start)
        if graph.grid is None or not states:
            return list(map(graph.get_state_name, states))
        return compute_corner_poses(graph.grid, [*escape_path, *map(graph.to_cell, graph.cell_index[states])])

    @overload
    def findings(self, data: Literal[False] = False) -> list[str]: ...

    @overload
    def findings(self, data: Literal[True]) -> list[dict[str, Any]]: ...

    def findings(self, data: bool = False) -> list[Any]:
        """List the errors in the map: as sentences, or if `data` is true, as JSON-compatible dictionaries."""
        self._estimator.flush_scans()
        findings = map_diff.list_findings(self._navigator)
        return [finding if data else finding["text"] for finding in findings]

    def save_map(self, path: PathLike, force: bool = False) -> None:
        """Write the corrected map as a Nav2 YAML file and a PGM image. `force` overwrites existing files."""
        if self._graph.grid is None or self._graph.grid.walls is not None:
            raise InputError(
                f"{self.world.name} is not an occupancy grid, so it cannot be saved as a Nav2 map."
            )
        self._estimator.flush_scans()
        pixels, transform = map_diff.build_corrected_map(self._navigator)
        write_ros_map(Path(path), pixels, transform, force)

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write what was learned, the zones and the hard constraints.

        Unless `force` is true, an existing file is overwritten only if it is a save of the same building.
        """
        path = Path(path)
        if path.exists() and not force:
            is_own_save = path.resolve() == self._loaded_path
            serialization.validate_overwrite(self._graph, path, is_own_save)
        serialization.save_state(self._estimator, path, self.world.options.origin_yaw)

    @classmethod
    def load(
        cls,
        path: PathLike,
        believed: WorldLike,
        *,
        collision: float = 10.0,
        saved_constraints: bool = True,
        **options: Any,
    ) -> Pilot:
        """Create a Pilot from `believed` and `options`, and restore what the one saved at `path` learned.

        The map may have been edited, extended or given another cell size. Its changes take priority.
        The saved zones and hard constraints are added to those in `options`, if `saved_constraints`.
        """
        path = Path(path)
        saved = read_saved_pilot(path)
        if str(believed).lower().endswith((".yaml", ".yml")) and options.get("origin_yaw") is None:
            options["origin_yaw"] = saved.origin_yaw
        world = _load_believed_world(believed, options)
        with serialization.translate_errors(path):
            pilot = cls(add_saved_zones(world, saved) if saved_constraints else world, collision=collision)
            serialization.restore_state(pilot._estimator, saved, saved_constraints)
        pilot._loaded_path = path.resolve()
        return pilot

    def _require_goal(self) -> None:
        if not len(self._navigator.goals):
            raise InputError(f"{self.world.name}: there is no goal. Pass `goal`, or call `head_for`.")

    def _plan_escape(self, location: Location) -> EscapePath:
        self._estimator.flush_scans()
        return self._supervisor.plan_escape(self._parser.parse_position(location))

    def _find_goal_states(self, goal: Location) -> IntArray:
        self._estimator.flush_scans()
        graph = self._graph
        cell = self._parser.parse_position(goal).cell
        if graph.grid is None or cell is None:
            return np.array([self._parser.parse_state(goal)])
        cell_index = graph.to_cell_index(cell)
        if not self._navigator.occupancy.is_permitted(cell_index):
            # This raises an InputError that gives the cause and the nearest free cell.
            graph.grid.locate_free_cell(self._parser.parse_point(goal), "goal")
        is_single_state = isinstance(goal, str) and goal.count(",") != 1
        if is_single_state:
            return np.array([self._parser.parse_state(goal)])
        states = graph.find_states_in_cells(np.array([cell_index]))
        if not len(states):
            raise InputError(f"The rules have no state at the goal {goal}.")
        return states


def _load_believed_world(believed: WorldLike, options: dict[str, Any]) -> World:
    world = load_world(believed, **options)
    if world.options.moves == "turns":
        raise InputError(
            "A Pilot needs moves=4 or moves=8; got moves='turns'. Its `route` gives the headings."
        )
    if world.prior_knowledge.rules is not None and world.grid_states and world.options.sensor != "position":
        return load_world(believed, **options | {"sensor": "position"})
    return world


def _validate_cost(value: float, parameter_name: str) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < np.inf:
        raise InputError(f"`{parameter_name}` must be a finite number that is at least 0; got {value!r}.")
    return float(value)

"""Estimates the robot's position from its noisy reports, and passes what they imply to the navigator.

On a plain grid, the position comes from the histogram filter. In any other world, the reported position is
trusted. A failed move is recorded only once the robot is localized.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import MOVES, Cell
from clew.navigation.graph import Position
from clew.navigation.histogram_filter import HistogramFilter
from clew.navigation.navigator import Navigator
from clew.navigation.sensing.registration import ScanRegistration
from clew.navigation.sensing.scan import Scan

_MAX_PENDING_SCAN_COUNT: Final = 8


@dataclass(frozen=True)
class StateEstimatorConfig:
    # The robot is localized at this belief. Higher values misplace less evidence, and wait more often.
    min_confidence: float = 0.95
    # It waits this many ticks for a better pose, and then acts on its best estimate.
    max_wait_count: int = 3
    # Without a bumper, a stall probability above this is a collision. Lower values mistake jitter for one.
    stall_threshold: float = 0.8
    # For the motion model, the probability that a cell can be entered, by what is known about it.
    # Values nearer to 0 and 1 localize faster on a correct map, and worse on a wrong one.
    wall_free_probability: float = 0.01
    blocked_free_probability: float = 0.1
    unobserved_free_probability: float = 0.95
    observed_free_probability: float = 0.99


class _FailedAction(NamedTuple):
    action: int
    is_collision: bool


class StateEstimator:
    def __init__(self, navigator: Navigator) -> None:
        self.navigator = navigator
        self.config = StateEstimatorConfig()
        self.graph = navigator.graph
        self.occupancy = navigator.occupancy
        self.pose_filter = HistogramFilter(self._get_free_probability)
        self.reported_position: Position | None = None
        self.wait_count = 0  # Consecutive ticks for which the safety monitor has held the robot.
        self.pending_failure: _FailedAction | None = None  # Not yet recorded, as the position is uncertain.
        self.is_doubting_scan = False  # Whether the last scan of this tick was discarded as doubted.
        if layer := navigator.obstacle_layer:
            self._registration = ScanRegistration(
                layer.grid, layer.evidence, self.pose_filter, lambda: self.is_localized
            )
        self._pending_scans: list[Scan] = []
        self._repeated_report_count = 0  # Ticks for which a stationary robot has reported the same position.
        self._unconfirmed_action = NO_INDEX  # The last move, if no bumper reading came with it.
        self._has_slipped = False

    @property
    def position(self) -> Position:
        """The best estimate. The robot must have reported a position."""
        assert self.reported_position
        if self.graph.is_plain_grid:
            return self.graph.to_position(self.pose_filter.most_likely_cell)
        return self.reported_position

    @property
    def can_wait(self) -> bool:
        return self.wait_count < self.config.max_wait_count

    @property
    def is_localized(self) -> bool:
        """Whether to act on `position`: it is probably right, or the wait for a better one has timed out."""
        return self._is_confident or not self.can_wait

    @property
    def stall_probability(self) -> float:
        """For a robot without a bumper, the probability that an obstacle stopped its last move."""
        if self._unconfirmed_action == NO_INDEX:
            return 0.0
        return self.pose_filter.compute_stall_probability(MOVES[self.graph.actions[self._unconfirmed_action]])

    @property
    def _is_confident(self) -> bool:
        return not self.graph.is_plain_grid or self.pose_filter.confidence >= self.config.min_confidence

    def add_scan(self, scan: Scan) -> None:
        """Queue `scan` until the pose from which it was taken is reported."""
        if len(self._pending_scans) >= _MAX_PENDING_SCAN_COUNT:
            self.flush_scans()
        self._pending_scans.append(scan)
        self.occupancy.has_sensor = True

    def flush_scans(self) -> None:
        """Integrate the queued scans into the obstacle layer and the costmap."""
        reported_cell = self.reported_position.cell if self.reported_position else None
        for scan in self._pending_scans:
            assert self.navigator.obstacle_layer
            if measurement := self._registration.register(scan, reported_cell):
                update = self.navigator.obstacle_layer.integrate(measurement, self.pose_filter.is_pose_noisy)
                self.navigator.record_scan(update)
            self.is_doubting_scan = self._registration.is_doubting
        self._pending_scans.clear()

    def update_before_action(self, reported: Position) -> None:
        """Process the position that was passed to `Pilot.act`. It is new evidence only if it has changed."""
        has_changed = reported != self.reported_position
        if reported.cell and self.graph.is_plain_grid:
            is_trusted = (
                self.reported_position is None
                or (has_changed and not self.pose_filter.is_pose_noisy)
                or self._repeated_report_count > self.config.max_wait_count
            )
            if is_trusted:
                self.pose_filter.reset(reported.cell)
            elif has_changed:
                self.pose_filter.update(reported.cell, move=None, bumped=None)
        self._repeated_report_count = 0 if has_changed else self._repeated_report_count + 1
        self.reported_position = reported
        self.is_doubting_scan = False
        self.flush_scans()
        self.navigator.update_clearance(self.position.state)
        self._commit_evidence()

    def update_after_action(self, action: int, reported: Position, cost: float, bumped: bool | None) -> None:
        """Process the arguments of `Pilot.observe`.

        Args:
            action: The action that was taken, or NO_INDEX if the robot was to stay.
            reported: The position after it.
            cost: Its cost, in the robot's units.
            bumped: The bumper's reading, or None if there is none.
        """
        self.flush_scans()
        previous = self.position
        if reported.cell and self.graph.is_plain_grid:
            self.pose_filter.update(reported.cell, self.graph.get_move(action), bumped)
            assert self.pose_filter.previous_cell
            previous = self.graph.to_position(self.pose_filter.previous_cell)
        if action != NO_INDEX or reported != self.reported_position:
            self._repeated_report_count = 0
        self.reported_position = reported
        if action != NO_INDEX:
            self._record_action_result(previous, action, cost, bumped)
        if self.stall_probability > self.config.stall_threshold:
            self.pending_failure = _FailedAction(self._unconfirmed_action, is_collision=True)
            self._unconfirmed_action = NO_INDEX
        self._commit_evidence()

    def _record_action_result(
        self, previous: Position, action: int, cost: float, bumped: bool | None
    ) -> None:
        graph = self.graph
        current = self.position
        is_move = graph.get_move(action) is not None
        # Without a bumper, the filter's stall probability decides whether a move has failed.
        is_unconfirmed = is_move and graph.is_plain_grid and bumped is None
        self._unconfirmed_action = action if is_unconfirmed else NO_INDEX
        is_unobstructed_move = is_move and bumped is False
        if bumped or (current == previous and not is_unconfirmed and not is_unobstructed_move):
            self.pending_failure = _FailedAction(action, is_collision=bool(bumped))
        elif self.navigator.is_on_graph(previous):
            edge = previous.state, action
            if graph.successor[edge] == current.state:
                self.navigator.record_success(edge, cost)
            elif graph.grid is None:
                self.navigator.record_failure(previous, action, is_collision=False, can_slip=False)
            else:
                self._has_slipped = True

    def _commit_evidence(self) -> None:
        """If the robot is localized, record that its cell is free, and record any pending failure."""
        if not self.is_localized:
            return
        position = self.position
        if self._is_confident and self.navigator.is_on_graph(position):
            self.navigator.record_visit(position.state)
        if self.pending_failure:
            self.navigator.record_failure(position, *self.pending_failure, can_slip=self._has_slipped)
            self.pending_failure = None

    def _get_free_probability(self, cell: Cell) -> float:
        config = self.config
        cell_index = self.graph.to_cell_index(cell)
        if not self.occupancy.is_permitted(cell_index):
            return config.wall_free_probability
        record = self.occupancy.table[cell_index]
        if record["is_blocked"]:
            return config.blocked_free_probability
        if record["last_seen_trip"]:
            return config.observed_free_probability
        return config.unobserved_free_probability / (1 + float(record["extrapolated_odds"]))

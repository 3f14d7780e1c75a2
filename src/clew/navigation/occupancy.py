"""Blockage statistics for each cell: whether it is blocked, on how many trips, and for how long.

A trip is one journey to a goal, and counts as one sample. A tick is one call of `Pilot.act`. Two inferences
extend an observation to cells that have not been observed: an obstacle is extrapolated sideways, and cells
that were blocked on the same trips predict each other. `costmap` turns the statistics into costs.
"""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.grid.layout import MOVES, Cell
from clew.navigation.extrapolation import extrapolate_obstacle, list_contact_cells, spread_contact_risk
from clew.navigation.graph import NavGraph

_CELL_FIELDS: Final[list[tuple[str, Any]]] = [
    ("last_seen_trip", np.int32),  # 0 if the cell has never been observed.
    ("is_blocked", bool),  # When it was last observed.
    ("has_reopened", bool),  # Whether it has ever been free after being blocked.
    ("blocked_streak", np.int32),  # Consecutive trips that ended with it blocked.
    ("blocked_trip_count", np.float32),  # The counts and `cleared_duration` decay by `forgetting_factor`.
    ("free_trip_count", np.float32),
    ("blocked_history", np.int32),  # Bit k is set if the cell ended the k-th last trip blocked.
    ("free_history", np.int32),  # Bit k is set if the cell ended the k-th last trip free.
    ("blockage_count", np.float32),
    ("cleared_count", np.float32),  # Blockages that ended within their trip.
    ("cleared_duration", np.float32),  # Their total duration, in ticks.
    ("extrapolated_odds", np.float32),  # For an unobserved cell, the odds that a nearby obstacle covers it.
    ("is_confirmed", bool),  # Whether a collision or repeated scans have shown the current blockage.
    ("last_visit_trip", np.int32),  # The last trip on which the robot was in the cell, or 0.
    ("is_contact", bool),  # Whether a collision has shown a blockage that scans therefore cannot clear.
    ("contact_move", np.int8),  # The index in CONTACT_MOVES of the move of the last collision, or 0 if none.
    ("contact_odds", np.float32),  # The risk that an invisible obstacle, which was hit nearby, covers it.
    # The remaining fields describe the current trip, and are not saved.
    ("first_blocked_tick", np.int64),
    ("last_blocked_tick", np.int64),
    ("retry_count", np.int32),
    # Additional odds of a blockage, inferred from other cells. Negative if they suggest that it is free.
    ("correlated_odds", np.float32),
]
_HISTORY_MASK: Final = 2**30 - 1
_DECAYING_FIELDS: Final = (
    "blocked_trip_count",
    "free_trip_count",
    "blockage_count",
    "cleared_count",
    "cleared_duration",
)
CONTACT_MOVES: Final = ((0, 0), *MOVES.values(), (0, 0))  # The last is for an unknown move.
MIN_CLEARED_COUNT: Final = 1e-3  # Avoids division by zero.


@dataclass(frozen=True)
class OccupancyConfig:
    # Applied on each trip that observes the cell. Lower values adapt faster, with noisier estimates.
    forgetting_factor: float = 0.95
    # The weight of a correlated cell's observation. Higher values reroute sooner, and more often wrongly.
    correlation_odds: float = 6.0
    # A blockage is expected to clear for `wait_factor` × its mean duration + `wait_margin` ticks.
    # Higher values avoid more detours, and lose more time if it does not clear.
    wait_factor: float = 2
    wait_margin: int = 2
    # A cell that has reopened is reported as permanently blocked after a longer streak than this.
    max_transient_streak: int = 4


class OccupancyModel:
    """The methods that record an observation return the indexes of the cells whose cost may have changed."""

    def __init__(self, graph: NavGraph) -> None:
        self._graph = graph
        self.config = OccupancyConfig()
        self.table = np.zeros(len(graph.is_mapped_free), np.dtype(_CELL_FIELDS, align=True))
        self.table[:] = 0  # Touch the pages here, so that the control loop has no page faults.
        self.trip = 1
        self.tick = 1
        self.explored_count = 0  # Cells that were free when first observed.
        self.unexpected_blockage_count = 0  # Mapped free cells that were blocked when first observed.
        self.has_sensor = False
        self._first_contact = np.zeros(0, int), 0  # The cells and the tick of a first collision there.
        self.is_keep_out = np.zeros(len(self.table), bool)
        if graph.grid and graph.grid.keep_out is not None:
            self.is_keep_out[:-1] = graph.grid.keep_out.ravel()
        self.begin_trip()

    def is_permitted(self, cell_index: int) -> bool:
        """Whether the map or the sensor shows the cell as free space, ignoring temporary obstacles."""
        if cell_index == NO_INDEX or self.is_keep_out[cell_index]:
            return False
        return bool(self._graph.is_mapped_free[cell_index]) or self._is_known_free(cell_index)

    def is_seen_this_trip(self, cell_index: int) -> bool:
        return bool(self.table["last_seen_trip"][cell_index] == self.trip)

    def is_blocked_this_trip(self, cell_index: int) -> bool:
        return bool(self.table["is_blocked"][cell_index]) and self.is_seen_this_trip(cell_index)

    def count_ticks_since_seen_blocked(self, cell_index: int) -> int:
        return int(self.tick - self.table["last_blocked_tick"][cell_index])

    def get_mean_blockage_duration(self, cell_index: int) -> float:
        """Return the mean over the cell's blockages that cleared, in ticks."""
        record = self.table[cell_index]
        return float(record["cleared_duration"] / max(record["cleared_count"], MIN_CLEARED_COUNT))

    def is_expected_to_clear(self, cell_index: int) -> bool:
        record = self.table[cell_index]
        if not record["cleared_count"]:
            return False
        mean_duration = self.get_mean_blockage_duration(cell_index)
        timeout = self.config.wait_factor * mean_duration + self.config.wait_margin
        return bool(self.tick - record["first_blocked_tick"] <= timeout)

    def find_permanent_obstacles(self) -> BoolArray:
        """Return a mask of the blocked cells, without those whose obstacles are transient."""
        table = self.table
        has_long_streak = table["blocked_streak"] > self.config.max_transient_streak
        is_permanent: BoolArray = table["is_confirmed"] & (~table["has_reopened"] | has_long_streak)
        return is_permanent

    def record_scan(self, blocked: IntArray, confirmed: IntArray, free: IntArray) -> IntArray:
        """The parameters are the fields of a `CellUpdate`.

        Contact outranks sight: a scan does not clear a cell in which the robot collided. The exception is a
        first collision with an obstacle that the next scan shows, since the sensor can then see it leave.
        """
        collided, tick = self._first_contact
        if self.tick <= tick + 1 and len(collided) and collided[0] in blocked:
            self.table["is_contact"][collided] = False
        changed = np.concatenate([self._mark_free(free), self.mark_blocked(blocked)])
        self.table["is_confirmed"][confirmed] = True
        return changed

    def record_visit(self, cell_index: int) -> IntArray:
        record = self.table[cell_index]
        visited = np.array([cell_index])
        if record["last_visit_trip"] == self.trip and not record["is_blocked"]:
            return visited[:0]
        record["last_visit_trip"] = self.trip
        record["is_contact"] = False
        record["contact_odds"] = 0
        return np.concatenate([self._mark_free(visited), visited])

    def _mark_free(self, cell_indexes: IntArray) -> IntArray:
        table = self.table
        is_new = table["is_blocked"][cell_indexes] | (table["last_seen_trip"][cell_indexes] != self.trip)
        changed: IntArray = cell_indexes[is_new]
        changed = changed[~table["is_contact"][changed]]
        unblocked = changed[table["is_blocked"][changed]]
        if len(unblocked):
            reopened = unblocked[table["is_confirmed"][unblocked]]  # The others were probably sensor noise.
            cleared = reopened[table["last_seen_trip"][reopened] == self.trip]
            table["cleared_count"][cleared] += 1
            table["cleared_duration"][cleared] += self.tick - table["first_blocked_tick"][cleared]
            table["has_reopened"][reopened] = True
            for field in ("is_blocked", "is_confirmed", "retry_count"):
                table[field][unblocked] = 0
        self.explored_count += int((table["last_seen_trip"][changed] == 0).sum())
        table["last_seen_trip"][changed] = self.trip
        correlated = self._find_correlated_cells(changed)
        correlated = correlated[
            table["has_reopened"][correlated] & (table["correlated_odds"][correlated] == 0)
        ]
        table["correlated_odds"][correlated] = -1
        return np.concatenate([changed, correlated])

    def mark_blocked(self, cell_indexes: IntArray) -> IntArray:
        table = self.table
        table["last_blocked_tick"][cell_indexes] = self.tick
        is_new = ~table["is_blocked"][cell_indexes] | (table["last_seen_trip"][cell_indexes] != self.trip)
        changed: IntArray = cell_indexes[is_new]
        if not len(changed):
            return cell_indexes[:0]
        first_observed = changed[table["last_seen_trip"][changed] == 0]
        self.unexpected_blockage_count += int(self._graph.is_mapped_free[first_observed].sum())
        table["is_blocked"][changed] = True
        table["last_seen_trip"][changed] = self.trip
        table["first_blocked_tick"][changed] = self.tick
        table["blockage_count"][changed] += 1
        correlated = self._find_correlated_cells(changed)
        table["correlated_odds"][correlated] = self.config.correlation_odds
        return np.concatenate([changed, correlated])

    def record_collision(self, cell_index: int, move: Cell) -> IntArray:
        """Record that the robot failed to enter the cell by `move`, which is (dx, dy)."""
        record = self.table[cell_index]
        was_free = self._is_known_free(cell_index)
        if self.is_blocked_this_trip(cell_index) and not self.is_expected_to_clear(cell_index):
            self.record_retry(cell_index)
        collided = list_contact_cells(self._graph, self.table, self.trip, cell_index, move)
        self._first_contact = collided[:0] if record["contact_move"] else collided, self.tick
        self.table["is_contact"][collided] = True
        record["is_confirmed"] = True
        record["contact_move"] = CONTACT_MOVES.index(move)
        extrapolated = extrapolate_obstacle(self._graph, self.table, self.trip, cell_index, move, was_free)
        changed = [collided, self.mark_blocked(collided), extrapolated]
        if self.has_sensor or (self._graph.grid and self._graph.grid.frame):
            changed.append(spread_contact_risk(self._graph, self.table, cell_index, move))
        return np.concatenate(changed)

    def record_retry(self, cell_index: int) -> None:
        self.table["retry_count"][cell_index] += 1

    def begin_trip(self) -> None:
        self._recently_blocked = np.flatnonzero(self.table["blocked_history"])

    def end_trip(self) -> None:
        """Add the final state of each cell that this trip observed to the cell's statistics."""
        table = self.table
        observed = np.flatnonzero(table["last_seen_trip"] == self.trip)
        is_blocked = table["is_blocked"][observed]
        for field in _DECAYING_FIELDS:
            table[field][observed] *= self.config.forgetting_factor
        table["blocked_trip_count"][observed] += is_blocked
        table["free_trip_count"][observed] += ~is_blocked
        table["blocked_streak"][observed] = np.where(is_blocked, table["blocked_streak"][observed] + 1, 0)
        table["blocked_history"][observed] |= is_blocked
        table["free_history"][observed] |= ~is_blocked
        for field in ("blocked_history", "free_history"):
            table[field] = (table[field] << 1) & _HISTORY_MASK
        table["contact_odds"] *= self.config.forgetting_factor
        table["retry_count"] = 0
        table["correlated_odds"] = 0
        self.trip += 1

    def _is_known_free(self, cell_index: int) -> bool:
        return bool(self.table["last_seen_trip"][cell_index] and not self.table["is_blocked"][cell_index])

    def _find_correlated_cells(self, cell_indexes: IntArray) -> IntArray:
        """Return the cells, unobserved on this trip, whose history matches that of one of `cell_indexes`.

        Two histories match if both cells were blocked on some trip, and they differed on none.
        """
        table = self.table
        sources = cell_indexes[table["blocked_history"][cell_indexes] > 0]
        if not len(sources):
            return sources
        histories = set(zip(table["blocked_history"][sources], table["free_history"][sources], strict=True))
        is_unobserved = table["last_seen_trip"][self._recently_blocked] < self.trip
        candidates = self._recently_blocked[is_unobserved]
        candidate_blocked = table["blocked_history"][candidates]
        candidate_free = table["free_history"][candidates]
        is_correlated = np.zeros(len(candidates), bool)
        for blocked_history, free_history in histories:
            # An obstacle that has never moved is no evidence about a transient one.
            is_comparable = (candidate_free == 0) | (free_history > 0)
            has_agreed = (candidate_blocked & blocked_history) > 0
            has_differed = ((candidate_blocked & free_history) | (candidate_free & blocked_history)) > 0
            is_correlated |= is_comparable & has_agreed & ~has_differed
        return np.extract(is_correlated, candidates)

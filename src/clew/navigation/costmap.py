"""The layered costmap: the cost in steps of entering each cell, and of taking each edge.

The static layer is the map with its zones, and the inflation layer penalizes low clearance. The obstacle
layer's evidence arrives through `occupancy`, and that of attempts through the edge model.

A cell that is blocked with odds q takes, on average, q failed attempts for each one that succeeds. Its cost
is q times the cost of a failed attempt, so the cheapest route is the best one in expectation.
"""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IntArray
from clew.navigation.dstar_lite import BLOCKED_COST
from clew.navigation.edge_model import EdgeModel
from clew.navigation.graph import Edge, NavGraph
from clew.navigation.occupancy import MIN_CLEARED_COUNT, OccupancyModel


@dataclass(frozen=True)
class CostmapConfig:
    """Higher odds avoid more collisions and detours, but are slower to discover that a cell is free."""

    # The odds that a cell is still blocked, after one trip that ended with it blocked.
    initial_odds: float = 3.0
    # Each further consecutive trip multiplies the odds by `odds_growth`, at most `max_growth_count` times.
    odds_growth: float = 3.0
    max_growth_count: int = 6
    # Multiplies those odds if the robot has a sensor, which can check the cell in passing.
    sensor_odds_factor: float = 4
    # A cell that has reopened uses its observed frequency, plus that growth divided by this.
    reopened_streak_divisor: float = 27
    # Added to that cell's count of free trips.
    free_trip_pseudo_count: float = 0.5
    # Odds halve after this many trips without an observation, so that every cell is eventually retried.
    odds_halving_trip_count: int = 16
    # Scales the risk of an unobserved cell. Below 1 it encourages exploration, which benefits later trips.
    unobserved_risk_weight: float = 0.5
    # With a sensor, which sees an obstacle from a distance, that risk costs at most this much in each cell.
    max_unscanned_cost: float = 0.15
    # A prior count of free cells for that risk. Higher values adapt more slowly to a map with many errors.
    explored_pseudo_count: int = 200
    # The detour after an unexpected blockage, as a fraction of the map's side length.
    detour_fraction: float = 0.1
    # The additional cost of a cell that touches a wall. Higher values give more clearance and longer routes.
    inflation_cost: float = 0.3
    # The odds that an edge is still blocked, after one trip on which it was. They grow as a cell's do.
    initial_edge_odds: float = 6.0
    # A measured cost is at least this multiple of the median, so that no edge becomes free.
    min_cost_ratio: float = 0.05
    # Measured ratios are shrunk toward 1 with this weight, in measurements. Higher values ignore more noise.
    cost_prior_weight: float = 0.25


_CONFIG: Final = CostmapConfig()


class Costmap:
    def __init__(
        self, graph: NavGraph, occupancy: OccupancyModel, edge_model: EdgeModel, collision_cost: float
    ) -> None:
        """`collision_cost` is in steps. Call `begin_trip` before any other method."""
        self._graph = graph
        self._occupancy = occupancy
        self._edge_model = edge_model
        self._detour_cost = _CONFIG.detour_fraction * math.sqrt(len(occupancy.table))
        self._contact_cost = self._detour_cost + collision_cost
        self._inflation_costs = np.zeros(len(occupancy.table))
        if graph.grid:
            self._inflation_costs[:-1] = _CONFIG.inflation_cost * graph.grid.compute_inflation_costs().ravel()

    def begin_trip(self, attempted_edges: set[Edge]) -> FloatArray:
        """Update the estimates that are fixed during a trip, and return `compute_edge_cost` for each edge."""
        graph = self._graph
        blocked_count = self._occupancy.unexpected_blockage_count
        free_count = self._occupancy.explored_count + _CONFIG.explored_pseudo_count
        self._unobserved_odds = _CONFIG.unobserved_risk_weight * blocked_count / free_count
        if self._occupancy.has_sensor:
            self._unobserved_odds = min(self._unobserved_odds, _CONFIG.max_unscanned_cost / self._detour_cost)
        edges = np.array(sorted(attempted_edges), int).reshape(-1, 2)
        records = self._edge_model.edges[*edges.T]
        multipliers = self._estimate_cost_multipliers(edges, records)
        self._attempt_costs = np.where(graph.is_forbidden, np.inf, graph.cost * multipliers)
        costs = self._attempt_costs / (1 - graph.failure_prior)
        for state, action in edges[(records["blocked_episode_count"] > 0) | (not graph.is_plain_grid)]:
            costs[state, action] = self.compute_edge_cost((state, action))
        return costs

    def compute_edge_cost(self, edge: Edge) -> float:
        """Return the expected cost of attempting the edge until it succeeds, plus its blockage penalty.

        On a plain grid a collision is attributed to the target cell. The edge is penalized only if that does
        not explain repeated collisions, as with a glass wall between two free cells.
        """
        occupancy = self._occupancy
        is_plain_grid = self._graph.is_plain_grid
        record = self._edge_model.edges[edge]
        attempt_count = 1 if is_plain_grid else self._edge_model.estimate_attempt_count(*edge)
        cost = self._attempt_costs[edge] * attempt_count
        if not record.blocked_episode_count:
            return float(cost)
        target = self._graph.get_target_cell_index(edge)
        if self._edge_model.is_blocked(*edge):
            is_due_to_cell = record.blockage_count == 1 or occupancy.is_expected_to_clear(target)
            penalty = BLOCKED_COST * record.blockage_count
        else:
            is_due_to_cell = record.blocked_episode_count == 1 or occupancy.table["is_blocked"][target]
            growth = _CONFIG.odds_growth ** min(record.blocked_episode_count - 1, _CONFIG.max_growth_count)
            decay = 1 + (occupancy.trip - record.last_blocked_episode) / _CONFIG.odds_halving_trip_count
            penalty = _CONFIG.initial_edge_odds * growth / decay * self._contact_cost
        return float(cost if is_plain_grid and is_due_to_cell else cost + penalty)

    def compute_entry_costs(self, cell_indexes: IntArray) -> FloatArray:
        """Return the cost of entering each cell. It is ∞ for mapped obstacles and keep-out zones."""
        occupancy = self._occupancy
        records = occupancy.table.take(cell_indexes)
        is_observed = records["last_seen_trip"] == occupancy.trip
        costs = self._compute_observed_costs(records)
        if not is_observed.all():
            costs = np.where(is_observed, costs, self._compute_expected_costs(records))
        costs = costs + records["contact_odds"] * self._contact_cost + self._inflation_costs[cell_indexes]
        is_known_free = (records["last_seen_trip"] > 0) & ~records["is_blocked"]
        is_free_space = self._graph.is_mapped_free[cell_indexes] | is_known_free
        return np.where(is_free_space & ~occupancy.is_keep_out[cell_indexes], costs, np.inf)

    def _compute_observed_costs(self, records: NDArray[Any]) -> FloatArray:
        """For cells observed on this trip: 0 if free, or the expected wait if the blockage may clear."""
        # The mean duration of a blockage that clears, divided by the fraction of blockages that do.
        cleared_count = np.maximum(records["cleared_count"], MIN_CLEARED_COUNT)
        expected_wait = records["cleared_duration"] * records["blockage_count"] / cleared_count**2
        may_clear = (records["cleared_count"] > 0) & (records["retry_count"] == 0)
        blocked_costs = np.where(may_clear, expected_wait, BLOCKED_COST * (1.0 + records["retry_count"]))
        return np.where(records["is_blocked"], blocked_costs, 0.0)

    def _compute_expected_costs(self, records: NDArray[Any]) -> FloatArray:
        """For the other cells: the expected cost of failed attempts, plus the mean delay on a trip."""
        trip_count = records["blocked_trip_count"] + records["free_trip_count"]
        mean_delay = records["cleared_duration"] / (trip_count + 1)
        # A sensor avoids the collision with an obstacle that it can see, but not the detour.
        is_visible = self._occupancy.has_sensor & ~records["is_contact"]
        failure_costs = np.where(is_visible, self._detour_cost, self._contact_cost)
        costs: FloatArray = self._compute_blocked_odds(records) * failure_costs + mean_delay
        return costs

    def _compute_blocked_odds(self, records: NDArray[Any]) -> FloatArray:
        occupancy = self._occupancy
        growth_count = np.minimum(records["blocked_streak"] - 1, _CONFIG.max_growth_count)
        streak_growth = _CONFIG.odds_growth**growth_count * records["is_blocked"]
        free_trip_count = records["free_trip_count"] + _CONFIG.free_trip_pseudo_count
        odds = np.where(
            records["has_reopened"],
            records["blocked_trip_count"] / free_trip_count + streak_growth / _CONFIG.reopened_streak_divisor,
            _CONFIG.initial_odds
            * streak_growth
            * (_CONFIG.sensor_odds_factor if occupancy.has_sensor else 1),
        )
        age = occupancy.trip - records["last_seen_trip"]
        odds = np.where(
            records["last_seen_trip"] > 0,
            odds / (1 + age / _CONFIG.odds_halving_trip_count),
            self._unobserved_odds + records["extrapolated_odds"],
        )
        is_predicted_free = records["correlated_odds"] < 0
        adjusted_odds: FloatArray = np.where(
            is_predicted_free, odds / occupancy.config.correlation_odds, odds + records["correlated_odds"]
        )
        return adjusted_odds

    def _estimate_cost_multipliers(self, edges: IntArray, records: NDArray[Any]) -> FloatArray | float:
        """Return each edge's measured cost relative to the median, since the robot's units are arbitrary.

        `records` are those of `edges`. In a speed zone, the multiplier is at least that of the zone.
        """
        graph = self._graph
        zone_multipliers: FloatArray | float = 1.0
        if graph.grid and graph.grid.cost_multiplier is not None:
            zone_multipliers = np.append(graph.grid.cost_multiplier, 1.0)[graph.cell_index[graph.successor]]
        measured = tuple(edges[records["cost_count"] > 0].T)
        records = records[records["cost_count"] > 0]
        if len(np.unique(records["mean_cost"])) < 2:
            return zone_multipliers
        ratios = records["mean_cost"] / graph.cost[measured]
        ratios = np.maximum(ratios / (np.median(ratios) or ratios.mean() or 1.0), _CONFIG.min_cost_ratio)
        if graph.is_plain_grid:  # The edges into a cell cross the same floor, so they share an estimate.
            groups = graph.cell_index[graph.successor]
        else:
            groups = np.arange(graph.cost.size).reshape(graph.cost.shape)
        ratio_sums = np.bincount(groups[measured], ratios * records["cost_count"], groups.max() + 1)
        weights = np.bincount(groups[measured], records["cost_count"], groups.max() + 1)
        prior_weight = _CONFIG.cost_prior_weight
        multipliers = ((ratio_sums + prior_weight) / (weights + prior_weight))[groups]
        return np.where(zone_multipliers > 1, np.maximum(zone_multipliers, multipliers), multipliers)

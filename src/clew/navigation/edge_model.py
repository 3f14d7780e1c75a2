"""The edge model: the transitions that a map or rules predict, corrected by experience.

An edge is a state-action pair with one intended target. An attempt reaches the target, leaves the agent in
place, or slips to another action's target. The slip probability is pooled over all edges, so that a slip does
not raise the cost of the edge on which it occurred.

An edge is blocked by a collision or by an improbable streak of failures, and is probed again after a backoff.
An episode is one journey to a goal, which `Pilot` calls a trip.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from numpy.typing import NDArray

from clew.agents.findings import EdgeFinding
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.records import Record, allocate_records, to_record

_MAX_SLIP_PROBABILITY: Final = 0.9  # The planner divides by its complement.


@dataclass(frozen=True)
class EdgeModelConfig:
    # A failure streak with at most this probability blocks an edge that has never succeeded. Lower values
    # waste more attempts on a wall, and abandon fewer unreliable edges.
    unproven_significance_level: float = 2e-3
    # The same, for an edge that has succeeded.
    proven_significance_level: float = 1e-6
    # A shorter streak is never significant, unless the edge has been blocked and its action is reliable.
    min_failure_streak: int = 2
    # An action is reliable if its pooled failure probability is at most this.
    max_reliable_failure_probability: float = 0.02
    # The prior for an action's pooled failure probability. A higher ratio is slower to block the first edges.
    prior_failure_count: float = 1
    prior_attempt_count: float = 4
    # The weight, in attempts, of that pooled probability in the estimate for a single edge.
    pooled_weight: float = 2
    # If a blocked edge succeeds after fewer earlier successes than this, it counts as unreliable, and its
    # failures raise its cost. With more, it counts as having been blocked temporarily.
    min_reliable_success_count: int = 3
    # Episodes until a blocked edge is first probed, and the factor by which each failed probe multiplies
    # that. Lower values notice a reopened edge sooner, and waste more attempts.
    initial_backoff: float = 16
    backoff_growth: float = 2


class EdgeRecord(Record):
    attempt_count: int
    success_count: int
    failure_count: int  # Failures that count as random, because a success followed them.
    failure_streak: int  # Failures since the last success or blockage.
    blocked_failure_count: int  # The other failures since the last success.
    blocked_episode_count: int  # Episodes in which it became blocked, since the last success.
    last_blocked_episode: int
    blockage_count: int  # How often it has been found blocked, from that episode on.
    cost_count: int
    mean_cost: float


class ActionRecord(Record):
    """One action's statistics, pooled over all states."""

    success_count: int  # On edges that were not blocked.
    failure_count: int  # On those edges, before a success.
    cost_count: int
    mean_cost: float


class _EdgeModelCounters(Record):
    slip_count: float
    # The expected number of observable slips, if every action were replaced by a uniformly random one.
    slip_exposure: float
    episode: int


@jit_struct
class EdgeModel(NamedTuple):
    """Arrays have shape (state_count, action_count) unless stated."""

    successor: IntArray  # The state itself if the action has no known effect.
    is_forbidden: BoolArray  # The hard constraints.
    failure_prior: FloatArray  # The prior probability that an attempt fails.
    edges: NDArray[Any]  # Of EdgeRecord.
    action_statistics: NDArray[Any]  # (action_count,) of ActionRecord.
    counters: _EdgeModelCounters
    config: EdgeModelConfig

    @classmethod
    def create(
        cls, successor: IntArray, is_forbidden: BoolArray, failure_prior: FloatArray, config: EdgeModelConfig
    ) -> EdgeModel:
        return cls(
            successor=successor,
            is_forbidden=is_forbidden,
            failure_prior=failure_prior,
            edges=allocate_records(EdgeRecord, successor.size).reshape(successor.shape),
            action_statistics=allocate_records(ActionRecord, successor.shape[1]),
            counters=_EdgeModelCounters.create(),
            config=to_record(config),
        )

    def is_permitted(self, state: int, action: int) -> bool:
        """Whether the edge exists and breaks no hard constraint."""
        return bool(self.successor[state, action] != state and not self.is_forbidden[state, action])

    def get_slip_probability(self) -> float:
        return min(self.counters.slip_count / (self.counters.slip_exposure + 1), _MAX_SLIP_PROBABILITY)

    def get_probe_episode(self, state: int, action: int) -> float:
        """Return the first episode in which the edge is not blocked."""
        edge = self.edges[state, action]
        if edge.blocked_episode_count == 0:
            return 0.0
        backoff = self.config.initial_backoff * self.config.backoff_growth ** (edge.blocked_episode_count - 1)
        return float(edge.last_blocked_episode + backoff)

    def is_blocked(self, state: int, action: int) -> bool:
        return bool(self.counters.episode < self.get_probe_episode(state, action))

    def estimate_attempt_count(self, state: int, action: int) -> float:
        """Return the expected number of attempts until the edge succeeds.

        Failures other than slips move it from the prior only by their excess over one standard deviation.
        """
        edge = self.edges[state, action]
        prior_odds: float = self.failure_prior[state, action] / (1 - self.failure_prior[state, action])
        if edge.success_count == 0:
            return 1 + prior_odds
        expected = edge.success_count * prior_odds
        slip_count = (edge.success_count + edge.failure_count) * self.get_slip_probability()
        observed = edge.failure_count - slip_count
        deviation = math.sqrt(max(edge.failure_count, expected))
        failure_count = min(max(expected, observed - deviation), observed + deviation)
        return float(1 + max(failure_count, 0.0) / edge.success_count)

    def record_cost(self, state: int, action: int, cost: float) -> None:
        edge = self.edges[state, action]
        edge.cost_count += 1
        edge.mean_cost += (cost - edge.mean_cost) / edge.cost_count
        pooled = self.action_statistics[action]
        pooled.cost_count += 1
        pooled.mean_cost += (cost - pooled.mean_cost) / pooled.cost_count

    def record_slip_evidence(self, state: int, action: int, next_state: int) -> bool:
        """Update the slip probability with one step, and return whether that step was a slip."""
        action_count = self.successor.shape[1]
        is_slip = False
        for other in range(action_count):
            target = self.successor[state, other]
            if other != action and target != state and self.edges[state, other].blocked_episode_count == 0:
                self.counters.slip_exposure += 1 / action_count
                is_slip |= target == next_state and target != self.successor[state, action]
        self.counters.slip_count += is_slip
        return is_slip

    def record_success(self, state: int, action: int) -> None:
        edge = self.edges[state, action]
        if edge.blocked_episode_count == 0:
            pooled = self.action_statistics[action]
            pooled.success_count += 1
            pooled.failure_count += edge.failure_streak
            edge.failure_count += edge.failure_streak
        elif 0 < edge.success_count < self.config.min_reliable_success_count:
            edge.failure_count += edge.failure_streak + edge.blocked_failure_count
        edge.attempt_count += 1
        edge.success_count += 1
        edge.failure_streak = 0
        edge.blocked_failure_count = 0
        edge.blocked_episode_count = 0
        edge.blockage_count = 0

    def record_failure(self, state: int, action: int, is_conclusive: bool) -> bool:
        """Return whether the failure shows that the edge is blocked. A collision `is_conclusive`."""
        edge = self.edges[state, action]
        edge.attempt_count += 1
        edge.failure_streak += 1
        if not (is_conclusive or self.is_streak_significant(state, action)):
            return False
        if not self.is_blocked(state, action):
            edge.blocked_episode_count += 1
            edge.last_blocked_episode = self.counters.episode
            edge.blockage_count = 0
        edge.blockage_count += 1
        edge.blocked_failure_count += edge.failure_streak
        edge.failure_streak = 0
        return True

    def is_streak_significant(self, state: int, action: int) -> bool:
        """Whether the edge's current streak of failures is too long to be random."""
        config = self.config
        edge = self.edges[state, action]
        pooled = self.action_statistics[action]
        prior = self.failure_prior[state, action]
        pooled_count = pooled.success_count + pooled.failure_count + config.prior_attempt_count
        pooled_rate = max((pooled.failure_count + config.prior_failure_count) / pooled_count, prior)
        if edge.blocked_episode_count and pooled_rate <= config.max_reliable_failure_probability:
            return True
        edge_count = edge.success_count + edge.failure_count + config.pooled_weight
        edge_rate = (edge.failure_count + config.pooled_weight * pooled_rate) / edge_count
        rate = prior if edge.blocked_episode_count else max(edge_rate, pooled_rate)
        level = config.proven_significance_level if edge.success_count else config.unproven_significance_level
        return bool(edge.failure_streak >= config.min_failure_streak and rate**edge.failure_streak <= level)


def describe_edge(
    model: EdgeModel,
    edge: tuple[int, int],
    expected_failure_rate: float,
    get_state_name: Callable[[int], str],
) -> tuple[EdgeFinding, bool]:
    """Return the edge's statistics, and whether it is blocked or fails significantly more than expected."""
    record = model.edges[edge]
    finding = EdgeFinding(
        state=get_state_name(edge[0]),
        action=edge[1],
        next_state=get_state_name(int(model.successor[edge])),
        success_count=int(record.success_count),
        attempt_count=int(record.attempt_count),
        is_blocked=bool(record.blocked_episode_count),
    )
    expected = finding.attempt_count * expected_failure_rate
    # Four Poisson standard deviations above the mean, plus two failures.
    is_unreliable = finding.attempt_count - finding.success_count > expected + 4 * math.sqrt(expected) + 2
    return finding, finding.is_blocked or is_unreliable

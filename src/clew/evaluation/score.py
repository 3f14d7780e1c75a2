"""The result of evaluating a controller."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Final, NamedTuple

_MIN_TIMEOUT_PROBABILITY: Final = 1e-13  # Anything smaller is rounding error.
_RISK_TOLERANCE: Final = 1e-9  # Relative.
_MIN_DISPLAYED_AS_CERTAIN: Final = 0.9995  # A success rate that would be formatted as 100.0%.


class Totals(NamedTuple):
    """Expectations over one episode."""

    value: float  # The return.
    goal: float  # The probability of reaching the goal.
    failure: float  # The probability of terminating elsewhere.
    no_rule: float  # The probability of reaching a missing rule.
    goal_steps: float  # The episode's length if it reaches the goal, and otherwise 0.


@dataclass(frozen=True, kw_only=True)
class Score:
    """A controller's performance. The field names are attributes and JSON keys of public results.

    Attributes:
        nodes: The number of nodes in the controller.
        rule_count: The leaves of its trees, or the rows of its tables that can fire.
        success: The probability of reaching the goal, or None if the world has no goal.
        mean_steps: The mean length of the successful episodes, or None if there are none.
        value: The expected return.
        exact: Whether it was computed from the model, and not sampled.
        estimated: Whether it was estimated from a log, without running the controller.
        intervals: The 95% confidence intervals by field name, if it is not exact.
        endings: The probabilities of "goal", "failure", "timeout" and "no_rule".
        logged_value: The mean return of the log's own episodes, if it was estimated from a log.
        recommended: Whether that log shows that the controller is at least as good as the logging policy.
        caveats: What that log cannot tell, and what to record, as sentences.
    """

    nodes: int
    rule_count: int = 0
    success: float | None
    mean_steps: float | None
    value: float
    exact: bool = True
    estimated: bool = False
    intervals: dict[str, tuple[float, float]] | None = None
    endings: dict[str, float]
    logged_value: float | None = None
    recommended: bool | None = None
    caveats: list[str] | None = None

    @classmethod
    def from_totals(cls, totals: Totals, node_count: int, has_goal: bool) -> Score:
        """Create an exact score. An episode that never terminates counts as a timeout."""
        goal = _clip_probability(totals.goal)
        failure = _clip_probability(totals.failure)
        no_rule = _clip_probability(totals.no_rule)
        end_probability = sum([goal, failure, no_rule])
        timeout = 1 - end_probability if end_probability < 1 - _MIN_TIMEOUT_PROBABILITY else 0.0
        return Score(
            nodes=node_count,
            success=goal if has_goal else None,
            mean_steps=float(totals.goal_steps / totals.goal) if has_goal and goal else None,
            value=float(totals.value),
            endings={"goal": goal, "failure": failure, "timeout": timeout, "no_rule": no_rule},
        )

    @staticmethod
    def aggregate(scores: Sequence[Score]) -> Score:
        """Combine one controller's `scores` in several worlds into its score in a uniformly random one."""
        success_rates = [score.success or 0.0 for score in scores]
        mean_lengths = [score.mean_steps or 0.0 for score in scores]
        return Score(
            nodes=scores[0].nodes,
            rule_count=max(score.rule_count for score in scores),
            success=None if scores[0].success is None else fmean(success_rates),
            mean_steps=fmean(mean_lengths, weights=success_rates) if any(success_rates) else None,
            value=fmean(score.value for score in scores),
            exact=all(score.exact for score in scores),
            estimated=any(score.estimated for score in scores),
            endings={name: fmean(score.endings[name] for score in scores) for name in scores[0].endings},
        )

    @property
    def risk(self) -> float:
        """The probability of failure or of a missing rule."""
        return self.endings["failure"] + self.endings["no_rule"]

    def is_within_risk(self, max_risk: float | None) -> bool:
        """Test whether `risk` is at most `max_risk`, up to rounding error. None means no constraint."""
        return max_risk is None or self.risk <= max_risk * (1 + _RISK_TOLERANCE)

    def format_summary(self) -> str:
        """Return a short description, such as "31.5 steps, 98.0% success"."""
        if self.success is None:
            return f"value {self.value:.4g}"
        if self.mean_steps is None:
            return "does not reach the goal"
        steps = f"{self.mean_steps:.5g} steps"
        return f"{steps}, {self.success:.1%} success" if self.success < _MIN_DISPLAYED_AS_CERTAIN else steps


def _clip_probability(value: float) -> float:
    return min(max(float(value), 0.0), 1.0)

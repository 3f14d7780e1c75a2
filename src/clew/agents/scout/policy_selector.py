"""Select the best of a few candidate controllers, from model predictions and real returns.

A candidate's value has a Gaussian prior, centered on the model's prediction and as wide as the model's recent
error. Real episodes update it. The incumbent has the highest lower confidence bound, and further episodes go
to it or to the challenger with the highest upper bound. Both bounds are penalized for controller size.
"""

import math
import statistics
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.evaluation.exact import evaluate_exactly
from clew.jit.records import Record
from clew.model_learning.learned_problem import adapt_controller
from clew.planning.pareto import VALUE_TOLERANCE

_MIN_VALUE_TOLERANCE: Final = 1e-9


@dataclass(frozen=True)
class SelectionConfig:
    # The candidates that are kept between rounds. Each is evaluated in every new model.
    max_candidate_count: int = 5
    # A prediction is wrong if it is this many standard errors from the real mean, or more with few episodes.
    # Lower abandons the model sooner, also by chance.
    model_error_z_score: float = 2.5
    # After a round, the model error is the larger of these multiples of its old value and of the round's
    # largest error. Higher values rely more on real episodes.
    model_error_decay: float = 0.4
    model_error_weight: float = 0.5
    # The weight, in episodes, of the other candidates' variance in a candidate's own.
    # Lower trusts a few identical returns more.
    prior_episode_count: int = 4
    # The incumbent is evaluated on at least this many episodes. More catches rare failures, and costs steps.
    min_incumbent_episodes: int = 20
    # The value tolerances that a controller must gain for e times as many nodes.
    size_penalty: float = 0.7
    # Confidence bounds, in standard deviations. Wider bounds evaluate more, and switch incumbents less.
    incumbent_z_score: float = -1
    challenger_z_score: float = 1.5
    # The user's controller is replaced only by one whose real mean is this many standard errors higher.
    replacement_z_score: float = 2


_DEFAULT_CONFIG: Final = SelectionConfig()


class ReturnTotals(Record):
    """Sums over some episodes, as a kernel accumulates them."""

    episode_count: int
    goal_count: int
    return_sum: float
    squared_return_sum: float


@dataclass(eq=False)
class CandidatePolicy:
    rules: RuleTable
    predicted_value: float | None = None
    episode_count: int = 0
    goal_count: int = 0
    return_sum: float = 0.0
    squared_return_sum: float = 0.0
    is_user_supplied: bool = False  # If so, only real episodes can displace it.

    @property
    def mean_return(self) -> float:
        return self.return_sum / max(self.episode_count, 1)

    @property
    def return_variance(self) -> float:
        return max(self.squared_return_sum / max(self.episode_count, 1) - self.mean_return**2, 0.0)

    def add_returns(self, totals: ReturnTotals) -> None:
        self.episode_count += int(totals.episode_count)
        self.goal_count += int(totals.goal_count)
        self.return_sum += float(totals.return_sum)
        self.squared_return_sum += float(totals.squared_return_sum)

    def pad_rules(self, observation_count: int) -> RuleTable:
        """Return `rules` with at least `observation_count` columns.

        The new columns are empty, except in a user's controller, whose last column is its default rule.
        """
        column_count = self.rules.action.shape[1]
        padding = max(observation_count - column_count, 0)
        if self.is_user_supplied:
            return RuleTable.of(*(np.pad(table, ((0, 0), (0, padding)), "edge") for table in self.rules))
        return self.rules.resize(column_count + padding)


class PolicySelector:
    def __init__(self, goal_reward: float, config: SelectionConfig = _DEFAULT_CONFIG) -> None:
        self.incumbent = CandidatePolicy(RuleTable.empty(1, 1))
        self.candidates: list[CandidatePolicy] = []
        self._model_error = 0.0  # The prior's standard deviation, from recent prediction errors.
        self._goal_reward = goal_reward
        self._config = config

    def add_candidate(self, rules: RuleTable) -> CandidatePolicy:
        """Return the candidate with `rules`, adding it if it is new."""
        for candidate in self.candidates:
            if all(map(np.array_equal, candidate.rules, rules, strict=True)):
                return candidate
        self.candidates.append(CandidatePolicy(rules))
        return self.candidates[-1]

    def update_predictions(self, problem: Problem) -> float:
        """Evaluate every candidate in the learned `problem`. Return the incumbent's value, or −∞."""
        for candidate in self.candidates:
            rules = adapt_controller(candidate.pad_rules(len(problem.spaces.allowed)), problem.spaces)
            candidate.predicted_value = evaluate_exactly(rules, problem)[0].value
        return -math.inf if self.incumbent.predicted_value is None else self.incumbent.predicted_value

    def compute_standard_error(self, candidate: CandidatePolicy) -> float:
        """Return the standard error of `candidate.mean_return`, widened if it differs from the prediction."""
        count = candidate.episode_count
        if not count:
            return math.inf
        prior_count = self._config.prior_episode_count
        squared_deviations = (
            count * candidate.return_variance + prior_count * self._estimate_typical_variance()
        )
        predicted_value = candidate.predicted_value
        residual = 0.0 if predicted_value is None else predicted_value - candidate.mean_return
        variance = squared_deviations / (count + prior_count - 1) + residual**2 / (count + 1) ** 2
        return math.sqrt(variance / count)

    def compute_prediction_error(self, candidate: CandidatePolicy) -> float:
        """Return the part of the gap between predicted and real value that sampling does not explain."""
        if candidate.predicted_value is None or not candidate.episode_count:
            return 0.0
        residual = candidate.mean_return - candidate.predicted_value
        z_score = self._config.model_error_z_score * (1 + 2 / candidate.episode_count)
        sampling_margin = z_score * self.compute_standard_error(candidate)
        return math.sqrt(max(residual**2 - sampling_margin**2, 0))

    def estimate_value(self, candidate: CandidatePolicy, z_score: float = 0.0) -> float:
        """Return the posterior mean of the candidate's value, plus `z_score` standard deviations."""
        standard_error = self.compute_standard_error(candidate)
        if candidate.predicted_value is None:
            if not candidate.episode_count:
                return math.copysign(math.inf, z_score)
            return candidate.mean_return + z_score * standard_error
        prior_std = max(self._model_error, self.compute_prediction_error(candidate))
        data_weight = prior_std**2 / (prior_std**2 + standard_error**2) if standard_error else 1.0
        mean = candidate.predicted_value + data_weight * (candidate.mean_return - candidate.predicted_value)
        posterior_std = prior_std * math.sqrt(1 - data_weight)
        return mean + z_score * posterior_std

    def compute_value_tolerance(self) -> float:
        """Return the largest difference in value that is negligible."""
        value = self.estimate_value(self.incumbent)
        if not math.isfinite(value):
            return _MIN_VALUE_TOLERANCE
        return _MIN_VALUE_TOLERANCE + VALUE_TOLERANCE * min(abs(value), abs(value - self._goal_reward))

    def select_next_candidate(self) -> CandidatePolicy | None:
        """Update the incumbent. Return the candidate to evaluate next, or None if no more is needed."""
        self._update_incumbent()
        incumbent = self.incumbent
        tolerance = self.compute_value_tolerance()
        if self._model_error > tolerance:
            for candidate in self.candidates:
                if not candidate.episode_count:
                    return candidate
        if not self.candidates:
            return None
        challenger = max(self.candidates, key=self._compute_upper_bound)
        if challenger is not incumbent:
            return challenger if challenger.episode_count <= incumbent.episode_count else incumbent
        has_enough_episodes = incumbent.episode_count >= self._config.min_incumbent_episodes
        return (
            None if has_enough_episodes and self.compute_standard_error(incumbent) <= tolerance else incumbent
        )

    def finish_round(self, evaluated: list[CandidatePolicy]) -> None:
        """Update the model error from the `evaluated` candidates, and drop the worst candidates."""
        config = self._config
        max_error = max(map(self.compute_prediction_error, evaluated), default=0.0)
        self._model_error = max(
            config.model_error_decay * self._model_error, config.model_error_weight * max_error
        )
        self._update_incumbent()

        def rank_candidate(candidate: CandidatePolicy) -> tuple[bool, float]:
            is_protected = candidate is self.incumbent or candidate.is_user_supplied
            return not is_protected, -self._compute_lower_bound(candidate)

        self.candidates.sort(key=rank_candidate)
        del self.candidates[config.max_candidate_count :]

    def _update_incumbent(self) -> None:
        best = max(
            self.candidates,
            key=lambda candidate: (self._compute_lower_bound(candidate), candidate is self.incumbent),
            default=self.incumbent,
        )
        baseline = next((candidate for candidate in self.candidates if candidate.is_user_supplied), best)
        standard_error = math.hypot(self.compute_standard_error(best), self.compute_standard_error(baseline))
        improvement = best.mean_return - baseline.mean_return
        self.incumbent = (
            best if improvement >= self._config.replacement_z_score * standard_error else baseline
        )

    def _compute_lower_bound(self, candidate: CandidatePolicy) -> float:
        return self.estimate_value(candidate, self._config.incumbent_z_score) - self._compute_penalty(
            candidate
        )

    def _compute_upper_bound(self, candidate: CandidatePolicy) -> float:
        return self.estimate_value(candidate, self._config.challenger_z_score) - self._compute_penalty(
            candidate
        )

    def _compute_penalty(self, candidate: CandidatePolicy) -> float:
        return (
            self._config.size_penalty * self.compute_value_tolerance() * math.log(candidate.rules.node_count)
        )

    def _estimate_typical_variance(self) -> float:
        sample_variances = [
            candidate.return_variance * candidate.episode_count / (candidate.episode_count - 1)
            for candidate in self.candidates
            if candidate.episode_count > 1
        ]
        return max(self.incumbent.return_variance, statistics.median(sample_variances or [0.0]))

"""Estimate a controller's score from a log, with an interval that allows for the error of the model.

The estimate is the exact score in the best model, refitted to the held-out rows. The interval is built up:

1. It spans the scores in every plausible model, and in the refinements that the best one's check calls for.
2. In each, outcomes that the log is too sparse to rule out are once as bad as its worst episode, and once as
   good as its best.
3. A bootstrap of the held-out episodes adds the sampling error.
4. If the model is rejected by its check, is contradicted by importance sampling, finds that the logging
   policy saw a hidden state, or does not cover the controller's actions, the interval also spans the
   bounds that need no model.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np

from clew.array_types import BoolArray
from clew.core.objective import DEFAULT_STEP_LIMIT
from clew.core.rule_table import RuleTable
from clew.evaluation import log_caveats
from clew.evaluation.action_support import compute_unsupported_counts
from clew.evaluation.importance_sampling import ModelFreeBounds, compute_model_free_bounds
from clew.evaluation.induced_chain import RANDOM_ACTION
from clew.evaluation.model_ensemble import METRICS, EnsembleScorer, ModelEnsemble
from clew.evaluation.score import Score
from clew.model_learning.latent.behavior import predict_outcomes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class IntervalConfig:
    # The model is not trusted if the controller takes an untried action with a higher probability than this.
    max_untried_probability: float = 0.1
    # Nor is a dense model, if an episode has more unseen outcomes than this, counted by observation.
    max_unsupported_count: float = 1.2
    unseen_scale: float = 2.0
    # Nor if a higher fraction of the controller's steps end sequences that the log hardly has.
    max_extrapolated_fraction: float = 0.3
    # A cause gets a caveat if it accounts for this fraction of the interval's width.
    min_reported_fraction: float = 0.2
    # A difference below this fraction of the range of the logged returns is ignored.
    tolerance: float = 1e-3


_CONFIG: Final = IntervalConfig()


def estimate_score(ensemble: ModelEnsemble, table: RuleTable) -> tuple[Score, BoolArray]:
    """Return the score of `table`, and its reachable rules, of shape (node_count, observation_count)."""
    estimation = _Estimation(ensemble, table)
    model_free = estimation.model_free_bounds
    score = replace(
        estimation.scorer.estimate,
        exact=False,
        estimated=True,
        intervals=estimation.intervals | {"model_free_value": (model_free.low, model_free.high)},
        logged_value=ensemble.returns.mean,
        recommended=estimation.is_recommended,
        caveats=estimation.list_caveats(),
    )
    return score, estimation.scorer.reachable_rules


def estimate_random_score(ensemble: ModelEnsemble) -> Score | None:
    """Return the score of uniformly random actions, or None if the log cannot tell."""
    if ensemble.is_rejected and not ensemble.split.selection.are_actions_random:
        return None
    observation_count = len(ensemble.split.dataset.spaces.allowed)
    scorer = EnsembleScorer(ensemble, RuleTable.reactive(np.full(observation_count, RANDOM_ACTION)))
    return None if _takes_untried_actions(scorer, ensemble) else scorer.estimate


def _takes_untried_actions(scorer: EnsembleScorer, ensemble: ModelEnsemble) -> bool:
    return scorer.compute_untried_probability(ensemble.plausible[0]) > _CONFIG.max_untried_probability


class _Estimation:
    def __init__(self, ensemble: ModelEnsemble, table: RuleTable) -> None:
        self._ensemble = ensemble
        self._table = table
        self._dataset = dataset = ensemble.split.dataset
        self._returns = returns = ensemble.returns
        self.scorer = scorer = EnsembleScorer(ensemble, table)
        self._value = scorer.estimate.value
        self._tolerance = _CONFIG.tolerance * (max(returns.best, 0) - min(returns.worst, 0))
        self._logged_value = max(returns.mean, returns.completed_mean)
        self._plausible_scores = [scorer.score_in(model) for model in ensemble.plausible]
        self._refined_scores = [scorer.score_in(model, is_refined=True) for model in ensemble.refined]
        self._horizon = dataset.objective.horizon
        self._long_horizon_score = scorer.estimate
        if not dataset.has_known_horizon and self._horizon < DEFAULT_STEP_LIMIT:
            self._horizon = DEFAULT_STEP_LIMIT
            self._long_horizon_score = scorer.score_with_step_limit(self._horizon)

        self._unsupported_action = self._find_unsupported_action()
        self._is_untried = self._unsupported_action is not None or _takes_untried_actions(scorer, ensemble)
        # What a confounded dense model says about an action that was not taken rests on a guess of the state.
        best_model = ensemble.plausible[0].model
        self._is_confounded = best_model.is_confounded and not best_model.is_sparse
        is_supported = not (self._is_untried or self._is_confounded or ensemble.is_rejected)
        self._margins = scorer.compute_sampling_margins() if is_supported else dict.fromkeys(METRICS, 0.0)
        low, high, _ = self.model_free_bounds
        slack = self._margins["value"] + self._tolerance
        self._is_contradicted = not low - slack <= self._value <= high + slack
        self._is_trusted = is_supported and not self._is_contradicted
        logger.info(
            "The sampling error is %.3g. With no model: %s", self._margins["value"], self.model_free_bounds
        )

    def _find_unsupported_action(self) -> int | None:
        """A dense model may lack the very state in which the logging policy avoided an action."""
        ensemble = self._ensemble
        if ensemble.plausible[0].model.is_sparse:
            return None
        steps = ensemble.split.held_out_steps
        counts = compute_unsupported_counts(self._table, self._dataset.episodes, steps, _CONFIG.unseen_scale)
        models = [model for model in ensemble.plausible if not model.model.is_sparse]
        fractions = list(map(self.scorer.compute_extrapolated_fractions, models))
        logger.info(
            "Unseen outcomes in an episode: %.2g. Extrapolated steps: %s",
            counts.sum(),
            np.sum(fractions, axis=1).round(2),
        )
        if counts.sum() > _CONFIG.max_unsupported_count:
            return int(counts.argmax())
        worst_fractions = max(fractions, key=lambda by_action: by_action.sum())
        return (
            int(worst_fractions.argmax())
            if worst_fractions.sum() > _CONFIG.max_extrapolated_fraction
            else None
        )

    @cached_property
    def model_free_bounds(self) -> ModelFreeBounds:
        episodes = self._dataset.episodes
        split = self._ensemble.split
        probabilities = self._dataset.action_probability
        if probabilities is None:
            is_step = ~episodes.is_start
            groups = np.roll(split.steps.behavior_group, 1)[is_step]
            probabilities = np.ones(len(is_step))
            probabilities[is_step] = predict_outcomes(episodes.action[is_step], [groups], is_step[is_step])[
                -1
            ]
        start_rows = np.flatnonzero(episodes.is_start & split.is_held_out)
        rng = self._ensemble.create_rng()
        return compute_model_free_bounds(self._table, episodes, start_rows, probabilities, self._returns, rng)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        scores = [score for item in self._plausible_scores + self._refined_scores for score in item]
        scores.append(self._long_horizon_score)
        compute_range = (
            self._returns.compute_untried_range if self._is_untried else self._returns.compute_return_range
        )
        min_value, max_value = compute_range(0, self._horizon)
        ranges = {
            "value": (min(min_value, self._value), max(max_value, self._value)),
            "success": (0.0, 1.0),
            "mean_steps": (1.0, float(self._horizon)),
        }
        intervals = {}
        for metric, (minimum, maximum) in ranges.items():
            if getattr(self.scorer.estimate, metric) is None:
                continue
            values = [value for score in scores if (value := getattr(score, metric)) is not None]
            if not self._is_trusted:
                # Fitted probabilities of actions rest on the same assumptions as the model that failed.
                has_bounds = metric == "value" and self._dataset.action_probability is not None
                values += self.model_free_bounds[:2] if has_bounds else (minimum, maximum)
            elif metric == "value" and self._ensemble.in_sample:
                values.append(max(self.scorer.estimate_in(self._ensemble.in_sample).value, self._value))
            margin = self._margins[metric]
            intervals[metric] = (max(min(values) - margin, minimum), min(max(values) + margin, maximum))
        return intervals

    @cached_property
    def is_recommended(self) -> bool:
        """The logged value has a sampling error too, which adds to the controller's in quadrature."""
        margin = self._margins["value"]
        logged_margin = math.hypot(margin, self._returns.margin) - margin
        return bool(self.intervals["value"][0] >= self._logged_value + logged_margin)

    def list_caveats(self) -> list[str]:
        low, high = self.intervals["value"]
        min_effect = max(_CONFIG.min_reported_fraction * (high - low), self._tolerance)
        caveats = []
        is_sparse = self._value - self._plausible_scores[0].pessimistic.value > min_effect
        if self._is_untried or (is_sparse and not self.is_recommended):
            action = (
                self.scorer.find_rarest_action()
                if self._unsupported_action is None
                else self._unsupported_action
            )
            caveats.append(log_caveats.describe_rare_action(self._dataset.spaces.actions[action]))
        has_refined_effect = any(
            abs(item.estimate.value - self._value) > min_effect for item in self._refined_scores
        )
        if self._ensemble.is_rejected or has_refined_effect:
            caveats.append(log_caveats.describe_violation(self._ensemble.violations[0].description))
        if self._is_contradicted:
            caveats.append(log_caveats.describe_contradiction(*self.model_free_bounds[:2]))
        caveats += self._describe_confounding(min_effect)
        if abs(self._long_horizon_score.value - self._value) > min_effect:
            step_limit = self._dataset.objective.horizon
            caveats.append(
                log_caveats.describe_unknown_step_limit(step_limit, self._long_horizon_score.value)
            )
        if self._is_trusted and not self.is_recommended and high > self._logged_value + self._tolerance:
            caveats.append(
                log_caveats.describe_short_log(int((~self._ensemble.split.held_out_steps.is_first).sum()))
            )
        return caveats + log_caveats.list_observation_caveats(self._dataset)

    def _describe_confounding(self, min_effect: float) -> list[str]:
        selection = self._ensemble.split.selection
        if selection.are_actions_random:
            return []
        if self._is_confounded:
            return [log_caveats.CONFOUNDED]
        for model, scores in zip(selection.plausible, self._plausible_scores, strict=True):
            if model.is_confounded and abs(scores.estimate.value - self._value) > min_effect:
                return [log_caveats.describe_possible_confounding(scores.estimate.value)]
        return [log_caveats.UNCONFOUNDED_ASSUMPTION]

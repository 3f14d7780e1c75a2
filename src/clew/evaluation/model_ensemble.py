"""Score one controller in each model that a log leaves plausible, refitted to the held-out rows."""

import itertools
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending
from clew.evaluation.action_support import compute_extrapolated_fractions
from clew.evaluation.held_out_model import Fit, FitScorer, HeldOutModel, ReducedController
from clew.evaluation.log_split import LogSplit
from clew.evaluation.logged_returns import LoggedReturns
from clew.evaluation.score import Score
from clew.model_learning.latent.markov_check import Violation, find_violations
from clew.model_learning.latent.model import LatentModel
from clew.model_learning.latent.problem import UnseenOutcome, compute_unseen_probability

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnsembleConfig:
    """Higher values give more coverage, and wider or slower intervals."""

    # The bootstrap replicates, and Student's t quantile for them and for the fewest blocks.
    replicate_count: int = 24
    critical_value: float = 2.2
    # See `compute_unseen_probability`.
    unseen_scale: float = 2.0
    # The contexts by which a dense model is refined if it fails its check, and the most states.
    refinement_count: int = 2
    max_refined_state_count: int = 100


_CONFIG: Final = EnsembleConfig()
METRICS: Final = ("value", "success", "mean_steps")
_MAX_COMPARED_ACTION_COUNT: Final = 8


class ModelEnsemble:
    """The models, none of which depends on a controller."""

    def __init__(self, split: LogSplit) -> None:
        self.split = split
        self.returns = LoggedReturns.from_episodes(split.dataset.episodes, split.dataset.objective)
        self.plausible = list(map(self.refit, split.selection.plausible))

    def create_rng(self) -> np.random.Generator:
        """A score must not depend on what was scored before."""
        return np.random.default_rng([self.split.seed, 1])

    def refit(self, model: LatentModel) -> HeldOutModel:
        return HeldOutModel(model, self.split.training_steps, self.split.held_out_steps, self.create_rng())

    @cached_property
    def in_sample(self) -> HeldOutModel | None:
        """The best model on its own training rows, if it is dense. It may only raise an interval's upper end.

        EM on fewer rows leaves more probability on transitions that cannot happen, which lowers an estimate.
        """
        model = self.split.selection.plausible[0]
        steps = self.split.training_steps
        return None if model.is_sparse else HeldOutModel(model, steps, steps, self.create_rng())

    @cached_property
    def violations(self) -> list[Violation]:
        """Those of the best model. The check reads all rows, for its power: it can only widen an interval."""
        rng = self.create_rng()
        steps = self.split.steps
        return find_violations(self.split.selection.plausible[0].cover_steps(steps, rng), steps, rng)

    @property
    def is_rejected(self) -> bool:
        """A sparse model claims to know where an action leads, so one wrong merge can trap a controller."""
        return self.plausible[0].model.is_sparse and bool(self.violations)

    @cached_property
    def refined(self) -> list[HeldOutModel]:
        """A dense model only approximates, so what matters is how much the context that it misses changes."""
        best = self.plausible[0].model
        state_keys = [violation.state_keys[~self.split.is_held_out] for violation in self.violations]
        state_keys = [keys for keys in state_keys if len(np.unique(keys)) <= _CONFIG.max_refined_state_count]
        return [
            self.refit(LatentModel.from_states(self.split.training_steps, keys, False, best.is_confounded))
            for keys in state_keys[: 0 if best.is_sparse else _CONFIG.refinement_count]
        ]


class ModelScores(NamedTuple):
    """The scores in one model. In the last two, unseen outcomes are the worst and the best episode."""

    estimate: Score
    pessimistic: Score
    optimistic: Score


class EnsembleScorer:
    """Scores the controller `table`. Unless a method takes a model, it uses the best."""

    def __init__(self, ensemble: ModelEnsemble, table: RuleTable) -> None:
        self._ensemble = ensemble
        dataset = ensemble.split.dataset
        episodes = dataset.episodes
        min_reward = float(episodes.reward[~episodes.is_start].min())
        self._controller = ReducedController.from_table(table, episodes.observation)
        self._scorer = FitScorer(
            self._controller,
            dataset.spaces,
            ensemble.split.model_objective,
            min_step_reward=min(min_reward, 0) if episodes.is_terminal.any() else min_reward,
        )
        self._worst_reward = min(ensemble.returns.worst, 0.0)
        self._best = ensemble.plausible[0]
        self._best_fit = self._best.estimate_fit(self._controller)
        self.estimate, reachable_rules = self._scorer.score(
            self._best_fit, self._get_default_outcome(self._best)
        )
        self.reachable_rules = reachable_rules[:, self._controller.observation_class]

    def _get_default_outcome(self, model: HeldOutModel) -> UnseenOutcome:
        return UnseenOutcome(model.is_untried.astype(float), self._worst_reward)

    def estimate_in(self, model: HeldOutModel) -> Score:
        return self._scorer.score(model.estimate_fit(self._controller), self._get_default_outcome(model))[0]

    def score_in(self, model: HeldOutModel, is_refined: bool = False) -> ModelScores:
        """A refinement's counts are thin by construction, so only its untried actions are doubted."""
        fit = model.estimate_fit(self._controller)
        estimate, _ = self._scorer.score(fit, self._get_default_outcome(model))
        unseen = _compute_unseen(model, 0 if is_refined else _CONFIG.unseen_scale)
        pessimistic, _ = self._scorer.score(fit, UnseenOutcome(unseen, self._worst_reward))
        best_reward = max(self._ensemble.returns.best, estimate.value, 0.0)
        optimistic, _ = self._scorer.score(fit, UnseenOutcome(unseen, best_reward, Ending.GOAL))
        logger.info(
            "With %s, the value is %.5g, from %.5g to %.5g",
            model.model.describe(),
            estimate.value,
            pessimistic.value,
            optimistic.value,
        )
        # An unseen outcome says nothing about the time that the goal takes.
        return ModelScores(estimate, pessimistic, replace(optimistic, mean_steps=None))

    def score_with_step_limit(self, step_limit: int) -> Score:
        scorer = self._scorer._replace(objective=replace(self._scorer.objective, step_limit=step_limit))
        return scorer.score(self._best_fit, self._get_default_outcome(self._best))[0]

    def compute_sampling_margins(self) -> dict[str, float]:
        """Return the half-width of a 95% interval for each of METRICS."""
        fits = self._best.iter_replicates(self._controller, self._ensemble.create_rng())
        unseen = self._get_default_outcome(self._best)
        scores = [
            self._scorer.score(fit, unseen)[0] for fit in itertools.islice(fits, _CONFIG.replicate_count)
        ]
        return {
            metric: _CONFIG.critical_value
            * float(np.std([getattr(score, metric) or 0 for score in scores], ddof=1))
            for metric in METRICS
        }

    def compute_untried_probability(self, model: HeldOutModel) -> float:
        """Return the probability that an episode has an action that the log never took in that state."""
        return self._compute_probability(model.estimate_fit(self._controller), model.is_untried)

    def compute_extrapolated_fractions(self, model: HeldOutModel) -> FloatArray:
        problem = self._scorer.build_problem(
            model.estimate_fit(self._controller), self._get_default_outcome(model)
        )
        return compute_extrapolated_fractions(
            self._controller.table, problem, model.log_action_totals, self._ensemble.create_rng()
        )

    def find_rarest_action(self) -> int:
        """Return which of the controller's commonest actions is likeliest to have an unseen outcome."""
        unseen = _compute_unseen(self._best, _CONFIG.unseen_scale)
        actions = self._controller.table.action
        common_actions = np.argsort(-np.bincount(actions[actions >= 0], minlength=1))[
            :_MAX_COMPARED_ACTION_COUNT
        ]
        all_actions = np.arange(len(unseen))[:, None]
        return int(
            max(
                common_actions,
                key=lambda action: self._compute_probability(
                    self._best_fit, unseen * (all_actions == action)
                ),
            )
        )

    def _compute_probability(self, fit: Fit, unseen: FloatArray | BoolArray) -> float:
        with_goal, _ = self._scorer.score(fit, UnseenOutcome(unseen.astype(float), 0, Ending.GOAL))
        without_goal, _ = self._scorer.score(fit, UnseenOutcome(unseen.astype(float), 0))
        return with_goal.endings["goal"] - without_goal.endings["goal"]


def _compute_unseen(model: HeldOutModel, scale: float) -> FloatArray:
    return np.maximum(model.is_untried, compute_unseen_probability(model.action_totals, scale))

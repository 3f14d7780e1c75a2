"""The backend for a log, in which a model is fitted offline and scores are estimated on held-out episodes."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Final, NoReturn

import numpy as np

from clew.agents.base import Learner, ModelLearner
from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.dataset import OfflineDataset
from clew.core.rule_table import RuleTable, validate_rule_table
from clew.core.spaces import Spaces
from clew.errors import InputError
from clew.evaluation.log_caveats import UNKNOWN_SPLIT
from clew.evaluation.log_split import LogSplit
from clew.evaluation.model_ensemble import ModelEnsemble
from clew.evaluation.off_policy import estimate_random_score, estimate_score
from clew.evaluation.score import Score
from clew.jit.timer import start_timer
from clew.registry import get_learner_name
from clew.training.backends.base import (
    Backend,
    Baseline,
    LearnerChoice,
    ScoredTable,
    ScoringCallback,
    ignore_progress,
)
from clew.training.request import PlayedPhase, TrainingOutput, TrainingRequest

_ADVICE: Final = "Try a longer log, or one with more varied actions."


class DatasetBackend(Backend[OfflineDataset]):
    default_learner = LearnerChoice("scout", "a model has to be learned from the log")
    is_steppable = False

    @cached_property
    def _split(self) -> LogSplit:
        """Fitting and scoring must share it."""
        return LogSplit(self.dynamics, self.seed)

    @cached_property
    def _ensemble(self) -> ModelEnsemble:
        return ModelEnsemble(self._split)

    def validate_learner(self, learner: Learner, request: TrainingRequest) -> None:
        _require_model_learner(learner)

    def train(self, learner: Learner, request: TrainingRequest) -> TrainingOutput:
        spaces = self.dynamics.spaces
        options = request.to_solve_options(spaces)
        if request.has_experience_limit:
            raise InputError("--episodes and --budget do not apply to a log, in which no step is taken.")
        model_learner = _require_model_learner(learner)
        split = self._split
        with start_timer() as timer:
            solved = model_learner.fit(split, options)
        return TrainingOutput(
            table=validate_rule_table(solved.table, spaces),
            trees=solved.trees,
            spaces=spaces,
            phases=[PlayedPhase(self.task, episode_count=0)],
            seconds=timer.seconds,
            is_stopped=solved.stopped,
            side_information=(),
            advice=_ADVICE,
            get_extras=solved.extras.copy,
        )

    def evaluate_table(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        score, reachable_rules = estimate_score(self._ensemble, table)
        return ScoredTable(score, table, reachable_rules)

    def evaluate_controller(self, controller: Controller, progress_callback: ScoringCallback) -> Score:
        """Use the split that made `controller`, so that it is not scored on the episodes that it has seen."""
        if controller.split_seed is not None:
            self.seed = controller.split_seed
        score = super().evaluate_controller(controller, progress_callback)
        is_from_this_log = (
            controller.world_sha256 is not None and controller.world_sha256 == self.dynamics.sha256
        )
        if controller.split_seed is None and is_from_this_log:
            return replace(score, recommended=False, caveats=[UNKNOWN_SPLIT, *(score.caveats or ())])
        return score

    def find_reachable_rules(self, table: RuleTable, spaces: Spaces) -> BoolArray:
        """Pruning by the held-out rows would let them shape the controller."""
        return np.ones(table.action.shape, bool)

    def prune_and_evaluate(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        score, _, reachable_rules = self.evaluate_table(table, spaces)
        return ScoredTable(score, table.select_rules(reachable_rules), reachable_rules)

    def compute_random_baseline(self) -> Baseline:
        score = estimate_random_score(self._ensemble)
        return Baseline(math.nan, None) if score is None else Baseline(score.value, score.success)

    def create_environment(self, seed: int) -> NoReturn:
        raise InputError("This needs a world that can be stepped, but this is only a log.")


def _require_model_learner(learner: Learner) -> ModelLearner:
    if not isinstance(learner, ModelLearner):
        raise InputError(
            f"{get_learner_name(learner)} learns by acting, and a log cannot be acted in. Use scout."
        )
    return learner

"""Run grid SLAM on a growing sequence. The map is kept only while it predicts best."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from clew.array_types import BoolArray
from clew.model_learning.estimator import EstimatorContext, FitRequest, IncrementalEstimator
from clew.model_learning.forward_filter import UNSMOOTHED_FILTER
from clew.model_learning.grid_slam import GridSlam
from clew.model_learning.hmm import Hmm
from clew.model_learning.motion_model import MAX_OBSERVATION_COUNT, fit_motion_model
from clew.model_learning.sequence import SymbolSequence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlamScheduleConfig:
    # The map is rebuilt when the total row count has grown by this factor. Lower repairs a wrong map sooner.
    rebuild_growth_factor: float = 1.9
    # No more maps are built after one that scores this many nats for each row below the best estimator, on
    # more than this many rows. Lower values save time, and may abandon a world that is a grid.
    max_score_deficit: float = 0.08
    min_rejection_row_count: int = 8000


_DEFAULT_CONFIG: Final = SlamScheduleConfig()


class GridSlamEstimator(IncrementalEstimator):
    """It needs `context.allowed`, and never has a model without it."""

    filter_config = UNSMOOTHED_FILTER  # A cell has too few counts to give up probability to jumps.

    def __init__(
        self, initial_hmm: Hmm, context: EstimatorContext, config: SlamScheduleConfig = _DEFAULT_CONFIG
    ) -> None:
        super().__init__(initial_hmm, context)
        self._config = config
        self._slam: GridSlam | None = None
        self._score = -math.inf
        self._next_rebuild_row_count = 0.0

    @property
    def score(self) -> float:
        return self._score

    def can_model(self, new_rows: SymbolSequence) -> bool:
        return new_rows.observation_count <= MAX_OBSERVATION_COUNT

    def fit(self, request: FitRequest) -> Iterator[None]:
        if request.total_row_count >= self._next_rebuild_row_count:
            self._next_rebuild_row_count = self._config.rebuild_growth_factor * request.total_row_count
            self._rebuild_map(request)
        if self._slam and self._score > request.score_to_beat > -math.inf:
            self._slam.fit_memory_bits(request.sequence, self._context.rng)
            self.hmm = self._slam.build_hmm(request.sequence)
        else:
            self._slam = None
            self._score = -math.inf
        yield from ()  # It cannot pause, but the budget can cancel it.

    def _rebuild_map(self, request: FitRequest) -> None:
        """Replace the map, unless the sequence has no motion model or the budget cancels the work."""
        context = self._context
        sequence = request.sequence
        motion_model = None if context.allowed is None else fit_motion_model(sequence, context.allowed)
        if motion_model is None:
            return
        slam = GridSlam(motion_model, sequence.row_count, context.kernel_rng)
        observation_log_likelihood = slam.build_map(sequence, context.budget)
        score = observation_log_likelihood + slam.build_hmm(sequence).compute_reward_log_likelihood()
        context.budget.charge(slam.cost)
        logger.debug("Grid SLAM scores %.3f nats a row, against %.3f", score, request.score_to_beat)
        self._slam = slam
        self._score = score
        is_far_worse = score < request.score_to_beat - self._config.max_score_deficit
        if is_far_worse and sequence.row_count > self._config.min_rejection_row_count:
            self._next_rebuild_row_count = math.inf

    def update(self, sequence: SymbolSequence) -> None:
        if self._slam and self.hmm.sequence.row_count < sequence.row_count:
            self.hmm = self._slam.build_hmm(sequence)

    def select_rows(self, sequence: SymbolSequence, keep_mask: BoolArray) -> None:
        if self._slam:
            self._slam.select_rows(keep_mask)
            self.hmm = self._slam.build_hmm(sequence)

"""Run split-merge search on a growing sequence, within a compute budget and with restarts."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.compute_budget import BudgetExhaustedError
from clew.array_types import BoolArray
from clew.model_learning.estimator import EstimatorContext, FitRequest, IncrementalEstimator
from clew.model_learning.forward_filter import SMOOTHED_FILTER
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence
from clew.model_learning.split_merge import SplitMergeSearch
from clew.model_learning.stochastic_em import sample_state_sequence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchScheduleConfig:
    # The fraction of its budget that the search gets while another estimator is selected.
    # Higher lets it overtake that estimator sooner, and wastes more time if it cannot.
    unselected_budget_fraction: float = 0.25
    # A move in progress is aborted at the larger of these multiples of the total budget and of the remaining
    # budget. Higher values lose fewer moves, and overrun further.
    total_overrun_factor: float = 1.25
    remaining_overrun_factor: float = 2
    # The search restarts if the reward symbols have more total entropy than this, in nats, since it may be at
    # a local optimum. Lower restarts more often on rewards that really are random.
    restart_reward_entropy: float = 30


_DEFAULT_CONFIG: Final = SearchScheduleConfig()


class SplitMergeEstimator(IncrementalEstimator):
    filter_config = SMOOTHED_FILTER

    def __init__(
        self, initial_hmm: Hmm, context: EstimatorContext, config: SearchScheduleConfig = _DEFAULT_CONFIG
    ) -> None:
        super().__init__(initial_hmm, context)
        self._config = config
        self._search = SplitMergeSearch(initial_hmm, context.rng, context.budget)

    @property
    def score(self) -> float:
        return self._search.best.score / self._search.best.hmm.sequence.row_count

    def fit(self, request: FitRequest) -> Iterator[None]:
        config = self._config
        budget = self._context.budget
        remaining_cost = request.target_cost - budget.spent
        budget.limit = max(
            config.total_overrun_factor * request.target_cost,
            budget.spent + config.remaining_overrun_factor * remaining_cost,
        )
        budget_fraction = 1 if request.is_selected else config.unselected_budget_fraction
        target_cost = budget.spent + remaining_cost * budget_fraction

        self.update(request.sequence)
        yield from self._run_search(self._search, self.hmm, target_cost)
        reward_entropy = -self.hmm.compute_reward_log_likelihood() * request.sequence.row_count
        if reward_entropy > config.restart_reward_entropy:
            logger.debug(
                "The rewards have %.0f nats of entropy; restarting within the budget", reward_entropy
            )
            for _ in range(request.restart_count):
                memoryless_hmm = Hmm.from_observations(request.sequence)
                search = SplitMergeSearch(memoryless_hmm, self._context.rng, budget)
                yield from self._run_search(search, memoryless_hmm, target_cost)
        budget.limit = math.inf

    def _run_search(self, search: SplitMergeSearch, initial_hmm: Hmm, target_cost: float) -> Iterator[None]:
        """Adopt `search` and its best model unless that scores lower, even if the caller stops early."""
        budget = self._context.budget
        if budget.spent >= target_cost:
            return
        try:
            with suppress(BudgetExhaustedError):
                search.resume(initial_hmm)
                while budget.spent < target_cost and not search.has_converged:
                    yield
                    search.step()
        finally:
            if search.best.score >= self._search.best.score:
                self._search = search
                self.hmm = search.best.hmm

    def update(self, sequence: SymbolSequence) -> None:
        known_row_count = self.hmm.sequence.row_count
        if known_row_count < sequence.row_count:
            new_rows = sequence.select_rows(slice(known_row_count, None))
            new_states = sample_state_sequence(self.hmm, new_rows, self._context.kernel_rng).state_sequence
            self.hmm = Hmm.from_state_sequence(sequence, np.append(self.hmm.state_sequence, new_states))

    def select_rows(self, sequence: SymbolSequence, keep_mask: BoolArray) -> None:
        self.hmm = Hmm.from_state_sequence(sequence, self.hmm.state_sequence[keep_mask])

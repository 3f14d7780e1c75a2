"""Model selection: fit each registered `IncrementalEstimator`, and use the one with the highest score."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.compute_budget import BudgetExhaustedError, ComputeBudget
from clew.array_types import BoolArray
from clew.jit.random import Rng
from clew.model_learning.estimator import EstimatorContext, FitRequest, load_estimator_classes
from clew.model_learning.forward_filter import FilterConfig
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitBudgetConfig:
    # The total budget for n steps is reference_cost * (n / reference_step_count) ** exponent.
    # A larger budget finds more hidden states. An exponent below 1 makes long runs cheaper for each step.
    reference_cost: float = 12e9
    reference_step_count: int = 300_000
    exponent: float = 0.5


_DEFAULT_CONFIG: Final = FitBudgetConfig()


def compute_fit_budget(step_count: float, config: FitBudgetConfig = _DEFAULT_CONFIG) -> float:
    """Return the total cost to spend on fitting `step_count` steps, in `ComputeBudget` units."""
    return float(config.reference_cost * (step_count / config.reference_step_count) ** config.exponent)


class ModelSelector:
    """Holds the best model of a sequence that may grow. The first estimator is the default."""

    def __init__(self, initial_hmm: Hmm, allowed: BoolArray | None, rng: np.random.Generator) -> None:
        """Start every estimator from `initial_hmm`.

        Args:
            allowed: `Spaces.allowed`, or None to exclude the estimators that need it.
        """
        self.budget = ComputeBudget()
        context = EstimatorContext(allowed, rng, Rng.create(state=rng.integers(2**63)), self.budget)
        self._estimators = [create(initial_hmm, context) for create in load_estimator_classes()]
        self._selected = self._estimators[0]
        self._total_row_count = initial_hmm.sequence.row_count

    @property
    def hmm(self) -> Hmm:
        return self._selected.hmm

    @property
    def filter_config(self) -> FilterConfig:
        """The smoothing with which to filter in `hmm`."""
        return self._selected.filter_config

    def extend(self, new_rows: SymbolSequence) -> None:
        """Append whole episodes to the sequence. The selected estimator assigns their states."""
        sequence = self.hmm.sequence.concatenate(new_rows)
        self._total_row_count += new_rows.row_count
        self._estimators = [estimator for estimator in self._estimators if estimator.can_model(new_rows)]
        if self._selected not in self._estimators:
            self._selected = self._estimators[0]
        self._selected.update(sequence)

    def select_rows(self, sequence: SymbolSequence, keep_mask: BoolArray) -> None:
        """Keep only the rows in `keep_mask`, with their states. `sequence` is their new encoding."""
        old_sequence = self.hmm.sequence
        for estimator in self._estimators:
            estimator.update(old_sequence)
            estimator.select_rows(sequence, keep_mask)

    def fit(
        self, target_cost: float, is_cancelled: Callable[[], bool] = lambda: False, restart_count: int = 2
    ) -> Iterator[None]:
        """Fit the estimators and select the best. This generator yields often, and may be closed early.

        Args:
            target_cost: The value of `budget.spent` at which to stop searching. It includes earlier calls.
            is_cancelled: Polled often. If it returns True, each estimator keeps its best model so far.
            restart_count: How often a search that seems to be at a local optimum may start again.
        """
        self.budget.is_cancelled = is_cancelled
        sequence = self.hmm.sequence
        best = None
        with suppress(BudgetExhaustedError):
            for estimator in self._estimators:
                request = FitRequest(
                    sequence=sequence,
                    total_row_count=self._total_row_count,
                    target_cost=target_cost,
                    restart_count=restart_count,
                    is_selected=estimator is self._selected,
                    score_to_beat=-math.inf if best is None else best.score,
                )
                yield from estimator.fit(request)
                if best is None or estimator.score > best.score:
                    best = estimator
            self._selected = best or self._selected
        logger.info(
            "%s fitted %d hidden states to %d rows",
            type(self._selected).__name__,
            self.hmm.state_count - 1,
            sequence.row_count,
        )

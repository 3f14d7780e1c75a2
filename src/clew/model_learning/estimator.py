"""The two kinds of estimator that `registry.ESTIMATORS` can list.

An estimator function yields models directly from a sequence. They compete as initial models for split-merge
search. An `IncrementalEstimator` keeps and improves its own model as the sequence grows. These compete in
`ModelSelector`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import BoolArray
from clew.jit.random import Rng
from clew.model_learning.forward_filter import FilterConfig
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence
from clew.registry import load_estimators

type EstimatorFunction = Callable[[SymbolSequence], Iterator[Hmm]]


@dataclass(frozen=True)
class EstimatorContext:
    """What the estimators of one `ModelSelector` share."""

    allowed: BoolArray | None  # (observation_count, action_count): `Spaces.allowed`, if it is known.
    rng: np.random.Generator
    kernel_rng: Rng
    budget: ComputeBudget


@dataclass(frozen=True)
class FitRequest:
    sequence: SymbolSequence
    total_row_count: int  # All rows so far, including those that were dropped from `sequence`.
    target_cost: float  # The value of `budget.spent` at which to stop searching.
    restart_count: int  # How often a search that seems to be at a local optimum may start again.
    is_selected: bool  # Whether this estimator supplies the current model.
    score_to_beat: float  # The best score of the estimators that were fitted before this one, or −∞.


class IncrementalEstimator(ABC):
    filter_config: ClassVar[FilterConfig]  # For filtering with its model.

    def __init__(self, initial_hmm: Hmm, context: EstimatorContext) -> None:
        self.hmm = initial_hmm
        self._context = context

    @property
    @abstractmethod
    def score(self) -> float:
        """The last fit's log-likelihood for each row in nats, corrected for overfitting. −∞ with no fit."""

    def can_model(self, new_rows: SymbolSequence) -> bool:
        """Return False to be excluded from model selection from these rows on."""
        return True

    @abstractmethod
    def fit(self, request: FitRequest) -> Iterator[None]:
        """Improve `hmm` and `score`, yielding wherever the caller may pause or stop."""

    @abstractmethod
    def update(self, sequence: SymbolSequence) -> None:
        """Extend `hmm` to `sequence`, which begins with the rows of `hmm.sequence`, without searching."""

    @abstractmethod
    def select_rows(self, sequence: SymbolSequence, keep_mask: BoolArray) -> None:
        """Keep only the rows of `hmm.sequence` in `keep_mask`. `sequence` is a new encoding of those rows."""


def load_estimator_functions() -> list[EstimatorFunction]:
    return [estimator for estimator in load_estimators() if not isinstance(estimator, type)]


def load_estimator_classes() -> list[type[IncrementalEstimator]]:
    return [estimator for estimator in load_estimators() if isinstance(estimator, type)]

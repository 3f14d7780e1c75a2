"""Score a controller exactly, in a model whose probabilities and rewards come from held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.lazy import LazySequence
from clew.core.objective import Objective
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.holdout_split import assign_blocks
from clew.evaluation.score import Score
from clew.model_learning.latent.growth import run_em
from clew.model_learning.latent.model import PRIOR_WEIGHT, LatentModel, Posterior
from clew.model_learning.latent.problem import (
    MIN_TRIED_COUNT,
    ObservationWeights,
    UnseenOutcome,
    build_problem,
)
from clew.model_learning.latent.steps import Steps


@dataclass(frozen=True)
class BootstrapConfig:
    # A replicate repeats EM for up to this many iterations, and up to this many rows in all.
    # More reflects more of the uncertainty in the hidden states, and is slower.
    max_iteration_count: int = 20
    max_sparse_iteration_count: int = 3
    max_row_count: int = 600_000
    # The pseudo-counts of a state's observations after any action, among those after one action.
    pooled_weight: float = 1


_CONFIG: Final = BootstrapConfig()
_MIN_PROBABILITY: Final = 1e-6  # Of a state in a row.


class ReducedController(NamedTuple):
    """A controller over *classes*: the sets of a log's observations for which every node has one rule."""

    table: RuleTable
    observation_class: IntArray
    row_class: IntArray  # For each row of the log.

    @classmethod
    def from_table(cls, table: RuleTable, row_observations: IntArray) -> ReducedController:
        columns = np.vstack(table)
        _, firsts, classes = np.unique(columns, axis=1, return_index=True, return_inverse=True)
        reduced = RuleTable.of(table.action[:, firsts], table.target[:, firsts])
        return cls(reduced, classes, classes[row_observations])


class Fit(NamedTuple):
    """A model, with how often its states emit each class of a `ReducedController`."""

    model: LatentModel
    observations: ObservationWeights


class _Emissions(NamedTuple):
    """The expected count with which each source, as in `ObservationWeights`, emits each row of the log."""

    row: IntArray
    source: IntArray
    counts: FloatArray


class HeldOutModel:
    """The training rows supply the states, and the starting point of EM."""

    def __init__(
        self, model: LatentModel, training: Steps, held_out: Steps, rng: np.random.Generator
    ) -> None:
        self._training = training
        self._training_model = model
        self._steps = held_out
        self._prior = model.cover_steps(held_out, rng)
        self.model = run_em(self._prior, held_out, prior=self._prior).model

        action_count = model.vocabulary.action_count
        # These have shape (action_count, state_count).
        self.action_totals = self.model.action_totals[:action_count]
        self.log_action_totals = self.action_totals + model.action_totals[:action_count]
        self.is_untried = self.log_action_totals < MIN_TRIED_COUNT

    def estimate_fit(self, controller: ReducedController) -> Fit:
        return self._build_fit(self.model, self._held_out_emissions, controller)

    def iter_replicates(self, controller: ReducedController, rng: np.random.Generator) -> Iterator[Fit]:
        """Yield replicates of a Bayesian bootstrap (Rubin, 1981), without end."""
        steps = self._steps
        blocks = assign_blocks(steps.is_first)
        max_count = (
            _CONFIG.max_sparse_iteration_count if self.model.is_sparse else _CONFIG.max_iteration_count
        )
        iteration_count = min(max(_CONFIG.max_row_count // len(steps), 2), max_count)
        while True:
            weights = rng.exponential(size=blocks.max() + 1)[blocks]
            model = self.model
            for _ in range(iteration_count):
                model, posterior = model.run_em_step(steps, weights, self._prior)
            yield self._build_fit(model, self._list_emissions(posterior, steps, weights), controller)

    @cached_property
    def _held_out_emissions(self) -> _Emissions:
        _, posterior = self.model.run_em_step(self._steps, prior=self._prior)
        return self._list_emissions(posterior, self._steps, np.ones(len(self._steps)))

    @cached_property
    def _prior_emissions(self) -> _Emissions:
        """Those of the training rows, for the states that the held-out rows never enter."""
        steps = self._training
        _, posterior = self._training_model.run_em_step(steps)
        emissions = self._list_emissions(posterior, steps, np.full(len(steps), PRIOR_WEIGHT))
        is_rare = (
            sum_by_index(self.model.edge_parts.next_state, self.model.edges.counts, self.model.state_count)
            < 1
        )
        keep_mask = is_rare[emissions.source % self.model.state_count]
        return _Emissions._make(column[keep_mask] for column in emissions)

    def _list_emissions(self, posterior: Posterior, steps: Steps, weights: FloatArray) -> _Emissions:
        rows, sources = posterior.list_elements()
        probabilities = posterior.lattice.forward * posterior.lattice.backward
        keep_mask = (probabilities > _MIN_PROBABILITY) & steps.has_record[rows]
        rows = rows[keep_mask]
        sources = sources[keep_mask]
        if self.model.emissions.depends_on_action:
            sources += steps.action[rows] * self.model.state_count
        return _Emissions(steps.row[rows], sources, probabilities[keep_mask] * weights[rows])

    def _build_fit(self, model: LatentModel, emissions: _Emissions, controller: ReducedController) -> Fit:
        rows, sources, counts = _Emissions._make(
            map(np.concatenate, zip(emissions, self._prior_emissions, strict=True))
        )
        groups = count_unique(sources * controller.table.action.shape[1] + controller.row_class[rows])
        return Fit(model, self._build_weights(groups.keys, sum_by_index(groups.inverse, counts), controller))

    def _build_weights(
        self, keys: IntArray, counts: FloatArray, controller: ReducedController
    ) -> ObservationWeights:
        class_count = controller.table.action.shape[1]
        if not self.model.emissions.depends_on_action:
            sources, classes = np.divmod(keys[counts > 0], class_count)
            return ObservationWeights(sources, classes, counts[counts > 0], is_by_action=False)
        shape = (self.model.vocabulary.input_count, self.model.state_count, class_count)
        weights = sum_by_index(keys, counts, int(np.prod(shape))).reshape(shape)
        pooled = weights.sum(axis=0)
        pooled /= pooled.sum(axis=1, keepdims=True) + 1e-300
        return ObservationWeights.from_array(
            weights + _CONFIG.pooled_weight * pooled / (1 + weights.sum(axis=2, keepdims=True))
        )


class FitScorer(NamedTuple):
    controller: ReducedController
    spaces: Spaces  # The log's.
    objective: Objective
    min_step_reward: float

    def score(self, fit: Fit, unseen: UnseenOutcome) -> tuple[Score, BoolArray]:
        """Return the score, and the reachable rules with shape (node_count, class_count)."""
        return evaluate_exactly(self.controller.table, self.build_problem(fit, unseen))

    def build_problem(self, fit: Fit, unseen: UnseenOutcome) -> Problem:
        class_count = self.controller.table.action.shape[1]
        allowed = np.ones((class_count, len(self.spaces.actions)), bool)
        spaces = Spaces(self.spaces.actions, LazySequence(class_count, str), allowed, self.spaces.has_goal)
        return build_problem(
            fit.model, fit.observations, spaces, self.objective, unseen, self.min_step_reward
        )

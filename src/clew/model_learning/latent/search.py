"""Propose models for the training rows of a log, and compare them on validation rows.

There are two families. *Sparse* models come from the estimators that assign a state to each row, and suit
many states behind exact observations. *Dense* models come from EM with restarts, and suit a few states behind
noisy ones. If the logged actions are not simply random, each family is also fitted as confounded.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import sum_by_index
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.episodes import Episodes
from clew.model_learning.hmm import Hmm
from clew.model_learning.latent.behavior import predict_outcomes
from clew.model_learning.latent.covariates import Covariates
from clew.model_learning.latent.growth import grow_dense_models, run_em
from clew.model_learning.latent.history import partition_by_history
from clew.model_learning.latent.model import LatentModel, Posterior
from clew.model_learning.latent.steps import Steps
from clew.model_learning.model_selection import ModelSelector, compute_fit_budget
from clew.model_learning.sequence import SymbolSequence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchConfig:
    # The sparse search has the budget of this many times its rows, since there are no later rounds, and may
    # restart this often. Higher values find more hidden states, and are slower.
    sparse_budget_factor: int = 2
    sparse_restart_count: int = 3
    # The state counts of dense models, in which time is quadratic. Fewer are tried beside a sparse model.
    dense_state_counts: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16)
    max_expanded_state_count: int = 32
    max_dense_states_beside_sparse: int = 8
    # The dense search reads this many rows. Its results are then refitted on all.
    max_dense_row_count: int = 30_000
    refit_iteration_count: int = 40
    # The iterations after the covariates have become part of the state. More overfit.
    expanded_iteration_count: int = 5
    # A model replaces a simpler one if it predicts better by this many standard errors.
    min_gain_errors: float = 1.0
    # A model is plausible unless it predicts worse than the best by this many standard errors, plus this many
    # nats a row if it is confounded. Higher values widen intervals.
    plausible_errors: float = 2.0
    plausible_loss_per_row: float = 0.003
    # The actions are not simply random if they can be predicted with a gain of this many nats.
    min_action_gain: float = 12


_CONFIG: Final = SearchConfig()
_BLOCK_COUNT: Final = 32  # Of validation rows, for standard errors.


class Candidate(NamedTuple):
    model: LatentModel
    scores: FloatArray  # For each block of validation rows: the log-likelihood of its outcomes and actions.


class Selection(NamedTuple):
    plausible: list[LatentModel]  # The best model, and then up to three of each family.
    are_actions_random: bool


class ModelSearch:
    """It can be stopped at any time, since it starts with a model that has no hidden state."""

    def __init__(
        self, episodes: Episodes, steps: Steps, is_validation: BoolArray, rng: np.random.Generator
    ) -> None:
        """`steps` encodes `episodes`. With no row in `is_validation`, models are compared on all rows."""
        self._episodes = episodes
        self._steps = steps
        self._is_fitted = ~is_validation
        self._is_validation = is_validation if is_validation.any() else ~is_validation
        self._fitted_steps = steps.select_rows(self._is_fitted)
        self._rng = rng
        self._history_groups = partition_by_history(steps, self._is_fitted)
        self._covariates = Covariates.from_steps(steps)
        self._conditioned_steps = self._covariates.condition_steps(steps)
        self._is_discrete = not steps.vocabulary.has_merged_bins
        self._candidates: list[Candidate] = []
        state_keys = np.where(self._fitted_steps.has_record & self._is_discrete, self._fitted_steps.record, 0)
        self._add_candidate(self._count_model(state_keys, self._fitted_steps.has_record, is_confounded=False))

    def run(self, is_cancelled: Callable[[], bool]) -> Iterator[float]:
        """Add candidates, yielding the fraction that is done."""
        for stage, is_confounded in enumerate((False, True)):
            if is_confounded and self._are_actions_random():
                return
            if self._is_discrete:
                yield from (
                    stage / 2 + fraction / 4 for fraction in self._search_sparse(is_confounded, is_cancelled)
                )
            if not is_cancelled():
                yield from (
                    (stage + 0.5 + fraction / 2) / 2
                    for fraction in self._search_dense(is_confounded, is_cancelled)
                )

    def _are_actions_random(self) -> bool:
        """Test whether neither the observation, the estimated state nor the last step predicts the action."""
        steps = self._steps
        rows = steps.next_action >= 0
        best_model = self._select_best(self._candidates).model
        last_steps = steps.action * len(steps.vocabulary.symbol_endings) + steps.symbol
        for context in (
            steps.behavior_group,
            self._history_groups,
            _find_likeliest_states(best_model.filter(self._get_steps(best_model))),
            last_steps,
        ):
            before, after = predict_outcomes(
                steps.next_action[rows], [context[rows]], np.ones(rows.sum(), bool)
            )
            if np.log(after / before).sum() > _CONFIG.min_action_gain:
                return False
        return True

    def select_models(self) -> Selection:
        """Refit the selected models on all rows."""
        best = self._select_best(self._candidates)
        slack = _CONFIG.plausible_loss_per_row * self._is_validation.sum()
        selected = [best]
        for _, group in itertools.groupby(
            self._candidates, lambda item: (item.model.is_sparse, item.model.is_confounded)
        ):
            # Larger models may have a state that the data barely supports. The next one is as plausible as
            # the family's best, since it is never less true, even if it overfits. A confounded model
            # would spend a spare state on the action, which costs it nothing and explains nothing.
            family = list(group)
            family_best = best if any(item is best for item in family) else self._select_best(family)
            index = next(index for index, item in enumerate(family) if item is family_best)
            for candidate in family[index : index + (1 if family_best.model.is_confounded else 3)]:
                loss, error = _compare(
                    best, family_best if candidate is family[min(index + 1, len(family) - 1)] else candidate
                )
                if (
                    candidate is not best
                    and loss <= _CONFIG.plausible_errors * error + slack * candidate.model.is_confounded
                ):
                    selected.append(candidate)
        return Selection(
            plausible=[self._refit(candidate.model) for candidate in selected],
            are_actions_random=self._are_actions_random(),
        )

    def _refit(self, model: LatentModel) -> LatentModel:
        steps = self._get_steps(model)
        iteration_count = None if model.is_sparse else _CONFIG.refit_iteration_count
        model = run_em(model.cover_steps(steps, self._rng), steps, iteration_count).model
        if model.vocabulary.covariate_count == 1:
            return model
        expanded = self._covariates.expand_model(model, self._steps, self._rng)
        if model.is_confounded:
            expanded = self._add_behavior_groups(expanded)
        return run_em(expanded, self._steps, _CONFIG.expanded_iteration_count).model

    def _get_steps(self, model: LatentModel) -> Steps:
        return self._steps if model.vocabulary.covariate_count == 1 else self._conditioned_steps

    def _add_behavior_groups(self, model: LatentModel) -> LatentModel:
        """Let the logging policy of a confounded model also react to the observation itself."""
        assert model.behavior_counts is not None
        group_count = int(self._steps.behavior_group.max()) + 1
        return replace(
            model, behavior_counts=np.repeat(model.behavior_counts / group_count, group_count, axis=0)
        )

    @staticmethod
    def _select_best(candidates: list[Candidate]) -> Candidate:
        """A candidate replaces an earlier one only for a clear gain, unless it is simpler."""
        best = candidates[0]
        for candidate in candidates[1:]:
            gain, error = _compare(candidate, best)
            is_smaller = (
                candidate.model.state_count < best.model.state_count and not candidate.model.is_confounded
            )
            if gain > (0 if is_smaller else _CONFIG.min_gain_errors * error + 1):
                best = candidate
        return best

    def _add_candidate(self, model: LatentModel) -> None:
        steps = self._get_steps(model)
        posterior = model.filter(steps)
        scores = posterior.log_likelihoods
        if not model.is_confounded:
            rows = steps.next_action >= 0
            states = _find_likeliest_states(posterior)[rows]
            predictions = (
                predict_outcomes(steps.next_action[rows], [groups[rows], states], self._is_fitted[rows])[-1]
                for groups in (steps.behavior_group, self._history_groups)
            )
            scores[rows] += max(map(np.log, predictions), key=lambda logs: logs[self._is_fitted[rows]].sum())
        scores = scores[self._is_validation]
        blocks = np.arange(len(scores)) * _BLOCK_COUNT // len(scores)
        self._candidates.append(Candidate(model, sum_by_index(blocks, scores, _BLOCK_COUNT)))
        logger.info("A model with %s scores %.4f nats a validation row", model.describe(), scores.mean())

    def _count_model(self, state_keys: IntArray, is_assigned: BoolArray, is_confounded: bool) -> LatentModel:
        """Count a model from a key for each fitted row. Where `is_assigned` is false, infer the state."""
        steps = self._fitted_steps
        keep_mask = is_assigned | steps.is_terminal
        model = LatentModel.from_states(
            steps.select_rows(keep_mask), state_keys[keep_mask], self._is_discrete, is_confounded
        )
        return model if keep_mask.all() else run_em(model.cover_steps(steps, self._rng), steps).model

    def _search_sparse(self, is_confounded: bool, is_cancelled: Callable[[], bool]) -> Iterator[float]:
        steps = self._fitted_steps
        vocabulary = steps.vocabulary
        is_assigned = steps.has_record | steps.is_terminal
        if steps.is_first[is_assigned].all():
            return
        row_mask = self._is_fitted.copy()
        row_mask[self._is_fitted] = is_assigned
        sequence = SymbolSequence.from_episodes(self._episodes.select_rows(row_mask))
        sequence = sequence._replace(observation=(steps.record * steps.has_record)[is_assigned])
        allowed = np.ones((vocabulary.record_count, vocabulary.action_count), bool)
        if is_confounded:
            sequence = sequence.move_actions_to_symbols()
        selector = ModelSelector(
            Hmm.from_observations(sequence), None if is_confounded else allowed, self._rng
        )
        total_cost = compute_fit_budget(_CONFIG.sparse_budget_factor * sequence.row_count)
        try:
            for target_cost in (total_cost / 2, total_cost):  # The second call retries the moves that failed.
                for _ in selector.fit(target_cost, is_cancelled, _CONFIG.sparse_restart_count):
                    yield min(selector.budget.spent / total_cost, 1)
        finally:
            state_keys = np.zeros(len(steps), np.int64)
            state_keys[is_assigned] = selector.hmm.state_sequence
            self._add_candidate(self._count_model(state_keys, is_assigned, is_confounded))

    def _search_dense(self, is_confounded: bool, is_cancelled: Callable[[], bool]) -> Iterator[float]:
        """Add models with ever more states, until two in a row predict no better, or one if confounded."""
        steps = self._conditioned_steps.select_rows(self._is_fitted)
        steps = steps.select_rows(np.arange(len(steps)) < _CONFIG.max_dense_row_count)
        max_state_count = _CONFIG.max_dense_states_beside_sparse if self._is_discrete else np.inf
        if self._is_fitted.all():  # With nothing to validate on, more states would always seem better.
            max_state_count = 0 if self._is_discrete else 2
        state_counts = [
            count
            for count in _CONFIG.dense_state_counts
            if count <= max_state_count
            and 1 < count * self._covariates.value_count <= _CONFIG.max_expanded_state_count
        ]
        first_index = len(self._candidates)
        for index, model in enumerate(
            grow_dense_models(steps, state_counts, is_confounded, self._rng, is_cancelled)
        ):
            self._add_candidate(
                run_em(self._add_behavior_groups(model), steps).model if is_confounded else model
            )
            family = self._candidates[first_index:]
            if any(
                self._select_best(family) is candidate for candidate in family[: -1 if is_confounded else -2]
            ):
                return
            yield (index + 1) / len(state_counts)


def _compare(candidate: Candidate, other: Candidate) -> tuple[float, float]:
    """Return how many nats better `candidate` predicts than `other`, and the standard error of that."""
    differences = candidate.scores - other.scores
    return float(differences.sum()), float(differences.std(ddof=1) * np.sqrt(len(differences)))


def _find_likeliest_states(posterior: Posterior) -> IntArray:
    """Return each row's most probable state, given the rows up to it."""
    lattice = posterior.lattice
    rows, states = posterior.list_elements()
    is_max = lattice.forward == np.maximum.reduceat(lattice.forward, lattice.indptr[:-1])[rows]
    likeliest = np.zeros(len(lattice.action), np.int64)
    likeliest[rows[is_max]] = states[is_max]
    return likeliest

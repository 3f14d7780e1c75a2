"""Split-merge local search over the structure of an `Hmm`.

A move splits or prunes states, and is followed by stochastic EM and Bayesian state merging. The result is
kept if it has a higher penalized likelihood. Moves are sampled by weights that rise with success.

States begin as clones of observations, as in a clone-structured HMM (George and others, 2021). Merging may
then join states with different observations, which gives a noisy sensor its emission probabilities.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.jit.random import Rng
from clew.model_learning import cost_model
from clew.model_learning.complexity_penalty import ComplexityPenalty
from clew.model_learning.estimator import load_estimator_functions
from clew.model_learning.forward_filter import compute_transition_probabilities
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.memory_bit_splitting import find_splitting_bit
from clew.model_learning.state_merging import merge_states
from clew.model_learning.state_splitting import find_best_splits
from clew.model_learning.stochastic_em import ScoredHmm, StochasticEm, select_best_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitMergeConfig:
    # A move's weight halves when it is tried. The search has converged when all weights are below this.
    # Lower retries failed moves more often.
    min_move_weight: float = 0.2
    # A move succeeds if it gains min_gain + min_relative_gain * |score| nats. Less is sampling noise.
    min_gain: float = 2.0
    min_relative_gain: float = 1e-4
    # A success resets its move's weight to 1 and adds this to the others. Higher prolongs the search.
    success_weight_bonus: float = 0.15
    # `resume` raises each weight to at least this, or to the second value if the search had converged.
    # Higher values retry more moves on new data.
    resume_weight: float = 0.5
    converged_resume_weight: float = 0.3

    # More EM iterations cross longer plateaus, and leave time for fewer moves.
    # The (min, max) iterations after resuming or merging, and after pruning:
    short_em_iterations: tuple[int, int] = (1, 3)
    prune_em_iterations: tuple[int, int] = (2, 6)
    # The minimum after a split, a noisy split and a random split, and the most iterations beyond that:
    split_em_iterations: int = 2
    noisy_split_em_iterations: int = 3
    random_split_em_iterations: int = 10
    max_extra_em_iterations: int = 10
    # EM is cheap on fewer rows than this, so the minimum is scaled by a random factor up to the second value.
    cheap_em_row_count: int = 100_000
    max_em_iteration_factor: int = 8
    # A merging pass may cost merge_base_cost + merge_cost_per_row * row_count. Higher tries more pairs.
    merge_base_cost: float = 3e6
    merge_cost_per_row: float = 90

    # The rows of history that splits use. Longer finds older causes, and is slower.
    short_history_length: int = 2
    long_history_length: int = 6
    # The fraction of rows that a noisy split puts on the wrong side, so that EM starts with every transition.
    # Higher blurs the split.
    split_noise: float = 0.1
    # A repeated split has at most this many passes, each gaining this fraction of what the first did.
    # More passes carry information further, and add more states for merging to remove.
    max_split_passes: int = 8
    min_pass_gain_fraction: float = 0.7
    # The probability of undoing merges of different observations before fitting a memory bit.
    # That exposes observations which were merged as noise, but enlarges the model.
    unmerge_probability: float = 0.5
    # A random split needs this total entropy in nats, and a priority above a quantile drawn from this range.
    # Lower values split more states at once.
    min_random_split_entropy: float = 20.0
    random_split_quantiles: tuple[float, float] = (0.3, 0.9)
    # Pruning removes a fraction of the redundant states that is drawn from this range. Higher loses more.
    prune_fractions: tuple[float, float] = (0.02, 0.6)


_DEFAULT_CONFIG: Final = SplitMergeConfig()


class SplitMergeSearch:
    """Call `resume`, then `step` until `has_converged`. Both may raise BudgetExhaustedError.

    It can be resumed on a longer sequence, and keeps the moves' weights.
    """

    def __init__(
        self,
        hmm: Hmm,
        rng: np.random.Generator,
        budget: ComputeBudget,
        config: SplitMergeConfig = _DEFAULT_CONFIG,
    ) -> None:
        self.best = ScoredHmm(hmm, -np.inf)
        self._rng = rng
        self._budget = budget
        self._config = config
        self._em = StochasticEm(
            ComplexityPenalty(hmm.sequence), Rng.create(state=rng.integers(2**63)), budget
        )
        self._moves: list[Callable[[Hmm], ScoredHmm | None]] = [
            self._split_with_noise,
            self._split_on_memory_bit,
            self._split_repeatedly,
            self._prune_aliased_states,
            self._split_randomly,
        ]
        self._move_weights = np.ones(len(self._moves))

    @property
    def has_converged(self) -> bool:
        return bool(self._move_weights.max() < self._config.min_move_weight)

    def resume(self, hmm: Hmm) -> None:
        """Continue from `hmm`, or from a registered estimator function's model if that scores higher."""
        config = self._config
        min_weight = config.converged_resume_weight if self.has_converged else config.resume_weight
        self._move_weights = np.maximum(self._move_weights, min_weight)
        self._em = StochasticEm(ComplexityPenalty(hmm.sequence), self._em.rng, self._budget)
        self.best = ScoredHmm(hmm, -np.inf)  # This remains if the budget runs out during EM.
        self.best = self._em.run(hmm, *config.short_em_iterations)
        for generate_models in load_estimator_functions():
            for candidate in generate_models(hmm.sequence):
                self._score_initial_model(candidate)

    def step(self) -> None:
        """Apply one random move to `best`, and keep the result if it scores higher."""
        config = self._config
        move_index = self._rng.choice(len(self._moves), p=self._move_weights / self._move_weights.sum())
        self._move_weights[move_index] /= 2
        move = self._moves[move_index]
        result = move(self.best.hmm)
        if result is None or result.score <= self.best.score:
            return
        gain = result.score - self.best.score
        logger.debug("%s gained %.1f nats, with %d states", move.__name__, gain, result.hmm.state_count)
        if gain > config.min_gain + config.min_relative_gain * abs(self.best.score):
            self._move_weights = np.minimum(self._move_weights + config.success_weight_bonus, 1.0)
            self._move_weights[move_index] = 1.0
        self.best = result

    def _score_initial_model(self, hmm: Hmm) -> None:
        """Replace `best` if `hmm` scores higher. Filter only if its own state sequence scores higher."""
        self._budget.charge(cost_model.estimate_counting_cost(hmm))
        path_log_likelihood = hmm.transitions.counts @ np.log(compute_transition_probabilities(hmm))
        if path_log_likelihood - self._em.penalty.compute(hmm) > self.best.score:
            score, _ = self._em.step(hmm)
            self.best = select_best_model(self.best, ScoredHmm(hmm, score))

    def _refine(self, hmm: Hmm, min_em_iterations: int) -> ScoredHmm:
        """Run EM, merge states, and run EM again. Return the better of the two fits."""
        config = self._config
        row_count = hmm.sequence.row_count
        max_factor = np.clip(config.cheap_em_row_count / row_count, 1, config.max_em_iteration_factor)
        min_em_iterations = round(min_em_iterations * max_factor ** self._rng.random())
        fit = self._em.run(hmm, min_em_iterations, min_em_iterations + config.max_extra_em_iterations)

        max_pass_cost = config.merge_base_cost + config.merge_cost_per_row * row_count
        merged_hmm, trial_cost = merge_states(fit.hmm, self._rng, max_pass_cost)
        self._budget.charge(cost_model.estimate_merging_cost(hmm, trial_cost))
        if merged_hmm is fit.hmm:
            return fit
        return select_best_model(fit, self._em.run(merged_hmm, *config.short_em_iterations))

    def _split_states(self, hmm: Hmm, history_length: int, noise: float = 0.0) -> tuple[Hmm, float]:
        """Apply each state's best split. Return the model and the total gain in nats, which may be 0."""
        gains, sides = find_best_splits(hmm, history_length)
        self._budget.charge(cost_model.estimate_splitting_cost(hmm, history_length))
        if not gains.any():
            return hmm, 0.0
        sides = sides ^ (self._rng.random(len(sides)) < noise)
        return hmm.split_by_bit(sides & (gains > 0)[hmm.state_sequence]), float(gains.sum())

    def _split_with_noise(self, hmm: Hmm) -> ScoredHmm | None:
        config = self._config
        split_hmm, gain = self._split_states(hmm, config.short_history_length, config.split_noise)
        return self._refine(split_hmm, config.noisy_split_em_iterations) if gain else None

    def _split_repeatedly(self, hmm: Hmm) -> ScoredHmm | None:
        """A split on an older feature raises the score only once the intermediate states are split too."""
        config = self._config
        split_hmm, first_gain = self._split_states(hmm, config.long_history_length)
        if not first_gain:
            return None
        for _ in range(self._rng.integers(1, config.max_split_passes)):
            next_hmm, gain = self._split_states(split_hmm, config.long_history_length)
            if gain < config.min_pass_gain_fraction * first_gain:
                break
            split_hmm = next_hmm
        return self._refine(split_hmm, config.split_em_iterations)

    def _split_on_memory_bit(self, hmm: Hmm) -> ScoredHmm | None:
        sequence = hmm.sequence
        if hmm.has_noisy_emissions and self._rng.random() < self._config.unmerge_probability:
            state_keys = hmm.state_sequence * sequence.observation_count + sequence.observation
            hmm = Hmm.from_state_sequence(sequence, state_keys)
        bits = find_splitting_bit(hmm, self._rng)
        self._budget.charge(cost_model.estimate_memory_bit_cost(hmm))
        if bits is None:
            return None
        return self._refine(hmm.split_by_bit(bits), self._config.split_em_iterations)

    def _split_randomly(self, hmm: Hmm) -> ScoredHmm | None:
        """Split states with high entropy at random, and let EM find any difference between the copies."""
        config = self._config
        rng = self._rng
        transitions = hmm.transitions
        surprisals = np.log(hmm.action_totals[transitions.state_action] / transitions.counts)
        source_states = transitions.state_action // hmm.sequence.action_count
        entropies = np.bincount(source_states, transitions.counts * surprisals, hmm.state_count)
        priorities = entropies * rng.exponential(size=hmm.state_count)
        priorities[BOUNDARY_STATE] = 0.0
        min_priority = np.quantile(priorities, rng.uniform(*config.random_split_quantiles))
        is_split = (priorities >= min_priority) & (entropies > config.min_random_split_entropy)
        if not is_split[1:].any():
            return None

        # A row's side depends on its incoming and outgoing transitions, which breaks the copies' symmetry.
        incoming_bias, outgoing_bias = rng.normal(size=(2, hmm.transition_count))[:, hmm.transition_sequence]
        sides = incoming_bias + np.roll(outgoing_bias, -1) + rng.logistic(size=len(incoming_bias)) > 0
        split_hmm = hmm.split_by_bit(sides & is_split[hmm.state_sequence])
        return self._refine(split_hmm, config.random_split_em_iterations)

    def _prune_aliased_states(self, hmm: Hmm) -> ScoredHmm | None:
        """Remove rarely visited aliased states, then try to split again.

        A state that represented uncertainty between other states becomes a stochastic transition to them.
        """
        config = self._config
        priorities = np.log(hmm.visit_counts + 1) + self._rng.normal(size=hmm.state_count)
        order = np.lexsort((priorities, hmm.modal_observation))
        # A state is redundant if a state with a higher priority has the same modal observation.
        is_redundant = np.diff(hmm.modal_observation[order]) == 0
        is_redundant &= (order[:-1] != BOUNDARY_STATE) & (order[1:] != BOUNDARY_STATE)
        redundant_states = order[:-1][is_redundant]
        if not len(redundant_states):
            return None

        prune_count = 1 + int(len(redundant_states) * self._rng.uniform(*config.prune_fractions))
        keep_mask = np.ones(hmm.state_count, bool)
        keep_mask[redundant_states[np.argsort(priorities[redundant_states])[:prune_count]]] = False
        _, pruned_hmm = self._em.step(hmm, keep_mask)
        fit = self._em.run(pruned_hmm, *config.prune_em_iterations)
        split_hmm, gain = self._split_states(fit.hmm, config.short_history_length, config.split_noise)
        return select_best_model(fit, self._refine(split_hmm, config.split_em_iterations)) if gain else fit

"""Stochastic EM (Celeux and Diebolt, 1985) for an `Hmm`.

The E-step samples a state sequence from the posterior, with the forward filter. The M-step counts a new model
from that sample. Up to smoothing and beam pruning, the expected counts are those of Baum-Welch, but the
tables stay sparse.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import BoolArray, IntArray
from clew.jit.compiler import jit_kernel
from clew.jit.random import Rng
from clew.model_learning.complexity_penalty import ComplexityPenalty
from clew.model_learning.cost_model import estimate_em_step_cost
from clew.model_learning.forward_filter import NO_STATE, SMOOTHED_FILTER, FilterConfig, ForwardFilter
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.sequence import SymbolSequence

_UNDERFLOW_THRESHOLD: Final = 1e-200


class PosteriorSample(NamedTuple):
    # (row_count,). An observation that no state emits gets the new state `hmm.state_count + observation`.
    state_sequence: IntArray
    log_likelihood: float  # Of the sequence, summed over all paths, in nats.
    cost: int  # In `ComputeBudget` units.


def sample_state_sequence(
    hmm: Hmm,
    sequence: SymbolSequence,
    rng: Rng,
    filter_config: FilterConfig = SMOOTHED_FILTER,
    keep_mask: BoolArray | None = None,
) -> PosteriorSample:
    """Sample the states of `sequence` from their posterior under `hmm`. This is the E-step.

    Args:
        sequence: Whole episodes, encoded with the quantizer of `hmm.sequence`.
        keep_mask: (state_count,). The states that may be sampled. Default: all.
    """
    forward_filter = ForwardFilter.from_hmm(hmm, rng, filter_config, keep_mask)
    states = np.zeros(sequence.row_count, np.int64)
    log_likelihood = _filter_and_sample(
        forward_filter,
        sequence.action,
        sequence.reward_symbol,
        sequence.observation,
        sequence.timestep,
        states,
    )
    states = np.where(states == NO_STATE, hmm.state_count + sequence.observation, states)
    return PosteriorSample(states, log_likelihood, forward_filter.cost)


@jit_kernel
def _filter_and_sample(
    forward_filter: ForwardFilter,
    actions: IntArray,
    reward_symbols: IntArray,
    observations: IntArray,
    timesteps: IntArray,
    states: IntArray,
) -> float:
    """Fill `states`, and return the log-likelihood."""
    trellis = forward_filter.trellis
    log_likelihood = 0.0
    likelihood = 1.0  # A running product, to avoid a logarithm in each step.
    first_unsampled_row = 0
    for row in range(len(states)):
        if timesteps[row] == 0:
            trellis.restart(BOUNDARY_STATE)
        likelihood *= forward_filter.update(actions[row], reward_symbols[row], observations[row])
        if likelihood < _UNDERFLOW_THRESHOLD:
            log_likelihood += np.log(likelihood)
            likelihood = 1.0
        if row + 1 == len(states) or timesteps[row + 1] == 0 or trellis.is_full():
            trellis.sample_path(states, first_unsampled_row, row)
            first_unsampled_row = row + 1
    return log_likelihood + np.log(likelihood)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class EmConfig:
    # EM has converged when an iteration gains less than tolerance + relative_tolerance * the gain so far.
    # Lower values take more iterations. A gain below `tolerance` nats is sampling noise.
    tolerance: float = 2.0
    relative_tolerance: float = 0.04


_DEFAULT_CONFIG: Final = EmConfig()


class ScoredHmm(NamedTuple):
    hmm: Hmm
    score: float  # The log-likelihood of its sequence minus its complexity penalty, in nats.


def select_best_model(*models: ScoredHmm) -> ScoredHmm:
    """Return the first of the models with the highest score."""
    return max(models, key=lambda model: model.score)


@dataclass(frozen=True, eq=False)
class StochasticEm:
    """Fits models of `penalty.sequence`. Each step charges `budget`, which may raise BudgetExhaustedError."""

    penalty: ComplexityPenalty
    rng: Rng
    budget: ComputeBudget
    config: EmConfig = _DEFAULT_CONFIG

    def step(self, hmm: Hmm, keep_mask: BoolArray | None = None) -> tuple[float, Hmm]:
        """Return the score of `hmm` and the next model, which has only the states in `keep_mask` if given."""
        sample = sample_state_sequence(hmm, hmm.sequence, self.rng, keep_mask=keep_mask)
        self.budget.charge(estimate_em_step_cost(hmm, sample.cost))
        score = sample.log_likelihood - self.penalty.compute(hmm)
        return score, Hmm.from_state_sequence(hmm.sequence, sample.state_sequence)

    def run(self, hmm: Hmm, min_iterations: int, max_iterations: int) -> ScoredHmm:
        """Iterate from `hmm` until convergence or a fixed point, and return the best iterate."""
        iterates: list[ScoredHmm] = []
        while len(iterates) < max_iterations:
            score, next_hmm = self.step(hmm)
            iterates.append(ScoredHmm(hmm, score))
            if np.array_equal(next_hmm.state_sequence, hmm.state_sequence):
                break
            min_gain = self.config.tolerance + self.config.relative_tolerance * (score - iterates[0].score)
            if len(iterates) > min_iterations and score - iterates[-2].score < min_gain:
                break
            hmm = next_hmm
        return select_best_model(*iterates)

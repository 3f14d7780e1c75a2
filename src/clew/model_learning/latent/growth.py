"""Fit dense models with ever more states, by splitting states in several ways and running EM from each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import FloatArray, IntArray
from clew.model_learning.latent.model import SAMPLING_JUMP_COUNT, LatentModel
from clew.model_learning.latent.steps import Steps


@dataclass(frozen=True)
class GrowthConfig:
    # For each start, the fraction of a state's rows that is split off, and the noise in the signal that
    # chooses them, in standard deviations. Low noise suits a feature that is part of the state, and high
    # noise a sensor. More starts escape more local optima.
    splits: tuple[tuple[float, float], ...] = ((0.5, 1.0), (0.5, 0.3), (0.1, 0.3), (0.9, 0.3))
    # One more start gives a state to the rows just before the most surprising rewards.
    rare_row_fraction: float = 0.002
    # All starts but the best are abandoned after this many iterations. More choose better, and are slower.
    trial_iteration_count: int = 15
    # EM ends after this many iterations, or when one gains fewer nats a row than this.
    max_iteration_count: int = 80
    min_gain_per_row: float = 4e-6
    # A sparse model starts near its optimum, and its iterations are costly.
    max_sparse_iteration_count: int = 4
    # The fraction of a start's counts that is spread over all edges. Higher forgets more of the split.
    blur_weight: float = 0.02


_CONFIG: Final = GrowthConfig()


class EmResult(NamedTuple):
    model: LatentModel
    log_likelihood: float  # Before the last iteration.
    iteration_count: int


def run_em(
    model: LatentModel, steps: Steps, max_iteration_count: int | None = None, prior: LatentModel | None = None
) -> EmResult:
    """Iterate from `model` until convergence. See `LatentModel.run_em_step` for `prior`."""
    default_count = _CONFIG.max_sparse_iteration_count if model.is_sparse else _CONFIG.max_iteration_count
    result = EmResult(model, -np.inf, 0)
    for iteration in range(1, (max_iteration_count or default_count) + 1):
        model, posterior = model.run_em_step(steps, prior=prior)
        previous = result
        result = EmResult(model, float(posterior.log_likelihoods.sum()), iteration)
        if abs(result.log_likelihood - previous.log_likelihood) < _CONFIG.min_gain_per_row * len(steps):
            break
    return result


def grow_dense_models(
    steps: Steps,
    state_counts: Sequence[int],
    is_confounded: bool,
    rng: np.random.Generator,
    is_cancelled: Callable[[], bool],
) -> Iterator[LatentModel]:
    """Yield a model of `steps` for each of `state_counts`, which ascend."""
    states = np.zeros(len(steps), np.int64)
    for state_count in state_counts:
        trials = []
        for split_states in _iter_splits(steps, states, state_count, rng):
            if is_cancelled():
                return
            start = LatentModel.from_states(steps, split_states, is_sparse=False, is_confounded=is_confounded)
            trials.append(run_em(start.blur(_CONFIG.blur_weight), steps, _CONFIG.trial_iteration_count))
        model = run_em(max(trials, key=lambda trial: trial.log_likelihood).model, steps).model
        yield model
        states = np.maximum(model.filter(steps, SAMPLING_JUMP_COUNT).sample_states(rng) - 1, 0)


def _iter_splits(
    steps: Steps, states: IntArray, state_count: int, rng: np.random.Generator
) -> Iterator[IntArray]:
    """Yield assignments of up to `state_count` states that refine `states`."""
    if state_count == 1:
        yield states
        return
    vocabulary = steps.vocabulary
    signals = []
    for bins, codes in zip(vocabulary.bins, vocabulary.record_codes.T, strict=True):
        scores = np.arange(len(bins.values)) if bins.is_merged else rng.normal(size=len(bins.values))
        signal = np.append(scores[codes], [scores.mean()] * 2)[steps.record]
        # A hidden state tends to last, so a sensor's neighboring readings are evidence too.
        signals.append(np.convolve(signal, [1, 2, 1], "same") if bins.is_merged else signal)
    mean_rewards = sum_by_index(steps.action, steps.reward) / np.maximum(np.bincount(steps.action), 1)
    next_residuals = np.roll(steps.reward - mean_rewards[steps.action], -1)
    signals.append(next_residuals)
    weights = np.array([3.0 if bins.is_merged else 1.0 for bins in vocabulary.bins] + [1.0])
    for fraction, noise in _CONFIG.splits:
        signal = signals[rng.choice(len(signals), p=weights / weights.sum())]
        noisy_signal = signal + rng.normal(size=len(signal)) * (noise * signal.std() or 1)
        yield _split_states(states, noisy_signal, fraction, state_count, rng)

    surprise = np.abs(next_residuals) + np.abs(np.roll(next_residuals, -1)) / 2
    is_rare = surprise > max(np.quantile(surprise, 1 - _CONFIG.rare_row_fraction), 5 * next_residuals.std())
    if is_rare.any():
        other_states = _split_states(states, noisy_signal, 0.5, state_count - 1, rng)
        yield np.where(is_rare, state_count, other_states)


def _split_states(
    states: IntArray, signal: FloatArray, fraction: float, state_count: int, rng: np.random.Generator
) -> IntArray:
    """Split random states at a quantile of `signal`, preferring those in which it varies most."""
    states = count_unique(states).inverse
    while (count := int(states.max()) + 1) < state_count:
        means = sum_by_index(states, signal) / np.maximum(np.bincount(states), 1)
        variations = sum_by_index(states, (signal - means[states]) ** 2)
        is_selected = states == np.argmax(np.sqrt(variations) * rng.lognormal(0, 0.7, count))
        is_moved = is_selected & (signal > np.quantile(signal[is_selected], 1 - fraction))
        if not is_moved.any():
            break
        states = np.where(is_moved, count, states)
    return states

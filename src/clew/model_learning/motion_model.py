"""Fit a model of motion on a grid, with slips and walls, from actions and observations alone."""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.model_learning.inverse_actions import (
    MAX_INT64_AXIS_COUNT,
    compute_displacements,
    infer_inverses_from_sequence,
)
from clew.model_learning.sequence import SymbolSequence

MAX_OBSERVATION_COUNT: Final = 256  # A sensor with more observations distinguishes cells without a map.
_MAX_ACTION_COUNT: Final = 4 * MAX_INT64_AXIS_COUNT


@dataclass(frozen=True)
class MotionModelConfig:
    # Two actions are inverses if their undo rate exceeds this. Lower allows more slip, and more false pairs.
    min_undo_rate: float = 0.55
    # Bounds on the estimated slip probability. Higher values let a path absorb more errors, and blur the map.
    min_slip: float = 0.002
    max_slip: float = 0.5
    # A move is unblocked if it changes the observation this many times as often as slips alone would.
    # Higher infers more walls.
    min_change_ratio: float = 1.6


_DEFAULT_CONFIG: Final = MotionModelConfig()


@jit_struct
class MotionModel(NamedTuple):
    displacement: IntArray  # (action_count,): see `compute_displacements`.
    inverse_action: IntArray  # (action_count,)
    slip: float  # The probability that an action is replaced by a uniformly random one.
    can_move: BoolArray  # (observation_count, action_count)
    observation_prior: FloatArray  # (observation, action, next observation): P(next observation | the others)


def fit_motion_model(
    sequence: SymbolSequence, allowed: BoolArray, config: MotionModelConfig = _DEFAULT_CONFIG
) -> MotionModel | None:
    """Return the motion model, or None if the actions and observations do not fit a grid.

    Args:
        allowed: (observation_count, action_count). False for blocked moves. If all True, walls are inferred.
    """
    allowed = allowed[:MAX_OBSERVATION_COUNT]
    observation_count = len(allowed)
    if sequence.action_count > _MAX_ACTION_COUNT or sequence.observation_count > observation_count:
        return None
    inverse_actions, undo_rates = infer_inverses_from_sequence(sequence, config.min_undo_rate)
    if not 1 <= len(undo_rates) <= MAX_INT64_AXIS_COUNT:
        return None
    displacements = np.array(compute_displacements(inverse_actions))
    slip = float(np.clip(1 - np.mean(undo_rates), config.min_slip, config.max_slip))
    counts = _count_observation_transitions(sequence, observation_count)
    if allowed.all():
        allowed = _infer_unblocked_moves(counts, slip, config)
    return MotionModel(
        displacement=displacements,
        inverse_action=np.array(inverse_actions),
        slip=slip,
        can_move=allowed & (displacements != 0),
        observation_prior=(counts + 1 / observation_count) / (counts.sum(axis=2, keepdims=True) + 1),
    )


def _count_observation_transitions(sequence: SymbolSequence, observation_count: int) -> IntArray:
    """Return counts indexed by (observation, action, next observation)."""
    shape = (observation_count, sequence.action_count, observation_count)
    rows = np.flatnonzero(sequence.timestep > 0)
    triples = (sequence.observation[rows - 1], sequence.action[rows], sequence.observation[rows])
    return np.bincount(np.ravel_multi_index(triples, shape), minlength=np.prod(shape)).reshape(shape)


def _infer_unblocked_moves(counts: IntArray, slip: float, config: MotionModelConfig) -> BoolArray:
    observations = np.arange(len(counts))
    # The small terms give an untried action a change rate of 1/2.
    change_rates = 1 - (counts[observations, :, observations] + 1e-9) / (counts.sum(axis=2) + 2e-9)
    thresholds = config.min_change_ratio * slip * change_rates.mean(axis=1, keepdims=True) + 1e-6
    return np.asarray(change_rates > thresholds)

"""Infer which actions undo each other, and derive grid displacements from that.

The result of each inference is a list with each action's inverse. There is one for each kind of evidence:
noisy episodes, a known transition table, and single steps in a deterministic world.
"""

from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.model_learning.sequence import SymbolSequence

_AXIS_BASE: Final = 2**20
MAX_INT64_AXIS_COUNT: Final = 3  # With more axes, a position needs Python's unbounded integers.


def compute_displacements(inverse_actions: list[int]) -> list[int]:
    """Return what each action adds to a position. An action that is its own inverse adds 0.

    A position is one integer, with a signed digit in base `_AXIS_BASE` for each pair of inverse actions.
    """
    displacements = [0] * len(inverse_actions)
    pairs = [(action, inverse) for action, inverse in enumerate(inverse_actions) if action < inverse]
    for axis, (action, inverse) in enumerate(pairs):
        displacements[action] = _AXIS_BASE**axis
        displacements[inverse] = -displacements[action]
    return displacements


def infer_inverses_from_sequence(
    sequence: SymbolSequence, min_undo_rate: float
) -> tuple[list[int], list[float]]:
    """Pair actions greedily, by how often one restores the observation that the other has just changed.

    Returns:
        Each action's inverse, which is itself if no undo rate exceeds `min_undo_rate`, and each pair's rate.
    """
    undo_rates = _compute_undo_rates(sequence)
    inverse_actions = list(range(sequence.action_count))
    pair_rates = []
    while undo_rates.max() > min_undo_rate:
        action, inverse = divmod(int(undo_rates.argmax()), sequence.action_count)
        inverse_actions[action] = inverse
        inverse_actions[inverse] = action
        pair_rates.append(float(undo_rates[action, inverse]))
        undo_rates[[action, inverse], :] = 0
        undo_rates[:, [action, inverse]] = 0
    return inverse_actions, pair_rates


def _compute_undo_rates(sequence: SymbolSequence) -> FloatArray:
    """Return an upper triangular (action_count, action_count) matrix, which pools both orders of a pair."""
    observations = sequence.observation
    shape = (sequence.action_count, sequence.action_count)
    follows_change = (sequence.timestep[2:] >= 2) & (observations[1:-1] != observations[:-2])
    rows = 2 + np.flatnonzero(follows_change)
    action_pairs = sequence.action[rows - 1] * sequence.action_count + sequence.action[rows]
    is_undone = observations[rows] == observations[rows - 2]
    pair_counts = np.bincount(action_pairs, minlength=sequence.action_count**2).reshape(shape)
    undo_counts = np.bincount(action_pairs, is_undone, sequence.action_count**2).reshape(shape)
    return np.asarray(np.triu((undo_counts + undo_counts.T) / (pair_counts + pair_counts.T + 1), 1))


def infer_inverses_from_table(next_state: IntArray) -> list[int] | None:
    """Take an action's inverse to be the action that returns to the previous state most often.

    Args:
        next_state: (state_count, action_count). Negative where the action is not possible.

    Returns:
        Each action's inverse, or None unless the actions form mutual pairs.
    """
    states = np.arange(len(next_state))[:, None, None]
    is_round_trip = (next_state[next_state] == states) & (next_state >= 0)[:, :, None]
    inverses: list[int] = is_round_trip.sum(axis=0).argmax(axis=1).tolist()
    is_paired = all(inverses[inverse] == action != inverse for action, inverse in enumerate(inverses))
    return inverses if is_paired else None


class NotMappableError(Exception):
    """The world is stochastic, or its actions do not compose like moves on a grid."""


class InverseActionEliminator:
    """Finds inverses in a deterministic world, by constraint propagation.

    The `record_*` methods raise NotMappableError once some action has no candidate left.
    """

    def __init__(self, allowed: BoolArray) -> None:
        """`allowed` has shape (observation_count, action_count), and is False for blocked moves."""
        self._allowed = allowed
        self._is_candidate = ~np.eye(allowed.shape[1], dtype=bool)  # (action, inverse)

    def get_candidates(self, action: int) -> list[int]:
        return np.flatnonzero(self._is_candidate[action]).tolist()

    def get_inverses(self) -> list[int] | None:
        """Return each action's inverse, or None while some action has several candidates."""
        if (self._is_candidate.sum(axis=1) > 1).any():
            return None
        return [int(inverse) for inverse in self._is_candidate.argmax(axis=1)]

    def record_move(self, action: int, next_observation: int) -> None:
        """The inverse of `action` must be allowed after it."""
        self._is_candidate[action] &= self._allowed[next_observation]
        self._propagate()

    def record_failed_undo(self, action: int, candidate: int) -> None:
        self._is_candidate[action, candidate] = False
        self._propagate()

    def _propagate(self) -> None:
        """Enforce that the inverse relation is symmetric and one-to-one."""
        is_candidate = self._is_candidate
        actions = np.arange(len(is_candidate))
        for _ in actions:
            is_candidate &= is_candidate.T
            for solved_action in np.flatnonzero(is_candidate.sum(axis=1) == 1):
                is_candidate[:, is_candidate[solved_action].argmax()] &= actions == solved_action
        if not is_candidate.any(axis=1).all():
            raise NotMappableError

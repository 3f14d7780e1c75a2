"""Actuator noise (`--slip`) and sensor noise (`--misread`) on a grid."""

from typing import NamedTuple

import numpy as np

from clew.array_types import FloatArray, IndexArray
from clew.envs.grid.states import GridTransitions
from clew.jit.compiler import jit_kernel


def add_slip(intended: GridTransitions, action_count: int, slip: float) -> GridTransitions:
    """Return transitions in which, with probability `slip`, a uniformly random action is executed instead."""
    outcome_count = len(intended.next_state) * action_count
    columns = (np.empty(outcome_count, column.dtype) for column in intended[1:])
    mixed = GridTransitions._make([np.zeros_like(intended.indptr), *columns])
    _fill_slip_outcomes(intended, action_count, slip, mixed)
    return mixed


@jit_kernel
def _fill_slip_outcomes(
    intended: GridTransitions, action_count: int, slip: float, mixed: GridTransitions
) -> None:
    """Each row of `mixed` lists the outcomes of every action of its state, starting with the chosen one."""
    position = 0
    for row in range(len(intended.indptr) - 1):
        state_first_row = row - row % action_count
        for offset in range(action_count):
            executed_row = state_first_row + (row + offset) % action_count
            action_probability = slip / action_count + (1 - slip if offset == 0 else 0.0)
            for outcome in range(intended.indptr[executed_row], intended.indptr[executed_row + 1]):
                mixed.probability[position] = action_probability * intended.probability[outcome]
                mixed.next_state[position] = intended.next_state[outcome]
                mixed.cost[position] = intended.cost[outcome]
                mixed.is_collision[position] = intended.is_collision[outcome]
                position += 1
        mixed.indptr[row + 1] = position


class BitFlipDistribution(NamedTuple):
    """The possible errors of the wall sensor. The observation is the true reading XOR one of `masks`."""

    masks: IndexArray  # Ascending, so the error-free mask comes first.
    probabilities: FloatArray  # All positive.

    @classmethod
    def from_error_rate(cls, error_rate: float, bit_count: int) -> BitFlipDistribution:
        """Each of `bit_count` bits flips independently with probability `error_rate`."""
        masks = np.arange(2**bit_count, dtype=np.uint32)
        flip_counts = np.bitwise_count(masks)
        probabilities = error_rate ** flip_counts.astype(int) * (1 - error_rate) ** (bit_count - flip_counts)
        is_possible = probabilities > 0
        return cls(masks[is_possible], probabilities[is_possible])

    def split_outcomes(self, transitions: GridTransitions) -> GridTransitions:
        """Replace each outcome with consecutive copies, one for each mask, that divide its probability."""
        mask_count = len(self.masks)
        if mask_count == 1:
            return transitions
        return GridTransitions(
            indptr=transitions.indptr * mask_count,
            probability=np.outer(transitions.probability, self.probabilities).ravel(),
            next_state=transitions.next_state.repeat(mask_count),
            cost=transitions.cost.repeat(mask_count),
            is_collision=transitions.is_collision.repeat(mask_count),
        )

    def apply_masks(self, readings: IndexArray) -> IndexArray:
        """Convert the true reading of each outcome of `split_outcomes` to the observed one."""
        return (readings.reshape(-1, len(self.masks)) ^ self.masks).ravel()

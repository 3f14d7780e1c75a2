"""Pseudo-counts for transitions that have not been observed, so that planning allows for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clew.algorithms.csr import build_indptr, expand_csr_rows
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.spaces import Ending
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm


class TransitionList(NamedTuple):
    """Transitions in any order, with one element of each array for each."""

    state_action: IntArray
    counts: FloatArray
    next_state: IntArray
    reward: FloatArray
    ending: IntArray

    @classmethod
    def to_boundary_state(
        cls, state_actions: IntArray, count: float, reward: float, ending: int
    ) -> TransitionList:
        """Return one transition from each of `state_actions` to BOUNDARY_STATE."""
        length = len(state_actions)
        return cls(
            state_action=state_actions,
            counts=np.full(length, count, float),
            next_state=np.full(length, BOUNDARY_STATE),
            reward=np.full(length, reward, float),
            ending=np.full(length, ending),
        )

    def select(self, indexes: BoolArray | IntArray) -> TransitionList:
        return TransitionList._make(column[indexes] for column in self)


type Smoothing = Callable[[Hmm, TransitionList], TransitionList]
"""Given a model and its observed transitions, returns additional transitions with pseudo-counts."""


@dataclass(frozen=True)
class SlipSmoothing:
    """Lets an action have another action's majority outcome, so that a controller has rules for slips."""

    # A model whose concentration is at most this is taken to be deterministic, and is not smoothed.
    # Lower adds rules for slips on less evidence.
    deterministic_concentration: float = 0.05
    # The pseudo-count of a state-action's slips, relative to the concentration.
    # Higher gives a more robust controller, and biases its value more.
    slip_weight: float = 0.3

    def __call__(self, hmm: Hmm, observed: TransitionList) -> TransitionList:
        action_count = hmm.sequence.action_count
        is_majority = 2 * observed.counts > hmm.action_totals[observed.state_action]
        is_stochastic = hmm.concentration > self.deterministic_concentration
        majority = observed.select(is_majority & (observed.ending == Ending.CONTINUES) & is_stochastic)

        # Pair each state-action that was tried with each majority transition from its state.
        tried_state_actions = np.unique(observed.state_action)
        majority_indptr = build_indptr(majority.state_action // action_count, hmm.state_count)
        majority_indexes, tried_indexes = expand_csr_rows(
            majority_indptr, tried_state_actions // action_count
        )
        slips = majority.select(majority_indexes)._replace(
            state_action=tried_state_actions[tried_indexes],
            counts=np.full(len(majority_indexes), self.slip_weight * hmm.concentration / action_count),
        )
        slip_keys = slips.state_action * hmm.state_count + slips.next_state
        observed_keys = observed.state_action * hmm.state_count + observed.next_state
        return slips.select(~np.isin(slip_keys, observed_keys))

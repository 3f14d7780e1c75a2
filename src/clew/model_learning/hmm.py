"""A hidden Markov model with actions, counted from a hard assignment of a state to each row of a sequence.

An action leads from a state to a reward symbol and a next state, which emits an observation. The state
sequence is the whole estimate: splitting, merging and EM each map one state sequence to another.

A state-action is the index `state * action_count + action`. A transition is a distinct combination of
state-action, reward symbol and next state that occurs in the sequence.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from scipy.special import gammaln

from clew.algorithms.counting import UniqueCounts, count_unique, sum_by_index
from clew.algorithms.csr import build_indptr
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.model_learning.sequence import SymbolSequence

# The state before and after an episode. Its action 0 leads to the initial states.
BOUNDARY_STATE: Final = 0
_CONCENTRATION_GRID: Final = np.geomspace(0.01, 2, 12)


@jit_struct
class TransitionCounts(NamedTuple):
    """A CSR table of the transitions from each state-action."""

    indptr: IntArray
    state_action: IntArray
    reward_symbol: IntArray
    next_state: IntArray
    counts: FloatArray


@jit_struct
class EmissionCounts(NamedTuple):
    """A CSR table of the observations that each state emits."""

    indptr: IntArray
    state: IntArray
    observation: IntArray
    counts: FloatArray


@dataclass(frozen=True, eq=False)
class Hmm:
    sequence: SymbolSequence
    state_sequence: IntArray  # (row_count,)
    state_count: int  # Including BOUNDARY_STATE.

    @classmethod
    def from_state_sequence(cls, sequence: SymbolSequence, state_keys: IntArray) -> Hmm:
        """Give rows with equal `state_keys` the same state, and terminal rows BOUNDARY_STATE.

        `state_keys` has shape (row_count,), and its values are not negative.
        """
        # The key -1 sorts first, so it becomes BOUNDARY_STATE. It is appended in case no row is terminal.
        states = count_unique(np.append(np.where(sequence.is_terminal, -1, state_keys), -1))
        return cls(sequence, states.inverse[:-1], len(states.keys))

    @classmethod
    def from_observations(cls, sequence: SymbolSequence) -> Hmm:
        """Return the memoryless model, which has one state for each observation."""
        return cls.from_state_sequence(sequence, sequence.observation)

    def split_by_bit(self, bits: BoolArray) -> Hmm:
        """Split each state by the value of `bits`, of shape (row_count,), in its rows."""
        return Hmm.from_state_sequence(self.sequence, 2 * self.state_sequence + bits)

    @property
    def state_action_count(self) -> int:
        return self.state_count * self.sequence.action_count

    @property
    def transition_count(self) -> int:
        return len(self.transitions.counts)

    @cached_property
    def state_action_sequence(self) -> IntArray:
        """(row_count,): the state-action that led to each row."""
        previous_states = np.where(
            self.sequence.timestep > 0, np.roll(self.state_sequence, 1), BOUNDARY_STATE
        )
        return np.asarray(previous_states * self.sequence.action_count + self.sequence.action)

    @property
    def transition_sequence(self) -> IntArray:
        """(row_count,): the index in `transitions` that led to each row."""
        return self._unique_transitions.inverse

    @cached_property
    def transitions(self) -> TransitionCounts:
        keys, counts, _ = self._unique_transitions
        prefixes, next_states = np.divmod(keys, self.state_count)
        state_actions, reward_symbols = np.divmod(prefixes, self._reward_symbol_count)
        indptr = build_indptr(state_actions, self.state_action_count)
        return TransitionCounts(indptr, state_actions, reward_symbols, next_states, counts.astype(float))

    @cached_property
    def emissions(self) -> EmissionCounts:
        observation_count = self.sequence.observation_count
        row_observations = self.sequence.observation * (self.state_sequence != BOUNDARY_STATE)
        unique_emissions = count_unique(self.state_sequence * observation_count + row_observations)
        keys, counts, _ = unique_emissions
        states, observations = np.divmod(keys, observation_count)
        return EmissionCounts(
            build_indptr(states, self.state_count), states, observations, counts.astype(float)
        )

    @property
    def has_noisy_emissions(self) -> bool:
        """Whether some state emits more than one observation."""
        return len(self.emissions.state) > self.state_count

    @cached_property
    def action_totals(self) -> FloatArray:
        """(state_action_count,): how often each action was taken in each state."""
        return sum_by_index(self.transitions.state_action, self.transitions.counts, self.state_action_count)

    @cached_property
    def visit_counts(self) -> FloatArray:
        """(state_count,): how often each state was entered."""
        return sum_by_index(self.transitions.next_state, self.transitions.counts, self.state_count)

    @cached_property
    def modal_observation(self) -> IntArray:
        """(state_count,): each state's most frequent observation. States that share one are aliased."""
        observations = np.zeros(self.state_count, np.int64)
        order = np.argsort(self.emissions.counts, kind="stable")
        observations[self.emissions.state[order]] = self.emissions.observation[order]
        return observations

    @cached_property
    def mean_rewards(self) -> FloatArray:
        """(transition_count,): the mean reward of each transition."""
        return sum_by_index(self.transition_sequence, self.sequence.reward) / self.transitions.counts

    @cached_property
    def concentration(self) -> float:
        """The maximum-likelihood α of the Dirichlet processes over the state-actions' transitions.

        A state-action that was taken n times has a new transition with probability α / (n + α).
        """
        first_state_action = self.sequence.action_count  # This excludes BOUNDARY_STATE.
        totals = count_unique(np.ceil(self.action_totals[first_state_action:]).astype(np.int64))
        alpha = _CONCENTRATION_GRID[:, None]
        log_rising_factorials = (gammaln(totals.keys + alpha) - gammaln(alpha)) @ totals.counts
        transition_count = self.transition_count - self.transitions.indptr[first_state_action]
        log_likelihoods = transition_count * np.log(_CONCENTRATION_GRID) - log_rising_factorials
        return float(_CONCENTRATION_GRID[np.argmax(log_likelihoods)])

    def group_by_visible_outcome(self) -> UniqueCounts:
        """Group the transitions by their reward symbol and their next state's modal observation."""
        observations = self.modal_observation[self.transitions.next_state]
        observation_count = int(self.modal_observation.max()) + 1
        return count_unique(self.transitions.reward_symbol * observation_count + observations)

    def compute_reward_log_likelihood(self) -> float:
        """Return the mean log-likelihood of a row's reward symbol given its state-action, in nats."""
        transitions = self.transitions
        symbol_count = self._reward_symbol_count
        groups = count_unique(transitions.state_action * symbol_count + transitions.reward_symbol)
        counts = np.bincount(groups.inverse, transitions.counts)
        probabilities = counts / self.action_totals[groups.keys // symbol_count]
        return float(counts @ np.log(probabilities)) / self.sequence.row_count

    @cached_property
    def _reward_symbol_count(self) -> int:
        return int(self.sequence.reward_symbol.max()) + 1

    @cached_property
    def _unique_transitions(self) -> UniqueCounts:
        prefixes = self.state_action_sequence * self._reward_symbol_count + self.sequence.reward_symbol
        return count_unique(prefixes * self.state_count + self.state_sequence)

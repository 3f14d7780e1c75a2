"""The description length of an `Hmm`, which is subtracted from its log-likelihood to compare models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import FloatArray
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence


@dataclass(frozen=True)
class PenaltyConfig:
    """Penalties in nats. Higher values give smaller models, which may miss hidden states."""

    # For each free transition probability.
    parameter_penalty: float = 1.0
    # A free emission probability counts as this many parameters. Higher favors states with one observation.
    emission_parameter_weight: int = 3
    # For each state-action that occurs, and for each state. These are low, because duplicating a
    # deterministic region to remember one bit would otherwise never improve the score.
    state_action_penalty: float = 0.05
    state_penalty: float = 0.5


_DEFAULT_CONFIG: Final = PenaltyConfig()


@dataclass(frozen=True, eq=False)
class ComplexityPenalty:
    sequence: SymbolSequence
    config: PenaltyConfig = _DEFAULT_CONFIG

    def compute(self, hmm: Hmm) -> float:
        """Return the penalty in nats for `hmm`, which must be a model of `sequence`.

        Encoding a transition's outcome costs the mean surprisal of its rows under a memoryless model.
        """
        config = self.config
        mean_surprisals = sum_by_index(hmm.transition_sequence, self._surprisals) / hmm.transitions.counts
        used_state_action_count = int(np.count_nonzero(hmm.action_totals))
        free_transition_count = hmm.transition_count - used_state_action_count
        free_emission_count = len(hmm.emissions.state) - hmm.state_count
        parameter_count = free_transition_count + config.emission_parameter_weight * free_emission_count
        return (
            float(mean_surprisals.sum())
            + config.parameter_penalty * parameter_count
            + config.state_action_penalty * used_state_action_count
            + config.state_penalty * hmm.state_count
        )

    @cached_property
    def _surprisals(self) -> FloatArray:
        """The leave-one-out surprisal of each row's outcome, given the previous observation and action."""
        sequence = self.sequence
        outcomes = count_unique(sequence.encode_outcomes())
        previous_observations = sequence.shift_column(sequence.observation, 1)
        contexts = count_unique(previous_observations * sequence.action_count + sequence.action)
        pairs = count_unique(contexts.inverse * len(outcomes.keys) + outcomes.inverse)
        outcome_frequencies = outcomes.counts[outcomes.inverse] / sequence.row_count
        smoothed_pair_counts = pairs.counts[pairs.inverse] - 1 + outcome_frequencies
        return np.asarray(np.log(contexts.counts[contexts.inverse] / smoothed_pair_counts))

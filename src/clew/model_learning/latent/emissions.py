"""The two kinds of distribution of a record, given the state that emits it. State 0 follows termination."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self

import numpy as np
from scipy.special import ndtr, xlogy

from clew.algorithms.counting import count_unique, sum_by_index
from clew.algorithms.csr import build_indptr
from clew.array_types import FloatArray, IntArray
from clew.model_learning.latent.forward_backward import EmissionTable
from clew.model_learning.latent.steps import Steps, Vocabulary

_MIN_COUNT: Final = 1e-12
_MIN_LIKELIHOOD: Final = 1e-150


@dataclass(frozen=True)
class EmissionConfig:
    # A real feature's histogram has this many pseudo-counts from a Gaussian in normal scores.
    # Higher needs fewer rows for each state, and fits skewed or bimodal readings worse.
    gaussian_weight: float = 150
    # The pseudo-counts from a feature's overall histogram. Higher makes unseen values less surprising.
    marginal_weight: float = 0.5
    # A feature also depends on the previous action if its G statistic is this many times the degrees of
    # freedom. Lower finds weaker effects of actions on sensors, and overfits.
    min_action_statistic: float = 3
    # The pseudo-counts of the histogram for all actions, in that for one action.
    pooled_weight: float = 2


_CONFIG: Final = EmissionConfig()


@dataclass(frozen=True, eq=False)
class FactoredEmissions:
    """Every state can emit every record, and the features are independent given the state and the action.

    Attributes:
        counts: For each feature, an array of shape (input_count, bin_count, state_count).
    """

    vocabulary: Vocabulary
    counts: list[FloatArray]

    @classmethod
    def from_states(cls, steps: Steps, states: IntArray, state_count: int) -> Self:
        groups = steps.action_records
        counts = sum_by_index(groups.inverse * state_count + states, None, len(groups.keys) * state_count)
        return cls(steps.vocabulary, []).refit(steps, counts)

    def refit(
        self, steps: Steps, entry_counts: FloatArray, prior: Self | None = None, prior_weight: float = 0
    ) -> Self:
        """Do the M-step, from a count for each entry of `tabulate(steps)`, plus those of `prior`."""
        vocabulary = self.vocabulary
        records, actions = np.divmod(steps.action_records.keys, vocabulary.input_count)
        context_counts = entry_counts.reshape(len(records), -1)
        state_count = context_counts.shape[1]
        record_count = np.searchsorted(records, vocabulary.record_count)  # The others have no features.
        counts = []
        for index, bins in enumerate(vocabulary.bins):
            shape = (vocabulary.input_count, len(bins.values), state_count)
            keys = actions[:record_count] * shape[1] + vocabulary.record_codes[records[:record_count], index]
            keys = keys[:, None] * state_count + np.arange(state_count)
            sums = sum_by_index(keys.ravel(), context_counts[:record_count].ravel(), int(np.prod(shape)))
            counts.append(sums.reshape(shape) + (prior_weight * prior.counts[index] if prior else 0))
        return type(self)(vocabulary, counts)

    @property
    def depends_on_action(self) -> bool:
        return any(len(table) > 1 for table in self._tables)

    @cached_property
    def _tables(self) -> list[FloatArray]:
        """The probabilities for `counts`. The first axis has length 1 if the action does not matter."""
        tables = []
        for counts, bins in zip(self.counts, self.vocabulary.bins, strict=True):
            pooled = counts.sum(axis=0, keepdims=True)
            marginal = pooled.sum(axis=2, keepdims=True) + 1e-3
            marginal /= marginal.sum()
            table = _smooth_histograms(pooled, marginal, _CONFIG.marginal_weight, bins.is_merged)
            if _is_action_significant(counts):
                table = _smooth_histograms(counts, table, _CONFIG.pooled_weight, bins.is_merged)
            tables.append(table)
        return tables

    def compute_likelihoods(self, records: IntArray, actions: IntArray) -> FloatArray:
        """Return the probability of each record after its action, with shape (len(records), state_count)."""
        likelihoods = np.ones((len(records), self.counts[0].shape[2]))
        for table, codes in zip(self._tables, self.vocabulary.record_codes[records].T, strict=True):
            likelihoods *= table[actions if len(table) > 1 else 0, codes]
        likelihoods = np.maximum(likelihoods, _MIN_LIKELIHOOD)
        likelihoods[:, 0] = 0
        return likelihoods

    def tabulate(self, steps: Steps) -> EmissionTable:
        record_count = self.vocabulary.record_count
        records, actions = np.divmod(steps.action_records.keys, self.vocabulary.input_count)
        likelihoods = self.compute_likelihoods(np.minimum(records, record_count - 1), actions)
        states = np.arange(likelihoods.shape[1])
        likelihoods[records == record_count] = states > 0
        likelihoods[records > record_count] = states == 0
        indptr = np.arange(len(records) + 1) * len(states)
        return EmissionTable(
            steps.action_records.inverse, indptr, np.tile(states, len(records)), likelihoods.ravel()
        )


def _smooth_histograms(
    counts: FloatArray, backoff: FloatArray, weight: float, is_ordered: bool
) -> FloatArray:
    """Normalize `counts` along axis 1, with pseudo-counts from `backoff` and, if ordered, from a Gaussian."""
    counts = counts + weight * backoff
    totals = counts.sum(axis=1, keepdims=True)
    probabilities: FloatArray = counts / totals
    if is_ordered:
        # The bins are evenly spaced in normal scores, so their indexes are the scale. The last is absence.
        present = probabilities[:, :-1]
        mass = present.sum(axis=1, keepdims=True)
        positions = np.arange(present.shape[1])[:, None]
        mean = (present * positions).sum(axis=1, keepdims=True) / mass
        variance = (present * (positions - mean) ** 2).sum(axis=1, keepdims=True) / mass
        cumulative = ndtr((positions[:-1] + 0.5 - mean) / np.sqrt(np.maximum(variance - 1 / 12, 0.01)))
        gaussian = np.diff(cumulative, axis=1, prepend=0, append=1)
        present += (mass * gaussian - present) * _CONFIG.gaussian_weight / (totals + _CONFIG.gaussian_weight)
    return probabilities


def _is_action_significant(counts: FloatArray) -> bool:
    by_action = counts.sum(axis=1)
    by_bin = counts.sum(axis=0)
    by_state = by_bin.sum(axis=0)
    terms = [xlogy(array, array).sum() for array in (counts, by_state, by_action, by_bin)]
    statistic = 2 * (terms[0] + terms[1] - terms[2] - terms[3])
    freedom = np.maximum((by_action > 1).sum(axis=0) - 1, 0) @ np.maximum((by_bin > 1).sum(axis=0) - 1, 0)
    return bool(statistic > _CONFIG.min_action_statistic * (freedom + 5))


@dataclass(frozen=True, eq=False)
class SparseEmissions:
    """Each state emits a few records, often just one. This scales to thousands of states.

    The entries are sorted by record. Those of the two pseudo-records of `Steps.record` come last.
    """

    record: IntArray
    state: IntArray
    counts: FloatArray

    depends_on_action = False

    @classmethod
    def from_states(cls, steps: Steps, states: IntArray, state_count: int) -> Self:
        """Count the emissions. Each record that no state emits gets a new state, from `state_count` up."""
        record_count = steps.vocabulary.record_count
        new_records = np.setdiff1d(np.arange(record_count), steps.record)
        total_count = state_count + len(new_records)
        keys = [
            (steps.record * total_count + states)[steps.has_record],
            new_records * total_count + np.arange(state_count, total_count),
            record_count * total_count + np.arange(1, total_count),
            np.array([(record_count + 1) * total_count]),
        ]
        entries = count_unique(np.concatenate(keys))
        records, entry_states = np.divmod(entries.keys, total_count)
        return cls(records, entry_states, entries.counts.astype(float))

    def refit(
        self, steps: Steps, entry_counts: FloatArray, prior: Self | None = None, prior_weight: float = 0
    ) -> Self:
        return type(self)(
            self.record, self.state, entry_counts + (prior_weight * prior.counts if prior else 0)
        )

    @cached_property
    def probability(self) -> FloatArray:
        has_record = self.record < self.record[-1] - 1
        counts = (self.counts + _MIN_COUNT) * has_record
        return np.where(
            has_record, counts / (sum_by_index(self.state, counts)[self.state] + _MIN_LIKELIHOOD), 1
        )

    def tabulate(self, steps: Steps) -> EmissionTable:
        return EmissionTable(steps.record, build_indptr(self.record, 0), self.state, self.probability)


type Emissions = FactoredEmissions | SparseEmissions

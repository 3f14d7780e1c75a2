"""Bayesian state merging (Stolcke and Omohundro, 1993): merge states if that raises the marginal likelihood.

Each candidate pair is tried alone and with its successors folded in (`state_folding`), and is scored by
`merge_score`. A first pass ranks the pairs by gain. A second pass rescores and commits them in that order.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.csr import build_indptr, expand_csr_rows
from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.model_learning.cost_model import estimate_merge_trial_cost
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.merge_score import MergeScorer
from clew.model_learning.state_folding import FoldingTable
from clew.model_learning.state_partition import StatePartition


@dataclass(frozen=True)
class MergeConfig:
    # Pairs are formed among this many of a state-action's most frequent transitions. The time is quadratic.
    max_sibling_count: int = 6
    # With more pairs of aliased states than this, a sample is tried. More finds more merges, and is slower.
    max_aliased_pair_count: int = 60_000
    # In nats. Lower gives smaller models, and more wrong merges.
    min_gain: float = 1.0


_DEFAULT_CONFIG: Final = MergeConfig()


def merge_states(
    hmm: Hmm, rng: np.random.Generator, max_pass_cost: float, config: MergeConfig = _DEFAULT_CONFIG
) -> tuple[Hmm, int]:
    """Merge states of `hmm` greedily.

    Args:
        rng: Samples and orders the candidate pairs.
        max_pass_cost: In `ComputeBudget` units. The first pass stops just after the cost exceeds this, and
            the second just after the total exceeds twice this.

    Returns:
        The merged model, which is `hmm` itself if nothing was merged, and the cost of the trials.
    """
    partition = StatePartition.create(hmm.visit_counts)
    merger = _StateMerger(partition, FoldingTable.from_hmm(hmm), MergeScorer.from_hmm(hmm))
    pairs = np.concatenate([_find_sibling_pairs(hmm, config), _sample_aliased_pairs(hmm, rng, config)])
    pairs = rng.permutation(pairs)
    gains = np.zeros(len(pairs))
    _try_pairs(merger, pairs, gains, min_commit_gain=np.inf, max_cost=max_pass_cost)
    ranked_pairs = pairs[np.argsort(-gains, kind="stable")[: (gains > config.min_gain).sum()]]
    _try_pairs(merger, ranked_pairs, gains, min_commit_gain=config.min_gain, max_cost=2 * max_pass_cost)

    if (partition.root != np.arange(hmm.state_count)).any():
        hmm = Hmm.from_state_sequence(hmm.sequence, partition.root[hmm.state_sequence])
    return hmm, int(merger.get_cost())


@jit_struct
class _StateMerger(NamedTuple):
    partition: StatePartition
    folding: FoldingTable
    scorer: MergeScorer

    def get_cost(self) -> int:
        comparison_count = self.folding.counters.comparison_count
        return estimate_merge_trial_cost(comparison_count, self.scorer.counters.scored_link_count)

    def try_merge(self, first: int, second: int, is_sibling_pair: bool) -> float:
        """Make the better of the plain and the folded merge the partition's trial, and return its gain.

        Siblings skip the compatibility test. Other pairs that fail it have gain 0.
        """
        partition = self.partition
        partition.clear_trial()
        first = partition.root[first]
        second = partition.root[second]
        if first == second or not (is_sibling_pair or self.folding.is_compatible(first, second)):
            return 0.0
        partition.join(first, second)
        plain_gain = self.scorer.compute_gain(partition)

        partition.clear_trial()
        if self.folding.fold(partition, first, second) and partition.trial.root_count > 2:
            folded_gain = self.scorer.compute_gain(partition)
            if folded_gain > plain_gain:
                return folded_gain
        partition.clear_trial()
        partition.join(first, second)
        return plain_gain


@jit_kernel
def _try_pairs(
    merger: _StateMerger, pairs: IntArray, gains: FloatArray, min_commit_gain: float, max_cost: float
) -> None:
    """Write the gain of each of `pairs` to `gains`. Each pair is (state, state, is_sibling_pair)."""
    for index in range(len(pairs)):
        gains[index] = merger.try_merge(pairs[index, 0], pairs[index, 1], pairs[index, 2] == 1)
        if gains[index] > min_commit_gain:
            merger.partition.commit_trial()
        if merger.get_cost() > max_cost:
            break


def _find_sibling_pairs(hmm: Hmm, config: MergeConfig) -> IntArray:
    """Return rows of (state, state, 1) for states that follow the same state-action and reward symbol."""
    transitions = hmm.transitions
    next_states = transitions.next_state
    by_count = np.lexsort((-transitions.counts, transitions.state_action))
    ranks = np.arange(len(by_count)) - transitions.indptr[transitions.state_action]
    frequent = by_count[(ranks < config.max_sibling_count) & (next_states[by_count] != BOUNDARY_STATE)]

    # Join the frequent transitions with themselves on the state-action.
    state_actions = transitions.state_action[frequent]
    indptr = build_indptr(state_actions, hmm.state_action_count)
    second, first = (frequent[positions] for positions in expand_csr_rows(indptr, state_actions))
    is_pair = next_states[first] < next_states[second]
    is_pair &= transitions.reward_symbol[first] == transitions.reward_symbol[second]
    pair_keys = np.unique(next_states[first[is_pair]] * hmm.state_count + next_states[second[is_pair]])
    return np.column_stack([*np.divmod(pair_keys, hmm.state_count), np.ones_like(pair_keys)])


def _sample_aliased_pairs(hmm: Hmm, rng: np.random.Generator, config: MergeConfig) -> IntArray:
    """Return rows of (state, state, 0) for states with the same modal observation."""
    states = 1 + np.argsort(hmm.modal_observation[1:], kind="stable")
    observations = hmm.modal_observation[states]
    # Number the pairs without listing them: each state is paired with the later states of its observation.
    partner_counts = np.searchsorted(observations, observations, "right") - np.arange(len(states)) - 1
    pair_ends = partner_counts.cumsum()
    pair_count = pair_ends[-1]
    if pair_count <= config.max_aliased_pair_count:
        pair_indexes = np.arange(pair_count)
    else:
        pair_indexes = rng.integers(pair_count, size=config.max_aliased_pair_count)
    first = np.searchsorted(pair_ends, pair_indexes, "right")
    second = first + pair_ends[first] - pair_indexes
    return np.column_stack([states[first], states[second], np.zeros_like(pair_indexes)])

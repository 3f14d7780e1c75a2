"""The change in an `Hmm`'s log marginal likelihood from a trial merge of states.

Each state-action's transitions, and each state's emissions, have a Dirichlet process prior. Both are stored
as links: an emission is a link to BOUNDARY_STATE under an additional action. Only the links into and out of
the merged states are scored, since the others contribute equally before and after the merge.
"""

import math
from typing import NamedTuple

import numpy as np

from clew.algorithms.counting import count_unique
from clew.algorithms.csr import build_indptr
from clew.algorithms.hash_table import HashTable
from clew.array_types import IntArray
from clew.jit.compiler import jit_struct
from clew.jit.records import Record
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.state_partition import StatePartition


@jit_struct
class _Links(NamedTuple):
    """A CSR table of the links out of each state, with an index of the links into each state."""

    indptr: IntArray
    source: IntArray
    action: IntArray
    label: IntArray  # Identifies the action together with the reward symbol or observation.
    target: IntArray
    counts: IntArray
    incoming_indptr: IntArray
    incoming_link: IntArray

    @classmethod
    def from_hmm(cls, hmm: Hmm) -> _Links:
        transitions = hmm.transitions
        emissions = hmm.emissions
        action_count = hmm.sequence.action_count
        sources = np.append(transitions.state_action // action_count, emissions.state)
        order = np.argsort(sources, kind="stable")
        emission_actions = np.full_like(emissions.state, action_count)
        actions = np.append(transitions.state_action % action_count, emission_actions)[order]
        symbols = np.append(transitions.reward_symbol, emissions.observation)[order]
        targets = np.append(transitions.next_state, np.full_like(emissions.state, BOUNDARY_STATE))[order]
        return cls(
            indptr=build_indptr(sources, hmm.state_count),
            source=sources[order],
            action=actions,
            label=count_unique(symbols * (action_count + 1) + actions).inverse,
            target=targets,
            counts=np.append(transitions.counts, emissions.counts)[order].astype(np.int64),
            incoming_indptr=build_indptr(targets, hmm.state_count),
            incoming_link=np.argsort(targets, kind="stable"),
        )


class _ScoreCounters(Record):
    scored_link_count: int


@jit_struct
class MergeScorer(NamedTuple):
    links: _Links
    concentration: float
    link_penalty: float  # Nats for each distinct link: log(state_count / concentration).
    # The counts that have been scored so far. A key identifies a merged link or, if negative, a state-action.
    count_keys: HashTable
    count_values: IntArray
    counters: _ScoreCounters

    @classmethod
    def from_hmm(cls, hmm: Hmm) -> MergeScorer:
        links = _Links.from_hmm(hmm)
        max_key_count = 2 * len(links.counts)
        return cls(
            links=links,
            concentration=hmm.concentration,
            link_penalty=math.log(hmm.state_count / hmm.concentration),
            count_keys=HashTable.create(max_key_count),
            count_values=np.zeros(max_key_count, np.int64),
            counters=_ScoreCounters.create(),
        )

    def compute_gain(self, partition: StatePartition) -> float:
        """Return the gain in nats from committing the partition's trial."""
        gain = self.score_trial_links(partition, True) - self.score_trial_links(partition, False)
        # A shared emission is no evidence that two states are equal. A heuristic penalty for each absorbed
        # state offsets the likelihood that it gains.
        for index in range(partition.trial.root_count):
            root = partition.trial_roots[index]
            if partition.trial_parent[root] != root:
                gain -= np.log(len(partition.root)) + self.concentration * np.log(
                    partition.visit_counts[root]
                )
        return gain

    def score_trial_links(self, partition: StatePartition, is_merged: bool) -> float:
        """Return the log marginal likelihood of the links of the trial's states, merged or unmerged."""
        links = self.links
        score = 0.0
        self.count_keys.clear()
        for index in range(partition.trial.root_count):
            root = partition.trial_roots[index]
            member = root
            while True:
                for link in range(links.indptr[member], links.indptr[member + 1]):
                    score += self.score_link(partition, link, is_merged, True)
                for position in range(links.incoming_indptr[member], links.incoming_indptr[member + 1]):
                    link = links.incoming_link[position]
                    if not partition.is_in_trial(links.source[link]):
                        score += self.score_link(partition, link, is_merged, False)
                member = partition.next_member[member]
                if member == root:
                    break
        return score

    def score_link(self, partition: StatePartition, link: int, is_merged: bool, is_outgoing: bool) -> float:
        """Add the count of `link` to those scored so far, and return the change in the score.

        The normalizing term is included only if `is_outgoing`, since the trial changes no other totals.
        """
        links = self.links
        state_count = len(partition.root)
        source = partition.root[links.source[link]]
        target = partition.root[links.target[link]]
        if is_merged:
            source = partition.find_trial_root(source)
            target = partition.find_trial_root(target)
        self.counters.scored_link_count += 1

        count = links.counts[link]
        old_count = self.add_count((links.label[link] * state_count + source) * state_count + target, count)
        score = math.lgamma(old_count + count) - (math.lgamma(old_count) if old_count else self.link_penalty)
        if is_outgoing:
            old_total = self.add_count(-1 - links.action[link] * state_count - source, count)
            alpha = self.concentration
            score -= math.lgamma(old_total + count + alpha) - math.lgamma(old_total + alpha)
        return score

    def add_count(self, key: int, count: int) -> int:
        """Add `count` to the value of `key`, and return the previous value."""
        key_count = self.count_keys.get_size()
        index = self.count_keys.insert(key)
        old_count = self.count_values[index] if index < key_count else 0
        self.count_values[index] = old_count + count
        return old_count

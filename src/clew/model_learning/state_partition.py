"""A union-find structure over states, in which a trial merge can be committed or rolled back."""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.records import Record

_NOT_IN_TRIAL: Final = -1


class _TrialCounters(Record):
    root_count: int


@jit_struct
class StatePartition(NamedTuple):
    """Each array has shape (state_count,)."""

    visit_counts: FloatArray
    root: IntArray  # The representative of each state's committed set.
    next_member: IntArray  # The members of a committed set form a circular list.
    trial_parent: IntArray  # For each root: its parent in the trial merge, itself, or _NOT_IN_TRIAL.
    trial_roots: IntArray  # The first `trial.root_count` elements are the roots that the trial involves.
    trial: _TrialCounters

    @classmethod
    def create(cls, visit_counts: FloatArray) -> StatePartition:
        """Put each state in a set of its own."""
        state_count = len(visit_counts)
        return cls(
            visit_counts=visit_counts,
            root=np.arange(state_count),
            next_member=np.arange(state_count),
            trial_parent=np.full(state_count, _NOT_IN_TRIAL),
            trial_roots=np.zeros(state_count, np.int64),
            trial=_TrialCounters.create(),
        )

    def is_in_trial(self, state: int) -> bool:
        return self.trial_parent[self.root[state]] != _NOT_IN_TRIAL  # type: ignore[no-any-return]

    def find_trial_root(self, state: int) -> int:
        """Return the root that `state` would have if the trial were committed."""
        root: int = self.root[state]
        while self.trial_parent[root] != _NOT_IN_TRIAL and self.trial_parent[root] != root:
            root = self.trial_parent[root]
        return root

    def join(self, first: int, second: int) -> None:
        """Merge two trial roots in the trial. The one with more visits remains a root."""
        for root in (first, second):
            if self.trial_parent[root] == _NOT_IN_TRIAL:
                self.trial_parent[root] = root
                self.trial_roots[self.trial.root_count] = root
                self.trial.root_count += 1
        if self.visit_counts[first] >= self.visit_counts[second]:
            self.trial_parent[second] = first
        else:
            self.trial_parent[first] = second

    def clear_trial(self) -> None:
        """Begin a new trial. This rolls back the previous one, unless it was committed."""
        for index in range(self.trial.root_count):
            self.trial_parent[self.trial_roots[index]] = _NOT_IN_TRIAL
        self.trial.root_count = 0

    def commit_trial(self) -> None:
        for index in range(self.trial.root_count):
            old_root = self.trial_roots[index]
            new_root = self.find_trial_root(old_root)
            if new_root == old_root:
                continue
            member = old_root
            while self.root[member] != new_root:
                self.root[member] = new_root
                member = self.next_member[member]
            # Swapping two successors splices the two circular lists.
            old_successor = self.next_member[old_root]
            self.next_member[old_root] = self.next_member[new_root]
            self.next_member[new_root] = old_successor

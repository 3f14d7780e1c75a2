"""Sparse beliefs in preallocated storage, and the Bayes update that computes their successors."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IndexArray
from clew.jit.compiler import jit_struct, to_unsigned
from clew.jit.records import Record, allocate_records
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel

# Zero mass marks an entry as unlisted, so these floors prevent a listed entry from underflowing to zero.
_MIN_CLASS_MASS: Final = 1e-150
_MIN_PAIR_MASS: Final = 1e-200


class _BeliefHeader(Record):
    start: np.uint32  # The belief's entries in `BeliefStack.states` and `.weights` are [start, end).
    end: np.uint32
    observation: np.uint32  # The observation that led to this belief.
    action: np.uint32  # For a successor: the action that led to it.
    probability: float  # For a successor: P(observation | parent belief, action).
    best_vector: int  # Set by `AlphaVectorBound.evaluate`.
    upper_bound: float  # Set by `SawtoothBound.evaluate`.


class _StackCounters(Record):
    belief_count: int
    entry_count: int


@jit_struct
class BeliefStack(NamedTuple):
    """A list of sparse beliefs with a fixed capacity. Methods identify a belief by its index."""

    headers: NDArray[Any]  # `_BeliefHeader` records.
    states: IndexArray
    weights: FloatArray
    counters: _StackCounters

    @classmethod
    def create(cls, max_belief_count: int, max_entry_count: int) -> BeliefStack:
        return cls(
            headers=allocate_records(_BeliefHeader, max_belief_count),
            states=np.empty(max_entry_count, np.uint32),
            weights=np.empty(max_entry_count),
            counters=_StackCounters.create(),
        )

    def get_size(self) -> int:
        return self.counters.belief_count

    def clear(self) -> None:
        self.counters.belief_count = 0
        self.counters.entry_count = 0

    def has_capacity(self, support_size: int) -> bool:
        """Return whether one more belief, over `support_size` states, fits."""
        has_free_header = self.counters.belief_count < len(self.headers)
        return has_free_header and self.counters.entry_count + support_size <= len(self.states)

    def push(self, source: BeliefStack, index: int, min_weight: float) -> None:
        """Append belief `index` of `source`, renormalized over the states with weight above `min_weight`."""
        counters = self.counters
        original = source.headers[index]
        copy = self.headers[counters.belief_count]
        copy.start = counters.entry_count
        total_weight = 0.0
        for entry in range(original.start, original.end):
            if source.weights[entry] > min_weight:
                self.states[counters.entry_count] = source.states[entry]
                self.weights[counters.entry_count] = source.weights[entry]
                counters.entry_count += 1
                total_weight += source.weights[entry]
        copy.end = counters.entry_count
        copy.observation = original.observation
        copy.upper_bound = original.upper_bound
        counters.belief_count += 1
        for entry in range(copy.start, copy.end):
            self.weights[entry] /= total_weight

    def swap_entries(self, entry: int, other: int) -> None:
        self.states[entry], self.states[other] = self.states[other], self.states[entry]
        self.weights[entry], self.weights[other] = self.weights[other], self.weights[entry]

    def compute_expectation(self, index: int, state_values: FloatArray) -> float:
        """Return the mean of `state_values`, of shape (state_count,), under belief `index`."""
        total = 0.0
        for entry in range(self.headers[index].start, self.headers[index].end):
            total += self.weights[entry] * state_values[self.states[entry]]
        return total


class _UpdaterCounters(Record):
    cost: float


@jit_struct
class BeliefUpdater(NamedTuple):
    """Computes the successors of a belief: one posterior for each action and possible observation."""

    model: FactoredModel
    successors: BeliefStack  # The output.
    counters: _UpdaterCounters
    # Sparse accumulators: dense arrays that are zero between calls, with lists of their nonzero indexes.
    class_mass: FloatArray
    active_classes: IndexArray
    pair_mass: FloatArray
    active_pairs: IndexArray
    observation_slots: IndexArray  # 1 + the index of each observation's successor. Zero between calls.

    @classmethod
    def create(cls, model: FactoredModel) -> BeliefUpdater:
        return cls(
            model=model,
            successors=BeliefStack.create(
                model.observation_count * model.action_count, model.pair_count * model.action_count
            ),
            counters=_UpdaterCounters.create(),
            class_mass=np.zeros(model.class_count),
            active_classes=np.zeros(model.class_count + 1, np.uint32),
            pair_mass=np.zeros(model.pair_count),
            active_pairs=np.zeros(model.pair_count + 1, np.uint32),
            observation_slots=np.zeros(model.observation_count, np.uint32),
        )

    def expand_start(self) -> None:
        """Set `successors` to the beliefs after each initial observation, labeled with action 0."""
        self.successors.clear()
        class_count = self.predict_classes(self.model.start_row, 1.0, 0)
        self.split_by_observation(class_count, 0)

    def expand_all_actions(self, beliefs: BeliefStack, index: int) -> None:
        """Set `successors` to those of belief `index` under every available action."""
        action_mask = self.model.action_mask[beliefs.headers[index].observation]
        self.successors.clear()
        for action in range(len(action_mask)):
            if action_mask[action]:
                self.append_successors(beliefs, index, action)

    def append_successors(self, beliefs: BeliefStack, index: int, action: int) -> None:
        """Append to `successors` those of belief `index` under `action`."""
        class_count = 0
        for entry in range(beliefs.headers[index].start, beliefs.headers[index].end):
            row = beliefs.states[entry] * self.model.action_count + action
            class_count = self.predict_classes(row, beliefs.weights[entry], class_count)
        self.split_by_observation(class_count, action)

    def predict_classes(self, row: int, weight: float, class_count: int) -> int:
        """The prediction step: add `weight` times one row of the transition matrix to `class_mass`.

        `class_count` is the length of `active_classes`. Return its new length.
        """
        transitions = self.model.transitions
        start = transitions.indptr[row]
        end = transitions.indptr[row + 1]
        for entry in range(start, end):
            emission_class = transitions.indices[entry]
            self.active_classes[to_unsigned(class_count)] = emission_class
            class_count += self.class_mass[emission_class] == 0
            self.class_mass[emission_class] += max(weight * transitions.probabilities[entry], _MIN_CLASS_MASS)
        self.counters.cost += cost_model.estimate_belief_prediction(end - start)
        return class_count

    def predict_pairs(self, class_count: int) -> int:
        """Move `class_mass` through the emission matrix to `pair_mass`. Return the number of active pairs."""
        emissions = self.model.emissions
        pair_count = 0
        for emission_class in self.active_classes[:class_count]:
            mass = self.class_mass[emission_class]
            for entry in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
                pair = emissions.indices[entry]
                self.active_pairs[to_unsigned(pair_count)] = pair
                pair_count += self.pair_mass[pair] == 0
                self.pair_mass[pair] += max(mass * emissions.probabilities[entry], _MIN_PAIR_MASS)
            self.class_mass[emission_class] = 0
        return pair_count

    def split_by_observation(self, class_count: int, action: int) -> None:
        """The correction step: append one posterior for each observation, by a counting sort of the pairs."""
        model = self.model
        successors = self.successors
        counters = successors.counters
        slots = self.observation_slots
        pairs = self.active_pairs[: self.predict_pairs(class_count)]
        first_successor = counters.belief_count

        # Sum each observation's probability, and count its states in `end`.
        for pair in pairs:
            observation = model.pair_observation[pair]
            if not slots[observation]:
                successor = successors.headers[counters.belief_count]
                successor.observation = observation
                successor.action = action
                successor.probability = 0.0
                successor.end = 0
                counters.belief_count += 1
                slots[observation] = counters.belief_count
            successor = successors.headers[slots[observation] - to_unsigned(1)]
            successor.probability += self.pair_mass[pair]
            successor.end += 1

        # Reserve each successor's entries. `end` becomes its write position.
        for index in range(first_successor, counters.belief_count):
            successor = successors.headers[index]
            successor.start = counters.entry_count
            counters.entry_count += successor.end
            successor.end = successor.start

        for pair in pairs:
            successor = successors.headers[slots[model.pair_observation[pair]] - to_unsigned(1)]
            successors.states[successor.end] = model.pair_state[pair]
            successors.weights[successor.end] = self.pair_mass[pair] / successor.probability
            successor.end += 1
            self.pair_mass[pair] = 0
        for index in range(first_successor, counters.belief_count):
            slots[successors.headers[index].observation] = 0
        self.counters.cost += cost_model.estimate_belief_correction(len(pairs))

"""The forward algorithm for an `Hmm`, with a sparse belief and smoothed probabilities.

Counts are smoothed by absolute discounting (Ney, Essen and Kneser, 1994). The probability that this takes
from a state-action goes to a jump: a transition to any state that emits the next observation. So the filter
recovers after a step that the model has never counted.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import sum_by_index
from clew.algorithms.csr import build_indptr
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct
from clew.jit.random import Rng, draw_uniform
from clew.jit.records import Record, to_record
from clew.model_learning.cost_model import estimate_filtering_cost
from clew.model_learning.hmm import BOUNDARY_STATE, EmissionCounts, Hmm, TransitionCounts
from clew.model_learning.sequence import decode_ending
from clew.model_learning.trellis import BeamConfig, Trellis

NO_STATE: Final = -1  # The filter's state after an observation that no state emits.
_MIN_JUMP_PROBABILITY: Final = 1e-12


@dataclass(frozen=True)
class FilterConfig:
    # Subtracted from each count. Higher lets EM remove a transition that one row used, but underfits.
    count_discount: float = 0.6
    # A state-action with only one transition is not discounted if its count exceeds this.
    # Lower trusts determinism on less evidence.
    deterministic_count_threshold: int = 2
    # Jumps are followed only if their weight exceeds this fraction of the counted transitions' weight.
    # Lower is more exact, but each jump visits every state that emits the observation.
    min_jump_ratio: float = 0.02
    # The probability that a jump ends the episode or emits a new observation.
    # Lower penalizes a model more for failing to predict those.
    unseen_outcome_probability: float = 1e-3
    # See `BeamConfig.threshold`.
    beam_threshold: float = 1e-4


SMOOTHED_FILTER: Final = FilterConfig()
UNSMOOTHED_FILTER: Final = FilterConfig(count_discount=0.0)


def compute_transition_probabilities(hmm: Hmm, config: FilterConfig = SMOOTHED_FILTER) -> FloatArray:
    """Return the probability of each transition. A state-action's remainder is its jump probability."""
    counts = hmm.transitions.counts
    totals = hmm.action_totals[hmm.transitions.state_action]
    is_deterministic = (counts == totals) & (counts > config.deterministic_count_threshold)
    pseudo_count = hmm.concentration if config.count_discount > 0 else 0.0
    return np.asarray((counts - config.count_discount * ~is_deterministic) / (totals + pseudo_count))


class _ScanCounters(Record):
    expansion_count: int
    transition_count: int


@jit_struct
class ForwardFilter(NamedTuple):
    action_count: int
    transitions: TransitionCounts
    transition_probability: FloatArray  # For each transition.
    jump_probability: FloatArray  # For each state-action.
    emissions: EmissionCounts
    emission_probability: FloatArray  # For each emission.
    unseen_emission_probability: FloatArray  # For each state: that of all observations it has not emitted.
    # A CSR table of the states that emit each observation, and the fraction of all rows in which they do.
    emitter_indptr: IntArray
    emitter_state: IntArray
    emitter_frequency: FloatArray
    observation_frequency: FloatArray
    trellis: Trellis
    counters: _ScanCounters
    config: FilterConfig

    @classmethod
    def from_hmm(
        cls, hmm: Hmm, rng: Rng, config: FilterConfig = SMOOTHED_FILTER, keep_mask: BoolArray | None = None
    ) -> ForwardFilter:
        """Build a filter for `hmm`. Restart its trellis at BOUNDARY_STATE before each episode.

        Args:
            rng: For sampling predecessors and paths.
            keep_mask: (state_count,). Transitions into the other states become jumps. Default: keep all.
        """
        keep_mask = np.ones(hmm.state_count, bool) if keep_mask is None else keep_mask
        transitions = hmm.transitions
        transition_probability = compute_transition_probabilities(hmm, config)
        transition_probability *= keep_mask[transitions.next_state]
        transition_mass = sum_by_index(
            transitions.state_action, transition_probability, hmm.state_action_count
        )

        emissions = hmm.emissions
        is_noisy = np.diff(emissions.indptr) > 1
        discounted_counts = emissions.counts - config.count_discount * is_noisy[emissions.state]
        emission_probability = discounted_counts / hmm.visit_counts[emissions.state]
        emission_mass = sum_by_index(emissions.state, emission_probability, hmm.state_count)

        emitters = np.flatnonzero((emissions.state != BOUNDARY_STATE) & keep_mask[emissions.state])
        emitters = emitters[np.argsort(emissions.observation[emitters], kind="stable")]
        emitted_observations = emissions.observation[emitters]
        emitter_frequency = emissions.counts[emitters] / hmm.sequence.row_count
        return cls(
            action_count=hmm.sequence.action_count,
            transitions=transitions,
            transition_probability=transition_probability,
            jump_probability=np.maximum(1 - transition_mass, _MIN_JUMP_PROBABILITY),
            emissions=emissions,
            emission_probability=emission_probability,
            unseen_emission_probability=np.where(is_noisy, np.maximum(1 - emission_mass, 0), 0),
            emitter_indptr=build_indptr(emitted_observations, int(emitted_observations.max()) + 1),
            emitter_state=emissions.state[emitters],
            emitter_frequency=emitter_frequency,
            observation_frequency=sum_by_index(emitted_observations, emitter_frequency),
            # The additional state is NO_STATE, which indexes the last element.
            trellis=Trellis.create(hmm.state_count + 1, BeamConfig(config.beam_threshold), rng),
            counters=_ScanCounters.create(),
            config=to_record(config),
        )

    @property
    def cost(self) -> int:
        """The cost of all updates so far, in `ComputeBudget` units."""
        return estimate_filtering_cost(
            self.trellis.cursor.add_count, self.counters.expansion_count, self.counters.transition_count
        )

    def update(self, action: int, reward_symbol: int, observation: int) -> float:
        """Condition the belief on one step. Return the predicted probability of the step's outcome."""
        trellis = self.trellis
        transitions = self.transitions
        is_terminal = decode_ending(reward_symbol) != Ending.CONTINUES
        is_in_range = observation < len(self.observation_frequency)
        frequency = self.observation_frequency[observation] if is_in_range else 0.0

        transition_weight = 0.0
        jump_weight = 0.0
        jump_source = trellis.cursor.begin
        for entry in range(trellis.cursor.begin, trellis.cursor.end):
            weight = trellis.weight[entry]
            has_state = trellis.state[entry] != NO_STATE
            state_action = trellis.state[entry] * self.action_count + action
            entry_jump_weight = weight * self.jump_probability[state_action] if has_state else weight
            jump_weight += entry_jump_weight
            # All jumps share one predecessor, chosen by weighted reservoir sampling.
            if (
                jump_weight == entry_jump_weight
                or draw_uniform(trellis.rng) * jump_weight < entry_jump_weight
            ):
                jump_source = entry
            if not has_state:
                continue

            begin = transitions.indptr[state_action]
            end = transitions.indptr[state_action + 1]
            self.counters.expansion_count += 1
            self.counters.transition_count += end - begin
            for transition in range(begin, end):
                if transitions.reward_symbol[transition] == reward_symbol:
                    next_state = transitions.next_state[transition]
                    next_weight = weight * self.transition_probability[transition]
                    if not is_terminal:
                        next_weight *= self.get_emission_probability(next_state, observation, frequency)
                    if next_weight > 0:
                        transition_weight += next_weight
                        trellis.add(next_state, next_weight, entry)

        if is_terminal or frequency == 0:
            next_state = BOUNDARY_STATE if is_terminal else NO_STATE
            trellis.add(next_state, jump_weight * self.config.unseen_outcome_probability, jump_source)
        elif jump_weight * frequency > self.config.min_jump_ratio * transition_weight:
            for emitter in range(self.emitter_indptr[observation], self.emitter_indptr[observation + 1]):
                next_weight = jump_weight * self.emitter_frequency[emitter]
                trellis.add(self.emitter_state[emitter], next_weight, jump_source)
        return trellis.advance()

    def get_emission_probability(self, state: int, observation: int, frequency: float) -> float:
        """Return P(observation | state), backing off to the observation's overall `frequency`."""
        for emission in range(self.emissions.indptr[state], self.emissions.indptr[state + 1]):
            if self.emissions.observation[emission] == observation:
                return self.emission_probability[emission]  # type: ignore[no-any-return]
        return self.unseen_emission_probability[state] * frequency  # type: ignore[no-any-return]

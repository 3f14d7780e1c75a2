"""The forward-backward algorithm with sparse transitions and emissions, and backward sampling.

Each row has a *context*, which lists the states that can emit it. The lattice has an element for each row and
each state of its context. Besides its edges, a state-action can *jump* to any state, so that a step that the
model has never counted does not end the inference.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.jit.random import Rng, sample_weighted

_MIN_BELIEF: Final = 1e-9  # A state with a lower probability is not expanded.


@jit_struct
class EmissionTable(NamedTuple):
    """A CSR table of the states that can emit each context."""

    row_context: IntArray
    indptr: IntArray
    state: IntArray
    likelihood: FloatArray


@jit_struct
class Transitions(NamedTuple):
    """A CSR table of the edges from each `(action * symbol_count + symbol) * state_count + state`."""

    indptr: IntArray
    next_state: IntArray
    probability: FloatArray
    jump_probability: FloatArray  # (input_count, state_count)
    jump_symbol_probability: FloatArray  # (input_count, symbol_count)
    jump_target_probability: FloatArray  # (state_count,)


@jit_struct
class Lattice(NamedTuple):
    """The rows to explain, and the results of the two passes."""

    action: IntArray
    symbol: IntArray
    is_first: BoolArray
    behavior_index: IntArray  # For each row, a row of `behavior_likelihood`.
    behavior_likelihood: FloatArray  # (any, state_count): that of the action that was chosen in a row.
    indptr: IntArray
    forward: FloatArray  # The filtered probabilities.
    backward: FloatArray  # Their factors to the smoothed probabilities.
    row_likelihood: FloatArray
    scratch: FloatArray  # (state_count,)


@jit_struct
class ExpectedCounts(NamedTuple):
    edge: FloatArray
    edge_reward: FloatArray
    emission: FloatArray  # For each entry of the `EmissionTable`.
    behavior: FloatArray  # The shape of `behavior_likelihood`.


@jit_kernel
def run_forward(lattice: Lattice, transitions: Transitions, emissions: EmissionTable) -> None:
    """Fill `forward` and `row_likelihood`. An episode's first row follows state 0."""
    predicted = lattice.scratch
    forward = lattice.forward
    state_count = len(predicted)
    symbol_count = transitions.jump_symbol_probability.shape[1]
    previous_entry = 0
    for row in range(len(lattice.action)):
        action = lattice.action[row]
        begin = lattice.indptr[row]
        size = lattice.indptr[row + 1] - begin
        entry = emissions.indptr[emissions.row_context[row]]
        for index in range(size):
            predicted[emissions.state[entry + index]] = 0.0  # The other elements are never read.

        is_first = lattice.is_first[row]
        first_key = (action * symbol_count + lattice.symbol[row]) * state_count
        jump_weight = 0.0
        for index in range(1 if is_first else begin - lattice.indptr[row - 1]):
            weight = 1.0 if is_first else forward[lattice.indptr[row - 1] + index]
            if weight > _MIN_BELIEF:
                state = 0 if is_first else emissions.state[previous_entry + index]
                jump_weight += weight * transitions.jump_probability[action, state]
                key = first_key + state
                for edge in range(np.uint64(transitions.indptr[key]), np.uint64(transitions.indptr[key + 1])):
                    predicted[np.uint64(transitions.next_state[edge])] += (
                        weight * transitions.probability[edge]
                    )
        jump_weight *= transitions.jump_symbol_probability[action, lattice.symbol[row]]

        total = 0.0
        for index in range(size):
            state = emissions.state[entry + index]
            weight = predicted[state] + jump_weight * transitions.jump_target_probability[state]
            weight *= emissions.likelihood[entry + index]
            weight *= lattice.behavior_likelihood[lattice.behavior_index[row], state]
            forward[begin + index] = weight
            total += weight
        for index in range(size):
            forward[begin + index] *= 1 / total
        lattice.row_likelihood[row] = total
        previous_entry = entry


@jit_kernel
def run_backward(
    lattice: Lattice,
    transitions: Transitions,
    emissions: EmissionTable,
    row_weights: FloatArray,
    rewards: FloatArray,
    counts: ExpectedCounts,
) -> None:
    """Fill `backward`, which must be all ones, and add to `counts`. Call it after `run_forward`."""
    message = lattice.scratch
    message[:] = 0.0
    state_count = len(message)
    symbol_count = transitions.jump_symbol_probability.shape[1]
    for row in range(len(lattice.action) - 1, -1, -1):
        action = lattice.action[row]
        begin = lattice.indptr[row]
        size = lattice.indptr[row + 1] - begin
        entry = emissions.indptr[emissions.row_context[row]]
        behavior_index = lattice.behavior_index[row]
        scale = 1 / lattice.row_likelihood[row]
        jump_message = 0.0
        for index in range(size):
            state = emissions.state[entry + index]
            backward = lattice.backward[begin + index]
            count = row_weights[row] * lattice.forward[begin + index] * backward
            counts.emission[entry + index] += count
            counts.behavior[behavior_index, state] += count
            likelihood = (
                emissions.likelihood[entry + index] * lattice.behavior_likelihood[behavior_index, state]
            )
            message[state] = scale * likelihood * backward
            jump_message += message[state] * transitions.jump_target_probability[state]
        jump_message *= transitions.jump_symbol_probability[action, lattice.symbol[row]]

        is_first = lattice.is_first[row]
        first_key = (action * symbol_count + lattice.symbol[row]) * state_count
        previous_begin = 0 if is_first else lattice.indptr[row - 1]
        previous_entry = 0 if is_first else emissions.indptr[emissions.row_context[row - 1]]
        reward = rewards[row]
        for index in range(1 if is_first else begin - previous_begin):
            weight = 1.0 if is_first else lattice.forward[previous_begin + index]
            backward = 0.0
            if weight > _MIN_BELIEF:
                state = 0 if is_first else emissions.state[previous_entry + index]
                backward = jump_message * transitions.jump_probability[action, state]
                weight *= row_weights[row]
                key = first_key + state
                for edge in range(np.uint64(transitions.indptr[key]), np.uint64(transitions.indptr[key + 1])):
                    term = transitions.probability[edge] * message[np.uint64(transitions.next_state[edge])]
                    backward += term
                    counts.edge[edge] += weight * term
                    counts.edge_reward[edge] += weight * term * reward
            if not is_first:
                lattice.backward[previous_begin + index] = backward
        for index in range(size):
            message[emissions.state[entry + index]] = 0.0


@jit_kernel
def sample_states(
    lattice: Lattice, transitions: Transitions, emissions: EmissionTable, rng: Rng, states: IntArray
) -> None:
    """Fill `states` with a sample from the posterior. Call it after `run_forward`."""
    row_count = len(states)
    state_count = len(lattice.scratch)
    symbol_count = transitions.jump_symbol_probability.shape[1]
    for row in range(row_count - 1, -1, -1):
        begin = lattice.indptr[row]
        size = lattice.indptr[row + 1] - begin
        entry = emissions.indptr[emissions.row_context[row]]
        has_next = row + 1 < row_count and not lattice.is_first[row + 1]
        total = 0.0
        for index in range(size):
            weight = lattice.forward[begin + index]
            if has_next and weight > 0:
                state = emissions.state[entry + index]
                action = lattice.action[row + 1]
                symbol = lattice.symbol[row + 1]
                probability = transitions.jump_probability[action, state]
                probability *= transitions.jump_symbol_probability[action, symbol]
                probability *= transitions.jump_target_probability[states[row + 1]]
                key = (action * symbol_count + symbol) * state_count + state
                for edge in range(transitions.indptr[key], transitions.indptr[key + 1]):
                    if transitions.next_state[edge] == states[row + 1]:
                        probability += transitions.probability[edge]
                weight *= probability
            lattice.scratch[index] = weight
            total += weight
        states[row] = emissions.state[entry + sample_weighted(rng, lattice.scratch[:size], total)]

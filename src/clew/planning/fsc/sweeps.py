"""Kernels of policy evaluation: Gauss-Seidel sweeps for a controller's values and discounted occupancy.

With emission class c, node n, and the choice (a, n') that the rule (o, n) selects, the values satisfy

    V(c, n) = sum over (s, o) of emissions[c, (s, o)] * Q(s, a, n')
    Q(s, a, n') = reward[s, a] + discount * sum over c' of transitions[(s, a), c'] * V(c', n')

Values and occupancies have shape (class_count, node_count). Q-values have shape (state_count, choice_count).
"""

from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.vectors import add_scaled, compute_dot
from clew.array_types import IndexArray
from clew.jit.compiler import jit_kernel, jit_struct, to_signed, to_unsigned
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.vectors import (
    Float32Array,
    add_weighted_rows,
    compute_sum,
    fill_vector,
    has_value_above,
)

_MIN_PROPAGATED_MASS: Final = np.float32(1e-10)


@jit_struct
class GraphSweeper(NamedTuple):
    """The Markov chain that a policy graph induces on a model."""

    model: FactoredModel
    choices: IndexArray  # (observation_count, node_count)
    choice_scratch: Float32Array  # (choice_count,): one state's Q-values, or its outgoing probability mass.

    def compute_state_q(
        self, state_q: Float32Array, values: Float32Array, state: int, include_rewards: bool
    ) -> None:
        """Write the Q-value of each choice in `state` to `state_q`."""
        model = self.model
        transitions = model.transitions
        node_count = self.choices.shape[1]
        for action in range(model.action_count):
            action_q = state_q[action * node_count : (action + 1) * node_count]
            fill_vector(action_q, model.reward[state, action] * include_rewards)
            row = state * model.action_count + action
            start = transitions.indptr[row]
            end = transitions.indptr[row + 1]
            add_weighted_rows(
                action_q, values, transitions.indices, transitions.probabilities, start, end, model.discount
            )

    def compute_class_values(
        self, class_values: Float32Array, state_q: Float32Array, emission_class: int
    ) -> None:
        """Write the value of each node in `emission_class` to `class_values`, given its state's Q-values."""
        emissions = self.model.emissions
        fill_vector(class_values, 0)
        for entry in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
            probability = np.float32(emissions.probabilities[entry])
            choices = self.choices[self.model.pair_observation[emissions.indices[entry]]]
            for node in range(np.uint64(len(class_values))):
                class_values[node] += probability * state_q[choices[node]]

    def sweep(self, flat_values: Float32Array, include_rewards: bool) -> None:
        """Apply one Gauss-Seidel sweep in place. Without rewards, the sweep is a linear map."""
        model = self.model
        values = flat_values.reshape((model.class_count, self.choices.shape[1]))
        for state in range(model.state_count):
            self.compute_state_q(self.choice_scratch, values, state, include_rewards)
            for emission_class in range(model.class_indptr[state], model.class_indptr[state + 1]):
                self.compute_class_values(values[emission_class], self.choice_scratch, emission_class)

    def push_state_mass(
        self, pending: Float32Array, occupancy: Float32Array, state: int, active_nodes: IndexArray
    ) -> int:
        """Move the mass of `state` from `pending` to `occupancy`, and add its successors to `pending`.

        `active_nodes` is scratch space of shape (node_count,). Return the number of rules that were applied.
        """
        model = self.model
        emissions = model.emissions
        choice_mass = self.choice_scratch
        rule_count = 0
        for emission_class in range(model.class_indptr[state], model.class_indptr[state + 1]):
            mass = pending[emission_class]
            if not has_value_above(mass, _MIN_PROPAGATED_MASS):
                continue
            active_count = 0
            for node in range(np.uint64(len(mass))):  # A branch-free list is faster than a test per node.
                active_nodes[to_unsigned(active_count)] = node
                active_count += mass[node] > _MIN_PROPAGATED_MASS
            start = emissions.indptr[emission_class]
            end = emissions.indptr[emission_class + 1]
            for entry in range(start, end):
                choices = self.choices[model.pair_observation[emissions.indices[entry]]]
                probability = np.float32(emissions.probabilities[entry])
                for position in range(np.uint64(active_count)):
                    active_node = active_nodes[position]
                    choice_mass[choices[active_node]] += probability * mass[active_node]
            add_scaled(occupancy[emission_class], np.float32(1), mass)
            fill_vector(mass, 0)
            rule_count += active_count * to_signed(end - start)
        if rule_count:
            self.push_choice_mass(pending, state)
        return rule_count

    def push_choice_mass(self, pending: Float32Array, state: int) -> None:
        """Add the discounted successors of the mass in `choice_scratch` to `pending`, and zero that mass."""
        model = self.model
        transitions = model.transitions
        node_count = self.choices.shape[1]
        for action in range(model.action_count):
            action_mass = self.choice_scratch[action * node_count : (action + 1) * node_count]
            row = state * model.action_count + action
            for entry in range(transitions.indptr[row], transitions.indptr[row + 1]):
                weight = np.float32(model.discount * transitions.probabilities[entry])
                add_scaled(pending[transitions.indices[entry]], weight, action_mass)
            fill_vector(action_mass, 0)


@jit_kernel
def run_sweeps(sweeper: GraphSweeper, flat_values: Float32Array, sweep_count: int) -> None:
    """Apply `sweep_count` Gauss-Seidel sweeps to `flat_values` in place."""
    for _ in range(sweep_count):
        sweeper.sweep(flat_values, True)


@jit_kernel
def propagate_occupancy(
    sweeper: GraphSweeper,
    pending: Float32Array,
    occupancy: Float32Array,
    tail: Float32Array,
    active_nodes: IndexArray,
    max_pass_count: int,
    mass_tolerance: float,
) -> tuple[int, int, int]:
    """Compute the discounted occupancy by pushing probability mass forward through the chain.

    Args:
        sweeper: The chain.
        pending: The initial distribution. It is overwritten.
        occupancy: Zeros, to which the propagated mass is added.
        tail: Zeros, which receive an estimate of the occupancy that further passes would add.
        active_nodes: Scratch space of shape (node_count,).
        max_pass_count: The limit on passes over the states.
        mass_tolerance: Propagation stops when no more mass than this is pending.

    Returns:
        The number of passes, and the numbers of states and of rules that they visited.
    """
    halfway_pass = max_pass_count // 2
    pass_count = 0
    state_visit_count = 0
    rule_visit_count = 0
    pending_mass = 1.0
    halfway_mass = 1.0
    fill_vector(sweeper.choice_scratch, 0)
    while pending_mass > mass_tolerance and pass_count < max_pass_count:
        if pass_count == halfway_pass:
            halfway_mass = pending_mass
            add_scaled(tail.reshape(-1), np.float32(-1), occupancy.reshape(-1))
        for state in range(sweeper.model.state_count - 1, -1, -1):
            rule_count = sweeper.push_state_mass(pending, occupancy, state, active_nodes)
            state_visit_count += rule_count > 0
            rule_visit_count += rule_count
        pending_mass = compute_sum(pending.reshape(-1))
        pass_count += 1

    # Extrapolate the occupancy that the second half of the passes added, as a geometric series.
    decay = 0.0
    if pending_mass > mass_tolerance:
        decay = min(pending_mass / halfway_mass, sweeper.model.discount**halfway_pass)
    series_sum = np.float32(decay / (1 - decay))
    for emission_class in range(len(tail)):
        for node in range(np.uint64(tail.shape[1])):
            second_half = tail[emission_class, node] + occupancy[emission_class, node]
            tail[emission_class, node] = second_half * series_sum
    return pass_count, state_visit_count, rule_visit_count


@jit_kernel
def compute_q_and_residuals(
    sweeper: GraphSweeper,
    values: Float32Array,
    weights: Float32Array,
    q_values: Float32Array,
    residuals: Float32Array,
) -> tuple[float, float]:
    """Fill `q_values` from `values`, and sum the Bellman residuals.

    `weights` has the shape of `values`. `residuals` is scratch space of shape (node_count,).

    Returns:
        The weighted sum of the residuals, and that of their absolute values. If `weights` is the occupancy,
        the first is the true start value minus the start value in `values`.
    """
    model = sweeper.model
    signed_sum = 0.0
    absolute_sum = 0.0
    for state in range(model.state_count):
        sweeper.compute_state_q(q_values[state], values, state, True)
        for emission_class in range(model.class_indptr[state], model.class_indptr[state + 1]):
            sweeper.compute_class_values(residuals, q_values[state], emission_class)
            add_scaled(residuals, np.float32(-1), values[emission_class])
            signed_sum += float(compute_dot(residuals, weights[emission_class]))
            for node in range(np.uint64(len(residuals))):
                residuals[node] = abs(residuals[node])
            absolute_sum += float(compute_dot(residuals, weights[emission_class]))
    return signed_sum, absolute_sum

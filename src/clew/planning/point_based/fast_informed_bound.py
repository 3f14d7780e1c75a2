"""The fast informed bound (FIB; Hauskrecht, 2000), an upper bound on the optimal value of a POMDP.

It is the optimal value for an agent that learns each state one step late, and the fixed point of

    Q(s, a) = reward[s, a] + discount * sum over o of max over a' of sum over s' of P(s', o | s, a) Q(s', a')
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.planning import cost_model
from clew.planning.fsc.factored_model import UNAVAILABLE_Q, FactoredModel

_RELATIVE_TOLERANCE: Final = 1e-7
_ROW_SUM_TOLERANCE: Final = 1e-12


@dataclass(frozen=True)
class FastInformedBoundConfig:
    # The limit on one bound's cost. More iterations give a tighter bound, but delay the HSVI trials.
    max_cost: int = 150_000_000
    # Convergence is tested after each batch of iterations. Batches double in size, up to `max_batch_cost`.
    # Larger ones have less overhead, but run further past convergence.
    initial_batch_size: int = 16
    max_batch_cost: int = 2_000_000


_CONFIG: Final = FastInformedBoundConfig()


def compute_fast_informed_bound(
    model: FactoredModel, discount: float, initial_q: FloatArray, budget: ComputeBudget
) -> tuple[FloatArray, float]:
    """Compute the infinite-horizon bound.

    `initial_q` is an upper bound of shape (state_count, action_count), so every iterate is one too.
    Return the Q-values and the bound at the initial belief.
    """
    is_available = initial_q > UNAVAILABLE_Q
    can_extrapolate = discount < 1 and not _can_terminate(model)
    max_iterations = _CONFIG.max_cost // _estimate_iteration_cost(model) + 1
    q_values = np.maximum(initial_q, UNAVAILABLE_Q)
    start_bound = math.inf
    for iterate in _run_batches(model, discount, q_values, max_iterations, budget):
        q_values = iterate.q_values
        start_bound = iterate.previous_start_bound
        change = (q_values - iterate.previous_q_values)[is_available]
        if can_extrapolate:
            # A decrease that all Q-values share recurs, discounted, in every later step (MacQueen, 1966).
            shift = min(change.max(), 0) * discount / (1 - discount)
            if shift:
                q_values = q_values + shift
                start_bound += shift / discount
            residual = np.ptp(change)
        else:
            residual = abs(change).max()
        if residual <= _RELATIVE_TOLERANCE * (1 - discount) * abs(start_bound):
            break
    return q_values, start_bound


def compute_finite_horizon_informed_bound(
    model: FactoredModel, discount: float, step_limit: int, budget: ComputeBudget
) -> float:
    """Return the bound over `step_limit` steps at the initial belief, or infinity if it costs too much."""
    if step_limit * _estimate_iteration_cost(model) > _CONFIG.max_cost:
        return math.inf
    *_, last = _run_batches(model, discount, np.zeros_like(model.reward), step_limit + 1, budget)
    return last.previous_start_bound


def _can_terminate(model: FactoredModel) -> bool:
    transitions = model.transitions
    row_sums = np.add.reduceat(np.append(transitions.probabilities, 0), transitions.indptr[:-1])
    has_empty_row = not np.diff(transitions.indptr).all()
    return has_empty_row or bool(row_sums.min() <= 1 - _ROW_SUM_TOLERANCE)


def _estimate_iteration_cost(model: FactoredModel) -> int:
    outcome_count = int(np.diff(model.emissions.indptr)[model.transitions.indices].sum())
    return cost_model.estimate_informed_iteration(model.size, outcome_count)


class _Iterate(NamedTuple):
    q_values: FloatArray
    previous_q_values: FloatArray  # One iteration earlier.
    previous_start_bound: float  # The bound at the initial belief under `previous_q_values`.


def _run_batches(
    model: FactoredModel, discount: float, initial_q: FloatArray, iteration_count: int, budget: ComputeBudget
) -> Iterator[_Iterate]:
    """Apply `iteration_count` iterations to `initial_q`, and yield the last iterate of each batch."""
    operator = _InformedOperator(
        model=model,
        row_values=np.append(initial_q, 0.0),
        previous_row_values=np.empty(model.start_row + 1),
        observation_q=np.zeros((model.observation_count, model.action_count)),
        is_active=np.zeros(model.observation_count, bool),
        active_observations=np.zeros(model.observation_count, np.int64),
    )
    iteration_cost = _estimate_iteration_cost(model)
    batch_size = _CONFIG.initial_batch_size
    while iteration_count > 0:
        batch_size = min(batch_size, _CONFIG.max_batch_cost // iteration_cost + 1, iteration_count)
        _apply_operator(operator, discount, batch_size)
        budget.charge(cost_model.estimate_informed_batch(batch_size, iteration_cost))
        yield _Iterate(
            q_values=operator.row_values[:-1].reshape(initial_q.shape).copy(),
            previous_q_values=operator.previous_row_values[:-1].reshape(initial_q.shape).copy(),
            previous_start_bound=float(operator.row_values[model.start_row]),
        )
        iteration_count -= batch_size
        batch_size *= 2


@jit_struct
class _InformedOperator(NamedTuple):
    model: FactoredModel
    # One value for each row of the transition matrix: the flattened Q-values, then the start's bound.
    row_values: FloatArray
    previous_row_values: FloatArray
    # A sparse accumulator over observations. The first two arrays are zero between calls.
    observation_q: FloatArray  # (observation_count, action_count)
    is_active: BoolArray
    active_observations: IntArray

    def compute_next_value(self, row: int) -> float:
        """Return the sum over observations of the best next action's weighted Q-value, after `row`."""
        model = self.model
        transitions = model.transitions
        emissions = model.emissions
        active_count = 0
        for transition in range(transitions.indptr[row], transitions.indptr[row + 1]):
            emission_class = transitions.indices[transition]
            for emission in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
                pair = emissions.indices[emission]
                probability = transitions.probabilities[transition] * emissions.probabilities[emission]
                observation = model.pair_observation[pair]
                if not self.is_active[observation]:
                    self.is_active[observation] = True
                    self.active_observations[active_count] = observation
                    active_count += 1
                first_next_row = model.pair_state[pair] * model.action_count
                for action in range(model.action_count):
                    next_q = self.previous_row_values[first_next_row + action]
                    self.observation_q[observation, action] += probability * next_q

        next_value = 0.0
        for observation in self.active_observations[:active_count]:
            best_q = -np.inf
            for action in range(model.action_count):
                if model.action_mask[observation, action]:
                    best_q = max(best_q, self.observation_q[observation, action])
                self.observation_q[observation, action] = 0
            self.is_active[observation] = False
            next_value += best_q
        return next_value


@jit_kernel
def _apply_operator(operator: _InformedOperator, discount: float, iteration_count: int) -> None:
    model = operator.model
    values = operator.row_values
    for _ in range(iteration_count):
        for row in range(len(values)):
            operator.previous_row_values[row] = values[row]
        for state in range(model.state_count):
            for action in range(model.action_count):
                row = state * model.action_count + action
                if values[row] > UNAVAILABLE_Q:
                    values[row] = model.reward[state, action] + discount * operator.compute_next_value(row)
        values[model.start_row] = operator.compute_next_value(model.start_row)

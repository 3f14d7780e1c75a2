"""Optimal values of a discounted MDP, by Gauss–Seidel value iteration with a fallback to policy iteration.

In a maze, sweeps that start nearest the goal converge in a few dozen passes. If convergence stalls, as it can
with a discount near 1, the greedy policy is evaluated exactly before the sweeps resume. Repeating that is
policy iteration (Howard, 1960).
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.jit.compiler import jit_kernel, jit_struct
lazy from clew.evaluation.absorbing_chain import AbsorbingChain

_TOLERANCE: Final = 1e-12  # On the maximum relative change in a sweep.
_MIN_TOLERANCE: Final = 1e-15  # The limit of float64 precision.
_MAX_POLICY_EVALUATION_COUNT: Final = 1000


@dataclass(frozen=True)
class ValueIterationConfig:
    # Sweeps have stalled if the change does not halve within a window of sweeps. A longer window makes more
    # sweeps, and fewer policy evaluations.
    min_window_size: int = 8
    max_window_size: int = 128
    # The window has one sweep for each so many states, since evaluation is costlier on a large model.
    states_per_window_sweep: int = 1000
    # The next three are for `approximate_values`, and trade its accuracy against its time.
    approximate_tolerance: float = 1e-4
    min_approximate_sweep_count: int = 6
    max_approximate_sweep_count: int = 300


CONFIG: Final = ValueIterationConfig()


@jit_struct
class MDP(NamedTuple):
    outcomes: TransitionTable  # Its observations are ignored.
    enabled: BoolArray  # (state_count, action_count)
    discount: float

    @property
    def state_count(self) -> int:
        return len(self.enabled)

    def compute_q_value(self, values: FloatArray, state: int, action: int) -> float:
        outcomes = self.outcomes
        state_action = state * self.enabled.shape[1] + action
        q_value = 0.0
        for outcome in range(outcomes.indptr[state_action], outcomes.indptr[state_action + 1]):
            is_nonterminal = outcomes.ending[outcome] == Ending.CONTINUES
            next_value = values[outcomes.next_state[outcome]] if is_nonterminal else 0.0
            q_value += outcomes.probability[outcome] * (outcomes.reward[outcome] + self.discount * next_value)
        return q_value

    def backup(self, values: FloatArray, state: int) -> tuple[float, int]:
        """Return the maximum Q-value in `state`, and the first enabled action that attains it."""
        best_value = -np.inf
        best_action = 0
        for action in range(self.enabled.shape[1]):
            q_value = self.compute_q_value(values, state, action) if self.enabled[state, action] else -np.inf
            if q_value > best_value:
                best_value = q_value
                best_action = action
        return best_value, best_action


def compute_q_values(mdp: MDP, values: FloatArray) -> FloatArray:
    """Return the (state_count, action_count) Q-values for `values`, with −∞ for disabled actions."""
    q_values = np.full(mdp.enabled.shape, -np.inf)
    _fill_q_values(mdp, values, q_values)
    return q_values


@jit_kernel
def _fill_q_values(mdp: MDP, values: FloatArray, q_values: FloatArray) -> None:
    for state in range(len(values)):
        for action in range(q_values.shape[1]):
            if mdp.enabled[state, action]:
                q_values[state, action] = mdp.compute_q_value(values, state, action)


def solve_mdp(mdp: MDP, initial_values: FloatArray, sweep_order: IntArray) -> tuple[FloatArray, IndexArray]:
    """Return the optimal values and an optimal policy, each of shape (state_count,).

    Args:
        initial_values: (state_count,). An estimate to start from.
        sweep_order: A permutation of the states, in the order in which each sweep updates them.
    """
    is_deterministic = mdp.outcomes.outcome_count == mdp.enabled.size
    if is_deterministic:
        return _iterate_to_convergence(mdp, initial_values.copy(), sweep_order)
    # A stochastic model takes many sweeps, which repay a permuted copy that they can read sequentially.
    inverse_order = np.argsort(sweep_order)
    permuted = _permute_states(mdp, sweep_order, inverse_order)
    values, policy = _iterate_to_convergence(
        permuted, initial_values[sweep_order], np.arange(mdp.state_count)
    )
    return values[inverse_order], policy[inverse_order]


def approximate_values(mdp: MDP, max_update_count: float) -> tuple[FloatArray, int]:
    """Estimate the optimal values for use as a heuristic, by sweeps in alternating directions.

    Args:
        max_update_count: The approximate limit on the number of sweeps times the number of outcomes.

    Returns:
        The values, with shape (state_count,), and the number of sweeps.
    """
    values = np.zeros(mdp.state_count)
    policy = np.zeros(mdp.state_count, np.uint32)
    ascending = np.arange(mdp.state_count)
    descending = ascending[::-1].copy()
    affordable_count = max_update_count / mdp.outcomes.outcome_count
    max_sweep_count = int(
        np.clip(affordable_count, CONFIG.min_approximate_sweep_count, CONFIG.max_approximate_sweep_count)
    )
    for sweep_count in range(1, max_sweep_count + 1):
        sweep_order = ascending if sweep_count % 2 else descending
        if _sweep(mdp, sweep_order, values, policy) < CONFIG.approximate_tolerance:
            break
    return values, sweep_count


def _iterate_to_convergence(
    mdp: MDP, values: FloatArray, sweep_order: IntArray
) -> tuple[FloatArray, IndexArray]:
    tolerance = _TOLERANCE
    if not mdp.outcomes.ending.any():
        # With no terminal outcomes, the error can be as large as the change divided by 1 − discount.
        tolerance = max(_TOLERANCE * (1 - mdp.discount), _MIN_TOLERANCE)
    window_size = mdp.state_count // CONFIG.states_per_window_sweep
    window_size = min(max(window_size, CONFIG.min_window_size), CONFIG.max_window_size)

    policy = np.zeros(mdp.state_count, np.uint32)
    evaluated_policy = None
    for _ in range(_MAX_POLICY_EVALUATION_COUNT):
        changes = [np.inf] * window_size
        changes.append(_sweep(mdp, sweep_order, values, policy))
        while tolerance < changes[-1] <= changes[-1 - window_size] / 2:
            changes.append(_sweep(mdp, sweep_order, values, policy))
        is_policy_stable = evaluated_policy is not None and np.array_equal(policy, evaluated_policy)
        if changes[-1] <= tolerance or is_policy_stable:
            break
        values = _evaluate_policy(mdp, policy)
        evaluated_policy = policy.copy()
    return values, policy


@jit_kernel
def _sweep(mdp: MDP, sweep_order: IntArray, values: FloatArray, policy: IndexArray) -> float:
    """Back up each state in place, and return the maximum relative change."""
    max_change = 0.0
    for state in sweep_order:
        value, policy[state] = mdp.backup(values, state)
        max_change = max(max_change, abs(value - values[state]) / (1 + abs(value)))
        values[state] = value
    return max_change


def _evaluate_policy(mdp: MDP, policy: IndexArray) -> FloatArray:
    outcomes = mdp.outcomes.select_rows(np.arange(mdp.state_count) * mdp.enabled.shape[1] + policy)
    weights = mdp.discount * outcomes.probability * (outcomes.ending == Ending.CONTINUES)
    shape = (mdp.state_count, mdp.state_count)
    transition_matrix = csr_array((weights, outcomes.next_state, outcomes.indptr), shape=shape)
    return AbsorbingChain(transition_matrix).solve_totals(outcomes.mean_rewards())


def _permute_states(mdp: MDP, order: IntArray, inverse_order: IntArray) -> MDP:
    """Return a copy in which state `order[index]` has become state `index`."""
    state_actions = np.arange(mdp.enabled.size).reshape(mdp.enabled.shape)
    outcomes = mdp.outcomes.select_rows(state_actions[order].ravel())
    outcomes = outcomes._replace(next_state=inverse_order.astype(np.uint32)[outcomes.next_state])
    return MDP(outcomes.make_read_only(), mdp.enabled[order], mdp.discount)

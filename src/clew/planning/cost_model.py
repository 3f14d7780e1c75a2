"""The estimated cost of each operation of the portfolio search, in `ComputeBudget` units (about 1 ns).

The search charges these estimates instead of reading a clock, so its results do not depend on timing. The
coefficients were fitted to measured run times. They decide how much search an `effort` buys and when workers
see each other's results, so changing one changes seeded results, but never the soundness of a value or bound.
"""

from typing import Final, NamedTuple

from clew.core.problem import Problem
from clew.jit.compiler import jit_inline

_CALL_COST: Final = 33_000  # One kernel call, or a few NumPy operations on small arrays.


class ModelSize(NamedTuple):
    """The dimensions of a `FactoredModel` that costs depend on."""

    state_count: int
    action_count: int
    observation_count: int
    class_count: int
    transition_count: int  # Nonzero entries of the transition matrix.
    emission_count: int  # Nonzero entries of the emission matrix.


# Policy evaluation.


def estimate_sweep(size: ModelSize, node_count: int) -> float:
    """One Gauss-Seidel sweep over a controller's values. It also serves as a measure of controller size."""
    row_count = size.state_count * size.action_count
    indexing_cost = 6 * row_count + 1.5 * size.transition_count + 3 * size.emission_count
    cost_per_node = (
        0.05 * row_count + 0.045 * size.transition_count + 0.4 * size.emission_count + 0.6 * size.class_count
    )
    return indexing_cost + cost_per_node * node_count


def estimate_gauss_seidel(size: ModelSize, node_count: int, sweep_count: int) -> float:
    return sweep_count * estimate_sweep(size, node_count) + _CALL_COST


def estimate_bicgstab(size: ModelSize, node_count: int, sweep_count: int) -> float:
    vector_cost = 0.5 * size.class_count * node_count
    return sweep_count * (estimate_sweep(size, node_count) + vector_cost) + 2 * _CALL_COST


def estimate_q_values(size: ModelSize, node_count: int) -> float:
    return 2 * estimate_sweep(size, node_count) + 4 * _CALL_COST


def estimate_occupancy(
    size: ModelSize, node_count: int, pass_count: int, state_visit_count: int, rule_visit_count: int
) -> float:
    propagation_cost = state_visit_count / size.state_count * estimate_sweep(size, node_count)
    scan_cost = pass_count * size.class_count * (6 + 0.15 * node_count)
    return propagation_cost + 0.9 * rule_visit_count + scan_cost + 2 * _CALL_COST


def estimate_sparse_lu(row_count: int, factor_entry_count: int) -> float:
    return 250 * row_count + 25 * factor_entry_count + 25 * _CALL_COST


# Policy improvement and node merging.


def estimate_rule_analysis(
    q_row_count: int, choice_count: int, occupancy_entry_count: int, comparison_count: int
) -> float:
    q_cost = q_row_count * (5 + 0.06 * choice_count)
    return q_cost + 4 * occupancy_entry_count + 2 * comparison_count + 3 * _CALL_COST


def estimate_performance_difference(size: ModelSize, node_count: int) -> float:
    return size.emission_count * (3 + 1.5 * node_count) + 2 * _CALL_COST


def estimate_pair_selection(pair_count: int, candidate_count: int) -> float:
    return 100 * pair_count + 100 * candidate_count + 6 * _CALL_COST


def estimate_compatible_merge(rule_count: int, merged_node_count: int) -> float:
    return 60 * rule_count + 2 * rule_count * merged_node_count + 8 * _CALL_COST


# Decision trees.


def estimate_tree_split(row_count: int, condition_count: int, option_count: int) -> float:
    """Find the best condition for some rows, with the best option on each side."""
    summing_cost = row_count * condition_count * (4 + 0.12 * option_count)
    return summing_cost + 10 * (row_count + condition_count) * option_count + 4 * _CALL_COST


def estimate_payoffs(pair_count: int, choice_count: int, payoff_count: int) -> float:
    return pair_count * (10 + choice_count) + 12 * payoff_count + 6 * _CALL_COST


def estimate_forest_scoring(size: ModelSize, node_count: int) -> float:
    return 60 * estimate_sweep(size, node_count) + 30 * _CALL_COST


def estimate_forest(rule_count: int, leaf_count: int) -> float:
    """Expand trees with `leaf_count` leaves to a table with `rule_count` entries, and count their rules."""
    return 40 * rule_count + 700 * leaf_count + 6 * _CALL_COST


# Natural policy gradient.


def estimate_gradient_iteration(size: ModelSize, node_count: int, sweep_count: int) -> float:
    """One gradient step, with `sweep_count` sweeps of the values and as many of the occupancies."""
    choice_count = size.action_count * node_count
    sweep_cost = 2 * sweep_count * estimate_sweep(size, node_count)
    mixing_cost = size.emission_count * node_count * (2 * sweep_count + 1) * (3 + 0.06 * choice_count)
    softmax_cost = 4 * size.observation_count * node_count * choice_count
    return sweep_cost + mixing_cost + softmax_cost


def estimate_gradient_batch(iteration_count: int, iteration_cost: float) -> float:
    return iteration_count * iteration_cost + 8 * _CALL_COST


# Initial controllers.


def estimate_nominal_path(path_length: int) -> float:
    return 15_000 * path_length + 10 * _CALL_COST


def estimate_most_likely_state(size: ModelSize) -> float:
    return 100 * size.transition_count + 30 * _CALL_COST


# The fast informed bound.


def estimate_informed_iteration(size: ModelSize, outcome_count: int) -> int:
    """`outcome_count` is the number of possible (state, action, next state, observation) tuples."""
    return outcome_count * (4 + size.action_count) + 5 * size.state_count * size.action_count


def estimate_informed_batch(iteration_count: int, iteration_cost: int) -> float:
    return iteration_count * iteration_cost + 2 * _CALL_COST


# Point-based trials. Kernels cannot charge a budget, so they sum the `jit_inline` estimates in a counter.

TRIAL_OVERHEAD: Final = 200


@jit_inline
def estimate_belief_prediction(transition_count: int) -> float:
    return 4 + 1.5 * transition_count


@jit_inline
def estimate_belief_correction(pair_count: int) -> float:
    return 20 + 9 * pair_count


@jit_inline
def estimate_alpha_vector_lookup(support_size: int, vector_count: int) -> float:
    return 40 + (support_size + 4) * (3 + 0.05 * vector_count)


@jit_inline
def estimate_new_node(emission_count: int, class_count: int) -> float:
    return 2 * emission_count + 4 * class_count


@jit_inline
def estimate_new_alpha_vector(transition_count: int, state_count: int, action_count: int) -> float:
    return transition_count / action_count + 5 * state_count


@jit_inline
def estimate_sawtooth_lookup(
    support_size: int, action_count: int, point_count: int, point_entry_count: int
) -> float:
    return 20 + 8 * point_count + 4 * point_entry_count + support_size * (3 + action_count)


def estimate_alpha_vector_setup(entry_count: int) -> float:
    return 0.5 * entry_count + 3 * _CALL_COST


def estimate_fsvi_batch(kernel_cost: float) -> float:
    return kernel_cost + 6 * _CALL_COST


def estimate_hsvi_batch(kernel_cost: float) -> float:
    return kernel_cost + 3 * _CALL_COST


def estimate_sawtooth_pruning(kernel_cost: float) -> float:
    return kernel_cost + 4 * _CALL_COST


# Operations on the true problem.


def estimate_search_setup(problem: Problem) -> float:
    """Building the surrogate problem, solving its MDP and factoring its model."""
    return 2000 * len(problem.model.outcomes.reward)


def estimate_exact_evaluation(
    problem: Problem, node_count: int, searched_state_count: int, reachable_fraction: float
) -> float:
    """Scoring a controller in the true problem.

    Args:
        problem: The true problem.
        node_count: The controller's size.
        searched_state_count: The states of the factored model. Little probability lies outside them.
        reachable_fraction: The fraction of (emission class, node) pairs that the search saw the controller
            reach. Exact evaluation follows smaller probabilities, and so about three times as many pairs.
    """
    model = problem.model
    step_count = min(problem.objective.step_limit or 0, 2000)
    active_fraction = min(1.5 * searched_state_count / model.states, 1) * min(3 * reachable_fraction, 1)
    edge_count = len(model.outcomes.reward) / model.actions * node_count
    return 1e6 + edge_count * (100 + 1.2 * step_count * active_fraction)

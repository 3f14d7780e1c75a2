"""Optimal values and policies of a problem's underlying MDP, in which the agent observes the state.

The optimal return is an upper bound for any controller, and the values guide the searches. Each objective is
approximated by a discounted, infinite-horizon "stationary MDP", so that a policy need not depend on time.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray, IndexArray
from clew.core.lazy import cache_weakly
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.score import Score
from clew.planning.almost_sure import (
    analyze_almost_sure,
    compute_goal_distances,
    has_rewarding_end_component,
    penalize_end_components,
)
from clew.planning.backward_induction import solve_finite_horizon
from clew.planning.value_iteration import MDP, compute_q_values, solve_mdp

_MAX_DISCOUNT: Final = 1 - 1e-12  # Keeps the values finite in states from which an episode never ends.
_NEGLIGIBLE_WEIGHT: Final = 1e-15  # A step limit has no effect if `discount ** step_limit` is less.
_NEGLIGIBLE_PROBABILITY: Final = 1e-11
_TIE_TOLERANCE: Final = 1e-8  # Relative. Value iteration is more accurate than this.
_DEAD_END_VALUE: Final = -1e15  # Replaces −∞, which in Q-values marks an action that is not enabled.


@dataclass(frozen=True)
class MDPConfig:
    # If backward induction would take more outcome updates than this, the stationary policy is tried first.
    # Lower skips more inductions, but wastes time where the step limit matters.
    stationary_shortcut_threshold: int = 200_000_000
    # A limit of T steps is approximated by the discount 1 − this / T. Higher favors early rewards more, but
    # distorts the values more.
    horizon_discount_rate: float = 0.1
    # The minimum cost of a step in an end component, relative to the largest reward magnitude. Higher breaks
    # loops more reliably, but distorts the values more.
    relative_loop_cost: float = 1e-6


CONFIG: Final = MDPConfig()


@cache_weakly
def compute_optimal_return(problem: Problem) -> float:
    """Return the optimal expected return under the true objective, by the fastest method that applies."""
    objective = problem.objective
    if is_shortest_path_problem(problem):
        assert problem.path_costs is not None
        return objective.goal_reward - _compute_initial_mean(problem, problem.path_costs)
    if objective.must_reach_goal and has_rewarding_end_component(problem.model):
        return math.inf
    if objective.step_limit is None or objective.discount**objective.step_limit < _NEGLIGIBLE_WEIGHT:
        return _evaluate_stationary_policy(problem).value
    induction_cost = objective.step_limit * problem.model.outcomes.outcome_count
    if problem.path_costs is not None and induction_cost > CONFIG.stationary_shortcut_threshold:
        score = _evaluate_stationary_policy(problem)
        if _is_step_limit_irrelevant(problem, score):
            return score.value
    values, _ = solve_finite_horizon(problem)
    return _compute_initial_mean(problem, values)


def is_shortest_path_problem(problem: Problem) -> bool:
    """Test whether minimum-cost paths to a goal are optimal.

    That requires deterministic, undiscounted dynamics in which neither a failure nor a timeout costs less.
    """
    model = problem.model
    objective = problem.objective
    if not model.is_deterministic or objective.discount < 1:
        return False
    if not objective.failure_step_reward and (model.outcomes.ending == Ending.TERMINATED).any():
        return False
    path_costs = problem.path_costs
    if path_costs is None or objective.goal_reward < 0:
        return False
    min_timeout_cost = problem.min_step_cost * objective.horizon
    return bool(path_costs[model.initial.state].max() <= min_timeout_cost)


def _evaluate_stationary_policy(problem: Problem) -> Score:
    table = RuleTable.reactive(compute_optimal_policy(problem))
    score, _ = evaluate_exactly(table, problem.to_fully_observed())
    return score


def _is_step_limit_irrelevant(problem: Problem, stationary_score: Score) -> bool:
    """Test whether the stationary policy's return is independent of the limit, and exceeds any timeout's."""
    objective = problem.objective
    limit_dependent_probability = stationary_score.endings["timeout"]
    if objective.failure_step_reward:
        limit_dependent_probability += stationary_score.endings["failure"]
    if limit_dependent_probability >= _NEGLIGIBLE_PROBABILITY:
        return False
    total_weight = float((objective.discount ** np.arange(objective.horizon)).sum())
    max_timeout_return = -problem.min_step_cost * total_weight
    return stationary_score.value > max_timeout_return


def _compute_initial_mean(problem: Problem, state_values: FloatArray) -> float:
    initial = problem.model.initial
    return float(initial.probability @ state_values[initial.state])


def build_stationary_mdp(problem: Problem) -> MDP:
    """Approximate `problem` by a discounted, infinite-horizon MDP with the same states and actions."""
    model = problem.model
    objective = problem.objective
    outcomes = problem.add_failure_reward(objective.total_failure_reward).outcomes
    discount = min(objective.discount, _MAX_DISCOUNT)
    if objective.step_limit is not None and problem.path_costs is None:
        # With no step costs, only a discount gives a reason to finish within the limit.
        discount = min(discount, 1 - CONFIG.horizon_discount_rate / objective.step_limit)
    if not objective.must_reach_goal:
        return MDP(outcomes, model.enabled, float(discount))

    # Give loops a cost, and disable the actions that risk missing the goal wherever there is an alternative.
    reward_scale = float(np.abs(outcomes.reward).max()) or 1.0
    rewards = penalize_end_components(model, CONFIG.relative_loop_cost * reward_scale)
    almost_sure_actions = analyze_almost_sure(model).almost_sure_actions
    has_almost_sure_action = almost_sure_actions.any(axis=1, keepdims=True)
    enabled = np.where(has_almost_sure_action, almost_sure_actions, model.enabled)
    return MDP(outcomes._replace(reward=rewards).make_read_only(), enabled, float(discount))


def compute_optimal_values(problem: Problem) -> FloatArray:
    """Return the optimal values of the stationary MDP, with shape (state_count,)."""
    values, _ = _solve_stationary_mdp(problem)
    return values


@cache_weakly
def compute_optimal_policy(problem: Problem) -> IndexArray:
    """Return an optimal action of the stationary MDP for each state. Ties favor reaching a goal sooner."""
    model = problem.model
    minimizes_path_cost = problem.objective.discount == 1 and problem.path_costs is not None
    if not model.spaces.has_goal or minimizes_path_cost:
        _, policy = _solve_stationary_mdp(problem)
        return policy

    # Break ties with a second MDP, which has only the optimal actions and a discounted reward for the goal.
    goal_rewards = (model.outcomes.ending == Ending.GOAL).astype(float)
    goal_outcomes = model.outcomes._replace(reward=goal_rewards).make_read_only()
    discount = 1 - CONFIG.horizon_discount_rate / problem.objective.max_steps
    optimal_actions = find_optimal_actions(problem)
    distances = compute_goal_distances(model, optimal_actions)
    _, policy = solve_mdp(
        MDP(goal_outcomes, optimal_actions, discount),
        initial_values=discount**distances,
        sweep_order=np.argsort(distances, kind="stable"),
    )
    return policy


def find_optimal_actions(problem: Problem) -> BoolArray:
    """Return a (state_count, action_count) mask of the actions that are optimal in the stationary MDP."""
    values = compute_optimal_values(problem)
    min_q_values = values - _TIE_TOLERANCE * (1 + abs(values))
    return np.asarray(compute_q_values(build_stationary_mdp(problem), values) >= min_q_values[:, None])


def compute_optimistic_policy(problem: Problem) -> IndexArray:
    """Return the greedy policy for `problem.path_costs`. It takes one backup, and is usually near-optimal."""
    assert problem.path_costs is not None
    values = np.maximum(problem.objective.goal_reward - problem.path_costs, _DEAD_END_VALUE)
    q_values = compute_q_values(build_stationary_mdp(problem)._replace(discount=1.0), values)
    return np.asarray(q_values.argmax(axis=1), np.uint32)


@cache_weakly
def _solve_stationary_mdp(problem: Problem) -> tuple[FloatArray, IndexArray]:
    """Run value iteration, sweeping the states nearest to a goal first."""
    mdp = build_stationary_mdp(problem)
    distances = problem.model.goal_distances if problem.path_costs is None else problem.path_costs
    return solve_mdp(mdp, _estimate_values(problem, mdp.discount), np.argsort(distances, kind="stable"))


def _estimate_values(problem: Problem, discount: float) -> FloatArray:
    """Return the discounted value of each state's minimum-cost path, or zeros if there are no path costs."""
    model = problem.model
    if problem.path_costs is None:
        return np.zeros(model.states)
    distances = model.goal_distances
    step_costs = np.full(model.states, -model.min_reward)
    np.divide(problem.path_costs, distances, out=step_costs, where=np.isfinite(distances))
    if problem.objective.discount < 1:
        step_costs = np.minimum(step_costs, problem.min_step_cost)
    decay = np.expm1(distances * math.log(discount))  # discount ** distances − 1, without cancellation.
    return np.asarray(problem.objective.goal_reward * (1 + decay) + step_costs * decay / (1 - discount))

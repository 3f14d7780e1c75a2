"""Convert any objective to the discounted infinite-horizon problem that the search algorithms require.

The surrogate only steers the search. Controllers are selected and reported by their scores in the true
problem, and `Surrogate.bound_offset` says whether an upper bound carries over to it.
"""

import math
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from clew.core.objective import Objective, sum_remaining_discounts
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.planning.almost_sure import analyze_almost_sure, penalize_end_components
from clew.planning.fsc.envelope import restrict_to_envelope
from clew.planning.mdp import compute_optimal_values

_MAX_HORIZON: Final = 10_000  # With a longer one, float32 values could not resolve one step's reward.
_MIN_DISCOUNT_GAP: Final = 1e-12  # An unrolled problem's discount is at most 1 minus this.


@dataclass(frozen=True)
class SurrogateConfig:
    # Unrolling a step limit is exact, but multiplies the model's size. These limit the steps and that size.
    max_unrolled_steps: int = 40
    max_unrolled_outcomes: int = 100_000
    # If discount ** step_limit is no more than this, the step limit is ignored.
    negligible_discount: float = 1e-4
    # The horizon is extended until the goal is within this many horizons. A more distant goal would be
    # discounted too much to steer the search, but a longer horizon makes evaluation slower.
    max_goal_distance_in_horizons: float = 1.5
    # If the goal must be reached: the penalties for looping forever and for failing, as multiples of the
    # start value. Higher penalties favor reaching the goal, but leave less precision for the rewards.
    looping_penalty: float = 10
    failure_penalty: float = 1000


_CONFIG: Final = SurrogateConfig()


class Surrogate(NamedTuple):
    problem: Problem
    horizon: float  # An upper bound on the sum of an episode's discount factors.
    is_exact: bool  # Every controller has the same value as in the true problem.
    has_same_model: bool  # It differs from the true problem only in the step limit and the discount.
    bound_offset: float | None  # True optimum <= surrogate optimum + bound_offset. None if that is unknown.


def build_surrogate(problem: Problem) -> Surrogate:
    """Choose the conversion that suits the objective of `problem`."""
    objective = problem.objective
    if objective.must_reach_goal:
        return _build_almost_sure_surrogate(problem)
    step_limit = objective.step_limit
    if (
        step_limit
        and step_limit <= _CONFIG.max_unrolled_steps
        and step_limit * len(problem.model.outcomes.reward) <= _CONFIG.max_unrolled_outcomes
    ):
        return _build_unrolled_surrogate(problem, step_limit)
    discount_horizon = 1 / (1 - objective.discount) if objective.discount < 1 else math.inf
    goal_horizon = problem.model.max_start_distance / _CONFIG.max_goal_distance_in_horizons
    has_binding_limit = objective.discount**objective.horizon > _CONFIG.negligible_discount
    if problem.path_costs is not None and (goal_horizon > discount_horizon or has_binding_limit):
        return _build_shortest_path_surrogate(problem, max(discount_horizon, goal_horizon))
    return _build_discounted_surrogate(problem, discount_horizon)


def _build_discounted_surrogate(problem: Problem, discount_horizon: float) -> Surrogate:
    """Drop the step limit. If it is shorter than `discount_horizon`, lower the discount to match it."""
    objective = problem.objective
    model = problem.add_failure_reward(objective.total_failure_reward)
    horizon = min(discount_horizon, objective.horizon + 1, _MAX_HORIZON)
    if horizon < discount_horizon:
        discounted = _create_discounted_problem(_terminate_at_sinks(model), 1 - 1 / horizon)
        return Surrogate(discounted, horizon, is_exact=False, has_same_model=True, bound_offset=None)
    max_loss_after_limit = objective.discount**objective.horizon * max(-model.min_reward, 0) * horizon
    return Surrogate(
        problem=_create_discounted_problem(_terminate_at_sinks(model), objective.discount),
        horizon=horizon,
        is_exact=objective.step_limit is None,
        has_same_model=True,
        bound_offset=max_loss_after_limit,
    )


def _build_unrolled_surrogate(problem: Problem, step_limit: int) -> Surrogate:
    """Make the time step part of the state."""
    model = _unroll_model(problem.model, problem.objective)
    discount = min(problem.objective.discount, 1 - _MIN_DISCOUNT_GAP)
    max_reward = float(np.abs(problem.model.outcomes.reward).max())
    return Surrogate(
        problem=_create_discounted_problem(model, discount),
        horizon=step_limit,
        is_exact=True,
        has_same_model=False,
        bound_offset=_MIN_DISCOUNT_GAP * step_limit**2 * max_reward,
    )


def _build_shortest_path_surrogate(problem: Problem, max_horizon: float) -> Surrogate:
    """Replace the goal reward by a penalty for failing, and set the discount so that looping costs as much.

    Discounting can only lower a controller's costs, so this bounds an undiscounted problem from above.
    """
    model = problem.model
    objective = problem.objective
    goal_reward = objective.goal_reward
    is_terminal = model.outcomes.ending != Ending.CONTINUES
    outcomes = model.outcomes._replace(reward=model.outcomes.reward - goal_reward * is_terminal)

    timeout_cost = goal_reward + problem.min_step_cost * min(objective.horizon, _MAX_HORIZON)
    worst_reward_by_action = outcomes.mean_rewards().reshape(-1, model.actions).min(axis=0)
    looping_step_cost = -objective.failure_step_reward or float(-worst_reward_by_action.max())
    timeout_horizon = timeout_cost / looping_step_cost
    horizon = float(np.clip(min(timeout_horizon, max_horizon), 2, _MAX_HORIZON))
    looping_cost = looping_step_cost * (horizon - 1)
    has_fatal_moves = bool(objective.failure_step_reward)
    if has_fatal_moves:
        outcomes.reward[outcomes.ending == Ending.TERMINATED] += goal_reward - looping_cost

    unrestricted = _create_discounted_problem(replace(model, outcomes=outcomes), 1 - 1 / horizon)
    restricted = restrict_to_envelope(unrestricted, looping_cost, has_fatal_moves)
    is_upper_bound = (
        objective.discount == 1
        and goal_reward >= 0
        and horizon <= timeout_horizon
        and model.enabled.all()
        and restricted is unrestricted
    )
    bound_offset = goal_reward if is_upper_bound else None
    return Surrogate(restricted, horizon, is_exact=False, has_same_model=False, bound_offset=bound_offset)


def _build_almost_sure_surrogate(problem: Problem) -> Surrogate:
    """For a goal that must be reached with probability 1: penalize both failing and looping heavily."""
    model = problem.model
    outcomes = model.outcomes
    analysis = analyze_almost_sure(model)
    max_start_value = float(np.abs(compute_optimal_values(problem)[model.initial.state]).max())
    value_scale = max(max_start_value, float(np.abs(outcomes.reward).mean())) or 1.0
    reward = penalize_end_components(model, _CONFIG.looping_penalty * value_scale / _MAX_HORIZON)

    is_winning_state = np.asarray(analysis.almost_sure_actions.any(axis=1))
    enters_losing_state = (outcomes.ending == Ending.CONTINUES) & ~is_winning_state[outcomes.next_state]
    is_failure = (outcomes.ending == Ending.TERMINATED) | enters_losing_state
    penalized_outcomes = outcomes._replace(
        reward=reward - _CONFIG.failure_penalty * value_scale * is_failure,
        ending=np.where(is_failure, np.uint8(Ending.TERMINATED), outcomes.ending),
    )
    return Surrogate(
        problem=_create_discounted_problem(replace(model, outcomes=penalized_outcomes), 1 - 1 / _MAX_HORIZON),
        horizon=_MAX_HORIZON,
        is_exact=False,
        has_same_model=not (is_failure.any() or analysis.end_component_actions.any()),
        bound_offset=None,
    )


def _create_discounted_problem(model: POMDP, discount: float) -> Problem:
    return Problem(model, Objective(None, discount))


def _unroll_model(model: POMDP, objective: Objective) -> POMDP:
    """Return a model with one copy of each state for each step. The last step terminates."""
    outcomes = model.outcomes
    outcome_count = len(outcomes.reward)
    step_limit = objective.horizon
    step = np.arange(step_limit, dtype=np.uint32).repeat(outcome_count)
    tiled = TransitionTable._make([outcomes.indptr, *(np.tile(field, step_limit) for field in outcomes[1:])])

    remaining_discounts = np.array(
        [sum_remaining_discounts(objective.discount, 1, step_limit - index) for index in range(step_limit)]
    )
    is_failure = tiled.ending == Ending.TERMINATED
    tiled.reward[:] += objective.failure_step_reward * remaining_discounts[step] * is_failure
    tiled.ending[(step == step_limit - 1) & (tiled.ending == Ending.CONTINUES)] = Ending.TERMINATED

    row_starts = outcomes.indptr[:-1] + outcome_count * np.arange(step_limit)[:, None]
    indptr = np.append(row_starts.ravel(), step_limit * outcome_count)
    next_state = tiled.next_state + np.minimum(step + 1, step_limit - 1) * model.states
    unrolled = tiled._replace(indptr=indptr.astype(np.uint32), next_state=next_state.astype(np.uint32))
    return POMDP(model.spaces, unrolled, model.initial)


def _terminate_at_sinks(model: POMDP) -> POMDP:
    """End the episode on entering an absorbing state that has no reward."""
    outcomes = model.outcomes
    source = outcomes.get_row_indexes() // model.actions
    is_sink = np.ones(model.states, bool)
    is_sink[source[(outcomes.next_state != source) | (outcomes.reward != 0)]] = False
    enters_sink = is_sink[outcomes.next_state] & (outcomes.ending == Ending.CONTINUES)
    ending = np.where(enters_sink, np.uint8(Ending.TERMINATED), outcomes.ending)
    return replace(model, outcomes=outcomes._replace(ending=ending))

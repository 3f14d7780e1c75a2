"""Exact planning for a problem in which each observation identifies the state.

The candidates are optimal policies of the underlying MDP. They are tried from the simplest to the most
complex, until one is within tolerance of the optimal return.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from clew.array_types import IndexArray, IntArray
from clew.core.minimization import minimize_controller
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.evaluation.exact import evaluate_exactly
from clew.planning.anytime import CancellationToken
from clew.planning.backward_induction import compute_time_dependent_policy, solve_finite_horizon
from clew.planning.mdp import compute_optimal_policy, compute_optimal_return, compute_optimistic_policy
from clew.planning.pareto import ParetoFront

_NO_STATE: Final = -1


@dataclass(frozen=True)
class FullyObservedConfig:
    # With more states, solving takes long enough to justify computing a fallback in case of a timeout.
    fallback_state_threshold: int = 5000
    # The weights of the inflation costs, in the order tried. Higher keeps farther from obstacles, but loses
    # more value. The last only breaks ties.
    inflation_weights: tuple[float, ...] = (0.3, 0.003)
    # The size limit of a controller that counts steps. Higher is optimal more often, but takes more memory.
    max_time_dependent_rule_count: int = 2_000_000


CONFIG: Final = FullyObservedConfig()


def solve_fully_observed(
    front: ParetoFront, state_by_observation: IntArray, token: CancellationToken
) -> None:
    """Add optimal controllers to `front`, and set its upper bound to the optimal return.

    Args:
        state_by_observation: (observation_count,). The state that emits each observation, or a negative
            number if the observation is unreachable.
    """
    problem = front.problem
    state_by_observation = _fill_unreachable_states(problem.model, state_by_observation)
    if problem.path_costs is not None and problem.model.states > CONFIG.fallback_state_threshold:
        front.propose(_build_memoryless_controller(compute_optimistic_policy(problem), state_by_observation))

    for policy in _iter_clearance_policies(problem):
        table = _build_memoryless_controller(policy, state_by_observation)
        entry = front.evaluate(table, token.raise_if_cancelled)
        front.upper_bound = compute_optimal_return(problem)
        if entry.score.value >= front.subtract_tolerance(front.upper_bound):
            front.propose(table)
            front.add(entry)
            return

    for table in _iter_optimal_controllers(problem, state_by_observation):
        if not front.entries:
            front.propose(table)
        front.evaluate_and_add(table, token)
        front.upper_bound = compute_optimal_return(problem)
        if front.is_gap_closed():
            return


def _iter_clearance_policies(problem: Problem) -> Iterator[IndexArray]:
    """Yield the optimal policy for each weight of the inflation costs, which are high near obstacles."""
    if problem.compute_inflation_costs is None or problem.objective.discount < 1:
        return
    outcomes = problem.model.outcomes
    inflation_costs = problem.compute_inflation_costs()[outcomes.next_state]
    for weight in CONFIG.inflation_weights:
        penalized_outcomes = outcomes._replace(reward=outcomes.reward - weight * inflation_costs)
        penalized_model = replace(problem.model, outcomes=penalized_outcomes)
        yield compute_optimal_policy(Problem(penalized_model, problem.objective))


def _iter_optimal_controllers(problem: Problem, state_by_observation: IntArray) -> Iterator[RuleTable]:
    """Yield the stationary policy and, with a step limit, the first-step and the time-dependent policies."""
    yield _build_memoryless_controller(compute_optimal_policy(problem), state_by_observation)
    step_limit = problem.objective.step_limit
    if step_limit is None:
        return
    _, first_step_policy = solve_finite_horizon(problem)
    yield _build_memoryless_controller(first_step_policy, state_by_observation)
    if step_limit * len(state_by_observation) <= CONFIG.max_time_dependent_rule_count:
        # Node t acts at step t.
        actions = _index_by_observation(compute_time_dependent_policy(problem), state_by_observation)
        next_nodes = np.minimum(np.arange(step_limit) + 1, step_limit - 1)
        table = RuleTable.of(actions, np.broadcast_to(next_nodes[:, None], actions.shape))
        _, reachable_rules = evaluate_exactly(table, problem)
        yield minimize_controller(table, reachable_rules)


def _build_memoryless_controller(policy: IndexArray, state_by_observation: IntArray) -> RuleTable:
    return RuleTable.reactive(_index_by_observation(policy, state_by_observation))


def _index_by_observation(policy: IndexArray, state_by_observation: IntArray) -> IntArray:
    """Convert the last axis of `policy` from states to observations."""
    actions = policy[..., state_by_observation].astype(int)
    return np.where(state_by_observation == _NO_STATE, NO_RULE, actions)


def _fill_unreachable_states(model: POMDP, state_by_observation: IntArray) -> IntArray:
    """Assign states to unreachable observations too, so that the controller works from other starts."""
    emitting_states = np.full(len(state_by_observation), _NO_STATE)
    emitting_states[model.outcomes.observation] = model.outcomes.next_state
    return np.where(state_by_observation < 0, emitting_states, state_by_observation)

"""Optimal finite-horizon values and policies of the underlying MDP, by backward induction."""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IndexArray
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.core.transitions import TransitionTable
from clew.jit.compiler import jit_kernel
from clew.planning.value_iteration import MDP

_OUTCOMES_PER_CALL: Final = 30_000_000  # The kernel returns after this many, to allow Ctrl-C.
_TOLERANCE: Final = 1e-12  # If a step changes no value by this much, further steps are skipped.


def solve_finite_horizon(problem: Problem) -> tuple[FloatArray, IndexArray]:
    """Return the optimal values and actions at the first step, each of shape (state_count,)."""
    mdp = _build_finite_horizon_mdp(problem)
    values = np.zeros(mdp.state_count)
    scratch = np.zeros(mdp.state_count)
    policy = np.zeros(mdp.state_count, np.uint32)
    horizon = problem.objective.horizon
    steps_per_call = math.ceil(_OUTCOMES_PER_CALL / mdp.outcomes.outcome_count)
    for completed_count in range(0, horizon, steps_per_call):
        step_count = min(steps_per_call, horizon - completed_count)
        has_converged = _extend_horizon(mdp, step_count, values, scratch, policy)
        if has_converged:
            break
    return values[: problem.model.states], policy[: problem.model.states]


def compute_time_dependent_policy(problem: Problem) -> IndexArray:
    """Return the optimal action at each step in each state, with shape (max_steps, state_count)."""
    mdp = _build_finite_horizon_mdp(problem)
    values = np.zeros(mdp.state_count)
    scratch = np.zeros(mdp.state_count)
    policies = np.zeros((problem.objective.max_steps, mdp.state_count), np.uint32)
    for policy in reversed(policies):
        _extend_horizon(mdp, 1, values, scratch, policy)
    return policies[:, : problem.model.states]


def _build_finite_horizon_mdp(problem: Problem) -> MDP:
    """If the steps after a failure have a reward, redirect failures to an extra absorbing state with it."""
    model = problem.model
    objective = problem.objective
    outcomes = model.outcomes
    if not objective.failure_step_reward:
        return MDP(outcomes, model.enabled, float(objective.discount))

    def append_sink_outcomes(column: NDArray[Any], value: Any) -> NDArray[Any]:
        return np.append(column, np.full(model.actions, value, column.dtype))

    sink_state = np.uint32(model.states)
    sink_indptr = outcomes.indptr[-1] + 1 + np.arange(model.actions, dtype=np.uint32)
    is_failure = outcomes.ending == Ending.TERMINATED
    next_state = np.where(is_failure, sink_state, outcomes.next_state)
    ending = np.where(is_failure, np.uint8(Ending.CONTINUES), outcomes.ending)
    extended_outcomes = TransitionTable(
        indptr=np.append(outcomes.indptr, sink_indptr),
        probability=append_sink_outcomes(outcomes.probability, 1),
        next_state=append_sink_outcomes(next_state, sink_state),
        observation=append_sink_outcomes(outcomes.observation, 0),
        reward=append_sink_outcomes(outcomes.reward, objective.failure_step_reward),
        ending=append_sink_outcomes(ending, Ending.CONTINUES),
    )
    enabled = np.vstack([model.enabled, np.ones(model.actions, bool)])
    return MDP(extended_outcomes.make_read_only(), enabled, float(objective.discount))


@jit_kernel
def _extend_horizon(
    mdp: MDP, step_count: int, values: FloatArray, scratch: FloatArray, policy: IndexArray
) -> bool:
    """Apply up to `step_count` Bellman backups to `values` and `policy`. Return whether they converged."""
    for _ in range(step_count):
        for state in range(len(values)):
            scratch[state], policy[state] = mdp.backup(values, state)
        max_change = 0.0
        for state in range(len(values)):
            max_change = max(max_change, abs(scratch[state] - values[state]))
            values[state] = scratch[state]
        if max_change < _TOLERANCE:
            return True
    return False

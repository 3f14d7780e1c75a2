"""The stationary solution of the underlying MDP, compared with backward induction."""

from dataclasses import replace

import numpy as np
import pytest

import clew
from clew.planning import mdp
from clew.planning.backward_induction import compute_time_dependent_policy, solve_finite_horizon


@pytest.mark.parametrize("seed", range(3))
def test_value_iteration_matches_backward_induction(seed):
    clew.generate("maze", width=6, height=5, seed=seed, out="maze.txt")
    problem = clew.load_world("maze.txt", slip=0.2, max_steps=2000).tasks[0].problem
    initial_value = mdp.compute_optimal_values(problem)[problem.model.initial.state[0]]
    assert initial_value == pytest.approx(mdp.compute_optimal_return(problem))
    first_step_policy = compute_time_dependent_policy(problem)[0]
    assert np.mean(mdp.compute_optimal_policy(problem) == first_step_policy) > 0.9


@pytest.mark.parametrize("step_limit", [170, 30_000])
def test_stationary_shortcut_does_not_change_optimal_return(step_limit, monkeypatch):
    monkeypatch.setattr(mdp, "CONFIG", replace(mdp.CONFIG, stationary_shortcut_threshold=0))
    problem = clew.load_world("reuse", slip=0.2, start="any", max_steps=step_limit).tasks[0].problem
    initial = problem.model.initial
    values, _ = solve_finite_horizon(problem)
    expected = initial.probability @ values[initial.state]
    assert mdp.compute_optimal_return(problem) == pytest.approx(expected, abs=1e-6)

"""Solvers and estimators can be added without changing the commands."""

from pathlib import Path

import numpy as np
from memory_envs import RecallEnv, sample_random_episodes
from support import load_maze, run_cli

import clew
from clew import registry
from clew.algorithms.compute_budget import ComputeBudget
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence
from clew.model_learning.split_merge import SplitMergeSearch

SOLVER_SOURCE = """
import clew

class Eastward(clew.Solver, frozen=True):
    def solve(self, problem, options):
        table = clew.RuleTable.reactive([1] * len(problem.spaces.observations))
        return clew.Solved(table, {"states_read": problem.model.states})
"""


def test_registered_solver_works_in_every_command(monkeypatch):
    Path("eastward.py").write_text(SOLVER_SOURCE)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setitem(registry.LEARNERS, "eastward", "eastward:Eastward")
    solution = clew.learn(load_maze("S.G"), "eastward")
    assert solution.value == 98
    assert solution.states_read == solution["states_read"] == 3
    assert solution.told == ["model"]
    assert "states read" in run_cli("solve", "maze.txt", "--learner", "eastward").stdout
    assert clew.compare("maze.txt", "eastward", seeds=1)["learners"]["eastward"]["value"]["mean"] == 98


def test_registered_estimator_is_used_by_structure_search(monkeypatch):
    def estimate_from_timestep_and_first_observation(sequence):
        first_observations = sequence.observation[np.arange(len(sequence.timestep)) - sequence.timestep]
        yield Hmm.from_state_sequence(sequence, sequence.timestep * 4 + first_observations)

    monkeypatch.setattr(registry, "custom", estimate_from_timestep_and_first_observation, raising=False)
    monkeypatch.setitem(registry.ESTIMATORS, "custom", "clew.registry:custom")
    sequence = SymbolSequence.from_episodes(sample_random_episodes(RecallEnv(delay=12), 2000))
    initial_hmm = Hmm.from_state_sequence(sequence, sequence.observation)
    search = SplitMergeSearch(initial_hmm, np.random.default_rng(0), ComputeBudget())
    search.resume(search.best.hmm)
    assert search.best.hmm.state_count == 1 + 2 * 13

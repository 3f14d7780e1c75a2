from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, Tuple
from memory_envs import RecallEnv, RingEnv
from support import TIGER_POMDP, generate_maze_text, load_maze

import clew
from clew.agents.scout.odometric_map import OdometricMap
from clew.core.spaces import Ending
from clew.model_learning.inverse_actions import NotMappableError


@pytest.mark.parametrize(("name", "shortest_length"), [("small", 28), ("key-door", 83), ("reuse", 131)])
def test_charting_finds_shortest_path_with_two_nodes(name, shortest_length):
    solution = clew.learn(name, "scout")
    assert (solution.mean_steps, solution.nodes) == (shortest_length, 2)
    assert solution.steps_to_first_goal < 10_000 < 5_000_000 - solution.steps


@pytest.mark.parametrize("seed", range(5))
def test_charting_finds_shortest_path_in_random_maze(seed):
    world = load_maze(generate_maze_text(seed, 9, 7))
    assert clew.learn(world, "scout", seed=seed).mean_steps == clew.inspect(world).shortest_path


def test_maze_is_solved_with_unnamed_permuted_actions():
    model = clew.load_world("small").tasks[0].model
    outcomes = model.outcomes
    action_order = [2, 1, 3, 0]
    next_states = outcomes.next_state.reshape(-1, 4)
    observations = np.zeros(model.states, int)
    observations[outcomes.next_state] = outcomes.observation
    arguments = {
        "transitions": [np.eye(model.states)[next_states[:, action]] for action in action_order],
        "rewards": -np.ones((model.states, 4)),
        "observe": observations,
        "start": int(model.initial.state[0]),
        "goals": np.unique(outcomes.next_state[outcomes.ending == Ending.GOAL]),
        "max_steps": 100,
    }
    allowed = model.spaces.allowed[: observations.max() + 1, action_order]
    assert clew.learn(clew.from_arrays(**arguments, allowed=allowed), "scout", budget=5000).mean_steps == 28
    assert clew.learn(clew.from_arrays(**arguments), "scout", budget=20_000).success == 1


def test_odometric_map_infers_trigger_and_rejects_unexplained_change():
    grid_map = OdometricMap(np.ones((3, 2), bool), displacements=[1, -1], action_order=[0, 1])

    def record_episode(*visits):
        state = grid_map.begin_episode(0)
        for position, observation in visits:
            state = grid_map.record_visit(position, observation, Ending.CONTINUES, state.is_triggered)

    record_episode((1, 1))
    record_episode((-1, 0), (0, 0), (1, 2))
    assert grid_map.trigger == -1
    with pytest.raises(NotMappableError):
        record_episode((1, 2))


def test_maze_with_slip_is_solved_reproducibly():
    first, second = (clew.learn("small", "scout", slip=0.1, budget=15_000) for _ in range(2))
    assert first.success > 0.9
    assert first.steps == 15_000
    assert first.controller == second.controller


def test_tiger_value_is_near_optimal_without_access_to_model():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    assert clew.learn("tiger.POMDP", "scout", budget=30_000).value > 17  # The optimum is 19.37.


def test_auto_uses_memory_only_when_needed_and_stops_at_convergence():
    recall = clew.learn(RecallEnv(), budget=10**6)
    ring = clew.learn(RingEnv(), budget=10**6)
    assert (recall.value, recall.nodes) == (1, 2)
    assert (ring.value, ring.nodes) == (25, 1)
    assert recall.steps + ring.steps < 50_000


def test_result_is_no_worse_than_initial_controller():
    optimal = clew.Controller([{"0": ("0", 0), "1": ("0", 1), "*": ("0", 0)}, {"*": ("1", 1)}])
    assert clew.learn(RecallEnv(), budget=60, start_from=optimal).value == 1
    with pytest.raises(clew.InputError, match="more than --nodes 1"):
        clew.learn(RecallEnv(), nodes=1, start_from=optimal)

    tuple_env = gymnasium.wrappers.TransformObservation(
        RecallEnv(), lambda observation: (observation,), Tuple([Discrete(4)])
    )
    tuple_optimal = clew.Controller([{"[0]": ("0", 0), "[1]": ("0", 1), "*": ("0", 0)}, {"*": ("1", 1)}])
    assert clew.learn(tuple_env, budget=60, start_from=tuple_optimal).value == 1


def test_model_transfers_to_next_goal():
    layout = "S....../.#.#.#./......./.##.##./......G"
    world = load_maze(layout, goal=[(6, 4), (0, 4)], start="any", slip=0.05, max_steps=60)
    solution = clew.learn(world, "scout", budget=2 * 4000)
    assert min(task.success for task in solution.tasks) > 0.9
    assert solution.model.tasks[0].model.states > 15


def test_pilot_with_wall_sensor_starts_from_prior_map_and_corrects_it():
    assert clew.learn("small", "pilot", slip=0.1, budget=100).success > 0.9
    assert clew.learn("small", "pilot", slip=0.1, block="10,1,10,1", budget=12_000).success > 0.9


@pytest.mark.parametrize(("budget", "expected_success"), [(1, 0), (7, 0), (400, 1)])
def test_any_budget_gives_a_controller(budget, expected_success):
    solution = clew.learn("small", "scout", budget=budget)
    assert (solution.steps, solution.success) == (budget, expected_success)


def test_node_limit_is_respected():
    assert clew.learn("small", "scout", nodes=1, budget=3000).nodes == 1


def test_stepped_environment_is_solved():
    solution = clew.learn("gym:FrozenLake-v1", "scout", env="is_slippery=False", stepped=True, budget=2000)
    assert solution.success == 1

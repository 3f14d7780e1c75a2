"""The `plan` solver on problems whose optimum is known or can be found another way."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import TIGER_POMDP, generate_maze_text, load_maze, run_cli

import clew
from clew.evaluation.exact import evaluate_exactly
from clew.jit.random import spawn_rngs
from clew.planning.asp_synthesis import synthesize_controller
from clew.planning.deterministic import SearchStatus, find_optimal_paths, find_smallest_path_controller

MICROMOUSE_MAZE = Path(__file__).parents[2] / "examples/micromouse/maze.txt"
# A T-maze. The cue that shows which arm is rewarded is five steps away from the fork.
DISTANT_CUE = """discount: 0.95 states: 18 actions: down up left right observations: hall fork L R
start include: 0 9
T: * identity
O: * : * : hall 1 O: * : 0 0 1 0 0 O: * : 9 0 1 0 0 O: * : 5 0 0 1 0 O: * : 14 0 0 0 1
T: left : 0 reset T: right : 0 reset T: left : 9 reset T: right : 9 reset
R: left : 0 : * : * 1 R: right : 0 : * : * -2 R: left : 9 : * : * -2 R: right : 9 : * : * 1
""" + "".join(
    f"T: down : {state} : {state} 0 T: down : {state} : {state + 1} 1 "
    f"T: up : {state + 1} : {state + 1} 0 T: up : {state + 1} : {state} 1\n"
    for state in (*range(5), *range(9, 14))
)


def load_pomdp(text):
    Path("w.POMDP").write_text(text)
    return clew.load_world("w.POMDP")


def evaluate_policy_graph(text, model, discount):
    """Return the value of vertex 0 of a policy graph in the .pg format, by a dense linear solve."""
    lines = text.splitlines()
    outcomes = model.outcomes
    pair_count = len(lines) * model.states
    transitions = np.zeros((pair_count, pair_count))
    rewards = np.zeros(pair_count)
    for pair, (line, state) in enumerate(itertools.product(lines, range(model.states))):
        _, action, *next_vertices = line.split()
        state_action = state * model.actions + int(action)
        for outcome in range(outcomes.indptr[state_action], outcomes.indptr[state_action + 1]):
            next_vertex = int(next_vertices[outcomes.observation[outcome]])
            next_pair = next_vertex * model.states + outcomes.next_state[outcome]
            transitions[pair, next_pair] += outcomes.probability[outcome]
            rewards[pair] += outcomes.probability[outcome] * outcomes.reward[outcome]
    values = np.linalg.solve(np.eye(pair_count) - discount * transitions, rewards)
    return values[model.initial.state] @ model.initial.probability


@pytest.mark.parametrize("world", ["doors", "gym:CliffWalking-v1", "gym:FrozenLake-v1"])
def test_fully_observed_world_is_solved_optimally(world):
    solution = clew.learn(world)
    assert (solution.learner, solution.steps) == ("plan", 0)
    assert solution.value == pytest.approx(clew.inspect(world).optimal_return, rel=0.01)
    assert clew.learn(world, nodes=1000).value == pytest.approx(solution.upper_bound, rel=2e-3)


def test_plan_takes_shortest_path_when_steps_cost_nothing():
    assert clew.learn("gym:FrozenLake-v1", env="is_slippery=False").mean_steps == 6


@pytest.mark.parametrize(("name", "path_length"), [("small", 28), ("key-door", 83), ("reuse", 131)])
def test_default_solver_returns_minimal_controller_on_shortest_path(name, path_length):
    result = json.loads(run_cli("solve", name, "--json").stdout)
    assert (result["learner"], result["mean_steps"]) == ("plan", path_length)
    assert (result["nodes"], result["minimal"]) == (2, True)


@pytest.mark.parametrize("seed", range(8))
def test_backtracking_and_clingo_agree_on_minimum_node_count(seed):
    clew.generate("maze", width=7, height=7, seed=seed, loops=0.2, out="m.txt")
    problem = clew.load_world("m.txt").tasks[0].problem
    table, is_minimal = find_smallest_path_controller(problem, spawn_rngs(0, 1)[0], max_step_count=10**7)
    assert is_minimal
    paths = find_optimal_paths(problem)
    status, asp_table = synthesize_controller(problem, paths, table.node_count, max_conflict_count=10**6)
    assert status == SearchStatus.FOUND
    path_length = problem.model.goal_distances[problem.model.initial.state[0]]
    assert evaluate_exactly(table, problem)[0].mean_steps == path_length
    assert evaluate_exactly(asp_table, problem)[0].mean_steps == path_length
    if table.node_count > 1:
        status, _ = synthesize_controller(problem, paths, table.node_count - 1, max_conflict_count=10**6)
        assert status == SearchStatus.INFEASIBLE


def test_controller_is_not_marked_minimal_without_search():
    problem = clew.load_world("reuse").tasks[0].problem
    assert not find_smallest_path_controller(problem, spawn_rngs(0, 1)[0], max_step_count=0).is_minimal


@pytest.mark.parametrize("seed", range(3))
def test_memoryless_plan_matches_brute_force(seed):
    world = load_maze(
        generate_maze_text(seed, 4, 2, wall_probability=0.1), slip=0.2, start="any", max_steps=60
    )
    problem = world.tasks[0].problem
    observations = np.unique(problem.model.initial.observation)

    def evaluate_policy(actions):
        policy = np.zeros(16, int)
        policy[observations] = actions
        return evaluate_exactly(clew.RuleTable.reactive(policy), problem)[0].value

    best_value = max(map(evaluate_policy, itertools.product(range(4), repeat=len(observations))))
    solution = clew.learn(world, "plan", nodes=1, parameters={"effort": 0.1})
    assert solution.value == pytest.approx(best_value, abs=0.05)


def test_tiger_reaches_known_optimum_with_closed_gap():
    solution = clew.learn(load_pomdp(TIGER_POMDP))
    assert (solution.value, solution.nodes) == (pytest.approx(19.3714, abs=1e-4), 4)
    assert 19.3713 < solution.upper_bound == solution.value + solution.gap < 19.42
    assert solution.sizes[1] == pytest.approx(-20)
    assert "(gap 0" in run_cli("solve", "w.POMDP").stdout


def test_plan_takes_long_detour_to_observe_cue():
    assert clew.learn(load_pomdp(DISTANT_CUE)).value == pytest.approx(0.95**10 / (1 - 0.95**11))


@pytest.mark.parametrize(
    ("step_reward", "goal_reward", "discount"), [(-1, 0, 1), (-1, 100, 1), (0, 1, 1), (0, 1, 0.9)]
)
def test_micromouse_from_arrays_follows_shortest_path(step_reward, goal_reward, discount):
    """A state is `4 * cell + heading`. The actions are forward, turn left and turn right."""
    grid_model = clew.load_world(MICROMOUSE_MAZE).tasks[0].model
    outcomes = grid_model.outcomes
    neighbors = outcomes.next_state.reshape(-1, 4)
    cell, heading = np.divmod(np.arange(4 * grid_model.states), 4)
    next_states_by_action = (
        neighbors[cell, heading] * 4 + heading,
        cell * 4 + (heading + 3) % 4,
        cell * 4 + (heading + 1) % 4,
    )
    is_goal = np.isin(cell, outcomes.next_state[outcomes.ending == clew.GOAL])
    wall_bits = [neighbors[cell, (heading + turn) % 4] == cell for turn in (1, 0, 3)]
    world = clew.from_arrays(
        [np.eye(len(cell))[next_states] for next_states in next_states_by_action],
        np.column_stack(
            [step_reward + goal_reward * is_goal[next_states] for next_states in next_states_by_action]
        ),
        4 * int(grid_model.initial.state[0]),
        observe=sum(has_wall << bit for bit, has_wall in enumerate(wall_bits)),
        goals=np.flatnonzero(is_goal),
        discount=discount,
    )
    assert clew.learn(world).mean_steps == clew.inspect(world).shortest_path


def test_exported_policy_graph_has_value_of_controller():
    world = load_pomdp(TIGER_POMDP)
    text = clew.export(clew.learn(world).controller, "pg")
    assert (len(text.splitlines()), text.split()[:2]) == (5, ["0", "0"])
    assert evaluate_policy_graph(text, world.tasks[0].model, 0.95) == pytest.approx(19.3714, abs=1e-4)


def test_maze_policy_graph_is_compatible_with_exported_pomdp():
    world = load_maze("S../#.#/G..", slip=0.1, discount=0.9, max_steps=1000)
    solution = clew.learn(world, parameters={"effort": 0.02})
    clew.inspect(world, pomdp_out="m.POMDP")
    model = clew.load_world("m.POMDP").tasks[0].model
    value = evaluate_policy_graph(clew.export(solution.controller, "pg"), model, 0.9)
    assert value == pytest.approx(0.9 * solution.value)


def test_plan_rejects_world_without_model():
    with pytest.raises(clew.InputError, match="only be stepped"):
        clew.learn("gym:Blackjack-v1", "plan")


def test_automatic_learner_selection_reports_its_reason():
    assert "model is known" in run_cli("solve", "small").stdout
    assert clew.learn("gym:FrozenLake-v1", stepped=True, episodes=5).learner == "scout"
    assert clew.learn("gym:Blackjack-v1", episodes=5).learner == "scout"
    assert "may differ" in clew.learn("doors", believe="doors", episodes=5).reason

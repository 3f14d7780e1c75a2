import json
from pathlib import Path

import numpy as np
import pytest
from support import generate_maze_text, load_maze, run_cli

import clew
from clew.navigation.learner import PilotLearner
from clew.training.train import TrainingBudget, train

# The route through door 1 takes 2 steps, and the detour 5.
LOOP_MAZE = "+---+---+---+/| S 1 G     |/+   +---+   +/|           |/+---+---+---+"


def load_world_with_wrong_map(true_map, believed_map, **options):
    Path("believed.txt").write_text(believed_map.replace("/", "\n"))
    return load_maze(true_map, believe="believed.txt", sensor="position", **options)


def get_episode_lengths(solution):
    """Valid for at most 200 episodes, so that each period is one episode."""
    return solution.history.actions.tolist()


def find_visited_states(world):
    result = next(train(world, PilotLearner(), TrainingBudget(episodes=5), 0, track_visits=True))
    return result.visited.tolist()


def test_regret_is_zero_with_correct_rules_in_deterministic_world():
    assert clew.learn("reuse", "pilot", sensor="position", episodes=5).regret == 0


def test_stuck_door_is_reported_and_avoided():
    output = json.loads(run_cli("solve", "doors", "--learner", "pilot", "--door", "3=0", "--json").stdout)
    assert any(text.startswith("door 3 opened in 0 of") for text in output["findings"])
    optimal_returns = [task.optimal_return for task in clew.inspect("doors", door="3=0").tasks]
    assert [task["value"] for task in output["tasks"]] == pytest.approx(optimal_returns, abs=0.15)
    assert sum(task["regret"] for task in output["tasks"]) < 400


def test_auto_selects_pilot_for_wrong_map_and_blocked_cell_is_reported():
    solution = clew.solve(load_maze("S.G/...", block="1,0,1,0", sensor="position"))
    assert (solution.learner, solution.mean_steps, solution.findings) == ("pilot", 4, ["1,0 is blocked"])
    assert solution.run_picture.exists()


@pytest.mark.parametrize("seed", range(8))
def test_goal_is_reached_with_random_believed_map(seed):
    true_map = generate_maze_text(seed, 7, 6)
    believed_map = "".join(
        np.random.default_rng([seed, index]).choice(list("#..")) if symbol in "#." else symbol
        for index, symbol in enumerate(true_map)
    )
    world = load_world_with_wrong_map(true_map, believed_map, slip=0.05 if seed % 2 else 0.0)
    assert clew.learn(world, "pilot", episodes=30).success > 0.99


def test_exploration_finds_goal_when_map_has_no_route():
    world = load_world_with_wrong_map("S..../####./G....", "S..../#####/G....")
    solution = clew.learn(world, "pilot", episodes=10)
    assert (solution.mean_steps, get_episode_lengths(solution)[-1]) == (10, 10)
    assert "the way south from 4,0 is open, though the map says not" in solution.findings


def test_route_adapts_when_door_closes_and_reopens():
    world = clew.change_doors(load_maze(LOOP_MAZE), {50: {1: 0.0}, 80: {1: 1.0}})
    lengths = get_episode_lengths(clew.learn(world, "pilot", episodes=200))
    assert lengths[:50] == [2] * 50
    assert lengths[51:60] == [5] * 9
    assert lengths[130:] == [2] * 70


def test_door_that_closes_after_500_episodes_is_blocked_within_5():
    world = clew.change_doors(clew.load_world("doors", goal="7,4"), {500: {3: 0.0}})
    expected = clew.inspect("doors", goal="7,4", door="3=0").optimal_return
    for seed in range(5):
        assert clew.learn(world, "pilot", episodes=505, seed=seed).value == pytest.approx(expected, abs=0.5)


def test_edge_model_is_kept_across_tasks():
    world = load_world_with_wrong_map("S#../....", "S.../....", goal=[(2, 0), (3, 0)])
    first_task, second_task = clew.learn(world, "pilot", episodes=3).tasks
    assert first_task.regret > 0
    assert second_task.regret == 0


@pytest.mark.parametrize(
    ("constraint", "is_entered"), [("avoid(1, 0).", True), ("never_enter(1, 0).", False)]
)
def test_exploration_violates_soft_constraint_but_not_hard_constraint(constraint, is_entered):
    clew.inspect(load_maze("S.G/.##"), rules_out="rules.lp")
    Path("rules.lp").write_text(Path("rules.lp").read_text() + constraint)
    assert find_visited_states(load_maze("S.G/.##", sensor="position", rules="rules.lp"))[1] == is_entered


def test_temporal_rules_can_declare_hard_constraint():
    Path("rules.lp").write_text(
        "pos(X+1, Y, I+1) :- east(I), pos(X, Y, I), I = 0..n-1.\n:- pos(3, _, I).\nnever(I) :- pos(1, 0, I)."
    )
    assert find_visited_states(load_maze("S.G", sensor="position", rules="rules.lp")) == [True, False, False]


def test_temporal_rules_are_renumbered_for_task_with_another_start():
    Path("row.map").write_text("type octile\nheight 1\nwidth 5\nmap\n.....\n")
    rows = [f"0\trow.map\t5\t1\t{start}\t0\t{goal}\t0\t4" for start, goal in ((0, 4), (4, 0))]
    Path("row.scen").write_text("\n".join(["version 1", *rows]))
    Path("rules.lp").write_text(
        "pos(X+1, Y, I+1) :- east(I), pos(X, Y, I), I = 0..n-1.\n"
        "pos(X-1, Y, I+1) :- west(I), pos(X, Y, I), I = 0..n-1.\n:- pos(5, _, I).\n:- pos(-1, _, I)."
    )
    solution = clew.learn("row.scen", "pilot", rules="rules.lp", episodes=1)
    assert [(task.mean_steps, task.regret) for task in solution.tasks] == [(4, 0), (4, 0)]


def test_wall_sensor_agent_starts_from_map_and_corrects_it():
    assert clew.learn("reuse", "pilot", budget=131).steps_to_first_goal == 131
    solution = clew.learn("reuse", "pilot", block="8,1,9,1")
    assert solution.mean_steps == clew.inspect("reuse", block="8,1,9,1").shortest_path
    assert solution.steps_to_first_goal < 160


@pytest.mark.parametrize(("probe", "expected_success"), [(True, 1), (False, 0)])
def test_route_through_mapped_wall_is_found_only_with_probe(probe, expected_success):
    world = load_world_with_wrong_map("S.G", "S#G")
    assert clew.learn(world, "pilot", parameters={"probe": probe}).success == expected_success


@pytest.mark.parametrize("options", [{"moves": 8}, {"start": "any"}])
def test_training_keeps_success_with_correct_map_and_local_sensor(options):
    for budget in (1, 50_000):
        assert clew.learn("small", "pilot", budget=budget, **options).success == pytest.approx(1)

"""What the result of any learner provides with default options."""

import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageColor
from support import load_maze, run_cli

import clew
from clew.registry import LEARNERS
from clew.training import result as result_module
from clew.training.backends import model as model_backend
from clew.training.backends import model_baseline

TWO_ROOMS = "S..#..../...#..../......../...#...G"
ALL_WALLS = "1111"


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_node_has_a_rule_for_every_observation_unless_unused_are_dropped(learner):
    world = load_maze(TWO_ROOMS)
    solution = clew.learn(world, learner, budget=3000)
    for node, rules in enumerate(solution.controller.nodes):
        assert rules.keys() == set(world.spaces.observations)
        stalling_observations = {
            observation
            for observation, (action, next_node) in rules.items()
            if observation[world.spaces.actions.index(action)] == "1" and next_node == node
        }
        assert stalling_observations <= {ALL_WALLS, *solution.get_reachable_rules()[node]}
    pruned = clew.learn(world, learner, budget=3000, drop_unused=True)
    assert pruned.value == solution.value == clew.evaluate(pruned.controller, world).value
    assert ALL_WALLS not in pruned.controller.observations


@pytest.mark.parametrize("changed_options", [{"start": "7,0"}, {"slip": 0.1}, {"start": "any"}])
@pytest.mark.parametrize("learner", ["plan", "pilot"])
def test_controller_succeeds_with_another_start_or_slip(learner, changed_options):
    controller = clew.learn(load_maze(TWO_ROOMS, sensor="position"), learner).controller
    assert clew.evaluate(controller, "maze.txt", **changed_options).success == pytest.approx(1)


def test_unreachable_rules_are_stored_but_not_printed():
    assert ALL_WALLS not in run_cli("solve", "small", "--out", "complete").stdout
    assert ALL_WALLS in Path("complete/controller.json").read_text()
    run_cli("solve", "small", "--keep-unused", "--out", "explicit")
    assert ALL_WALLS in Path("explicit/controller.json").read_text()
    run_cli("solve", "small", "--drop-unused", "--out", "pruned")
    assert ALL_WALLS not in Path("pruned/controller.json").read_text()


def test_location_options_are_inherited_only_by_the_same_world():
    controller = clew.learn(load_maze("S...G", goal="2,0", slip=0.1)).controller
    Path("other.txt").write_text("G.S..")
    other = clew.evaluate(controller, "other.txt")
    assert other.success < 0.01
    assert other.not_inherited == ["goal"]
    assert other.inherited["slip"] == 0.1
    controller.save("controller.json")
    assert "slip 0.1" in run_cli("evaluate", "controller.json", "other.txt").stdout

    shutil.move("maze.txt", "moved.txt")
    assert clew.evaluate(controller, "moved.txt").inherited["goal"] == [[2, 0]]
    Path("maze.txt").write_text("G.S..")
    assert clew.evaluate(controller, "maze.txt").success == other.success


def test_edited_map_without_markers_inherits_start_and_goal():
    controller = clew.learn(load_maze(".../...", start="0,0", goal="2,0")).controller
    load_maze(".../..#")
    assert clew.evaluate(controller, "maze.txt").mean_steps == 2


@pytest.mark.parametrize("slip", [0.5, 0.8, 0.95, 1])
def test_default_step_limit_allows_for_slip(slip):
    solution = clew.learn(load_maze("S" + "." * 60 + "G", sensor="position", slip=slip))
    assert solution.nodes == 1
    assert solution.success > 0.995


def test_default_step_limit_allows_for_a_door_that_rarely_opens():
    assert clew.learn(load_maze("+---+---+/| S 1 G |/+---+---+", door="1=0.002")).success > 0.999


@pytest.mark.parametrize("slip", [0, 0.1])
def test_tie_in_value_is_broken_in_favor_of_reaching_the_goal(slip):
    world = load_maze("G" + "." * 300 + "S", sensor="position", discount=0.5, slip=slip)
    assert clew.learn(world).mean_steps == pytest.approx(301 / (1 - slip), rel=0.01)


def test_excluded_and_failing_starts_are_counted_and_drawn():
    solution = clew.solve(load_maze("..G..#..", start="any"), nodes=1, parameters={"effort": 0.02})
    assert solution.starts_left_out == 2
    assert solution.success == 0.5
    image = Image.open(io.BytesIO(solution.pictures["route"]))
    pixel_counts = {color: count for count, color in image.getcolors(2**16)}
    for tint in ("#c3aee6", "#f19a9a"):  # Each covers two cells.
        assert pixel_counts[ImageColor.getrgb(tint)] > 3000
    assert "2 free cells" in run_cli("inspect", "maze.txt", "--start", "any").stdout


def test_exact_and_sampled_baselines_match_analytic_value(monkeypatch):
    expected = 99 / 4 + 98 * 3 / 16 - 2 * 9 / 16
    assert clew.learn(load_maze("SG", max_steps=2)).baseline == pytest.approx(expected)
    monkeypatch.setattr(model_baseline, "_CONFIG", model_baseline.BaselineConfig(max_exact_cost=0))
    sampled = clew.learn(load_maze("SG", max_steps=2)).baseline
    assert sampled == pytest.approx(expected, abs=0.2)
    assert sampled != pytest.approx(expected, abs=1e-9)


def test_warning_about_poor_controller_is_in_result_and_exports():
    result = json.loads(run_cli("solve", "reuse", "--learner", "random", "--episodes", 1, "--json").stdout)
    assert "never reaches the goal" in result["warning"]
    assert "--budget" in result["warning"]
    for language in ("python", "c", "dot"):
        exported = run_cli("export", result["controller"], "--to", language)
        assert "never reaches" in exported.stderr
        assert "never reaches" in exported.stdout
    with pytest.warns(clew.PoorControllerWarning):
        clew.export(result["controller"], "c")


def test_no_better_than_random_warning_requires_that_a_better_controller_exists():
    controller = clew.Controller([{"*": ("0", 0)}])
    transitions = [[[1]], [[1]]]
    unequal_rewards = clew.from_arrays(transitions, [[0, 1]], 0)
    equal_rewards = clew.from_arrays(transitions, [[1, 1]], 0)
    assert "no better than random" in clew.evaluate(controller, unequal_rewards).warning
    assert clew.evaluate(controller, equal_rewards).warning is None
    assert clew.learn("small").warning is None


@pytest.mark.parametrize(
    ("module", "function_name"), [(model_backend, "evaluate_exactly"), (result_module, "assess_score")]
)
def test_interrupt_during_scoring_writes_every_controller(module, function_name, monkeypatch):
    original = getattr(module, function_name)
    calls = []

    def interrupt_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(module, function_name, interrupt_third_call)
    load_maze("S....")
    goal_options = [f"--goal={x},0" for x in range(1, 5)]
    result = run_cli("solve", "maze.txt", "--sensor", "position", *goal_options, "--out", "output", "--json")
    assert result.exit_code == 130
    assert [task["value"] for task in json.loads(result.stdout)["tasks"]] == [99, 98, None]
    assert clew.evaluate("output/controller.json", "maze.txt").value == 97


def test_interrupt_in_a_later_task_writes_the_completed_tasks():
    def interrupt_second_task(fraction, step_count):
        if fraction > 0.5:
            raise KeyboardInterrupt
        return True

    world = load_maze("S..", goal=["1,0", "2,0"])
    with pytest.raises(clew.Interrupted):
        clew.solve(world, "q-learning", watch=interrupt_second_task, out="output")
    assert clew.evaluate("output/controller-task1.json", "maze.txt").value == 99

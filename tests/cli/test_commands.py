"""The commands' output, files and exit statuses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_cli

import clew

SOLVE_SMALL = ("solve", "small", "--learner", "drga", "--episodes", 30_000)


def run_json(*arguments):
    return json.loads(run_cli(*arguments, "--json").stdout)


def test_evaluate_and_export_agree_with_solve():
    solution = run_json(*SOLVE_SMALL, "--goal", "5,8", "--max-steps", 90)
    assert solution.keys() >= {"learner", "steps", "steps_to_first_goal", "seconds", "controller"}
    assert Path(solution["picture"]).read_bytes().startswith(b"\x89PNG")

    evaluation = run_json("evaluate", solution["controller"], "small")
    for key in ("nodes", "success", "mean_steps", "value", "exact", "endings", "baseline", "told", "warning"):
        assert evaluation[key] == solution[key], key

    header, *waypoints = run_cli("export", solution["controller"], "--to", "waypoints").stdout.split()
    assert header == "x,y"
    assert waypoints[0] == "1,10"
    assert waypoints[-1] == "5,8"
    assert len(waypoints) - 1 == solution["mean_steps"]


def test_solve_prints_rule_table_and_subagents():
    output = run_cli(*SOLVE_SMALL, "--subagents").stdout
    for expected in ("node 0", "0011 ··SW", "subgoal", "route.png"):
        assert expected in output


def test_several_goals_are_listed_as_tasks():
    solution = run_json(*SOLVE_SMALL, "--goal", "1,1", "--goal", "10,10")
    goals = [clew.Controller.load(task["controller"]).options["goal"] for task in solution["tasks"]]
    assert goals == [[[1, 1]], [[10, 10]]]
    assert solution["value"] == solution["tasks"][1]["value"]


def test_inspect_draws_the_maze():
    output = run_cli("inspect", "small", "--picture", "small.png").stdout
    assert "#a#e#a##G#a#" in output
    assert "fewest subagents    3" in output
    assert Path("small.png").exists()


def test_existing_result_is_overwritten_only_with_force():
    first_path = Path(run_json(*SOLVE_SMALL)["controller"])
    second_path = Path(run_json(*SOLVE_SMALL)["controller"])
    assert first_path != second_path
    first_path.write_text("original")
    assert run_cli(*SOLVE_SMALL, "--out", first_path.parent).exit_code == 2
    assert first_path.read_text() == "original"
    assert run_cli(*SOLVE_SMALL, "--out", first_path.parent, "--force").exit_code == 0
    assert first_path.read_text() == second_path.read_text()


def test_failed_write_preserves_existing_file(monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(28, "No space left on device")

    Path("controller.json").write_text("original")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(clew.InputError, match="No space left"):
        clew.Controller([{}]).save("controller.json", force=True)
    assert [path.read_text() for path in Path().iterdir()] == ["original"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("solve ragged.txt", "ragged.txt, line 2: the maze is ragged"),
        ("solve goalless.txt", "there is no goal"),
        ("solve small --block 8,4,8,4", "there is no path"),
        ("solve missing.txt", "no such file"),
        ("solve small --bogus", "No such option"),
        ("solve small --learner drgaa", "Did you mean 'drga'"),
        ("solve small --learner os:path", "subclass of clew.Learner"),
        ("solve small --learner drga --set alpha=2", "alpha: '2'. Expected float <= 1"),
        ("solve small --learner drga --set alfa=1", "Unknown drga parameter 'alfa'"),
        ("solve small --learner drga --set elites=31", "more than the population"),
        ("solve small --set alpha", "KEY=VALUE"),
        ("solve small --learner hq --nodes 2", "for plan and scout"),
        ("solve small --episodes 0", "episodes"),
        ("solve small --seed -1", "seed"),
        ("solve small --out ragged.txt/results", "cannot write there"),
        ("evaluate tiger.json small", "for another world: it takes the action 'listen'"),
        ("evaluate position.json small", "for another world or sensor"),
        ("evaluate doors.json small", "for another world: it was made for doors"),
        ("export tiger.json --to rust", "Unknown export format"),
        ("export position.json --to waypoints --world small --sensor position", "does not reach the goal"),
    ],
)
def test_bad_input_prints_one_error_and_exits_with_status_2(arguments, message):
    Path("ragged.txt").write_text("####\n#SG\n####")
    Path("goalless.txt").write_text("S..")
    clew.Controller([{"*": ("listen", 0)}]).save("tiger.json")
    clew.Controller([{"1,1": ("east", 0)}]).save("position.json")
    clew.Controller([{"1,1": ("east", 0)}], "doors", {"cell": 0.5}).save("doors.json")
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    assert message in result.stderr
    assert not Path("clew-results").exists()


def test_cli_module_does_not_import_slow_libraries():
    script = "import sys, clew.cli.main; print(sorted({'numpy', 'numba', 'rich'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_step_limit_of_bundled_world_is_not_inherited_by_another_maze():
    Path("long.txt").write_text("G\n" + ".\n" * 119 + "S")
    always_north = clew.Controller([{"*": ("north", 0)}], options=clew.solve("small").controller.options)
    assert clew.evaluate(always_north, "long.txt").mean_steps == 120

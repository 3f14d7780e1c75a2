"""Files that version 0.2.0 (23774ba) wrote, checked against the figures that it printed."""

import csv
import shutil
from pathlib import Path

import pytest

import clew


@pytest.fixture(autouse=True)
def _copy_fixtures(_use_temporary_directory):
    shutil.copytree(Path(__file__).with_name("23774ba"), ".", dirs_exist_ok=True)


def test_controller_keeps_its_options_and_its_score():
    score = clew.evaluate("controller.json", "small")
    assert (score.nodes, score.mean_steps, score.value) == pytest.approx((2, 21.17531592, 78.82468404))
    assert score.inherited == {"sensor": "walls", "moves": 4, "goal": [[5, 8]], "slip": 0.05}
    assert score.told == ["model"]


def test_results_directory_is_reported_and_not_modified():
    stored = {path: path.read_bytes() for path in Path("results").iterdir()}
    assert "Replay" in clew.report("results").html
    with Path("results/runs.csv").open() as file:
        runs = list(csv.DictReader(file))
    for learner, step_count, mean_value in (("q-learning", 4513, -17.12589414), ("drga", 15647, -40.2333388)):
        rows = [run for run in runs if run["learner"] == learner]
        assert len(rows) == 3
        assert sum(int(row["steps"]) for row in rows) == step_count
        assert sum(float(row["value"]) for row in rows) / 3 == pytest.approx(mean_value)
    assert {path: path.read_bytes() for path in stored} == stored


@pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
def test_recorded_log_keeps_its_names_steps_and_step_limit(path):
    world = clew.load_world(path)
    episodes = world.tasks[0].dynamics.episodes
    assert set(world.spaces.actions) == {"north", "east", "south", "west"}
    assert " ".join(world.spaces.observations) == "0001 0010 0011 0100 0101 0110 1000 1001 1010 1100 1101"
    assert (episodes.is_start.sum(), len(episodes.ending)) == (13, 1513)
    assert (episodes.reward.sum(), (episodes.ending == clew.GOAL).sum()) == (-400, 11)
    assert clew.inspect(world).max_steps == 250  # The step limit of the maze that was recorded.


def test_saved_pilot_keeps_its_findings_and_its_route():
    pilot = clew.Pilot.load("pilot.json", "map.txt")
    assert pilot.findings(data=True) == [
        {"text": "2,0 is blocked", "kind": "blocked", "places": [(2, 0)], "share": 1.0, "wait": None}
    ]
    assert [pose[:2] for pose in pilot.route((0, 0))] == [(0, 0), (0, 2), (2, 2), (2, 1), (5, 1), (5, 2)]

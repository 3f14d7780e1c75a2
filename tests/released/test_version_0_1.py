"""Files that version 0.1.0 (dc795fe) wrote, checked against the figures that it printed."""

import json
import shutil
from pathlib import Path

import pytest

import clew


@pytest.fixture(autouse=True)
def _copy_fixtures(_use_temporary_directory):
    shutil.copytree(Path(__file__).with_name("dc795fe"), ".", dirs_exist_ok=True)


def test_controller_keeps_its_options_and_its_score():
    score = clew.evaluate("controller.json", "small")
    assert (score.success, score.mean_steps, score.value) == pytest.approx(
        (0.9995046285, 21.11888973, 78.79249767)
    )
    assert score.inherited.items() >= {"goal": [[5, 8]], "slip": 0.05}.items()
    assert "CLEW_ACTION_WEST = 3" in clew.export("controller.json", "c")


def test_results_directory_is_reported_and_not_modified():
    stored_bytes = Path("results/runs.parquet").read_bytes()
    page = clew.report("results").html
    assert all(text in page for text in ("q-learning alpha=0.9", "97.72", "32 [29, 34]", "Replay"))
    assert len(Path("results/runs.csv").read_text().splitlines()) == 5
    with pytest.raises(clew.InputError, match="version of clew"):
        clew.compare("experiment.toml", out="results")
    assert Path("results/runs.parquet").read_bytes() == stored_bytes


def test_experiment_file_gives_the_stored_run_configurations():
    stored = json.loads(Path("results/experiment.json").read_text())["trials"]
    directory = clew.compare("experiment.toml").folder
    current = json.loads((directory / "experiment.json").read_text())["trials"]
    assert len(current) == len(stored) == 2
    for actual, expected in zip(current, stored, strict=True):
        for key in ("world", "learner", "episodes", "budget", "tasks"):
            assert actual[key] == expected[key]
        assert actual["parameters"].items() >= expected["parameters"].items()
        assert actual["options"].items() >= expected["options"].items()


def test_saved_pilot_keeps_its_blocked_cell():
    pilot = clew.Pilot.load("pilot.json", "map.txt")
    assert (pilot.findings(), pilot.act((0, 0))) == (["1,0 is blocked"], "south")

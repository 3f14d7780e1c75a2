import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import run_cli
lazy from distributed import LocalCluster

import clew
from clew.experiments import store

SMALL_EXPERIMENT = {"world": "doors", "learners": "q-learning,gdq", "episodes": 30}
FLAKY_LEARNER_SOURCE = """
import os, random, clew

class Flaky(clew.Learner, frozen=True):
    crash: bool = False

    def build(self, brief):
        random.seed(brief.seed)
        return Agent(brief, self.crash)

class Agent:
    def __init__(self, brief, crash):
        self.brief = brief
        if random.random() < 0.3:
            os._exit(1) if crash else 1 / 0
    def act(self, observation):
        return random.randrange(4)
    def observe(self, *step):
        pass
    def controller(self):
        return clew.RuleTable.reactive([0] * self.brief.observations)
"""
PACKAGED_LEARNER_SOURCE = """
import clew
from user_package import NORTH

class AlwaysNorth(clew.Learner, frozen=True):
    def build(self, brief): return self
    def act(self, observation): return NORTH
    def observe(self, *step): pass
    def controller(self): return clew.RuleTable.reactive([NORTH] * 16)
"""


def read_tables(directory):
    """Return the stored tables without the timings, which differ between executions."""
    runs, curves, lengths = (
        pq.read_table(Path(directory, f"{name}.parquet")) for name in ("runs", "curves", "lengths")
    )
    return [runs.drop_columns("seconds"), curves, lengths]


def test_compare_matches_learn_with_same_seed():
    output = json.loads(
        run_cli("compare", "doors", "--learners", "gdq", "--seeds", 1, "--seed", 7, "--json").stdout
    )
    summary = output["learners"]["gdq"]
    solution = clew.learn("doors", "gdq", seed=7)
    assert summary["value"] == {"mean": solution.value, "low": None, "high": None}
    assert summary["steps"] == sum(task.steps for task in solution.tasks)
    assert [task["regret"]["mean"] for task in summary["tasks"]] == [task.regret for task in solution.tasks]
    assert summary["regret"]["mean"] == sum(task.regret for task in solution.tasks)


def test_experiment_file_expands_worlds_learners_and_grids():
    Path("lab").mkdir()
    Path("lab/line.txt").write_text("S..G")
    Path("lab/grid.toml").write_text(
        'seeds = 2\nepisodes = 20\nworlds = ["small", {world = "line.txt", slip = 0.1}]\n'
        '[[learners]]\nlearner = "q-learning"\nset = {alpha = [0.1, 0.5], epsilon = 0.2}\n'
        '[[learners]]\nlearner = "random"\nworlds = ["line"]\nbudget = 100\n'
    )
    result = clew.compare("lab/grid.toml", out="out")
    grid_names = [f"{world}/q-learning alpha={alpha}" for world in ("small", "line") for alpha in (0.1, 0.5)]
    assert list(result["learners"]) == [*grid_names, "line/random"]
    assert result["learners"]["line/random"]["steps"] == 200
    manifest = json.loads(pq.read_schema("out/runs.parquet").metadata[b"clew"])
    assert (manifest["version"], manifest["trials"][1]["parameters"]["epsilon"]) == (2, 0.2)
    assert len(manifest["trials"][1]["inputs_sha256"]["world"]) == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = ", "line 1|end of document"),
        ('seedz = 1\nworlds = ["small"]\nlearners = ["hq"]', "Unknown setting 'seedz'"),
        ('worlds = "small"', "must be a list"),
        ('worlds = ["small"]', "at least one world and one learner"),
        ('worlds = ["small"]\nlearners = ["hq", "hq"]', "twice"),
        ('worlds = ["small"]\nlearners = [{learner = "hq", set = {alpha = [0.1, 2]}}]', "alpha"),
    ],
)
def test_invalid_experiment_file_is_rejected(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(clew.InputError, match=f"bad.toml: .*({message})"):
        clew.compare("bad.toml")


def test_parameters_apply_only_to_learners_that_have_them():
    parameters = {"alpha": "0.1,0.2", "random.trials": 5}
    result = clew.compare("small", "hq,random", seeds=1, episodes=1, parameters=parameters)
    assert list(result["learners"]) == ["hq alpha=0.1", "hq alpha=0.2", "random"]
    with pytest.raises(clew.InputError, match="matches no parameter"):
        clew.compare("small", "random", parameters={"alpha": 1})


def test_job_count_and_added_seeds_do_not_change_results():
    clew.compare(**SMALL_EXPERIMENT, seeds=12, jobs=1, out="reference")
    partial = clew.compare(**SMALL_EXPERIMENT, seeds=5, seed=4, jobs=2, out="extended")
    extended = clew.compare(**SMALL_EXPERIMENT, seeds=12, jobs=2, out="extended")
    assert read_tables("extended") == read_tables("reference")
    # Equal timings show that the stored runs were not repeated.
    assert set(partial.tables.runs["seconds"].to_pylist()) < set(extended.tables.runs["seconds"].to_pylist())


def test_resume_rejects_changed_configuration_or_input():
    Path("maze.txt").write_text("S..G")
    arguments = {"world": "maze.txt", "learners": "hq", "episodes": 2, "seeds": 2, "out": "out"}
    clew.compare(**arguments)
    original_tables = read_tables("out")
    for change in ({"episodes": 3}, {"slip": 0.1}, {"parameters": {"alpha": 0.2}}, {"learners": "hq,random"}):
        with pytest.raises(clew.InputError, match="another configuration"):
            clew.compare(**arguments | change)
    Path("maze.txt").write_text("S...G")
    with pytest.raises(clew.InputError, match="inputs_sha256"):
        clew.compare(**arguments)
    assert read_tables("out") == original_tables
    forced = clew.compare(**arguments | {"seeds": 1}, force=True)
    assert forced.tables.runs.num_rows == len(read_tables("out")[0]) == 1


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


@pytest.mark.parametrize("cause", ["SIGINT", "SIGTERM", "exception"])
def test_incomplete_forced_run_keeps_earlier_results_and_can_be_resumed(cause):
    def stop_after_first_run(fraction, run_count):
        if run_count and cause == "exception":
            raise ZeroDivisionError
        if run_count:
            signal.raise_signal(signal.Signals[cause])

    clew.compare("small", "random", seeds=2, episodes=2, out="out")
    earlier_files = read_files("out")
    arguments = SMALL_EXPERIMENT | {"seeds": 5000, "jobs": 1}
    with pytest.raises((clew.Interrupted, ZeroDivisionError)) as caught:
        clew.compare(**arguments, out="out", force=True, watch=stop_after_first_run)
    assert read_files("out") == earlier_files
    assert "--out out/partial-1" in caught.value.__notes__[0]
    assert read_tables("out/partial-1")[0].num_rows > 0
    assert clew.compare(**arguments | {"seeds": 2}, out="out/partial-1").tables.runs.num_rows == 8


def test_forced_run_replaces_earlier_results_only_if_no_run_fails():
    class FailingLearner(clew.Learner, frozen=True):
        def build(self, brief):
            raise ZeroDivisionError

    clew.report(clew.compare("small", "random", seeds=2, episodes=2, out="out").folder)
    earlier_files = read_files("out")
    failed = clew.compare("small", [FailingLearner()], seeds=1, jobs=1, out="out", force=True)
    assert (failed.folder, read_files("out")) == (Path("out/partial-1"), earlier_files)
    assert clew.compare(**SMALL_EXPERIMENT, seeds=1, out="out", force=True).folder == Path("out")
    assert set(read_tables("out")[0]["learner"].to_pylist()) == {"q-learning", "gdq"}
    assert [*Path("out").glob("report.html"), *Path("out").glob("figures/*")] == []
    assert not Path("out/partial-2").exists()


def test_second_process_cannot_use_locked_directory():
    Path("out").mkdir()
    with store.ResultStore(Path("out")).lock():
        command = [sys.executable, "-m", "clew", "compare", "small", "--learners", "random", "--out", "out"]
        process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert "another clew process" in process.stderr


@pytest.mark.parametrize("failing_name", ["pending", "curves", "lengths", "runs", "replays"])
def test_failed_write_loses_no_stored_run(failing_name, monkeypatch):
    write_atomically = store.write_atomically

    def write_or_fail(path, content):
        if failing_name in (path.stem, path.parent.name):
            raise clew.InputError("No space left on device")
        write_atomically(path, content)

    clew.compare(**SMALL_EXPERIMENT, seeds=3, out="reference")
    clew.compare(**SMALL_EXPERIMENT, seeds=1, out="out")
    with monkeypatch.context() as patch:
        patch.setattr(store, "write_atomically", write_or_fail)
        with pytest.raises(clew.InputError, match="No space"):
            clew.compare(**SMALL_EXPERIMENT, seeds=3, out="out")
    assert len(store.ResultStore(Path("out")).read_finished_keys()) == (2 if failing_name == "pending" else 6)
    clew.compare(**SMALL_EXPERIMENT, seeds=3, out="out")
    assert read_tables("out") == read_tables("reference")


def test_sigkill_and_sigint_lose_no_finished_run():
    arguments = {"world": "doors", "learners": "q-learning", "episodes": 20_000, "seeds": 120}
    clew.compare(**arguments, out="reference")
    command = [sys.executable, "-m", "clew", "compare", "doors", "--out", "out", "--jobs", "1"]
    command += [f"--{name}={value}" for name, value in arguments.items() if name != "world"]
    result_store = store.ResultStore(Path("out"))
    stored_keys = set()
    rng = random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        ) as process:
            while len(result_store.read_finished_keys()) == len(stored_keys) and process.poll() is None:
                time.sleep(0.01)
            keys_before_signal = result_store.read_finished_keys()
            time.sleep(rng.random() / 20)
            process.send_signal(signal_number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
        stored_keys = result_store.read_finished_keys()
        assert keys_before_signal <= stored_keys
    assert clew.report("out").page.exists()
    clew.compare(**arguments, out="out")
    assert read_tables("out") == read_tables("reference")


@pytest.mark.parametrize("crash", [False, True])
def test_failing_run_does_not_affect_other_runs(crash, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("flaky.py").write_text(FLAKY_LEARNER_SOURCE)
    monkeypatch.delitem(sys.modules, "flaky", raising=False)
    arguments = {"world": "small", "learners": "flaky:Flaky", "seeds": 4, "episodes": 2}
    serial = clew.compare(**arguments, jobs=1)
    parallel = clew.compare(**arguments, jobs=2, parameters={"crash": crash})
    assert 0 < len(serial.failures) < 4
    assert "ZeroDivisionError" in serial.failures[0].error
    assert [failure.seed for failure in parallel.failures] == [failure.seed for failure in serial.failures]
    assert parallel.tables.curves == serial.tables.curves


def test_cluster_gives_same_results_when_worker_is_killed(tmp_path):
    Path("maze.txt").write_text("S...\n.#.G")
    arguments = {
        "world": "maze.txt",
        "learners": "q-learning,gdq",
        "episodes": 2000,
        "seeds": 40,
        "slip": 0.1,
    }
    clew.compare(**arguments, out="local")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, local_directory=str(tmp_path), silence_logs=50) as cluster:
        address = cluster.scheduler_address
        pids_to_kill = [cluster.workers[0].process.pid]

        def kill_worker_midway(progress, run_count):
            Path("maze.txt").unlink(missing_ok=True)  # Workers must not need the input file.
            if progress >= 0.3 and pids_to_kill:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)

        result = clew.compare(**arguments, out="remote", cluster=address, watch=kill_worker_midway)
        Path("user_package").mkdir()
        Path("user_package/__init__.py").write_text("NORTH = 0")
        Path("user_package/learner.py").write_text(PACKAGED_LEARNER_SOURCE)
        packaged = clew.compare(
            "small", "user_package.learner:AlwaysNorth", seeds=2, episodes=2, cluster=address
        )
    assert (pids_to_kill, result.failures) == ([], [])
    assert (packaged.failures, packaged.tables.runs.num_rows) == ([], 2)
    assert read_tables("remote") == read_tables("local")


def test_curves_align_on_steps_under_step_budget():
    curve = clew.compare("doors", "q-learning", budget=20_000, seeds=3).outcomes[0].compute_curve()
    assert (curve.axis, curve.returns.shape) == ("steps", (3, 400))
    assert curve.task_starts == [pytest.approx(10_000, abs=50)]
    assert np.isfinite(curve.returns[:, :195]).all()


def test_default_learner_is_auto():
    assert clew.compare("small", seeds=2)["learners"]["auto"]["value"]["mean"] == 72

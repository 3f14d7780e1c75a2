"""Whatever ends a run early, its best controller is saved, and an earlier result stays whole."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import ClassVar

import faulty_envs
import pytest
from support import run_cli

import clew
from clew import interrupts
from clew.algorithms.compute_budget import BudgetExhaustedError
from clew.api import solve as solve_module
from clew.planning import anytime
from clew.planning.portfolio.scheduler import start_workers
from clew.training.backends import online

WORLD = "gym:faulty_envs:Faulty-v0"


def solve_faulty(fault, *arguments, fault_step=2000):
    environment = ["--env", f"fault={fault}", "--env", f"fault_step={fault_step}"]
    return run_cli("solve", WORLD, *environment, "--learner", "q-learning", "--budget", 4000, *arguments)


def compute_return(path):
    """Follow the memoryless controller in `path` without clew's evaluation."""
    (rules,) = clew.Controller.load(path).nodes
    return sum(int(rules[str(position)].action) for position in range(faulty_envs.OPTIMAL_RETURN))


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def stop_run(fraction, step_count):
    return False


@pytest.mark.parametrize(
    ("fault", "exit_code", "message"),
    [
        ("step", 2, "RuntimeError: step failed"),
        ("reset", 2, "reset failed"),
        ("nan", 2, "nan"),
        ("close", 2, "close failed"),
        ("step+close", 2, "step failed"),
        ("exit", 1, "SystemExit"),
        ("SIGINT", 130, "Interrupted"),
        ("SIGTERM", 143, "SIGTERM"),
        ("SIGHUP", 129, "SIGHUP"),
        ("SIGTERM+close", 2, "close failed"),
    ],
)
def test_environment_fault_saves_controller_and_reports_cause(fault, exit_code, message):
    result = solve_faulty(fault, "--out", "out", "--json")
    assert result.exit_code == exit_code
    assert message in result.stderr
    assert "out/controller.json" in result.stderr
    assert json.loads(result.stdout)["stopped"]
    assert compute_return("out/controller.json") == faulty_envs.OPTIMAL_RETURN
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_error_during_scoring_saves_unscored_controller():
    result = solve_faulty("step+close", "--out", "out", "--json", fault_step=4010)
    assert result.exit_code == 2
    assert "step failed" in result.stderr
    assert "close failed" in result.stderr
    assert json.loads(result.stdout)["value"] is None
    assert compute_return("out/controller.json") == faulty_envs.OPTIMAL_RETURN


def test_scoring_is_abandoned_when_termination_grace_period_ends(monkeypatch):
    monkeypatch.setattr(interrupts, "TERMINATION_GRACE_SECONDS", 0.1)
    assert solve_faulty("SIGTERM+hang", "--out", "out").exit_code == 143
    assert compute_return("out/controller.json") == faulty_envs.OPTIMAL_RETURN


def test_repeated_termination_signal_is_ignored():
    with interrupts.interrupt_on_termination():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        with interrupts.defer_interrupts() as deferred_signals:
            signal.raise_signal(signal.SIGHUP)
    assert deferred_signals == []


def test_ignored_sighup_stays_ignored():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert solve_faulty("SIGHUP").exit_code == 0
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


def test_error_in_first_episode_writes_nothing():
    assert solve_faulty("nan", "--out", "out", fault_step=1).exit_code == 2
    assert not Path("out").exists()


@pytest.mark.parametrize("learner", ["scout", "sarsa-lambda", "drga"])
def test_exception_has_partial_result(learner):
    with pytest.raises(clew.InputError, match="step failed") as caught:
        clew.solve(faulty_envs.FaultyEnv("step", 20_000), learner, budget=100_000, out="out")
    solution = caught.value.partial_result
    assert 20_000 - faulty_envs.OPTIMAL_RETURN <= solution.steps < 20_000
    assert solution.controller == clew.Controller.load("out/controller.json")


@pytest.mark.parametrize("learner", ["scout", "q-learning", "sarsa-lambda", "dyna-q", "drga", "hq", "random"])
def test_checkpoints_do_not_change_result_and_are_deleted(learner, monkeypatch):
    arguments = {"world": faulty_envs.FaultyEnv(), "learner": learner, "budget": 20_000}
    expected = clew.learn(**arguments)
    checkpoints = []

    def read_checkpoint(fraction, step_count):
        checkpoints.append(clew.Controller.load("out/checkpoint-1/controller.json"))
        return True

    monkeypatch.setattr(online, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(online, "CHECKPOINT_COST_FACTOR", 0)
    solution = clew.solve(**arguments, out="out", watch=read_checkpoint)
    assert len(checkpoints) > 1
    assert solution.controller == expected.controller
    assert solution.history.returns.tolist() == expected.history.returns.tolist()
    assert not Path("out/checkpoint-1").exists()


def test_checkpoint_survives_sigkill():
    script = """
import clew, faulty_envs
from clew.training.backends import online
online.CHECKPOINT_SECONDS = online.CHECKPOINT_COST_FACTOR = 0
clew.solve(faulty_envs.FaultyEnv("SIGKILL", 100_000), "q-learning", budget=200_000, out="out")
"""
    search_path = os.pathsep.join([str(Path(faulty_envs.__file__).parent), *sys.path])
    process = subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": search_path})
    assert process.returncode == -signal.SIGKILL
    assert compute_return("out/checkpoint-1/controller.json") == faulty_envs.OPTIMAL_RETURN


class FailingLearner(clew.Learner, frozen=True):
    """Always chooses action 1, and raises in `failing_method`."""

    failing_method: str
    episode_starts: ClassVar[list] = []

    def build(self, brief):
        self.episode_starts.clear()
        return self

    def raise_if_failing(self, method):
        if method in self.failing_method and len(self.episode_starts) > 3:
            raise KeyError(method)

    def begin_episode(self, progress):
        self.episode_starts.append(progress)

    def act(self, observation):
        self.raise_if_failing("act")
        return 1

    def observe(self, *transition):
        self.raise_if_failing("observe")

    def extras(self, agent, brief):
        self.raise_if_failing("extras")
        return {}

    def controller(self):
        self.raise_if_failing("controller")
        return clew.RuleTable.reactive([1])


def create_bandit():
    return clew.from_arrays([[[1]], [[1]]], [[0, 1]], 0, max_steps=5)


@pytest.mark.parametrize("method", ["act", "observe", "extras"])
def test_learner_error_saves_its_controller(method):
    with pytest.raises(KeyError, match=method):
        clew.solve(create_bandit(), FailingLearner(method), episodes=10, out="out")
    assert clew.evaluate("out/controller.json", create_bandit()).value == 5


def test_first_error_is_raised_if_learner_cannot_give_a_controller():
    with pytest.raises(KeyError) as caught:
        clew.learn(create_bandit(), FailingLearner("act controller"), episodes=10)
    assert caught.value.args == ("act",)


def test_planner_error_saves_best_controller_so_far(monkeypatch):
    def fail(portfolio):
        raise MemoryError

    monkeypatch.setattr("clew.planning.portfolio.search._Portfolio.score_final_entries", fail)
    with pytest.raises(MemoryError):
        clew.solve("small", slip=0.1, parameters={"effort": 0.05}, out="out")
    evaluation = clew.evaluate("out/controller.json", "small", slip=0.1)
    assert evaluation.value > evaluation.baseline


def test_worker_error_after_cancellation_is_raised():
    stop_requested = threading.Event()

    class LateFailingWorker:
        def step(self, budget):
            stop_requested.set()
            try:
                while True:
                    budget.charge(0)
            except BudgetExhaustedError:
                raise ZeroDivisionError from None

    worker = LateFailingWorker()
    with pytest.raises(ZeroDivisionError), start_workers([worker], stop_requested) as scheduler:
        scheduler.run_round({worker: 1})


def test_search_error_after_timeout_is_raised(monkeypatch):
    def search(token):
        try:
            while True:
                token.raise_if_cancelled()
        except anytime.SearchCancelledError:
            raise ZeroDivisionError from None

    monkeypatch.setattr(anytime, "CONFIG", anytime.AnytimeConfig(unwind_seconds=60))
    with pytest.raises(ZeroDivisionError):
        anytime.run_anytime(search, 0.01, lambda fraction: True)


@pytest.mark.parametrize("fault", ["SIGINT", "SIGTERM", "step"])
def test_incomplete_run_is_saved_beside_earlier_result(fault):
    clew.solve("doors", "q-learning", episodes=5, out="out")
    earlier_files = read_files("out")
    for directory in ("out/partial-1", "out/partial-2"):
        result = solve_faulty(fault, "--out", "out", "--force")
        assert f"{directory}/controller.json" in result.stderr
        assert compute_return(f"{directory}/controller.json") == faulty_envs.OPTIMAL_RETURN
    assert read_files("out") == earlier_files


def test_incomplete_run_keeps_earlier_model():
    Path("model.POMDP").write_text("earlier")
    with pytest.raises(clew.Interrupted):
        clew.solve("small", "scout", model_out="model.POMDP", force=True, watch=stop_run)
    assert Path("model.POMDP").read_text() == "earlier"


@pytest.mark.parametrize("function_name", ["fsync", "replace"])
@pytest.mark.parametrize("failing_call", [1, 2, 4])
def test_write_error_keeps_earlier_result_and_saves_controller(function_name, failing_call, monkeypatch):
    expected = clew.learn("doors", "q-learning", episodes=50).controller
    clew.solve("doors", "q-learning", episodes=5, out="out")
    earlier_files = read_files("out")
    original = getattr(os, function_name)
    calls = []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(os, function_name, fail_once)
    with pytest.raises(clew.InputError, match="No space") as caught:
        clew.solve("doors", "q-learning", episodes=50, out="out", force=True)
    assert read_files("out") == earlier_files
    assert clew.Controller.load(caught.value.partial_result.path) == expected


def test_controller_is_saved_in_temporary_directory_if_output_disk_is_full(monkeypatch, tmp_path):
    replace_files = solve_module.replace_files

    def write_outside_output(contents, *arguments):
        if any(path.is_relative_to("out") for path in contents):
            raise clew.InputError("No space left on device")
        replace_files(contents, *arguments)

    monkeypatch.setattr(solve_module, "replace_files", write_outside_output)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = solve_faulty("", "--out", "out")
    (path,) = tmp_path.glob("clew-*/controller.json")
    assert (result.exit_code, list(Path("out").iterdir())) == (2, [])
    assert str(path) in result.stderr
    assert compute_return(path) == faulty_envs.OPTIMAL_RETURN

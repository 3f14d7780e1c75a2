"""A Dask cluster's workers are checked and used whenever they join, and its failure loses no finished run."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest
lazy from distributed import Client

import clew

EXPERIMENT = {"world": "doors", "learners": "q-learning", "episodes": 5000, "seeds": 100_000, "out": "out"}
LOOPBACK_OPTIONS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
STARTUP_TIMEOUT = 120


class SubprocessCluster:
    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.scheduler = self.start_process("scheduler", "--port=0")
        self.client = cleanup.enter_context(
            Client(scheduler_file="scheduler.json", timeout=STARTUP_TIMEOUT, set_as_default=False)
        )
        self.address = json.loads(Path("scheduler.json").read_text())["address"]
        self.worker_count = 0

    def start_process(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file=scheduler.json"]
        process = subprocess.Popen([*command, *LOOPBACK_OPTIONS], stderr=subprocess.DEVNULL)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def add_worker(self, has_other_version=False):
        arguments = [
            "--nthreads=1",
            "--no-nanny",
            "--local-directory=.",
            f"--name=worker-{self.worker_count}",
        ]
        if has_other_version:
            source = "from clew.jit import cache; cache.hash_source.__defaults__ = (cache.Path('empty'),)"
            Path("other_version.py").write_text(source)
            arguments.append("--preload=other_version.py")
        self.start_process("worker", *arguments)
        self.worker_count += 1
        self.client.wait_for_workers(self.worker_count, timeout=STARTUP_TIMEOUT)

    def count_executed_tasks(self):
        counts = self.client.run(lambda dask_worker: (dask_worker.name, dask_worker.state.executed_count))
        return dict(counts.values())


@pytest.fixture
def cluster():
    with ExitStack() as cleanup:
        cluster = SubprocessCluster(cleanup)
        cluster.add_worker()
        yield cluster


def test_worker_with_other_version_is_refused_when_it_joins_and_at_start(cluster):
    def add_worker(fraction, run_count):
        if run_count and cluster.worker_count == 1:
            cluster.add_worker(has_other_version=True)

    with pytest.raises(clew.InputError, match="different version"):
        clew.compare(**EXPERIMENT, cluster=cluster.address, watch=add_worker)
    with pytest.raises(clew.InputError, match="different version"):
        clew.compare(**EXPERIMENT | {"out": "other"}, cluster=cluster.address)
    assert not Path("other").exists()


def test_late_worker_is_used_and_scheduler_crash_keeps_finished_runs(cluster):
    run_counts = []

    def add_worker_and_kill_scheduler(fraction, run_count):
        run_counts.append(run_count)
        if run_count and cluster.worker_count == 1:
            cluster.add_worker()
        if run_count and cluster.scheduler.poll() is None:
            assert run_count < 5000, "The late worker is not used."
            if cluster.count_executed_tasks()["worker-1"] >= 3:
                cluster.client.close()
                cluster.scheduler.kill()
                cluster.scheduler.wait()

    with pytest.raises(clew.InputError, match="scheduler was lost") as caught:
        clew.compare(**EXPERIMENT, cluster=cluster.address, watch=add_worker_and_kill_scheduler)
    assert "Finished runs are kept" in caught.value.__notes__[0]
    assert len(set(pq.read_table("out/runs.parquet")["seed"].to_pylist())) >= run_counts[-1] > 0

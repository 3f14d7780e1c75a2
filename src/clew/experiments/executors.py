"""Worker pools that execute batches of runs: in threads, in processes, or on a Dask cluster."""

import functools
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import loky

from clew.errors import InputError
from clew.experiments.pickling import pickle_run_config, unpickle_run_config
from clew.experiments.run_config import RunConfig
from clew.experiments.runs import BatchResult, run_batch
lazy from clew.experiments.cluster import connect_cluster

logger = logging.getLogger(__name__)


class WorkerPool(NamedTuple):
    count_workers: Callable[[], int]  # Raises InputError if the pool has become unusable.
    submit: Callable[[RunConfig, Sequence[int]], Future[BatchResult]]  # Takes the seeds to run.
    cancel: Callable[[], None]  # Makes the running batches end early.


@contextmanager
def open_pool(
    run_configs: Sequence[RunConfig], job_count: int | None, cluster_address: str | None
) -> Iterator[WorkerPool]:
    """Open a pool that suits `run_configs`, and cancel its remaining work on exit.

    Args:
        job_count: The number of local workers. Default: one for each core.
        cluster_address: The address of a Dask scheduler to use in place of local workers.
    """
    job_count = job_count or loky.cpu_count()
    is_compiled = all(run_config.is_builtin and run_config.world.has_model for run_config in run_configs)
    if cluster_address is not None:
        pool_context = _open_cluster_pool(run_configs, cluster_address)
    elif job_count == 1 or is_compiled:
        pool_context = _open_thread_pool(job_count)
    else:
        pool_context = _open_process_pool(job_count)  # Python code holds the GIL, and may have global state.
    with pool_context as pool:
        try:
            yield pool
        finally:
            pool.cancel()


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[WorkerPool]:
    logger.info("Running in a thread pool of size %d", thread_count)
    cancel_event = threading.Event()
    with ThreadPoolExecutor(thread_count) as executor:
        yield WorkerPool(
            count_workers=lambda: thread_count,
            submit=lambda run_config, seeds: executor.submit(run_batch, run_config, seeds, cancel_event),
            cancel=cancel_event.set,
        )


@contextmanager
def _open_process_pool(process_count: int) -> Iterator[WorkerPool]:
    logger.info("Running in a process pool of size %d", process_count)
    get_pickled = functools.cache(pickle_run_config)

    def get_executor() -> Any:
        return loky.get_reusable_executor(process_count)  # This replaces an executor whose worker crashed.

    yield WorkerPool(
        count_workers=lambda: process_count,
        submit=lambda run_config, seeds: get_executor().submit(
            _run_with_sys_path, sys.path, get_pickled(run_config), seeds
        ),
        cancel=lambda: get_executor().shutdown(kill_workers=True),
    )


@contextmanager
def _open_cluster_pool(run_configs: Sequence[RunConfig], address: str) -> Iterator[WorkerPool]:
    if find_spec("distributed") is None:
        raise InputError("--cluster needs Dask. Install clew with its `cluster` extra.")
    with connect_cluster(address, run_configs) as cluster:
        yield WorkerPool(cluster.count_workers, cluster.submit, cluster.cancel)


def _run_with_sys_path(sys_path: list[str], pickled_config: bytes, seeds: Sequence[int]) -> BatchResult:
    sys.path[:] = sys_path  # A reused worker may have started before the user's directory was added.
    return run_batch(unpickle_run_config(pickled_config), seeds)

"""Submit an experiment's missing runs to a worker pool in batches, and store each batch's results."""

import logging
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Final, NamedTuple

from clew.experiments.config import Experiment
from clew.experiments.executors import WorkerPool
from clew.experiments.run_config import RunConfig
from clew.experiments.runs import BatchResult
from clew.experiments.store import ResultStore
from clew.interrupts import defer_interrupts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchedulerConfig:
    # Longer batches amortize the cost of writing a file, and lose more work if the process is killed.
    target_batch_seconds: float = 0.25
    # A batch is at most this many times as large as the last. Higher values put more trust in one timing.
    max_batch_growth: int = 10
    # Batches in flight for each worker. With 2, a worker is not idle while its last result is stored.
    batches_per_worker: int = 2
    # The maximum interval between calls of the progress callback.
    poll_seconds: float = 0.2
    # After Ctrl-C, how long to wait for running batches. More saves more runs, and exits later.
    interrupt_timeout_seconds: float = 0.5


_DEFAULT_CONFIG: Final = SchedulerConfig()


class RunFailure(NamedTuple):
    world: str
    learner: str
    seed: int
    error: str


class Scheduler:
    def __init__(
        self, experiment: Experiment, store: ResultStore, config: SchedulerConfig = _DEFAULT_CONFIG
    ) -> None:
        finished_keys = store.read_finished_keys()
        self._store = store
        self._config = config
        self._queued_seeds = {
            run_config: deque(
                seed for seed in experiment.seeds if (*run_config.key, seed) not in finished_keys
            )
            for run_config in experiment.run_configs
        }
        self._batch_sizes = dict.fromkeys(experiment.run_configs, 1)
        self._in_flight: dict[Future[BatchResult], tuple[RunConfig, list[int]]] = {}
        self._retry_queue: deque[tuple[RunConfig, int]] = deque()  # The runs of batches whose worker died.
        self.run_count = len(experiment.run_configs) * len(experiment.seeds)  # The number of runs.
        self.finished_count = self.run_count - sum(map(len, self._queued_seeds.values()))
        self.failures: list[RunFailure] = []

    def run(self, pool: WorkerPool, progress_callback: Callable[[float, int], object]) -> None:
        """Execute the missing runs. `progress_callback` receives the fraction and the number finished."""
        logger.info("Starting %d of %d runs", self.run_count - self.finished_count, self.run_count)
        try:
            self._submit_batches(pool)
            while self._in_flight:
                progress_callback(self.finished_count / self.run_count, self.finished_count)
                completed, _ = wait(self._in_flight, self._config.poll_seconds, FIRST_COMPLETED)
                for future in completed:
                    self._collect_batch(future)
                self._submit_batches(pool)
            self._retry_in_isolation(pool)
            progress_callback(1.0, self.finished_count)
        except BaseException:
            with defer_interrupts():
                pool.cancel()
                completed, _ = wait(self._in_flight, self._config.interrupt_timeout_seconds)
                for future in completed:
                    self._collect_batch(future)
            raise
        logger.info(
            "Finished %d of %d runs, with %d failures",
            self.finished_count,
            self.run_count,
            len(self.failures),
        )

    def _submit_batches(self, pool: WorkerPool) -> None:
        """Fill the pool, each time from the configuration with the most queued seeds."""
        worker_count = pool.count_workers()
        max_in_flight = self._config.batches_per_worker * worker_count
        while len(self._in_flight) < max_in_flight and any(self._queued_seeds.values()):
            run_config, queue = max(self._queued_seeds.items(), key=lambda item: len(item[1]))
            batch_size = min(self._batch_sizes[run_config], math.ceil(len(queue) / worker_count))
            seeds = [queue.popleft() for _ in range(batch_size)]
            self._in_flight[pool.submit(run_config, seeds)] = run_config, seeds

    def _retry_in_isolation(self, pool: WorkerPool) -> None:
        """Retry one run at a time, so that a crash is attributed to the run that caused it."""
        while self._retry_queue:
            run_config, seed = self._retry_queue.popleft()
            logger.debug("Retrying %s in %s, seed %d", run_config.learner_name, run_config.world_name, seed)
            future = pool.submit(run_config, [seed])
            self._in_flight[future] = run_config, [seed]
            while not wait([future], self._config.poll_seconds).done:
                pool.count_workers()
            self._collect_batch(future, is_retry=True)

    def _collect_batch(self, future: Future[BatchResult], is_retry: bool = False) -> None:
        run_config, seeds = self._in_flight[future]
        worker_error = "canceled" if future.cancelled() else future.exception()
        if worker_error is None:
            self._store_batch(run_config, len(seeds), future.result())
        elif is_retry:
            self.failures.append(RunFailure(*run_config.key, seeds[0], f"Its process failed: {worker_error}"))
        else:
            self._retry_queue += ((run_config, seed) for seed in seeds)
        # This comes last, so that a batch is collected again if Ctrl-C interrupts its storage.
        del self._in_flight[future]

    def _store_batch(self, run_config: RunConfig, batch_size: int, batch: BatchResult) -> None:
        self._store.add_rows(batch.rows)
        self.failures += (RunFailure(*run_config.key, seed, error) for seed, error in batch.errors.items())
        self.finished_count += batch.run_count
        target_size = int(self._config.target_batch_seconds * batch.run_count / batch.seconds)
        self._batch_sizes[run_config] = max(1, min(target_size, self._config.max_batch_growth * batch_size))

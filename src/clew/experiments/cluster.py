"""Execute batches of runs on a Dask cluster, whose workers may join and leave at any time."""

import functools
import logging
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Final

from distributed import Client

from clew.errors import InputError
from clew.experiments.pickling import pickle_run_config, unpickle_run_config
from clew.experiments.run_config import RunConfig
from clew.experiments.runs import BatchResult, run_batch
from clew.jit.cache import hash_source

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS: Final = 10
_WORKER_TIMEOUT_SECONDS: Final = 60
_CLIENT_LOGGER_NAMES: Final = ("distributed", "distributed.client", "tornado.application")


class Cluster:
    """Created by `connect_cluster`. Its methods are those of a `WorkerPool`."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._source_hash = hash_source()
        self._thread_counts: dict[str, int] = {}  # By address, for the workers whose version matches.
        self._executor = client.get_executor(pure=False)
        self._pickled_configs: dict[RunConfig, Any] = {}

    def count_workers(self) -> int:
        """Return the number of worker threads. Raise InputError if any worker has another version of clew."""
        with self._convert_connection_error():
            while not (thread_counts := self._client.nthreads()):
                self._wait_for_worker()
            if new_workers := thread_counts.keys() - self._thread_counts.keys():
                self._validate_versions(sorted(new_workers))
        self._thread_counts = thread_counts
        return sum(thread_counts.values())

    def submit(self, run_config: RunConfig, seeds: Sequence[int]) -> Future[BatchResult]:
        with self._convert_connection_error():
            # The pickle includes the world, so workers need no input files. It is submitted as a task, so
            # that Dask sends it again if the worker that holds it dies.
            if run_config not in self._pickled_configs:
                self._pickled_configs[run_config] = self._client.submit(bytes, pickle_run_config(run_config))
            pickled_config = self._pickled_configs[run_config]
            return self._executor.submit(_run_on_worker, self._source_hash, pickled_config, seeds)  # type: ignore[no-any-return]

    def cancel(self) -> None:
        if self._client.status == "running":
            self._executor.shutdown(wait=False)

    def _wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"--cluster {self._address}: no worker joined within {_WORKER_TIMEOUT_SECONDS} seconds."
            ) from error

    def _validate_versions(self, workers: list[str]) -> None:
        for worker, result in self._client.run(hash_source, workers=workers, on_error="return").items():
            has_left = isinstance(result, OSError)
            if result != self._source_hash and not has_left:
                cause = f" It reports: {result!r}" if isinstance(result, BaseException) else ""
                raise InputError(
                    f"--cluster {self._address}: the worker {worker} has a different version of clew.{cause}"
                )

    @contextmanager
    def _convert_connection_error(self) -> Iterator[None]:
        message = f"--cluster {self._address}: the connection to the Dask scheduler was lost."
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            # Dask raises many types, depending on how far its client has closed.
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise InputError(message) from error
            raise


@contextmanager
def connect_cluster(address: str, run_configs: Sequence[RunConfig]) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`, and send its workers the modules that `run_configs` need."""
    logger.info("Connecting to the Dask scheduler at %s", address)
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: no Dask scheduler responded: {error}") from error
    with _silence_client_logs(), client:
        cluster = Cluster(client, address)
        cluster.count_workers()
        for module_path in set().union(*map(_find_user_modules, run_configs)):
            _upload_module(client, module_path)
        yield cluster


@contextmanager
def _silence_client_logs() -> Iterator[None]:
    """Dask logs a traceback for each request that a lost connection fails. Debug logging keeps them."""
    with ExitStack() as cleanup:
        if not logger.isEnabledFor(logging.DEBUG):
            for client_logger in map(logging.getLogger, _CLIENT_LOGGER_NAMES):
                cleanup.callback(client_logger.setLevel, client_logger.level)
                client_logger.setLevel(logging.CRITICAL)
        yield


def _run_on_worker(source_hash: str, pickled_config: bytes, seeds: Sequence[int]) -> BatchResult:
    """A worker that has just joined can receive a batch before the client has checked its version."""
    if _get_source_hash() != source_hash:
        raise InputError("The worker has a different version of clew.")
    return run_batch(unpickle_run_config(pickled_config), seeds)


_get_source_hash = functools.cache(hash_source)


def _find_user_modules(run_config: RunConfig) -> set[Path]:
    """Return the files or packages that define the learner and the environment, unless they are installed."""
    module_names = {type(run_config.learner).__module__, run_config.world.tasks[0].dynamics.module_name}
    paths = set()
    for top_level_name in {name.partition(".")[0] for name in module_names} - {"__main__", "clew"}:
        module = sys.modules[top_level_name]
        is_package = hasattr(module, "__path__")
        paths.add(Path(next(iter(module.__path__)) if is_package else str(module.__file__)))
    return {path for path in paths if not path.is_relative_to(sysconfig.get_path("purelib"))}


def _upload_module(client: Any, module_path: Path) -> None:
    source_files = module_path.rglob("*.py") if module_path.is_dir() else [module_path]
    with tempfile.TemporaryDirectory() as directory:
        archive_path = Path(directory, f"{module_path.stem}.zip")
        with zipfile.ZipFile(archive_path, "w") as archive:
            for source_file in source_files:
                archive.write(source_file, source_file.relative_to(module_path.parent))
        client.upload_file(str(archive_path))

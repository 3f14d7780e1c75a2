"""Run workers on parallel threads, with results that do not depend on thread timing.

Each worker has a `ComputeBudget`, whose `spent` is its virtual time, and a *quota*, which each round raises.
Three rules make a run deterministic on any number of cores and under any load:

1. A worker begins a step only while `spent < quota`, and reads shared state only before the step's first
   charge. The round cannot end at that point, so what it reads is fixed.
2. A worker stamps each result with `spent`, by pushing it to a `ResultQueue`.
3. A round ends when every worker has `spent >= quota`. The caller then merges exactly the results with stamps
   below the quotas, and updates the shared state.

Charging never blocks. A step that crosses its quota runs on while the round is merged, and its later results
stay queued for the rounds to which they belong. So a long step delays no other worker.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Final, Protocol

from clew.algorithms.compute_budget import BudgetExhaustedError, ComputeBudget
from clew.planning.anytime import SearchCancelledError

_STOP_POLL_SECONDS: Final = 0.005


class Worker(Protocol):
    def step(self, budget: ComputeBudget) -> bool:
        """Do one unit of work, and charge its cost to `budget`, which is the same object in every call.

        Return False if there is nothing to do until the next round. The rest of the quota is then forfeited.
        """


class ResultQueue[T]:
    """Passes results from one worker's thread to the scheduling thread, stamped with virtual time."""

    def __init__(self) -> None:
        self._stamped_results: deque[tuple[float, T]] = deque()

    def push(self, result: T, budget: ComputeBudget) -> None:
        self._stamped_results.append((budget.spent, result))

    def pop_before(self, cutoff: float) -> list[T]:
        """Remove and return the results whose stamps are below `cutoff`, oldest first."""
        results = []
        while self._stamped_results and self._stamped_results[0][0] < cutoff:
            results.append(self._stamped_results.popleft()[1])
        return results


class _WorkerControl:
    """The state that one worker's thread shares with the scheduling thread."""

    def __init__(self) -> None:
        self.quota = 0.0
        self._error: Exception | None = None
        self._budget = ComputeBudget(is_cancelled=lambda: self._is_cancelled, on_charge=self._notify_if_spent)
        self._condition = threading.Condition()
        self._is_cancelled = False
        self._has_exited = False

    def run_worker(self, worker: Worker) -> None:
        """The body of the worker's thread."""
        try:
            while self._wait_for_quota():
                if not worker.step(self._budget):
                    self._budget.charge(max(self.quota - self._budget.spent, 0))
        except BudgetExhaustedError, SearchCancelledError:
            pass
        except Exception as error:
            self._error = error
        finally:
            with self._condition:
                self._has_exited = True
                self._condition.notify_all()

    def add_quota(self, cost: float, is_last: bool) -> None:
        """If `is_last`, work beyond the new quota can never be merged, so the budget aborts it."""
        with self._condition:
            self.quota += cost
            if is_last:
                self._budget.limit = self.quota
            self._condition.notify_all()

    def wait_until_spent(self, timeout: float) -> bool:
        """Return whether the worker finished its round within `timeout` seconds. Raise its error, if any."""
        with self._condition:
            is_finished = self._condition.wait_for(lambda: self._is_quota_spent or self._has_exited, timeout)
        self.raise_error()
        return is_finished

    def raise_error(self) -> None:
        """Raise the worker's error, if it has one that has not been raised yet."""
        if (error := self._error) is not None:
            self._error = None
            raise error

    def cancel(self) -> None:
        with self._condition:
            self._is_cancelled = True
            self._condition.notify_all()

    @property
    def _is_quota_spent(self) -> bool:
        return self._budget.spent >= self.quota

    def _wait_for_quota(self) -> bool:
        """Block until the worker may begin a step. Return False if it is cancelled."""
        with self._condition:
            self._condition.wait_for(lambda: self._is_cancelled or not self._is_quota_spent)
            return not self._is_cancelled

    def _notify_if_spent(self) -> None:
        if self._is_quota_spent:
            with self._condition:
                self._condition.notify_all()


class RoundScheduler:
    """Created by `start_workers`."""

    def __init__(self, controls: Mapping[Worker, _WorkerControl], stop_requested: threading.Event) -> None:
        self._controls = controls
        self._stop_requested = stop_requested

    def run_round(self, grants: Mapping[Worker, float], is_last: bool = False) -> dict[Worker, float]:
        """Raise each worker's quota, and wait until all have spent theirs.

        Args:
            grants: The cost to add to each worker's quota. A grant of 0 must be followed only by grants of 0.
            is_last: Whether no round follows.

        Returns:
            Each worker's cutoff for `ResultQueue.pop_before`. If a stop request interrupts the round, the run
            depends on timing anyway, so the cutoffs are infinite and no result is lost.
        """
        for worker, control in self._controls.items():
            control.add_quota(grants[worker], is_last=is_last or grants[worker] == 0)
        for control in self._controls.values():
            while not control.wait_until_spent(_STOP_POLL_SECONDS):
                if self._stop_requested.is_set():
                    return dict.fromkeys(self._controls, math.inf)
        return {worker: control.quota for worker, control in self._controls.items()}

    def cancel_workers(self) -> None:
        """Make each worker end at its next charge, without waiting for it."""
        for control in self._controls.values():
            control.cancel()


@contextmanager
def start_workers(workers: Iterable[Worker], stop_requested: threading.Event) -> Iterator[RoundScheduler]:
    """Give each worker a thread. On exit, cancel the workers, wait for them, and raise any worker's error.

    Setting `stop_requested` interrupts the current round.
    """
    controls = {worker: _WorkerControl() for worker in workers}
    scheduler = RoundScheduler(controls, stop_requested)
    threads = [
        threading.Thread(target=control.run_worker, args=[worker], name=type(worker).__name__)
        for worker, control in controls.items()
    ]
    try:
        for thread in threads:
            thread.start()
        yield scheduler
    finally:
        scheduler.cancel_workers()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        # This also replaces SearchCancelledError, which the caller would ignore.
        for control in controls.values():
            control.raise_error()

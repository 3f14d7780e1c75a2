"""Run an anytime search in a background thread, so that a timeout or Ctrl-C can end it at any moment.

A search is ended in two stages. After a stop request it should evaluate its candidates and return. After
cancellation it raises SearchCancelledError at its next check, for which the caller waits only briefly.
"""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, NamedTuple

from clew.interrupts import defer_interrupts
from clew.jit.timer import Timer, start_timer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnytimeConfig:
    # A stop is requested at this fraction of the timeout. Higher leaves less time for the final evaluation.
    stop_fraction: float = 0.93
    # The search is cancelled at this fraction. Higher overruns the timeout, but loses fewer evaluations.
    cancel_fraction: float = 1.04
    # The time from an interrupt to cancellation. Longer responds more slowly, but loses fewer evaluations.
    interrupt_grace_seconds: float = 1.0
    # The wait for a cancelled search. Longer overruns the timeout, but raises more errors instead of logging.
    unwind_seconds: float = 0.25
    # The time between progress reports. Shorter responds sooner, but takes the GIL more often.
    poll_seconds: float = 0.05


CONFIG: Final = AnytimeConfig()


class SearchCancelledError(Exception):
    """Unwinds a search that has been cancelled."""


class CancellationToken:
    """The state that a search shares with its caller: stop and cancel signals, and progress.

    Attributes:
        timer: The clock for the timeout. A search pauses it during slow imports.
        progress: The completed fraction of all phases.
    """

    def __init__(self, timer: Timer) -> None:
        self.timer = timer
        self.progress = 0.0
        self.stop_requested = threading.Event()
        self._cancelled = threading.Event()
        self._phase_start = 0.0
        self._phase_fraction = 1.0

    def begin_phase(self, fraction: float) -> None:
        """Scale later progress reports to a phase that is `fraction` of the total work."""
        self._phase_start = self.progress
        self._phase_fraction = fraction

    def report_progress(self, completed_fraction: float) -> None:
        """Record that `completed_fraction` of the current phase is complete."""
        self.progress = min(self._phase_start + self._phase_fraction * completed_fraction, 1.0)

    def should_continue(self) -> bool:
        return not self.stop_requested.is_set()

    def cancel(self) -> None:
        self.stop_requested.set()
        self._cancelled.set()

    def raise_if_cancelled(self, *_: object) -> None:
        """Raise SearchCancelledError after `cancel`. It accepts a progress callback's arguments."""
        if self._cancelled.is_set():
            raise SearchCancelledError


class AnytimeResult(NamedTuple):
    seconds: float  # The elapsed time, excluding compilation.
    is_interrupted: (
        bool  # Whether Ctrl-C or the progress callback ended the search. A timeout does not count.
    )


def run_anytime(
    search: Callable[[CancellationToken], None],
    timeout: float | None,
    progress_callback: Callable[[float], bool],
) -> AnytimeResult:
    """Run `search` until it returns or is cancelled. A second interrupt cancels it immediately.

    Args:
        search: It must store its results as it goes, where the calling thread can read them.
        timeout: In seconds, or None for no limit.
        progress_callback: Receives the completed fraction, and returns False to interrupt the search.
    """
    stop_time = CONFIG.stop_fraction * (timeout or math.inf)
    cancel_time = CONFIG.cancel_fraction * (timeout or math.inf)
    is_interrupted = False
    executor = ThreadPoolExecutor(1)
    with start_timer() as timer:
        token = CancellationToken(timer)
        future = executor.submit(search, token)
        try:
            while not future.done() and (elapsed := timer.seconds) < cancel_time:
                try:
                    if elapsed >= stop_time:
                        token.stop_requested.set()
                    next_deadline = cancel_time if elapsed >= stop_time else stop_time
                    wait([future], min(CONFIG.poll_seconds, next_deadline - elapsed))
                    progress = elapsed / timeout if timeout else token.progress
                    if not future.done() and not is_interrupted and not progress_callback(progress):
                        raise KeyboardInterrupt
                except KeyboardInterrupt:
                    grace_end = elapsed + CONFIG.interrupt_grace_seconds
                    stop_time = 0
                    cancel_time = 0 if is_interrupted else min(cancel_time, grace_end)
                    is_interrupted = True
        finally:
            token.cancel()
            executor.shutdown(wait=False)
        seconds = timer.seconds
    with defer_interrupts() as deferred_signals:
        has_finished = bool(wait([future], CONFIG.unwind_seconds).done)
    if has_finished:
        with suppress(SearchCancelledError):
            future.result()  # Propagates the search's exception, if any.
    else:
        future.add_done_callback(_log_late_error)
    return AnytimeResult(seconds, is_interrupted or bool(deferred_signals))


def _log_late_error(future: Future[None]) -> None:
    error = future.exception()
    if error is not None and not isinstance(error, SearchCancelledError):
        logger.error("The search failed after its result had been returned", exc_info=error)

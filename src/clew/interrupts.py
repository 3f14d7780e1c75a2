"""End a run early without losing its work: signal handling, and exceptions that carry a partial result."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from clew.errors import InputError, Interrupted

# Windows has only SIGTERM.
_TERMINATION_SIGNALS: Final = [
    number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGXCPU")
]
# The time for scoring after a termination signal. `docker stop` sends SIGKILL after 10 seconds.
TERMINATION_GRACE_SECONDS: Final = 4.0

type _Handler = Callable[[int, Any], object]


class _TerminationHandler:
    """Raises KeyboardInterrupt on the first signal, and again when the grace period ends.

    Signals in between are ignored, since `timeout`, shells and service managers send several at once.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._deadline = 0.0
        self._timer: threading.Timer | None = None

    def __call__(self, number: int, frame: Any) -> None:
        if self.signal_number is None:
            self.signal_number = number
            self._deadline = time.monotonic() + TERMINATION_GRACE_SECONDS
            self._timer = threading.Timer(TERMINATION_GRACE_SECONDS, os.kill, [os.getpid(), number])
            self._timer.start()
        elif time.monotonic() < self._deadline:
            return
        raise KeyboardInterrupt

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Treat each termination signal like Ctrl-C, unless the program handles or ignores it."""
    handler = _TerminationHandler()
    numbers = [number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with _install_handlers(dict.fromkeys(numbers, handler)):
        try:
            yield
        except KeyboardInterrupt as interruption:
            if handler.signal_number is not None:
                vars(interruption)["signal_number"] = handler.signal_number
                interruption.args = (signal.Signals(handler.signal_number).name,)
            raise
        finally:
            handler.cancel_timer()


def get_signal_number(interruption: KeyboardInterrupt) -> int:
    """Return the signal that caused `interruption`."""
    return getattr(interruption, "signal_number", signal.SIGINT)


@contextmanager
def defer_interrupts() -> Iterator[list[int]]:
    """Yield a list that collects each signal that would have raised KeyboardInterrupt."""
    received_signals: list[int] = []
    handlers: dict[int, Any] = {
        number: handler
        for number in (signal.SIGINT, *_TERMINATION_SIGNALS)
        if (handler := signal.getsignal(number)) is signal.default_int_handler
        or isinstance(handler, _TerminationHandler)
    }

    def record_signal(number: int, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except KeyboardInterrupt:
            received_signals.append(number)

    with _install_handlers(dict.fromkeys(handlers, record_signal)):
        yield received_signals


@contextmanager
def _install_handlers(handlers: Mapping[Any, _Handler]) -> Iterator[None]:
    """Install `handlers` by signal number. This does nothing in other threads, which receive no signals."""
    if threading.current_thread() is not threading.main_thread():
        handlers = {}
    previous_handlers = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def attach_partial_result(error: BaseException, result: Any) -> None:
    """Store the work that was done before `error` on it, so that the exception keeps its type."""
    vars(error)["partial_result"] = result


def get_partial_result(error: BaseException) -> Any:
    """Return the work that was done before `error`, or None."""
    return error.result if isinstance(error, Interrupted) else vars(error).get("partial_result")


def format_error(error: BaseException) -> str:
    """Return the type and the message of `error`, and the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


def merge_errors(first: BaseException | None, second: BaseException) -> BaseException:
    """Return the exception to raise after both. An error outranks an interrupt; otherwise `first` does."""
    if first is None or isinstance(first, KeyboardInterrupt):
        return second
    if str(second) != str(first) and not isinstance(second, KeyboardInterrupt):
        message = second if isinstance(second, InputError) else format_error(second)
        first.add_note(f"A second error followed: {message}")
    return first

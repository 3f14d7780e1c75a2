"""A timer that pauses while Numba compiles a kernel or loads one from the cache."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class Timer(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pause_depth = 0
        self._seconds_before_resume = 0.0
        self._resume_time = time.monotonic()

    @property
    def seconds(self) -> float:
        """The time elapsed, without pauses."""
        with self._lock:
            return self._get_seconds()

    @contextmanager
    def pause(self) -> Iterator[None]:
        self.on_start()
        try:
            yield
        finally:
            self.on_end()

    def on_start(self, _: Any = None) -> None:
        """Begin a pause. Numba calls this when it takes its compiler lock."""
        with self._lock:
            self._seconds_before_resume = self._get_seconds()
            self._pause_depth += 1

    def on_end(self, _: Any = None) -> None:
        """End a pause. Numba calls this when it releases its compiler lock."""
        with self._lock:
            if self._pause_depth:  # It is 0 if the compilation began before this timer was installed.
                self._pause_depth -= 1
                self._resume_time = time.monotonic()

    def _get_seconds(self) -> float:
        return self._seconds_before_resume + (
            0 if self._pause_depth else time.monotonic() - self._resume_time
        )


@contextmanager
def start_timer() -> Iterator[Timer]:
    with event.install_listener("numba:compiler_lock", Timer()) as timer:
        yield timer

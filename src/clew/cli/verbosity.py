"""The `--verbose` option, which shows the records of the `clew` logger on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import click

_FORMAT: Final = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s: %(message)s"
_TIME_FORMAT: Final = "%H:%M:%S"


def create_verbose_option() -> click.Option:
    return click.Option(
        ["-v", "--verbose"],
        count=True,
        expose_value=False,
        callback=_enable_logging,
        help="Log each phase on standard error. -vv adds details.",
    )


def _enable_logging(context: click.Context, parameter: click.Parameter, verbosity: int) -> None:
    if verbosity:
        # The root context is closed even if a later argument is invalid.
        context.find_root().with_resource(_log_to_stderr(logging.INFO if verbosity == 1 else logging.DEBUG))


@contextmanager
def _log_to_stderr(level: int) -> Iterator[None]:
    logger = logging.getLogger("clew")
    previous_level = logger.level
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter(_FORMAT, _TIME_FORMAT))
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since a progress bar replaces it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        # A message can quote the user's files, whose control characters must not reach the terminal.
        line = "".join(filter(str.isprintable, self.format(record)))
        sys.stderr.write(f"{line}\n")

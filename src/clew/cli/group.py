"""The behavior that all commands share: exit statuses, output encoding and `--verbose`."""

import atexit
import codecs
import gc
import io
import logging
import signal
import sys
import traceback
from contextlib import suppress
from enum import IntEnum
from typing import Any, Final, NoReturn

import click

from clew.cli.verbosity import create_verbose_option
from clew.errors import InputError
from clew.interrupts import format_error, get_partial_result, get_signal_number

logger = logging.getLogger(__name__)

_ASCII_SUBSTITUTES: Final = str.maketrans("→·…×−", ">..x-")
_ERROR_HANDLER_NAME: Final = "clew-substitute-ascii"
_GC_THRESHOLD: Final = 200_000


class ExitStatus(IntEnum):
    ALL_RUNS_FAILED = 1
    RUN_FAILED = 1
    BAD_INPUT = 2
    SIGNAL_BASE = 128  # The signal's number is added, as a shell does.


class _Command(click.Command):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(create_verbose_option())


class CommandGroup(click.Group):
    command_class = _Command

    def main(self, *arguments: Any, **options: Any) -> Any:
        # Redirected output on Windows has an encoding that lacks most characters.
        codecs.register_error(_ERROR_HANDLER_NAME, _substitute_ascii)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=_ERROR_HANDLER_NAME)
        # Garbage collection of the libraries' objects, at import and at exit, would slow every command.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            _exit_with_message(f"Error: {error}", error, ExitStatus.BAD_INPUT)
        except KeyboardInterrupt as interruption:
            number = get_signal_number(interruption)
            message = "Interrupted." if number == signal.SIGINT else f"Interrupted by {interruption}."
            _exit_with_message(message, interruption, ExitStatus.SIGNAL_BASE + number)
        except BaseException as error:
            if get_partial_result(error) is None:
                raise
            _exit_with_message(f"Error: {format_error(error)}", error, ExitStatus.RUN_FAILED)


def _exit_with_message(message: str, error: BaseException, status: int) -> NoReturn:
    """Print `message` and the notes of `error`, which say where any work was saved."""
    with suppress(OSError):  # After SIGHUP there may be no terminal.
        if status == ExitStatus.RUN_FAILED and logger.isEnabledFor(logging.INFO):
            traceback.print_exception(error)
        click.echo("\n".join([message, *getattr(error, "__notes__", ())]), err=True)
    sys.exit(status)


def _substitute_ascii(error: UnicodeError) -> tuple[str, int]:
    """Replace characters that cannot be encoded by similar ASCII ones, or else by escape sequences."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_ASCII_SUBSTITUTES)
    return text.encode("ascii", "backslashreplace").decode(), error.end

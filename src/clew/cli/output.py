"""Keep standard output for a command's machine-readable result, whatever an environment or learner prints."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any, Final

import click

_RESULT_STREAM_KEY: Final = "clew.result_stream"


def reserve_stdout() -> None:
    """From here on, send all standard output to standard error, except that of `print_result`."""
    context = click.get_current_context().find_root()
    if _RESULT_STREAM_KEY in context.meta:
        return
    stream: Any = sys.stdout
    is_process_stdout = stream is not None and stream is sys.__stdout__
    if is_process_stdout:
        # C code and child processes write to the descriptor. It is never restored, because they can still
        # write, or flush their buffers, when the process exits.
        stream.flush()
        descriptor = stream.fileno()
        stream = os.fdopen(os.dup(descriptor), "w", encoding=stream.encoding, errors=stream.errors)
        context.with_resource(stream)
        os.dup2(sys.stderr.fileno(), descriptor)
    context.meta[_RESULT_STREAM_KEY] = stream
    context.with_resource(redirect_stdout(sys.stderr))


def print_result(content: str | bytes, newline: bool = True) -> None:
    """Write `content` to the original standard output."""
    click.echo(content, file=click.get_current_context().meta.get(_RESULT_STREAM_KEY), nl=newline)

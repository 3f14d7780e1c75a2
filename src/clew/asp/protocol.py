"""The messages between clew and the process that runs clingo, and the client's side of the exchange."""

import subprocess
import sys
from typing import Final

import msgspec

from clew.errors import InputError

MAX_MEMORY_BYTES: Final = 4 * 2**30


class SolverRequest(msgspec.Struct, frozen=True):
    text: str  # The rules.
    source: str  # The name of the rules in error messages.
    actions: tuple[str, ...]  # The world's action names.
    # The (x, y) of each start, for timed rules that give no initial position.
    start_cells: tuple[tuple[int, int], ...] = ()


class SolverReply(msgspec.Struct):
    """The transition graph that the rules define, or an error."""

    states: list[str] = []  # Names, in the world's format.
    actions: list[str] = []
    edges: list[int] = []  # Flattened (state, action, next state) triples of indexes into those two lists.
    # Soft and hard constraints of time-free rules. Each is [state name] or [state name, action name].
    forbidden: list[list[str]] = []
    never: list[list[str]] = []
    # The (state, action) indexes that violate a hard constraint of timed rules, and so have no edge.
    violations: list[tuple[int, int]] = []
    error: str | None = None


def run_solver_process(request: SolverRequest, timeout_seconds: float) -> SolverReply:
    """Solve `request` in a child process. Raise InputError if it times out, fails or rejects the rules."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", "clew.asp.solver"],
            input=msgspec.msgpack.encode(request),
            capture_output=True,
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{request.source}: grounding the rules did not end within {timeout_seconds:g} s. "
            "Is some rule unbounded? If the rules are just large, raise --rules-seconds."
        ) from None
    if process.returncode:
        error_lines = process.stderr.decode(errors="replace").strip().splitlines()
        cause = error_lines[-1] if error_lines else f"status {process.returncode}"
        raise InputError(
            f"{request.source}: clingo stopped while grounding the rules ({cause}). Is some rule unbounded?"
        )
    reply = msgspec.msgpack.decode(process.stdout, type=SolverReply)
    if reply.error:
        raise InputError(reply.error)
    return reply

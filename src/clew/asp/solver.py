"""The child process that runs clingo. It is a separate process so that its time and memory can be limited.

It reads a `SolverRequest` from standard input, and writes a `SolverReply` to standard output.
"""

import gc
import sys
lazy import resource

import msgspec

from clew.asp.lint import TRANSITION
from clew.asp.protocol import MAX_MEMORY_BYTES, SolverReply, SolverRequest
from clew.asp.relational_encoding import solve_relational_rules
from clew.asp.syntax import parse_rules
from clew.asp.temporal_encoding import solve_temporal_rules
from clew.errors import InputError


def handle_request(request: SolverRequest) -> SolverReply:
    """Compute the transition graph. Rules that derive `transition/3` are time-free; others are timed."""
    try:
        statements = parse_rules(request.text, request.source)
        if any(atom.signature == TRANSITION for statement in statements for atom in statement.head):
            return solve_relational_rules(statements, request.source)
        return solve_temporal_rules(statements, request)
    except InputError as error:
        return SolverReply(error=str(error))
    except RecursionError:
        return SolverReply(error=f"{request.source}: a term is nested too deeply.")
    except MemoryError:
        return SolverReply(
            error=f"{request.source}: grounding the rules needs more than {MAX_MEMORY_BYTES // 2**30} GiB. "
            "Is some rule unbounded?"
        )


def main() -> None:
    if sys.platform == "linux":
        inherited_limit = resource.getrlimit(resource.RLIMIT_AS)[0]  # Negative if there is none.
        limit = MAX_MEMORY_BYTES if inherited_limit < 0 else min(inherited_limit, MAX_MEMORY_BYTES)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    gc.disable()  # Solving allocates millions of small objects, none of which is garbage.
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=SolverRequest)
    sys.stdout.buffer.write(msgspec.msgpack.encode(handle_request(request)))


if __name__ == "__main__":
    main()

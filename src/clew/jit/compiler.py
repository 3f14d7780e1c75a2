"""Decorators that compile kernels, the helpers that kernels call, and the structs that they take.

Compiled code never allocates. Python builds the arrays and kernels fill them in, so Numba can omit reference
counting from every loop.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable

from clew.jit import numba_overrides
from clew.jit.cache import get_cache_directory
from clew.jit.structs import register_struct

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": numba_overrides.HelperCompiler}

# Casts that type checkers treat as returning `int`.
to_unsigned = cast(Callable[[Any], int], np.uint32)
to_signed = cast(Callable[[Any], int], np.int64)


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Make an entry point from Python. It is compiled on first use, cached on disk, and releases the GIL."""
    return _create_dispatcher(function, numba_overrides.KernelCompiler)


def jit_unrolled_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_kernel`, but inline every call and unroll loops, which an agent's step needs for speed."""
    return _create_dispatcher(function, numba_overrides.UnrollingCompiler)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call `function`, which is compiled into them. To Python it stays a plain function."""
    register_jitable(**_HELPER_OPTIONS)(function)
    return function


def jit_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_inline`, but sums may be reassociated, so that they can use vector instructions."""
    register_jitable(fastmath={"reassoc"}, **_HELPER_OPTIONS)(function)
    return function


def jit_struct[T: type](cls: T) -> T:
    """Let kernels take a named tuple by address and call its public methods, compiling those they call."""
    methods = {
        name: jit_inline(member)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) and not name.startswith("_")
    }
    register_struct(cls, methods)
    return cls


def _create_dispatcher[F: Callable[..., Any]](function: F, compiler: type) -> F:
    dispatcher = numba.njit(nogil=True, pipeline_class=compiler, **_OPTIONS)(function)
    if (directory := get_cache_directory()) is not None:
        numba_overrides.attach_cache(dispatcher, directory)
    return cast(F, dispatcher)

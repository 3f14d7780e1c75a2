"""The layer over Numba: decorators, the kernel cache, records and random numbers."""

import numba

from clew.errors import InputError

# Kernels use intrinsics and wrapping integer arithmetic, so they cannot be interpreted.
if numba.config.DISABLE_JIT:
    raise InputError("NUMBA_DISABLE_JIT is set, but clew's kernels run only when compiled. Unset it.")

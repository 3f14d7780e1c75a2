"""Copy a struct from the stack to a buffer, so that a compiled generator can use it across calls."""

from typing import Any, Final, NamedTuple

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from clew.array_types import IntArray
from clew.jit.compiler import jit_kernel
from clew.jit.structs import get_memory_layout

_BUFFER_BYTES: Final = 16_384  # An array takes about 60.


class PinnedStruct(NamedTuple):
    """The arguments of `load_pinned`. They are valid while the original struct is alive."""

    struct_type: Any
    buffer: IntArray


def pin_struct(struct: Any) -> PinnedStruct:
    buffer = np.zeros(_BUFFER_BYTES, np.uint8).view(np.int64)
    _copy_to_buffer(struct, buffer)
    return PinnedStruct(numba.typeof(struct), buffer)


@intrinsic  # type: ignore[untyped-decorator]
def load_pinned(typing_context: Any, struct_type: Any, buffer: Any) -> Any:
    """Return the struct that was pinned. Only kernels can call this."""
    return struct_type.instance_type(struct_type, buffer), _get_buffer_address


@jit_kernel
def _copy_to_buffer(struct: Any, buffer: IntArray) -> None:
    _store_struct(struct, buffer)


@intrinsic  # type: ignore[untyped-decorator]
def _store_struct(typing_context: Any, struct: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte_count = context.get_abi_sizeof(get_memory_layout(context, struct))
        if byte_count > _BUFFER_BYTES:
            raise TypeError(f"A pinned struct must have at most {_BUFFER_BYTES} bytes; got {byte_count}.")
        address = _get_buffer_address(context, builder, signature, arguments)
        cgutils.raw_memcpy(builder, address, arguments[0], cgutils.intp_t(byte_count), 1)
        return context.get_dummy_value()

    return types.none(struct, buffer), generate


def _get_buffer_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    buffer = context.make_array(signature.args[1])(context, builder, arguments[1])
    return builder.bitcast(buffer.data, cgutils.voidptr_t)

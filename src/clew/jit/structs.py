"""Named tuples that compiled code passes by address, and whose methods it can call.

Numba passes a tuple by value, which copies seven words for each of its arrays at every call. Compiling those
copies takes longer than compiling the algorithm. This module uses Numba's low-level extension API.
"""

import functools
import hashlib
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

_METHOD_TEMPLATES: dict[type, dict[str, type]] = {}


class StructType(types.Type):  # type: ignore[misc]
    """A pointer to the fields of a named tuple. Nothing writes to them while a kernel runs."""

    def __init__(self, cls: Any, field_types: tuple[Any, ...]) -> None:
        self.cls = cls
        self.field_types = dict(zip(cls._fields, field_types, strict=True))
        description = f"{cls.__module__} {cls.__qualname__} {self.field_types}"
        super().__init__(f"{cls.__name__}_{hashlib.sha256(description.encode()).hexdigest()[:16]}")

    @property
    def key(self) -> Any:
        return self.cls, self.name


register_model(StructType)(models.OpaqueModel)
# Each call of a kernel types its arguments, and naming a type is slow.
_get_struct_type = functools.cache(StructType)


def register_struct(cls: type, methods: dict[str, FunctionType]) -> None:
    """Type the instances of the named tuple `cls` as structs, on which kernels can call `methods`."""
    _METHOD_TEMPLATES[cls] = {name: _register_method(method) for name, method in methods.items()}
    typeof_impl.register(cls)(lambda value, _: _get_struct_type(cls, tuple(map(numba.typeof, value))))


def is_jit_struct(value: object) -> bool:
    return type(value) in _METHOD_TEMPLATES


def get_memory_layout(context: Any, numba_type: Any) -> Any:
    """Return the LLVM type of a value in memory. A nested struct is stored inline."""
    if not isinstance(numba_type, StructType):
        return context.get_value_type(numba_type)
    return ir.LiteralStructType(
        [get_memory_layout(context, field_type) for field_type in numba_type.field_types.values()]
    )


@unbox(StructType)  # type: ignore[untyped-decorator]
def _unbox_struct(struct: StructType, value: Any, unboxer: Any) -> Any:
    pointer = cgutils.alloca_once(unboxer.builder, get_memory_layout(unboxer.context, struct))
    _unbox_into(pointer, struct, value, unboxer)
    return NativeValue(unboxer.builder.bitcast(pointer, cgutils.voidptr_t))


def _unbox_into(pointer: Any, numba_type: Any, value: Any, unboxer: Any) -> None:
    """This cannot fail, since the dispatcher has just matched `value` to `numba_type`."""
    if isinstance(numba_type, StructType):
        for index, field_type in enumerate(numba_type.field_types.values()):
            field_pointer = cgutils.gep_inbounds(unboxer.builder, pointer, 0, index)
            _unbox_into(field_pointer, field_type, unboxer.pyapi.tuple_getitem(value, index), unboxer)
        return
    native = unboxer.unbox(numba_type, value)
    unboxer.builder.store(native.value, pointer)
    if native.cleanup:  # It releases a record's buffer, which the tuple keeps alive.
        native.cleanup()


@lower_getattr_generic(StructType)  # type: ignore[untyped-decorator]
def _lower_field_access(context: Any, builder: Any, struct: StructType, address: Any, name: str) -> Any:
    pointer = builder.bitcast(address, get_memory_layout(context, struct).as_pointer())
    field_pointer = cgutils.gep_inbounds(builder, pointer, 0, list(struct.field_types).index(name))
    if isinstance(struct.field_types[name], StructType):
        return builder.bitcast(field_pointer, cgutils.voidptr_t)
    value = builder.load(field_pointer)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # Loops may hoist the load.
    return value


@infer_getattr
class _StructAttributes(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        template = _METHOD_TEMPLATES[struct.cls].get(name)
        return types.BoundFunction(template, struct) if template else struct.field_types.get(name)


def _register_method(method: FunctionType) -> type:
    """Return the typing template for `method`. `overload_method` cannot distinguish two struct classes."""

    class MethodTemplate(AbstractTemplate):  # type: ignore[misc]
        key = (method, "bound")

        def generic(self, arguments: Any, keywords: Any) -> Any:
            function_type = self.context.resolve_value_type(method)
            return function_type.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = context.typing_context.resolve_value_type(method)
        call_signature = function_type.get_call_type(context.typing_context, signature.args, {})
        implementation = context.get_function(function_type, call_signature)
        context.add_linking_libs(getattr(implementation, "libs", ()))
        return implementation(builder, arguments)

    lower_builtin(MethodTemplate.key, StructType, types.VarArg(types.Any))(lower_call)
    return MethodTemplate

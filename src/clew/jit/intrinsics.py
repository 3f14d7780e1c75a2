"""LLVM intrinsics that Numba does not expose."""

from typing import Any, Final

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, type_callable

TIED: Final = 255  # In place of an index: several values equal the maximum.
_BIT = ir.IntType(1)
_INT32 = ir.IntType(32)


def likely(condition: Any) -> Any:
    """Return `condition`, and tell the compiler to optimize for the case in which it is true."""
    return condition


@type_callable(likely)  # type: ignore[untyped-decorator]
def _infer_likely(context: Any) -> Any:
    return lambda condition: types.boolean


@lower_builtin(likely, types.boolean)  # type: ignore[untyped-decorator]
def _emit_likely(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _call_llvm(builder, "llvm.expect.i1", _BIT, arguments[0], _BIT(1))


def assign_and_rank(values: Any, index: int, value: float) -> tuple[float, int]:
    """Set `values[index]` to `value`. Return the maximum of `values`, and its index or TIED.

    `values` is a float64 array field of a record, with at most 32 elements. Compiled, it stays in one vector
    register, which takes a third of the instructions of a loop.
    """
    values[index] = value
    maximum = values.max()
    return maximum, int(values.argmax()) if (values == maximum).sum() == 1 else TIED


@type_callable(assign_and_rank)  # type: ignore[untyped-decorator]
def _infer_assign_and_rank(context: Any) -> Any:
    return lambda values, index, value: types.Tuple([types.float64, types.uint8])


@lower_builtin(assign_and_rank, types.NestedArray, types.int64, types.float64)  # type: ignore[untyped-decorator]
def _emit_assign_and_rank(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, index, value = arguments
    (count,) = signature.args[0].shape
    address = _get_vector_address(context, builder, signature.args[0], values)
    index_bits = builder.trunc(builder.shl(index.type(1), index), ir.IntType(count))
    index_mask = builder.bitcast(index_bits, ir.VectorType(_BIT, count))
    row = builder.select(index_mask, _broadcast(builder, value, count), builder.load(address, align=8))
    # Without the fence LLVM stores only the one element, which stalls the next load of the whole row.
    row = _call_llvm(builder, f"llvm.arithmetic.fence.v{count}f64", row.type, row)
    builder.store(row, address, align=8)

    maximum = _call_llvm(builder, f"llvm.vector.reduce.fmax.v{count}f64", value.type, row, fastmath=("nnan",))
    maximum_mask = builder.fcmp_ordered("==", row, _broadcast(builder, maximum, count))
    maximum_bits = builder.zext(builder.bitcast(maximum_mask, ir.IntType(count)), _INT32)
    is_unique = builder.icmp_unsigned("==", builder.ctpop(maximum_bits), _INT32(1))
    argmax = builder.select(is_unique, builder.cttz(maximum_bits, cgutils.false_bit), _INT32(TIED))
    return context.make_tuple(builder, signature.return_type, [maximum, builder.trunc(argmax, ir.IntType(8))])


def count_at_most(values: Any, limit: int) -> int:
    """Count the elements of `values`, an int32 array field of a record, that are at most `limit`."""
    return int((values <= limit).sum())


@type_callable(count_at_most)  # type: ignore[untyped-decorator]
def _infer_count_at_most(context: Any) -> Any:
    return lambda values, limit: types.int64


@lower_builtin(count_at_most, types.NestedArray, types.int64)  # type: ignore[untyped-decorator]
def _emit_count_at_most(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, limit = arguments
    (count,) = signature.args[0].shape
    row = builder.load(_get_vector_address(context, builder, signature.args[0], values), align=4)
    mask = builder.icmp_signed("<=", row, _broadcast(builder, builder.trunc(limit, _INT32), count))
    total = _call_llvm(builder, f"llvm.vector.reduce.add.v{count}i32", _INT32, builder.zext(mask, row.type))
    return builder.zext(total, limit.type)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_and_fold(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the XOR of the two halves of the 128-bit product. Only kernels can call this."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, int128) for argument in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, int128(64))), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


def _get_vector_address(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    vector_type = ir.VectorType(context.get_value_type(array_type.dtype), *array_type.shape)
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(data, vector_type.as_pointer())


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, count)(None))


def _call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any, fastmath: Any = ()) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, fastmath=fastmath)

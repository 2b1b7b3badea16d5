"""Machine operations that numba lacks, written in portable LLVM IR.

Fixed-width loads ignore the span's length, so their buffers end in `PADDING` extra bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from verosim.arrays import I64, U8, U16, U32
from verosim.jit.spans import WORD, SpanType, get_item_pointer, make_span

PADDING = 128

CodeGenerator = Callable[..., Any]


def _register_intrinsic(result: Any, arity: int, generate_code: CodeGenerator) -> Any:
    """Register `generate_code(context, builder, *arguments)`. Integer arguments arrive as int64."""

    def stub(*_: Any) -> Any:
        raise NotImplementedError("only kernels can call an intrinsic")

    def resolve_signature(_: Any, args: Any, keywords: Any) -> Any:
        argument_types = [
            types.int64 if isinstance(argument, types.Integer) else types.unliteral(argument) for argument in args
        ]
        return signature(argument_types[-1] if result is None else result, *argument_types)

    infer_global(
        stub, types.Function(type("Intrinsic", (AbstractTemplate,), {"key": stub, "generic": resolve_signature}))
    )
    lower_builtin(stub, *[types.Any] * arity)(lambda context, builder, _, args: generate_code(context, builder, *args))
    return stub


def _load_unaligned(builder: Any, span: Any, index: Any, llvm_type: Any) -> Any:
    return builder.load(builder.bitcast(get_item_pointer(builder, span, index), llvm_type.as_pointer()), align=1)


def _splat_value(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), builder.trunc(value, vector.element), cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(None))


def _create_range_matcher(count: int) -> CodeGenerator:
    def generate_code(_: Any, builder: Any, span: Any, index: Any, low: Any, high: Any) -> Any:
        vector = ir.VectorType(span.type.elements[0].pointee, count)
        shifted = builder.sub(_load_unaligned(builder, span, index, vector), _splat_value(builder, low, vector))
        in_range = builder.icmp_unsigned("<=", shifted, _splat_value(builder, builder.sub(high, low), vector))
        return builder.zext(builder.bitcast(in_range, ir.IntType(count)), WORD)

    return generate_code


def _compare_lanes(_: Any, builder: Any, span: Any, index: Any, value: Any) -> Any:
    vector = ir.VectorType(WORD, 8)
    items, value = _load_unaligned(builder, span, index, vector), _splat_value(builder, value, vector)
    masks = (builder.bitcast(builder.icmp_signed(sign, items, value), ir.IntType(8)) for sign in ("<", "=="))
    return cgutils.pack_array(builder, [builder.zext(mask, WORD) for mask in masks])


def _sum_nibbles(_: Any, builder: Any, span: Any, index: Any, count: Any) -> Any:
    vector = ir.VectorType(ir.IntType(16), 32)
    in_count = builder.icmp_unsigned("<", vector(list(range(32))), _splat_value(builder, count, vector))
    nibbles = builder.select(
        in_count, builder.and_(_load_unaligned(builder, span, index, vector), vector([15] * 32)), vector(None)
    )
    llvm_type = ir.FunctionType(vector.element, [vector])
    reduce_add = cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.vector.reduce.add.v32i16")
    return builder.zext(builder.call(reduce_add, [nibbles]), WORD)


def _split_nibbles(
    context: Any, builder: Any, span: Any, index: Any, table: Any, high: Any, low: Any, out_index: Any
) -> Any:
    vector = ir.VectorType(ir.IntType(16), 16)
    entries = _load_unaligned(builder, table, WORD(0), vector)
    for half in (WORD(0), WORD(16)):
        items, looked_up = _load_unaligned(builder, span, builder.add(index, half), vector), vector(ir.Undefined)
        nibbles = builder.and_(items, vector([15] * 16))
        for lane in map(cgutils.int32_t, range(16)):  # LLVM makes this a permutation, with AVX2 as with AVX-512
            entry = builder.extract_element(entries, builder.extract_element(nibbles, lane))
            looked_up = builder.insert_element(looked_up, entry, lane)
        for out, value in ((high, builder.lshr(items, vector([4] * 16))), (low, looked_up)):
            pointer = get_item_pointer(builder, out, builder.add(out_index, half))
            builder.store(value, builder.bitcast(pointer, vector.as_pointer()), align=1)
    return context.get_dummy_value()


def _create_span_constructor(dtype: Any) -> Any:
    span = SpanType(dtype)
    return _register_intrinsic(
        span,
        2,
        lambda context, b, address, size: make_span(context, b, span, b.inttoptr(address, cgutils.voidptr_t), size),
    )


def _store_word(context: Any, builder: Any, span: Any, index: Any, value: Any) -> Any:
    builder.store(value, builder.bitcast(get_item_pointer(builder, span, index), WORD.as_pointer()), align=1)
    return context.get_dummy_value()


def _clear_lanes(context: Any, builder: Any, span: Any, index: Any) -> Any:
    vector = ir.VectorType(span.type.elements[0].pointee, 64)
    builder.store(vector(None), builder.bitcast(get_item_pointer(builder, span, index), vector.as_pointer()), align=1)
    return context.get_dummy_value()


def _prefetch_address(context: Any, builder: Any, address: Any) -> Any:
    llvm_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))])
    return context.get_dummy_value()


def _select_value(_: Any, builder: Any, condition: Any, chosen: Any, other: Any) -> Any:
    result = builder.select(condition, chosen, other)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


def _multiply_add(_: Any, builder: Any, *args: Any) -> Any:
    llvm_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.fmuladd.f64"), args)


def _call_address(_: Any, builder: Any, address: Any, *args: Any) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(WORD, [WORD] * len(args)).as_pointer()), args)


# Spans from addresses and back.
get_address: Callable[[Any], int] = _register_intrinsic(
    types.int64, 1, lambda _, b, s: b.ptrtoint(b.extract_value(s, 0), WORD)
)
view_u8: Callable[[int, int], U8] = _create_span_constructor(types.uint8)
view_u16: Callable[[int, int], U16] = _create_span_constructor(types.uint16)
view_u32: Callable[[int, int], U32] = _create_span_constructor(types.uint32)
view_i64: Callable[[int, int], I64] = _create_span_constructor(types.int64)

# Eight bytes at any index of a span, little-endian.
load_word: Callable[[Any, int], int] = _register_intrinsic(
    types.int64, 2, lambda _, b, s, i: _load_unaligned(b, s, i, WORD)
)
store_word: Callable[[Any, int, int], None] = _register_intrinsic(types.none, 3, _store_word)

# `match_range_64(span, index, low, high)`: bit i is set where low <= span[index + i] <= high, for 64 or 32 items.
match_range_64: Callable[[Any, int, int, int], int] = _register_intrinsic(types.int64, 4, _create_range_matcher(64))
match_range_32: Callable[[Any, int, int, int], int] = _register_intrinsic(types.int64, 4, _create_range_matcher(32))
# `compare_8(span, index, value)`: of eight items, bits for those less than the value, and for those equal to it.
compare_8: Callable[[I64, int, int], tuple[int, int]] = _register_intrinsic(
    types.UniTuple(types.int64, 2), 3, _compare_lanes
)
# The sum of the low four bits of up to 32 items of 16 bits: `sum_nibbles(span, index, count)`.
sum_nibbles: Callable[[U16, int, int], int] = _register_intrinsic(types.int64, 3, _sum_nibbles)
# `split_nibbles(span, index, table, high, low, out_index)`: for 32 items of 16 bits, `high[out_index + i]` is the upper
# twelve bits of `span[index + i]`, and `low[out_index + i]` is the table's entry for its lower four.
split_nibbles: Callable[[U16, int, U16, U16, U16, int], None] = _register_intrinsic(types.none, 6, _split_nibbles)
clear_64: Callable[[Any, int], None] = _register_intrinsic(types.none, 2, _clear_lanes)

# Bits. `shift_right` fills with zeros, and `count_trailing_zeros(0)` is 64.
shift_right: Callable[[int, int], int] = _register_intrinsic(
    types.int64, 2, lambda _, b, x, bit_count: b.lshr(x, bit_count)
)
count_trailing_zeros: Callable[[int], int] = _register_intrinsic(
    types.int64, 1, lambda _, b, x: b.cttz(x, cgutils.false_bit)
)
count_ones: Callable[[int], int] = _register_intrinsic(types.int64, 1, lambda _, b, x: b.ctpop(x))
swap_bytes: Callable[[int], int] = _register_intrinsic(types.int64, 1, lambda _, b, x: b.bswap(x))
float_to_bits: Callable[[float], int] = _register_intrinsic(types.int64, 1, lambda _, b, x: b.bitcast(x, WORD))
bits_to_float: Callable[[int], float] = _register_intrinsic(
    types.float64, 1, lambda _, b, x: b.bitcast(x, ir.DoubleType())
)

# `multiply_add(a, b, c)` is a · b + c, rounded once or twice depending on the CPU; never use it for final scores.
multiply_add: Callable[[float, float, float], float] = _register_intrinsic(types.float64, 3, _multiply_add)

# `select(condition, a, b)` is `a if condition else b` without a branch, for conditions that cannot be predicted.
select: Callable[[Any, int, int], int] = _register_intrinsic(None, 3, _select_value)
select_float: Callable[[Any, float, float], float] = _register_intrinsic(None, 3, _select_value)
prefetch: Callable[[int], None] = _register_intrinsic(types.none, 1, _prefetch_address)
call_function: Callable[[int, int, int], int] = _register_intrinsic(types.int64, 3, _call_address)

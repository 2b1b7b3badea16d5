"""Spans: the kernel representation of one-dimensional arrays.

A span is a pointer and a length. Unlike a numba array it has no reference count, needs no alignment and does not wrap
negative indices, and every integer read from it is an int64, so arithmetic is never promoted to unsigned or float.
It supports `s[i]`, `s[a:b]`, `len(s)` and `s.size`. With NUMBA_BOUNDSCHECK=1, `s[i]` is checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import NativeValue, lower_builtin, make_attribute_wrapper, models, register_model, unbox

WORD = ir.IntType(64)


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.item = types.int64 if isinstance(dtype, types.Integer) else dtype
        super().__init__(f"span({dtype})")


@register_model(SpanType)
class SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.CPointer(span.dtype)), ("size", types.int64)])


make_attribute_wrapper(SpanType, "size", "size")


def make_span(context: Any, builder: Any, span: SpanType, pointer: Any, size: Any) -> Any:
    data = builder.bitcast(pointer, context.get_data_type(span.dtype).as_pointer())
    return cgutils.make_anonymous_struct(builder, [data, size])


def get_item_pointer(builder: Any, span: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


def _get_checked_pointer(context: Any, builder: Any, span: Any, index: Any) -> Any:
    if config.BOUNDSCHECK:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, builder.extract_value(span, 1))):
            context.call_conv.return_user_exc(builder, IndexError, (f"span index in {builder.function.name}",))
    return get_item_pointer(builder, span, index)


@unbox(SpanType)
def _unbox_span(span: SpanType, source: Any, c: Any) -> Any:
    """numpy's buffer protocol is slow, so numba's own adaptor is tried first."""
    builder, view = c.builder, c.pyapi.alloca_buffer()
    array = c.context.make_array(types.Array(span.dtype, 1, "C"))(c.context, builder)
    failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
    adapted = c.pyapi.numba_array_adaptor(source, builder.bitcast(array._getpointer(), cgutils.voidptr_t))
    is_buffer = cgutils.is_not_null(builder, adapted)
    with builder.if_then(is_buffer):
        builder.store(cgutils.is_not_null(builder, c.pyapi.get_buffer(source, view)), failed)
        # A Py_buffer starts with the data pointer, the owner and the length in bytes.
        words = builder.bitcast(view, WORD.as_pointer())
        array.data = builder.inttoptr(builder.load(words), array.data.type)
        array.nitems = builder.udiv(builder.load(builder.gep(words, [WORD(2)])), WORD(span.dtype.bitwidth // 8))

    def release_buffer() -> None:
        with builder.if_then(is_buffer):
            c.pyapi.release_buffer(view)

    return NativeValue(
        make_span(c.context, builder, span, array.data, array.nitems), builder.load(failed), release_buffer
    )


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        span, index = args
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return signature(span.item, span, types.int64)
        if isinstance(span, SpanType) and index == types.slice2_type:
            return signature(span, span, index)
        return None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        span = args[0]
        return signature(types.none, span, types.int64, span.item) if isinstance(span, SpanType) else None


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return signature(types.int64, *args) if isinstance(args[0], SpanType) else None


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    value = builder.load(_get_checked_pointer(context, builder, *args), align=1)
    return context.cast(builder, value, sig.args[0].dtype, sig.return_type)


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _get_slice(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    span, bounds = args[0], context.make_helper(builder, sig.args[1], args[1])
    size = builder.extract_value(span, 1)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
    start = get_item_pointer(builder, span, bounds.start)
    return make_span(context, builder, sig.return_type, start, builder.sub(stop, bounds.start))


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], sig.args[2], sig.args[0].dtype)
    builder.store(value, _get_checked_pointer(context, builder, args[0], args[1]), align=1)
    return context.get_dummy_value()


@lower_builtin(len, SpanType)
def _get_length(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)

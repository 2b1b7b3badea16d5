"""Structs: named groups of numbers and arrays that are passed to a kernel as one pointer.

    class Counter(Struct):
        total: int
        counts: I64

Python and kernels read and assign the same fields. A field is an `int`, a `float`, an array (a span in a kernel),
another struct, or a `list` of structs. Fields that were never assigned are zero or empty.
"""

import ctypes
import operator
from typing import Any, ClassVar, TypeAliasType, get_args, get_origin

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global, signature
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from verosim.jit.spans import WORD, SpanType


class StructType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = fields
        self._layout = f"{name}{[(field, field_type.key) for field, field_type in fields]}"
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self._layout

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuilding nested types would be a large part of loading a cached kernel."""
        return _get_struct_type, (self._layout,)

    def locate_field(self, context: Any, builder: Any, struct: Any, name: str) -> tuple[Any, Any]:
        """A field's type and a pointer to it. Every field takes two words, which is what a span needs."""
        index, field_type = next(
            (index, field_type) for index, (field, field_type) in enumerate(self.fields) if field == name
        )
        pointer = builder.gep(builder.bitcast(struct, WORD.as_pointer()), [WORD(2 * index)], inbounds=True)
        return field_type, builder.bitcast(pointer, context.get_value_type(field_type).as_pointer())


class StructListType(types.Type):
    def __init__(self, item: StructType) -> None:
        self.item = item
        super().__init__(f"list({item})")

    @property
    def key(self) -> Any:
        return "list", self.item.key


_struct_types: dict[str, StructType] = {}


def _get_struct_type(layout: str) -> StructType:
    return _struct_types[layout]


register_model(StructType)(models.OpaqueModel)
register_model(StructListType)(models.OpaqueModel)


def _get_numba_type(annotation: Any) -> Any:
    if isinstance(annotation, TypeAliasType):
        return _get_numba_type(annotation.__value__)
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if get_origin(annotation) is list:
        return StructListType(get_args(annotation)[0]._numba_type_)
    if get_origin(annotation) is np.ndarray:
        return SpanType(from_dtype(np.dtype(get_args(get_args(annotation)[1])[0])))
    return annotation._numba_type_


def get_data_address(array: Any) -> int:
    """`array.ctypes.data` at a fifth of the cost: in numpy's ABI the pointer follows the object's header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


class _ScalarField:
    """A field that is stored only in the struct's memory, since kernels may modify it."""

    def __init__(self, slot: int, view: str) -> None:
        self.slot, self.view = slot, view

    def __get__(self, struct: Struct, _: Any) -> Any:
        return struct.__dict__[self.view][self.slot]

    def __set__(self, struct: Struct, value: Any) -> None:
        struct.__dict__[self.view][self.slot] = value


class _ReferenceField:
    """A field that points at an object, which the struct keeps alive. Python reads it from the instance."""

    def __init__(self, slot: int, name: str, field_type: Any) -> None:
        self.slot, self.name, self.field_type = slot, name, field_type
        self.dtype = np.dtype(str(field_type.dtype)) if isinstance(field_type, SpanType) else None

    def __set__(self, struct: Struct, value: Any) -> None:
        struct.__dict__[self.name] = value
        if isinstance(self.field_type, StructType):
            struct._integers[self.slot] = value.address
            return
        if self.dtype is None:
            value = struct.__dict__[f"_{self.name}"] = np.array([item.address for item in value], np.int64)
        elif not isinstance(value, np.ndarray) or value.dtype != self.dtype or not value.flags.c_contiguous:
            raise TypeError(f"{self.name} must be a contiguous array of {self.dtype}")
        struct._integers[self.slot] = get_data_address(value)
        struct._integers[self.slot + 1] = value.size


class Struct:
    __slots__ = ("__dict__", "address")
    _numba_type_: ClassVar[StructType]
    _field_names: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        fields = tuple((name, _get_numba_type(annotation)) for name, annotation in cls.__annotations__.items())
        if "address" in cls.__annotations__:
            raise TypeError(f"{cls.__name__} cannot have a field named address, which is the struct's own")
        cls._numba_type_ = StructType(cls.__name__, fields)
        _struct_types[cls._numba_type_.key] = cls._numba_type_
        cls._field_names = frozenset(cls.__annotations__)
        for index, (name, field_type) in enumerate(fields):
            if isinstance(field_type, types.Number):
                setattr(cls, name, _ScalarField(2 * index, "_integers" if field_type == types.int64 else "_floats"))
            else:
                setattr(cls, name, _ReferenceField(2 * index, name, field_type))

    def __init__(self, **fields: Any) -> None:
        memory = np.zeros(2 * len(self._numba_type_.fields), np.int64)
        self._integers: Any = memory.data
        self._floats: Any = memory.view(np.float64).data
        self.address: int = get_data_address(memory)
        for name, value in fields.items():
            if name not in self._field_names:
                raise TypeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value)


def _verify_object_layouts() -> None:
    """`get_data_address` and the unboxing of structs read CPython and numpy objects by offset."""
    array, struct = np.zeros(1), _LayoutProbe(value=0)
    first_slot = ctypes.py_object.from_address(id(struct) + object.__basicsize__)
    if get_data_address(array) != array.ctypes.data or first_slot.value is not struct.address:
        raise ImportError("the object layout of this Python or numpy build is not supported")


class _LayoutProbe(Struct):
    value: int


_verify_object_layouts()


@unbox(StructType)
def _unbox_struct(struct: StructType, source: Any, c: Any) -> Any:
    """`address` is the only slot, and so follows the object's header."""
    slot = c.builder.gep(c.builder.bitcast(source, cgutils.voidptr_t), [WORD(object.__basicsize__)])
    return NativeValue(c.pyapi.long_as_voidptr(c.builder.load(c.builder.bitcast(slot, c.pyapi.pyobj.as_pointer()))))


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return dict(struct.fields).get(name)


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    return builder.load(struct.locate_field(context, builder, value, name)[1])


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    field_type, pointer = sig.args[0].locate_field(context, builder, args[0], name)
    builder.store(context.cast(builder, args[1], sig.args[1], field_type), pointer)


@infer_global(operator.getitem)
class _GetStruct(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return signature(args[0].item, args[0], types.int64) if isinstance(args[0], StructListType) else None


@lower_builtin(operator.getitem, StructListType, types.Integer)
def _get_struct(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(args[0], cgutils.voidptr_t.as_pointer()), [args[1]]))

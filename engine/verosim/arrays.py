"""Aliases for one-dimensional array types, and array constructors."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Structs inspect these at run time, so they are written without the `NDArray` alias.
type U8 = np.ndarray[tuple[Any, ...], np.dtype[np.uint8]]
type U16 = np.ndarray[tuple[Any, ...], np.dtype[np.uint16]]
type U32 = np.ndarray[tuple[Any, ...], np.dtype[np.uint32]]
type I32 = np.ndarray[tuple[Any, ...], np.dtype[np.int32]]
type I64 = np.ndarray[tuple[Any, ...], np.dtype[np.int64]]
type F64 = np.ndarray[tuple[Any, ...], np.dtype[np.float64]]
type BoolArray = np.ndarray[tuple[Any, ...], np.dtype[np.bool_]]
type Bytes = Any
"""A kernel parameter that is `bytes` to the caller, and a span like `U8` in the kernel."""
type Bitset = I64
"""A set of doc ids: bit `d % 64` of word `d // 64` represents doc id d."""

EMPTY_I64: I64 = np.empty(0, np.int64)
EMPTY_F64: F64 = np.empty(0)


def allocate_aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that start on a cache line, so that no vector load spans two lines."""
    memory = np.zeros(count * np.dtype(dtype).itemsize + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: len(memory) - 64].view(dtype)


def downcast_unsigned(values: NDArray[Any]) -> NDArray[Any]:
    """Convert non-negative integers to the smallest dtype that holds them."""
    return values.astype(np.min_scalar_type(values.max()))

"""Byte streams, stored as LMDB records of about `RECORD_SIZE` that are split only between items.

A segment's streams share one address space. Kernels fetch a record through a callback on first use, which verifies it,
so opening a segment reads almost nothing.
"""

import ctypes
import threading
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from verosim.arrays import I32, I64, U8
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import PADDING, call_function, view_u8
from verosim.jit.structs import Struct, get_data_address
from verosim_storage.container import ContainerReader, ContainerWriter
from verosim_storage.errors import StorageError

RECORD_BITS = 18
RECORD_SIZE = 1 << RECORD_BITS
MAX_LABEL_SIZE = 64

STREAM_NAMES = (
    *("terms", "postings", "positions", "forms", "words", "norms", "field_norms"),
    *("id_groups", "id_text", "id_buckets", "id_entries", "documents", "doc_values"),
)
TERMS, POSTINGS, POSITIONS, FORMS, WORDS, NORMS, FIELD_NORMS = range(7)
ID_GROUPS, ID_TEXT, ID_BUCKETS, ID_ENTRIES, DOCUMENTS, DOC_VALUES = range(7, len(STREAM_NAMES))


class StreamWriter:
    """Different threads may append to different streams."""

    def __init__(self, container: ContainerWriter) -> None:
        self._container = container
        self.record_sizes: dict[str, list[int]] = {name: [] for name in STREAM_NAMES}

    def append(
        self,
        stream: int,
        array: NDArray[Any],
        item_ends: I64 | None = None,
        get_label: Callable[[int], bytes] | None = None,
    ) -> None:
        """Split records only at the byte offsets `item_ends`. `get_label` takes the index of a record's first item."""
        name, data, start, first_item = STREAM_NAMES[stream], array.ravel().view(np.uint8), 0, 0
        while start < len(data):
            stop, stop_item = len(data), 0
            if item_ends is not None and len(data) - start > RECORD_SIZE:
                # An item larger than a record gets its own.
                stop_item = int(item_ends.searchsorted(start + RECORD_SIZE, "right"))
                if not stop_item or item_ends[stop_item - 1] <= start:
                    stop_item += 1
                stop = int(item_ends[stop_item - 1]) if stop_item <= len(item_ends) else len(data)
            label = get_label(first_item)[:MAX_LABEL_SIZE] if get_label else b""
            self._container.put(f"{name}/{len(self.record_sizes[name]):06}", data[start:stop], label)
            self.record_sizes[name].append(stop - start)
            start, first_item = stop, stop_item
        if sum(self.record_sizes[name]) >= 1 << 32:
            raise StorageError(f"cannot write {self._container.path}: the {name} of one segment exceed 4 GiB")

    def append_rows(self, stream: int, array: NDArray[Any], rows_per_item: int) -> None:
        step = rows_per_item * array[:1].nbytes
        self.append(stream, array, np.arange(step, array.nbytes, step) if array.nbytes > RECORD_SIZE else None)


class StreamArrays(Struct):
    handle: int
    callback: int
    stream_bases: I64
    record_lookup: I32
    """The first record that overlaps each `RECORD_SIZE` of the address space."""
    record_ends: I64
    record_origins: I64
    """A record's memory address minus its start in the address space, or zero until it is fetched."""


class StreamReader:
    def __init__(self, container: ContainerReader, record_sizes: Mapping[str, list[int]]) -> None:
        self._container, self.sizes = container, [sum(record_sizes[name]) for name in STREAM_NAMES]
        self._bases = [0, *accumulate(size + -size % RECORD_SIZE for size in self.sizes)]
        self._names: list[str] = []
        self._ends: list[int] = []
        for name, base in zip(STREAM_NAMES, self._bases, strict=False):
            self._names += [f"{name}/{i:06}" for i in range(len(record_sizes[name]))]
            self._ends += [base + end for end in accumulate(record_sizes[name])]
        self._records: dict[int, U8] = {}
        ends = np.array(self._ends, np.int64)
        self.arrays = StreamArrays(
            handle=id(self), callback=_CALLBACK_ADDRESS, stream_bases=np.array(self._bases), record_ends=ends
        )
        lookup_offsets = np.arange(0, self._bases[-1], RECORD_SIZE)
        self.arrays.record_lookup = ends.searchsorted(lookup_offsets, "right").astype(np.int32)
        self.arrays.record_origins = np.zeros(len(ends), np.int64)
        _readers[id(self)] = self

    def fetch_record(self, index: int) -> U8:
        if (record := self._records.get(index)) is None:
            record = self._records.setdefault(index, self._container.read_array(self._names[index]))
        self.arrays.record_origins[index] = get_data_address(record) - (self._ends[index] - len(record))
        return record

    def read_item(self, stream: int, offset: int, size: int) -> U8:
        """Return a view of bytes that lie within one record."""
        start = self._bases[stream] + offset
        index = bisect_right(self._ends, start)
        record = self._records[index] if index in self._records else self.fetch_record(index)
        start += len(record) - self._ends[index]
        return record[start : start + size]

    def read_range(
        self, stream: int, start: int = 0, stop: int | None = None, dtype: DTypeLike = np.uint8
    ) -> NDArray[Any]:
        """Return bytes of any number of records, by default the whole stream."""
        slices, stop = [], self.sizes[stream] if stop is None else stop
        while start < stop:
            slices.append(self.read_item(stream, start, stop - start))
            start += len(slices[-1])
        return (slices[0] if len(slices) == 1 else np.concatenate([np.empty(0, np.uint8), *slices])).view(dtype)


def create_memory_stream(stream: int, data: U8) -> StreamArrays:
    """Return streams in which `stream` has `data` as its only record, for a structure that is not in a file."""
    padded = np.append(data, np.zeros(PADDING, np.uint8))
    arrays = StreamArrays(stream_bases=np.zeros(stream + 1, np.int64), record_ends=np.array([len(padded)]))
    arrays.record_lookup = np.zeros((len(padded) >> RECORD_BITS) + 1, np.int32)
    arrays.record_origins = np.array([get_data_address(padded)])
    vars(arrays)["record"] = padded  # Kernels read it by address.
    return arrays


_readers: WeakValueDictionary[int, StreamReader] = WeakValueDictionary()
_callback_state = threading.local()


class CallbackError(Exception):
    """Kernels can only raise a constant exception class. Instantiating this one raises the callback's exception."""

    def __init__(self) -> None:
        # ctypes discards an exception that a signal handler raises on entry to the callback.
        raise vars(_callback_state).pop("error", KeyboardInterrupt)


def _fetch_for_kernel(handle: int, index: int) -> int:
    try:
        _readers[handle].fetch_record(index)
    except BaseException as error:
        _callback_state.error = error
        return 1
    return 0


_callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(_fetch_for_kernel)
_CALLBACK_ADDRESS = ctypes.cast(_callback, ctypes.c_void_p).value or 0


@internal_kernel
def _fetch_origin(streams: StreamArrays, record: int) -> int:
    if call_function(streams.callback, streams.handle, record) or not streams.record_origins[record]:
        raise CallbackError
    return int(streams.record_origins[record])


@inline_kernel
def load_item(streams: StreamArrays, stream: int, offset: int, size: int) -> U8:
    """Return `size` bytes that lie within one record. `offset` must be inside the stream."""
    position = streams.stream_bases[stream] + offset
    record = streams.record_lookup[position >> RECORD_BITS]
    record += position >= streams.record_ends[record]  # Branchless, since this step is unpredictable and more are rare.
    while position >= streams.record_ends[record]:
        record += 1
    origin = streams.record_origins[record]
    return view_u8((origin if origin else _fetch_origin(streams, record)) + position, size)

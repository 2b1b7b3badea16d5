"""Arrays of 64-bit integers, bit-packed in blocks of 256 against each block's minimum, with random access.

    block | block | … | directory

A block holds each item minus the minimum, in `width` bits, least significant bit first. `width` is 0 to 56, or 64. The
directory has two little-endian int64 for each block: its minimum, and 256 times its (negative) offset from the
directory plus `width`. An array is identified by the offset of its directory in the stream.
"""

import numpy as np
from numpy.typing import NDArray

from verosim.arrays import I32, I64, U8
from verosim.codec.streams import DOC_VALUES, StreamArrays, load_item
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import load_word, select, shift_right, store_word

BLOCK_BITS = 8
BLOCK_SIZE = 1 << BLOCK_BITS
MAX_PACKED_WIDTH = 56
"""An item of this width lies within the eight bytes that start at its first byte."""
DIRECTORY_ENTRY_SIZE = 16

type PackedBlock = tuple[U8, int, int, int]
"""The data, the minimum, the width and the mask of that width."""


@inline_kernel
def _measure_block(items: I64) -> tuple[int, int]:
    """Return the minimum to subtract, and the width."""
    minimum = maximum = items[0]
    for i in range(len(items)):
        minimum, maximum = min(minimum, items[i]), max(maximum, items[i])
    if (maximum >> 1) - (minimum >> 1) >= (1 << (MAX_PACKED_WIDTH - 1)) - 1:  # The difference itself could overflow.
        return 0, 64
    width = 0
    while (maximum - minimum) >> width:
        width += 1
    return minimum, width


@kernel
def _pack_blocks(items: I64, out: U8, directory: I64) -> int:
    size = 0
    for block in range(len(directory) // 2):
        block_items = items[block << BLOCK_BITS : (block + 1) << BLOCK_BITS]
        minimum, width = _measure_block(block_items)
        directory[2 * block], directory[2 * block + 1] = minimum, (size << 8) | width
        bits = bit_count = 0
        for i in range(len(block_items)):
            bits |= (block_items[i] - minimum) << bit_count
            bit_count += width
            store_word(out, size, bits)
            size += bit_count >> 3
            bits = select(width == 64, 0, shift_right(bits, bit_count & MAX_PACKED_WIDTH))
            bit_count &= 7
        size += bit_count > 0
    return size


class PackedWriter:
    """Concatenates arrays and text, and lists the offsets at which a record may end."""

    def __init__(self) -> None:
        self._buffers: list[U8] = []
        self._item_ends: list[I64] = []
        self._size = 0

    def append_bytes(self, data: U8, item_ends: I64) -> int:
        """Return the offset of `data`."""
        self._buffers.append(data)
        self._item_ends.append(item_ends + self._size)
        self._size += len(data)
        return self._size - len(data)

    def append_array(self, items: NDArray[np.integer]) -> int:
        """Return the offset of the array's directory."""
        data = np.empty(8 * len(items) + 8, np.uint8)
        directory = np.empty(2 * -(-len(items) // BLOCK_SIZE), np.int64)
        size = _pack_blocks(items.astype(np.int64, copy=False), data, directory)
        self.append_bytes(data[:size].copy(), directory[1::2] >> 8)
        directory[1::2] -= size << 8
        return self.append_bytes(directory.view(np.uint8), np.arange(0, directory.nbytes + 1, DIRECTORY_ENTRY_SIZE))

    def finish(self) -> tuple[U8, I64]:
        return np.concatenate(self._buffers), np.concatenate(self._item_ends)


@inline_kernel
def load_block(streams: StreamArrays, array: int, index: int) -> PackedBlock:
    """Return the block that has item `index`."""
    entry = load_item(streams, DOC_VALUES, array + DIRECTORY_ENTRY_SIZE * (index >> BLOCK_BITS), DIRECTORY_ENTRY_SIZE)
    offset, width = load_word(entry, 8) >> 8, load_word(entry, 8) & 255
    data = load_item(streams, DOC_VALUES, array + offset, width * (BLOCK_SIZE // 8))
    return data, load_word(entry, 0), width, select(width == 64, -1, (1 << (width & 63)) - 1)


@inline_kernel
def unpack_item(block: PackedBlock, index: int) -> int:
    """`index` is the item's index in the array."""
    data, minimum, width, mask = block
    bit_offset = (index & (BLOCK_SIZE - 1)) * width
    return minimum + (shift_right(load_word(data, bit_offset >> 3), bit_offset & 7) & mask)


@internal_kernel
def read_item(streams: StreamArrays, array: int, index: int) -> int:
    return unpack_item(load_block(streams, array, index), index)


@internal_kernel
def bisect_array(streams: StreamArrays, array: int, start: int, stop: int, scale: int, target: int) -> int:
    """Return the first index from `start` to `stop` whose item times `scale` is at least `target`."""
    while start < stop:
        middle = (start + stop) >> 1
        if read_item(streams, array, middle) * scale < target:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def _gather_items(streams: StreamArrays, array: int, indexes: I32, out: I64) -> None:
    i = 0
    while i < len(indexes):
        block, block_index = load_block(streams, array, indexes[i]), indexes[i] >> BLOCK_BITS
        while i < len(indexes) and (indexes[i] >> BLOCK_BITS) == block_index:
            out[i] = unpack_item(block, indexes[i])
            i += 1


def read_items(streams: StreamArrays, array: int, indexes: NDArray[np.integer]) -> I64:
    items = np.empty(len(indexes), np.int64)
    _gather_items(streams, array, np.ascontiguousarray(indexes, np.int32), items)
    return items

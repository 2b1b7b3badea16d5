"""A term's positions in one segment: in postings order, each of the byte width that its block specifies."""

from verosim.arrays import I64, U8
from verosim.codec import streams
from verosim.codec.postings import (
    FREQUENCY_EXCEPTION,
    POSITIONS_OFFSET,
    POSTINGS,
    START_MASK,
    PositionsCursor,
    get_capped_frequency,
    get_exceptions,
    get_skip_table,
)
from verosim.codec.segment_arrays import SegmentArrays, read_packed_uint
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import get_address, prefetch, store_word, sum_nibbles, view_u8, view_u16, view_u32
from verosim.jit.strings import append_bytes


@inline_kernel
def write_packed_uint(out: U8, offset: int, width: int, value: int) -> None:
    """Write exactly `width` bytes, which may be zero."""
    if width == 1:
        out[offset] = value
    elif width == 2:
        view_u16(get_address(out) + offset, 1)[0] = value
    elif width == 4:
        view_u32(get_address(out) + offset, 1)[0] = value


@inline_kernel
def load_positions(segment: SegmentArrays, offset: int, size: int) -> U8:
    """Return the positions of one posting, which lie within one record."""
    return streams.load_item(segment.streams, streams.POSITIONS, offset, size) if size else segment.position_widths[:0]


@inline_kernel
def copy_positions(out: U8, offset: int, width: int, source_address: int, source_width: int, count: int) -> None:
    """Convert positions to `width`. May overwrite up to seven more bytes."""
    source = view_u8(source_address, count * source_width)
    if width == source_width:
        append_bytes(out, offset, source)
    else:
        for i in range(count):
            store_word(out, offset + i * width, read_packed_uint(source, source_width, i))


@inline_kernel
def reset_cursor(cursor: PositionsCursor) -> None:
    cursor.block = cursor.posting_index = cursor.exception_index = cursor.offset = 0


@inline_kernel
def skip_postings(cursor: PositionsCursor, state: I64, stop_index: int, stop_doc_id: int, width: int) -> None:
    postings, exceptions, total = view_u16(state[POSTINGS], stop_index), get_exceptions(state), 0
    for start in range(cursor.posting_index, stop_index, 32):
        total += sum_nibbles(postings, start, min(stop_index - start, 32))
    while cursor.exception_index < len(exceptions) and (exceptions[cursor.exception_index] >> 32) < stop_doc_id:
        total += (exceptions[cursor.exception_index] & 0xFFFFFFFF) - FREQUENCY_EXCEPTION
        cursor.exception_index += 1
    cursor.posting_index, cursor.offset = stop_index, cursor.offset + width * total


@internal_kernel
def seek_block_positions(
    cursor: PositionsCursor, state: I64, segment: SegmentArrays, local_block: int
) -> tuple[int, int]:
    """Advance past the width changes up to a block. Return the index of its first posting, and its position width."""
    widths, skip_table = segment.position_widths, get_skip_table(state)
    for block in range(cursor.block + 1, local_block + 1):
        if widths[block] != widths[block - 1]:
            skip_postings(cursor, state, skip_table[block] & START_MASK, segment.block_starts[block], widths[block - 1])
    cursor.block = local_block
    return skip_table[local_block] & START_MASK, widths[local_block]


@inline_kernel
def seek_positions(
    cursor: PositionsCursor, state: I64, segment: SegmentArrays, index: int, local_doc_id: int, width: int
) -> tuple[int, int]:
    """Advance to the posting at `index`, in the current block, and return the address and count of its positions."""
    skip_postings(cursor, state, index, local_doc_id, width)
    frequency = get_capped_frequency(view_u16(state[POSTINGS], index + 1)[index])
    if frequency == FREQUENCY_EXCEPTION:
        frequency = get_exceptions(state)[cursor.exception_index] & 0xFFFFFFFF
    address = get_address(load_positions(segment, state[POSITIONS_OFFSET] + cursor.offset, width * frequency))
    prefetch(address)
    return address, frequency

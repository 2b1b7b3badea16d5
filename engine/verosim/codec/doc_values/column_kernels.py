"""The kernels that filter, sort and count on a column in place. `column` describes the arrays."""

from verosim.arrays import I32, I64, U8, Bitset, Bytes
from verosim.codec.doc_values.packed_arrays import (
    BLOCK_BITS,
    BLOCK_SIZE,
    bisect_array,
    load_block,
    read_item,
    unpack_item,
)
from verosim.codec.streams import DOC_VALUES, StreamArrays, load_item
from verosim.jit.bitsets import get_bit, set_bit
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.strings import append_terminated, compare_strings, read_string
from verosim.jit.structs import Struct

BY_CODE, BY_KEY, BY_TEXT = range(3)
RANGE_SIZE = 5
"""A range is five integers: a start and a stop code, the type of its bounds, and the two bounds if they are keys."""
UNROLL = 4
INCOMPLETE = -1


class ColumnArrays(Struct):
    """The arrays are offsets in the stream."""

    streams: StreamArrays
    is_multi_valued: int
    key_scale: int
    keys: int
    text: int
    text_starts: int
    posting_starts: int
    postings: int
    doc_starts: int
    codes: int


@internal_kernel
def _read_text(column: ColumnArrays, code: int) -> U8:
    start = read_item(column.streams, column.text_starts, code)
    size = read_item(column.streams, column.text_starts, code + 1) - start
    return load_item(column.streams, DOC_VALUES, column.text + start, max(size - 1, 0))


@internal_kernel
def _bisect_text(column: ColumnArrays, start: int, stop: int, target: U8) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if compare_strings(_read_text(column, middle), target) < 0:
            start = middle + 1
        else:
            stop = middle
    return start


@inline_kernel
def _set_posting_bits(column: ColumnArrays, start_code: int, stop_code: int, out: Bitset) -> None:
    start = read_item(column.streams, column.posting_starts, start_code)
    stop = read_item(column.streams, column.posting_starts, stop_code)
    while start < stop:
        block, block_stop = load_block(column.streams, column.postings, start), (start | (BLOCK_SIZE - 1)) + 1
        for position in range(start, min(stop, block_stop)):
            set_bit(out, unpack_item(block, position))
        start = block_stop


@kernel
def match_ranges(column: ColumnArrays, ranges: I64, text_bounds: Bytes, out: Bitset) -> None:
    """Narrow the codes of each range to its half-open bounds, and set their documents' bits unless `out` is empty."""
    offset = 0
    for i in range(0, len(ranges), RANGE_SIZE):
        start, stop = ranges[i], ranges[i + 1]
        if ranges[i + 2] == BY_KEY:
            start = bisect_array(column.streams, column.keys, start, stop, column.key_scale, ranges[i + 3])
            stop = bisect_array(column.streams, column.keys, start, stop, column.key_scale, ranges[i + 4])
        elif ranges[i + 2] == BY_TEXT:
            low = read_string(text_bounds, offset)
            high = read_string(text_bounds, offset + len(low) + 1)
            offset += len(low) + len(high) + 2
            start = _bisect_text(column, start, stop, low)
            stop = _bisect_text(column, start, stop, high)
        ranges[i], ranges[i + 1] = start, stop
        if len(out):
            _set_posting_bits(column, start, stop, out)


@kernel
def copy_text(column: ColumnArrays, codes: I64, out: U8) -> int:
    """Pack the text of `codes` into `out` if it fits with eight bytes of padding, and return its size."""
    size = 0
    for i in range(len(codes)):
        text = _read_text(column, codes[i])
        size = append_terminated(out, size, text) if size + len(text) + 9 <= len(out) else size + len(text) + 1
    return size


@kernel
def collect_extremes(
    column: ColumnArrays,
    start: int,
    stop: int,
    is_keyed: bool,
    is_descending: bool,
    k: int,
    max_steps: int,
    hits: Bitset,
    out: I64,
) -> int:
    """Scan the postings of the codes from `start` to `stop` in value order, up to the ties of the kth of `hits`.

    Write a doc id, a code and a key for each hit, and return their number; or `INCOMPLETE` if `out` is too small or if
    `max_steps` postings have fewer than k hits. For a multi-valued column, clear each hit that is found.
    """
    streams, starts, step = column.streams, column.posting_starts, -1 if is_descending else 1
    position = read_item(streams, starts, stop if is_descending else start) - is_descending
    end = read_item(streams, starts, start if is_descending else stop) - is_descending
    count = code = key = code_start = code_stop = 0
    while position != end:
        if count < k and max_steps < 0:
            return INCOMPLETE
        max_steps -= BLOCK_SIZE
        block, block_index = load_block(streams, column.postings, position), position >> BLOCK_BITS
        while position != end and (position >> BLOCK_BITS) == block_index:
            doc_id = unpack_item(block, position)
            if get_bit(hits, doc_id):
                if 3 * count == len(out):
                    return INCOMPLETE
                if not code_start <= position < code_stop:
                    code = bisect_array(streams, starts, start, stop, 1, position + 1) - 1
                    code_start, code_stop = read_item(streams, starts, code), read_item(streams, starts, code + 1)
                    key = read_item(streams, column.keys, code) * column.key_scale
                out[3 * count], out[3 * count + 1], out[3 * count + 2] = doc_id, code, key
                count += 1
                if column.is_multi_valued:
                    hits[doc_id >> 6] ^= 1 << (doc_id & 63)
                if count == k:
                    end_code = code + 1 - is_descending
                    if is_keyed:
                        end_key = key + 1 - is_descending
                        end_code = bisect_array(streams, column.keys, start, stop, column.key_scale, end_key)
                    end = read_item(streams, starts, end_code) - is_descending
            position += step
    return count


@internal_kernel
def _count_positions(column: ColumnArrays, positions: I32, counts: I32) -> None:
    i = 0
    while i < len(positions):
        block = load_block(column.streams, column.codes, positions[i])
        block_stop = (positions[i] | (BLOCK_SIZE - 1)) + 1
        while i < len(positions) and positions[i] < block_stop:
            counts[unpack_item(block, positions[i]) + 1] += 1
            i += 1


@kernel
def count_codes(column: ColumnArrays, doc_ids: I32, positions: I32, counts: I32) -> None:
    """Increment `counts[code + 1]` for each value of the sorted `doc_ids`. `positions` is scratch space."""
    if not column.is_multi_valued:
        _count_positions(column, doc_ids, counts)
        return
    i = size = 0
    while i < len(doc_ids):
        block, last_doc = load_block(column.streams, column.doc_starts, doc_ids[i]), doc_ids[i] | (BLOCK_SIZE - 1)
        while i < len(doc_ids) and doc_ids[i] <= last_doc:
            doc_id = doc_ids[i]
            start = unpack_item(block, doc_id)
            if doc_id < last_doc:
                stop = unpack_item(block, doc_id + 1)
            else:
                stop = read_item(column.streams, column.doc_starts, doc_id + 1)
            while True:  # Most lists take one iteration, so the branch is predictable.
                for j in range(UNROLL):
                    positions[size + j] = start + j
                size += min(stop - start, UNROLL)
                start += UNROLL
                if size + UNROLL > len(positions):
                    _count_positions(column, positions[:size], counts)
                    size = 0
                if start >= stop:
                    break
            i += 1
    _count_positions(column, positions[:size], counts)

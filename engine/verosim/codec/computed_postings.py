"""Encodes the counts of a feature that a query computes, such as a phrase, as the lists that `postings` describes.

The input has one count per document, so each block takes one vectorized pass, which `encode_postings` cannot do.
"""

import numpy as np

from verosim.arrays import I32, I64, U8
from verosim.codec import postings as codec
from verosim.codec.postings import FREQUENCY_EXCEPTION, ComputedPostings, find_lower_bound
from verosim.codec.segment_arrays import BLOCK_BITS, MAX_BLOCK_SIZE, ReaderArrays, SegmentArrays
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import get_address, view_i64, view_u16, view_u32


@inline_kernel
def _append_exceptions(doc_ids: I32, counts: I32, doc_base: int, exceptions: I64, exception_count: int) -> int:
    for i in range(len(doc_ids)):
        if counts[i] >= FREQUENCY_EXCEPTION:
            exceptions[exception_count] = ((doc_ids[i] - doc_base) << 32) | counts[i]
            exception_count += 1
    return exception_count


@internal_kernel
def _encode_list(segment: SegmentArrays, doc_base: int, doc_ids: I32, counts: I32, out: U8) -> int:
    """Return the size of the list."""
    doc_freq, block_count = len(doc_ids), segment.block_count
    is_frequent = codec.is_frequent(doc_freq, block_count)
    start = codec.HEADER_SIZE + 4 * (block_count + 1) if is_frequent else 0
    end = start + (2 if is_frequent else 3) * doc_freq
    postings, exceptions = view_u16(get_address(out) + start, doc_freq), view_i64(get_address(out) + end, doc_freq)
    for i in range(doc_freq):
        postings[i] = ((doc_ids[i] & (MAX_BLOCK_SIZE - 1)) << 4) | min(counts[i], FREQUENCY_EXCEPTION)
    if not is_frequent:
        for i in range(doc_freq):
            out[2 * doc_freq + i] = (doc_ids[i] - doc_base) >> BLOCK_BITS
        return end + 8 * _append_exceptions(doc_ids, counts, doc_base, exceptions, 0)
    header, stop, total, exception_count = view_u32(get_address(out), block_count + 2), 0, 0, 0
    for block in range(block_count):
        first, stop, max_count = stop, doc_freq, 0
        if block + 1 < block_count:
            block_end = doc_base + segment.block_starts[block + 1]
            stop = first + find_lower_bound(doc_ids[first : first + MAX_BLOCK_SIZE], block_end)
        for i in range(first, stop):
            total, max_count = total + counts[i], max(max_count, counts[i])
        header[block + 1] = (min(max_count, codec.SATURATED_FREQUENCY) << codec.START_BITS) | first
        if max_count >= FREQUENCY_EXCEPTION:
            block_ids = doc_ids[first:stop]
            exception_count = _append_exceptions(block_ids, counts[first:], doc_base, exceptions, exception_count)
    header[0], header[block_count + 1] = total, doc_freq
    return end + 8 * exception_count


@kernel
def _encode_lists(reader: ReaderArrays, doc_ids: I32, counts: I32, data: U8, locations: I64) -> None:
    start = offset = 0
    for segment_index in range(len(reader.doc_bases)):
        segment, doc_base = reader.segments[segment_index].core, reader.doc_bases[segment_index]
        stop = find_lower_bound(doc_ids, doc_base + 64 * len(segment.block_lookup))
        size = _encode_list(segment, doc_base, doc_ids[start:stop], counts[start:], data[offset:])
        location = locations[3 * segment_index :]
        location[0], location[1], location[2] = offset, size, stop - start
        start, offset = stop, offset + size


def encode_counts(reader: ReaderArrays, doc_ids: I32, counts: I32, total: int) -> ComputedPostings:
    """`doc_ids` must be sorted and live, and `counts` positive with the sum `total`."""
    segment_count = len(reader.doc_bases)
    data = np.empty(codec.get_max_encoded_size(segment_count, len(doc_ids), total), np.uint8)
    locations = np.empty(3 * segment_count + 1, np.int64)
    _encode_lists(reader, doc_ids, counts, data, locations)
    return ComputedPostings(data=data, locations=locations)

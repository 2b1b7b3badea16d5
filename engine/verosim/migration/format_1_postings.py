"""Decodes the term dictionary and the postings lists of format 1."""

from typing import NamedTuple

import numpy as np

from verosim.arrays import I32, I64, U8
from verosim.jit.compiler import internal_kernel, kernel
from verosim.jit.intrinsics import get_address, view_u16, view_u32
from verosim.jit.structs import Struct
from verosim.jit.varints import read_varint

TERMS_PER_BLOCK = 16
MIN_ENTRY_SIZE = 5
FREQUENCY_EXCEPTION = 15
START_MASK = (1 << 21) - 1


class Format1Postings(NamedTuple):
    """The postings lists of consecutive terms."""

    terms: list[bytes]
    ends: I64
    doc_ids: I32
    frequencies: I32


class _PostingsDecoder(Struct):
    block_starts: I64
    start_doc: int
    stop_doc: int
    term_buffer: U8
    packed_terms: U8
    packed_size: int
    ends: I64
    doc_ids: I32
    frequencies: I32


@internal_kernel
def _decode_list(decoder: _PostingsDecoder, encoded: U8, doc_freq: int, count: int) -> int:
    """Append the postings in the decoder's doc id range to `count` earlier ones, and return the new count."""
    block_count, first = len(decoder.block_starts) - 1, count
    is_frequent = doc_freq >= 2 * block_count + 8
    postings_offset = 4 * (block_count + 2) * is_frequent
    postings = view_u16(get_address(encoded) + postings_offset, doc_freq)
    skip_table = view_u32(get_address(encoded) + 4, block_count + 1)
    for block in range(block_count if is_frequent else 1):
        start, stop = 0, doc_freq
        if is_frequent:
            if decoder.block_starts[block] >= decoder.stop_doc or decoder.block_starts[block + 1] <= decoder.start_doc:
                continue
            start, stop = skip_table[block] & START_MASK, skip_table[block + 1] & START_MASK
        for i in range(start, stop):
            high_bits = (decoder.block_starts[block] >> 12) if is_frequent else encoded[2 * doc_freq + i]
            doc_id = (high_bits << 12) | (postings[i] >> 4)
            if decoder.start_doc <= doc_id < decoder.stop_doc:
                decoder.doc_ids[count], decoder.frequencies[count] = doc_id, postings[i] & 15
                count += 1
    # An exception is two words: the frequency and the doc id.
    offset = postings_offset + (2 if is_frequent else 3) * doc_freq
    exceptions, word = view_u32(get_address(encoded) + offset, (len(encoded) - offset) // 4), 0
    for i in range(first, count):
        if decoder.frequencies[i] == FREQUENCY_EXCEPTION:
            while exceptions[word + 1] < decoder.doc_ids[i]:
                word += 2
            decoder.frequencies[i] = exceptions[word]
    return count


@kernel
def _decode_terms(decoder: _PostingsDecoder, entries: U8, postings: U8) -> int:
    """Decode whole dictionary blocks, and return the number of terms with a posting in the doc id range."""
    offset = postings_offset = term_count = posting_count = 0
    while offset < len(entries):
        prefix_size, offset = read_varint(entries, offset)
        suffix_size, offset = read_varint(entries, offset)
        for i in range(suffix_size):
            decoder.term_buffer[prefix_size + i] = entries[offset + i]
        decoder.term_buffer[prefix_size + suffix_size] = 0
        doc_freq, offset = read_varint(entries, offset + suffix_size)
        size, offset = read_varint(entries, offset)
        _, offset = read_varint(entries, offset)  # The size of the positions.
        end = _decode_list(decoder, postings[postings_offset : postings_offset + size], doc_freq, posting_count)
        postings_offset += size
        if end > posting_count:
            for i in range(prefix_size + suffix_size + 1):
                decoder.packed_terms[decoder.packed_size + i] = decoder.term_buffer[i]
            decoder.packed_size += prefix_size + suffix_size + 1
            decoder.ends[term_count] = posting_count = end
            term_count += 1
    return term_count


def decode_format_1_postings(
    entries: U8, postings: U8, block_starts: I64, start_doc: int, stop_doc: int
) -> Format1Postings:
    """Return the postings in a doc id range, given whole dictionary blocks and their lists.

    The buffers are sized for the worst case, and most of their memory is never touched.
    """
    decoder = _PostingsDecoder(block_starts=block_starts, start_doc=start_doc, stop_doc=stop_doc)
    decoder.term_buffer = np.empty(len(entries), np.uint8)
    decoder.packed_terms = np.empty(TERMS_PER_BLOCK * len(entries), np.uint8)
    decoder.ends = np.empty(len(entries) // MIN_ENTRY_SIZE, np.int64)
    decoder.doc_ids, decoder.frequencies = np.empty((2, len(postings) // 2), np.int32)
    term_count = _decode_terms(decoder, entries, postings)
    terms = decoder.packed_terms[: decoder.packed_size].tobytes().split(b"\0")[:-1]
    return Format1Postings(terms, decoder.ends[:term_count], decoder.doc_ids, decoder.frequencies)

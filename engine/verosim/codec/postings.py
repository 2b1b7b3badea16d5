"""The postings list of one term in one segment: its encoding, and block-wise access across a reader's segments.

    frequent term:  total frequency | skip table | postings | exceptions
    rare term:      postings | the high byte of each doc id | exceptions

A posting is 16 bits: the low 12 bits of the doc id, then 4 bits of frequency. A frequency of 15 or more is stored as
`FREQUENCY_EXCEPTION`, with the exception `doc_id << 32 | frequency`. The skip table has an entry for each block and one
more: the block's maximum frequency above the index of its first posting. A rare term's is built when it is opened.
"""

import numpy as np

from verosim.arrays import I32, I64, U8, U16, U32, Bitset, allocate_aligned
from verosim.codec import streams
from verosim.codec.segment_arrays import (
    ABSENT_FIELD,
    BLOCK_BITS,
    MAX_BLOCK_SIZE,
    MAX_BLOCKS,
    LiveSegmentArrays,
    ReaderArrays,
    SegmentArrays,
)
from verosim.codec.term_dictionary import OFFSET_COUNT, TermsEnum, create_terms_enum, seek_ceil
from verosim.jit.bitsets import get_bit
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import (
    clear_64,
    count_trailing_zeros,
    get_address,
    match_range_32,
    prefetch,
    select,
    split_nibbles,
    view_i64,
    view_u8,
    view_u16,
    view_u32,
)
from verosim.jit.strings import get_sort_key
from verosim.jit.structs import Struct
from verosim.jit.varints import read_varint

FREQUENCY_EXCEPTION = 15
START_BITS = 21
START_MASK = (1 << START_BITS) - 1
SATURATED_FREQUENCY = (1 << (32 - START_BITS)) - 1
"""In a skip table, this maximum frequency means "at least this"."""
HEADER_SIZE = 4
MIN_BYTES_PER_BLOCK = 8
"""A frequent term's list has at least this many bytes per skip table entry."""
COUNT_BITS = 12
MAX_ENTRY_COUNT = (1 << COUNT_BITS) - 1
"""The encoder's input is entries of `doc_id << 12 | count`. A full entry may continue in the next one."""

POSTINGS, SKIP_TABLE, EXCEPTIONS, EXCEPTION_COUNT, POSITIONS_OFFSET, ENCODED, ENCODED_SIZE = range(7)
ENCODED_OFFSET, DOC_FREQ, STATE_SIZE = range(7, 10)
"""The words of a *term state*, which locates a term's list in one segment."""
SEARCH_START, SEARCH_SIZE = ENCODED, ENCODED_SIZE
"""Until a list is opened, these words hold the range of dictionary blocks in a binary search."""


@inline_kernel
def get_doc_offset(posting: int) -> int:
    """Return the low 12 bits of a posting's doc id."""
    return posting >> 4


@inline_kernel
def get_capped_frequency(posting: int) -> int:
    return posting & 15


@inline_kernel
def decode_32_postings(postings: U16, start: int, table: U16, doc_offsets: U16, values: U16, out_index: int) -> None:
    """Write the doc offsets of 32 postings, and the items of `table` for their capped frequencies."""
    split_nibbles(postings, start, table, doc_offsets, values, out_index)


@inline_kernel
def is_frequent(doc_freq: int, block_count: int) -> bool:
    return doc_freq >= 2 * block_count + 8


@inline_kernel
def _get_section_offsets(doc_freq: int, block_count: int) -> tuple[int, int]:
    """Return the byte offsets of a list's postings and exceptions."""
    if is_frequent(doc_freq, block_count):
        start = HEADER_SIZE + 4 * (block_count + 1)
        return start, start + 2 * doc_freq
    return 0, 3 * doc_freq


@inline_kernel
def append_entries(entries: U32, count: int, doc_id: int, frequency: int) -> int:
    """Append a posting to `count` encoder entries, and return their new count."""
    while frequency > MAX_ENTRY_COUNT:
        entries[count] = (doc_id << COUNT_BITS) | MAX_ENTRY_COUNT
        count, frequency = count + 1, frequency - MAX_ENTRY_COUNT
    entries[count] = (doc_id << COUNT_BITS) | frequency
    return count + 1


def get_max_encoded_size(list_count: int, entry_count: int, token_count: int) -> int:
    """Return an upper bound in bytes, including the high bytes that a frequent term needs only during encoding."""
    return 5 * entry_count + 8 * (token_count // FREQUENCY_EXCEPTION) + 16 * list_count + 128


@internal_kernel
def _build_skip_table(postings: U16, high_bytes: U8, exceptions: I64, block_lookup: U16, skip_table: U32) -> int:
    """Return the list's total frequency."""
    for block in range(len(skip_table)):
        skip_table[block] = 0
    total = exception_index = start = 0
    for i in range(len(postings)):
        block, frequency = block_lookup[(high_bytes[i] << 6) | (postings[i] >> 10)], get_capped_frequency(postings[i])
        if frequency == FREQUENCY_EXCEPTION:
            frequency = exceptions[exception_index] & 0xFFFFFFFF
            exception_index += 1
        total += frequency
        entry = skip_table[block] + 1
        skip_table[block] = max(entry, (min(frequency, SATURATED_FREQUENCY) << START_BITS) | (entry & START_MASK))
    for block in range(len(skip_table)):
        entry = skip_table[block]
        skip_table[block] = (entry & ~START_MASK) | start
        start += entry & START_MASK
    return total


@internal_kernel
def encode_postings(entries: U32, block_lookup: U16, block_count: int, out: U8) -> tuple[int, int]:
    """Write a list, and return its document frequency and its size."""
    doc_freq = min(len(entries), 1)
    for i in range(1, len(entries)):
        doc_freq += (entries[i] >> COUNT_BITS) != (entries[i - 1] >> COUNT_BITS)
    has_skip_table = is_frequent(doc_freq, block_count)
    start, end = _get_section_offsets(doc_freq, block_count)
    postings, exceptions = view_u16(get_address(out) + start, doc_freq), view_i64(get_address(out) + end, doc_freq)
    high_bytes = out[len(out) - doc_freq :] if has_skip_table else out[start + 2 * doc_freq :]
    entry = exception_count = 0
    for i in range(doc_freq):
        doc_id, frequency = entries[entry] >> COUNT_BITS, entries[entry] & MAX_ENTRY_COUNT
        entry += 1
        while frequency >= MAX_ENTRY_COUNT and entry < len(entries) and (entries[entry] >> COUNT_BITS) == doc_id:
            frequency += entries[entry] & MAX_ENTRY_COUNT
            entry += 1
        postings[i] = ((doc_id & (MAX_BLOCK_SIZE - 1)) << 4) | min(frequency, FREQUENCY_EXCEPTION)
        high_bytes[i] = doc_id >> BLOCK_BITS
        if frequency >= FREQUENCY_EXCEPTION:
            exceptions[exception_count] = (doc_id << 32) | frequency
            exception_count += 1
    if has_skip_table:
        header = view_u32(get_address(out), block_count + 2)
        header[0] = _build_skip_table(postings, high_bytes, exceptions, block_lookup, header[1:])
    return doc_freq, end + 8 * exception_count


@internal_kernel
def decode_postings(encoded: U8, doc_freq: int, block_starts: I64, doc_ids: I32, frequencies: I32) -> None:
    block_count = len(block_starts)
    start, end = _get_section_offsets(doc_freq, block_count)
    postings = view_u16(get_address(encoded) + start, doc_freq)
    if is_frequent(doc_freq, block_count):
        skip_table = view_u32(get_address(encoded) + HEADER_SIZE, block_count + 1)
        for block in range(block_count):
            base = block_starts[block] & -MAX_BLOCK_SIZE
            for i in range(skip_table[block] & START_MASK, skip_table[block + 1] & START_MASK):
                doc_ids[i], frequencies[i] = base + get_doc_offset(postings[i]), get_capped_frequency(postings[i])
    else:
        for i in range(doc_freq):
            doc_ids[i] = (encoded[2 * doc_freq + i] << BLOCK_BITS) | get_doc_offset(postings[i])
            frequencies[i] = get_capped_frequency(postings[i])
    exceptions, exception_index = view_i64(get_address(encoded) + end, (len(encoded) - end) // 8), 0
    for i in range(doc_freq if len(exceptions) else 0):
        if frequencies[i] == FREQUENCY_EXCEPTION:
            frequencies[i] = exceptions[exception_index] & 0xFFFFFFFF
            exception_index += 1


class PositionsCursor(Struct):
    """The byte offset of a posting's positions, which `positions` computes by summing the frequencies before it."""

    block: int
    posting_index: int
    exception_index: int
    offset: int


class PostingsReader(Struct):
    """The lists that one query has opened, addressed by term index."""

    term_states: I64
    skip_tables: U32
    empty_skip_table: U32
    dense_frequencies: U8
    """By doc offset. All zero between calls."""
    terms: TermsEnum
    cursor: PositionsCursor


class ComputedPostings(Struct):
    """Lists that were encoded at query time, such as a phrase's. They contain only live documents."""

    data: U8
    locations: I64
    """For each segment, its list's offset in `data`, size and document frequency."""


def create_postings_reader(state_count: int, skip_entry_count: int) -> PostingsReader:
    return PostingsReader(
        term_states=np.empty(state_count * STATE_SIZE, np.int64),
        skip_tables=np.empty(skip_entry_count, np.uint32),
        empty_skip_table=np.zeros(MAX_BLOCKS + 1, np.uint32),
        dense_frequencies=allocate_aligned(MAX_BLOCK_SIZE, np.uint8),
        terms=create_terms_enum(),
        cursor=PositionsCursor(),
    )


@inline_kernel
def get_term_state(postings: PostingsReader, reader: ReaderArrays, term_index: int, segment_index: int) -> I64:
    return postings.term_states[(term_index * len(reader.doc_bases) + segment_index) * STATE_SIZE :]


@inline_kernel
def get_skip_table(state: I64) -> U32:
    return view_u32(state[SKIP_TABLE], MAX_BLOCKS + 1)


@inline_kernel
def get_exceptions(state: I64) -> I64:
    return view_i64(state[EXCEPTIONS], state[EXCEPTION_COUNT])


@inline_kernel
def read_exception_frequency(exceptions: I64, index: int) -> int:
    return int(exceptions[index] & 0xFFFFFFFF)


@inline_kernel
def slice_postings(postings_address: int, skip_table: U32, local_block: int) -> U16:
    start = skip_table[local_block] & START_MASK
    return view_u16(postings_address + 2 * start, (skip_table[local_block + 1] & START_MASK) - start)


@inline_kernel
def get_block_postings(state: I64, local_block: int) -> U16:
    return slice_postings(state[POSTINGS], get_skip_table(state), local_block)


@inline_kernel
def get_max_frequency(skip_table: U32, local_block: int) -> int:
    return int(skip_table[local_block] >> START_BITS)


@inline_kernel
def find_lower_bound(items: I32 | I64, target: int) -> int:
    """Return the index of the first of the sorted `items` that is not less than `target`."""
    low, count = 0, len(items) + 1
    while count > 1:
        half = count // 2
        low = select(items[low + half - 1] < target, low + half, low)
        count -= half
    return low


@inline_kernel
def find_exception(exceptions: I64, local_doc_id: int) -> int:
    """Return the index of the first exception whose doc id is at least `local_doc_id`."""
    return find_lower_bound(exceptions, local_doc_id << 32)


@inline_kernel
def get_exception_frequency(state: I64, local_doc_id: int) -> int:
    exceptions = get_exceptions(state)
    return read_exception_frequency(exceptions, find_exception(exceptions, local_doc_id))


@internal_kernel
def find_max_exception(state: I64, segment: SegmentArrays, local_block: int) -> int:
    """Return the maximum frequency of a block whose skip table entry is saturated."""
    exceptions, max_frequency = get_exceptions(state), 0
    for i in range(find_exception(exceptions, segment.block_starts[local_block]), len(exceptions)):
        if segment.block_lookup[exceptions[i] >> 38] != local_block:
            break
        max_frequency = max(max_frequency, exceptions[i] & 0xFFFFFFFF)
    return max_frequency


@internal_kernel
def init_term_state(state: I64, segment: SegmentArrays, encoded: U8, doc_freq: int, scratch_skip_table: U32) -> int:
    """Point a term state at an encoded list, and return the list's total frequency."""
    address, block_count = get_address(encoded), segment.block_count
    postings_offset, exceptions_offset = _get_section_offsets(doc_freq, block_count)
    state[POSTINGS], state[EXCEPTIONS] = address + postings_offset, address + exceptions_offset
    state[EXCEPTION_COUNT] = (len(encoded) - exceptions_offset) // 8
    if is_frequent(doc_freq, block_count):
        state[SKIP_TABLE] = address + HEADER_SIZE
        return int(view_u32(address, 1)[0])
    state[SKIP_TABLE] = get_address(scratch_skip_table)
    postings, skip_table = view_u16(address, doc_freq), scratch_skip_table[: block_count + 1]
    return _build_skip_table(postings, encoded[2 * doc_freq :], get_exceptions(state), segment.block_lookup, skip_table)


@inline_kernel
def _count_if_deleted(posting: int, base: int, live_docs: Bitset) -> int:
    return ((1 << 32) | get_capped_frequency(posting)) * (1 - get_bit(live_docs, base + get_doc_offset(posting)))


@internal_kernel
def _count_deleted_postings(state: I64, segment: LiveSegmentArrays) -> int:
    """Return `doc_freq << 32 | total_frequency` over the deleted documents of a list."""
    live_docs, core, doc_freq, counts = segment.live_docs, segment.core, state[DOC_FREQ], 0
    if is_frequent(doc_freq, core.block_count):
        for block in range(core.block_count):
            postings, base = get_block_postings(state, block), core.block_starts[block] & -MAX_BLOCK_SIZE
            for i in range(len(postings)):
                counts += _count_if_deleted(postings[i], base, live_docs)
    else:
        postings, high_bytes = view_u16(state[POSTINGS], doc_freq), view_u8(state[POSTINGS] + 2 * doc_freq, doc_freq)
        for i in range(doc_freq):
            counts += _count_if_deleted(postings[i], high_bytes[i] * MAX_BLOCK_SIZE, live_docs)
    exceptions = get_exceptions(state)
    for i in range(len(exceptions)):
        counts += ((exceptions[i] & 0xFFFFFFFF) - FREQUENCY_EXCEPTION) * (1 - get_bit(live_docs, exceptions[i] >> 32))
    return counts


def get_max_frequent_lists(stream_size: int, block_count: int) -> int:
    """Return the size of `LiveSegmentArrays.deleted_statistics` for a postings stream of `stream_size` bytes."""
    return stream_size // (MIN_BYTES_PER_BLOCK * (block_count + 1))


@inline_kernel
def _get_deleted_statistics(state: I64, segment: LiveSegmentArrays) -> int:
    core = segment.core
    if not is_frequent(state[DOC_FREQ], core.block_count):
        return _count_deleted_postings(state, segment)
    # Counts are stored plus one, so that zero means not computed. Concurrent threads store the same value.
    key = state[ENCODED_OFFSET] // (MIN_BYTES_PER_BLOCK * (core.block_count + 1))
    if segment.deleted_statistics[key] == 0:
        segment.deleted_statistics[key] = _count_deleted_postings(state, segment) + 1
    return int(segment.deleted_statistics[key] - 1)


@internal_kernel
def _prefetch_dictionaries(postings: PostingsReader, reader: ReaderArrays, term_index: int, key: int) -> None:
    """Interleave the binary searches of `seek_ceil` in all segments, so that their cache misses overlap."""
    segment_count, is_searching = len(reader.doc_bases), True
    for i in range(segment_count):
        state = get_term_state(postings, reader, term_index, i)
        state[SEARCH_START], state[SEARCH_SIZE] = 0, len(reader.segments[i].core.terms.block_keys)
    while is_searching:
        is_searching = False
        for i in range(segment_count):
            state = get_term_state(postings, reader, term_index, i)
            if state[SEARCH_SIZE] > 1:
                half = state[SEARCH_SIZE] // 2
                middle_key = reader.segments[i].core.terms.block_keys[state[SEARCH_START] + half]
                state[SEARCH_START] += select(middle_key <= key, half, 0)
                state[SEARCH_SIZE] -= half
                is_searching = True
    for i in range(segment_count):
        core, block = reader.segments[i].core, get_term_state(postings, reader, term_index, i)[SEARCH_START]
        if len(core.terms.block_keys):
            entries = streams.load_item(core.streams, streams.TERMS, core.terms.block_offsets[OFFSET_COUNT * block], 0)
            for line in range(3):
                prefetch(get_address(entries) + 64 * line)


@internal_kernel
def _init_term_states(
    postings: PostingsReader, reader: ReaderArrays, term_index: int, has_deleted: bool
) -> tuple[int, int]:
    segment_count, doc_freq, total = len(reader.doc_bases), 0, 0
    skip_tables = postings.skip_tables[term_index * (len(reader.block_starts) + segment_count) :]
    for i in range(segment_count):
        segment, state = reader.segments[i], get_term_state(postings, reader, term_index, i)
        if state[DOC_FREQ] == 0:
            state[SKIP_TABLE], state[POSTINGS], state[EXCEPTION_COUNT] = get_address(postings.empty_skip_table), 0, 0
            continue
        encoded = view_u8(state[ENCODED], state[ENCODED_SIZE])
        scratch_skip_table = skip_tables[reader.block_bases[i] + i :]
        total += init_term_state(state, segment.core, encoded, state[DOC_FREQ], scratch_skip_table)
        doc_freq += state[DOC_FREQ]
        if has_deleted and segment.deleted_count:
            deleted = _get_deleted_statistics(state, segment)
            doc_freq, total = doc_freq - (deleted >> 32), total - (deleted & 0xFFFFFFFF)
    return doc_freq, total


@internal_kernel
def load_postings(terms: TermsEnum, segment: SegmentArrays, field: int) -> tuple[U8, int, int]:
    """Return the current term's encoded list in a field, its document frequency, and its offset in the stream."""
    data = streams.load_item(
        segment.streams, streams.POSTINGS, terms.postings_offset, terms.postings_size + terms.field_lists_size
    )
    if field < 0:
        return data[: terms.postings_size], terms.doc_freq * (field != ABSENT_FIELD), terms.postings_offset
    offset = terms.postings_size
    while offset < len(data):
        list_field, offset = read_varint(data, offset)
        doc_freq, offset = read_varint(data, offset)
        size, offset = read_varint(data, offset)
        if list_field == field:
            start, stop = (offset, offset + size) if size else (0, terms.postings_size)
            return data[start:stop], doc_freq, terms.postings_offset + start
        offset += size
    return data[:0], 0, 0


@internal_kernel
def open_field_postings(
    postings: PostingsReader, reader: ReaderArrays, term_index: int, term: U8, field_id: int
) -> tuple[int, int]:
    """Open a term's lists as `term_index`, and return its live document frequency and collection frequency."""
    terms, fields = postings.terms, reader.segment_fields[field_id * len(reader.doc_bases) :]
    if len(reader.doc_bases) > 2:
        _prefetch_dictionaries(postings, reader, term_index, get_sort_key(term, 0))
    for i in range(len(reader.doc_bases)):
        core, state = reader.segments[i].core, get_term_state(postings, reader, term_index, i)
        state[DOC_FREQ] = 0
        if seek_ceil(terms, core, core.terms, term):
            encoded, state[DOC_FREQ], state[ENCODED_OFFSET] = load_postings(terms, core, fields[i])
            state[ENCODED] = get_address(encoded)
            state[ENCODED_SIZE] = len(encoded)
            state[POSITIONS_OFFSET] = terms.positions_offset
            for line in range(4):
                prefetch(state[ENCODED] + 64 * line)
    return _init_term_states(postings, reader, term_index, True)


@inline_kernel
def open_computed(
    postings: PostingsReader, reader: ReaderArrays, term_index: int, lists: ComputedPostings
) -> tuple[int, int]:
    for i in range(len(reader.doc_bases)):
        state, location = get_term_state(postings, reader, term_index, i), lists.locations[3 * i :]
        state[ENCODED] = get_address(lists.data) + location[0]
        state[ENCODED_SIZE] = location[1]
        state[DOC_FREQ] = location[2]
    return _init_term_states(postings, reader, term_index, False)


@inline_kernel
def find_posting(postings: U16, doc_offset: int) -> int:
    """Return the index of the posting with this doc offset, or at least `len(postings)` if there is none."""
    low, count = 0, len(postings)
    while count > 32:
        half = count // 2
        low = select(get_doc_offset(postings[low + half]) <= doc_offset, low + half, low)
        count -= half
    matches = match_range_32(postings, low, doc_offset << 4, (doc_offset << 4) | 15)
    return select(matches == 0, MAX_BLOCK_SIZE, low + count_trailing_zeros(matches))


@inline_kernel
def _is_scatter_faster(postings: U16, doc_ids: I32) -> bool:
    """Return whether scattering the postings into an array costs less than a binary search per doc id."""
    return len(doc_ids) * 12 > len(postings) + 100


@inline_kernel
def _clear_scattered(dense: U8, postings: U16) -> None:
    if len(postings):
        for start in range(get_doc_offset(postings[0]) & -64, get_doc_offset(postings[len(postings) - 1]) + 1, 64):
            clear_64(dense, start)


@inline_kernel
def intersect_postings(reader: PostingsReader, postings: U16, doc_ids: I32) -> int:
    """Of sorted doc ids in the postings' block, move those with a posting to the front, and return their count."""
    dense, base, count = reader.dense_frequencies, doc_ids[0] & -MAX_BLOCK_SIZE, 0
    if _is_scatter_faster(postings, doc_ids):
        for i in range(len(postings)):
            dense[get_doc_offset(postings[i])] = 1
        for i in range(len(doc_ids)):
            doc_id = doc_ids[count] = doc_ids[i]
            count += dense[doc_id - base]
        _clear_scattered(dense, postings)
    else:
        for i in range(len(doc_ids) if len(postings) else 0):
            if find_posting(postings, doc_ids[i] - base) < len(postings):
                doc_ids[count] = doc_ids[i]
                count += 1
    return count


@internal_kernel
def read_frequencies(
    reader: PostingsReader, state: I64, local_block: int, doc_base: int, doc_ids: I32, out: I32
) -> None:
    """Write the term's frequency in each of `doc_ids`, which are in one block of the segment at `doc_base`."""
    postings, dense = get_block_postings(state, local_block), reader.dense_frequencies
    if _is_scatter_faster(postings, doc_ids):
        for i in range(len(postings)):
            dense[get_doc_offset(postings[i])] = get_capped_frequency(postings[i])
        for i in range(len(doc_ids)):
            out[i] = dense[doc_ids[i] & (MAX_BLOCK_SIZE - 1)]
        _clear_scattered(dense, postings)
    elif len(postings):
        for i in range(len(doc_ids)):
            found = find_posting(postings, doc_ids[i] & (MAX_BLOCK_SIZE - 1))
            out[i] = select(found < len(postings), get_capped_frequency(postings[min(found, len(postings) - 1)]), 0)
    else:
        for i in range(len(doc_ids)):
            out[i] = 0
    if get_max_frequency(get_skip_table(state), local_block) >= FREQUENCY_EXCEPTION:
        for i in range(len(doc_ids)):
            if out[i] == FREQUENCY_EXCEPTION:
                out[i] = get_exception_frequency(state, doc_ids[i] - doc_base)

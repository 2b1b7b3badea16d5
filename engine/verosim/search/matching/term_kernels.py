"""Kernels over the postings of terms. Doc ids are numbered across the reader, and arrays of them are sorted.

`field_ids` has the field of each packed term, or is empty for all fields.
"""

from verosim.arrays import F64, I32, I64, U8, U16, Bitset, Bytes
from verosim.codec.postings import (
    DOC_FREQ,
    PostingsReader,
    find_lower_bound,
    get_block_postings,
    get_doc_offset,
    get_term_state,
    intersect_postings,
    open_field_postings,
    read_frequencies,
)
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE, ReaderArrays, find_block
from verosim.jit.bitsets import append_set_bits, get_bit, set_bit
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import get_address, prefetch, select_float
from verosim.jit.strings import read_string
from verosim.jit.structs import Struct

CLAUSE_MASK = 0xFFFFFFFF
MAX_PREFETCHED_TERMS = 4


class BlockScratch(Struct):
    """Arrays for the documents of one block. `bits` is zero between calls."""

    bits: Bitset
    frequencies: I32
    has_term: U8


@inline_kernel
def find_block_end(reader: ReaderArrays, block: int, doc_ids: I32, start: int) -> int:
    """Return the index of the first doc id after `block`, by exponential search. `doc_ids[start]` is in the block."""
    block_end, step = reader.block_starts[block] + reader.block_sizes[block], 1
    while start + step < len(doc_ids) and doc_ids[start + step] < block_end:
        start, step = start + step, 2 * step
    return start + 1 + find_lower_bound(doc_ids[start + 1 : min(start + step, len(doc_ids))], block_end)


@internal_kernel
def _open_next_term(
    postings: PostingsReader, reader: ReaderArrays, term_index: int, terms: U8, field_ids: I64
) -> tuple[int, int, U8, I64]:
    """Open the first of the packed `terms`. Return its two statistics, and the remaining terms and field ids."""
    term, field_id = read_string(terms, 0), field_ids[0] if len(field_ids) else 0
    doc_freq, collection_freq = open_field_postings(postings, reader, term_index, term, field_id)
    return doc_freq, collection_freq, terms[len(term) + 1 :], field_ids[min(len(field_ids), 1) :]


@kernel
def read_statistics(postings: PostingsReader, reader: ReaderArrays, terms: Bytes, field_ids: I64, out: F64) -> None:
    """Write each term's document frequency and collection frequency."""
    for i in range(0, len(out), 2):
        out[i], out[i + 1], terms, field_ids = _open_next_term(postings, reader, 0, terms, field_ids)


@inline_kernel
def _set_posting_bits(postings: U16, bits: Bitset) -> None:
    """Alternate between the halves of the list, since consecutive postings often update the same word."""
    half = len(postings) // 2
    for i in range(half):
        set_bit(bits, get_doc_offset(postings[i]))
        set_bit(bits, get_doc_offset(postings[half + i]))
    if len(postings) & 1:
        set_bit(bits, get_doc_offset(postings[2 * half]))


@kernel
def union_terms(
    postings: PostingsReader, reader: ReaderArrays, terms: Bytes, field_ids: I64, count: int, out: Bitset
) -> None:
    """Set the bit of each document, live or deleted, that contains any of the `count` packed `terms`."""
    for _ in range(count):
        _, _, terms, field_ids = _open_next_term(postings, reader, 0, terms, field_ids)
        for segment_index in range(len(reader.doc_bases)):
            state, segment = get_term_state(postings, reader, 0, segment_index), reader.segments[segment_index].core
            for block in range(segment.block_count if state[DOC_FREQ] else 0):
                block_base = reader.doc_bases[segment_index] + (segment.block_starts[block] & -MAX_BLOCK_SIZE)
                _set_posting_bits(get_block_postings(state, block), out[block_base >> 6 :])


@inline_kernel
def _list_clause(
    postings: PostingsReader, scratch: BlockScratch, reader: ReaderArrays, bounds: I64, block: int, out: I32
) -> int:
    """Write the doc ids of a block that contain any term from index `bounds[0]` up to `bounds[1]`."""
    segment_index, block_base = reader.block_segments[block], reader.block_starts[block] & -MAX_BLOCK_SIZE
    local_block, bits, count = block - reader.block_bases[segment_index], scratch.bits, 0
    for term_index in range(bounds[0], bounds[1]):
        block_postings = get_block_postings(get_term_state(postings, reader, term_index, segment_index), local_block)
        if bounds[1] - bounds[0] == 1:
            for i in range(len(block_postings)):
                out[i] = block_base + get_doc_offset(block_postings[i])
            return len(block_postings)
        _set_posting_bits(block_postings, bits)
        count += len(block_postings)
    word_count, count = len(bits) if count else 0, 0
    for word in range(word_count):
        if bits[word]:
            count = append_set_bits(bits[word], block_base + 64 * word, out, count)
            bits[word] = 0
    return count


@internal_kernel
def _filter_by_clause(
    postings: PostingsReader, scratch: BlockScratch, reader: ReaderArrays, bounds: I64, doc_ids: I32, is_required: bool
) -> int:
    """Move the doc ids of one block that have a term of a clause, or else those that have none, to the front."""
    block = find_block(reader, doc_ids[0])
    segment_index, has_term, frequencies = reader.block_segments[block], scratch.has_term, scratch.frequencies
    local_block, count = block - reader.block_bases[segment_index], 0
    for i in range(len(doc_ids)):
        has_term[i] = False
    for term_index in range(bounds[0], bounds[1]):
        state = get_term_state(postings, reader, term_index, segment_index)
        read_frequencies(postings, state, local_block, reader.doc_bases[segment_index], doc_ids, frequencies)
        for i in range(len(doc_ids)):
            has_term[i] |= frequencies[i] > 0
    for i in range(len(doc_ids)):
        doc_ids[count] = doc_ids[i]
        count += has_term[i] == is_required
    return count


@internal_kernel
def _intersect_block(
    postings: PostingsReader, scratch: BlockScratch, reader: ReaderArrays, starts: I64, order: I64, block: int, out: I32
) -> int:
    segment_index = reader.block_segments[block]
    segment, local_block = reader.segments[segment_index], block - reader.block_bases[segment_index]
    count = _list_clause(postings, scratch, reader, starts[order[0] :], block, out)
    if count and len(order) > 1:
        first_term, prefetched_block = starts[order[1]], min(local_block + 3, segment.core.block_count - 1)
        for term_index in range(first_term, min(starts[order[1] + 1], first_term + MAX_PREFETCHED_TERMS)):
            state = get_term_state(postings, reader, term_index, segment_index)
            for cache_line in range(3):
                prefetch(get_address(get_block_postings(state, prefetched_block)) + 64 * cache_line)
    for rank in range(1, len(order) + 1):
        if count == 0:
            return 0
        is_required = rank < len(order)
        bounds = starts[order[rank] if is_required else rank :]
        if is_required and bounds[1] - bounds[0] == 1:
            state = get_term_state(postings, reader, bounds[0], segment_index)
            count = intersect_postings(postings, get_block_postings(state, local_block), out[:count])
        elif bounds[1] > bounds[0]:
            count = _filter_by_clause(postings, scratch, reader, bounds, out[:count], is_required)
    if not segment.deleted_count:
        return count
    live_count, doc_base = 0, reader.doc_bases[segment_index]
    for i in range(count):
        out[live_count] = out[i]
        live_count += get_bit(segment.live_docs, out[i] - doc_base)
    return live_count


@kernel
def intersect_terms(
    postings: PostingsReader,
    scratch: BlockScratch,
    reader: ReaderArrays,
    terms: Bytes,
    field_ids: I64,
    starts: I64,
    out: I32,
) -> int:
    """Write the live doc ids that contain a term of each clause but the last, and none of that. Return their count.

    Clause c has the terms from `starts[c]` up to `starts[c + 1]`. A scratch item for each required clause follows.
    """
    required_count, count = len(starts) // 2 - 1, 0
    order = starts[required_count + 2 :]
    for clause in range(required_count + 1):
        cost = 0
        for term_index in range(starts[clause], starts[clause + 1]):
            doc_freq, _, terms, field_ids = _open_next_term(postings, reader, term_index, terms, field_ids)
            cost = min(cost + doc_freq, CLAUSE_MASK >> 1)
        if clause < required_count:  # Insertion sort, so that the rarest clause leads.
            key, rank = (cost << 32) | clause, clause
            while rank and order[rank - 1] > key:
                order[rank] = order[rank - 1]
                rank -= 1
            order[rank] = key
    for rank in range(required_count):
        order[rank] &= CLAUSE_MASK
    for block in range(len(reader.block_starts)):
        count += _intersect_block(postings, scratch, reader, starts, order, block, out[count:])
    return count


@kernel
def read_term_frequencies(
    postings: PostingsReader, reader: ReaderArrays, term: Bytes, field_ids: I64, doc_ids: I32, out: I32
) -> None:
    _open_next_term(postings, reader, 0, term, field_ids)
    start = 0
    while start < len(doc_ids):
        block = find_block(reader, doc_ids[start])
        segment_index, stop = reader.block_segments[block], find_block_end(reader, block, doc_ids, start)
        state, doc_base = get_term_state(postings, reader, 0, segment_index), reader.doc_bases[segment_index]
        local_block = block - reader.block_bases[segment_index]
        read_frequencies(postings, state, local_block, doc_base, doc_ids[start:stop], out[start:])
        start = stop


@kernel
def gather_counts(source_ids: I32, counts: F64, target_ids: I32, out: F64) -> None:
    """Copy the count of each doc id in `source_ids` that is also in `target_ids`. `out` must be zeroed."""
    i = j = 0
    while i < len(source_ids) and j < len(target_ids):
        source_id, target_id = source_ids[i], target_ids[j]
        out[j] = select_float(source_id == target_id, counts[i], 0.0)
        i, j = i + (source_id <= target_id), j + (target_id <= source_id)


@kernel
def sum_counts(counts: I32) -> int:
    """numpy converts each item in a separate pass, which is several times slower."""
    total = 0
    for i in range(len(counts)):
        total += counts[i]
    return total

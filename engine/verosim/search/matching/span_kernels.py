"""Kernels over spans: half-open ranges of positions, sorted by start and then by end.

A start or end is `(doc_id << 32) | position`, so that no window can extend across documents.
"""

from verosim.arrays import F64, I32, I64, U8, U16, BoolArray, Bytes
from verosim.codec import postings as codec
from verosim.codec.forms import get_form_bits, load_forms, read_form
from verosim.codec.positions import reset_cursor, seek_block_positions, seek_positions, skip_postings
from verosim.codec.postings import PostingsReader, find_lower_bound, find_posting, get_block_postings, get_doc_offset
from verosim.codec.segment import END_POSITION
from verosim.codec.segment_arrays import ALL_FIELDS, MAX_BLOCK_SIZE, ReaderArrays, find_block, read_packed_uint
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import select, view_u8
from verosim.search.matching.expansions import SEGMENT_SHIFT, FormSelection, lookup_terms, seek_term
from verosim.search.matching.term_kernels import find_block_end

DOC_ID, ADDRESS, FREQUENCY, WIDTH, ENTRY_SIZE = range(5)
"""An entry locates the positions of one posting, or one position if only some forms of the term count."""


@inline_kernel
def _find_match(block_postings: U16, candidates: I32, block_base: int, index: int) -> tuple[int, int]:
    """Look up item `index` of the shorter list in the other. Return the posting's index, or -1, and the doc id."""
    if len(block_postings) < len(candidates):
        doc_id = block_base + get_doc_offset(block_postings[index])
        candidate = candidates[min(find_lower_bound(candidates, doc_id), len(candidates) - 1)]
        return select(candidate == doc_id, index, -1), doc_id
    posting_index = find_posting(block_postings, candidates[index] - block_base)
    return select(posting_index < len(block_postings), posting_index, -1), candidates[index]


@inline_kernel
def _append_entry(out: I64, entry_count: int, doc_id: int, address: int, frequency: int, width: int) -> int:
    """Return the new number of entries, which continues to grow once `out` is full."""
    offset = ENTRY_SIZE * entry_count
    if offset < len(out):
        out[offset + DOC_ID], out[offset + ADDRESS] = doc_id, address
        out[offset + FREQUENCY], out[offset + WIDTH] = frequency, width
    return entry_count + 1


@internal_kernel
def _locate_term_positions(
    postings: PostingsReader, selection: FormSelection, reader: ReaderArrays, doc_ids: I32, groups: I64, out: I64
) -> int:
    """Write the current term's entries. A block costs its number of postings or of `doc_ids`, whichever is smaller.

    `groups` starts with the end index of the previous segment's last group.
    """
    terms, cursor, state = postings.terms, postings.cursor, postings.term_states
    segment_index, entry_count = reader.block_segments[groups[1]], 0
    segment, doc_base = reader.segments[segment_index].core, reader.doc_bases[segment_index]
    encoded, doc_freq, _ = codec.load_postings(terms, segment, ALL_FIELDS)
    codec.init_term_state(state, segment, encoded, doc_freq, postings.skip_tables)
    state[codec.POSITIONS_OFFSET] = terms.positions_offset
    forms, bits = load_forms(terms, segment) if selection.is_partial else encoded, get_form_bits(terms.form_code)
    reset_cursor(cursor)
    reset_cursor(selection.cursor)
    for i in range(1, len(groups), 2):
        block, candidates = groups[i], doc_ids[groups[i - 1] : groups[i + 1]]
        local_block = block - reader.block_bases[segment_index]
        block_base = reader.block_starts[block] & -MAX_BLOCK_SIZE
        block_postings = get_block_postings(state, local_block)
        if len(block_postings) == 0:
            continue
        first_index, width = seek_block_positions(cursor, state, segment, local_block)
        for j in range(min(len(block_postings), len(candidates))):
            index, doc_id = _find_match(block_postings, candidates, block_base, j)
            if index < 0:
                continue
            address, frequency = seek_positions(cursor, state, segment, first_index + index, doc_id - doc_base, width)
            if not selection.is_partial:
                entry_count = _append_entry(out, entry_count, doc_id, address, frequency, width)
                continue
            skip_postings(selection.cursor, state, first_index + index, doc_id - doc_base, 1)
            for k in range(frequency):
                if selection.is_selected[read_form(forms, bits, selection.cursor.offset + k)]:
                    entry_count = _append_entry(out, entry_count, doc_id, address + k * width, 1, width)
    return entry_count


@kernel
def locate_positions(
    postings: PostingsReader,
    selection: FormSelection,
    reader: ReaderArrays,
    keys: I64,
    doc_ids: I32,
    term: Bytes,
    out: I64,
) -> tuple[int, int]:
    """Write the entries of an expansion in `doc_ids`, term by term. `out` has two extra items per block, plus one.

    Unless `term` is empty, the expansion is that packed term, and `keys` is scratch space with an item per segment.
    Return the number of entries, or -1 if `out` is too small, and the number of positions.
    """
    if len(term):
        keys = keys[: lookup_terms(postings.terms, reader, term, 1, keys)]
    capacity = len(out) - 2 * len(reader.block_starts) - 1
    groups, group_count, start = out[capacity:], 0, 0
    groups[0] = 0
    while start < len(doc_ids):  # All terms share these pairs of a block and its end index in `doc_ids`.
        block = find_block(reader, doc_ids[start])
        start = find_block_end(reader, block, doc_ids, start)
        groups[2 * group_count + 1], groups[2 * group_count + 2] = block, start
        group_count += 1
    entry_count = position_count = index = first_group = stop_group = 0
    while index < len(keys):
        segment_index = keys[index] >> SEGMENT_SHIFT
        while first_group < group_count and reader.block_segments[groups[2 * first_group + 1]] < segment_index:
            first_group += 1
        while stop_group < group_count and reader.block_segments[groups[2 * stop_group + 1]] <= segment_index:
            stop_group += 1
        if first_group == stop_group:
            index += 1
            continue
        index = seek_term(postings.terms, selection, reader.segments[segment_index].core, keys, index)
        segment_groups, entries = groups[2 * first_group : 2 * stop_group + 1], out[ENTRY_SIZE * entry_count : capacity]
        entry_count += _locate_term_positions(postings, selection, reader, doc_ids, segment_groups, entries)
        if ENTRY_SIZE * entry_count > capacity:
            return -1, 0
    for i in range(entry_count):
        position_count += out[ENTRY_SIZE * i + FREQUENCY]
    return entry_count, position_count


@kernel
def read_positions(entries: I64, entry_count: int, starts: I64) -> None:
    count = 0
    for offset in range(0, ENTRY_SIZE * entry_count, ENTRY_SIZE):
        doc_id, frequency, width = entries[offset + DOC_ID], entries[offset + FREQUENCY], entries[offset + WIDTH]
        positions = view_u8(entries[offset + ADDRESS], frequency * width)
        for i in range(frequency):
            starts[count + i] = (doc_id << 32) | read_packed_uint(positions, width, i)
        count += frequency


@kernel
def mark_in_field(
    norms: U8, width: int, field_count: int, field_index: int, local_ids: I32, starts: I64, ends: I64, out: BoolArray
) -> None:
    """Flag the spans that lie within a field. `norms` is a segment's `field_norms`, with items of `width` bytes."""
    for i in range(len(local_ids)):
        index = 3 * (local_ids[i] * field_count + field_index) + END_POSITION
        field_start = read_packed_uint(norms, width, index - 3) if field_index else 0
        field_end = read_packed_uint(norms, width, index)
        out[i] |= (field_start <= (starts[i] & 0xFFFFFFFF)) & ((ends[i] & 0xFFFFFFFF) <= field_end)


@kernel
def extend_spans(starts: I64, ends: I64, next_starts: I64, next_ends: I64, min_gap: int, max_gap: int, out: I64) -> int:
    """Extend each span to the nearest following span of the next child, if `min_gap` to `max_gap` positions intervene.

    Write the new starts to the first half of `out` and the new ends to the second, and return their number.
    """
    count = j = 0
    for i in range(len(starts)):
        min_start = ends[i] + min_gap
        while j and next_starts[j - 1] >= min_start:  # `ends` need not be sorted.
            j -= 1
        while j < len(next_starts) and next_starts[j] < min_start:
            j += 1
        if j < len(next_starts):
            out[count], out[len(starts) + count] = starts[i], next_ends[j]
            count += (next_starts[j] - ends[i] <= max_gap) & ((next_starts[j] >> 32) == (starts[i] >> 32))
    return count


@kernel
def find_minimal_spans(starts: I64, ends: I64, cursors: I64, stops: I64, repeats: I64, max_size: int, out: I64) -> int:
    """From each start, find the shortest span that contains child c `repeats[c]` times, for every c.

    Child c's spans are at `cursors[c]` up to `stops[c]`. Output those of at most `max_size`, as `extend_spans` does.
    """
    count = 0
    while True:
        start, end = 1 << 62, 0
        for child in range(len(stops)):
            if cursors[child] + repeats[child] > stops[child]:
                return count
            start, end = min(start, starts[cursors[child]]), max(end, ends[cursors[child] + repeats[child] - 1])
        out[count], out[len(starts) + count] = start, end
        count += (end - start <= max_size) & ((end >> 32) == (start >> 32))
        for child in range(len(stops)):
            while cursors[child] < stops[child] and starts[cursors[child]] == start:
                cursors[child] += 1


@kernel
def count_spans(starts: I64, ends: I64, weights: F64, doc_ids: I32, counts: F64) -> int:
    """Count the non-overlapping spans of each document, from left to right. Return the number of documents."""
    doc_count, last_end = 0, -1
    for i in range(len(starts)):
        if starts[i] < last_end:
            continue
        if (starts[i] >> 32) != (last_end >> 32):
            doc_ids[doc_count], counts[doc_count] = starts[i] >> 32, 0.0
            doc_count += 1
        counts[doc_count - 1] += weights[i] if len(weights) else 1.0
        last_end = ends[i]
    return doc_count

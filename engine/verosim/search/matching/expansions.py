"""Kernels over *expansions*: sorted arrays of keys, each of which locates one form of a term in one segment.

A key is `segment << SEGMENT_SHIFT | term address << FORM_BITS | form index`, so the forms of a term are adjacent.
"""

from verosim.arrays import I32, I64, U8, Bytes
from verosim.codec import postings as codec
from verosim.codec.forms import get_form_bits, load_forms, read_form
from verosim.codec.positions import load_positions
from verosim.codec.postings import PositionsCursor, PostingsReader, find_lower_bound
from verosim.codec.segment_arrays import (
    ABSENT_FIELD,
    ALL_FIELDS,
    MAX_BLOCK_SIZE,
    LiveSegmentArrays,
    ReaderArrays,
    SegmentArrays,
    read_field_range,
    read_packed_uint,
)
from verosim.codec.term_dictionary import TermsEnum, get_term, seek_address, seek_ceil
from verosim.jit.bitsets import append_set_bits, get_bit
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, clear_64, count_trailing_zeros, match_range_64
from verosim.jit.strings import append_terminated, read_string
from verosim.jit.structs import Struct
from verosim.search.matching.automaton import set_pattern
from verosim.search.matching.term_iterator import TermIterator, is_stop_word, next_match, reset_iterator

FORM_BITS, SEGMENT_SHIFT = 18, 47
ALL_FORMS = (1 << FORM_BITS) - 1
SATURATED_TOTAL = 255
ADDRESS_MASK = (1 << (SEGMENT_SHIFT - FORM_BITS)) - 1


class FormSelection(Struct):
    """The forms of the current term that an expansion has."""

    is_partial: int
    is_selected: U8
    """By form index. Valid if `is_partial`."""
    cursor: PositionsCursor
    """Counts occurrences instead of bytes."""


class Accumulator(Struct):
    """Sums the frequencies of an expansion's terms in one segment. The first three arrays are zero between calls."""

    totals: U8
    """By doc id. They saturate, so that they fit in the CPU's cache."""
    overflows: I32
    """By doc id, the remainder of a saturated total."""
    touched: U8
    """For each 64 doc ids, whether any has a total."""
    selection: FormSelection
    doc_ids: I32
    counts: I32


@inline_kernel
def _create_key(segment_index: int, term_address: int, form_index: int) -> int:
    return (segment_index << SEGMENT_SHIFT) | (term_address << FORM_BITS) | form_index


@kernel
def expand_pattern(
    iterator: TermIterator, reader: ReaderArrays, pattern: Bytes, max_edits: int, is_prefix: bool, keys: I64, text: U8
) -> tuple[int, int]:
    """Write the unsorted keys and the NUL-terminated text of the matches, as far as they fit. Return both sizes."""
    set_pattern(iterator.automaton, read_string(pattern, 0), max_edits, is_prefix)
    count = size = 0
    for segment_index in range(len(reader.doc_bases)):
        reset_iterator(iterator)
        while next_match(iterator, reader.segments[segment_index].core):
            word = get_term(iterator.entries)
            if count < len(keys):
                keys[count] = _create_key(segment_index, iterator.term_address, iterator.form_index)
            if size + len(word) + PADDING < len(text):
                append_terminated(text, size, word)
            count, size = count + 1, size + len(word) + 1
    return count, size


@kernel
def lookup_terms(terms: TermsEnum, reader: ReaderArrays, packed_terms: Bytes, term_count: int, keys: I64) -> int:
    """Write the expansion of sorted terms, with all their forms, and return its size."""
    count = 0
    for segment_index in range(len(reader.doc_bases)):
        segment, offset = reader.segments[segment_index].core, 0
        for _ in range(term_count):
            term = read_string(packed_terms, offset)
            offset += len(term) + 1
            if seek_ceil(terms, segment, segment.terms, term):
                keys[count] = _create_key(segment_index, terms.entry_address, ALL_FORMS)
                count += 1
    return count


@internal_kernel
def seek_term(terms: TermsEnum, selection: FormSelection, segment: SegmentArrays, keys: I64, start: int) -> int:
    """Position `terms` on the term of `keys[start]`, select its forms, and return the index of the next term's key.

    The terms of a segment must be visited in order.
    """
    is_positioned = start > 0 and (keys[start - 1] >> SEGMENT_SHIFT) == (keys[start] >> SEGMENT_SHIFT)
    seek_address(terms, segment, (keys[start] >> FORM_BITS) & ADDRESS_MASK, is_positioned)
    stop, form_count = start + 1, terms.form_code >> 1
    while stop < len(keys) and (keys[stop] >> FORM_BITS) == (keys[start] >> FORM_BITS):
        stop += 1
    selection.is_partial = stop - start < form_count and (keys[stop - 1] & ALL_FORMS) != ALL_FORMS
    if selection.is_partial:
        for form_index in range(form_count):
            selection.is_selected[form_index] = False
        for i in range(start, stop):
            selection.is_selected[keys[i] & ALL_FORMS] = True
    return stop


@internal_kernel
def _decode_range(
    postings: PostingsReader, segment: SegmentArrays, field: int, first: int, last: int, doc_ids: I32, counts: I32
) -> int:
    """Decode at least the current term's postings from doc id `first` to `last`, and return their number."""
    encoded, doc_freq, _ = codec.load_postings(postings.terms, segment, field)
    first_block, last_block = segment.block_lookup[first >> 6], segment.block_lookup[last >> 6]
    if last_block - first_block + 1 == segment.block_count or not codec.is_frequent(doc_freq, segment.block_count):
        codec.decode_postings(encoded, doc_freq, segment.block_starts, doc_ids, counts)
        return doc_freq
    state, count = postings.term_states, 0
    codec.init_term_state(state, segment, encoded, doc_freq, postings.skip_tables)
    for block in range(first_block, last_block + 1):
        block_postings, base = codec.get_block_postings(state, block), segment.block_starts[block] & -MAX_BLOCK_SIZE
        for i in range(len(block_postings)):
            doc_ids[count] = base + codec.get_doc_offset(block_postings[i])
            counts[count] = codec.get_capped_frequency(block_postings[i])
            if counts[count] == codec.FREQUENCY_EXCEPTION:
                counts[count] = codec.get_exception_frequency(state, doc_ids[count])
            count += 1
    return count


@internal_kernel
def _count_selected_occurrences(
    terms: TermsEnum, selection: FormSelection, segment: SegmentArrays, field: int, doc_ids: I32, counts: I32
) -> None:
    """Reduce the frequencies of a term's first postings to the occurrences that have a selected form and `field`."""
    forms, bits, is_selected = load_forms(terms, segment), get_form_bits(terms.form_code), selection.is_selected
    occurrence, offset = 0, terms.positions_offset
    for i in range(len(doc_ids)):
        frequency, count = counts[i], 0
        if field == ALL_FIELDS:
            for j in range(frequency):
                count += is_selected[read_form(forms, bits, occurrence + j)]
        else:
            width = segment.position_widths[segment.block_lookup[doc_ids[i] >> 6]]
            positions = load_positions(segment, offset, frequency * width)
            field_start, field_end = read_field_range(segment, doc_ids[i], field)
            for j in range(frequency):
                if not selection.is_partial or is_selected[read_form(forms, bits, occurrence + j)]:
                    count += field_start <= read_packed_uint(positions, width, j) < field_end
            offset += frequency * width
        counts[i], occurrence = count, occurrence + frequency


@inline_kernel
def _add_term(
    postings: PostingsReader, sums: Accumulator, segment: SegmentArrays, field: int, first: int, last: int, size: int
) -> None:
    """The output arrays have `size` items, and their remainder is scratch space."""
    doc_ids, counts, totals, touched = sums.doc_ids[size:], sums.counts[size:], sums.totals, sums.touched
    # A field's list has no forms, and a stop word has no such list.
    reads_occurrences = sums.selection.is_partial or (field != ALL_FIELDS and is_stop_word(postings.terms))
    list_field, list_first = (ALL_FIELDS, 0) if reads_occurrences else (field, first)
    count = _decode_range(postings, segment, list_field, list_first, last, doc_ids, counts)
    if reads_occurrences:
        _count_selected_occurrences(postings.terms, sums.selection, segment, field, doc_ids[:count], counts)
    start = find_lower_bound(doc_ids[:count], first) if first else 0
    stop = find_lower_bound(doc_ids[:count], last + 1) if count and doc_ids[count - 1] > last else count
    for i in range(start, stop):
        doc_id = doc_ids[i]
        total = totals[doc_id] + counts[i]
        if total > SATURATED_TOTAL:
            sums.overflows[doc_id] += total - SATURATED_TOTAL
            total = SATURATED_TOTAL
        totals[doc_id], touched[doc_id >> 6] = total, True


@inline_kernel
def _drain_totals(sums: Accumulator, segment: LiveSegmentArrays, doc_base: int, last: int, size: int) -> int:
    """Append the live documents that have a total, clear the totals, and return the new size of the output."""
    doc_ids, counts, totals, touched = sums.doc_ids, sums.counts, sums.totals, sums.touched
    live_docs, has_deletions = segment.live_docs, segment.deleted_count > 0
    for first_word in range(0, (last >> 6) + 1, 64):
        words, stop = match_range_64(touched, first_word, 1, 1), size
        clear_64(touched, first_word)
        while words:
            base = 64 * (first_word + count_trailing_zeros(words))
            stop = append_set_bits(match_range_64(totals, base, 1, SATURATED_TOTAL), base, doc_ids, stop)
            words &= words - 1
        for i in range(size, stop):
            doc_id = doc_ids[i]
            total, totals[doc_id] = totals[doc_id], 0
            if total == SATURATED_TOTAL:
                total, sums.overflows[doc_id] = total + sums.overflows[doc_id], 0
            doc_ids[size], counts[size] = doc_base + doc_id, total
            size += get_bit(live_docs, doc_id) if has_deletions else 1
    return size


@kernel
def count_expansion(
    postings: PostingsReader, sums: Accumulator, reader: ReaderArrays, keys: I64, field_id: int, start: int, stop: int
) -> int:
    """Write the live doc ids in a range that contain the expansion in a field, and its counts. Return their number."""
    size = index = 0
    while index < len(keys):
        segment_index = keys[index] >> SEGMENT_SHIFT
        segment, doc_base = reader.segments[segment_index], reader.doc_bases[segment_index]
        field = reader.segment_fields[field_id * len(reader.doc_bases) + segment_index]
        last_block = reader.block_bases[segment_index] + segment.core.block_count - 1
        segment_stop = reader.block_starts[last_block] + reader.block_sizes[last_block]
        first, last = max(start - doc_base, 0), min(stop, segment_stop) - doc_base - 1
        is_skipped = first > last or field == ABSENT_FIELD
        while index < len(keys) and (keys[index] >> SEGMENT_SHIFT) == segment_index:
            if is_skipped:
                index += 1
                continue
            index = seek_term(postings.terms, sums.selection, segment.core, keys, index)
            _add_term(postings, sums, segment.core, field, first, last, size)
        if not is_skipped:
            size = _drain_totals(sums, segment, doc_base, last, size)
    return size

"""Encodes a range of terms: their postings, per-field lists, forms and dictionary entries. Flushes and merges share it.

In a segment with several fields, a term's list is followed by one for each field that has it. Each starts with three
varints: the field index, the document frequency, and the size, which is zero if the term's own list serves.
"""

from typing import NamedTuple

import numpy as np

from verosim.arrays import I64, U8, U16, U32
from verosim.codec import term_dictionary as dictionary
from verosim.codec.forms import encode_forms
from verosim.codec.postings import (
    COUNT_BITS,
    FREQUENCY_EXCEPTION,
    MAX_ENTRY_COUNT,
    encode_postings,
    get_max_encoded_size,
)
from verosim.codec.segment_arrays import read_packed_uint
from verosim.codec.streams import RECORD_SIZE
from verosim.codec.term_dictionary import VALUE_COUNT, DictionaryEntries, EncodedDictionary
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, load_word, select
from verosim.jit.strings import append_bytes
from verosim.jit.structs import Struct
from verosim.jit.varints import write_varint

STOP_WORD_MARKER = int.from_bytes("\U0010ffff".encode(), "little")
MAX_FIELD_HEADER_SIZE = 12


class SegmentLayout(Struct):
    """What the encoding of a term depends on, besides its occurrences."""

    block_lookup: U16
    position_widths: U8
    field_count: int
    field_end_width: int
    field_ends: U8
    """For each doc id, the end position of each field but the last."""


class TermRange(Struct):
    """Consecutive terms with their occurrences. Each array of offsets has one item more than there are terms."""

    text: U8
    starts: I64
    ends: I64
    form_codes: I64
    entries: U32
    entry_offsets: I64
    positions: U8
    position_offsets: I64
    form_indexes: U8
    """Of `form_width` bytes each, for the terms with several forms."""
    form_offsets: I64
    form_width: int


class EncodedTerms(NamedTuple):
    """The data of each stream, with the offsets at which it can be split into records."""

    terms: TermRange
    dictionary: EncodedDictionary
    postings: U8
    postings_ends: I64
    positions: U8
    positions_ends: I64
    forms: U8
    forms_ends: I64


class _Buffers(Struct):
    values: I64
    postings: U8
    forms: U8
    split_points: I64
    split_point_count: int
    # One term's entries, split where their occurrences change field, and then grouped by field.
    split_entries: U32
    split_fields: U8
    grouped_entries: U32
    field_offsets: I64
    field_list: U8


@inline_kernel
def has_stop_word_marker(term: U8) -> bool:
    return len(term) >= 4 and (load_word(term, 0) & 0xFFFFFFFF) == STOP_WORD_MARKER


@internal_kernel
def _split_by_field(layout: SegmentLayout, entries: U32, positions: U8, buffers: _Buffers) -> int:
    """Split the entries by field, count each field's in `field_offsets`, and return their number."""
    ends, end_width, last_field = layout.field_ends, layout.field_end_width, layout.field_count - 1
    split_entries, split_fields, counts = buffers.split_entries, buffers.split_fields, buffers.field_offsets
    count, offset, entry, previous_field = 0, 0, 0, -1
    for i in range(len(entries)):
        doc_id = entries[i] >> COUNT_BITS
        width = layout.position_widths[layout.block_lookup[doc_id >> 6]]
        for _ in range(entries[i] & MAX_ENTRY_COUNT):
            position, field = read_packed_uint(positions[offset:], width, 0), 0
            for earlier_field in range(last_field):
                field += position >= read_packed_uint(ends, end_width, doc_id * last_field + earlier_field)
            is_new = (field != previous_field) | (((entry - (doc_id << COUNT_BITS)) & 0xFFFFFFFF) >= MAX_ENTRY_COUNT)
            count += is_new
            split_entries[count] = entry = select(is_new, doc_id << COUNT_BITS, entry) + 1
            split_fields[count], previous_field, offset = field, field, offset + width
            counts[field] += is_new
    return count


@internal_kernel
def _encode_field_lists(
    layout: SegmentLayout, entries: U32, positions: U8, doc_freq: int, buffers: _Buffers, out: U8
) -> int:
    offsets, size, start = buffers.field_offsets, 0, 0
    for field in range(layout.field_count):
        offsets[field] = 0
    count = _split_by_field(layout, entries, positions, buffers)
    split_entries, split_fields, grouped = buffers.split_entries[1:], buffers.split_fields[1:], buffers.grouped_entries
    if offsets[split_fields[0]] == count:
        return write_varint(out, write_varint(out, write_varint(out, 0, split_fields[0]), doc_freq), 0)
    for field in range(layout.field_count):
        start, offsets[field] = start + offsets[field], start
    for i in range(count):
        grouped[offsets[split_fields[i]]] = split_entries[i]
        offsets[split_fields[i]] += 1
    start = 0
    for field in range(layout.field_count):
        if offsets[field] > start:
            block_count = len(layout.position_widths)
            doc_freq, list_size = encode_postings(
                grouped[start : offsets[field]], layout.block_lookup, block_count, buffers.field_list
            )
            size = write_varint(out, write_varint(out, write_varint(out, size, field), doc_freq), list_size)
            size, start = append_bytes(out, size, buffers.field_list[:list_size]), offsets[field]
    return size


@inline_kernel
def _add_split_points(layout: SegmentLayout, entries: U32, offset: int, buffers: _Buffers) -> None:
    """Record the offsets between documents at which a long positions list can be split into records."""
    last_split_point = offset
    for i in range(len(entries) - 1):
        doc_id = entries[i] >> COUNT_BITS
        offset += (entries[i] & MAX_ENTRY_COUNT) * layout.position_widths[layout.block_lookup[doc_id >> 6]]
        if offset - last_split_point >= RECORD_SIZE // 4 and (entries[i + 1] >> COUNT_BITS) != doc_id:
            buffers.split_points[buffers.split_point_count] = last_split_point = offset
            buffers.split_point_count += 1


@kernel
def _encode_terms(layout: SegmentLayout, terms: TermRange, buffers: _Buffers) -> None:
    postings_size = forms_size = 0
    for i in range(len(terms.starts)):
        values, out = buffers.values[VALUE_COUNT * i :], buffers.postings[postings_size:]
        entries = terms.entries[terms.entry_offsets[i] : terms.entry_offsets[i + 1]]
        positions = terms.positions[terms.position_offsets[i] : terms.position_offsets[i + 1]]
        doc_freq, size = encode_postings(entries, layout.block_lookup, len(layout.position_widths), out)
        values[dictionary.DOC_FREQ], values[dictionary.POSTINGS_SIZE] = doc_freq, size
        values[dictionary.POSITIONS_SIZE], values[dictionary.FORM_CODE] = len(positions), terms.form_codes[i]
        if layout.field_count > 1 and not has_stop_word_marker(terms.text[terms.starts[i] : terms.ends[i]]):
            values[dictionary.FIELD_LISTS_SIZE] = _encode_field_lists(
                layout, entries, positions, doc_freq, buffers, out[size:]
            )
        if (terms.form_codes[i] >> 1) > 1:
            indexes = terms.form_indexes[terms.form_offsets[i] : terms.form_offsets[i + 1]]
            values[dictionary.FORMS_SIZE] = encode_forms(
                indexes, terms.form_width, terms.form_codes[i], buffers.forms[forms_size:]
            )
        if len(positions) > RECORD_SIZE:
            _add_split_points(layout, entries, terms.position_offsets[i] - terms.position_offsets[0], buffers)
        postings_size += size + values[dictionary.FIELD_LISTS_SIZE]
        forms_size += values[dictionary.FORMS_SIZE]


def encode_terms(layout: SegmentLayout, terms: TermRange) -> EncodedTerms:
    """Buffers are sized for the worst case, and most of their memory is never touched."""
    term_count, entry_count = len(terms.starts), int(terms.entry_offsets[-1] - terms.entry_offsets[0])
    positions = terms.positions[terms.position_offsets[0] : terms.position_offsets[-1]]
    token_count = len(positions) or FREQUENCY_EXCEPTION * entry_count  # Or as many as make every posting an exception.
    split_count = min(token_count, entry_count * layout.field_count) + 1 if layout.field_count > 1 else 0
    field_size = (
        get_max_encoded_size(min(split_count, term_count * layout.field_count), split_count, token_count)
        + MAX_FIELD_HEADER_SIZE * split_count
    )
    buffers = _Buffers(
        values=np.zeros(term_count * VALUE_COUNT, np.int64), field_offsets=np.empty(layout.field_count, np.int64)
    )
    buffers.postings = np.empty(get_max_encoded_size(term_count, entry_count, token_count) + field_size, np.uint8)
    buffers.forms = np.empty(terms.form_offsets[-1] - terms.form_offsets[0] + PADDING, np.uint8)
    buffers.split_points = np.empty(4 * len(positions) // RECORD_SIZE + 1, np.int64)
    if split_count:
        buffers.split_entries, buffers.grouped_entries = np.empty((2, split_count), np.uint32)
        buffers.split_fields, buffers.field_list = np.empty(split_count, np.uint8), np.empty(field_size, np.uint8)
    _encode_terms(layout, terms, buffers)
    values = buffers.values.reshape(-1, VALUE_COUNT)
    encoded = dictionary.encode_dictionary(
        DictionaryEntries(text=terms.text, starts=terms.starts, ends=terms.ends, values=buffers.values)
    )
    postings_ends = (values[:, dictionary.POSTINGS_SIZE] + values[:, dictionary.FIELD_LISTS_SIZE]).cumsum()
    positions_ends = np.append(
        terms.position_offsets[1:] - terms.position_offsets[0], buffers.split_points[: buffers.split_point_count]
    )
    positions_ends.sort(kind="stable")
    _, postings_size, _, forms_size = encoded.block_offsets[-1]
    postings, forms = buffers.postings[:postings_size].copy(), buffers.forms[:forms_size].copy()
    return EncodedTerms(
        terms,
        encoded,
        postings,
        postings_ends,
        positions,
        positions_ends,
        forms,
        values[:, dictionary.FORMS_SIZE].cumsum(),
    )

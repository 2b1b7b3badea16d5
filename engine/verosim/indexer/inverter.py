"""Inverts documents' tokens into terms' occurrences by a parallel counting sort. Term id 0 represents dropped words.

A token is a word id. Its *word info* is its term id above 32 bits of form index. An occurrence is one record, so that
the sort has one scattered write per token: the doc id in the low 20 bits, then the form index, then the position.
"""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from verosim.arrays import I32, I64, U8, U32
from verosim.codec.positions import write_packed_uint
from verosim.codec.postings import COUNT_BITS, MAX_ENTRY_COUNT
from verosim.codec.segment_arrays import DOC_ID_BITS, MAX_SEGMENT_DOCS
from verosim.codec.term_encoder import SegmentLayout, TermRange
from verosim.indexer.vocabulary import Vocabulary
from verosim.jit.compiler import inline_kernel, kernel
from verosim.jit.intrinsics import PADDING, get_address, load_word, prefetch, select, shift_right, store_word, view_u32
from verosim.jit.strings import keep_low_bytes
from verosim.jit.structs import Struct

PREFETCH_DISTANCE = 6


class ForwardIndex(Struct):
    """The tokens of each document, by doc id."""

    addresses: I64
    token_counts: I64
    word_infos: I64


class InvertedIndex(Struct):
    """The occurrences of all terms, in term order."""

    records: U8
    record_size: int
    form_bits: int
    position_scale: int
    """A record is its doc id and form index plus this multiple of its position. Zero in a lean index."""
    term_offsets: I64
    """The index of each term's first record, and the number of records."""


@kernel
def compute_norms(
    tokens: I32, ends: I64, counted_terms: I32, last_seen: I32, serial: int, field_norms: I64, distinct_counts: I64
) -> None:
    """Count the tokens and distinct terms of each field and each document.

    `counted_terms` has each word's term id, or zero if it does not count. `ends` has one item, and `field_norms` three,
    per field of each document. `last_seen` has, for each term, the serial number of the last field that contained it.
    """
    field_count, start = len(ends) // len(distinct_counts), 0
    for row in range(len(distinct_counts)):
        first_serial, distinct_in_document = serial, 0
        for field in range(row * field_count, (row + 1) * field_count):
            length = distinct_in_field = 0
            for i in range(start, ends[field]):
                term_id = counted_terms[tokens[i]]
                length += term_id > 0
                distinct_in_field += (term_id > 0) & (last_seen[term_id] < serial)
                distinct_in_document += (term_id > 0) & (last_seen[term_id] < first_serial)
                last_seen[term_id] = serial
            norms = field_norms[3 * field :]
            norms[0], norms[1], norms[2] = length, distinct_in_field, ends[field] - start
            start, serial = ends[field], serial + 1
        distinct_counts[row] = distinct_in_document


@inline_kernel
def _get_tokens(forward: ForwardIndex, doc_id: int) -> U32:
    prefetch_address = forward.addresses[min(doc_id + PREFETCH_DISTANCE, len(forward.addresses) - 1)]
    for line in range(4):
        prefetch(prefetch_address + 64 * line)
    return view_u32(forward.addresses[doc_id], forward.token_counts[doc_id])


@kernel
def _count_words(forward: ForwardIndex, start_doc: int, stop_doc: int, counts: U32) -> None:
    for doc_id in range(start_doc, stop_doc):
        tokens = _get_tokens(forward, doc_id)
        for i in range(len(tokens)):
            counts[tokens[i]] += 1


@kernel
def _write_records(
    forward: ForwardIndex, inverted: InvertedIndex, start_doc: int, stop_doc: int, cursors: U32, scratch: I64
) -> None:
    """The cursor of dropped words stays on a sentinel record, which avoids a branch."""
    word_infos, records, size = forward.word_infos, inverted.records, inverted.record_size
    scale, offsets = inverted.position_scale, scratch[len(scratch) // 2 :]
    for doc_id in range(start_doc, stop_doc):
        tokens = _get_tokens(forward, doc_id)
        for i in range(len(tokens)):  # Separate loops let the cache misses of a document overlap.
            scratch[i] = word_infos[tokens[i]]
            prefetch(get_address(cursors) + 4 * (scratch[i] >> 32))
        for i in range(len(tokens)):
            term_id = scratch[i] >> 32
            offsets[i] = offset = size * cursors[term_id]
            cursors[term_id] += term_id != 0
            prefetch(get_address(records) + offset)
        for i in range(len(tokens)):
            record = i * scale + ((scratch[i] & 0xFFFFFFFF) << DOC_ID_BITS) + doc_id
            write_packed_uint(records, offsets[i], 4, record)
            write_packed_uint(records, offsets[i] + 4, size - 4, shift_right(record, 32))


def invert_documents(
    forward: ForwardIndex, vocabulary: Vocabulary, has_positions: bool, executor: Executor, thread_count: int
) -> InvertedIndex:
    token_ends, max_token_count = forward.token_counts.cumsum(), int(forward.token_counts.max())
    splits = token_ends.searchsorted([token_ends[-1] * i // thread_count for i in range(1, thread_count)]).tolist()
    starts, stops, term_ids = [0, *splits], [*splits, len(token_ends)], forward.word_infos >> 32

    def count_terms(start_doc: int, stop_doc: int) -> U32:
        _count_words(forward, start_doc, stop_doc, word_counts := np.zeros(len(term_ids), np.uint32))
        return np.bincount(term_ids, word_counts, len(vocabulary.starts)).astype(np.uint32)

    counts = np.array(list(executor.map(count_terms, starts, stops)))
    counts[:, 0] = 0
    term_offsets = np.append(0, counts.sum(axis=0, dtype=np.int64).cumsum())
    cursors = counts.cumsum(axis=0, dtype=np.uint32) - counts + term_offsets[:-1].astype(np.uint32)
    cursors[:, 0] = term_offsets[-1] + PADDING // 4 * np.arange(thread_count)
    form_bits = int((vocabulary.form_codes.max() >> 1) - 1).bit_length()
    bit_count = DOC_ID_BITS + form_bits + max_token_count.bit_length() * has_positions
    inverted = InvertedIndex(
        record_size=min(size for size in (4, 5, 6, 8) if 8 * size >= bit_count), form_bits=form_bits
    )
    inverted.position_scale, inverted.term_offsets = has_positions << (DOC_ID_BITS + form_bits), term_offsets
    inverted.records = np.empty(inverted.record_size * int(cursors[-1, 0]) + PADDING, np.uint8)
    scratches = [np.empty(2 * max_token_count, np.int64) for _ in starts]
    list(executor.map(partial(_write_records, forward, inverted), starts, stops, cursors, scratches))
    return inverted


@kernel
def _unpack_records(inverted: InvertedIndex, layout: SegmentLayout, term_ids: I64, terms: TermRange) -> None:
    records, size, form_bits = inverted.records, inverted.record_size, inverted.form_bits
    entries, positions, form_indexes = terms.entries, terms.positions, terms.form_indexes
    widths, block_lookup, entry_count, positions_size, forms_size = layout.position_widths, layout.block_lookup, 0, 0, 0
    for i in range(len(term_ids)):
        entry, form_width = -1, terms.form_width * ((terms.form_codes[i] >> 1) > 1)
        for index in range(inverted.term_offsets[term_ids[i]], inverted.term_offsets[term_ids[i] + 1]):
            record = keep_low_bytes(load_word(records, index * size), size)
            doc_id, payload = record & (MAX_SEGMENT_DOCS - 1), shift_right(record, DOC_ID_BITS)
            is_new = ((entry - (doc_id << COUNT_BITS)) & 0xFFFFFFFF) >= MAX_ENTRY_COUNT
            entry_count += is_new
            entries[entry_count - 1] = entry = select(is_new, doc_id << COUNT_BITS, entry) + 1
            store_word(positions, positions_size, payload >> form_bits)
            store_word(form_indexes, forms_size, payload & ((1 << form_bits) - 1))
            positions_size, forms_size = positions_size + widths[block_lookup[doc_id >> 6]], forms_size + form_width
        terms.entry_offsets[i + 1], terms.position_offsets[i + 1] = entry_count, positions_size
        terms.form_offsets[i + 1] = forms_size


def read_term_range(inverted: InvertedIndex, vocabulary: Vocabulary, layout: SegmentLayout, term_ids: I64) -> TermRange:
    """Convert the occurrences of `term_ids`, which are sorted, to the encoder's input."""
    count = int(inverted.term_offsets[term_ids[-1] + 1] - inverted.term_offsets[term_ids[0]])
    terms = TermRange(text=vocabulary.text, starts=vocabulary.starts[term_ids], ends=vocabulary.ends[term_ids])
    terms.form_codes, terms.form_width = vocabulary.form_codes[term_ids], -(-inverted.form_bits // 8)
    terms.entry_offsets, terms.position_offsets, terms.form_offsets = np.zeros((3, len(term_ids) + 1), np.int64)
    terms.entries = np.empty(count, np.uint32)
    terms.positions = np.empty(count * int(layout.position_widths.max()) + PADDING, np.uint8)
    terms.form_indexes = np.empty(count * terms.form_width + PADDING, np.uint8)
    _unpack_records(inverted, layout, term_ids, terms)
    return terms

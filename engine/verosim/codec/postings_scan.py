"""A sequential scan of a segment's postings in term order, for integrity checks and exports."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from verosim.analysis.analyzer import STOP_WORD_PREFIX
from verosim.arrays import I32, I64, U8
from verosim.codec import postings as codec
from verosim.codec.forms import get_form_bits, load_forms, read_form
from verosim.codec.positions import load_positions
from verosim.codec.segment_arrays import ALL_FIELDS, MAX_BLOCKS, MAX_SEGMENT_DOCS, SegmentArrays, read_packed_uint
from verosim.codec.term_dictionary import MAX_TERM_SIZE, TermsEnum, get_term, next_term
from verosim.jit.compiler import internal_kernel, kernel
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import append_terminated

MAX_BATCH_TERMS = 1 << 15
MAX_BATCH_TEXT_SIZE = 1 << 19


class PostingsBatch(NamedTuple):
    """Consecutive NUL-terminated terms with their concatenated postings, including those of deleted documents."""

    terms: bytes
    ends: I64
    doc_ids: I32
    frequencies: I32
    mismatch_count: int
    """The number of inconsistencies between the lists and their skip tables, field lists, positions or forms."""

    def remove_stop_words(self) -> PostingsBatch:
        """Stop words and item boundaries count in no length and no statistic."""
        terms = self.terms.partition(STOP_WORD_PREFIX.encode())[0]
        ends = self.ends[: terms.count(0)]
        stop = ends[-1] if len(ends) else 0
        return PostingsBatch(terms, ends, self.doc_ids[:stop], self.frequencies[:stop], self.mismatch_count)


@internal_kernel
def _count_invalid_occurrences(terms: TermsEnum, segment: SegmentArrays, doc_ids: I32, frequencies: I32) -> int:
    """Count positions that do not increase, form indexes that are out of range, and sizes that differ."""
    forms, bits, occurrence, size, count = load_forms(terms, segment), get_form_bits(terms.form_code), 0, 0, 0
    for i in range(len(doc_ids)):
        width = segment.position_widths[segment.block_lookup[doc_ids[i] >> 6]]
        if (
            size + frequencies[i] * width > terms.positions_size
            or (occurrence + frequencies[i]) * bits > 8 * terms.forms_size
        ):
            return count + 1
        positions = load_positions(segment, terms.positions_offset + size, frequencies[i] * width)
        for j in range(frequencies[i] if width else 0):
            count += j > 0 and read_packed_uint(positions, width, j) <= read_packed_uint(positions, width, j - 1)
            count += read_form(forms, bits, occurrence + j) >= (terms.form_code >> 1)
        occurrence, size = occurrence + frequencies[i], size + len(positions)
    return count + (size != terms.positions_size)


@internal_kernel
def _count_mismatches(
    reader: codec.PostingsReader, segment: SegmentArrays, encoded: U8, doc_ids: I32, frequencies: I32
) -> int:
    terms, state, total, field_total = reader.terms, reader.term_states, 0, 0
    for i in range(len(doc_ids)):
        total += frequencies[i]
    for field in range(segment.field_count if terms.field_lists_size else 0):
        field_list, doc_freq, _ = codec.load_postings(terms, segment, field)
        field_total += codec.init_term_state(state, segment, field_list, doc_freq, reader.skip_tables)
    count = _count_invalid_occurrences(terms, segment, doc_ids, frequencies) + (
        terms.field_lists_size > 0 and field_total != total
    )
    if codec.is_frequent(len(doc_ids), segment.block_count):
        count += total != codec.init_term_state(state, segment, encoded, len(doc_ids), reader.skip_tables)
        skip_table = codec.get_skip_table(state)
        for block in range(segment.block_count):
            max_frequency = 0
            for i in range(skip_table[block] & codec.START_MASK, skip_table[block + 1] & codec.START_MASK):
                max_frequency = max(max_frequency, frequencies[i])
                count += segment.block_lookup[doc_ids[i] >> 6] != block
                if frequencies[i] >= codec.FREQUENCY_EXCEPTION:
                    count += frequencies[i] != codec.get_exception_frequency(state, doc_ids[i])
            count += min(max_frequency, codec.SATURATED_FREQUENCY) != codec.get_max_frequency(skip_table, block)
    return count


@kernel
def _read_batch(
    reader: codec.PostingsReader, segment: SegmentArrays, text: U8, ends: I64, doc_ids: I32, frequencies: I32
) -> tuple[int, int, int]:
    terms, term_count, size, stop, mismatch_count = reader.terms, 0, 0, 0, 0
    while (
        term_count < len(ends)
        and size < MAX_BATCH_TEXT_SIZE
        and 2 * stop < len(doc_ids)
        and next_term(terms, segment, segment.terms)
    ):
        encoded = codec.load_postings(terms, segment, ALL_FIELDS)[0]
        start, stop = stop, stop + terms.doc_freq
        codec.decode_postings(encoded, stop - start, segment.block_starts, doc_ids[start:], frequencies[start:])
        mismatch_count += _count_mismatches(reader, segment, encoded, doc_ids[start:stop], frequencies[start:stop])
        size, ends[term_count] = append_terminated(text, size, get_term(terms)), stop
        term_count += 1
    return term_count, size, mismatch_count


def scan_postings(segment: SegmentArrays) -> Iterator[PostingsBatch]:
    """Each batch's arrays are overwritten by the next."""
    reader, ends = codec.create_postings_reader(1, MAX_BLOCKS + 1), np.empty(MAX_BATCH_TERMS, np.int64)
    text = np.empty(MAX_BATCH_TEXT_SIZE + MAX_TERM_SIZE + PADDING, np.uint8)
    doc_ids, frequencies = np.empty(
        (2, 2 * min(max(64 * len(segment.block_lookup), 1 << 16), MAX_SEGMENT_DOCS)), np.int32
    )
    while True:
        term_count, size, mismatch_count = _read_batch(reader, segment, text, ends, doc_ids, frequencies)
        if not term_count:
            return
        stop = ends[term_count - 1]
        yield PostingsBatch(
            text[:size].tobytes(), ends[:term_count], doc_ids[:stop], frequencies[:stop], mismatch_count
        )

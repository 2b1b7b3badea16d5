"""A k-way merge of several segments' postings and positions, one term range at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verosim.arrays import I32, I64, U8, U16
from verosim.codec import term_dictionary as dictionary
from verosim.codec.positions import copy_positions, load_positions
from verosim.codec.postings import MAX_ENTRY_COUNT, append_entries, decode_postings, load_postings
from verosim.codec.segment_arrays import ALL_FIELDS, SegmentArrays
from verosim.codec.term_dictionary import TermsEnum, get_term
from verosim.codec.term_encoder import EncodedTerms, SegmentLayout, TermRange, encode_terms
from verosim.indexer.word_merger import (
    FormNumbering,
    MergedWords,
    SourceWords,
    find_only_word,
    number_forms,
    read_occurrence_words,
)
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, get_address
from verosim.jit.strings import append_bytes, compare_strings, get_sort_key
from verosim.jit.structs import Struct

WIDTH_BITS = 3


class MergeState(NamedTuple):
    segments: Sequence[SegmentArrays]
    doc_maps: Sequence[I32]
    """For each source, the new doc id of each doc id, or -1. New ids increase, since the index sort is the same."""
    words: MergedWords
    doc_count: int
    token_count: int
    layout: SegmentLayout


class MergeSource(Struct):
    segment: SegmentArrays
    doc_map: I32
    words: SourceWords
    terms: TermsEnum
    first_block: int
    term_key: int
    is_exhausted: int


class PostingsMerger(Struct):
    sources: list[MergeSource]
    current_sources: I64
    """The sources that are positioned on the current term."""
    block_lookup: U16
    position_widths: U8
    # The current term's postings, one run per source.
    doc_ids: I32
    frequencies: I32
    keys: I64
    """The new doc id above the posting's index."""
    scratch_keys: I64
    position_addresses: I64
    """The address of a posting's positions above their width."""
    first_occurrences: I64
    occurrence_words: I32
    """The word id of each occurrence in the sources, including those in deleted documents. Empty in a lean index."""
    occurrence_count: int
    only_word: int
    """The word id of all occurrences of the current term, or -1 if they differ and `occurrence_words` is needed."""
    run_ends: I64
    numbering: FormNumbering
    merged_words: I32
    output: TermRange


@internal_kernel
def _advance_source(source: MergeSource, last_key: int) -> None:
    has_term = dictionary.next_term(source.terms, source.segment, source.segment.terms)
    source.term_key = get_sort_key(get_term(source.terms), 0)
    source.is_exhausted = not has_term or source.term_key > last_key


@inline_kernel
def _select_current_sources(merger: PostingsMerger) -> int:
    """List the sources that are positioned on the smallest term, and return their count."""
    count = 0
    for i in range(len(merger.current_sources)):
        source, order = merger.sources[i], -1
        if source.is_exhausted:
            continue
        if count:
            smallest = merger.sources[merger.current_sources[0]]
            if source.term_key > smallest.term_key:
                continue
            order = compare_strings(get_term(source.terms), get_term(smallest.terms))
        if order <= 0:
            count *= order == 0
            merger.current_sources[count] = i
            count += 1
    return count


@inline_kernel
def _find_common_word(merger: PostingsMerger, source_count: int) -> int:
    common_word = 0
    for i in range(source_count if len(merger.occurrence_words) else 0):
        source = merger.sources[merger.current_sources[i]]
        word = find_only_word(source.words, source.terms)
        common_word = word if i == 0 or word == common_word else -1
    return common_word


@internal_kernel
def _read_run(merger: PostingsMerger, source: MergeSource, count: int) -> int:
    """Append the source's live postings to the first `count`, and return the new count."""
    segment, terms, doc_map = source.segment, source.terms, source.doc_map
    doc_ids, frequencies, keys, addresses = merger.doc_ids, merger.frequencies, merger.keys, merger.position_addresses
    decoded, offset, occurrence = frequencies[count:], terms.positions_offset, merger.occurrence_count
    encoded = load_postings(terms, segment, ALL_FIELDS)[0]
    decode_postings(encoded, terms.doc_freq, segment.block_starts, doc_ids, decoded)
    widths, block_lookup, first_occurrences = segment.position_widths, segment.block_lookup, merger.first_occurrences
    for i in range(terms.doc_freq):
        new_doc_id, frequency, width = doc_map[doc_ids[i]], decoded[i], widths[block_lookup[doc_ids[i] >> 6]]
        keys[count], frequencies[count], first_occurrences[count] = (new_doc_id << 32) | count, frequency, occurrence
        addresses[count] = (get_address(load_positions(segment, offset, frequency * width)) << WIDTH_BITS) | width
        count += new_doc_id >= 0
        offset, occurrence = offset + frequency * width, occurrence + frequency
    if merger.only_word < 0:
        words = merger.occurrence_words[merger.occurrence_count : occurrence]
        read_occurrence_words(source.words, terms, segment, words)
        merger.occurrence_count = occurrence
    return count


@internal_kernel
def _merge_runs(keys: I64, scratch: I64, run_ends: I64) -> I64:
    """Merge the sorted runs of `keys` pairwise, and return the array that has the result."""
    run_count = len(run_ends)
    while run_count > 1:
        start = 0
        for run in range(0, run_count, 2):
            middle, stop = run_ends[run], run_ends[min(run + 1, run_count - 1)]
            left, right = start, middle
            while left < middle and right < stop:
                scratch[left + right - middle] = min(keys[left], keys[right])
                takes_right = keys[right] < keys[left]
                left, right = left + (not takes_right), right + takes_right
            for i in range(left, middle):
                scratch[i + stop - middle] = keys[i]
            for i in range(right, stop):
                scratch[i] = keys[i]
            start = run_ends[run // 2] = stop
        keys, scratch, run_count = scratch, keys, (run_count + 1) // 2
    return keys


@internal_kernel
def _write_term(merger: PostingsMerger, term_index: int, keys: I64) -> None:
    """Append the current term's entries, positions and form indexes in new doc id order."""
    output, frequencies, addresses = merger.output, merger.frequencies, merger.position_addresses
    entries, positions, has_several_words = output.entries, output.positions, merger.only_word < 0
    source_words, words = merger.occurrence_words, merger.merged_words[output.form_offsets[term_index] // 4 :]
    widths, block_lookup, word_count = merger.position_widths, merger.block_lookup, 0
    entry_count, size = output.entry_offsets[term_index], output.position_offsets[term_index]
    for i in range(len(keys)):
        doc_id, posting = keys[i] >> 32, keys[i] & 0xFFFFFFFF
        frequency, width, address = frequencies[posting], widths[block_lookup[doc_id >> 6]], addresses[posting]
        entry_count = append_entries(entries, entry_count, doc_id, frequency)
        copy_positions(positions, size, width, address >> WIDTH_BITS, address & ((1 << WIDTH_BITS) - 1), frequency)
        size += frequency * width
        for j in range(frequency if has_several_words else 0):
            words[word_count] = source_words[merger.first_occurrences[posting] + j]
            word_count += 1
    if merger.only_word > 0:
        words[0], word_count = merger.only_word, 1
    code = dictionary.IDENTICAL_FORM_CODE
    if word_count:
        code = number_forms(merger.numbering, term_index, words[:word_count])
    output.form_codes[term_index] = code
    output.entry_offsets[term_index + 1], output.position_offsets[term_index + 1] = entry_count, size
    output.form_offsets[term_index + 1] = output.form_offsets[term_index] + 4 * word_count * ((code >> 1) > 1)


@kernel
def _merge_terms(merger: PostingsMerger, first_key: int, last_key: int) -> int:
    """Return the number of terms that have a live posting."""
    for i in range(len(merger.current_sources)):
        source = merger.sources[i]
        dictionary.seek_block(source.terms, source.first_block)
        _advance_source(source, last_key)
        while not source.is_exhausted and source.term_key < first_key:
            _advance_source(source, last_key)
    output, current, term_count, text_size = merger.output, merger.current_sources, 0, 0
    source_count = _select_current_sources(merger)
    while source_count:
        count = merger.occurrence_count = 0
        merger.only_word = _find_common_word(merger, source_count)
        for i in range(source_count):
            count = merger.run_ends[i] = _read_run(merger, merger.sources[current[i]], count)
        if count:
            keys = _merge_runs(merger.keys, merger.scratch_keys, merger.run_ends[:source_count])
            _write_term(merger, term_count, keys[:count])
            term, output.starts[term_count] = get_term(merger.sources[current[0]].terms), text_size
            output.ends[term_count] = text_size = append_bytes(output.text, text_size, term)
            term_count += 1
        for i in range(source_count):
            _advance_source(merger.sources[current[i]], last_key)
        source_count = _select_current_sources(merger)
    return term_count


def merge_term_range(state: MergeState, key_range: tuple[int, int]) -> tuple[EncodedTerms | None, I64]:
    """Return the range's live terms, if any, and their forms as rows of word id, term index and form index."""
    sources, sizes = [], np.zeros(4, np.int64)
    for segment, doc_map, words in zip(state.segments, state.doc_maps, state.words.sources, strict=True):
        first_block, source_sizes = dictionary.measure_key_range(segment, *key_range)
        terms = dictionary.create_terms_enum()
        sources.append(MergeSource(segment=segment, doc_map=doc_map, words=words, terms=terms, first_block=first_block))
        sizes += source_sizes
    merger = _create_merger(sources, state, sizes)
    count, output = _merge_terms(merger, *key_range), merger.output
    output.starts, output.ends = output.starts[:count], output.ends[:count]
    output.form_codes, output.form_offsets = output.form_codes[:count], output.form_offsets[: count + 1]
    output.entry_offsets = output.entry_offsets[: count + 1]
    output.position_offsets = output.position_offsets[: count + 1]
    used_forms = merger.numbering.used_forms[: 3 * merger.numbering.used_form_count].reshape(-1, 3).copy()
    # The container keeps the positions until it commits, and a view would keep the whole worst-case buffer.
    output.positions = output.positions[: output.position_offsets[-1] + PADDING].copy()
    return encode_terms(state.layout, output) if count else None, used_forms


def _create_merger(sources: list[MergeSource], state: MergeState, sizes: I64) -> PostingsMerger:
    """Allocate for the worst case of the source sizes. Most of the memory is never touched."""
    term_count, text_size, postings_size, positions_size = sizes.tolist()
    max_doc_freq, word_count = min(state.doc_count, postings_size // 2) + 1, len(state.words.starts) + 1
    max_source_doc_freq, widths = min(max(map(len, state.doc_maps)), postings_size // 2), state.layout.position_widths
    merger = PostingsMerger(sources=sources, block_lookup=state.layout.block_lookup, position_widths=widths)
    merger.current_sources, merger.run_ends = np.empty((2, len(sources)), np.int64)
    merger.doc_ids = np.empty(max_source_doc_freq, np.int32)
    merger.frequencies = np.empty(max_doc_freq + max_source_doc_freq, np.int32)
    merger.keys, merger.scratch_keys = np.empty((2, max_doc_freq), np.int64)
    merger.position_addresses, merger.first_occurrences = np.empty((2, max_doc_freq), np.int64)
    max_occurrence_count = positions_size + PADDING * bool(positions_size)
    merger.occurrence_words, merger.merged_words = np.empty((2, max_occurrence_count), np.int32)
    max_form_count = min(sum(len(source.words.word_ids) for source in sources), positions_size) + 1
    numbering = merger.numbering = FormNumbering(used_forms=np.empty(3 * max_form_count, np.int64))
    numbering.form_indexes, numbering.word_ids = np.zeros(word_count, np.int32), np.empty(word_count, np.int32)
    max_text_size = dictionary.TERMS_PER_BLOCK * text_size  # A term is no longer than its block.
    output = merger.output = TermRange(text=np.empty(max_text_size + PADDING, np.uint8), form_width=4)
    output.starts, output.ends, output.form_codes = np.empty((3, term_count), np.int64)
    output.entry_offsets, output.position_offsets, output.form_offsets = np.zeros((3, term_count + 1), np.int64)
    output.entries = np.empty(postings_size // 2 + state.token_count // MAX_ENTRY_COUNT, np.uint32)
    output.positions = np.empty(int(widths.max()) * positions_size + PADDING, np.uint8)
    output.form_indexes = merger.merged_words.view(np.uint8)
    return merger

"""Sorted dictionaries, front-coded in blocks of up to 16 entries: one of terms, and one of unstemmed words.

An entry is varints, except for the suffix: the size of the prefix shared with the previous entry, the suffix size, the
suffix, and `VALUE_COUNT` values. For each block, one array has the first eight bytes of its first entry, and another
its offsets in the dictionary's own stream and in the postings, positions and forms streams. An entry's *address* is
16 times its block plus its index in the block.

The words of a term are its *forms*. The word dictionary lists each form that differs from its term, with the term's
address as `DOC_FREQ` and the form's index as `FORM_CODE`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verosim.arrays import I64, U8, U32
from verosim.codec.segment_arrays import DictionaryArrays, SegmentArrays
from verosim.codec.streams import load_item
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, load_word, select
from verosim.jit.strings import append_bytes, compare_strings, get_sort_key, measure_common_prefix
from verosim.jit.structs import Struct
from verosim.jit.varints import read_varint, write_varint

TERMS_PER_BLOCK = 16
MAX_ENTRY_OVERHEAD = 40
MAX_TERM_SIZE = 1 << 16
MIN_KEY, MAX_KEY = -(1 << 63), (1 << 63) - 1

DOC_FREQ, POSTINGS_SIZE, FIELD_LISTS_SIZE, POSITIONS_SIZE, FORMS_SIZE, FORM_CODE, VALUE_COUNT = range(7)
"""A form code is twice the number of a term's forms, plus one if the first of them is the term itself."""
IDENTICAL_FORM_CODE = 3
OFFSET_COUNT = 4


class DictionaryEntries(Struct):
    """The entries to write, in order."""

    text: U8
    starts: I64
    ends: I64
    values: I64


class EncodedDictionary(NamedTuple):
    block_keys: I64
    block_offsets: U32
    """A row for each block, and one with the total sizes."""
    data: U8


@kernel
def _write_entries(entries: DictionaryEntries, keys: I64, block_offsets: U32, out: U8) -> int:
    size = postings_offset = positions_offset = forms_offset = 0
    previous = entries.text[:0]
    for i in range(len(entries.starts) + 1):
        if i % TERMS_PER_BLOCK == 0 or i == len(entries.starts):
            offsets = block_offsets[OFFSET_COUNT * ((i + TERMS_PER_BLOCK - 1) // TERMS_PER_BLOCK) :]
            offsets[0], offsets[1], offsets[2], offsets[3] = size, postings_offset, positions_offset, forms_offset
            previous = entries.text[:0]
        if i == len(entries.starts):
            break
        term, values = entries.text[entries.starts[i] : entries.ends[i]], entries.values[VALUE_COUNT * i :]
        if i % TERMS_PER_BLOCK == 0:
            keys[i // TERMS_PER_BLOCK] = get_sort_key(term, 0)
        prefix_size, previous = measure_common_prefix(previous, term), term
        size = write_varint(out, write_varint(out, size, prefix_size), len(term) - prefix_size)
        size = append_bytes(out, size, term[prefix_size:])
        for value_index in range(VALUE_COUNT):
            size = write_varint(out, size, values[value_index])
        postings_offset += values[POSTINGS_SIZE] + values[FIELD_LISTS_SIZE]
        positions_offset += values[POSITIONS_SIZE]
        forms_offset += values[FORMS_SIZE]
    return size


def encode_dictionary(entries: DictionaryEntries) -> EncodedDictionary:
    keys = np.empty(-(-len(entries.starts) // TERMS_PER_BLOCK), np.int64)
    offsets = np.empty((len(keys) + 1, OFFSET_COUNT), np.uint32)
    text_size = int((entries.ends - entries.starts).sum())
    data = np.empty(text_size + MAX_ENTRY_OVERHEAD * len(entries.starts) + PADDING, np.uint8)
    return EncodedDictionary(keys, offsets, data[: _write_entries(entries, keys, offsets.reshape(-1), data)].copy())


def concatenate_block_indexes(keys: Sequence[I64], offsets: Sequence[U32]) -> tuple[I64, U32]:
    """Join the block keys and offsets of consecutive dictionaries, whose streams are concatenated."""
    if len(keys) == 1:
        return keys[0], offsets[0]
    sizes = np.concatenate([np.zeros((1, OFFSET_COUNT), np.uint32), *(np.diff(rows, axis=0) for rows in offsets)])
    return np.concatenate([np.empty(0, np.int64), *keys]), sizes.cumsum(axis=0, dtype=np.uint32)


def split_key_ranges(segments: Sequence[SegmentArrays], size: int) -> list[tuple[int, int]]:
    """Partition the terms into inclusive ranges of keys that each cover about `size` bytes of the segments."""
    keys = np.concatenate([segment.terms.block_keys for segment in segments])
    offsets = (
        segment.terms.block_offsets.reshape(-1, OFFSET_COUNT).sum(axis=1, dtype=np.int64) for segment in segments
    )
    order, sizes = keys.argsort(kind="stable"), np.concatenate(list(map(np.diff, offsets)))
    splits = np.unique(keys[order][np.flatnonzero(np.diff(sizes[order].cumsum() // size)) + 1]).tolist()
    return list(zip([MIN_KEY, *splits], [*(key - 1 for key in splits), MAX_KEY], strict=True))


def measure_key_range(segment: SegmentArrays, first_key: int, last_key: int) -> tuple[int, I64]:
    """Return the range's first block, and upper bounds of its terms and bytes of entries, postings and positions."""
    keys, offsets = segment.terms.block_keys, segment.terms.block_offsets.reshape(-1, OFFSET_COUNT)
    first, stop = max(int(keys.searchsorted(first_key)) - 1, 0), int(keys.searchsorted(last_key, "right"))
    return first, np.array([TERMS_PER_BLOCK * (stop - first), *(offsets[stop] - offsets[first])[:3]], np.int64)


class TermsEnum(Struct):
    """An iterator over a dictionary of a segment."""

    term_buffer: U8
    term_size: int
    shared_prefix_size: int
    is_exhausted: int
    entry_address: int
    next_block: int
    block_data: U8
    next_entry: int
    doc_freq: int
    form_code: int
    postings_offset: int
    postings_size: int
    field_lists_size: int
    positions_offset: int
    positions_size: int
    forms_offset: int
    forms_size: int


def create_terms_enum() -> TermsEnum:
    return TermsEnum(term_buffer=np.empty(MAX_TERM_SIZE + PADDING, np.uint8))


@inline_kernel
def get_term(terms: TermsEnum) -> U8:
    return terms.term_buffer[: terms.term_size]


@inline_kernel
def seek_block(terms: TermsEnum, block: int) -> None:
    """Position the iterator before the first entry of a block."""
    terms.next_block, terms.next_entry, terms.is_exhausted = block, len(terms.block_data), False


@internal_kernel
def next_term(terms: TermsEnum, segment: SegmentArrays, dictionary: DictionaryArrays) -> bool:
    """Advance to the next entry, and return whether there is one."""
    if terms.next_entry == len(terms.block_data):
        if terms.next_block >= len(dictionary.block_keys):
            terms.is_exhausted = True
            return False
        offsets = dictionary.block_offsets[OFFSET_COUNT * terms.next_block :]
        terms.block_data = load_item(segment.streams, dictionary.stream, offsets[0], offsets[OFFSET_COUNT] - offsets[0])
        terms.postings_offset, terms.positions_offset, terms.forms_offset = offsets[1], offsets[2], offsets[3]
        terms.entry_address = TERMS_PER_BLOCK * terms.next_block
        terms.next_block += 1
        terms.next_entry = 0
    else:
        terms.entry_address += 1
        terms.postings_offset += terms.postings_size + terms.field_lists_size
        terms.positions_offset += terms.positions_size
        terms.forms_offset += terms.forms_size
    data = terms.block_data
    terms.shared_prefix_size, offset = read_varint(data, terms.next_entry)
    suffix_size, offset = read_varint(data, offset)
    terms.term_size = append_bytes(terms.term_buffer, terms.shared_prefix_size, data[offset : offset + suffix_size])
    offset += suffix_size
    values = load_word(data, offset)
    if (values & 0x808080808080) == 0:  # Each value of a rare term takes one byte.
        terms.doc_freq, terms.postings_size = values & 255, (values >> 8) & 255
        terms.field_lists_size, terms.positions_size = (values >> 16) & 255, (values >> 24) & 255
        terms.forms_size, terms.form_code = (values >> 32) & 255, (values >> 40) & 255
        terms.next_entry = offset + VALUE_COUNT
        return True
    terms.doc_freq, offset = read_varint(data, offset)
    terms.postings_size, offset = read_varint(data, offset)
    terms.field_lists_size, offset = read_varint(data, offset)
    terms.positions_size, offset = read_varint(data, offset)
    terms.forms_size, offset = read_varint(data, offset)
    terms.form_code, terms.next_entry = read_varint(data, offset)
    return True


@internal_kernel
def seek_ceil(terms: TermsEnum, segment: SegmentArrays, dictionary: DictionaryArrays, term: U8) -> bool:
    """Position the iterator on the first entry that is not less than `term`, and return whether it equals `term`."""
    keys, key = dictionary.block_keys, get_sort_key(term, 0)
    block, count = 0, len(keys)
    while count > 1:
        middle = block + count // 2
        is_before = keys[middle] < key
        if keys[middle] == key:
            seek_block(terms, middle)
            next_term(terms, segment, dictionary)
            is_before = compare_strings(get_term(terms), term) < 0
        block = select(is_before, middle, block)
        count -= count // 2
    seek_block(terms, block)
    while next_term(terms, segment, dictionary):
        if get_sort_key(get_term(terms), 0) >= key:
            difference = compare_strings(get_term(terms), term)
            if difference >= 0:
                return difference == 0
    return False


@internal_kernel
def seek_forward(terms: TermsEnum, segment: SegmentArrays, dictionary: DictionaryArrays, term: U8) -> None:
    """`seek_ceil` for a `term` after the current entry, which scans instead of searching if it is near."""
    keys, next_but_one = dictionary.block_keys, terms.next_block + 1
    if next_but_one < len(keys) and keys[next_but_one] <= get_sort_key(term, 0):
        seek_ceil(terms, segment, dictionary, term)
        return
    while next_term(terms, segment, dictionary) and compare_strings(get_term(terms), term) < 0:
        pass


@inline_kernel
def seek_address(terms: TermsEnum, segment: SegmentArrays, address: int, is_positioned: bool) -> None:
    """Position the iterator on a term. If `is_positioned`, it is on an earlier term of the same dictionary."""
    if not is_positioned or address // TERMS_PER_BLOCK != terms.entry_address // TERMS_PER_BLOCK:
        seek_block(terms, address // TERMS_PER_BLOCK)
        next_term(terms, segment, segment.terms)
    while terms.entry_address < address:
        next_term(terms, segment, segment.terms)

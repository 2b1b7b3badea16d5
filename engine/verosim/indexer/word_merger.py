"""Merges the word dictionaries of several segments, and renumbers the forms of each merged term.

The words of all sources get ids in sorted order from 1. Word id 0 stands for the term itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verosim.arrays import I32, I64, U8
from verosim.codec import term_dictionary as dictionary
from verosim.codec.forms import get_form_bits, load_forms, read_form
from verosim.codec.postings import find_lower_bound
from verosim.codec.segment import SegmentCore, WordEntries
from verosim.codec.segment_arrays import SegmentArrays
from verosim.codec.term_dictionary import TermsEnum
from verosim.indexer.vocabulary import rank_strings
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import PADDING_BYTES, append_terminated, find_string_offsets
from verosim.jit.structs import Struct


class SourceWords(Struct):
    form_keys: I64
    """Sorted, each a term's address above a form index."""
    word_ids: I32


class MergedWords(NamedTuple):
    sources: list[SourceWords]
    text: U8
    starts: I64
    ends: I64

    def create_entries(self, used_forms: Sequence[I64]) -> WordEntries:
        """`used_forms` are rows of word id, term index and form index."""
        forms = np.concatenate([np.empty((0, 3), np.int64), *used_forms])
        word_ids, term_indexes, form_indexes = forms[forms[:, 0].argsort(kind="stable")].T
        return WordEntries(self.text, self.starts[word_ids - 1], self.ends[word_ids - 1], term_indexes, form_indexes)


class FormNumbering(Struct):
    form_indexes: I32
    """By word id, one more than its form index in the current term. All zero between terms."""
    word_ids: I32
    used_forms: I64
    used_form_count: int


@kernel
def _read_words(words: TermsEnum, segment: SegmentArrays, text: U8, form_keys: I64) -> tuple[int, int]:
    count = size = 0
    while (
        size + dictionary.MAX_TERM_SIZE + PADDING < len(text)
        and count < len(form_keys)
        and dictionary.next_term(words, segment, segment.words)
    ):
        size = append_terminated(text, size, dictionary.get_term(words))
        form_keys[count] = (words.doc_freq << 32) | words.form_code
        count += 1
    return count, size


def merge_word_dictionaries(cores: Sequence[SegmentCore]) -> MergedWords:
    chunks, keys_by_source = [], []
    text, keys = np.empty(8 * dictionary.MAX_TERM_SIZE, np.uint8), np.empty(1 << 16, np.int64)
    for core in cores:
        words, source_keys = dictionary.create_terms_enum(), [keys[:0]]
        while (sizes := _read_words(words, core.arrays, text, keys))[0]:
            source_keys.append(keys[: sizes[0]].copy())
            chunks.append(text[: sizes[1]].tobytes())
        keys_by_source.append(np.concatenate(source_keys))
    packed = b"".join([*chunks, PADDING_BYTES])
    offsets, sources, start = find_string_offsets(packed), [], 0
    ranks, examples = rank_strings(packed, offsets)
    for form_keys in keys_by_source:
        order = form_keys.argsort()
        sources.append(SourceWords(form_keys=form_keys[order], word_ids=ranks[start + order] + np.int32(1)))
        start += len(order)
    return MergedWords(sources, np.frombuffer(packed, np.uint8), offsets[examples], offsets[examples + 1] - 1)


@inline_kernel
def _find_first_form(form_keys: I64, address: int) -> int:
    return find_lower_bound(form_keys, address << 32)


@inline_kernel
def find_only_word(words: SourceWords, terms: TermsEnum) -> int:
    """Return the word id of the current term's only form, or -1 if it has several."""
    if terms.form_code == dictionary.IDENTICAL_FORM_CODE:
        return 0
    return -1 if (terms.form_code >> 1) > 1 else words.word_ids[_find_first_form(words.form_keys, terms.entry_address)]


@internal_kernel
def read_occurrence_words(words: SourceWords, terms: TermsEnum, segment: SegmentArrays, out: I32) -> None:
    """Write the word id of each of the current term's occurrences."""
    is_word, first = terms.form_code & 1, _find_first_form(words.form_keys, terms.entry_address)
    forms, bits, word_ids = load_forms(terms, segment), get_form_bits(terms.form_code), words.word_ids
    for i in range(len(out)):
        form = read_form(forms, bits, i) - is_word
        out[i] = word_ids[first + form] if form >= 0 else 0


@internal_kernel
def number_forms(numbering: FormNumbering, term_index: int, occurrences: I32) -> int:
    """Replace the word ids of a merged term's occurrences by form indexes, and return its form code."""
    indexes, word_ids, count = numbering.form_indexes, numbering.word_ids, 0
    for i in range(len(occurrences)):
        word_id = occurrences[i]
        if not indexes[word_id]:
            indexes[word_id], target, count = 1, count, count + 1
            while target and word_ids[target - 1] > word_id:  # Insertion sort.
                word_ids[target], target = word_ids[target - 1], target - 1
            word_ids[target] = word_id
    for form in range(count):
        indexes[word_ids[form]] = form + 1
        row = numbering.used_forms[3 * numbering.used_form_count :]
        row[0], row[1], row[2] = word_ids[form], term_index, form
        numbering.used_form_count += word_ids[form] > 0
    for i in range(len(occurrences) if count > 1 else 0):
        occurrences[i] = indexes[occurrences[i]] - 1
    for form in range(count):
        indexes[word_ids[form]] = 0
    return int(2 * count + (word_ids[0] == 0))

"""Sorts the words of a buffered segment into its terms, and numbers the forms of each term."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import NamedTuple

import numpy as np

from verosim.arrays import I32, I64, U8, BoolArray, Bytes
from verosim.codec.segment import WordEntries
from verosim.indexer.term_hash import ITEM_BOUNDARY_WORD, TermHash
from verosim.jit.compiler import kernel
from verosim.jit.strings import (
    PADDING_BYTES,
    append_terminated,
    compare_strings,
    find_string_offsets,
    read_string,
    sort_strings,
)


class Vocabulary(NamedTuple):
    """The distinct terms in order. The empty term has id 0, and stop words come last."""

    text: U8
    starts: I64
    ends: I64
    form_codes: I64
    word_infos: I64
    counted_terms: I32
    """For each word id, its term id, or zero if it does not count in a document's length."""
    words: WordEntries
    boundary_term_id: int


@kernel
def _copy_differing_words(words: Bytes, terms: Bytes, term_offsets: I64, differs: BoolArray, out: U8) -> int:
    offset = size = 0
    for i in range(len(differs)):
        word = read_string(words, offset)
        offset += len(word) + 1
        term = terms[term_offsets[i] : term_offsets[i + 1] - 1]
        differs[i] = len(term) > 0 and (len(word) != len(term) or compare_strings(word, term) != 0)
        if differs[i]:
            size = append_terminated(out, size, word)
    return size


def rank_strings(packed: bytes, offsets: I64) -> tuple[I32, I64]:
    """Return the dense rank of each packed string, and the index of one string for each rank."""
    order, is_duplicate = sort_strings(packed, offsets)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = (is_duplicate == 0).cumsum(dtype=np.int32) - 1
    return ranks, order[is_duplicate == 0]


def _rank_differing_words(words: bytes, terms: bytes, term_offsets: I64) -> tuple[BoolArray, bytes, I64, I32]:
    """Flag the words that differ from their terms, and return those packed, with their offsets and ranks."""
    differs, out = np.empty(len(term_offsets) - 1, np.bool_), np.empty(len(words), np.uint8)
    packed = out[: _copy_differing_words(words, terms, term_offsets, differs, out)].tobytes() + PADDING_BYTES
    offsets = find_string_offsets(packed)
    return differs, packed, offsets, rank_strings(packed, offsets)[0]


def build_vocabulary(term_hashes: Sequence[TermHash], executor: Executor) -> Vocabulary:
    """With n term hashes, word id i of hash h is the token n · i + h."""
    word_counts = [term_hash.word_count for term_hash in term_hashes]
    by_hash = zip(*(term_hash.finish() for term_hash in term_hashes), strict=True)
    words, terms = (b"".join([*chain.from_iterable(chunks), PADDING_BYTES]) for chunks in by_hash)
    term_offsets = find_string_offsets(terms)
    ranked_words = executor.submit(_rank_differing_words, words, terms, term_offsets)
    term_ids, examples = rank_strings(terms, term_offsets)
    differs, words, word_offsets, word_ranks = ranked_words.result()
    # A term's forms are itself, if it is a word, and then the differing words in order.
    form_counts, infos = np.zeros(len(examples), np.int64), term_ids.astype(np.int64) << 32
    form_counts[term_ids[~differs]] = 1
    keys, first_words, key_indexes = np.unique(infos[differs] | word_ranks, return_index=True, return_inverse=True)
    key_terms = keys >> 32
    form_indexes = np.arange(len(keys)) - key_terms.searchsorted(key_terms) + form_counts[key_terms]
    form_codes = 3 * form_counts + 2 * np.bincount(key_terms, minlength=len(examples))
    infos[differs] |= form_indexes[key_indexes]
    by_word = (keys & 0xFFFFFFFF).argsort(kind="stable")
    word_starts, word_ends = word_offsets[first_words[by_word]], word_offsets[first_words[by_word] + 1] - 1
    entries = WordEntries(
        np.frombuffer(words, np.uint8), word_starts, word_ends, key_terms[by_word], form_indexes[by_word]
    )
    boundary_term_id = int(term_ids[ITEM_BOUNDARY_WORD])
    counted_terms = np.where(term_ids < boundary_term_id, term_ids, np.int32(0))
    if len(term_hashes) > 1:
        tokens = np.concatenate([len(word_counts) * np.arange(count) + i for i, count in enumerate(word_counts)])
        word_indexes = np.zeros(tokens.max() + 1, np.int64)
        word_indexes[tokens] = np.arange(len(tokens))
        infos, counted_terms = infos[word_indexes], counted_terms[word_indexes]
    starts, ends = term_offsets[examples], term_offsets[examples + 1] - 1
    return Vocabulary(
        np.frombuffer(terms, np.uint8), starts, ends, form_codes, infos, counted_terms, entries, boundary_term_id
    )

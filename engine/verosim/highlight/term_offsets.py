"""Finds the offsets of query terms in texts, without stemming every token."""

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from verosim.analysis.analyzer import STOP_WORD_PREFIX, Analyzer
from verosim.analysis.tokenizer import TokenizerState, copy_word, encode_texts, tokenize
from verosim.arrays import I64, Bytes
from verosim.jit.compiler import kernel
from verosim.jit.intrinsics import load_word
from verosim.jit.strings import CASE_BITS, keep_low_bytes, unpack_strings

HIGH_BITS = -0x7F7F7F7F7F7F7F80
MAX_PREFIX_COUNT = 64
WORD_PREFIX = "\0"
"""Marks a normalized word, which matches only itself and not the other forms of its term."""
type TermOffsets = tuple[int, int, str]
"""A token's start and end byte offsets, and its term."""


@kernel
def _select_tokens(state: TokenizerState, text: Bytes, prefixes: Bytes, sizes: Bytes, out: I64) -> tuple[int, int]:
    """Copy the tokens that have one of the 8-byte `prefixes` in either case, or might have one after normalization.

    Write each one's text index, start and end to `out`. Return their number and their packed size.
    """
    count = packed_size = text_index = 0
    for token_index in range(state.token_count):
        start, end = state.starts[token_index], state.ends[token_index]
        head = keep_low_bytes(load_word(text, start), end - start)
        is_candidate = (head & HIGH_BITS) != 0
        for i in range(len(sizes)):
            is_candidate |= keep_low_bytes((head ^ load_word(prefixes, 8 * i)) & ~CASE_BITS, sizes[i]) == 0
        if is_candidate:
            while state.text_ends[text_index] <= token_index:
                text_index += 1
            out[3 * count], out[3 * count + 1], out[3 * count + 2] = text_index, start, end
            count, packed_size = count + 1, copy_word(text, start, end, state.packed_words, packed_size)
    return count, packed_size


def _get_token_prefix(analyzer: Analyzer, term: str) -> str:
    return term[1:] if term.startswith((WORD_PREFIX, STOP_WORD_PREFIX)) else analyzer.get_invariant_prefix(term)


def find_term_offsets(analyzer: Analyzer, texts: Sequence[str], terms: Collection[str]) -> list[list[TermOffsets]]:
    """Return the occurrences of `terms` in each text."""
    prefixes = {_get_token_prefix(analyzer, term).encode("utf-8", "replace")[:8] for term in terms}
    if len(prefixes) > MAX_PREFIX_COUNT or analyzer.name == "turkish":
        prefixes = {b""}
    encoded_texts = encode_texts(analyzer, texts)
    text, state, _ = tokenize(analyzer, encoded_texts)
    out, padded_prefixes = np.empty(3 * state.token_count, np.int64), b"".join([prefix.ljust(8) for prefix in prefixes])
    count, packed_size = _select_tokens(state, text, padded_prefixes, bytes(map(len, prefixes)), out)
    bases, values = [0, *accumulate([len(data) + 1 for data in encoded_texts])], iter(out[: 3 * count].tolist())
    tokens = unpack_strings(state.packed_words.data[:packed_size])
    distinct = list(set(tokens))
    words, token_terms = analyzer.filter_words("\0".join([*distinct, ""]), keep_stop_words=True)
    matches_by_token = {
        token: [key for key in (term, WORD_PREFIX + word) if key in terms]
        for token, word, term in zip(distinct, words.split("\0"), token_terms, strict=False)
    }
    results: list[list[TermOffsets]] = [[] for _ in texts]
    for token, text_index, start, end in zip(tokens, values, values, values, strict=True):
        for term in matches_by_token[token]:
            results[text_index].append((start - bases[text_index], end - bases[text_index], term))
    return results

"""Expands prefixes, fuzzy words and sets of terms, and counts their occurrences."""

import threading

import numpy as np

from verosim.arrays import EMPTY_I64, I32, I64, U8
from verosim.codec.postings import PositionsCursor
from verosim.codec.segment_arrays import MAX_SEGMENT_DOCS
from verosim.codec.term_dictionary import create_terms_enum
from verosim.jit.bitsets import UNROLL
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import pack_strings, unpack_strings
from verosim.query.nodes import Feature, Fuzzy, Prefix, Synonyms, Term
from verosim.reader.index_reader import IndexReader
from verosim.search.matching import expansions
from verosim.search.matching.automaton import MAX_EDITS, create_automaton
from verosim.search.matching.expansions import Accumulator, FormSelection
from verosim.search.matching.term_iterator import TermIterator
from verosim.search.maxscore.runner import get_thread_runner

MAX_RETAINED_EXPANSION_BYTES = 16 << 20
RETAINED_PATTERN_LENGTH, RETAINED_KEY_COUNT, INITIAL_TEXT_SIZE = 128, 1 << 15, 1 << 16
EMPTY_U8: U8 = np.empty(0, np.uint8)


class _ThreadBuffers(threading.local):
    def __init__(self) -> None:
        self.iterator = TermIterator(automaton=create_automaton(RETAINED_PATTERN_LENGTH), entries=create_terms_enum())
        self.keys = np.empty(RETAINED_KEY_COUNT, np.int64)
        is_selected = np.empty(expansions.ALL_FORMS + 1, np.uint8)
        self.selection = FormSelection(is_selected=is_selected, cursor=PositionsCursor())
        self.accumulator: Accumulator | None = None


_buffers = _ThreadBuffers()


def get_thread_selection() -> FormSelection:
    return _buffers.selection


def _run_iterator(
    reader: IndexReader, node: Prefix | Fuzzy, keys: I64, text: U8, lists_terms: bool = False
) -> tuple[int, int]:
    iterator, is_prefix = _buffers.iterator, isinstance(node, Prefix)
    if len(node.text) > RETAINED_PATTERN_LENGTH:
        iterator = TermIterator(automaton=create_automaton(len(node.text)), entries=iterator.entries)
    iterator.lists_terms, max_edits = lists_terms, min(node.edits, MAX_EDITS) if isinstance(node, Fuzzy) else 0
    pattern = pack_strings([node.text])
    return expansions.expand_pattern(iterator, reader.arrays, pattern, max_edits, is_prefix, keys, text)


def list_matches(reader: IndexReader, node: Prefix | Fuzzy, lists_terms: bool = False) -> list[str]:
    """Return the sorted words that match `node`, or the ordinary terms. Some may occur only in deleted documents."""
    text = np.empty(INITIAL_TEXT_SIZE, np.uint8)
    while (size := _run_iterator(reader, node, EMPTY_I64, text, lists_terms)[1]) + PADDING > len(text):
        text = np.empty(size + PADDING, np.uint8)
    return sorted(set(unpack_strings(text.data[:size])))


def _expand_wildcard(reader: IndexReader, node: Prefix | Fuzzy) -> I64:
    keys = _buffers.keys
    while (count := _run_iterator(reader, node, keys, EMPTY_U8)[0]) > len(keys):
        keys = np.empty(count, np.int64)
    stem = node.stem if isinstance(node, Prefix) else ""
    keys = np.append(keys[:count], _lookup_terms(reader, [stem])) if stem else keys[:count].copy()
    keys.sort()
    return keys


def _lookup_terms(reader: IndexReader, terms: list[str]) -> I64:
    keys, entries = np.empty(len(terms) * len(reader.segments), np.int64), _buffers.iterator.entries
    return keys[: expansions.lookup_terms(entries, reader.arrays, pack_strings(terms), len(terms), keys)]


def count_expansion(reader: IndexReader, keys: I64, field: str | None, start: int, stop: int) -> tuple[I32, I32]:
    """Return the live doc ids from `start` up to `stop` that contain an expansion in `field`, and its counts."""
    # An error, such as a checksum mismatch, leaves the totals non-zero, so the buffer is restored only on success.
    accumulator, _buffers.accumulator = _buffers.accumulator, None
    if accumulator is None or len(accumulator.doc_ids) < reader.max_doc + UNROLL:
        capacity = reader.max_doc * 5 // 4 + UNROLL
        size = min(capacity, MAX_SEGMENT_DOCS)
        accumulator = Accumulator(selection=_buffers.selection, overflows=np.zeros(size, np.int32))
        accumulator.totals, accumulator.touched = np.zeros(size + 64, np.uint8), np.zeros(size // 64 + 64, np.uint8)
        accumulator.doc_ids, accumulator.counts = np.empty((2, capacity), np.int32)
    postings, field_id = get_thread_runner().get_postings_reader(reader, 1), reader.get_field_id(field)
    size = expansions.count_expansion(postings, accumulator, reader.arrays, keys, field_id, start, stop)
    _buffers.accumulator = accumulator
    return accumulator.doc_ids[:size].copy(), accumulator.counts[:size].copy()


class TermExpander:
    """Retains the expansions of one query's wildcards, up to `MAX_RETAINED_EXPANSION_BYTES`."""

    def __init__(self, reader: IndexReader) -> None:
        self.reader, self._retained_bytes = reader, 0
        self._expansions: dict[Prefix | Fuzzy, I64] = {}

    def expand_feature(self, feature: Feature) -> I64 | None:
        """Return the expansion whose occurrences are the feature's, or None if it is not a union of words."""
        match feature:
            case Term():
                return _lookup_terms(self.reader, [feature.text])
            case Prefix() | Fuzzy():
                if (keys := self._expansions.get(feature)) is None:
                    keys = _expand_wildcard(self.reader, feature)
                    if (retained_bytes := self._retained_bytes + keys.nbytes) <= MAX_RETAINED_EXPANSION_BYTES:
                        self._expansions[feature], self._retained_bytes = keys, retained_bytes
                return keys
            case Synonyms(children, None):
                texts = [child.text for child in children if isinstance(child, Term)]
                return _lookup_terms(self.reader, sorted(set(texts))) if len(texts) == len(children) else None
        return None

"""Assigns a word id to each distinct word of a segment, so that it is stemmed once and no token becomes an object.

The hash table uses open addressing with slots of two 64-bit words. A word of up to 12 bytes is stored inline beside its
id; a longer one stores its hash, and is compared with the table's copy. Threads may look up while one inserts.
"""

import threading

import numpy as np

from verosim.analysis.analyzer import ITEM_BOUNDARY_TERM, Analyzer
from verosim.analysis.tokenizer import MAX_WORD_SIZE, TokenizerState, copy_word, tokenize
from verosim.arrays import I32, I64, U8, Bytes
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, get_address, load_word, prefetch, shift_right
from verosim.jit.strings import CASE_BITS, HASH_MULTIPLIER, keep_low_bytes, mix_hash
from verosim.jit.structs import Struct
from verosim.schema.document_batch import ITEM_SEPARATOR

MAX_INLINE_SIZE = 12
LOW_HALF = 0xFFFFFFFF
LONG_WORD_MARKER = LOW_HALF
"""Replaces a word's last four bytes. It is invalid UTF-8, so no inline word has it."""
NOT_FOUND, DROPPED_WORD, ITEM_BOUNDARY_WORD, FIRST_WORD = range(-1, 3)
TEXT_BYTES_PER_WORD = 24


class HashTable(Struct):
    slots: I64
    shift: int
    case_bits: int
    """`CASE_BITS` if ASCII case is ignored, else zero."""
    word_count: int
    offsets: I64
    text: U8


@inline_kernel
def _load_folded(word: U8, offset: int, case_bits: int) -> int:
    """Load eight bytes with bit 5 set in the ASCII ones, which equates word characters only by case."""
    chunk = load_word(word, offset)
    return keep_low_bytes(chunk | ((~chunk >> 2) & case_bits), len(word) - offset)


@internal_kernel
def _hash_long_word(word: U8, case_bits: int) -> int:
    state = len(word)
    for offset in range(0, len(word), 8):
        state = mix_hash(state, _load_folded(word, offset, case_bits))
    return state


@inline_kernel
def _get_word(table: HashTable, word_id: int) -> U8:
    return table.text[table.offsets[word_id] : table.offsets[word_id + 1] - 1]


@internal_kernel
def _equals_word(table: HashTable, word_id: int, word: U8) -> bool:
    stored = _get_word(table, word_id)
    difference = len(stored) ^ len(word)
    for offset in range(0, min(len(stored), len(word)), 8):
        difference |= _load_folded(stored, offset, table.case_bits) ^ _load_folded(word, offset, table.case_bits)
    return difference == 0


@inline_kernel
def _compute_key(word: U8, case_bits: int) -> tuple[int, int]:
    if len(word) > MAX_INLINE_SIZE:
        return _hash_long_word(word, case_bits), LONG_WORD_MARKER
    return _load_folded(word, 0, case_bits), _load_folded(word, 8, case_bits)


@inline_kernel
def _get_home_slot(table: HashTable, head: int, tail: int) -> int:
    return 2 * shift_right((head ^ (tail * HASH_MULTIPLIER) ^ shift_right(head, 29)) * HASH_MULTIPLIER, table.shift)


@inline_kernel
def _probe_table(table: HashTable, word: U8, head: int, tail: int, visible_count: int) -> tuple[int, int]:
    """Return the word id and slot, or `NOT_FOUND` and a free slot. Ids from `visible_count` may be partly written."""
    slots, slot = table.slots, _get_home_slot(table, head, tail)
    while True:
        id_and_tail = slots[slot + 1]
        if id_and_tail == 0:
            return NOT_FOUND, slot
        word_id = id_and_tail >> 32
        is_same_key = (slots[slot] == head) & ((id_and_tail & LOW_HALF) == tail) & (word_id < visible_count)
        if is_same_key and (tail != LONG_WORD_MARKER or _equals_word(table, word_id, word)):
            return word_id, slot
        slot = (slot + 2) & (len(slots) - 1)


@kernel
def _lookup_words(
    table: HashTable, visible_count: int, tokens: TokenizerState, text: Bytes, keys: I64, out: I32
) -> None:
    """Process as many words at a time as `keys` has pairs, so that their slots are prefetched together."""
    for first in range(0, len(out), len(keys) // 2):
        starts, ends, word_ids = tokens.starts[first:], tokens.ends[first:], out[first : first + len(keys) // 2]
        for i in range(len(word_ids)):
            head, tail = _compute_key(text[starts[i] : ends[i]], table.case_bits)
            keys[2 * i], keys[2 * i + 1] = head, tail
            prefetch(get_address(table.slots) + 8 * _get_home_slot(table, head, tail))
        for i in range(len(word_ids)):
            word_ids[i] = _probe_table(table, text[starts[i] : ends[i]], keys[2 * i], keys[2 * i + 1], visible_count)[0]


@internal_kernel
def _insert_word(table: HashTable, word: U8) -> int:
    """Return the word id, which is `table.word_count` for a new word."""
    head, tail = _compute_key(word, table.case_bits)
    word_id, slot = _probe_table(table, word, head, tail, table.word_count)
    if word_id != NOT_FOUND:
        return word_id
    table.slots[slot], table.slots[slot + 1] = head, (table.word_count << 32) | tail
    return table.word_count


@kernel
def _insert_missing_words(table: HashTable, tokens: TokenizerState, text: Bytes, word_ids: I32) -> bool:
    """Return False if the table is full before all are inserted."""
    for i in range(len(word_ids)):
        if word_ids[i] != NOT_FOUND:
            continue
        start, end, size = tokens.starts[i], tokens.ends[i], table.offsets[table.word_count]
        if table.word_count + 1 == len(table.offsets) or size + MAX_WORD_SIZE + PADDING > len(table.text):
            return False
        word_ids[i] = DROPPED_WORD if end - start > MAX_WORD_SIZE else _insert_word(table, text[start:end])
        if word_ids[i] == table.word_count:
            table.offsets[table.word_count + 1] = copy_word(text, start, end, table.text, size)
            table.word_count += 1
    return True


@kernel
def _rehash_table(table: HashTable, word_count: int) -> None:
    """Insert in word id order, so that frequent words get their home slots."""
    for word_id in range(FIRST_WORD, word_count):
        table.word_count = word_id
        _insert_word(table, _get_word(table, word_id))
    table.word_count = word_count


class TermHash:
    """Thread-safe. All words come either from `add_texts` or from `add_terms`."""

    def __init__(self, analyzer: Analyzer, is_lean: bool) -> None:
        self._analyzer, self._is_lean = analyzer, is_lean
        self._lock = threading.Lock()
        self._table = self._create_table(9)
        self._table.offsets[:3] = 0, 1, 2
        reserved_terms = f"\0{ITEM_BOUNDARY_TERM}\0".encode()
        self._packed = {0: (reserved_terms, reserved_terms)}
        """By first word id, the folded words and the terms of each batch of new words."""
        self.word_count = FIRST_WORD

    def _create_table(self, bits: int) -> HashTable:
        case_bits = 0 if self._analyzer.pretokenized or self._analyzer.name == "turkish" else CASE_BITS
        table = HashTable(
            slots=np.zeros(2 << bits, np.int64), shift=64 - bits, case_bits=case_bits, word_count=FIRST_WORD
        )
        table.offsets = np.empty(1 << (bits - 1), np.int64)
        table.text = np.empty(TEXT_BYTES_PER_WORD << (bits - 1), np.uint8)
        return table

    def _grow_table(self) -> None:
        """Threads that are still looking up keep the old table, which no longer changes."""
        old, bits, count = self._table, 64 - self._table.shift, self._table.word_count
        new, size = self._create_table(bits + (3 if bits < 18 else 1)), old.offsets[count]
        new.offsets[: count + 1], new.text[:size] = old.offsets[: count + 1], old.text[:size]
        _rehash_table(new, count)
        self._table = new

    def add_texts(self, texts: list[bytes]) -> tuple[I32, I64]:
        """Return the word id of each token, and the cumulative token count at the end of each text."""
        text, tokens, _ = tokenize(self._analyzer, texts)
        word_ids, visible_count = np.empty(tokens.token_count, np.int32), self.word_count
        _lookup_words(self._table, visible_count, tokens, text, np.empty(512, np.int64), word_ids)
        with self._lock:
            first_id = self.word_count
            while not _insert_missing_words(self._table, tokens, text, word_ids):
                self._grow_table()
            table = self._table
            new_words = table.text.data[table.offsets[first_id] : table.offsets[table.word_count]]
            self.word_count = table.word_count
        if new_words:
            words, terms = self._analyzer.filter_words(str(new_words, "utf-8"), keep_stop_words=not self._is_lean)
            packed_terms = "\0".join([*terms, ""]).encode()
            self._packed[first_id] = packed_terms if self._is_lean else words.encode(), packed_terms
        ends = tokens.text_ends[: tokens.text_count].copy()
        return (word_ids, ends) if len(ends) == len(texts) else self._mark_item_boundaries(texts, word_ids, ends)

    def _mark_item_boundaries(self, texts: list[bytes], word_ids: I32, item_ends: I64) -> tuple[I32, I64]:
        """The tokenizer takes the separator between a list's items for the end of a text."""
        last_items = np.cumsum([text.count(ITEM_SEPARATOR) + 1 for text in texts]) - 1
        if self._is_lean:
            return word_ids, item_ends[last_items]
        word_ids = np.insert(word_ids, np.delete(item_ends, last_items), ITEM_BOUNDARY_WORD)
        return word_ids, item_ends[last_items] + last_items - np.arange(len(texts))

    def add_terms(self, packed_terms: bytes) -> int:
        """Add NUL-terminated terms that need no analysis, and return the word id of the first."""
        with self._lock:
            first_id = self.word_count
            self.word_count += packed_terms.count(0)
            if packed_terms:
                self._packed[first_id] = packed_terms, packed_terms
        return first_id

    def finish(self) -> tuple[list[bytes], list[bytes]]:
        """Return the NUL-terminated folded words and terms, in word id order."""
        del self._table
        words, terms = zip(*(self._packed.pop(first_id) for first_id in sorted(self._packed)), strict=True)
        return list(words), list(terms)

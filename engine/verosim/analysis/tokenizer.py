"""The tokenizer: kernels that find token boundaries in UTF-8, 64 bytes at a time, and their Python interface."""

import re
import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from verosim.analysis.analyzer import Analyzer
from verosim.analysis.characters import APOSTROPHE, DIGIT, GRAM, LETTER, MARK, SEPARATOR, load_character_classes
from verosim.arrays import I32, I64, U8, Bytes
from verosim.jit.bitsets import append_set_bits
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, count_trailing_zeros, load_word, match_range_64, select, shift_right
from verosim.jit.strings import PADDING_BYTES, append_bytes
from verosim.jit.structs import Struct

END_OF_TEXT = 0xFF
MAX_WORD_SIZE = 512
"""In bytes. A longer word is dropped like a stop word."""
PLAIN, APOSTROPHES, UAX29, VERBATIM = range(4)
"""What a token joins: digits across `.` and `,`; also letters across `'`; also `_`, `.` and `:`; any byte."""
RULES = {"english": APOSTROPHES, "lucene-english": UAX29, "pretokenized": VERBATIM}
MASKS_PER_BLOCK = 4
MAX_RETAINED_CAPACITY = 1 << 23
WHITESPACE = re.compile(r"\s+")


class Token(NamedTuple):
    """A term, its position, and its character offsets in the original string."""

    term: str
    position: int
    start: int
    end: int


class TokenizerState(Struct):
    rule: int
    character_classes: U8
    masks: I64
    """For each block of 64 bytes and each character class, a bit mask of the bytes in that class."""
    starts: I32
    ends: I32
    gram_starts: I32
    gram_ends: I32
    text_ends: I64
    """The cumulative token count at the end of each text."""
    text_count: int
    token_count: int
    packed_words: U8


@inline_kernel
def decode_utf8(text: U8, offset: int) -> tuple[int, int]:
    """Return the code point at `offset`, and its width in bytes."""
    word = load_word(text, offset)
    lead, second, third, fourth = word & 255, (word >> 8) & 63, (word >> 16) & 63, (word >> 24) & 63
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0:
        return ((lead & 31) << 6) | second, 2
    if lead < 0xF0:
        return ((lead & 15) << 12) | (second << 6) | third, 3
    return select(lead == END_OF_TEXT, 0, ((lead & 7) << 18) | (second << 12) | (third << 6) | fourth), 4


@internal_kernel
def _classify_bytes(state: TokenizerState, text: U8, block_count: int) -> None:
    masks, classes, rule = state.masks, state.character_classes, state.rule
    for block in range(block_count + 1):
        offset = block * 64
        letters = match_range_64(text, offset, 65, 90) | match_range_64(text, offset, 97, 122)
        if rule == UAX29:
            letters |= match_range_64(text, offset, 95, 95)
        elif rule == VERBATIM:
            letters = match_range_64(text, offset, 1, 254)
        masks[block * MASKS_PER_BLOCK + LETTER] = letters
        masks[block * MASKS_PER_BLOCK + DIGIT] = match_range_64(text, offset, 48, 57)
        masks[block * MASKS_PER_BLOCK + GRAM] = 0
    char_class, end = SEPARATOR, 0
    for block in range(0 if rule == VERBATIM else block_count):
        lead_bytes = match_range_64(text, block * 64, 0xC0, 0xF4)
        while lead_bytes:
            bit = count_trailing_zeros(lead_bytes)
            lead_bytes &= lead_bytes - 1
            offset = block * 64 + bit
            previous_byte = text[max(offset - 1, 0)]
            previous_class = select(offset == end, char_class, classes[select(previous_byte < 0x80, previous_byte, 0)])
            code_point, width = decode_utf8(text, offset)
            char_class, end = classes[code_point], offset + width
            if char_class == APOSTROPHE:
                is_inner = rule != PLAIN and previous_class == LETTER and classes[decode_utf8(text, end)[0]] == LETTER
                char_class = LETTER if is_inner else SEPARATOR
            char_class = select(char_class == MARK, previous_class, char_class)
            masks[block * MASKS_PER_BLOCK + char_class] |= ((1 << width) - 1) << bit
            if bit + width > 64:
                masks[(block + 1) * MASKS_PER_BLOCK + char_class] |= (1 << (bit + width - 64)) - 1


@inline_kernel
def _shift_mask(previous_mask: int, mask: int) -> int:
    """Return the bits of a block whose preceding bit is set."""
    return (mask << 1) | shift_right(previous_mask, 63)


@inline_kernel
def _find_enclosed_bits(previous_mask: int, mask: int, next_mask: int) -> int:
    """Return the bits of a block whose preceding and following bits are both set."""
    return _shift_mask(previous_mask, mask) & (shift_right(mask, 1) | (next_mask << 63))


@internal_kernel
def _find_boundaries(state: TokenizerState, text: U8, block_count: int) -> bool:
    """Store the offsets of each run of word characters, and return whether any run has the class `GRAM`."""
    masks, starts, ends, rule = state.masks, state.starts, state.ends, state.rule
    start_count = end_count = previous_letters = previous_digits = previous_words = previous_grams = all_grams = 0
    for block in range(block_count):
        offset, base = block * 64, block * MASKS_PER_BLOCK
        letters, digits, grams = masks[base + LETTER], masks[base + DIGIT], masks[base + GRAM]
        dots, apostrophes = match_range_64(text, offset, 46, 46), match_range_64(text, offset, 39, 39)
        letter_joiners = apostrophes if rule != PLAIN else 0
        digit_joiners = dots | match_range_64(text, offset, 44, 44)
        if rule == UAX29:
            letter_joiners |= dots | match_range_64(text, offset, 58, 58)
            digit_joiners |= apostrophes | match_range_64(text, offset, 59, 59)
        words = letters | digits
        words |= letter_joiners & _find_enclosed_bits(previous_letters, letters, masks[base + MASKS_PER_BLOCK + LETTER])
        words |= digit_joiners & _find_enclosed_bits(previous_digits, digits, masks[base + MASKS_PER_BLOCK + DIGIT])
        after_word, after_gram = _shift_mask(previous_words, words), _shift_mask(previous_grams, grams)
        start_count = append_set_bits((words & ~after_word) | (grams & ~after_gram), offset, starts, start_count)
        end_count = append_set_bits((after_word & ~words) | (after_gram & ~grams), offset, ends, end_count)
        previous_letters, previous_digits, previous_words, previous_grams = letters, digits, words, grams
        all_grams |= grams
    state.token_count = start_count
    return all_grams != 0


@internal_kernel
def _split_into_grams(state: TokenizerState, text: U8) -> None:
    """Replace each run of the class `GRAM` by its unigrams and bigrams: A AB B BC C."""
    run_starts, run_ends, starts, ends = state.starts, state.ends, state.gram_starts, state.gram_ends
    classes, count = state.character_classes, 0
    for run in range(state.token_count):
        start, run_end, previous_start = run_starts[run], run_ends[run], -1
        if classes[decode_utf8(text, start)[0]] != GRAM:
            starts[count], ends[count] = start, run_end
            count += 1
            continue
        while start < run_end:
            end = start + decode_utf8(text, start)[1]
            while end < run_end and classes[decode_utf8(text, end)[0]] == MARK:
                end += decode_utf8(text, end)[1]
            starts[count], ends[count] = previous_start, end
            count += previous_start >= 0
            starts[count], ends[count] = start, end
            count += 1
            previous_start, start = start, end
    for token in range(count):
        run_starts[token], run_ends[token] = starts[token], ends[token]
    state.token_count = count


@inline_kernel
def copy_word(text: U8, start: int, end: int, out: U8, size: int) -> int:
    """Append a word and a NUL to the `size` bytes in `out`, and return the new size."""
    size = append_bytes(out, size, text[start : select(end - start > MAX_WORD_SIZE, start, end)])
    out[size] = 0
    return size + 1


@kernel
def find_tokens(state: TokenizerState, text: Bytes, rule: int, pack_words: bool) -> int:
    """Store the tokens' offsets. With `pack_words`, also fill `state.packed_words` and return its size."""
    state.rule, block_count = rule, (len(text) - PADDING + 63) // 64
    _classify_bytes(state, text, block_count)
    if _find_boundaries(state, text, block_count):
        _split_into_grams(state, text)
    starts, ends, text_ends, token_count = state.starts, state.ends, state.text_ends, state.token_count
    token = text_count = size = 0
    for block in range(block_count):
        terminators = match_range_64(text, block * 64, END_OF_TEXT, END_OF_TEXT)
        while terminators:
            end_offset = block * 64 + count_trailing_zeros(terminators)
            terminators &= terminators - 1
            while token < token_count and starts[token] < end_offset:
                token += 1
            text_ends[text_count] = token
            text_count += 1
    state.text_count = text_count
    for token in range(token_count if pack_words else 0):
        size = copy_word(text, starts[token], ends[token], state.packed_words, size)
    return size


class _ThreadState(threading.local):
    capacity = 0
    state: TokenizerState

    def reserve_capacity(self, text_size: int) -> TokenizerState:
        if text_size <= self.capacity:
            return self.state
        capacity = text_size + text_size // 4 + 4096
        max_tokens = capacity * 2 // 3  # A three-byte character produces at most two tokens.
        state = TokenizerState(
            masks=np.empty((capacity // 64 + 2) * MASKS_PER_BLOCK, np.int64),
            text_ends=np.empty(capacity, np.int64),
            packed_words=np.empty(capacity * 4, np.uint8),
            **{name: np.empty(max_tokens, np.int32) for name in ("starts", "ends", "gram_starts", "gram_ends")},
        )
        if capacity <= MAX_RETAINED_CAPACITY:
            self.capacity, self.state = capacity, state
        return state


_thread_state = _ThreadState()


def tokenize(analyzer: Analyzer, texts: list[bytes], pack_words: bool = False) -> tuple[bytes, TokenizerState, int]:
    """Return the joined texts, their tokens and the packed size. This thread's next call overwrites the state."""
    texts.append(PADDING_BYTES)
    text = b"\xff".join(texts)
    del texts[-1]
    state, classes = _thread_state.reserve_capacity(len(text)), load_character_classes(analyzer.unicode_version)
    if vars(state).get("character_classes") is not classes:
        state.character_classes = classes
    return text, state, find_tokens(state, text, RULES.get(analyzer.name, PLAIN), pack_words)


def encode_texts(analyzer: Analyzer, texts: Sequence[str]) -> list[bytes]:
    """Encode as UTF-8. In pretokenized text without NUL, replace whitespace by NULs, preserving byte offsets."""
    if analyzer.pretokenized:
        texts = [text if "\0" in text else WHITESPACE.sub(lambda m: "\0" * len(m[0].encode()), text) for text in texts]
    return [text.encode("utf-8", "replace") for text in texts]


def tokenize_strings(analyzer: Analyzer, texts: Sequence[str]) -> tuple[str, TokenizerState]:
    """Return the NUL-terminated words of `texts`, and their offsets."""
    _, state, size = tokenize(analyzer, encode_texts(analyzer, texts), True)
    return state.packed_words[:size].tobytes().decode(), state


def analyze_texts(analyzer: Analyzer, texts: Sequence[str]) -> tuple[list[str], I64]:
    """Return each token's term, which is empty for a stop word, and the cumulative token count of each text."""
    words, state = tokenize_strings(analyzer, texts)
    return analyzer.apply_token_filters(words), state.text_ends[: len(texts)].copy()


def convert_to_character_offsets(
    text: str, starts: Sequence[int], ends: Sequence[int]
) -> tuple[Sequence[int], Sequence[int]]:
    """Convert UTF-8 byte offsets to indexes into `text`."""
    if text.isascii():
        return starts, ends
    data, indexes = text.encode("utf-8", "replace"), {0: 0}
    for previous_offset, offset in pairwise(sorted({0, *starts, *ends})):
        indexes[offset] = indexes[previous_offset] + len(data[previous_offset:offset].decode())
    return [indexes[start] for start in starts], [indexes[end] for end in ends]


def list_tokens(analyzer: Analyzer, text: str) -> list[Token]:
    words, state = tokenize_strings(analyzer, [text])
    terms = analyzer.apply_token_filters(words)
    byte_starts, byte_ends = state.starts[: len(terms)].tolist(), state.ends[: len(terms)].tolist()
    starts, ends = convert_to_character_offsets(text, byte_starts, byte_ends)
    return [Token(term, position, starts[position], ends[position]) for position, term in enumerate(terms) if term]

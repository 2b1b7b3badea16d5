"""Sets of doc ids as bitsets."""

import numpy as np

from verosim.arrays import I32, Bitset, BoolArray
from verosim.jit.compiler import inline_kernel, kernel
from verosim.jit.intrinsics import count_ones, count_trailing_zeros, shift_right

UNROLL = 8


@inline_kernel
def get_bit(bitset: Bitset, doc_id: int) -> int:
    return int((bitset[doc_id >> 6] >> (doc_id & 63)) & 1)


@inline_kernel
def set_bit(bitset: Bitset, doc_id: int) -> None:
    bitset[doc_id >> 6] |= 1 << (doc_id & 63)


@inline_kernel
def mask_low_bits(count: int) -> int:
    """Return a word with the lowest `count` bits set: at least one, and all if `count` is 64 or more."""
    return shift_right(-1, max(64 - count, 0))


@inline_kernel
def append_set_bits(bits: int, base: int, out: I32, count: int) -> int:
    """Append `base` plus the index of each set bit to the `count` items of `out`, which has `UNROLL` extra items."""
    stop = count + count_ones(bits)
    for start in range(count, stop, UNROLL):  # Most words take one iteration, so the branch is predictable.
        for i in range(UNROLL):
            out[start + i] = base + count_trailing_zeros(bits)
            bits &= bits - 1
    return stop


@kernel
def _decode_bitset(bitset: Bitset, out: I32) -> None:
    count = 0
    for i in range(len(bitset)):
        count = append_set_bits(bitset[i], 64 * i, out, count)


@kernel
def count_bits(bitset: Bitset) -> int:
    count = 0
    for i in range(len(bitset)):
        count += count_ones(bitset[i])
    return count


@kernel
def set_bits(bitset: Bitset, doc_ids: I32) -> None:
    for i in range(len(doc_ids)):
        set_bit(bitset, doc_ids[i])


def list_doc_ids(bitset: Bitset) -> I32:
    doc_ids = np.empty(count_bits(bitset) + UNROLL, np.int32)
    _decode_bitset(bitset, doc_ids)
    return doc_ids[:-UNROLL]


def create_bitset(doc_ids: I32, word_count: int) -> Bitset:
    bitset = np.zeros(word_count, np.int64)
    set_bits(bitset, doc_ids)
    return bitset


def get_bits(bitset: Bitset, doc_ids: I32) -> BoolArray:
    flags: BoolArray = ((bitset[doc_ids >> 6] >> (doc_ids & 63)) & 1).astype(np.bool_)
    return flags

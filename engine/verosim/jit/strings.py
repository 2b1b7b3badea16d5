"""Byte strings in kernels: packing, comparison, hashing and sorting. Each is a span into a padded buffer."""

import numpy as np

from verosim.arrays import I64, U8, Bytes
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import (
    PADDING,
    count_trailing_zeros,
    get_address,
    load_word,
    match_range_32,
    select,
    shift_right,
    store_word,
    swap_bytes,
    view_u8,
)
from verosim.jit.structs import Struct

SIGN_BIT = -(1 << 63)
HASH_MULTIPLIER = -0x61C8864680B583EB
CASE_BITS = 0x2020202020202020
"""In each byte, the bit that distinguishes the two cases of an ASCII letter."""
PADDING_BYTES = bytes(PADDING)
PADDING_TEXT = "\0" * PADDING
INSERTION_SORT_SIZE = 12


def pack_strings(strings: list[str]) -> bytes:
    """Encode the strings, each terminated by NUL, and append padding."""
    return "\0".join([*strings, PADDING_TEXT]).encode(errors="surrogatepass")


def unpack_strings(packed: bytes | memoryview) -> list[str]:
    """Decode NUL-terminated strings without padding."""
    strings = str(packed, "utf-8").split("\0")
    del strings[-1]
    return strings


def find_string_offsets(packed: bytes) -> I64:
    """Return the offset of each packed string, and the offset after the last."""
    ends = np.flatnonzero(np.frombuffer(packed, np.uint8, len(packed) - PADDING) == 0)
    return np.concatenate([np.zeros(1, np.int64), ends + 1])


@inline_kernel
def read_string(packed: U8, start: int) -> U8:
    """Return the bytes from `start` up to the next NUL."""
    end = start
    while not match_range_32(packed, end, 0, 0):
        end += 32
    return packed[start : end + count_trailing_zeros(match_range_32(packed, end, 0, 0))]


@inline_kernel
def keep_low_bytes(word: int, count: int) -> int:
    return select(count >= 8, word, word & ((1 << (8 * (max(count, 0) & 7))) - 1))


@inline_kernel
def get_sort_key(string: U8, offset: int) -> int:
    """Return the eight bytes at `offset` as an integer with the same order."""
    return swap_bytes(keep_low_bytes(load_word(string, offset), len(string) - offset)) ^ SIGN_BIT


@inline_kernel
def compare_strings(left: U8, right: U8) -> int:
    """Return a negative number, zero or a positive number. The byte order of UTF-8 is code point order."""
    for offset in range(0, min(len(left), len(right)), 8):
        left_key, right_key = get_sort_key(left, offset), get_sort_key(right, offset)
        if left_key != right_key:
            return -1 if left_key < right_key else 1
    return len(left) - len(right)


@inline_kernel
def measure_common_prefix(left: U8, right: U8) -> int:
    min_size = min(len(left), len(right))
    for offset in range(0, min_size, 8):
        difference = load_word(left, offset) ^ load_word(right, offset)
        if difference:
            return min(offset + (count_trailing_zeros(difference) >> 3), min_size)
    return min_size


@inline_kernel
def append_bytes(out: U8, size: int, string: U8) -> int:
    """Copy `string` to `out[size:]`, overwriting up to seven more bytes, and return the new size."""
    for offset in range(0, len(string), 8):
        store_word(out, size + offset, load_word(string, offset))
    return size + len(string)


@inline_kernel
def append_terminated(out: U8, size: int, string: U8) -> int:
    """`append_bytes`, followed by NUL."""
    size = append_bytes(out, size, string)
    out[size] = 0
    return size + 1


@inline_kernel
def mix_hash(state: int, word: int) -> int:
    state = (state ^ word) * HASH_MULTIPLIER
    return (state ^ shift_right(state, 32)) * HASH_MULTIPLIER


@inline_kernel
def hash_string(string: U8) -> int:
    """Part of the file format: the id index is laid out by this hash."""
    state = len(string)
    for i in range(0, len(string), 8):
        state = mix_hash(state ^ shift_right(state, 29), keep_low_bytes(load_word(string, i), len(string) - i))
    return state


class StringSorter(Struct):
    """Sorts items by two integer keys, then by a string, then by item index."""

    major_keys: I64
    minor_keys: I64
    addresses: I64
    sizes: I64
    order: I64
    scratch: I64


def create_string_sorter(capacity: int) -> StringSorter:
    return StringSorter(**{name: np.empty(capacity, np.int64) for name in StringSorter.__annotations__})


@inline_kernel
def set_sort_item(sorter: StringSorter, item: int, major_key: int, minor_key: int, string: U8) -> None:
    sorter.major_keys[item], sorter.minor_keys[item] = major_key, minor_key
    sorter.addresses[item], sorter.sizes[item] = get_address(string), len(string)


@inline_kernel
def get_sort_string(sorter: StringSorter, item: int) -> U8:
    return view_u8(sorter.addresses[item], sorter.sizes[item])


@internal_kernel
def _is_string_before(sorter: StringSorter, left: int, right: int) -> bool:
    difference = compare_strings(get_sort_string(sorter, left), get_sort_string(sorter, right))
    return difference < 0 or (difference == 0 and left < right)


@inline_kernel
def _is_before(sorter: StringSorter, left: int, right: int) -> bool:
    major, minor = sorter.major_keys, sorter.minor_keys
    is_major_tied = major[left] == major[right]
    if is_major_tied & (minor[left] == minor[right]):
        return _is_string_before(sorter, left, right)
    return select(is_major_tied, minor[left], major[left]) < select(is_major_tied, minor[right], major[right])


@internal_kernel
def sort_items(sorter: StringSorter, items: I64) -> None:
    """A bottom-up merge sort that takes linear time on nearly sorted input."""
    count, scratch = len(items), sorter.scratch
    for i in range(1, count):
        item, target, run_start = items[i], i, i - i % INSERTION_SORT_SIZE
        while target > run_start and _is_before(sorter, item, items[target - 1]):
            items[target] = items[target - 1]
            target -= 1
        items[target] = item
    width = INSERTION_SORT_SIZE
    while width < count:
        for middle in range(width, count, 2 * width):
            if _is_before(sorter, items[middle - 1], items[middle]):
                continue
            for i in range(width):
                scratch[i] = items[middle - width + i]
            left, right, target, stop = 0, middle, middle - width, min(middle + width, count)
            while left < width:
                takes_right = right < stop and _is_before(sorter, items[right], scratch[left])
                items[target] = select(takes_right, items[min(right, stop - 1)], scratch[left])
                right += takes_right
                left += not takes_right
                target += 1
        width *= 2


@kernel
def _set_sort_items(sorter: StringSorter, packed: Bytes, offsets: I64) -> None:
    for item in range(len(offsets) - 1):
        string = packed[offsets[item] : offsets[item + 1] - 1]
        set_sort_item(sorter, item, get_sort_key(string, 0), get_sort_key(string, 8), string)


@kernel
def _sort_major_key_ties(sorter: StringSorter, is_duplicate: U8) -> None:
    order, major_keys, start = sorter.order, sorter.major_keys, 0
    for stop in range(1, len(order) + 1):
        if stop < len(order) and major_keys[order[stop]] == major_keys[order[start]]:
            continue
        if stop - start > 1:
            sort_items(sorter, order[start:stop])
            for i in range(start + 1, stop):
                previous = get_sort_string(sorter, order[i - 1])
                is_duplicate[i] = compare_strings(previous, get_sort_string(sorter, order[i])) == 0
        start = stop


def sort_strings(packed: bytes, offsets: I64) -> tuple[I64, U8]:
    """Return the stable order of packed strings, and for each sorted string whether it equals its predecessor."""
    sorter, is_duplicate = create_string_sorter(len(offsets) - 1), np.zeros(len(offsets) - 1, np.uint8)
    _set_sort_items(sorter, packed, offsets)
    sorter.order = np.argsort(sorter.major_keys)
    _sort_major_key_ties(sorter, is_duplicate)
    return sorter.order, is_duplicate

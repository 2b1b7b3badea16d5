"""Scans the JSON text of a batch without the GIL. The text has no padding, so its last bytes are read one at a time."""

import numpy as np

from verosim.arrays import I64, Bytes
from verosim.jit.compiler import inline_kernel, kernel
from verosim.jit.intrinsics import count_ones, count_trailing_zeros, match_range_32

NEWLINE, OPENING_BRACKET, OPENING_BRACE = b"\n[{"
EXPECTED_MIN_LINE_SIZE = 64


@inline_kernel
def _match_byte(data: Bytes, start: int, stop: int, byte: int) -> int:
    """Return a mask of the occurrences of `byte` in the first 32 bytes of `data[start:stop]`."""
    if start + 32 <= stop:
        return match_range_32(data, start, byte, byte)
    mask = 0
    for i in range(stop - start):
        mask |= int(data[start + i] == byte) << i
    return mask


@kernel
def _find_line_ends(data: Bytes, out: I64) -> int:
    """Write as many line ends as fit into `out`, and return the number of lines."""
    count = 0
    for start in range(0, len(data), 32):
        mask = _match_byte(data, start, len(data), NEWLINE)
        while mask:
            if count < len(out):
                out[count] = start + count_trailing_zeros(mask) + 1
            count += 1
            mask &= mask - 1
    return count


def find_line_ends(data: bytes) -> I64:
    """Return the offset after each newline."""
    ends = np.empty(len(data) // EXPECTED_MIN_LINE_SIZE, np.int64)
    if (count := _find_line_ends(data, ends)) > len(ends):
        _find_line_ends(data, ends := np.empty(count, np.int64))
    return ends[:count].copy()


@kernel
def _find_bracket_rows(data: Bytes, ends: I64, max_count: int, out: I64) -> int:
    row_count = start = 0
    for row in range(len(ends)):
        count = 0
        for offset in range(start, ends[row], 32):
            mask = _match_byte(data, offset, len(data), OPENING_BRACKET)
            mask |= _match_byte(data, offset, len(data), OPENING_BRACE)
            count += count_ones(mask & ((1 << min(ends[row] - offset, 32)) - 1))
        if count > max_count:
            out[row_count] = row
            row_count += 1
        start = ends[row]
    return row_count


def find_bracket_rows(data: bytes, ends: I64, max_count: int) -> list[int]:
    """Return the rows with more than `max_count` opening brackets and braces. No other row is nested that deeply."""
    rows = np.empty(len(ends), np.int64)
    return list(rows[: _find_bracket_rows(data, ends, max_count, rows)].tolist())

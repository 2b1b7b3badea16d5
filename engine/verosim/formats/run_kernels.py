"""Formats the lines of a TREC run. The `_write_*` kernels return the offset after what they wrote."""

import numpy as np

from verosim.arrays import F64, I64, U8
from verosim.jit.compiler import inline_kernel, kernel

MAX_RANK_AND_SCORE_BYTES = 48  # Includes the spaces before them.

_DECIMALS = 6
_SCALE = 10**_DECIMALS
_MAX_SCORE = 1e9
_FLOAT32_SIGNIFICAND_BITS = 24
_SPACE, _MINUS, _POINT, _ZERO = b" -.0"


@kernel
def format_lines(
    prefixes: bytes, prefix_sizes: I64, hit_counts: I64, packed_ids: bytes, scores: F64, suffix: bytes, out: U8
) -> int:
    """Write one line per hit, between its topic's prefix and `suffix`, and return the total size."""
    offset = prefix_start = id_offset = hit_index = 0
    for topic_index in range(len(hit_counts)):
        prefix_end = prefix_start + prefix_sizes[topic_index]
        scaled_score = int(2 * _MAX_SCORE * _SCALE)
        for rank in range(1, hit_counts[topic_index] + 1):
            offset = _write_bytes(out, offset, prefixes, prefix_start, prefix_end)
            while packed_ids[id_offset]:
                out[offset] = packed_ids[id_offset]
                offset += 1
                id_offset += 1
            id_offset += 1
            out[offset] = _SPACE
            offset = _write_digits(out, offset + 1, rank, _count_digits(rank))
            out[offset] = _SPACE
            scaled_score = _scale_score_below(scaled_score, scores[hit_index])
            offset = _write_fixed_point(out, offset + 1, scaled_score)
            offset = _write_bytes(out, offset, suffix, 0, len(suffix))
            hit_index += 1
        prefix_start = prefix_end
    return offset


@inline_kernel
def _scale_score_below(previous_scaled_score: int, score: float) -> int:
    """Return `score * _SCALE`, rounded and lowered until it is below the previous score in single precision."""
    clamped_score = min(score, _MAX_SCORE) if score > -_MAX_SCORE else -_MAX_SCORE
    scaled_score = min(int(np.rint(clamped_score * _SCALE)), previous_scaled_score)
    upper_bound = np.float32(previous_scaled_score / _SCALE)
    while np.float32(scaled_score / _SCALE) >= upper_bound:
        scaled_score -= (abs(scaled_score) >> _FLOAT32_SIGNIFICAND_BITS) + 1
    return scaled_score


@inline_kernel
def _write_bytes(out: U8, offset: int, source: bytes, start: int, end: int) -> int:
    for index in range(end - start):
        out[offset + index] = source[start + index]
    return offset + end - start


@inline_kernel
def _write_fixed_point(out: U8, offset: int, scaled_score: int) -> int:
    if scaled_score < 0:
        out[offset] = _MINUS
        offset += 1
    integer_part = abs(scaled_score) // _SCALE
    offset = _write_digits(out, offset, integer_part, _count_digits(integer_part))
    out[offset] = _POINT
    return _write_digits(out, offset + 1, abs(scaled_score) - integer_part * _SCALE, _DECIMALS)


@inline_kernel
def _count_digits(value: int) -> int:
    digit_count, upper_bound = 1, 10
    while value >= upper_bound:
        digit_count += 1
        upper_bound *= 10
    return digit_count


@inline_kernel
def _write_digits(out: U8, offset: int, value: int, digit_count: int) -> int:
    quotient, radix = np.uint64(value), np.uint64(10)
    for index in range(digit_count):
        out[offset + digit_count - 1 - index] = np.uint64(_ZERO) + quotient % radix
        quotient //= radix
    return offset + digit_count

"""Index sorting: the doc id order of a segment, and its partition into blocks.

Documents are sorted by length, by number of distinct terms and by external id. The documents of a block therefore
score alike, and its first doc id has its minimum length.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from verosim.arrays import F64, I64, U8, U16, downcast_unsigned
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE

INDEX_SORT = "length,alternating-distinct-terms,id"
"""Recorded in each segment. Rename it whenever `sort_documents` changes, since merges rely on the order."""
MIN_BLOCK_SIZE = 128


class Blocks(NamedTuple):
    ranges: I64
    """Four rows: each block's first doc id, size, minimum length and maximum length."""
    type_token_ratios: F64
    """Two rows: each block's minimum and maximum of distinct terms divided by length."""
    lookup: U16
    position_widths: U8

    @classmethod
    def from_ranges(cls, ranges: I64, type_token_ratios: F64, position_widths: U8) -> Self:
        lookup = np.arange(ranges.shape[1], dtype=np.uint16).repeat((ranges[1] + 63) >> 6)
        return cls(ranges, type_token_ratios, lookup, position_widths)


def get_secondary_keys(lengths: I64, distinct_counts: I64) -> I64:
    """Ascending and descending for alternate lengths, so that the type-token ratio is continuous between lengths."""
    return np.where(lengths & 1, lengths - distinct_counts, distinct_counts)


def sort_documents(lengths: I64, distinct_counts: I64, id_order: I64) -> I64:
    """Return the permutation of `id_order`, the rows sorted by external id, that gives the doc id order."""
    secondary_keys = downcast_unsigned(get_secondary_keys(lengths, distinct_counts))
    return np.lexsort((secondary_keys[id_order], downcast_unsigned(lengths)[id_order]))


def partition_blocks(lengths: I64, distinct_counts: I64, position_counts: NDArray[Any] | None) -> Blocks:
    """End a block early where lengths have grown by an eighth, since its minimum length bounds its scores."""
    boundaries = [0]
    while (start := boundaries[-1]) < len(lengths):
        stop = max(
            int(lengths.searchsorted(lengths[start] + lengths[start] // 8 + 1, "right")) & -64, start + MIN_BLOCK_SIZE
        )
        boundaries.append(min(stop, (start | (MAX_BLOCK_SIZE - 1)) + 1, len(lengths)))
    starts, stops = np.array(boundaries[:-1]), np.array(boundaries[1:])
    ratios, widths = np.maximum(distinct_counts, 1) / np.maximum(lengths, 1), np.zeros(len(starts), np.uint8)
    if position_counts is not None:
        widths[:] = 1 << np.searchsorted([1 << 8, 1 << 16], np.maximum.reduceat(position_counts, starts))
    ranges = np.array([starts, stops - starts, lengths[starts], lengths[stops - 1]])
    return Blocks.from_ranges(
        ranges, np.array([np.minimum.reduceat(ratios, starts), np.maximum.reduceat(ratios, starts)]), widths
    )


def summarize_field_blocks(lengths: NDArray[Any], distinct_counts: NDArray[Any], blocks: Blocks) -> F64:
    """For each block and field: the minimum non-zero length, the maximum type-token ratio, and whether any is empty."""
    starts, max_length = blocks.ranges[0], max(int(lengths.max()), 1)
    min_lengths = np.minimum.reduceat(np.where(lengths > 0, lengths, max_length), starts)
    max_ratios = np.maximum.reduceat(distinct_counts / np.maximum(lengths, 1), starts)
    return np.array(
        [min_lengths, np.maximum(max_ratios, 1 / max_length), np.minimum.reduceat(lengths, starts) == 0], np.float64
    )

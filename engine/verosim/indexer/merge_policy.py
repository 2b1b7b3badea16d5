"""The tiered merge policy: selects the segments to merge, as pure functions of their sizes.

Merges stream, so the memory budget does not apply: only the format limits the size of a merged segment.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sortedcontainers import SortedList

from verosim.codec.segment_arrays import MAX_SEGMENT_DOCS
from verosim.reader.segment_reader import SegmentReader

MERGE_FACTOR = 8
"""Sizes within this ratio form a tier, and this many segments of a tier are merged."""
MIN_MERGE_FACTOR = 3
"""Merging fewer segments would cost more than it saves searches."""
MIN_TIER_SIZE = 1 << 16
MAX_MERGE_AT_ONCE = 64
MAX_MERGED_SIZE = 2_000_000_000
"""Keeps every offset in a segment within 32 bits."""


class SegmentSize(NamedTuple):
    """The size of a segment's live documents. Sorts by shard and then by size."""

    shard: int
    file_size: int
    name: str
    live_count: int
    live_ratio: float

    @property
    def fill_ratio(self) -> float:
        """The fraction of a merged segment that these documents would fill."""
        return max(self.file_size / MAX_MERGED_SIZE, self.live_count / MAX_SEGMENT_DOCS)


type MergeGroup = list[SegmentSize]


def measure_segment(segment: SegmentReader) -> SegmentSize:
    entry = segment.entry
    live_ratio = entry.live_count / entry.doc_count
    return SegmentSize(entry.shard, int(entry.file.size * live_ratio), entry.file.name, entry.live_count, live_ratio)


class MergeCandidates:
    """Segments in size order, so that each tier of each shard is a range. A commit changes only a few of them."""

    def __init__(self, sizes: Iterable[SegmentSize] = ()) -> None:
        self._sizes = SortedList(sizes)

    def update_sizes(self, sizes: Iterable[SegmentSize]) -> None:
        """Replace the candidates by `sizes`."""
        old, new = set(self._sizes), set(sizes)
        for size in old - new:
            self._sizes.remove(size)
        self._sizes.update(new - old)

    def find_merges(self) -> list[MergeGroup]:
        """For a commit: the full tiers, and each other segment that is more than half deleted. Smallest first."""
        groups = []
        for tier in self._iter_tiers():
            *full_groups, last = _pack_groups(size for size in tier if size.fill_ratio <= 1 / MIN_MERGE_FACTOR) or [[]]
            groups += full_groups + [last] * (len(last) >= MERGE_FACTOR)
        selected = {size for group in groups for size in group}
        groups += [[size] for size in self._sizes if size.live_ratio < 0.5 and size not in selected]
        return sorted(groups, key=sum_file_sizes)

    def _iter_tiers(self) -> Iterator[Iterable[SegmentSize]]:
        """Yield the tiers that have enough segments for a merge."""
        start = 0
        while start < len(self._sizes):
            smallest = self._sizes[start]
            tier_index = ((smallest.file_size // MIN_TIER_SIZE).bit_length() + 2) // 3
            size_limit = MIN_TIER_SIZE * MERGE_FACTOR**tier_index
            stop = self._sizes.bisect_left(SegmentSize(smallest.shard, size_limit, "", 0, 0))
            if stop - start >= MIN_MERGE_FACTOR:
                yield self._sizes.islice(start, stop)
            start = stop


def find_tiered_merges(sizes: Iterable[SegmentSize]) -> list[MergeGroup]:
    return MergeCandidates(sizes).find_merges()


def find_forced_merges(sizes: Iterable[SegmentSize]) -> list[MergeGroup]:
    """For `compact`: every segment that has deletions or is less than half full."""
    candidates = (size for size in sizes if size.live_ratio < 1 or size.fill_ratio < 0.5)
    groups = _pack_groups(sorted(candidates, key=attrgetter("shard")))
    return [group for group in groups if len(group) > 1 or group[0].live_ratio < 1]


def find_flush_merge(sizes: Sequence[SegmentSize], is_last_flush: bool) -> MergeGroup:
    """For one shard of a load: consecutive segments to merge next, if any. Their order decides between duplicates.

    Segments accumulate until they fill a merged one, so a document is usually rewritten once. With a small budget,
    `MAX_MERGE_AT_ONCE` of them accumulate first, and each such merge multiplies a document's segment by `MERGE_FACTOR`.
    """
    for is_small, run in groupby(sizes, lambda size: size.fill_ratio < 0.5):
        for group in _pack_groups(run, len(sizes)) if is_small else ():
            is_complete, sources = is_last_flush or group[-1] != sizes[-1], group[-MAX_MERGE_AT_ONCE:]
            if is_complete:
                while sources and 2 * sources[0].file_size > sum_file_sizes(sources):
                    del sources[0]
                if len(sources) >= MIN_MERGE_FACTOR:
                    return sources
            elif len(sources) == MAX_MERGE_AT_ONCE and MERGE_FACTOR * sources[0].file_size <= sum_file_sizes(sources):
                return sources
    return []


def sum_file_sizes(group: MergeGroup) -> int:
    return sum(size.file_size for size in group)


def _pack_groups(sizes: Iterable[SegmentSize], max_count: int = MAX_MERGE_AT_ONCE) -> list[MergeGroup]:
    """Partition segments, in order, into groups that each fit in one segment. An oversized segment is its own group."""
    groups: list[MergeGroup] = []
    free_ratio = 0.0
    for size in sizes:
        fill_ratio = size.fill_ratio
        if not groups or fill_ratio > free_ratio or len(groups[-1]) == max_count or size.shard != groups[-1][0].shard:
            groups.append([])
            free_ratio = 1.0
        groups[-1].append(size)
        free_ratio -= fill_ratio
    return groups

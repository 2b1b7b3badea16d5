import math
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verosim.codec.segment_arrays import MAX_SEGMENT_DOCS
from verosim.indexer.merge_policy import (
    MAX_MERGE_AT_ONCE,
    MAX_MERGED_SIZE,
    MERGE_FACTOR,
    MIN_MERGE_FACTOR,
    MIN_TIER_SIZE,
    MergeCandidates,
    SegmentSize,
    find_flush_merge,
    find_forced_merges,
    find_tiered_merges,
    sum_file_sizes,
)

BYTES_PER_DOCUMENT = 250
FULL_SIZE = MAX_SEGMENT_DOCS * BYTES_PER_DOCUMENT
BYTE_COUNTS = st.integers(10, 27).flatmap(lambda bits: st.integers(1, 1 << bits))
LIVE_RATIOS = st.just(1.0) | st.floats(0.01, 1)
SEGMENT_NAMES = map(str, count())


def create_size(file_size, live_ratio=1.0, shard=0):
    return SegmentSize(shard, file_size, next(SEGMENT_NAMES), max(file_size // BYTES_PER_DOCUMENT, 1), live_ratio)


SIZE_LISTS = st.lists(st.builds(create_size, BYTE_COUNTS, LIVE_RATIOS, st.integers(0, 1)), min_size=10, max_size=80)


def replace_group(sizes, group):
    merged = create_size(sum_file_sizes(group))
    return [merged if size == group[0] else size for size in sizes if size not in group[1:]]


@given(SIZE_LISTS)
def test_find_tiered_merges_selects_full_tiers_and_every_half_deleted_segment(sizes):
    groups = find_tiered_merges(sizes)
    selected = [size for group in groups for size in group]
    assert len(selected) == len(set(selected))
    assert {size for size in sizes if size.live_ratio < 0.5} <= set(selected)
    assert groups == sorted(groups, key=sum_file_sizes)
    for group in groups:
        if len(group) == 1:
            assert group[0].live_ratio < 0.5
        else:
            assert len(group) >= MERGE_FACTOR or (len(group) >= 3 and sum(size.fill_ratio for size in group) > 2 / 3)
            assert group[-1].file_size < max(MIN_TIER_SIZE, MERGE_FACTOR * group[0].file_size)


@given(SIZE_LISTS, SIZE_LISTS)
def test_update_sizes_gives_the_merges_of_new_candidates(old_sizes, added_sizes):
    candidates, sizes = MergeCandidates(old_sizes), old_sizes[::2] + added_sizes
    candidates.update_sizes(sizes)
    assert candidates.find_merges() == find_tiered_merges(sizes)


@pytest.mark.parametrize("commit_bytes", [30_000, 1_000_000])
def test_find_tiered_merges_bounds_segment_count_and_write_amplification(commit_bytes):
    commit_count, sizes, rewritten_bytes = 3000, [create_size(FULL_SIZE)], 0
    for commit_index in range(commit_count):
        sizes.append(create_size(commit_bytes))
        while groups := find_tiered_merges(sizes):
            sizes = replace_group(sizes, groups[0])
            rewritten_bytes += sum_file_sizes(groups[0])
        assert len(sizes) <= 4 * MERGE_FACTOR + 1.5 * commit_index * commit_bytes / FULL_SIZE
    assert rewritten_bytes <= 4 * commit_count * commit_bytes


@pytest.mark.parametrize("flush_bytes", [100_000, 1_500_000, 9_000_000, 50_000_000, 200_000_000])
def test_find_flush_merge_bounds_segment_count_and_write_amplification(flush_bytes):
    flush_count, sizes, rewritten_bytes = min(3000, 10 * FULL_SIZE // flush_bytes), [], 0
    for flush_index in range(flush_count):
        sizes.append(create_size(flush_bytes))
        while group := find_flush_merge(sizes, flush_index == flush_count - 1):
            assert group == sizes[sizes.index(group[0]) :][: len(group)]
            assert MIN_MERGE_FACTOR <= len(group) <= MAX_MERGE_AT_ONCE
            assert sum(size.live_count for size in group) <= MAX_SEGMENT_DOCS
            sizes = replace_group(sizes, group)
            rewritten_bytes += sum_file_sizes(group)
        assert len(sizes) <= 3 * MAX_MERGE_AT_ONCE
    total_bytes = flush_count * flush_bytes
    assert len(sizes) <= 2 * math.ceil(total_bytes / FULL_SIZE) + 1
    assert rewritten_bytes <= (1 if FULL_SIZE / flush_bytes < MAX_MERGE_AT_ONCE else 3) * total_bytes


def test_find_forced_merges_skips_full_segments_and_a_single_small_one():
    full, with_deletions = create_size(FULL_SIZE), create_size(FULL_SIZE, 0.999)
    first, second, other_shard = create_size(2000), create_size(1000), create_size(1000, shard=1)
    assert find_forced_merges([]) == find_forced_merges([full, first, other_shard]) == []
    assert find_forced_merges([first, full, other_shard, second]) == [[first, second]]
    assert find_forced_merges([full, with_deletions]) == [[with_deletions]]


@given(st.lists(st.tuples(st.integers(0, 1), BYTE_COUNTS, st.integers(1, MAX_SEGMENT_DOCS), LIVE_RATIOS), max_size=200))
def test_every_selected_merge_fits_in_one_segment_of_one_shard(rows):
    sizes = [SegmentSize(shard, 8 * size, str(i), *live) for i, (shard, size, *live) in enumerate(rows)]
    for group in find_tiered_merges(sizes) + find_forced_merges(sizes):
        assert len(group) <= MAX_MERGE_AT_ONCE
        assert len({size.shard for size in group}) == 1
        assert sum(size.live_count for size in group) <= MAX_SEGMENT_DOCS
        assert sum_file_sizes(group) <= MAX_MERGED_SIZE * 1.000001

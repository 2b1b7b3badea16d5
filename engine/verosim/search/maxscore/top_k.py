"""The top-k queue: candidates, their threshold, and their final order by descending score and then by external id.

Blocks add candidates with an upper and a lower bound. A histogram of the lower bounds gives a threshold that k
documents are known to reach, so exact scoring can be deferred until few candidates remain.
"""

import math

import numpy as np

from verosim.arrays import F64, I32, I64
from verosim.codec.id_index import prefetch_external_id, read_external_id
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE, ReaderArrays
from verosim.jit import intrinsics as cpu
from verosim.jit import strings
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import select_float
from verosim.jit.structs import Struct

HISTOGRAM_SIZE = 1024
LANE_COUNT = 8
BISECTION_STEPS = 6
MAX_KEY = (1 << 63) - 1
MAX_RANK_SORT_SIZE = 256
"""Up to this bucket size, comparing all pairs is faster than sorting, because it is branchless."""


class TopKQueue(Struct):
    k: int
    threshold: float
    """No document with a lower score is in the top k. One with an equal score may be, by its external id."""
    tolerance: float
    """An upper bound of a score's rounding error."""
    doc_ids: I32
    scores: F64
    """Exact for the first `exact_count` candidates, and upper bounds for the rest."""
    count: int
    exact_count: int
    histogram: I32
    histogram_bins: I32
    """The bin of each candidate."""
    histogram_start: float
    bins_per_score: float
    threshold_bin: int
    count_from_threshold_bin: int
    # The bucket sort of the final order.
    sorter: strings.StringSorter
    buckets: I32
    bucket_starts: I32
    bucket_stops: I32
    items: I32
    score_keys: I64
    id_keys: I64
    scratch_scores: F64


def create_top_k_queue(k: int) -> TopKQueue:
    capacity = 2 * k + 2 * MAX_BLOCK_SIZE
    queue = TopKQueue(histogram=np.empty(HISTOGRAM_SIZE, np.int32), sorter=strings.create_string_sorter(capacity))
    queue.doc_ids, queue.histogram_bins, queue.items = np.empty((3, capacity), np.int32)
    queue.buckets, queue.bucket_starts, queue.bucket_stops = np.empty((3, capacity), np.int32)
    queue.scores, queue.scratch_scores = np.empty((2, capacity))
    queue.score_keys, queue.id_keys = np.empty((2, capacity + LANE_COUNT), np.int64)
    return queue


@inline_kernel
def reset_queue(queue: TopKQueue, min_score: float, max_score: float, tolerance: float) -> None:
    """Start a query whose scores are expected, but not required, to be between `min_score` and `max_score`."""
    queue.threshold, queue.tolerance, histogram = -math.inf, tolerance, queue.histogram
    queue.count = queue.exact_count = queue.threshold_bin = queue.count_from_threshold_bin = 0
    queue.histogram_start, queue.bins_per_score = min_score, (HISTOGRAM_SIZE - 1) / (max_score - min_score + tolerance)
    for i in range(HISTOGRAM_SIZE):
        histogram[i] = 0


@inline_kernel
def _add_to_histogram(queue: TopKQueue, candidate: int, lower_bound: float) -> None:
    position = (lower_bound - queue.histogram_start) * queue.bins_per_score
    capped_position = select_float(position < HISTOGRAM_SIZE - 1, position, HISTOGRAM_SIZE - 1.0)
    position = select_float(position > 0, capped_position, 0.0)
    queue.histogram_bins[candidate] = bin_index = int(position)
    queue.histogram[bin_index] += 1
    queue.count_from_threshold_bin += bin_index >= queue.threshold_bin


@inline_kernel
def add_candidate(queue: TopKQueue, doc_id: int, upper_bound: float, lower_bound: float) -> None:
    """There is capacity for a whole block of candidates whenever `is_full` is false."""
    count = queue.count
    queue.doc_ids[count], queue.scores[count] = doc_id, upper_bound
    _add_to_histogram(queue, count, lower_bound)
    queue.count = count + 1


@inline_kernel
def is_full(queue: TopKQueue) -> bool:
    return queue.count + MAX_BLOCK_SIZE > len(queue.doc_ids)


@inline_kernel
def update_threshold(queue: TopKQueue) -> None:
    bin_index, count, histogram = queue.threshold_bin, queue.count_from_threshold_bin, queue.histogram
    while count - histogram[bin_index] >= queue.k:
        count -= histogram[bin_index]
        bin_index += 1
    if bin_index > queue.threshold_bin:
        queue.threshold_bin, queue.count_from_threshold_bin = bin_index, count
        bin_start = queue.histogram_start + bin_index / queue.bins_per_score
        queue.threshold = max(queue.threshold, bin_start - queue.tolerance)


@internal_kernel
def prune_candidates(queue: TopKQueue, start: int) -> None:
    """Remove the candidates at `start` or later whose score is below the threshold."""
    doc_ids, scores, bins, count, threshold = queue.doc_ids, queue.scores, queue.histogram_bins, start, queue.threshold
    for i in range(start, queue.count):
        score = scores[i]
        doc_ids[count], scores[count], bins[count] = doc_ids[i], score, bins[i]
        count += score >= threshold  # Branchless compaction.
    queue.count = count


@internal_kernel
def partition_best_candidates(queue: TopKQueue) -> int:
    """Move at least k of the highest upper bounds to the front of the inexact candidates, and return their end."""
    doc_ids, scores, bins, stop = queue.doc_ids, queue.scores, queue.histogram_bins, queue.exact_count
    low, high = math.inf, -math.inf
    for i in range(stop, queue.count):
        low, high = min(low, scores[i]), max(high, scores[i])
    min_count = max(queue.k, (queue.count - stop) // 8)
    for _ in range(BISECTION_STEPS if queue.count - stop > min_count else 0):
        middle, count = (low + high) / 2, 0
        for i in range(stop, queue.count):
            count += scores[i] >= middle
        low, high = (middle, high) if count >= min_count else (low, middle)
    for i in range(stop, queue.count):
        if scores[i] >= low:
            doc_ids[i], doc_ids[stop] = doc_ids[stop], doc_ids[i]
            scores[i], scores[stop] = scores[stop], scores[i]
            bins[i], bins[stop] = bins[stop], bins[i]
            stop += 1
    return stop


@inline_kernel
def mark_exact(queue: TopKQueue, stop: int) -> None:
    """Record that the candidates before `stop` have exact scores, which replace their bounds in the histogram."""
    for i in range(queue.exact_count, stop):
        queue.histogram[queue.histogram_bins[i]] -= 1
        queue.count_from_threshold_bin -= queue.histogram_bins[i] >= queue.threshold_bin
        _add_to_histogram(queue, i, queue.scores[i])
    update_threshold(queue)
    queue.exact_count = stop


@inline_kernel
def _get_descending_key(score: float) -> int:
    bits = cpu.float_to_bits(score + 0.0)  # Adding zero converts −0 to 0.
    return ~(bits ^ cpu.shift_right(bits >> 63, 1))


@internal_kernel
def _distribute_to_buckets(queue: TopKQueue, scores: F64) -> None:
    """Partition the candidates by score into as many buckets as there are candidates."""
    sorter, buckets, starts, stops = queue.sorter, queue.buckets, queue.bucket_starts, queue.bucket_stops
    count, min_score, max_score, start = len(scores), math.inf, -math.inf, 0
    for i in range(count):
        min_score = min(min_score, select_float(scores[i] > -math.inf, scores[i], min_score))
        max_score, stops[i] = max(max_score, scores[i]), 0
    scale = (count - 1) / (max_score - min_score)
    for i in range(count):
        position = select_float(scores[i] < max_score, (max_score - scores[i]) * scale, 0.0)
        buckets[i] = int(select_float((position >= 0) & (position < count - 1), position, count - 1.0))
        stops[buckets[i]] += 1
    for bucket in range(count):
        starts[bucket] = start
        start, stops[bucket] = start + stops[bucket], start
    prefix_size = sorter.sizes[0]  # The ids of many collections have a common prefix.
    for i in range(count):
        prefix_size = strings.measure_common_prefix(
            strings.get_sort_string(sorter, 0)[:prefix_size], strings.get_sort_string(sorter, i)
        )
    items = queue.items
    score_keys = queue.score_keys
    id_keys = queue.id_keys
    major_keys = sorter.major_keys
    minor_keys = sorter.minor_keys
    for i in range(count):
        target = stops[buckets[i]]
        items[target], stops[buckets[i]] = i, target + 1
        score_keys[target] = major_keys[i] = _get_descending_key(scores[i])
        id_keys[target] = minor_keys[i] = strings.get_sort_key(strings.get_sort_string(sorter, i), prefix_size)
    for i in range(count, count + LANE_COUNT):
        score_keys[i] = id_keys[i] = MAX_KEY


@internal_kernel
def _sort_buckets(queue: TopKQueue, count: int) -> None:
    """Write the final order to the sorter: by rank sort, or by merge sort where a bucket is large or has equal keys."""
    buckets, starts, stops, order = queue.buckets, queue.bucket_starts, queue.bucket_stops, queue.sorter.order
    items, score_keys, id_keys, needs_merge_sort = queue.items, queue.score_keys, queue.id_keys, False
    for i in range(count):
        start, stop = starts[buckets[items[i]]], stops[buckets[items[i]]]
        rank, equal_count = start, 0
        # Lanes past the end of the bucket have lower scores, so they do not count.
        for first in range(start, cpu.select(stop - start > MAX_RANK_SORT_SIZE, start, stop), LANE_COUNT):
            higher_scores, equal_scores = cpu.compare_8(score_keys, first, score_keys[i])
            smaller_ids, equal_ids = cpu.compare_8(id_keys, first, id_keys[i])
            rank += cpu.count_ones(higher_scores | (equal_scores & smaller_ids))
            equal_count += cpu.count_ones(equal_scores & equal_ids)
        order[rank] = items[i]
        needs_merge_sort |= equal_count != 1
        if needs_merge_sort and i == stop - 1:
            for j in range(start, stop):
                order[j] = items[j]
            strings.sort_items(queue.sorter, order[start:stop])
            needs_merge_sort = False


@internal_kernel
def select_top_k(queue: TopKQueue, reader: ReaderArrays) -> None:
    """Sort the candidates, which all have exact scores, and keep the first k. The sorter then has their ids."""
    prune_candidates(queue, 0)
    sorter, doc_ids, scores = queue.sorter, queue.doc_ids, queue.scores
    for i in range(queue.count):
        prefetch_external_id(reader, doc_ids[i])
    for i in range(queue.count):
        external_id = read_external_id(reader, doc_ids[i])
        cpu.prefetch(cpu.get_address(external_id))
        strings.set_sort_item(sorter, i, 0, 0, external_id)
    _distribute_to_buckets(queue, scores[: queue.count])
    _sort_buckets(queue, queue.count)
    queue.count = queue.exact_count = min(queue.count, queue.k)
    scratch_doc_ids, scratch_scores, order = queue.items, queue.scratch_scores, sorter.order
    for i in range(queue.count):
        scratch_doc_ids[i], scratch_scores[i] = doc_ids[order[i]], scores[order[i]]
    for i in range(queue.count):
        doc_ids[i], scores[i] = scratch_doc_ids[i], scratch_scores[i]
    if queue.count == queue.k:
        queue.threshold = max(queue.threshold, scores[queue.k - 1])

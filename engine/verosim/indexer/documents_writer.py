"""Turns a stream of batches into segments. The calling thread reads, a pool analyzes, and all threads flush."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import chain, islice

import numpy as np
from xxhash import xxh3_64_intdigest

from verosim.arrays import I64
from verosim.codec.segment_arrays import MAX_SEGMENT_DOCS
from verosim.indexer.config import DuplicatePolicy, WriterConfig, create_duplicate_error, create_executor
from verosim.indexer.merge_policy import find_flush_merge, measure_segment
from verosim.indexer.segment_merger import merge_segments
from verosim.indexer.segment_writer import AnalyzedBatch, SegmentWriter, TermVectorBatch
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.document_batch import DocumentBatch, select_rows

type ShardedBatch = list[tuple[int, DocumentBatch | TermVectorBatch]]
"""One input batch, partitioned by shard."""
type FlushCallback = Callable[[int, list[SegmentReader]], None]
"""Receives the number of batches that are flushed so far, and their segments."""


def compute_shards(external_ids: list[str], shard_count: int) -> I64:
    """Return the shard of each external id. Part of the file format."""
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, external_ids)), np.uint64, len(external_ids))
    return (hashes % np.uint64(shard_count)).astype(np.int64)


def route_batch(batch: DocumentBatch, shard_count: int) -> Iterator[tuple[int, DocumentBatch]]:
    if shard_count == 1:
        yield 0, batch
        return
    shards = compute_shards(batch.ids, shard_count)
    for shard in np.unique(shards).tolist():
        yield shard, select_rows(batch, np.flatnonzero(shards == shard).tolist())


def write_segments(
    config: WriterConfig,
    batches: Iterable[ShardedBatch],
    policy: DuplicatePolicy,
    on_flush: FlushCallback | None = None,
) -> list[SegmentReader]:
    """Write new segments, each shard's in input order. A failure leaves unreferenced files."""
    batches = iter(batches)
    first = list(islice(batches, 2))
    writer = DocumentsWriter(config, policy, config.budget.thread_count if len(first) > 1 else 1)
    try:
        with writer.executor:
            for batch_count, batch in enumerate(chain((first.pop(0) for _ in range(len(first))), batches)):
                if writer.is_full(batch):
                    merged_sources = writer.flush(is_last=False)
                    if on_flush:
                        on_flush(batch_count, writer.segments)
                    for segment in merged_sources:  # The checkpoint no longer references them.
                        with suppress(OSError):  # The commit tries again.
                            segment.core.container.path.unlink()
                    merged_sources.clear()
                writer.submit_batch(batch)
            writer.flush(is_last=True)
            return writer.segments
    finally:
        writer.close()


class DocumentsWriter:
    """Has a segment writer for each shard that received documents since the last flush."""

    def __init__(self, config: WriterConfig, policy: DuplicatePolicy, thread_count: int) -> None:
        self._config, self._policy, self._thread_count = config, policy, thread_count
        self.executor: Executor = create_executor(thread_count)
        self._writers: dict[int, SegmentWriter] = {}
        self._in_flight: deque[tuple[SegmentWriter, Future[AnalyzedBatch]]] = deque()
        self._flushed: dict[int, list[SegmentReader]] = {}

    @property
    def segments(self) -> list[SegmentReader]:
        return list(chain.from_iterable(self._flushed.values()))

    def is_full(self, next_batch: ShardedBatch) -> bool:
        doc_counts = (
            self._writers[shard].submitted_doc_count + len(b.ids) for shard, b in next_batch if shard in self._writers
        )
        memory_bytes = sum(writer.memory_bytes for writer in self._writers.values())
        return max(doc_counts, default=0) > MAX_SEGMENT_DOCS or memory_bytes > self._config.budget.segment_bytes

    def submit_batch(self, sharded_batch: ShardedBatch) -> None:
        for shard, batch in sharded_batch:
            if batch.ids:
                writer = self._writers[shard] = self._writers.get(shard) or SegmentWriter(self._config)
                writer.submitted_doc_count += len(batch.ids)
                self._in_flight.append((writer, self.executor.submit(writer.analyze_batch, batch)))
                self._drain_batches(2 * self._thread_count)

    def _drain_batches(self, max_in_flight: int) -> None:
        while self._in_flight and (len(self._in_flight) > max_in_flight or self._in_flight[0][1].done()):
            writer, future = self._in_flight.popleft()
            writer.add_batch(future.result())

    def flush(self, is_last: bool) -> list[SegmentReader]:
        """Flush every shard and run the merges that this makes due. Return the segments that were merged away."""
        self._drain_batches(0)
        keep_first, merged_sources = self._policy != "replace", []
        for shard in sorted(self._writers):
            core = self._writers[shard].flush(self.executor, self._thread_count, keep_first)
            del self._writers[shard]
            self._flushed.setdefault(shard, []).append(
                self._check_duplicates(SegmentReader.from_new_segment(core, shard))
            )
            core.container.release_pages()
        for segments in self._flushed.values():
            # Merges use the load's threads, since the allocator keeps a thread's freed memory for that thread.
            while group := find_flush_merge(sizes := list(map(measure_segment, segments)), is_last):
                sources = slice(sizes.index(group[0]), sizes.index(group[-1]) + 1)
                merged_sources += segments[sources]
                merged = merge_segments(self._config, segments[sources], self.executor, keep_first)
                segments[sources] = [self._check_duplicates(merged)]
        return merged_sources

    def _check_duplicates(self, segment: SegmentReader) -> SegmentReader:
        if self._policy == "fail" and segment.deleted_count:
            doc_ids = segment.core.read_superseded_doc_ids()[:1]
            raise create_duplicate_error(IndexReader([segment]).read_external_ids(doc_ids)[0])
        return segment

    def close(self) -> None:
        for writer in self._writers.values():
            writer.serializer.container.close()

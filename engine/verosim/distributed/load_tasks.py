"""The worker tasks of a load.

Each task writes only new files with unique names, and returns the names. A file has no effect until the client lists
it in a manifest, so a task may run twice, or continue after its worker was marked as failed.
"""

import time
from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from verosim.codec.segment import SegmentCore
from verosim.distributed.connection import POLL_INTERVAL, publish_event
from verosim.distributed.spills import ChunkWriter, Spill, read_chunks, write_rejects, write_spill
from verosim.errors import ClusterError, InputError
from verosim.indexer.config import DuplicatePolicy, WriterConfig
from verosim.indexer.documents_writer import ShardedBatch, write_segments
from verosim.indexer.transaction import PendingSegments
from verosim.ingest import ReadOptions, Split, read_batches
from verosim.ingest.batch_reader import translate_read_errors
from verosim.ingest.split_stream import count_lines
from verosim.reader.segment_reader import SegmentReader, open_segments
from verosim.schema.document_batch import DocumentBatch, rebatch
from verosim.schema.document_parser import list_field_names, parse_stored_documents
from verosim_storage.container import FileRef
from verosim_storage.directory import SegmentEntry

type NewSegments = list[tuple[int, FileRef]]
"""Pairs of a shard and a segment file, in input order."""


class LoadContext(NamedTuple):
    """The arguments that all tasks of one load share."""

    config: WriterConfig
    options: ReadOptions
    policy: DuplicatePolicy
    marker_path: Path
    """A file in the index directory that exists while the load runs. A task stops if it is missing."""

    def check_marker(self) -> None:
        if not self.marker_path.exists():
            raise ClusterError(
                f"a worker does not see this load's files in {self.marker_path.parent}; "
                "the index must be on storage that every worker has at that path"
            )


@dataclass
class ReadResult:
    valid_count: int = 0
    byte_count: int = 0
    searched_fields: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    reject_file: FileRef | None = None
    segments: NewSegments = field(default_factory=list)
    spills: list[Spill] = field(default_factory=list)


def count_split_lines(context: LoadContext, splits: list[Split]) -> list[int]:
    """Return each split's line count, or zero if it is not a range of lines."""
    counts = []
    for split in splits:
        context.check_marker()
        with translate_read_errors(split.source, context.options):
            is_range = split.stop is not None and split.format != "parquet"
            counts.append(count_lines(split.path, split.start, split.stop or 0) if is_range else 0)
    return counts


def read_partition(context: LoadContext, partition_index: int, splits: list[Split], use_spills: bool) -> ReadResult:
    """Check that the files are unchanged, and run `read_splits` with progress events."""
    context.check_marker()
    for path, expected_mtime in {split.path: split.mtime_ns for split in splits}.items():
        with translate_read_errors(path, context.options):
            if Path(path).stat().st_mtime_ns != expected_mtime:
                raise InputError(f"{path}: the file has changed since the load began, or differs on a worker")
    last_event_time = time.monotonic()

    def publish_progress(result: ReadResult) -> None:
        nonlocal last_event_time
        if time.monotonic() - last_event_time > POLL_INTERVAL:
            last_event_time = time.monotonic()
            publish_event((context.marker_path.name, partition_index, result.valid_count, result.byte_count))

    return read_splits(context, splits, use_spills, publish_progress)


def read_splits(
    context: LoadContext, splits: list[Split], use_spills: bool, on_batch: Callable[[ReadResult], None]
) -> ReadResult:
    """Write the documents of `splits` as segments of every shard, or as spills."""
    context.check_marker()
    result, reject_writer = ReadResult(), ChunkWriter(context.config.directory)
    options = replace(context.options, partial=True, store=context.options.store or use_spills)

    def iter_batches() -> Iterator[DocumentBatch]:
        for batch in read_batches(splits, options):
            context.check_marker()
            result.valid_count += len(batch.ids)
            result.byte_count += batch.consumed_bytes
            result.searched_fields.update(batch.texts)
            result.fields.update(list_field_names(batch))
            if batch.rejected:
                write_rejects(reject_writer, batch.rejected)
            on_batch(result)
            yield batch

    batches = iter_batches()
    if use_spills:
        while spill := write_spill(context.config, batches):
            result.spills.append(spill)
    else:
        result.segments = _list_files(PendingSegments(context.config).write_batches(batches, context.policy))
    result.reject_file = reject_writer.finish()
    return result


def index_spills(context: LoadContext, shard: int, files: list[FileRef]) -> NewSegments:
    context.check_marker()
    directory, settings, budget = context.config

    def iter_batches() -> Iterator[DocumentBatch]:
        for file in files:
            for ids, documents in read_chunks(directory, file, shard, tuple[list[str], list[bytes]]):
                context.check_marker()
                yield parse_stored_documents(ids, documents, settings.parser_options)

    batches: Iterator[ShardedBatch] = ([(shard, batch)] for batch in rebatch(iter_batches(), budget.batch_bytes))
    return _list_files(write_segments(context.config, batches, context.policy))


def merge_shard(context: LoadContext, shard: int, old: list[SegmentEntry], new: list[FileRef]) -> list[SegmentEntry]:
    """Add the `new` segments to the `old`, deduplicate and merge them, and return the entries to commit."""
    context.check_marker()
    directory = context.config.directory
    pending = PendingSegments(context.config, open_segments(directory, old))
    new_segments = [SegmentReader.from_new_segment(SegmentCore(directory.open_container(file)), shard) for file in new]
    pending.add_segments(new_segments, context.policy)
    pending.prepare_commit()
    return [segment.entry for segment in pending.segments]


def _list_files(segments: list[SegmentReader]) -> NewSegments:
    return [(segment.entry.shard, segment.entry.file) for segment in segments]

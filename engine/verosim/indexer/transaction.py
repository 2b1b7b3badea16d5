"""Uncommitted changes to the set of segments, and their commit."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from verosim.arrays import I32
from verosim.codec.live_docs import write_live_docs
from verosim.indexer.checkpoint import CHECKPOINT_FILE_NAME, read_checkpoint
from verosim.indexer.config import DuplicatePolicy, MemoryBudget, WriterConfig, create_executor
from verosim.indexer.deduplication import deduplicate_segments
from verosim.indexer.documents_writer import FlushCallback, ShardedBatch, route_batch, write_segments
from verosim.indexer.merge_policy import (
    MergeGroup,
    SegmentSize,
    find_forced_merges,
    find_tiered_merges,
    measure_segment,
)
from verosim.indexer.segment_merger import merge_segments
from verosim.reader.index_reader import IndexReader
from verosim.reader.reader_manager import IndexCommit, ReaderManager
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.document_batch import DocumentBatch, rebatch
from verosim.schema.evolution import migrate_documents, requires_reindexing
from verosim.schema.settings import Settings
from verosim.search.doc_values.retired_fields import update_retired_fields
from verosim_storage.directory import Manifest
from verosim_storage.errors import StorageError, translate_os_errors
from verosim_storage.write_lock import WriteLock

MIN_THREADED_MERGE_SIZE = 4_000_000
"""Below this size in bytes, starting threads costs more than it saves."""


class PendingSegments:
    """Writes files but commits none, so it needs no lock. A step that fails leaves `segments` unchanged."""

    def __init__(self, config: WriterConfig, segments: Iterable[SegmentReader] = ()) -> None:
        self.config, self.segments = config, list(segments)

    @property
    def live_count(self) -> int:
        return sum(segment.entry.live_count for segment in self.segments)

    def write_batches(
        self, batches: Iterable[DocumentBatch], policy: DuplicatePolicy, on_flush: FlushCallback | None = None
    ) -> list[SegmentReader]:
        """Write new segments, without adding them."""
        sharded: Iterable[ShardedBatch] = (list(route_batch(batch, self.config.settings.shards)) for batch in batches)
        return write_segments(self.config, sharded, policy, on_flush)

    def add_segments(self, new_segments: list[SegmentReader], policy: DuplicatePolicy) -> None:
        """`new_segments` are in input order."""
        segments = self.segments
        for shard in sorted({segment.entry.shard for segment in new_segments}):
            old, new = ([s for s in group if s.entry.shard == shard] for group in (segments, new_segments))
            others = [segment for segment in segments if segment.entry.shard != shard]
            segments = others + deduplicate_segments(old, new, policy, self.config.budget.memory_bytes)
        self.segments = [segment for segment in segments if segment.entry.live_count]

    def get_segments(self, names: Iterable[str]) -> list[SegmentReader]:
        """Return the segments with these file names, in insertion order."""
        selected_names = set(names)
        return [segment for segment in self.segments if segment.entry.file.name in selected_names]

    def replace_segments(self, sources: list[SegmentReader], merged: SegmentReader) -> None:
        """`merged` takes the position of the first source, so that merging consecutive segments keeps their order."""
        self.segments = [merged if s is sources[0] else s for s in self.segments if s not in sources[1:]]

    def merge_group(self, group: MergeGroup) -> None:
        sources = self.get_segments(size.name for size in group)
        is_large = sum(segment.entry.file.size for segment in sources) > MIN_THREADED_MERGE_SIZE
        with create_executor(self.config.budget.thread_count if is_large else 1) as executor:
            self.replace_segments(sources, merge_segments(self.config, sources, executor))

    def _run_merges(self, find_merges: Callable[[Iterable[SegmentSize]], list[MergeGroup]]) -> None:
        while groups := find_merges(map(measure_segment, self.segments)):
            for group in groups:
                self.merge_group(group)

    def run_due_merges(self) -> None:
        self._run_merges(find_tiered_merges)

    def force_merge(self) -> None:
        self._run_merges(find_forced_merges)

    def prepare_commit(self) -> None:
        """Run the merges that are due and write the live docs, after which a manifest can list the entries."""
        self.run_due_merges()
        if unsaved := [segment for segment in self.segments if segment.deleted_count and not segment.live_docs_file]:
            file = write_live_docs(self.config.directory, {s.entry.file.name: s.live_docs for s in unsaved})
            self.segments = [s.with_live_docs_file(file) if s in unsaved else s for s in self.segments]


class Transaction(PendingSegments):
    """Holds the write lock from construction until `close`. `is_merge` is as in `WriteLock`."""

    def __init__(self, manager: ReaderManager, budget: MemoryBudget, timeout: float, *, is_merge: bool = False) -> None:
        self.manager, self.directory, self.process_id = manager, manager.directory, os.getpid()
        self._lock = WriteLock(self.directory.path, timeout, is_merge=is_merge)
        try:
            self.base = manager.get_latest_commit(force_read=True)
            settings = self.base.settings
            super().__init__(WriterConfig(self.directory, settings, budget), self.base.reader.segments)
            self._reader = self.base.reader
            self._durable_manifest: Manifest | None = self.base.manifest
            self._uncommitted_paths: set[Path] = set()
            if settings.needs_reindexing and not is_merge:
                logging.getLogger("verosim").info(f"re-indexing {self.directory.path} for the installed PyStemmer")
                self.reindex(settings.with_installed_versions())
        except BaseException:
            self._lock.release()
            raise

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def reader(self) -> IndexReader:
        """A reader that includes the uncommitted changes."""
        if self._reader.segments != self.segments:
            self._reader = IndexReader(self.segments)
        return self._reader

    @property
    def has_changes(self) -> bool:
        return self.settings is not self.base.settings or self.segments != self.base.reader.segments

    def list_retired_fields(self) -> tuple[str, ...]:
        if self.settings.lean:
            return ()
        old, new = ([segment.core for segment in group] for group in (self.base.reader.segments, self.segments))
        return update_retired_fields(self.base.manifest.retired_fields, old, new)

    def delete_documents(self, doc_ids: I32) -> None:
        """Delete sorted live doc ids of `reader`."""
        self.segments = [segment for segment in self.reader.apply_deletions(doc_ids) if segment.entry.live_count]

    def update_documents(self, external_ids: list[str], new_segments: list[SegmentReader]) -> None:
        """Delete those of `external_ids` that exist, and add segments whose ids are a distinct subset of them."""
        doc_ids = self.reader.find_doc_ids(external_ids)
        if doc_ids.max() >= 0:
            self.delete_documents(np.sort(doc_ids[doc_ids >= 0]))
        self.segments = self.segments + new_segments

    def reindex(self, settings: Settings) -> None:
        """Replace all segments by ones built from their stored documents with `settings`."""
        reader, config = self.reader, self.config._replace(settings=settings)
        batches = migrate_documents(reader.iter_live_documents(), self.settings, settings)
        with reader.verify_while_copying():
            segments = PendingSegments(config).write_batches(rebatch(batches, config.budget.batch_bytes), "replace")
        self.config, self.segments = config, segments

    def update_settings(self, settings: Settings) -> None:
        """Commit `settings`, after re-indexing if they change how documents are checked or indexed."""
        if settings == self.settings:
            return self.commit()
        if self.segments and requires_reindexing(self.settings, settings):
            self.settings.require_full_index("re-index its documents for a new schema")
            self.reindex(settings)
        else:
            if settings.fields.keys() - self.settings.fields.keys() and not settings.lean:
                for _ in migrate_documents(self.reader.iter_live_documents(), self.settings, settings):
                    pass  # A field that was already searched only needs its values checked.
            self.config = self.config._replace(settings=settings)
        return self.commit(before_manifest=self.delete_checkpoint)  # Its segments were written under the old settings.

    def merge_uncommitted(self) -> None:
        """Keep the segment count of a long transaction logarithmic, and delete the files that it no longer needs."""
        committed_names = {entry.file.name for entry in self.base.manifest.segments}
        paths = (segment.core.container.path for segment in self.segments)
        self._uncommitted_paths.update(path for path in paths if path.name not in committed_names)
        self._run_merges(lambda sizes: find_tiered_merges(size for size in sizes if size.name not in committed_names))
        referenced_paths = {segment.core.container.path for segment in self.segments}
        for path in self._uncommitted_paths - referenced_paths:
            with suppress(OSError):  # `delete_unreferenced_files` tries again.
                path.unlink()
        self._uncommitted_paths &= referenced_paths

    def commit(self, before_manifest: Callable[[], None] | None = None) -> None:
        """The changes are durable when this returns."""
        base, has_new_settings = self.base.manifest, self.settings is not self.base.settings
        if has_changes := self.has_changes:
            self.prepare_commit()
        if before_manifest:
            before_manifest()
        if has_changes:
            settings = self.settings.to_json() if has_new_settings else base.settings
            entries = tuple(segment.entry for segment in self.segments)
            manifest = Manifest(base.generation + 1, settings, entries, self.list_retired_fields())
            if not self._lock.is_held:
                raise StorageError(f"cannot commit to {self.directory.path}: it or its lock was deleted or replaced")
            self._durable_manifest = None  # Until the write returns, either manifest may be the one on disk.
            self.directory.write_manifest(manifest)
            self._durable_manifest = manifest
            self.manager.set_latest_commit(IndexCommit(self.directory, manifest, self.settings, self.segments))

    def delete_checkpoint(self) -> None:
        if self._lock.is_held:
            with translate_os_errors("delete", path := self.directory.path / CHECKPOINT_FILE_NAME):
                path.unlink(missing_ok=True)

    def delete_unreferenced_files(self) -> None:
        """Delete every index file that neither the last commit nor a load checkpoint references."""
        if not self._lock.is_held:
            return
        with suppress(StorageError):
            files = (self._durable_manifest or self.directory.read_manifest()).files
            if os.access(self.directory.path / CHECKPOINT_FILE_NAME, os.F_OK) and (
                checkpoint := read_checkpoint(self.directory)
            ):
                files.update(file for file, _ in checkpoint.segments)
            has_committed = self._durable_manifest is not None and self._durable_manifest is not self.base.manifest
            self.directory.delete_unreferenced_files((file.name for file in files), is_synced=has_committed)

    def close(self) -> None:
        """Discard uncommitted changes and release the lock. In a forked child, do nothing."""
        if self.process_id == os.getpid():
            try:
                self.delete_unreferenced_files()
            finally:
                self._lock.release()

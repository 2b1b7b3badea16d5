"""Writes the live documents of a format-1 commit as segments of the current format."""

import logging
from collections.abc import Iterator
from copy import replace
from itertools import groupby, pairwise
from operator import attrgetter
from time import monotonic

import numpy as np

from verosim.indexer.bulk_loader import ProgressCallback
from verosim.indexer.config import MemoryBudget, WriterConfig
from verosim.indexer.documents_writer import ShardedBatch, write_segments
from verosim.indexer.segment_writer import TermVectorBatch
from verosim.migration.format_1 import Format1Commit, Format1Segment
from verosim.schema.document_batch import DocumentBatch, rebatch
from verosim.schema.document_parser import ParserOptions, parse_stored_documents
from verosim.schema.settings import Settings
from verosim.tools.ciff_import import BYTES_PER_TOKEN, DOCUMENT_OVERHEAD, scatter_postings
from verosim.tools.file_origins import write_origins
from verosim_storage.directory import Directory, Manifest, SegmentEntry

LOG_INTERVAL_SECONDS = 5
logger = logging.getLogger("verosim")


def convert_commit(
    source: Format1Commit, target: Directory, budget: MemoryBudget, progress: ProgressCallback | None = None
) -> Manifest:
    """Write the new files to `target`, and return the manifest that would commit them."""
    settings = Settings.from_json(source.manifest.settings)
    if settings.needs_reindexing:
        settings = replace(settings, analyzer=settings.analyzer.with_installed_versions())
    config, get_shard = WriterConfig(target, settings, budget), attrgetter("shard")
    tracker = _ProgressTracker(source, progress)
    new_entries: list[SegmentEntry] = []
    for shard, entries in groupby(sorted(source.manifest.segments, key=get_shard), get_shard):
        segments = (Format1Segment(source.path, entry) for entry in entries)
        batches = _read_term_vectors(segments, budget) if settings.lean else _read_documents(segments, config)
        new_entries += [segment.entry for segment in write_segments(config, tracker.track(shard, batches), "fail")]
    if source.origins:  # Release 1.0 does not read this file, so it can be replaced before the commit.
        write_origins(target, source.origins)
    return Manifest(source.manifest.generation + 1, settings.to_json(), tuple(new_entries))


def _read_documents(segments: Iterator[Format1Segment], config: WriterConfig) -> Iterator[DocumentBatch]:
    options, batch_bytes = config.settings.create_options(ParserOptions), config.budget.batch_bytes
    batches = (
        parse_stored_documents(ids, documents, options)
        for segment in segments
        for ids, documents in segment.iter_live_documents(batch_bytes)
    )
    return rebatch(batches, batch_bytes)


def _read_term_vectors(segments: Iterator[Format1Segment], budget: MemoryBudget) -> Iterator[TermVectorBatch]:
    """Transpose the postings of as many documents at a time as the budget allows."""
    for segment in segments:
        live_ids = np.flatnonzero(segment.is_live)
        lengths = segment.read_lengths()[live_ids]
        batch_indexes = (lengths + DOCUMENT_OVERHEAD).cumsum() // (budget.segment_bytes // BYTES_PER_TOKEN)
        for start, stop in pairwise([*np.flatnonzero(np.diff(batch_indexes, prepend=-1)).tolist(), len(live_ids)]):
            doc_ids, ends = live_ids[start:stop], lengths[start:stop].cumsum()
            starts, cursors = ends - lengths[start:stop], np.full(len(segment.is_live), -1)
            cursors[doc_ids] = starts
            tokens, terms = np.zeros(ends[-1], np.int32), [b""]
            for lists in segment.iter_postings(int(doc_ids[0]), int(doc_ids[-1]) + 1, budget.batch_bytes):
                postings, used_terms = (lists.ends, lists.doc_ids, lists.frequencies), np.empty_like(lists.ends)
                used_count = scatter_postings(*postings, len(terms), cursors, tokens, used_terms)
                terms += map(lists.terms.__getitem__, used_terms[:used_count].tolist())
            # An imported document may have fewer tokens than its length.
            tokens, ends = tokens[tokens > 0], (cursors[doc_ids] - starts).cumsum()
            ids = segment.read_external_ids(doc_ids)
            yield TermVectorBatch(ids, b"\0".join([*terms, b""]), tokens, ends, lengths[start:stop])


class _ProgressTracker:
    """Reports to the callback, or else to the log."""

    def __init__(self, source: Format1Commit, callback: ProgressCallback | None) -> None:
        self._source, self._callback, self._doc_count, self._log_time = source, callback, 0, monotonic()

    def track(self, shard: int, batches: Iterator[DocumentBatch | TermVectorBatch]) -> Iterator[ShardedBatch]:
        source = self._source
        for batch in batches:
            yield [(shard, batch)]
            self._doc_count += len(batch.ids)
            if self._callback:
                self._callback(self._doc_count, source.size * self._doc_count // source.doc_count, source.size)
            elif monotonic() - self._log_time >= LOG_INTERVAL_SECONDS:
                logger.warning(f"converted {self._doc_count:,} of {source.doc_count:,} documents")
                self._log_time = monotonic()

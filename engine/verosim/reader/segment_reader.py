"""A segment with the live docs of one commit."""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import compress
from typing import Self

import numpy as np

from verosim.arrays import I32, Bitset
from verosim.codec.live_docs import read_live_docs
from verosim.codec.postings import get_max_frequent_lists
from verosim.codec.segment import SegmentCore
from verosim.codec.segment_arrays import LiveSegmentArrays
from verosim.codec.stored_fields import ChunkRange
from verosim.codec.streams import POSTINGS
from verosim.jit.bitsets import create_bitset, get_bits, list_doc_ids
from verosim_storage.container import ContainerReader, FileRef
from verosim_storage.directory import Directory, SegmentEntry


class SegmentReader:
    """Immutable: a deletion creates a new reader that shares `core`."""

    def __init__(
        self,
        core: SegmentCore,
        entry: SegmentEntry,
        live_docs: Bitset | None = None,
        live_docs_file: ContainerReader | None = None,
    ) -> None:
        if live_docs is None:
            live_docs = np.zeros(core.max_doc // 64, np.int64)
            live_docs[: entry.doc_count >> 6] = -1
            live_docs[entry.doc_count >> 6 :][:1] = (1 << (entry.doc_count & 63)) - 1
        self.core, self.entry, self.live_docs, self.live_docs_file = core, entry, live_docs, live_docs_file
        self.deleted_count = entry.doc_count - entry.live_count
        max_frequent_lists = get_max_frequent_lists(core.streams.sizes[POSTINGS], core.arrays.block_count)
        self.arrays = LiveSegmentArrays(core=core.arrays, deleted_count=self.deleted_count, live_docs=live_docs)
        self.arrays.deleted_statistics = np.zeros(max_frequent_lists if self.deleted_count else 0, np.int64)

    @classmethod
    def without_deletions(cls, core: SegmentCore, shard: int = 0) -> Self:
        doc_count = core.info.doc_count
        return cls(
            core, SegmentEntry(core.container.ref, shard, doc_count, doc_count, core.compute_totals(slice(None)))
        )

    @classmethod
    def from_new_segment(cls, core: SegmentCore, shard: int) -> Self:
        """Open a segment that no commit references yet, with its superseded documents deleted."""
        return cls.without_deletions(core, shard).with_deletions(core.read_superseded_doc_ids())

    def with_deletions(self, doc_ids: I32) -> Self:
        """`doc_ids` must be live and distinct."""
        if not len(doc_ids):
            return self
        deleted_totals = self.core.compute_totals(doc_ids)
        totals = {key: total - deleted_totals[key] for key, total in self.entry.totals.items()}
        entry = replace(self.entry, live_count=self.entry.live_count - len(doc_ids), totals=totals, live_docs_file=None)
        return type(self)(self.core, entry, self.live_docs & ~create_bitset(doc_ids, len(self.live_docs)))

    def with_live_docs_file(self, file: ContainerReader) -> Self:
        return type(self)(self.core, replace(self.entry, live_docs_file=file.ref), self.live_docs, file)

    def list_live_doc_ids(self) -> I32:
        return list_doc_ids(self.live_docs)

    def read_live_documents(self, chunk: ChunkRange) -> tuple[I32, list[bytes]]:
        """Return the doc ids and JSON of a chunk's live documents."""
        doc_ids = self.core.stored_fields.row_doc_ids[chunk.rows]
        is_live = get_bits(self.live_docs, doc_ids)
        documents = self.core.stored_fields.read_documents(chunk) if is_live.any() else []
        return doc_ids[is_live], list(compress(documents, is_live))

    def iter_live_documents(self) -> Iterator[tuple[I32, list[bytes]]]:
        """Yield `read_live_documents` for each chunk that has any, in insertion order."""
        return (chunk for chunk in map(self.read_live_documents, self.core.stored_fields.iter_chunks()) if chunk[1])


def open_segments(
    directory: Directory, entries: Sequence[SegmentEntry], reusable: Sequence[SegmentReader] = ()
) -> list[SegmentReader]:
    """Open the segments of `entries`, sharing the files and readers of `reusable`."""
    reusable_by_file, segments = {segment.entry.file: segment for segment in reusable}, []
    live_docs_files: dict[FileRef, ContainerReader] = {}
    for entry in entries:
        segment = reusable_by_file.get(entry.file)
        if segment is None or segment.entry != entry:
            core = segment.core if segment else SegmentCore(directory.open_container(entry.file))
            if ref := entry.live_docs_file:
                file = live_docs_files[ref] = live_docs_files.get(ref) or directory.open_container(ref)
                segment = SegmentReader(core, entry, read_live_docs(file, entry.file.name), file)
            else:
                segment = SegmentReader(core, entry)
        segments.append(segment)
    return segments

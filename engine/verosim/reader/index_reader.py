"""An index reader: the segments of one commit as one collection, with doc ids numbered across segments."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verosim.arrays import F64, I32, I64, Bitset
from verosim.bounded_cache import BoundedCache
from verosim.codec.id_index import copy_external_ids, lookup_doc_ids
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE, ReaderArrays
from verosim.codec.streams import ID_TEXT
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import pack_strings, unpack_strings
from verosim.reader.segment_reader import SegmentReader, open_segments
from verosim.similarity.block_bounds import BlockBounds, LogPriors
from verosim.similarity.models import Formula
from verosim_storage.directory import Directory, SegmentEntry

SIZE_CHECK_INTERVAL_SECONDS = 0.01
"""Reading a truncated mapped file raises SIGBUS, but a check costs one system call per segment."""
MAX_ID_BATCH_SIZE = 1 << 24
MAX_CACHED_BOUNDS = 16

type BoundsKey = tuple[Formula, str | None, float]
"""A formula, a prior and its total mass."""
type FieldBoundsKey = tuple[BlockBounds, tuple[tuple[str | None, Formula], ...]]


class IndexReader:
    def __init__(self, segments: Sequence[SegmentReader]) -> None:
        self.segments = list(segments)
        cores = [segment.core for segment in segments]
        max_docs = np.array([core.max_doc for core in cores], np.int64)
        block_counts = np.array([core.arrays.block_count for core in cores], np.int64)
        doc_bases, segment_indexes = max_docs.cumsum() - max_docs, np.arange(len(cores))
        blocks = np.concatenate([np.empty((4, 0), np.int64), *(core.blocks.ranges for core in cores)], axis=1)
        ratios = np.concatenate([np.empty((2, 0)), *(core.blocks.type_token_ratios for core in cores)], axis=1)
        self.doc_bases: list[int] = doc_bases.tolist()
        self.max_doc, self.block_count = int(max_docs.sum()), blocks.shape[1]
        self.live_count = sum(segment.entry.live_count for segment in segments)
        self._has_deletions = any(segment.deleted_count for segment in segments)
        self._next_size_check = 0.0
        self._max_id_size = max((core.info.max_id_size for core in cores), default=0)
        self._total_id_size = sum(core.streams.sizes[ID_TEXT] for core in cores)
        self._field_ids = {
            field: i for i, field in enumerate(dict.fromkeys(chain([None], *(core.info.fields for core in cores))))
        }
        segment_fields = [core.get_field_index(field) for field in (*self._field_ids, "") for core in cores]
        self.block_bounds_cache: BoundedCache[BoundsKey, BlockBounds] = BoundedCache(MAX_CACHED_BOUNDS)
        self.field_bounds_cache: BoundedCache[FieldBoundsKey, BlockBounds] = BoundedCache(MAX_CACHED_BOUNDS)
        self.log_priors_cache: dict[tuple[str, float], LogPriors] = {}
        """Cleared together with `block_bounds_cache`, whose items refer to these arrays."""
        self.arrays = ReaderArrays(
            segments=[segment.arrays for segment in segments],
            doc_bases=doc_bases,
            block_bases=block_counts.cumsum() - block_counts,
            segment_lookup=segment_indexes.repeat(max_docs // MAX_BLOCK_SIZE).astype(np.int32),
            segment_fields=np.array(segment_fields, np.int64),
            block_segments=segment_indexes.repeat(block_counts),
            block_starts=blocks[0] + doc_bases.repeat(block_counts),
            block_sizes=blocks[1],
            min_lengths=blocks[2],
            max_lengths=blocks[3],
            min_type_token_ratios=ratios[0],
            max_type_token_ratios=ratios[1],
        )

    def get_field_id(self, field: str | None) -> int:
        """Return how kernels refer to a searched field, or to all fields. Fields that no segment has share one id."""
        return self._field_ids.get(field, len(self._field_ids))

    def read_field_blocks(self, field: str | None) -> F64:
        return np.concatenate([np.empty((3, 0)), *(s.core.read_field_blocks(field) for s in self.segments)], axis=1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the segments' entries, from which another process opens the same files."""
        path = self.segments[0].core.container.path.parent if self.segments else Path()
        return _open_reader, (path, [segment.entry for segment in self.segments])

    def iter_segments(self) -> Iterator[tuple[SegmentReader, int]]:
        """Yield each segment with its doc base."""
        return zip(self.segments, self.doc_bases, strict=True)

    def check_file_sizes(self) -> None:
        if monotonic() > self._next_size_check:
            for segment in self.segments:
                segment.core.container.check_size()
            self._next_size_check = monotonic() + SIZE_CHECK_INTERVAL_SECONDS

    def verify_checksums(self) -> None:
        """Verify all files. A copy calls this before and after reading them, since it computes new checksums.

        Searches verify a checksum block only once, and a mapped file can be corrupted after that.
        """
        for segment in self.segments:
            segment.core.container.verify_checksums()

    @contextmanager
    def verify_while_copying(self) -> Iterator[None]:
        self.verify_checksums()
        yield
        self.verify_checksums()

    @cached_property
    def live_docs(self) -> Bitset:
        return np.concatenate([np.empty(0, np.int64), *(segment.live_docs for segment in self.segments)])

    def remove_deleted(self, bitset: Bitset) -> Bitset:
        """Modify `bitset` in place, and return it."""
        if self._has_deletions:
            bitset &= self.live_docs
        return bitset

    def create_empty_bitset(self) -> Bitset:
        return np.zeros(self.max_doc // 64, np.int64)

    def find_doc_ids(self, external_ids: list[str]) -> I32:
        """Return the live doc id of each external id, or -1."""
        doc_ids = np.empty(len(external_ids), np.int32)
        # No stored id is empty or contains NUL.
        lookup_doc_ids(self.arrays, pack_strings(["" if "\0" in id else id for id in external_ids]), doc_ids)
        return doc_ids

    def get_max_packed_id_size(self, count: int) -> int:
        """Return an upper bound of the packed size of any `count` distinct external ids."""
        return min(count * self._max_id_size, self._total_id_size) + count

    def iter_packed_ids(self, doc_ids: I32) -> Iterator[bytes]:
        """Yield batches of NUL-terminated external ids."""
        batch_size = MAX_ID_BATCH_SIZE // (self._max_id_size + 1)
        for start in range(0, len(doc_ids), batch_size):
            batch = doc_ids[start : start + batch_size]
            out = np.empty(len(batch) * (self._max_id_size + 1) + PADDING, np.uint8)
            yield out[: copy_external_ids(self.arrays, batch, out)].tobytes()

    def read_external_ids(self, doc_ids: I32) -> list[str]:
        return [id for packed in self.iter_packed_ids(doc_ids) for id in unpack_strings(packed)]

    @cached_property
    def id_table(self) -> NDArray[np.object_]:
        """The external id of every doc id."""
        for segment, doc_base in self.iter_segments():
            if segment.core.id_table is None:
                ids = self.read_external_ids(np.arange(doc_base, doc_base + segment.entry.doc_count, dtype=np.int32))
                segment.core.id_table = np.array(ids + [""] * (segment.core.max_doc - len(ids)), object)
        return np.concatenate([np.empty(0, object), *(segment.core.id_table for segment in self.segments)])

    def read_documents(self, doc_ids: I32) -> list[bytes | None]:
        """Return the stored JSON of each document, and None for -1."""
        located = [(bisect_right(self.doc_bases, doc_id) - 1, doc_id) for doc_id in doc_ids.tolist()]
        return [
            None if doc_id < 0 else self.segments[i].core.stored_fields.read_document(doc_id - self.doc_bases[i])
            for i, doc_id in located
        ]

    def iter_live_documents(self) -> Iterator[tuple[list[str], list[bytes]]]:
        """Yield batches of the external ids and JSON of the live documents, in insertion order."""
        for segment, doc_base in self.iter_segments():
            for doc_ids, documents in segment.iter_live_documents():
                yield self.read_external_ids(doc_ids + doc_base), documents

    def split_by_segment(self, doc_ids: I32 | I64) -> Iterator[tuple[SegmentReader, slice, I32]]:
        """Yield each segment that has some of the sorted `doc_ids`, their slice, and their segment-local ids."""
        start = 0
        for segment, doc_base in self.iter_segments():
            stop = int(doc_ids.searchsorted(doc_ids.dtype.type(doc_base + segment.core.max_doc)))
            if stop > start:
                yield segment, slice(start, stop), (doc_ids[start:stop] - doc_base).astype(np.int32, copy=False)
            start = stop

    def apply_deletions(self, doc_ids: I32) -> list[SegmentReader]:
        """Return the segments with the sorted live `doc_ids` deleted."""
        changed = {
            segment: segment.with_deletions(local_ids) for segment, _, local_ids in self.split_by_segment(doc_ids)
        }
        return [changed.get(segment, segment) for segment in self.segments]

    def read_norms(self, doc_ids: I32, field: str | None = None) -> I64:
        """Return two rows for sorted `doc_ids`: lengths and numbers of distinct terms, in `field` or in all fields."""
        norms = np.empty((2, len(doc_ids)), np.int64)
        for segment, columns, local_ids in self.split_by_segment(doc_ids):
            norms[:, columns] = segment.core.get_norms(local_ids, field).T
        return norms


def _open_reader(path: Path, entries: list[SegmentEntry]) -> IndexReader:
    return IndexReader(open_segments(Directory(path), entries))

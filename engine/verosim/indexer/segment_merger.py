"""Merges the live documents of several segments into one, without analyzing text again."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from itertools import groupby

import numpy as np

from verosim.arrays import I32, I64
from verosim.codec.index_sort import INDEX_SORT
from verosim.codec.segment import (
    DISTINCT_COUNT,
    END_POSITION,
    LENGTH,
    DocumentLengths,
    SegmentSerializer,
    WordEntries,
    sort_ids,
)
from verosim.codec.stored_fields import FRAME_SIZE, ChunkRange, StoredFieldsWriter, confirm_field_names
from verosim.codec.streams import POSITIONS
from verosim.codec.term_dictionary import split_key_ranges
from verosim.indexer.config import MemoryBudget, WriterConfig
from verosim.indexer.postings_merger import MergeState, merge_term_range
from verosim.indexer.word_merger import merge_word_dictionaries
from verosim.jit.bitsets import get_bits
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.document_batch import DocumentBatch, compute_end_offsets, rebatch
from verosim_storage.container import ContainerWriter
from verosim_storage.errors import IndexVersionError

MIN_RANGE_SIZE = 1 << 18
"""Each term range has a fixed cost for every source."""


def merge_segments(
    config: WriterConfig,
    segments: Sequence[SegmentReader],
    executor: Executor,
    keep_first: bool = False,
    container: ContainerWriter | None = None,
) -> SegmentReader:
    """Of the documents with one external id, the one in the first or in the last segment stays live."""
    reader, is_lean = IndexReader(segments), config.settings.lean
    fields = [name for name in config.settings.searched_fields if any(name in s.core.info.fields for s in segments)]
    container = container or config.directory.create_container("segment")
    with closing(container):
        serializer = SegmentSerializer(container, config.settings)
        with reader.verify_while_copying():
            stored_fields_copy = executor.submit(_copy_stored_fields, serializer.stored_fields, reader, config)
            state = _merge_documents(serializer, reader, fields, is_lean, keep_first, executor)
            words = _merge_postings(serializer, reader, state, config.budget, executor)
            stored_fields_copy.result()
        has_item_boundaries = any(segment.core.info.has_item_boundaries for segment in segments)
        return SegmentReader.from_new_segment(
            serializer.finish(words, fields, has_item_boundaries), segments[0].entry.shard
        )


def _list_in_row_order(segment: SegmentReader, is_lean: bool) -> I32:
    if is_lean:
        return segment.list_live_doc_ids()
    doc_ids = segment.core.stored_fields.row_doc_ids
    return doc_ids[get_bits(segment.live_docs, doc_ids)]


def _merge_documents(
    serializer: SegmentSerializer,
    reader: IndexReader,
    fields: list[str],
    is_lean: bool,
    keep_first: bool,
    executor: Executor,
) -> MergeState:
    sources = [(segment, base, _list_in_row_order(segment, is_lean)) for segment, base in reader.iter_segments()]
    ids = executor.submit(
        sort_ids, (batch for _, base, doc_ids in sources for batch in reader.iter_packed_ids(doc_ids + base))
    )
    for segment, _, doc_ids in () if is_lean else sources:
        serializer.doc_values.add_segment(segment.core.doc_values, doc_ids)
    by_source = (_read_lengths(segment, doc_ids, fields, is_lean) for segment, _, doc_ids in sources)
    lengths = DocumentLengths(*map(np.concatenate, zip(*by_source, strict=True)))
    rows, layout = serializer.write_documents(ids.result(), lengths, keep_first, executor)
    del ids, lengths
    doc_maps = list(_create_doc_maps(sources, rows))
    cores = [segment.core for segment in reader.segments]
    token_count = sum(int(core.norms[:, LENGTH].sum()) if is_lean else core.streams.sizes[POSITIONS] for core in cores)
    return MergeState(
        [core.arrays for core in cores], doc_maps, merge_word_dictionaries(cores), len(rows), token_count, layout
    )


def _read_lengths(segment: SegmentReader, doc_ids: I32, fields: list[str], is_lean: bool) -> DocumentLengths:
    core, source_fields = segment.core, segment.core.info.fields
    norms = core.norms[doc_ids].astype(np.int32)
    position_counts = norms[:, LENGTH] if is_lean else core.read_position_counts()[doc_ids].astype(np.int32)
    field_norms = np.zeros((len(doc_ids), len(fields) if len(fields) > 1 else 0, 3), np.int32)
    if len(fields) > 1 and source_fields:
        source = (
            core.field_norms[doc_ids] if len(source_fields) > 1 else np.column_stack([norms, position_counts])[:, None]
        )
        field_norms[:, [fields.index(name) for name in source_fields]] = source
        field_norms[:, :, END_POSITION] = np.maximum.accumulate(field_norms[:, :, END_POSITION], axis=1)
    return DocumentLengths(position_counts, norms[:, LENGTH], norms[:, DISTINCT_COUNT], field_norms)


def _create_doc_maps(sources: Sequence[tuple[SegmentReader, int, I32]], rows: I64) -> Iterator[I32]:
    new_doc_ids, start = np.empty(len(rows), np.int32), 0
    new_doc_ids[rows] = np.arange(len(rows), dtype=np.int32)
    for segment, _, doc_ids in sources:
        doc_map = np.full(segment.entry.doc_count, -1, np.int32)
        doc_map[doc_ids] = new_doc_ids[start : start + len(doc_ids)]
        start += len(doc_ids)
        if segment.core.info.index_sort != INDEX_SORT or (np.diff(doc_map[doc_map >= 0]) <= 0).any():
            raise IndexVersionError(f"{segment.core.container.path} is not in the index sort {INDEX_SORT!r}")
        yield doc_map


def _merge_postings(
    serializer: SegmentSerializer, reader: IndexReader, state: MergeState, budget: MemoryBudget, executor: Executor
) -> WordEntries:
    """Stream the terms range by range, so that memory does not grow with the size of the postings."""
    key_ranges, used_forms = split_key_ranges(state.segments, max(budget.batch_bytes, MIN_RANGE_SIZE)), []
    for encoded, forms in executor.map(partial(merge_term_range, state), key_ranges, buffersize=budget.thread_count):
        for segment in reader.segments:
            segment.core.container.release_pages()
        if encoded is not None:
            forms[:, 1] += serializer.term_count
            used_forms.append(forms)
            serializer.write_terms(encoded)
    return state.words.create_entries(used_forms)


def _copy_stored_fields(writer: StoredFieldsWriter, reader: IndexReader, config: WriterConfig) -> None:
    """Copy large chunks without deletions in compressed form. Rebatch and recompress the others."""
    settings, batch_bytes = config.settings, config.budget.batch_bytes
    if settings.lean:
        return

    has_only_live_text = {s: s.core.stored_fields.list_copyable_chunks(s.live_docs) for s in reader.segments}

    def is_copyable(source: tuple[SegmentReader, ChunkRange]) -> bool:
        segment, chunk = source
        segment.core.container.release_pages()  # Of the previous chunk.
        is_large = len(chunk.frames) * FRAME_SIZE > batch_bytes // 4
        return is_large and has_only_live_text[segment][chunk.chunk_index]

    chunks = ((segment, chunk) for segment in reader.segments for chunk in segment.core.stored_fields.iter_chunks())
    for can_copy, group in groupby(chunks, is_copyable):
        if can_copy:
            for segment, chunk in group:
                writer.add_chunk(segment.core.stored_fields.read_compressed_chunk(chunk))
            continue
        batches = (batch for source in group for batch in _read_live_batches(*source, batch_bytes))
        for batch in rebatch(batches, batch_bytes):
            writer.add_chunk(writer.compress_chunk(batch.stored, batch.stored_ends, batch.fields))


def _read_live_batches(segment: SegmentReader, chunk: ChunkRange, batch_bytes: int) -> Iterator[DocumentBatch]:
    """Yield batches that have only stored JSON and field names."""
    store = segment.core.stored_fields
    for frames in store.split_chunk(chunk, batch_bytes):
        if documents := segment.read_live_documents(frames)[1]:
            names = confirm_field_names(store.chunks[chunk.chunk_index].field_names, documents)
            stored, ends = b"".join(documents), compute_end_offsets(documents)
            yield DocumentBatch([""] * len(documents), {}, dict.fromkeys(sorted(names)), stored, ends)

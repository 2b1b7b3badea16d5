"""A segment file: the serializer that flushes and merges share, and the immutable core of a segment reader."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from verosim.arrays import F64, I32, I64, U8, U32, downcast_unsigned
from verosim.codec import streams, term_dictionary
from verosim.codec.doc_values.segment_columns import DocValuesReader, DocValuesWriter
from verosim.codec.id_index import get_bucket_count, write_ids
from verosim.codec.index_sort import INDEX_SORT, Blocks, partition_blocks, sort_documents, summarize_field_blocks
from verosim.codec.segment_arrays import ABSENT_FIELD, ALL_FIELDS, MAX_BLOCK_SIZE, DictionaryArrays, SegmentArrays
from verosim.codec.stored_fields import StoredFieldsReader, StoredFieldsWriter
from verosim.codec.term_dictionary import TERMS_PER_BLOCK, DictionaryEntries, EncodedDictionary
from verosim.codec.term_encoder import EncodedTerms, SegmentLayout
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import PADDING_BYTES, find_string_offsets, sort_strings
from verosim.schema.settings import Settings
from verosim_storage.container import ContainerReader, ContainerWriter

LENGTH, DISTINCT_COUNT, END_POSITION = range(3)
"""The columns of norms. Only field norms have the last."""


class SegmentInfo(msgspec.Struct, frozen=True):
    doc_count: int = msgspec.field(name="doc_count")
    term_count: int = msgspec.field(name="term_count")
    max_id_size: int = msgspec.field(name="max_id_size")
    norm_width: int = msgspec.field(name="norm_width")
    field_norm_width: int = msgspec.field(name="field_norm_width")
    fields: list[str] = msgspec.field(name="fields")
    """The searched fields that have norms, in position order."""
    has_item_boundaries: bool = msgspec.field(name="has_item_boundaries")
    index_sort: str = msgspec.field(name="index_sort")
    record_sizes: dict[str, list[int]] = msgspec.field(name="record_sizes")


class DocumentLengths(NamedTuple):
    """One item per row."""

    position_counts: NDArray[Any]
    lengths: NDArray[Any]
    distinct_counts: NDArray[Any]
    field_norms: NDArray[Any]
    """Has no columns unless there are several fields."""


class SortedIds(NamedTuple):
    packed: bytes
    offsets: I64
    order: I64
    is_duplicate: U8


class WordEntries(NamedTuple):
    """The forms that differ from their terms, sorted by word."""

    text: U8
    starts: I64
    ends: I64
    term_indexes: I64
    form_indexes: I64


def sort_ids(packed_batches: Iterable[bytes]) -> SortedIds:
    """Sort NUL-terminated external ids, which are given in row order."""
    packed = b"".join([*packed_batches, PADDING_BYTES])
    offsets = find_string_offsets(packed)
    return SortedIds(packed, offsets, *sort_strings(packed, offsets))


class SegmentSerializer:
    """Writes a segment: `write_documents`, which assigns doc ids, then `write_terms` for each range, then `finish`."""

    def __init__(self, container: ContainerWriter, settings: Settings) -> None:
        self.container, self._is_lean = container, settings.lean
        self._streams = streams.StreamWriter(container)
        self.stored_fields = StoredFieldsWriter(container, self._streams)
        self.doc_values = DocValuesWriter(settings, container, self._streams)
        self._block_keys: list[I64] = []
        self._block_offsets: list[U32] = []
        self._range_starts = [(0, 0)]
        """The index and the address of each range's first term."""

    def write_documents(
        self, ids: SortedIds, lengths: DocumentLengths, keep_first: bool, executor: Executor
    ) -> tuple[I64, SegmentLayout]:
        """Return the row of each doc id. Of the documents with one id, all but the first or the last are superseded."""
        put, order = self.container.put, sort_documents(lengths.lengths, lengths.distinct_counts, ids.order)
        self._rows = rows = ids.order[order]
        self._ids_write = executor.submit(write_ids, self._streams, ids.packed, ids.offsets, rows)
        is_superseded = ids.is_duplicate if keep_first else np.append(ids.is_duplicate[1:], np.uint8(0))
        put("superseded", np.flatnonzero(is_superseded[order]).astype(np.int32))
        sorted_lengths, distinct_counts = lengths.lengths[rows], lengths.distinct_counts[rows]
        position_counts = None if self._is_lean else downcast_unsigned(lengths.position_counts)[rows]
        blocks = partition_blocks(sorted_lengths, distinct_counts, position_counts)
        put("block_ranges", blocks.ranges)
        put("block_ratios", blocks.type_token_ratios)
        put("position_widths", blocks.position_widths)
        norms = downcast_unsigned(np.stack([sorted_lengths, distinct_counts], axis=1))
        self._streams.append_rows(streams.NORMS, norms, MAX_BLOCK_SIZE)
        if position_counts is not None:
            put("position_counts", position_counts)
        layout = SegmentLayout(block_lookup=blocks.lookup, position_widths=blocks.position_widths)
        if lengths.field_norms.size:
            field_norms = downcast_unsigned(lengths.field_norms)[rows]
            self._streams.append_rows(
                streams.FIELD_NORMS, field_norms, 1 + streams.RECORD_SIZE // 8 // field_norms[0].nbytes
            )
            summaries = summarize_field_blocks(field_norms[:, :, LENGTH], field_norms[:, :, DISTINCT_COUNT], blocks)
            put("field_blocks", summaries)
            layout.field_count, layout.field_end_width = field_norms.shape[1], field_norms.itemsize
            field_ends = field_norms[:, :-1, END_POSITION].flatten().view(np.uint8)
            layout.field_ends = np.append(field_ends, np.zeros(PADDING, np.uint8))
        self._sizes = int(np.diff(ids.offsets).max()) - 1, norms.itemsize, layout.field_end_width
        if not self._is_lean:
            self.doc_values.write_columns(rows, executor)
        return rows, layout

    def write_terms(self, encoded: EncodedTerms) -> None:
        terms, dictionary = encoded.terms, encoded.dictionary

        def get_term(index: int) -> bytes:
            return terms.text[terms.starts[index] : terms.ends[index]].tobytes()

        self._append_dictionary(streams.TERMS, dictionary)
        self._streams.append(streams.POSTINGS, encoded.postings, encoded.postings_ends, get_term)
        self._streams.append(streams.POSITIONS, encoded.positions, encoded.positions_ends)
        self._streams.append(streams.FORMS, encoded.forms, encoded.forms_ends)
        self._block_keys.append(dictionary.block_keys)
        self._block_offsets.append(dictionary.block_offsets)
        term_index, address = self._range_starts[-1]
        self._range_starts.append(
            (term_index + len(terms.starts), address + TERMS_PER_BLOCK * len(dictionary.block_keys))
        )

    @property
    def term_count(self) -> int:
        return self._range_starts[-1][0]

    def _append_dictionary(self, stream: int, dictionary: EncodedDictionary) -> None:
        self._streams.append(stream, dictionary.data, dictionary.block_offsets[1:, 0].astype(np.int64))

    def _write_words(self, words: WordEntries) -> None:
        first_indexes, first_addresses = np.array(self._range_starts).T
        ranges = first_indexes.searchsorted(words.term_indexes, "right") - 1
        values = np.zeros((len(ranges), term_dictionary.VALUE_COUNT), np.int64)
        values[:, term_dictionary.DOC_FREQ] = first_addresses[ranges] + words.term_indexes - first_indexes[ranges]
        values[:, term_dictionary.FORM_CODE] = words.form_indexes
        entries = DictionaryEntries(text=words.text, starts=words.starts, ends=words.ends, values=values.reshape(-1))
        self._append_dictionary(streams.WORDS, dictionary := term_dictionary.encode_dictionary(entries))
        self.container.put("word_keys", dictionary.block_keys)
        self.container.put("word_offsets", dictionary.block_offsets)

    def finish(self, words: WordEntries, fields: list[str], has_item_boundaries: bool) -> SegmentCore:
        self._write_words(words)
        keys, offsets = term_dictionary.concatenate_block_indexes(self._block_keys, self._block_offsets)
        self.container.put("term_keys", keys)
        self.container.put("term_offsets", offsets)
        if not self._is_lean:
            self.stored_fields.finish(self._rows)
        self._ids_write.result()
        info = SegmentInfo(
            len(self._rows),
            self.term_count,
            *self._sizes,
            fields,
            has_item_boundaries,
            INDEX_SORT,
            self._streams.record_sizes,
        )
        self.container.put("info", msgspec.json.encode(info))
        return SegmentCore(ContainerReader(self.container.path, self.container.finish()))


class SegmentCore:
    """An open segment file, which the segment readers of all commits share."""

    def __init__(self, container: ContainerReader) -> None:
        self.container, read = container, container.read_array
        self.info = info = container.read_json("info", SegmentInfo)
        self.streams = streams.StreamReader(container, info.record_sizes)
        self.stored_fields = StoredFieldsReader(container, self.streams)
        self.doc_values = DocValuesReader(container, self.streams, self.stored_fields, info.doc_count)
        self.max_doc = -(-info.doc_count // MAX_BLOCK_SIZE) * MAX_BLOCK_SIZE
        """The size of the segment's doc id range in a reader."""
        self.id_table: NDArray[np.object_] | None = None
        """This segment's slice of `IndexReader.id_table`, cached so that a commit decodes only its new segments."""
        ranges = read("block_ranges", np.int64).reshape(4, -1).copy()
        ratios = read("block_ratios", np.float64).reshape(2, -1)
        self.blocks = Blocks.from_ranges(ranges, ratios.copy(), read("position_widths"))
        self.arrays = SegmentArrays(
            streams=self.streams.arrays,
            block_count=ranges.shape[1],
            block_starts=ranges[0],
            block_lookup=self.blocks.lookup,
            position_widths=self.blocks.position_widths,
            norm_width=info.norm_width,
            field_count=len(info.fields),
            field_norm_width=info.field_norm_width,
            id_bucket_count=get_bucket_count(info.doc_count),
            terms=DictionaryArrays(
                stream=streams.TERMS,
                block_keys=read("term_keys", np.int64),
                block_offsets=read("term_offsets", np.uint32),
            ),
            words=DictionaryArrays(
                stream=streams.WORDS,
                block_keys=read("word_keys", np.int64),
                block_offsets=read("word_offsets", np.uint32),
            ),
        )

    def get_field_index(self, field: str | None) -> int:
        """Return how kernels refer to a field, or to all fields, in this segment."""
        fields = self.info.fields
        if field is None or fields == [field]:
            return ALL_FIELDS
        return fields.index(field) if field in fields else ABSENT_FIELD

    @cached_property
    def norms(self) -> NDArray[Any]:
        """For each doc id, `LENGTH` and `DISTINCT_COUNT`."""
        return self.streams.read_range(streams.NORMS, dtype=f"u{self.info.norm_width}").reshape(-1, 2)

    @cached_property
    def equal_norm_runs(self) -> I32:
        """The first doc id of each run with equal norms, and the document count."""
        is_first = (self.norms[1:] != self.norms[:-1]).any(axis=1)
        return np.flatnonzero(np.concatenate([[True], is_first, [True]])).astype(np.int32)

    @cached_property
    def field_norms(self) -> NDArray[Any]:
        """For each doc id and field, `LENGTH`, `DISTINCT_COUNT` and `END_POSITION`."""
        norms = self.streams.read_range(streams.FIELD_NORMS, dtype=f"u{self.info.field_norm_width}")
        return norms.reshape(self.info.doc_count, -1, 3)

    def read_field_blocks(self, field: str | None) -> F64:
        """Return the three rows of `summarize_field_blocks` for a field, or for all fields together."""
        if (index := self.get_field_index(field)) >= 0:
            summaries = self.container.read_array("field_blocks", np.float64).reshape(3, -1, len(self.info.fields))
            return summaries[:, :, index]
        min_lengths = self.blocks.ranges[2] * (index == ALL_FIELDS)
        return np.array([np.maximum(min_lengths, 1), self.blocks.type_token_ratios[1], min_lengths == 0], np.float64)

    def read_position_counts(self) -> NDArray[Any]:
        """Return each document's number of positions, including stop words. A lean segment has none."""
        data = self.container.read_array("position_counts")
        return data.view(f"u{len(data) // self.info.doc_count}")

    def read_superseded_doc_ids(self) -> I32:
        """Return the documents that another document of this segment with the same external id replaces."""
        return self.container.read_array("superseded", np.int32).copy()

    def get_norms(self, doc_ids: I32 | slice, field: str | None = None) -> NDArray[Any]:
        """Return rows of `LENGTH` and `DISTINCT_COUNT`, within `field` or over all fields."""
        if (index := self.get_field_index(field)) == ABSENT_FIELD:
            return np.zeros_like(self.norms[doc_ids])
        norms = self.norms if index == ALL_FIELDS else self.field_norms
        norms = norms[doc_ids] if isinstance(doc_ids, slice) else norms.take(doc_ids, axis=0)  # `take` is faster.
        return norms if index == ALL_FIELDS else norms[:, index, :END_POSITION]

    def compute_totals(self, doc_ids: I32 | slice) -> dict[str, int]:
        """Return the documents' contribution to the collection statistics, with the keys of the manifest."""
        totals = {"nonempty": int(np.count_nonzero(self.get_norms(doc_ids)[:, LENGTH]))}
        for field in (None, *self.info.fields):
            norms = self.get_norms(doc_ids, field)
            totals[f"tokens:{field or ''}"] = int(norms[:, LENGTH].sum(dtype=np.int64))
            totals[f"pairs:{field or ''}"] = int(norms[:, DISTINCT_COUNT].sum(dtype=np.int64))
        return totals


def decode_totals(totals: Mapping[str, int], field: str | None = None) -> tuple[int, int, int]:
    """Return the number of non-empty documents, and a field's token count and sum of document frequencies."""
    return totals.get("nonempty", 0), totals.get(f"tokens:{field or ''}", 0), totals.get(f"pairs:{field or ''}", 0)

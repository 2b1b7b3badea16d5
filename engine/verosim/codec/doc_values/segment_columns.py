"""The columns of a segment. They are consecutive in the stream `doc_values`, which the record `columns` describes.

One more column, the *omissions*, gives each document the names of its paths that have no entries. A segment of fewer
than `MIN_DOC_COUNT` documents has no columns, since reading its documents costs less than encoding them in every
commit.
"""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from verosim.arrays import I32, I64
from verosim.codec.doc_values.column import Column, ColumnInfo, EncodedColumn, ValueSelection, encode_column
from verosim.codec.doc_values.entries import ColumnEntries, map_doc_ids
from verosim.codec.doc_values.flattening import ColumnBatch, create_omissions, iter_paths
from verosim.codec.stored_fields import StoredFieldsReader
from verosim.codec.streams import DOC_VALUES, DOCUMENTS, StreamReader, StreamWriter
from verosim.jit.bitsets import list_doc_ids
from verosim.schema.document_batch import DocumentBatch, slice_documents
from verosim.schema.field_paths import list_prefixes
from verosim.schema.fields import DateField, Field, KeywordField
from verosim.schema.settings import Settings
from verosim_storage.container import ContainerReader, ContainerWriter

MIN_DOC_COUNT = 8
MAX_SEGMENT_COLUMNS = 512
"""Of more undeclared paths, those with the fewest entries are omitted."""
ENCODING_MEMORY_RATIO = 4
"""The peak memory of encoding a column, relative to its unsorted entries."""

type PreparedColumns = ColumnBatch | list[bytes]
"""A flattened batch, or the JSON of one that may be too small to need columns."""


class ColumnDirectory(msgspec.Struct, omit_defaults=True):
    columns: dict[str, ColumnInfo] = msgspec.field(name="columns", default_factory=dict)
    omissions: ColumnInfo | None = msgspec.field(name="omissions", default=None)
    stored_only_keys: list[str] = msgspec.field(name="stored_only_keys", default_factory=list)
    is_stored_only: bool = msgspec.field(name="is_stored_only", default=False)
    """Whether the segment is too small to have columns."""
    field_types: dict[str, dict[str, Any]] = msgspec.field(name="field_types", default_factory=dict)
    """The declarations that determine how strings are classified."""


def prepare_columns(settings: Settings, batch: DocumentBatch) -> PreparedColumns:
    """Thread-safe."""
    if len(batch.ids) < MIN_DOC_COUNT:
        return slice_documents(batch.stored, batch.stored_ends)
    return ColumnBatch.from_batch(settings, batch)


class DocValuesWriter:
    """Receives documents in row order. A merge's source columns are read one at a time, when they are written."""

    def __init__(self, settings: Settings, container: ContainerWriter, streams: StreamWriter) -> None:
        self._settings, self._container, self._streams = settings, container, streams
        self._sources: dict[str | None, list[tuple[ColumnEntries | Column, int | I32]]] = {}
        """For each path, or None for the omissions: entries with their first row, or a column with its docs' rows."""
        self._entry_counts, self._sizes = Counter[str | None](), Counter[str | None]()
        self._stored_only_keys: set[str] = set()
        self._pending_documents: list[bytes] = []
        self._row_count = self._stream_size = self._max_size = self._total_size = 0

    @property
    def memory_bytes(self) -> int:
        """The peak memory of `write_columns`, which encodes two columns at a time."""
        return self._total_size + ENCODING_MEMORY_RATIO * min(self._total_size, 2 * self._max_size)

    def add_batch(self, batch: PreparedColumns) -> None:
        if isinstance(batch, list):
            self._pending_documents += batch
            if len(self._pending_documents) >= MIN_DOC_COUNT * MIN_DOC_COUNT:
                self._flatten_pending()
            return
        self._flatten_pending()
        for path, batches in [*batch.columns.items(), (None, batch.list_omissions())]:
            for entries in batches:
                self._sources.setdefault(path, []).append((entries, self._row_count))
                self._entry_counts[path] += len(entries.codes)
                self._sizes[path] += entries.memory_bytes
                self._total_size += entries.memory_bytes
            self._max_size = max(self._max_size, self._sizes[path])
        self._stored_only_keys |= batch.stored_only_keys
        self._row_count += batch.doc_count

    def _flatten_pending(self) -> None:
        if documents := self._pending_documents:
            self._pending_documents = []
            self.add_batch(ColumnBatch.from_documents(self._settings, documents))

    def add_segment(self, reader: DocValuesReader, doc_ids: I32) -> None:
        """Add the documents `doc_ids` of another segment, in that order."""
        if reader.directory.is_stored_only:
            self.add_batch(list(map(reader.stored_fields.read_document, doc_ids.tolist())))
            return
        self._flatten_pending()
        doc_rows = np.full(reader.doc_count, -1, np.int32)
        doc_rows[doc_ids] = np.arange(self._row_count, self._row_count + len(doc_ids))
        for path, column in reader.iter_columns():
            self._sources.setdefault(path, []).append((column, doc_rows))
            self._entry_counts[path] += column.info.entry_count
        self._stored_only_keys.update(reader.directory.stored_only_keys)
        self._row_count += len(doc_ids)

    def _pop_entries(self, path: str | None, row_doc_ids: I32) -> list[ColumnEntries]:
        batches = []
        for source, rows in self._sources.pop(path, ()):
            entries = source.read_all_entries() if isinstance(source, Column) else source
            batches.append(map_doc_ids(entries, row_doc_ids[rows:] if isinstance(rows, int) else row_doc_ids[rows]))
        return batches

    def _append_column(self, encoded: EncodedColumn) -> ColumnInfo:
        self._streams.append(DOC_VALUES, encoded.data, encoded.item_ends)
        encoded.info.offset = self._stream_size
        self._stream_size += len(encoded.data)
        return encoded.info

    def write_columns(self, doc_rows: I64, executor: Executor) -> None:
        """Document d is the one that was added at index `doc_rows[d]`."""
        declared = self._settings.fields.items()
        field_types = {path: field.to_json() for path, field in declared if isinstance(field, KeywordField | DateField)}
        directory = ColumnDirectory(field_types=field_types)
        directory.is_stored_only = not self._row_count and len(doc_rows) < MIN_DOC_COUNT
        if not directory.is_stored_only:
            self._flatten_pending()
            directory.stored_only_keys = sorted(self._stored_only_keys)
            self._encode_columns(directory, doc_rows, executor)
        self._container.put("columns", msgspec.json.encode(directory))

    def _encode_columns(self, directory: ColumnDirectory, doc_rows: I64, executor: Executor) -> None:
        doc_count, declared = len(doc_rows), self._settings.fields
        row_doc_ids = np.full(doc_count + 1, -1, np.int32)  # The row of a deleted document is -1.
        row_doc_ids[doc_rows] = np.arange(doc_count, dtype=np.int32)
        paths = sorted((path for path in self._sources if path is not None), key=lambda p: (-self._entry_counts[p], p))
        omitted_paths = [path for path in paths[MAX_SEGMENT_COLUMNS:] if path not in declared]
        omitted_doc_ids = [
            np.concatenate([entries.doc_ids for entries in self._pop_entries(path, row_doc_ids)])
            for path in omitted_paths
        ]
        if omissions := self._pop_entries(None, row_doc_ids) + create_omissions(omitted_paths, omitted_doc_ids):
            directory.omissions = self._append_column(encode_column(omissions, doc_count))

        def encode_path(path: str) -> EncodedColumn:
            return encode_column(self._pop_entries(path, row_doc_ids), doc_count)

        paths = list(filter(self._sources.__contains__, paths))
        for path, encoded in zip(paths, executor.map(encode_path, paths, buffersize=2), strict=True):
            directory.columns[path] = self._append_column(encoded)


class DocValuesReader:
    def __init__(
        self, container: ContainerReader, streams: StreamReader, stored_fields: StoredFieldsReader, doc_count: int
    ) -> None:
        self._container, self._streams = container, streams
        self.stored_fields, self.doc_count = stored_fields, doc_count
        self.complete_columns: dict[str, Column] = {}
        """The columns that were opened so far and that omit no document."""

    @cached_property
    def directory(self) -> ColumnDirectory:
        is_lean = not self._streams.sizes[DOCUMENTS]
        return ColumnDirectory() if is_lean else self._container.read_json("columns", ColumnDirectory)

    @cached_property
    def _omissions(self) -> Column | None:
        info = self.directory.omissions
        return Column(self._streams.arrays, info, self.doc_count, KeywordField()) if info else None

    def get_field_type(self, path: str) -> Field | None:
        declaration = self.directory.field_types.get(path)
        return Field.from_json(declaration) if declaration else None

    def open_column(self, path: str) -> Column | None:
        """Return the stored column, which lacks the documents of `list_omitted_docs`."""
        info = self.directory.columns.get(path)
        return Column(self._streams.arrays, info, self.doc_count, self.get_field_type(path)) if info else None

    def iter_columns(self) -> Iterator[tuple[str | None, Column]]:
        """Yield each stored column with its path, which is None for the omissions."""
        columns = [(None, self._omissions), *((path, self.open_column(path)) for path in self.directory.columns)]
        return ((path, column) for path, column in columns if column)

    def _is_stored_only(self, prefixes: list[str]) -> bool:
        keys = self.stored_fields.field_names if self.directory.is_stored_only else self.directory.stored_only_keys
        return any(prefix in keys for prefix in prefixes)

    def has_omitted_docs(self, path: str) -> bool:
        return self._is_stored_only(list_prefixes(path)) or len(self.list_omitted_docs(path)) > 0

    def list_omitted_docs(self, path: str) -> I32:
        """Return the doc ids that can have values at `path` which its column lacks."""
        if self._is_stored_only(prefixes := list_prefixes(path)):
            return self.stored_fields.list_docs_with_keys(prefixes)
        if self._omissions is None:
            return np.empty(0, np.int32)
        selection, docs = ValueSelection(self._omissions), np.zeros(-(-self.doc_count // 64), np.int64)
        for prefix in prefixes:
            selection.add_text(prefix, prefix, False, False)
        selection.collect_docs(docs)
        return list_doc_ids(docs)

    def list_paths(self) -> tuple[set[str], list[str]]:
        """Return the paths that any document has, and those of them that can have further paths within."""
        paths = {*self.directory.columns, *self.stored_fields.field_names}
        if self.directory.is_stored_only:
            for doc_id in range(self.doc_count):
                paths.update(iter_paths(msgspec.json.decode(self.stored_fields.read_document(doc_id))))
        omitted = self._omissions.read_values(np.arange(self._omissions.scalar_count)) if self._omissions else []
        return paths.union(omitted), omitted

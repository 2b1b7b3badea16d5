"""Finds the column of a field in a segment, and completes it from the stored documents if the segment omits any."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from verosim.arrays import Bitset
from verosim.codec.doc_values.column import Column, ValueSelection
from verosim.codec.doc_values.entries import Shape, create_entries, split_by_type
from verosim.codec.segment import SegmentCore
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE
from verosim.errors import QueryError
from verosim.query.filters import ExactPath, FieldPath
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.field_paths import list_prefixes
from verosim.schema.values import MAX_EXACT_FLOAT
from verosim.search.doc_values.cache import get_or_compute

MAX_FIELD_NAME_LENGTH = 1000
ID_PATHS = ("id", ExactPath(("id",)))


def get_column(segment: SegmentCore, field: FieldPath) -> Column | None:
    """Return None if no document has `field`."""
    reader, path = segment.doc_values, str(field)
    if (column := reader.complete_columns.get(path)) is None and field not in ID_PATHS:
        if len(path) > MAX_FIELD_NAME_LENGTH:
            raise QueryError(f"a field name must have at most {MAX_FIELD_NAME_LENGTH:,} characters, got {len(path):,}")
        if not reader.has_omitted_docs(path):
            if (column := reader.open_column(path)) is None:
                return None
            column = reader.complete_columns.setdefault(path, column)
    if column is not None:
        if isinstance(field, str):
            return column
        shape = Shape.IRREGULAR if any("." in key for key in field.keys) else column.info.shape
        if shape == Shape.LIST:
            return column if field.selects_items else column.hide_items()
        if field.selects_items and not shape & ~Shape.SCALAR:
            return None
        if not (field.selects_items or shape & (Shape.LIST | Shape.IRREGULAR)):
            return column
    return get_or_compute((segment.container.ref, field), partial(_build_column, segment, field))


def iter_columns(reader: IndexReader, field: FieldPath) -> Iterator[tuple[Column, slice]]:
    """Yield each segment's column, and the slice of the segment's words in a bitset of `reader`."""
    for segment, doc_base in reader.iter_segments():
        if column := get_column(segment.core, field):
            yield column, slice(doc_base >> 6, (doc_base + segment.core.max_doc) >> 6)


def select_docs(column: Column, codes: range | Iterable[int]) -> Bitset:
    """Return the segment's documents that have one of the `codes`."""
    docs = np.zeros(-(-column.doc_count // MAX_BLOCK_SIZE) * (MAX_BLOCK_SIZE // 64), np.int64)
    selection = ValueSelection(column)
    if isinstance(codes, range):
        selection.add_code_range(codes)
    else:
        selection.add_codes(codes)
    selection.collect_docs(docs)
    return docs


def _build_column(segment: SegmentCore, field: FieldPath) -> tuple[Column | None, int]:
    """Encode a column in memory, and return it with its size."""
    reader, path, doc_count = segment.doc_values, str(field), segment.info.doc_count
    if field in ID_PATHS:
        doc_ids, field_type = np.arange(doc_count, dtype=np.int32), reader.get_field_type(path)
        external_ids = IndexReader([SegmentReader.without_deletions(segment)]).read_external_ids(doc_ids)
        batches = [create_entries(str, doc_ids, external_ids, field_type)]
    else:
        field_type, stored = reader.get_field_type(path), reader.open_column(path)
        if isinstance(field, str):
            doc_ids, batches = reader.list_omitted_docs(path), [stored.read_all_entries()] if stored else []
        else:
            doc_ids, batches = reader.stored_fields.list_docs_with_keys(field.keys[:1]), []
            field_type = None if field.selects_items and stored and stored.info.shape & Shape.OBJECT else field_type
        for batch_doc_ids, json_texts in reader.stored_fields.iter_documents(doc_ids):
            documents = map(msgspec.json.decode, json_texts)
            leaves = [
                [*(_iter_leaves(document, field) if isinstance(field, str) else _iter_exact_leaves(document, field))]
                for document in documents
            ]
            groups = split_by_type(batch_doc_ids.repeat(list(map(len, leaves))), list(chain.from_iterable(leaves)))
            batches += [create_entries(*group, field_type) for group in groups]
    column = Column.from_entries(batches, doc_count, field_type) if batches else None
    return column, column.info.size if column else 0


def _iter_exact_leaves(value: Any, path: ExactPath) -> Iterator[Any]:
    """Yield the scalars at `path`, and an empty object for each list or object, which exists but equals nothing."""
    for key in path.keys:
        if not isinstance(value, dict) or key not in value:
            return
        value = value[key]
    if path.selects_items:
        items: list[Any] = [{}, *value] if isinstance(value, (dict, list)) and value != [] else [None]
    else:
        items = [value]
    for item in items:
        is_large_float = type(item) is float and abs(item) > MAX_EXACT_FLOAT  # Python compares its binary value.
        yield {} if isinstance(item, (dict, list)) else int(item) if is_large_float else item


def _iter_leaves(value: Any, path: str | None) -> Iterator[Any]:
    """Yield the values at a dotted `path`, flattening lists. A key can contain dots, and an empty list is a null."""
    if isinstance(value, list):
        for item in value or [None]:
            yield from _iter_leaves(item, path)
    elif path is None:
        yield value
    elif isinstance(value, dict):
        for key in list_prefixes(path) if "." in path else (path,):
            if key in value:
                yield from _iter_leaves(value[key], None if key == path else path[len(key) + 1 :])

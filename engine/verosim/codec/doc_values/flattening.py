"""Flattens the documents of a batch into entries for each dotted path. A list counts as each of its items.

A path whose values are too large, or that is one of too many, is *omitted* for the batch: its documents are listed
under its name instead, so that a query on it reads only those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import repeat
from operator import iadd
from typing import Any, Self

import numpy as np

from verosim.arrays import I32
from verosim.codec.doc_values.entries import ColumnEntries, Shape, create_entries, split_by_type
from verosim.schema.document_batch import DocumentBatch, slice_documents
from verosim.schema.document_parser import ID_FIELDS
from verosim.schema.fields import KeywordField
from verosim.schema.limits import MAX_COLUMN_BYTES, MAX_COLUMNS, MIN_COLUMN_DOCUMENTS
from verosim.schema.records import decode_document
from verosim.schema.settings import Settings

MAX_BATCH_PATHS = 256
MAX_MEAN_ITEMS = 64
"""Longer lists, such as vectors, are omitted."""
MAX_DENSE_KEYS = 16
"""Objects with up to this many keys in all are read one key at a time."""


class ColumnBatch:
    """The entries of consecutive documents, whose doc ids count from zero."""

    def __init__(self, settings: Settings, doc_count: int) -> None:
        self.doc_count, self._fields = doc_count, settings.fields
        self._searched_keys = {name.lower() for name in settings.searched_fields}
        self._size_factor = max(doc_count, MIN_COLUMN_DOCUMENTS)
        self.columns: dict[str, list[ColumnEntries]] = defaultdict(list)
        self.stored_only_keys: set[str] = set()
        """The top-level keys of searched fields and ids, which are omitted for all documents."""
        self._omitted_doc_ids: list[Sequence[int] | I32] = []
        self._omitted_paths: list[str] = []

    @classmethod
    def from_batch(cls, settings: Settings, batch: DocumentBatch) -> Self:
        missing_keys = [key for key, values in batch.fields.items() if values is None]
        if len(missing_keys) > MAX_COLUMNS:  # Listing every document under every key would be quadratic.
            return cls.from_documents(settings, slice_documents(batch.stored, batch.stored_ends))
        columns, doc_ids = cls(settings, len(batch.ids)), np.arange(len(batch.ids), dtype=np.int32)
        for key, values in batch.fields.items():
            if columns._is_stored_only(key) or (values is None and key.lower() in ID_FIELDS):
                columns.stored_only_keys.add(key)
            elif values is None:
                columns._omit_path(key, doc_ids)
            else:
                columns._add_values(key, doc_ids, values, "." in key)
        return columns

    @classmethod
    def from_documents(cls, settings: Settings, json_texts: Sequence[bytes]) -> Self:
        columns, doc_ids = cls(settings, len(json_texts)), np.arange(len(json_texts), dtype=np.int32)
        columns._add_objects(None, doc_ids, list(map(decode_document, json_texts)), False)
        return columns

    def _is_stored_only(self, key: str) -> bool:
        return key == "id" or key.lower() in self._searched_keys

    def _omit_path(self, path: str, doc_ids: Sequence[int] | I32) -> None:
        self._omitted_paths.append(path)
        self._omitted_doc_ids.append(doc_ids)

    def list_omissions(self) -> list[ColumnEntries]:
        return create_omissions(self._omitted_paths, self._omitted_doc_ids)

    def _add_values(self, path: str, doc_ids: I32, values: Sequence[Any], is_irregular: bool, depth: int = 0) -> None:
        """`depth` is the number of lists at `path` that enclose the `values`."""
        for value_type, typed_doc_ids, group in split_by_type(doc_ids, values):
            is_null, is_list = value_type is type(None), value_type is list
            if is_irregular or (depth and (is_null or is_list)):
                shape = Shape.IRREGULAR
            elif depth or is_null:
                shape = Shape.NONE
            else:
                shape = Shape.LIST if is_list else Shape.OBJECT if value_type is dict else Shape.SCALAR
            if is_list:
                sizes = np.fromiter(map(len, group), np.int64, len(group))
                is_too_large = int(sizes.sum()) > MAX_MEAN_ITEMS * self._size_factor
            else:
                is_too_large = value_type is str and sum(map(len, group)) > MAX_COLUMN_BYTES * self._size_factor
            if is_too_large:
                self._omit_path(path, typed_doc_ids)
                continue
            if is_list:
                items: list[Any] = reduce(iadd, group, [])  # `chain` would allocate an iterator for each list.
                self._add_values(path, typed_doc_ids.repeat(sizes), items, is_irregular, depth + 1)
                typed_doc_ids = typed_doc_ids[sizes == 0]
            entries = create_entries(value_type, typed_doc_ids, group, self._fields.get(path))
            self.columns[path].append(entries._replace(shape=entries.shape | shape))
            if value_type is dict:
                self._add_objects(path, typed_doc_ids, group, is_irregular or depth > 0)

    def _add_objects(self, path: str | None, doc_ids: I32, objects: Sequence[Any], is_irregular: bool) -> None:
        for key, key_doc_ids, values in _group_by_key(doc_ids, objects):
            child_path = key if path is None else f"{path}.{key}"
            if path is None and self._is_stored_only(key):
                self.stored_only_keys.add(key)
            elif len(self.columns) < MAX_BATCH_PATHS or child_path in self.columns or child_path in self._fields:
                self._add_values(child_path, np.asarray(key_doc_ids, np.int32), values, is_irregular or "." in key)
            else:
                self._omit_path(child_path, key_doc_ids)


def _group_by_key(doc_ids: I32, objects: Sequence[Any]) -> Iterable[tuple[str, Sequence[int] | I32, list[Any]]]:
    """Return each key with its doc ids and values. Of many keys, the most frequent come first."""
    if len(keys := set[str]().union(*objects)) <= MAX_DENSE_KEYS:
        return ((key, doc_ids, list(map(dict.get, objects, repeat(key), strict=False))) for key in sorted(keys))
    groups: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for doc_id, item in zip(doc_ids.tolist(), objects, strict=True):
        for key, value in item.items():
            key_doc_ids, values = groups[key]
            key_doc_ids.append(doc_id)
            values.append(value)
    return sorted(((key, *group) for key, group in groups.items()), key=lambda group: -len(group[1]))


def create_omissions(paths: Sequence[str], doc_ids: Collection[Sequence[int] | I32]) -> list[ColumnEntries]:
    """Return entries that give the documents `doc_ids[i]` the keyword `paths[i]`."""
    sizes = np.fromiter(map(len, doc_ids), np.int64, len(doc_ids))
    if not sizes.all():
        return create_omissions(
            [path for path, size in zip(paths, sizes, strict=True) if size], [*filter(len, doc_ids)]
        )
    if not paths:
        return []
    all_doc_ids = np.concatenate(list(doc_ids), dtype=np.int32)
    entries = create_entries(str, all_doc_ids, paths, KeywordField())
    return [entries._replace(codes=entries.codes.repeat(sizes))]


def iter_paths(value: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted path of every key within `value`."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield prefix + key
            yield from iter_paths(child, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from iter_paths(item, prefix)

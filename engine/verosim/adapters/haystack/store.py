"""The document store."""

import asyncio
import json
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import wraps
from typing import Any, Self

from haystack import default_from_dict, default_to_dict
from haystack.dataclasses import Document
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy

from verosim.adapters.field_mapping import FieldMapping
from verosim.adapters.haystack.documents import convert_from_haystack, convert_to_haystack
from verosim.adapters.haystack.filters import translate_filter, translate_filter_errors
from verosim.adapters.index_source import IndexSource, open_or_create_index
from verosim.adapters.retrieval import find_matches
from verosim.analysis.analyzer import Analyzer
from verosim.errors import InputError, ParameterError
from verosim.index import Index
from verosim.query.filters import AllOf, HasId
from verosim.schema.settings import validate_id
from verosim.search.results import Results

type Filters = dict[str, Any]
TYPE_NAMES = {bool: "boolean", int: "int", float: "float"}


class DuplicateIdError(InputError, DuplicateDocumentError):
    """An id already exists, and the policy is FAIL or NONE."""


def _create_async[**P, Result](method: Callable[P, Result]) -> Callable[P, Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def run_in_thread(*args: P.args, **kwargs: P.kwargs) -> Result:
        bound_method: Callable[..., Result] = getattr(args[0], method.__name__)  # A subclass may override it.
        return await asyncio.to_thread(bound_method, *args[1:], **kwargs)

    return run_in_thread


class VerosimDocumentStore:
    """Stores documents in the index at `path`, which is created if it does not exist. Each change is one commit."""

    def __init__(
        self, path: IndexSource, *, analyzer: str | Analyzer | None = None, text_fields: Sequence[str] | None = None
    ) -> None:
        self.path = os.fspath(path.path if isinstance(path, Index) else path)
        self.index = open_or_create_index(path, analyzer, text_fields)
        self.analyzer, self.text_fields = analyzer, text_fields
        self._mapping = FieldMapping(self.index.settings)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the path and the settings, but not the documents."""
        analyzer = self.analyzer.to_settings() if isinstance(self.analyzer, Analyzer) else self.analyzer
        fields = None if self.text_fields is None else list(self.text_fields)
        return dict(default_to_dict(self, path=self.path, analyzer=analyzer, text_fields=fields))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        parameters = dict(data.get("init_parameters", {}))
        if isinstance(parameters.get("analyzer"), dict):
            parameters["analyzer"] = Analyzer.from_settings(parameters["analyzer"])
        store: Self = default_from_dict(cls, {**data, "init_parameters": parameters})
        return store

    def _find_matches(self, filters: Filters | None, k: int | None = None) -> Results:
        snapshot = self.index.snapshot()
        with translate_filter_errors(filters):
            return find_matches(snapshot, translate_filter(filters, snapshot) if filters else None, k)

    def count_documents(self) -> int:
        return len(self.index)

    def count_documents_by_filter(self, filters: Filters) -> int:
        return self._find_matches(filters, 1).total

    def filter_documents(self, filters: Filters | None = None) -> list[Document]:
        """Return the matching documents in id order."""
        return list(map(convert_to_haystack, self._mapping.decode_results(self._find_matches(filters))))

    def write_documents(self, documents: list[Document], policy: DuplicatePolicy = DuplicatePolicy.NONE) -> int:
        """Write the `documents` atomically. With the policy NONE, a duplicate id is an error."""
        batch = list(documents) if isinstance(documents, Iterable) else None
        if batch is None or not all(isinstance(document, Document) for document in batch):
            raise InputError(f"documents must be a list of Haystack Documents, got {documents!r:.80}")
        try:
            policy = DuplicatePolicy(policy)
        except ValueError:
            raise ParameterError(f"policy must be a DuplicatePolicy, got {policy!r:.80}") from None
        with self.index.writer() as writer:
            if policy != DuplicatePolicy.OVERWRITE:
                batch = self._remove_duplicates(batch, policy)
            writer.add_many(self._mapping.encode_document(convert_from_haystack(document)) for document in batch)
        return len(batch)

    def _remove_duplicates(self, documents: list[Document], policy: DuplicatePolicy) -> list[Document]:
        ids = [validate_id(document.id) for document in documents]
        seen_ids, new_documents = set(find_matches(self.index, HasId(tuple(ids)), max(len(ids), 1)).ids), []
        for external_id, document in zip(ids, documents, strict=True):
            if external_id not in seen_ids:
                seen_ids.add(external_id)
                new_documents.append(document)
            elif policy != DuplicatePolicy.SKIP:
                raise DuplicateIdError(f"duplicate id {external_id!r:.200}; use the policy SKIP or OVERWRITE")
        return new_documents

    def delete_documents(self, document_ids: list[str]) -> None:
        self.index.delete(document_ids)

    def delete_all_documents(self) -> None:
        self.index.delete(where=AllOf(()))

    def delete_by_filter(self, filters: Filters) -> int:
        with translate_filter_errors(filters), self.index.writer() as writer:
            return writer.delete(where=translate_filter(filters, self.index))

    def update_by_filter(self, filters: Filters, meta: dict[str, Any]) -> int:
        """Set the keys of `meta` in the matching documents, and return their count."""
        with translate_filter_errors(filters), self.index.writer() as writer:
            hits = find_matches(self.index, translate_filter(filters, self.index))
            # The stored fields keep their names, which matters in an index that was loaded from files.
            writer.add_many(hit.document | {"id": hit.id} | self._mapping.encode_metadata(hit.id, meta) for hit in hits)
        return len(hits)

    def _read_metadata(self, filters: Filters | None = None) -> list[dict[str, Any]]:
        return [document.metadata for document in self._mapping.decode_results(self._find_matches(filters))]

    def get_metadata_fields_info(self) -> dict[str, dict[str, str]]:
        pairs = (pair for meta in self._read_metadata() for pair in meta.items())
        return {key: {"type": TYPE_NAMES.get(type(value), "keyword")} for key, value in pairs if value is not None}

    def count_unique_metadata_by_filter(self, filters: Filters, metadata_fields: list[str]) -> dict[str, int]:
        metadata = self._read_metadata(filters)
        return {field.removeprefix("meta."): len(_list_distinct_values(metadata, field)) for field in metadata_fields}

    def get_metadata_field_min_max(self, metadata_field: str) -> dict[str, Any]:
        """Return the minimum and maximum of the field's numbers or, if it has none, of its strings."""
        values = _list_distinct_values(self._read_metadata(), metadata_field)
        numbers = [value for value in values if isinstance(value, int | float)]
        candidates: list[Any] = numbers or [value for value in values if isinstance(value, str)]
        return {"min": min(candidates, default=None), "max": max(candidates, default=None)}

    def get_metadata_field_unique_values(
        self,
        metadata_field: str,
        search_term: str | None = None,
        from_: int = 0,
        size: int = 10,
        filters: Filters | None = None,
    ) -> tuple[list[Any], int]:
        """Return a page of the distinct values that contain `search_term`, and their total count."""
        substring, metadata = (search_term or "").lower(), self._read_metadata(filters)
        values = [value for value in _list_distinct_values(metadata, metadata_field) if substring in str(value).lower()]
        return sorted(values, key=str)[from_ : from_ + size], len(values)

    count_documents_async = _create_async(count_documents)
    count_documents_by_filter_async = _create_async(count_documents_by_filter)
    filter_documents_async = _create_async(filter_documents)
    write_documents_async = _create_async(write_documents)
    delete_documents_async = _create_async(delete_documents)
    delete_all_documents_async = _create_async(delete_all_documents)
    delete_by_filter_async = _create_async(delete_by_filter)
    update_by_filter_async = _create_async(update_by_filter)
    get_metadata_fields_info_async = _create_async(get_metadata_fields_info)
    count_unique_metadata_by_filter_async = _create_async(count_unique_metadata_by_filter)
    get_metadata_field_min_max_async = _create_async(get_metadata_field_min_max)
    get_metadata_field_unique_values_async = _create_async(get_metadata_field_unique_values)


def _list_distinct_values(metadata: list[dict[str, Any]], field: str) -> list[Any]:
    """Compare values by their JSON, so that 1, 1.0, "1" and true are distinct."""
    values = (meta.get(field.removeprefix("meta.")) for meta in metadata)
    return list({json.dumps(value, sort_keys=True): value for value in values if value is not None}.values())

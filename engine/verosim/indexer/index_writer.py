"""The public writer, which adds, replaces and deletes documents."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import replace
from itertools import chain, islice
from typing import Any, Self

from sortedcontainers import SortedDict

from verosim.errors import ClosedError, InputError, ParameterError, QueryError
from verosim.indexer.config import DuplicatePolicy, create_duplicate_error, validate_duplicate_policy
from verosim.indexer.transaction import Transaction
from verosim.ingest import read_object_batches
from verosim.jit.bitsets import list_doc_ids
from verosim.query.filters import Filter, parse_filter
from verosim.reader.shards import LocalShard
from verosim.schema.document_batch import DocumentBatch, rebatch, select_rows
from verosim.schema.document_parser import ParserOptions, parse_document
from verosim.schema.settings import Settings, validate_id
from verosim.search.doc_values.filtering import evaluate_filter
from verosim.search.doc_values.validator import FieldValidator

MAX_BUFFERED_BATCH_SIZE = 2000
BYTES_PER_BUFFERED_DOCUMENT = 1500


class Writer:
    """Runs one transaction at a time, and holds the write lock during each. The first starts at construction, and a
    later one at the first change after a commit or rollback. A `with` block commits, or rolls back on an exception."""

    def __init__(self, begin_transaction: Callable[[], Transaction], on_duplicate: DuplicatePolicy) -> None:
        self._begin_transaction, self._policy = begin_transaction, validate_duplicate_policy(on_duplicate)
        self._lock = threading.RLock()
        self._is_closed = self._is_adding = False
        self._buffer: SortedDict[str, tuple[DocumentBatch, int] | None] = SortedDict()
        """For each id, its last operation: a row of a batch, or None for a deletion."""
        self._buffer_bytes = 0
        self._transaction: Transaction | None = None
        self._settings: Settings | None = None
        self._get_transaction()

    def _get_transaction(self) -> Transaction:
        if self._is_closed:
            raise ClosedError("the writer is closed; call index.writer() for a new one")
        if self._transaction is None:
            self._transaction = self._begin_transaction()
            _, settings, budget = self._transaction.config
            if settings is not self._settings:  # The schema can change between transactions.
                self._options = settings.create_options(ParserOptions, batch_bytes=budget.batch_bytes, partial=True)
                self._settings = settings
        if self._transaction.process_id != os.getpid():
            raise ClosedError("the writer belongs to the process that created it; call index.writer() for a new one")
        return self._transaction

    def _check_not_reentered(self) -> None:
        """A nested commit would delete the files that `add_many` is writing, and a nested change be out of order."""
        if self._is_adding:
            raise ParameterError("the iterable passed to add_many cannot use the writer that is reading it")

    def add(self, document: Mapping[str, Any], *, id_field: str | None = None) -> None:
        """Add a document, which has an id and at least one searched field."""
        if not isinstance(document, Mapping):
            raise InputError(f"a document must be a mapping with an id and text, got {document!r:.80}")
        self._add_batches(
            lambda base: iter([parse_document(document, replace(base, id_field=id_field) if id_field else base)])
        )

    def add_many(
        self, documents: Iterable[Mapping[str, Any]] | Any, *, id_field: str | None = None, generate_ids: bool = False
    ) -> None:
        """Add mappings, or the rows of a pandas, Polars or Arrow table: all of them or, on an error, none."""
        self._add_batches(
            lambda base: read_object_batches(documents, replace(base, id_field=id_field, generate_ids=generate_ids))
        )

    def _add_batches(self, read_batches: Callable[[ParserOptions], Iterator[DocumentBatch]]) -> None:
        with self._lock:
            self._check_not_reentered()
            try:
                self._is_adding = True
                transaction, batches = self._get_transaction(), read_batches(self._options)
                first = list(islice(batches, 2))
                if len(first) > 1 or (first and len(first[0].ids) > MAX_BUFFERED_BATCH_SIZE):
                    self._flush_buffer()
                    transaction.merge_uncommitted()
                    transaction.add_segments(
                        transaction.write_batches(chain(first, batches), self._policy), self._policy
                    )
                elif first:
                    self._buffer_batch(first[0])
            finally:
                self._is_adding = False

    def _buffer_batch(self, batch: DocumentBatch) -> None:
        rows = {id: (batch, row) for row, id in enumerate(batch.ids)}
        if self._policy != "replace":
            rows = {}
            for row, (id, exists) in enumerate(zip(batch.ids, self._check_existence(batch.ids), strict=True)):
                if not exists and id not in rows:
                    rows[id] = batch, row
                elif self._policy == "fail":
                    raise create_duplicate_error(id)
        if self._buffer_bytes > self._get_transaction().config.budget.memory_bytes // 4:
            self._flush_buffer()
        self._buffer.update(rows)
        text_size = sum(sum(map(len, texts)) for texts in batch.texts.values())
        self._buffer_bytes += BYTES_PER_BUFFERED_DOCUMENT * len(batch.ids) + 2 * len(batch.stored) + text_size

    def _check_existence(self, ids: list[str]) -> list[bool]:
        is_flushed = (self._get_transaction().reader.find_doc_ids(ids) >= 0).tolist()
        return [self._buffer.get(id, exists or None) is not None for id, exists in zip(ids, is_flushed, strict=True)]

    def delete(self, ids: str | Iterable[str] | None = None, *, where: Mapping[str, Any] | Filter | None = None) -> int:
        """Delete by id or by filter, and return the number of deleted documents."""
        if (ids is None) == (where is None):
            raise ParameterError("delete takes either ids or where=")
        with self._lock:
            self._check_not_reentered()
            if ids is None:
                return self._delete_by_filter(where)
            is_collection = isinstance(ids, Iterable) and not isinstance(ids, str | bytes | Mapping)
            distinct_ids = list(dict.fromkeys(map(validate_id, ids if is_collection else [ids])))
            found = [id for id, exists in zip(distinct_ids, self._check_existence(distinct_ids), strict=True) if exists]
            self._buffer.update(dict.fromkeys(found))
            return len(found)

    def _delete_by_filter(self, where: object) -> int:
        if isinstance(where, Mapping) and not where:
            raise QueryError("an empty filter would delete every document")
        transaction = self._get_transaction()
        condition = parse_filter(where, transaction.settings.fields)
        self._flush_buffer()
        transaction.merge_uncommitted()
        reader = transaction.reader
        retired_fields = transaction.list_retired_fields()
        validator = FieldValidator(transaction.settings, LocalShard(reader), reader.live_count, retired_fields)
        validator.check_filter(condition)
        transaction.delete_documents(doc_ids := list_doc_ids(evaluate_filter(reader, condition)))
        return len(doc_ids)

    def _flush_buffer(self) -> None:
        """The duplicate policy was applied while buffering, so the buffered documents replace existing ones."""
        if not self._buffer:
            return
        transaction = self._get_transaction()
        rows_by_batch: dict[int, tuple[DocumentBatch, list[int]]] = {}
        for batch, row in filter(None, self._buffer.values()):
            rows_by_batch.setdefault(id(batch), (batch, []))[1].append(row)
        batches = (
            batch if len(rows) == len(batch.ids) else select_rows(batch, rows) for batch, rows in rows_by_batch.values()
        )
        batch_bytes = transaction.config.budget.batch_bytes
        segments = transaction.write_batches(rebatch(batches, batch_bytes), "replace") if rows_by_batch else []
        transaction.update_documents(list(self._buffer), segments)
        self._buffer.clear()
        self._buffer_bytes = 0

    def commit(self) -> None:
        """Make all changes visible and durable atomically."""
        with self._lock:
            self._check_not_reentered()
            if self._transaction is not None or self._is_closed:
                transaction = self._get_transaction()
                try:
                    self._flush_buffer()
                    transaction.commit()
                finally:
                    self.rollback()

    def rollback(self) -> None:
        """Discard all changes since the last commit."""
        with self._lock:
            self._check_not_reentered()
            transaction, self._transaction, self._buffer_bytes = self._transaction, None, 0
            self._buffer.clear()
            if transaction is not None:
                transaction.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None:
                self.commit()
        finally:
            self.rollback()
            self._is_closed = True

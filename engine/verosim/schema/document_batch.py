"""The batch of validated documents that the indexer consumes, with row selection, concatenation and rebatching."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, chain, pairwise
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verosim.schema.limits import MAX_BATCH_DOCUMENTS, MAX_COLUMNS

ITEM_SEPARATOR = b"\xff"
"""Joins the items of a list in a searched field. UTF-8 never contains it."""

type FieldColumns = dict[str, Sequence[Any] | None]


@dataclass(frozen=True)
class RejectedRecord:
    """An invalid record that `on_error="skip"` omitted."""

    source: str
    line: int
    reason: str
    record: str


@dataclass
class DocumentBatch:
    """Valid documents in input order."""

    ids: list[str]
    texts: dict[str, list[bytes]]
    """The UTF-8 text of each searched field that occurs in the batch; empty for a document that lacks the field."""
    fields: FieldColumns
    """Every top-level field, with one JSON value per document if the field qualifies for a column."""
    stored: bytes
    """The concatenated JSON objects, each with optional trailing whitespace. Empty, like `stored_ends`, if lean."""
    stored_ends: NDArray[np.int64]
    rejected: list[RejectedRecord] = field(default_factory=list)
    consumed_bytes: int = 0
    """The size on disk of the input that this batch covers."""


def compute_end_offsets(json_texts: Sequence[bytes]) -> NDArray[np.int64]:
    return np.fromiter(accumulate(map(len, json_texts)), np.int64, len(json_texts))


def slice_documents(stored: bytes, stored_ends: NDArray[np.int64], rows: Iterable[int] | None = None) -> list[bytes]:
    """Return the JSON text of the documents in `rows`, by default all."""
    offsets = [0, *stored_ends.tolist()]
    return [stored[offsets[row] : offsets[row + 1]] for row in (range(len(stored_ends)) if rows is None else rows)]


def select_rows(batch: DocumentBatch, rows: Sequence[int]) -> DocumentBatch:
    """Return a batch of `rows` in that order, without the rejected records and consumed bytes of `batch`."""
    json_texts = slice_documents(batch.stored, batch.stored_ends, rows) if batch.stored else []
    return DocumentBatch(
        [batch.ids[row] for row in rows],
        {name: [texts[row] for row in rows] for name, texts in batch.texts.items()},
        {key: None if column is None else [column[row] for row in rows] for key, column in batch.fields.items()},
        b"".join(json_texts),
        compute_end_offsets(json_texts),
    )


def join_batches(batches: Sequence[DocumentBatch]) -> DocumentBatch:
    """Concatenate `batches`. A field keeps its column only if every batch that has the field has the column."""
    if len(batches) == 1:
        return batches[0]
    texts = {
        name: _join_lists(batch.texts.get(name) or [b""] * len(batch.ids) for batch in batches)
        for name in _merge_field_orders(dict.fromkeys(tuple(batch.texts) for batch in batches))
    }
    fields: FieldColumns = dict.fromkeys(sorted({key for batch in batches for key in batch.fields}))
    column_keys = fields.keys() - {key for batch in batches for key, column in batch.fields.items() if column is None}
    if len(column_keys) <= MAX_COLUMNS:
        for key in column_keys:
            fields[key] = _join_lists(batch.fields.get(key) or [None] * len(batch.ids) for batch in batches)
    starts = np.fromiter(accumulate((len(batch.stored) for batch in batches), initial=0), np.int64, len(batches))
    ends = np.concatenate([np.empty(0, np.int64), *(batch.stored_ends for batch in batches)])
    return DocumentBatch(
        _join_lists(batch.ids for batch in batches),
        texts,
        fields,
        b"".join(batch.stored for batch in batches),
        ends + np.repeat(starts, np.array([len(batch.stored_ends) for batch in batches], np.intp)),
        _join_lists(batch.rejected for batch in batches),
        sum(batch.consumed_bytes for batch in batches),
    )


def _join_lists[Value](lists: Iterable[Sequence[Value]]) -> list[Value]:
    return reduce(iadd, lists, [])


def _merge_field_orders(orders: Iterable[tuple[str, ...]]) -> list[str]:
    """Return every name, each before its successors in the first of `orders` that contains it."""
    names: list[str] = []
    for order in orders:
        index = len(names)
        for name in reversed(order):
            if name not in names:
                names.insert(index, name)
            index = names.index(name)
    return names


def rebatch(batches: Iterable[DocumentBatch], batch_bytes: int) -> Iterator[DocumentBatch]:
    """Yield the same documents in batches of about `batch_bytes`. A batch of about that size is not copied."""
    pending: list[DocumentBatch] = []
    pending_bytes = pending_count = 0
    for batch in chain.from_iterable(_split_batch(batch, batch_bytes) for batch in batches):
        size = len(batch.stored) + sum(len(rejected.record) for rejected in batch.rejected)
        record_count = len(batch.ids) + len(batch.rejected)
        overflows = pending_bytes + size > 1.5 * batch_bytes or pending_count + record_count > MAX_BATCH_DOCUMENTS
        if pending_count and record_count and overflows:
            yield join_batches(pending)
            pending, pending_bytes, pending_count = [], 0, 0
        pending.append(batch)
        pending_bytes += size
        pending_count += record_count
        if pending_bytes >= 0.75 * batch_bytes:
            yield join_batches(pending)
            pending, pending_bytes, pending_count = [], 0, 0
    if pending_count or any(batch.consumed_bytes for batch in pending):
        yield join_batches(pending)


def _split_batch(batch: DocumentBatch, batch_bytes: int) -> list[DocumentBatch]:
    doc_count = len(batch.ids)
    batch_count = min(doc_count, max(-(-doc_count // MAX_BATCH_DOCUMENTS), len(batch.stored) // batch_bytes))
    if batch_count <= 1:
        return [batch]
    boundaries = (doc_count * index // batch_count for index in range(batch_count + 1))
    batches = [select_rows(batch, range(start, stop)) for start, stop in pairwise(boundaries)]
    batches[-1].rejected, batches[-1].consumed_bytes = batch.rejected, batch.consumed_bytes
    return batches

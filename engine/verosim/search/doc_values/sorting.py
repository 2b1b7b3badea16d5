"""Sorts hits by a field. Ties are ordered by score and then by id, and documents without a value come last."""

from collections.abc import Callable

import numpy as np

from verosim.arrays import F64, I32, I64, Bitset
from verosim.codec.doc_values.column import Column
from verosim.codec.doc_values.entries import SortKey
from verosim.jit.bitsets import create_bitset, list_doc_ids
from verosim.reader.index_reader import IndexReader
from verosim.schema.values import ValueKind
from verosim.search.doc_values.columns import iter_columns
from verosim.search.maxscore.runner import get_thread_runner
from verosim.search.top_docs import SortField, TopDocs

type ScoreFunction = Callable[[I32], F64]
"""Returns the scores of sorted doc ids. In its place, None gives every document the score zero."""

MAX_EXTRA_TIES = 32
"""With more ties than this beyond k, a kernel selects among them by score."""


def select_top_by_field(
    reader: IndexReader, hits: Bitset, score_docs: ScoreFunction | None, sort: SortField, k: int
) -> TopDocs:
    """Score only the top `k` and their ties. A list sorts by its least item, or by its greatest if descending."""
    k, is_descending = min(k, reader.live_count) or 1, sort.descending
    candidates: list[tuple[SortKey, int]] = []
    for column, words in iter_columns(reader, sort.field):
        for kind in column.sections:
            rows, doc_base = column.find_extremes(kind, hits[words], k, is_descending), 64 * words.start
            if len(rows) > k + MAX_EXTRA_TIES:
                rows = _break_ties(reader, column, kind, rows, doc_base, score_docs, k)
            doc_ids, codes, keys = rows.T.tolist()
            doc_ids = [doc_id + doc_base for doc_id in doc_ids] if doc_base else doc_ids
            candidates += zip(column.read_sort_keys(kind, codes, keys), doc_ids, strict=True)
    candidates.sort(reverse=is_descending)
    sort_keys: dict[int, SortKey | None] = {}
    previous_key = None
    for key, doc_id in candidates:
        if len(sort_keys) >= k and key != previous_key:
            break
        sort_keys.setdefault(doc_id, previous_key := key)
    if len(sort_keys) < k:
        missing = list_doc_ids(hits & ~create_bitset(np.array(list(sort_keys), np.int32), len(hits)))
        sort_keys |= dict.fromkeys(_select_by_score(reader, missing, score_docs, k - len(sort_keys)).tolist())
    return _create_top_docs(reader, sort_keys, score_docs, k)


def _select_by_score(reader: IndexReader, doc_ids: I32, score_docs: ScoreFunction | None, k: int) -> I32:
    if len(doc_ids) <= k:
        return doc_ids
    scores = score_docs(doc_ids) if score_docs else np.zeros(len(doc_ids))
    return reader.find_doc_ids(get_thread_runner().select_top_k(reader, doc_ids, scores, k).get_ids())


def _break_ties(
    reader: IndexReader,
    column: Column,
    kind: ValueKind,
    rows: I64,
    doc_base: int,
    score_docs: ScoreFunction | None,
    k: int,
) -> I64:
    """Reduce a result of `find_extremes` to `k` rows."""
    run_starts = np.flatnonzero(np.diff(rows[:, 1], prepend=-1))
    sort_keys = column.read_sort_keys(kind, *rows[run_starts, 1:].T.tolist())
    kth_key = sort_keys[run_starts.searchsorted(k) - 1]
    tied_runs = [run for run, key in enumerate(sort_keys) if key == kth_key]
    start, stop = np.append(run_starts, len(rows))[[tied_runs[0], tied_runs[-1] + 1]]
    tied = rows[start:stop]
    doc_ids = np.sort(tied[:, 0].astype(np.int32)) + doc_base
    selected = _select_by_score(reader, doc_ids, score_docs, int(k - start))
    return np.concatenate([rows[:start], tied[np.isin(tied[:, 0], selected - doc_base)]])


def _create_top_docs(
    reader: IndexReader, sort_keys: dict[int, SortKey | None], score_docs: ScoreFunction | None, k: int
) -> TopDocs:
    """`sort_keys` are by doc id, in the order of the keys."""
    doc_ids, keys = np.array([*sort_keys], np.int32), [*sort_keys.values()]
    ids, scores = reader.read_external_ids(doc_ids), np.zeros(len(doc_ids))
    if score_docs:
        doc_order = doc_ids.argsort()
        scores[doc_order] = score_docs(doc_ids[doc_order])
    if len(set(keys)) < len(keys):  # Equal keys are adjacent, so ordering the ties moves no key.
        ranks = map({key: rank for rank, key in enumerate(keys)}.__getitem__, keys)
        ranked = sorted(zip(ranks, (-scores).tolist(), ids, strict=True))[:k]
        ids, scores, keys = [hit[2] for hit in ranked], np.array([-hit[1] for hit in ranked]), keys[:k]
    return TopDocs("\0".join([*ids, ""]).encode(), scores, None, keys, ids)


def read_sort_keys(reader: IndexReader, external_ids: list[str], sort: SortField) -> dict[str, SortKey | None]:
    """Return the sort key of each of `external_ids` that is in this shard."""
    doc_ids = reader.find_doc_ids(external_ids)
    docs = create_bitset(doc_ids[doc_ids >= 0], reader.max_doc // 64)
    top_docs = select_top_by_field(reader, docs, None, sort, len(doc_ids))
    return {hit.id: hit.sort_key for hit in top_docs.list_score_docs()}

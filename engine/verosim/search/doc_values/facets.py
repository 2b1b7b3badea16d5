"""Counts the values of a field among the hits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import Bitset
from verosim.codec.doc_values.column import Column
from verosim.codec.doc_values.entries import SortKey, create_sort_key
from verosim.jit.bitsets import count_bits
from verosim.reader.index_reader import IndexReader
from verosim.schema.fields import Field
from verosim.schema.values import BOOLEANS, NUMBER_KINDS, EqualityKey, ValueKind, get_unquoted_key
from verosim.search.doc_values.columns import iter_columns, select_docs

UNQUOTED_KINDS = frozenset((ValueKind.UNQUOTED_BOOLEAN, ValueKind.UNQUOTED_NUMBER))


class FacetCounts(NamedTuple):
    texts: Counter[str]
    """The number of documents with each string."""
    unquoted: Counter[EqualityKey]
    """The same for each number and Boolean."""
    duplicates: Counter[EqualityKey]
    """For each unquoted key, the excess in the counts from documents that have several representations of it."""


def count_facet_values(reader: IndexReader, hits: Bitset, field: str, limit: int | None = None) -> FacetCounts:
    """With `limit`, the result can omit values outside the top `limit`, so it must not be added to another."""
    totals, columns = FacetCounts(Counter(), Counter(), Counter()), list(iter_columns(reader, field))
    for column, words in columns:
        (codes, counts), kinds = column.count_values(hits[words]), column.sections.keys()
        is_final = len(columns) == 1 and (kinds <= UNQUOTED_KINDS or kinds.isdisjoint(UNQUOTED_KINDS))
        if limit and limit < len(codes) and is_final:
            is_candidate = counts >= np.partition(counts, -limit)[-limit]
            codes, counts = codes[is_candidate], counts[is_candidate]
        values, count_list = column.read_values(codes), counts.tolist()
        split = codes.searchsorted(sum(len(column.sections.get(kind, ())) for kind in UNQUOTED_KINDS))
        unquoted_keys = [(type(value) is bool, value) for value in values[:split]]
        totals.unquoted.update(dict(zip(unquoted_keys, count_list[:split], strict=True)))
        totals.texts.update(dict(zip(values[split:], count_list[split:], strict=True)))
        if column.info.is_multi_valued and not is_final:
            totals.duplicates.update(_count_duplicates(column, hits[words], codes.tolist(), values, count_list))
    return totals


def _count_duplicates(
    column: Column, hits: Bitset, codes: list[int], values: list[Any], counts: list[int]
) -> dict[EqualityKey, int]:
    number_stop = max((section.stop for kind, section in column.sections.items() if kind in NUMBER_KINDS), default=0)
    counts_by_key: dict[Any, dict[int, int]] = defaultdict(dict)
    for code, value, count in zip(codes, values, counts, strict=True):
        if code < number_stop or type(value) is bool or (len(value) <= len("false") and value.lower() in BOOLEANS):
            counts_by_key[get_unquoted_key(value)][code] = count
    return {
        key: sum(counts_by_code.values()) - count_bits(select_docs(column, counts_by_code) & hits)
        for key, counts_by_code in counts_by_key.items()
        if len(counts_by_code) > 1
    }


def merge_facet_counts(
    shard_counts: Sequence[FacetCounts], limit: int | None, field_type: Field | None
) -> list[tuple[Any, int]]:
    """Return the top `limit` values with their counts, by descending count and then in sort order."""
    totals = shard_counts[0]
    for shard in shard_counts[1:]:
        totals.texts.update(shard.texts)
        totals.unquoted.update(shard.unquoted)
        totals.duplicates.update(shard.duplicates)
    if totals.texts and totals.unquoted:
        _merge_equal_values(totals)
    min_count = min(nlargest(limit, [*totals.texts.values(), *totals.unquoted.values()]), default=0) if limit else 0
    candidates: list[tuple[Any, int]] = [pair for pair in totals.texts.items() if pair[1] >= min_count]
    candidates += [(value, count) for (_, value), count in totals.unquoted.items() if count >= min_count]

    tie_sizes = Counter([count for _, count in candidates])

    def get_order(pair: tuple[Any, int]) -> tuple[int, SortKey, str]:
        value, count = pair
        needs_key = tie_sizes[count] > 1 and value != ""  # The empty string comes last.
        return -count, create_sort_key(value, field_type) if needs_key else (3,), repr(value)

    return sorted(candidates, key=get_order)[:limit]


def _merge_equal_values(totals: FacetCounts) -> None:
    """Count text under the unquoted number or Boolean that it parses as, if one occurs: one filter matches both."""
    unquoted = {get_unquoted_key(key[1]): key for key in totals.unquoted}
    for text in list(totals.texts):
        if key := unquoted.get(get_unquoted_key(text)):
            totals.unquoted[key] += totals.texts.pop(text)
    for unquoted_key, count in totals.duplicates.items():
        if key := unquoted.get(unquoted_key):
            totals.unquoted[key] -= count

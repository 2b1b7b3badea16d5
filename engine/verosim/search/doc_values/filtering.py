"""Evaluates a filter to a bitset."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain, compress, product
from typing import Any

import numpy as np

from verosim.arrays import I64, Bitset
from verosim.codec.doc_values.column import Column, ValueSelection
from verosim.codec.doc_values.entries import classify_field_value
from verosim.jit.bitsets import set_bits
from verosim.query import filters
from verosim.query.filters import CompoundFilter, Filter, HasSubstring, Interval
from verosim.reader.index_reader import IndexReader
from verosim.schema.values import BOOLEANS, NUMBER_KINDS, ValueKind
from verosim.search.doc_values.columns import iter_columns
from verosim.search.doc_values.key_order import get_key_order

NUMERIC_DOMAIN_KINDS: frozendict[str, tuple[ValueKind, ...]] = frozendict(
    number=tuple(NUMBER_KINDS),
    unquoted_number=(ValueKind.UNQUOTED_NUMBER,),
    boolean=(ValueKind.UNQUOTED_BOOLEAN,),
    unquoted_boolean=(ValueKind.UNQUOTED_BOOLEAN,),
)
KEYED_TEXT_KINDS = (NUMBER_KINDS - {ValueKind.UNQUOTED_NUMBER}) | {ValueKind.DATE}
"""The strings that a dictionary orders by their number or instant."""
BOOLEAN_CASE_VARIANTS = frozendict(
    {value: tuple(map("".join, product(*zip(word, word.upper(), strict=True)))) for word, value in BOOLEANS.items()}
)


def evaluate_filter(reader: IndexReader, where: Filter) -> Bitset:
    """Return a new bitset of the live documents that match `where`."""
    if isinstance(where, (filters.RangeFilter, filters.Exists, HasSubstring)):
        bitset = reader.create_empty_bitset()
        for column, words in iter_columns(reader, where.field):
            selection = ValueSelection(column)
            if isinstance(where, filters.RangeFilter):
                _select_intervals(selection, where.intervals)
            elif isinstance(where, HasSubstring):
                selection.add_codes(_find_substring(column, where))
            else:
                selection.add_code_range(column.existing_codes)
            selection.collect_docs(bitset[words])
        return reader.remove_deleted(bitset)
    if isinstance(where, filters.Lenient):
        return evaluate_filter(reader, where.child)
    if isinstance(where, CompoundFilter):
        return combine_bitsets(reader, where, (evaluate_filter(reader, child) for child in where.children))
    assert isinstance(where, filters.HasId)
    bitset, doc_ids = reader.create_empty_bitset(), reader.find_doc_ids(list(where.ids))
    set_bits(bitset, doc_ids[doc_ids >= 0])
    return bitset


def combine_bitsets(reader: IndexReader, where: CompoundFilter, children: Iterable[Bitset]) -> Bitset:
    """Apply the operator of `where` to the bitsets of its `children`."""
    if isinstance(where, filters.AllOf):
        return reduce(np.bitwise_and, children) if where.children else reader.live_docs.copy()
    union = reduce(np.bitwise_or, children) if where.children else reader.create_empty_bitset()
    return union if isinstance(where, filters.AnyOf) else reader.live_docs ^ union


def _find_substring(column: Column, where: HasSubstring) -> Iterable[int]:
    fold_case = str.lower if where.ignores_case else str
    substring, values = fold_case(where.substring), column.read_values(np.arange(column.scalar_count))
    return (code for code, value in enumerate(values) if isinstance(value, str) and substring in fold_case(value))


def _select_intervals(selection: ValueSelection, intervals: Sequence[Interval]) -> None:
    column, keyed_texts = selection.column, []
    has_keyed_text = not KEYED_TEXT_KINDS.isdisjoint(column.sections)
    code_arrays: list[I64] = []
    for interval in dict.fromkeys(intervals) if len(intervals) > 1 else intervals:
        domain, low, high, low_open, high_open = interval
        if domain == "text":
            is_point = low is not None and low == high and not (low_open or high_open)
            if is_point or not has_keyed_text:
                selection.add_text(low, high, low_open, high_open)
                keyed_texts += [low] * has_keyed_text
            else:
                code_arrays.append(get_key_order(column, _get_text_key).find_codes(interval))
        elif domain == "date":
            start, stop = None if low is None else low + low_open, None if high is None else high + (not high_open)
            selection.add_keys(ValueKind.DATE, start, stop)
        elif callable(domain):
            code_arrays.append(get_key_order(column, domain).find_codes(interval))
        else:
            selection.add_numbers(NUMERIC_DOMAIN_KINDS[domain], low, high, low_open, high_open)
            if domain == "boolean" and ValueKind.TEXT in column.sections:
                for variant in BOOLEAN_CASE_VARIANTS[low]:
                    selection.add_text(variant, variant, False, False)
    if keyed_texts:
        code_arrays.append(_find_keyed_texts(column, set(keyed_texts)))
    if code_arrays:
        selection.add_codes(np.concatenate(code_arrays))


def _get_text_key(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _find_keyed_texts(column: Column, texts: set[str]) -> I64:
    """Return the codes of those `texts` that are numbers or dates, which are among the values with the same key."""
    candidates = ValueSelection(column)
    for text in texts:
        kind, key = classify_field_value(text, column.field)
        if key is not None and kind is ValueKind.DATE:
            candidates.add_keys(kind, int(key), int(key) + 1)
        elif key is not None:
            candidates.add_numbers((kind,), key, key, False, False)
    codes = np.unique(np.fromiter(chain.from_iterable(candidates.resolve_codes()), np.int64))
    return np.fromiter(compress(codes, map(texts.__contains__, column.read_values(codes))), np.int64)

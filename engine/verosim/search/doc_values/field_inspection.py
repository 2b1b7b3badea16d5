"""Inspects a shard for the validator: which kinds of values a filter, sort, prior or facet can encounter.

A condition is inspected only on the documents that the other conditions do not exclude. A condition that cannot be
evaluated for a document is *unknown* there, as in SQL's three-valued logic.
"""

from collections.abc import Iterator, Mapping
from itertools import compress, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from verosim.arrays import I64, Bitset
from verosim.codec.doc_values.column import Column
from verosim.codec.stored_fields import confirm_field_names
from verosim.jit.bitsets import get_bits, list_doc_ids
from verosim.query.filters import AllOf, AnyOf, CompoundFilter, Exists, FieldPath, Filter, Lenient, NoneOf, RangeFilter
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.values import AMBIGUOUS_KINDS, DOMAIN_KINDS, NUMERAL_KINDS, Domain, ValueKind
from verosim.search.doc_values.cache import get_or_compute
from verosim.search.doc_values.columns import get_column, iter_columns, select_docs
from verosim.search.doc_values.filtering import combine_bitsets, evaluate_filter
from verosim.search.doc_values.key_order import get_key_order


class FieldUse(NamedTuple):
    field: FieldPath
    comparison: Literal["range", "date_equality", "sort"] | None = None
    domains: tuple[Domain, ...] = ()
    """The domains of a range."""
    is_lenient: bool = False
    """Whether the field may be unknown."""

    @property
    def has_key_functions(self) -> bool:
        """Whether an adapter defines the domains. Any value outside them is then incomparable, whatever its kind."""
        return any(map(callable, self.domains))

    @property
    def comparable_kinds(self) -> frozenset[ValueKind]:
        return frozenset().union(*(DOMAIN_KINDS.get(domain, ()) for domain in self.domains))

    @property
    def incomparable_kinds(self) -> frozenset[ValueKind]:
        """The kinds of values for which this use has no well-defined result."""
        if self.comparison == "range":
            return NUMERAL_KINDS - self.comparable_kinds
        if self.comparison == "date_equality":
            return frozenset((ValueKind.AMBIGUOUS_DATE, ValueKind.FORMATTED_DATE))
        return AMBIGUOUS_KINDS if self.comparison == "sort" else frozenset()


class FieldScope(NamedTuple):
    """The documents to which one use of a field applies. Each bitset is a subset of the previous one."""

    use: FieldUse
    is_restricted: bool
    """Whether the filter has another condition that can exclude documents."""
    docs: Bitset
    """No other condition excludes these."""
    decisive_docs: Bitset
    """The use can change the result for these."""
    unmatched_docs: Bitset
    """No comparable value of these matches the use's condition."""


class ScopeSummary(NamedTuple):
    """The kinds of values in a `FieldScope`."""

    kinds: frozenset[ValueKind] = frozenset()
    decisive_kinds: frozenset[ValueKind] = frozenset()
    has_incomparable: bool = False
    is_restricted: bool = False


class InspectionRequest(NamedTuple):
    where: Filter | None
    uses: Mapping[FieldUse, bool]
    """For each use to inspect, whether its field is known."""
    is_in_filter: bool
    """Whether the uses are conditions of `where`. Otherwise they apply to the documents that match it."""


def _get_field_use(condition: Filter, is_lenient: bool) -> FieldUse | None:
    """Return the use that a leaf of a filter makes of a field, or None if there is nothing to validate."""
    if isinstance(condition, RangeFilter) and condition.comparison:
        domains = tuple(interval.domain for interval in condition.intervals) if condition.comparison == "range" else ()
        return FieldUse(condition.field, condition.comparison, domains, is_lenient)
    return FieldUse(condition.field) if isinstance(condition, (RangeFilter, Exists)) and not is_lenient else None


def iter_field_uses(where: Filter, is_lenient: bool = False) -> Iterator[FieldUse]:
    if isinstance(where, CompoundFilter):
        for child in where.children:
            yield from iter_field_uses(child, is_lenient)
    elif isinstance(where, Lenient):
        yield from iter_field_uses(where.child, True)
    elif use := _get_field_use(where, is_lenient):
        yield use


class _ScopeFinder:
    """Traverses a filter with a constant number of bitsets for each level of nesting."""

    def __init__(self, reader: IndexReader, uses: Mapping[FieldUse, bool]) -> None:
        self._reader, self._uses = reader, uses

    def _evaluate_node(self, node: Filter, is_lenient: bool, *, if_unknown: bool) -> Bitset:
        """Return the documents that match `node`, with the result `if_unknown` where it is unknown."""
        if isinstance(node, Lenient):
            return self._evaluate_node(node.child, True, if_unknown=if_unknown)
        if isinstance(node, CompoundFilter):
            if_unknown ^= isinstance(node, NoneOf)
            children = (self._evaluate_node(child, is_lenient, if_unknown=if_unknown) for child in node.children)
            return combine_bitsets(self._reader, node, children)
        use = _get_field_use(node, is_lenient)
        if not if_unknown or use is None or use not in self._uses:
            return evaluate_filter(self._reader, node)
        if not self._uses[use]:
            return self._reader.live_docs
        return evaluate_filter(self._reader, node) | _select_incomparable(self._reader, use)

    def _select_determined(self, parent: Filter, child: Filter, is_lenient: bool) -> Bitset:
        """Return the documents for which `child` alone determines the result of `parent`."""
        if isinstance(parent, AllOf):
            return self._reader.live_docs ^ self._evaluate_node(child, is_lenient, if_unknown=True)
        return self._evaluate_node(child, is_lenient, if_unknown=False)

    def iter_scopes(
        self, node: Filter, docs: Bitset, decisive: Bitset, is_restricted: bool, is_negated: bool, is_lenient: bool
    ) -> Iterator[FieldScope]:
        if isinstance(node, Lenient):
            yield from self.iter_scopes(node.child, docs, decisive, is_restricted, is_negated, True)
        elif isinstance(node, CompoundFilter):
            is_conjunction = isinstance(node, AnyOf) == is_negated and len(node.children) > 1
            is_restricted |= is_conjunction
            is_negated ^= isinstance(node, NoneOf)
            for child, remaining in self._iter_inspected_children(node, is_lenient):
                scope = docs & remaining if is_conjunction else docs
                yield from self.iter_scopes(child, scope, decisive & remaining, is_restricted, is_negated, is_lenient)
        elif use := _get_field_use(node, is_lenient):
            yield FieldScope(use, is_restricted, docs, decisive, decisive & ~evaluate_filter(self._reader, node))

    def _iter_inspected_children(self, node: CompoundFilter, is_lenient: bool) -> Iterator[tuple[Filter, Bitset]]:
        """Yield each child to inspect, with the documents for which no sibling determines the result of `node`."""
        child_uses = (iter_field_uses(child, is_lenient) for child in node.children)
        inspected = [index for index, uses in enumerate(child_uses) if any(use in self._uses for use in uses)]
        once, twice = self._reader.create_empty_bitset(), self._reader.create_empty_bitset()
        for index, child in enumerate(node.children):
            if inspected != [index]:
                determined = self._select_determined(node, child, is_lenient)
                twice |= once & determined
                once |= determined
        for child in map(node.children.__getitem__, inspected):
            if len(inspected) == 1:
                yield child, ~once
            else:
                yield child, ~twice & (~once | self._select_determined(node, child, is_lenient))


def _iter_scopes(reader: IndexReader, request: InspectionRequest) -> Iterator[FieldScope]:
    """Yield the same uses in the same order on every shard."""
    where, uses, is_in_filter = request
    if where is not None and is_in_filter:
        return _ScopeFinder(reader, uses).iter_scopes(where, reader.live_docs, reader.live_docs, False, False, False)
    docs = reader.live_docs if where is None else evaluate_filter(reader, where)
    return (FieldScope(use, where is not None, docs, docs, docs) for use in uses)


def _select_incomparable(reader: IndexReader, use: FieldUse) -> Bitset:
    """Return the live documents with a value that `use` cannot compare."""
    bitset = reader.create_empty_bitset()
    for column, words in iter_columns(reader, use.field):
        if use.has_key_functions:
            bitset[words] = _select_docs_without_key(column, use.domains)
        else:
            for kind in use.incomparable_kinds.intersection(column.sections):
                bitset[words] |= _select_kind(column, kind)
    return reader.remove_deleted(bitset)


def _select_kind(column: Column, kind: ValueKind) -> Bitset:
    """The result is shared, and must not be modified."""

    def select() -> tuple[Bitset, int]:
        docs = select_docs(column, column.sections[kind])
        return docs, docs.nbytes

    return get_or_compute((column.cache_key, kind), select)


def _list_codes_with_key(column: Column, domains: tuple[Domain, ...]) -> I64:
    return np.concatenate([get_key_order(column, domain).codes for domain in domains if callable(domain)])


def _select_docs_without_key(column: Column, domains: tuple[Domain, ...]) -> Bitset:
    """Return the documents that have the field, and no value with a key. The result must not be modified."""

    def select() -> tuple[Bitset, int]:
        docs = select_docs(column, column.existing_codes) & ~select_docs(column, _list_codes_with_key(column, domains))
        return docs, docs.nbytes

    return get_or_compute((column.cache_key, domains), select)


def _summarize_scope(reader: IndexReader, scope: FieldScope) -> ScopeSummary:
    use, is_restricted, *bitsets = scope
    if use.comparison is None:
        return ScopeSummary()
    if use.has_key_functions:
        incomparable = _select_incomparable(reader, use) & scope.unmatched_docs
        return ScopeSummary(has_incomparable=bool(np.count_nonzero(incomparable)))
    kind_sets: list[set[ValueKind]] = [set(), set(), set()]
    for column, words in iter_columns(reader, use.field):
        for kind in column.sections:
            docs = _select_kind(column, kind)
            for kinds, bitset in zip(kind_sets, bitsets, strict=True):
                if kind not in kinds:
                    if not np.count_nonzero(docs & bitset[words]):
                        break  # The remaining bitsets are subsets of this one.
                    kinds.add(kind)
    has_incomparable = not kind_sets[2].isdisjoint(use.incomparable_kinds)
    return ScopeSummary(frozenset(kind_sets[0]), frozenset(kind_sets[1]), has_incomparable, is_restricted)


def _summarize_headers(reader: IndexReader, use: FieldUse) -> ScopeSummary:
    """Return a summary that includes the deleted documents, without reading any value."""
    if use.comparison is None:
        return ScopeSummary()
    kinds = frozenset(kind for column, _ in iter_columns(reader, use.field) for kind in column.sections)
    return ScopeSummary(kinds, kinds, use.has_key_functions or not kinds.isdisjoint(use.incomparable_kinds))


def summarize_fields(reader: IndexReader, uses: list[FieldUse], is_exact: bool) -> list[tuple[bool, ScopeSummary]]:
    """For each use, return whether its field is known, and the summary of the live documents or else of all."""
    results, live_docs = [], reader.live_docs
    for use in uses:
        is_known = use.is_lenient or any(_has_field(segment, str(use.field)) for segment in reader.segments)
        scope = FieldScope(use, False, live_docs, live_docs, live_docs)
        results.append((is_known, _summarize_scope(reader, scope) if is_exact else _summarize_headers(reader, use)))
    return results


def summarize_scopes(reader: IndexReader, request: InspectionRequest) -> list[tuple[FieldUse, ScopeSummary]]:
    return [(scope.use, _summarize_scope(reader, scope)) for scope in _iter_scopes(reader, request)]


def find_example(
    reader: IndexReader, request: InspectionRequest, scope_index: int, kinds: frozenset[ValueKind], only_unmatched: bool
) -> tuple[str, Any] | None:
    """Return the least external id, and its value, among the decisive documents with a value of one of the `kinds`.

    With key functions, the value is one that has no key, and None represents a list or an object.
    """
    scope = next(islice(_iter_scopes(reader, request), scope_index, None))
    use, docs, examples = scope.use, scope.unmatched_docs if only_unmatched else scope.decisive_docs, []
    for column, words in iter_columns(reader, use.field):
        if use.has_key_functions:
            codes = np.setdiff1d(np.arange(column.scalar_count), _list_codes_with_key(column, use.domains))
            candidates = select_docs(column, codes) | _select_docs_without_key(column, use.domains)
        else:
            sections = [section for kind, section in column.sections.items() if kind in kinds]
            codes = np.concatenate([np.arange(section.start, section.stop) for section in (range(0), *sections)])
            candidates = select_docs(column, codes)
        if len(doc_ids := list_doc_ids(candidates & docs[words])):
            external_ids = reader.read_external_ids(doc_ids + 64 * words.start)
            external_id, doc_id = min(zip(external_ids, doc_ids.tolist(), strict=True))
            values = column.read_values(np.intersect1d(column.read_doc_codes(np.array([doc_id], np.int32))[1], codes))
            examples.append((external_id, min(values, key=repr, default=None)))
    return min(examples, default=None)


def _has_field(segment: SegmentReader, field: str) -> bool:
    """Return whether a document has `field`, if only as null. It may be deleted."""
    core = segment.core
    if field == "id" or field in core.doc_values.directory.columns or field in core.stored_fields.field_names:
        return True
    return get_column(core, field) is not None


def read_field_names(reader: IndexReader, docs: Bitset | None = None) -> set[str]:
    """Return the top-level fields of `docs`, or by default of the live documents."""
    names: set[str] = set()
    for segment, doc_base in reader.iter_segments():
        store, segment_docs = segment.core.stored_fields, segment.live_docs if docs is None else docs[doc_base >> 6 :]
        for chunk in store.iter_chunks():
            if not (unconfirmed := set(store.chunks[chunk.chunk_index].field_names) - names):
                continue
            # A chunk can list fields of other shards' documents, so its names are valid only for an unrestricted list.
            if docs is None and not segment.deleted_count:
                names |= unconfirmed
            elif (is_selected := get_bits(segment_docs, store.row_doc_ids[chunk.rows])).any():
                names |= confirm_field_names(unconfirmed, compress(store.read_documents(chunk), is_selected))
    return names


def read_scope_field_names(reader: IndexReader, request: InspectionRequest, use: FieldUse) -> set[str]:
    """Return the top-level fields of the documents in the first scope of `use`."""
    return read_field_names(reader, next(scope.docs for scope in _iter_scopes(reader, request) if scope.use == use))

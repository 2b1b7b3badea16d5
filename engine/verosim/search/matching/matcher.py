"""Evaluates the features and constraints of one query on one reader.

Memory does not grow with the number of features. Positions are read in batches of documents and released. Counts are
retained up to a limit; those of further features are recomputed for each batch of documents that is scored.
"""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, chain
from typing import Any, NamedTuple, cast

import numpy as np

from verosim.arrays import EMPTY_I64, F64, I32, I64, Bitset, downcast_unsigned
from verosim.cancellation import check_cancellation
from verosim.codec.computed_postings import encode_counts
from verosim.codec.postings import ComputedPostings
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE
from verosim.errors import QueryError
from verosim.jit.bitsets import create_bitset, get_bits, list_doc_ids
from verosim.jit.strings import pack_strings
from verosim.query import nodes
from verosim.query.nodes import Boolean, Feature, InField, Node, Ordered, Synonyms, Term, Unordered, has_stored_postings
from verosim.reader.index_reader import IndexReader
from verosim.search.matching import term_kernels
from verosim.search.matching.multi_term import TermExpander, count_expansion
from verosim.search.matching.spans import FeatureCounts, SpanLimitError, SpanReader, Spans
from verosim.search.maxscore.runner import get_thread_runner
from verosim.similarity.exact_sum import sum_exactly

EMPTY_I32: I32 = np.empty(0, np.int32)
EMPTY_COUNTS = FeatureCounts(EMPTY_I32, EMPTY_I32)
MIN_DOWNCAST_LENGTH = 1024
MIN_BATCH_SPANS = 1 << 20
MAX_DOCUMENT_SPANS, MAX_SPANS_PER_TOKEN = 4_000_000, 8
"""A single document cannot be split into batches, so the larger of these two limits applies to it."""
RETAINED_BYTES_PER_SPAN, BATCH_POSTINGS_PER_SPAN = 48, 4
"""The limits on retained counts and on a batch of recomputed counts, as multiples of the span limit."""


class FeatureStatistics(NamedTuple):
    doc_freq: int
    collection_freq: int | Fraction
    """A fraction only under weighted synonyms, where it keeps the sum over shards exact."""


class _ThreadScratch(threading.local):
    def __init__(self) -> None:
        self.block = term_kernels.BlockScratch(
            bits=np.zeros(MAX_BLOCK_SIZE // 64, np.int64),
            frequencies=np.empty(MAX_BLOCK_SIZE, np.int32),
            has_term=np.empty(MAX_BLOCK_SIZE, np.uint8),
        )


_scratch = _ThreadScratch()


def get_span_limit(reader: IndexReader) -> int:
    """Each batch has a cost for every term, so the limit grows with the index and the number of batches does not."""
    return max(MIN_BATCH_SPANS, reader.live_count)


class Matcher:
    """The state of one query. Every array of doc ids is sorted, and contains only live documents."""

    def __init__(self, reader: IndexReader) -> None:
        self.reader, self._runner, self._expander = reader, get_thread_runner(), TermExpander(reader)
        self._statistics: dict[Feature, FeatureStatistics] = {}
        self._counts: dict[Feature, FeatureCounts] = {}
        self._retained_bytes = 0
        self._released_postings: I32 | None = None
        """By doc id, the number of measured features that occur in the document and whose counts were released."""
        self._last_intersection: tuple[list[tuple[Node, ...]], SpanReader] | None = None
        """SDM evaluates two consecutive windows over the same terms, which share doc ids and positions."""

    @property
    def has_released_counts(self) -> bool:
        return self._released_postings is not None

    def match_node(self, node: Node, within: Bitset | None = None) -> Bitset:
        """Return the documents that satisfy a constraint, or that contain a feature of a belief.

        Only the documents in `within` are tested, by default all live documents.
        """
        check_cancellation()
        match node:
            case Boolean(must, should, must_not):
                if not node.is_negation:
                    within = self._match_all(must, within) if must else self._match_any(should, within)
                accepted = self.reader.live_docs if within is None else within
                if not must_not:
                    return accepted
                excluded = self._match_any(must_not, within)
                excluded ^= accepted
                return excluded
            case nodes.Filtered():
                return self.match_condition(node, self.match_node(node.child, within))
            case nodes.Not() | nodes.StoredPrior():
                return self.reader.create_empty_bitset()
            case nodes.Sum() | nodes.Mixture() | nodes.Or() | nodes.Max():
                return self._match_any(node.children, within)
        feature = node.feature if isinstance(node, nodes.FieldModel) else cast(Feature, node)
        if has_stored_postings(feature):
            return self._match_any((feature,), within)
        if (counts := self._counts.get(feature) or self._count_words(feature, None)) is not None:
            matches = self.create_bitset(counts.doc_ids)
            return matches if within is None else matches & within
        candidates = self._list_candidates(feature)
        if within is not None:
            candidates = candidates[get_bits(within, candidates)]
        return self.create_bitset(self.count_spans(feature, candidates).doc_ids)

    def match_condition(self, node: nodes.Filtered, within: Bitset) -> Bitset:
        matches = self.match_node(node.condition, within)
        return matches if node.required else within ^ matches

    def _match_any(self, clauses: tuple[Node, ...], within: Bitset | None) -> Bitset:
        """Return a new bitset."""
        reader, (terms, others) = self.reader, _split_stored(_flatten_union(clauses))
        matches, postings = reader.create_empty_bitset(), self._runner.get_postings_reader(reader, 1)
        term_kernels.union_terms(postings, reader.arrays, *pack_stored_terms(reader, terms), len(terms), matches)
        if within is None:
            reader.remove_deleted(matches)
        else:
            matches &= within
        for clause in others:
            matches |= self.match_node(clause, (reader.live_docs if within is None else within) ^ matches)
        return matches

    def _match_all(self, clauses: tuple[Node, ...], within: Bitset | None) -> Bitset | None:
        terms, others = _split_stored(clauses)
        if len(terms) > 1:
            matches = self.create_bitset(self.intersect_terms([(term,) for term in terms]))
            within, terms = matches if within is None else matches & within, []
        for clause in terms + others:
            within = self.match_node(clause, within)
        return within

    def _count_words(self, feature: Feature, doc_ids: I32 | None) -> FeatureCounts | None:
        """Count a union of words, in all fields or in one, without spans. Return None for any other feature."""
        child, field = (feature.child, feature.field) if isinstance(feature, InField) else (feature, None)
        if (keys := self._expander.expand_feature(child)) is None:
            return None
        if doc_ids is None:
            return FeatureCounts(*count_expansion(self.reader, keys, field, 0, self.reader.max_doc))
        matches, counts = count_expansion(self.reader, keys, field, int(doc_ids[0]), int(doc_ids[-1]) + 1)
        is_requested = doc_ids[doc_ids.searchsorted(matches)] == matches
        return FeatureCounts(matches[is_requested], counts[is_requested])

    def count_feature(self, feature: Feature, doc_ids: I32 | None = None) -> FeatureCounts:
        """Count `feature` in `doc_ids`, by default in all. Retained counts may include other doc ids in that range."""
        check_cancellation()
        if doc_ids is not None and not len(doc_ids):
            return EMPTY_COUNTS
        if (counts := self._counts.get(feature)) is not None:
            if doc_ids is None:
                return counts
            start, stop = counts.doc_ids.searchsorted(np.array([doc_ids[0], doc_ids[-1] + 1], np.int32))
            return FeatureCounts(counts.doc_ids[start:stop], counts.counts[start:stop])
        if (counts := self._count_words(feature, doc_ids)) is not None:
            return counts
        return self.count_spans(feature, self._list_candidates(feature) if doc_ids is None else doc_ids)

    def read_frequencies(self, feature: Feature, doc_ids: I32) -> F64:
        if has_stored_postings(feature):
            out, postings = np.empty(len(doc_ids), np.int32), self._runner.get_postings_reader(self.reader, 1)
            term, field_ids = pack_stored_terms(self.reader, [feature])
            term_kernels.read_term_frequencies(postings, self.reader.arrays, term, field_ids, doc_ids, out)
            return out.astype(np.float64)
        (matches, counts), frequencies = self.count_feature(feature, doc_ids), np.zeros(len(doc_ids))
        term_kernels.gather_counts(matches, counts.astype(np.float64, copy=False), doc_ids, frequencies)
        return frequencies

    def get_statistics(self, features: list[Feature]) -> dict[Feature, FeatureStatistics]:
        terms, others = _split_stored(features)
        packed_terms, field_ids = pack_stored_terms(self.reader, terms)
        values = read_term_statistics(self.reader, packed_terms, len(terms), field_ids)
        rows = map(FeatureStatistics._make, values.astype(np.int64).reshape(-1, 2).tolist())
        return dict(zip(terms, rows, strict=True)) | {feature: self.measure_feature(feature) for feature in others}

    def measure_feature(self, feature: Feature) -> FeatureStatistics:
        """Count `feature` in all documents, and retain the counts if they fit within the memory limit."""
        if (statistics := self._statistics.get(feature)) is not None:
            return statistics
        doc_ids, counts = self.count_feature(feature)
        if has_fractional_counts(feature):
            total: int | Fraction = sum_exactly(counts.astype(np.float64, copy=False))
        else:
            total = term_kernels.sum_counts(counts := counts.astype(np.int32, copy=False))
            if len(counts) >= MIN_DOWNCAST_LENGTH and self._retained_bytes > get_span_limit(self.reader):
                counts = downcast_unsigned(counts)
        statistics = self._statistics[feature] = FeatureStatistics(len(doc_ids), total)
        retained_bytes = self._retained_bytes + doc_ids.nbytes + counts.nbytes
        if retained_bytes <= RETAINED_BYTES_PER_SPAN * get_span_limit(self.reader):
            self._counts[feature], self._retained_bytes = FeatureCounts(doc_ids, counts), retained_bytes
        else:
            if self._released_postings is None:
                self._released_postings = np.zeros(self.reader.max_doc, np.int32)
            self._released_postings[doc_ids] += 1
        return statistics

    def split_documents(self, doc_ids: I32) -> Iterator[I32]:
        """Yield batches of `doc_ids` in which the counts of all measured features fit in memory together."""
        if self._released_postings is None:
            yield doc_ids
            return
        limit = BATCH_POSTINGS_PER_SPAN * get_span_limit(self.reader)
        batch_indexes = self._released_postings[doc_ids].cumsum(dtype=np.int64) // limit
        yield from np.split(doc_ids, np.flatnonzero(np.diff(batch_indexes)) + 1)

    def compute_postings(self, feature: Feature, doc_ids: I32 | None) -> ComputedPostings:
        """Encode the counts of `feature` in `doc_ids`, or in all, so that the MaxScore scorer reads it as a term."""
        matches, counts = self.count_feature(feature, doc_ids)
        total = int(self.measure_feature(feature).collection_freq if doc_ids is None else counts.sum())
        return encode_counts(self.reader.arrays, matches, counts.astype(np.int32, copy=False), total)

    def read_spans(self, feature: Feature, doc_ids: I32) -> Spans:
        """Return all occurrences of `feature` in `doc_ids`, without a span limit."""
        return SpanReader(self._expander, doc_ids).read_spans(feature, sys.maxsize)

    def count_spans(self, feature: Feature, doc_ids: I32) -> FeatureCounts:
        """Count in batches, whose size halves when one exceeds the span limit and doubles when one is far below it."""
        span_limit, results = get_span_limit(self.reader), []
        start, batch_size = 0, span_limit // 8
        while start < len(doc_ids):
            batch = doc_ids if batch_size >= len(doc_ids) and not start else doc_ids[start : start + batch_size]
            if self._last_intersection is None or (span_reader := self._last_intersection[1]).doc_ids is not batch:
                span_reader = SpanReader(self._expander, batch)
            try:
                results.append(span_reader.count_spans(feature, span_limit))
            except SpanLimitError:
                if len(batch) > 1:
                    batch_size = len(batch) // 2
                    continue
                results.append(self._count_in_single_document(feature, batch))
            start += len(batch)
            batch_size *= 2 if 4 * span_reader.span_count < span_limit else 1
        if len(results) < 2:
            return results[0] if results else EMPTY_COUNTS
        return FeatureCounts(*map(np.concatenate, zip(*results, strict=True)))

    def _count_in_single_document(self, feature: Feature, doc_ids: I32) -> FeatureCounts:
        span_limit = max(MAX_DOCUMENT_SPANS, MAX_SPANS_PER_TOKEN * int(self.reader.read_norms(doc_ids)[0, 0]))
        try:
            return SpanReader(self._expander, doc_ids).count_spans(feature, span_limit)
        except SpanLimitError:
            raise QueryError(
                f"{feature!s:.60} needs more intermediate matches in one document than the limit of "
                f"{MAX_DOCUMENT_SPANS:,}, or {MAX_SPANS_PER_TOKEN} per token of the document"
            ) from None

    def _list_candidates(self, feature: Feature) -> I32:
        """Return a superset of the doc ids that contain `feature`, without reading positions."""
        if terms := list_window_terms(feature):
            return self.intersect_terms([(term,) for term in terms])
        return list_doc_ids(self.match_node(_create_approximation(feature, None)))

    def intersect_terms(self, required: Iterable[tuple[Node, ...]], excluded: tuple[Node, ...] = ()) -> I32:
        """Return the doc ids with a term of each `required` clause and no `excluded` one. All have stored postings."""
        clauses, reader = [*dict.fromkeys(required), excluded], self.reader
        if self._last_intersection is None or self._last_intersection[0] != clauses:
            terms, field_ids = pack_stored_terms(reader, [*chain.from_iterable(clauses)])
            ends = [*accumulate(map(len, clauses))]
            postings, out = self._runner.get_postings_reader(reader, ends[-1]), self._runner.get_doc_id_buffer(reader)
            starts = np.array([0, *ends, *ends[1:]], np.int64)
            count = term_kernels.intersect_terms(postings, _scratch.block, reader.arrays, terms, field_ids, starts, out)
            self._last_intersection = clauses, SpanReader(self._expander, out[:count].copy())
        return self._last_intersection[1].doc_ids

    def create_bitset(self, doc_ids: I32) -> Bitset:
        return create_bitset(doc_ids, self.reader.max_doc // 64)


def pack_stored_terms(reader: IndexReader, features: Sequence[Any]) -> tuple[bytes, I64]:
    """Return the terms and the field ids of features with stored postings, as `term_kernels` takes them."""
    if InField not in map(type, features):
        return pack_strings([term.text for term in features]), EMPTY_I64
    terms = [feature.text if type(feature) is Term else feature.child.text for feature in features]
    field_ids = [0 if type(feature) is Term else reader.get_field_id(feature.field) for feature in features]
    return pack_strings(terms), np.array(field_ids, np.int64)


def read_term_statistics(reader: IndexReader, packed_terms: bytes, term_count: int, field_ids: I64 = EMPTY_I64) -> F64:
    """Return each term's live document frequency and collection frequency, interleaved, in its field or in all."""
    out, postings = np.empty(2 * term_count), get_thread_runner().get_postings_reader(reader, 1)
    term_kernels.read_statistics(postings, reader.arrays, packed_terms, field_ids, out)
    return out


def has_fractional_counts(feature: Feature) -> bool:
    if isinstance(feature, Synonyms):
        return feature.weights is not None or any(map(has_fractional_counts, feature.children))
    return isinstance(feature, InField) and has_fractional_counts(feature.child)


def list_window_terms(feature: Node) -> list[Node] | None:
    """For a window of terms, return stored postings that each of its documents is in. Otherwise return None."""
    window, field = (feature.child, feature.field) if isinstance(feature, InField) else (feature, None)
    if not isinstance(window, (Ordered, Unordered)) or set(map(type, window.children)) != {Term}:
        return None
    return [_create_approximation(term, field) for term in window.children] if field else [*window.children]


def _create_approximation(feature: Feature, field: str | None) -> Node:
    """Return `feature` in `field` without its constraints on positions."""
    match feature:
        case InField():
            return _create_approximation(feature.child, feature.field)
        case Synonyms():
            return Boolean(should=tuple(_create_approximation(child, field) for child in feature.children))
        case Ordered() | Unordered():
            return Boolean(must=tuple(_create_approximation(child, field) for child in feature.children))
    return feature if field is None or (type(feature) is Term and feature.is_stop_word) else InField(feature, field)


def _flatten_union(clauses: Iterable[Node]) -> Iterator[Node]:
    for clause in clauses:
        if isinstance(clause, (nodes.Sum, nodes.Mixture, nodes.Or, nodes.Max)):
            yield from _flatten_union(clause.children)
        else:
            yield clause.feature if type(clause) is nodes.FieldModel else clause


def _split_stored[T: Node](clauses: Iterable[T]) -> tuple[list[T], list[T]]:
    """Return the distinct clauses that have stored postings, and the others."""
    stored: list[T] = []
    others: list[T] = []
    for clause in dict.fromkeys(clauses):
        (stored if has_stored_postings(clause) else others).append(clause)
    return stored, others

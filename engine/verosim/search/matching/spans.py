"""Evaluates positional features on one batch of documents, within a limit on the spans in memory."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verosim.analysis.analyzer import ITEM_BOUNDARY_TERM
from verosim.arrays import EMPTY_F64, F64, I32, I64
from verosim.cancellation import check_cancellation
from verosim.jit.strings import pack_strings
from verosim.query.nodes import UNLIMITED, Feature, Fuzzy, InField, Ordered, Prefix, Synonyms, Term, Unordered
from verosim.search.matching import span_kernels
from verosim.search.matching.multi_term import TermExpander, get_thread_selection
from verosim.search.maxscore.runner import get_thread_runner

ITEM_BOUNDARY = Term(ITEM_BOUNDARY_TERM)


class Spans(NamedTuple):
    """The occurrences of a feature, as `span_kernels` describes them. `weights` is empty if they are all 1."""

    starts: I64
    ends: I64
    weights: F64 = EMPTY_F64

    def take_indexes(self, indexes: I64) -> Spans:
        weights = self.weights[indexes] if len(self.weights) else EMPTY_F64
        return Spans(self.starts[indexes], self.ends[indexes], weights)


class FeatureCounts(NamedTuple):
    """A feature's frequency in each live document that contains it: integers of any width, or floats."""

    doc_ids: I32
    counts: NDArray[Any]


class SpanLimitError(Exception):
    """A feature needs more than `span_limit` spans in this batch of documents."""


class SpanReader:
    """Reads each term's positions once, however many windows contain the term."""

    def __init__(self, expander: TermExpander, doc_ids: I32) -> None:
        self.doc_ids, self._reader, self._expander, self._span_limit = doc_ids, expander.reader, expander, 0
        self.span_count = 0
        """An upper bound on the number of spans that the last evaluation held at one time."""
        self._term_spans: dict[Feature, Spans] = {}
        self._term_keys = np.empty(len(self._reader.segments), np.int64)
        """The kernel looks up a single term into this array, which saves a call for each word of a phrase."""

    def read_spans(self, feature: Feature, span_limit: int) -> Spans:
        self.span_count, self._span_limit = 0, span_limit
        return self._evaluate_feature(feature)

    def count_spans(self, feature: Feature, span_limit: int) -> FeatureCounts:
        starts, ends, weights = self.read_spans(feature, span_limit)
        doc_ids, counts = np.empty(len(starts), np.int32), np.empty(len(starts))
        doc_count = span_kernels.count_spans(starts, ends, weights, doc_ids, counts)
        return FeatureCounts(doc_ids[:doc_count].copy(), counts[:doc_count].copy())  # A view would retain the buffer.

    def _reserve_spans(self, span_count: int) -> None:
        self.span_count += span_count
        if self.span_count > self._span_limit:
            raise SpanLimitError

    def _evaluate_feature(self, feature: Feature) -> Spans:
        check_cancellation()
        if isinstance(feature, (Ordered, Unordered)):
            spans = self._match_ordered(feature) if isinstance(feature, Ordered) else self._match_unordered(feature)
            if len(spans.starts) and _needs_item_check(feature):
                spans = self._filter_by_item(spans)
            return self._filter_by_field(spans, None) if feature.within_field else spans
        if isinstance(feature, InField):
            return self._filter_by_field(self._evaluate_feature(feature.child), feature.field)
        if feature not in self._term_spans:
            keys = self._term_keys if type(feature) is Term else self._expander.expand_feature(feature)
            if keys is None:
                assert isinstance(feature, Synonyms)
                return self._merge_synonyms(feature)
            self._term_spans[feature] = self._read_positions(keys, feature)
        return self._term_spans[feature]

    def _evaluate_children(self, features: Iterable[Feature]) -> tuple[list[Spans], I64, I64]:
        """Return each child's spans, and their concatenated starts and ends.

        This also reserves the parent's output, which is no larger than the concatenation.
        """
        children = []
        for feature in features:
            children.append(self._evaluate_feature(feature))
            self._reserve_spans(len(children[-1].starts))
        starts, ends, _ = zip(*children, strict=True)
        return children, np.concatenate(starts), np.concatenate(ends)

    def _match_ordered(self, window: Ordered) -> Spans:
        starts, ends, _ = self._evaluate_feature(window.children[0])
        self._reserve_spans(len(starts))  # No step has more spans than the first child.
        for child, gap in zip(window.children[1:], window.gaps, strict=True):
            next_starts, next_ends, _ = self._evaluate_feature(child)
            out, max_gap = np.empty(2 * len(starts), np.int64), gap + (gap + 1) * (window.reach - 1)
            count = span_kernels.extend_spans(starts, ends, next_starts, next_ends, gap, max_gap, out)
            starts, ends = out[:count], out[len(starts) : len(starts) + count]
        return Spans(starts, ends)

    def _match_unordered(self, window: Unordered) -> Spans:
        multiplicities = Counter(window.children)
        children, starts, ends = self._evaluate_children(multiplicities)
        edges = np.array([0, *accumulate([len(child.starts) for child in children])])
        repeats, out = np.array([*multiplicities.values()]), np.empty(2 * len(starts), np.int64)
        count = span_kernels.find_minimal_spans(starts, ends, edges[:-1].copy(), edges[1:], repeats, window.size, out)
        return Spans(out[:count], out[len(starts) : len(starts) + count])

    def _merge_synonyms(self, synonyms: Synonyms) -> Spans:
        child_weights: dict[Feature, float] = {}
        for feature, weight in zip(synonyms.children, synonyms.weights or repeat(1.0), strict=False):
            child_weights.setdefault(feature, weight)  # A span counts once, so duplicates of a child never count.
        (children, starts, ends), weights = self._evaluate_children(child_weights), EMPTY_F64
        if synonyms.weights or any(len(child.weights) for child in children):
            unscaled = [child.weights if len(child.weights) else np.ones(len(child.starts)) for child in children]
            weights = np.concatenate([*map(np.multiply, unscaled, child_weights.values(), strict=True)])
        return Spans(starts, ends, weights).take_indexes(np.lexsort((ends, starts)))

    def _filter_by_item(self, spans: Spans) -> Spans:
        """Return the spans that contain no boundary between the items of a list."""
        if not any(segment.core.info.has_item_boundaries for segment in self._reader.segments):
            return spans
        boundaries = self._evaluate_feature(ITEM_BOUNDARY).starts
        is_inside = boundaries.searchsorted(spans.starts) == boundaries.searchsorted(spans.ends)
        return spans.take_indexes(np.flatnonzero(is_inside))

    def _filter_by_field(self, spans: Spans, field: str | None) -> Spans:
        """Return the spans that lie within `field`, or within any single field if it is None."""
        if field is None and all(len(segment.core.info.fields) < 2 for segment in self._reader.segments):
            return spans
        is_inside = np.zeros(len(spans.starts), np.bool_)
        for segment, rows, local_ids in self._reader.split_by_segment(spans.starts >> 32):
            fields = segment.core.info.fields
            if len(fields) < 2:
                is_inside[rows] = field is None or field in fields
            elif field is None or field in fields:
                norms, starts, ends = segment.core.field_norms, spans.starts[rows], spans.ends[rows]
                data, width, out = norms.reshape(-1).view(np.uint8), norms.itemsize, is_inside[rows]
                for field_index in range(len(fields)) if field is None else [fields.index(field)]:
                    span_kernels.mark_in_field(data, width, len(fields), field_index, local_ids, starts, ends, out)
        return spans.take_indexes(np.flatnonzero(is_inside))

    def _read_positions(self, keys: I64, feature: Feature) -> Spans:
        reader, max_entries = self._reader, self._span_limit - self.span_count
        if not isinstance(feature, (Prefix, Fuzzy)):  # A wildcard may need an entry for each occurrence.
            max_entries = min(max_entries, (1 if type(feature) is Term else len(keys)) * len(self.doc_ids))
        scratch = np.empty(span_kernels.ENTRY_SIZE * max_entries + 2 * reader.block_count + 1, np.int64)
        postings = get_thread_runner().get_postings_reader(reader, 1)
        term = pack_strings([feature.text]) if type(feature) is Term else b""
        entry_count, position_count = span_kernels.locate_positions(
            postings, get_thread_selection(), reader.arrays, keys, self.doc_ids, term, scratch
        )
        if entry_count < 0:
            raise SpanLimitError
        self._reserve_spans(position_count)
        starts = np.empty(position_count, np.int64)
        span_kernels.read_positions(scratch, entry_count, starts)
        if type(feature) is not Term:
            starts.sort()
        return Spans(starts, starts + 1)


def _needs_item_check(window: Ordered | Unordered) -> bool:
    """An exact phrase has no position free for a boundary, and Indri's unlimited windows span the whole document."""
    if isinstance(window, Unordered):
        return window.within_field or window.size < UNLIMITED
    return (window.reach > 1 or any(window.gaps)) and window.reach < UNLIMITED

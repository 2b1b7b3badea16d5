"""Collectors compute a partial result from a shard's scorer, and merge the partial results of all shards.

The collectors of one pass share the scorer, so the query is matched once. They are pickled to reach a cluster.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from verosim.arrays import F64, Bitset
from verosim.errors import DocumentNotFoundError
from verosim.jit.bitsets import count_bits, list_doc_ids
from verosim.reader.index_reader import IndexReader
from verosim.schema.fields import Field
from verosim.search.doc_values.facets import FacetCounts, count_facet_values, merge_facet_counts
from verosim.search.doc_values.sorting import ScoreFunction, select_top_by_field
from verosim.search.explanation import Explanation, explain_document
from verosim.search.scorers.scorer import Scorer
from verosim.search.scorers.term_sum import MaxScoreScorer
from verosim.search.top_docs import SortField, TopDocs, merge_top_docs
from verosim.similarity.exact_sum import sum_exactly


class Collector[Partial, Result](Protocol):
    def collect(self, scorer: Scorer, /) -> Partial: ...

    def merge(self, partials: Sequence[Partial], /) -> Result: ...


class TopDocsCollector(NamedTuple):
    k: int
    sort: SortField | None = None
    keeps_hits: bool = False

    def collect(self, scorer: Scorer) -> TopDocs:
        if self.sort is None:
            return scorer.search_top_k(self.k)
        return self.sort_hits(scorer.reader, scorer.hits, scorer.score_documents)

    def sort_hits(self, reader: IndexReader, hits: Bitset, score_docs: ScoreFunction | None) -> TopDocs:
        assert self.sort is not None
        top_docs = select_top_by_field(reader, hits, score_docs, self.sort, self.k)
        top_docs.hits = hits if self.keeps_hits else None
        return top_docs

    def merge(self, partials: Sequence[TopDocs]) -> TopDocs:
        return merge_top_docs(partials, self.k, self.sort)


class HitSet(NamedTuple):
    """All hits of a query in a local index, which is as much of a scorer as counting needs."""

    reader: IndexReader
    hits: Bitset


class HitSetCollector:
    """Only for a local index."""

    def collect(self, scorer: Scorer) -> Bitset:
        return scorer.hits

    def merge(self, partials: Sequence[Bitset]) -> Bitset:
        return partials[0]


class CountCollector:
    def collect(self, scorer: Scorer | HitSet) -> int:
        return count_bits(scorer.hits)

    def merge(self, partials: Sequence[int]) -> int:
        return sum(partials)


class FacetCollector(NamedTuple):
    field: str
    limit: int | None
    field_type: Field | None
    is_distributed: bool

    def collect(self, scorer: Scorer | HitSet) -> FacetCounts:
        return count_facet_values(scorer.reader, scorer.hits, self.field, None if self.is_distributed else self.limit)

    def merge(self, partials: Sequence[FacetCounts]) -> list[tuple[Any, int]]:
        return merge_facet_counts(partials, self.limit, self.field_type)


class ScoreCollector(NamedTuple):
    """Scores given documents, whether or not they are hits."""

    ids: list[str]

    def collect(self, scorer: Scorer) -> F64:
        """The score of a document in another shard is NaN."""
        found, scores = scorer.reader.find_doc_ids(self.ids), np.full(len(self.ids), np.nan)
        doc_ids, inverse = np.unique(found[found >= 0], return_inverse=True)
        scores[found >= 0] = scorer.score_documents(doc_ids)[inverse]
        return scores

    def merge(self, partials: Sequence[F64]) -> F64:
        scores: F64 = np.fmax.reduce(partials)
        if np.isnan(scores).any():
            raise create_not_found_error(self.ids[np.isnan(scores).argmax()])
        return scores


class ExplanationCollector(NamedTuple):
    id: str

    def collect(self, scorer: Scorer) -> Explanation | None:
        doc_ids = scorer.reader.find_doc_ids([self.id])
        return explain_document(scorer, self.id, doc_ids) if doc_ids[0] >= 0 else None

    def merge(self, partials: Sequence[Explanation | None]) -> Explanation:
        if not any(partials):
            raise create_not_found_error(self.id)
        return next(filter(None, partials))


class LogEvidenceCollector(NamedTuple):
    """Computes ln Σ exp(score) over all live documents, given their maximum score."""

    max_score: float

    def collect(self, scorer: Scorer) -> Fraction:
        def sum_probabilities(doc_ids: Any, multiplicities: Any = None) -> Fraction:
            return sum_exactly(np.exp(scorer.score_documents(doc_ids) - self.max_score), multiplicities)

        if not (isinstance(scorer, MaxScoreScorer) and scorer.bounds.equal_norms_tie):
            return sum_probabilities(list_doc_ids(scorer.reader.live_docs))
        matches = scorer.matcher.match_node(scorer.query.belief)
        total = sum_probabilities(list_doc_ids(matches))
        for segment, doc_base in scorer.reader.iter_segments():
            # One non-matching document represents each run of equal norms.
            non_matches = list_doc_ids(segment.live_docs & ~matches[doc_base >> 6 :][: len(segment.live_docs)])
            run_starts = np.unique(non_matches.searchsorted(segment.core.equal_norm_runs))
            total += sum_probabilities(non_matches[run_starts[:-1]] + doc_base, np.diff(run_starts))
        return total

    def merge(self, partials: Sequence[Fraction]) -> float:
        return self.max_score + math.log(sum(partials))


def create_not_found_error(external_id: str) -> DocumentNotFoundError:
    return DocumentNotFoundError(f"no document has the id {external_id!r:.200}")

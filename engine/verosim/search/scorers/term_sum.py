"""Scorers for weighted sums of features, which the MaxScore kernels can bound and prune."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import EMPTY_F64, F64, I32, I64, Bitset
from verosim.jit.bitsets import get_bits
from verosim.jit.strings import pack_strings
from verosim.query.nodes import Feature, Node, Term, has_stored_postings
from verosim.search.maxscore.query_terms import ClauseFields
from verosim.search.maxscore.runner import TermBatch, get_thread_runner
from verosim.search.scorers.scorer import Scorer, ShardContext, Weight
from verosim.search.top_docs import TopDocs, merge_top_docs

MAX_UNPRUNED_HITS = 1000
"""Scoring this many documents is faster than preparing a pruned search."""
TWO_PHASE_MIN_RATIO, TWO_PHASE_DEPTH_RATIO = 200, 12
"""With more than 200 k candidates, phrases are first verified in the top 12 k."""


class Conjunction(NamedTuple):
    """A constraint on terms with stored postings, and on phrases of them."""

    required: list[tuple[Node, ...]]
    """A match has a term of each of these clauses, which include the terms of the phrases."""
    excluded: list[Node]
    phrases: list[Feature]


class MaxScoreScorer(Scorer):
    """Features other than terms are evaluated into postings lists first."""

    def __init__(self, shard: ShardContext, weight: Weight, clauses: dict[Node, float]) -> None:
        super().__init__(shard, weight, clauses)
        self._stored: list[Any] = [clause for clause in clauses if type(clause) is Term]
        self._computed: list[Any] = []
        self._fields: ClauseFields | None = None
        self._weights = list(clauses.values())
        if len(self._stored) < len(clauses):
            self._arrange_clauses()

    def _arrange_clauses(self) -> None:
        """List the features with stored postings, then the others, so that the summation order is not the query's."""
        others: list[Any] = sorted((clause for clause in self.clauses if type(clause) is not Term), key=repr)
        self._computed = [feature for feature in others if not has_stored_postings(feature)]
        if len(self._computed) < len(others):
            self._stored += filter(has_stored_postings, others)
            self._fields = ClauseFields(field_ids=self._get_field_ids(self._stored))
        self._weights = [self.clauses[clause] for clause in self._stored + self._computed]

    def _get_field_ids(self, features: list[Any]) -> I64:
        return np.array([0 if type(f) is Term else self.reader.get_field_id(f.field) for f in features], np.int64)

    @cached_property
    def _batch(self) -> TermBatch | None:
        """The kernels' input, or None if the computed lists fit in memory only for a subset of the documents."""
        for feature in self._computed:
            self.matcher.measure_feature(feature)
        return None if self.matcher.has_released_counts else self._create_batch(None)

    def _create_batch(self, doc_ids: I32 | None) -> TermBatch:
        """Return an input that is valid for `doc_ids`, or for all documents if None."""
        statistics, count = EMPTY_F64, len(self._weights)
        if self.weight.statistics is not None or self.query.keeps_unseen or doc_ids is not None:
            statistics = np.array([self.frequencies[f] for f in self._stored + self._computed], np.float64).reshape(-1)
        terms = pack_strings([f.text if type(f) is Term else f.child.text for f in self._stored])
        lists = [self.matcher.compute_postings(feature, doc_ids) for feature in self._computed]
        weights = np.array(self._weights, np.float64)
        return TermBatch(terms, np.array([count]), count, weights, statistics, lists, self._fields)

    def _score_batch(self, doc_ids: I32) -> F64:
        score = get_thread_runner().score_documents
        if self._batch is not None:
            return score(self.reader, self.bounds, self._batch, doc_ids)
        subsets = self.matcher.split_documents(doc_ids)
        return np.concatenate([score(self.reader, self.bounds, self._create_batch(ids), ids) for ids in subsets])

    def _run_kernel(
        self, batch: TermBatch, accepted: Bitset | None, k: int, rank_all: bool = False, with_doc_ids: bool = False
    ) -> TopDocs:
        return get_thread_runner().search_batch(self.reader, self.bounds, batch, accepted, k, rank_all, with_doc_ids)[0]

    def search_top_k(self, k: int) -> TopDocs:
        if self._batch is not None:
            return self._search_pruned(self._batch, k)
        if self.is_unsmoothed or not len(doc_ids := self.list_hits()):
            return super().search_top_k(k)
        subsets = self.matcher.split_documents(doc_ids)
        return merge_top_docs(
            [self._run_kernel(self._create_batch(ids), self.matcher.create_bitset(ids), k, True) for ids in subsets], k
        )

    def _search_pruned(self, batch: TermBatch, k: int) -> TopDocs:
        return self._run_kernel(batch, self.get_accepted_docs(), k, self.includes_non_matches)


class ConjunctionScorer(MaxScoreScorer):
    """For a conjunction that requires a scored term: intersects postings, then verifies positions."""

    def __init__(
        self, shard: ShardContext, weight: Weight, clauses: dict[Node, float], conjunction: Conjunction
    ) -> None:
        super().__init__(shard, weight, clauses)
        self._required, self._excluded, self._phrases = conjunction

    def _list_candidates(self) -> I32:
        candidates = self.matcher.intersect_terms(self._required, tuple(self._excluded))
        return candidates if self.filter_docs is None else candidates[get_bits(self.filter_docs, candidates)]

    def _verify_phrases(self, doc_ids: I32) -> I32:
        for phrase in self._phrases:
            doc_ids = self.matcher.count_spans(phrase, doc_ids).doc_ids
        return doc_ids

    @cached_property
    def hits(self) -> Bitset:
        return self.matcher.create_bitset(self._verify_phrases(self._list_candidates()))

    def _search_pruned(self, batch: TermBatch, k: int) -> TopDocs:
        candidates, doc_ids = self._list_candidates(), None
        if self._phrases and len(candidates) > TWO_PHASE_MIN_RATIO * k:
            # Positions cost more than scores. If k of the best candidates have the phrases, no other can be a hit.
            best = self._run_kernel(
                batch, self.matcher.create_bitset(candidates), TWO_PHASE_DEPTH_RATIO * k, with_doc_ids=True
            )
            assert best.doc_ids is not None
            doc_ids = self._verify_phrases(np.sort(best.doc_ids))
        if doc_ids is None or len(doc_ids) < k:
            doc_ids = self._verify_phrases(candidates)
            if len(doc_ids) > MAX_UNPRUNED_HITS + k:
                return self._run_kernel(batch, self.matcher.create_bitset(doc_ids), k)
        if not len(doc_ids):
            return TopDocs(b"", np.empty(0))
        runner = get_thread_runner()
        return runner.select_top_k(
            self.reader, doc_ids, runner.score_documents(self.reader, self.bounds, batch, doc_ids), k
        )


class UnsmoothedScorer(MaxScoreScorer):
    """For maximum likelihood, under which a document that lacks a term scores −∞."""

    def _search_pruned(self, batch: TermBatch, k: int) -> TopDocs:
        if self.rank_all and self.scoring.prior:
            return Scorer.search_top_k(self, k)
        if all(map(self.is_dropped, self.clauses)):
            return super()._search_pruned(batch, k)
        accepted, matches = self.get_accepted_docs(), self.match_scored_features()
        accepted = self.reader.live_docs if accepted is None else accepted
        top_docs = self._run_kernel(batch, accepted & matches, k)
        if not self.rank_all or len(top_docs.scores) >= k:
            return top_docs
        # The rest tie at −∞. They also tie under an empty query, which therefore lists them by external id.
        empty_query = TermBatch(pack_strings([]), np.zeros(1, np.int64), 0)
        ties = self._run_kernel(empty_query, accepted & ~matches, k - len(top_docs.scores), True)
        return TopDocs(
            top_docs.packed_ids + ties.packed_ids, np.append(top_docs.scores, np.full(len(ties.scores), -np.inf))
        )

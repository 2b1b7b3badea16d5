"""The scorer interface, and the collection-wide inputs that make a shard's scores those of the whole index."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from verosim.arrays import F64, I32, Bitset
from verosim.cancellation import check_cancellation
from verosim.jit.bitsets import list_doc_ids
from verosim.query.nodes import Boolean, Feature, Node, Query, has_stored_postings, list_features, requires_term
from verosim.reader.index_reader import IndexReader
from verosim.reader.reader_manager import IndexStatistics
from verosim.search.matching.matcher import FeatureStatistics, Matcher
from verosim.search.maxscore.runner import get_thread_runner
from verosim.search.top_docs import TopDocs
from verosim.similarity.block_bounds import BlockBounds
from verosim.similarity.models import UNSMOOTHED, Formula, Model

UNSEEN_FREQUENCY = 0.5
MIN_BATCH_SIZE, MAX_BATCH_COUNT = 1 << 15, 32
"""Each level of a nested query holds arrays as long as a batch of documents."""


class ScoringContext(NamedTuple):
    """A model and a prior, resolved against the whole index."""

    model: Model
    formula: Formula
    statistics: IndexStatistics
    prior: str | None = None
    prior_total: float = 1.0

    def get_field_formula(self, field: str | None) -> Formula:
        formula = self.model.create_formula(self.statistics.get_field(field))
        return formula if formula.total else formula._replace(total=1)


class Weight(NamedTuple):
    """A query with its features' statistics in the whole index, or None if a single shard is the whole index."""

    query: Query
    statistics: Mapping[Feature, FeatureStatistics] | None = None


class ShardContext(NamedTuple):
    """What the queries of a batch share in one shard."""

    reader: IndexReader
    scoring: ScoringContext
    bounds: BlockBounds
    filter_docs: Bitset | None
    rank_all: bool


def is_implied(constraint: Boolean, clauses: Mapping[Node, float]) -> bool:
    """Return whether a document with any of the scored `clauses` satisfies `constraint`, apart from its exclusions."""
    alternatives = constraint.must or constraint.should
    if len(constraint.must) > 1 or not clauses:
        return False
    if len(alternatives) == 1 and isinstance(inner := alternatives[0], Boolean):
        return not inner.must_not and is_implied(inner, clauses)
    return clauses.keys() <= set(alternatives)


class Scorer(ABC):
    """`clauses` is the query as one weighted sum."""

    def __init__(self, shard: ShardContext, weight: Weight, clauses: dict[Node, float]) -> None:
        self.reader, self.scoring, self.bounds, self.filter_docs, self.rank_all = shard
        self.weight, self.query, self.clauses = weight, weight.query, clauses
        self.matcher = Matcher(self.reader)
        self.is_unsmoothed = self.scoring.formula.kind == UNSMOOTHED

    @cached_property
    def frequencies(self) -> Mapping[Feature, tuple[float, float]]:
        """Each feature's document frequency and collection frequency, as the model uses them."""
        statistics = self.weight.statistics
        if statistics is None:
            statistics = self.matcher.get_statistics(list_features(self.query.belief))
        unseen = (
            UNSEEN_FREQUENCY if self.query.keeps_unseen and self.scoring.statistics.get_field().token_count else 0.0
        )
        return {feature: (df or unseen, float(cf) or unseen) for feature, (df, cf) in statistics.items()}

    def is_dropped(self, clause: Node) -> bool:
        """Return whether no live document contains a clause, so that it is omitted from the score."""
        features = list_features(clause)
        return bool(features) and not any(self.frequencies[feature][1] for feature in features)

    def get_accepted_docs(self) -> Bitset | None:
        """Return the documents that pass the filter and the constraint, or None for all live documents.

        The part of the constraint that every document with a scored feature satisfies is not evaluated.
        """
        constraint = self.query.constraint
        if constraint is not None and (not constraint.must if self.rank_all else self._is_implied(constraint)):
            constraint = Boolean(must_not=constraint.must_not) if constraint.must_not else None
        return self.filter_docs if constraint is None else self.matcher.match_node(constraint, self.filter_docs)

    def _is_implied(self, constraint: Boolean) -> bool:
        return is_implied(constraint, self.clauses) and not self.includes_non_matches

    @property
    def includes_non_matches(self) -> bool:
        """Whether a hit may lack every scored feature, as in `a OR NOT b`. Exclusions alone have no hits."""
        return self.rank_all or (
            bool(self.clauses) and not self.is_unsmoothed and not requires_term(self.query.constraint)
        )

    def match_scored_features(self, within: Bitset | None = None) -> Bitset:
        """Return the documents whose score depends on more than the background."""
        if not self.is_unsmoothed:
            return self.matcher.match_node(self.query.belief, within)
        required = tuple(clause for clause in self.clauses if list_features(clause) and not self.is_dropped(clause))
        return self.matcher.match_node(Boolean(must=required), within)

    @cached_property
    def hits(self) -> Bitset:
        """Every document that a search without a limit would return. The collectors of one pass share it."""
        accepted = self.get_accepted_docs()
        if self.includes_non_matches:
            return self.reader.live_docs if accepted is None else accepted
        return self.match_scored_features(accepted)

    def list_hits(self) -> I32:
        for feature in list_features(self.query.belief):  # Matching and scoring then share the features' counts.
            if not has_stored_postings(feature):
                self.matcher.measure_feature(feature)
        return list_doc_ids(self.hits)

    def score_documents(self, doc_ids: I32) -> F64:
        """Return the scores of sorted `doc_ids`, whether or not they are hits."""
        batch_size, scores = max(MIN_BATCH_SIZE, self.reader.live_count // MAX_BATCH_COUNT + 1), np.empty(len(doc_ids))
        for start in range(0, len(doc_ids) or 1, batch_size):
            check_cancellation()
            scores[start : start + batch_size] = self._score_batch(doc_ids[start : start + batch_size])
        return scores

    @abstractmethod
    def _score_batch(self, doc_ids: I32) -> F64: ...

    def search_top_k(self, k: int) -> TopDocs:
        """Score every hit. Subclasses that can prune override this."""
        doc_ids = self.list_hits()
        return get_thread_runner().select_top_k(self.reader, doc_ids, self.score_documents(doc_ids), k)

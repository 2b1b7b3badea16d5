"""Pseudo-relevance feedback: expands a query with terms from its top hits."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from verosim.arrays import F64, I32
from verosim.query.nodes import Node, Query, create_sum, flatten_sum
from verosim.search.index_searcher import IndexSearcher, ParsedQuery, SearchRequest
from verosim.search.stages.burstiness import read_clause_statistics
from verosim.search.stages.term_vectors import read_term_vectors
from verosim.similarity.models import CollectionStatistics
from verosim.specs import Spec

MIN_TERM_WEIGHT = 1e-30


@dataclass(frozen=True)
class RM3(Spec):
    """The relevance model P(t|R) = Σ P(d|q) · tf / n over the top `documents` (Lavrenko and Croft, 2001), truncated to
    its top `terms` and interpolated with the query, which has weight `query_weight` (Abdul-Jaleel et al., 2004).

    With `weighting="probability"` terms are selected and weighted by P(t|R), excluding those in more than the fraction
    `commonest` of all documents; with `"divergence"`, by P(t|R) · ln(P(t|R) / p). Scores are divided by
    `temperature` before they are normalized to P(d|q), so a value above 1 flattens that distribution.
    """

    name = "rm3"
    documents: int = 10
    terms: int = 10
    query_weight: float = 0.5
    weighting: Literal["probability", "divergence"] = "probability"
    commonest: float = 0.1
    temperature: float = 1.0

    def __post_init__(self) -> None:
        self.require_integer("documents", 1, 1000)
        self.require_integer("terms", 1, 1000)
        self.require_number("query_weight", 0, 1, inclusive=True)
        self.require_choice("weighting", "probability", "divergence")
        self.require_number("commonest", 0, 1, inclusive=True)
        self.require_number("temperature", 0, 1_000_000)

    def rewrite(self, searcher: IndexSearcher, queries: list[ParsedQuery], request: SearchRequest) -> list[ParsedQuery]:
        searcher.settings.require_full_index("read the top hits' text, as feedback, rescoring and preset='accurate' do")
        scoring = searcher.get_scoring_context(request)
        first_pass = request._replace(depth=self.documents, rank_all=False, sort=None)
        rankings = searcher.search_queries(searcher.rewrite_queries(queries, request), first_pass, scoring)
        vectors = read_term_vectors(searcher, (id for top_docs in rankings for id in top_docs.get_ids()))
        statistics, results = read_clause_statistics(searcher, (query for query, _ in queries)), []
        unseen = {term for term, (doc_freq, _) in statistics.items() if not doc_freq}
        for (query, _), top_docs in zip(queries, rankings, strict=True):
            if documents := [vectors.tokens[id] for id in top_docs.get_ids()]:
                model = self._estimate_model(documents, top_docs.scores, scoring.formula.is_likelihood)
                weights = self._select_terms(*model, vectors.statistics, searcher.collection)
                clauses = [vectors.create_clause(i, top_docs.get_ids(), searcher.settings) for i in weights]
                query = self._expand_query(query, dict(zip(clauses, weights.values(), strict=True)), unseen)
            results.append(ParsedQuery(query))
        return results

    def _estimate_model(self, documents: Sequence[I32], scores: F64, are_likelihoods: bool) -> tuple[I32, F64]:
        """Return the sorted term ids of `documents`, and P(t|R) for each. Non-likelihood scores serve as weights."""
        weights = np.maximum(scores, 0)
        if are_likelihoods and scores[0] > -np.inf:
            weights = np.exp((scores - scores[0]) / self.temperature)
        lengths = np.array([len(tokens) for tokens in documents])
        token_weights = weights / (weights.sum() or 1) / np.maximum(lengths, 1)
        terms, inverse = np.unique(np.concatenate(documents), return_inverse=True)
        return terms, np.bincount(inverse, token_weights.repeat(lengths)).astype(np.float64, copy=False)

    def _select_terms(self, terms: I32, model: F64, df_cf: F64, collection: CollectionStatistics) -> dict[int, float]:
        """Return the top term ids, with weights that sum to 1. `df_cf` has a row for every term id."""
        if self.weighting == "divergence":
            values = model * np.log(np.maximum(model * collection.token_count / np.maximum(df_cf[terms, 1], 1), 1))
        else:  # In a tiny collection, every term of the feedback documents would exceed `commonest`.
            values = model * (df_cf[terms, 0] <= max(self.commonest * collection.doc_count, self.documents))
        top = np.argsort(-values, kind="stable")[: self.terms]
        top = top[values[top] > MIN_TERM_WEIGHT]
        return dict(zip(terms[top].tolist(), (values[top] / values[top].sum()).tolist(), strict=True))

    def _expand_query(self, query: Query, expansion: Mapping[Node, float], unseen: Container[Node]) -> Query:
        """Preserve the total weight, not counting `unseen` terms, so that scores keep their scale against a prior."""
        if not expansion:
            return query
        original = flatten_sum(query.belief)
        total_weight = sum(abs(weight) for node, weight in original.items() if query.keeps_unseen or node not in unseen)
        weights = {node: self.query_weight * weight for node, weight in original.items()}
        for term, weight in expansion.items():
            weights[term] = weights.get(term, 0.0) + (1 - self.query_weight) * total_weight * weight
        return msgspec.structs.replace(query, belief=create_sum([pair for pair in weights.items() if pair[1]]))


def create_similarity_query(searcher: IndexSearcher, external_id: str, term_count: int) -> Query:
    """Return a query of the terms that most distinguish a document from the collection."""
    searcher.settings.require_full_index("find similar documents")
    vectors, rm3 = read_term_vectors(searcher, [external_id]), RM3(terms=term_count, weighting="divergence")
    terms, model = rm3._estimate_model([vectors.tokens[external_id]], np.ones(1), are_likelihoods=False)
    weights = rm3._select_terms(terms, model, vectors.statistics, searcher.collection)
    weights = weights or dict(enumerate(model.tolist()))
    clauses = [vectors.create_clause(term_id, [external_id], searcher.settings) for term_id in weights]
    return Query(create_sum(list(zip(clauses, weights.values(), strict=True))))

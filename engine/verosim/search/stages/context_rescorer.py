"""Rescores the top hits by the positions of the query's terms, and by the scores of their nearest neighbours."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from verosim.arrays import F64, I32, I64
from verosim.jit.compiler import kernel
from verosim.query.nodes import FieldModel, Mixture, Node, Query, Term, flatten_sum
from verosim.search.index_searcher import IndexSearcher
from verosim.search.stages.term_vectors import read_term_vectors
from verosim.similarity.models import Auto, CollectionStatistics
from verosim.specs import Spec


@dataclass(frozen=True)
class Context(Spec):
    """Two bonuses for each of the top `documents`. Neither is negative, so no other document can outrank them.

    Opening: `opening` · Σ weight · ln(1 + e / μp) over the query's terms, where e counts an occurrence at the
    document's i-th term as exp(−i / `reach`), and μ and p are the default model's.

    Neighbours: `support` · Σ s · margin / (1 + Σ s) over the `neighbours` most similar of those documents, where s is
    the cosine of (1 + ln tf) · idf vectors, and a margin is a score, with its opening bonus, minus the lowest one.
    """

    name = "context"
    documents: int = 100
    opening: float = 1.0
    reach: float = 10.0
    neighbours: int = 5
    support: float = 0.5

    def __post_init__(self) -> None:
        self.require_integer("documents", 1, 1000)
        self.require_number("opening", 0, 1000, inclusive=True)
        self.require_number("reach", 0, 1_000_000)
        self.require_integer("neighbours", 1, 1000)
        self.require_number("support", 0, 1000, inclusive=True)

    @property
    def window_size(self) -> int:
        return self.documents

    def rescore(
        self, searcher: IndexSearcher, queries: list[Query], windows: list[dict[str, float]]
    ) -> list[dict[str, Mapping[str, float]]]:
        searcher.settings.require_full_index("read the top hits' text, as feedback, rescoring and preset='accurate' do")
        vectors = read_term_vectors(searcher, (id for window in windows for id in window))
        results: list[dict[str, Mapping[str, float]]] = [{} for _ in queries]
        for query, window, components in zip(queries, windows, results, strict=True):
            if tokens := [vectors.tokens[id] for id in window]:
                weights, scores = _get_term_weights(query, vectors.terms), np.array(list(window.values()))
                bonuses = self._compute_bonuses(weights, tokens, scores, vectors.statistics[:, 0], searcher.collection)
                for id, opening, neighbours in zip(window, *map(np.ndarray.tolist, bonuses), strict=True):
                    components[id] = {"#opening": opening, "#neighbours": neighbours}
        return results

    def _compute_bonuses(
        self, query: dict[int, float], documents: list[I32], scores: F64, df: F64, collection: CollectionStatistics
    ) -> tuple[F64, F64]:
        """Return each document's opening bonus and neighbour bonus. `query` and `df` are indexed by term id."""
        doc_count, lengths = len(documents), np.array([len(tokens) for tokens in documents])
        keys = np.concatenate(documents).astype(np.int64) * doc_count + np.arange(doc_count).repeat(lengths)
        postings, posting_indexes, tf = np.unique(keys, return_inverse=True, return_counts=True)
        term_ids, doc_indexes = np.divmod(postings, doc_count)

        positions = np.arange(len(keys)) - (lengths.cumsum() - lengths).repeat(lengths)
        decayed_tf, openings = np.bincount(posting_indexes, np.exp(-positions / self.reach)), np.zeros(doc_count)
        for term_id, weight in query.items():
            rows = slice(*term_ids.searchsorted([term_id, term_id + 1]))
            pseudo_count = Auto.compute_mu(collection) * df[term_id] / collection.sum_doc_freq
            openings[doc_indexes[rows]] += self.opening * weight * np.log1p(decayed_tf[rows] / pseudo_count)

        weights = (1 + np.log(tf)) * np.log((collection.doc_count + 1) / (df[term_ids] + 0.5))
        weights /= np.sqrt(np.bincount(doc_indexes, weights**2))[doc_indexes]
        cosines = np.zeros((doc_count, doc_count))
        _add_dot_products(term_ids, doc_indexes, weights, doc_count, cosines.reshape(-1))
        cosines += cosines.T
        nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : self.neighbours]
        similarity, margins = np.take_along_axis(cosines, nearest, 1), scores + openings - (scores + openings).min()
        return openings, self.support * (similarity * margins[nearest]).sum(axis=1) / (1 + similarity.sum(axis=1))


def _get_term_weights(query: Query, sorted_terms: list[str]) -> dict[int, float]:
    """Return the positive weights of the query's terms, by their indexes in `sorted_terms`."""
    weights = {}
    for node, weight in flatten_sum(query.belief).items():
        models = node.children if isinstance(node, Mixture) else ()
        features: list[Node] = [model.child for model in models if isinstance(model, FieldModel)] or [node]
        for term in features:  # Fields with different analyzers can have different terms for a word.
            if isinstance(term, Term) and weight > 0:
                index = bisect_left(sorted_terms, term.text)
                if sorted_terms[index : index + 1] == [term.text]:
                    weights[index] = weight
    return weights


@kernel
def _add_dot_products(term_ids: I64, doc_indexes: I64, weights: F64, doc_count: int, out: F64) -> None:
    """Fill one triangle of the documents' Gram matrix. Sum in term order, which BLAS would not guarantee."""
    term_start = 0
    for i in range(len(term_ids)):
        if term_ids[i] != term_ids[term_start]:
            term_start = i
        row = out[doc_indexes[i] * doc_count :]
        for j in range(term_start, i):
            row[doc_indexes[j]] += weights[i] * weights[j]

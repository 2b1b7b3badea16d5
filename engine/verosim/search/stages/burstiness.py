"""Weights a query's terms by their burstiness."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass

from verosim.query.nodes import FieldMixture, Node, Query, Term, create_sum, flatten_sum
from verosim.search.index_searcher import IndexSearcher, ParsedQuery, SearchRequest
from verosim.specs import Spec


@dataclass(frozen=True)
class Burstiness(Spec):
    """A topical term recurs in the documents that contain it, so each term is weighted by (cf / df) ^ `power`."""

    name = "burstiness"
    power: float = 0.5

    def __post_init__(self) -> None:
        self.require_number("power", 0, 4, inclusive=True)

    def rewrite(self, searcher: IndexSearcher, queries: list[ParsedQuery], _: SearchRequest) -> list[ParsedQuery]:
        statistics = read_clause_statistics(searcher, (query for query, _ in queries))
        return [
            ParsedQuery(query if terms is None else self._reweight(query, statistics), terms)
            for query, terms in queries
        ]

    def _reweight(self, query: Query, statistics: Mapping[Node, Sequence[float]]) -> Query:
        """Preserve the sum of the terms' weights."""
        weights = flatten_sum(query.belief)
        seen = {node: statistics[node] for node in weights if node in statistics and statistics[node][0]}
        boosted = {term: weights[term] * (cf / df) ** self.power for term, (df, cf) in seen.items()}
        scale = sum(weights[term] for term in seen) / (sum(boosted.values()) or 1)
        weights.update((term, weight * scale) for term, weight in boosted.items())
        return replace(query, belief=create_sum(list(weights.items())))


def read_clause_statistics(searcher: IndexSearcher, queries: Iterable[Query]) -> dict[Node, list[float]]:
    """Return the df and cf of each word that is a top-level clause of a query: those of its most frequent term."""
    terms = {node: texts for query in queries for node in flatten_sum(query.belief) if (texts := _list_terms(node))}
    distinct = list(set[str]().union(*terms.values()))
    statistics = dict(zip(distinct, searcher.get_term_statistics(distinct).tolist(), strict=True))
    return {node: max(map(statistics.__getitem__, texts)) for node, texts in terms.items()}


def _list_terms(node: Node) -> list[str]:
    features = node.features.values() if isinstance(node, FieldMixture) else (node,)
    return [feature.text for feature in features if isinstance(feature, Term)]

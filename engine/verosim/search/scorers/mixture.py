"""Scorers for weighted sums of mixtures, which field weights and Indri's `#wsum` and `term.(field)` produce."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from verosim.arrays import EMPTY_F64
from verosim.jit.strings import pack_strings
from verosim.query.nodes import Feature, FieldModel, Mixture, Node, has_stored_postings
from verosim.reader.index_reader import IndexReader
from verosim.search.matching.matcher import has_fractional_counts
from verosim.search.maxscore.query_terms import ClauseFields
from verosim.search.maxscore.runner import TermBatch
from verosim.search.scorers.scorer import ScoringContext
from verosim.search.scorers.term_sum import MaxScoreScorer, UnsmoothedScorer
from verosim.similarity.block_bounds import BlockBounds, create_mixture_bounds

RETAINED_TERM_COUNT = 32


class Component(NamedTuple):
    """A feature under the model of one field, or of all fields, and its normalized weight in a mixture."""

    feature: Feature
    field: str | None
    weight: float


def list_components(clause: Node) -> list[Component] | None:
    """Return a clause as a mixture, or None if it is not one that MaxScore can bound."""
    children, weights = (clause.children, clause.weights) if isinstance(clause, Mixture) else ((clause,), (1.0,))
    components, total = [], sum(weights)
    for child, weight in zip(children, weights, strict=True):
        feature, field = (child.feature, child.field) if isinstance(child, FieldModel) else (child, None)
        if weight <= 0 or not isinstance(feature, Feature) or has_fractional_counts(feature):
            return None
        components.append(Component(feature, field, weight / total))
    return components


def get_mixture_bounds(
    reader: IndexReader, scoring: ScoringContext, bounds: BlockBounds, fields: Sequence[str | None]
) -> BlockBounds:
    formulas = tuple([(field, scoring.get_field_formula(field)) for field in fields])
    if (mixture_bounds := reader.field_bounds_cache.get((bounds, formulas))) is None:
        summaries = [
            (reader.get_field_id(field), formula, reader.read_field_blocks(field)) for field, formula in formulas
        ]
        mixture_bounds = reader.field_bounds_cache[bounds, formulas] = create_mixture_bounds(bounds, summaries)
    return mixture_bounds


class MixtureScorer(MaxScoreScorer):
    def _arrange_clauses(self) -> None:
        mixtures = [(list_components(clause) or [], weight) for clause, weight in self.clauses.items()]
        if not self.scoring.formula.is_likelihood:
            mixtures = [([c], weight * c.weight) for components, weight in mixtures for c in components]
        stored = [all(has_stored_postings(c.feature) for c in components) for components, _ in mixtures]
        order = sorted(range(len(mixtures)), key=lambda i: "" if stored[i] else repr(mixtures[i][0]))
        rows = [(i, component) for i in order for component in mixtures[i][0]]
        models = {field: i for i, field in enumerate(dict.fromkeys(c.field for _, c in rows))}
        self._stored = [c.feature for i, c in rows if stored[i]]
        self._computed = [c.feature for i, c in rows if not stored[i]]
        self._weights = [mixtures[i][1] for i, _ in rows]
        self._fields = ClauseFields(
            field_ids=self._get_field_ids(self._stored),
            models=np.array([models[c.field] for _, c in rows]),
            mixtures=np.array([i for i, _ in rows]),
            weights=np.array([c.weight for _, c in rows]),
        )
        self.bounds = get_mixture_bounds(self.reader, self.scoring, self.bounds, list(models))


class UnsmoothedMixtureScorer(MixtureScorer, UnsmoothedScorer):
    pass


class MixtureBatchBuilder:
    """Creates the kernels' input for plain text under field weights, which `MixtureScorer` derives from a tree."""

    def __init__(
        self, reader: IndexReader, scoring: ScoringContext, bounds: BlockBounds, weights: Mapping[str, float]
    ) -> None:
        self._field_ids = list(map(reader.get_field_id, weights))
        self._weights = [weight / sum(weights.values()) for weight in weights.values()]
        self._is_likelihood = scoring.formula.is_likelihood
        self._factors = [1.0] * len(weights) if self._is_likelihood else self._weights
        self._bounds = get_mixture_bounds(reader, scoring, bounds, list(weights))
        self._fields = self._create_fields(RETAINED_TERM_COUNT)

    def _create_fields(self, term_count: int) -> ClauseFields:
        clauses = np.arange(term_count * len(self._weights))
        return ClauseFields(
            field_ids=np.tile(self._field_ids, term_count),
            models=clauses % len(self._weights),
            mixtures=clauses // len(self._weights) if self._is_likelihood else clauses,
            weights=np.tile(self._weights, term_count),
        )

    def create_batch(self, terms: list[str]) -> TermBatch:
        counts = dict.fromkeys(terms, 0)
        for term in terms:
            counts[term] += 1
        weights = np.array([count * factor for count in counts.values() for factor in self._factors], np.float64)
        fields = self._fields if len(counts) <= RETAINED_TERM_COUNT else self._create_fields(len(counts))
        packed_terms, size = pack_strings([term for term in counts for _ in self._factors]), len(weights)
        return TermBatch(packed_terms, np.array([size]), size, weights, EMPTY_F64, (), fields, self._bounds)

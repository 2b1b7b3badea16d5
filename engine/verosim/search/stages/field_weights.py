"""Scores each feature that names no field by a mixture of the fields' language models (Ogilvie and Callan, 2003)."""

from collections.abc import Mapping
from copy import replace
from typing import NamedTuple, Self

from verosim.errors import ParameterError
from verosim.query.nodes import (
    Feature,
    FieldMixture,
    FieldModel,
    InField,
    Mixture,
    Node,
    Query,
    create_sum,
    flatten_sum,
    validate_weight,
)
from verosim.search.index_searcher import IndexSearcher, ParsedQuery, SearchRequest


class FieldWeights(NamedTuple):
    """A searched field that is not listed has the weight that the schema declares, by default one."""

    weights: Mapping[str, float]

    @classmethod
    def parse(cls, weights: object) -> Self:
        if not isinstance(weights, Mapping):
            raise ParameterError(f'field_weights must be a mapping such as {{"title": 2}}, got {weights!r:.80}')
        validated = {str(field): validate_weight(weight, f"field {field!r}") for field, weight in weights.items()}
        if any(weight < 0 for weight in validated.values()):
            raise ParameterError(f"field_weights cannot be negative, got {validated}")
        return cls(frozendict(validated))

    def resolve_weights(self, searcher: IndexSearcher) -> dict[str, float]:
        """Return the positive weight of each field that has text."""
        searcher.settings.require_full_index("match phrases, windows or fields")
        if not searcher.collection.token_count:
            return {}
        defaults, get_field = searcher.settings.default_weights, searcher.commit.statistics.get_field
        weights = {field: defaults[field] for field in searcher.text_fields.values()}
        for name, weight in self.weights.items():
            if name.lower() not in searcher.text_fields:
                raise ParameterError(f"field_weights names {name!r}, but the searched fields are {', '.join(weights)}")
            weights[searcher.text_fields[name.lower()]] = weight
        weights = {field: weight for field, weight in weights.items() if weight}
        nonempty = {field: weight for field, weight in weights.items() if get_field(field).token_count}
        if self.weights and not nonempty:
            raise ParameterError("field_weights gives no weight to any field that has text")
        return nonempty or weights  # With the default weights alone, nothing matches.

    def rewrite(self, searcher: IndexSearcher, queries: list[ParsedQuery], _: SearchRequest) -> list[ParsedQuery]:
        weights = self.resolve_weights(searcher)
        return [ParsedQuery(_mix_fields(query, weights), terms) for query, terms in queries] if weights else queries


def _mix_fields(query: Query, weights: Mapping[str, float]) -> Query:
    def mix_node(node: Node) -> Node | None:
        if isinstance(node, FieldMixture):
            models = [FieldModel(feature, field) for field, feature in node.features.items() if field in weights]
            return Mixture(tuple(models), tuple([weights[model.field] for model in models])) if models else None
        if not isinstance(node, Feature) or isinstance(node, InField):
            return node
        return Mixture(tuple(FieldModel(node, field) for field in weights), tuple(weights.values()))

    clauses = ((mix_node(node), weight) for node, weight in flatten_sum(query.belief).items())
    return replace(query, belief=create_sum([(node, weight) for node, weight in clauses if node is not None]))

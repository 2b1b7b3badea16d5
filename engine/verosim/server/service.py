"""The API's operations. Each reads a single commit."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from verosim.errors import ParameterError
from verosim.index import Index, Snapshot
from verosim.search.collectors import create_not_found_error
from verosim.search.presentation import ResultsView, create_results_view
from verosim.search.results import Results
from verosim.server import parameters as models
from verosim.server.field_selection import FieldSelection, select_fields
from verosim.server.limits import LIMITS
from verosim.tools.stats import Stats


class ScoreResponse(Struct):
    """The scores, in the order of `ids`. −∞ is null."""

    scores: list[float | None]


class StatsResponse(Struct):
    """The index's statistics and top-level fields, the search page's facets, and the request limits."""

    index: Stats
    fields: list[str]
    facets: tuple[str, ...]
    limits: dict[str, float | None]


class SearchService:
    """The docstring of each method that takes `parameters` is the summary of its OpenAPI operation."""

    def __init__(self, index: Index, facets: Sequence[str] | None, timeout: float | None) -> None:
        self._limits = LIMITS._asdict() | {"timeout_seconds": timeout}
        self.index, self._configured_facets = index, None if facets is None else tuple(dict.fromkeys(facets))
        self._cached_selection: tuple[int, FieldSelection] | None = None
        if facets:  # An unknown field then fails at startup instead of on the first request.
            index.search("", 1, rank_all=True).collect_counts(False, facets, 1)
        self._disallowed_facets = frozenset(index.settings.searched_fields) - frozenset(facets or ())

    def get_field_selection(self, snapshot: Snapshot) -> FieldSelection:
        generation, cached = snapshot.stats().generation, self._cached_selection
        if cached is None or cached[0] != generation:
            cached = self._cached_selection = generation, select_fields(snapshot, self._configured_facets)
        return cached[1]

    def search_documents(self, parameters: models.SearchParameters) -> ResultsView:
        """Rank documents for a query."""
        results = self.index.search(parameters.query, **parameters.to_options())
        return self._create_view(results, parameters.query, parameters)

    def find_similar_documents(self, parameters: models.MoreLikeThisParameters) -> ResultsView:
        """Rank other documents by the terms that most distinguish this one from the collection."""
        results = self.index.more_like_this(parameters.id, terms=parameters.terms, **parameters.to_options())
        return self._create_view(results, str(results.query), parameters)

    def explain_score(self, parameters: models.ExplainParameters) -> dict[str, Any]:
        """Return each term's contribution to a document's score."""
        return self.index.explain(parameters.query, parameters.id, **parameters.to_options()).to_dict()

    def score_documents(self, parameters: models.ScoreParameters) -> ScoreResponse:
        """Score the listed documents, whether or not they contain a query term."""
        return ScoreResponse(self.index.score(parameters.query, parameters.ids, **parameters.to_options()).tolist())

    def get_document(self, parameters: models.DocumentParameters) -> dict[str, Any]:
        """Return a document as it was added."""
        if (document := self.index.get(parameters.id)) is None:
            raise create_not_found_error(parameters.id)
        return document

    def get_stats(self, parameters: models.ApiParameters) -> StatsResponse:
        """Return the index's statistics and the request limits."""
        with self.index.snapshot() as snapshot:
            fields = [] if snapshot.settings.lean else snapshot.fields()
            return StatsResponse(snapshot.stats(), fields, self.get_field_selection(snapshot).facets, self._limits)

    def _create_view(self, results: Results, query: str, parameters: models.ResultParameters) -> ResultsView:
        if fields := self._disallowed_facets.intersection(parameters.facets):
            raise ParameterError(f"{min(fields)!r} is a searched text field; to facet on it, serve with --facet")
        return create_results_view(
            results,
            query,
            documents=parameters.documents,
            snippet_size=parameters.snippet_size * parameters.snippets,
            snippet_field=parameters.snippet_field,
            total=parameters.total,
            facets=parameters.facets,
            facet_limit=parameters.facet_limit,
            posteriors=parameters.posteriors,
            explain=parameters.explain,
        )

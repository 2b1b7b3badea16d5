"""The JSON representation of results, for the command line and the server. msgspec encodes −∞ as null."""

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from verosim.search.results import Results


class SnippetView(Struct):
    """A passage. Offsets count code points in the field's text; `html` is escaped, with `<mark>` around highlights."""

    field: str
    text: str
    start: int
    end: int
    highlights: tuple[tuple[int, int], ...]
    html: str


class HitView(Struct, gc=False):
    """A matching document. A score of −∞ is null."""

    rank: int
    id: str
    score: float | None
    posterior: float | UnsetType = UNSET
    snippet: SnippetView | UnsetType = UNSET
    document: dict[str, Any] | UnsetType = UNSET
    explanation: dict[str, Any] | UnsetType = UNSET


class FacetValueView(Struct):
    """A field value, and the number of hits on all pages that have it."""

    value: Any
    count: int


class ResultsView(Struct):
    """Hits in rank order, and the model that scored them. Keys that were not requested are omitted."""

    query: str
    model: str
    hits: list[HitView]
    total: int | UnsetType = UNSET
    facets: dict[str, list[FacetValueView]] | UnsetType = UNSET


def create_results_view(
    results: Results,
    query: str,
    *,
    documents: bool = False,
    snippet_size: int = 0,
    snippet_field: str | None = None,
    total: bool = False,
    facets: Iterable[str] = (),
    facet_limit: int = 10,
    posteriors: bool = False,
    explain: bool = False,
) -> ResultsView:
    """Compute only the requested keys. A `snippet_size` of zero means no snippets."""
    ranks = range(results.offset + 1, results.offset + 1 + len(results))
    hits = list(map(HitView, ranks, results.ids, results.scores.tolist(), strict=True))
    if posteriors:
        for hit, posterior in zip(hits, results.posteriors.tolist(), strict=True):
            hit.posterior = posterior
    if snippet_size:
        for hit, snippet in zip(hits, results.snippets(snippet_size, field=snippet_field), strict=True):
            hit.snippet = SnippetView(**structs.asdict(snippet), html=snippet.html)
    if documents:
        for hit, document in zip(hits, results.documents, strict=True):
            hit.document = document
    if explain:
        for hit, result in zip(hits, results, strict=True):
            hit.explanation = result.explain().to_dict()
    hit_count, values = results.collect_counts(total, facets, facet_limit)
    counts = {field: [FacetValueView(*pair) for pair in pairs] for field, pairs in values.items()}
    return ResultsView(query, str(results.model), hits, hit_count if total else UNSET, counts or UNSET)

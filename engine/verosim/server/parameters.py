"""The API's request models. They validate parameters, and are the source of the OpenAPI schemas."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from verosim.errors import ParameterError
from verosim.query.filters import AllOf, AnyOf, Filter, NoneOf, iter_strict_conditions, parse_filter
from verosim.query.parsers.simple import TOKEN
from verosim.search.stages.context_rescorer import Context
from verosim.search.stages.rm3 import RM3
from verosim.server.limits import LIMITS
from verosim.specs import parse_spec

ExternalId = Annotated[str, Meta(description="A document's id.")]
Name = Annotated[str, Meta(max_length=LIMITS.name_characters)]


def _check_limit(label: str, value: int, limit: int) -> None:
    if value > limit:
        raise ParameterError(f"{label} must be at most {limit:,}, got {value:,}")


def _count_conditions(where: Filter) -> int:
    return sum(map(_count_conditions, where.children)) if isinstance(where, AllOf | AnyOf | NoneOf) else 1


@dataclass(kw_only=True)
class ApiParameters:
    """A request's parameters."""


@dataclass(kw_only=True)
class RankingParameters(ApiParameters):
    """The scoring model and the filter."""

    model: Annotated[Name, Meta(description="Such as `dirichlet:mu=1000` or `bm25:k1=0.9,b=0.4`.")] = "auto"
    prior: Annotated[Name, Meta(description="`uniform`, `length` or a numeric field.")] | None = None
    where: Annotated[dict[str, Any], Meta(description='A filter, such as `{"year": {"gte": 1990}}`.')] | None = None

    def to_options(self) -> dict[str, Any]:
        """Check the limits, and return the keyword arguments for the `Index` method."""
        options: dict[str, Any] = {"model": self.model, "prior": self.prior}
        if self.where:
            options["where"], where = self.where, parse_filter(self.where, None)
            _check_limit("the number of conditions in where", _count_conditions(where), LIMITS.filter_conditions)
            max_length = max((len(condition.field) for condition in iter_strict_conditions(where)), default=0)
            _check_limit("the length of a field name in where", max_length, LIMITS.name_characters)
        return options


@dataclass(kw_only=True)
class QueryParameters(RankingParameters):
    """A query, its syntax and its rewriting stages."""

    query: Annotated[str, Meta(max_length=LIMITS.query_characters, description="The query text.")]
    syntax: Literal["plain", "simple", "indri"] = "plain"
    field_weights: Annotated[dict[str, float], Meta(description='Such as `{"title": 3}`.')] | None = None
    term_weights: Annotated[Name, Meta(description="`burstiness` boosts terms that recur in documents.")] | None = None
    dependence: Annotated[Name, Meta(description="`sdm` rewards the proximity of query terms.")] | None = None
    feedback: Annotated[Name, Meta(description="`rm3` expands the query from its top hits.")] | None = None
    rescoring: Annotated[Name, Meta(description="`context` rewards early matches and top neighbours.")] | None = None
    preset: Annotated[Name, Meta(description="`accurate`: the best ranking, with higher latency.")] | None = None

    def to_options(self) -> dict[str, Any]:
        options = super().to_options() | {"syntax": self.syntax, "dependence": self.dependence, "preset": self.preset}
        if self.syntax == "simple" and ("*" in self.query or "~" in self.query):
            wildcard_count = sum(bool(token["mark"]) for token in TOKEN.finditer(self.query))
            _check_limit("the number of prefix and fuzzy terms in query", wildcard_count, LIMITS.wildcards)
        if self.term_weights is not None:
            options["term_weights"] = self.term_weights
        if self.rescoring is not None:
            options["rescoring"] = rescoring = parse_spec(Context, self.rescoring, "rescoring")
            _check_limit("rescoring.documents", rescoring.documents, LIMITS.rescored_documents)
        if self.field_weights:
            options["field_weights"] = self.field_weights
        if self.feedback is not None:
            options["feedback"] = feedback = parse_spec(RM3, self.feedback, "feedback")
            _check_limit("feedback.documents", feedback.documents, LIMITS.feedback_documents)
            _check_limit("feedback.terms", feedback.terms, LIMITS.expansion_terms)
        return options


@dataclass(kw_only=True)
class ResultParameters(RankingParameters):
    """Pagination, sorting and the optional fields of the response."""

    k: Annotated[int, Meta(ge=1, le=LIMITS.k, description="The number of hits to return.")] = 10
    offset: Annotated[int, Meta(ge=0, le=LIMITS.offset, description="The number of hits to skip.")] = 0
    sort: Annotated[Name, Meta(description="The sort field: `year`, or `-year` for descending order.")] | None = None
    rank_all: Annotated[bool, Meta(description="Also rank documents that contain no query term.")] = False
    total: Annotated[bool, Meta(description="Count the hits on all pages.")] = False
    facets: Annotated[tuple[Name, ...], Meta(max_length=LIMITS.facets, description="Fields to count values of.")] = ()
    facet_limit: Annotated[int, Meta(ge=1, le=LIMITS.facet_values, description="Values per facet.")] = 10
    documents: Annotated[bool, Meta(description="Include each hit's document.")] = False
    snippets: Annotated[bool, Meta(description="Include each hit's best snippet, with highlights.")] = False
    snippet_size: Annotated[int, Meta(ge=1, le=LIMITS.snippet_characters, description="In characters.")] = 200
    snippet_field: Annotated[Name, Meta(description="The searched field to extract snippets from.")] | None = None
    posteriors: Annotated[bool, Meta(description="Include each hit's P(d|q).")] = False
    explain: Annotated[bool, Meta(description=f"Explain each score; for `k` ≤ {LIMITS.explained_hits}.")] = False

    def to_options(self) -> dict[str, Any]:
        if self.explain:
            _check_limit("k with explain", self.k, LIMITS.explained_hits)
        return super().to_options() | {"k": self.k, "offset": self.offset, "sort": self.sort, "rank_all": self.rank_all}


@dataclass(kw_only=True)
class SearchParameters(ResultParameters, QueryParameters):
    """A query and the result options."""


@dataclass(kw_only=True)
class MoreLikeThisParameters(ResultParameters):
    """A source document and the result options."""

    id: ExternalId
    terms: Annotated[int, Meta(ge=1, le=LIMITS.expansion_terms, description="The number of its terms to use.")] = 25


@dataclass(kw_only=True)
class ExplainParameters(QueryParameters):
    """A query and one document id."""

    id: ExternalId


@dataclass(kw_only=True)
class ScoreParameters(QueryParameters):
    """A query and a list of document ids."""

    ids: Annotated[tuple[str, ...], Meta(max_length=LIMITS.k, description="The documents to score.")]


@dataclass(kw_only=True)
class DocumentParameters(ApiParameters):
    """One document id."""

    id: ExternalId

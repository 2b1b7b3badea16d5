"""Validates the keyword options of a search, and converts them to a `SearchRequest`."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Literal, TypedDict

from verosim.errors import ParameterError
from verosim.query.filters import Filter, parse_filter
from verosim.schema.settings import Settings
from verosim.search.index_searcher import SearchRequest
from verosim.search.stages.burstiness import Burstiness
from verosim.search.stages.context_rescorer import Context
from verosim.search.stages.field_weights import FieldWeights
from verosim.search.stages.parsing import SYNTAXES, SyntaxParser
from verosim.search.stages.rm3 import RM3
from verosim.search.stages.sdm import SDM
from verosim.search.top_docs import SortField
from verosim.similarity.models import Auto, Model
from verosim.specs import parse_spec, validate_integer


class ScoringOptions(TypedDict, total=False):
    """The options that determine a document's score."""

    model: Model | str | None
    syntax: Literal["plain", "simple", "indri"]
    prior: str | None
    field_weights: Mapping[str, float] | None
    term_weights: Burstiness | str | None
    dependence: SDM | str | None
    feedback: RM3 | str | None
    rescoring: Context | str | None
    preset: str | None
    where: Mapping[str, Any] | Filter | None


class SearchOptions(ScoringOptions, total=False):
    """Adds the options that determine which documents are returned."""

    rank_all: bool
    offset: int
    sort: str | None


PRESETS: dict[str, SearchOptions] = {
    "accurate": {
        "term_weights": Burstiness(),
        "dependence": SDM(),
        "feedback": RM3(documents=20, terms=50, weighting="divergence", temperature=2),
        "rescoring": Context(),
    }
}
REWRITER_TYPES: dict[str, Any] = {"dependence": SDM, "term_weights": Burstiness, "feedback": RM3}
"""In the order in which they apply."""


def create_request(k: int, options: Mapping[str, Any], settings: Settings | None = None) -> SearchRequest:
    """`settings` give the field types and default weights. Without them, the result only validates the options."""
    if "where" in options:
        other_options = dict(options)
        where, request = other_options.pop("where"), create_request(k, other_options, settings)
        is_empty = where is None or (isinstance(where, (dict, Mapping)) and not where)
        return (
            request if is_empty else request._replace(where=parse_filter(where, settings.fields if settings else None))
        )
    uses_field_models = settings is not None and settings.uses_field_models
    if type(options.get("field_weights")) is dict:
        options = {**options, "field_weights": frozendict(options["field_weights"])}
    try:
        return _parse_hashable_options(k, uses_field_models, **options)
    except TypeError:  # An option is not hashable.
        return _parse_hashable_options.__wrapped__(k, uses_field_models, **options)


@lru_cache(256, typed=True)
def _parse_hashable_options(k: int, uses_field_models: bool, /, **options: Any) -> SearchRequest:
    if unknown := options.keys() - SearchOptions.__optional_keys__:
        raise ParameterError(
            f"unknown option {min(unknown)!r}; choose from k, {', '.join(SearchOptions.__annotations__)}"
        )
    values = {name: value for name, value in options.items() if value is not None}
    field_weights = FieldWeights.parse(values.pop("field_weights", {}))
    mixes_fields = uses_field_models or bool(field_weights.weights)
    for name, value in values.items():
        if isinstance(value, Collection) and not isinstance(value, str):
            raise ParameterError(f"{name} takes one value, got {value!r:.80}")
        if name in ("prior", "sort") and not (isinstance(value, str) and value.lstrip("-")):
            raise ParameterError(f"{name} must be a name, got {value!r}")
    if "preset" in values:
        values = {**PRESETS[_validate_choice("preset", values["preset"], *PRESETS)], **values}
    syntax, offset = _validate_choice("syntax", values.get("syntax", "plain"), *SYNTAXES), values.get("offset", 0)
    for name in ("dependence", "term_weights"):
        if syntax != "plain" and options.get(name):
            raise ParameterError(f"{name} applies to the words of plain text, so it needs syntax='plain'")
    if values.get("rank_all", False) not in (True, False):
        raise ParameterError(f"rank_all must be True or False, got {values['rank_all']!r}")
    rewriters = tuple(parse_spec(base, values[name], name) for name, base in REWRITER_TYPES.items() if name in values)
    rescorers = (parse_spec(Context, values["rescoring"], "rescoring"),) if "rescoring" in values else ()
    sort = values.get("sort")
    return SearchRequest(
        depth=validate_integer("k", k, 1) + validate_integer("offset", offset, 0),
        offset=int(offset),
        model=parse_spec(Model, values.get("model", Auto()), "model"),
        prior=None if values.get("prior") == "uniform" else values.get("prior"),
        parser=SyntaxParser(syntax, "dependence" in values or "term_weights" in values),
        is_plain_text=syntax == "plain" and not (rewriters or rescorers),
        rewriters=(*rewriters, field_weights) if mixes_fields else rewriters,
        field_weights=field_weights if mixes_fields else None,
        rescorers=rescorers,
        rank_all=bool(values.get("rank_all")),
        sort=SortField(sort.removeprefix("-"), sort.startswith("-")) if sort else None,
    )


def _validate_choice(name: str, value: Any, *choices: str) -> str:
    if value not in choices:
        raise ParameterError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
    return str(value)

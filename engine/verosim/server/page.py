"""The search page. It is rendered on the server, so its content security policy can forbid all scripts."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple, get_args, get_type_hints

import jinja2
import msgspec
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

import verosim
from verosim.errors import ParameterError
from verosim.highlight.snippets import Snippet
from verosim.index import Snapshot
from verosim.schema.settings import Settings
from verosim.search.options import PRESETS
from verosim.search.results import Hit, Results
from verosim.search.stages.parsing import SYNTAXES
from verosim.server.charts import create_charts
from verosim.server.errors import CLIENT_ERROR_STATUSES, translate_error
from verosim.server.executor import RequestExecutor
from verosim.server.field_selection import collect_facets, iter_leaf_values
from verosim.server.limits import LIMITS
from verosim.server.page_state import PageState
from verosim.server.parameters import DocumentParameters, MoreLikeThisParameters, SearchParameters
from verosim.server.request_parser import QueryPairs, parse_query_string, validate_parameters
from verosim.server.service import SearchService
from verosim.similarity.models import Model
from verosim.specs import parse_spec, validate_integer

PAGE_SIZE = 10
MAX_PAGE = LIMITS.offset // PAGE_SIZE + 1
SNIPPET_SIZE = 260
FACET_VALUE_LIMIT = 8
FORM_MARKER = "form"
MODELS = sorted(
    (cls() for cls in vars(verosim).values() if isinstance(cls, type) and issubclass(cls, Model) and cls != Model),
    key=lambda model: (model.name != "auto", model.name.startswith("lucene"), model.name),
)


class FormControl(NamedTuple):
    name: str
    value: Any
    choices: tuple[str, ...]


class PageRenderer:
    def __init__(self, service: SearchService, executor: RequestExecutor, title: str) -> None:
        self._service, self._executor = service, executor
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("verosim.server"),
            autoescape=True,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters.update(
            format_value=_format_value, format_number=_format_number, extract_field_values=_extract_field_values
        )
        self._templates.globals.update(
            title=title, limits=LIMITS, syntaxes=SYNTAXES, presets=PRESETS, form_marker=FORM_MARKER, home=PageState()
        )

    async def handle_request(self, render_page: Callable[[QueryPairs], Response], request: Request) -> Response:
        try:
            return await self._executor.run_task(lambda: render_page(parse_query_string(request)), request.receive)
        except Exception as error:
            status, body = translate_error(error)
            return self._render_template("layout", status, error=body)

    def render_document(self, pairs: QueryPairs) -> Response:
        parameters = validate_parameters(DocumentParameters, dict(pairs))
        return self._render_template("document", id=parameters.id, document=self._service.get_document(parameters))

    def render_search(self, pairs: QueryPairs) -> Response:
        state = PageState.from_query_pairs(pairs)
        if FORM_MARKER in dict(pairs):  # The form submits every control; the canonical URL omits the defaults.
            return RedirectResponse(state.build_url(), 303)
        status, context = 200, {"state": state, "models": _create_model_controls(state.model), "conditions": []}
        with self._service.index.snapshot() as snapshot:
            fields = self._service.get_field_selection(snapshot)
            context |= {"stats": snapshot.stats(), "fields": fields}
            try:
                context["conditions"] = list(zip(state.filter, state.parse_filters(), strict=True))
                context |= _create_results_context(snapshot, state, fields.facets)
            except tuple(CLIENT_ERROR_STATUSES) as error:  # The form is kept, so that the user can correct the input.
                status, context["error"] = translate_error(error)
        return self._render_template("search", status, **context)

    def _render_template(self, name: str, status: int = 200, **context: Any) -> Response:
        return HTMLResponse(self._templates.get_template(f"{name}.html.jinja").render(context), status)


def _run_search(snapshot: Snapshot, state: PageState) -> Results:
    values = {
        "k": PAGE_SIZE,
        "offset": (validate_integer("page", state.page, 1, MAX_PAGE) - 1) * PAGE_SIZE,
        "model": state.model,
        "sort": state.sort or None,
        "where": {"and": state.parse_filters()} if state.filter else None,
    }
    if state.like:
        options = validate_parameters(MoreLikeThisParameters, values | {"id": state.like}).to_options()
        return snapshot.more_like_this(state.like, **options)
    if state.q.strip():
        values |= {"query": state.q, "syntax": state.syntax, "preset": state.preset or None}
    else:
        values |= {"query": "", "rank_all": True}
    parameters = validate_parameters(SearchParameters, values)
    return snapshot.search(parameters.query, **parameters.to_options())


def _create_results_context(snapshot: Snapshot, state: PageState, facet_fields: tuple[str, ...]) -> dict[str, Any]:
    results, is_ranked, settings = _run_search(snapshot, state), bool(state.like or state.q.strip()), snapshot.settings
    explanations = [hit.explain() for hit in results] if is_ranked else []
    charts, is_log_ratio = create_charts(explanations)
    hit_count, facets = collect_facets(results, facet_fields, FACET_VALUE_LIMIT)
    return {
        "results": results,
        "hit_count": hit_count,
        "is_ranked": is_ranked,
        "snippets": [(None, None) if settings.lean else _create_snippets(hit, settings) for hit in results],
        "explanations": explanations,
        "charts": charts,
        "is_log_ratio": is_log_ratio,
        "facets": facets,
        "page_count": min(-(-hit_count // PAGE_SIZE), MAX_PAGE),
    }


def _create_snippets(hit: Hit, settings: Settings) -> tuple[Snippet | None, Snippet | None]:
    """Return a snippet of the title, if it is a searched field, and the best snippet of any other field."""
    texts = {field: text for field, text in settings.extract_searched_texts(hit.document).items() if text.strip()}
    title_snippet = hit.snippet(SNIPPET_SIZE, field="title") if texts.pop("title", None) else None
    body_snippet = hit.snippet(SNIPPET_SIZE) if texts else None
    if body_snippet is not None and body_snippet.field not in texts:
        body_snippet = hit.snippet(SNIPPET_SIZE, field=max(texts, key=lambda field: len(texts[field])))
    return title_snippet, body_snippet


def _create_parameter_controls(model: Model) -> list[FormControl]:
    hints = get_type_hints(type(model))
    controls = [FormControl(name, value, get_args(hints[name])) for name, value in asdict(model).items()]
    return sorted(controls, key=lambda control: bool(control.choices))


DEFAULT_CONTROLS = {model.name: (False, _create_parameter_controls(model)) for model in MODELS}


def _create_model_controls(spec: str) -> dict[str, tuple[bool, list[FormControl]]]:
    """Map each model's name to whether it is selected, and to the controls of its parameters."""
    for candidate_spec in (spec, spec.partition(":")[0]):
        with suppress(ParameterError):
            model = parse_spec(Model, candidate_spec, "model")
            return DEFAULT_CONTROLS | {model.name: (True, _create_parameter_controls(model))}
    return _create_model_controls("auto")


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _format_number(value: float, format_spec: str = ".2f") -> str:
    return format(value, format_spec).replace("-", "−").replace("inf", "∞")


def _extract_field_values(document: dict[str, Any], fields: list[str]) -> dict[str, list[Any]]:
    """Return the first four values of each of `fields` that `document` has."""
    leaves = list(iter_leaf_values(document))
    return {field: values[:4] for field in fields if (values := [value for path, value in leaves if path == field])}

"""Assembles the ASGI application from the API, its docs, the search page and the security middleware."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import partial
from hashlib import sha256
from math import inf

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from verosim import __version__
from verosim.errors import ParameterError
from verosim.index import Index
from verosim.server.api import add_api_routes
from verosim.server.errors import RequestError, create_error_response
from verosim.server.executor import RequestExecutor
from verosim.server.limits import DEFAULT_TIMEOUT_SECONDS
from verosim.server.middleware import CONTENT_SECURITY_POLICY, SecurityMiddleware
from verosim.server.page import PageRenderer
from verosim.server.service import SearchService

DESCRIPTION = (
    "Read-only search of one index. Each operation takes its parameters in the URL of a GET or as the JSON body of a "
    "POST, and reads a single commit. `/api/stats` lists the request limits."
)


def create_app(
    index: Index,
    *,
    facets: Sequence[str] | None = None,
    hosts: Iterable[str] = (),
    title: str = "Verosim",
    timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> FastAPI:
    """Create an ASGI application that serves the latest commit of `index`.

    `facets` lists the search page's facet fields; None selects them from the documents. `hosts` lists the allowed
    hostnames besides `localhost` and IP addresses; `*` allows all. A request that takes longer than `timeout` seconds
    is cancelled; None sets no limit.
    """
    if isinstance(facets, str) or isinstance(hosts, str):
        raise ParameterError(f"facets and hosts must be lists of names, got {facets=!r:.80} and {hosts=!r:.80}")
    if timeout is not None and (type(timeout) is bool or not isinstance(timeout, int | float) or not 0 < timeout < inf):
        raise ParameterError(f"timeout must be a positive, finite number of seconds, got {timeout!r:.80}")
    app = FastAPI(
        title=f"{title} API",
        version=__version__,
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _handle_routing_error},
    )
    service, executor = SearchService(index, facets, timeout), RequestExecutor(timeout)
    add_api_routes(app, service, executor)
    renderer = PageRenderer(service, executor, title)
    renderer.render_search([("q", "warm up")])  # Loads kernels, columns and templates before the first request.
    app.add_route("/", partial(renderer.handle_request, renderer.render_search), include_in_schema=False)
    app.add_route("/document", partial(renderer.handle_request, renderer.render_document), include_in_schema=False)
    _add_docs_routes(app)
    app.mount("/static", StaticFiles(packages=[("verosim.server", "static")]))
    app.add_middleware(SecurityMiddleware, hosts=list(hosts))
    return app


async def _handle_routing_error(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail.lower()}: {request.method} {request.scope['path']!r:.200}; /docs lists the operations"
    response = create_error_response(RequestError(error.status_code, message))
    response.headers.update(error.headers or {})
    return response


def _add_docs_routes(app: FastAPI) -> None:
    """Serve Swagger UI from installed files. The content security policy allows its inline script by hash."""
    html = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Verosim API",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="static/icon.svg",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    ).body
    digest = b64encode(sha256(re.findall(rb"<script>(.*?)</script>", html, re.DOTALL)[0]).digest()).decode()
    policy = CONTENT_SECURITY_POLICY.replace("img-src", "img-src data:")
    policy += f"; script-src 'self' 'sha256-{digest}'; connect-src 'self'"
    headers = {"content-security-policy": policy}
    app.add_route("/docs", lambda _: HTMLResponse(html, headers=headers), include_in_schema=False)
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))

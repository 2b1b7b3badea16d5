"""The JSON API's routes and their OpenAPI description.

msgspec decodes and encodes the JSON, so it also generates the schemas that FastAPI publishes.
"""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

import msgspec
from fastapi import FastAPI, Request, Response

from verosim.server.errors import ErrorBody, create_error_response
from verosim.server.executor import RequestExecutor
from verosim.server.parameters import ApiParameters
from verosim.server.request_parser import get_parameter_types, parse_body, parse_url
from verosim.server.service import SearchService

EXAMPLE_VALUES = {"query": "heat transfer", "id": "a", "ids": ["a", "b"], "k": 3}
ERROR_DESCRIPTION = (
    "The status is 400 for an invalid request, 404 for an unknown id, 422 for an unsupported operation, "
    "and 504 for a request that exceeds the timeout."
)


def add_api_routes(app: FastAPI, service: SearchService, executor: RequestExecutor) -> None:
    handlers: dict[str, Callable[[Any], Any]] = {
        "search": service.search_documents,
        "similar": service.find_similar_documents,
        "explain": service.explain_score,
        "score": service.score_documents,
        "document": service.get_document,
        "stats": service.get_stats,
    }
    type_hints = [get_type_hints(handler) for handler in handlers.values()]
    (error_schema, *schemas), components = msgspec.json.schema_components(
        [ErrorBody, *(hints[key] for key in ("return", "parameters") for hints in type_hints)],
        ref_template="#/components/schemas/{name}",
    )
    for (name, handler), hints, response_schema in zip(handlers.items(), type_hints, schemas, strict=False):
        model = hints["parameters"]
        operations = {"GET": _describe_url_parameters(model, components[model.__name__])}
        if parameter_types := get_parameter_types(model):
            example = {key: value for key, value in EXAMPLE_VALUES.items() if key in parameter_types}
            body = _describe_json({"$ref": f"#/components/schemas/{model.__name__}"}, example=example)
            operations["POST"] = {"requestBody": {"required": True, **body}}
        for method, operation in operations.items():
            app.add_api_route(
                f"/api/{name}",
                _create_endpoint(handler, model, executor),
                methods=[method],
                summary=handler.__doc__,
                operation_id=f"{method.lower()}_{name}",
                tags=[name],
                response_class=Response,
                responses={
                    200: {"description": "Success.", **_describe_json(response_schema)},
                    "default": {"description": ERROR_DESCRIPTION, **_describe_json(error_schema)},
                },
                openapi_extra=operation,
            )
    generate_openapi = app.openapi
    app.openapi = lambda: generate_openapi() | {"components": {"schemas": components}}  # type: ignore[method-assign]


def _create_endpoint(
    handler: Callable[[Any], Any], model: type[ApiParameters], executor: RequestExecutor
) -> Callable[[Request], Awaitable[Response]]:
    async def handle_request(request: Request) -> Response:
        try:
            parameters = await parse_body(model, request) if request.method == "POST" else parse_url(model, request)
            body = await executor.run_task(lambda: msgspec.json.encode(handler(parameters)), request.receive)
        except Exception as error:
            return create_error_response(error)
        return Response(body, media_type="application/json")

    return handle_request


def _describe_json(schema: dict[str, Any], **extra_fields: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema, **extra_fields}}}


def _describe_url_parameters(model: type, model_schema: dict[str, Any]) -> dict[str, Any]:
    model_schema["additionalProperties"] = False
    parameters = []
    for name, parameter_type in get_parameter_types(model).items():
        schema = model_schema["properties"][name]
        schema = schema["anyOf"][0] if "anyOf" in schema else schema  # A URL cannot encode null.
        parameters.append(
            {"name": name, "in": "query", "required": name in model_schema["required"]}
            | {"description": schema.get("description", "")}
            | (_describe_json(schema, example={}) if parameter_type is dict else {"schema": schema})
        )
    return {"parameters": sorted(parameters, key=lambda parameter: not parameter["required"])}

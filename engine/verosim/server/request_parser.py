"""Parses a URL or a JSON body into validated API parameters."""

import asyncio
from difflib import get_close_matches
from functools import cache
from typing import Any, cast
from urllib.parse import parse_qsl

import msgspec
from fastapi import Request
from msgspec import inspect
from starlette.requests import ClientDisconnect

from verosim.errors import ParameterError
from verosim.server.errors import RequestError
from verosim.server.limits import LIMITS
from verosim.server.parameters import ApiParameters

BODY_TOO_LARGE_MESSAGE = f"the request body must be at most {LIMITS.body_bytes:,} bytes"

type QueryPairs = list[tuple[str, str]]


@cache
def get_parameter_types(model: type) -> dict[str, type]:
    """Return how a URL encodes each parameter: as text (`str`), by repetition (`list`), or as JSON (`dict`)."""
    type_info = inspect.type_info(model)
    assert isinstance(type_info, inspect.DataclassType)
    return {field.name: _classify_type(field.type) for field in type_info.fields}


def _classify_type(type_info: inspect.Type) -> type:
    if isinstance(type_info, inspect.Metadata):
        return _classify_type(type_info.type)
    if isinstance(type_info, inspect.UnionType):
        return _classify_type(type_info.types[0])
    return {inspect.DictType: dict, inspect.VarTupleType: list}.get(type(type_info), str)


def parse_query_string(request: Request) -> QueryPairs:
    try:
        return parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise ParameterError("the URL's query string must be valid UTF-8") from None


def parse_json(text: str | bytes, label: str) -> Any:
    depth_message = f"{label} is nested more than {LIMITS.nesting} levels deep"
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise ParameterError(depth_message) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ParameterError(f"{label} is not valid JSON: {error}") from None
    level = [value]
    for _ in range(LIMITS.nesting + 1):
        containers = [node.values() if type(node) is dict else node for node in level if type(node) in (dict, list)]
        if not containers:
            return value
        level = [node for container in containers for node in container]
    raise ParameterError(depth_message)


def validate_parameters[T: ApiParameters](model: type[T], values: Any, *, coerce_strings: bool = False) -> T:
    if not isinstance(values, dict):
        raise ParameterError(f"the request body must be a JSON object, got {type(values).__name__}")
    names = get_parameter_types(cast(type, model))
    if unknown_names := values.keys() - names.keys():
        name = min(unknown_names)[:80]
        suggestions = get_close_matches(name, names, 1)
        hint = f"did you mean {suggestions[0]!r}?" if suggestions else f"choose from {', '.join(names) or 'none'}"
        raise ParameterError(f"unknown parameter {name!r}; {hint}")
    try:
        return msgspec.convert(values, model, strict=not coerce_strings)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
        raise ParameterError(f"{path.rstrip('`')}: {cause}" if path else cause) from None


def parse_url[T: ApiParameters](model: type[T], request: Request) -> T:
    parameter_types = get_parameter_types(cast(type, model))
    values: dict[str, Any] = {}
    for name, text in parse_query_string(request):
        name = "query" if name == "q" else name
        if (parameter_type := parameter_types.get(name)) is list:
            values.setdefault(name, []).append(text)
        elif name in values:
            raise ParameterError(f"duplicate parameter {name!r:.80}")
        else:
            values[name] = parse_json(text, name) if parameter_type is dict else text
    return validate_parameters(model, values, coerce_strings=True)


async def parse_body[T: ApiParameters](model: type[T], request: Request) -> T:
    if request.scope["query_string"]:
        raise ParameterError("the parameters of a POST request must be in the body, got a query string")
    if int(request.headers.get("content-length", 0)) > LIMITS.body_bytes:
        raise RequestError(413, BODY_TOO_LARGE_MESSAGE)
    body = b""
    try:
        async with asyncio.timeout(LIMITS.body_seconds):
            async for chunk in request.stream():
                if len(body := body + chunk) > LIMITS.body_bytes:
                    raise RequestError(413, BODY_TOO_LARGE_MESSAGE)
    except TimeoutError, ClientDisconnect:
        raise RequestError(408, f"the request body was not received within {LIMITS.body_seconds} seconds") from None
    return validate_parameters(model, parse_json(body, "the request body"))

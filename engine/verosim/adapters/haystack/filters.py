"""Translates Haystack's filters to filter trees.

Haystack is stricter than `where=`: "7" is not 7, True is not 1, a list does not equal one of its items, and a day is
its first instant. Conditions therefore use exact paths, and key functions that read a value as Haystack does.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, Literal

import dateutil.parser
from haystack.dataclasses import Document
from haystack.errors import FilterError
from haystack.utils.filters import document_matches_filter

from verosim.adapters.field_mapping import INTERNAL_PREFIX, FieldMapping
from verosim.adapters.haystack.documents import convert_to_haystack
from verosim.adapters.retrieval import find_matches
from verosim.errors import InputError, QueryError
from verosim.index import Searchable
from verosim.query.filters import (
    RANGE_SYMBOLS,
    AllOf,
    AnyOf,
    ExactPath,
    Exists,
    Filter,
    HasId,
    Interval,
    Lenient,
    NoneOf,
    RangeFilter,
    create_half_interval,
    create_point_intervals,
)
from verosim.query.nodes import MAX_DEPTH
from verosim.schema.json_values import convert_to_json_value
from verosim.schema.values import parse_timestamp

COMPARISONS = ("==", "!=", "in", "not in", *RANGE_SYMBOLS)
ATTRIBUTES = {field.name for field in fields(Document)}
ID_PATH = ExactPath(("id",))
MATCH_NONE = AnyOf(())
ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ]|$)")

type DateParser = Callable[[Any], datetime | None]


class InvalidFilterError(QueryError, FilterError):
    """A Haystack filter is malformed, or cannot compare a document's value."""


@contextmanager
def translate_filter_errors(filters: object) -> Iterator[None]:
    """Raise Haystack's `FilterError` if the engine rejects a search or a deletion that has `filters`."""
    try:
        yield
    except QueryError as error:
        if not filters or isinstance(error, FilterError):
            raise
        raise InvalidFilterError(str(error)) from None


def translate_filter(condition: object, index: Searchable) -> Filter:
    return Lenient(_translate_node(condition, index, FieldMapping(index.settings), 0))


def _translate_node(condition: object, index: Searchable, mapping: FieldMapping, depth: int) -> Filter:
    if not isinstance(condition, Mapping):
        raise InvalidFilterError(f"a filter must be a dictionary, got {condition!r:.80}")
    if depth > MAX_DEPTH:
        raise InvalidFilterError(f"the filter is nested more than {MAX_DEPTH} levels deep")
    is_comparison = "field" in condition
    for key in ("operator", "value" if is_comparison else "conditions"):
        if key not in condition:
            raise InvalidFilterError(f"a filter must have the key {key!r}, got {condition!r:.120}")
    operator, operators = condition["operator"], COMPARISONS if is_comparison else ("AND", "OR", "NOT")
    if operator not in operators:
        raise InvalidFilterError(f"unknown operator {operator!r:.80}; choose from {', '.join(operators)}")
    if is_comparison:
        return _translate_comparison(condition, index, mapping)
    if not isinstance(condition["conditions"], list | tuple):
        raise InvalidFilterError(f"'conditions' must be a list of filters, got {condition['conditions']!r:.80}")
    children = tuple(_translate_node(child, index, mapping, depth + 1) for child in condition["conditions"])
    return AnyOf(children) if operator == "OR" else AllOf(children) if operator == "AND" else NoneOf((AllOf(children),))


def _translate_comparison(condition: Mapping[str, Any], index: Searchable, mapping: FieldMapping) -> Filter:
    field, operator, operand = condition["field"], condition["operator"], condition["value"]
    if not isinstance(field, str):
        raise InvalidFilterError(f"a field name must be a string, got {field!r:.80}")
    if operator.endswith("in") and not isinstance(operand, list):
        raise InvalidFilterError(f"{operator!r} on {field!r} must be a list, got {operand!r:.80}")
    path = _resolve_path(field, mapping)
    if operator in RANGE_SYMBOLS:
        if field == "meta":
            raise InvalidFilterError(f"the field of {operator!r} must be a key such as 'meta.year', got 'meta'")
        return MATCH_NONE if path is None or operand is None else _translate_range(path, operator, operand)
    values = operand if operator.endswith("in") else [operand]
    needs_scan = field in ("blob", "sparse_embedding") and any(value is not None for value in values)
    if not needs_scan:
        values = [value for item in values for value in _list_equal_values(field, item)]
        needs_scan = field == "meta" or any(isinstance(value, list | dict) for value in values)
    equality = _scan_documents(field, values, path, index, mapping) if needs_scan else _translate_equality(path, values)
    return equality if operator in ("==", "in") else NoneOf((equality,))


def _resolve_path(field: str, mapping: FieldMapping) -> ExactPath | None:
    """Return the stored path of Haystack's `field`, or None if it has none."""
    root, *keys = field.split(".")
    if not keys and root not in ATTRIBUTES:
        root, keys = "meta", [root]
    if root == "meta":
        return ExactPath((mapping.get_field_name(keys[0]), *keys[1:])) if keys else None
    stored_field = {"id": "id", "content": mapping.content_field}.get(root, INTERNAL_PREFIX + root)
    return None if keys else ExactPath((stored_field,))


def _list_equal_values(field: str, operand: Any) -> list[Any]:
    """Return the values that equal `operand`: its stored form, and itself if that form would lose a match."""
    if isinstance(operand, Enum):
        return _list_equal_values(field, operand.value)
    if isinstance(operand, Decimal) and operand.is_finite():
        return [operand, convert_to_json_value(operand)]
    try:
        stored = convert_to_json_value(operand)
    except InputError as error:
        if isinstance(operand, Real):
            return [operand]
        raise InvalidFilterError(f"{field!r} cannot be compared with {operand!r:.80}: {error}") from None
    # Infinity is stored as null, but it must not select the documents that lack the field.
    is_infinite = stored is None and isinstance(operand, Real) and operand == operand
    return [operand if is_infinite else stored]


def _translate_equality(path: ExactPath | None, values: list[Any]) -> Filter:
    has_null = any(value is None for value in values)
    texts = [value for value in values if isinstance(value, str)]
    if path is None:
        return AllOf(()) if has_null else MATCH_NONE
    timestamps = list(filter(None, map(_parse_iso_date, texts)))
    if path == ID_PATH and not timestamps:
        return HasId(tuple(texts))
    intervals = create_point_intervals("text", texts)
    intervals += create_point_intervals(_get_boolean_key, [value for value in values if isinstance(value, bool)])
    intervals += create_point_intervals(
        _get_number_key, [value for value in values if _get_number_key(value) is not None]
    )
    for timestamp in timestamps:
        intervals += [Interval(domain, key, key) for domain, key in _get_time_keys(timestamp, _parse_iso_date)]
    equality = RangeFilter(path, tuple(intervals))
    return AnyOf((equality, NoneOf((Exists(path),)))) if has_null else equality


def _translate_range(path: ExactPath, operator: str, operand: Any) -> Filter:
    value = _list_equal_values(str(path), operand)[0]
    if isinstance(value, Decimal):  # A Decimal is stored as text.
        intervals = [create_half_interval("number", operator, value)]
    elif isinstance(value, bool):  # With the empty interval, a number neither matches nor causes an error.
        intervals = [create_half_interval(_get_boolean_key, operator, value), Interval(_get_number_key, 1, 0)]
    elif _get_number_key(value) is not None:
        intervals = [create_half_interval(_get_number_key, operator, value), Interval(_get_boolean_key, True, False)]
    elif timestamp := _parse_date(value):
        keys = _get_time_keys(timestamp, _parse_date)
        intervals = [create_half_interval(domain, operator, key) for domain, key in keys]
    else:
        raise InvalidFilterError(f"{operator!r} on {str(path)!r} must be a number or a date, got {operand!r:.80}")
    return RangeFilter(path, tuple(intervals), "range")


def _scan_documents(
    field: str, values: list[Any], path: ExactPath | None, index: Searchable, mapping: FieldMapping
) -> Filter:
    """Let Haystack test each document that has `path`, since columns do not store lists, dictionaries or blobs."""
    candidates = find_matches(index, None if path is None or None in values else Lenient(Exists(path)))
    condition = {"field": field, "operator": "in", "value": values}
    documents = map(convert_to_haystack, mapping.decode_results(candidates))
    return HasId(tuple(document.id for document in documents if document_matches_filter(condition, document)))


def _get_number_key(value: Any) -> Any:
    return value if isinstance(value, Real | Decimal) and not isinstance(value, bool) else None


def _get_boolean_key(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


@dataclass(frozen=True)
class _TimeKeyFunction:
    """A key function for dates. Haystack compares instants if both sides have a time zone, or else local times."""

    parse: DateParser
    mode: Literal["any_local_time", "naive_local_time", "aware_instant"]

    def __call__(self, value: Any) -> int | None:
        parsed = self.parse(value)
        if parsed is None or (self.mode != "any_local_time" and (self.mode == "aware_instant") != bool(parsed.tzinfo)):
            return None
        return parse_timestamp(parsed if self.mode == "aware_instant" else parsed.replace(tzinfo=None))


def _get_time_keys(operand: datetime, parse: DateParser) -> list[tuple[_TimeKeyFunction, int | None]]:
    """Return the domains in which stored dates are compared with `operand`, and its key in each."""
    local_time = parse_timestamp(operand.replace(tzinfo=None))
    if operand.tzinfo is None:
        return [(_TimeKeyFunction(parse, "any_local_time"), local_time)]
    naive, aware = _TimeKeyFunction(parse, "naive_local_time"), _TimeKeyFunction(parse, "aware_instant")
    return [(naive, local_time), (aware, parse_timestamp(operand))]


def _parse_date(value: Any) -> datetime | None:
    """Parse text as Haystack does for `<` and `>`: in any format that dateutil supports."""
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
        with suppress(ValueError, ArithmeticError):
            parsed: datetime = dateutil.parser.parse(value, default=datetime.min)
            parsed.utcoffset()  # An offset of a day or more raises only here.
            return parsed
    return None


def _parse_iso_date(value: Any) -> datetime | None:
    """Parse text as Haystack does for `==`: only if it starts with a full ISO 8601 date."""
    if isinstance(value, str) and ISO_DATE.match(value):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
        with suppress(ValueError, ArithmeticError):
            parsed: datetime = dateutil.parser.isoparse(value)
            return parsed
    return None

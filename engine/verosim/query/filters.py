"""The filter tree, and the parser of `where=` mappings."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from verosim.errors import InputError, QueryError
from verosim.query.nodes import MAX_DEPTH
from verosim.schema import values
from verosim.schema.fields import DateField, Field, FieldValueError, Schema, TextField
from verosim.schema.json_values import SCALAR_TYPES, convert_to_id, convert_to_json_value
from verosim.schema.values import Domain, classify_value, parse_boolean, parse_number, parse_period, parse_year

RANGE_OPERATORS = ("gt", "gte", "lt", "lte")
RANGE_SYMBOLS = (">", ">=", "<", "<=")
OPERATORS = ("eq", "ne", "in", "not_in", *RANGE_OPERATORS, "exists", "contains", "contains_all")
SYMBOL_OPERATORS = {"=": "eq", "==": "eq", "!=": "ne", ">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "nin": "not_in"}
MAX_OPERAND_COUNT = 10_000_000
FULL_DATE = re.compile(r"[0-9]{4}[-/][0-9]+[-/]")
DECLARED_DOMAINS: frozendict[str, Domain] = frozendict(keyword="text", number="number", boolean="unquoted_boolean")
LIST_TYPES = (list, tuple, set, frozenset, range, np.ndarray)


class Interval(NamedTuple):
    """A bound of None is unbounded."""

    domain: Domain
    low: Any = None
    high: Any = None
    low_open: bool = False
    high_open: bool = False


def create_point_intervals(domain: Domain, keys: Iterable[Any]) -> list[Interval]:
    return [Interval(domain, key, key) for key in keys]


def create_half_interval(domain: Domain, symbol: str, bound: Any) -> Interval:
    """Return the interval in which `key <symbol> bound` is true, where `symbol` is one of `RANGE_SYMBOLS`."""
    is_open = not symbol.endswith("=")
    return Interval(domain, bound, None, is_open) if ">" in symbol else Interval(domain, None, bound, False, is_open)


class ExactPath(NamedTuple):
    """A field path with the semantics of Python subscripts: a key is not split at dots, and a list is not flattened."""

    keys: tuple[str, ...]
    selects_items: bool = False
    """Whether the values are the items of the list or the keys of the object at `keys`, and not the value itself."""

    def __str__(self) -> str:
        return ".".join(self.keys)


type FieldPath = str | ExactPath


class Filter(msgspec.Struct, frozen=True):
    """A parsed filter. `where=` accepts one in place of a mapping."""


class RangeFilter(Filter, frozen=True):
    """The field has a value, or an item of a list, in one of the intervals."""

    field: FieldPath
    intervals: tuple[Interval, ...]
    comparison: Literal["range", "date_equality"] | None = None
    """If set, a stored value that cannot be compared in this way is an error."""


class Exists(Filter, frozen=True):
    field: FieldPath


class HasSubstring(Filter, frozen=True):
    field: FieldPath
    substring: str
    ignores_case: bool = False


class HasId(Filter, frozen=True):
    ids: tuple[str, ...]


class CompoundFilter(Filter, frozen=True):
    children: tuple[Filter, ...]


class AllOf(CompoundFilter, frozen=True): ...


class AnyOf(CompoundFilter, frozen=True): ...


class NoneOf(CompoundFilter, frozen=True): ...


class Lenient(Filter, frozen=True):
    """Within `child`, a field that no document has matches nothing, and is not an error."""

    child: Filter


def parse_filter(where: object, schema: Schema | None, depth: int = 0) -> Filter:
    """Operands are converted to the types that `schema` declares. With None, only the structure is parsed."""
    if isinstance(where, Filter):
        return where
    if not isinstance(where, (dict, Mapping)):  # The abstract class alone is slower.
        raise QueryError(f'a filter must be a mapping such as {{"year": {{"gte": 1990}}}}, got {where!r:.80}')
    if depth > MAX_DEPTH:
        raise QueryError(f"the filter is nested more than {MAX_DEPTH} levels deep")
    if depth and not where:
        raise QueryError("a filter inside 'and', 'or' or 'not' must not be empty")
    clauses: list[Filter] = []
    for key, value in where.items():
        if key in ("and", "or"):
            if not isinstance(value, (list, tuple)) or not value:
                raise QueryError(f"{key!r} must be a list of one or more filters, got {value!r:.80}")
            children = tuple(parse_filter(item, schema, depth + 1) for item in value)
            clauses.append(AllOf(children) if key == "and" else AnyOf(children))
        elif key == "not":
            clauses.append(NoneOf((parse_filter(value, schema, depth + 1),)))
        elif not isinstance(key, str):
            raise QueryError(f"a field name must be a string, got {key!r:.80}")
        else:
            is_scalar = type(value) in SCALAR_TYPES
            if is_scalar or not isinstance(value, (dict, Mapping)):
                value = {"in" if not is_scalar and isinstance(value, LIST_TYPES) else "eq": value}
            clauses += _parse_conditions(key, value, schema)
    return clauses[0] if len(clauses) == 1 else AllOf(tuple(clauses))


def _parse_conditions(field: str, conditions: Mapping[Any, Any], schema: Schema | None) -> Iterator[Filter]:
    if not conditions:
        raise QueryError(f"the condition on {field!r} must not be empty")
    bounds, field_type = {}, schema.get(field) if schema else None
    field_type = None if isinstance(field_type, TextField) else field_type
    for operator, operand in conditions.items():
        if operator in RANGE_OPERATORS:
            bounds[operator] = operand
        elif operator in ("eq", "ne", "contains", "in", "not_in"):
            operands = _list_operands(field, operator, operand) if operator.endswith("in") else [operand]
            equality = _parse_equality(field, operands, field_type)
            yield NoneOf((equality,)) if operator in ("ne", "not_in") else equality
        elif operator == "contains_all":
            operands = _list_operands(field, operator, operand)
            yield AllOf((Exists(field), *(_parse_equality(field, [item], field_type) for item in operands)))
        elif operator == "exists" and isinstance(operand, bool):
            yield Exists(field) if operand else NoneOf((Exists(field),))
        elif operator == "exists":
            raise QueryError(f"'exists' on {field!r} must be true or false, got {operand!r:.80}")
        else:
            name = str(operator).lstrip("$")
            match = SYMBOL_OPERATORS.get(name) or next(iter(get_close_matches(name, OPERATORS, 1, 0.75)), None)
            hint = f"did you mean {match!r}?" if match else f"a nested field is written '{field}.{operator}'"
            raise QueryError(f"unknown operator {operator!r} on {field!r}; {hint} (operators: {', '.join(OPERATORS)})")
    if bounds:
        intervals = () if schema is None else _parse_range(field, bounds, field_type)
        yield RangeFilter(field, intervals, None if field_type else "range")


def _list_operands(field: str, operator: str, operand: Any) -> list[Any]:
    if not isinstance(operand, LIST_TYPES) or getattr(operand, "ndim", 1) != 1:
        raise QueryError(f"{operator!r} on {field!r} must be a list, got {operand!r:.80}")
    if len(operand[: MAX_OPERAND_COUNT + 1] if isinstance(operand, range) else operand) > MAX_OPERAND_COUNT:
        raise QueryError(f"{operator!r} on {field!r} must have at most {MAX_OPERAND_COUNT:,} values")
    return list(operand)


def _convert_operand(field: str, operand: Any) -> Any:
    """Return the stored form of `operand`, except that dates, exact numbers and infinities keep their meaning."""
    if type(operand) in SCALAR_TYPES or (type(operand) is float and not math.isnan(operand)):
        return operand
    if isinstance(operand, Enum):
        return _convert_operand(field, operand.value)
    if isinstance(operand, (Fraction, np.ndarray)) or (isinstance(operand, Decimal) and not operand.is_qnan()):
        return operand
    if isinstance(operand, (float, np.floating)) and math.isinf(operand):
        return float(operand)
    try:
        stored = convert_to_json_value(operand)
    except InputError as error:
        raise QueryError(f"{field!r} cannot be compared with {operand!r:.80}: {error}") from None
    if isinstance(operand, (date, np.datetime64)) and isinstance(stored, str):
        # The stored form of a NumPy year or month is its first day.
        text = str(operand) if getattr(operand, "dtype", None) in ("M8[Y]", "M8[M]") else stored
        return Interval("date", *(parse_period(text) or parse_year(text) or ()))
    return stored


def _convert_declared_operand(field: str, operand: Any, field_type: Field) -> Interval:
    """Return the keys that `operand` denotes in a field with a declared type."""
    value = _convert_operand(field, operand)
    if type(value) is Interval:
        if isinstance(field_type, DateField):
            return value
        value = convert_to_json_value(operand)
    try:
        key = field_type.convert_value(value)
    except FieldValueError as error:
        raise QueryError(f"an operand on the {field_type.type_name} field {field!r} {error}") from None
    if isinstance(field_type, DateField):
        return Interval("date", *key)
    return Interval(DECLARED_DOMAINS[field_type.type_name], key, key)


def _parse_equality(field: str, operands: list[Any], field_type: Field | None) -> Filter:
    if field == "id":
        try:
            return HasId(tuple(operand if type(operand) is str else convert_to_id(operand) for operand in operands))
        except InputError as error:
            raise QueryError(f"invalid condition on 'id': {error}") from None
    intervals: list[Interval] = []
    has_null = has_date = False
    for operand in operands:
        value = _convert_operand(field, operand)
        if value is None:
            has_null = True
        elif field_type:
            intervals.append(_convert_declared_operand(field, operand, field_type))
        elif type(value) is Interval:
            has_date = True
            intervals.append(value)
        elif isinstance(value, str):
            intervals.append(Interval("text", value, value))
            if (number := parse_number(value)) is not None:  # "7" from a form equals 7, but not "007".
                intervals.append(Interval("unquoted_number", number, number))
            elif (boolean := parse_boolean(value)) is not None:
                intervals.append(Interval("unquoted_boolean", boolean, boolean))
        elif isinstance(value, bool):
            intervals.append(Interval("boolean", value, value))
        elif (number := parse_number(value)) is not None:
            intervals.append(Interval("number", number, number))
        else:
            raise QueryError(f"an operand on {field!r} must be a string, number, date or Boolean, got {value!r:.80}")
    equality = RangeFilter(field, tuple(intervals), "date_equality" if has_date else None)
    return AnyOf((equality, NoneOf((Exists(field),)))) if has_null else equality


def _parse_range(field: str, bounds: dict[str, Any], field_type: Field | None) -> tuple[Interval, ...]:
    """Return an interval for each domain in which all of the `bounds` can be parsed."""
    lower = upper = None
    for operator, operand in bounds.items():
        if operator[0] == "g" and lower is None:
            lower = _parse_bound(field, operator, operand, field_type)
        elif operator[0] == "l" and upper is None:
            upper = _parse_bound(field, operator, operand, field_type)
        else:
            raise QueryError(
                f"a range on {field!r} must have at most one lower and one upper bound, got {bounds!r:.120}"
            )
    low_open, high_open = "gt" in bounds, "lt" in bounds
    # A period is included or excluded as a whole.
    intervals = [
        Interval(domain, lower and lower[domain][low_open], upper and upper[domain][not high_open], low_open, high_open)
        for domain in lower or upper or ()
        if not (lower and upper) or domain in upper
    ]
    if intervals:
        return tuple(intervals)
    if _are_fixed_width_codes(texts := [bounds[operator] for operator in sorted(bounds)]):
        return (Interval("text", texts[0], texts[1], low_open, high_open),)
    raise QueryError(f"a range on {field!r} must have bounds of one kind, got {bounds!r:.120}")


def _are_fixed_width_codes(bounds: list[Any]) -> bool:
    """Return whether the bounds are text, of which at most one parses as a number or month, as in "1000" and "1fff"."""
    return (
        all(isinstance(bound, str) and not FULL_DATE.match(bound) for bound in bounds)
        and len(bounds[0]) == len(bounds[1])
        and any(classify_value(bound)[1] is None for bound in bounds)
    )


def _parse_bound(field: str, operator: str, operand: Any, field_type: Field | None) -> dict[Domain, tuple[Any, Any]]:
    """Return the first and last key that `operand` denotes, in each domain in which it can be parsed."""
    if field_type:
        interval = _convert_declared_operand(field, operand, field_type)
        return {interval.domain: (interval.low, interval.high)}
    value = _convert_operand(field, operand)
    if type(value) is Interval:
        return {"date": (value.low, value.high)}
    if isinstance(value, str):
        kind, key = classify_value(value)
        keys_by_domain: dict[Domain, tuple[Any, Any]] = {}
        period = parse_period(value) if kind is values.ValueKind.DATE else parse_year(value)
        if kind in values.NUMBER_KINDS:
            keys_by_domain["number"] = key, key
        if period:
            keys_by_domain["date"] = period
        if kind not in values.AMBIGUOUS_KINDS and kind not in values.FORMATTED_KINDS:
            return keys_by_domain or {"text": (value, value)}
    elif (number := parse_number(value)) is not None:
        return {"number": (number, number)}
    expected = "a number such as 1234.5, a YYYY-MM-DD date or text"
    raise QueryError(f"{operator!r} on {field!r} must be {expected}, got {operand!r:.80}")


def iter_strict_conditions(where: Filter) -> Iterator[RangeFilter | Exists]:
    """Yield the conditions whose fields must exist, which are those outside `Lenient`."""
    if isinstance(where, (RangeFilter, Exists)):
        yield where
    elif isinstance(where, CompoundFilter):
        for child in where.children:
            yield from iter_strict_conditions(child)

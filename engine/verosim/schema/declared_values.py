"""Checks the values of declared fields, and gives them their declared types where the input has only text."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import filterfalse, repeat
from typing import Any

import msgspec

from verosim.schema.field_paths import find_entries, list_batch_values, list_values
from verosim.schema.fields import BooleanField, DateField, Field, FieldValueError, NumberField, Schema
from verosim.schema.records import Document
from verosim.schema.values import ValueKind, classify_value, parse_number

_BOOLEANS = frozendict({"true": True, "false": False, "1": True, "0": False})
_decode_number = msgspec.json.Decoder(int | float).decode
_decode_numbers = msgspec.json.Decoder(list[int | float]).decode


def find_type_errors(documents: list[Document], schema: Schema) -> dict[int, str]:
    """Return the reason for each row that has a value of the wrong type. Null is valid in every field."""
    errors: dict[int, str] = {}
    for path, field in schema.items():
        if _find_invalid_value(list_batch_values(documents, path), field) is None:
            continue
        for row, document in enumerate(documents):
            if (value := _find_invalid_value(list_values(document, path), field)) is not None:
                errors.setdefault(row, f"field {path!r} {field.create_error(value)}")
    return errors


def _find_invalid_value(values: list[Any], field: Field) -> Any:
    if invalid_types := set(map(type, values)) - field.json_types - {type(None)}:
        return next(value for value in values if type(value) in invalid_types)
    if not isinstance(field, DateField):
        return None
    texts = dict.fromkeys(values)
    texts.pop(None, None)
    if field.format is None:
        with suppress(ValueError):  # Fast path for complete dates and timestamps.
            list(map(datetime.fromisoformat, texts))
            return None
    for text in texts:
        try:
            field.convert_value(text)
        except FieldValueError:
            return text
    return None


def parse_untyped_values(documents: Sequence[Document], schema: Schema) -> None:
    """Replace text in declared fields by the number or Boolean that it parses as, and remove empty values.

    Text that does not parse is kept, for `find_type_errors` to report.
    """
    for path, field in schema.items():
        if not (replacements := _parse_texts(list_batch_values(documents, path), field)):
            continue
        entries: Iterable[tuple[Any, str]] = zip(documents, repeat(path))
        if "." in path:
            entries = [entry for document in documents for entry in find_entries(document, path)]
        for parent, key in entries:
            if type(value := parent.get(key)) is str:
                if (value := replacements.get(value, value)) is None:
                    del parent[key]
                else:
                    parent[key] = value
            elif type(value) is list:
                parent[key] = [replacements.get(item, item) if type(item) is str else item for item in value]


def _parse_texts(values: list[Any], field: Field) -> dict[str, Any]:
    """Return the JSON value of each string in `values` that does not stand for itself. None means missing."""
    if not isinstance(field, NumberField | BooleanField | DateField):
        return {"": None} if "" in values else {}
    texts = {value for value in values if type(value) is str}
    parsed: dict[str, Any] = dict.fromkeys(filterfalse(str.strip, texts))
    texts -= parsed.keys()
    if isinstance(field, BooleanField):
        parsed |= {text: _BOOLEANS.get(text.strip().lower(), text) for text in texts}
    elif isinstance(field, NumberField):
        parsed |= _parse_numbers(list(texts))
    return parsed


def _parse_numbers(texts: list[str]) -> dict[str, int | float]:
    with suppress(msgspec.DecodeError, ValueError):  # Fast path: each text is one JSON number.
        return dict(zip(texts, _decode_numbers(f"[{','.join(texts)}]"), strict=True))
    numbers, has_decimal_comma = dict[str, int | float](), False
    for text in texts:
        try:
            numbers[text] = _decode_number(text)
        except msgspec.DecodeError, UnicodeError:
            if (number := parse_number(text)) is not None and math.isfinite(float(number)):
                is_integer = isinstance(number, Decimal) and number.as_tuple().exponent == 0
                numbers[text] = int(number) if is_integer or type(number) is int else float(number)
                has_decimal_comma |= classify_value(text)[0] is ValueKind.DECIMAL_COMMA
    if has_decimal_comma:  # Beside 19,99, the text 1.250 may mean 1250.
        return {text: numbers[text] for text in numbers if classify_value(text)[0] is not ValueKind.THREE_DECIMALS}
    return numbers


def restore_decimals(original: Any, document: Document, schema: Schema) -> None:
    """`document` is the JSON form of `original`, in which a `Decimal` is text. Make it a number in a `NumberField`."""
    for path, field in schema.items():
        if isinstance(field, NumberField) and str in map(type, list_values(document, path)):
            values = list_values(original._asdict() if hasattr(original, "_asdict") else original, path)
            if not any(isinstance(value, str) for value in values):
                parse_untyped_values([document], frozendict({path: field}))

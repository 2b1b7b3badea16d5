"""Converts Python values and ids to the JSON form in which an index stores them."""

import datetime
import math
import reprlib
import sys
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from verosim.schema.limits import MAX_NESTING_DEPTH, TOO_DEEP
from verosim.schema.records import Document, RecordError

SCALAR_TYPES = frozenset((str, int, bool, type(None)))
"""Types that need no conversion. `float` is not one, since NaN and infinity become null."""


def convert_to_json_value(value: Any, depth: int = 1) -> Any:
    """Return a copy of `value` that has only JSON types, as `add` would store it.

    `depth` is the number of enclosing containers. Raises `RecordError`, an `InputError`, if there is no JSON form.
    """
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) is float:  # Fast path for long vectors.
        return value if math.isfinite(value) else None
    if isinstance(value, float | np.floating):
        if isinstance(value, np.float32 | np.float16):
            value = np.format_float_scientific(value, unique=True)
        return convert_to_json_value(float(value))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping | list | tuple):
        if depth >= MAX_NESTING_DEPTH:
            raise RecordError(TOO_DEEP)
        if isinstance(value, Mapping):
            return {_convert_key(key): convert_to_json_value(item, depth + 1) for key, item in value.items()}
        return [item if type(item) in SCALAR_TYPES else convert_to_json_value(item, depth + 1) for item in value]
    if isinstance(value, np.ndarray):
        return convert_to_json_value(_unpack_array(value), depth)
    if isinstance(value, Enum):
        return convert_to_json_value(value.value, depth)
    return _convert_scalar(value)


def convert_to_document(mapping: Any) -> Document:
    """Return a copy of a mapping or named tuple that has only JSON types. An error names the field."""
    if isinstance(mapping, tuple) and hasattr(mapping, "_asdict"):
        mapping = mapping._asdict()
    if not isinstance(mapping, Mapping):
        raise RecordError(f"a document must be a mapping such as a dict, got {type(mapping).__name__}")
    document = {}
    for key, value in mapping.items():
        name = _convert_key(key)
        try:
            document[name] = value if type(value) in SCALAR_TYPES else convert_to_json_value(value)
        except RecordError as error:
            raise RecordError(f"field {key!r}: {error}") from None
    return document


def format_value(value: Any) -> str:
    """Return a bounded representation of a `value` that has no JSON form."""
    try:
        return reprlib.Repr(maxdict=50, maxstring=1000, maxlevel=3).repr(value)
    except ValueError:
        return type(value).__name__


def convert_to_id(value: Any) -> str:
    """Return the id under which `add` would store a document whose id field holds `value`.

    Raises `RecordError`, an `InputError`, unless the JSON form of `value` is a string or an integer.
    """
    converted = convert_to_json_value(value)
    if type(converted) not in (str, int):
        raise RecordError(f"an id must be a string or an integer, got {value!r:.60}")
    return str(converted)


def _convert_key(key: Any) -> str:
    if not isinstance(key, str):
        raise RecordError(f"a field name must be a string, got {key!r:.60}")
    return str.__str__(key)  # Converts a subclass to an exact `str`.


def _unpack_array(values: NDArray[Any]) -> Any:
    if values.dtype.kind in "mM":  # `tolist` returns integers for units finer than microseconds.
        return list(values) if values.ndim else values[()]
    if values.dtype.type in (np.float16, np.float32):  # Use the shortest decimal form: 4.7, not 4.699999809265137.
        with np.printoptions(legacy=False):  # The legacy modes round to six digits.
            values = values.astype(np.dtypes.StringDType()).astype(np.float64)
    return values.tolist()


def _convert_scalar(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, np.datetime64):
        # `item` returns an integer for units finer than microseconds.
        return convert_to_json_value((value.astype("M8[us]") if type(value.item()) is int else value).item())
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, np.timedelta64):
        return convert_to_json_value(value.astype("m8[us]").item())
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else str(value) if value.is_finite() else None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID | PurePath):
        return str(value)
    raise RecordError(f"a value of type {type(value).__name__} cannot be stored as JSON")

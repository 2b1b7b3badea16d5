"""The entries of a column before they are sorted, and the encoding of one value as a kind, a key, a style and text.

The key of a date is its first microsecond since 1970. The key of a number or a Boolean is the bit pattern of its
nearest float's magnitude, negated for a negative number. A number is *inexact* if it differs from that float's shortest
decimal form, and its text then determines its order. Text is UTF-8, with 00 escaped as 01 01 and 01 as 01 02.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntFlag, auto
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import I32, I64, U8
from verosim.codec.doc_values import string_kernels
from verosim.codec.doc_values.string_kernels import IS_INEXACT, IS_TIMESTAMP, UNCLASSIFIED, format_timestamp
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import PADDING_BYTES, PADDING_TEXT, find_string_offsets, sort_strings, unpack_strings
from verosim.schema.fields import DateField, Field, FieldValueError, KeywordField
from verosim.schema.values import MAX_EXACT_FLOAT, Number, ValueKind, classify_value, convert_to_float, parse_number

OBJECT_KIND, EMPTY_LIST_KIND = len(ValueKind) + 1, len(ValueKind) + 2
"""The kinds of entries without a scalar. An object exists, but equals nothing."""
LAST_KEYED_KIND = ValueKind.DATE
JSON_TYPES = (str, float, bool, dict, list, type(None))
TYPE_INDEXES = frozendict({json_type: index for index, json_type in enumerate(JSON_TYPES)} | {int: 1})
_FLOAT64, _INT64 = struct.Struct("d"), struct.Struct("q")

type SortKey = tuple[Any, ...]
"""Orders numbers, then dates, then text, in all segments and shards."""


class Shape(IntFlag):
    """What the documents have at a path, which flattening would otherwise lose."""

    NONE = 0
    SCALAR = auto()
    OBJECT = auto()
    LIST = auto()
    IRREGULAR = auto()
    """A path through a list or a key with a dot, a list that contains a list or a null, or a float above 2^53."""


class ColumnEntries(NamedTuple):
    """Entry i gives document `doc_ids[i]` the value with index `codes[i]`. Values and entries can repeat."""

    doc_ids: I32
    codes: I32
    kinds: U8
    keys: I64
    styles: I32
    text: bytes
    """NUL-terminated for each value, and empty for a value that its key and style determine."""
    shape: Shape = Shape.NONE

    @property
    def memory_bytes(self) -> int:
        return 8 * len(self.codes) + 13 * len(self.kinds) + len(self.text)


def escape_text(text: str) -> str:
    """Remove NUL, and keep the order of strings."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def unpack_text(packed: bytes) -> list[str]:
    strings = unpack_strings(packed)
    if b"\1" in packed:
        return [text.replace("\1\1", "\0").replace("\1\2", "\1") for text in strings]
    return strings


def select_text(packed: bytes, offsets: I64, indexes: I64) -> U8:
    """Return the strings of padded text that have the given `indexes`."""
    out = np.empty(int((offsets[indexes + 1] - offsets[indexes]).sum()) + PADDING, np.uint8)
    string_kernels.copy_strings(packed, offsets, indexes, out)
    return out[:-PADDING]


def classify_field_value(value: str | float | bool, field: Field | None) -> tuple[ValueKind, Number | None]:
    """`classify_value` under a declared type."""
    if isinstance(field, DateField):
        with suppress(FieldValueError):
            return ValueKind.DATE, field.convert_value(value)[0]
    return (ValueKind.TEXT, None) if isinstance(field, KeywordField | DateField) else classify_value(value)


def create_number_sort_key(number: Number) -> SortKey:
    """Return 0, the key, the sign of the number minus the key's decimal form, and an inexact number itself."""
    nearest = convert_to_float(ValueKind.UNQUOTED_NUMBER, number)
    (magnitude,), decimal = _INT64.unpack(_FLOAT64.pack(abs(nearest))), parse_number(nearest) or 0
    key = -magnitude if nearest < 0 else magnitude
    return (0, key, 0) if number == decimal else (0, key, 1 if number > decimal else -1, number)


def create_sort_key(value: str | float | bool, field: Field | None) -> SortKey:
    kind, key = classify_field_value(value, field)
    return (2, value) if key is None else (1, key) if kind is ValueKind.DATE else create_number_sort_key(key)


def convert_keys_to_floats(keys: I64) -> Any:
    return np.copysign(np.abs(keys).view(np.float64), keys)


def decode_values(kind: int, keys: I64, styles: I64, texts: list[str]) -> list[Any]:
    """Return values of one keyed `kind`. An integral number is an int, since 1.0 and 1 are one value."""
    if kind == ValueKind.UNQUOTED_BOOLEAN:
        return list(map(bool, keys.tolist()))
    if kind == ValueKind.UNQUOTED_NUMBER:
        pairs = zip(convert_keys_to_floats(keys).tolist(), texts, strict=True)
        return [int(text or parse_number(f) or 0) if text or f.is_integer() else f for f, text in pairs]
    triples = zip(keys.tolist(), styles.tolist(), texts, strict=True)
    return [format_timestamp(key, style) if style & IS_TIMESTAMP else text for key, style, text in triples]


def split_by_type(doc_ids: I32, values: Sequence[Any]) -> Iterator[tuple[type, I32, Sequence[Any]]]:
    """Group parallel `doc_ids` and JSON `values` by type. Integers count as floats."""
    type_indexes = sorted({TYPE_INDEXES[value_type] for value_type in set(map(type, values))})
    if len(type_indexes) == 1:
        yield JSON_TYPES[type_indexes[0]], doc_ids, values
        return
    value_types = np.fromiter(map(TYPE_INDEXES.__getitem__, map(type, values)), np.uint8, len(values))
    for index in type_indexes:
        mask = value_types == index
        yield JSON_TYPES[index], doc_ids[mask], list(compress(values, mask.tobytes()))


def create_entries(value_type: type, doc_ids: I32, values: Sequence[Any], field: Field | None) -> ColumnEntries:
    """Encode a group of `split_by_type`. A list counts as empty, and a null has no entry."""
    if value_type is str:
        return _create_string_entries(doc_ids, values, field)
    if value_type is float or value_type is bool:
        kind = ValueKind.UNQUOTED_NUMBER if value_type is float else ValueKind.UNQUOTED_BOOLEAN
        return _create_number_entries(doc_ids, values, kind)
    doc_ids = doc_ids if value_type is dict or value_type is list else doc_ids[:0]
    kinds = np.full(min(len(doc_ids), 1), OBJECT_KIND if value_type is dict else EMPTY_LIST_KIND, np.uint8)
    keys, styles = np.zeros(len(kinds), np.int64), np.zeros(len(kinds), np.int32)
    return ColumnEntries(doc_ids, np.zeros(len(doc_ids), np.int32), kinds, keys, styles, bytes(len(kinds)))


def _create_number_entries(doc_ids: I32, values: Sequence[Any], kind: ValueKind) -> ColumnEntries:
    try:
        floats = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        floats = np.array([value if abs(value) < MAX_EXACT_FLOAT else math.inf for value in values], np.float64)
    magnitudes = np.abs(floats)
    keys = np.where(floats < 0, -magnitudes.view(np.int64), magnitudes.view(np.int64))
    styles, text, shape = np.zeros(len(keys), np.int32), bytes(len(keys)), Shape.NONE
    if large_indexes := np.flatnonzero(magnitudes >= MAX_EXACT_FLOAT).tolist():
        texts = [""] * (len(keys) + 1)
        for index in large_indexes:
            number = int(parse_number(values[index]) or 0)
            _, keys[index], error_sign, *_ = create_number_sort_key(number)
            if error_sign:
                styles[index], texts[index] = IS_INEXACT, str(number)
            if number != values[index]:
                shape = Shape.IRREGULAR
        text = "\0".join(texts).encode()
    codes, kinds = np.arange(len(keys), dtype=np.int32), np.full(len(keys), kind, np.uint8)
    return ColumnEntries(doc_ids, codes, kinds, keys, styles, text, shape)


def _deduplicate_strings(packed: bytes, count: int, should_classify: bool) -> tuple[I32, I64, bytes]:
    """Return the codes, the five rows of attributes and the text that `encode_strings` writes."""
    table, codes = np.zeros(2 << count.bit_length(), np.int32), np.empty(count, np.int32)
    attributes, text = np.empty(5 * count, np.int64), np.empty(len(packed), np.uint8)
    value_count, text_size = string_kernels.encode_strings(packed, should_classify, table, codes, attributes, text)
    return codes, attributes[: 5 * value_count].reshape(-1, 5).T, text[:text_size].tobytes()


def rank_text(packed: bytes, count: int) -> I32:
    """Return the dense rank of each of `count` packed strings. Batches repeat values, so each is sorted only once."""
    codes, text = _deduplicate_strings(packed, count, False)[::2]
    text += PADDING_BYTES
    order, _ = sort_strings(text, find_string_offsets(text))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks[codes]


def _create_string_entries(doc_ids: I32, strings: Sequence[str], field: Field | None) -> ColumnEntries:
    joined = "\0".join(strings)
    if "\1" in joined or joined.count("\0") >= len(strings):
        joined = "\0".join(map(escape_text, strings))
    packed = f"{joined}\0{PADDING_TEXT}".encode()
    is_keyword, is_date = isinstance(field, KeywordField), isinstance(field, DateField)
    codes, (first_indexes, _, kinds, keys, styles), text = _deduplicate_strings(packed, len(strings), not is_keyword)
    if is_keyword:
        kinds[:] = ValueKind.TEXT
    elif is_date:
        keys[kinds != ValueKind.DATE] = 0
    for code in np.flatnonzero(kinds != ValueKind.DATE if is_date else kinds == UNCLASSIFIED).tolist():
        kind, key = classify_field_value(strings[first_indexes[code]], field)
        kinds[code] = kind
        if key is not None and kind is ValueKind.DATE:
            keys[code] = int(key)
        elif key is not None:
            _, keys[code], error_sign, *_ = create_number_sort_key(key)
            styles[code] = IS_INEXACT * abs(error_sign)
    arrays = kinds.astype(np.uint8), keys.copy(), styles.astype(np.int32)
    return ColumnEntries(doc_ids, codes, *arrays, text)


def map_doc_ids(entries: ColumnEntries, doc_map: I32) -> ColumnEntries:
    """Renumber the documents, and drop those that map to -1 together with the values that only they have."""
    doc_ids = doc_map[entries.doc_ids]
    if (is_kept := doc_ids >= 0).all():
        return entries._replace(doc_ids=doc_ids)
    codes, is_used = entries.codes[is_kept], np.zeros(len(entries.kinds), np.bool_)
    is_used[codes] = True
    used, packed = np.flatnonzero(is_used), entries.text + PADDING_BYTES
    text = select_text(packed, find_string_offsets(packed), used).tobytes()
    arrays = entries.kinds[used], entries.keys[used], entries.styles[used]
    return ColumnEntries(doc_ids[is_kept], (is_used.cumsum(dtype=np.int32) - 1)[codes], *arrays, text, entries.shape)

"""Parses documents into a `DocumentBatch`: extracts and validates their ids, searched fields and columns.

The parser processes one field of all documents at a time, and checks single values only if that fails.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_128_hexdigest

from verosim.errors import InputError, ParameterError
from verosim.schema import limits
from verosim.schema.declared_values import find_type_errors, restore_decimals
from verosim.schema.document_batch import (
    ITEM_SEPARATOR,
    DocumentBatch,
    FieldColumns,
    RejectedRecord,
    compute_end_offsets,
    select_rows,
    slice_documents,
)
from verosim.schema.exported_ids import EXPORTED_ID_FIELD, detach_exported_ids
from verosim.schema.field_paths import find_entries, is_nested, list_values
from verosim.schema.fields import Schema, TextField, get_declared_analyzer
from verosim.schema.json_scanning import find_bracket_rows
from verosim.schema.json_values import SCALAR_TYPES, convert_to_document, convert_to_id, format_value
from verosim.schema.records import Document, InvalidRecord, RawBatch, RecordError, decode_document, encode_json

ID_FIELDS = ("id", "_id", "docno", "doc_id", "docid", "pid")
TEXT_FIELDS = ("title", "text", "contents", "content", "body", "abstract")

MAX_RECORDS_WITHOUT_TEXT = 10_000
"""Input that has no searched field in this many records is rejected without reading further."""
_MAX_LISTED_FIELDS = 30
_CONTAINER_TYPES = frozenset((dict, list))
_KEY_TYPES = frozenset((str,))


@dataclass(frozen=True)
class ParserOptions:
    id_field: str | None = None
    text_fields: tuple[str, ...] | None = None
    generate_ids: bool = False
    on_error: Literal["stop", "skip"] = "stop"
    pretokenized: bool = False
    store: bool = True
    batch_bytes: int = 4 << 20
    partial: bool = False
    """The input is a subset of a collection, so it need not contain all of `text_fields`."""
    schema: Schema = frozendict()

    def __post_init__(self) -> None:
        self._validate_field_names("text_fields")
        if self.id_field is not None and not (isinstance(self.id_field, str) and self.id_field):
            raise ParameterError(f"id_field must be a field name, got {self.id_field!r}")
        if self.on_error not in ("stop", "skip"):
            raise ParameterError(f"on_error must be 'stop' or 'skip', got {self.on_error!r}")
        if type(self.batch_bytes) is not int or self.batch_bytes < 1:
            raise ParameterError(f"batch_bytes must be a positive integer, got {self.batch_bytes!r}")

    def is_pretokenized(self, name: str) -> bool:
        analyzer = get_declared_analyzer(self.schema[name]) if name in self.schema else None
        return self.pretokenized if analyzer is None else analyzer.pretokenized

    def _validate_field_names(self, option: str) -> None:
        if (names := getattr(self, option)) is None:
            return
        if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) and name for name in names)):
            raise ParameterError(f"{option} must be a list of one or more field names, got {names!r}")
        if len(set(names)) < len(names):
            raise ParameterError(f"{option} must be distinct field names, got {', '.join(names)}")
        object.__setattr__(self, option, tuple(names))


@dataclass
class DocumentParser:
    """Parses the records of one source, and collects their field names."""

    options: ParserOptions
    source: str | None = None
    """None for Python objects."""
    id_prefix: str | None = None
    """The prefix of generated ids. By default it is a digest of the document."""
    get_line_offset: Callable[[], int] = int
    """Returns the number of lines before the first record. Called only when needed, since it can scan a file."""
    requires_text: bool = True
    field_names: set[str] = field(default_factory=set)
    doc_count: int = 0

    def parse_batch(self, raw: RawBatch) -> DocumentBatch:
        """Consume the documents of `raw`: they are freed while they are in the CPU cache."""
        batch, raw.documents = self._create_batch(raw), []
        for line, reason, record in sorted(raw.invalid_records):
            if self.options.on_error == "skip":
                line += self.get_line_offset()
                batch.rejected.append(RejectedRecord(self.source or "<documents>", line, reason, record))
            elif self.source is None:
                raise InputError(f"document {line} ({_format_excerpt(record, self.options.id_field)}): {reason}")
            else:
                raise RecordError(reason, line)
        self.field_names.update(list_field_names(batch))
        self.doc_count += len(batch.ids)
        if self.doc_count >= MAX_RECORDS_WITHOUT_TEXT:
            self.check_fields()
        return batch

    def check_fields(self, *, require_all: bool = False) -> None:
        """A Python object may lack every declared text field. A file that does is probably the wrong file."""
        has_declared_text = self.source is None and TextField in map(type, self.options.schema.values())
        if self.doc_count and self.requires_text and not has_declared_text:
            check_text_fields(self.field_names, self.options, require_all=require_all)

    def _create_batch(self, raw: RawBatch) -> DocumentBatch:
        """Return the valid documents of `raw`, and append the others to `raw.invalid_records`."""
        options, documents = self.options, raw.documents
        keys: set[str] = set().union(*documents)
        exported_ids = None
        if EXPORTED_ID_FIELD in keys:
            exported_ids = detach_exported_ids(raw)
            keys = set().union(*documents)
        id_field = raw.id_field or options.id_field
        id_keys = find_id_keys(keys, id_field)
        text_keys = _match_keys(options.text_fields or TEXT_FIELDS, keys)
        errors = find_type_errors(documents, options.schema) if options.schema else {}

        ids = get_first_values(documents, id_keys)
        if exported_ids:
            candidates = zip(ids, exported_ids, strict=True) if id_field else zip(exported_ids, ids, strict=True)
            ids = [second if first is None else first for first, second in candidates]
            id_keys = []  # No single field has the ids, so each needs the checks and the column of an ordinary field.
        if options.generate_ids and self._generate_missing_ids(raw, ids):
            keys.add("id")
        ids = _validate_ids(ids, documents, id_field, errors)
        texts = _extract_searched_fields(documents, keys, text_keys, options, errors)
        # A valid id or text is flat, so only another field can exceed the nesting limit.
        if keys.difference(id_keys[:1], [matches[0] for matches in text_keys.values()]):
            rows: Iterable[int] = range(len(documents))
            if len(documents) > 1:  # One document costs less to traverse than a kernel call.
                rows = find_bracket_rows(raw.stored, raw.stored_ends, limits.MAX_NESTING_DEPTH)
            errors |= {row: limits.TOO_DEEP for row in rows if _is_too_deep(documents[row])}
        if len(raw.stored) > limits.MAX_DOCUMENT_BYTES:
            oversized_rows = np.flatnonzero(np.diff(raw.stored_ends, prepend=0) > limits.MAX_DOCUMENT_BYTES)
            errors |= dict.fromkeys(oversized_rows.tolist(), limits.TOO_LARGE)

        batch = DocumentBatch(ids, texts, {}, raw.stored, raw.stored_ends)
        if errors:
            for row, json_text in zip(errors, slice_documents(raw.stored, raw.stored_ends, errors), strict=True):
                raw.invalid_records.append(InvalidRecord.from_text(raw.lines[row], errors[row], json_text))
            valid_rows = [row for row in range(len(ids)) if row not in errors]
            batch, documents = select_rows(batch, valid_rows), [documents[row] for row in valid_rows]
            keys = set().union(*documents)
        batch.fields = dict.fromkeys(sorted(keys))
        if options.store:
            sole_id_key = id_keys if len(id_keys) == 1 else []
            batch.fields |= _extract_columns(documents, batch.ids, keys.difference(sole_id_key, *text_keys.values()))
        return batch

    def _generate_missing_ids(self, raw: RawBatch, ids: list[Any]) -> bool:
        """Generate the missing `ids`, add them to their documents, and return whether there were any."""
        missing_rows = [row for row, value in enumerate(ids) if value is None or value == ""]
        if missing_rows:
            json_texts = slice_documents(raw.stored, raw.stored_ends)
            ordinals, line_offset = raw.ordinals or raw.lines, self.get_line_offset()
            for row in missing_rows:
                document = raw.documents[row]
                prefix = self.id_prefix or xxh3_128_hexdigest(encode_json(document))
                ids[row] = f"{prefix}:{ordinals[row] + line_offset}"
                if document.get("id") in (None, ""):
                    document["id"] = ids[row]
                    json_texts[row] = encode_json(document)
            raw.set_json_texts(json_texts)
        return bool(missing_rows)


def parse_document(document: Any, options: ParserOptions) -> DocumentBatch:
    parser = DocumentParser(options)
    (batch,) = map(parser.parse_batch, batch_mappings([document], options.batch_bytes, options.schema))
    parser.check_fields(require_all=not options.partial)
    return finish_batch(batch, options)


def parse_stored_documents(ids: list[str], stored: list[bytes], options: ParserOptions) -> DocumentBatch:
    """Rebuild the batch of `stored` documents, which were validated when they were added."""
    documents = list(map(decode_document, stored))
    keys: set[str] = set().union(*documents)
    text_keys = _match_keys(options.text_fields or TEXT_FIELDS, keys)
    texts = _extract_searched_fields(documents, keys, text_keys, options, {})
    batch = DocumentBatch(ids, texts, dict.fromkeys(sorted(keys)), b"".join(stored), compute_end_offsets(stored))
    batch.fields |= _extract_columns(documents, ids, keys.difference(*text_keys.values()))
    return drop_large_columns(batch)


def list_field_names(batch: DocumentBatch) -> list[str]:
    """Return the top-level fields of `batch`, and its nested searched fields."""
    return [*batch.fields, *(name for name in batch.texts if "." in name)]


def finish_batch(batch: DocumentBatch, options: ParserOptions) -> DocumentBatch:
    """Drop what the index does not keep. Called after `rebatch`, since the column limit is a mean over the batch."""
    return drop_large_columns(batch) if options.store else drop_stored_documents(batch)


def drop_large_columns(batch: DocumentBatch) -> DocumentBatch:
    max_size = limits.MAX_COLUMN_BYTES * max(len(batch.ids), limits.MIN_COLUMN_DOCUMENTS)
    if len(batch.stored) <= max_size or not any(batch.fields.values()):
        return batch
    text_size = sum(sum(map(len, texts)) for name, texts in batch.texts.items() if "." not in name)
    if len(batch.stored) - text_size > max_size:  # Otherwise all columns together are within the limit for one.
        for key, values in batch.fields.items():
            # The limit applies to each path within an object, when the object is flattened.
            if values and len(encode_json(values)) > max_size and dict not in map(type, values):
                batch.fields[key] = None
    return batch


def drop_stored_documents(batch: DocumentBatch) -> DocumentBatch:
    batch.stored, batch.stored_ends = b"", np.empty(0, np.int64)
    return batch


def batch_mappings(mappings: Iterable[Any], batch_bytes: int, schema: Schema = frozendict()) -> Iterator[RawBatch]:
    """Yield `mappings` numbered from 1. Each is copied before the next is requested, so a generator can reuse it."""
    numbered = enumerate(mappings, 1)
    are_scalars, are_keys = SCALAR_TYPES.issuperset, _KEY_TYPES.issuperset
    while True:
        documents, ordinals, json_texts, stored_ends, invalid = [], [], [], [], []
        size = 0
        for ordinal, mapping in numbered:
            try:
                if type(mapping) is dict and are_scalars(map(type, mapping.values())) and are_keys(map(type, mapping)):
                    document = mapping.copy()
                else:
                    document = convert_to_document(mapping)
                    if schema:
                        restore_decimals(mapping, document, schema)
                json_text = encode_json(document)
            except ValueError as error:
                reason = limits.LONE_SURROGATE if isinstance(error, UnicodeEncodeError) else str(error)
                invalid.append(InvalidRecord.from_text(ordinal, reason, format_value(mapping)))
                break
            documents.append(document)
            ordinals.append(ordinal)
            json_texts.append(json_text)
            stored_ends.append(size := size + len(json_text))
            if size >= batch_bytes or not ordinal % limits.MAX_BATCH_DOCUMENTS:
                break
        if not (documents or invalid):
            return
        yield RawBatch(documents, ordinals, b"".join(json_texts), np.array(stored_ends, np.int64), invalid)


def _match_keys(names: Iterable[str], keys: Collection[str]) -> dict[str, list[str]]:
    """Map each of `names` that occurs in `keys` to its case-insensitive matches, with the exact match first."""
    keys_by_lowercase: dict[str, list[str]] = {}
    for key in keys:
        keys_by_lowercase.setdefault(key.lower(), []).append(key)
    return {
        name: matches if len(matches) == 1 else sorted(sorted(matches), key=name.__ne__)
        for name in names
        if (matches := keys_by_lowercase.get(name.lower()))
    }


_match_keys_cached = lru_cache(64)(_match_keys)


def find_id_keys(keys: Collection[str], id_field: str | None) -> list[str]:
    """Return those of `keys` that can hold a document's id, in order of precedence."""
    return list(chain.from_iterable(_match_keys([id_field] if id_field else ID_FIELDS, keys).values()))


def get_first_values(documents: Sequence[Document], keys: Sequence[str]) -> list[Any]:
    """Return each document's first non-null value under `keys`."""
    if not keys:
        return [None] * len(documents)
    values: list[Any] = list(map(dict.get, documents, repeat(keys[0])))
    for key in keys[1:]:
        values = [doc.get(key) if value is None else value for doc, value in zip(documents, values, strict=True)]
    return values


def _validate_ids(
    values: list[Any], documents: list[Document], id_field: str | None, errors: dict[int, str]
) -> list[str]:
    types = set(map(type, values))
    if types and types <= {str, int}:
        ids = list(map(str, values)) if int in types else values
        # A character takes at most four bytes.
        if all(ids) and max(map(len, ids)) <= limits.MAX_ID_BYTES // 4 and "\0" not in "".join(ids):
            return ids
    ids = [""] * len(values)
    for row, value in enumerate(values):
        try:
            ids[row] = _validate_id(value, documents[row], id_field)
        except RecordError as error:
            errors[row] = str(error)
    return ids


def _validate_id(value: Any, document: Document, id_field: str | None) -> str:
    if value is None:
        raise RecordError(
            f"the record has no id: no value under {id_field or ', '.join(ID_FIELDS)}. {format_field_names(document)}. "
            "Set id_field (--id-field) or generate_ids (--generate-ids)"
        )
    if not (external_id := convert_to_id(value)):
        raise RecordError("the record has no id: its id is empty. Provide one, or set generate_ids (--generate-ids)")
    if "\0" in external_id:
        raise RecordError("the id contains a NUL character")
    if len(external_id.encode()) > limits.MAX_ID_BYTES:
        raise RecordError(f"the id is longer than the limit of {limits.MAX_ID_BYTES:,} bytes")
    return external_id


def _extract_searched_fields(
    documents: list[Document],
    keys: Collection[str],
    text_keys: dict[str, list[str]],
    options: ParserOptions,
    errors: dict[int, str],
) -> dict[str, list[bytes]]:
    """Return the UTF-8 texts of each searched field that occurs in `documents`, whose top-level keys are `keys`."""
    texts = {}
    for name in options.text_fields or text_keys:
        values = get_first_values(documents, text_keys[name]) if name in text_keys else []
        if "." in name and is_nested(name, keys):
            values = list(map(_get_nested_value, documents, repeat(name), values or repeat(None)))
        if name in text_keys or values.count(None) < len(values):
            texts[name] = _extract_texts(values, name, options.is_pretokenized(name), errors)
    return texts


def _get_nested_value(document: Document, path: str, default: Any) -> Any:
    """Return the only value at `path`, or a list of all of them. A list stays one, since it can hold tokens."""
    entries = find_entries(document, path)
    if len(entries) == 1:
        return entries[0][0][entries[0][1]]
    return list_values(document, path) if entries else default


def _extract_texts(values: list[Any], name: str, pretokenized: bool, errors: dict[int, str]) -> list[bytes]:
    if not pretokenized:
        try:
            return list(map(str.encode, values))
        except TypeError:
            if set(map(type, values)) <= {str, type(None)}:
                return [value.encode() if value else b"" for value in values]
    texts = [b""] * len(values)
    for row, value in enumerate(values):
        try:
            if isinstance(value, list) and not pretokenized:
                texts[row] = ITEM_SEPARATOR.join([text.encode() for text in map(_format_scalar, value) if text])
            else:
                texts[row] = get_field_text(value, pretokenized).encode()
        except RecordError as error:
            errors.setdefault(row, f"field {name!r}: {error}")
    return texts


def get_searched_values(document: Document, text_fields: tuple[str, ...] | None) -> dict[str, Any]:
    """Return the searched fields of `document`, with the names and the order of `DocumentBatch.texts`."""
    values = {
        name: document[keys[0]] if len(keys) == 1 else get_first_values([document], keys)[0]
        for name, keys in _match_keys_cached(text_fields or TEXT_FIELDS, tuple(document)).items()
    }
    if not text_fields or not (paths := [name for name in text_fields if is_nested(name, document)]):
        return values
    values |= {path: _get_nested_value(document, path, values.get(path)) for path in paths}
    return {name: values[name] for name in text_fields if name in values}


def get_field_text(value: Any, pretokenized: bool) -> str:
    """Return the text to index for a field's `value`. If `pretokenized`, the tokens are joined by NUL."""
    if type(value) is str and not pretokenized:
        return value
    if not pretokenized:
        return "\n".join(map(_format_scalar, value)) if isinstance(value, list) else _format_scalar(value)
    tokens = [*filter(None, map(_format_scalar, value))] if isinstance(value, list) else _format_scalar(value).split()
    text = "\0".join(tokens)
    if tokens and text.count("\0") >= len(tokens):
        raise RecordError("a token contains a NUL character")
    return text


def _format_scalar(value: Any) -> str:
    if isinstance(value, dict | list):
        raise RecordError("a searched field must be a string, a number or a flat list of them, got a nested value")
    return "" if value is None else str(value)


def _extract_columns(documents: list[Document], ids: list[str], unsearched_keys: Collection[str]) -> FieldColumns:
    """Return the values of each field except the id field, unless there are too many fields."""
    keys = [key for key in unsearched_keys if not _is_id_field(key, documents, ids)]
    return {key: get_first_values(documents, [key]) for key in keys} if len(keys) <= limits.MAX_COLUMNS else {}


def _is_id_field(key: str, documents: list[Document], ids: list[str]) -> bool:
    """Identify the id field by its values, since its name is unknown during a merge."""
    first_value = documents[0].get(key)
    if type(first_value) not in (str, int) or str(first_value) != ids[0]:
        return False
    values = get_first_values(documents, [key])
    return values == ids or list(map(str, values)) == ids


def _is_too_deep(document: Document) -> bool:
    values = list(document.values())
    for _ in range(limits.MAX_NESTING_DEPTH):
        if _CONTAINER_TYPES.isdisjoint(map(type, values)):
            return False
        nested = (item.values() if type(item) is dict else item for item in values if type(item) in _CONTAINER_TYPES)
        values = list(chain.from_iterable(nested))
    return True


def check_text_fields(keys: Collection[str], options: ParserOptions, *, require_all: bool = True) -> None:
    """Raise if `keys` contain no searched field or, with `require_all`, lack an undeclared one of `text_fields`."""
    text_fields = options.text_fields
    matches = _match_keys(text_fields or TEXT_FIELDS, keys)
    if text_fields is None:
        if not matches:
            raise RecordError(
                f"no field to search: none is named {', '.join(TEXT_FIELDS)}. {format_field_names(keys)}. "
                "Set text_fields (--text-fields)"
            )
        return
    missing = [name for name in text_fields if name not in matches]
    undeclared = [name for name in missing if not isinstance(options.schema.get(name), TextField)]
    if not matches or (require_all and undeclared):
        option = "text_fields (--text-fields)" if undeclared else "the schema"
        names = ", ".join(map(repr, undeclared or missing))
        raise RecordError(f"{option} names {names}, which no record has. {format_field_names(keys)}")


def format_field_names(keys: Collection[str]) -> str:
    names = [f"{key!r:.60}" for key in sorted(keys)[:_MAX_LISTED_FIELDS]]
    return f"Fields found: {', '.join(names) or 'none'}{', …' if len(keys) > _MAX_LISTED_FIELDS else ''}"


def _format_excerpt(record: str, id_field: str | None) -> str:
    """Return up to 80 characters of `record`, starting at its id field if it has one."""
    names = [id_field] if id_field else ID_FIELDS
    starts = (record.find(f"{quote}{name}{quote}:") for name in names for quote in "'\"")
    start = next((start for start in starts if start >= 0), 0)
    text = record if start < 2 or len(record) <= 80 else f"…{record[start:]}"
    return text if len(text) <= 80 else f"{text[:80]}…"

"""The reserved field that carries an id through an export when the document's other fields do not determine it.

Its value is the id, or `[id, value]` if the document already has a field of that name. Loading removes it.
"""

from typing import Any

import msgspec

from verosim.schema.document_batch import slice_documents
from verosim.schema.records import RawBatch, encode_json

EXPORTED_ID_FIELD = "_verosim_id"

# `Raw` values keep their JSON text, so numbers keep every digit.
_decode_raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_raw_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def attach_exported_id(external_id: str, json_text: bytes) -> bytes:
    fields = _decode_raw_fields(json_text)
    value = [external_id, fields.pop(EXPORTED_ID_FIELD)] if EXPORTED_ID_FIELD in fields else external_id
    return encode_json({EXPORTED_ID_FIELD: value, **fields})


def detach_exported_ids(raw: RawBatch) -> list[Any]:
    """Remove the reserved field from `raw`, and return the id that it holds for each document, or None."""
    json_texts = slice_documents(raw.stored, raw.stored_ends)
    ids: list[Any] = [None] * len(json_texts)
    for row, document in enumerate(raw.documents):
        if EXPORTED_ID_FIELD not in document:
            continue
        fields = _decode_raw_fields(json_texts[row])
        value, raw_value = document.pop(EXPORTED_ID_FIELD), fields.pop(EXPORTED_ID_FIELD)
        if type(value) is list and len(value) == 2:
            value, document[EXPORTED_ID_FIELD] = value
            fields[EXPORTED_ID_FIELD] = _decode_raw_items(raw_value)[1]
        ids[row], json_texts[row] = None if value == "" else value, encode_json(fields)
    raw.set_json_texts(json_texts)
    return ids

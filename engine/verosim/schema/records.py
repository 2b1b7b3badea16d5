"""The input of the document parser: JSON objects whose ids and searched fields are not yet validated."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verosim.errors import InputError
from verosim.schema.document_batch import compute_end_offsets
from verosim.schema.limits import MAX_DOCUMENT_BYTES
lazy from verosim.schema.json_scanning import find_line_ends

type Document = dict[str, Any]

_EXCERPT_LENGTH = 1000

encode_json = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines
decode_document = msgspec.json.Decoder(dict).decode


class RecordError(InputError):
    """An input error to which the caller has yet to add the file name. `line` is relative to the split."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class InvalidRecord(NamedTuple):
    line: int
    """Relative to the split."""
    reason: str
    record: str

    @classmethod
    def from_text(cls, line: int, reason: str, record: str | bytes) -> Self:
        """Escape `record` so that it is valid UTF-8, and truncate it if it exceeds the size limit."""
        if len(record) > MAX_DOCUMENT_BYTES:
            record = record[:_EXCERPT_LENGTH]
        if isinstance(record, str):
            record = record.encode(errors="backslashreplace")
        return cls(line, reason, record.decode(errors="backslashreplace").rstrip("\r\n"))


@dataclass
class RawBatch:
    """Decoded documents with their JSON text and the line or row number at which each starts."""

    documents: list[Document] = field(default_factory=list)
    lines: Sequence[int] = ()
    stored: bytes = b""
    stored_ends: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    invalid_records: list[InvalidRecord] = field(default_factory=list)
    ordinals: Sequence[int] | None = None
    """Replaces `lines` in generated ids if a line can contain several documents."""
    id_field: str | None = None
    """Set if the format defines the id."""

    @classmethod
    def from_documents(
        cls, documents: list[Document], lines: Sequence[int], invalid: list[InvalidRecord], surrogate_reason: str
    ) -> Self:
        """Encode `documents`. One that contains a lone surrogate is appended to `invalid` with `surrogate_reason`."""
        try:
            stored = _encode_lines(documents)
        except UnicodeEncodeError:
            valid_rows = []
            for row, document in enumerate(documents):
                try:
                    encode_json(document)
                    valid_rows.append(row)
                except UnicodeEncodeError:
                    invalid.append(InvalidRecord.from_text(lines[row], surrogate_reason, json.dumps(document)))
            documents, lines = [documents[row] for row in valid_rows], [lines[row] for row in valid_rows]
            stored = _encode_lines(documents)
        return cls(documents, lines, stored, find_line_ends(stored), invalid)

    def set_json_texts(self, json_texts: Sequence[bytes]) -> None:
        self.stored, self.stored_ends = b"".join(json_texts), compute_end_offsets(json_texts)

"""Streams the Common Index File Format (Lin et al., 2020). Importing this module loads numba.

A file is a sequence of length-prefixed protobuf messages: a header, postings lists and document records.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verosim.arrays import I64
from verosim.errors import InputError, ParameterError
from verosim.formats import ciff_kernels as wire
from verosim.formats.compression import READ_ERRORS, create_output, create_read_error, open_input
from verosim.formats.lines import PathArgument, format_excerpt

MAX_POSTINGS_LIST_BYTES = 1 << 29
MAX_RECORD_BYTES = 1 << 20

_READ_BYTES = 1 << 22
# The wire types of each message's fields, starting at field 1.
_HEADER_TYPES = bytes([wire.VARINT] * 6 + [wire.FIXED64, wire.DELIMITED])
_POSTINGS_LIST_TYPES = bytes([wire.DELIMITED, wire.VARINT, wire.VARINT])
_DOC_RECORD_TYPES = bytes([wire.VARINT, wire.DELIMITED, wire.VARINT])
_ERROR_REASONS = {
    wire.MALFORMED: "is not a protobuf message of the expected type",
    wire.UNSORTED: "has doc ids that are negative or not strictly increasing",
    wire.OUT_OF_RANGE: "has a doc id that is not below the header's total_docs",
    wire.INVALID_FREQUENCY: "has a term frequency that is not a positive int32",
    wire.COUNT_MISMATCH: "has a posting count that differs from its df",
}


class CiffHeader(NamedTuple):
    """The `num_` counts describe the file; the `total_` counts describe the whole collection."""

    num_postings_lists: int
    num_docs: int
    total_postings_lists: int
    total_docs: int
    total_terms_in_collection: int
    average_doclength: float
    description: str = ""


class PostingsList(NamedTuple):
    term: str
    docs: I64
    """Doc ids in ascending order."""
    tfs: I64


class DocRecord(NamedTuple):
    docid: int
    collection_docid: str
    length: int


@contextmanager
def read_ciff(path: PathArgument) -> Iterator[CiffReader]:
    """Open a CIFF file, which may be compressed."""
    with open_input(path) as stream:
        yield CiffReader(stream, path)


class CiffReader:
    """One pass over a file: `header`, then `postings_lists()`, then `doc_records()`.

    The header's counts are unverified until the pass ends, so do not size allocations by them.
    """

    def __init__(self, stream: IO[bytes], path: PathArgument) -> None:
        self._stream, self._path = stream, path
        self._values, self._end_offsets = np.empty((2, len(_HEADER_TYPES)), np.int64)
        self._list_count = self._record_count = 0
        self._previous_doc_id = -1
        self._location = "the header"
        version, *header_fields = self._decode_fields(self._read_message(MAX_RECORD_BYTES), _HEADER_TYPES)
        if version != 1:
            raise self._create_error(f"must have version 1, got {version}")
        self.header = CiffHeader._make(header_fields)
        if reason := _find_header_error(self.header):
            raise self._create_error(reason)

    def postings_lists(self) -> Iterator[PostingsList]:
        while self._list_count < self.header.num_postings_lists:
            self._list_count += 1
            self._location = f"postings list {self._list_count} of {self.header.num_postings_lists}"
            message = self._read_message(MAX_POSTINGS_LIST_BYTES)
            term, doc_freq, _ = self._decode_fields(message, _POSTINGS_LIST_TYPES)
            if not 0 <= doc_freq <= len(message) // 4:  # A posting takes at least four bytes.
                raise self._create_error(_ERROR_REASONS[wire.COUNT_MISMATCH])
            doc_ids, frequencies = np.empty(doc_freq, np.int64), np.empty(doc_freq, np.int64)
            if error_code := wire.decode_postings(message, self.header.total_docs, doc_ids, frequencies):
                raise self._create_error(f"({format_excerpt(term)}) {_ERROR_REASONS[error_code]}")
            yield PostingsList(term, doc_ids, frequencies)

    def doc_records(self) -> Iterator[DocRecord]:
        """Yield the records in doc id order, skipping any unread postings lists."""
        for _ in self.postings_lists():
            pass
        while self._record_count < self.header.num_docs:
            self._record_count += 1
            self._location = f"document record {self._record_count} of {self.header.num_docs}"
            record = DocRecord(*self._decode_fields(self._read_message(MAX_RECORD_BYTES), _DOC_RECORD_TYPES))
            if reason := _find_record_error(record, self._previous_doc_id, self.header):
                raise self._create_error(reason)
            self._previous_doc_id = record.docid
            yield record
        if self._read_bytes(1, allow_eof=True):
            raise self._create_error("is followed by trailing bytes")

    def _read_message(self, max_size: int) -> bytes:
        size = 0
        for shift in range(0, 35, 7):
            byte = self._read_bytes(1)[0]
            size |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        if byte >= 0x80 or size > max_size:
            raise self._create_error(f"declares a size above the limit of {max_size:,} bytes")
        # Chunked reads bound the allocation by the actual data, even if the declared size is wrong.
        return b"".join([self._read_bytes(min(_READ_BYTES, size - start)) for start in range(0, size, _READ_BYTES)])

    def _read_bytes(self, size: int, *, allow_eof: bool = False) -> bytes:
        try:
            content = self._stream.read(size)
        except READ_ERRORS as error:
            raise create_read_error(self._path, error) from None
        if len(content) < size and not allow_eof:
            raise self._create_error("is truncated")
        return content

    def _decode_fields(self, message: bytes, wire_types: bytes) -> list[Any]:
        if not wire.scan_fields(message, wire_types, self._values, self._end_offsets):
            raise self._create_error(_ERROR_REASONS[wire.MALFORMED])
        fields: list[Any] = []
        for wire_type, value, end in zip(wire_types, self._values.tolist(), self._end_offsets.tolist(), strict=False):
            if wire_type == wire.VARINT:
                fields.append(value)
            elif wire_type == wire.FIXED64:
                fields.append(struct.unpack_from("<d", message, end - value)[0] if value else 0.0)
            else:
                try:
                    fields.append(message[end - value : end].decode())
                except UnicodeDecodeError:
                    raise self._create_error("has a string that is not valid UTF-8") from None
        return fields

    def _create_error(self, reason: str) -> InputError:
        return InputError(f"{self._path} is not a valid CIFF file: {self._location} {reason}")


def _find_header_error(header: CiffHeader) -> str | None:
    if min(header[:5]) < 0 or max(header[:4]) > wire.INT32_MAX:
        return "has a count that is negative or overflows int32"
    return "has num_docs above total_docs" if header.num_docs > header.total_docs else None


def _find_record_error(record: DocRecord, previous_doc_id: int, header: CiffHeader) -> str | None:
    if record.docid <= previous_doc_id:
        return _ERROR_REASONS[wire.UNSORTED]
    if record.docid >= header.total_docs:
        return _ERROR_REASONS[wire.OUT_OF_RANGE]
    return None if 0 <= record.length <= wire.INT32_MAX else "has a length that is negative or overflows int32"


def write_ciff(
    path: PathArgument,
    header: CiffHeader,
    postings_lists: Iterable[tuple[str, NDArray[np.integer[Any]], NDArray[np.integer[Any]]]],
    doc_records: Iterable[tuple[int, str, int]],
) -> None:
    """Write a new file atomically, compressed according to the suffix of `path`."""
    varint_buffer = np.empty(10, np.uint8)

    def encode_varint(value: int) -> bytes:
        return varint_buffer[: wire.encode_varint(value, varint_buffer)].tobytes()

    def encode_message(wire_types: bytes, values: Sequence[Any], encoded_postings: bytes = b"") -> bytes:
        message = bytearray()
        for field_number, (wire_type, value) in enumerate(zip(wire_types, values, strict=True), 1):
            if not value:
                continue
            message.append((field_number << 3) | wire_type)
            if wire_type == wire.VARINT:
                message += encode_varint(int(value))
            elif wire_type == wire.FIXED64:
                message += struct.pack("<d", value)
            else:
                text = value.encode()
                message += encode_varint(len(text)) + text
        return encode_varint(len(message) + len(encoded_postings)) + message + encoded_postings

    with create_output(Path(path)) as stream:
        _raise_if_invalid("the header", _find_header_error(header))
        stream.write(encode_message(_HEADER_TYPES, (1, *header)))
        list_count, record_count, previous_doc_id = 0, 0, -1
        for term, docs, tfs in postings_lists:
            doc_ids, frequencies = np.ascontiguousarray(docs, np.int64), np.ascontiguousarray(tfs, np.int64)
            postings = _encode_postings(term, doc_ids, frequencies, header.total_docs)
            stream.write(encode_message(_POSTINGS_LIST_TYPES, (term, len(doc_ids), frequencies.sum()), postings))
            list_count += 1
        for record_count, record in enumerate(map(DocRecord._make, doc_records), 1):
            _raise_if_invalid(f"document record {record_count}", _find_record_error(record, previous_doc_id, header))
            stream.write(encode_message(_DOC_RECORD_TYPES, record))
            previous_doc_id = record.docid
        if (list_count, record_count) != (header.num_postings_lists, header.num_docs):
            _raise_if_invalid("the header", f"must declare {list_count} postings lists and {record_count} documents")


def _encode_postings(term: str, doc_ids: I64, frequencies: I64, doc_count: int) -> bytes:
    buffer = np.empty(len(doc_ids) * wire.MAX_POSTING_BYTES, np.uint8)
    lengths_match = len(doc_ids) == len(frequencies)
    size = wire.encode_postings(doc_ids, frequencies, doc_count, buffer) if lengths_match else wire.COUNT_MISMATCH
    _raise_if_invalid(f"the postings list of {format_excerpt(term)}", _ERROR_REASONS.get(size))
    return buffer[:size].tobytes()


def _raise_if_invalid(location: str, reason: str | None) -> None:
    if reason:
        raise ParameterError(f"cannot write CIFF: {location} {reason}")

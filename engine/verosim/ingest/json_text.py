"""Reads JSON Lines, JSON arrays and concatenated multi-line objects."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from verosim.ingest.options import ReadOptions
from verosim.ingest.split_stream import SplitStream
from verosim.schema.document_batch import compute_end_offsets
from verosim.schema.document_parser import MAX_RECORDS_WITHOUT_TEXT
from verosim.schema.json_scanning import find_line_ends
from verosim.schema.limits import LONE_SURROGATE, MAX_DOCUMENT_BYTES, TOO_DEEP, TOO_LARGE
from verosim.schema.records import Document, InvalidRecord, RawBatch, RecordError, encode_json

_decoder = msgspec.json.Decoder(dict)
# Python's json module writes NaN and Infinity, which JSON lacks.
_lenient_decoder = json.JSONDecoder(parse_constant=lambda _: None)
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_ARRAY = re.compile(rb"\s*\[")
_MULTILINE_OBJECT = re.compile(rb'\s*\{\s*?\n|\s*\{[^\n]*[,\[{]\s*?\n\s*"|\s*\{[^\n]*\[\s*?\n')
_MAX_TOKEN_LENGTH = 32
MAX_BLOCK_BYTES = 128 << 10
"""The objects decoded from a block of this size stay in the CPU cache until the parser has freed them."""


def is_line_oriented(head: bytes) -> bool:
    """Return whether a JSON file that starts with `head` has one record per line."""
    return not (_ARRAY.match(head) or _MULTILINE_OBJECT.match(head))


def read_json(stream: SplitStream, options: ReadOptions) -> Iterator[RawBatch]:
    if not is_line_oriented(stream.head):
        yield from _read_values(stream, options)
        return
    line = 1
    for block in stream.iter_blocks():
        raw = _decode_block(block, line)
        if raw is None:
            lines = block.split(b"\n")[:-1]
            yield _parse_records(enumerate(lines, line), options)
            line += len(lines)
        else:
            yield raw
            line += len(raw.lines)
        if line > MAX_RECORDS_WITHOUT_TEXT:  # The first blocks determine whether the file has a searched field.
            stream.block_bytes = min(stream.block_bytes, MAX_BLOCK_BYTES)


def _decode_block(block: bytes, line: int) -> RawBatch | None:
    """Decode `block` in one call, or return None unless each line is exactly one object."""
    ends = find_line_ends(block)
    data = np.frombuffer(block, np.uint8)
    last = data[ends - 2]
    if block.endswith(b"\r\n"):
        last = np.where(last == ord("\r"), data[ends - 3], last) if len(block) > 2 else last
    # No JSON value contains the sequence "}", newline, "{", so no object spans two such lines.
    if last.tobytes().strip(b"}") or data[ends[:-1]].tobytes().strip(b"{"):
        return None
    try:
        documents = _decoder.decode_lines(block)
    except msgspec.DecodeError, ValueError, RecursionError:
        return None
    return RawBatch(documents, range(line, line + len(ends)), block, ends) if len(documents) == len(ends) else None


def _parse_records(numbered_texts: Iterable[tuple[int, bytes]], options: ReadOptions) -> RawBatch:
    documents, lines, json_texts, invalid = [], [], [], []
    for line, text in numbered_texts:
        if stripped := text.removeprefix(codecs.BOM_UTF8).strip():
            try:
                document, json_text = _parse_record(stripped, options)
            except RecordError as error:
                invalid.append(InvalidRecord.from_text(line, str(error), text))
            else:
                documents.append(document)
                lines.append(line)
                json_texts.append(json_text)
    return RawBatch(documents, lines, b"".join(json_texts), compute_end_offsets(json_texts), invalid)


def _parse_record(text: bytes, options: ReadOptions) -> tuple[Document, bytes]:
    """Return the decoded object and the valid JSON text to store for it."""
    if len(text) > MAX_DOCUMENT_BYTES:
        raise RecordError(TOO_LARGE)
    try:
        try:
            return _decoder.decode(text), text
        except msgspec.DecodeError, ValueError:
            value = _lenient_decoder.decode(text.decode())
        if not isinstance(value, dict):
            raise RecordError(f"a record must be a JSON object, got {value!r:.60}")
        text = encode_json(value)
        return _decoder.decode(text), text
    except UnicodeDecodeError:
        raise RecordError(options.decode_error_message) from None
    except UnicodeEncodeError:
        raise RecordError(LONE_SURROGATE) from None
    except json.JSONDecodeError as error:
        raise RecordError(f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}") from None
    except RecursionError:
        raise RecordError(TOO_DEEP) from None
    except RecordError:
        raise
    except msgspec.DecodeError, ValueError:
        raise RecordError("a number has too many digits") from None


class _JsonScanner:
    """Finds where each JSON value ends, buffering little more than one value."""

    def __init__(self, stream: SplitStream) -> None:
        self._content = stream
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._text = ""
        self._offset = 0
        self.line = 1

    def _fill_buffer(self) -> bool:
        buffered_size = len(self._text) - self._offset
        if buffered_size > MAX_DOCUMENT_BYTES:
            raise RecordError(TOO_LARGE, self.line)
        data = self._content.read(max(self._content.block_bytes, buffered_size))
        self._text, self._offset = self._text[self._offset :] + self._decode(data, not data), 0
        return bool(data)

    def consume(self, length: int) -> str:
        consumed = self._text[self._offset : self._offset + length]
        self._offset += length
        self.line += consumed.count("\n")
        return consumed

    def peek(self) -> str:
        """Skip whitespace and return the next character, or an empty string at the end."""
        while True:
            if whitespace := _WHITESPACE.match(self._text, self._offset):
                self.consume(whitespace.end() - self._offset)
            if self._offset < len(self._text) or not self._fill_buffer():
                return self._text[self._offset : self._offset + 1]

    def read_value(self) -> bytes:
        while True:
            try:
                end = _lenient_decoder.raw_decode(self._text, self._offset)[1]
                return self.consume(end - self._offset).encode(errors="surrogateescape")
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._offset, error.pos)
                is_truncated = error.pos > len(self._text) - _MAX_TOKEN_LENGTH or error.msg.startswith("Unterminated")
                if not (is_truncated and self._fill_buffer()):
                    raise RecordError(f"invalid JSON: {error.msg.removesuffix(' at')}", line) from None
            except RecursionError:
                raise RecordError(TOO_DEEP, self.line) from None
            except ValueError:
                raise RecordError("a number has too many digits", self.line) from None


def _scan_values(scanner: _JsonScanner) -> Iterator[tuple[int, bytes]]:
    """Yield the line and text of each top-level value. An array is replaced by its items."""
    while first := scanner.peek():
        if first != "[":
            yield scanner.line, scanner.read_value()
            continue
        scanner.consume(1)
        while scanner.peek() != "]":
            yield scanner.line, scanner.read_value()
            if scanner.peek() == ",":
                scanner.consume(1)
            elif scanner.peek() != "]":
                cause = "expected ',' or ']'" if scanner.peek() else "the file ends inside the array"
                raise RecordError(f"invalid JSON: {cause}", scanner.line)
        scanner.consume(1)


def _read_values(stream: SplitStream, options: ReadOptions) -> Iterator[RawBatch]:
    values = _scan_values(_JsonScanner(stream))
    ordinal = 1
    while True:
        texts, size = [], 0
        for line, text in values:
            texts.append((line, text))
            size += len(text)
            if size >= options.batch_bytes:
                break
        if not texts:
            return
        raw = _parse_records(texts, options)
        raw.ordinals = range(ordinal, ordinal + len(raw.documents))
        ordinal += len(raw.documents)
        yield raw

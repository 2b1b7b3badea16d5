"""Reads CSV and TSV. The delimiter, header and quoting are detected from the first lines."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import NamedTuple

from verosim.ingest.options import ReadOptions
from verosim.ingest.split_stream import HEAD_BYTES, SplitStream
from verosim.schema.declared_values import parse_untyped_values
from verosim.schema.document_parser import ID_FIELDS, TEXT_FIELDS, format_field_names
from verosim.schema.limits import MAX_DOCUMENT_BYTES, TOO_LARGE
from verosim.schema.records import Document, InvalidRecord, RawBatch, RecordError

DEFAULT_DELIMITERS = {"csv": ",", "tsv": "\t"}
_DELIMITERS = "\t,;|"
MAX_HEADER_LINES = 30
_MS_MARCO_COLUMNS = ["id", "url", "title", "body"]
_LABEL = re.compile(r"[^\W\d]+( [^\W\d]+)?")
_NO_QUOTING_HINT = "if quotes are literal characters in this file, set quoting=False (--no-quoting)"
_SAMPLE_LINE_COUNT = 200

type _LineBlocks = Iterator[tuple[int, list[str]]]


class CsvHeader(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    known_count: int
    """The number of cells that name an id or a searched field."""


class CsvDialect(NamedTuple):
    delimiter: str
    names: list[str]
    """A name for each column; empty if its header cell is blank."""
    header_line_count: int
    """The number of lines to skip: any title, and the header."""
    is_quoted: bool
    is_padded: bool = False
    """Whether a space follows each delimiter."""


class _Rows(NamedTuple):
    cells: list[list[str]]
    lines: Sequence[int]
    invalid: list[InvalidRecord]


def read_delimited(stream: SplitStream, options: ReadOptions, format: str) -> Iterator[RawBatch]:
    dialect = detect_dialect(stream.head, DEFAULT_DELIMITERS[format], options)
    blocks = _read_line_blocks(stream, 0 if stream.split.start else dialect.header_line_count)
    parsed = _parse_quoted_blocks(blocks, dialect, options) if dialect.is_quoted else _split_blocks(blocks, dialect)
    renamed = dialect._replace(names=_match_declared_names(dialect.names, options))
    for rows in parsed:
        cells, lines, invalid = _validate_rows(rows, dialect)
        documents = _create_documents(cells, renamed)
        parse_untyped_values(documents, options.schema)
        yield RawBatch.from_documents(documents, lines, invalid, options.decode_error_message)


def _match_declared_names(names: list[str], options: ReadOptions) -> list[str]:
    """Rename a column that differs from a declared field only in letter case, so that the declaration applies."""
    absent = {path.lower(): path for path in options.schema if path not in names}
    return [name if name in options.schema else absent.pop(name.lower(), name) for name in names]


def _read_line_blocks(stream: SplitStream, header_line_count: int) -> _LineBlocks:
    """Yield the lines after the header in blocks, each with the number of its first line."""
    line_count = 0
    for block in stream.iter_blocks():
        lines = list(map(str, io.BytesIO(block), repeat("utf-8"), repeat("surrogateescape")))
        skip_count = max(header_line_count - line_count, 0)
        yield line_count + skip_count + 1, lines[skip_count:]
        line_count += len(lines)


def _split_blocks(blocks: _LineBlocks, dialect: CsvDialect) -> Iterator[_Rows]:
    for first_line, lines in blocks:
        cells = list(map(str.split, map(str.rstrip, lines, repeat("\r\n")), repeat(dialect.delimiter)))
        yield _Rows(cells, range(first_line, first_line + len(lines)), [])


def _parse_quoted_blocks(blocks: _LineBlocks, dialect: CsvDialect, options: ReadOptions) -> Iterator[_Rows]:
    # The csv module has one limit for the whole process, and by default it is 128 KB.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    pending: list[str] = []
    first_line = incomplete_size = 0
    for line, lines in blocks:
        first_line = first_line if pending else line
        pending += lines
        # An incomplete record is parsed again only when its size has doubled, which keeps the work linear.
        if incomplete_size and sum(map(len, pending)) < min(2 * incomplete_size, MAX_DOCUMENT_BYTES):
            continue
        rows, parsed_count = _parse_quoted_lines(pending, first_line, dialect, options, is_final=False)
        yield rows
        pending, first_line = pending[parsed_count:], first_line + parsed_count
        incomplete_size = sum(map(len, pending))
    if pending:
        yield _parse_quoted_lines(pending, first_line, dialect, options, is_final=True)[0]


def _parse_quoted_lines(
    lines: list[str], first_line: int, dialect: CsvDialect, options: ReadOptions, *, is_final: bool
) -> tuple[_Rows, int]:
    """Return the complete rows and their line count. After an error, parsing resumes at the next line."""
    create_reader = partial(csv.reader, delimiter=dialect.delimiter, skipinitialspace=dialect.is_padded, strict=True)
    with suppress(csv.Error):  # Fast path: each line is one row.
        sample = lines[:_SAMPLE_LINE_COUNT]
        if len(list(create_reader(sample))) == len(sample) and len(cells := list(create_reader(lines))) == len(lines):
            return _Rows(cells, range(first_line, first_line + len(lines)), []), len(lines)
    cells, start_lines, invalid = [], [], []
    is_quoting_uncertain = dialect.delimiter == "\t" and options.quoting is None
    parsed_count = 0
    while parsed_count < len(lines):
        base = parsed_count
        reader = create_reader(map(lines.__getitem__, range(base, len(lines))))
        try:
            for row in reader:
                end = base + reader.line_num
                is_ambiguous = is_quoting_uncertain and end > parsed_count + 1
                if is_ambiguous and all(line.count("\t") == len(row) - 1 > 0 for line in lines[parsed_count:end]):
                    raise csv.Error("quotes enclose what look like complete rows")
                cells.append(row)
                start_lines.append(first_line + parsed_count)
                parsed_count = end
        except csv.Error as error:
            is_unclosed = "unexpected end" in str(error)
            is_oversized = sum(map(len, lines[parsed_count : base + reader.line_num])) > MAX_DOCUMENT_BYTES
            if is_unclosed and not (is_final or is_oversized):
                break
            reason = _explain_csv_error(str(error), is_oversized)
            invalid.append(InvalidRecord.from_text(first_line + parsed_count, reason, lines[parsed_count]))
            if options.on_error == "stop":
                return _Rows(cells, start_lines, invalid), len(lines)
            parsed_count += 1
    return _Rows(cells, start_lines, invalid), parsed_count


def _explain_csv_error(error: str, is_oversized: bool) -> str:
    if is_oversized:
        return f"{TOO_LARGE}, or a quote is never closed"
    if "new-line" in error:
        return "an unquoted value contains a carriage return"
    if "unexpected end" in error:
        error = "a quote is never closed"
    elif "expected after" in error:
        error = "a quote is not closed at the end of its value"
    return f"{error}; {_NO_QUOTING_HINT}"


def _validate_rows(rows: _Rows, dialect: CsvDialect) -> _Rows:
    """Keep the rows that have a value for each column, and drop blank rows and repeated headers."""
    width = len(dialect.names)
    header = dialect.names if dialect.header_line_count else []
    if set(map(len, rows.cells)) <= {width} and [""] * width not in rows.cells and header not in rows.cells:
        return rows
    min_width = max(column for column, name in enumerate(dialect.names, 1) if name)
    cells, lines = [], []
    for row, line in zip(rows.cells, rows.lines, strict=True):
        if row == header or not any(map(str.strip, row)):
            continue
        if len(row) >= min_width and not any(map(str.strip, row[width:])):
            cells.append(row)
            lines.append(line)
            continue
        record = dialect.delimiter.join(row)
        reason = f"expected {width} values separated by {dialect.delimiter!r}, got {len(row)}"
        if len(record) > MAX_DOCUMENT_BYTES:
            reason = TOO_LARGE
        elif not dialect.is_quoted and '"' in record:
            reason += "; if quotes enclose values in this file, set quoting=True (--quoting)"
        rows.invalid.append(InvalidRecord.from_text(line, reason, record))
    return _Rows(cells, lines, rows.invalid)


def _create_documents(cells: list[list[str]], dialect: CsvDialect) -> list[Document]:
    names = [name or f"column {column}" for column, name in enumerate(dialect.names, 1)]
    documents: list[Document] = list(map(dict, map(zip, repeat(names), cells)))
    for unnamed in set(names).difference(dialect.names):
        for document in documents:
            if document.get(unnamed) == "":
                del document[unnamed]
    return documents


def _decode_lines(head: bytes) -> list[str]:
    lines = head.decode(errors="surrogateescape").split("\n")
    return lines[:-1] if len(head) >= HEAD_BYTES - 3 and len(lines) > 1 else lines


def _parse_cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line.replace("\r", "")], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    return [cell.strip() for cell in row]


def find_header(head: bytes, default_delimiter: str, options: ReadOptions) -> CsvHeader | None:
    """Return the row that names an id or a searched field.

    The first multi-cell row needs one such name. A later row needs two, so that the value "title" is not a header.
    """
    names = (*ID_FIELDS, *TEXT_FIELDS, *(options.text_fields or ()), options.id_field or "id")
    known_names = {name.lower() for name in names}
    lines = _decode_lines(head)[:MAX_HEADER_LINES]
    candidates = []
    for delimiter in options.delimiter or dict.fromkeys(default_delimiter + _DELIMITERS):
        in_table = False
        for line_number, line in enumerate(lines, 1):
            cells = _parse_cells(line, delimiter)
            known_count = len(known_names.intersection(map(str.lower, cells)))
            has_other_delimiter = delimiter not in (default_delimiter, options.delimiter) and default_delimiter in line
            in_table = in_table or has_other_delimiter
            if known_count > in_table:
                candidates.append(CsvHeader(line_number, delimiter, cells, known_count))
            in_table = in_table or sum(map(bool, cells)) > 1 or (len(cells) == 1 and known_count > 0)
    return max(candidates, key=lambda header: (min(header.known_count, 2), -header.line), default=None)


def detect_dialect(head: bytes, default_delimiter: str, options: ReadOptions) -> CsvDialect:
    lines = _decode_lines(head)
    header = None if options.columns else find_header(head, default_delimiter, options)
    if header is None:
        return _detect_headerless_dialect(lines, default_delimiter, options)
    names = [name.lower() for name in header.cells if name]
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise RecordError(f"the header names the column {duplicate!r} twice", header.line)
    is_quoted = options.quoting
    if is_quoted is None:
        is_quoted = header.delimiter != "\t" or not _has_stray_quotes(lines[header.line :])
    is_padded = header.delimiter + " " in lines[header.line - 1]
    return CsvDialect(header.delimiter, header.cells, header.line, is_quoted, is_padded)


def _has_stray_quotes(lines: list[str]) -> bool:
    """Return whether a value continues after its closing quote, which no quoting writer produces."""
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            pass
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def _detect_headerless_dialect(lines: list[str], default_delimiter: str, options: ReadOptions) -> CsvDialect:
    title_line_count = 0 if options.columns else _count_title_lines(lines)
    numbered_lines = enumerate(lines[title_line_count:], title_line_count + 1)
    line_number, first_line = next((entry for entry in numbered_lines if entry[1].strip()), (1, ""))
    candidates = (candidate for candidate in default_delimiter + _DELIMITERS if candidate in first_line)
    delimiter = options.delimiter or next(candidates, default_delimiter)
    is_quoted = options.quoting
    if is_quoted is None:
        # MS MARCO's passages contain literal quotes; a quoted id indicates a quoting writer.
        is_quoted = delimiter != "\t" or first_line.startswith('"')
    if options.columns:
        return CsvDialect(delimiter, list(options.columns), 0, is_quoted)
    if not first_line:
        return CsvDialect(delimiter, ["id", "text"], 0, is_quoted)
    cells = _parse_cells(first_line, delimiter) if is_quoted else first_line.rstrip().split(delimiter)
    is_label_row = len(cells) > 1 and all(map(_LABEL.fullmatch, cells)) and _has_only_data_rows(lines[line_number:])
    if delimiter == "\t" and not is_label_row:
        if len(cells) == len(_MS_MARCO_COLUMNS) and cells[1].startswith("http"):
            return CsvDialect(delimiter, _MS_MARCO_COLUMNS, title_line_count, is_quoted)
        if len(cells) <= 2 and "\t" in first_line:
            text = options.text_fields[0] if options.text_fields and len(options.text_fields) == 1 else "text"
            return CsvDialect(delimiter, [options.id_field or "id", text], title_line_count, is_quoted)
    if re.search("[\udc80-\udcff]", first_line):
        raise RecordError(options.decode_error_message, line_number)
    raise RecordError(
        f"no header names an id or a field to search. {format_field_names(cells)}. Set id_field (--id-field) and "
        "text_fields (--text-fields) or, if this line is a record, set columns (--columns)",
        line_number,
    )


def _count_title_lines(lines: list[str]) -> int:
    """Count the title lines of a headerless TSV file: several words in one cell, above one-word ids."""
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        text = line.strip()
        # A record that lacks its id or its tab must be reported, not skipped as a title.
        is_malformed_record = line.startswith("\t") or text.partition(" ")[0].isdecimal()
        if text and (" " not in text or "\t" in text or is_malformed_record):
            return index if "\t" in line and " " not in line.partition("\t")[0].strip() else 0
    return 0


def _has_only_data_rows(lines: list[str]) -> bool:
    """Return whether no row resembles column labels, so that a preceding row that does is a header."""
    rows = [line.strip().split("\t") for line in lines[:MAX_HEADER_LINES] if line.strip()]
    return bool(rows) and not any(all(map(_LABEL.fullmatch, row)) for row in rows)

"""Parses delimited text, detecting the delimiter and an optional header row."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from verosim.errors import InputError
from verosim.formats.lines import (
    NumberedLine,
    PathArgument,
    create_line_error,
    format_excerpt,
    get_source_name,
    read_lines,
)

type NumberedRow = tuple[int, list[str]]
type RowPredicate = Callable[[list[str], str], bool]
"""Takes the cells of a line and the delimiter that produced them."""

TOPIC_ID_COLUMNS = ("qid", "queryid", "topicid", "id", "num", "number", "topic", "queryno")
DELIMITERS = ("\t", ",", ";", "|", " ")
DETECTION_LINE_COUNT = 10
MAX_PAIR_FILE_LENGTH = 1 << 32

# "docno" precedes "docid" because PyTerrier's tables have both, and its "docid" is internal.
_DOCUMENT_ID_COLUMNS = ("docno", "corpusid", "documentid", "docid", "pid", "doc", "document", "id")
_NON_BLANK = re.compile(r'[^\s,;|"]')
_ITERATION_IN_CELL = re.compile(r"^Q?0 | Q?0$")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


def normalize_column_name(name: str) -> str:
    """Fold case and remove punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def find_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the index in `header` of the first of `names` that it contains."""
    return next((header.index(name) for name in map(normalize_column_name, names) if name in header), None)


def _split_rows(path: PathArgument, lines: Iterable[NumberedLine], delimiter: str) -> Iterator[NumberedRow]:
    """Yield each non-blank row, without trailing empty cells."""
    line_number = 0

    def iter_texts() -> Iterator[str]:
        nonlocal line_number
        for line in lines:
            line_number, text = line
            if _NON_BLANK.search(text):
                yield text

    rows: Iterable[list[str]]
    if delimiter in (" ", "\t"):
        rows = map(str.split if delimiter == " " else _split_tabs, iter_texts())
    else:
        csv_reader = csv.reader(iter_texts(), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = ([cell.strip() for cell in cells] for cells in csv_reader)
    try:
        for cells in rows:
            while cells and not cells[-1]:
                cells.pop()
            yield line_number, cells
    except csv.Error as error:
        raise create_line_error(path, line_number, f"a quoted cell is malformed ({error})") from None


def _split_tabs(text: str) -> list[str]:
    """Keep quotes, which mark a phrase, unless a quoted id or doubled quotes indicate CSV-style quoting."""
    cells = [cell.strip() for cell in text.split("\t")]
    if text.startswith('"') or '""' in text:
        return [cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell for cell in cells]
    return cells


def read_table(
    path: PathArgument, lines: Iterable[NumberedLine], is_header: RowPredicate, is_row: RowPredicate, expected: str
) -> tuple[list[str] | None, str, Iterator[NumberedRow]]:
    """Return the normalized header, if one is among the first lines, the delimiter and the data rows."""
    lines = iter(lines)
    first_lines = list(islice((line for line in lines if _NON_BLANK.search(line[1])), DETECTION_LINE_COUNT))
    if not first_lines:
        raise InputError(f"{get_source_name(path)} is empty")
    for index, line in enumerate(first_lines):
        for delimiter, cells in _try_delimiters(path, line):
            if is_header(header := [normalize_column_name(cell) for cell in cells], delimiter):
                return header, delimiter, _split_rows(path, chain(first_lines[index + 1 :], lines), delimiter)
    for delimiter, cells in _try_delimiters(path, first_lines[0]):
        if is_row(cells, delimiter):
            return None, delimiter, _split_rows(path, chain(first_lines, lines), delimiter)
    line_number, text = first_lines[0]
    raise create_line_error(path, line_number, f"expected {expected}, got {format_excerpt(text.strip())}")


def _try_delimiters(path: PathArgument, line: NumberedLine) -> Iterator[tuple[str, list[str]]]:
    for delimiter in DELIMITERS:
        with suppress(InputError):
            yield delimiter, next(_split_rows(path, [line], delimiter))[1]


class PairFormat[Value](NamedTuple):
    """A table that assigns a value to (topic id, document id) pairs: qrels or a run."""

    description: str
    value_columns: tuple[str, ...]
    indexes_by_column_count: dict[int, tuple[int, int, int]]
    """The indexes of the topic id, document id and value in a table without a header."""
    parse_value: Callable[[str], Value]
    allows_identical_duplicates: bool


def read_pairs[Value](path: PathArgument, encoding: str, pair_format: PairFormat[Value]) -> dict[str, dict[str, Value]]:
    """Return the values by topic id and document id."""
    description, value_columns, indexes_by_column_count, parse_value, allows_identical_duplicates = pair_format

    def find_columns(header: list[str]) -> list[int]:
        column_names = ((*TOPIC_ID_COLUMNS, "query"), _DOCUMENT_ID_COLUMNS, value_columns)
        return [index for names in column_names if (index := find_column(header, names)) is not None]

    def is_row(cells: list[str], _delimiter: str) -> bool:
        if any(_ITERATION_IN_CELL.search(cell) for cell in cells):  # TREC columns delimited by both tabs and spaces.
            return False
        with suppress(KeyError, ValueError):
            parse_value(cells[indexes_by_column_count[len(cells)][2]])
            return True
        return False

    lines = (line for line in read_lines(path, encoding, MAX_PAIR_FILE_LENGTH) if not line[1].startswith("# "))
    header, _, rows = read_table(path, lines, lambda names, _: len(set(find_columns(names))) == 3, is_row, description)
    if (first_row := next(rows, None)) is None:
        raise InputError(f"{get_source_name(path)} has a header and no rows")
    column_count = len(header or first_row[1])
    topic_index, document_index, value_index = find_columns(header) if header else indexes_by_column_count[column_count]
    min_column_count = max(topic_index, document_index, value_index) + 1 if header else column_count
    values_by_topic: dict[str, dict[str, Value]] = {}
    for line_number, cells in chain([first_row], rows):
        if not min_column_count <= len(cells) <= column_count:
            reason = f"expected {column_count} columns, got {len(cells)}: {format_excerpt(' '.join(cells))}"
            raise create_line_error(path, line_number, reason)
        topic_id, external_id = cells[topic_index], cells[document_index]
        try:
            value = parse_value(cells[value_index])
        except ValueError as error:
            if header == [normalize_column_name(cell) for cell in cells]:
                continue
            raise create_line_error(path, line_number, str(error)) from None
        if not topic_id or not external_id:
            raise create_line_error(path, line_number, "the topic id or the document id is empty")
        values = values_by_topic.setdefault(topic_id, {})
        if external_id in values and not (allows_identical_duplicates and values[external_id] == value):
            reason = f"topic {format_excerpt(topic_id)} already has a value for {format_excerpt(external_id)}"
            raise create_line_error(path, line_number, reason)
        values[external_id] = value
    return values_by_topic

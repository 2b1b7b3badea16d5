"""Reads topics from TREC's SGML, XML, JSON, JSON Lines and delimited text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from verosim.errors import InputError, ParameterError
from verosim.formats.delimited import (
    DETECTION_LINE_COUNT,
    TOPIC_ID_COLUMNS,
    find_column,
    normalize_column_name,
    read_table,
)
from verosim.formats.lines import (
    NumberedLine,
    PathArgument,
    create_line_error,
    format_excerpt,
    get_source_name,
    read_lines,
)
from verosim.formats.topic_markup import TopicRecord, parse_sgml_topics, parse_xml_topics

MAX_TOPIC_FILE_LENGTH = 1 << 27

_QUERY_FIELDS = ("text", "query", "querytext", "title", "question", "desc", "description")
_FIELD_ALIASES = (("title", "query", "text"), ("desc", "description", "question"), ("narr", "narrative"))
_SGML_START = re.compile(r"^[ \t]*+(?:<\w++>)?<top[\s>]", re.IGNORECASE | re.MULTILINE)
_JSON_ARRAY_START = re.compile(r"\s*+\[\s*+[][{\"]")
_COLON_TOPIC = re.compile(r"([0-9]+):([^\t]*+)")
_PRIORITY_PREFIX = re.compile(r"[1-4]:")


def read_topics(path: PathArgument, *, field: str | None = None, encoding: str = "utf-8") -> dict[str, str]:
    """Return the queries by topic id, in file order. The format is detected, and `-` is standard input.

    `field` selects the query text: `title`, `desc`, `narr`, any other field of the topics, or several, as in
    `title+desc`. The default is the short query.
    """
    lines = list(read_lines(path, encoding, MAX_TOPIC_FILE_LENGTH))
    return select_queries(path, list(_parse_topics(path, lines)), field)


def select_queries(path: PathArgument, records: Sequence[TopicRecord], field: str | None) -> dict[str, str]:
    """Return the text of `field` by topic id."""
    if not records:
        raise InputError(f"{get_source_name(path)} has no topics")
    field_names = list(dict.fromkeys(name for _, fields in records for name in fields))

    def find_field(names: Iterable[str], label: str) -> str:
        if (index := find_column(field_names, names)) is None:
            raise InputError(f"{get_source_name(path)}: the topics have no {label}; the fields are {field_names[:20]}")
        return field_names[index]

    id_field = find_field(TOPIC_ID_COLUMNS, "id")
    if field is None:
        query_fields = [find_field(_QUERY_FIELDS, "default query field, so `field` is required")]
    elif names := [normalize_column_name(name) for name in re.findall(r"[^+,\s]+", field)]:
        query_fields = [find_field(_list_aliases(name), f"field {name!r}") for name in names]
    else:
        raise ParameterError(f"field must name one or more fields, as in 'title' or 'title+desc', got {field!r}")
    queries: dict[str, str] = {}
    for line_number, fields in records:
        if not (topic_id := fields.get(id_field, "").strip()):
            raise create_line_error(path, line_number, f"the topic has no {id_field!r}")
        if not (texts := [fields[name] for name in query_fields if name in fields]):
            reason = f"topic {format_excerpt(topic_id)} has no {'+'.join(query_fields)!r}"
            raise create_line_error(path, line_number, reason)
        query = " ".join(texts).strip()
        if queries.setdefault(topic_id, query) != query:
            raise create_line_error(path, line_number, f"topic {format_excerpt(topic_id)} already has another query")
    return queries


def _list_aliases(name: str) -> list[str]:
    return [name, *(alias for aliases in _FIELD_ALIASES if name in aliases for alias in aliases)]


def _parse_topics(path: PathArgument, lines: list[NumberedLine]) -> Iterable[TopicRecord]:
    text = "".join(line for _, line in lines)
    non_blank_lines = [(line_number, line.strip()) for line_number, line in lines if line.strip()]
    first_line_number, first_line = non_blank_lines[0] if non_blank_lines else (1, "")
    if _SGML_START.search(text):
        return parse_sgml_topics(path, text)
    if first_line.startswith("<"):
        return parse_xml_topics(path, text)
    if _JSON_ARRAY_START.match(text):
        return [
            _parse_json_topic(path, first_line_number, item) for item in _decode_json(path, first_line_number, text)
        ]
    if first_line.startswith("{") or any(line.startswith('{"') for _, line in non_blank_lines[:DETECTION_LINE_COUNT]):
        items = ((line_number, _decode_json(path, line_number, line)) for line_number, line in non_blank_lines)
        return [_parse_json_topic(path, line_number, item) for line_number, item in items]
    if _COLON_TOPIC.fullmatch(first_line):
        return _parse_colon_topics(path, non_blank_lines)
    return _parse_delimited_topics(path, lines)


def _decode_json(path: PathArgument, line_number: int, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise create_line_error(path, line_number, f"{error}; expected JSON Lines or one JSON array") from None
    except RecursionError:
        raise create_line_error(path, line_number, "the JSON nests too deeply") from None


def _parse_json_topic(path: PathArgument, line_number: int, item: Any) -> TopicRecord:
    if not isinstance(item, dict):
        raise create_line_error(path, line_number, f"a topic must be a JSON object, got {type(item).__name__}")
    metadata = item.get("metadata")  # BEIR nests a topic's additional fields here.
    values = {**metadata, **item} if isinstance(metadata, dict) else item
    return line_number, {
        normalize_column_name(name): str(int(value) if type(value) is float and value.is_integer() else value)
        for name, value in values.items()
        if type(value) in (str, int, float)
    }


def _parse_colon_topics(path: PathArgument, lines: list[NumberedLine]) -> list[TopicRecord]:
    """Parse the terabyte and million query tracks' `id:query`, or the 2009 variant `id:priority:query`."""
    records = []
    for line_number, line in lines:
        if not (match := _COLON_TOPIC.fullmatch(line)):
            reason = f"expected 'number:query' as on the first line, got {format_excerpt(line)}"
            raise create_line_error(path, line_number, reason)
        records.append((line_number, {"id": match[1], "text": match[2]}))
    if all(_PRIORITY_PREFIX.match(fields["text"]) for _, fields in records):
        for _, fields in records:
            fields["text"] = fields["text"].partition(":")[2]
    return records


def _parse_delimited_topics(path: PathArgument, lines: list[NumberedLine]) -> Iterator[TopicRecord]:
    def is_header(names: list[str], delimiter: str) -> bool:
        # A title line or a query can contain column names too, but among other words or after a numeric id.
        return (
            find_column(names, TOPIC_ID_COLUMNS) is not None
            and find_column(names, _QUERY_FIELDS) is not None
            and not any(character.isdigit() for character in names[0])
            and (delimiter != " " or len(names) == 2)
        )

    def is_row(cells: list[str], delimiter: str) -> bool:
        if delimiter == " ":
            return len(cells) > 1 and cells[0].isdecimal()
        return len(cells) > 1 and (delimiter == "\t" or " " not in cells[0])

    expected = "TREC or XML topics, JSON Lines, or 'id<TAB>query'"
    header, delimiter, rows = read_table(path, lines, is_header, is_row, expected)
    header = header or ["id", "text"]
    for line_number, cells in rows:
        if delimiter == " ":
            cells = [*cells[: len(header) - 1], " ".join(cells[len(header) - 1 :])]
        if len(cells) > len(header):
            hint = "more columns need a header, a query must not contain a tab, and a comma or semicolon needs quotes"
            raise create_line_error(path, line_number, f"expected {len(header)} columns, got {len(cells)}; {hint}")
        if len(cells) == 1 and " " in cells[0]:
            raise create_line_error(path, line_number, f"no {delimiter!r} follows the id in {format_excerpt(cells[0])}")
        if [normalize_column_name(cell) for cell in cells] != header:
            yield line_number, {name: cell for name, cell in zip(header, cells, strict=False) if cell}

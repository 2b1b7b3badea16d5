"""Parses topics in TREC's SGML, where closing tags of fields are optional, and in XML."""

import html
import re
from collections.abc import Iterator
from xml.parsers import expat

from verosim.formats.delimited import normalize_column_name
from verosim.formats.lines import PathArgument, create_line_error

type TopicRecord = tuple[int, dict[str, str]]
"""The line number at which a topic starts, and its fields."""

MAX_XML_DEPTH = 32

_TAG = re.compile(r"<(/?)(?:[a-z]{2}-)?([a-z]\w*+)(?:\s[^<>]*+)?>", re.IGNORECASE)
_FORMATTING_TAGS = frozenset({"b", "i", "u", "em", "strong", "br", "p"})
_LABEL = re.compile(r"\s*(?:number|topic|title|description|narrative|summary|domain|concept\(s\))\s*:", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,8};")
# The qrels refer to topic 051 as "51", and to the microblog track's MB001 as "1".
_ID_PADDING = re.compile(r"^(?:MB)?0{0,9}(?=[0-9]+$)")


def parse_sgml_topics(path: PathArgument, text: str) -> Iterator[TopicRecord]:
    """Yield each `<top>`. CLEF's language prefixes, as in `<EN-title>`, are dropped."""
    fragments_by_field: dict[str, list[str]] | None = None
    fragments: list[str] = []
    line_number = start_line_number = 1
    offset = 0
    for tag in _TAG.finditer(text):
        fragments.append(text[offset : tag.start()])
        line_number += text.count("\n", offset, tag.end())
        offset = tag.end()
        is_closing, name = bool(tag[1]), normalize_column_name(tag[2])
        if name in _FORMATTING_TAGS:
            continue
        fragments = []
        if name == "top" and not is_closing:
            if fragments_by_field is not None:
                break
            fragments_by_field, start_line_number = {}, line_number
        elif fragments_by_field is None:
            if name in ("top", "num"):
                raise create_line_error(path, line_number, f"{tag[0]} is outside any <top>")
        elif name == "top":
            fields = {field: _join_sgml_fragments(texts) for field, texts in fragments_by_field.items()}
            if "num" in fields:
                fields["num"] = _ID_PADDING.sub("", fields["num"])
            yield start_line_number, fields
            fragments_by_field = None
        elif not is_closing:
            fragments = fragments_by_field.setdefault(name, [])
    if fragments_by_field is not None:
        raise create_line_error(path, start_line_number, "<top> has no matching </top>")


def _join_sgml_fragments(fragments: list[str]) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), " ".join(fragments))
    label = _LABEL.match(text)
    return " ".join(text[label.end() if label else 0 :].split())


def parse_xml_topics(path: PathArgument, text: str) -> Iterator[TopicRecord]:
    """Yield each `<topic>`, or each `<query>` of an Indri parameter file, with attributes and children as fields."""
    content, parser = text.lstrip(), expat.ParserCreate()
    skipped_line_count = text.count("\n", 0, len(text) - len(content))
    topics: list[tuple[int, dict[str, list[str]]]] = []
    # For each open element, the fragments of the field that receives its text; None outside a topic.
    stack: list[list[str] | None] = [None]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        line_number = skipped_line_count + parser.CurrentLineNumber
        if len(stack) > MAX_XML_DEPTH:
            raise create_line_error(path, line_number, f"elements nest deeper than {MAX_XML_DEPTH}")
        name, fragments = normalize_column_name(tag.rpartition(":")[2]), stack[-1]
        if fragments is None:
            if name in ("topic", "query"):
                fields = {normalize_column_name(key): [value] for key, value in attributes.items()}
                topics.append((line_number, fields))
                fragments = fields.setdefault("text", [])
        elif stack[-2] is None:
            fragments = topics[-1][1].setdefault(name, [])
            fragments.append(" ")
        stack.append(fragments)

    def append_text(fragment: str) -> None:
        if (fragments := stack[-1]) is not None:
            fragments.append(fragment)

    def reject_entity(*_declaration: object) -> None:
        raise create_line_error(
            path, skipped_line_count + parser.CurrentLineNumber, "XML entities must not be declared"
        )

    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda _tag: stack.pop()
    parser.CharacterDataHandler = append_text
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        reason = f"malformed XML ({expat.ErrorString(error.code)})"
        raise create_line_error(path, skipped_line_count + error.lineno, reason) from None
    for line_number, fields in topics:
        values = {name: " ".join("".join(fragments).split()) for name, fragments in fields.items()}
        yield line_number, {name: value for name, value in values.items() if value}

"""Reads TREC SGML documents and TRECWEB pages. Neither is well-formed enough for an XML parser."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from copy import replace
from html.entities import html5
from itertools import repeat

import numpy as np

from verosim.ingest.options import ReadOptions
from verosim.ingest.split_stream import SplitStream
from verosim.ingest.whole_file import parse_html
from verosim.schema.declared_values import parse_untyped_values
from verosim.schema.json_scanning import find_line_ends
from verosim.schema.limits import MAX_DOCUMENT_BYTES, TOO_LARGE
from verosim.schema.records import Document, InvalidRecord, RawBatch, RecordError

_FIRST_TAG = re.compile(rb"<(DOC)[\s>]", re.I)
_SIMPLE_START = re.compile(r"(\s*)<DOC>\s*<DOCNO>\s*([^<\s]+)\s*</DOCNO>\s*(?:<TEXT>)?\s*")
_DOCNO = re.compile(r"<DOCNO>([^<]*)</DOCNO>", re.I)
_ID_ATTRIBUTE = re.compile(r"""\s(?:id|docno)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""", re.I)
_WEB_HEADER = re.compile(r"<DOCHDR>\s*(https?://[^\s<]*)?", re.I)
_WEB_HEADER_END = re.compile(r"</DOCHDR>", re.I)
_WEB_PAGE = re.compile(r"\s*<(html|!doctype html)", re.I)
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.S)
_ANY_MARKUP = re.compile(r"<[^<>]*>|[\ufeff\x1a]")
# Attributes must have values, so that "x<y and y>z" stays text.
_TAG = re.compile(r"""<(/?)([A-Za-z][\w.:-]*+)(?:\s++[\w:-]++\s*+=\s*+(?:"[^"<]*+"|[^<>\s]++))*+\s*+/?>""")
_ENTITY = re.compile(r"&(#\d{1,7}|#[xX][\da-fA-F]{1,6}|\w{1,32});")
_ENTITIES = {**html5, "hyph;": "-", "blank;": " "}
_FIELD_BY_TAG = {
    **dict.fromkeys(("title", "head", "headline", "hl", "ti", "ttl"), "title"),
    **dict.fromkeys(("text", "lp", "leadpara", "summary", "supplem", "graphic"), "text"),
}


def detect_closing_tag(head: bytes) -> bytes:
    """Return </DOC> in the letter case of the first tag. In any other case, it belongs to a document's text."""
    first = _FIRST_TAG.search(head)
    return b"</%s>" % (first[1] if first else b"DOC")


def read_trec(stream: SplitStream, options: ReadOptions) -> Iterator[RawBatch]:
    closing_tag = detect_closing_tag(stream.head)
    opening_tag = re.compile(rf"<{closing_tag[2:-1].decode()}(\s[^<>]*)?>")
    split_records = re.compile(closing_tag).split  # Faster than bytes.split, since it skips from one < to the next.
    pending: list[bytes] = []
    line = 1
    for block in stream.iter_blocks():
        *chunks, remainder = split_records(block)
        if chunks:
            ends = np.cumsum(np.fromiter(map(len, chunks), np.int64, len(chunks)) + len(closing_tag))
            newline_counts = np.diff(find_line_ends(block).searchsorted(ends, "right"), prepend=0).tolist()
            newline_counts[0] += sum(fragment.count(b"\n") for fragment in pending)
            chunks[0] = b"".join([*pending, chunks[0]])
            pending = []
            texts = list(map(str, chunks, repeat("utf-8"), repeat("surrogateescape")))
            yield _parse_records(texts, newline_counts, line, opening_tag, options)
            line += sum(newline_counts)
        pending.append(remainder)
        if sum(map(len, pending)) > MAX_DOCUMENT_BYTES:
            raise RecordError(f"{TOO_LARGE}, or </DOC> is missing", line + pending[0].startswith((b"\n", b"\r\n")))
    yield RawBatch(invalid_records=_check_gap(b"".join(pending).decode(errors="surrogateescape"), line, opening_tag))


def _parse_records(
    chunks: list[str], newline_counts: list[int], line: int, opening_tag: re.Pattern[str], options: ReadOptions
) -> RawBatch:
    """Parse `chunks`, the texts before each </DOC>. The first starts at `line`."""
    documents: list[Document] = []
    lines, invalid = [], []
    for chunk, newline_count in zip(chunks, newline_counts, strict=True):
        simple_start = _SIMPLE_START.match(chunk)
        text = chunk[simple_start.end() :].rstrip().removesuffix("</TEXT>").rstrip() if simple_start else ""
        if simple_start and ("<" not in text or not ("<!" in text or _TAG.search(text))):
            whitespace, external_id = simple_start.groups()
            documents.append({"id": external_id, "text": _unescape_entities(text) if "&" in text else text})
            lines.append(line + 1 if whitespace == "\n" else line + whitespace.count("\n"))
        elif openings := list(opening_tag.finditer(chunk)):
            gap = chunk[: openings[-1].start()]
            invalid += _check_gap(gap, line, opening_tag)
            start = line + gap.count("\n")
            try:
                documents.append(_parse_document(openings[-1][1] or "", chunk[openings[-1].end() :], options))
                lines.append(start)
            except RecordError as error:
                invalid.append(InvalidRecord.from_text(start, str(error), f"{chunk[len(gap) :]}</DOC>"))
        else:
            invalid.append(_create_invalid_record(chunk + "</DOC>", line, "</DOC> has no <DOC> before it"))
        line += newline_count
    parse_untyped_values(documents, options.schema)
    return replace(RawBatch.from_documents(documents, lines, invalid, options.decode_error_message), id_field="id")


def _create_invalid_record(text: str, line: int, reason: str) -> InvalidRecord:
    record = text.lstrip()
    return InvalidRecord.from_text(line + text.count("\n", 0, len(text) - len(record)), reason, record)


def _check_gap(text: str, line: int, opening_tag: re.Pattern[str]) -> list[InvalidRecord]:
    """Return the errors in `text` between documents, where only comments and enclosing tags are valid."""
    if not text or text.isspace():
        return []
    starts = [opening.start() for opening in opening_tag.finditer(text)]
    invalid = []
    for start, stop in zip([0, *starts], [*starts, len(text)], strict=True):
        fragment = text[start:stop]
        if opening_tag.match(fragment):
            invalid.append(_create_invalid_record(fragment, line, "<DOC> is never closed by </DOC>"))
        elif _ANY_MARKUP.sub("", _COMMENT.sub("", fragment)).strip():
            invalid.append(_create_invalid_record(fragment, line, "there is text outside <DOC> and </DOC>"))
        line += fragment.count("\n")
    return invalid


def _parse_document(attributes: str, body: str, options: ReadOptions) -> Document:
    if docno := _DOCNO.search(body):
        external_id, body = docno[1].strip(), body[: docno.start()] + body[docno.end() :]
    else:
        attribute = _ID_ATTRIBUTE.search(attributes)
        external_id = "".join(attribute.groups("")).strip() if attribute else ""
    if not external_id and not options.generate_ids:
        raise RecordError("the document has no <DOCNO>…</DOCNO>")
    if header := _WEB_HEADER.search(body):
        end = _WEB_HEADER_END.search(body, header.end())
        if end is None:
            raise RecordError("<DOCHDR> is never closed by </DOCHDR>")
        return {"id": external_id, **({"url": header[1]} if header[1] else {}), **parse_html(body[end.end() :])}
    return {"id": external_id, **(parse_html(body) if _WEB_PAGE.match(body) else _parse_sgml(body))}


def _parse_sgml(body: str) -> Document:
    """Map headlines to `title` and prose to `text`. If there is a <TEXT>, other elements become separate fields."""
    leading_text, *tokens = _TAG.split(_COMMENT.sub(" ", body) if "<!--" in body else body)
    tags = list(zip(tokens[::3], map(str.lower, tokens[1::3]), tokens[2::3], strict=True))
    closed_tags = {name for slash, name, _ in tags if slash}
    texts_by_field = {"text": [leading_text]}
    stack = [("", "text", False)]
    open_counts = Counter[str]()
    for slash, name, text in tags:
        if slash and open_counts[name]:
            while (inner := stack.pop()[0]) != name:
                open_counts[inner] -= 1
            open_counts[name] -= 1
        elif not slash and name in closed_tags:
            _, field, is_searched = stack[-1]
            if name in _FIELD_BY_TAG:
                field, is_searched = _FIELD_BY_TAG[name], True
            elif not is_searched and "text" in closed_tags:
                field = "id element" if name == "id" else name
            stack.append((name, field, is_searched))
            open_counts[name] += 1
        texts_by_field.setdefault(stack[-1][1], []).append(text)
    fields = {field: _unescape_entities(" ".join(texts).strip()) for field, texts in texts_by_field.items()}
    return {field: text for field, text in fields.items() if text or field == "text"}


def _unescape_entities(text: str) -> str:
    unescaped = text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"')
    if unescaped.count("&") == unescaped.count("&amp;"):  # Fast path: there are no other entities.
        return unescaped.replace("&amp;", "&")
    return _ENTITY.sub(_decode_entity, unescaped)


def _decode_entity(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]) if entity[1][0] == "#" else _ENTITIES.get(entity[0][1:], entity[0])

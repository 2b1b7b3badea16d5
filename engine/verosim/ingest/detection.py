"""Detects a file's format from its name and its first bytes."""

import codecs
import re
from pathlib import PurePosixPath

from verosim.formats.compression import COMPRESSED_SUFFIXES
from verosim.ingest.delimited import find_header
from verosim.ingest.options import ReadOptions
from verosim.ingest.split_stream import PARQUET_MAGIC, SplitStream
from verosim.schema.records import RecordError

WHOLE_FILE_FORMATS = ("text", "markdown", "html")

_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "trec": (".trec", ".trectext", ".trecweb", ".sgml", ".sgm"),
    "text": (".txt", ".text", ".rst"),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml"),
}
_FORMAT_BY_SUFFIX = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes}
UNKNOWN_FORMAT = f"unknown format; set format (--format) to one of {', '.join(_SUFFIXES)}"
_TREC = re.compile(rb"(\s*+<[^<>]*+>)*?\s*+<DOC(\s+(id|docno)\s*=|(\s[^<>]*)?>.{0,2000}?<DOCNO>)", re.I | re.S)
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_HTML = re.compile(rb"\s*<(!doctype html|html)", re.I)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_ID_AND_TEXT = re.compile(rb"([^\s]+\t[^\n]*\n\s*){2}")


def detect_format_by_name(name: str) -> str | None:
    """Return the format for the suffix of `name`, ignoring a compression suffix."""
    path = PurePosixPath(name.lower())
    return _FORMAT_BY_SUFFIX.get(PurePosixPath(path.stem).suffix if path.suffix in COMPRESSED_SUFFIXES else path.suffix)


def detect_format_by_content(stream: SplitStream, options: ReadOptions, *, is_explicit: bool) -> str | None:
    """Return the format of a file whose suffix is unknown or means plain text.

    Unless the path `is_explicit` in the arguments, detect only TREC, whose files have no conventional suffix.
    """
    head = stream.head
    if _TREC.match(head):
        return "trec"
    if not is_explicit:
        return None
    if stream.signature.startswith(PARQUET_MAGIC):
        return "parquet"
    if _JSON.match(head) or not head.strip():
        return "json"
    if _HTML.match(head):
        return "html"
    header = find_header(head, ",", options)
    if header is not None and header.known_count > 1:
        return "tsv" if header.delimiter == "\t" else "csv"
    return "tsv" if _ID_AND_TEXT.match(head + b"\n") else None


def is_topics_file(stream: SplitStream) -> bool:
    """Detect TREC topics, which often have the same directory and suffix as the documents."""
    return stream.head.lstrip()[:5].lower() == b"<top>"


def check_is_text(stream: SplitStream, options: ReadOptions) -> None:
    """Reject a file that is evidently not text in `options.encoding`, instead of each of its records."""
    if stream.signature[257:263] in (b"ustar\0", b"ustar ") and b"\0" in stream.signature[:257]:
        raise RecordError("this is a tar archive; extract it and load the directory")
    if stream.signature.startswith(b"\x1f\x9d"):
        raise RecordError("this file was written by Unix compress; decompress it with gzip -d")
    if stream.signature.startswith(b"PK\x03\x04"):
        raise RecordError("this is a zip archive or an office file; name an archive *.zip, and save a sheet as CSV")
    has_compressed_suffix = stream.split.name.lower().endswith(COMPRESSED_SUFFIXES)
    if has_compressed_suffix and not stream.is_compressed and _CONTROL_BYTE.search(stream.head[:64]):
        raise RecordError("the file is corrupt: it has a compression suffix, but neither a valid header nor text")
    if b"\0" in stream.head[:4] or stream.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise RecordError(options.decode_error_message, 1)

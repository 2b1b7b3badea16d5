"""Exports the documents of one commit as JSON Lines."""

from io import TextIOBase
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from verosim.errors import ParameterError
from verosim.formats.compression import create_output
from verosim.ingest.detection import detect_format_by_name
from verosim.reader.reader_manager import IndexCommit
from verosim.schema.document_parser import find_id_keys, get_first_values
from verosim.schema.exported_ids import EXPORTED_ID_FIELD, attach_exported_id
from verosim.schema.records import decode_document


def export_documents(commit: IndexCommit, target: str | PathLike[str] | BinaryIO) -> int:
    commit.settings.require_full_index("export documents")
    if not isinstance(target, str | PathLike):
        if isinstance(target, TextIOBase) or not hasattr(target, "write"):
            raise ParameterError(f"target must be a path or a binary stream, got {target!r:.80}")
        return _write_lines(commit, target)
    path = Path(target)
    if path.suffix.lower() == ".zip" or detect_format_by_name(path.name) not in (None, "jsonl", "json", "text"):
        raise ParameterError(f"target must be named as JSON Lines, such as out.jsonl, got {path.name!r}")
    with create_output(path) as file:
        return _write_lines(commit, file)


def _write_lines(commit: IndexCommit, stream: BinaryIO) -> int:
    doc_count = 0
    with commit.reader.verify_while_copying():
        for ids, documents in commit.reader.iter_live_documents():
            # In JSON a line terminator can only be whitespace between tokens.
            lines = [document.translate(None, b"\r\n").strip() for document in _attach_missing_ids(ids, documents)]
            stream.write(b"\n".join([*lines, b""]))
            doc_count += len(ids)
    return doc_count


def _attach_missing_ids(ids: list[str], stored: list[bytes]) -> list[bytes]:
    """Return the JSON of each document, with the reserved id field where a default load would not find its id."""
    documents = list(map(decode_document, stored))
    default_ids = get_first_values(documents, find_id_keys(set().union(*documents), None))
    return [
        text
        if type(default_id) in (str, int) and str(default_id) == external_id and EXPORTED_ID_FIELD not in document
        else attach_exported_id(external_id, text)
        for external_id, default_id, document, text in zip(ids, default_ids, documents, stored, strict=True)
    ]

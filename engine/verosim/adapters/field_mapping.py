"""Maps a framework's document, which has content and metadata, to stored fields and back.

Metadata keys are top-level fields. They thus get columns, the command line can filter on them, and an index that was
loaded from files is read in the same way as one that an adapter wrote.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from verosim.errors import InputError
from verosim.schema.document_parser import get_field_text
from verosim.schema.settings import Settings
from verosim.search.results import Results

INTERNAL_PREFIX = "verosim:"
"""The prefix of the fields that adapters reserve."""
ESCAPE_PREFIX = f"{INTERNAL_PREFIX}meta:"
CONTENT_FIELDS = ("text", "contents", "content", "body", "abstract")


class FrameworkDocument(NamedTuple):
    id: str
    content: str | None
    metadata: dict[str, Any]
    attributes: Mapping[str, Any] = frozendict()
    """Any other data that the framework needs to rebuild its document."""


class FieldMapping:
    """Assigns content and metadata to stored fields, given the fields that an index searches."""

    def __init__(self, settings: Settings) -> None:
        settings.require_full_index("return documents to a framework")
        searched = {name.lower(): name for name in settings.searched_fields}
        self._content_candidates = [name for name in CONTENT_FIELDS if name in searched]
        self._content_candidates += [name for name in reversed(searched) if name not in CONTENT_FIELDS]
        self.content_field = searched[self._content_candidates[0]]
        self._reserved_keys = {"id", "and", "or", "not", self._content_candidates[0]}

    def get_field_name(self, key: str) -> str:
        """Return the stored field of a metadata `key`, or of a dotted path into one."""
        is_reserved = key.partition(".")[0].lower() in self._reserved_keys or key.startswith(INTERNAL_PREFIX)
        return ESCAPE_PREFIX + key if is_reserved else key

    def encode_document(self, document: FrameworkDocument) -> dict[str, Any]:
        external_id, content, metadata, attributes = document
        fields = {"id": external_id, self.content_field: content} | self.encode_metadata(external_id, metadata)
        return fields | {INTERNAL_PREFIX + name: value for name, value in attributes.items() if value is not None}

    def encode_metadata(self, external_id: str, metadata: dict[str, Any]) -> dict[str, Any]:
        for key in metadata:
            if not isinstance(key, str):
                raise InputError(f"document {external_id!r:.80}: a metadata key must be a string, got {key!r:.60}")
        return {self.get_field_name(key): value for key, value in metadata.items()}

    def decode_results(self, results: Results) -> list[FrameworkDocument]:
        return list(map(self._decode_document, results.ids, results.documents, strict=True))

    def _decode_document(self, external_id: str, stored: Mapping[str, Any]) -> FrameworkDocument:
        content_field: str | None = self.content_field
        if content_field not in stored:
            fields = {field.lower(): field for field in stored}
            content_field = next((fields[name] for name in self._content_candidates if name in fields), None)
        metadata, attributes = {}, {}
        for field, value in stored.items():
            if field.startswith(INTERNAL_PREFIX) and not field.startswith(ESCAPE_PREFIX):
                attributes[field.removeprefix(INTERNAL_PREFIX)] = value
            elif field not in ("id", content_field):
                metadata[field.removeprefix(ESCAPE_PREFIX)] = value
        content = None if content_field is None else stored[content_field]
        text = None if content is None else get_field_text(content, False)
        return FrameworkDocument(external_id, text, metadata, attributes)

"""Index statistics, computed from the manifest."""

from dataclasses import dataclass
from typing import Any

from verosim.reader.reader_manager import IndexCommit
from verosim.schema.settings import Settings
from verosim.similarity.models import Auto


@dataclass(frozen=True)
class Stats:
    documents: int
    deleted: int
    """Deleted documents that still use disk space."""
    tokens: int
    mean_length: float
    segments: int
    shards: int
    live_bytes: int
    dead_bytes: int
    """An estimate of what `compact` would reclaim: each segment's size times its fraction of deleted documents."""
    analyzer: str
    text_fields: tuple[str, ...]
    lean: bool
    default_model: str
    generation: int
    """The number of commits so far."""
    schema: dict[str, dict[str, Any]]
    """The type and the options of each declared field. An analyzer is given by its name."""


def compute_stats(commit: IndexCommit) -> Stats:
    settings, entries, collection = commit.settings, commit.manifest.segments, commit.statistics.get_field()
    dead_bytes = sum(entry.file.size * (entry.doc_count - entry.live_count) // entry.doc_count for entry in entries)
    nonempty_fields = (name for name in settings.searched_fields if commit.statistics.get_field(name).token_count)
    return Stats(
        documents=collection.doc_count,
        deleted=sum(entry.doc_count for entry in entries) - collection.doc_count,
        tokens=collection.token_count,
        mean_length=collection.token_count / max(collection.doc_count, 1),
        segments=len(entries),
        shards=settings.shards,
        live_bytes=sum(file.size for file in commit.manifest.files) - dead_bytes,
        dead_bytes=dead_bytes,
        analyzer=settings.query_analyzer.name,
        text_fields=settings.text_fields or tuple(nonempty_fields),
        lean=settings.lean,
        default_model=str(Auto().resolve(collection)),
        generation=commit.manifest.generation,
        schema={path: _describe_field(settings, path) for path in settings.fields},
    )


def _describe_field(settings: Settings, path: str) -> dict[str, Any]:
    options = settings.fields[path].to_json()
    if "analyzer" in options:
        options["analyzer"] = settings.get_analyzer(path).name
    return {name: value for name, value in options.items() if value is not None}

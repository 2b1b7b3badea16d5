"""Opens or creates the index of an adapter."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from verosim.analysis.analyzer import Analyzer
from verosim.errors import ParameterError
from verosim.index import Index, PathArgument
from verosim_storage.errors import IndexExistsError, IndexNotFoundError

type IndexSource = Index | PathArgument


class TemporaryIndex(Index):
    """Its directory is deleted with it, so a copy of a retriever must share this object and not reopen the path."""

    def __deepcopy__(self, _: object) -> Self:
        return self


def open_index(source: IndexSource) -> Index:
    return source if isinstance(source, Index) else Index.open(source)


def open_or_create_index(
    source: IndexSource | None,
    analyzer: str | Analyzer | None = None,
    text_fields: Sequence[str] | None = None,
    lean: bool | None = None,
    *,
    content_field: str | None = "text",
) -> Index:
    """A new index searches `content_field` and `text_fields`. If `source` is None, it is a `TemporaryIndex`."""
    if text_fields is not None and not isinstance(text_fields, list | tuple):
        raise ParameterError(f"text_fields must be a list of names, got {text_fields!r:.80}")

    def create_index(path: PathArgument, index_class: type[Index] = Index) -> Index:
        fields = text_fields if content_field is None else list(dict.fromkeys([*(text_fields or ()), content_field]))
        return index_class.create(path, analyzer or "english", text_fields=fields, lean=bool(lean))

    def check_settings(index: Index) -> Index:
        stored, expected_analyzer = index.settings, Analyzer(analyzer) if isinstance(analyzer, str) else analyzer
        mismatched_fields = set(text_fields or stored.searched_fields) ^ set(stored.searched_fields)
        conflicts = {
            "analyzer": expected_analyzer is not None and expected_analyzer != stored.analyzer,
            "text_fields": bool(mismatched_fields - {content_field}),
            "lean": lean is not None and lean != stored.lean,
        }
        if name := next(filter(conflicts.get, conflicts), None):
            message = f"the index at {index.path} was created with {name}={getattr(stored, name)!r}"
            raise ParameterError(f"{message}; omit {name}, or choose another directory")
        return index

    if source is None:
        directory = tempfile.mkdtemp(prefix="verosim-")
        try:
            index = create_index(directory, TemporaryIndex)
        except BaseException:
            _remove_directory(directory, os.getpid())
            raise
        weakref.finalize(index, _remove_directory, directory, os.getpid())
        return index
    with suppress(IndexNotFoundError):
        return check_settings(open_index(source))
    assert not isinstance(source, Index)
    try:
        return create_index(source)
    except IndexExistsError:
        with suppress(IndexNotFoundError):  # Another process may have created it concurrently.
            return check_settings(Index.open(source))
        raise


def _remove_directory(directory: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete its parent's index.
        shutil.rmtree(directory, ignore_errors=True)

"""Prevents a text, Markdown or HTML file from replacing the document of a different file that had the same id.

Such a file's id is its path relative to the directory that was loaded, so `a/README.md` and `b/README.md` collide
when `a` and `b` are loaded one after the other. The index therefore records a digest of each id's source path.
"""

import copy
import os
from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from verosim.errors import InputError
from verosim.indexer.bulk_loader import Loader, LoadProgress, LoadRequest
from verosim.indexer.transaction import Transaction
from verosim.ingest import ReadOptions, Split, read_batches
from verosim.ingest.detection import WHOLE_FILE_FORMATS
from verosim.schema.document_batch import slice_documents
from verosim_storage.container import ContainerReader
from verosim_storage.directory import FILE_ORIGINS_NAME, Directory

type Origins = dict[str, str]
"""The digest of each source path by the digest of its id. Digests reveal no path and no id of a deleted document."""


def read_origins(directory: Path) -> Origins:
    if not (path := directory / FILE_ORIGINS_NAME).exists():
        return {}
    container = ContainerReader(path)
    container.verify_checksums()
    return container.read_json("origins", dict[str, str])


def write_origins(directory: Directory, origins: Origins) -> None:
    directory.replace_file(FILE_ORIGINS_NAME, "origins", origins)


def track_file_origins(loader: Loader, *, allow_replacement: bool) -> Loader:
    """Wrap `loader` so that it records origins and, unless `allow_replacement`, rejects a colliding file."""

    def run_loader(transaction: Transaction, request: LoadRequest, splits: list[Split], progress: LoadProgress) -> None:
        files = [split for split in splits if split.format in WHOLE_FILE_FORMATS and split.name]
        if not files:
            loader(transaction, request, splits, progress)
            return
        origins, updates, colliding_files = read_origins(transaction.directory.path), {}, []
        # A name that is not valid Unicode is rejected when its file is read.
        doc_ids = transaction.reader.find_doc_ids([split.name.encode(errors="replace").decode() for split in files])
        for split, is_indexed in zip(files, (doc_ids >= 0).tolist(), strict=True):
            key, origin = _compute_digest(split.name), _compute_digest(split.source)
            if origins.get(key) == origin or (is_indexed and request.policy != "replace"):
                continue
            if is_indexed and key in origins and not allow_replacement:
                colliding_files.append(split)
            updates[key] = origin
        if changed_file := _find_changed_file(transaction, colliding_files, request.options):
            raise InputError(
                f"{changed_file.source}: its id {changed_file.name!r} belongs to a document that was loaded from "
                "another path. To keep both, set file_id_prefix (--file-id-prefix); to replace it, set "
                "on_duplicate='replace' (--on-duplicate replace)"
            )
        loader(transaction, request, splits, progress)
        if updates:  # Written before the commit, so that no committed document lacks its origin.
            write_origins(transaction.directory, origins | updates)

    return run_loader


def _compute_digest(text: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(text))


def _find_changed_file(transaction: Transaction, files: Sequence[Split], options: ReadOptions) -> Split | None:
    """Return the first of `files` that differs from the indexed document with its id. The others are copies."""
    if transaction.settings.lean:  # There is no stored document to compare with.
        return next(iter(files), None)
    for batch in read_batches(files, copy.replace(options, partial=True)):
        new_documents = slice_documents(batch.stored, batch.stored_ends)
        old_documents = transaction.reader.read_documents(transaction.reader.find_doc_ids(batch.ids))
        for external_id, new, old in zip(batch.ids, new_documents, old_documents, strict=True):
            if new != old:
                return next(split for split in files if split.name == external_id)
    return None

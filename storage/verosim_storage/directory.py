"""An index directory and its commit point.

The manifest is a small container that each commit replaces by an atomic rename, so readers take no lock. JSON keys are
explicit, so that renaming an attribute cannot change the file format.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from verosim_storage.container import ContainerReader, ContainerWriter, FileRef
from verosim_storage.errors import (
    DamagedIndexError,
    IndexExistsError,
    IndexNotFoundError,
    MissingFileError,
    StorageError,
    translate_os_errors,
)
from verosim_storage.write_lock import LOCK_FILE_NAMES, FileLock, WriteLock

MANIFEST_FILE_NAME = "catalog.lmdb"
PENDING_MANIFEST_NAME = "unfinished-backup.lmdb"
"""A backup's manifest until its files are complete. It distinguishes them from an index that lost its manifest."""
FILE_ORIGINS_NAME = "file-origins.lmdb"
INDEX_FILE_PATTERN = re.compile(r"[0-9a-f]{24}\.(segment|deletions|tmp|merging)")
MERGE_MARKER_SUFFIX = ".merging"

type CommitToken = tuple[int, int, int]


class SegmentEntry(msgspec.Struct, frozen=True):
    file: FileRef = msgspec.field(name="file")
    shard: int = msgspec.field(name="shard")
    doc_count: int = msgspec.field(name="documents")
    live_count: int = msgspec.field(name="live")
    totals: dict[str, int] = msgspec.field(name="totals")
    """Sums over the live documents, with keys that the engine defines."""
    live_docs_file: FileRef | None = msgspec.field(name="deletions", default=None)


class Manifest(msgspec.Struct, frozen=True):
    generation: int = msgspec.field(name="generation")
    settings: dict[str, Any] = msgspec.field(name="settings")
    segments: tuple[SegmentEntry, ...] = msgspec.field(name="segments", default=())
    retired_fields: tuple[str, ...] = msgspec.field(name="retired_fields", default=())
    """The fields that only the documents of removed segments had."""

    @property
    def files(self) -> set[FileRef]:
        return {file for entry in self.segments for file in (entry.file, entry.live_docs_file) if file is not None}


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest_path = path / MANIFEST_FILE_NAME
        self._encoded_manifest_path = os.fsencode(self._manifest_path)

    def create_and_lock(self) -> WriteLock:
        """Create the directory, or check that it is empty, and lock it for the first commit."""
        with translate_os_errors("create", self.path):
            self._check_empty()
            missing_directories = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            for path in missing_directories:
                sync_directory(path.parent)
            lock = WriteLock(self.path, timeout=60)
            try:
                self._check_empty()
                self._delete_unfinished_backup()
            except BaseException:
                lock.release()
                raise
        return lock

    def _check_empty(self) -> None:
        if self.path.is_file():
            raise IndexExistsError(f"{self.path} is a file; an index needs a new or empty directory")
        names = self._list_files() if self.path.exists() else set()
        if MANIFEST_FILE_NAME in names:
            raise IndexExistsError(f"{self.path} already contains an index; open it, or choose another directory")
        if PENDING_MANIFEST_NAME in names:
            names -= {PENDING_MANIFEST_NAME, FILE_ORIGINS_NAME, *filter(INDEX_FILE_PATTERN.fullmatch, names)}
        # An interrupted creation leaves lock files and a temporary manifest.
        if not all(INDEX_FILE_PATTERN.fullmatch(name) and name.endswith(".tmp") for name in names - {*LOCK_FILE_NAMES}):
            raise IndexExistsError(f"{self.path} is not empty; an index needs a new or empty directory")

    def create_index(self, manifest: Manifest) -> None:
        lock = self.create_and_lock()
        try:
            self.write_manifest(manifest)
        finally:
            self.delete_unreferenced_files(())
            lock.release()

    @contextmanager
    def receive_backup(self, manifest: Manifest) -> Iterator[None]:
        """Commit `manifest` once the block has copied its files. The caller holds the lock of `create_and_lock`."""
        try:
            self.replace_file(PENDING_MANIFEST_NAME, "manifest", manifest, size_remainder=manifest.generation)
            yield
            self._rename_durably(self.path / PENDING_MANIFEST_NAME, MANIFEST_FILE_NAME)
        except BaseException:
            with suppress(OSError):
                self._delete_unfinished_backup()
            raise
        finally:
            self.delete_unreferenced_files(file.name for file in manifest.files)

    def _delete_unfinished_backup(self) -> None:
        if PENDING_MANIFEST_NAME in (names := self._list_files()):
            for name in {*filter(INDEX_FILE_PATTERN.fullmatch, names), *names & {FILE_ORIGINS_NAME}}:
                (self.path / name).unlink()
            sync_directory(self.path)  # The pending manifest must outlast the files that it accounts for.
            (self.path / PENDING_MANIFEST_NAME).unlink()

    def delete_if_unused(self) -> bool:
        """Undo `create_and_lock` and the first commit, unless anything was written since."""
        lock = WriteLock(self.path, timeout=0)
        try:
            if self.read_manifest().generation or self._list_files() - {MANIFEST_FILE_NAME, *LOCK_FILE_NAMES}:
                return False
            self._manifest_path.unlink()
        finally:
            lock.release()
        for name in LOCK_FILE_NAMES:
            (self.path / name).unlink(missing_ok=True)
        return True

    def _list_files(self) -> set[str]:
        return set(os.listdir(self.path))  # noqa: PTH208 (every commit calls this, and `Path` objects are slow)

    def get_commit_token(self) -> CommitToken | None:
        """Return a value that changes with every commit, at the cost of one system call."""
        try:
            status = os.stat(self._encoded_manifest_path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def read_manifest(self) -> Manifest:
        try:
            container = ContainerReader(self._manifest_path)
        except StorageError as error:
            with translate_os_errors("read", self.path):
                self._diagnose_missing_manifest(error)
            raise
        container.verify_checksums()
        return container.read_json("manifest", Manifest)

    def _diagnose_missing_manifest(self, error: StorageError) -> None:
        if not self.path.is_dir():
            cause = "it is a file, not a directory" if self.path.exists() else "there is no such directory"
            raise IndexNotFoundError(f"no index at {self.path}: {cause}") from None
        if isinstance(error, MissingFileError):
            if PENDING_MANIFEST_NAME in (names := self._list_files()):
                raise IndexNotFoundError(f"no index at {self.path}: it is an unfinished backup") from None
            if any(name.endswith(".segment") and INDEX_FILE_PATTERN.fullmatch(name) for name in names):
                raise DamagedIndexError(f"{self._manifest_path} is missing, but the directory has segments") from None
            raise IndexNotFoundError(f"no index at {self.path}: the directory has no {MANIFEST_FILE_NAME}") from None

    def create_container(self, extension: str) -> ContainerWriter:
        """Start a file with a name that is never reused."""
        return ContainerWriter(self.path / f"{os.urandom(12).hex()}.{extension}")

    def open_container(self, file: FileRef) -> ContainerReader:
        return ContainerReader(self.path / file.name, file)

    def write_manifest(self, manifest: Manifest) -> None:
        """Commit. The caller holds the write lock, and every file that `manifest` references is finished."""
        # Inodes are reused and timestamps are coarse, so consecutive manifests also differ in size.
        self.replace_file(MANIFEST_FILE_NAME, "manifest", manifest, size_remainder=manifest.generation)

    def replace_file(self, name: str, key: str, record: Any, size_remainder: int = 0) -> None:
        """Atomically and durably replace the file `name` by a container with one JSON record."""
        writer = self.create_container("tmp")
        writer.put(key, msgspec.json.encode(record))
        writer.finish(size_remainder)
        self._rename_durably(writer.path, name)

    def _rename_durably(self, path: Path, name: str) -> None:
        with translate_os_errors("commit to", self.path):
            sync_directory(self.path)  # The record must not survive a crash without the files that it references.
            path.replace(self.path / name)
            sync_directory(self.path)

    def delete_unreferenced_files(self, referenced_names: Iterable[str], *, is_synced: bool = False) -> None:
        """Delete all other index files, except those of running merges. The caller holds the write lock.

        The next call retries any failure. `is_synced` means that the caller has just written the manifest, which
        synced the directory.
        """
        with suppress(OSError):
            names = list(filter(INDEX_FILE_PATTERN.fullmatch, self._list_files().difference(referenced_names)))
            for marker in [name for name in names if name.endswith(MERGE_MARKER_SUFFIX)]:
                with closing(FileLock(self.path / marker)) as lock:
                    if not lock.is_acquired:
                        names = [name for name in names if not name.startswith(marker.partition(".")[0])]
            if names and not is_synced:
                sync_directory(self.path)  # A crash must not restore a manifest that references them.
            for name in names:
                with suppress(OSError):  # Windows cannot delete a file that a reader has mapped.
                    (self.path / name).unlink()


class MergeOutput:
    """A segment that is written without the write lock. The caller holds that lock during construction.

    A locked marker file with the same stem protects it from `delete_unreferenced_files` while its process lives.
    """

    def __init__(self, directory: Directory) -> None:
        self.container = directory.create_container("segment")
        self._marker_path = self.container.path.with_suffix(MERGE_MARKER_SUFFIX)
        with translate_os_errors("write", self._marker_path):
            self._marker = FileLock(self._marker_path)
        try:
            self.container.create_file()
        except BaseException:
            self.discard()
            raise

    @property
    def is_reserved(self) -> bool:
        """False after `release`, and once the files or their directory have been deleted."""
        return self._marker.is_held and os.access(self.container.path, os.F_OK)

    def release(self) -> None:
        self._marker.close()
        with suppress(OSError):  # `delete_unreferenced_files` tries again.
            self._marker_path.unlink()

    def discard(self) -> None:
        self.container.close()
        with suppress(OSError):
            self.container.path.unlink()
        self.release()


def sync_directory(path: Path) -> None:
    """Make the directory's entries durable. Windows cannot open a directory, and journals its entries itself."""
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

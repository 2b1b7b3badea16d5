"""Reads an outdated index in a read-only directory through a converted temporary copy."""

import logging
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from verosim.indexer.config import MemoryBudget
from verosim.migration.conversion import convert_commit
from verosim.migration.format_1 import Format1Commit
from verosim.migration.upgrade import format_upgrade_command, is_outdated
from verosim.reader.reader_manager import IndexCommit, ReaderManager
from verosim_storage.directory import CommitToken, Directory
from verosim_storage.errors import DamagedIndexError, StorageError, translate_os_errors
from verosim_storage.write_lock import LOCK_FILE_NAMES


def is_writable(directory: Directory) -> bool:
    paths = [directory.path, *(directory.path / name for name in LOCK_FILE_NAMES)]
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


class ConvertingReaderManager(ReaderManager):
    """Converts each commit that the directory's owner makes, and reads the directory itself once it is upgraded."""

    def __init__(self, source: Directory, budget: MemoryBudget) -> None:
        super().__init__(source)
        self._source, self._budget, self._lock = source, budget, threading.Lock()
        self._source_token: CommitToken | None = None

    def get_latest_commit(self, *, force_read: bool = False) -> IndexCommit:
        if self._source_token is None or self._source_token != self._source.get_commit_token():
            with self._lock:
                self._follow_source()
        return super().get_latest_commit(force_read=force_read)

    def _follow_source(self) -> None:
        token = self._source.get_commit_token()
        while token is None or token != self._source_token:
            try:
                directory = self._convert_source() if is_outdated(self._source) else self._source
            except DamagedIndexError:  # Without the write lock, a commit may replace the files that are being read.
                token, stale_token = self._source.get_commit_token(), token
                if token == stale_token:
                    raise
            else:
                self.directory, self._current, self._source_token = directory, (None, None), token
                return

    def _convert_source(self) -> Directory:
        """The copy is deleted with the returned object, which every commit that is read from it references."""
        source = Format1Commit(self._source.path)
        logging.getLogger("verosim").warning(
            f"{source.path} has format 1 and is read-only, so each open converts it into a temporary directory; "
            f"run {format_upgrade_command(self._source)} with write access to convert it once"
        )
        with translate_os_errors("create a temporary copy of", source.path):
            copy = Directory(Path(tempfile.mkdtemp(prefix="verosim-upgrade-")))
        delete_copy = weakref.finalize(copy, _delete_copy, copy.path, os.getpid())
        try:
            copy.write_manifest(convert_commit(source, copy, self._budget))
        except BaseException:
            delete_copy()
            raise
        return copy

    def check_writable(self) -> None:
        if is_outdated(self._source):
            raise StorageError(
                f"cannot write to {self._source.path}: it has format 1 and was opened read-only; "
                f"run {format_upgrade_command(self._source)} with write access"
            )
        self.get_latest_commit()  # Leaves the copy.


def _delete_copy(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete its parent's copy.
        shutil.rmtree(path, ignore_errors=True)

"""The write lock. It is an operating system lock, so it is released when its process exits."""

import os
import time
from contextlib import closing
from io import FileIO
from pathlib import Path
from weakref import WeakSet

lazy from filelock import lock_descriptor, unlock_descriptor

from verosim_storage.errors import LockTimeoutError, translate_os_errors

LOCK_FILE_NAMES = QUEUE_LOCK_NAME, WRITE_LOCK_NAME, MERGE_LOCK_NAME = "queue.lock", "write.lock", "merge.lock"
MERGE_COMMIT_TIMEOUT_SECONDS = 60.0
"""A merge commits in milliseconds, unless its process is suspended."""
POLL_SECONDS = 0.002

_open_files: WeakSet[FileIO] = WeakSet()


class FileLock:
    """An attempt to lock a file until `deadline`, against other threads and processes alike.

    The lock is held until `close` or garbage collection.
    """

    def __init__(self, path: Path, deadline: float = 0) -> None:
        self._path, self._file = path, _acquire_lock(path, deadline)
        self.is_acquired = self._file is not None

    @property
    def is_held(self) -> bool:
        """False also once the file or its directory is deleted or replaced, since other writers can then lock it."""
        try:
            return bool(self._file and os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()))
        except OSError, ValueError:
            return False

    def close(self) -> None:
        if self._file is not None and not self._file.closed:
            with self._file:
                unlock_descriptor(self._file.fileno())


class WriteLock:
    """Held from construction until `release` or garbage collection.

    With `is_merge`, the holder only commits a background merge. It does not wait, and it also holds the merge lock,
    which signals to writers that this time does not count towards their `timeout`.
    """

    def __init__(self, directory: Path, timeout: float, *, is_merge: bool = False) -> None:
        with translate_os_errors("write to", directory):
            self._merge_lock = FileLock(directory / MERGE_LOCK_NAME) if is_merge else None
            if self._merge_lock is None:
                lock = _wait_for_write_lock(directory, time.monotonic() + timeout)
            else:
                lock = FileLock(directory / WRITE_LOCK_NAME) if self._merge_lock.is_acquired else None
        if lock is None or not lock.is_acquired:
            if self._merge_lock:
                self._merge_lock.close()
            raise LockTimeoutError(
                f"another writer has held the write lock of {directory} for more than timeout={timeout:g} s"
            )
        self._lock = lock

    @property
    def is_held(self) -> bool:
        return self._lock.is_held

    def release(self) -> None:
        self._lock.close()
        if self._merge_lock:
            self._merge_lock.close()


def _wait_for_write_lock(directory: Path, deadline: float) -> FileLock | None:
    # The next writer holds the queue lock while it waits, so one that commits in a loop cannot starve it.
    with closing(FileLock(directory / QUEUE_LOCK_NAME, deadline)) as queue:
        if not queue.is_acquired:
            return None
        lock = FileLock(directory / WRITE_LOCK_NAME, deadline)
        if lock.is_acquired or not (directory / MERGE_LOCK_NAME).exists():
            return lock
        with closing(FileLock(directory / MERGE_LOCK_NAME, time.monotonic() + MERGE_COMMIT_TIMEOUT_SECONDS)):
            return FileLock(directory / WRITE_LOCK_NAME)


def _acquire_lock(path: Path, deadline: float) -> FileIO | None:
    file = path.open("ab", buffering=0)
    _open_files.add(file)
    try:
        while not lock_descriptor(file.fileno(), blocking=False):
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(POLL_SECONDS)
    except BaseException:
        file.close()
        raise
    return file


def _close_inherited_files() -> None:
    """A forked child shares its parent's locks, and would hold them after the parent exits."""
    for file in list(_open_files):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_files)

"""Upgrades an index in place.

The new segments are written beside the old ones, and replacing the manifest is the only step that changes the index.
Before it they are unreferenced files, which the next upgrade or a writer of release 1.0 deletes.
"""

import logging
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from filelock import FileLock, Timeout

from verosim.indexer.bulk_loader import ProgressCallback
from verosim.indexer.checkpoint import CHECKPOINT_FILE_NAME
from verosim.indexer.config import MemoryBudget
from verosim.indexer.transaction import Transaction
from verosim.migration.conversion import convert_commit
from verosim.migration.format_1 import Format1Commit
from verosim.reader.reader_manager import ReaderManager
from verosim_storage.container import FORMAT_VERSION
from verosim_storage.directory import Directory
from verosim_storage.errors import (
    DamagedIndexError,
    LockTimeoutError,
    OutdatedFormatError,
    StorageError,
    translate_os_errors,
)
from verosim_storage.write_lock import WriteLock

UPGRADE_LOCK_NAME = "upgrade.lock"

logger = logging.getLogger("verosim")


def is_outdated(directory: Directory) -> bool:
    try:
        directory.read_manifest()
    except OutdatedFormatError:
        return True
    return False


def format_upgrade_command(directory: Directory) -> str:
    return f"`verosim upgrade {shlex.quote(str(directory.path))}`"


def upgrade_directory(
    directory: Directory, budget: MemoryBudget, timeout: float, progress: ProgressCallback | None = None
) -> bool:
    """Return whether this call upgraded the index."""
    if is_outdated(directory):
        with _hold_upgrade_lock(directory):
            if is_outdated(directory) and _upgrade_under_write_lock(directory, budget, timeout, progress):
                return True
    # Closing a transaction deletes the old segments that an upgrade left if it was killed after its commit.
    with suppress(StorageError, OSError), closing(Transaction(ReaderManager(directory), budget, 0)) as transaction:
        transaction.commit()
        (directory.path / UPGRADE_LOCK_NAME).unlink(missing_ok=True)
    return False


@contextmanager
def _hold_upgrade_lock(directory: Directory) -> Iterator[None]:
    """Wait for another upgrade without a timeout, since it always ends. Only the write lock guards the files."""
    lock = FileLock(path := directory.path / UPGRADE_LOCK_NAME)
    with translate_os_errors("upgrade", directory.path):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info(f"waiting for another process to upgrade {directory.path}")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            path.unlink()


def _upgrade_under_write_lock(
    directory: Directory, budget: MemoryBudget, timeout: float, progress: ProgressCallback | None
) -> bool:
    with ExitStack() as stack:
        try:
            lock = WriteLock(directory.path, timeout)
        except LockTimeoutError as error:
            raise LockTimeoutError(f"cannot upgrade from format 1: {error}; stop that writer and try again") from None
        stack.callback(lock.release)
        if not is_outdated(directory):
            return False
        source = Format1Commit(directory.path)
        logger.warning(
            f"upgrading {directory.path} ({source.doc_count:,} documents) from format 1 to {FORMAT_VERSION}; "
            "this happens once, and release 1.0 cannot open the result"
        )
        old_names = source.list_file_names()
        directory.delete_unreferenced_files(old_names)
        stack.callback(_delete_obsolete_files, directory, lock, old_names)
        try:
            manifest = convert_commit(source, directory, budget, progress)
        except DamagedIndexError:
            raise
        except StorageError as error:
            raise StorageError(
                f"{error}; the index is still in format 1, and its upgrade needs free space of up to three times its "
                f"{source.size:,} bytes"
            ) from error
        if not lock.is_held:
            raise StorageError(f"cannot upgrade {directory.path}: it or its lock was deleted or replaced")
        directory.write_manifest(manifest)
    logger.info(f"upgraded {directory.path}")
    return True


def _delete_obsolete_files(directory: Directory, lock: WriteLock, old_names: set[str]) -> None:
    """Keep the files of whichever manifest is on disk, since a commit that raised may have replaced it."""
    if not lock.is_held:
        return
    with suppress(StorageError, OSError):
        if is_outdated(directory):
            directory.delete_unreferenced_files(old_names)
            return
        directory.delete_unreferenced_files(file.name for file in directory.read_manifest().files)
        if (checkpoint_path := directory.path / CHECKPOINT_FILE_NAME).exists():
            checkpoint_path.unlink()
            logger.warning(f"{directory.path} had an interrupted load, which will resume from the start of its input")

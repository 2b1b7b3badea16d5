"""Output files and directories that appear under their final name only when they are complete and durable."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh32_hexdigest

from verosim.errors import ParameterError
from verosim_storage.directory import sync_directory
from verosim_storage.errors import StorageError, translate_os_errors

PARTIAL_SUFFIX = ".partial"


@contextmanager
def open_atomic_output(path: Path, *, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Open a hidden file that is synced and renamed to `path` if the block succeeds, and removed otherwise.

    Without `overwrite`, raises `ParameterError` if `path` exists, also if it was created while the block ran.
    """
    with translate_os_errors("write", path):
        if not overwrite:
            _require_absent(path)
        with reserve_partial_path(path) as partial_path:
            with partial_path.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                partial_path.replace(path)
            else:
                _link_exclusively(partial_path, path)


@contextmanager
def reserve_partial_path(path: Path) -> Iterator[Path]:
    """Yield an unused sibling of `path`, at which the block builds a file or directory and then renames it to `path`.

    Removes the partial output of earlier writers, so of two concurrent writers only the later one succeeds.
    """
    prefix = f".{path.name[:40]}.{xxh32_hexdigest(os.fsencode(path.name))}"
    partial_path = path.with_name(f"{prefix}{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    for stale_path in list(path.parent.glob(f"{glob.escape(prefix)}*{PARTIAL_SUFFIX}")):
        with suppress(OSError):
            # Renaming first prevents a live writer from publishing a directory that is partly removed.
            stale_path.rename(partial_path)
        _remove_path(partial_path)
    try:
        yield partial_path
    except FileNotFoundError as error:
        if path.parent.is_dir() and not partial_path.exists():
            raise StorageError(f"cannot write {path}: another process removed its temporary copy") from error
        raise
    finally:
        _remove_path(partial_path)
    with suppress(PermissionError):  # A directory without read permission cannot be opened for syncing.
        sync_directory(path.parent)


def _require_absent(path: Path) -> None:
    if path.exists(follow_symlinks=False):
        raise ParameterError(f"{path} already exists; remove it or choose another name")


def _link_exclusively(partial_path: Path, path: Path) -> None:
    """Link `partial_path` to `path`. Unlike a POSIX rename, a hard link fails if that name exists."""
    try:
        path.hardlink_to(partial_path)
    except OSError:
        _require_absent(path)
        partial_path.rename(path)  # FAT and some network file systems have no hard links.


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()

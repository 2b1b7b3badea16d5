"""Backups of one commit, which do not block writers."""

import os
from pathlib import Path

from verosim.formats.atomic_output import reserve_partial_path
from verosim.reader.reader_manager import IndexCommit
from verosim.tools.file_origins import read_origins, write_origins
from verosim_storage.container import ContainerReader
from verosim_storage.directory import Directory
from verosim_storage.errors import DamagedIndexError, translate_os_errors


def create_backup(commit: IndexCommit, path: Path) -> None:
    """Copy `commit` to `path`, which is an index only once the copy is complete and durable."""
    with translate_os_errors("create", path):
        if path.exists(follow_symlinks=False):
            # An existing directory may be a mount point or have its own permissions, so it is not replaced.
            _copy_commit(commit, Directory(path))
            return
        with reserve_partial_path(path) as partial_directory:
            _copy_commit(commit, Directory(partial_directory))
            partial_directory.rename(path)  # Fails if a file or a non-empty directory has appeared there.


def collect_containers(commit: IndexCommit) -> set[ContainerReader]:
    return {file for s in commit.reader.segments for file in (s.core.container, s.live_docs_file) if file}


def _copy_commit(commit: IndexCommit, directory: Directory) -> None:
    lock = directory.create_and_lock()
    try:
        with directory.receive_backup(commit.manifest):
            for container in collect_containers(commit):
                _copy_container(container, directory.path / container.ref.name)
            if origins := read_origins(commit.directory.path):
                write_origins(directory, origins)
    finally:
        lock.release()


def _copy_container(container: ContainerReader, path: Path) -> None:
    """Verify the copy, because the source may have been corrupted after its blocks were first verified."""
    container.check_size()
    with translate_os_errors("write", path), path.open("xb") as file:
        file.write(container.data)
        file.flush()
        os.fsync(file.fileno())
    try:
        ContainerReader(path, container.ref).verify_checksums()
    except DamagedIndexError as error:
        raise container.create_corruption_error("its copy has a checksum mismatch") from error

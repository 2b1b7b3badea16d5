"""The root of the exception hierarchy, and the storage exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class VerosimError(Exception):
    """The base class of every exception that Verosim raises."""


class StorageError(VerosimError):
    """A file system operation failed."""


class IndexNotFoundError(StorageError):
    """The path contains no Verosim index."""


class IndexExistsError(StorageError):
    """The path is already in use."""


class DamagedIndexError(StorageError):
    """An index file is missing, truncated or corrupt."""


class MissingFileError(DamagedIndexError):
    """A file that a manifest references does not exist, possibly because a later commit deleted it."""


class IndexVersionError(StorageError):
    """The index has a format version that this release does not support."""


class OutdatedFormatError(IndexVersionError):
    """The index has an earlier format version, and must be migrated before it is read."""


class LockTimeoutError(StorageError):
    """Another writer held the write lock for longer than the timeout."""


@contextmanager
def translate_os_errors(action: str, path: Path, other_type: type[Exception] = OSError) -> Iterator[None]:
    """Raise a `StorageError` for an `OSError`, or an exception of `other_type`, inside the block."""
    try:
        yield
    except VerosimError:
        raise
    except (OSError, other_type) as error:
        raise StorageError(f"cannot {action} {path}: {getattr(error, 'strerror', None) or error}") from error

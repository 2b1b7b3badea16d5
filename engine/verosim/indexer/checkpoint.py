"""The checkpoint from which an interrupted load resumes."""

import msgspec

from verosim_storage.container import ContainerReader, FileRef
from verosim_storage.directory import Directory
from verosim_storage.errors import DamagedIndexError, OutdatedFormatError

CHECKPOINT_FILE_NAME = "unfinished-load.lmdb"


class LoadCheckpoint(msgspec.Struct, frozen=True):
    fingerprint: str = msgspec.field(name="fingerprint")
    """A digest of the input and the read options."""
    batch_bytes: int = msgspec.field(name="batch_bytes")
    batch_count: int = msgspec.field(name="batches")
    segments: list[tuple[FileRef, int]] = msgspec.field(name="segments")
    """The segments of the first `batch_count` batches, each with its shard."""


def read_checkpoint(directory: Directory) -> LoadCheckpoint | None:
    """Return None if the checkpoint is missing, corrupt or of an earlier format, so that the load starts again."""
    try:
        return ContainerReader(directory.path / CHECKPOINT_FILE_NAME).read_json("journal", LoadCheckpoint)
    except DamagedIndexError, OutdatedFormatError:
        return None


def write_checkpoint(directory: Directory, checkpoint: LoadCheckpoint) -> None:
    directory.replace_file(CHECKPOINT_FILE_NAME, "journal", checkpoint)

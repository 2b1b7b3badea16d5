"""Input splits: the units of input that can be read independently."""

from dataclasses import dataclass
from typing import Any, NamedTuple

STDIN = "-"
DATASET = "irds"


@dataclass(frozen=True)
class Split:
    """A file, a member of a zip archive or a range of complete records in a file, which any process can read."""

    path: str
    """An absolute path, `STDIN`, or an ir_datasets id."""
    name: str
    """The path relative to the source argument, which is the id of a file that is one document."""
    format: str | None
    """None for a stream, whose format is detected when it is read."""
    size: int | None = None
    """Bytes on disk."""
    mtime_ns: int | None = None
    member: str | None = None
    start: int = 0
    stop: int | None = None
    """With `start`, a range of bytes, or of row groups in Parquet. None stands for the end of the file."""
    lines_before: int | None = 0
    """None if the lines before `start` are counted only when an error message needs them."""
    partition: tuple[tuple[str, Any], ...] = ()
    """The fields that `key=value` directories give to every record."""

    @property
    def source(self) -> str:
        """The name of this input in messages."""
        if self.path == STDIN:
            return "<stdin>"
        return self.path if self.member is None else f"{self.path}/{self.member}"

    @property
    def fingerprint(self) -> str | None:
        """A string that changes when the input does; None for a stream, which cannot be read again."""
        if self.format == DATASET:
            return f"{DATASET}:{self.path}"
        if self.size is None:
            return None
        return ascii((self.source, self.name, self.start, self.stop, self.size, self.mtime_ns))


class SkippedFile(NamedTuple):
    path: str
    reason: str


class SplitPlan(list[Split]):
    """Splits in reading order, and the files and directories that were skipped."""

    def __init__(self) -> None:
        super().__init__()
        self.skipped: list[SkippedFile] = []

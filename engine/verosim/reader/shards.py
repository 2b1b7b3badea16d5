"""The interface for running a task on every shard of a commit, and its implementation in this process."""

from collections.abc import Callable
from typing import Concatenate, NamedTuple, Protocol

from verosim.reader.index_reader import IndexReader


class Shards(Protocol):
    @property
    def is_distributed(self) -> bool:
        """Whether a shard's statistics may differ from those of the whole index."""

    def map[**P, Result](
        self, task: Callable[Concatenate[IndexReader, P], Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[Result]:
        """Run `task` with the reader of each shard, in one round trip."""


class LocalShard(NamedTuple):
    """All segments as one shard."""

    reader: IndexReader
    is_distributed: bool = False

    def map[**P, Result](
        self, task: Callable[Concatenate[IndexReader, P], Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[Result]:
        self.reader.check_file_sizes()
        return [task(self.reader, *args, **kwargs)]

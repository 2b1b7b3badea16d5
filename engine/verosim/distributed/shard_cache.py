"""A worker's cache of open shard readers."""

import pickle
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from verosim.cancellation import cancellation_predicate
from verosim.distributed.connection import create_cancellation_predicate
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import open_segments
from verosim_storage.directory import Directory, SegmentEntry

MAX_VERSIONS_PER_SHARD = 2
"""The latest, and one for a search or a snapshot that began before it."""
IDLE_TIMEOUT = 600


class ShardVersion(NamedTuple):
    path: Path
    shard: int
    encoded_entries: bytes
    """JSON, which a worker decodes only on a cache miss."""


_lock = threading.Lock()
_readers: dict[ShardVersion, tuple[IndexReader, float]] = {}
"""Each with its time of last use, least recently used first."""
_eviction_thread: threading.Thread | None = None


def run_shard_task(version: ShardVersion, pickled_task: bytes) -> Any:
    task, args, kwargs = pickle.loads(pickled_task)
    with cancellation_predicate.set(create_cancellation_predicate()):
        return task(_get_reader(version), *args, **kwargs)


def _get_reader(version: ShardVersion) -> IndexReader:
    global _eviction_thread
    with _lock:
        reader = _readers.pop(version)[0] if version in _readers else _open_reader(version)
        _readers[version] = reader, time.monotonic()
        if _eviction_thread is None:
            _eviction_thread = threading.Thread(target=_evict_idle_readers, name="verosim-eviction", daemon=True)
            _eviction_thread.start()
    return reader


def _evict_idle_readers() -> None:
    """Close each reader after `IDLE_TIMEOUT` seconds without use, because a deleted file uses space while open."""
    global _eviction_thread
    while True:
        with _lock:
            if (oldest := next(iter(_readers), None)) is None:
                _eviction_thread = None
                return
            if (delay := _readers[oldest][1] + IDLE_TIMEOUT - time.monotonic()) <= 0:
                del _readers[oldest]
        time.sleep(max(delay, 0))


def _open_reader(version: ShardVersion) -> IndexReader:
    other_versions = [other for other in _readers if (other.path, other.shard) == (version.path, version.shard)]
    reusable = [segment for other in other_versions for segment in _readers[other][0].segments]
    entries = msgspec.json.decode(version.encoded_entries, type=list[SegmentEntry])
    reader = IndexReader(open_segments(Directory(version.path), entries, reusable))
    for other in other_versions[: 1 - MAX_VERSIONS_PER_SHARD]:
        del _readers[other]
    return reader

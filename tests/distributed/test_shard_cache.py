import threading
import weakref

import msgspec

from verosim.distributed import shard_cache
from verosim_storage.directory import Directory


def test_shard_cache_evicts_idle_reader_without_another_request(create_index, monkeypatch):
    monkeypatch.setattr(shard_cache, "IDLE_TIMEOUT", 0.05)
    index = create_index({"a": "wing"})
    version = shard_cache.ShardVersion(
        index.path, 0, msgspec.json.encode(Directory(index.path).read_manifest().segments)
    )
    for _ in range(2):  # The second request restarts the eviction thread.
        released = threading.Event()
        weakref.finalize(shard_cache._get_reader(version).segments[0].core, released.set)
        assert released.wait(timeout=30)

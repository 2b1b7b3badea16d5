"""The process's cache of what is derived from a segment in memory, such as the column of a searched field."""

import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, cast

from cachetools import LRUCache

MAX_CACHE_BYTES = 256 << 20
ITEM_OVERHEAD_BYTES = 4096

_cache: LRUCache[Hashable, tuple[Any, int]] = LRUCache(MAX_CACHE_BYTES, itemgetter(1))
_lock = threading.Lock()


def get_or_compute[Value](key: Hashable, compute: Callable[[], tuple[Value, int]]) -> Value:
    """`compute` returns a value and its size in bytes. Neither `key` nor the value may keep a segment open."""
    with _lock:
        item = _cache.get(key)
    if item is not None:
        return cast(Value, item[0])
    value, size = compute()
    if size + ITEM_OVERHEAD_BYTES <= _cache.maxsize:
        with _lock:
            _cache[key] = value, size + ITEM_OVERHEAD_BYTES
    return value

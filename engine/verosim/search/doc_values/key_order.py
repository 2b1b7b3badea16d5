"""A column's values in the order of a domain in which the dictionary is not sorted, such as an adapter's."""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import I64
from verosim.codec.doc_values.column import Column
from verosim.query.filters import Interval
from verosim.schema.values import KeyFunction
from verosim.search.doc_values.cache import get_or_compute

BYTES_PER_KEY = 56


class KeyOrder(NamedTuple):
    keys: list[Any]
    """Sorted. A value without a key is omitted."""
    codes: I64

    def find_codes(self, interval: Interval) -> I64:
        _, low, high, low_open, high_open = interval
        start = 0 if low is None else (bisect_right if low_open else bisect_left)(self.keys, low)
        stop = len(self.keys) if high is None else (bisect_left if high_open else bisect_right)(self.keys, high)
        return self.codes[start:stop]


def get_key_order(column: Column, get_key: KeyFunction) -> KeyOrder:
    def sort_values() -> tuple[KeyOrder, int]:
        keys = list(map(get_key, column.read_values(np.arange(column.scalar_count))))
        codes = sorted((code for code, key in enumerate(keys) if key is not None), key=keys.__getitem__)
        size = BYTES_PER_KEY * len(codes) + sum(len(key) for key in keys if isinstance(key, str))
        return KeyOrder(list(map(keys.__getitem__, codes)), np.array(codes, np.int64)), size

    return get_or_compute((column.cache_key, get_key), sort_values)

from verosim.bounded_cache import BoundedCache


def test_bounded_cache_evicts_all_items_when_full():
    cache = BoundedCache(2)
    cache["a"], cache["b"] = 1, 2
    assert (cache, cache.is_full) == ({"a": 1, "b": 2}, True)
    cache["c"] = 3
    assert (cache, cache.is_full) == ({"c": 3}, False)

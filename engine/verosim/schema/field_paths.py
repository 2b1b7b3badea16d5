"""Resolves dotted paths in documents. A path descends through objects and lists, and a key can itself contain dots."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any


def list_prefixes(path: str) -> list[str]:
    """Return `path` and each part of it that precedes a dot."""
    return [path, *(path[:index] for index, character in enumerate(path) if character == ".")]


def split_path(path: str) -> Iterator[tuple[str, str]]:
    """Yield each split of `path` into a key and a subpath, starting with `path` itself and an empty subpath."""
    return ((key, path[len(key) + 1 :]) for key in list_prefixes(path) if f"{key}." != path)


def is_nested(path: str, keys: Collection[str]) -> bool:
    """Return whether `path` descends into one of the top-level `keys`."""
    return "." in path and any(subpath and key in keys for key, subpath in split_path(path))


def find_entries(value: Any, path: str) -> list[tuple[Any, str]]:
    """Return each object within `value` that has the last key of `path`, with that key."""
    if type(value) is not dict:
        if isinstance(value, list | tuple):
            return [entry for item in value for entry in find_entries(item, path)]
        if not isinstance(value, Mapping):
            return []
    entries, dot = [(value, path)] if path in value else [], -1
    while (dot := path.find(".", dot + 1)) > 0:
        if (child := value.get(path[:dot])) is not None:
            entries += find_entries(child, path[dot + 1 :])
    return entries


def list_values(document: Any, path: str) -> list[Any]:
    """Return the values at `path`, with each list replaced by its items."""
    values: list[Any] = []
    for parent, key in find_entries(document, path):
        value = parent[key]
        values += value if isinstance(value, list | tuple) else (value,)
    return values


def list_batch_values(objects: Sequence[dict[str, Any]], path: str) -> list[Any]:
    """Return `list_values` of all `objects` in no particular order, possibly with additional nulls.

    Each step processes the whole batch, which avoids a function call per document.
    """
    found = []
    for key, subpath in split_path(path):
        values: list[Any] = list(map(dict.get, objects, repeat(key)))
        found += list_batch_values(_list_objects(values), subpath) if subpath else _flatten_lists(values)
    return found


def _list_objects(values: list[Any]) -> list[dict[str, Any]]:
    while list in (types := set(map(type, values))):
        values = _flatten_lists(values)
    return values if types == {dict} else [value for value in values if type(value) is dict]


def _flatten_lists(values: list[Any]) -> list[Any]:
    if list not in (types := set(map(type, values))):
        return values
    if types == {list}:
        return list(chain.from_iterable(values))
    return [item for value in values for item in (value if type(value) is list else (value,))]

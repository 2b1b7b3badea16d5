"""The fields that only deleted documents had. The manifest lists them, so that using one is not an error."""

from collections.abc import Collection, Iterable

from verosim.codec.segment import SegmentCore
from verosim.schema.field_paths import list_prefixes
from verosim_storage.errors import DamagedIndexError

MAX_RETIRED_FIELDS = 1000
"""Every commit writes the list."""
WILDCARD = "*"
"""Alone, it replaces a list that is too long. After a path and a dot, it stands for any path within."""


def update_retired_fields(
    retired_fields: tuple[str, ...], old_segments: Iterable[SegmentCore], new_segments: Collection[SegmentCore]
) -> tuple[str, ...]:
    """Add the fields of `old_segments` that none of `new_segments` has."""
    if retired_fields == (WILDCARD,):
        return retired_fields
    removed = (
        set[str]().union(*map(_list_fields, set(old_segments).difference(new_segments))).difference(retired_fields)
    )
    for segment in new_segments:
        if not removed:
            break
        removed -= _list_fields(segment)
    fields = (*retired_fields, *sorted(removed))
    return fields if len(fields) <= MAX_RETIRED_FIELDS else (WILDCARD,)


def _list_fields(segment: SegmentCore) -> set[str]:
    """A corrupt segment counts as having none, so that it cannot block a commit that merges others or deletes it."""
    try:
        paths, omitted_paths = segment.doc_values.list_paths()
    except DamagedIndexError:
        return set()
    return paths.union(f"{path}.{WILDCARD}" for path in omitted_paths)


def is_retired(field: str, retired_fields: Collection[str]) -> bool:
    patterns = {field, WILDCARD, *(f"{prefix}.{WILDCARD}" for prefix in list_prefixes(field)[1:])}
    return not patterns.isdisjoint(retired_fields)

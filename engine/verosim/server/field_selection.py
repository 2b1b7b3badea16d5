"""Selects the fields that the search page offers as facets and as sort orders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from verosim.errors import QueryError
from verosim.index import Searchable
from verosim.schema.fields import DateField, Field, NumberField
from verosim.schema.values import parse_number, parse_timestamp
from verosim.search.results import FacetValues, Results
from verosim.server.limits import LIMITS

SAMPLE_SIZE = 200
MAX_VALUE_LENGTH = 60
MAX_FACET_CANDIDATES = 12
MAX_FACET_FIELDS = 5
MAX_SORT_FIELDS = 6
MAX_DEPTH = 3
RESERVED_FIELDS = ("id", "and", "or", "not", "")


class FieldSelection(NamedTuple):
    facets: tuple[str, ...]
    sorts: tuple[str, ...]


def select_fields(snapshot: Searchable, configured_facets: tuple[str, ...] | None) -> FieldSelection:
    """Select fields from a sample of the documents, so that no long text field is loaded as a column."""
    if snapshot.settings.lean:
        return FieldSelection((), ())
    results = snapshot.search("", SAMPLE_SIZE, rank_all=True)
    excluded_fields = {*RESERVED_FIELDS, *snapshot.settings.searched_fields}
    samples: dict[str, list[Any]] = defaultdict(list)
    for document in results.documents:
        for field, value in iter_leaf_values(document):
            if field not in excluded_fields and len(field) <= LIMITS.name_characters:
                samples[field].append(value)
    fields = sorted(samples, key=lambda field: (-len(samples[field]), field))
    schema = snapshot.schema
    sorts = tuple([field for field in fields if _is_sortable(samples[field], schema.get(field))][:MAX_SORT_FIELDS])
    if configured_facets is not None:
        return FieldSelection(configured_facets, sorts)
    candidates = [field for field in fields if _is_categorical(samples[field])][:MAX_FACET_CANDIDATES]
    doc_count, facets = collect_facets(results, candidates, 20)
    selected = [field for field, values in facets.items() if _is_useful_facet(values, doc_count)]
    selected.sort(key=lambda field: (len(facets[field]), field))
    return FieldSelection(tuple(selected[:MAX_FACET_FIELDS]), sorts)


def collect_facets(results: Results, fields: Sequence[str], limit: int) -> tuple[int, dict[str, FacetValues]]:
    """Return the hit count and the non-empty facets, in one pass if all `fields` are valid."""
    try:
        hit_count, facets = results.collect_counts(True, fields, limit)
    except QueryError:  # Omit each field whose name is not a valid path, or whose documents were all deleted.
        hit_count, facets = results.total, {}
        for field in fields:
            with suppress(QueryError):
                facets[field] = results.facets(field, limit)
    return hit_count, {field: values for field, values in facets.items() if values}


def iter_leaf_values(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each non-empty scalar, except in long lists and beyond `MAX_DEPTH`."""
    if isinstance(value, dict):
        for key, child in value.items() if depth < MAX_DEPTH else ():
            yield from iter_leaf_values(child, f"{path}.{key}" if path else key, depth + 1)
    elif isinstance(value, list):
        for child in value if depth < MAX_DEPTH and len(value) <= MAX_VALUE_LENGTH else ():
            yield from iter_leaf_values(child, path, depth + 1)
    elif value not in (None, ""):
        yield path, value


def _is_sortable(values: list[Any], field_type: Field | None) -> bool:
    """Return whether a field sorts as numbers or dates."""
    if field_type is not None:
        return isinstance(field_type, NumberField | DateField)
    return all(parse_number(value) is not None or parse_timestamp(value) is not None for value in values)


def _is_categorical(values: list[Any]) -> bool:
    """Return whether `values` are short, contain repeats, and include no fractional number."""
    if any(type(value) is float and not value.is_integer() for value in values):
        return False
    total_length = sum(len(str(value)) for value in values)
    return total_length <= MAX_VALUE_LENGTH * len(values) and len(set(values)) <= 0.75 * len(values)


def _is_useful_facet(values: FacetValues, doc_count: int) -> bool:
    """Return whether the most frequent `values` partition the documents, and cover at least 5% of them."""
    counts = [count for _, count in values]
    return counts[0] > 1 and (len(counts) > 1 or counts[0] < doc_count) and sum(counts) >= doc_count / 20

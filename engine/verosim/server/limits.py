"""Request limits. The field names are the keys of `limits` in `/api/stats`."""

from typing import NamedTuple

DEFAULT_TIMEOUT_SECONDS = 30


class Limits(NamedTuple):
    k: int = 1000
    explained_hits: int = 50
    offset: int = 10_000
    query_characters: int = 2000
    wildcards: int = 256
    name_characters: int = 256
    body_bytes: int = 256 << 10
    body_seconds: int = 10
    url_bytes: int = 32 << 10
    head_bytes: int = 64 << 10
    nesting: int = 32
    filter_conditions: int = 64
    facets: int = 10
    facet_values: int = 100
    snippet_characters: int = 2000
    feedback_documents: int = 50
    rescored_documents: int = 200
    expansion_terms: int = 100
    requests_in_progress: int = 256


LIMITS = Limits()

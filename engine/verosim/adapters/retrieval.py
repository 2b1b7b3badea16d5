"""Searches for frameworks, which treat a score of zero as "no match" and so misinterpret a negative log-likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from verosim.adapters.field_mapping import FieldMapping, FrameworkDocument
from verosim.arrays import F64
from verosim.index import Searchable
from verosim.query.filters import AllOf, Filter, parse_filter
from verosim.search.options import create_request
from verosim.search.results import Results
from verosim.similarity.models import CollectionStatistics
from verosim.specs import MIN_MAGNITUDE

UNIT_STATISTICS = CollectionStatistics(1, 1, 1, 1)
SCORE_EPSILON = 1e-30


def convert_to_positive(scores: F64, options: Mapping[str, Any]) -> F64:
    """Map the `scores` of a search with `options` to positive numbers in the same order.

    A log-likelihood s becomes 1 / (1 − s), which cannot underflow as exp(s) does. Other positive scores, such as
    BM25's, are unchanged.
    """
    model = create_request(1, {"model": options.get("model"), "preset": options.get("preset")}).model
    scale = 1.0 if model.resolve(UNIT_STATISTICS).create_formula(UNIT_STATISTICS).is_likelihood else SCORE_EPSILON
    mapped: F64 = scale / (1 - np.minimum(scores, 0)) + np.maximum(scores, 0)
    return np.maximum(mapped, MIN_MAGNITUDE)


def retrieve_documents(
    index: Searchable, queries: Sequence[str], k: int, where: Filter | None, options: Mapping[str, Any]
) -> list[list[tuple[FrameworkDocument, float]]]:
    """Return each query's hits with positive scores. Both `where` and `options["where"]` apply."""
    if where is not None:
        where = AllOf((where, parse_filter(options["where"], index.settings.fields))) if options.get("where") else where
        options = {**options, "where": where}
    mapping, batch = FieldMapping(index.settings), index.search_many(queries, k, **options)
    scores = iter(convert_to_positive(np.concatenate([[], *(results.scores for results in batch)]), options).tolist())
    return [[(document, next(scores)) for document in mapping.decode_results(results)] for results in batch]


def find_matches(index: Searchable, where: Filter | None, k: int | None = None) -> Results:
    """Return the documents that match `where`, in id order. Without `k`, `index` must not change during the call."""
    return index.search("", k or max(len(index), 1), rank_all=True, where=where)

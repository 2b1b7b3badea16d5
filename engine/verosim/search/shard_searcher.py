"""The tasks that a search runs on each shard. Their arguments and results can be pickled, for a cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from verosim.query.filters import Filter
from verosim.query.nodes import list_features
from verosim.reader.index_reader import IndexReader
from verosim.search.collectors import Collector, TopDocsCollector
from verosim.search.doc_values.filtering import evaluate_filter
from verosim.search.doc_values.priors import compute_log_priors
from verosim.search.matching.matcher import Matcher, read_term_statistics
from verosim.search.maxscore.runner import TermBatch, get_thread_runner
from verosim.search.planner import create_scorer
from verosim.search.scorers.scorer import ScoringContext, ShardContext, Weight
from verosim.search.top_docs import TopDocs
from verosim.similarity.block_bounds import BlockBounds, create_block_bounds

MIN_QUERIES_FOR_ID_TABLE, MAX_DOCS_FOR_ID_TABLE = 16, 1 << 17
"""In a small index, decoding each hit's id is much of a search's time, and a table of all ids is cheap."""


def get_block_bounds(reader: IndexReader, scoring: ScoringContext) -> BlockBounds:
    prior, total = scoring.prior, scoring.prior_total
    if (bounds := reader.block_bounds_cache.get((scoring.formula, prior, total))) is None:
        if reader.block_bounds_cache.is_full:
            reader.log_priors_cache.clear()
        priors = None
        if prior is not None and (priors := reader.log_priors_cache.get((prior, total))) is None:
            priors = reader.log_priors_cache[prior, total] = compute_log_priors(reader, prior, total)
        bounds = create_block_bounds(scoring.formula, reader.arrays, priors)
        reader.block_bounds_cache[scoring.formula, prior, total] = bounds
    return bounds


def read_statistics(reader: IndexReader, weights: Sequence[Weight | TermBatch]) -> list[Any]:
    """Return an array for each weight, with the document and collection frequency of each of its features."""
    arrays: list[Any] = []
    for weight in weights:
        if isinstance(weight, TermBatch):
            arrays.append(read_term_statistics(reader, weight.packed_terms, int(weight.clause_ends[-1])))
        else:
            statistics = Matcher(reader).get_statistics(features := list_features(weight.query.belief))
            arrays.append(np.array([statistics[feature] for feature in features], object))
    return arrays


def run_collectors(
    reader: IndexReader,
    weight: Weight,
    scoring: ScoringContext,
    where: Filter | None,
    rank_all: bool,
    collectors: Sequence[Collector[Any, Any]],
) -> list[Any]:
    filter_docs = None if where is None else evaluate_filter(reader, where)
    shard = ShardContext(reader, scoring, get_block_bounds(reader, scoring), filter_docs, rank_all)
    scorer = create_scorer(shard, weight)
    return [collector.collect(scorer) for collector in collectors]


def search_shard(
    reader: IndexReader,
    weights: Sequence[Weight | TermBatch],
    scoring: ScoringContext,
    where: Filter | None,
    rank_all: bool,
    collector: TopDocsCollector,
    decode_ids: bool,
) -> list[TopDocs]:
    """Return the hits of each query. A batch of plain text needs no planning, and goes directly to MaxScore."""
    bounds = get_block_bounds(reader, scoring)
    filter_docs = None if where is None else evaluate_filter(reader, where)
    results: list[TopDocs] = []
    for weight in weights:
        if isinstance(weight, Weight):
            shard = ShardContext(reader, scoring, bounds, filter_docs, rank_all)
            results.append(collector.collect(create_scorer(shard, weight)))
            continue
        use_id_table = (
            decode_ids
            and len(weight.clause_ends) >= MIN_QUERIES_FOR_ID_TABLE
            and reader.max_doc <= MAX_DOCS_FOR_ID_TABLE
        )
        id_table = reader.id_table if use_id_table else None
        results += get_thread_runner().search_batch(
            reader, weight.bounds or bounds, weight, filter_docs, collector.k, rank_all, False, id_table
        )
    return results


def browse_shard(reader: IndexReader, where: Filter | None, collector: TopDocsCollector) -> TopDocs:
    """Sort the matches of `where` for an empty query without a prior, which needs no scorer: every score is zero."""
    hits = reader.live_docs if where is None else evaluate_filter(reader, where)
    return collector.sort_hits(reader, hits, None)


def fetch_documents(reader: IndexReader, external_ids: list[str]) -> list[bytes | None]:
    return reader.read_documents(reader.find_doc_ids(external_ids))

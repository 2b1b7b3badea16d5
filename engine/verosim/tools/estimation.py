"""Estimates smoothing parameters without relevance judgments (Zhai and Lafferty, 2002).

Shards return only counts, which are merged into sorted tables before any float addition. An estimate therefore
depends only on the live documents.
"""

from copy import replace

import numpy as np

from verosim.arrays import F64, I64
from verosim.codec.segment import LENGTH
from verosim.errors import QueryError, UnsupportedError
from verosim.jit.bitsets import list_doc_ids
from verosim.query.nodes import Term
from verosim.query.parsers.plain import QueryInput, parse_plain
from verosim.reader.index_reader import IndexReader
from verosim.search.index_searcher import IndexSearcher
from verosim.search.matching.matcher import Matcher
from verosim.similarity.models import Background, Dirichlet, TwoStage
from verosim.specs import validate_integer
from verosim.tools.vocabulary import merge_term_lists, scan_live_postings

MU_GRID = np.logspace(-3, 8, 45)
BISECTION_STEPS = 50
MAX_QUERY_TERMS = 256
MIN_WEIGHT = 1e-9


def _sum_by_row(rows: I64, counts: I64) -> tuple[I64, I64]:
    """Return the sorted distinct rows, and the sum of `counts` for each."""
    order = np.lexsort(rows.T)
    rows = rows[order]
    starts = np.flatnonzero(np.diff(rows, axis=0, prepend=-1).any(axis=1))
    return rows[starts], np.add.reduceat(counts[order], starts)


def estimate_mu(searcher: IndexSearcher, background: Background) -> float:
    """Maximize Σ over documents and their terms of tf · ln((tf − 1 + μp) / (n − 1 + μ))."""
    formula = Dirichlet(background=background).create_formula(searcher.collection)
    if not searcher.collection.sum_doc_freq:
        raise UnsupportedError("μ cannot be estimated from an index without terms")
    by_shard = searcher.shards.map(_compute_histograms)
    term_lists, histograms = zip(*(batch for batches, _ in by_shard for batch in batches), strict=True)
    term_maps = merge_term_lists(term_lists)[1]
    term_ids = np.concatenate([term_map[rows[:, 0]] for term_map, rows in zip(term_maps, histograms, strict=True)])
    _, tf, doc_counts = np.concatenate(histograms).T
    frequencies = np.bincount(term_ids, doc_counts if formula.uses_doc_freq else doc_counts * tf).astype(np.int64)
    groups, tokens_by_group = _sum_by_row(np.stack([frequencies[term_ids], tf], axis=1), doc_counts * tf)
    length_rows = np.concatenate([rows for _, length_histograms in by_shard for rows in length_histograms])
    lengths, tokens_by_length = _sum_by_row(length_rows[:, :1], length_rows[:, 1])
    p, held_out_tf, held_out_lengths = groups[:, 0] / formula.total, groups[:, 1] - 1, lengths[:, 0] - 1

    def compute_log_likelihood(mu: float) -> float:
        numerator = (tokens_by_group * np.log(held_out_tf + mu * p)).sum()
        return float(numerator - (tokens_by_length * np.log(held_out_lengths + mu)).sum())

    values = np.array([compute_log_likelihood(mu) for mu in MU_GRID])
    best_index = int(values.argmax())
    if values[best_index] - max(values[0], values[-1]) <= 1e-12 * tokens_by_group.sum():
        raise UnsupportedError(
            f"the leave-one-out likelihood has no maximum for μ from {MU_GRID[0]:g} to {MU_GRID[-1]:g}: "
            f"terms recur within documents {'almost always' if best_index == 0 else 'no more than by chance'}"
        )
    low, high = float(MU_GRID[best_index - 1]), float(MU_GRID[best_index + 1])
    for _ in range(BISECTION_STEPS):  # Find the root of the derivative.
        mu = (low + high) / 2
        if (tokens_by_group * p / (held_out_tf + mu * p)).sum() > (tokens_by_length / (held_out_lengths + mu)).sum():
            low = mu
        else:
            high = mu
    return low


def _compute_histograms(reader: IndexReader) -> tuple[list[tuple[list[str], I64]], list[I64]]:
    """Return batches of terms with rows of (term index, tf, document count), and rows of (length, token count).

    Tokens are counted from the postings, since an imported index may have only a subset of a document's terms.
    """
    batches, length_histograms = [], []
    for segment in reader.segments:
        token_counts = np.zeros(segment.entry.doc_count)
        for terms, term_indexes, doc_ids, frequencies in scan_live_postings(segment):
            keys, counts = np.unique((term_indexes << 32) | frequencies, return_counts=True)
            batches.append((terms, np.stack([keys >> 32, keys & 0xFFFFFFFF, counts], axis=1)))
            token_counts += np.bincount(doc_ids, frequencies, len(token_counts))
        lengths = segment.core.norms[token_counts > 0, LENGTH, None].astype(np.int64)
        length_histograms.append(np.column_stack(_sum_by_row(lengths, token_counts[token_counts > 0].astype(np.int64))))
    return batches, length_histograms


def estimate_two_stage(searcher: IndexSearcher, query: QueryInput, model: TwoStage, iterations: int) -> TwoStage:
    """Run EM for Σ over all documents of π_d ∏ ((1 − λ) P_μ(t|d) + λp)^qtf, from a uniform π and the model's λ.

    Early stopping is intentional: at convergence, π would be concentrated on one document.
    """
    iterations = validate_integer("iterations", iterations, 1, 1000)
    if searcher.settings.has_several_analyzers:
        raise UnsupportedError("to estimate λ for a query, all text fields must have the same analyzer")
    weights = dict(sorted(parse_plain(query, searcher.settings.query_analyzer).weights.items()))
    if len(weights) > MAX_QUERY_TERMS or min(weights.values(), default=0) < 0:
        raise QueryError(f"to estimate λ, query must have at most {MAX_QUERY_TERMS} terms and no negative weight")
    formula = model.create_formula(searcher.collection)
    counts = searcher.get_term_statistics(list(weights))[:, 0 if formula.uses_doc_freq else 1].tolist()
    frequencies = {term: count for term, count in zip(weights, counts, strict=True) if count and weights[term]}
    if not frequencies:
        raise QueryError("to estimate λ, query must have a term that occurs in the collection")
    by_shard = searcher.shards.map(_group_documents, list(frequencies))
    groups, doc_counts = _sum_by_row(*map(np.concatenate, zip(*by_shard, strict=True)))
    qtf, p = np.array([weights[term] for term in frequencies]), np.array(list(frequencies.values())) / formula.total
    smoothed: F64 = (groups[:, 1:] + model.mu * p) / (groups[:, :1] + model.mu)
    log_pi, weight = np.log(doc_counts), model.weight
    for _ in range(iterations):
        mixture = (1 - weight) * smoothed + weight * p
        log_pi += (qtf * np.log(mixture)).sum(axis=1)
        pi = np.exp(log_pi - log_pi.max())
        weight = float((pi * (qtf * weight * p / mixture).sum(axis=1)).sum() / pi.sum() / qtf.sum())
    return replace(model, weight=min(max(weight, MIN_WEIGHT), 1 - MIN_WEIGHT))


def _group_documents(reader: IndexReader, terms: list[str]) -> tuple[I64, I64]:
    """Return the distinct rows of (length, each term's frequency), and the number of live documents for each."""
    matcher, doc_ids = Matcher(reader), list_doc_ids(reader.live_docs)
    group_ids = reader.read_norms(doc_ids)[LENGTH]
    for term in terms:
        matches, frequencies = matcher.count_feature(Term(term))
        indexes = doc_ids.searchsorted(matches)
        subgroup_ids = np.unique((frequencies.astype(np.int64) << 32) | group_ids[indexes], return_inverse=True)[1]
        group_ids[indexes] = group_ids.max(initial=0) + 1 + subgroup_ids
    _, first_indexes, doc_counts = np.unique(group_ids, return_index=True, return_counts=True)
    order = first_indexes.argsort()
    first_doc_ids = doc_ids[first_indexes[order]]
    columns = [matcher.read_frequencies(Term(term), first_doc_ids) for term in terms]
    return np.stack([reader.read_norms(first_doc_ids)[LENGTH], *columns], axis=1).astype(np.int64), doc_counts[order]

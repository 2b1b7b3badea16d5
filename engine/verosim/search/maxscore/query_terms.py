"""A weighted sum of terms, bound to its postings and statistics, and its exact scores.

Every score that is returned for such a query comes from `score_documents`, or for mixtures from `score_mixtures`.
"""

import numpy as np

from verosim.arrays import F64, I32, I64, U8
from verosim.codec.postings import (
    ComputedPostings,
    PostingsReader,
    get_block_postings,
    get_term_state,
    open_computed,
    open_field_postings,
    read_frequencies,
)
from verosim.codec.segment_arrays import ReaderArrays, find_block, load_block_norms, read_norms
from verosim.codec.term_encoder import has_stop_word_marker
from verosim.jit import strings
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import float_to_bits, get_address, prefetch, select_float
from verosim.jit.structs import Struct
from verosim.similarity import kernels as similarity
from verosim.similarity.block_bounds import BlockBounds
from verosim.similarity.kernels import SimilarityParameters, TermScorer
from verosim.similarity.models import SMOOTHED

BATCH_SIZE = 2048
MIN_PREFETCHED_GROUPS = 16
COMPUTED_SORT_KEY = 0x6DBFBF << 40
"""Computed lists sort like the surrogate U+DFFF, which no term contains, and among themselves in input order."""


class ClauseFields(Struct):
    """For each clause of a query that names fields. Unused arrays are empty."""

    field_ids: I64
    """The field whose postings the clause reads."""
    models: I64
    """In a mixture: an index into `BlockBounds.fields`."""
    mixtures: I64
    """Consecutive clauses with the same value form one mixture."""
    weights: F64
    """Within the mixture. They sum to one."""


class QueryTerms(Struct):
    # The input: a batch of queries. An array has one item per clause (`statistics` has df and cf), or is empty.
    packed_terms: U8
    packed_offset: int
    clause_weights: F64
    statistics: F64
    fields: ClauseFields
    computed_lists: list[ComputedPostings]
    first_computed_clause: int
    """The clauses from this one on are `computed_lists`, and the earlier ones `packed_terms`."""
    # The current query, by term index.
    postings: PostingsReader
    sorter: strings.StringSorter
    clauses: I64
    weights: F64
    doc_freqs: F64
    probabilities: F64
    order: I64
    """The term index of each *rank*, rarest first. This summation order depends only on the live documents."""
    total_weight: float
    constant: float
    matches_stop_words: int
    """Whether a document of length zero may match."""
    mixture_masses: F64
    """In a mixture, for each term index and score table, the mass that bounds the term's contribution."""
    # Scratch arrays for a batch of documents. Consecutive documents of one block form a group.
    group_starts: I32
    group_blocks: I32
    frequencies: I32
    masses: F64
    lengths: F64
    scores: F64


def create_query_terms(max_terms: int, max_blocks: int, postings: PostingsReader) -> QueryTerms:
    query = QueryTerms(postings=postings, sorter=strings.create_string_sorter(max_terms))
    query.clauses, query.mixture_masses = np.empty(max_terms, np.int64), np.empty(max_terms * max_blocks)
    query.weights, query.doc_freqs, query.probabilities = np.empty((3, max_terms))
    query.group_starts, query.group_blocks, query.frequencies = np.zeros((3, BATCH_SIZE + 1), np.int32)
    query.masses, query.lengths, query.scores = np.ones((3, BATCH_SIZE))
    return query


@inline_kernel
def get_term_scorer(query: QueryTerms, model: SimilarityParameters, term_index: int) -> TermScorer:
    return similarity.create_term_scorer(model, query.doc_freqs[term_index], query.probabilities[term_index])


@inline_kernel
def get_min_masses(query: QueryTerms, bounds: BlockBounds, term_index: int) -> F64:
    """Return the mass that bounds a term's scores, for each score table."""
    return query.mixture_masses[term_index * bounds.table_count :] if bounds.field_count else bounds.min_masses


@inline_kernel
def _find_bound_term(sorter: strings.StringSorter, count: int, key: int, term: U8) -> int:
    """Return the term index of a repeated term, or `count`."""
    for i in range(count):
        if sorter.minor_keys[i] == key and strings.compare_strings(strings.get_sort_string(sorter, i), term) == 0:
            return i
    return count


@internal_kernel
def bind_query(query: QueryTerms, reader: ReaderArrays, bounds: BlockBounds, start: int, stop: int) -> None:
    """Make the next clauses of the batch the current query. Terms that no live document contains are dropped."""
    sorter, field_ids, count = query.sorter, query.fields.field_ids, 0
    query.matches_stop_words = stop > query.first_computed_clause
    for clause in range(start, stop):
        weight = query.clause_weights[clause] if len(query.clause_weights) else 1.0
        if clause >= query.first_computed_clause:
            term, key = query.packed_terms[:0], COMPUTED_SORT_KEY + clause
            lists = query.computed_lists[clause - query.first_computed_clause]
            shard_freqs = open_computed(query.postings, reader, count, lists)
        else:
            term = strings.read_string(query.packed_terms, query.packed_offset)
            query.packed_offset += len(term) + 1
            if len(term) == 0:
                continue
            key = strings.get_sort_key(term, 0)
            query.matches_stop_words |= has_stop_word_marker(term)
            term_index = count if len(field_ids) else _find_bound_term(sorter, count, key, term)
            if term_index < count:
                query.weights[term_index] += weight
                continue
            field_id = field_ids[clause] if len(field_ids) else 0
            shard_freqs = open_field_postings(query.postings, reader, count, term, field_id)
        doc_freq, collection_freq = float(shard_freqs[0]), float(shard_freqs[1])
        if len(query.statistics):
            doc_freq, collection_freq = query.statistics[2 * clause], query.statistics[2 * clause + 1]
        if collection_freq > 0:
            model = bounds.fields[query.fields.models[clause]].model if bounds.field_count else bounds.model
            p = similarity.get_background_probability(model, doc_freq, collection_freq)
            query.weights[count], query.doc_freqs[count], query.probabilities[count] = weight, doc_freq, p
            strings.set_sort_item(sorter, count, float_to_bits(p), key, term)
            sorter.order[count], query.clauses[count] = count, clause
            count += 1
    query.order = sorter.order[:count]
    strings.sort_items(sorter, query.order)
    query.total_weight = query.constant = 0.0
    for rank in range(count):
        term_index = query.order[rank]
        query.total_weight += query.weights[term_index]
        if bounds.model.kind == SMOOTHED and not bounds.field_count:
            query.constant += query.weights[term_index] * similarity.log(query.probabilities[term_index])


@internal_kernel
def group_documents(query: QueryTerms, reader: ReaderArrays, doc_ids: I32) -> int:
    """Return the number of groups."""
    group_count = i = 0
    while i < len(doc_ids):
        block = find_block(reader, doc_ids[i])
        query.group_starts[group_count], query.group_blocks[group_count] = i, block
        group_count += 1
        start, size = reader.block_starts[block], reader.block_sizes[block]
        while i < len(doc_ids) and start <= doc_ids[i] < start + size:
            i += 1
    query.group_starts[group_count] = i
    return group_count


@internal_kernel
def _load_norms(
    query: QueryTerms, reader: ReaderArrays, model: SimilarityParameters, batch: I32, group_count: int
) -> None:
    """Fill each document's length and smoothing mass."""
    for group in range(group_count):
        block = query.group_blocks[group]
        start, size, segment_index = reader.block_starts[block], reader.block_sizes[block], reader.block_segments[block]
        segment, doc_base = reader.segments[segment_index].core, reader.doc_bases[segment_index]
        length, distinct_count = reader.min_lengths[block], 0
        needs_norms = length != reader.max_lengths[block] or model.mass_per_term != 0
        norms = load_block_norms(segment, start - doc_base, size) if needs_norms else query.packed_terms
        for i in range(query.group_starts[group], query.group_starts[group + 1]):
            if needs_norms:
                length, distinct_count = read_norms(segment, norms, batch[i] - start)
            query.lengths[i] = length
            query.masses[i] = similarity.get_smoothing_mass(model, max(length, 1), float(max(distinct_count, 1)))


@internal_kernel
def load_frequencies(query: QueryTerms, reader: ReaderArrays, term_index: int, batch: I32, group_count: int) -> None:
    for group in range(group_count if group_count > MIN_PREFETCHED_GROUPS else 0):
        block = query.group_blocks[group]
        state = get_term_state(query.postings, reader, term_index, reader.block_segments[block])
        postings = get_block_postings(state, block - reader.block_bases[reader.block_segments[block]])
        offset = batch[query.group_starts[group]] - reader.block_starts[block]
        prefetch(get_address(postings) + len(postings))  # The first probe of a binary search, and about the last.
        prefetch(get_address(postings) + 2 * int(len(postings) * (offset / reader.block_sizes[block])))
    for group in range(group_count):
        block, start, stop = query.group_blocks[group], query.group_starts[group], query.group_starts[group + 1]
        segment_index = reader.block_segments[block]
        state = get_term_state(query.postings, reader, term_index, segment_index)
        local_block, doc_base = block - reader.block_bases[segment_index], reader.doc_bases[segment_index]
        read_frequencies(query.postings, state, local_block, doc_base, batch[start:stop], query.frequencies[start:])


@internal_kernel
def score_documents(query: QueryTerms, reader: ReaderArrays, bounds: BlockBounds, doc_ids: I32, out: F64) -> None:
    model, masses, lengths, frequencies = bounds.model, query.masses, query.lengths, query.frequencies
    absent_score, background = similarity.score_absent_term(model), similarity.create_background_scorer(model)
    for first in range(0, len(doc_ids), BATCH_SIZE):
        batch = doc_ids[first : first + BATCH_SIZE]
        scores = query.scores[: (len(batch) + 7) & -8]  # Whole vectors. The extra lanes are ignored.
        group_count = group_documents(query, reader, batch)
        _load_norms(query, reader, model, batch, group_count)
        for i in range(len(scores)):
            scores[i] = 0.0
        for rank in range(len(query.order)):
            term_index = query.order[rank]
            load_frequencies(query, reader, term_index, batch, group_count)
            scorer, weight = get_term_scorer(query, model, term_index), query.weights[term_index]
            for i in range(len(scores)):
                score = weight * similarity.score_term(scorer, float(np.int32(frequencies[i])), masses[i])
                scores[i] += select_float(frequencies[i] > 0, score, absent_score)
        total_weight, constant = query.total_weight, query.constant
        for i in range(len(scores)):
            scores[i] += total_weight * similarity.score_background(background, lengths[i], masses[i]) + constant
        for i in range(len(batch)):
            out[first + i] = scores[i] + bounds.log_priors[batch[i]] if len(bounds.log_priors) else scores[i]

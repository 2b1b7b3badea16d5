"""The query loop: bound every block, visit the blocks with high bounds first, and score the last candidates exactly."""

import math

from verosim.arrays import F64, I32, I64, U8, Bitset, Bytes
from verosim.codec import postings as codec
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE, ReaderArrays, SegmentArrays, load_block_norms, read_norms
from verosim.jit.bitsets import append_set_bits, count_bits, get_bit
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import count_trailing_zeros, get_address, match_range_64, select, select_float, view_u8
from verosim.jit.strings import append_terminated, get_sort_string
from verosim.jit.structs import Struct
from verosim.search.maxscore import block_scorer, top_k
from verosim.search.maxscore.block_scorer import MAX_QUANTIZED, BlockScorer
from verosim.search.maxscore.mixtures import MixtureState, bound_mixtures, score_mixtures
from verosim.search.maxscore.query_terms import (
    BATCH_SIZE,
    ClauseFields,
    QueryTerms,
    bind_query,
    get_min_masses,
    get_term_scorer,
    group_documents,
    load_frequencies,
    score_documents,
)
from verosim.search.maxscore.top_k import TopKQueue
from verosim.similarity.block_bounds import BlockBounds
from verosim.similarity.kernels import score_term
from verosim.similarity.models import UNSMOOTHED

PRIORITY_COUNT = 5
RELATIVE_TOLERANCE = 1e-10
"""Relative to the magnitude of a score's summands, and far above their floating-point error."""
MAX_LOOKUPS_PER_BLOCK = 2
"""If a filter accepts no more documents, looking the terms up in them costs less than bounding the blocks."""
MAX_BOUND_GAP = 0.2
"""Bounds further apart than this fraction of the score range are loose. k loose candidates trigger exact scoring."""


class MaxScoreState(Struct):
    query: QueryTerms
    block_scorer: BlockScorer
    mixtures: MixtureState
    queue: TopKQueue
    accepted_docs: Bitset
    """The live documents that may be hits. Empty if all may."""
    upper_bounds: F64
    """For each block, an upper bound of its scores, or NaN if it has no query term."""
    max_frequencies: I32
    priorities: I32
    priority_starts: I32
    block_order: I32
    blocks_visited: int
    documents_scored: int


class HitBuffer(Struct):
    """The concatenated hits of a batch of queries."""

    doc_ids: I32
    scores: F64
    packed_ids: U8
    ends: I64
    """Pairs of cumulative hit count and id size: zeros, then one pair per query."""


@inline_kernel
def _get_accepted_docs(state: MaxScoreState, reader: ReaderArrays, block: int) -> Bitset:
    start, word_count = reader.block_starts[block] >> 6, (reader.block_sizes[block] + 63) >> 6
    if len(state.accepted_docs):
        return state.accepted_docs[start : start + word_count]
    start -= int(reader.doc_bases[reader.block_segments[block]] >> 6)
    live_docs: Bitset = reader.segments[reader.block_segments[block]].live_docs
    return live_docs[start : start + word_count]


@inline_kernel
def _get_max_background(state: MaxScoreState, bounds: BlockBounds, block: int, has_empty: bool) -> float:
    """`has_empty` is whether documents of length zero count, whose model is the background itself."""
    if bounds.field_count:
        return float(state.mixtures.backgrounds[bounds.table_indexes[block]])
    background = 0.0 if has_empty else bounds.max_backgrounds[block]
    return float(state.query.total_weight * background + state.query.constant)


@inline_kernel
def _score_exactly(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds, doc_ids: I32, out: F64) -> None:
    if bounds.field_count:
        score_mixtures(state.mixtures, state.query, reader, bounds, doc_ids, out)
    else:
        score_documents(state.query, reader, bounds, doc_ids, out)


@internal_kernel
def _add_block_max_scores(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds, rank: int) -> None:
    """Record a term's postings and maximum score in each block, and add the score to the block's upper bound."""
    query, term_index, block_count = state.query, state.query.order[rank], len(reader.block_starts)
    scorer, weight = get_term_scorer(query, bounds.model, term_index), query.weights[term_index]
    max_frequencies = state.max_frequencies
    table_masses = get_min_masses(query, bounds, term_index)
    upper_bounds = state.upper_bounds
    for i in range(len(reader.doc_bases)):
        term_state, first = codec.get_term_state(query.postings, reader, term_index, i), reader.block_bases[i]
        skip_table, address = codec.get_skip_table(term_state), term_state[codec.POSTINGS]
        frequencies = max_frequencies[first:]
        block_postings = state.block_scorer.block_postings[rank * block_count + first :]
        for block in range(reader.segments[i].core.block_count):
            frequencies[block] = frequency = codec.get_max_frequency(skip_table, block)
            postings = codec.slice_postings(address, skip_table, block)
            block_postings[block] = block_scorer.pack_block_postings(postings, frequency)
        for block in range(reader.segments[i].core.block_count if term_state[codec.EXCEPTION_COUNT] else 0):
            if frequencies[block] == codec.SATURATED_FREQUENCY:
                frequencies[block] = codec.find_max_exception(term_state, reader.segments[i].core, block)
    max_scores, tables = state.block_scorer.block_max_scores[rank * block_count :], bounds.table_indexes
    masses = state.block_scorer.expanded_masses
    for block in range(block_count):
        masses[block] = table_masses[tables[block]]
    for block in range(block_count):
        # A match adds a positive amount even if it scores zero, so that a zero bound means no match.
        score = weight * score_term(scorer, float(max_frequencies[block]), masses[block]) + 1e-300
        max_scores[block] = score = select_float(max_frequencies[block] > 0, score, 0.0)
        upper_bounds[block] += score


@inline_kernel
def _order_blocks(state: MaxScoreState, block_count: int, max_bound: float, bound_range: float) -> int:
    """Counting-sort the blocks by quantized upper bound, and return the number that have a query term."""
    priorities, starts, scale = state.priorities, state.priority_starts, PRIORITY_COUNT / bound_range
    for priority in range(PRIORITY_COUNT + 2):
        starts[priority] = 0
    for block in range(block_count):
        position = (max_bound - state.upper_bounds[block]) * scale
        priority = int(select_float(position < PRIORITY_COUNT - 1, position, PRIORITY_COUNT - 1.0))
        priorities[block] = select(math.isnan(position), PRIORITY_COUNT, priority)
        starts[priorities[block] + 1] += 1
    for priority in range(PRIORITY_COUNT):
        starts[priority + 1] += starts[priority]
    for block in range(block_count):
        state.block_order[starts[priorities[block]]] = block
        starts[priorities[block]] += 1
    return int(starts[PRIORITY_COUNT - 1])


@internal_kernel
def _prepare_query(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds) -> int:
    """Compute the upper bounds, the score tables and the block order, and return the number of blocks to visit."""
    query, upper_bounds, block_count = state.query, state.upper_bounds, len(reader.block_starts)
    for block in range(block_count):
        upper_bounds[block] = 0.0
    if bounds.field_count:
        bound_mixtures(state.mixtures, query, bounds)
    for rank in range(len(query.order)):
        _add_block_max_scores(state, reader, bounds, rank)
    max_sum, min_bound, max_bound = 0.0, 0.0, -math.inf
    for block in range(block_count):
        has_empty = (query.matches_stop_words != 0) & (reader.min_lengths[block] == 0)
        base_score = _get_max_background(state, bounds, block, has_empty) + bounds.max_log_priors[block]
        max_sum = max(max_sum, upper_bounds[block])
        upper_bounds[block] = select_float(upper_bounds[block] > 0, upper_bounds[block] + base_score, math.nan)
        min_bound = select_float((base_score < min_bound) & (base_score > -math.inf), base_score, min_bound)
        max_bound = select_float(upper_bounds[block] > max_bound, upper_bounds[block], max_bound)
    max_bound = max(max_bound, min_bound)
    tolerance = RELATIVE_TOLERANCE * (max_sum + abs(min_bound) + abs(query.constant) + query.total_weight) + 1e-200
    state.block_scorer.quantum = (max_sum + tolerance) / (MAX_QUANTIZED - 2 * len(query.order) - 2)
    for rank in range(len(query.order)):
        block_scorer.fill_score_tables(state.block_scorer, query, bounds, rank)
    top_k.reset_queue(state.queue, min_bound, max_bound, tolerance)
    return _order_blocks(state, block_count, max_bound, max_bound - min_bound + tolerance)


@internal_kernel
def _score_candidates(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds, is_last: bool) -> None:
    """Replace the upper bounds of the candidates that can still reach the threshold by exact scores."""
    queue = state.queue
    top_k.prune_candidates(queue, queue.exact_count)
    doc_ids = queue.doc_ids[queue.exact_count : queue.count]
    _score_exactly(state, reader, bounds, doc_ids, queue.scores[queue.exact_count :])
    state.documents_scored += len(doc_ids)
    exact_count = queue.exact_count
    top_k.mark_exact(queue, queue.count)
    top_k.prune_candidates(queue, exact_count)
    queue.exact_count = queue.count
    if is_last or top_k.is_full(queue):
        top_k.select_top_k(queue, reader)


@internal_kernel
def _raise_threshold(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds) -> None:
    """Score a mixture's candidates with the highest upper bounds. The final threshold prunes most of the others."""
    queue = state.queue
    top_k.prune_candidates(queue, queue.exact_count)
    stop = top_k.partition_best_candidates(queue)
    _score_exactly(state, reader, bounds, queue.doc_ids[queue.exact_count : stop], queue.scores[queue.exact_count :])
    state.documents_scored += stop - queue.exact_count
    top_k.mark_exact(queue, stop)


@inline_kernel
def _prune_by_prior(scorer: BlockScorer, count: int, log_priors: F64, base_score: float, threshold: float) -> int:
    """Keep the candidates that reach the threshold with their own prior. Branchless, so that cache misses overlap."""
    candidates, scores, quantum, kept_count = scorer.candidates, scorer.candidate_scores, scorer.quantum, 0
    for i in range(count):
        doc_id, score = candidates[i], scores[i]
        candidates[kept_count], scores[kept_count] = doc_id, score
        kept_count += base_score + log_priors[doc_id] + score * quantum >= threshold
    return kept_count


@internal_kernel
def _collect_matches(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds) -> None:
    query, scorer, queue, log_priors = state.query, state.block_scorer, state.queue, bounds.log_priors
    visit_count, loose_count, is_filtered = _prepare_query(state, reader, bounds), 0, len(state.accepted_docs) > 0
    for visit in range(visit_count):
        block = state.block_order[visit]
        if state.upper_bounds[block] + queue.tolerance < queue.threshold:
            continue
        state.blocks_visited += 1
        scorer.prefetch_block = state.block_order[min(visit + 2, visit_count - 1)]
        has_empty = (query.matches_stop_words != 0) & (reader.min_lengths[block] == 0)
        background = _get_max_background(state, bounds, block, has_empty) + queue.tolerance
        accepted = _get_accepted_docs(state, reader, block)
        required = queue.threshold - background - bounds.max_log_priors[block] if queue.threshold > -math.inf else 0.0
        count = block_scorer.collect_block_candidates(
            scorer, query, reader, bounds, block, accepted, is_filtered, required
        )
        if len(log_priors):
            count = _prune_by_prior(scorer, count, log_priors, background, queue.threshold)
        if count == 0:
            continue
        # Each term was rounded up by at most one quantum, and the approximation errors sum to less than one more.
        quantum, min_ratio, previous_count = scorer.quantum, bounds.min_ratios[block], queue.count
        gap = query.total_weight * bounds.max_gaps[block] + (len(query.order) + 1) * quantum + 2 * queue.tolerance
        gap = math.inf if has_empty else gap
        for i in range(count):
            doc_id, term_sum = scorer.candidates[i], scorer.candidate_scores[i] * quantum
            base_score = background + log_priors[doc_id] if len(log_priors) else background
            if base_score + term_sum >= queue.threshold:
                top_k.add_candidate(queue, doc_id, base_score + term_sum, base_score + term_sum * min_ratio - gap)
        top_k.update_threshold(queue)
        is_loose = gap / (MAX_QUANTIZED * quantum) + 1 - min_ratio > MAX_BOUND_GAP
        loose_count += (queue.count - previous_count) * is_loose
        if loose_count >= queue.k and bounds.field_count:
            loose_count = 0
            _raise_threshold(state, reader, bounds)
        if loose_count >= queue.k or top_k.is_full(queue):
            loose_count = 0
            _score_candidates(state, reader, bounds, False)


@internal_kernel
def _collect_accepted_matches(state: MaxScoreState, reader: ReaderArrays) -> None:
    """For a selective filter: look each term up in the accepted documents, without computing any bound."""
    query, doc_ids, is_match = state.query, state.block_scorer.candidates, state.block_scorer.candidate_scores
    accepted, count = state.accepted_docs, 0
    top_k.reset_queue(state.queue, 0.0, 1.0, RELATIVE_TOLERANCE)
    accepted_bytes = view_u8(get_address(accepted), 8 * len(accepted))
    for start in range(0, len(accepted), 8):
        nonzero_bytes = match_range_64(accepted_bytes, 8 * start, 1, 255)
        while nonzero_bytes:
            word = count_trailing_zeros(nonzero_bytes) >> 3
            nonzero_bytes &= ~(255 << (8 * word))
            count = append_set_bits(accepted[start + word], 64 * (start + word), doc_ids, count)
    group_count = group_documents(query, reader, doc_ids[:count])
    for i in range(count):
        is_match[i] = 0
    for rank in range(len(query.order)):
        load_frequencies(query, reader, query.order[rank], doc_ids, group_count)
        for i in range(count):
            is_match[i] |= query.frequencies[i] > 0
    for i in range(count):
        if is_match[i]:
            top_k.add_candidate(state.queue, doc_ids[i], math.inf, -math.inf)


@inline_kernel
def _find_equal_norms_end(segment: SegmentArrays, norms: U8, index: int, stop: int) -> int:
    """Return the first index of a block before `stop` whose norms differ from those at `index`, or `stop`."""
    length, distinct_count = read_norms(segment, norms, index)
    while stop - index > 1:
        middle = (index + stop) // 2
        middle_length, middle_distinct_count = read_norms(segment, norms, middle)
        if middle_length == length and middle_distinct_count == distinct_count:
            index = middle
        else:
            stop = middle
    return stop


@internal_kernel
def _collect_non_matches(state: MaxScoreState, reader: ReaderArrays, bounds: BlockBounds) -> None:
    """For `rank_all`: add the documents without a query term. Short documents come first and score highest.

    A run of equal norms is in external id order, so if its documents tie, only the first k can be hits.
    """
    query, is_match, queue = state.query, state.block_scorer.accumulators, state.queue
    for block in range(len(reader.block_starts)):
        background = _get_max_background(state, bounds, block, reader.min_lengths[block] == 0)
        upper_bound = background + bounds.max_log_priors[block] + queue.tolerance
        if upper_bound < queue.threshold:
            continue
        state.blocks_visited += 1
        segment_index, accepted = reader.block_segments[block], _get_accepted_docs(state, reader, block)
        doc_base, segment = reader.doc_bases[segment_index], reader.segments[segment_index].core
        start, size = reader.block_starts[block] - doc_base, reader.block_sizes[block]
        norms = load_block_norms(segment, start, size)
        for rank in range(len(query.order)):
            term_state = codec.get_term_state(query.postings, reader, query.order[rank], segment_index)
            postings = codec.get_block_postings(term_state, block - reader.block_bases[segment_index])
            for i in range(len(postings)):
                is_match[codec.get_doc_offset(postings[i])] = 1
        doc_id = start
        while doc_id < start + size:
            run_stop = _find_equal_norms_end(segment, norms, doc_id - start, size) if bounds.equal_norms_tie else size
            run_end = start + run_stop
            remaining = queue.k if bounds.equal_norms_tie else size
            while doc_id < run_end and remaining:
                if is_match[doc_id & (MAX_BLOCK_SIZE - 1)] == 0 and get_bit(accepted, doc_id - start):
                    top_k.add_candidate(queue, doc_base + doc_id, upper_bound, -math.inf)
                    remaining -= 1
                doc_id += 1
            doc_id = run_end
        block_scorer.clear_accumulators(state.block_scorer, start, len(accepted))
        _score_candidates(state, reader, bounds, False)


@internal_kernel
def _append_hits(hits: HitBuffer, query_index: int, queue: TopKQueue) -> None:
    """Append the result of `select_top_k`."""
    sorter, start, size = queue.sorter, hits.ends[2 * query_index], hits.ends[2 * query_index + 1]
    doc_ids, scores, packed_ids = hits.doc_ids[start:], hits.scores[start:], hits.packed_ids
    for i in range(queue.count):
        doc_ids[i], scores[i] = queue.doc_ids[i], queue.scores[i]
        size = append_terminated(packed_ids, size, get_sort_string(sorter, sorter.order[i]))
    hits.ends[2 * query_index + 2], hits.ends[2 * query_index + 3] = start + queue.count, size


@kernel
def search_batch(
    state: MaxScoreState,
    hits: HitBuffer,
    reader: ReaderArrays,
    bounds: BlockBounds,
    packed_terms: Bytes,
    clause_ends: I64,
    weights: F64,
    statistics: F64,
    fields: ClauseFields,
    computed_count: int,
    accepted_docs: Bitset,
    k: int,
    rank_all: bool,
) -> None:
    """If `k` is zero, only score the documents that `hits` lists. One kernel loads faster than two that share code."""
    query = state.query
    query.packed_terms, query.packed_offset = packed_terms, 0
    query.clause_weights, query.statistics, query.fields = weights, statistics, fields
    query.first_computed_clause = clause_ends[len(clause_ends) - 1] - computed_count
    if k == 0:
        bind_query(query, reader, bounds, 0, clause_ends[0])
        _score_exactly(state, reader, bounds, hits.doc_ids, hits.scores)
        return
    state.accepted_docs, state.queue.k = accepted_docs, k
    max_lookups = min(MAX_LOOKUPS_PER_BLOCK * len(reader.block_starts), BATCH_SIZE)
    # Under maximum likelihood every accepted document is a match, so bounds still save exact scores.
    is_selective = len(accepted_docs) > 0 and not rank_all and bounds.model.kind != UNSMOOTHED
    is_selective = is_selective and count_bits(accepted_docs) <= max_lookups
    for i in range(len(clause_ends)):
        bind_query(state.query, reader, bounds, clause_ends[i - 1] if i else 0, clause_ends[i])
        if is_selective:
            _collect_accepted_matches(state, reader)
        else:
            _collect_matches(state, reader, bounds)
        if rank_all:
            _collect_non_matches(state, reader, bounds)
        _score_candidates(state, reader, bounds, True)
        _append_hits(hits, i, state.queue)


@kernel
def select_hits(queue: TopKQueue, hits: HitBuffer, reader: ReaderArrays, doc_ids: I32, scores: F64, k: int) -> None:
    """Select the top k of documents that are already scored."""
    queue.k, queue.count, queue.threshold = k, 0, -math.inf
    for i in range(len(doc_ids)):
        queue.doc_ids[queue.count], queue.scores[queue.count] = doc_ids[i], scores[i]
        queue.count += scores[i] >= queue.threshold
        if top_k.is_full(queue):
            top_k.select_top_k(queue, reader)
    top_k.select_top_k(queue, reader)
    _append_hits(hits, 0, queue)

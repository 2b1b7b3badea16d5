"""Finds the documents of one block whose term scores can reach the threshold.

Term scores are those of the block's bounding document, rounded up to integer multiples of `quantum`, so that they
accumulate in 16 bits. Essential terms are accumulated term at a time. Non-essential terms, which cannot reach the
threshold by themselves, are looked up only for the candidates.
"""

import numpy as np

from verosim.arrays import F64, I32, I64, U16, Bitset, allocate_aligned
from verosim.codec import postings as codec
from verosim.codec.postings import FREQUENCY_EXCEPTION
from verosim.codec.segment_arrays import MAX_BLOCK_SIZE, ReaderArrays
from verosim.jit import intrinsics as cpu
from verosim.jit.bitsets import UNROLL, append_set_bits, count_bits, get_bit, mask_low_bits
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import count_trailing_zeros, match_range_64, select
from verosim.jit.structs import Struct
from verosim.search.maxscore.query_terms import QueryTerms, get_min_masses, get_term_scorer
from verosim.similarity.block_bounds import BlockBounds
from verosim.similarity.kernels import APPROXIMATION_ERROR, approximate_term_score, score_term

MAX_QUANTIZED = 0xFFFF
MAX_TERMS = 32_000
"""Each term can be rounded up by one quantum in its score and one in its block maximum."""
SIZE_BITS = 13
TABLE_SIZE = 16
STRIDE = 8
"""Loops process this many postings per iteration, so that fewer loop exits are mispredicted."""

# Measured cost thresholds. None of them affects results.
LOOKUP_COST, SHORT_LIST_SIZE = 8, 200
"""A term may be non-essential if its list is longer than `LOOKUP_COST` times all rarer lists plus a short list."""
NON_ESSENTIAL_RATIO = 3
"""It may also be while the non-essential maxima sum to less than this fraction of the required score."""
MAX_SPARSE_POSTINGS = 1024
"""Up to this many postings in a full block, a second pass over them is faster than a pass over the accumulators."""


class BlockScorer(Struct):
    # By term rank, and then by score table or by block.
    quantum: float
    score_tables: U16
    block_max_scores: F64
    block_postings: I64
    """Packed by `pack_block_postings`."""
    expanded_masses: F64
    """Scratch space for one term, since a loop that reads its masses indirectly is not vectorized."""
    prefetch_block: int
    postings_read: int
    # By term rank, for the current block. Each is zero for the other kind of term.
    essential_sizes: I64
    non_essential_maxima: I64
    # The decoded postings of the essential terms.
    doc_offsets: U16
    posting_scores: U16
    accumulators: U16
    """By doc offset. All zero between blocks."""
    match_words: I64
    match_offsets: I64
    candidates: I32
    candidate_scores: U16
    frequencies: I32


def create_block_scorer(term_count: int, block_count: int) -> BlockScorer:
    size = term_count * block_count
    scorer = BlockScorer(score_tables=np.empty(size * TABLE_SIZE, np.uint16), block_max_scores=np.empty(size))
    scorer.block_postings, scorer.expanded_masses = np.empty(size, np.int64), np.empty(block_count * TABLE_SIZE)
    scorer.essential_sizes, scorer.non_essential_maxima = np.empty((2, term_count), np.int64)
    scorer.doc_offsets, scorer.posting_scores, scorer.accumulators, scorer.candidate_scores = (
        allocate_aligned(MAX_BLOCK_SIZE + cpu.PADDING, np.uint16) for _ in range(4)
    )
    scorer.match_words, scorer.match_offsets = np.empty((2, MAX_BLOCK_SIZE // 64), np.int64)
    scorer.candidates, scorer.frequencies = np.empty((2, MAX_BLOCK_SIZE + UNROLL), np.int32)
    return scorer


@inline_kernel
def pack_block_postings(postings: U16, max_frequency: int) -> int:
    """Pack the address of a block's postings, whether any has a frequency exception, and their count."""
    return (((cpu.get_address(postings) << 1) | (max_frequency >= FREQUENCY_EXCEPTION)) << SIZE_BITS) | len(postings)


@inline_kernel
def _unpack_postings(packed: int) -> U16:
    return cpu.view_u16(packed >> (SIZE_BITS + 1), packed & ((1 << SIZE_BITS) - 1))


@internal_kernel
def _quantize_score(
    scorer: BlockScorer, query: QueryTerms, bounds: BlockBounds, rank: int, block: int, frequency: int
) -> int:
    term_scorer = get_term_scorer(query, bounds.model, query.order[rank])
    mass = get_min_masses(query, bounds, query.order[rank])[bounds.table_indexes[block]]
    score = query.weights[query.order[rank]] * score_term(term_scorer, float(frequency), mass)
    return int(score / scorer.quantum) + 1


@internal_kernel
def fill_score_tables(scorer: BlockScorer, query: QueryTerms, bounds: BlockBounds, rank: int) -> None:
    """Quantize a term's score for each distinct mass and capped frequency. Absence and exceptions get zero."""
    term_index, size = query.order[rank], TABLE_SIZE * bounds.table_count
    term_scorer, masses = get_term_scorer(query, bounds.model, term_index), get_min_masses(query, bounds, term_index)
    tables = scorer.score_tables[rank * size :]
    scale = query.weights[term_index] * (1 + 2 * APPROXIMATION_ERROR) / scorer.quantum
    expanded = scorer.expanded_masses
    for table in range(bounds.table_count):
        mass = masses[table]
        for i in range(TABLE_SIZE):
            expanded[TABLE_SIZE * table + i] = mass
    for i in range(size):
        frequency = float(np.int32(max(i & (TABLE_SIZE - 1), 1)))
        score = cpu.multiply_add(approximate_term_score(term_scorer, frequency, expanded[i]), scale, 1.0)
        tables[i] = np.int32(cpu.select_float(score < MAX_QUANTIZED, score, 0.0))
    for start in range(0, size, TABLE_SIZE):
        tables[start] = tables[start + FREQUENCY_EXCEPTION] = 0


@inline_kernel
def _get_score_table(scorer: BlockScorer, bounds: BlockBounds, rank: int, block: int) -> U16:
    return scorer.score_tables[TABLE_SIZE * (rank * bounds.table_count + bounds.table_indexes[block]) :]


@internal_kernel
def _score_exceptions(
    scorer: BlockScorer,
    query: QueryTerms,
    reader: ReaderArrays,
    bounds: BlockBounds,
    block: int,
    rank: int,
    scores: U16,
) -> None:
    """Fill the posting scores that the score table left at zero."""
    segment_index = reader.block_segments[block]
    exceptions = codec.get_exceptions(codec.get_term_state(query.postings, reader, query.order[rank], segment_index))
    index = codec.find_exception(exceptions, reader.block_starts[block] - reader.doc_bases[segment_index])
    for start in range(0, len(scores), 64):
        bits = match_range_64(scores, start, 0, 0) & mask_low_bits(len(scores) - start)
        while bits:
            frequency = codec.read_exception_frequency(exceptions, index)
            scores[start + count_trailing_zeros(bits)] = _quantize_score(scorer, query, bounds, rank, block, frequency)
            bits, index = bits & (bits - 1), index + 1


@inline_kernel
def _decode_term(
    scorer: BlockScorer, query: QueryTerms, reader: ReaderArrays, bounds: BlockBounds, block: int, rank: int, count: int
) -> int:
    """Append a term's postings to the `count` decoded ones, and return the new count."""
    doc_offsets = scorer.doc_offsets
    scores = scorer.posting_scores
    block_postings = scorer.block_postings[rank * len(reader.block_starts) :]
    packed = block_postings[block]
    prefetch_address = cpu.get_address(_unpack_postings(block_postings[scorer.prefetch_block]))
    postings, table = _unpack_postings(packed), _get_score_table(scorer, bounds, rank, block)
    cpu.prefetch(prefetch_address)
    for start in range(0, len(postings), 32):
        cpu.prefetch(prefetch_address + 2 * start + 64)
        codec.decode_32_postings(postings, start, table, doc_offsets, scores, count + start)
    if (packed >> SIZE_BITS) & 1:
        _score_exceptions(scorer, query, reader, bounds, block, rank, scores[count : count + len(postings)])
    return count + len(postings)


@inline_kernel
def _pad_to_stride(scorer: BlockScorer, count: int) -> int:
    """Append postings with a zero score up to a multiple of `STRIDE`, and return the new count."""
    for out in (scorer.doc_offsets, scorer.posting_scores):
        cpu.store_word(out, count, 0)
        cpu.store_word(out, count + 4, 0)
    return (count + STRIDE - 1) & -STRIDE


@internal_kernel
def _accumulate_essential_terms(
    scorer: BlockScorer, query: QueryTerms, reader: ReaderArrays, bounds: BlockBounds, block: int
) -> None:
    accumulators, doc_offsets, scores, count = scorer.accumulators, scorer.doc_offsets, scorer.posting_scores, 0
    for rank in range(len(query.order) + 1):
        if rank == len(query.order) or count + scorer.essential_sizes[rank] > MAX_BLOCK_SIZE:
            for start in range(0, _pad_to_stride(scorer, count), STRIDE):
                for lane in range(STRIDE):
                    accumulators[doc_offsets[start + lane]] += scores[start + lane]
            count = 0
        if rank < len(query.order) and scorer.essential_sizes[rank]:
            count = _decode_term(scorer, query, reader, bounds, block, rank, count)


@inline_kernel
def clear_accumulators(scorer: BlockScorer, block_start: int, word_count: int) -> None:
    accumulators = scorer.accumulators[block_start & (MAX_BLOCK_SIZE - 1) :]
    for i in range(word_count):
        cpu.clear_64(accumulators, 64 * i)


@internal_kernel
def _scan_accumulators(scorer: BlockScorer, block_start: int, accepted: Bitset, min_score: int) -> int:
    """List the accepted documents with at least `min_score`, clear the accumulators, and return the count."""
    accumulators, candidates = scorer.accumulators[block_start & (MAX_BLOCK_SIZE - 1) :], scorer.candidates
    words, offsets, scores, word_count, count = scorer.match_words, scorer.match_offsets, scorer.candidate_scores, 0, 0
    for i in range(len(accepted)):  # Branchless, since which words have a candidate is unpredictable.
        bits = match_range_64(accumulators, 64 * i, min_score, MAX_QUANTIZED) & accepted[i]
        words[word_count], offsets[word_count] = bits, 64 * i
        word_count += bits != 0
    for i in range(word_count):
        count = append_set_bits(words[i], block_start + offsets[i], candidates, count)
    for i in range(count):
        scores[i] = accumulators[candidates[i] - block_start]
    clear_accumulators(scorer, block_start, len(accepted))
    return count


@inline_kernel
def _scan_postings(
    scorer: BlockScorer,
    block_start: int,
    accepted: Bitset,
    min_score: int,
    rare_stop: int,
    last_start: int,
    last_stop: int,
) -> int:
    """Scan the last term's postings first, since they have complete sums. Clearing a sum prevents a duplicate."""
    accumulators, doc_offsets, scores = scorer.accumulators, scorer.doc_offsets, scorer.posting_scores
    candidates, candidate_scores, count = scorer.candidates, scorer.candidate_scores, 0
    for start in range(last_start, last_stop, 64):
        bits = match_range_64(scores, start, min_score, MAX_QUANTIZED) & mask_low_bits(last_stop - start)
        while bits:
            i = start + count_trailing_zeros(bits)
            bits &= bits - 1
            doc_id = candidates[count] = (block_start & -MAX_BLOCK_SIZE) | doc_offsets[i]
            candidate_scores[count], accumulators[doc_offsets[i]] = scores[i], 0
            count += get_bit(accepted, doc_id - block_start)
    for start in range(0, rare_stop, 64):
        bits = match_range_64(scores, start, min_score, MAX_QUANTIZED) & mask_low_bits(rare_stop - start)
        while bits:
            doc_offset = doc_offsets[start + count_trailing_zeros(bits)]
            bits &= bits - 1
            doc_id = candidates[count] = (block_start & -MAX_BLOCK_SIZE) | doc_offset
            candidate_scores[count], accumulators[doc_offset] = accumulators[doc_offset], 0
            count += (candidate_scores[count] > 0) & get_bit(accepted, doc_id - block_start)
    return count


@internal_kernel
def _collect_sparse(
    scorer: BlockScorer,
    query: QueryTerms,
    reader: ReaderArrays,
    bounds: BlockBounds,
    block: int,
    last_rank: int,
    accepted: Bitset,
    min_score: int,
) -> int:
    """Accumulate and scan few postings without a pass over the accumulators, for `min_score` > 0.

    Each posting's score is replaced by its document's partial sum. The last and most frequent term only reads the sums.
    """
    accumulators, doc_offsets, scores, rare_stop = scorer.accumulators, scorer.doc_offsets, scorer.posting_scores, 0
    for rank in range(last_rank):
        if scorer.essential_sizes[rank]:
            rare_stop = _decode_term(scorer, query, reader, bounds, block, rank, rare_stop)
    rare_stop = _pad_to_stride(scorer, rare_stop)
    last_start = (rare_stop + 31) & -32  # Aligned to a cache line.
    last_stop = _decode_term(scorer, query, reader, bounds, block, last_rank, last_start)
    for start in range(0, rare_stop, STRIDE):
        for lane in range(STRIDE):
            doc_offset = doc_offsets[start + lane]
            scores[start + lane] = accumulators[doc_offset] = accumulators[doc_offset] + scores[start + lane]
    for start in range(last_start, last_stop if rare_stop else 0, STRIDE):
        for half in range(2):  # Four sums per store.
            word = cpu.load_word(scores, start + 4 * half)
            for lane in range(4):
                word += accumulators[doc_offsets[start + 4 * half + lane]] << (16 * lane)
            cpu.store_word(scores, start + 4 * half, word)
    count = _scan_postings(scorer, reader.block_starts[block], accepted, min_score, rare_stop, last_start, last_stop)
    for start in range(0, rare_stop, STRIDE):
        for lane in range(STRIDE):
            accumulators[doc_offsets[start + lane]] = 0
    return count


@inline_kernel
def _prune_candidates(scorer: BlockScorer, count: int, min_score: int) -> int:
    candidates, scores, kept_count = scorer.candidates, scorer.candidate_scores, 0
    for start in range(0, count, 64):
        bits = match_range_64(scores, start, max(min_score, 0), MAX_QUANTIZED) & mask_low_bits(count - start)
        while bits:
            i = start + count_trailing_zeros(bits)
            bits &= bits - 1
            candidates[kept_count], scores[kept_count] = candidates[i], scores[i]
            kept_count += 1
    return kept_count


@internal_kernel
def _select_non_essential_terms(
    scorer: BlockScorer, term_count: int, block_count: int, block: int, min_score: int, accepted_count: int
) -> tuple[int, int, int]:
    """Return the sum of the non-essential maxima, the essential terms' posting count, and the last one's rank."""
    block_postings, max_scores, rarer_size = scorer.block_postings[block:], scorer.block_max_scores[block:], 0
    essential_sizes, non_essential_maxima = scorer.essential_sizes, scorer.non_essential_maxima
    for rank in range(term_count):
        rarer_size += len(_unpack_postings(block_postings[rank * block_count]))
    non_essential_sum, essential_size, last_rank, scale = 0, 0, -1, (1 + 1e-12) / scorer.quantum
    is_filter_selective = accepted_count * LOOKUP_COST * term_count < rarer_size
    for rank in range(term_count - 1, -1, -1):
        size = len(_unpack_postings(block_postings[rank * block_count]))
        max_score = (int(max_scores[rank * block_count] * scale) + 1) * (size > 0)
        rarer_size -= size
        # The largest safe non-essential set would leave many candidates, each of which costs more than a posting.
        is_negligible = NON_ESSENTIAL_RATIO * (non_essential_sum + max_score) <= min_score
        is_cheaper = is_negligible | (size > LOOKUP_COST * rarer_size + SHORT_LIST_SIZE)
        is_non_essential = is_filter_selective | (is_cheaper & (non_essential_sum + max_score < min_score))
        max_score, size = select(is_non_essential, max_score, 0), select(is_non_essential, 0, size)
        non_essential_maxima[rank], essential_sizes[rank] = max_score, size
        last_rank = select(essential_size == 0, rank, last_rank)
        non_essential_sum, essential_size = non_essential_sum + max_score, essential_size + size
    return non_essential_sum, essential_size, last_rank


@internal_kernel
def collect_block_candidates(
    scorer: BlockScorer,
    query: QueryTerms,
    reader: ReaderArrays,
    bounds: BlockBounds,
    block: int,
    accepted: Bitset,
    is_filtered: bool,
    required_score: float,
) -> int:
    """List the accepted documents that contain a term and whose term scores may sum to `required_score`."""
    min_score = int(min(max(required_score / scorer.quantum, 1.0), MAX_QUANTIZED))
    block_size = reader.block_sizes[block]
    accepted_count = count_bits(accepted) if is_filtered else block_size
    if accepted_count == 0:
        return 0
    remaining, posting_count, last_rank = _select_non_essential_terms(
        scorer, len(query.order), len(reader.block_starts), block, min_score, accepted_count
    )
    scorer.postings_read += posting_count
    if remaining >= min_score or posting_count * MAX_BLOCK_SIZE > MAX_SPARSE_POSTINGS * block_size:
        _accumulate_essential_terms(scorer, query, reader, bounds, block)
        count = _scan_accumulators(scorer, reader.block_starts[block], accepted, max(min_score - remaining, 0))
    elif posting_count:
        count = _collect_sparse(scorer, query, reader, bounds, block, last_rank, accepted, min_score - remaining)
    else:
        return 0
    candidates = scorer.candidates
    scores = scorer.candidate_scores
    frequencies = scorer.frequencies
    segment_index = reader.block_segments[block]
    local_block, doc_base = block - reader.block_bases[segment_index], reader.doc_bases[segment_index]
    for rank in range(len(query.order)):
        if count == 0 or remaining == 0:
            break
        if not scorer.non_essential_maxima[rank]:
            continue
        remaining -= scorer.non_essential_maxima[rank]
        state = codec.get_term_state(query.postings, reader, query.order[rank], segment_index)
        codec.read_frequencies(query.postings, state, local_block, doc_base, candidates[:count], frequencies)
        table = _get_score_table(scorer, bounds, rank, block)
        max_frequency = codec.get_max_frequency(codec.get_skip_table(state), local_block)
        for i in range(count):
            scores[i] += table[min(frequencies[i], FREQUENCY_EXCEPTION)]
        for i in range(count if max_frequency >= FREQUENCY_EXCEPTION else 0):
            if frequencies[i] >= FREQUENCY_EXCEPTION:
                scores[i] += _quantize_score(scorer, query, bounds, rank, block, frequencies[i])
        count = _prune_candidates(scorer, count, min_score - remaining)
    return count

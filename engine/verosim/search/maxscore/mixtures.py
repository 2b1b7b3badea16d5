"""Bounds and exact scores for sums of mixtures, such as a term under several weighted field models.

Let B be an upper bound in a block of a mixture's probability without any match, and x_i what its clause i adds. Then
ln(B + Σ x_i) ≤ ln B + Σ ln(1 + x_i / B), so each clause can be bounded and pruned like a term of its own.
A model that is not a likelihood takes the weighted mean of the clauses' scores, which is already a sum.
"""

import math

import numpy as np

from verosim.arrays import F64, I32
from verosim.codec.segment_arrays import ReaderArrays, read_field_norms
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import select_float
from verosim.jit.structs import Struct
from verosim.search.maxscore.query_terms import (
    BATCH_SIZE,
    QueryTerms,
    get_term_scorer,
    group_documents,
    load_frequencies,
)
from verosim.similarity import kernels as similarity
from verosim.similarity.block_bounds import BlockBounds, FieldBounds
from verosim.similarity.models import SMOOTHED

SCRATCH_SIZE = 2 * BATCH_SIZE


class MixtureState(Struct):
    backgrounds: F64
    """By score table, Σ weight · ln B over the query's mixtures."""
    sums: F64
    # By field and document of a batch: the smoothing mass, and the factor α of an absent term's probability.
    masses: F64
    alphas: F64


def create_mixture_state(max_blocks: int) -> MixtureState:
    masses, alphas = np.ones((2, SCRATCH_SIZE))
    return MixtureState(
        backgrounds=np.empty(max_blocks), sums=np.ones(max(max_blocks, BATCH_SIZE)), masses=masses, alphas=alphas
    )


@inline_kernel
def _find_mixture_end(query: QueryTerms, start: int) -> int:
    """Return the term index after the mixture that starts at `start`."""
    mixtures, stop = query.fields.mixtures, start + 1
    while stop < len(query.order) and mixtures[query.clauses[stop]] == mixtures[query.clauses[start]]:
        stop += 1
    return stop


@inline_kernel
def _get_field(query: QueryTerms, bounds: BlockBounds, term_index: int) -> tuple[FieldBounds, float]:
    """Return a term's field model and its weighted background probability."""
    clause = query.clauses[term_index]
    return bounds.fields[query.fields.models[clause]], query.fields.weights[clause] * query.probabilities[term_index]


@internal_kernel
def bound_mixtures(state: MixtureState, query: QueryTerms, bounds: BlockBounds) -> None:
    """Fill `query.mixture_masses` and `state.backgrounds`."""
    table_count, backgrounds, sums, start = bounds.table_count, state.backgrounds, state.sums, 0
    for table in range(table_count):
        backgrounds[table] = 0.0
    while start < len(query.order):
        stop = _find_mixture_end(query, start)
        weight = query.weights[start]
        is_likelihood = bounds.model.kind == SMOOTHED
        for table in range(table_count):
            sums[table] = 0.0
        for term_index in range(start, stop):
            field, p = _get_field(query, bounds, term_index)
            for table in range(table_count):
                sums[table] += p * field.max_backgrounds[table]
        for term_index in range(start, stop):
            field, p = _get_field(query, bounds, term_index)
            masses, min_masses = query.mixture_masses[term_index * table_count :], field.min_masses
            for table in range(table_count):
                masses[table] = min_masses[table] * (sums[table] / p if is_likelihood else 1.0)
        for table in range(table_count if is_likelihood else 0):
            backgrounds[table] += weight * similarity.log(sums[table])
        start = stop


@internal_kernel
def _load_field_norms(
    query: QueryTerms, reader: ReaderArrays, field: FieldBounds, batch: I32, group_count: int, masses: F64, alphas: F64
) -> None:
    model, segment_fields = field.model, reader.segment_fields[field.field_id * len(reader.doc_bases) :]
    lengths = query.lengths
    for group in range(group_count):
        segment_index = reader.block_segments[query.group_blocks[group]]
        segment, doc_base = reader.segments[segment_index].core, reader.doc_bases[segment_index]
        for i in range(query.group_starts[group], query.group_starts[group + 1]):
            length, distinct_count = read_field_norms(segment, batch[i] - doc_base, segment_fields[segment_index])
            lengths[i] = length
            masses[i] = similarity.get_smoothing_mass(model, max(length, 1), float(max(distinct_count, 1)))
    background_weight, length_offset = model.background_weight, model.length_offset
    for i in range(len(masses)):
        alphas[i] = select_float(lengths[i] > 0, background_weight * (masses[i] / (lengths[i] + length_offset)), 1.0)


@inline_kernel
def _add_clause(state: MixtureState, query: QueryTerms, bounds: BlockBounds, term_index: int, size: int) -> None:
    """Add a clause's weighted probability, or its score if the model has none, to its mixture's sums."""
    (field, p), offset = _get_field(query, bounds, term_index), size * query.fields.models[query.clauses[term_index]]
    sums, frequencies, masses, alphas = state.sums, query.frequencies, state.masses[offset:], state.alphas[offset:]
    term = get_term_scorer(query, bounds.model, term_index)
    if bounds.model.kind != SMOOTHED:
        for i in range(size):
            score = similarity.score_term(term, float(np.int32(frequencies[i])), masses[i])
            sums[i] += select_float(frequencies[i] > 0, score, 0.0)
        return
    base = 1.0 if field.model.kind == SMOOTHED else 0.0
    for i in range(size):
        frequency = select_float(frequencies[i] > 0, float(np.int32(frequencies[i])) - term.discount, 0.0)
        sums[i] += p * alphas[i] * (base + term.coefficient * (frequency / masses[i]))


@internal_kernel
def score_mixtures(
    state: MixtureState, query: QueryTerms, reader: ReaderArrays, bounds: BlockBounds, doc_ids: I32, out: F64
) -> None:
    """Mixtures are summed in the order of their first clauses' ranks, which depends only on the live documents."""
    batch_size, sums = min(SCRATCH_SIZE // bounds.field_count & -8, BATCH_SIZE), state.sums
    mixtures, is_likelihood = query.fields.mixtures, bounds.model.kind == SMOOTHED
    for first in range(0, len(doc_ids), batch_size):
        batch = doc_ids[first : first + batch_size]
        size, group_count = (len(batch) + 7) & -8, group_documents(query, reader, batch)
        scores = query.scores[:size]  # Whole vectors. The extra lanes are ignored.
        for i in range(bounds.field_count):
            masses, alphas = state.masses[i * size : (i + 1) * size], state.alphas[i * size :]
            _load_field_norms(query, reader, bounds.fields[i], batch, group_count, masses, alphas)
        for i in range(size):
            scores[i] = 0.0
        for rank in range(len(query.order)):
            start = query.order[rank]
            if start and mixtures[query.clauses[start - 1]] == mixtures[query.clauses[start]]:
                continue
            for i in range(size):
                sums[i] = 0.0
            for term_index in range(start, _find_mixture_end(query, start)):
                load_frequencies(query, reader, term_index, batch, group_count)
                _add_clause(state, query, bounds, term_index, size)
            weight = query.weights[start]
            for i in range(size):
                log_sum = select_float(sums[i] > 0, similarity.log(sums[i]), -math.inf)
                scores[i] += weight * select_float(is_likelihood, log_sum, sums[i])
        for i in range(len(batch)):
            out[first + i] = scores[i] + bounds.log_priors[batch[i]] if len(bounds.log_priors) else scores[i]

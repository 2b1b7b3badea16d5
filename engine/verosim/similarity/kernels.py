"""The scoring arithmetic of a `Formula`, which both bounds and final scores use.

A score is  Σ weight · term score(t, d)  +  |q| · background(d)  +  Σ weight · ln p.  Only term scores need postings.
"""

import math
from typing import NamedTuple

import numpy as np

from verosim.arrays import F64, I64
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import bits_to_float, float_to_bits, multiply_add, select_float
from verosim.jit.structs import Struct
from verosim.similarity.models import CLAMPED, SATURATING, SMOOTHED, UNSMOOTHED

SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
LN2 = math.log(2)
APPROXIMATION_ERROR = 2e-6
LUCENE_MAX_EXACT_LENGTH = 24


class SimilarityParameters(Struct):
    """The fields of `Formula`."""

    kind: int
    total: float
    uses_doc_freq: int
    pseudo_count: float
    document_weight: float
    background_weight: float
    discount: float
    mass: float
    mass_per_token: float
    mass_per_term: float
    length_offset: float
    quantizes_lengths: int


class TermScorer(NamedTuple):
    """One term's score as a function of its frequency and the document's smoothing mass, like Lucene's `SimScorer`."""

    is_logarithmic: bool
    coefficient: float
    discount: float
    base: float
    min_score: float


class BackgroundScorer(NamedTuple):
    """The parameters of `score_background`, as values that a loop can keep in registers."""

    is_smoothed: bool
    background_weight: float
    length_offset: float


@inline_kernel
def _split_exponent(x: float) -> tuple[float, float]:
    """Decompose a normal x > 0 as 2^exponent · m, with m between √½ and √2."""
    exponent = (float_to_bits(x) - SQRT_HALF_BITS) >> 52
    return float(np.int32(exponent)), bits_to_float(float_to_bits(x) - (exponent << 52))


@inline_kernel
def log(x: float) -> float:
    """Return ln x for a normal x > 0, within 2 ulp. Unlike libm's, it vectorizes and is identical on all machines."""
    exponent, m = _split_exponent(x)
    # ln m = 2 atanh s = 2 (s + s³/3 + s⁵/5 + …).
    s = (m - 1) / (m + 1)
    z = s * s
    zz = z * z
    odd = 1 / 3 + zz * (1 / 7 + zz * (1 / 11 + zz * (1 / 15 + zz * (1 / 19))))
    even = 1 / 5 + zz * (1 / 9 + zz * (1 / 13 + zz * (1 / 17)))
    return exponent * LN2 + 2 * (s + s * (z * odd + zz * even))


@inline_kernel
def approximate_log(x: float) -> float:
    """Return ln x within a relative `APPROXIMATION_ERROR`, by a Chebyshev fit of ln(1 + f) / f. For bounds only."""
    exponent, m = _split_exponent(x)
    f = m - 1
    ff = f * f
    high = multiply_add(ff, 0.11657806, multiply_add(f, -0.1857384, 0.20525444))
    middle = multiply_add(ff, high, multiply_add(f, -0.24920336, 0.33313563))
    low = multiply_add(ff, middle, multiply_add(f, -0.50000877, 1.00000103))
    return multiply_add(f, low, exponent * LN2)


@inline_kernel
def get_background_probability(model: SimilarityParameters, doc_freq: float, collection_freq: float) -> float:
    frequency = (doc_freq if model.uses_doc_freq else collection_freq) + model.pseudo_count
    return frequency / max(model.total, frequency)  # The total excludes stop words, which can be more frequent.


@internal_kernel
def create_term_scorer(model: SimilarityParameters, doc_freq: float, p: float) -> TermScorer:
    if model.kind == SMOOTHED:
        return TermScorer(True, model.document_weight / (model.background_weight * p), model.discount, 1.0, -math.inf)
    if model.kind == CLAMPED:
        return TermScorer(True, 1 / p, -model.length_offset * p, 0.0, 0.0)
    if model.kind == SATURATING:
        return TermScorer(False, log(1 + (model.total - doc_freq + 0.5) / (doc_freq + 0.5)), 0.0, 0.0, 0.0)
    return TermScorer(True, 1.0, 0.0, 0.0, -math.inf)


@inline_kernel
def score_term(scorer: TermScorer, frequency: float, mass: float) -> float:
    """For `frequency` > 0. Increases with `frequency` and decreases with `mass`."""
    if scorer.is_logarithmic:
        score = log(scorer.base + scorer.coefficient * ((frequency - scorer.discount) / mass))
        return select_float(score > scorer.min_score, score, scorer.min_score)
    return scorer.coefficient * (frequency / (frequency + mass))


@inline_kernel
def approximate_term_score(scorer: TermScorer, frequency: float, mass: float) -> float:
    """Return `score_term` within a relative `APPROXIMATION_ERROR`."""
    if not scorer.is_logarithmic:
        return score_term(scorer, frequency, mass)
    score = approximate_log(multiply_add(scorer.coefficient, (frequency - scorer.discount) / mass, scorer.base))
    return select_float(score > scorer.min_score, score, scorer.min_score)


@inline_kernel
def score_absent_term(model: SimilarityParameters) -> float:
    return -math.inf if model.kind == UNSMOOTHED else 0.0


@inline_kernel
def get_smoothing_mass(model: SimilarityParameters, length: int, distinct_count: float) -> float:
    if model.quantizes_lengths and length > LUCENE_MAX_EXACT_LENGTH:
        # Lucene's SmallFloat.intToByte4 keeps the four highest bits of the excess over 24.
        excess_bits = float_to_bits(float(length - LUCENE_MAX_EXACT_LENGTH))
        length = LUCENE_MAX_EXACT_LENGTH + int(bits_to_float(excess_bits & (-1 << 49)))
    return model.mass + model.mass_per_token * length + model.mass_per_term * distinct_count


@inline_kernel
def create_background_scorer(model: SimilarityParameters) -> BackgroundScorer:
    return BackgroundScorer(model.kind == SMOOTHED, model.background_weight, model.length_offset)


@inline_kernel
def score_background(scorer: BackgroundScorer, length: float, mass: float) -> float:
    """Return ln α, where an absent term has probability α · p. An empty document's model is p itself."""
    if not scorer.is_smoothed:
        return 0.0
    return select_float(length > 0, log(scorer.background_weight * (mass / (length + scorer.length_offset))), 0.0)


@kernel
def score_feature(
    model: SimilarityParameters,
    doc_freq: float,
    collection_freq: float,
    frequencies: F64,
    lengths: I64,
    distinct_counts: I64,
    out: F64,
) -> float:
    """Write one feature's complete score in each document, ln P(t|M_d) for a likelihood model, and return p."""
    p = get_background_probability(model, doc_freq, collection_freq)
    scorer, constant = create_term_scorer(model, doc_freq, p), log(p) if model.kind == SMOOTHED else 0.0
    for i in range(len(out)):
        mass = get_smoothing_mass(model, max(lengths[i], 1), float(max(distinct_counts[i], 1)))
        is_present = frequencies[i] > max(scorer.discount, 0.0)
        score = score_term(scorer, frequencies[i], mass) if is_present else score_absent_term(model)
        out[i] = score + score_background(create_background_scorer(model), float(lengths[i]), mass) + constant
    return p

"""The query-independent score bounds of each block under a model and a prior.

Every model scores short documents with many distinct terms highest. A block's *bounding document* has its minimum
length and its maximum type-token ratio: for equal frequencies, no real document scores higher, and none much lower.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verosim.arrays import EMPTY_F64, F64, I64
from verosim.codec.segment_arrays import ReaderArrays
from verosim.jit.compiler import kernel
from verosim.jit.intrinsics import bits_to_float, float_to_bits
from verosim.jit.structs import Struct
from verosim.similarity.kernels import (
    SimilarityParameters,
    create_background_scorer,
    get_smoothing_mass,
    log,
    score_background,
)
from verosim.similarity.models import CLAMPED, SATURATING, SMOOTHED, UNSMOOTHED, Formula

MASS_BITS = 4
"""A variable smoothing mass is rounded down to this many mantissa bits, so that there are few distinct values."""


class LogPriors(NamedTuple):
    by_doc_id: F64
    block_maxima: F64
    is_by_length: bool


class FieldBounds(Struct):
    """One field's model in a mixture, with its bounds by score table.

    Under a likelihood model, P(t|M_d) ≤ `max_backgrounds` · p + p · coefficient · (tf − discount) / `min_masses`.
    """

    model: SimilarityParameters
    field_id: int
    min_masses: F64
    max_backgrounds: F64


class BlockBounds(Struct):
    model: SimilarityParameters
    table_indexes: I64
    """Blocks with equal bounds share a score table."""
    table_count: int
    min_masses: F64
    """By score table."""
    max_backgrounds: F64
    max_gaps: F64
    """How far below the bounding document a real document can score, per unit of query weight."""
    min_ratios: F64
    """For saturating models, the minimum ratio of a real document's term scores to the bounding document's."""
    log_priors: F64
    """ln P(d) by doc id. Empty for the uniform prior."""
    max_log_priors: F64
    equal_norms_tie: int
    """Whether documents with equal norms and no query term have equal scores."""
    field_count: int
    """Zero, except for mixtures of field models, whose masses and backgrounds depend on the query."""
    fields: list[FieldBounds]


@kernel
def _compute_bounds(bounds: BlockBounds, reader: ReaderArrays) -> None:
    model, background = bounds.model, create_background_scorer(bounds.model)
    for block in range(len(reader.min_lengths)):
        min_length, max_length = max(reader.min_lengths[block], 1), max(reader.max_lengths[block], 1)
        best_mass = get_smoothing_mass(model, min_length, min_length * reader.max_type_token_ratios[block])
        worst_mass = get_smoothing_mass(model, max_length, max_length * reader.min_type_token_ratios[block])
        max_background = score_background(background, float(min_length), best_mass)
        rounded_mass, gap, ratio = best_mass, 0.0, 1.0
        if model.mass_per_token or model.mass_per_term:
            rounded_mass = bits_to_float(float_to_bits(best_mass) & (-1 << (52 - MASS_BITS)))
        if model.kind == SATURATING:  # tf / (tf + m) decreases most at tf = 1.
            ratio = (1 + rounded_mass) / (1 + worst_mass)
        elif model.kind == CLAMPED:
            gap = log(worst_mass / rounded_mass)
        else:
            # P(t|M_d) = a · tf + α · p decreases by at most the greater of the ratios of a and of α.
            # Rounding the mass down overestimates a.
            length_gap = log((max_length + model.length_offset) / (min_length + model.length_offset))
            background_gap = max_background - score_background(background, float(max_length), worst_mass)
            gap = max(length_gap + log(best_mass / rounded_mass), background_gap)
        if model.kind == UNSMOOTHED:  # ln(tf / n) as ln tf − ln n, so that term scores are not negative.
            rounded_mass, max_background = 1.0, -log(best_mass)
        bounds.min_masses[block], bounds.max_backgrounds[block] = rounded_mass, max_background
        bounds.max_gaps[block], bounds.min_ratios[block] = gap, ratio


def create_block_bounds(formula: Formula, reader: ReaderArrays, priors: LogPriors | None) -> BlockBounds:
    bounds = BlockBounds(
        model=SimilarityParameters(**formula._asdict()), equal_norms_tie=not priors or priors.is_by_length
    )
    arrays = np.zeros((5, len(reader.min_lengths)))
    bounds.min_masses, bounds.max_backgrounds, bounds.max_gaps, bounds.min_ratios, bounds.max_log_priors = arrays
    if priors:
        bounds.log_priors, bounds.max_log_priors = priors.by_doc_id, priors.block_maxima
    _compute_bounds(bounds, reader)
    bounds.min_masses, bounds.table_indexes = np.unique(bounds.min_masses, return_inverse=True)
    bounds.table_count = len(bounds.min_masses)
    return bounds


@kernel
def _compute_field_bounds(model: SimilarityParameters, summary: F64, masses: F64, backgrounds: F64) -> None:
    """`summary` has the three rows of `summarize_field_blocks`."""
    for block in range(len(masses)):
        length, ratio, has_empty = summary[block], summary[len(masses) + block], summary[2 * len(masses) + block] > 0
        mass = (
            get_smoothing_mass(model, 1, 1.0) if has_empty else get_smoothing_mass(model, int(length), length * ratio)
        )
        masses[block], backgrounds[block] = mass, 1.0
        if model.kind == SMOOTHED:
            masses[block] = (length + model.length_offset) / model.background_weight
            if has_empty:
                masses[block] = min(masses[block], mass)
            else:
                backgrounds[block] = mass / masses[block]


def create_mixture_bounds(bounds: BlockBounds, fields: Sequence[tuple[int, Formula, F64]]) -> BlockBounds:
    """Derive the bounds for mixtures of `fields`, each a field id, a formula and the field's block summary.

    They give no lower bounds. For maximum likelihood they are those of a smoothed model, which scores higher.
    """
    models = [SimilarityParameters(**formula._asdict()) for _, formula, _ in fields]
    block_count, rows = len(bounds.table_indexes), np.empty((len(fields), 2, len(bounds.table_indexes)))
    for model, (_, _, summary), (masses, backgrounds) in zip(models, fields, rows, strict=True):
        _compute_field_bounds(model, summary.ravel(), masses, backgrounds)
    tables, table_indexes = np.unique(rows.reshape(2 * len(fields), block_count), axis=1, return_inverse=True)
    formula = fields[0][1]
    return BlockBounds(
        model=SimilarityParameters(
            **formula._replace(kind=SMOOTHED if formula.is_likelihood else formula.kind)._asdict()
        ),
        table_indexes=table_indexes.ravel(),
        table_count=tables.shape[1],
        max_gaps=np.full(block_count, np.inf),
        min_ratios=np.zeros(block_count),
        log_priors=vars(bounds).get("log_priors", EMPTY_F64),
        max_log_priors=bounds.max_log_priors,
        field_count=len(fields),
        fields=[
            FieldBounds(
                model=model,
                field_id=field_id,
                min_masses=tables[2 * i].copy(),
                max_backgrounds=tables[2 * i + 1].copy(),
            )
            for i, (model, (field_id, _, _)) in enumerate(zip(models, fields, strict=True))
        ],
    )

"""The document prior P(d), which is proportional to the document's length or to a numeric field."""

import math
from fractions import Fraction
from weakref import WeakKeyDictionary

import numpy as np

from verosim.arrays import F64, I32, Bitset
from verosim.bounded_cache import BoundedCache
from verosim.codec.segment import LENGTH, SegmentCore
from verosim.errors import ParameterError, QueryError
from verosim.jit.bitsets import get_bits, list_doc_ids
from verosim.query.filters import Filter
from verosim.reader.index_reader import IndexReader
from verosim.reader.shards import Shards
from verosim.search.doc_values.cache import get_or_compute
from verosim.search.doc_values.columns import get_column
from verosim.search.doc_values.filtering import evaluate_filter
from verosim.search.doc_values.validator import FieldValidator
from verosim.similarity.block_bounds import LogPriors
from verosim.similarity.exact_sum import sum_exactly
from verosim.similarity.models import CollectionStatistics, Model

LENGTH_PRIOR = "length"
FIELD_PREFIX = "field:"
MAX_MASS = 1e250
MAX_CACHED_PRIORS = 4
"""For each segment."""


class PriorResolver:
    """Validates a prior against all shards of one commit, and computes its normalizing constant."""

    def __init__(self, validator: FieldValidator, shards: Shards, collection: CollectionStatistics) -> None:
        self._validator, self._shards, self._collection = validator, shards, collection
        self._summaries: dict[str, tuple[Fraction, bool]] = {}

    def resolve_total(self, prior: str, model: Model, where: Filter | None) -> float | None:
        """Return the total mass, or None if the prior does not apply. `where` only limits what can cause an error."""
        if not model.create_formula(self._collection).is_likelihood:
            raise ParameterError(f"a prior needs a likelihood model, got {model.name}")
        if not self._collection.doc_count or (prior == LENGTH_PRIOR and not self._collection.token_count):
            return None
        if prior != LENGTH_PRIOR:
            self._validator.check_numeric_fields([prior.removeprefix(FIELD_PREFIX)], where)
        if prior not in self._summaries:
            totals, flags = zip(*self._shards.map(summarize_prior, prior), strict=True)
            self._summaries[prior] = sum(totals, Fraction(0)), any(flags)
        total_mass, has_invalid_value = self._summaries[prior]
        examples = self._shards.map(find_invalid_value, prior, where) if has_invalid_value else []
        if invalid := min(filter(None, examples), default=None):
            raise QueryError(f"a prior must be from 0 to 1e250, got {invalid[1]:g} in document {invalid[0]!r}")
        if where is None and not total_mass:
            raise ParameterError(f"the prior {prior!r} is zero or missing in every document")
        return float(total_mass) or 1.0  # Without any mass, every document scores −∞ for any total.


class SegmentPrior:
    """The masses of a segment's documents, to which P(d) is proportional. Commits share it, whatever they delete.

    A missing or invalid value has no mass: a search that can return a document with an invalid value is rejected.
    """

    def __init__(self, segment: SegmentCore, prior: str) -> None:
        if prior == LENGTH_PRIOR:
            self.values = np.zeros(segment.max_doc)
            self.values[: segment.info.doc_count] = segment.norms[:, LENGTH]
        else:
            self.values = _read_max_numbers(segment, prior.removeprefix(FIELD_PREFIX))
        self.invalid_doc_ids: I32 = np.flatnonzero((self.values < 0) | (self.values > MAX_MASS)).astype(np.int32)
        with np.errstate(divide="ignore"):
            self.log_masses = np.log(_convert_to_masses(self.values))
        self.block_maxima: F64 = np.maximum.reduceat(self.log_masses, segment.blocks.ranges[0])
        self._last_sum = np.zeros(segment.max_doc // 64, np.int64), Fraction(0)

    def sum_live_masses(self, live_docs: Bitset) -> Fraction:
        """Update the previous sum by the documents that differ. It is exact, so it does not depend on earlier calls."""
        previous_docs, total = self._last_sum
        if live_docs is not previous_docs:
            total += self._sum_masses(live_docs & ~previous_docs) - self._sum_masses(previous_docs & ~live_docs)
            self._last_sum = live_docs, total
        return total

    def _sum_masses(self, bitset: Bitset) -> Fraction:
        return sum_exactly(_convert_to_masses(self.values[list_doc_ids(bitset)])) if bitset.any() else Fraction(0)


def _convert_to_masses(values: F64) -> F64:
    return np.where((values > 0) & (values <= MAX_MASS), values, 0.0)


_prior_cache: WeakKeyDictionary[SegmentCore, BoundedCache[str, SegmentPrior]] = WeakKeyDictionary()


def _get_segment_prior(segment: SegmentCore, prior: str) -> SegmentPrior:
    priors = _prior_cache.get(segment) or _prior_cache.setdefault(segment, BoundedCache(MAX_CACHED_PRIORS))
    if (segment_prior := priors.get(prior)) is None:
        segment_prior = priors[prior] = SegmentPrior(segment, prior)
    return segment_prior


def summarize_prior(reader: IndexReader, prior: str) -> tuple[Fraction, bool]:
    """Return the total mass of the live documents, and whether any of them has an invalid value."""
    total_mass, has_invalid_value = Fraction(0), False
    for segment in reader.segments:
        segment_prior = _get_segment_prior(segment.core, prior)
        total_mass += segment_prior.sum_live_masses(segment.live_docs)
        if len(doc_ids := segment_prior.invalid_doc_ids):
            has_invalid_value |= bool(get_bits(segment.live_docs, doc_ids).any())
    return total_mass, has_invalid_value


def find_invalid_value(reader: IndexReader, prior: str, where: Filter | None) -> tuple[str, float] | None:
    """Return the least external id, and its value, among the matches of `where` that have an invalid value."""
    matches = reader.live_docs if where is None else evaluate_filter(reader, where)
    examples: list[tuple[str, float]] = []
    for segment, doc_base in reader.iter_segments():
        segment_prior = _get_segment_prior(segment.core, prior)
        ids = segment_prior.invalid_doc_ids[get_bits(matches, segment_prior.invalid_doc_ids + doc_base)]
        examples += zip(reader.read_external_ids(ids + doc_base), segment_prior.values[ids].tolist(), strict=True)
    return min(examples, default=None)


def compute_log_priors(reader: IndexReader, prior: str, total_mass: float) -> LogPriors:
    """Normalize the segments' log masses. Deleted documents keep theirs, which can only loosen a block's bound."""
    log_total, log_priors, block_maxima = math.log(total_mass), np.empty(reader.max_doc), [np.empty(0)]
    for segment, doc_base in reader.iter_segments():
        segment_prior = _get_segment_prior(segment.core, prior)
        np.subtract(segment_prior.log_masses, log_total, out=log_priors[doc_base : doc_base + segment.core.max_doc])
        block_maxima.append(segment_prior.block_maxima)
    return LogPriors(log_priors, np.concatenate(block_maxima) - log_total, prior == LENGTH_PRIOR)


def _read_max_numbers(segment: SegmentCore, field: str) -> F64:
    """The result is shared, and must not be modified."""

    def read_numbers() -> tuple[F64, int]:
        numbers = np.full(segment.max_doc, math.nan)
        if column := get_column(segment, field):
            column.read_max_numbers(numbers)
        return numbers, numbers.nbytes

    return get_or_compute((segment.container.ref, field, "max_numbers"), read_numbers)


def read_field_numbers(reader: IndexReader, field: str) -> F64:
    """Return each doc id's greatest number in `field`, or NaN if it has none."""
    return np.concatenate([np.empty(0), *(_read_max_numbers(segment.core, field) for segment in reader.segments)])

"""The ranking models. Each creates a `Formula`, which is its only representation in kernels.

Below, n is a document's length, u its number of distinct terms, tf a term's frequency in it, and p the term's
probability in the collection.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from verosim.specs import MAX_MAGNITUDE, Spec

SMOOTHED, UNSMOOTHED, CLAMPED, SATURATING = range(4)
Background = Literal["collection", "documents"]


class CollectionStatistics(NamedTuple):
    """Totals over the live documents, or over one of their fields."""

    doc_count: int
    nonempty_count: int
    token_count: int
    sum_doc_freq: int


class Formula(NamedTuple):
    """With the smoothing mass m = `mass` + `mass_per_token` · n + `mass_per_term` · u, a term scores by `kind`:

    SMOOTHED    ln((document_weight · (tf − discount) + background_weight · m · p) / (n + length_offset)),
                without the first addend if tf = 0
    UNSMOOTHED  ln(tf / m)
    CLAMPED     max(0, ln((length_offset + tf / p) / m))
    SATURATING  idf · tf / (tf + m)

    p is (frequency + `pseudo_count`) / `total`, where the frequency counts documents if `uses_doc_freq`.
    """

    kind: int
    total: float
    uses_doc_freq: int = 0
    pseudo_count: float = 0.0
    document_weight: float = 1.0
    background_weight: float = 1.0
    discount: float = 0.0
    mass: float = 0.0
    mass_per_token: float = 0.0
    mass_per_term: float = 0.0
    length_offset: float = 0.0
    quantizes_lengths: int = 0

    @property
    def is_likelihood(self) -> bool:
        return self.kind in (SMOOTHED, UNSMOOTHED)


@dataclass(frozen=True)
class Model(Spec):
    """The base class of the ranking models."""

    def resolve(self, collection: CollectionStatistics) -> Model:
        """Return the model with every parameter set."""
        return self

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        raise NotImplementedError


@dataclass(frozen=True)
class SmoothedModel(Model):
    """The background p is cf / |C| (`collection`) or df / Σdf (`documents`; Hiemstra, 1998)."""

    background: Background = field(default="collection", kw_only=True)

    def __post_init__(self) -> None:
        self.require_choice("background", "collection", "documents")

    def _create_base_formula(self, collection: CollectionStatistics) -> Formula:
        uses_doc_freq = self.background == "documents"
        return Formula(SMOOTHED, collection.sum_doc_freq if uses_doc_freq else collection.token_count, uses_doc_freq)


@dataclass(frozen=True)
class Auto(Model):
    """The default: Dirichlet with the document-frequency background and μ at four times the mean length."""

    name = "auto"

    @staticmethod
    def compute_mu(collection: CollectionStatistics) -> float:
        return 4 * max(collection.token_count, 1) / max(collection.doc_count, 1)

    def resolve(self, collection: CollectionStatistics) -> Model:
        return Dirichlet(self.compute_mu(collection), background="documents")


@dataclass(frozen=True)
class MaximumLikelihood(Model):
    """P(t|M_d) = tf / n. Only documents with every term are hits."""

    name = "maximum-likelihood"

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        return Formula(UNSMOOTHED, collection.token_count, mass_per_token=1)


@dataclass(frozen=True)
class Dirichlet(SmoothedModel):
    """P(t|M_d) = (tf + μp) / (n + μ). Zhai and Lafferty, 2001."""

    name = "dirichlet"
    mu: float = 1000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_number("mu", 0, MAX_MAGNITUDE)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        return self._create_base_formula(collection)._replace(mass=self.mu, length_offset=self.mu)


@dataclass(frozen=True)
class JelinekMercer(SmoothedModel):
    """P(t|M_d) = (1 − λ) tf / n + λp, where `weight` is λ. Zhai and Lafferty, 2001."""

    name = "jelinek-mercer"
    weight: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_number("weight", 0, 1)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        base = self._create_base_formula(collection)
        return base._replace(document_weight=1 - self.weight, background_weight=self.weight, mass_per_token=1)


@dataclass(frozen=True)
class TwoStage(SmoothedModel):
    """P(t|M_d) = (1 − λ)(tf + μp) / (n + μ) + λp, where `weight` is λ. Zhai and Lafferty, 2002."""

    name = "two-stage"
    mu: float = 200.0
    weight: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_number("mu", 0, MAX_MAGNITUDE)
        self.require_number("weight", 0, 1)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        base, mu, weight = self._create_base_formula(collection), self.mu, self.weight
        return base._replace(
            document_weight=1 - weight, background_weight=weight, mass=mu / weight, mass_per_token=1, length_offset=mu
        )


@dataclass(frozen=True)
class AbsoluteDiscount(SmoothedModel):
    """P(t|M_d) = max(tf − δ, 0) / n + δ · u / n · p. Zhai and Lafferty, 2001."""

    name = "absolute-discount"
    delta: float = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_number("delta", 0, 1)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        base = self._create_base_formula(collection)
        return base._replace(background_weight=self.delta, discount=self.delta, mass_per_term=1)


@dataclass(frozen=True)
class BM25(Model):
    """Σ qtf · idf · tf / (tf + k1 (1 − b + b · n / mean n)), with idf = ln(1 + (N − df + ½) / (df + ½)).

    Robertson and Zaragoza, 2009, with Lucene's idf, which is never negative, and without the constant factor k1 + 1.
    """

    name = "bm25"
    k1: float = 0.9
    b: float = 0.4

    def __post_init__(self) -> None:
        self.require_number("k1", 0, MAX_MAGNITUDE, inclusive=True)
        self.require_number("b", 0, 1, inclusive=True)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        per_token = self.k1 * self.b * collection.doc_count / max(collection.token_count, 1)
        return Formula(SATURATING, collection.doc_count, True, mass=self.k1 * (1 - self.b), mass_per_token=per_token)


@dataclass(frozen=True)
class LuceneBM25(BM25):
    """BM25 as Lucene computes it: lengths are rounded to a byte, and N counts only documents with a term."""

    name = "lucene-bm25"

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        formula = super().create_formula(collection._replace(doc_count=collection.nonempty_count))
        return formula._replace(quantizes_lengths=True)


@dataclass(frozen=True)
class LuceneDirichlet(Model):
    """Lucene's LMDirichletSimilarity: Σ over matching terms of max(0, ln(1 + tf / μp) + ln(μ / (n + μ))).

    Lengths are rounded to a byte and p = (cf + 1) / (|C| + 1). It is not a likelihood.
    """

    name = "lucene-dirichlet"
    mu: float = 1000.0

    def __post_init__(self) -> None:
        self.require_number("mu", 0, MAX_MAGNITUDE)

    def create_formula(self, collection: CollectionStatistics) -> Formula:
        base = Formula(CLAMPED, collection.token_count + 1, pseudo_count=1, quantizes_lengths=True)
        return base._replace(mass=self.mu, mass_per_token=1, length_offset=self.mu)

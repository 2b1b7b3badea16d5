"""The query tree that every syntax builds. Nodes print in Indri's notation, extended where it has none.

A *feature* occurs in a document a number of times, and is smoothed like a term. A *belief* is a log score.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import msgspec

from verosim.analysis.analyzer import STOP_WORD_PREFIX
from verosim.errors import QueryError
from verosim.specs import MAX_MAGNITUDE, MIN_MAGNITUDE

UNLIMITED = (1 << 31) - 1
MAX_QUERY_WORDS = 10_000
"""SDM triples this, and the MaxScore scorer's 16-bit sums allow 32,000 terms."""
MAX_QUERY_CHARACTERS = 1 << 20
MAX_DEPTH = 64


def _format_operator(name: str, children: tuple[Node, ...], weights: tuple[float, ...] | None = None) -> str:
    arguments = map(str, children) if weights is None else map("{:.6g} {}".format, weights, children, strict=True)
    return f"#{name}({' '.join(arguments)})"


class Node(msgspec.Struct, frozen=True, gc=False):
    """Trees hold no cycles, so the garbage collector need not track them."""


class Term(Node, frozen=True):
    text: str

    @property
    def is_stop_word(self) -> bool:
        return self.text.startswith(STOP_WORD_PREFIX)

    def __str__(self) -> str:
        return self.text.removeprefix(STOP_WORD_PREFIX)


class Prefix(Node, frozen=True):
    """The words that start with `text`, counted as one. A lean index has terms instead, and adds the term `stem`."""

    text: str
    stem: str = ""

    def __str__(self) -> str:
        return f"{self.text}*"


class Fuzzy(Node, frozen=True):
    """The words within `edits` insertions, deletions, substitutions or transpositions of `text`, counted as one."""

    text: str
    edits: int

    def __str__(self) -> str:
        return f"{self.text}~{self.edits}"


class Synonyms(Node, frozen=True):
    children: tuple[Feature, ...]
    weights: tuple[float, ...] | None = None

    def __str__(self) -> str:
        return _format_operator("syn" if self.weights is None else "wsyn", self.children, self.weights)


class Ordered(Node, frozen=True):
    """The children in order, with `gaps` stop words between them. Up to `reach` − 1 tokens may follow each word."""

    children: tuple[Feature, ...]
    gaps: tuple[int, ...]
    reach: int = 1
    within_field: bool = True

    def __str__(self) -> str:
        arguments = [f"{'_ ' * gap}{child}" for gap, child in zip((0, *self.gaps), self.children, strict=True)]
        return f"#od{self.reach if self.reach < UNLIMITED else ''}({' '.join(arguments)})"


class Unordered(Node, frozen=True):
    """The children in any order, within `size` positions."""

    children: tuple[Feature, ...]
    size: int
    within_field: bool = True

    def __str__(self) -> str:
        return _format_operator(f"uw{self.size}" if self.size < UNLIMITED else "band", self.children)


class InField(Node, frozen=True):
    child: Feature
    field: str

    def __str__(self) -> str:
        return f"{self.child}.{self.field}"


Feature = Term | Prefix | Fuzzy | Synonyms | Ordered | Unordered | InField  # Not a `type` alias: `isinstance` uses it.


class FieldModel(Node, frozen=True):
    """A feature under the language model of one field."""

    child: Feature
    field: str

    @property
    def feature(self) -> InField:
        return InField(self.child, self.field)

    def __str__(self) -> str:
        return f"{self.child}.({self.field})"


class Sum(Node, frozen=True):
    """Σ weight · score; if `mean`, divided by Σ |weight|."""

    children: tuple[Node, ...]
    weights: tuple[float, ...]
    mean: bool = False

    def __str__(self) -> str:
        return _format_operator("weight" if self.mean else "sum", self.children, self.weights)


class Mixture(Node, frozen=True):
    """ln(Σ weight · P / Σ |weight|)."""

    children: tuple[Node, ...]
    weights: tuple[float, ...]

    def __str__(self) -> str:
        return _format_operator("wsum", self.children, self.weights)


class FieldMixture(Mixture, frozen=True):
    """A word as each field's analyzer reads it: one `FieldModel` per field. Field weights replace its equal weights."""

    @property
    def features(self) -> dict[str, Feature]:
        return {child.field: child.child for child in self.children if isinstance(child, FieldModel)}


class Or(Node, frozen=True):
    children: tuple[Node, ...]

    def __str__(self) -> str:
        return _format_operator("or", self.children)


class Max(Node, frozen=True):
    children: tuple[Node, ...]

    def __str__(self) -> str:
        return _format_operator("max", self.children)


class Not(Node, frozen=True):
    child: Node

    def __str__(self) -> str:
        return f"#not({self.child})"


class StoredPrior(Node, frozen=True):
    field: str

    def __str__(self) -> str:
        return f"#prior({self.field})"


class Filtered(Node, frozen=True):
    """The child's score where the condition matches, or, unless `required`, where it does not."""

    condition: Node
    child: Node
    required: bool

    def __str__(self) -> str:
        return _format_operator("filreq" if self.required else "filrej", (self.condition, self.child))


class Boolean(Node, frozen=True):
    """Matches all of `must`, or if there is none any of `should`, and none of `must_not`. It has no score.

    With `must_not` alone, it matches every other document.
    """

    must: tuple[Node, ...] = ()
    should: tuple[Node, ...] = ()
    must_not: tuple[Node, ...] = ()

    @property
    def is_negation(self) -> bool:
        return bool(self.must_not) and not (self.must or self.should)

    def __str__(self) -> str:
        signed = (("+", self.must), ("", self.should), ("-", self.must_not))
        return f"({' '.join(f'{sign}{node}' for sign, nodes in signed for node in nodes)})"


class Query(msgspec.Struct, frozen=True, gc=False):
    """A query after analysis and any expansion. `search` accepts it instead of text."""

    belief: Node
    constraint: Boolean | None = None
    keeps_unseen: bool = False
    """Whether a feature that is in no document counts as half an occurrence, or is dropped."""

    @classmethod
    def of_terms(cls, weights: Mapping[str, float]) -> Self:
        """Create a query from weighted terms that are already analyzed."""
        return cls(Sum(tuple(map(Term, weights)), tuple(validate_weight(value, key) for key, value in weights.items())))

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each clause: for a plain query, each term and its count."""
        return {str(node): weight for node, weight in flatten_sum(self.belief).items()}

    def __str__(self) -> str:
        return str(self.belief) if self.constraint is None else f"{self.belief} where {self.constraint}"


def validate_weight(weight: Any, name: object) -> float:
    value: Any = weight
    if isinstance(weight, Real) and (value == 0 or MIN_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE):
        return float(value)
    raise QueryError(
        f"the weight of {name} must be 0 or have a magnitude from {MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g}, got {value!r}"
    )


def flatten_sum(belief: Node) -> dict[Node, float]:
    """Return `belief` as one weighted sum. A mean stays one clause if a filter in it could drop a branch."""
    if not isinstance(belief, Sum) or (belief.mean and any(isinstance(node, Filtered) for node in walk_nodes(belief))):
        return {belief: 1.0}
    clauses = dict(zip(belief.children, belief.weights, strict=True))
    if not belief.mean and len(clauses) == len(belief.children) and Sum not in map(type, clauses):
        return clauses
    total = sum(map(abs, belief.weights)) if belief.mean else 1.0
    weights: dict[Node, float] = {}
    for child, weight in zip(belief.children, belief.weights, strict=True):
        for node, factor in flatten_sum(child).items() if isinstance(child, Sum) else ((child, 1.0),):
            weights[node] = weights.get(node, 0.0) + factor * weight / total
    return weights


def get_scored_children(belief: Node) -> tuple[Node, ...]:
    if isinstance(belief, (Sum, Mixture, Or, Max)):
        return belief.children
    return (belief.child,) if isinstance(belief, (Not, Filtered)) else ()


def walk_nodes(belief: Node) -> Iterator[Node]:
    """Yield `belief` and each descendant that has a score."""
    yield belief
    for child in get_scored_children(belief):
        yield from walk_nodes(child)


def list_features(belief: Node) -> list[Feature]:
    """Return the distinct features whose statistics `belief` needs."""
    leaves = (node.feature if isinstance(node, FieldModel) else node for node in walk_nodes(belief))
    return list(dict.fromkeys(node for node in leaves if isinstance(node, Feature)))


def has_stored_postings(node: Node) -> bool:
    """Return whether the index has a list for `node`. A stop word has none for a single field."""
    return type(node) is Term or (type(node) is InField and type(node.child) is Term and not node.child.is_stop_word)


def requires_term(constraint: Node | None) -> bool:
    """Return False if a document might satisfy `constraint` by lacking terms alone, as under `a OR NOT b`."""
    if not isinstance(constraint, Boolean):
        return True
    if constraint.must:
        return any(map(requires_term, constraint.must))
    return not constraint.is_negation and all(map(requires_term, constraint.should))


def needs_positions(value: object) -> bool:
    """Return whether a query, a node or a tuple of nodes reads positions."""
    if isinstance(value, (Ordered, Unordered, InField, FieldModel)):
        return True
    if isinstance(value, Synonyms):
        return value.weights is not None or not all(isinstance(child, Term) for child in value.children)
    members = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
    return isinstance(members, tuple) and any(map(needs_positions, members))


def create_phrase(terms: list[str], within_field: bool = True) -> Feature | None:
    """Return a phrase of `terms`, where an empty term is a stop word that occupies a position."""
    positions = [i for i, term in enumerate(terms) if term]
    if len(positions) < 2:
        return Term(terms[positions[0]]) if positions else None
    return Ordered(tuple(Term(terms[i]) for i in positions), compute_gaps(positions), 1, within_field)


def compute_gaps(positions: list[int]) -> tuple[int, ...]:
    return tuple(right - left - 1 for left, right in pairwise(positions))


def create_field_mixture(features: Mapping[str, Feature]) -> FieldMixture:
    children = tuple([FieldModel(feature, field) for field, feature in features.items()])
    return FieldMixture(children, (1.0,) * len(children))


def create_sum(clauses: Sequence[tuple[Node, float]]) -> Sum:
    return Sum(tuple([node for node, _ in clauses]), tuple([weight for _, weight in clauses]))

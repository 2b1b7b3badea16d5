"""Explains a document's score as a sum of contributions."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from verosim.arrays import I32
from verosim.query import nodes
from verosim.query.nodes import Feature, Node
from verosim.search.scorers.exhaustive import TreeEvaluator
from verosim.search.scorers.scorer import Scorer
from verosim.similarity.models import Model
from verosim.terminal import align_columns, sanitize_text


@dataclass(frozen=True)
class TermExplanation:
    """One addend of a score: a term, a phrase, or an operator with `parts`."""

    term: str
    weight: float
    """For a plain query, the term's frequency in the query."""
    tf: float | None
    p: float | None
    """The term's probability in the collection."""
    probability: float | None
    """P(t|M_d)."""
    matched: bool
    """False if the document lacks the term, so that its probability is the background's."""
    contribution: float
    parts: tuple[TermExplanation, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """The contributions of the `terms`, and `log_prior`, add up to the `score`. Probabilities are None under BM25."""

    id: str
    score: float
    model: Model
    length: int
    terms: tuple[TermExplanation, ...]
    dropped: tuple[str, ...]
    """Terms that are in no live document, and so are omitted from the score."""
    likelihood: float | None
    """∏ P(t|M_d)^qtf, which for a long query can underflow: see `log_likelihood`."""
    log_likelihood: float | None
    multinomial_coefficient: int | None
    """|q|! / ∏ qtf!, where the weights are integers."""
    probability: float | None
    """The likelihood times the coefficient: the probability of the query as a bag of words."""
    prior: float | None
    log_prior: float
    """The prior's contribution to the score: zero if it is uniform."""

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible values. The model is a string, and a coefficient that overflows a float is None."""
        coefficient = self.multinomial_coefficient
        is_in_range = coefficient is not None and coefficient < 1e300
        return asdict(self) | {
            "model": str(self.model),
            "multinomial_coefficient": coefficient if is_in_range else None,
        }

    def __str__(self) -> str:
        header = "term", "weight", "tf", "p", "P(t|M_d)", "source", "contribution"
        lines = [f"{sanitize_text(self.id)}: score {self.score:.6f} under {self.model}; length {self.length}"]
        lines += align_columns([header, *_format_rows(self.terms, "")])
        if self.dropped:
            lines.append(f"dropped, being in no document: {sanitize_text(' '.join(self.dropped))}")
        totals = {
            "likelihood": self.likelihood,
            "multinomial coefficient": self.multinomial_coefficient,
            "probability with it": self.probability,
            "prior": self.prior,
        }
        lines += [f"{name}: {_format_number(value)}" for name, value in totals.items() if value is not None]
        return "\n".join(lines)


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"10^{math.log10(value):.1f}" if 1e300 < value < math.inf else f"{value:.6g}"


def _format_rows(terms: tuple[TermExplanation, ...], indent: str) -> Iterator[tuple[str, ...]]:
    for term in terms:
        numbers = map(_format_number, (term.weight, term.tf, term.p, term.probability))
        yield indent + term.term, *numbers, "matched" if term.matched else "background", f"{term.contribution:.6f}"
        yield from _format_rows(term.parts, indent + "  ")


def explain_document(scorer: Scorer, external_id: str, doc_ids: I32) -> Explanation:
    """Explain the score of the single document in `doc_ids`."""
    scoring, evaluator = scorer.scoring, TreeEvaluator(scorer, doc_ids)
    clauses = {node: weight for node, weight in scorer.clauses.items() if not scorer.is_dropped(node)}
    terms = tuple(_explain_node(evaluator, *clause, scoring.formula.is_likelihood) for clause in clauses.items())
    log_prior = float(scorer.bounds.log_priors[doc_ids[0]]) if scoring.prior else 0.0
    prior = log_likelihood = likelihood = coefficient = probability = None
    if scoring.formula.is_likelihood:
        prior = math.exp(log_prior) if scoring.prior else 1 / scoring.statistics.get_field().doc_count
        if min(clauses.values(), default=0) >= 0:
            log_likelihood = math.fsum(term.contribution for term in terms)
            likelihood, coefficient = _get_probability(log_likelihood), _compute_multinomial(list(clauses.values()))
            probability = _get_probability(log_likelihood + math.log(coefficient)) if coefficient else None
    return Explanation(
        id=external_id,
        score=float(scorer.score_documents(doc_ids)[0]),
        model=scoring.model,
        length=int(scorer.reader.read_norms(doc_ids)[0, 0]),
        terms=terms,
        dropped=tuple(str(node) for node in scorer.clauses if node not in clauses),
        likelihood=likelihood,
        log_likelihood=log_likelihood,
        multinomial_coefficient=coefficient,
        probability=probability,
        prior=prior,
        log_prior=log_prior,
    )


def _get_probability(log_probability: float) -> float:
    return math.exp(min(log_probability, 0.0))


def _compute_multinomial(counts: list[float]) -> int | None:
    if not all(count.is_integer() for count in counts) or sum(counts) > nodes.MAX_QUERY_WORDS:
        return None
    return math.factorial(int(sum(counts))) // math.prod(math.factorial(int(count)) for count in counts)


def _explain_node(evaluator: TreeEvaluator, node: Node, weight: float, is_likelihood: bool) -> TermExplanation:
    tf = p = None
    if isinstance(node, (Feature, nodes.FieldModel)):
        leaf = evaluator.score_leaf(node)
        tf, score = float(leaf.frequencies[0]), float(leaf.scores[0])
        p = leaf.background_probability if is_likelihood else None
    else:
        score = float(np.nan_to_num(evaluator.score_node(node), nan=-np.inf, posinf=np.inf, neginf=-np.inf)[0])
    operands = nodes.get_scored_children(node)
    weights = node.weights if isinstance(node, (nodes.Sum, nodes.Mixture)) else (1.0,) * len(operands)
    children = tuple(_explain_node(evaluator, *pair, is_likelihood) for pair in zip(operands, weights, strict=True))
    matched = bool(tf) or any(child.matched for child in children)
    probability = _get_probability(score) if is_likelihood else None
    return TermExplanation(str(node), weight, tf, p, probability, matched, weight * score if weight else 0.0, children)

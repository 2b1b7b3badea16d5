"""Evaluates a query tree node by node for every document, without pruning.

This handles what MaxScore cannot bound: nested mixtures, `#or`, `#not`, `#max`, nested filters and negative weights.
NaN represents a branch that a filter has dropped.
"""

from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import F64, I32, I64
from verosim.cancellation import check_cancellation
from verosim.errors import UnsupportedError
from verosim.jit.bitsets import get_bits
from verosim.query import nodes
from verosim.query.nodes import Feature, Node
from verosim.search.doc_values.priors import read_field_numbers
from verosim.search.scorers.scorer import Scorer
from verosim.similarity.kernels import SimilarityParameters, score_feature


class ExhaustiveScorer(Scorer):
    def _score_batch(self, doc_ids: I32) -> F64:
        evaluator, scores = TreeEvaluator(self, doc_ids), np.zeros(len(doc_ids))
        with np.errstate(invalid="ignore"):
            for clause, weight in self.clauses.items():
                if weight and not self.is_dropped(clause):
                    scores += weight * evaluator.score_node(clause)
            if self.scoring.prior is not None:
                scores += self.bounds.log_priors[doc_ids]
        return np.where(np.isnan(scores), -np.inf, scores)


class LeafScores(NamedTuple):
    frequencies: F64
    background_probability: float
    scores: F64


class TreeEvaluator:
    def __init__(self, scorer: Scorer, doc_ids: I32) -> None:
        self._scorer, self._scoring, self._doc_ids = scorer, scorer.scoring, doc_ids
        self._is_likelihood = scorer.scoring.formula.is_likelihood
        self._field_models: dict[str | None, tuple[SimilarityParameters, I64]] = {}

    def score_leaf(self, node: Feature | nodes.FieldModel) -> LeafScores:
        feature, field = (node.feature, node.field) if isinstance(node, nodes.FieldModel) else (node, None)
        if field not in self._field_models:
            model = SimilarityParameters(**self._scoring.get_field_formula(field)._asdict())
            self._field_models[field] = model, self._scorer.reader.read_norms(self._doc_ids, field)
        (model, (lengths, distinct_counts)), (df, cf) = self._field_models[field], self._scorer.frequencies[feature]
        frequencies = self._scorer.matcher.read_frequencies(feature, self._doc_ids)
        scores = np.full(len(frequencies), -np.inf if self._is_likelihood else 0.0)
        p = score_feature(model, df, cf, frequencies, lengths, distinct_counts, scores) if cf else 0.0
        return LeafScores(frequencies, p, scores)

    def score_node(self, node: Node) -> F64:
        check_cancellation()
        if isinstance(node, (Feature, nodes.FieldModel)):
            return self.score_leaf(node).scores
        if isinstance(node, nodes.StoredPrior):
            values = read_field_numbers(self._scorer.reader, node.field)[self._doc_ids]
            return np.where(np.isnan(values), -np.inf, values)
        if isinstance(node, nodes.Filtered):
            matcher = self._scorer.matcher
            is_accepted = get_bits(matcher.match_condition(node, matcher.create_bitset(self._doc_ids)), self._doc_ids)
            return np.where(is_accepted, self.score_node(node.child), np.nan)
        with np.errstate(all="ignore"):
            if isinstance(node, nodes.Not):
                return self._compute_log_complement(self.score_node(node.child))
            assert isinstance(node, (nodes.Sum, nodes.Mixture, nodes.Or, nodes.Max))
            return self._combine_children(node)

    def _combine_children(self, node: nodes.Sum | nodes.Mixture | nodes.Or | nodes.Max) -> F64:
        weights = node.weights if isinstance(node, (nodes.Sum, nodes.Mixture)) else (1.0,) * len(node.children)
        is_mixture, is_max = isinstance(node, nodes.Mixture) and self._is_likelihood, isinstance(node, nodes.Max)
        combined = np.full(len(self._doc_ids), -np.inf if is_mixture or is_max else 0.0)
        total_weight: Any = np.float64(0)
        for i, (child, weight) in enumerate(pair for pair in zip(node.children, weights, strict=True) if pair[1]):
            scores = self.score_node(child)
            if (is_dropped := np.isnan(scores)).any():
                scores[is_dropped] = -np.inf if is_mixture or is_max or isinstance(node, nodes.Or) else 0.0
                total_weight = total_weight + abs(weight) * ~is_dropped
            else:
                total_weight = total_weight + abs(weight)
            if is_max:
                np.maximum(combined, scores, out=combined)
            elif is_mixture:
                scores += np.log(weight)
                combined = _add_in_log_space(combined, scores) if i else scores
            else:
                combined += self._compute_log_complement(scores) if isinstance(node, nodes.Or) else weight * scores
        if isinstance(node, nodes.Or):
            combined = np.log(-np.expm1(combined))
        elif is_mixture:
            combined -= np.log(total_weight)
        elif isinstance(node, nodes.Mixture) or (isinstance(node, nodes.Sum) and node.mean):
            combined /= total_weight
        return combined if np.all(total_weight) else np.where(total_weight > 0, combined, np.nan)

    def _compute_log_complement(self, scores: F64) -> F64:
        """Return ln(1 − P)."""
        if not self._is_likelihood:
            raise UnsupportedError(f"#or and #not need probabilities, which {self._scoring.model.name} does not give")
        return np.log1p(-np.exp(np.minimum(scores, 0.0)))


def _add_in_log_space(left: F64, right: F64) -> F64:
    """`np.logaddexp`, composed of functions that numpy vectorizes."""
    result: F64 = np.maximum(left, right)
    difference = np.minimum(left, right)
    difference -= result
    np.fmin(difference, 0.0, out=difference)  # Two equal infinities give NaN.
    result += np.log1p(np.exp(difference, out=difference), out=difference)
    return result

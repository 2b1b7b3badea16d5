"""The exhaustive reference scorer. It shares no code with the engine, and tokenizes with `str.split`."""

import math
from collections import Counter
from functools import cache

import pytest


def compute_probability(model, tf, length, distinct_count, background):
    """Return P(t|d) under a likelihood model, where `background` is P(t|C)."""
    parameters = vars(model)
    if model.name == "maximum-likelihood":
        return tf / length if length else 0.0
    if length == 0:
        return background
    if model.name == "absolute-discount":
        return max(tf - model.delta, 0) / length + model.delta * distinct_count / length * background
    mu, weight = parameters.get("mu", 0), parameters.get("weight", 0)
    return (1 - weight) * ((tf + mu * background) / (length + mu)) + weight * background


def log(value):
    return math.log(value) if value > 0 else -math.inf


def quantize_length(length):
    """Return the length that Lucene decodes from its one-byte norm."""
    dropped_bits = max((length - 24).bit_length() - 4, 0)
    return length if length < 24 else 24 + (((length - 24) >> dropped_bits) << dropped_bits)


@cache
def compute_edit_distance(left, right):
    if not (left and right):
        return len(left + right)
    costs = [compute_edit_distance(left[1:], right) + 1, compute_edit_distance(left, right[1:]) + 1]
    if len(left) > 1 and left[1::-1] == right[:2]:
        costs.append(compute_edit_distance(left[2:], right[2:]) + 1)
    return min(*costs, compute_edit_distance(left[1:], right[1:]) + (left[0] != right[0]))


class ReferenceScorer:
    def __init__(self, texts):
        self.bags = {id: Counter(text.split()) for id, text in texts.items()}
        self.lengths = {id: bag.total() for id, bag in self.bags.items()}
        self.cf, self.df = Counter(), Counter()
        for bag in self.bags.values():
            self.cf.update(bag)
            self.df.update(bag.keys())
        self.token_count, self.sum_doc_freq = self.cf.total(), self.df.total()
        self.nonempty_count = sum(map(bool, self.lengths.values()))

    def score_term(self, model, id, tf, df, cf):
        length = self.lengths[id]
        if model.name == "lucene-dirichlet":
            p, mu = (cf + 1) / (self.token_count + 1), model.mu
            return max(0, math.log(1 + tf / (mu * p)) + math.log(mu / (quantize_length(length) + mu))) if tf else 0
        if model.name.endswith("bm25"):
            doc_count = len(self.bags)
            if model.name == "lucene-bm25":
                doc_count, length = self.nonempty_count, quantize_length(length)
            saturation = model.k1 * (1 - model.b + model.b * length / (self.token_count / doc_count))
            return math.log(1 + (doc_count - df + 0.5) / (df + 0.5)) * tf / (tf + saturation) if tf else 0
        p = df / self.sum_doc_freq if getattr(model, "background", "") == "documents" else cf / self.token_count
        return log(compute_probability(model, tf, length, len(self.bags[id]), p))

    def scores(self, query, model, *, rank_all=False, priors=None):
        """Return the score of every hit, by id. `priors` maps ids to unnormalized values of P(d)."""
        weights = query if isinstance(query, dict) else Counter(query.split())
        weights = {term: weight for term, weight in weights.items() if self.df[term]}
        quantifier = all if model.name == "maximum-likelihood" else any
        prior_total, df, cf = priors and sum(priors.values()), self.df, self.cf
        return {
            id: math.fsum(w * self.score_term(model, id, bag[t], df[t], cf[t]) for t, w in weights.items())
            + (log(priors[id] / prior_total) if priors else 0)
            for id, bag in self.bags.items()
            if rank_all or (weights and quantifier(bag[term] for term in weights))
        }


def assert_ranking_equals(results, scores, k):
    """Assert that `results` are the top `k` of `scores`, to 1e-9, and in order except for rounding differences."""
    expected_ids = sorted(scores, key=lambda id: (-scores[id], id))[:k]
    assert len(results.ids) == len(set(results.ids)) == len(expected_ids)
    assert results.scores.tolist() == pytest.approx([scores[id] for id in results.ids], rel=1e-12, abs=1e-9)
    hits = list(zip((-results.scores).tolist(), results.ids, strict=True))
    assert hits == sorted(hits)
    for actual, expected in zip(results.ids, expected_ids, strict=True):
        assert actual == expected or scores[actual] == pytest.approx(scores[expected], rel=1e-14, abs=1e-13)

import math
from collections import Counter
from itertools import pairwise

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals

QUERIES = ["w5", "w14 w5 w5", "w1 w2 w30 w31", "w60 unseen w3"]
MODELS = [verosim.Dirichlet(50), verosim.JelinekMercer(0.4, background="documents"), verosim.BM25()]


def compute_expanded_weights(reference, query, model, rm3):
    scores = reference.scores(query, model)
    top_ids = sorted(scores, key=lambda id: (-round(scores[id], 10), id))[: rm3.documents]
    weights = {id: scores[id] if model.name == "bm25" else math.exp(scores[id] / rm3.temperature) for id in top_ids}
    relevance = Counter()
    for id, weight in weights.items():
        for term, tf in reference.bags[id].items():
            relevance[term] += weight / sum(weights.values()) * tf / reference.lengths[id]
    if rm3.weighting == "divergence":
        values = {term: p * math.log(p * reference.token_count / reference.cf[term]) for term, p in relevance.items()}
    else:
        values = {term: p for term, p in relevance.items() if reference.df[term] <= rm3.commonest * len(reference.bags)}
    selected = sorted((term for term in values if values[term] > 0), key=lambda term: (-round(values[term], 12), term))
    selected, length = selected[: rm3.terms], sum(word in reference.df for word in query.split())
    mixed = Counter({term: rm3.query_weight * count for term, count in Counter(query.split()).items()})
    for term in selected:
        mixed[term] += (1 - rm3.query_weight) * length * values[term] / sum(map(values.get, selected))
    return dict(mixed)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("rm3", [verosim.RM3(), verosim.RM3(5, 20, 0.3, "divergence", temperature=2)], ids=str)
def test_feedback_follows_the_relevance_model(index, texts, model, rm3):
    reference = ReferenceScorer(texts)
    for query, results in zip(QUERIES, index.search_many(QUERIES, 30, model=model, feedback=rm3), strict=True):
        weights = compute_expanded_weights(reference, query, model, rm3)
        assert results.query.weights == pytest.approx(weights)
        assert_ranking_equals(results, reference.scores(weights, model), 30)


def test_feedback_ignores_unseen_query_terms(index):
    assert get_ids_and_scores(index.search("w5 unseen", feedback="rm3")) == get_ids_and_scores(
        index.search("w5", feedback="rm3")
    )


def count_pair_matches(words, first, second, window):
    """Return the numbers of adjacent occurrences and of non-overlapping windows that contain both terms."""
    partners, window_count, next_start = {first: second, second: first}, 0, 0
    for i, word in enumerate(words):
        if i >= next_start and word in partners and partners[word] in words[i : i + window]:
            window_count, next_start = window_count + 1, words.index(partners[word], i) + 1
    return list(pairwise(words)).count((first, second)), window_count


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("query", ["w5", "w1 w2", "w14 w5 w1 w30"])
def test_dependence_adds_phrases_and_windows(index, texts, model, query):
    reference, words = ReferenceScorer(texts), query.split()
    term_weight = 0.85 if len(words) > 1 else 1
    scores = {id: term_weight * score for id, score in reference.scores(query, model).items()}
    for pair in pairwise(words):
        for kind, weight in enumerate((0.1, 0.05)):
            tf = {id: count_pair_matches(text.split(), *pair, 8)[kind] for id, text in texts.items()}
            df, cf = sum(map(bool, tf.values())), sum(tf.values())
            for id in scores if df else ():
                scores[id] += weight * len(words) / (len(words) - 1) * reference.score_term(model, id, tf[id], df, cf)
    assert_ranking_equals(index.search(query, 40, model=model, dependence="sdm"), scores, 40)


def test_burstiness_shifts_weight_to_repeated_terms(create_index):
    index = create_index({"a": "x x x x y", "b": "y"})
    assert index.search("x y z", term_weights="burstiness").query.weights == pytest.approx(
        {"x": 4 / 3, "y": 2 / 3, "z": 1}
    )
    assert index.search({"x": 1, "y": 3}, preset="accurate", feedback="rm3:query_weight=1").query.weights == {
        "x": 1,
        "y": 3,
    }


def test_more_like_this_returns_similar_documents_and_excludes_the_source(create_index):
    index = create_index({"a": "red fox den", "b": "red fox cub", "c": "blue whale", "empty": ""})
    assert index.more_like_this("a").ids == ["b"]
    assert index.more_like_this("empty").ids == []
    with pytest.raises(verosim.DocumentNotFoundError):
        index.more_like_this("absent")

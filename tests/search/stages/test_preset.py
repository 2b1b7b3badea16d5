import math

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals

QUERIES = ["w5", "w14 w5 w5", "w1 w2 w30 w31", "w60 unseen w3", "unseen", ""]
VARIANTS = [
    {},
    {"model": "bm25"},
    {"model": "maximum-likelihood", "rank_all": True},
    {"rescoring": "context:documents=7", "rank_all": True},
    {"rescoring": "context:documents=7", "prior": "year"},
    {"rescoring": "context:documents=7", "where": {"year": 2}},
    {"rescoring": "context:documents=20", "sort": "-year"},
    {"syntax": "simple"},
    {"field_weights": {"text": 2}},
]


def get_scoring_options(options):
    return {key: value for key, value in options.items() if key not in ("rank_all", "sort")}


def test_rescoring_follows_its_formula(index, texts):
    reference, model, query = ReferenceScorer(texts), verosim.Dirichlet(50), "w14 w5 w5"
    scores = reference.scores(query, model)
    window = sorted(scores, key=lambda id: (-round(scores[id], 10), id))[:30]
    mu, vectors = 4 * reference.token_count / len(texts), {}
    for id in window:
        for word in query.split():
            decayed_tf = sum(math.exp(-i / 10) for i, token in enumerate(texts[id].split()) if token == word)
            scores[id] += 0.6 * math.log(1 + decayed_tf / (mu * reference.df[word] / reference.sum_doc_freq))
        vector = {
            term: (1 + math.log(tf)) * math.log((len(texts) + 1) / (reference.df[term] + 0.5))
            for term, tf in reference.bags[id].items()
        }
        vectors[id] = {term: value / math.hypot(*vector.values()) for term, value in vector.items()}
    margins = {id: scores[id] - min(map(scores.get, window)) for id in window}
    for id, vector in vectors.items():
        cosines = {other: sum(vector[t] * vectors[other].get(t, 0) for t in vector) for other in window if other != id}
        nearest = sorted(cosines, key=cosines.get, reverse=True)[:5]
        scores[id] += (
            0.7 * sum(cosines[other] * margins[other] for other in nearest) / (1 + sum(map(cosines.get, nearest)))
        )
    results = index.search(query, 60, model=model, rescoring="context:documents=30,opening=0.6,support=0.7")
    assert_ranking_equals(results, scores, 60)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_preset_gives_consistent_pages_scores_and_explanations(index, options):
    options = {"preset": "accurate", **options}
    for query in QUERIES[1:4]:
        results = index.search(query, 1000, **options)
        assert len(results) == results.total
        for offset, k in ((0, 1), (0, 10), (5, 4), (95, 10), (150, 200)):
            page = slice(offset, offset + k)
            assert get_ids_and_scores(index.search(query, k, offset=offset, **options)) == (
                results.ids[page],
                get_ids_and_scores(results)[1][page],
            )
        assert index.score(query, results.ids, **get_scoring_options(options)).tolist() == results.scores.tolist()
        for hit in results[:2] + results[-1:]:
            explanation = index.explain(query, hit.id, **get_scoring_options(options))
            assert explanation == hit.explain()
            assert explanation.score == hit.score
            assert sum(term.contribution for term in explanation.terms) + explanation.log_prior == pytest.approx(
                hit.score
            )


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_preset_results_are_independent_of_shards_segments_and_deletions(index, sharded_snapshot, options):
    expected = [get_ids_and_scores(index.search(query, 120, preset="accurate", **options)) for query in QUERIES]
    actual = sharded_snapshot.search_many(QUERIES, 120, preset="accurate", **options)
    assert list(map(get_ids_and_scores, actual)) == expected


def test_search_many_needs_as_many_round_trips_as_one_query(sharded_snapshot):
    shards, round_trip_counts = sharded_snapshot._get_searcher().shards, []
    for queries in (QUERIES[:1], QUERIES * 5):
        before = shards.round_trip_count
        sharded_snapshot.search_many(queries, preset="accurate")
        round_trip_counts.append(shards.round_trip_count - before)
    assert round_trip_counts[0] == round_trip_counts[1]


def test_preset_posteriors_sum_to_one(index):
    assert index.search("w14 w5", 1000, preset="accurate", rank_all=True).posteriors.sum() == pytest.approx(1)


def test_feedback_ignores_documents_excluded_by_where(create_index):
    index = create_index(
        [{"id": "a", "text": "plan secret", "open": False}, {"id": "b", "text": "plan b", "open": True}]
    )
    results = index.search("plan", preset="accurate", where={"open": True})
    assert results.ids == ["b"]
    assert "secret" not in results.query.weights


def test_preset_preserves_query_constraints(index, texts):
    for query, syntax in (("+w5 -w14", "simple"), ("#filreq(w5 #filrej(w14 #combine(w5 w1)))", "indri")):
        actual_ids = index.search(query, 1000, preset="accurate", syntax=syntax).ids
        assert set(actual_ids) == {id for id, text in texts.items() if {"w5", "w14"} & set(text.split()) == {"w5"}}


@pytest.mark.parametrize(
    ("texts", "expected"), [({}, []), ({"a": ""}, []), ({"a": "x"}, ["a"]), ({"b": "x", "a": "x"}, ["a", "b"])]
)
def test_preset_ranks_empty_and_tiny_collections(create_index, texts, expected):
    assert create_index(texts).search("x y", preset="accurate").ids == expected


def test_preset_raises_unsupported_error_on_a_lean_index(create_index):
    with pytest.raises(verosim.UnsupportedError, match=r"lean.*accurate"):
        create_index({"a": "x"}, lean=True).search("x", preset="accurate")

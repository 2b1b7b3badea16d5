"""The contract of block-max MaxScore for every model, on collections with many blocks."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import verosim
from tests.corpora import (
    MODELS,
    build_index,
    create_documents,
    generate_zipf_queries,
    generate_zipf_texts,
    get_ids_and_scores,
)
from tests.reference import ReferenceScorer, assert_ranking_equals
from verosim.search.maxscore.runner import get_thread_runner

TEXTS = generate_zipf_texts(14_000)
POPULARITY = {id: random.Random(id).choice([0, 1, 1, 2, 50, 1e6]) for id in TEXTS}
DOCUMENTS = [{"id": id, "text": text, "popularity": POPULARITY[id]} for id, text in TEXTS.items()]
LIKELIHOOD_MODELS = MODELS[:7]


@pytest.fixture(scope="module")
def reference():
    return ReferenceScorer(TEXTS)


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """Three indexes of the same live documents: one segment, several segments with deletions, and lean."""
    directory = tmp_path_factory.mktemp("maxscore")
    deleted_texts = {f"x{id}": text for id, text in generate_zipf_texts(3000, seed=5).items()}
    segmented = build_index(directory / "segmented", DOCUMENTS + create_documents(deleted_texts), commits=3)
    segmented.delete(list(deleted_texts))
    assert (segmented.stats().segments, segmented.stats().deleted) == (3, 3000)
    return (
        build_index(directory / "single", DOCUMENTS),
        segmented,
        build_index(directory / "lean", DOCUMENTS, commits=2, lean=True),
    )


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_search_returns_the_reference_top_k_for_every_k_and_segment_layout(indexes, reference, model):
    for query in generate_zipf_queries(25, seed=len(str(model))):
        scores = reference.scores(query, model)
        for k in (1, 10, 1000, 20_000):
            single, *others = (index.search(query, k, model=model) for index in indexes)
            assert_ranking_equals(single, scores, k)
            assert [get_ids_and_scores(results) for results in others] == [get_ids_and_scores(single)] * 2
            assert single.total == len(scores)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_rank_all_scores_non_matching_documents_by_the_background_model(indexes, reference, model):
    for query in ["", "unseen", "w2999", "w2500 w2900 w2900", "w900 w1200", "w0 w40"]:
        scores = reference.scores(query, model, rank_all=True)
        for k in (1, 10, 300, 20_000):
            single, segmented, _ = (index.search(query, k, model=model, rank_all=True) for index in indexes)
            assert_ranking_equals(single, scores, k)
            assert get_ids_and_scores(segmented) == get_ids_and_scores(single)


@pytest.mark.parametrize("model", LIKELIHOOD_MODELS, ids=str)
@pytest.mark.parametrize("prior", ["length", "popularity"])
def test_prior_adds_its_logarithm_to_the_score(indexes, reference, model, prior):
    priors = reference.lengths if prior == "length" else POPULARITY
    for i, query in enumerate(generate_zipf_queries(8, seed=3)):
        options = {"model": model, "rank_all": i % 2 == 1}
        scores = reference.scores(query, priors=priors, **options)
        for k in (5, 500):
            single, segmented = (index.search(query, k, prior=prior, **options) for index in indexes[:2])
            assert_ranking_equals(single, scores, k)
            assert get_ids_and_scores(segmented) == get_ids_and_scores(single)


def measure_work(index, queries, k, **options):
    """Return the counts of blocks visited, postings read and documents scored exactly."""
    index.search_many(queries, 1, **options)  # Sizes the term buffers, whose reallocation resets `postings_read`.
    state = get_thread_runner().state
    state.blocks_visited = state.block_scorer.postings_read = state.documents_scored = 0
    index.search_many(queries, k, **options)
    return state.blocks_visited, state.block_scorer.postings_read, state.documents_scored


# The work for the top 3 as a fraction of the work for all hits: blocks visited, postings read, documents scored.
# The counts are deterministic, and each bound is just above the measured ratio.
MAX_WORK_RATIOS = {
    verosim.MaximumLikelihood(): (0.79, 0.17, 0.047),
    verosim.Dirichlet(1000): (0.61, 0.26, 0.0027),
    verosim.Dirichlet(3, background="documents"): (0.70, 0.59, 0.0070),
    verosim.JelinekMercer(0.1): (0.70, 0.67, 0.0049),
    verosim.JelinekMercer(0.8, background="documents"): (0.64, 0.62, 0.019),
    verosim.TwoStage(50, 0.3): (0.69, 0.56, 0.0023),
    verosim.AbsoluteDiscount(0.7): (0.73, 0.77, 0.045),
    verosim.BM25(): (0.72, 0.57, 0.0023),
    verosim.BM25(2, 1): (0.56, 0.51, 0.0035),
    verosim.BM25(0, 0): (0.87, 0.44, 0.066),
    verosim.LuceneBM25(): (0.72, 0.57, 0.0023),
    verosim.LuceneDirichlet(100): (0.68, 0.50, 0.0034),
}


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_pruning_skips_blocks_postings_and_exact_scoring(indexes, reference, model):
    queries = generate_zipf_queries(40)
    pruned, exhaustive = (measure_work(indexes[0], queries, k, model=model) for k in (3, 20_000))
    assert exhaustive[2] == sum(len(reference.scores(query, model)) for query in queries)
    ratios = np.divide(pruned, exhaustive)
    assert (ratios <= MAX_WORK_RATIOS[model]).all(), ratios


def test_rank_all_does_not_score_every_document(indexes):
    assert len(indexes[0].search("w2999", 50, model="dirichlet", rank_all=True)) == 50
    _, _, documents_scored = measure_work(indexes[0], ["w2999"], 50, model="dirichlet", rank_all=True)
    assert 50 <= documents_scored < 1000


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_search_score_and_explain_return_identical_scores(indexes, model):
    for query in generate_zipf_queries(5, seed=9):
        results = indexes[1].search(query, 20, model=model, rank_all=True)
        assert indexes[1].score(query, results.ids[::-1], model=model).tolist() == results.scores.tolist()[::-1]
        explanation = results[3].explain()
        assert explanation.score == results.scores[3]
        assert sum(term.contribution for term in explanation.terms) == pytest.approx(explanation.score, abs=1e-9)


@pytest.mark.parametrize("model", LIKELIHOOD_MODELS, ids=str)
@pytest.mark.parametrize("prior", [None, "length", "popularity"])
def test_posteriors_are_normalized_over_all_live_documents(indexes, reference, model, prior):
    priors = {"length": reference.lengths, "popularity": POPULARITY}.get(prior)
    scores = reference.scores("w3 w12", model, rank_all=True, priors=priors)
    evidence = math.fsum(map(math.exp, scores.values()))
    single, segmented = (index.search("w3 w12", model=model, prior=prior) for index in indexes[:2])
    assert [hit.posterior for hit in single] == pytest.approx([math.exp(scores[id]) / evidence for id in single.ids])
    assert segmented.posteriors.tolist() == single.posteriors.tolist()


def test_search_accepts_fractional_zero_and_negative_term_weights(indexes, reference):
    for weights in ({"w5": 0.25, "w90": 3.5}, {"w5": 0, "w700": 1e-9}, {"w20": 1, "w3": -0.5}):
        for model in (verosim.Dirichlet(100), verosim.BM25()):
            assert_ranking_equals(indexes[1].search(weights, 30, model=model), reference.scores(weights, model), 30)


def test_search_many_equals_single_searches_for_any_thread_count(indexes):
    queries = [*generate_zipf_queries(300), "", "unseen"]
    expected = [get_ids_and_scores(indexes[1].search(query)) for query in queries]
    for threads in (1, 3):
        assert [get_ids_and_scores(results) for results in indexes[1].search_many(queries, threads=threads)] == expected


def test_search_is_exact_for_thousands_of_terms(create_index):
    texts = generate_zipf_texts(300)
    query, model = " ".join(f"w{rank}" for rank in range(3000)), verosim.Dirichlet(20)
    assert_ranking_equals(
        create_index(texts).search(query, model=model), ReferenceScorer(texts).scores(query, model), 10
    )


def test_ties_are_ordered_by_id_when_the_candidate_buffer_overflows(create_index):
    ids = [f"same-long-prefix-{i}" for i in range(30_000)]
    index = create_index(dict.fromkeys(ids, "tie"), commits=3)
    assert index.search("tie", 25).ids == sorted(ids)[:25]


SHORT_TEXTS = st.lists(st.sampled_from("abcde"), max_size=20).map(" ".join)
EXTREME_WEIGHTS = st.sampled_from([1e-40, 1e-6, 0.5, 0.999999])
ANY_MODEL = st.one_of(
    st.sampled_from(MODELS),
    st.builds(verosim.Dirichlet, st.sampled_from([1e-40, 1e-3, 1e9, 1e40])),
    st.builds(verosim.TwoStage, st.sampled_from([1e-9, 7, 1e9]), EXTREME_WEIGHTS),
    st.builds(verosim.AbsoluteDiscount, EXTREME_WEIGHTS),
)


@given(
    st.dictionaries(st.text("aé中😀", min_size=1, max_size=10), SHORT_TEXTS, min_size=1, max_size=25),
    st.lists(st.tuples(SHORT_TEXTS, ANY_MODEL, st.integers(1, 30), st.booleans()), min_size=5, max_size=8),
    st.integers(1, 3),
)
def test_search_equals_the_reference_for_tiny_collections_and_extreme_parameters(
    tmp_path_factory, texts, searches, commits
):
    index, reference = build_index(tmp_path_factory.mktemp("tiny"), texts, commits=commits), ReferenceScorer(texts)
    for query, model, k, rank_all in searches:
        results = index.search(query, k, model=model, rank_all=rank_all)
        assert_ranking_equals(results, reference.scores(query, model, rank_all=rank_all), k)


@pytest.mark.parametrize("prefix", ["", "doc-", "an id prefix longer than two keys "])
def test_ties_of_every_size_are_ordered_by_id(create_index, prefix):
    rng = random.Random(2)
    suffixes = {"".join(rng.choices(["a", "é", "eight ch"], k=rng.randrange(1, 9))) for _ in range(3000)}
    texts = {prefix + suffix: "w " * int(rng.expovariate(0.5) + 1) for suffix in sorted(suffixes)}
    index, model = create_index(texts, commits=3), verosim.BM25()
    for k in (1, 7, 200, 5000):
        assert index.search("w", k, model=model).ids == sorted(texts, key=lambda id: (-len(texts[id]), id))[:k]


@pytest.mark.parametrize("model", MODELS[1:], ids=str)
def test_selective_filter_returns_the_reference_top_k_without_visiting_blocks(indexes, reference, model):
    ids = random.Random(0).sample(sorted(TEXTS), 25)
    for query in generate_zipf_queries(10, seed=4):
        scores = {id: score for id, score in reference.scores(query, model).items() if id in ids}
        for index in indexes[:2]:
            assert_ranking_equals(index.search(query, 3, model=model, where={"id": ids}), scores, 3)
    assert measure_work(indexes[0], ["w1 w2"], 3, model=model, where={"id": ids})[0] == 0

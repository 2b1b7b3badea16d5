"""Searches of indexes with nested text fields, default weights and an analyzer per field."""

import math
import random

import pytest

import verosim
from tests.corpora import MODELS, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals, log
from verosim import TextField

STEMS = {"run": "run", "runs": "run", "running": "run", "dog": "dog", "dogs": "dog", "cats": "cat", "red": "red"}
WORDS = [*STEMS, "the", "cat"]
SMOOTHED_MODELS = [model for model in MODELS if model.name != "maximum-likelihood"]


def analyze_word(word, analyzer):
    return word if analyzer == "standard" else "" if word == "the" else STEMS.get(word, word)


def compute_scores(texts, analyzers, weights, query, model):
    """Score each word by a mixture of the fields that keep it. `texts` maps ids to each field's words."""
    scorers = {
        field: ReferenceScorer({id: " ".join(analyze_word(w, name) for w in text[field]) for id, text in texts.items()})
        for field, name in analyzers.items()
    }
    nonempty_count = sum(any(scorer.lengths[id] for scorer in scorers.values()) for id in texts)
    for scorer in scorers.values():
        scorer.nonempty_count = nonempty_count  # `lucene-bm25` counts the documents with a term in any field.
    is_likelihood, scores, hits = model.name not in ("bm25", "lucene-bm25", "lucene-dirichlet"), {}, set()
    for word in query:
        terms = {field: term for field, name in analyzers.items() if (term := analyze_word(word, name))}
        seen = [(scorers[field], term, weights[field]) for field, term in terms.items() if scorers[field].df[term]]
        for id in texts if seen else ():
            parts = [(w, s.score_term(model, id, s.bags[id][t], s.df[t], s.cf[t])) for s, t, w in seen]
            mean = sum(w * (math.exp(score) if is_likelihood else score) for w, score in parts)
            mean /= sum(weights[field] for field in terms)
            scores[id] = scores.get(id, 0) + (log(mean) if is_likelihood else mean)
            hits.update([id] * any(s.bags[id][t] for s, t, _ in seen))
    return {id: scores[id] for id in hits}


@pytest.mark.parametrize(("name_analyzer", "shards"), [("standard", 1), ("standard", 3), ("english", 1)])
def test_search_equals_reference_mixture_of_fields(create_index, name_analyzer, shards):
    rng = random.Random(shards)
    analyzers = {"title": "english", "name": name_analyzer, "parts.summary": "english"}
    weights = {"title": 3, "name": 1, "parts.summary": 0.5}
    texts = {f"d{i}": {field: rng.choices(WORDS, k=rng.randrange(5)) for field in weights} for i in range(200)}
    documents = [
        {"id": id, "title": " ".join(title), "name": name, "parts": [{"summary": word} for word in summary]}
        for id, (title, name, summary) in ((id, text.values()) for id, text in texts.items())
    ]
    fields = {field: TextField(analyzers[field], weight) for field, weight in weights.items()}
    index = create_index(documents, fields=fields, commits=3, shards=shards)
    index.delete(deleted := rng.sample(list(texts), 30))
    texts = {id: text for id, text in texts.items() if id not in deleted}
    for i, model in enumerate(SMOOTHED_MODELS * 2):
        if i == len(SMOOTHED_MODELS):
            index.compact()
        query, override = [rng.choice(list(STEMS)), *rng.choices(WORDS, k=2)], rng.choice([{}, {"name": 4}])
        expected = compute_scores(texts, analyzers, weights | override, query, model)
        for syntax in ("plain", "simple"):
            results = index.search(" ".join(query), 15, model=model, syntax=syntax, field_weights=override)
            assert_ranking_equals(results, expected, 15)
            assert results.total == len(expected)


@pytest.fixture(params=[1, 2])
def index(create_index, request):
    documents = [
        {"id": "stemmed", "meta": {"text": "the running dogs"}},
        {"id": "exact", "name": "the running dogs"},
        {"id": "stem", "name": "run dog"},
        {"id": "token", "code": "red-dogs Run"},
        {"id": "items", "meta": [{"text": "red shock"}, {"text": ["wave", "pool"]}]},
    ]
    fields = {"name": TextField("standard"), "meta.text": TextField("english"), "code": TextField("pretokenized")}
    return create_index(documents, fields=fields, commits=2, shards=request.param)


@pytest.mark.parametrize(
    ("syntax", "query", "expected"),
    [
        ("plain", "running", "exact stemmed"),
        ("plain", "runs", "stemmed"),
        ("plain", "Run", "stem stemmed token"),
        ("plain", "red-dogs", "exact items stemmed token"),
        ("plain", "the", "exact stemmed"),
        ("plain", {"runs": 2}, "stemmed"),
        ("simple", "name:running", "exact"),
        ("simple", "name:runs", ""),
        ("simple", "META.text:runs", "stemmed"),
        ("simple", "code:red-dogs", "token"),
        ("simple", '"running dogs"', "exact stemmed"),
        ("simple", '"runs dog"', "stemmed"),
        ("simple", '"shock wave"', ""),
        ("simple", '"red shock"', "items"),
        ("simple", "+the +dogs", "exact stemmed"),
        ("simple", "dog -runs", "stem"),
        ("simple", "runni*", "exact stemmed"),
        ("simple", "Ru*", "exact stem stemmed token"),
        ("simple", "name:runni*", "exact"),
        ("simple", "runing~1", "exact stemmed"),
        ("simple", 'label:"runs dog"', "stemmed"),
        ("indri", "runs", "stemmed"),
        ("indri", "running.name", "exact"),
        ("indri", "runs.meta.text", "stemmed"),
        ("indri", "runs.(meta.text)", "stemmed"),
        ("indri", "#1(running dogs).name", "exact"),
        ("indri", "#combine(#1(running dogs))", "exact stemmed"),
        ("indri", "#syn(running.name waves.meta.text)", "exact items"),
        ("indri", "#filrej(runs #or(dog pool))", "items stem"),
    ],
)
def test_search_matches_each_field_by_its_own_analyzer(index, syntax, query, expected):
    assert sorted(index.search(query, syntax=syntax).ids) == expected.split()


def test_snippets_highlight_by_each_fields_analyzer(index):
    results = index.search("running red-dogs")
    marked = {id: (s.field, s.split_text()[1::2]) for id, s in zip(results.ids, results.snippets(), strict=True)}
    assert marked == {
        "stemmed": ("meta.text", ["running", "dogs"]),
        "exact": ("name", ["running", "dogs"]),
        "token": ("code", ["red-dogs"]),
        "items": ("meta.text", ["red"]),
    }


def test_inspection_uses_each_fields_analyzer(index):
    assert [token.term for token in index.analyze("the dogs", field="meta.text")] == ["dog"]
    assert index.term_vector("stemmed") == {"dog": 1, "run": 1}
    assert index.term_vector("exact") == {"dogs": 1, "running": 1, "the": 1}
    assert index.postings("dogs", positions=True) == [("exact", 1, (2,)), ("stemmed", 1, (2,))]
    assert index.postings("dogs", field="meta.text") == [("stemmed", 1, None)]
    assert index.term_statistics("dogs") == ("dogs dog", 2, 2)


def test_expansion_terms_match_only_in_fields_of_their_analyzer(index):
    assert index.search("runs", feedback="rm3").ids == ["stemmed"]
    assert index.more_like_this("stemmed").ids == []


OPTIONS = [{}, {"feedback": "rm3"}, {"dependence": "sdm"}, {"rescoring": "context"}, {"preset": "accurate"}]


@pytest.mark.parametrize("options", [*OPTIONS, {"preset": "accurate", "syntax": "simple"}])
def test_score_explain_and_search_many_agree_with_search(index, options):
    results = index.search(query := "the running dogs", **options)
    assert sorted(results.ids[:2]) == ["exact", "stemmed"]
    assert index.score(query, results.ids, **options) == pytest.approx(results.scores)
    assert index.explain(query, results.ids[0], **options).score == pytest.approx(results.scores[0])
    assert get_ids_and_scores(index.search_many(["pool", query], **options)[1]) == get_ids_and_scores(results)
    assert 0 < results.posteriors.sum() <= 1


@pytest.mark.parametrize("options", OPTIONS)
def test_default_weights_equal_explicit_field_weights(create_index, options):
    rng = random.Random(0)
    texts = (" ".join(rng.choices(WORDS, k=rng.randrange(6))) for _ in range(80))
    documents = [{"id": str(i), "title": next(texts), "text": next(texts)} for i in range(40)]
    declared = create_index(documents, fields={"title": TextField(weight=3), "text": TextField()})
    undeclared, explicit = create_index(documents), options | {"field_weights": {"title": 3}}
    for method, argument in (("search", "red dogs"), ("more_like_this", "7")):
        actual = getattr(declared, method)(argument, **options)
        expected = getattr(undeclared, method)(argument, **explicit)
        assert get_ids_and_scores(actual) == get_ids_and_scores(expected)
        assert actual.posteriors.tolist() == expected.posteriors.tolist()


def test_search_with_one_analyzer_and_unit_weights_equals_search_without_schema(create_index):
    documents = [{"id": "a", "title": "dogs", "text": "red cats"}, {"id": "b", "text": "dog dog"}]
    declared = create_index(documents, fields={"title": TextField("english"), "text": TextField("english")})
    expected = create_index(documents, analyzer="english").search("dogs")
    assert get_ids_and_scores(results := declared.search("dogs")) == get_ids_and_scores(expected)
    assert results.query == verosim.Query.of_terms({"dog": 1})


def test_search_matches_field_of_weight_zero_only_by_name(create_index):
    index = create_index([{"id": "a", "tags": "red"}], fields={"title": TextField(), "tags": TextField(weight=0)})
    assert (index.search("red").ids, index.search("tags:red", syntax="simple").ids) == ([], ["a"])


def test_text_fields_accepts_nested_path(create_index):
    index = create_index([{"id": "a", "meta": {"title": "red"}, "text": "x"}], text_fields=["meta.title", "text"])
    assert index.search("red").snippets()[0].html == "<mark>red</mark>"

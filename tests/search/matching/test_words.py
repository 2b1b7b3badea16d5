"""Wildcards, stop words, fields and list items on stemmed text, compared with a scan of the documents' words."""

import math
import random
from collections import Counter
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import MODELS, build_index, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals, compute_edit_distance
from tests.search.matching.test_matcher import limit_batches
from verosim.query.nodes import Fuzzy, InField, Ordered, Prefix, Query, Sum, Synonyms, Term, Unordered

FORMS = {
    "run": ["run", "runs", "running"],
    "activ": ["active", "activate", "activated", "activates", "activating", "activation", "activity", "actively"],
    "café": ["café", "cafés"],
    "happi": ["happy", "happiness"],
    "théori": ["théories"],
    **{word: [word] for word in ("runner", "theme", "ёж", "ёжик", "𐐨𐐩")},
}
STOP_WORDS = ["the", "them", "a", "who"]
STEMS = {word: stem for stem, words in FORMS.items() for word in words}
WORDS = [*STEMS, *STOP_WORDS]
MODEL = verosim.Dirichlet(20)


def generate_document(number):
    """Map each field to its list items, each a list of words."""
    rng = random.Random(number)
    words = WORDS if number % 3 else WORDS[1::2]  # The segments have different forms.
    text = [rng.choices(words, k=rng.choice([0, 1, 3, 6])) for _ in range(rng.choice([1, 1, 3]))]
    if number % 97 == 0:
        text.append(rng.choices(["running", "runs", "the"], k=300))
    return {"title": [rng.choices(words, k=rng.randrange(3))], "text": text}


ALL_DOCUMENTS = {f"d{number}": generate_document(number) for number in range(400)}
DELETED_IDS = list(ALL_DOCUMENTS)[::7]
DOCUMENTS = {id: document for id, document in ALL_DOCUMENTS.items() if id not in DELETED_IDS}


def list_items(document, field=None):
    return [item for name, items in document.items() if field in (None, name) for item in items]


REFERENCE = ReferenceScorer(
    {id: " ".join(STEMS.get(word, "") for word in chain(*list_items(doc))) for id, doc in DOCUMENTS.items()}
)


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    documents = [
        {"id": id, **{field: [" ".join(item).upper() for item in items] for field, items in document.items()}}
        for id, document in ALL_DOCUMENTS.items()
    ]
    layouts = [{"commits": 3}, {"commits": 3}, {"shards": 2}]
    indexes = [build_index(tmp_path_factory.mktemp("words"), documents, analyzer="english", **o) for o in layouts]
    for index in indexes:
        index.delete(DELETED_IDS)
    indexes[1].compact()
    return indexes


def is_match(leaf, word):
    match leaf:
        case Prefix():
            return word.startswith(leaf.text)
        case Fuzzy():
            return compute_edit_distance(leaf.text, word) <= leaf.edits
        case Synonyms():
            return any(is_match(child, word) for child in leaf.children)
    return STEMS.get(word) == leaf.text


def count_feature(feature, document, field=None):
    if isinstance(feature, InField):
        return count_feature(feature.child, document, feature.field)
    if not isinstance(feature, Ordered | Unordered):
        return sum(is_match(feature, word) for item in list_items(document, field) for word in item)
    count = 0
    for item in list_items(document, field):
        starts = [[i for i, word in enumerate(item) if is_match(child, word)] for child in feature.children]
        if isinstance(feature, Ordered):
            spans = [(i, i + feature.gaps[0] + 1) for i in starts[0] if i + feature.gaps[0] + 1 in starts[1]]
        else:
            nearest = [
                [next((i for i in s if i >= start), math.inf) for s in starts] for start in sorted(chain(*starts))
            ]
            spans = [(min(pair), max(pair)) for pair in nearest if max(pair) - min(pair) < feature.size]
        last_end = -1
        for start, end in spans:
            if start > last_end:
                count, last_end = count + 1, end
    return count


def score_counts(counts):
    df, cf = sum(map(bool, counts.values())), sum(counts.values())
    return {
        id: REFERENCE.score_term(MODEL, id, tf, df, cf) for id, tf in counts.items() if tf and REFERENCE.lengths[id]
    }


prefixes = st.sampled_from(sorted({word[:size] for word in WORDS for size in range(1, len(word) + 1)})).map(Prefix)
fuzzy_words = st.builds(Fuzzy, st.sampled_from([*WORDS, "runnign", "activaet", "teh", "cafe"]), st.integers(0, 2))
terms = st.sampled_from(sorted(FORMS)).map(Term)
words = prefixes | fuzzy_words | terms
leaves = words | st.tuples(words, words).map(Synonyms)
windows = st.builds(Ordered, st.tuples(leaves, leaves), st.tuples(st.integers(0, 1))) | st.builds(
    Unordered, st.tuples(prefixes, terms), st.sampled_from([3, 8])
)
features = leaves | windows | st.builds(InField, leaves | windows, st.sampled_from(["title", "text"]))


@settings(max_examples=200)
@given(features)
def test_search_counts_only_the_occurrences_of_matching_words(indexes, feature):
    counts = {id: count_feature(feature, document) for id, document in DOCUMENTS.items()}
    query, expected = Query(Sum((feature,), (1.0,))), score_counts(counts)
    first, *others = (index.search(query, 999, model=MODEL) for index in indexes)
    assert set(first.ids) == {id for id, count in counts.items() if count}
    assert first.total == len(first)
    assert {hit.id: hit.score for hit in first if hit.id in expected} == pytest.approx(expected)
    assert all(hit.explain().terms[0].tf == counts[hit.id] for hit in first[:2])
    assert all(get_ids_and_scores(other) == get_ids_and_scores(first) for other in others)
    with limit_batches(400):
        assert get_ids_and_scores(indexes[0].search(query, 5, model=MODEL)) == (first.ids[:5], [*first.scores[:5]])


def has_phrase(document, phrase, field):
    expected = [STEMS.get(word, word) for word in phrase]
    items = ([STEMS.get(word, word) for word in item] for item in list_items(document, field))
    return any(item[start : start + len(phrase)] == expected for item in items for start in range(len(item)))


@given(st.lists(st.sampled_from([*WORDS, *STOP_WORDS * 4]), min_size=1, max_size=3), st.sampled_from([None, "text"]))
def test_phrase_search_matches_stop_words_within_one_list_item(indexes, phrase, field):
    expected = {id for id, document in DOCUMENTS.items() if has_phrase(document, phrase, field)}
    for index in indexes:
        results = index.search(f'{f"{field}:" if field else ""}"{" ".join(phrase)}"', 999, syntax="simple", model=MODEL)
        assert (set(results.ids), results.total) == (expected, len(expected))
        if not field and (stems := " ".join(STEMS[word] for word in phrase if word in STEMS)):
            scores = REFERENCE.scores(stems, MODEL)
            assert_ranking_equals(results, {id: scores[id] for id in expected}, 999)


field_terms = st.tuples(st.sampled_from([None, "title", "text"]), st.sampled_from(sorted(STEMS)))


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from(["", "+", "+", "-"]), st.lists(field_terms, min_size=1, max_size=3)), max_size=4)
)
def test_search_evaluates_boolean_clauses_of_field_terms(indexes, clauses):
    def is_hit(document):
        values = {sign: [] for sign in ("+", "", "-")}
        for sign, group in clauses:
            values[sign].append(any(count_feature(Term(STEMS[word]), document, field) for field, word in group))
        return (all(values["+"]) if values["+"] else any(values[""])) and not any(values["-"])

    expected = {id for id, document in DOCUMENTS.items() if is_hit(document)}
    groups = [" ".join(f"{field}:{word}" if field else word for field, word in group) for _, group in clauses]
    query = " ".join(f"{sign}({group})" for (sign, _), group in zip(clauses, groups, strict=True))
    for index in indexes:
        results = index.search(query, 999, syntax="simple")
        assert (set(results.ids), results.total) == (expected, len(expected))
        assert index.search(query, 3, syntax="simple").ids == results.ids[:3]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("query", ["The Who", "them"])
def test_search_ranks_a_query_of_only_stop_words_under_every_model(indexes, model, query):
    quantifier = all if model.name == "maximum-likelihood" else any
    bags = {id: Counter(chain(*list_items(document))) for id, document in DOCUMENTS.items()}
    results = indexes[0].search(query, 999, model=model)
    assert set(results.ids) == {id for id, bag in bags.items() if quantifier(map(bag.get, query.lower().split()))}
    assert all(map(math.isfinite, results.scores))
    assert results.total == len(results)
    assert indexes[0].search(query, 3, model=model, syntax="simple").ids == results.ids[:3]


@pytest.mark.parametrize(
    "options", [{}, {"syntax": "simple"}, {"dependence": "sdm"}, {"preset": "accurate"}, {"field_weights": {"text": 2}}]
)
@pytest.mark.parametrize("other_text", ["wall", "the"])
def test_search_finds_documents_of_only_stop_words(create_index, options, other_text):
    index = create_index({"band": "The Who", "tool": "which", "other": other_text}, analyzer="english")
    results = index.search("The Who", **options)
    assert (results.ids[0], results[0].snippet().html) == ("band", "<mark>The</mark> <mark>Who</mark>")
    assert [term.term for term in index.search("which")[0].explain().terms] == ["which"]
    assert [results.ids for results in index.search_many(["which", "who", ""])] == [["tool"], ["band"], []]


def test_search_ignores_stop_words_beside_other_words(create_index):
    index = create_index({"a": "the wall", "b": "the who"}, analyzer="english")
    assert get_ids_and_scores(index.search("the wall")) == get_ids_and_scores(index.search("wall"))
    assert index.search("the -wall", syntax="simple").ids == ["b"]
    assert [term.term for term in index.terms()] == ["wall"]


@pytest.mark.parametrize(("analyzer", "expected"), [("english", {"the"}), ("lucene-english", {"a", "the"})])
def test_phrase_search_matches_any_word_for_a_stop_word_only_in_lucene_and_indri(create_index, analyzer, expected):
    index = create_index({"a": "paint a fence", "the": "paint the fence"}, analyzer=analyzer)
    assert set(index.search('"paint the fence"', syntax="simple").ids) == expected
    assert len(index.search("#1(paint the fence)", syntax="indri")) == 2
    assert index.search("the").total == (analyzer == "english")


@pytest.mark.parametrize(
    ("query", "expected"),
    [("#1(shock wave)", []), ("#1(shock the wave)", []), ("#uw8(shock wave)", []), ("#band(shock wave)", ["a"])],
)
def test_indri_window_does_not_cross_list_items_unless_unlimited(create_index, query, expected):
    index = create_index([{"id": "a", "text": ["red shock", "wave pool"]}], analyzer="english")
    assert index.search(query, syntax="indri").ids == expected


@pytest.mark.parametrize(
    ("query", "marked"),
    [("runn*", ["Running"]), ("documentaion~", ["documentation"]), ("th*", ["the"]), ("teh~", ["the"])],
)
def test_snippet_highlights_only_the_matching_words(create_index, query, marked):
    index = create_index({"a": "Running the documentation runs documents"}, analyzer="english")
    assert index.search(query, syntax="simple")[0].snippet().split_text()[1::2] == marked


def test_wildcards_count_exactly_across_blocks_and_position_widths(create_index):
    forms = ["run", "runs", "running", "walk"]
    texts = {f"d{i}": [forms[(i * j) % 7 % 4] for j in range(1 + i % 5 + 300 * (i % 900 == 1))] for i in range(9000)}
    index = create_index(
        [{"id": id, "title": "running", "text": " ".join(t)} for id, t in texts.items()], analyzer="english"
    )
    expected_ids = {
        "text:runn*": {id for id, text in texts.items() if "running" in text},
        "walk-runn*": {id for id, text in texts.items() if "walk running" in " ".join(text)},
        "runs* text:wal*": {id for id, text in texts.items() if {"runs", "walk"} & set(text)},
    }
    for query, expected in expected_ids.items():
        results = index.search(query, 9000, syntax="simple")
        assert set(results.ids) == expected
        with limit_batches(4000):
            assert get_ids_and_scores(index.search(query, 9000, syntax="simple")) == get_ids_and_scores(results)


@pytest.mark.parametrize("title_count", [1, 4094, 4095, 5000])
def test_field_search_counts_a_term_that_is_frequent_in_several_fields(create_index, title_count):
    documents = [{"id": "a", "title": "x " * title_count, "text": "x " * 9000}, {"id": "b", "text": "x " * 20_000}]
    hits = create_index(documents).search("title:x text:x", syntax="simple")
    assert {hit.id: [term.tf for term in hit.explain().terms] for hit in hits} == {
        "a": [title_count, 9000],
        "b": [0, 20_000],
    }


@given(
    st.lists(st.sampled_from([*WORDS, "unseen", "AND", "NOT", "ORB", "東京"]), min_size=1, max_size=4),
    st.sampled_from(["title", "TEXT", "other"]),
    st.sampled_from([{}, {"rank_all": True}, {"model": "bm25", "offset": 2}, {"where": {"id": list(DOCUMENTS)[::2]}}]),
)
def test_search_for_words_in_one_field_equals_the_search_for_their_query_tree(indexes, words, field, options):
    query = f"{field}:({' '.join(words)})" if len(words) > 1 else f"{field}:{words[0]}"
    results = indexes[0].search(query, syntax="simple", **options)
    assert get_ids_and_scores(results) == get_ids_and_scores(indexes[0].search(results.query, **options))

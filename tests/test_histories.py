"""Differential tests: after a random history of writes, merges and schema changes, an index answers like a new one."""

import random
from collections import Counter
from datetime import date
from operator import itemgetter

import pytest

import verosim
from verosim import BooleanField, DateField, KeywordField, NumberField, TextField
from verosim.indexer import merge_scheduler

STOP_WORDS = ["the", "the", "of", "who", "a"]
INFLECTED_WORDS = ["lamp", "lamp", "lamps", "desk", "desks", "run", "runs", "running", "runner"]
WORDS = [*STOP_WORDS, *INFLECTED_WORDS, "brass", "wi-fi", "fence", "paint", "café", "東京"]
TAGS = ["red", "green", "blue", "Red"]
SCHEMA_CHANGES = [
    {"title": TextField(weight=3)},
    {"title": TextField(analyzer="standard", weight=2)},
    {"text": TextField(analyzer="lucene-english")},
    {"meta.summary": TextField(weight=0.5)},
    {"price": NumberField(), "in_stock": BooleanField()},
    {"released": DateField(), "tags": KeywordField()},
    {"meta.rank": NumberField(), "version": KeywordField()},
]
MODELS = ["dirichlet:mu=20", "jelinek-mercer:weight=0.5", "bm25", "two-stage:mu=20,weight=0.3", None]
SIMPLE_TEMPLATES = [
    "{} {}",
    '"{} {}"',
    '"{} {}"~2 {}',
    "+{} -{} {}",
    "title:{}",
    "title:({} {})",
    'text:"{} {}" {}',
    "title:(ru* {})",
    "lam* {}^2",
    "th*",
    "dask~ AND {}",
    '"the who"',
    "the who",
    "title:(the who)",
    "{} OR NOT {}",
]
INDRI_TEMPLATES = ["#combine({} #1({} {}))", "#weight(2 lamp.title 1 desk.(text) 1 {})", "#or({} #uw4({} {}))"]
FILTERS = [
    ({"price": {"gte": 5, "lt": 12.5}}, lambda document: 5 <= (document.get("price") or 0) < 12.5),
    ({"price": {"exists": False}}, lambda document: document.get("price") is None),
    ({"tags": "red"}, lambda document: "red" in document.get("tags", ())),
    ({"tags": {"not_in": ["red", "blue"]}}, lambda document: {"red", "blue"}.isdisjoint(document.get("tags", ()))),
    ({"in_stock": True}, lambda document: document.get("in_stock") is True),
    ({"released": {"lte": "2021-06"}}, lambda document: document.get("released", "9") < "2021-07"),
    ({"released": {"gt": date(2021, 3, 2)}}, lambda document: document.get("released", "") > "2021-03-02"),
    ({"meta.rank": [1, 2]}, lambda document: document["meta"]["rank"] in (1, 2)),
    ({"version": "v1"}, lambda document: document.get("version") == "v1"),
]


def generate_text(generator, max_word_count):
    return " ".join(generator.choices(WORDS, k=generator.randint(1, max_word_count)))


def generate_document(generator):
    optional_fields = {
        "title": generate_text(generator, 4),
        "price": generator.choice([None, generator.randint(1, 20), generator.randint(4, 80) / 4]),
        "tags": generator.sample(TAGS, generator.randint(0, 3)),
        "in_stock": generator.random() < 0.5,
        "released": date(generator.randint(2020, 2022), generator.randint(1, 12), generator.randint(1, 3)).isoformat(),
        "version": f"v{generator.randint(1, 4)}",
    }
    texts = [generate_text(generator, 12) for _ in range(generator.choice([1, 1, 3]))]
    return {
        "id": f"d{generator.randrange(400)}",
        "text": texts if len(texts) > 1 else texts[0],
        "meta": {"rank": generator.randint(1, 5), "summary": generate_text(generator, 5)},
        **{name: value for name, value in optional_fields.items() if generator.random() < 0.8},
    }


def apply_random_operation(generator, index, documents):
    """Apply one operation to `index` and to `documents`, the expected documents by id."""
    operation = generator.choices(["add", "delete", "filter", "schema", "compact"], [16, 3, 1, 2, 0.3])[0]
    if operation == "add" or len(documents) < 50:
        batch = [generate_document(generator) for _ in range(generator.choice([1, 3, 9, 40]))]
        with index.writer() as writer:
            writer.add_many(batch)
        documents.update((document["id"], document) for document in batch)
    elif operation == "schema":
        index.update_schema(generator.choice(SCHEMA_CHANGES))
    elif operation == "compact":
        index.compact()
    else:
        where, predicate = generator.choice(FILTERS)
        if operation == "filter":
            ids = [id for id, document in documents.items() if predicate(document)]
            assert index.delete(where=where) == len(ids)
        else:
            ids = generator.sample(sorted(documents), 5)
            assert index.delete(ids) == len(ids)
        for id in ids:
            del documents[id]


def generate_search(generator):
    """Return a query, its scoring options, its other options, and the predicate of its filter."""
    syntax = generator.choice(["plain", "simple", "simple", "indri"])
    templates = {"plain": ["{}", "{} {} {}", "The Who", ""], "simple": SIMPLE_TEMPLATES, "indri": INDRI_TEMPLATES}
    query = generator.choice(templates[syntax]).format(*generator.choices(WORDS, k=3))
    where, predicate = generator.choice(FILTERS) if generator.random() < 0.5 else (None, lambda _: True)
    scoring = {"syntax": syntax, "where": where, "model": generator.choice(MODELS)}
    if syntax == "indri":
        scoring["model"] = MODELS[0]
    if generator.random() < 0.2:
        scoring["field_weights"] = {"title": generator.choice([0, 4])}
    if generator.random() < 0.2 and scoring["model"] != "bm25":
        scoring["prior"] = generator.choice(["meta.rank", "length"])
    sort = generator.choice([None, None, None, "price", "-released", "-meta.rank", "version"])
    return query, scoring, {"sort": sort, "rank_all": generator.random() < 0.2}, predicate


def assert_same_hits(actual, expected):
    """Scores that differ only by rounding can be in either order."""
    assert actual.scores == pytest.approx(expected.scores, rel=1e-9, abs=1e-9)
    expected_scores = dict(zip(expected.ids, expected.scores, strict=True))
    assert dict(zip(actual.ids, actual.scores, strict=True)) == pytest.approx(expected_scores, rel=1e-9, abs=1e-9)


def check_search(index, new_index, documents, query, scoring, selection, predicate):
    options = scoring | selection
    results, expected = (each.search(query, 1000, **options) for each in (index, new_index))
    assert_same_hits(results, expected)
    unfiltered_ids = new_index.search(query, 1000, **options | {"where": None}).ids
    assert set(results.ids) == {id for id in unfiltered_ids if predicate(documents[id])}
    if selection["sort"] in ("price", "version"):
        values = [documents[id].get(selection["sort"]) for id in results.ids]
        assert values == sorted(filter(None, values)) + [None] * values.count(None)

    top = index.search(query, 5, **options)
    assert top.scores == pytest.approx(results.scores[:5])
    assert top.total == len(results)
    tag_counts = Counter(tag for id in results.ids for tag in documents[id].get("tags", ()))
    assert dict(top.facets("tags")) == tag_counts
    assert top.documents == [documents[id] for id in top.ids]
    assert index.search_many(["lamp", query], 5, **options)[1].scores == pytest.approx(top.scores)
    assert_same_hits(index.search(top.query, 1000, **options), results)
    assert index.score(query, top.ids, **scoring) == pytest.approx(top.scores)
    for hit in top[:1]:
        assert hit.explain().score == pytest.approx(hit.score)
        expected_hit = expected[expected.ids.index(hit.id)]
        assert hit.snippet() == expected_hit.snippet()
        if scoring["model"] != "bm25":
            assert hit.posterior == pytest.approx(expected_hit.posterior)


@pytest.mark.parametrize("seed", range(4))
def test_search_after_a_random_history_equals_search_of_a_new_index(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(merge_scheduler, "MAX_INLINE_MERGE_SIZE", 0)
    generator, documents = random.Random(seed), {}
    with verosim.Index.create(tmp_path / "index", text_fields=["title", "text"], shards=1 + seed % 2) as index:
        for round_index in range(3):
            for _ in range(20):
                apply_random_operation(generator, index, documents)
            new_path = tmp_path / f"new-{round_index}"
            new_index = verosim.Index.create(new_path, text_fields=index.settings.text_fields, fields=index.schema)
            with new_index.writer() as writer:
                writer.add_many(sorted(documents.values(), key=itemgetter("id")))
            assert index.terms() == new_index.terms()
            for _ in range(40):
                query, scoring, selection, predicate = generate_search(generator)
                try:
                    check_search(index, new_index, documents, query, scoring, selection, predicate)
                except Exception as error:
                    error.add_note(f"query {query!r}, options {scoring | selection}, schema {dict(index.schema)}")
                    raise
    verosim.Index.open(index.path).check()

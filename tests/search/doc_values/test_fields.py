"""Filters, facets, sorts and field weights against plain references, across segments and deletions."""

import math
import operator
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index
from tests.reference import assert_ranking_equals, compute_probability


def create_random_document(seed):
    rng = random.Random(seed)
    document = {"id": f"d{seed}", "text": " ".join(rng.choices("abcdefgh", k=rng.randrange(6)))}
    optional = {
        "title": " ".join(rng.choices("abz", k=rng.randrange(3))),
        "year": rng.randrange(1950, 2020),
        "price": rng.choice([rng.random() * 100, rng.randrange(100), None]),
        "lang": rng.choice(["en", "es", "zh"]),
        "tags": rng.sample([1, 2, 3, 4, 5], rng.randrange(3)),
        "meta": {"size": {"pages": rng.randrange(9)}},
    }
    return document | {name: value for name, value in optional.items() if rng.random() < 0.8}


DOCUMENTS = [create_random_document(seed) for seed in range(9000)]
LIVE_DOCUMENTS = {document["id"]: document for document in DOCUMENTS if int(document["id"][1:]) % 7}
COMPARISONS = {"eq": operator.eq, "gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = build_index(tmp_path_factory.mktemp("fields"), DOCUMENTS, commits=2)
    index.delete([document["id"] for document in DOCUMENTS if document["id"] not in LIVE_DOCUMENTS])
    return index


def get_values(document, field):
    for key in field.split("."):
        document = (document or {}).get(key)
    return [] if document is None else document if isinstance(document, list) else [document]


def matches_filter(document, where):
    ((key, condition),) = where.items()
    if key in ("and", "or"):
        return (all if key == "and" else any)(matches_filter(document, child) for child in condition)
    if key == "not":
        return not matches_filter(document, condition)
    stored, ((name, operand), *_) = get_values(document, key), condition.items()
    if name == "exists":
        return bool(stored) == operand
    if name in ("in", "not_in", "ne"):
        return any(value in ([operand] if name == "ne" else operand) for value in stored) == (name == "in")
    if name == "contains_all":
        return bool(stored) and set(operand) <= set(stored)
    return any(all(COMPARISONS[name](value, bound) for name, bound in condition.items()) for value in stored)


def create_condition_strategy(field, operand):
    scalar_condition = st.tuples(st.sampled_from([*COMPARISONS, "ne"]), operand)
    list_condition = st.tuples(st.sampled_from(["in", "not_in", "contains_all"]), st.lists(operand, max_size=3))
    any_condition = st.one_of(scalar_condition, list_condition, st.tuples(st.just("exists"), st.booleans())).map(
        lambda pair: dict([pair])
    )
    return st.one_of(any_condition, st.fixed_dictionaries({"gte": operand, "lt": operand})).map(
        lambda condition: {field: condition}
    )


FILTERS = st.recursive(
    st.one_of(
        create_condition_strategy("year", st.integers(1945, 2025)),
        create_condition_strategy("price", st.floats(0, 100) | st.integers(0, 100)),
        create_condition_strategy("lang", st.sampled_from(["en", "es", "fr"])),
        create_condition_strategy("tags", st.integers(0, 6)),
        create_condition_strategy("meta.size.pages", st.integers(0, 9)),
        create_condition_strategy("id", st.sampled_from(["d1", "d7", "d55", "none"])),
    ),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"not": inner}),
        *(st.fixed_dictionaries({name: st.lists(inner, min_size=1, max_size=3)}) for name in ("and", "or")),
    ),
    max_leaves=4,
)


@given(FILTERS, st.sampled_from(["a", "b c", "z h"]), st.sampled_from(["year", "-price", "lang", "-tags", "tags"]))
def test_search_filters_totals_facets_and_sorts_equal_the_reference(index, where, query, sort):
    unfiltered = index.search(query, 10_000)
    scores = dict(zip(unfiltered.ids, unfiltered.scores.tolist(), strict=True))
    hits = [id for id in unfiltered.ids if matches_filter(LIVE_DOCUMENTS[id], where)]
    results = index.search(query, 20, where=where)
    assert list(zip(results.ids, results.scores.tolist(), strict=True)) == [(id, scores[id]) for id in hits[:20]]
    assert results.total == len(hits)
    assert index.search("", where=where, rank_all=True).total == sum(
        matches_filter(doc, where) for doc in LIVE_DOCUMENTS.values()
    )

    field, descending = sort.lstrip("-"), sort.startswith("-")
    counts = Counter(value for id in hits for value in get_values(LIVE_DOCUMENTS[id], field))
    assert results.facets(field, 5) == sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:5]
    keys = {
        id: (max if descending else min)(values) for id in hits if (values := get_values(LIVE_DOCUMENTS[id], field))
    }
    expected = sorted(keys, key=keys.get, reverse=descending) + [id for id in hits if id not in keys]
    assert index.search(query, 15, offset=5, where=where, sort=sort).ids == expected[5:20]


@pytest.mark.parametrize(
    "model", [verosim.Dirichlet(10), verosim.AbsoluteDiscount(0.5, background="documents")], ids=str
)
def test_field_weights_mix_the_fields_language_models(index, model):
    weights, query = {"title": 0.75, "text": 0.25}, ["a", "z", "h", "h"]
    term_counts = {
        field: {id: Counter(doc.get(field, "").split()) for id, doc in LIVE_DOCUMENTS.items()} for field in weights
    }
    counts = {field: Counter() for field in weights}
    for field, field_term_counts in term_counts.items():
        for frequencies in field_term_counts.values():
            counts[field].update(frequencies.keys() if model.background == "documents" else frequencies)

    def compute_mixture_probability(id, term):
        document_term_counts = {field: term_counts[field][id] for field in weights}
        return sum(
            weights[field]
            * compute_probability(
                model,
                frequencies[term],
                frequencies.total(),
                len(frequencies),
                counts[field][term] / counts[field].total(),
            )
            for field, frequencies in document_term_counts.items()
        )

    matching = (id for id in LIVE_DOCUMENTS if any(term_counts[field][id][term] for field in weights for term in query))
    scores = {id: math.fsum(math.log(compute_mixture_probability(id, term)) for term in query) for id in matching}
    results = index.search(" ".join([*query, "unseen"]), 50, model=model, field_weights={"title": 3})
    assert_ranking_equals(results, scores, 50)
    assert sum(term.contribution for term in results[0].explain().terms) == pytest.approx(results.scores[0])


MIXED_DOCUMENTS = [
    {"id": "a", "text": "x", "n": "9", "day": "2024-01-31", "flag": "TRUE", "zip": "007", "big": 2**60},
    {"id": "b", "text": "x", "n": " 10.5", "day": "2024/2/1", "flag": False, "zip": "7", "big": 2**60 + 1},
    {"id": "c", "text": "x", "n": "1,200.50", "day": "2024-02-01T23:30:00Z", "flag": 1, "a.b": [{"c": 1}, {"c": 2}]},
    {"id": "d", "text": "x", "n": "", "day": "2024-02-01 23:30:00-02:00", "removed": None},
]


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({"n": {"gt": 9}}, "bc"),
        ({"n": {"lte": "10.5"}}, "ab"),
        ({"n": 9}, "a"),
        ({"day": {"lte": "2024-02-01"}}, "abc"),
        ({"day": {"gt": date(2024, 2, 1)}}, "d"),
        ({"day": date(2024, 2, 1)}, "bc"),
        ({"day": "2024/2/1"}, "b"),
        ({"day": {"gte": datetime(2024, 2, 1, 12, tzinfo=UTC)}}, "cd"),
        ({"day": np.datetime64("2024-02-01")}, "bc"),
        ({"flag": True}, "a"),
        ({"flag": 1}, "c"),
        ({"zip": "007"}, "a"),
        ({"zip": "7"}, "b"),
        ({"flag": {"ne": "1"}}, "abd"),
        ({"flag": "false"}, "b"),
        ({"zip": None}, "cd"),
        ({"big": 2**60 + 1}, "b"),
        ({"a.b.c": {"contains": 2}}, "c"),
        ({"removed": {"exists": False}}, "abcd"),
        ({"text": "x", "id": ["a", "d"]}, "ad"),
        ({}, "abcd"),
    ],
    ids=repr,
)
def test_where_compares_values_by_their_inferred_type(create_index, where, expected_ids):
    assert create_index(MIXED_DOCUMENTS).search("x", where=where).ids == list(expected_ids)


def test_sort_orders_numeric_and_date_strings_by_value(create_index):
    index = create_index(MIXED_DOCUMENTS, commits=2)
    assert index.search("x", sort="-n").ids == list("cbad")
    assert index.search("x", sort="day").ids == list("abcd")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"n": {"gtee": 1}}, "did you mean 'gte'"),
        ({"n": {">=": 1}}, "did you mean 'gte'"),
        ({"n": {"name": 1}}, "written 'n.name'"),
        ({"dya": 1}, "no document has a field 'dya'; did you mean 'day'"),
        ({"not": {"a.b.d": 1}}, "no document has a field"),
        ({"n": {}}, "must not be empty"),
        ({"and": [{}]}, "must not be empty"),
        ({"or": []}, "one or more filters"),
        ({"n": {"in": "9"}}, "must be a list"),
        ({"n": {"gt": 1, "lt": "2024-01-01"}}, "of one kind"),
        ({"day": {"gt": 2020}}, "no numbers to compare"),
        ({"day": {"gt": "01/02/2024"}}, "YYYY-MM-DD"),
        ({"either": {"gt": 5}}, "'1,234' in document 'e', which is ambiguous"),
        ({"when": {"gt": "2024-01-01"}}, "which is ambiguous"),
        ("n > 5", "a filter must be a mapping"),
    ],
    ids=repr,
)
def test_search_and_delete_reject_invalid_or_ambiguous_filter(create_index, where, message):
    index = create_index([*MIXED_DOCUMENTS, {"id": "e", "text": "x", "either": "1,234", "when": "01/02/2024"}])
    for call in (lambda: index.search("x", where=where), lambda: index.delete(where=where)):
        with pytest.raises(verosim.QueryError, match=message):
            call()
    assert len(index) == 5


def test_delete_accepts_a_filter_unless_it_is_empty(create_index):
    index = create_index(MIXED_DOCUMENTS)
    with pytest.raises(verosim.QueryError, match="empty filter"):
        index.delete(where={})
    assert index.delete(where={"n": {"gt": 9}}) == 2
    assert index.search("x").ids == ["a", "d"]


def test_search_rejects_filter_nested_beyond_max_depth(index):
    where = {"year": 1}
    for _ in range(5000):
        where = {"not": where}
    with pytest.raises(verosim.QueryError, match="nested more than"):
        index.search("a", where=where)


def test_fields_and_filter_validation_ignore_deleted_documents(create_index):
    live_documents = [{"id": str(i), "text": "x", "ended": None, "size": "large"} for i in range(5)]
    index = create_index([*live_documents, {"id": "removed", "text": "x", "only": 1, "ended": 1999, "size": 3}])
    index.delete("removed")
    for _ in ("deleted", "compacted"):
        assert index.fields() == ["ended", "id", "size", "text"]
        assert len(index.search("x", where={"ended": {"exists": False}})) == 5
        assert len(index.search("x", where={"only": {"ne": 1}})) == 5
        for where, message in (({"never": 1}, "no document has"), ({"size": {"gt": 1}}, "no numbers to compare")):
            with pytest.raises(verosim.QueryError, match=message):
                index.search("x", where=where)
        index.compact()


@pytest.mark.parametrize(
    "where", [{"a." * 500_000: 1}, {"year": np.array(1)}, {"year": Decimal("sNaN")}, {"year": range(10**30)}]
)
def test_search_rejects_oversized_or_unsupported_filter(index, where):
    with pytest.raises(verosim.QueryError):
        index.search("a", where=where)

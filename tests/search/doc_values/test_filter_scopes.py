"""Documents that are deleted, or that `where=` excludes, neither cause an error nor appear in one."""

import math

import pytest

import verosim

DOCUMENTS = [
    {"id": "a1", "text": "x", "tenant": "a", "day": "2024-01-15", "links": 3, "size": "large"},
    {"id": "a2", "text": "x", "tenant": "a", "day": "2024-03-15", "links": 1},
    {"id": "b1", "text": "x", "tenant": "b", "day": "01/02/2024", "links": "1,234", "salary": 1},
    {"id": "b2", "text": "x", "tenant": "b", "links": -1},
]
RECENT = {"day": {"gte": "2024-02-01"}}


@pytest.fixture
def index(create_index):
    return create_index(DOCUMENTS, commits=2)


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({"tenant": "a", **RECENT}, ["a2"]),
        ({"tenant": "a", "not": RECENT}, ["a1"]),
        ({"or": [RECENT, {"tenant": "b"}]}, ["a2", "b1", "b2"]),
        ({"not": {"or": [RECENT, {"tenant": "b"}]}}, ["a1"]),
        ({"not": {"tenant": "a", **RECENT}}, ["a1", "b1", "b2"]),
        ({"tenant": "a", "size": {"gt": 1}}, []),
    ],
    ids=repr,
)
def test_search_and_delete_ignore_an_ambiguous_value_that_cannot_change_the_result(index, where, expected_ids):
    assert index.search("x", where=where).ids == expected_ids
    with pytest.raises(verosim.QueryError, match="'01/02/2024'"):
        index.search("x", where={"tenant": "b", **RECENT})
    assert index.delete(where=where) == len(expected_ids)


def test_search_rejects_two_ambiguous_conditions_on_one_document(index):
    with pytest.raises(verosim.QueryError, match="in document 'b1'"):
        index.search("x", where={**RECENT, "links": {"gt": 0}})


@pytest.mark.parametrize(
    ("query", "options"), [("x", {"sort": "day"}), ("x", {"prior": "links"}), ("x #prior(links)", {"syntax": "indri"})]
)
def test_sort_and_priors_validate_only_matching_documents(index, query, options):
    for _ in ("first use", "repeated use"):
        results = index.search(query, where={"tenant": "a"}, **options)
        assert (results.ids, results.total, results[0].explain().id) == (["a1", "a2"], 2, "a1")
        assert results.posteriors[0] > 0
        for where in (None, {"tenant": "b"}):
            with pytest.raises(verosim.QueryError, match="in document 'b1'"):
                index.search(query, where=where, **options)


def test_score_and_explain_validate_a_stored_prior(index):
    for call in (index.score, lambda query, ids, **options: index.explain(query, ids[0], **options)):
        with pytest.raises(verosim.QueryError, match="'1,234'"):
            call("x #prior(links)", ["a1"], syntax="indri")


def test_search_rejects_negative_prior_only_in_matching_documents(index):
    assert index.search("x", prior="links", where={"tenant": "a"})[0].explain().prior == pytest.approx(0.75)
    with pytest.raises(verosim.QueryError, match="got -1 in document 'b2'"):
        index.search("x", prior="links", where={"id": "b2"})


@pytest.mark.parametrize("excluded_links", [0, 5])
def test_zero_prior_under_a_filter_scores_minus_infinity(create_index, excluded_links):
    index = create_index([{"id": "a", "text": "x", "links": 0}, {"id": "b", "text": "x", "links": excluded_links}])
    results = index.search("x", prior="links", where={"id": "a"})
    assert (results.scores.tolist(), results.posteriors.tolist()) == ([-math.inf], [0])


@pytest.mark.parametrize(
    "call",
    [
        lambda index, where: index.search("x", where={**where, "salry": 1, "other": 2}),
        lambda index, where: index.delete(where={**where, "not": {"salry": 1}}),
        lambda index, where: index.search("x", where=where, sort="salry"),
        lambda index, where: index.search("x", where=where, prior="salry"),
        lambda index, where: index.search("x #prior(salry)", where=where, syntax="indri"),
        lambda index, where: index.search("x", where=where).facets("salry"),
    ],
)
def test_unknown_field_error_suggests_only_fields_of_matching_documents(index, call):
    with pytest.raises(verosim.QueryError, match=r"the fields are day, id, links, size, tenant, text$"):
        call(index, {"tenant": "a"})
    with pytest.raises(verosim.QueryError, match="did you mean 'salary'"):
        call(index, {"tenant": "b"})
    index.delete("b1")
    with pytest.raises(verosim.QueryError, match=r"the fields are id, links, tenant, text$"):
        call(index, {"tenant": "b"})

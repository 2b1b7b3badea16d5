"""Filters, sorts and facets over mixed types against the reference, across segments, deletions and shards."""

import pickle
import random
import re
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

import pytest

import verosim
from tests.corpora import build_index
from tests.search.doc_values import filter_reference as reference
from verosim.index import Snapshot
from verosim.reader.index_reader import IndexReader
from verosim.search.index_searcher import IndexSearcher

NUMBERS = [*reference.UNQUOTED_NUMBERS, *reference.NUMERIC_TEXTS]
DATES = list(reference.DATE_TEXTS)
INCOMPARABLE = [*reference.AMBIGUOUS_TEXTS, *reference.TEXTS_WITH_DIGITS]
MIXED = [*NUMBERS, *DATES, *reference.WORDS, True, False, None]
POOLS = {"number": [*NUMBERS, "n/a", "apple"], "day": [*DATES, ""], "mixed": MIXED}
NUMBER_OPERANDS = [*NUMBERS, Decimal(2**53), Decimal(2**53 + 1), Decimal("0.10"), Fraction(1, 10), Fraction(1, 3)]
DATE_OPERANDS = [*DATES, *reference.YEARS, date(2024, 5, 6), datetime(2024, 5, 6, 12), date(2024, 1, 1)]
TEXT_OPERANDS = ["apple", "b", "1a2b", "2024-"]


class ShardedSnapshot(Snapshot):
    """Runs each task on each shard separately, and serializes it as a cluster does."""

    is_distributed = True

    def __init__(self, index):
        commit = index._get_searcher().commit
        self.readers = [
            IndexReader([segment for segment in commit.reader.segments if segment.entry.shard == shard])
            for shard in range(commit.settings.shards)
        ]
        super().__init__(IndexSearcher(commit, self))

    def map(self, task, *arguments):
        task, arguments = pickle.loads(pickle.dumps((task, arguments)))
        return pickle.loads(pickle.dumps([task(reader, *arguments) for reader in self.readers]))


def create_document(rng, external_id, tenant):
    """Tenant a has no incomparable value, b has a few, and c has many."""
    document = {"id": external_id, "text": "x", "tenant": tenant, f"private_{tenant}": 1}
    incomparable_rate = {"a": 0, "b": 0.03, "c": 0.5}[tenant]
    for field, pool in POOLS.items():
        values = [
            rng.choice(INCOMPARABLE if rng.random() < incomparable_rate else pool)
            for _ in range(rng.choice([0, 1, 1, 1, 2, 4]))
        ]
        if values or rng.random() < 0.5:
            document[field] = values[0] if len(values) == 1 else values
    return document


def create_condition(rng):
    field = rng.choice(list(POOLS))
    if rng.random() < 0.5:
        typical_operands = {"number": NUMBER_OPERANDS, "day": DATE_OPERANDS, "mixed": list(reference.YEARS)}[field]
        operands = (
            typical_operands if rng.random() < 0.8 else rng.choice([NUMBER_OPERANDS, DATE_OPERANDS, TEXT_OPERANDS])
        )
        operators = rng.choice([["gt"], ["gte"], ["lt"], ["lte"], ["gte", "lte"], ["gt", "lt"]])
        return {field: {name: rng.choice(operands) for name in operators}}
    operands = [*NUMBER_OPERANDS, *DATE_OPERANDS, *INCOMPARABLE, *reference.WORDS, True, False]
    name = rng.choice(["eq", "ne", "in", "not_in", "exists"])
    if name == "exists":
        return {field: {name: rng.random() < 0.5}}
    return {field: {name: rng.sample(operands, 4) if name.endswith("in") else rng.choice(operands)}}


def create_filter(rng, depth=0):
    choice = rng.random()
    if depth > 2 or choice < 0.4:
        return create_condition(rng) if rng.random() < 0.8 else {"tenant": {"in": rng.sample("abc", 2)}}
    if choice < 0.55:
        return {"not": create_filter(rng, depth + 1)}
    return {rng.choice(["and", "or"]): [create_filter(rng, depth + 1) for _ in range(rng.randrange(1, 4))]}


@pytest.fixture(scope="module")
def documents():
    rng = random.Random(0)
    return [create_document(rng, f"d{index}", rng.choice("aabc")) for index in range(160)]


@pytest.fixture(scope="module")
def index(documents, tmp_path_factory):
    rng = random.Random(1)
    deleted = [create_document(rng, f"deleted{index}", "c") | {"tenant": "a"} for index in range(15)]
    index = build_index(tmp_path_factory.mktemp("mixed"), rng.sample(documents + deleted, 175), commits=2, shards=3)
    index.delete([document["id"] for document in deleted])
    return index


@pytest.fixture(scope="module", params=["single", "sharded"])
def searchable(request, index):
    return index if request.param == "single" else ShardedSnapshot(index)


def assert_error_quotes_one_of(error, documents):
    external_id = re.search(r"in document '(\w+)'", str(error))[1]
    assert external_id in [document["id"] for document in documents]


def test_search_filter_sort_and_facets_equal_the_reference(searchable, documents):
    rng, error_count = random.Random(2), 0
    for _ in range(250):
        where = create_filter(rng)
        if tenants := rng.choice(["", "a", "a", "ab"]):
            where = {"and": [where, {"tenant": {"in": list(tenants)}}]}
        if unknown_documents := [doc for doc in documents if reference.evaluate_filter(doc, where) is None]:
            with pytest.raises(verosim.QueryError) as raised:
                searchable.search("x", where=where)
            assert_error_quotes_one_of(raised.value, unknown_documents)
            error_count += 1
            continue
        hits = [doc for doc in documents if reference.evaluate_filter(doc, where)]
        results = searchable.search("x", 200, where=where)
        assert results.ids == sorted(doc["id"] for doc in hits), where

        field, is_descending = rng.choice(list(POOLS)), rng.random() < 0.5
        facets, values = results.facets(field, None), [reference.get_values(doc, field) for doc in hits]
        for facet, count in facets:
            assert count == sum(any(reference.evaluate_equality(value, facet) for value in row) for row in values)
        for value in (value for row in values for value in row):
            assert sum(reference.evaluate_equality(value, facet) for facet, _ in facets) == 1
        for facet, count in facets[:2]:
            assert searchable.search("x", where={"and": [where, {field: facet}]}).total == count

        sort = "-" * is_descending + field
        if ambiguous := [doc for doc in hits if set(reference.get_values(doc, field)) & set(reference.AMBIGUOUS_TEXTS)]:
            with pytest.raises(verosim.QueryError) as raised:
                searchable.search("x", where=where, sort=sort)
            assert_error_quotes_one_of(raised.value, ambiguous)
        else:
            expected = reference.sort_documents(hits, field, is_descending)
            assert searchable.search("x", 30, where=where, sort=sort).ids == expected[:30], (where, sort)
    assert 40 < error_count < 125


def test_delete_equals_the_reference(index, documents):
    rng = random.Random(3)
    with index.writer() as writer:
        for _ in range(40):
            where = {"and": [{"tenant": {"eq": rng.choice("ab")}}, create_filter(rng)]}
            results = [reference.evaluate_filter(doc, where) for doc in documents]
            if None in results:
                with pytest.raises(verosim.QueryError):
                    writer.delete(where=where)
            else:
                assert writer.delete(where=where) == sum(results), where
            writer.rollback()


def get_outcome(searchable, query, options, facet_field):
    try:
        results = searchable.search(query, 200, **options)
        return results.ids, results.facets(facet_field)
    except verosim.VerosimError as error:
        return str(error)


@pytest.mark.parametrize("tenant", "ab")
def test_search_results_and_errors_do_not_depend_on_excluded_documents(searchable, documents, create_index, tenant):
    isolated = create_index([doc for doc in documents if doc["tenant"] == tenant])
    rng, fields = random.Random(4), [*POOLS, *POOLS, "private_x", "nmber"]
    for _ in range(120):
        where = {"tenant": tenant}
        if rng.random() < 0.7:
            where["and"] = [create_filter(rng) if rng.random() < 0.8 else {"not": {rng.choice(fields): 1}}]
        field = rng.choice(fields)
        query, options = rng.choice(
            [("x", {}), ("x", {"sort": field}), ("x", {"prior": field}), (f"x #prior({field})", {"syntax": "indri"})]
        )
        arguments = query, {"where": where, **options}, rng.choice(fields)
        assert get_outcome(searchable, *arguments) == get_outcome(isolated, *arguments), arguments

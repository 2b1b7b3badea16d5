"""Stored columns: against the documents across merges, with declared types, and at their limits."""

import random
from collections import Counter
from datetime import date

import pytest
from cachetools import LRUCache

import verosim
from tests.search.doc_values.test_filter_properties import ShardedSnapshot
from verosim.codec.doc_values import column as column_module
from verosim.codec.doc_values import flattening, segment_columns
from verosim.codec.stored_fields import StoredFieldsReader
from verosim.query.filters import ExactPath, Exists, Lenient
from verosim.search import shard_searcher
from verosim.search.doc_values import cache, columns
from verosim.search.scorers.scorer import Scorer

SCALARS = [1, 2.5, 1e23, 2**60 + 1, True, "a", "b\0", "", "7", "2024-05-06", None]
KEYS = ["a", "b", "a.b"]


def add_documents(index, documents):
    with index.writer() as writer:
        writer.add_many(documents)


def create_value(rng, depth):
    choice = rng.random()
    if depth == 0 or choice < 0.5:
        return rng.choice(SCALARS)
    if choice < 0.75:
        return [create_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {key: create_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(3))}


def list_leaves(document, path):
    if isinstance(path, str):
        return [leaf for leaf in columns._iter_leaves(document, path) if leaf is not None]
    return [leaf for leaf in columns._iter_exact_leaves(document, path) if leaf is not None]


def read_column_values(index, path):
    """Return the reprs of the scalars of each live document that has `path`."""
    reader, values_by_id = index._get_searcher().commit.reader, {}
    for column, words in columns.iter_columns(reader, path):
        docs = columns.select_docs(column, column.existing_codes) & reader.live_docs[words]
        for doc_id in column_module.list_doc_ids(docs).reshape(-1, 1):
            codes = column.read_doc_codes(doc_id)[1]
            values = column.read_values(codes[codes < column.scalar_count].astype("int64"))
            values_by_id[reader.read_external_ids(doc_id + 64 * words.start)[0]] = set(map(repr, values))
    return values_by_id


@pytest.mark.parametrize("max_paths", [3, 256])
def test_columns_equal_the_documents_across_commits_deletions_and_merges(tmp_path, monkeypatch, max_paths):
    monkeypatch.setattr(flattening, "MAX_BATCH_PATHS", max_paths + 2)
    monkeypatch.setattr(segment_columns, "MAX_SEGMENT_COLUMNS", max_paths)
    rng, index, live = random.Random(max_paths), verosim.Index.create(tmp_path), {}
    key_paths = [("a",), ("a.b",), ("a", "b"), ("b", "a", "a"), ("items",), ("scalar",), ("rare",)]
    paths = [*map(".".join, key_paths), *(ExactPath(keys, items) for keys in key_paths for items in (False, True))]
    for doc_count in (150, 1, 30, 3, 0):
        batch = [
            {"id": str(rng.randrange(250)), "text": "x", "scalar": rng.choice(SCALARS[:2])}
            | {key: create_value(rng, 3) for key in rng.sample(KEYS, 2)}
            | {"items": rng.sample(SCALARS[3:-1], rng.randrange(3))}
            | ({"rare": ["x" * 20_000 if doc_count == 30 else "y", 1]} if i == 0 else {})
            for i in range(doc_count)
        ]
        add_documents(index, batch)
        live |= {document["id"]: document for document in batch}
        index.delete([live.pop(id)["id"] for id in rng.sample(sorted(live), 5)])
        if not doc_count:
            index.compact()
        for path in paths:
            expected = {
                id: {
                    repr(10**23 if leaf == 1e23 and isinstance(path, str) else leaf)
                    for leaf in leaves
                    if not isinstance(leaf, dict)
                }
                for id, document in live.items()
                if (leaves := list_leaves(document, path))
            }
            assert read_column_values(index, path) == expected, path
        index.check()


def create_products(count):
    rng = random.Random(0)
    return [
        {
            "id": f"d{i}",
            "text": " ".join(["x", *rng.choices("ab", k=rng.randrange(4)), *["rare"] * (i % 997 == 0)]),
            "price": i // 2,
            "in_stock": i % 3 == 0,
            "tags": [f"t{tag}" for tag in rng.sample(range(40), rng.choice([0, 1, 2, 9]))],
            "day": f"2024-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}T{rng.randrange(24):02}:00:00Z",
        }
        | ({"sparse": [i % 5, 7]} if i % 100 == 0 else {})
        for i in range(count)
    ]


@pytest.mark.parametrize("shard_count", [1, 2])
def test_sort_and_facets_equal_the_reference_for_dense_and_rare_hits(tmp_path, monkeypatch, shard_count):
    monkeypatch.setattr(column_module, "MIN_SCAN_STEPS", 0)
    index, documents = verosim.Index.create(tmp_path, shards=shard_count), create_products(6000)
    add_documents(index, documents)
    searchable, by_id = ShardedSnapshot(index) if shard_count > 1 else index, {doc["id"]: doc for doc in documents}
    for query in ("a", "rare"):
        results = searchable.search(query, 6000)
        for field in ("price", "in_stock", "tags", "day", "sparse"):
            values = {id: list_leaves(by_id[id], field) for id in results.ids}
            counts = Counter(value for row in values.values() for value in row)
            assert results.facets(field, 4) == sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:4]
            for is_descending, k in ((False, 3), (True, 3), (True, 70)):
                keys = {id: (max if is_descending else min)(row) for id, row in values.items() if row}
                expected = sorted(keys, key=keys.get, reverse=is_descending) + [id for id in values if id not in keys]
                assert searchable.search(query, k, sort="-" * is_descending + field).ids == expected[:k]


def test_filters_sorts_facets_and_priors_read_no_stored_document(tmp_path, monkeypatch):
    index, documents = verosim.Index.create(tmp_path), create_products(300)
    add_documents(index, documents[:150])
    add_documents(index, documents[150:])
    index.delete("d0")
    monkeypatch.setattr(flattening, "decode_document", None)
    index.compact()
    monkeypatch.setattr(StoredFieldsReader, "_read_frame", None)
    where = {"day": {"gte": "2024-06"}, "tags": {"exists": True}, "in_stock": True}
    results = index.search("x", where=where, sort="-day", prior="price")
    expected_count = sum(doc["day"] >= "2024-06" and bool(doc["tags"]) and doc["in_stock"] for doc in documents[1:])
    assert results.facets("in_stock") == [(True, expected_count)]


def test_sort_scores_only_the_top_hits(create_index, monkeypatch):
    index, scored_counts = create_index(create_products(3000)), []
    score_documents = Scorer.score_documents
    monkeypatch.setattr(
        Scorer,
        "score_documents",
        lambda scorer, doc_ids: scored_counts.append(len(doc_ids)) or score_documents(scorer, doc_ids),
    )
    assert {hit.document["price"] for hit in index.search("x", sort="-price")} == set(range(1495, 1500))
    assert scored_counts == [10]


@pytest.mark.parametrize("sort", ["price", None])
def test_total_and_facets_of_one_results_share_one_match(create_index, monkeypatch, sort):
    index, calls, create_scorer = create_index(create_products(100)), [], shard_searcher.create_scorer
    monkeypatch.setattr(shard_searcher, "create_scorer", lambda *args: calls.append(1) or create_scorer(*args))
    results = index.search("x", sort=sort)
    assert (len(results.ids), results.total, len(results.facets("tags")), len(results.facets("day"))) == (
        10,
        100,
        10,
        10,
    )
    assert len(calls) == 1


def test_documents_with_thousands_of_keys_get_a_bounded_number_of_columns(create_index):
    documents = [
        {"id": str(i), "text": "x", "kind": i % 2, f"top{i}": i, "meta": {f"k{i}_{j}": j for j in range(20)}}
        for i in range(1000)
    ]
    index = create_index(documents, commits=3)
    index.compact()
    (segment,) = index._get_searcher().commit.reader.segments
    assert len(segment.core.doc_values.directory.columns) <= segment_columns.MAX_SEGMENT_COLUMNS
    assert not segment.core.doc_values.has_omitted_docs("kind")
    for i in (0, 500, 999):
        assert index.search("x", where={f"top{i}": i, f"meta.k{i}_7": {"gt": 6}}).ids == [str(i)]


def test_long_values_get_no_column_and_the_cache_stays_bounded(create_index, monkeypatch):
    monkeypatch.setattr(cache, "_cache", LRUCache(100_000, lambda item: item[1]))
    documents = [{"id": str(i), "text": "x", "meta": {"body": f"{i} " * 1000, "year": i}} for i in range(100)]
    index = create_index(documents)
    doc_values = index._get_searcher().commit.reader.segments[0].core.doc_values
    assert set(doc_values.directory.columns) == {"meta", "meta.year"}
    assert index.search("x", where={"meta.body": "7 " * 1000}).ids == ["7"]
    assert cache._cache.currsize < 100_000


@pytest.mark.parametrize("other_count", [0, 1, 20])
def test_field_of_deleted_documents_matches_nothing(tmp_path, other_count):
    index = verosim.Index.create(tmp_path)
    add_documents(
        index, [{"id": f"old{i}", "text": "x", "archived": True, "a": {"b": 1}} for i in range(other_count + 1)]
    )
    add_documents(index, [{"id": "new", "text": "x"}])
    with index.writer() as writer:
        assert [writer.delete(where={"archived": True}) for _ in range(2)] == [other_count + 1, 0]
    index.compact()
    reopened = verosim.Index.open(tmp_path)
    results = reopened.search("x", where={"archived": {"ne": True}}, sort="a.b")
    assert (results.ids, results.facets("archived"), reopened.fields()) == (["new"], [], ["id", "text"])
    assert reopened.search("x", where=Lenient(Exists("archived"))).ids == []
    with pytest.raises(verosim.QueryError, match=r"the fields are id, text$"):
        reopened.search("x", where={"archivd": True})


@pytest.fixture(params=[0, 20], ids=["without columns", "with columns"])
def declared_index(request, tmp_path):
    fields = {
        "code": verosim.KeywordField(),
        "price": verosim.NumberField(),
        "sold": verosim.BooleanField(),
        "day": verosim.DateField(format="%d/%m/%Y"),
        "unused": verosim.NumberField(),
    }
    index = verosim.Index.create(tmp_path, fields=fields)
    rows = [("10", 5, True, "01/02/2024"), ("9", 1.5, False, "02/01/2024"), ("1,234", 70, True, "31/12/2023")]
    documents = [
        {"id": id, "text": "x", **dict(zip(fields, row, strict=False))} for id, row in zip("abc", rows, strict=True)
    ]
    add_documents(index, documents + [{"id": str(i), "text": "y"} for i in range(request.param)])
    return index


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({"code": 10}, "a"),
        ({"code": "10.0"}, ""),
        ({"code": {"gte": "1,234", "lt": "9"}}, "ac"),
        ({"price": {"gt": "2"}}, "ac"),
        ({"sold": "TRUE"}, "ac"),
        ({"day": "2024-02-01"}, "a"),
        ({"day": ["02/01/2024", date(2023, 12, 31)]}, "bc"),
        ({"day": {"gte": "2024", "lt": "01/02/2024"}}, "b"),
        ({"unused": {"ne": 1}}, "abc"),
    ],
    ids=repr,
)
def test_where_converts_operands_to_the_declared_type(declared_index, where, expected_ids):
    assert declared_index.search("x", where=where).ids == list(expected_ids)
    assert declared_index.delete(where={"id": list("abc"), **where}) == len(expected_ids)


def test_sort_and_facets_use_the_declared_type(declared_index):
    assert [declared_index.search("x", sort=field).ids for field in ("code", "day")] == [list("cab"), list("cba")]
    assert declared_index.search("x").facets("day") == [("31/12/2023", 1), ("02/01/2024", 1), ("01/02/2024", 1)]
    assert declared_index.search("x").facets("code") == [("1,234", 1), ("10", 1), ("9", 1)]


@pytest.mark.parametrize("where", [{"price": "cheap"}, {"sold": 1}, {"day": {"gt": 5}}, {"code": 1.5}], ids=repr)
def test_where_rejects_an_operand_of_another_type(declared_index, where):
    with pytest.raises(verosim.QueryError, match=f"field {next(iter(where))!r} must be"):
        declared_index.search("x", where=where)


@pytest.mark.parametrize("sort", ["-day", "in_stock", "-sparse", "tags"])
def test_browsing_with_an_empty_query_equals_the_general_search(create_index, sort):
    index = create_index(create_products(500), commits=2, shards=2)
    for searchable in (index, ShardedSnapshot(index)):
        for where in (None, {"tags": "t1"}, {"tags": "none"}):
            options = {"rank_all": True, "where": where, "sort": sort, "offset": 2}
            actual, expected = searchable.search("", **options), searchable.search(" ", **options)
            assert (actual.ids, actual.scores.tolist()) == (expected.ids, expected.scores.tolist())
            assert (actual.total, actual.facets("tags")) == (expected.total, expected.facets("tags"))

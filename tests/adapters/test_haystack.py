import asyncio
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from haystack import Document, Pipeline
from haystack.components.writers import DocumentWriter
from haystack.dataclasses import ByteStream, SparseEmbedding
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy
from haystack.errors import FilterError
from haystack.utils.filters import document_matches_filter

import verosim
from verosim.adapters.haystack import VerosimDocumentStore, VerosimRetriever

DATES = ["2024-05-01", "2024-05-01T00:00:00", "2024-05-01T12:00:00Z", "2024-05-01 12:00:00+00:00", "2023-01-01"]
DATES += ["2024-05-01T12:00:00", "2024-05-01T14:00:00+02:00", "2024-05-01T12:00:00-09:00", "2024/5/1", "2024-5-1"]
DATES += ["2024-05", "2024", "20240501", "May 1, 2024"]
NUMBERS = [0, 1, 1.0, 7, -2.5, True, False, 2**60, 2.0**60, 2**60 + 1]
VALUES = [None, *NUMBERS, "7", "true", "", "a", [], ["a"], [7, "a"], [None], {}, {"x": 7}, *DATES]
FIELDS = ["meta.v", "v", "meta.id", "meta.n.x", "meta.n", "meta.none", "id", "content", "score", "embedding", "other.v"]
FIELDS += ["meta", "blob", "content.x"]


@pytest.fixture
def store(tmp_path):
    return VerosimDocumentStore(tmp_path / "store")


def create_comparison(field, operator, value):
    return {"field": field, "operator": operator, "value": value}


def create_random_filter(rng, depth=0):
    if depth < 2 and rng.random() < 0.3:
        conditions = [create_random_filter(rng, depth + 1) for _ in range(rng.randrange(3))]
        return {"operator": rng.choice(["AND", "OR", "NOT"]), "conditions": conditions}
    operator = rng.choice(["==", "!=", "in", "not in", ">", ">=", "<", "<="])
    if operator.endswith("in"):
        return create_comparison(rng.choice(FIELDS), operator, rng.sample(VALUES, rng.randrange(3)))
    if operator in ("==", "!="):
        return create_comparison(rng.choice(FIELDS), operator, rng.choice(VALUES))
    if rng.random() < 0.5:
        return create_comparison("meta.day", operator, rng.choice([*DATES, None, datetime(2024, 5, 1, 12, tzinfo=UTC)]))
    return create_comparison(rng.choice(["meta.size", "score"]), operator, rng.choice([None, 0.5, *NUMBERS]))


def test_filter_documents_equals_haystack_across_commits_updates_and_deletions(store):
    rng, documents = random.Random(0), {}
    for _ in range(3):
        batch = []
        for id in rng.sample(["7", "a", *map("d{}".format, range(50))], 30):
            meta = {"v": rng.choice(VALUES), "id": rng.choice(VALUES), "day": rng.choice(DATES)}
            meta["n.x"] = rng.choice(VALUES)
            meta |= {"size": rng.choice([0.5, *NUMBERS]), "n": rng.choice([{"x": meta["v"]}, [{"x": 7}], 7])}
            meta = {key: value for key, value in meta.items() if rng.random() < 0.85}
            content, score = rng.choice([None, "", "a", "7"]), rng.choice([None, 0.0, 1.0])
            batch.append(Document(id=id, content=content, meta=meta, score=score, embedding=rng.choice([None, [7]])))
        store.write_documents(batch, DuplicatePolicy.OVERWRITE)
        documents |= {doc.id: doc for doc in batch}
        store.delete_documents([documents.pop(batch[0].id).id])
        for document, value in zip(batch[1:3], (["a"], "a"), strict=True):
            store.update_by_filter(create_comparison("id", "==", document.id), {"v": value})
            document.meta["v"] = value
    for _ in range(500):
        filters = create_random_filter(rng)
        expected = [documents[id] for id in sorted(documents) if document_matches_filter(filters, documents[id])]
        assert store.filter_documents(filters) == expected, filters


def get_matching_ids(store, filters):
    return "".join(doc.id for doc in store.filter_documents(filters))


@pytest.mark.parametrize(("value", "remaining_ids"), [(True, "bc"), (1, "a"), (1.0, "a")])
def test_delete_by_filter_distinguishes_booleans_from_numbers(store, value, remaining_ids):
    store.write_documents([Document(id=id, meta={"v": value}) for id, value in zip("abc", (True, 1, 1.0), strict=True)])
    store.delete_by_filter(create_comparison("meta.v", "==", value))
    assert get_matching_ids(store, None) == remaining_ids


def test_filter_documents_equals_haystack_on_a_native_index(create_index):
    rng = random.Random(1)
    rows = [
        {"id": f"d{n}", "text": "a", "v": value, "n": rng.choice([{"x": value}, [{"x": value}]])}
        for n, value in enumerate(VALUES)
    ]
    store = VerosimDocumentStore(create_index(rows, commits=2))
    documents = store.filter_documents()
    for field in ("meta.v", "meta.n.x"):
        for value in VALUES:
            filters = create_comparison(field, "==", value)
            assert store.filter_documents(filters) == [
                doc for doc in documents if document_matches_filter(filters, doc)
            ]


@pytest.mark.parametrize(("value", "bound"), [("secret", 5), ("9", 5), ([9], 5), (9, "2024-01-01"), ("secret", "2024")])
def test_range_over_an_incomparable_value_raises_unless_another_condition_excludes_it(store, value, bound):
    comparable = 9 if bound == 5 else "2025-01-01"
    documents = [
        Document(id=id, content="fox", meta={"tenant": id, "v": value})
        for id, value in (("a", comparable), ("b", value))
    ]
    store.write_documents(documents)
    range_filter = create_comparison("meta.v", ">", bound)
    with pytest.raises((FilterError, TypeError)):
        document_matches_filter(range_filter, documents[1])
    for call in (
        store.filter_documents,
        store.delete_by_filter,
        lambda filters: VerosimRetriever(store).run("fox", filters),
    ):
        with pytest.raises(FilterError, match="in document 'b'"):
            call({"operator": "NOT", "conditions": [range_filter]})
    assert (
        get_matching_ids(
            store, {"operator": "AND", "conditions": [range_filter, create_comparison("tenant", "==", "a")]}
        )
        == "a"
    )
    retriever = VerosimRetriever(store, range_filter, search_options={"where": {"tenant": "a"}})
    assert [doc.id for doc in retriever.run("fox")["documents"]] == ["a"]
    assert store.count_documents() == 2


@pytest.mark.parametrize("value", [UUID(int=7), Decimal("1.50"), Decimal(2**53 + 1), date(2024, 5, 1), (1, 2)], ids=str)
def test_filter_accepts_the_value_that_was_written(store, value):
    store.write_documents([Document(id="a", meta={"v": value}), Document(id="b", meta={"v": 2**53}), Document(id="c")])
    assert get_matching_ids(store, create_comparison("meta.v", "==", value)) == "a"
    assert get_matching_ids(store, create_comparison("meta.v", "==", float("inf"))) == ""


def test_decimal_bound_compares_stored_decimals(store):
    store.write_documents([Document(id=id, meta={"v": Decimal(value)}) for id, value in (("a", "9.5"), ("b", "10.5"))])
    assert get_matching_ids(store, create_comparison("meta.v", ">", Decimal(10))) == "b"


def test_delete_by_filter_rejects_a_malformed_filter_and_deletes_nothing(store):
    store.write_documents([Document(content="fox")])
    nested = create_comparison("v", "==", 1)
    for _ in range(5000):
        nested = {"operator": "NOT", "conditions": [nested]}
    for filters in (
        {},
        None,
        {"v": 1},
        create_comparison("v", "=", 1),
        create_comparison(1, "==", 1),
        {"operator": "AND"},
        nested,
    ):
        with pytest.raises(FilterError) as raised:
            store.delete_by_filter(filters)
        assert isinstance(raised.value, verosim.VerosimError)
    assert store.count_documents() == 1


def test_store_round_trips_blobs_embeddings_and_missing_content(store):
    documents = [
        Document(id="a", blob=ByteStream(bytes(range(256)), {"name": "x"}, "image/png")),
        Document(id="b", content="", embedding=[0.1, 2.0], sparse_embedding=SparseEmbedding([3], [0.5]), score=0.0),
        Document(id="c", meta={"Text": "fox", "embedding": 1, "blob": 2}),
    ]
    store.write_documents(documents)
    assert VerosimDocumentStore(store.path).filter_documents() == documents
    assert VerosimRetriever(store).run("fox") == {"documents": []}


def test_write_documents_applies_the_duplicate_policy_atomically_within_a_call(store):
    duplicates = [Document(id="a", content="first"), Document(id="b"), Document(id="a", content="second")]
    with pytest.raises(DuplicateDocumentError):
        store.write_documents(duplicates)
    assert store.count_documents() == 0
    assert store.write_documents(duplicates, DuplicatePolicy.SKIP) == 2
    assert store.filter_documents() == duplicates[:2]


async def test_write_documents_async_counts_each_document_once(store):
    documents = [Document(content=f"fox {n}") for n in range(5)]
    writes = [store.write_documents_async(documents, DuplicatePolicy.SKIP) for _ in range(4)]
    assert sorted(await asyncio.gather(*writes)) == [0, 0, 0, 5]


def test_retriever_scores_do_not_depend_on_deleted_documents(store):
    store.write_documents([Document(id="a", content="red fox")])
    expected = VerosimRetriever(store).run("fox")
    store.write_documents([Document(id="b", content="fox fox den")])
    store.delete_documents(["b"])
    assert VerosimRetriever(store).run("fox") == expected


def test_update_by_filter_keeps_the_field_names_of_a_native_index(create_index):
    index = create_index([{"_id": "a", "title": "Fox", "body": "den"}])
    assert VerosimDocumentStore(index).update_by_filter(create_comparison("title", "==", "Fox"), {"seen": True}) == 1
    assert index.get("a") == {"_id": "a", "id": "a", "title": "Fox", "body": "den", "seen": True}


async def test_pipeline_round_trips_through_yaml(tmp_path):
    store = VerosimDocumentStore(tmp_path, analyzer=verosim.Analyzer("english", fold_accents=True))
    documents = [Document(id=str(n), content="café " * n, meta={"n": n, "day": f"2024-05-0{n}"}) for n in range(1, 6)]
    assert DocumentWriter(store).run(documents) == {"documents_written": 5}
    options = {"model": verosim.Dirichlet(12.5, background="documents"), "feedback": verosim.RM3(terms=3)}
    retriever = VerosimRetriever(store, create_comparison("meta.day", "<", datetime(2024, 5, 5)), 2, "merge", options)
    pipeline = Pipeline()
    pipeline.add_component("retriever", retriever)
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["verosim.adapters.haystack"])
    inputs = {"query": "cafe", "filters": create_comparison("meta.n", ">", 1), "top_k": 5}
    output = loaded.run(inputs)["retriever"]
    assert {doc.id for doc in output["documents"]} == {"2", "3", "4"}
    assert output == await retriever.run_async(**inputs)
    assert loaded.to_dict() == pipeline.to_dict()
    assert list(map(len, retriever.retrieve_many(["cafe", "tea"]))) == [2, 0]
    assert retriever.run("cafe", top_k=0) == {"documents": []}

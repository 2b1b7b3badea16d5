"""The contract that the LangChain, LlamaIndex and Haystack adapters share."""

import datetime
import math
from typing import Any, NamedTuple

import haystack
import langchain_core.documents
import numpy as np
import pytest
from haystack.document_stores.types import DuplicatePolicy
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

import verosim
from tests.corpora import generate_zipf_texts
from verosim.adapters import langchain, llamaindex
from verosim.adapters.haystack import VerosimDocumentStore, VerosimRetriever


class AdapterHit(NamedTuple):
    id: str
    text: str
    metadata: dict[str, Any]
    score: float


class LangChainDriver:
    def __init__(self, path):
        self.path = path

    def add_rows(self, rows, **settings):
        documents = [langchain_core.documents.Document(text, id=id, metadata=meta) for id, text, meta in rows]
        return langchain.VerosimRetriever.from_documents(documents, path=self.path, **settings).index

    def search(self, query, k=10, metadata_filter=None, **options):
        hits = langchain.VerosimRetriever(index=self.path, k=k, filter=metadata_filter, search_kwargs=options).invoke(
            query
        )
        return [AdapterHit(hit.id, hit.page_content, hit.metadata, hit.metadata.pop("verosim_score")) for hit in hits]


class LlamaIndexDriver(LangChainDriver):
    def add_rows(self, rows, **settings):
        nodes = [TextNode(id_=id, text=text, metadata=meta) for id, text, meta in rows]
        return llamaindex.VerosimRetriever.from_nodes(nodes, path=self.path, **settings).index

    def search(self, query, k=10, metadata_filter=None, **options):
        filters = MetadataFilters(
            filters=[MetadataFilter(key=key, value=value) for key, value in (metadata_filter or {}).items()]
        )
        hits = llamaindex.VerosimRetriever(self.path, k, filters=filters, **options).retrieve(query)
        return [AdapterHit(hit.node_id, hit.text, hit.metadata, hit.score) for hit in hits]


class HaystackDriver(LangChainDriver):
    def add_rows(self, rows, **settings):
        store = VerosimDocumentStore(self.path, **settings)
        documents = [haystack.Document(id=id, content=text, meta=meta) for id, text, meta in rows]
        store.write_documents(documents, DuplicatePolicy.OVERWRITE)
        return store.index

    def search(self, query, k=10, metadata_filter=None, **options):
        conditions = [
            {"field": f"meta.{key}", "operator": "==", "value": value} for key, value in (metadata_filter or {}).items()
        ]
        retriever = VerosimRetriever(VerosimDocumentStore(self.path), top_k=k, search_options=options)
        hits = retriever.run(query, {"operator": "AND", "conditions": conditions})["documents"]
        return [AdapterHit(hit.id, hit.content, hit.meta, hit.score) for hit in hits]


@pytest.fixture(params=[LangChainDriver, LlamaIndexDriver, HaystackDriver])
def adapter(request, tmp_path):
    return request.param(tmp_path / "index")


def get_ids(hits):
    return [hit.id for hit in hits]


def test_search_returns_index_ranking_with_positive_scores_when_likelihood_underflows(adapter):
    index = adapter.add_rows([(id, text, {}) for id, text in generate_zipf_texts(200).items()], analyzer="standard")
    long_query = " ".join(f"w{i % 60}" for i in range(900))
    assert math.exp(index.search(long_query).scores[0]) == 0
    for query in ("w1", "w3 w9", long_query):
        hits, expected = adapter.search(query), index.search(query)
        assert get_ids(hits) == expected.ids
        assert all(0 < hit.score <= 1 for hit in hits)
        assert [1 - 1 / hit.score for hit in hits] == pytest.approx(expected.scores, rel=1e-12)
    bm25 = index.search("w3 w9", model="bm25")
    assert [hit.score for hit in adapter.search("w3 w9", model="bm25")] == bm25.scores.tolist()


def test_search_returns_only_matching_documents(adapter):
    adapter.add_rows([("a", "the quick fox", {})])
    assert get_ids(adapter.search("fox", 20)) == ["a"]
    assert get_ids(adapter.search("the of")) == ["a"]  # A query of only stop words searches for them.
    for query in ("zzyzx", "", "the zzyzx", "of a", '"unclosed', "note:"):
        assert adapter.search(query) == []


def test_search_returns_no_hits_for_empty_index_or_empty_documents(adapter):
    assert len(adapter.add_rows([])) == 0
    assert adapter.search("fox", metadata_filter={"group": "x"}) == []
    assert len(adapter.add_rows([("a", "", {}), ("b", " ", {"n": 1})])) == 2
    assert adapter.search("fox") == []
    assert [hit[:3] for hit in adapter.search("fox", rank_all=True)] == [("a", "", {}), ("b", " ", {"n": 1})]


def test_filter_applies_before_top_k_and_does_not_change_scores(adapter):
    adapter.add_rows([(f"no{n}", "fox fox", {"group": "no"}) for n in range(50)])
    adapter.add_rows([(f"yes{n}", "fox den" + " hill" * n, {"group": "yes"}) for n in range(50)])
    assert adapter.search("fox", 10, {"group": "yes"}) == adapter.search("fox", 100)[50:60]
    assert get_ids(adapter.search("fox", 10, {"group": "yes"}, where={"id": ["no1", "yes7"]})) == ["yes7"]


def test_reserved_metadata_keys_round_trip_and_are_filterable_but_not_searched(adapter):
    keys = ["id", "ID", "_id", "doc_id", "text", "Text", "title", "content", "score", "verosim:node", "verosim:meta:id"]
    metadata = {key: f"wolf {key}" for key in [*keys, "", "not", "a.b"]} | {"body": {"deep": [1, None, {"x": 2.5}]}}
    adapter.add_rows([("a", "fox", metadata), ("b", "fox", {})])
    first, second = adapter.search("fox")
    assert (first.id, first.text, list(first.metadata.items())) == ("a", "fox", list(metadata.items()))
    assert second.metadata == {}
    assert adapter.search("wolf") == []
    for key in keys:
        assert get_ids(adapter.search("fox", metadata_filter={key: f"wolf {key}"})) == ["a"]
    assert adapter.search("fox", metadata_filter={"id": "b"}) == []


def test_search_matches_metadata_listed_in_text_fields(adapter):
    adapter.add_rows([("a", "fox", {"title": "wolf"}), ("b", "den", {})], text_fields=["title"])
    adapter.add_rows([], text_fields=["title"])
    assert get_ids(adapter.search("den")) == ["b"]
    assert [hit[:3] for hit in adapter.search("wolf")] == [("a", "fox", {"title": "wolf"})]


def test_search_returns_metadata_in_its_json_form(adapter):
    adapter.add_rows(
        [("a", "fox", {"day": datetime.date(2024, 5, 1), "n": np.int64(3), "pair": (1, 2), "nan": math.nan})]
    )
    assert adapter.search("fox")[0].metadata == {"day": "2024-05-01", "n": 3, "pair": [1, 2], "nan": None}


@pytest.mark.parametrize("value", [b"bytes", {1, 2}, object(), {1: "integer key"}])
def test_add_rejects_unserializable_metadata_and_writes_nothing(adapter, value):
    with pytest.raises(verosim.InputError, match="unsupported_key"):
        adapter.add_rows([("a", "fox", {}), ("b", "fox", {"unsupported_key": value})])
    assert adapter.search("fox") == []


def test_add_keeps_the_last_document_with_a_duplicate_id(adapter):
    adapter.add_rows([("a", "fox one", {}), ("a", "fox two", {})])
    assert [hit.text for hit in adapter.search("fox")] == ["fox two"]
    adapter.add_rows([("a", "fox three", {})])
    assert [hit.text for hit in adapter.search("fox")] == ["fox three"]


def test_search_maps_fields_of_a_native_index_to_content_and_metadata(adapter):
    with verosim.Index.create(adapter.path).writer() as writer:
        writer.add({"id": 1, "title": "Foxes", "text": "red", "year": 1998})
        writer.add({"docno": "2", "Body": ["a fox", "a den"], "year": 2001})
        writer.add({"id": "3", "title": "fox"})
    assert sorted(hit[:3] for hit in adapter.search("fox")) == [
        ("1", "red", {"title": "Foxes", "year": 1998}),
        ("2", "a fox\na den", {"docno": "2", "year": 2001}),
        ("3", "fox", {}),
    ]
    assert get_ids(adapter.search("fox", metadata_filter={"year": 2001})) == ["2"]


def test_adapter_rejects_conflicting_settings_and_unknown_options(adapter):
    adapter.add_rows([("a", "zorros", {})], analyzer="spanish")
    adapter.add_rows([("b", "zorro", {})], analyzer="spanish")
    assert get_ids(adapter.search("zorro")) == ["a", "b"]
    with pytest.raises(verosim.ParameterError, match="analyzer"):
        adapter.add_rows([], analyzer="english")
    with pytest.raises(verosim.ParameterError, match="modle"):
        adapter.search("zorro", modle="bm25")


def test_search_rejects_a_lean_index(adapter):
    verosim.Index.create(adapter.path, lean=True)
    with pytest.raises(verosim.UnsupportedError, match="lean"):
        adapter.search("fox")

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import create_retriever_tool
from langchain_tests.integration_tests import RetrieversIntegrationTests

import verosim
from verosim.adapters.langchain import VerosimRetriever

TEXTS = ["red fox", "fox den", "a fox and a hound", "arctic fox fur", "grey wolf"]


@pytest.fixture
def retriever():
    return VerosimRetriever.from_texts(TEXTS, [{"id": n, "year": 2000 + n} for n in range(5)], ids="abcde")


class TestConformance(RetrieversIntegrationTests):
    @pytest.fixture(autouse=True)
    def _create_index(self):
        self.index = VerosimRetriever.from_texts(TEXTS).index

    @property
    def retriever_constructor(self):
        return VerosimRetriever

    @property
    def retriever_constructor_params(self):
        return {"index": self.index}

    @property
    def retriever_query_example(self):
        return "fox"


class RecordingHandler(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_retriever_start(self, serialized, query, **_):
        self.events.append(query)

    def on_retriever_end(self, documents, **_):
        self.events.append(len(documents))


async def test_batch_searches_once_and_runs_callbacks_for_each_query(retriever, monkeypatch):
    queries, calls, search_many = ["fox", "zzyzx", "wolf"], [], retriever.index.search_many
    expected = [retriever.invoke(query, k=2) for query in queries]
    monkeypatch.setattr(
        retriever.index, "search_many", lambda *args, **kw: calls.append(args) or search_many(*args, **kw)
    )
    recorder = RecordingHandler()
    assert retriever.batch(queries, {"callbacks": [recorder]}, k=2) == expected
    assert await retriever.abatch(queries, {"callbacks": [recorder]}, k=2) == expected
    assert calls == [(queries, 2)] * 2
    assert recorder.events == ["fox", 2, "zzyzx", 0, "wolf", 1] * 2
    assert retriever.batch([]) == []


async def test_batch_returns_an_exception_only_for_the_invalid_query(retriever):
    queries, options = ["wolf", "#combine("], {"syntax": "indri", "return_exceptions": True}
    for hits, error in (retriever.batch(queries, **options), await retriever.abatch(queries, **options)):
        assert [doc.id for doc in hits] == ["e"]
        assert isinstance(error, verosim.QueryError)
    with pytest.raises(verosim.QueryError):
        retriever.batch(queries, syntax="indri")


async def test_invoke_overrides_the_filter_and_options(retriever):
    conditions = {"or": [{"id": 0}, {"not": {"id": {"lt": 3}}}]}
    assert {doc.id for doc in await retriever.ainvoke("fox", filter=conditions)} == {"a", "d"}
    assert [doc.id for doc in retriever.invoke('"fox den"', syntax="simple", verbose=False)] == ["b"]
    with pytest.raises(verosim.QueryError, match="did you mean 'year'"):
        retriever.invoke("fox", filter={"yaer": 2000})


def test_add_documents_without_ids_keeps_duplicates_and_is_idempotent(tmp_path):
    documents = [Document("fox"), Document("fox"), Document("fox", metadata={"page": 2})]
    retriever = VerosimRetriever.from_documents(iter(documents), path=tmp_path, score_key=None)
    ids = retriever.add_documents(documents)
    assert len(set(ids)) == len(retriever.index) == 3
    assert retriever.delete(ids[:2]) == 2
    assert retriever.invoke("fox") == [Document("fox", id=ids[2], metadata={"page": 2})]


def test_from_texts_and_from_documents_reject_invalid_input():
    with pytest.raises(verosim.ParameterError, match="metadatas must have one item for each of 2 documents, got 1"):
        VerosimRetriever.from_texts(["a", "b"], [{}])
    with pytest.raises(verosim.InputError, match="Document"):
        VerosimRetriever.from_documents(["fox"])
    with pytest.raises(verosim.InputError, match="bytes"):
        VerosimRetriever.from_texts(["fox"], [{"raw": b""}])


def test_retriever_supports_tools_and_configurable_fields(retriever):
    assert create_retriever_tool(retriever, "search", "Finds animals.").invoke("wolf") == "grey wolf"
    configurable = retriever.configurable_fields(k=ConfigurableField(id="k"))
    assert len(configurable.invoke("fox", {"configurable": {"k": 1}})) == 1

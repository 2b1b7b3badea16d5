import pickle

import pandas
import pyterrier as pt
import pytest

import verosim
from tests.corpora import generate_zipf_texts
from verosim.adapters.pyterrier import VerosimIndexer, VerosimReranker, VerosimRetriever

TEXTS = generate_zipf_texts(300)
TOPICS = pandas.DataFrame(
    {"qid": ["9", "10", "3", "4", "5"], "query": ["w3 w9", "what's w20?", "zzyzx", "", "w5 w40 w2"], "note": "kept"},
    index=[4, 4, 2, 1, 0],
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    indexer = VerosimIndexer(tmp_path_factory.mktemp("index"), analyzer="standard")
    yield indexer.index({"docno": docno, "text": text, "id": "not the docno"} for docno, text in TEXTS.items())
    assert not pt.java.started()


def create_qrels(results):
    return results[results["rank"] < 3][["qid", "docno"]].assign(label=1)


def test_retriever_returns_index_results_with_zero_based_ranks(index):
    frame = VerosimRetriever(index.path, num_results=7, exact_scores=True, metadata=["docno", "text"])(TOPICS)
    assert frame.to_dict("records") == [
        {**topic, "docno": hit.id, "score": hit.score, "rank": hit.rank - 1, "text": TEXTS[hit.id]}
        for topic in TOPICS.to_dict("records")
        for hit in index.search(topic["query"], 7)
    ]
    positive = VerosimRetriever(index, num_results=7)(TOPICS)
    assert positive["score"].tolist() == (1 / (1 - frame["score"])).tolist()


def test_reranker_scores_equal_retriever_scores(index):
    expected = VerosimRetriever(index, model="dirichlet:mu=20")(TOPICS)
    shuffled = VerosimRetriever(index, model="bm25")(TOPICS).sample(frac=1, random_state=0)
    original = shuffled.copy()
    reranked = VerosimReranker(index, model="dirichlet:mu=20")(shuffled)
    assert sorted(reranked.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert shuffled.equals(original)
    with pytest.raises(verosim.DocumentNotFoundError, match="absent"):
        VerosimReranker(index)(shuffled.assign(docno="absent"))


def test_transform_keeps_columns_of_empty_frames_and_rejects_invalid_frames(index):
    pipeline = VerosimRetriever(index) >> VerosimReranker(index, metadata=["text"])
    for topics in (TOPICS[:0], TOPICS[2:4]):
        assert pipeline(topics).to_dict("list") == {name: [] for name in [*TOPICS, "docno", "score", "rank", "text"]}
    assert ["qid", "query"] in pt.inspect.transformer_inputs(pipeline)
    with pytest.raises(pt.validate.InputValidationError):
        VerosimReranker(index)(TOPICS)
    with pytest.raises(verosim.ParameterError, match="txet"):
        VerosimRetriever(index, metadata=["txet"])(TOPICS)


def test_experiment_evaluates_retrievers_and_pipelines(index):
    target, bm25 = VerosimRetriever(index, model="jelinek-mercer:weight=0.9"), VerosimRetriever(index, model="bm25")
    systems = [target, bm25 >> VerosimReranker(index, model="jelinek-mercer:weight=0.9"), bm25]
    table = pt.Experiment(systems, TOPICS, create_qrels(target(TOPICS)), ["map"], validate="error")
    assert table["map"][0] == table["map"][1] > table["map"][2]
    assert table["name"][2] == f"VerosimRetriever({index.path.name}, model=bm25)"


@pytest.mark.parametrize("model", [None, "dirichlet:background=documents"])
def test_grid_search_finds_the_parameter_that_generated_the_qrels(index, model):
    qrels = create_qrels(VerosimRetriever(index, model=verosim.Dirichlet(2, background="documents"))(TOPICS))
    retriever = VerosimRetriever(index, model=model)
    best = pt.GridSearch(retriever, {retriever: {"mu": [5000, 2, 1e6], "num_results": [1, 50]}}, TOPICS, qrels, "map")
    assert (best.get_parameter("mu"), best.num_results) == (2, 50)


def test_set_parameter_updates_options_and_nested_parameters(index):
    retriever = VerosimRetriever(index, feedback="rm3", num_results=5)
    for name, value in {"model": "bm25", "k1": 2, "feedback.terms": 3}.items():
        retriever.set_parameter(name, value)
    expected = index.search("w9", 5, model=verosim.BM25(2), feedback=verosim.RM3(terms=3))
    assert pickle.loads(pickle.dumps(retriever)).search("w9")["score"].tolist() == expected.scores.tolist()
    for name, value in {"mu": 1, "b": 7, "model": "bm52"}.items():
        with pytest.raises(verosim.ParameterError):
            retriever.set_parameter(name, value)


@pytest.mark.parametrize("name", ["feedback.terms", "dependence.window", "term_weights.power", "rescoring.documents"])
def test_set_parameter_updates_each_stage_of_a_preset(index, name):
    retriever, (option, key) = VerosimRetriever(index, preset="accurate"), name.split(".")
    retriever.set_parameter(name, 2)
    assert retriever.get_parameter(name) == getattr(retriever.options[option], key) == 2
    with pytest.raises(verosim.ParameterError, match="has no parameter"):
        VerosimRetriever(index).set_parameter(name, 2)


def test_pipeline_supports_cutoffs_weighted_tokens_and_text_loading(index):
    retriever = VerosimRetriever(index, model="bm25")
    compiled = (retriever % 3).compile()
    assert compiled.num_results == 3
    assert compiled(TOPICS).equals((retriever % 3)(TOPICS).reset_index(drop=True))
    weights = {"w3": 0.2, "w9": 2.0}
    frame = (compiled >> pt.text.get_text(retriever, "text"))(pandas.DataFrame({"qid": ["1"], "query_toks": [weights]}))
    assert frame["text"].tolist() == [TEXTS[docno] for docno in index.search(weights, 3, model="bm25").ids]


def test_indexer_accepts_frames_and_pipeline_output(tmp_path):
    indexer = VerosimIndexer(tmp_path, lean=True)
    indexer.index(pandas.DataFrame({"docno": [1, 2], "text": ["fox", None]}))
    index = (pt.apply.text(lambda row: row["raw"]) >> indexer).index([{"docno": "3", "raw": "foxes den"}])
    assert len(index) == 3
    assert VerosimRetriever(index).search("fox")["docno"].tolist() == ["1", "3"]


def test_unknown_metadata_error_lists_only_the_fields_of_the_results(create_index):
    index = create_index([{"id": "a", "text": "fox", "tenant": "a"}, {"id": "b", "text": "fox", "secret": 1}])
    with pytest.raises(verosim.ParameterError, match=r"fields are id, tenant, text$"):
        VerosimRetriever(index, metadata=["secrte"], where={"tenant": "a"}).search("fox")

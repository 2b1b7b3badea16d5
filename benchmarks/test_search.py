"""Ranked search on one thread, from query text to ids and scores, against the fastest peer."""

import pytest

from benchmarks.measurements import Recorder
from benchmarks.peers.lucene import JvmPool
from benchmarks.peers.tantivy import TantivySearcher
from benchmarks.tasks import MODELS, VEROSIM, create_batch_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace, list_search_peers
lazy from benchmarks.peers import bm25s, pisa

QUERY_SETS = {
    "passages": ["questions", "keywords", "long"],
    "articles": ["questions"],
    "small": ["questions"],
    "x10": ["questions", "keywords"],
}
MODEL_LABELS = {"dirichlet": "Dirichlet", "bm25": "BM25"}


@pytest.mark.parametrize("k", [10, 1000], ids="top{}".format)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("corpus", "query_set"), [(key, name) for key, names in QUERY_SETS.items() for name in names])
def test_search(
    workspace: Workspace,
    timer: InterleavedTimer,
    recorder: Recorder,
    jvm_pool: JvmPool,
    corpus: str,
    query_set: str,
    model: str,
    k: int,
) -> None:
    if (queries := workspace.query_sets.get(query_set)) is None:
        pytest.skip(f"the corpus directory has no {query_set}.tsv")
    engine = create_batch_engine(workspace.open_index(corpus), k, model=MODELS[model])
    peers = pisa.create_engines(workspace.get_peer_index("pisa", corpus), model, k)
    if model == "bm25":
        peers["tantivy"] = TantivySearcher(workspace.get_peer_index("tantivy", corpus)).create_plain_engine(k)
    if model == "bm25" and "bm25s" in list_search_peers(corpus):
        peers |= bm25s.create_engines(workspace.get_peer_index("bm25s", corpus), k)
    peers["Lucene"] = jvm_pool.create_engine(model, workspace.get_peer_index("lucene", corpus), k, queries)
    rates = timer.measure_throughput(queries, {VEROSIM: engine}, peers)
    recorder.record_against_fastest_peer(f"{corpus}, {query_set}, {MODEL_LABELS[model]}, k = {k}", rates, peers)

"""RM3 and sequential dependence on the passages, against Anserini's `SimpleSearcher` on one thread."""

import pytest

from benchmarks.measurements import Recorder
from benchmarks.peers.lucene import JvmPool
from benchmarks.tasks import MODELS, VEROSIM, create_batch_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace

K = 1000
RM3 = {"feedback": "rm3:documents=10,terms=10,query_weight=0.5"}
METHODS = {
    "dirichlet+rm3": ("Dirichlet with RM3", RM3),
    "bm25+rm3": ("BM25 with RM3", RM3),
    "dirichlet+sdm": ("Dirichlet with SDM", {"dependence": "sdm"}),
}


@pytest.mark.parametrize("method", METHODS)
def test_expansion(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, jvm_pool: JvmPool, method: str
) -> None:
    (name, options), queries = METHODS[method], workspace.default_queries
    engine = create_batch_engine(workspace.open_index("passages"), K, model=MODELS[method.split("+")[0]], **options)
    peer_directory = workspace.get_peer_index("lucene", "passages", "vectors")
    peers = {"Anserini": jvm_pool.create_engine(method, peer_directory, K, queries)}
    recorder.record_ratio(f"{name}, k = {K}", timer.measure_throughput(queries, {VEROSIM: engine}, peers), "Anserini")

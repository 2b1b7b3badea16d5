"""Search features against tantivy-py: the top 10 on the passages, with tantivy's BM25 parameters."""

from typing import Any

import pytest

from benchmarks.inputs.derived_corpora import NUMBER_CARDINALITY
from benchmarks.measurements import Recorder
from benchmarks.peers.tantivy import TantivySearcher
from benchmarks.tasks import VEROSIM, Engine, create_batch_engine, create_single_query_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace

K, SNIPPET_SIZE, MODEL = 10, 200, "bm25:k1=1.2,b=0.75"
SINGLE_QUERY = "one query per call"


class FeatureComparison:
    def __init__(self, workspace: Workspace, timer: InterleavedTimer, recorder: Recorder) -> None:
        self._timer, self._recorder = timer, recorder
        self.index = workspace.open_index("passages-fields")
        self.tantivy = TantivySearcher(workspace.get_peer_index("tantivy", "passages-fields", "fields"))

    def measure_feature(
        self,
        name: str,
        queries: list[str],
        peers: dict[str, Engine],
        extra_engines: dict[str, Engine] | None = None,
        **options: Any,
    ) -> dict[str, float]:
        engines = {
            VEROSIM: create_batch_engine(self.index, K, model=MODEL, **options),
            SINGLE_QUERY: create_single_query_engine(self.index, K, model=MODEL, **options),
        }
        rates = self._timer.measure_throughput(queries, engines | (extra_engines or {}), peers)
        hit_counts = self._timer.warmup_results
        for peer in hit_counts.keys() & peers.keys():  # The analyzers differ slightly, but the queries are equivalent.
            assert hit_counts[peer] == pytest.approx(hit_counts[VEROSIM], rel=0.2)
        self._recorder.record_against_fastest_peer(name, rates, peers)
        self._recorder.record_against_fastest_peer(f"{name}, {SINGLE_QUERY}", rates, peers, subject=SINGLE_QUERY)
        return rates


@pytest.fixture
def comparison(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder) -> FeatureComparison:
    return FeatureComparison(workspace, timer, recorder)


def test_phrases(workspace: Workspace, comparison: FeatureComparison) -> None:
    queries = [f'"{query}"' for query in workspace.query_sets["phrases"]]
    peers = {"tantivy": comparison.tantivy.create_syntax_engine(K)}
    comparison.measure_feature("phrases", queries, peers, syntax="simple")


def test_required_words(workspace: Workspace, comparison: FeatureComparison) -> None:
    queries = [" ".join(f"+{word}" for word in query.split()) for query in workspace.query_sets["keywords"]]
    peers = {"tantivy": comparison.tantivy.create_syntax_engine(K)}
    comparison.measure_feature("required words", queries, peers, syntax="simple")


@pytest.mark.parametrize("percent", [0.1, 10, 90])
def test_filter(workspace: Workspace, comparison: FeatureComparison, recorder: Recorder, percent: float) -> None:
    name, upper_bound = f"filter matching {percent}%", round(NUMBER_CARDINALITY * percent / 100)
    peers = {
        "tantivy by column": comparison.tantivy.create_filter_engine(K, upper_bound, use_inverted_index=False),
        "tantivy by postings": comparison.tantivy.create_filter_engine(K, upper_bound, use_inverted_index=True),
    }
    unfiltered = {"no filter": create_batch_engine(comparison.index, K, model=MODEL)}
    where = {"number": {"lt": upper_bound}}
    rates = comparison.measure_feature(name, workspace.default_queries, peers, unfiltered, where=where)
    recorder.record_ratio(f"{name}, against no filter", rates, "no filter")


def test_documents(workspace: Workspace, comparison: FeatureComparison) -> None:
    queries, peers = workspace.default_queries, {"tantivy": comparison.tantivy.create_document_engine(K)}
    comparison.measure_feature("documents", queries, peers, read_results=lambda results: results.documents)


def test_snippets(workspace: Workspace, comparison: FeatureComparison) -> None:
    comparison.measure_feature(
        "documents and snippets",
        workspace.default_queries,
        {"tantivy": comparison.tantivy.create_snippet_engine(K, SNIPPET_SIZE)},
        read_results=lambda results: [snippet.html for snippet in results.snippets(SNIPPET_SIZE)],
    )

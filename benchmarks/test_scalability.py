"""The time of each operation on x10, against its time on the passages."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from benchmarks.clients import CLIENT_FACTORIES, Client, start_server
from benchmarks.inputs.derived_corpora import NUMBER_CARDINALITY
from benchmarks.loads import THREAD_COUNT
from benchmarks.measurements import Recorder
from benchmarks.tasks import VEROSIM, Task, create_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace
from verosim import Index, Results

pytestmark = pytest.mark.x10

BASELINE = "passages"
QUERY_COUNT = 50
RESULT_OPERATIONS: dict[str, Callable[[Index, str, Results], object]] = {
    "documents": lambda index, query, results: results.documents,
    "snippets": lambda index, query, results: results.snippets(),
    "explain": lambda index, query, results: [index.explain(query, id) for id in results.ids[:1]],
    "score": lambda index, query, results: index.score(query, results.ids),
    "facets": lambda index, query, results: results.facets("group"),
    "total": lambda index, query, results: results.total,
    "posteriors": lambda index, query, results: results.posteriors,
}


@pytest.fixture(scope="module")
def indexes(workspace: Workspace) -> dict[str, Index]:
    return {VEROSIM: workspace.open_index("x10-fields"), BASELINE: workspace.open_index("passages-fields")}


@pytest.fixture
def queries(workspace: Workspace) -> list[str]:
    return workspace.default_queries[:QUERY_COUNT]


def measure_microseconds(timer: InterleavedTimer, tasks: dict[str, Task], query_count: int) -> dict[str, float]:
    return {name: 1e6 * min(seconds) / query_count for name, seconds in timer.time_warm_passes(tasks, 3).items()}


@pytest.mark.parametrize("operation", RESULT_OPERATIONS)
def test_result_operation(
    timer: InterleavedTimer, recorder: Recorder, indexes: dict[str, Index], queries: list[str], operation: str
) -> None:
    """Each pass reads new results, whose search is not timed."""
    run_operation = RESULT_OPERATIONS[operation]

    def create_task(index: Index) -> Task:
        results: dict[str, Results] = {}
        return Task(
            lambda: [run_operation(index, query, results[query]) for query in queries],
            lambda: results.update(zip(queries, index.search_many(queries), strict=True)),
        )

    tasks = {name: create_task(index) for name, index in indexes.items()}
    recorder.record_ratio(f"`{operation}`", measure_microseconds(timer, tasks, len(queries)), BASELINE, "µs")


def test_check(timer: InterleavedTimer, recorder: Recorder, indexes: dict[str, Index]) -> None:
    indexes[BASELINE].check()
    tasks = {name: Task(index.check) for name, index in indexes.items()}
    recorder.record_ratio("`check`", timer.measure_min_seconds(tasks, 1), BASELINE, "s")


def test_compact(timer: InterleavedTimer, recorder: Recorder, indexes: dict[str, Index], temp_directory: Path) -> None:
    def create_task(index: Index) -> Task:
        index.backup(temp_directory / index.path.name)
        copy = Index.open(temp_directory / index.path.name)
        assert copy.delete(where={"number": {"lt": NUMBER_CARDINALITY // 10}})
        return Task(partial(copy.compact, threads=THREAD_COUNT), os.sync)

    seconds = timer.measure_min_seconds({name: create_task(index) for name, index in indexes.items()}, 1)
    recorder.record_ratio("`compact` with 10% deleted", seconds, BASELINE, "s")


def compare_clients(
    timer: InterleavedTimer, recorder: Recorder, name: str, clients: dict[str, Client], index: Index, queries: list[str]
) -> None:
    """Record the slowdown on x10, and the client's overhead over a direct search that fetches its documents."""
    direct = "`search` with documents"
    clients = clients | {direct: lambda query: index.search(query).documents}
    tasks = {label: create_engine(client)(queries) for label, client in clients.items()}
    latencies = measure_microseconds(timer, tasks, len(queries))
    assert timer.warmup_results[BASELINE] == timer.warmup_results[direct]
    recorder.record_ratio(name, latencies, BASELINE, "µs")
    recorder.record_ratio(f"{name}, on the passages", latencies, direct, "µs", subject=BASELINE)


def test_server(timer: InterleavedTimer, recorder: Recorder, indexes: dict[str, Index], queries: list[str]) -> None:
    with ExitStack() as stack:
        clients = {name: stack.enter_context(start_server(index)) for name, index in indexes.items()}
        compare_clients(timer, recorder, "search through the server", clients, indexes[BASELINE], queries)


@pytest.mark.parametrize("framework", CLIENT_FACTORIES)
def test_adapter(
    timer: InterleavedTimer, recorder: Recorder, indexes: dict[str, Index], queries: list[str], framework: str
) -> None:
    clients = {name: CLIENT_FACTORIES[framework](index) for name, index in indexes.items()}
    compare_clients(timer, recorder, f"search through {framework}", clients, indexes[BASELINE], queries)

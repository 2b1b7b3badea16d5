"""Durable single-document commits, and search on an index after many of them."""

import json
import multiprocessing
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path
from random import Random
from statistics import mean, median

import pytest

from benchmarks.inputs.files import read_documents, read_texts
from benchmarks.measurements import Recorder
from benchmarks.peers.tantivy import TantivySearcher
from benchmarks.tasks import VEROSIM, Task, create_batch_engine, create_single_query_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace
from verosim import Index

MAX_COMMIT_COUNT = 10_000
FIRST_SEARCH_COUNT = 200

type Documents = Iterator[dict[str, str]]


@pytest.fixture(scope="module")
def documents(workspace: Workspace) -> Documents:
    texts = cycle(read_texts(workspace.get_corpus("small")))
    return ({"id": f"new{i}", "contents": next(texts)} for i in count())


@pytest.fixture(scope="module")
def commit_count(workspace: Workspace) -> int:
    return min(MAX_COMMIT_COUNT, len(workspace.open_index("passages")) // 50)


@pytest.fixture(scope="module")
def updated_index(workspace: Workspace, temp_directory: Path, documents: Documents, commit_count: int) -> Index:
    """The passages after `commit_count` single-document commits and the deletion of 10% of the documents."""
    index = workspace.copy_index("passages", temp_directory / "updated")
    ids = [document["id"] for document in read_documents(workspace.get_corpus("passages"))]
    for document in islice(documents, commit_count):
        commit_document(index, document)
        ids.append(document["id"])
    index.delete(Random(workspace.seed).sample(ids, len(ids) // 10))
    return index


def commit_document(index: Index, document: dict[str, str]) -> None:
    with index.writer() as writer:
        writer.add(document)


@pytest.mark.parametrize("corpus", ["passages", "x10"])
def test_commit(
    workspace: Workspace,
    timer: InterleavedTimer,
    recorder: Recorder,
    temp_directory: Path,
    documents: Documents,
    corpus: str,
) -> None:
    """tantivy keeps its writer open and reloads no reader. On x10 its index is lean, which reduces its work."""
    index = workspace.copy_index(corpus, temp_directory / corpus)
    peer_directory = workspace.get_peer_index("tantivy", corpus, "lean" if corpus == "x10" else "full")
    peer = TantivySearcher(shutil.copytree(peer_directory, temp_directory / f"tantivy-{corpus}"))
    peer_writer = peer.index.writer(num_threads=1)
    tasks = {
        VEROSIM: Task(lambda: commit_document(index, next(documents))),
        "tantivy": Task(lambda: (peer_writer.add_json(json.dumps(next(documents))), peer_writer.commit())),
    }
    if corpus == "x10":
        smaller_index = workspace.copy_index("passages", temp_directory / "smaller")
        tasks["passages"] = Task(lambda: commit_document(smaller_index, next(documents)))
    os.sync()
    durations = timer.time_warm_passes(tasks, 6)
    peer_writer.wait_merging_threads()
    for statistic in (mean, median):
        name = f"commit to {corpus}, {statistic.__name__}"
        rates = {label: 1 / statistic(seconds) for label, seconds in durations.items()}
        recorder.record_ratio(name, rates, "tantivy", "commits/s")
        if corpus == "x10":
            recorder.record_ratio(f"{name}, against the smaller index", rates, "passages", "commits/s")


def test_search_after_many_commits(
    workspace: Workspace,
    timer: InterleavedTimer,
    recorder: Recorder,
    temp_directory: Path,
    updated_index: Index,
    commit_count: int,
) -> None:
    updated_index.backup(temp_directory / "compacted")
    indexes, depths = {VEROSIM: updated_index, "compacted": Index.open(temp_directory / "compacted")}, (10, 1000)
    indexes["compacted"].compact()
    engines = {f"{name} {k}": create_batch_engine(index, k) for k in depths for name, index in indexes.items()}
    rates = timer.measure_throughput(workspace.default_queries, engines)
    for k in depths:
        values = {name: rates[f"{name} {k}"] for name in indexes}
        recorder.record_ratio(f"search after {commit_count:,} commits and 10% deleted, k = {k}", values, "compacted")


@pytest.mark.parametrize("process", ["this", "another"])
def test_first_search_after_commit(
    workspace: Workspace,
    timer: InterleavedTimer,
    recorder: Recorder,
    documents: Documents,
    updated_index: Index,
    process: str,
) -> None:
    """Compare medians over the same queries, in opposite orders so that neither task warms the other's caches."""
    engine = create_single_query_engine(updated_index, 10)
    searches = [engine([query]).run for query in workspace.default_queries[:FIRST_SEARCH_COUNT]]
    for search in searches:
        search()
    first_searches, warm_searches = iter(searches), reversed(searches)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        commit_functions = {
            "this": lambda: commit_document(updated_index, next(documents)),
            "another": lambda: pool.submit(commit_document, updated_index, next(documents)).result(),
        }
        tasks = {
            VEROSIM: Task(lambda: next(first_searches)(), commit_functions[process]),
            "warm search": Task(lambda: next(warm_searches)()),
        }
        durations = timer.time_single_passes(tasks, len(searches))
    medians = {name: 1e6 * median(seconds) for name, seconds in durations.items()}
    recorder.record_ratio(f"first search after a commit by {process} process", medians, "warm search", "µs")

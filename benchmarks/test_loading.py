"""Loading on two threads with compiled kernels. test_catalog.py compares the full English indexes with tantivy's."""

from functools import partial
from pathlib import Path

import pytest

from benchmarks.inputs.files import measure_size_mb, read_documents
from benchmarks.loads import THREAD_COUNT, compare_load_with_tantivy, create_load_task, remove_and_sync
from benchmarks.measurements import Recorder
from benchmarks.processes import track_peak_memory
from benchmarks.tasks import VEROSIM, Task, create_batch_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace
from verosim import Index

SCRIPT_ANALYZERS = {"cyrillic": "russian", "chinese": "standard"}
FORMATS = {"JSON Lines": "jsonl", "CSV": "csv", "Parquet": "parquet", "TREC": "trec"}
MEMORY_BUDGETS = ("1GB", "256MB")


@pytest.fixture(scope="module", autouse=True)
def _compile_kernels(workspace: Workspace, temp_directory: Path) -> None:
    create_load_task(temp_directory / "warmup", workspace.get_corpus("small")).run()


def test_lean_index(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    corpus = workspace.get_corpus("passages")
    rates, sizes = compare_load_with_tantivy(timer, temp_directory, corpus, "lean")
    sizes |= {
        "Lucene": measure_size_mb(workspace.get_peer_index("lucene", "passages")),
        "input": measure_size_mb(corpus),
    }
    recorder.record_ratio("load passages, lean", rates, "tantivy", "MB/s")
    for baseline, suffix in {"tantivy": "", "Lucene": ", against Lucene", "input": ", against the input"}.items():
        recorder.record_ratio(f"index size, passages, lean{suffix}", sizes, baseline, "MB")


def test_full_index_size(workspace: Workspace, recorder: Recorder, temp_directory: Path) -> None:
    create_load_task(temp_directory / "full", workspace.get_corpus("passages")).run()
    directories = {VEROSIM: temp_directory / "full", "Lucene": workspace.get_peer_index("lucene", "passages", "full")}
    sizes = {name: measure_size_mb(directory) for name, directory in directories.items()}
    recorder.record_ratio("index size, passages, full, against Lucene", sizes, "Lucene", "MB")


@pytest.mark.parametrize("script", SCRIPT_ANALYZERS)
def test_non_latin_script(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path, script: str
) -> None:
    """Both engines stem Cyrillic as Russian, and tokenize Chinese into unigrams and bigrams."""
    corpus = workspace.get_corpus(script)
    rates, _ = compare_load_with_tantivy(timer, temp_directory, corpus, script, SCRIPT_ANALYZERS[script])
    recorder.record_ratio(f"load {script.title()} text, full", rates, "tantivy", "MB/s")


def test_formats(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    tasks = {
        name: create_load_task(temp_directory / format, workspace.get_corpus("passages", format))
        for name, format in FORMATS.items()
    }
    seconds = timer.measure_min_seconds(tasks, 2)
    assert len({len(Index.open(temp_directory / format)) for format in FORMATS.values()}) == 1
    baseline, *other_formats = FORMATS
    for name in other_formats:
        recorder.record_ratio(f"load from {name}", seconds, baseline, "s", subject=name)


def test_add_many(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    """Both tasks run in this process, which already has the documents."""
    corpus, directory = workspace.get_corpus("passages"), temp_directory / VEROSIM
    documents, create_index = list(read_documents(corpus)), partial(Index.create, directory, "lucene-english")

    def add_documents() -> None:
        with create_index().writer(threads=THREAD_COUNT) as writer:
            writer.add_many(documents)

    tasks = {
        VEROSIM: Task(add_documents, partial(remove_and_sync, directory)),
        "JSON Lines": Task(
            lambda: create_index().load(corpus, threads=THREAD_COUNT), partial(remove_and_sync, directory)
        ),
    }
    recorder.record_ratio(
        "load from dictionaries with `add_many`", timer.measure_min_seconds(tasks, 2), "JSON Lines", "s"
    )


@pytest.mark.parametrize("budget", MEMORY_BUDGETS)
def test_x10(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path, budget: str
) -> None:
    tasks = {
        VEROSIM: create_load_task(temp_directory / budget, workspace.get_corpus("x10"), "--memory", budget),
        "passages": create_load_task(temp_directory / VEROSIM, workspace.get_corpus("passages"), "--memory", budget),
    }
    with track_peak_memory() as peaks:
        seconds = timer.measure_min_seconds(tasks, 1)
    recorder.record_ratio(f"load x10 in {budget}", seconds, "passages", "s")
    recorder.record_value(f"load x10 in {budget}, peak memory", max(peaks.values()), "MB")


def test_search_after_loading_x10(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path
) -> None:
    """The baseline is the index of the default budget, compacted."""
    for budget in MEMORY_BUDGETS:
        if not (temp_directory / budget).exists():
            create_load_task(temp_directory / budget, workspace.get_corpus("x10"), "--memory", budget).run()
    indexes = {budget: Index.open(temp_directory / budget) for budget in MEMORY_BUDGETS}
    indexes["compacted"] = workspace.copy_index("x10", temp_directory / "compacted")
    indexes["compacted"].compact()
    engines = {name: create_batch_engine(index, 10) for name, index in indexes.items()}
    rates = timer.measure_throughput(workspace.default_queries, engines)
    for budget in MEMORY_BUDGETS:
        recorder.record_ratio(f"search after loading x10 in {budget}", rates, "compacted", subject=budget)

"""The other models and search interfaces against Dirichlet through `search_many`, and start-up time."""

import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pytest

from benchmarks.inputs.files import remove_path
from benchmarks.inputs.queries import write_queries
from benchmarks.loads import build_index_command
from benchmarks.measurements import Recorder
from benchmarks.processes import VEROSIM_COMMAND, run_command
from benchmarks.tasks import MODELS, VEROSIM, Task, create_batch_engine, create_single_query_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace

MODEL_VARIANTS: dict[str, dict[str, Any]] = {
    "default model": {"model": None},
    "Jelinek-Mercer": {"model": "jelinek-mercer"},
    "two-stage": {"model": "two-stage"},
    "absolute discounting": {"model": "absolute-discount"},
    "length prior": {"prior": "length"},
    "field prior": {"prior": "number"},
    "`rank_all`": {"rank_all": True},
}
RUN_BATCH_COUNT = 8

parametrize_k = pytest.mark.parametrize("k", [10, 1000], ids="top{}".format)


@parametrize_k
def test_models(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, k: int) -> None:
    index, variants = workspace.open_index("passages-fields"), {"Dirichlet": {}} | MODEL_VARIANTS
    engines = {name: create_batch_engine(index, k, **options) for name, options in variants.items()}
    rates = timer.measure_throughput(workspace.default_queries, engines)
    for name in MODEL_VARIANTS:
        recorder.record_ratio(f"{name}, k = {k}", rates, "Dirichlet", subject=name)


@parametrize_k
def test_single_searches(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, k: int) -> None:
    index, queries = workspace.open_index("passages"), workspace.default_queries
    engine = create_single_query_engine(index, k)
    rates = timer.measure_throughput(queries, {VEROSIM: engine, "`search_many`": create_batch_engine(index, k)})
    recorder.record_ratio(f"`search` in a loop, k = {k}", rates, "`search_many`")

    searches, baseline = [engine([query]).run for query in queries], "mean in `search_many`"
    passes = [np.diff([perf_counter(), *((search(), perf_counter())[1] for search in searches)]) for _ in range(3)]
    for percentile in (50, 99):
        latency = float(np.percentile(min(passes, key=np.sum), percentile))
        latencies = {VEROSIM: 1e6 * latency, baseline: 1e6 / rates["`search_many`"]}
        recorder.record_ratio(f"p{percentile} latency of `search`, k = {k}", latencies, baseline, "µs")


@parametrize_k
def test_two_threads(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, k: int) -> None:
    index = workspace.open_index("passages")
    engines = {VEROSIM: create_batch_engine(index, k, threads=2), "one thread": create_batch_engine(index, k)}
    rates = timer.measure_throughput(workspace.default_queries + workspace.query_sets["keywords"], engines)
    recorder.record_ratio(f"`search_many` on two threads, k = {k}", rates, "one thread")


def test_run_command(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    """The start-up time, measured as a run of one topic, is subtracted."""
    index, queries, run_path = workspace.open_index("passages"), workspace.default_queries, temp_directory / "run.txt"

    def create_run_task(topics: list[str]) -> Task:
        write_queries(topics_path := temp_directory / f"{len(topics)}.tsv", topics)
        command = [*VEROSIM_COMMAND, "run", index.path, topics_path, "-k", 1000, "--model", MODELS["dirichlet"]]
        return Task(lambda: run_command(command, run_path), lambda: remove_path(run_path))

    run_batch = create_batch_engine(index, 1000)(queries).run
    tasks = {
        VEROSIM: create_run_task(queries * RUN_BATCH_COUNT),
        "start-up": create_run_task(queries[:1]),
        "`search_many`": Task(lambda: [run_batch() for _ in range(RUN_BATCH_COUNT)]),
    }
    tasks["start-up"].run()
    seconds = timer.measure_min_seconds(tasks, 3)
    seconds[VEROSIM] -= seconds["start-up"]
    rates = {name: len(queries) * RUN_BATCH_COUNT / duration for name, duration in seconds.items()}
    recorder.record_ratio("`verosim run` to a file, k = 1000", rates, "`search_many`")


@pytest.mark.parametrize("corpus", ["passages", "x10"])
def test_search_command(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, corpus: str) -> None:
    command = [*VEROSIM_COMMAND, "search", workspace.get_index_directory(corpus), workspace.query_sets["keywords"][0]]
    tasks = {
        VEROSIM: Task(lambda: run_command(command)),
        "`import numba`": Task(lambda: run_command([sys.executable, "-c", "import numba"])),
    }
    seconds = timer.measure_min_seconds(tasks, 5)
    recorder.record_ratio(f"`verosim search` process, {corpus}", seconds, "`import numba`", "s")


def test_first_use(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    corpus = workspace.get_corpus("small")
    query = workspace.query_sets["keywords"][0]
    directory = temp_directory / "new"

    def load_and_search() -> None:
        for command in (build_index_command(directory, corpus), [*VEROSIM_COMMAND, "search", directory, query]):
            run_command(command, NUMBA_CACHE_DIR=str(temp_directory / "cache"))

    seconds = timer.measure_min_seconds({VEROSIM: Task(load_and_search)}, 1)
    recorder.record_value("first load and search, including compilation", seconds[VEROSIM], "s")

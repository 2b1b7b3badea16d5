"""Two shards of x10 on a local Dask cluster: two single-threaded workers against one."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from benchmarks.inputs.files import measure_size_mb
from benchmarks.loads import build_index_command, remove_and_sync
from benchmarks.measurements import Recorder
from benchmarks.processes import find_descendant_pids, run_command, track_peak_memory
from benchmarks.tasks import VEROSIM, Task, create_batch_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace
from verosim import Index

pytestmark = pytest.mark.x10

BASELINE = "one worker"
WORKER_COUNTS = {VEROSIM: 2, BASELINE: 1}
WORKER_COMMAND = "spawn_main"
"""A substring of the command line of Dask's workers, and of none of its other processes."""


def load_on_cluster(directory: Path, corpus: Path, worker_count: int) -> None:
    options = "--shards", 2, "--cluster", "local", "--workers", worker_count, "--memory", "1000MB"
    run_command(build_index_command(directory, corpus, *options))


def record_peak_memory(recorder: Recorder, operation: str, peaks: list[float], worker_count: int) -> None:
    assert len(peaks) == worker_count
    for worker_number, peak in enumerate(peaks, 1):
        recorder.record_value(f"{operation}, peak memory of worker {worker_number} of {worker_count}", peak, "MB")


def test_load(workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path) -> None:
    corpus, directory, peaks = workspace.get_corpus("x10"), temp_directory / "sharded", {}
    load_on_cluster(temp_directory / "warmup", workspace.get_corpus("small"), 1)

    def load_and_track_memory(worker_count: int) -> None:
        with track_peak_memory(WORKER_COMMAND) as peaks[worker_count]:
            load_on_cluster(directory, corpus, worker_count)

    tasks = {
        name: Task(partial(load_and_track_memory, worker_count), partial(remove_and_sync, directory))
        for name, worker_count in WORKER_COUNTS.items()
    }
    rates = {name: measure_size_mb(corpus) / seconds for name, seconds in timer.measure_min_seconds(tasks, 1).items()}
    recorder.record_ratio("load on two workers", rates, BASELINE, "MB/s")
    for worker_count in WORKER_COUNTS.values():
        record_peak_memory(recorder, "load", list(peaks[worker_count].values()), worker_count)


@pytest.mark.parametrize("k", [10, 1000], ids="top{}".format)
def test_search_many(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path, k: int
) -> None:
    if not (directory := temp_directory / "sharded").exists():
        load_on_cluster(directory, workspace.get_corpus("x10"), 2)
    queries, tasks, worker_pids = workspace.default_queries, {}, {}
    with track_peak_memory(WORKER_COMMAND) as peaks, ExitStack() as stack:
        for name, worker_count in WORKER_COUNTS.items():
            existing_pids = find_descendant_pids(WORKER_COMMAND)
            index = stack.enter_context(Index.open(directory, cluster="local", workers=worker_count))
            tasks[name] = create_batch_engine(index, k)(queries)
            worker_pids[name] = find_descendant_pids(WORKER_COMMAND) - existing_pids
        rates = {name: len(queries) / min(seconds) for name, seconds in timer.time_warm_passes(tasks, 3).items()}
    assert timer.warmup_results[VEROSIM] == timer.warmup_results[BASELINE]
    recorder.record_ratio(f"batch on two workers, k = {k}", rates, BASELINE)
    for name, worker_count in WORKER_COUNTS.items():
        record_peak_memory(recorder, f"batch at k = {k}", [peaks[pid] for pid in worker_pids[name]], worker_count)

"""Index-building commands, and their comparison with tantivy. A load is timed as a whole process."""

import os
import sys
from pathlib import Path

from benchmarks.inputs.files import measure_size_mb, remove_path
from benchmarks.processes import VEROSIM_COMMAND, Command, run_command
from benchmarks.tasks import VEROSIM, Task
from benchmarks.timing import InterleavedTimer

THREAD_COUNT = 2


def build_index_command(directory: Path, corpus: Path, *options: object, analyzer: str = "lucene-english") -> Command:
    return [*VEROSIM_COMMAND, "index", directory, corpus, "--analyzer", analyzer, *options]


def build_peer_command(peer: str, directory: Path, corpus: Path, layout: str, thread_count: int) -> Command:
    return [sys.executable, "-m", "benchmarks.peers", peer, corpus, directory, layout, thread_count]


def remove_and_sync(directory: Path) -> None:
    """Remove an index and flush dirty pages, so that no write-back overlaps the next pass."""
    remove_path(directory)
    os.sync()


def create_load_task(directory: Path, corpus: Path, *options: object, analyzer: str = "lucene-english") -> Task:
    command = build_index_command(directory, corpus, "--threads", THREAD_COUNT, *options, analyzer=analyzer)
    return Task(lambda: run_command(command), lambda: remove_and_sync(directory))


def compare_load_with_tantivy(
    timer: InterleavedTimer, directory: Path, corpus: Path, layout: str, analyzer: str = "lucene-english"
) -> tuple[dict[str, float], dict[str, float]]:
    """Load `corpus` under `directory` with both engines, and return their MB of input per second and index MB."""
    options = ["--lean"] if layout == "lean" else []
    tantivy_command = build_peer_command("tantivy", directory / "tantivy", corpus, layout, THREAD_COUNT)
    tasks = {
        VEROSIM: create_load_task(directory / VEROSIM, corpus, *options, analyzer=analyzer),
        "tantivy": Task(lambda: run_command(tantivy_command), lambda: remove_and_sync(directory / "tantivy")),
    }
    rates = {name: measure_size_mb(corpus) / seconds for name, seconds in timer.measure_min_seconds(tasks, 2).items()}
    return rates, {name: measure_size_mb(directory / name) for name in tasks}

"""Lucene and Anserini, in JVMs that stay warm between comparisons.

The index layouts are `lean`, `full`, and `vectors`, which has the positions and term vectors that Anserini needs.
"""

import os
import subprocess
from pathlib import Path
from time import perf_counter

from benchmarks.processes import run_command
from benchmarks.tasks import Engine, Task

COLD_WARMUP_SLICES, WARM_WARMUP_SLICES = 15, 2
JAVA_OPTIONS = ("--add-modules=jdk.incubator.vector", "--enable-native-access=ALL-UNNAMED", "-XX:+UseParallelGC")


def _build_java_command(*arguments: object) -> list[str]:
    if "PEER_JAR" not in os.environ:
        raise RuntimeError("PEER_JAR must be the path of Anserini's jar; see docs/performance.md")
    java, source = os.environ.get("PEER_JAVA", "java"), Path(__file__).with_name("LucenePeer.java")
    return [java, *JAVA_OPTIONS, "-Xmx4g", "-cp", os.environ["PEER_JAR"], *map(str, (source, *arguments))]


def build_index(corpus: Path, directory: Path, layout: str, thread_count: int) -> None:
    run_command(_build_java_command("index", corpus, directory, layout, thread_count))


class JvmPool:
    """One JVM per method, because code that the JIT compiled for two similarities is slower for both."""

    def __init__(self, log_path: Path, slice_seconds: float) -> None:
        self._log_path, self._slice_seconds = log_path, slice_seconds
        self._processes: dict[str, subprocess.Popen[str]] = {}

    def create_engine(self, method: str, directory: Path, k: int, warmup_queries: list[str]) -> Engine:
        """Create a warmed-up engine. `method` is `dirichlet` or `bm25`, with `+rm3` or `+sdm` for Anserini."""
        warmup_slices = WARM_WARMUP_SLICES
        if method not in self._processes:
            warmup_slices = COLD_WARMUP_SLICES
            with self._log_path.open("ab") as log:
                self._processes[method] = subprocess.Popen(
                    _build_java_command("serve", *method.split("+")),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    encoding="utf-8",
                )

        def create_task(queries: list[str]) -> Task:
            return Task(
                lambda: self._send_request(method, "run"),
                lambda: self._send_request(method, "set", directory, k, *queries),
            )

        warmup_task = create_task(warmup_queries[:50])
        warmup_task.setup()
        deadline = perf_counter() + warmup_slices * self._slice_seconds
        while perf_counter() < deadline:
            warmup_task.run()
        return create_task

    def _send_request(self, method: str, *fields: object) -> int:
        process = self._processes[method]
        assert process.stdin and process.stdout
        print("\t".join(str(field).replace("\t", " ") for field in fields), file=process.stdin, flush=True)
        if not (response := process.stdout.readline()):
            raise RuntimeError(f"the JVM for {method} exited; see {self._log_path}")
        return int(response)

    def close(self) -> None:
        for process in self._processes.values():
            process.communicate()

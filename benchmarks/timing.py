"""Interleaved timing. Machine speed drifts, so compared tasks run in alternating time slices."""

import gc
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from time import perf_counter
from typing import Any

from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.stats import Metadata

from benchmarks.tasks import Engine, Task

ROUND_COUNT = 4
MIN_QUERY_COUNT, CALIBRATION_QUERY_COUNT = 80, 40
MAX_PASSES_PER_SLICE = 200
MAX_PEER_SLOWDOWNS = (2.0, 1.15)
"""For a peer's fastest and second fastest configuration: the slowdown against the fastest peer that excludes it."""


class InterleavedTimer:
    """Times one comparison per test. Each task is a pytest-benchmark entry in the test's group."""

    def __init__(self, benchmark: BenchmarkFixture, slice_seconds: float) -> None:
        self._benchmark, self._slice_seconds = benchmark, slice_seconds
        self.warmup_results: dict[str, Any] = {}
        self.entries: dict[str, Metadata] = {}

    def time_warm_passes(self, tasks: Mapping[str, Task], round_count: int = ROUND_COUNT) -> dict[str, list[float]]:
        """Warm up each task, fill its time slice in each round with passes, and return their durations in seconds."""
        for name, task in tasks.items():
            task.setup()
            self.warmup_results[name] = task.run()
        return self._interleave_tasks(tasks, round_count, self._slice_seconds)

    def time_single_passes(self, tasks: Mapping[str, Task], round_count: int) -> dict[str, list[float]]:
        """Run one pass of each task per round, without a warm-up, and return the durations in seconds."""
        return self._interleave_tasks(tasks, round_count, 0)

    def measure_min_seconds(self, tasks: Mapping[str, Task], round_count: int) -> dict[str, float]:
        return {name: min(durations) for name, durations in self.time_single_passes(tasks, round_count).items()}

    def measure_throughput(
        self,
        queries: list[Any],
        engines: Mapping[str, Engine],
        peers: Mapping[str, Engine] | None = None,
        slices_per_pass: int = 1,
    ) -> dict[str, float]:
        """Return the queries per second of `engines`, and of the `peers` that are competitive in a calibration run.

        All run the same prefix of `queries`: as many as the fastest peer, or without peers the slowest engine,
        completes in `slices_per_pass` time slices.
        """
        latencies = self._estimate_latencies(peers or engines, queries)
        if peers:
            engines = {**engines, **{name: peers[name] for name in _select_competitive_peers(latencies)}}
        latency = min(latencies.values()) if peers else max(latencies.values())
        queries = queries[: max(MIN_QUERY_COUNT, int(slices_per_pass * self._slice_seconds / latency))]
        durations = self.time_warm_passes({name: engine(queries) for name, engine in engines.items()})
        assert all(self.warmup_results.values()), f"every engine must find hits, got {self.warmup_results}"
        self._benchmark.extra_info.update(query_count=len(queries), hit_counts=self.warmup_results)
        return {name: len(queries) / min(seconds) for name, seconds in durations.items()}

    def _estimate_latencies(self, engines: Mapping[str, Engine], queries: list[Any]) -> dict[str, float]:
        """Return seconds per query, from passes just long enough that the per-call overhead is negligible."""
        query_count = CALIBRATION_QUERY_COUNT
        while True:
            tasks = {name: engine(queries[:query_count]) for name, engine in engines.items()}
            rounds = [{name: self._time_pass(task) for name, task in tasks.items()} for _ in range(2)]
            min_seconds = {name: min(durations[name] for durations in rounds) for name in tasks}
            if min(min_seconds.values()) > self._slice_seconds / 10 or query_count >= len(queries):
                return {name: seconds / len(queries[:query_count]) for name, seconds in min_seconds.items()}
            query_count *= 3

    def _interleave_tasks(
        self, tasks: Mapping[str, Task], round_count: int, slice_seconds: float
    ) -> dict[str, list[float]]:
        self.entries = {name: self._create_entry(name) for name in tasks}
        gc.collect()
        gc.freeze()  # Otherwise a task's time includes collections that traverse the other engines' modules.
        try:
            for _ in range(round_count):
                for name, task in tasks.items():
                    self._run_slice(task, self.entries[name], slice_seconds)
        finally:
            gc.unfreeze()
        return {name: list(entry.stats.data) for name, entry in self.entries.items()}

    def _run_slice(self, task: Task, entry: Metadata, slice_seconds: float) -> None:
        """Run one pass, and more while at least half of another fits in `slice_seconds`."""
        deadline = perf_counter() + slice_seconds
        for _ in range(MAX_PASSES_PER_SLICE):
            entry.update(seconds := self._time_pass(task))
            if perf_counter() + seconds / 2 >= deadline:
                break

    # pytest-benchmark's public API times one function per test in consecutive rounds, so these use its internals.

    def _create_entry(self, task_name: str) -> Metadata:
        self._benchmark._mode = "interleaved"  # Marks the fixture as used.
        fixture = copy(self._benchmark)
        fixture.group, fixture.name, fixture.fullname = fixture.fullname, task_name, f"{fixture.fullname}[{task_name}]"
        return fixture._make_stats(iterations=1)

    def _time_pass(self, task: Task) -> float:
        task.setup()
        seconds, _ = self._benchmark._make_runner(task.run, (), {})(None)
        return seconds


def _select_competitive_peers(latencies: Mapping[str, float]) -> list[str]:
    """Select the configurations within `MAX_PEER_SLOWDOWNS`. The first word of a name identifies the peer."""
    min_latency, names_by_peer = min(latencies.values()), defaultdict(list)
    for name in sorted(latencies, key=latencies.__getitem__):
        names_by_peer[name.split()[0]].append(name)
    return [
        name
        for names in names_by_peer.values()
        for name, max_slowdown in zip(names, MAX_PEER_SLOWDOWNS, strict=False)
        if latencies[name] <= min_latency * max_slowdown
    ]

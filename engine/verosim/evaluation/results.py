"""The schema of a benchmark's `results.json`. Field names are its keys."""

from dataclasses import dataclass
from typing import Any

from verosim.evaluation.comparison import MeasureResult, MeasureResults
from verosim.evaluation.output_directory import IndexBuild
from verosim.evaluation.suite import Suite
from verosim.evaluation.tuning import TuningResult

RECALL_LEVELS = tuple(step / 10 for step in range(11))


@dataclass(frozen=True)
class Latency:
    """Milliseconds per query, measured sequentially on a warm index."""

    mean: float
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class SystemResult:
    name: str
    options: dict[str, Any]
    """The options of the latency measurement. A tuned system's `outcomes` use each fold's setting instead."""
    run: str
    outcomes: dict[str, MeasureResult]
    precision: list[float]
    """Interpolated precision at RECALL_LEVELS."""
    latency: Latency
    tuning: TuningResult | None


@dataclass(frozen=True)
class CollectionResult:
    name: str
    split: str | None
    build: IndexBuild
    topics: list[str]
    """The ids of the judged topics, in the order of `per_query`."""
    workload_digest: str
    """XXH3-128 of the parsed queries and qrels."""
    ignore_identical_ids: bool
    notes: list[str]
    systems: list[SystemResult]

    @property
    def outcomes(self) -> MeasureResults:
        return {system.name: system.outcomes for system in self.systems}


@dataclass(frozen=True)
class BenchResult:
    suite: Suite
    environment: dict[str, str]
    collections: list[CollectionResult]

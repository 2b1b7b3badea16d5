"""Runs a suite: indexes each collection, runs each system on it, and writes the results."""

import logging
import math
import os
import platform
import time
from collections.abc import Mapping
from copy import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from verosim.errors import ParameterError
from verosim.evaluation.comparison import compare_systems
from verosim.evaluation.datasets import Dataset, open_dataset
from verosim.evaluation.measures import RunEvaluator
from verosim.evaluation.output_directory import ensure_index, get_index_path, lock_output_directory
from verosim.evaluation.report import render_report
from verosim.evaluation.results import RECALL_LEVELS, BenchResult, CollectionResult, Latency, SystemResult
from verosim.evaluation.suite import Collection, Suite, System, resolve_paths, sanitize_file_name
from verosim.evaluation.tuning import TuningResult, apply_setting, expand_grid, tune
from verosim.evaluation.workload import Workload
from verosim.formats.atomic_output import open_atomic_output
from verosim.formats.lines import PathArgument
from verosim.formats.runs import RankedList, write_run
from verosim.index import Index
from verosim.version import __version__

MIN_LATENCY_SAMPLES = 300
_PRECISION_MEASURES = [f"IPrec@{level}" for level in RECALL_LEVELS]
_REPORTED_PACKAGES = ("numpy", "numba", "pystemmer", "ir-measures", "pytrec-eval-terrier", "scipy")


def bench(suite: Suite, output: PathArgument, *, threads: int = 1) -> BenchResult:
    """Run `suite`, and write `results.json`, `report.html`, `runs/` and `indexes/` to the directory `output`.

    `threads` applies to loading and to the runs; latency is always measured on one thread.
    """
    if threads < 1:
        raise ParameterError(f"threads must be at least 1, got {threads}")
    output_directory = Path(output)
    suite = resolve_paths(suite, Path())
    datasets = [open_dataset(collection) for collection in suite.collections]
    with lock_output_directory(output_directory):
        collection_results = [
            _benchmark_collection(suite, collection, dataset, output_directory, threads)
            for collection, dataset in zip(suite.collections, datasets, strict=True)
        ]
        result = BenchResult(suite, _get_environment(threads), collection_results)
        with open_atomic_output(output_directory / "results.json", overwrite=True) as file:
            file.write(msgspec.json.format(msgspec.json.encode(result), indent=1))
        with open_atomic_output(output_directory / "report.html", overwrite=True) as file:
            file.write(render_report(result).encode())
    return result


def _benchmark_collection(
    suite: Suite, collection: Collection, dataset: Dataset, output_directory: Path, threads: int
) -> CollectionResult:
    workload = dataset.workload
    evaluator = RunEvaluator(workload.qrels, [*suite.measures, *_PRECISION_MEASURES])
    build = ensure_index(output_directory, collection, dataset.document_sources, threads)
    scores_by_system, system_results = {}, []
    with Index.open(get_index_path(output_directory, collection)) as index:
        for system in suite.systems:
            for setting in expand_grid(system.grid) if system.grid else [{}]:
                workload.validate_options(index, apply_setting(system.options, setting))
        for system in suite.systems:
            logging.getLogger("verosim").info("running %r on %r", system.name, collection.name)
            rankings, tuning = _run_system(suite, system, index, workload, threads)
            run_path = Path("runs", sanitize_file_name(collection.name), f"{sanitize_file_name(system.name)}.txt")
            (output_directory / run_path).parent.mkdir(parents=True, exist_ok=True)
            with open_atomic_output(output_directory / run_path, overwrite=True) as file:
                write_run(file, rankings, rankings.values(), run_path.stem)
            scores = evaluator.score_rankings({topic_id: ranking.ids for topic_id, ranking in rankings.items()})
            scores_by_system[system.name] = {measure: scores[measure] for measure in suite.measures}
            options = tuning.best_options if tuning else system.options
            precision = [float(scores[measure].mean()) for measure in _PRECISION_MEASURES]
            latency = _measure_latency(index, workload, options, suite.latency_k)
            system_results.append(
                SystemResult(system.name, options, run_path.as_posix(), {}, precision, latency, tuning)
            )
    outcomes = compare_systems(scores_by_system, suite.test)
    notes = [f"Rejected document records: {build.rejected:,}."] if build.rejected else []
    return CollectionResult(
        name=collection.name,
        split=dataset.split,
        build=build,
        topics=evaluator.topic_ids,
        workload_digest=xxhash.xxh3_128_hexdigest(msgspec.json.encode([workload.queries, workload.qrels])),
        ignore_identical_ids=workload.ignore_identical_ids,
        notes=notes + dataset.notes,
        systems=[replace(system, outcomes=outcomes[system.name]) for system in system_results],
    )


def _run_system(
    suite: Suite, system: System, index: Index, workload: Workload, threads: int
) -> tuple[dict[str, RankedList], TuningResult | None]:
    measure, k, options = suite.measures[0], suite.k, system.options
    if system.grid is None:
        return workload.retrieve(index, options, k, threads), None
    tuning = tune(index, workload, system.grid, measure=measure, folds=suite.folds, k=k, threads=threads, **options)
    held_out_rankings: dict[str, RankedList] = {}
    for fold in tuning.folds:
        held_out_rankings |= workload.retrieve(index, apply_setting(options, fold.setting), k, threads, fold.topics)
    return {topic_id: held_out_rankings[topic_id] for topic_id in workload.queries}, tuning


def _measure_latency(index: Index, workload: Workload, options: Mapping[str, Any], k: int) -> Latency:
    """Time complete passes over the queries, after one warm-up pass, until there are MIN_LATENCY_SAMPLES."""

    def time_search(query: str) -> float:
        start_time = time.perf_counter()
        _ = index.search(query, k=k, **options).ids
        return (time.perf_counter() - start_time) * 1000

    pass_count = 1 + math.ceil(MIN_LATENCY_SAMPLES / len(workload.queries))
    samples = np.array([[time_search(query) for query in workload.queries.values()] for _ in range(pass_count)])[1:]
    return Latency(float(samples.mean()), *np.percentile(samples, [50, 95, 99]).tolist())


def _get_environment(threads: int) -> dict[str, str]:
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "processors": str(os.process_cpu_count()),
        "threads": str(threads),
        "python": platform.python_version(),
        "verosim": __version__,
        **{package: version(package) for package in _REPORTED_PACKAGES},
    }

"""Evaluates runs and compares them with a baseline, by paired tests corrected for multiple comparisons."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from verosim.arrays import F64
from verosim.errors import InputError, ParameterError
from verosim.evaluation.measures import DEFAULT_MEASURES, RunEvaluator, TopicScores, aggregate_scores
from verosim.extras import require_extra
from verosim.formats.lines import PathArgument
from verosim.formats.qrels import read_qrels
from verosim.formats.runs import read_run

with require_extra("eval", "Evaluation"):
    from scipy import stats

type MeasureResults = dict[str, dict[str, MeasureResult]]
"""By system or run, then by measure."""

SIGNIFICANCE_TESTS = {"t": "paired t-test", "randomization": "paired randomization test"}
RESAMPLE_COUNT = 10_000


@dataclass(frozen=True)
class MeasureResult:
    """One system's result on one measure. The comparison fields are None for the baseline."""

    mean: float
    """Over the judged topics. For a count such as `num_rel_ret` it is the sum, as in trec_eval."""
    per_query: list[float]
    difference: float | None = None
    wins: int | None = None
    losses: int | None = None
    p_value: float | None = None
    corrected_p_value: float | None = None


@dataclass(frozen=True)
class EvaluationResult:
    topics: list[str]
    """The ids of the judged topics, in the order of `per_query`."""
    outcomes: MeasureResults
    unanswered: dict[str, int]
    """The number of judged topics missing from each run."""
    test: str


def evaluate(
    qrels: PathArgument,
    *runs: PathArgument,
    measures: Sequence[str] = DEFAULT_MEASURES,
    test: str = "t",
    encoding: str = "utf-8",
) -> EvaluationResult:
    """Score run files and compare each with the first."""
    run_paths = [os.fspath(run) for run in runs]
    if not run_paths or len(set(run_paths)) < len(run_paths):
        raise ParameterError(f"runs must be one or more distinct paths, got {run_paths}")
    evaluator = RunEvaluator(read_qrels(qrels, encoding=encoding), measures)
    topic_ids, scores, missing_counts = evaluator.topic_ids, {}, {}
    for path in run_paths:
        run = read_run(path, encoding=encoding)
        missing_counts[path] = sum(topic_id not in run for topic_id in topic_ids)
        if missing_counts[path] == len(topic_ids):
            raise InputError(f"{path} has no judged topic: it starts with {[*run][:3]}, {qrels} with {topic_ids[:3]}")
        scores[path] = evaluator.score_run(run)
    return EvaluationResult(topic_ids, compare_systems(scores, test), missing_counts, test)


def compare_systems(scores: Mapping[str, TopicScores], test: str = "t") -> MeasureResults:
    """Test each system against the first, two-sided. Holm's correction is applied per measure, over the systems."""
    if test not in SIGNIFICANCE_TESTS:
        raise ParameterError(f"test must be one of {', '.join(SIGNIFICANCE_TESTS)}, got {test!r}")
    baseline, *systems = scores
    results: MeasureResults = {system: {} for system in scores}
    for measure, baseline_values in scores[baseline].items():
        results[baseline][measure] = MeasureResult(aggregate_scores(measure, baseline_values), baseline_values.tolist())
        # Rounding prevents floating-point error from counting as a win or a loss.
        differences = [np.round(scores[system][measure] - baseline_values, 12) for system in systems]
        p_values = [_compute_p_value(difference, test) for difference in differences]
        corrected_p_values = apply_holm_correction(p_values)
        for index, system in enumerate(systems):
            results[system][measure] = MeasureResult(
                mean=aggregate_scores(measure, scores[system][measure]),
                per_query=scores[system][measure].tolist(),
                difference=aggregate_scores(measure, differences[index]),
                wins=int((differences[index] > 0).sum()),
                losses=int((differences[index] < 0).sum()),
                p_value=p_values[index],
                corrected_p_value=corrected_p_values[index],
            )
    return results


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's (1979) step-down procedure, which bounds the family-wise error rate."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in corrected]


def _compute_p_value(differences: F64, test: str) -> float:
    if len(differences) < 2 or not differences.any():
        return 1.0
    if test == "randomization":
        result = stats.permutation_test(
            (differences,), np.mean, permutation_type="samples", n_resamples=RESAMPLE_COUNT, batch=200, rng=0
        )
        return float(result.pvalue)
    if np.ptp(differences) == 0:  # With zero variance, the t statistic is infinite.
        return 0.0
    return float(stats.ttest_1samp(differences, 0.0).pvalue)

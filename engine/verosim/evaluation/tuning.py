"""Grid search over search options, with k-fold cross-validation on one index."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import xxhash

from verosim.errors import ParameterError
from verosim.evaluation.measures import RunEvaluator, aggregate_scores
from verosim.search.options import PRESETS
from verosim.specs import Spec
lazy from verosim.evaluation.workload import Workload
lazy from verosim.index import Index

type ParameterValue = int | float | str
type GridSetting = dict[str, ParameterValue]

MAX_GRID_SETTINGS = 10_000
_TUNABLE_OPTIONS = ("model", "term_weights", "dependence", "feedback", "rescoring")


@dataclass(frozen=True)
class Trial:
    setting: GridSetting
    mean: float


@dataclass(frozen=True)
class Fold:
    topics: list[str]
    setting: GridSetting
    """The best setting on the other folds."""
    mean: float


@dataclass(frozen=True)
class TuningResult:
    measure: str
    trials: list[Trial]
    folds: list[Fold]
    best: Trial
    """The best trial on all topics: the setting to use. Its mean is optimistically biased."""
    best_options: dict[str, Any]
    cross_validated: float
    """The mean over the held-out folds: the value to report."""


def tune(
    index: Index,
    workload: Workload,
    grid: Mapping[str, Sequence[ParameterValue]],
    *,
    measure: str = "AP",
    folds: int = 5,
    k: int = 1000,
    threads: int = 1,
    **options: Any,
) -> TuningResult:
    """Evaluate every setting of `grid`, applied to the search `options`. Ties go to the first setting."""
    evaluator = RunEvaluator(workload.qrels, [measure])
    topic_ids = evaluator.topic_ids
    if not 2 <= folds <= len(topic_ids):
        raise ParameterError(f"folds must be from 2 to the number of judged topics ({len(topic_ids)}), got {folds}")
    settings = expand_grid(grid)
    candidates = [apply_setting(options, setting) for setting in settings]
    for candidate in candidates:
        workload.validate_options(index, candidate)
    scores = np.empty((len(settings), len(topic_ids)))
    for row_index, candidate in enumerate(candidates):
        ranked_ids = {topic_id: hits.ids for topic_id, hits in workload.retrieve(index, candidate, k, threads).items()}
        scores[row_index] = evaluator.score_rankings(ranked_ids)[measure]

    held_out_scores = np.empty(len(topic_ids))
    fold_results = []
    for topic_indexes in _assign_folds(topic_ids, folds):
        best_index = int(np.delete(scores, topic_indexes, axis=1).mean(axis=1).argmax())
        held_out_scores[topic_indexes] = scores[best_index, topic_indexes]
        fold_mean = aggregate_scores(measure, held_out_scores[topic_indexes])
        fold_results.append(Fold([topic_ids[column] for column in topic_indexes], settings[best_index], fold_mean))
    trials = [Trial(setting, aggregate_scores(measure, row)) for setting, row in zip(settings, scores, strict=True)]
    best_index, cross_validated = int(scores.mean(axis=1).argmax()), aggregate_scores(measure, held_out_scores)
    return TuningResult(measure, trials, fold_results, trials[best_index], candidates[best_index], cross_validated)


def _assign_folds(topic_ids: Sequence[str], fold_count: int) -> list[list[int]]:
    """Assign topic indexes round-robin in hash order, which is independent of file order and library versions."""
    order = sorted(range(len(topic_ids)), key=lambda index: xxhash.xxh3_64_intdigest(topic_ids[index].encode()))
    return [sorted(order[fold_index::fold_count]) for fold_index in range(fold_count)]


def expand_grid(grid: Mapping[str, Sequence[ParameterValue]]) -> list[GridSetting]:
    """Return the Cartesian product of the grid's values."""
    setting_count = math.prod(map(len, grid.values())) if grid else 0
    if not 0 < setting_count <= MAX_GRID_SETTINGS:
        raise ParameterError(f"grid must have from 1 to {MAX_GRID_SETTINGS:,} settings, got {setting_count:,}")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def apply_setting(options: Mapping[str, Any], setting: GridSetting) -> dict[str, Any]:
    """Return `options` with `setting` merged into their specs. A key is `option.parameter`, or a model parameter."""
    merged_options = dict(options)
    for key, value in setting.items():
        option, _, parameter = key.rpartition(".")
        option = option or "model"
        if option not in _TUNABLE_OPTIONS:
            raise ParameterError(f"cannot tune {key!r}: only {', '.join(_TUNABLE_OPTIONS)} have parameters")
        spec = merged_options.get(option) or PRESETS.get(merged_options.get("preset", ""), {}).get(option)
        if not isinstance(spec, str | Spec):
            raise ParameterError(f"tuning {key!r} requires the option {option}, as in model 'bm25' or feedback 'rm3'")
        spec_name, _, arguments = str(spec).partition(":")
        other_arguments = [
            pair for pair in arguments.split(",") if pair.partition("=")[0].strip() not in ("", parameter)
        ]
        merged_options[option] = f"{spec_name}:{','.join([*other_arguments, f'{parameter}={value}'])}"
    return merged_options


def format_setting(setting: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in setting.items())

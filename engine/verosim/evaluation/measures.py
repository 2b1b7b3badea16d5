"""Computes per-topic effectiveness measures with ir-measures."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from verosim.arrays import F64
from verosim.errors import InputError, MissingExtraError, ParameterError
from verosim.evaluation.measure_names import parse_measure
from verosim.extras import require_extra
from verosim.formats.qrels import MAX_GRADE, Qrels

with require_extra("eval", "Evaluation"):
    import ir_measures

type TopicScores = dict[str, F64]
"""For each measure, one value per judged topic."""

DEFAULT_MEASURES = ("nDCG@10", "AP", "RR@10", "P@10", "R@1000")
_MAX_ERR_GRADE = 4
_MAX_EXPONENTIAL_GRADE = MAX_GRADE.bit_length() - 1


class RunEvaluator:
    """Scores runs against one set of qrels. A judged topic missing from a run scores 0; unjudged topics are ignored."""

    def __init__(self, qrels: Qrels, measures: Sequence[str] = DEFAULT_MEASURES) -> None:
        if not measures or isinstance(measures, str):
            raise ParameterError(f"measures must be a non-empty list of names, got {measures!r}")
        self.topic_ids = list(qrels)
        max_grades = {topic_id: max(grades.values(), default=-1) for topic_id, grades in qrels.items()}
        if (max_grade := max(max_grades.values(), default=-1)) < 0:
            raise InputError("the qrels must have at least one non-negative grade")
        # pytrec_eval crashes on a topic whose grades are all negative. No document has the empty id.
        padded_qrels = {topic_id: qrels[topic_id] | {"": 0} for topic_id in qrels if max_grades[topic_id] < 0}
        self._qrels = {**qrels, **padded_qrels}
        self._measures = {name: _resolve_measure(name, max_grade) for name in measures}
        # In one evaluator, ir-measures applies a measure's `gains` or `judged_only` to others that have none.
        groups = defaultdict(set)
        for measure in self._measures.values():
            if measure.NAME not in _TOPIC_FUNCTIONS:
                groups[repr(measure.params.get("gains")), measure.params.get("judged_only", False)].add(measure)
        self._evaluators = [ir_measures.evaluator(group, self._qrels) for group in groups.values()]

    def score_run(self, run: Mapping[str, Mapping[str, float]]) -> TopicScores:
        """Score `run`, ranking its documents in trec_eval's order for every measure."""
        return self.score_rankings({topic_id: _rank_documents(run.get(topic_id, {})) for topic_id in self.topic_ids})

    def score_rankings(self, rankings: Mapping[str, Sequence[str]]) -> TopicScores:
        """Score ranked lists of ids. The result equals that for the run file that `write_run` writes from them."""
        # Providers break ties differently, so scores are distinct. Empty rankings would make some divide by zero.
        run = {
            topic_id: dict(zip(ids, map(float, range(len(ids), 0, -1)), strict=True))
            for topic_id, ids in rankings.items()
            if ids and topic_id in self._qrels
        }
        values = {
            (metric.measure, metric.query_id): metric.value
            for evaluator in self._evaluators
            for metric in evaluator.iter_calc(run)
        }
        scores = {}
        for name, measure in self._measures.items():
            if compute_value := _TOPIC_FUNCTIONS.get(measure.NAME):
                topic_values = [compute_value(measure, rankings.get(key, ()), self._qrels[key]) for key in self._qrels]
            else:
                topic_values = [values[measure, topic_id] for topic_id in self.topic_ids]
            scores[name] = np.array(topic_values, np.float64)
        return scores


def is_count(name: str) -> bool:
    """Return whether the measure counts topics or documents, as `num_rel_ret` does."""
    return isinstance(parse_measure(name).aggregator(), ir_measures.SumAgg)


def aggregate_scores(name: str, values: F64) -> float:
    """Combine a measure's per-topic values as trec_eval does: the sum for a count, otherwise the mean."""
    return float(values.sum() if is_count(name) else values.mean())


def _rank_documents(scores: Mapping[str, float]) -> list[str]:
    """Sort as trec_eval does: by single-precision score, then by id, both descending."""
    with np.errstate(over="ignore"):
        rounded_scores = np.array(list(scores.values()), np.float32).tolist()
    return [external_id for _, external_id in sorted(zip(rounded_scores, scores, strict=True), reverse=True)]


def _resolve_measure(name: str, max_grade: int) -> Any:
    """Parse `name`, and check that it can be computed here for grades up to `max_grade`."""
    measure = parse_measure(name)
    if measure.NAME == "ERR":
        _check_max_grade(name, max_grade, _MAX_ERR_GRADE)
    if measure.params.get("dcg") == "exp-log2" and "gains" not in measure.params:
        # ir-measures would run a Perl script, which accepts only numeric topic ids.
        _check_max_grade(name, max_grade, _MAX_EXPONENTIAL_GRADE)
        return measure(dcg="log2", gains={grade: 2**grade - 1 for grade in range(max_grade + 1)})
    if ir_measures.pyndeval.supports(measure):
        raise ParameterError(f"the diversity measure {name} needs subtopic qrels, which Verosim does not read")
    if measure.NAME in _TOPIC_FUNCTIONS or ir_measures.DefaultPipeline.supports(measure):  # type: ignore[no-untyped-call]
        return measure
    if ir_measures.cwl_eval.supports(measure):
        raise MissingExtraError(f'the measure {name} needs cwl-eval. Run: pip install "ir-measures[cwl-eval]"')
    hint = "; RBP needs rel and takes no cutoff, as in RBP(rel=1,p=0.8)" if measure.NAME == "RBP" else ""
    raise ParameterError(f"ir-measures cannot compute {measure.NAME} with the parameters in {name}{hint}")


def _check_max_grade(name: str, max_grade: int, limit: int) -> None:
    if max_grade > limit:
        raise InputError(f"the measure {name} accepts grades up to {limit}, but the qrels have {max_grade}")


def _compute_err(measure: Any, ids: Sequence[str], grades: Mapping[str, int]) -> float:
    """Compute expected reciprocal rank (Chapelle et al., 2009), with the TREC Web track's scale of grades."""
    total, reach_probability = 0.0, 1.0
    for rank, external_id in enumerate(ids[: measure.params.get("cutoff")], 1):
        stop_probability = (2 ** max(grades.get(external_id, 0), 0) - 1) / 2**_MAX_ERR_GRADE
        total += reach_probability * stop_probability / rank
        reach_probability *= 1 - stop_probability
    return total


def _compute_accuracy(measure: Any, ids: Sequence[str], grades: Mapping[str, int]) -> float:
    """Compute the fraction of correctly ordered (relevant, non-relevant) pairs of hits; 0 if no hit is relevant."""
    top_ids = ids[: measure.params.get("cutoff")]
    relevant = np.array([grades.get(external_id, 0) >= measure["rel"] for external_id in top_ids], bool)
    pair_count = relevant.sum() * (~relevant).sum()
    return float(relevant.cumsum()[~relevant].sum() / pair_count if pair_count else relevant.any())


# ir-measures needs Perl for ERR, divides by zero in Accuracy if every hit is relevant, and excludes the topics
# missing from a run from NumQ and NumRel.
_TOPIC_FUNCTIONS: dict[str, Callable[[Any, Sequence[str], Mapping[str, int]], float]] = {
    "ERR": _compute_err,
    "Accuracy": _compute_accuracy,
    "NumQ": lambda measure, ids, grades: 1,
    "NumRel": lambda measure, ids, grades: sum(grade >= measure["rel"] for grade in grades.values()),
}

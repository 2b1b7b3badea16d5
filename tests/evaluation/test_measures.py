import random
import shutil

import ir_measures
import pytest
import pytrec_eval

from verosim.errors import InputError, MissingExtraError, ParameterError
from verosim.evaluation.measures import RunEvaluator, aggregate_scores

TREC_NAMES = [
    "map", "map_cut_5", "P_1", "P_5", "recall_10", "ndcg", "ndcg_cut_10", "recip_rank", "Rprec", "bpref", "infAP",
    "success_1", "iprec_at_recall_0.30", "set_P", "set_recall", "set_F", "set_map", "set_relative_P",
    "num_q", "num_ret", "num_rel", "num_rel_ret",
]  # fmt: skip


@pytest.fixture(params=range(3))
def qrels_and_run(request):
    """Scores tie exactly, or only in single precision; ids sort differently as text, as numbers and in UTF-16."""
    generator = random.Random(request.param)
    ids = [*map(str, range(20)), "a", "B", "é", "\uff5e", "😀"]
    scores = [-7.0, -7.0 - 1e-9, 0.0, -0.0, 1.0, 1.0 + 1e-9, 1e300, float("inf")]
    topics = list(map(str, range(1, 31)))
    qrels = {
        topic: {external_id: generator.randint(-1, 3) for external_id in generator.sample(ids, 12)} for topic in topics
    }
    run = {
        topic: {external_id: generator.choice(scores) for external_id in generator.sample(ids, 18)} for topic in topics
    }
    return qrels, run


def run_trec_eval(qrels, run, name, **options):
    results = pytrec_eval.RelevanceEvaluator(qrels, [name], **options).evaluate(run)
    return [results[topic][name] for topic in qrels]


def get_trec_eval_ranks(run):
    """Return each document's rank in trec_eval, from the reciprocal rank when only it is relevant."""
    return {
        topic: {
            external_id: round(1 / run_trec_eval({topic: {external_id: 1}}, {topic: hits}, "recip_rank")[0])
            for external_id in hits
        }
        for topic, hits in run.items()
    }


def test_score_run_and_aggregate_scores_equal_pytrec_eval_on_tied_runs(qrels_and_run):
    qrels, run = qrels_and_run
    scores = RunEvaluator(qrels, TREC_NAMES).score_run(run)
    for name in TREC_NAMES:
        expected = run_trec_eval(qrels, run, name)
        assert scores[name].tolist() == expected, name
        assert aggregate_scores(name, scores[name]) == pytrec_eval.compute_aggregated_measure(name, expected), name


def test_score_run_uses_trec_eval_tie_order_for_other_providers(qrels_and_run):
    qrels, run = qrels_and_run
    scores = RunEvaluator(qrels, ["RR@3", "RR(rel=2)@100", "Judged@5", "Compat"]).score_run(run)
    expected_rr = [value if value >= 1 / 3 else 0 for value in run_trec_eval(qrels, run, "recip_rank")]
    assert scores["RR@3"].tolist() == expected_rr
    assert scores["RR(rel=2)@100"].tolist() == run_trec_eval(qrels, run, "recip_rank", relevance_level=2)
    all_relevant = {topic: dict.fromkeys(grades, 1) for topic, grades in qrels.items()}
    assert scores["Judged@5"].tolist() == run_trec_eval(all_relevant, run, "P_5")
    untied_run = {
        topic: {external_id: 100.0 - ranks[external_id] for external_id in ranks}
        for topic, ranks in get_trec_eval_ranks(run).items()
    }
    assert scores["Compat"].tolist() == [metric.value for metric in ir_measures.Compat.iter_calc(qrels, untied_run)]


def test_score_run_breaks_ties_by_descending_id():
    names = ["RR", "RR@10", "P@1", "Judged@1", "Accuracy"]
    scores = RunEvaluator({"q": {"b": 1}}, names).score_run({"q": {"a": 1.0, "b": 1.0}})
    assert {name: values[0] for name, values in scores.items()} == dict.fromkeys(names, 1)


@pytest.mark.skipif(not shutil.which("perl"), reason="the reference, gdeval, is a Perl script")
def test_err_and_exponential_ndcg_equal_gdeval(qrels_and_run):
    qrels, run = qrels_and_run
    untied_run = {
        topic: {external_id: 100.0 - ranks[external_id] for external_id in ranks}
        for topic, ranks in get_trec_eval_ranks(run).items()
    }
    for measure in (ir_measures.ERR @ 10, ir_measures.nDCG(dcg="exp-log2") @ 10):
        expected = {
            metric.query_id: metric.value for metric in ir_measures.gdeval.iter_calc([measure], qrels, untied_run)
        }
        (values,) = RunEvaluator(qrels, [str(measure)]).score_run(run).values()
        assert dict(zip(qrels, values, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_err_and_exponential_ndcg_need_neither_perl_nor_numeric_topics(monkeypatch):
    monkeypatch.setenv("PATH", "")
    evaluator = RunEvaluator({"PLAIN-1": {"a b": 2, "c": 1}}, ["ERR@10", "nDCG(dcg='exp-log2')@1"])
    scores = evaluator.score_rankings({"PLAIN-1": ["c", "a b"]})
    assert [values[0] for values in scores.values()] == pytest.approx([1 / 16 + 15 / 16 * 3 / 16 / 2, 1 / 3])


def test_accuracy_equals_ir_measures_and_accepts_rankings_of_one_class():
    qrels = {topic: {"a": 1, "b": 1} for topic in "123"}
    scores = RunEvaluator(qrels, ["Accuracy"]).score_rankings({"1": ["x", "a", "y", "b", "z"], "2": ["a"], "3": ["x"]})
    expected = ir_measures.Accuracy.calc_aggregate(qrels, {"1": {"x": 5, "a": 4, "y": 3, "b": 2, "z": 1}})
    assert scores["Accuracy"].tolist() == [expected, 1, 0]


def test_score_run_computes_measures_independently(qrels_and_run):
    qrels, run = qrels_and_run
    names = [
        *(f"nDCG(gains={{1:{gain}}})@10" for gain in range(4, 12)),
        *(f"P(judged_only=True)@{cutoff}" for cutoff in range(1, 9)),
        *("nDCG@10", "NumRet", "SetF(beta=2)", "SetF", "P(rel=2,judged_only=True)@5", "P(judged_only=True,rel=2)@5"),
    ]
    scores = RunEvaluator(qrels, names).score_run(run)
    for name in names:
        assert scores[name].tolist() == RunEvaluator(qrels, [name]).score_run(run)[name].tolist(), name


def test_counts_include_missing_topics_and_topics_with_only_negative_grades():
    qrels = {"answered": {"a": 2, "b": 1}, "missing": {"a": 1}, "negative": {"a": -2}}
    evaluator = RunEvaluator(qrels, ["num_q", "num_rel", "NumRel(rel=2)", "num_ret", "num_rel_ret"])
    scores = evaluator.score_rankings({"answered": ["a", "x"], "negative": ["a"], "unjudged": ["a"]})
    assert [aggregate_scores(name, values) for name, values in scores.items()] == [3, 3, 1, 3, 1]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("alpha_nDCG@10", ParameterError, "subtopic qrels"),
        ("RR(judged_only=True)@10", ParameterError, "cannot compute RR with the parameters"),
        ("RBP(p=0.8)", ParameterError, "RBP needs rel"),
        ("RBP(rel=1)", MissingExtraError, r"pip install .ir-measures\[cwl-eval\]"),
        ("ERR@10", InputError, "grades up to 4, but the qrels have 14"),
        ("nDCG(dcg='exp-log2')", InputError, "grades up to 13"),
    ],
)
def test_run_evaluator_rejects_unsupported_measure_with_cause(name, error, message, monkeypatch):
    monkeypatch.setattr(ir_measures.cwl_eval, "is_available", lambda: False)
    with pytest.raises(error, match=message):
        RunEvaluator({"1": {"a": 14}}, [name])

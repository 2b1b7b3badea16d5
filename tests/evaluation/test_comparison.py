import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from verosim.errors import InputError
from verosim.evaluation.comparison import apply_holm_correction, compare_systems, evaluate
from verosim.evaluation.measures import RunEvaluator


@pytest.fixture
def run_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "qrels").write_text("1 0 a 1\n2 0 b 1\n")
    (tmp_path / "full").write_text("1 Q0 a 1 2 t\n2 Q0 x 1 2 t\n2 Q0 b 2 1 t\n9 Q0 a 1 1 t\n")
    (tmp_path / "[red]partial").write_text("1 Q0 a 1 2 t\n")
    (tmp_path / "unjudged").write_text("001 Q0 a 1 2 t\n")


def test_evaluate_scores_missing_topic_as_zero(run_files):
    result = evaluate("qrels", "full", "[red]partial", measures=["AP"])
    assert [by_measure["AP"].per_query for by_measure in result.outcomes.values()] == [[1, 0.5], [1, 0]]
    assert result.unanswered == {"full": 0, "[red]partial": 1}


def test_evaluate_rejects_run_without_judged_topics(run_files):
    with pytest.raises(InputError, match=r"no judged topic.*'001'"):
        evaluate("qrels", "unjudged")


def test_eval_command_prints_means_and_does_not_interpret_markup(run_files, run_command):
    stdout = run_command("eval", "qrels", "full", "[red]partial", "-m", "map", "--per-query")
    assert "0.7500" in stdout
    assert "that [red]partial lacks" in stdout
    assert json.loads(run_command("eval", "qrels", "full", "--json"))["outcomes"]["full"]["AP"]["mean"] == 0.75


def test_score_rankings_returns_zero_for_empty_ranking_and_negative_grades():
    evaluator = RunEvaluator({"1": {"a": -2}, "2": {"a": 1}, "3": {"a": 1, "b": -2}}, ["AP", "nDCG@10", "Judged@10"])
    assert evaluator.score_rankings({"1": ["a"], "2": [], "3": ["b", "a"]})["AP"].tolist() == [0, 0, 0.5]


def test_evaluate_and_eval_command_sum_count_measures(run_files, run_command):
    outcomes = evaluate("qrels", "full", "[red]partial", measures=["num_rel_ret"]).outcomes
    assert [(results["num_rel_ret"].mean, results["num_rel_ret"].difference) for results in outcomes.values()] == [
        (2, None),
        (1, -1),
    ]
    stdout = run_command("eval", "qrels", "full", "-m", "num_rel_ret", "-m", "num_ret", "-m", "AP")
    assert ["full", "2", "3", "0.7500"] in map(str.split, stdout.splitlines())
    assert "Summed over the topics: num_rel_ret, num_ret." in stdout


def test_eval_command_runs_without_ir_datasets_and_lz4(run_files):
    program = """
import sys
sys.modules.update(ir_datasets=None, lz4=None)
import verosim.evaluation.bench
from verosim.cli.main import main
sys.exit(main(["eval", "qrels", "full"]))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "0.7500" in process.stdout


def test_apply_holm_correction_is_monotonic_and_capped_at_one():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert apply_holm_correction([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize(("test", "tolerance"), [("t", 1e-9), ("randomization", 0.02)])
def test_compare_systems_returns_paired_and_corrected_p_values(test, tolerance):
    generator = np.random.default_rng(0)
    baseline_scores = generator.random(60)
    improved_scores = baseline_scores + generator.normal(0.02, 0.1, 60)
    outcomes = compare_systems(
        {"base": {"AP": baseline_scores}, "better": {"AP": improved_scores}, "same": {"AP": baseline_scores}}, test
    )
    result = outcomes["better"]["AP"]
    assert result.p_value == pytest.approx(stats.ttest_rel(improved_scores, baseline_scores).pvalue, abs=tolerance)
    assert result.corrected_p_value == min(1, 2 * result.p_value)
    assert result.wins == (improved_scores > baseline_scores).sum()
    assert outcomes["same"]["AP"].p_value == 1

import json
from copy import replace

import numpy as np
import pytest

from verosim.errors import ParameterError
from verosim.evaluation.measures import RunEvaluator
from verosim.evaluation.tuning import apply_setting, expand_grid, tune
from verosim.evaluation.workload import Workload
from verosim.formats.qrels import read_qrels
from verosim.formats.topics import read_topics
from verosim.index import Index
from verosim.search.options import create_request

MU_VALUES = [1, 30, 5000]


@pytest.fixture
def index(beir_directory):
    with Index.create(beir_directory / "index") as index:
        index.load(beir_directory / "corpus.jsonl")
        yield index


@pytest.fixture
def workload(beir_directory):
    return Workload(read_topics(beir_directory / "queries.jsonl"), read_qrels(beir_directory / "qrels/test.tsv"))


def test_tune_selects_best_setting_on_training_folds(index, workload):
    def compute_average_precision(mu, topics):
        ids = {topic: index.search(workload.topics[topic], k=1000, model=f"dirichlet:mu={mu}").ids for topic in topics}
        return RunEvaluator({topic: workload.qrels[topic] for topic in topics}, ["AP"]).score_rankings(ids)["AP"]

    tuning = tune(index, workload, {"mu": MU_VALUES}, folds=3, model="dirichlet")
    assert sorted(topic for fold in tuning.folds for topic in fold.topics) == sorted(workload.qrels)
    held_out_scores = []
    for fold in tuning.folds:
        training_topics = [topic for topic in workload.qrels if topic not in fold.topics]
        assert fold.setting["mu"] == max(
            MU_VALUES,
            key=lambda mu, training_topics=training_topics: compute_average_precision(mu, training_topics).mean(),
        )
        held_out_scores.extend(compute_average_precision(fold.setting["mu"], fold.topics))
    assert tuning.cross_validated == pytest.approx(np.mean(held_out_scores))
    assert tuning.best.mean == pytest.approx(
        max(compute_average_precision(mu, workload.qrels).mean() for mu in MU_VALUES)
    )


def test_tune_sums_count_measure(index, workload):
    tuning = tune(index, workload, {"mu": [30]}, measure="num_ret", k=2, folds=3, model="dirichlet")
    assert (tuning.best.mean, tuning.cross_validated, [fold.mean for fold in tuning.folds]) == (24, 24, [8, 8, 8])


def test_tune_rejects_more_folds_than_topics(index, workload):
    with pytest.raises(ParameterError, match="judged topics \\(12\\), got 13"):
        tune(index, workload, {"mu": MU_VALUES}, folds=13, model="dirichlet")


def test_tune_command_evaluates_every_grid_combination(index, beir_directory, run_command):
    argv = [
        "tune",
        beir_directory / "index",
        beir_directory / "queries.jsonl",
        beir_directory / "qrels/test.tsv",
        "--model",
        "bm25",
    ]
    assert "Cross-validated AP" in run_command(*argv, "--grid", "b=0.2,0.8")
    assert len(json.loads(run_command(*argv, "--grid", "b=0.2,0.8", "--grid", "k1=1,2,3", "--json"))["trials"]) == 6
    with pytest.raises(ParameterError, match="one name and its values"):
        run_command(*argv, "--grid", "b=0.2,k1=1")


def test_apply_setting_overrides_one_parameter_of_preset():
    rewriters = create_request(1, apply_setting({"preset": "accurate"}, {"feedback.terms": 7})).rewriters
    *other_rewriters, feedback = create_request(1, {"preset": "accurate"}).rewriters
    assert rewriters == (*other_rewriters, replace(feedback, terms=7))


def test_apply_setting_replaces_only_named_parameters():
    options = {"model": "bm25:k1=1,b=0.4", "feedback": "rm3"}
    assert apply_setting(options, {"k1": 2, "feedback.terms": 5}) == {
        "model": "bm25:b=0.4,k1=2",
        "feedback": "rm3:terms=5",
    }


@pytest.mark.parametrize("grid", [{}, {"mu": []}, dict.fromkeys("abcdef", range(1000))])
def test_expand_grid_rejects_empty_or_oversized_grid(grid):
    with pytest.raises(ParameterError, match="settings"):
        expand_grid(grid)

import numpy as np
import pytest

from benchmarks.quality import AP, COLLECTIONS, NDCG, load_collection
from verosim.cli.main import main
from verosim.evaluation.comparison import evaluate


def test_default_model_and_preset_outperform_bm25(data_directory, tmp_path):
    collections = [load_collection(data_directory / "collections" / name, tmp_path / name) for name in COLLECTIONS]
    bm25, default, accurate = (
        np.mean([collection.compute_measures(**options) for collection in collections], axis=0)
        for options in ({"model": "bm25:k1=1.2,b=0.75"}, {}, {"preset": "accurate"})
    )
    assert bm25[NDCG] < default[NDCG] < accurate[NDCG]
    assert default[NDCG] >= 0.495
    assert accurate[AP] >= 0.43
    assert accurate[NDCG] >= 0.525


@pytest.mark.parametrize(
    ("name", "qrels", "model", "measure", "published"),
    [
        ("cacm", "anserini.txt", "lucene-bm25", AP, 0.3123),
        ("cacm", "anserini.txt", "lucene-dirichlet", AP, 0.3265),
        ("scifact", "test.tsv", "lucene-bm25", NDCG, 0.6789),
    ],
)
def test_lucene_models_reproduce_anserini(data_directory, tmp_path, name, qrels, model, measure, published):
    collection = load_collection(data_directory / "collections" / name, tmp_path / name, "lucene-english", qrels)
    assert collection.compute_measures(model=model)[measure] == pytest.approx(published, abs=0.00015)


def test_cli_reproduces_vaswani_ap_from_trec_files(data_directory, tmp_path, capsysbinary):
    files, index, run = data_directory / "formats" / "vaswani-trec", str(tmp_path / "index"), tmp_path / "run"
    assert main(["index", index, str(files / "doc-text.trec.gz"), "--analyzer", "lucene-english"]) == 0
    capsysbinary.readouterr()
    assert main(["run", index, str(files / "query-text.trec"), "--model", "lucene-bm25"]) == 0
    run.write_bytes(capsysbinary.readouterr().out)
    (outcomes,) = evaluate(files / "qrels", run).outcomes.values()
    assert outcomes["AP"].mean == pytest.approx(0.2856, abs=0.00015)

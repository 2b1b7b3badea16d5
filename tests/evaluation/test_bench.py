import json
import re

import ir_datasets
import pytest

from verosim import Index, TextField
from verosim.errors import InputError, ParameterError
from verosim.evaluation.bench import bench
from verosim.evaluation.comparison import evaluate
from verosim.evaluation.datasets import open_dataset
from verosim.evaluation.output_directory import ensure_index, get_index_path
from verosim.evaluation.suite import Collection, Suite, System, read_suite
from verosim.formats.runs import read_run

BM25 = System(name="bm25", model="bm25")
TUNED = System(name="tuned", model="dirichlet", grid={"mu": [1, 30, 5000]})


def append_text(path, text):
    path.write_text(path.read_text() + text)


def test_bench_results_match_written_runs_and_are_reproducible(beir_directory, tmp_path):
    output_directory = tmp_path / "out"
    suite = Suite(collections=[Collection(source=str(beir_directory))], systems=[BM25, TUNED])
    (original,) = bench(suite, output_directory).collections
    run_paths = [output_directory / system.run for system in original.systems]
    rescored = evaluate(beir_directory / "qrels/test.tsv", *run_paths)
    assert list(rescored.outcomes.values()) == [system.outcomes for system in original.systems]
    assert original.systems[1].outcomes["nDCG@10"].mean == pytest.approx(original.systems[1].tuning.cross_validated)
    assert original.build.documents == 90
    assert 0 < original.systems[0].latency.p50 <= original.systems[0].latency.p99

    (repeated,) = bench(read_suite(output_directory / "results.json"), output_directory).collections
    assert repeated.build.reused
    assert [system.outcomes for system in repeated.systems] == [system.outcomes for system in original.systems]


def test_bench_command_prints_tables_and_writes_self_contained_report(beir_directory, tmp_path, run_command):
    stdout = run_command("bench", beir_directory, "-o", tmp_path / "out")
    assert all(text in stdout for text in ("nDCG@10", "accurate", "p99", "load seconds"))
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert all(caption in report for caption in ("Precision and recall", "by mu", " wins, ", "against latency"))
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', report)) == {"data:", "#"}


def test_bench_command_escapes_names_in_report_and_terminal(beir_directory, tmp_path, run_command):
    name = "<script>[/b]$\\x$ 検\x1b[2J"
    quoted_name = json.dumps(name)
    (tmp_path / "suite.toml").write_text(
        f"name = {quoted_name}\n[[collections]]\nname = {quoted_name}\nsource = 'tiny'\n"
        f"[[systems]]\nname = {quoted_name}\n"
    )
    stdout = run_command("bench", tmp_path / "suite.toml", "-o", tmp_path / "out")
    assert "<script>[/b]$\\x$" in stdout
    assert "\x1b" not in stdout
    assert "<script>" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_ensure_index_applies_schema_of_suite_and_rebuilds_if_it_changes(beir_directory, tmp_path):
    (tmp_path / "suite.toml").write_text(f"[[collections]]\nsource = '{beir_directory}'\nschema = 'schema.toml'")
    (collection,), sources = read_suite(tmp_path / "suite.toml").collections, [str(beir_directory / "corpus.jsonl")]
    for weight, is_reused in ((2, False), (2, True), (3, False)):
        (tmp_path / "schema.toml").write_text(f'text = {{ type = "text", analyzer = "standard", weight = {weight} }}')
        assert ensure_index(tmp_path / "out", collection, sources, 1).reused == is_reused
        assert Index.open(get_index_path(tmp_path / "out", collection)).schema == {
            "text": TextField("standard", weight)
        }


def test_ensure_index_reuses_index_only_for_same_documents_and_settings(beir_directory, tmp_path):
    corpus_path = beir_directory / "corpus.jsonl"

    def is_reused(**settings):
        collection = Collection(name="tiny", source=str(beir_directory), **settings)
        return ensure_index(tmp_path / "out", collection, [str(corpus_path)], 1).reused

    assert [is_reused(), is_reused()] == [False, True]
    assert [is_reused(analyzer="standard"), is_reused(analyzer="standard")] == [False, True]
    corpus_path.write_text(corpus_path.read_text().replace("w1x", "w2x"))
    assert not is_reused(analyzer="standard")


def test_bench_rejects_output_directory_with_unrelated_files(beir_directory):
    with pytest.raises(ParameterError, match="must be a new or empty directory"):
        bench(read_suite(beir_directory), beir_directory)
    assert sorted(path.name for path in beir_directory.iterdir()) == ["corpus.jsonl", "qrels", "queries.jsonl"]


@pytest.mark.parametrize("ignore_identical_ids", [None, False])
def test_bench_drops_hit_with_topic_id_unless_disabled(beir_directory, tmp_path, ignore_identical_ids):
    query = json.loads((beir_directory / "queries.jsonl").read_text().splitlines()[0])
    append_text(beir_directory / "corpus.jsonl", json.dumps({**query, "text": " ".join([query["text"]] * 9)}) + "\n")
    collection = Collection(source=str(beir_directory), ignore_identical_ids=ignore_identical_ids)
    bench(Suite(collections=[collection], systems=[BM25], k=5), tmp_path / "out")
    run = read_run(tmp_path / "out/runs/tiny/bm25.txt")
    assert ("q0" in run["q0"]) == (ignore_identical_ids is False)
    assert [len(hits) for hits in run.values()] == [5] * 12


@pytest.mark.parametrize(
    ("ignore_identical_ids", "expected_ap", "expected_note"),
    [(None, 1, "therefore disabled"), (True, 0, "drops those hits")],
)
def test_bench_keeps_relevant_document_with_topic_id_by_default(
    beir_directory, tmp_path, ignore_identical_ids, expected_ap, expected_note
):
    append_text(beir_directory / "corpus.jsonl", json.dumps({"_id": "7", "text": "wing flutter"}) + "\n")
    append_text(beir_directory / "queries.jsonl", json.dumps({"_id": "7", "text": "flutter"}) + "\n")
    (beir_directory / "qrels/test.tsv").write_text("7\t7\t1\n")
    suite = Suite(
        collections=[Collection(source=str(beir_directory), ignore_identical_ids=ignore_identical_ids)], systems=[BM25]
    )
    (result,) = bench(suite, tmp_path / "out").collections
    assert result.systems[0].outcomes["AP"].mean == expected_ap
    assert result.ignore_identical_ids == bool(ignore_identical_ids)
    assert expected_note in result.notes[0]


def test_open_dataset_notes_judged_topics_without_query(beir_directory):
    append_text(beir_directory / "qrels/test.tsv", "absent\td1\t1\n")
    assert open_dataset(Collection(source=str(beir_directory))).notes == [
        "Judged topics without a query, which score 0: 1."
    ]


def test_open_dataset_defaults_to_test_split_except_for_msmarco(beir_directory):
    (beir_directory / "qrels/dev.tsv").write_text("q13\td1\t1\n")
    assert open_dataset(Collection(source=str(beir_directory))).split == "test"
    with pytest.raises(InputError, match=r"train\.tsv; found \['dev\.tsv', 'test\.tsv'\]"):
        open_dataset(Collection(source=str(beir_directory), split="train"))
    msmarco_directory = beir_directory.rename(beir_directory.with_name("msmarco"))
    assert list(open_dataset(Collection(source=str(msmarco_directory))).workload.queries) == ["q13"]


def test_bench_loads_documents_topics_and_qrels_from_ir_datasets(tmp_path):
    for name, text in (("docs", "a\tapples\nb\tpears\n"), ("queries", "1\tpears\n"), ("qrels", "1 0 b 1\n")):
        (tmp_path / name).write_text(text)
    dataset = ir_datasets.create_dataset(*(str(tmp_path / name) for name in ("docs", "queries", "qrels")))
    ir_datasets.registry.register("bench-fruit", dataset)
    suite = Suite(collections=[Collection(source="irds:bench-fruit")], systems=[BM25])
    assert bench(suite, tmp_path / "out").collections[0].systems[0].outcomes["AP"].mean == 1
    with pytest.raises(InputError, match="no such id"):
        open_dataset(Collection(source="irds:no-such-collection"))

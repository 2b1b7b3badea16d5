import gzip

import numpy as np
import pytest

import verosim
from tests.corpora import MODELS, generate_zipf_queries, generate_zipf_texts, get_ids_and_scores
from verosim.cli.main import main
from verosim.formats.ciff import CiffHeader, write_ciff


def create_ciff_file(path, lists, records, total_docs=None, total_lists=None):
    header = CiffHeader(len(lists), len(records), total_lists or len(lists), total_docs or len(records), 100, 10.0)
    write_ciff(
        path,
        header,
        [(term, np.array([*postings]), np.array([*postings.values()])) for term, postings in lists],
        records,
    )
    return path


@pytest.mark.parametrize(("memory", "shards"), [("1GB", 1), ("1MB", 1), ("2MB", 3)])
def test_ciff_round_trip_keeps_every_score(create_index, tmp_path, memory, shards):
    texts = generate_zipf_texts(2000)
    source, copy = create_index(texts, commits=2), create_index({}, lean=True, shards=shards)
    source.delete([*texts][::7])
    assert source.export_ciff(tmp_path / "a.ciff.gz") == len(source)
    assert copy.import_ciff(tmp_path / "a.ciff.gz", memory=memory) == len(copy) == len(source)
    for model in [None, *MODELS]:
        expected, actual = (index.search_many(generate_zipf_queries(10), 20, model=model) for index in (source, copy))
        assert list(map(get_ids_and_scores, expected)) == list(map(get_ids_and_scores, actual))
    copy.export_ciff(tmp_path / "b.ciff.gz")
    assert len({gzip.decompress((tmp_path / name).read_bytes()) for name in ("a.ciff.gz", "b.ciff.gz")}) == 1


@pytest.mark.parametrize("texts", [{}, {"a": "", "b": ""}])
def test_ciff_round_trip_accepts_index_without_terms(create_index, tmp_path, texts):
    create_index(texts).export_ciff(tmp_path / "a.ciff")
    copy = create_index({}, lean=True, shards=2)
    assert copy.import_ciff(tmp_path / "a.ciff") == len(copy) == len(texts)


def test_import_ciff_keeps_lengths_of_partial_export_through_merges(create_index, tmp_path, caplog):
    index = create_index({}, lean=True)
    records = [(1, "a", 10), (5, "b", 30), (7, "c", 60), (8, "d", 5)]
    index.import_ciff(create_ciff_file(tmp_path / "a", [("x", {1: 2, 3: 9, 5: 1, 9: 4})], records, 10, 50))
    assert "only a subset" in caplog.text
    assert "no record" in caplog.text
    index.delete("d")
    index.compact()
    results = index.search("x", model="dirichlet:mu=100")
    assert (results.ids, np.exp(results.scores).tolist()) == (["a", "b"], pytest.approx([5 / 110, 4 / 130]))


def test_import_ciff_sums_repeated_terms_and_keeps_last_id(create_index, tmp_path):
    index = create_index({"b": "old", "kept": "y"}, lean=True)
    lists = [("y", {0: 1, 2: 2}), ("x", {0: 1, 1: 1}), ("y", {1: 1, 2: 3}), ("", {1: 1}), ("n\0l", {1: 1})]
    path = create_ciff_file(tmp_path / "a", lists, [(0, "a", 2), (1, "b", 2), (2, "a", 1)])
    with pytest.raises(verosim.InputError, match="already in use"):
        index.import_ciff(path, on_duplicate="fail")
    index.import_ciff(path)
    assert [index.term_vector(id) for id in ("a", "b", "kept")] == [{"y": 5}, {"x": 1, "y": 1}, {"y": 1}]


@pytest.mark.parametrize(
    ("tf", "record", "message"),
    [(1, (0, "", 1), "id"), (1, (0, "a\0", 1), "id"), (2**31 - 1, (0, "a", 1), "limit"), (1, (0, "a", 2**30), "limit")],
)
def test_import_ciff_rejects_invalid_file_without_changes(create_index, tmp_path, tf, record, message):
    index = create_index({"kept": "x"}, lean=True)
    with pytest.raises(verosim.InputError, match=message):
        index.import_ciff(create_ciff_file(tmp_path / "a", [("x", {0: tf})], [record]))
    assert index.search("x").ids == ["kept"]


def test_import_ciff_rejects_full_index(create_index, tmp_path):
    with pytest.raises(verosim.UnsupportedError, match="lean"):
        create_index({}).import_ciff(create_ciff_file(tmp_path / "a", [], []))


def test_ciff_commands_round_trip_and_leave_no_empty_index(create_index, tmp_path, capsys):
    file, copy = str(tmp_path / "a.ciff"), tmp_path / "copy"
    assert main(["import-ciff", str(copy), file, "--analyzer", "standard"]) == 1
    assert not copy.exists()
    assert [main(["export-ciff", str(create_index({"a": "x"}).path), file]) for _ in range(2)] == [0, 1]
    assert main(["import-ciff", str(copy), file]) == 1
    assert "--analyzer" in capsys.readouterr().err
    assert main(["import-ciff", str(copy), file, "--analyzer", "standard"]) == 0
    assert verosim.Index.open(copy).search("X").ids == ["a"]


def test_import_ciff_reads_reference_sample(data_directory, create_index):
    index = create_index({}, lean=True, analyzer="lucene-english")
    assert index.import_ciff(data_directory / "formats" / "ciff" / "toy-complete-20200309.ciff") == 3
    assert index.term_statistics("texts") == ("text", 3, 5)

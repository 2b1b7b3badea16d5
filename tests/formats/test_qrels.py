import pytest

from verosim.errors import InputError
from verosim.formats.qrels import read_qrels


@pytest.mark.parametrize(
    "text",
    [
        "1 0 a 2\n1 0 b -1\n2 0 a 0\n",
        "\ufeff# a comment\r\n1\tQ0  a\t2\r\n\r\n1 0.5 b -1\r\n2 0 a 0\r\n2 0 a 0",
        "query-id\tcorpus-id\tscore\n1\ta\t2\n1\tb\t-1\nquery-id\tcorpus-id\tscore\n2\ta\t0\n",
        "1\ta\t2.0\n1\tb\t-1.0\n2\ta\t0.0\n",
        'Judgments of May;;\n;;\nLabel;Doc ID;QID;note\n2;"a";1;fine\n-1;b;1;\n0;a;2;\n',
        "1, 0, a, 2\n1, 0, b, -1\n2, 0, a, 0\n",
    ],
)
def test_read_qrels_returns_same_grades_for_every_format(tmp_path, text):
    (tmp_path / "qrels").write_bytes(text.encode())
    assert read_qrels(tmp_path / "qrels") == {"1": {"a": 2, "b": -1}, "2": {"a": 0}}


def test_read_qrels_accepts_spaces_in_beir_ids(tmp_path):
    (tmp_path / "qrels").write_text("q 1\tNew York\t1\n")
    assert read_qrels(tmp_path / "qrels") == {"q 1": {"New York": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("qid docno rel\n", "a header and no rows"),
        ("1 0 a 1\n1 0 a 0\n", "line 2: topic '1' already has a value for 'a'"),
        ("1 0 a 1\n1 0 7\n", "line 2: expected 4 columns, got 3"),
        ("1 0 a 1\n1 0 b 0.5\n", "line 2: the grade must be an integer .* got '0.5'"),
        ("1 0 a 1\n1 0 b 99999999999\n", "line 2: the grade"),
        ("1 Q0 a 1 2.5 run\n", "line 1: expected qrels"),
    ],
)
def test_read_qrels_rejects_invalid_file_with_line_number(tmp_path, text, message):
    (tmp_path / "qrels").write_text(text)
    with pytest.raises(InputError, match=message):
        read_qrels(tmp_path / "qrels")


def test_read_qrels_parses_published_files(data_directory):
    assert read_qrels(data_directory / "formats/vaswani-trec/qrels") == read_qrels(
        data_directory / "collections/vaswani/qrels/test.tsv"
    )
    assert sum(map(len, read_qrels(data_directory / "formats/msmarco/qrels.dl19-passage.txt").values())) == 9260

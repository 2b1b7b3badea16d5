from pathlib import Path

import pytest

from verosim.errors import InputError
from verosim.evaluation.suite import read_suite, sanitize_file_name

COLLECTION_TOML = '[[collections]]\nsource = "tiny"\n'


def test_read_suite_accepts_example_suite():
    suite = read_suite(Path(__file__).parents[2] / "benchmarks/suites/example.toml")
    assert [collection.name for collection in suite.collections] == ["vaswani", "beir/scifact/test"]


def test_read_suite_resolves_paths_against_suite_directory(tmp_path):
    (tmp_path / "suite.toml").write_bytes(("\ufeff" + COLLECTION_TOML.replace("\n", "\r\n")).encode())
    assert read_suite(tmp_path / "suite.toml").collections[0].source == str((tmp_path / "tiny").resolve())


def test_read_suite_accepts_unquoted_dotted_grid_key(tmp_path):
    (tmp_path / "suite.toml").write_text(
        COLLECTION_TOML + '[[systems]]\nname = "a"\nfeedback = "rm3"\ngrid.feedback.terms = [5]'
    )
    assert read_suite(tmp_path / "suite.toml").systems[0].grid == {"feedback.terms": [5]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "collections"),
        ("name = \n", "line 1"),
        (COLLECTION_TOML + "analyser = 'x'", "unknown field `analyser`"),
        (COLLECTION_TOML + COLLECTION_TOML, "rename 'tiny'"),
        ("[[collections]]\nname = 'a'", "needs a source"),
        ("measures = ['best']\n" + COLLECTION_TOML, "'best' is not a measure"),
        (COLLECTION_TOML + "[[systems]]\nname = 'a'\ngrid = {mu = [1]}", "requires the option model"),
        pytest.param("a = " + "[" * 100_000, "nests too deeply", id="deep"),
    ],
)
def test_read_suite_rejects_invalid_suite_with_cause(tmp_path, text, message):
    (tmp_path / "suite.toml").write_text(text)
    with pytest.raises(InputError, match=f"suite.toml.*{message}"):
        read_suite(tmp_path / "suite.toml")


def test_sanitize_file_name_prevents_path_traversal():
    assert sanitize_file_name("../../x y") == "_.._x_y"

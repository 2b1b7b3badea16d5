"""An index keeps its matches when PyStemmer or Python's Unicode version changes."""

import json
import logging
import unicodedata
from pathlib import Path

import pytest
import Stemmer

import verosim
from tools.generate_character_classes import generate_table
from verosim import Analyzer
from verosim.analysis import characters
from verosim.analysis.tokenizer import list_tokens

DOCUMENTS = {"a": "the running dogs", "b": "dogs generously connected", "c": "deleted"}


@pytest.fixture
def upgrade_stemmer(monkeypatch):
    """Simulate a PyStemmer release with different English stems."""
    create_stemmer = Stemmer.Stemmer

    def upgrade():
        monkeypatch.setattr("verosim.analysis.analyzer.SNOWBALL_RELEASE", "9.9")
        monkeypatch.setattr(Stemmer, "Stemmer", lambda _, cache_size: create_stemmer("porter", cache_size))

    return upgrade


def test_open_reindexes_a_full_index_for_a_new_stemmer_release(create_index, upgrade_stemmer):
    index = create_index(DOCUMENTS, analyzer="english", shards=2)
    index.delete("c")
    assert [term.term for term in index.terms("gener")] == ["generous"]
    upgrade_stemmer()
    reopened = verosim.Index.create(index.path, shards=2, exist_ok=True)
    assert [term.term for term in reopened.terms("gener")] == ["gener"]
    assert reopened.search("generously").ids == ["b"]
    assert (len(reopened), reopened.get("a")) == (2, {"id": "a", "text": DOCUMENTS["a"]})
    files = sorted(index.path.iterdir())
    verosim.Index.open(index.path)
    assert sorted(index.path.iterdir()) == files


def test_open_records_a_new_stemmer_release_in_an_empty_index(create_index, upgrade_stemmer):
    path = create_index([], analyzer="english").path
    upgrade_stemmer()
    assert not verosim.Index.open(path).settings.analyzer.has_stemmer_changed


def test_lean_index_warns_and_stays_usable_with_a_new_stemmer_release(create_index, upgrade_stemmer, caplog):
    path = create_index(DOCUMENTS, analyzer="english", lean=True).path
    upgrade_stemmer()
    with caplog.at_level(logging.WARNING, "verosim"):
        index = verosim.Index.open(path)
        assert index.search("run").ids == ["a"]
    assert "PyStemmer 3.2" in caplog.text
    assert index.delete("a") == 1


@pytest.mark.parametrize(
    ("name", "stemmer", "expected"), [("english", None, False), ("french", None, False), ("english", "french", True)]
)
def test_pystemmer_3_1_is_equivalent_unless_french_elisions_reach_the_stemmer(name, stemmer, expected):
    settings = Analyzer(name, stemmer=stemmer).to_settings() | {"snowball": "3.1"}
    assert Analyzer.from_settings(settings).has_stemmer_changed == expected


def test_character_class_table_equals_generated_table():
    path = Path(characters.__file__).with_name("unicode_tables") / f"{unicodedata.unidata_version}.json"
    assert json.loads(path.read_text()) == generate_table()


def test_analyzer_keeps_the_recorded_unicode_version():
    # Unicode 17 added U+A7D2, the capital of U+A7D3, and the digit U+11DE0.
    text = "É\ua7d2É 1.\U00011de0"
    settings = Analyzer("standard").to_settings()
    del settings["unicode"]
    assert [token.term for token in list_tokens(Analyzer.from_settings(settings), text)] == [
        "é\ua7d2é",
        "1",
        "\U00011de0",
    ]
    assert [token.term for token in list_tokens(Analyzer("standard"), text)] == ["é\ua7d3é", "1.\U00011de0"]


def test_unknown_unicode_version_raises_index_version_error():
    analyzer = Analyzer.from_settings(Analyzer("standard").to_settings() | {"unicode": "99.0.0"})
    with pytest.raises(verosim.IndexVersionError, match="Unicode 99"):
        list_tokens(analyzer, "text")

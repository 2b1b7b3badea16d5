import json
from collections import Counter

import pytest

import verosim
from tests.reference import ReferenceScorer
from verosim.analysis.analyzer import STOP_WORD_PREFIX
from verosim.cli.main import main


def test_terms_counts_only_live_documents(index, sharded_index, texts):
    reference = ReferenceScorer(texts)
    expected = [(term, reference.df[term], reference.cf[term]) for term in sorted(reference.df)]
    for searchable in (index, sharded_index):
        assert searchable.terms() == expected
        assert searchable.terms("w1") == [row for row in expected if row[0].startswith("w1")]
        assert searchable.terms(order="df", limit=30) == sorted(expected, key=lambda row: -row[1])[:30]
        assert searchable.terms(order="cf", limit=30) == sorted(expected, key=lambda row: -row[2])[:30]
        assert searchable.term_statistics("W5") == ("w5", reference.df["w5"], reference.cf["w5"])
        assert searchable.term_statistics("only3") == ("only3", 0, 0)


@pytest.mark.parametrize("word", ["w1", "w5", "only3"])
def test_postings_returns_ids_frequencies_and_positions(index, sharded_index, texts, word):
    positions_by_id = {
        id: tuple(i for i, token in enumerate(texts[id].split()) if token == word) for id in sorted(texts)
    }
    expected = [(id, len(positions), positions) for id, positions in positions_by_id.items() if positions]
    assert index.postings(word, positions=True) == sharded_index.postings(word, positions=True) == expected


def test_term_vector_is_equal_in_lean_index(sharded_index, texts, create_index):
    lean_index = create_index(texts, lean=True, commits=2)
    for id in [*texts][-20:]:
        expected = sorted(Counter(texts[id].split()).items())
        assert [*sharded_index.term_vector(id).items()] == [*lean_index.term_vector(id).items()] == expected
    for searchable in (sharded_index, lean_index):
        with pytest.raises(verosim.DocumentNotFoundError):
            searchable.term_vector("deleted1")
    with pytest.raises(verosim.UnsupportedError, match="positions"):
        lean_index.postings("w1", positions=True)


def test_postings_analyzes_word_unless_disabled(create_index):
    index = create_index([{"id": "a", "title": "Flying", "text": "the flies"}], analyzer="english")
    assert index.postings("flies", positions=True) == [("a", 2, (0, 2))]
    assert index.postings("flies", analyze=False) == index.postings("the") == []
    assert index.postings("fli", analyze=False) == [("a", 2, None)]
    for word in ("two words", 3, "a\0b"):
        with pytest.raises(verosim.ParameterError):
            index.postings(word)


def test_terms_and_postings_commands_print_tables_and_json(create_index, capsys):
    path = str(create_index({"a\x1b[2J": "x y x", "b": "y"}).path)
    assert main(["terms", path, "--order", "df", "-n", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [{"term": "y", "df": 2, "cf": 2}]
    assert main(["terms", path, "--document", "b"]) == 0
    assert capsys.readouterr().out.split() == ["term", "tf", "y", "1"]
    assert main(["postings", path, "X", "--positions"]) == 0
    assert capsys.readouterr().out.split() == ["id", "tf", "positions", "a", "[2J", "2", "0", "2"]


def test_stop_words_and_item_boundaries_appear_in_no_statistic_or_export(create_index, tmp_path):
    documents = [{"id": "a", "title": "The Flies", "text": ["of flies", "the end"]}, {"id": "b", "text": "the"}]
    full, lean = (create_index(documents, analyzer="english", lean=is_lean) for is_lean in (False, True))
    assert full.terms() == lean.terms() == [("end", 1, 1), ("fli", 1, 2)]
    assert full.terms(order="cf", limit=1) == [("fli", 1, 2)]
    assert full.terms(STOP_WORD_PREFIX) == []
    for term in ("the", f"{STOP_WORD_PREFIX}the", STOP_WORD_PREFIX):
        assert full.term_statistics(term, analyze=False)[1:] == (0, 0)
        assert full.postings(term, analyze=False) == []
    assert (full.term_vector("a"), full.term_vector("b"), full.stats().tokens) == ({"end": 1, "fli": 2}, {}, 3)
    full.export_ciff(tmp_path / "full.ciff")
    lean.export_ciff(tmp_path / "lean.ciff")
    assert (tmp_path / "full.ciff").read_bytes() == (tmp_path / "lean.ciff").read_bytes()

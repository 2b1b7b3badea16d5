"""`format_1` contains indexes that release 1.0 wrote. They must never be regenerated."""

import json
import logging
import lzma
import shutil
from pathlib import Path

import pytest

import verosim
from tests.corpora import MODELS
from tests.reference import ReferenceScorer, assert_ranking_equals
from verosim.adapters.index_source import open_or_create_index

# Three commits of 40 documents each; then 5 was replaced and every tenth document deleted.
DOCUMENTS = {
    str(i): {
        "id": str(i),
        "title": f"t{i % 3}",
        "text": f"all w{i % 7} ñ{i % 2} " + "often " * (i % 20),
        "year": 1900 + i,
    }
    for i in range(120)
    if i % 10
} | {"5": {"id": "5", "text": "replaced " * 300 + "at last"}}
REFERENCE = ReferenceScorer({id: f"{fields.get('title', '')} {fields['text']}" for id, fields in DOCUMENTS.items()})


def open_fixture_copy(name, tmp_path):
    return verosim.Index.open(shutil.copytree(Path(__file__).parent / "format_1" / name, tmp_path / name))


@pytest.mark.parametrize(("name", "shard_count"), [("full", 1), ("lean-sharded", 2)])
def test_format_1_index_passes_check_ranks_exactly_and_accepts_writes(name, shard_count, tmp_path):
    index = open_fixture_copy(name, tmp_path)
    index.check()
    # The upgrade keeps only the live documents, in one segment per shard.
    assert (len(index), index.stats().segments, index.stats().deleted) == (108, shard_count, 0)
    with index.writer() as writer:
        writer.add(DOCUMENTS["7"])
    for _ in ("as written", "compacted"):
        for model in MODELS:
            for query in ("all often", "w3 ñ1 t2", "replaced w5"):
                assert_ranking_equals(index.search(query, 200, model=model), REFERENCE.scores(query, model), 200)
        index.compact()
    index.check()


def test_format_1_index_has_stored_fields_doc_values_positions_and_field_norms(tmp_path):
    index = open_fixture_copy("full", tmp_path)
    assert {id: index.get(id) for id in DOCUMENTS} == DOCUMENTS
    assert index.search("all", where={"year": {"gte": 2017}}, sort="-year").ids == ["119", "118", "117"]
    assert index.search('"replaced at last"', syntax="simple").ids == ["5"]
    assert set(index.search('+title:t0 +"w3 ñ1"', syntax="simple").ids) == {"3", "45", "87"}


STEMMED_FIXTURES = {
    "english-full": {},
    "english-lean": {"lean": True},
    "french-sharded": {"analyzer": verosim.Analyzer("french", fold_accents=True), "shards": 3},
    "porter-lean-sharded": {"analyzer": "lucene-english", "lean": True, "shards": 2},
}
TEXT_FIELDS = ["title", "text", "tags"]


def read_expected(name):
    return json.loads(lzma.decompress((Path(__file__).parent / "format_1" / f"{name}.json.xz").read_bytes()))


def assert_matches_release_1(index, expected):
    index.check()
    assert len(index) == len(expected["documents"])
    assert [list(term) for term in index.terms()] == expected["terms"]
    if not index.settings.lean:
        assert {document_id: index.get(document_id) for document_id in expected["documents"]} == expected["documents"]
    for word, terms in expected["analysis"].items():
        assert [token.term for token in index.analyze(word)] == terms
    for search in expected["searches"]:
        results = index.search(**search["arguments"])
        assert (results.ids, results.total) == (search["ids"], search["total"]), search["arguments"]
        # Field weights use numpy's logarithm, whose last bits depend on the CPU.
        tolerance = 1e-13 if "field_weights" in search["arguments"] else 0
        assert results.scores.tolist() == pytest.approx(search["scores"], rel=tolerance, abs=0)


@pytest.mark.parametrize("name", STEMMED_FIXTURES)
def test_stemmed_index_returns_release_1_results_before_and_after_writes(name, tmp_path, caplog):
    expected = read_expected(name)
    with caplog.at_level(logging.WARNING, "verosim"):
        index = open_fixture_copy(name, tmp_path)
        assert_matches_release_1(index, expected)
    (notice,) = caplog.messages  # In particular, no warning about the stemmer.
    assert notice.startswith("upgrading ")
    with index.writer() as writer:
        writer.add({"id": "new", "text": "zebras"})
        writer.add_many(expected["documents"][f"d{i}"] for i in range(26, 33))
    assert index.search("zebra").ids == ["new"]
    index.delete("new")
    index.compact()
    assert_matches_release_1(index, expected)


@pytest.mark.parametrize(("name", "settings"), STEMMED_FIXTURES.items())
def test_create_with_exist_ok_and_adapters_accept_a_stemmed_index(name, settings, tmp_path):
    path = open_fixture_copy(name, tmp_path).path
    expected_count = len(read_expected(name)["documents"])
    assert len(verosim.Index.create(path, text_fields=TEXT_FIELDS, exist_ok=True, **settings)) == expected_count
    assert len(open_or_create_index(path, settings.get("analyzer", "english"), TEXT_FIELDS)) == expected_count


def test_upgraded_index_matches_unstemmed_prefixes_stop_word_phrases_and_single_list_items(tmp_path):
    """Release 1.0 matched prefixes against stems, ignored stop words in phrases, and let phrases cross list items."""

    def search_ids(query):
        return set(index.search(query, len(index), syntax="simple").ids)

    def scan_ids(substring):
        return {id for id, texts in items.items() if any(substring in f" {text} " for text in texts)}

    index, documents = open_fixture_copy("english-full", tmp_path), read_expected("english-full")["documents"]
    items = {id: [each.get("title"), each["text"], *each.get("tags", [])] for id, each in documents.items()}
    assert search_ids("connectio*") == scan_ids(" connectio") != set()
    assert search_ids('+"the of"') == scan_ids(" the of ") != set()
    tags_by_id = {id: " ".join(each["tags"]).split() for id, each in documents.items() if "tags" in each}
    id, tags = next(item for item in tags_by_id.items() if len({word for word in item[1] if "rare" in word}) == 3)
    assert id in search_ids(f'+tags:"{tags[1]} {tags[2]}"')
    assert id not in search_ids(f'+tags:"{tags[0]} {tags[1]}"')

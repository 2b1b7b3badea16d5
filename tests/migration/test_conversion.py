import json

import msgspec
import pytest
from xxhash import xxh3_64_intdigest

import verosim
from tests.files import list_unreferenced_files
from tests.format_1.generate_edge_cases import CIFF_LENGTHS, UNUSUAL_RECORDS, write_load_input
from tests.migration.upgrade_harness import UPGRADE_LAYOUTS, UpgradeHarness, copy_fixture, read_index_files
from verosim.formats.ciff import read_ciff
from verosim.indexer.checkpoint import CHECKPOINT_FILE_NAME
from verosim.indexer.transaction import Transaction
from verosim.migration.format_1 import Format1Commit
from verosim.tools.file_origins import read_origins
from verosim_storage.container import FOOTER, MAGIC, UNCHECKED_SIZE
from verosim_storage.directory import FILE_ORIGINS_NAME, MANIFEST_FILE_NAME, Directory, Manifest


def write_format_1_file(path, name, value):
    """Write one value with a format-1 trailer. The reader does not need LMDB's pages."""
    data = msgspec.json.encode(value)
    trailer = xxh3_64_intdigest(data).to_bytes(8, "little") + json.dumps({name: [0, len(data)]}).encode()
    checksum = xxh3_64_intdigest(trailer + FOOTER.pack(len(data), 1, 0, MAGIC)[:-UNCHECKED_SIZE])
    path.write_bytes(data + trailer + FOOTER.pack(len(data), 1, checksum, MAGIC))


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", UPGRADE_LAYOUTS)
def test_upgrade_result_is_independent_of_the_memory_budget(tmp_path, name):
    harness = UpgradeHarness(tmp_path, name)
    verosim.upgrade_index(harness.restore_fixture(), memory="1MB")
    assert not harness.verify_recovery()
    verosim.Index.open(harness.path).check()


def test_upgrade_keeps_imported_terms_and_lengths(tmp_path):
    index = verosim.Index.open(copy_fixture("imported-ciff", tmp_path / "index"))
    index.check()
    assert index.terms() == [("Upper Case", 1, 2), ("the", 2, 5001), ("\ufffdx", 1, 15)]
    assert index.search(["\U0010ffffx"]).ids == ["b"]
    index.export_ciff(tmp_path / "export.ciff")
    with read_ciff(tmp_path / "export.ciff") as ciff:
        assert len(list(ciff.postings_lists())) == 3
        assert {id: length for _, id, length in ciff.doc_records()} | {"deleted": 7} == CIFF_LENGTHS


def test_upgrade_keeps_unusual_documents_byte_for_byte_and_in_order(tmp_path):
    index = verosim.Index.open(copy_fixture("interrupted-load", tmp_path / "index"))
    index.check()
    ((ids, documents),) = index._get_searcher().commit.reader.iter_live_documents()
    assert ids == ["z", "7", "no-text", "i" * 4000, "a"]
    assert [document.rstrip(b"\n") for document in documents] == UNUSUAL_RECORDS
    assert [index.search(word).ids for word in ("spaced", "one", "nested")] == [["z"], ["7"], ["a"]]


@pytest.mark.parametrize("has_stale_checkpoint", [False, True])
def test_resume_after_an_upgrade_loads_the_whole_input(tmp_path, caplog, has_stale_checkpoint):
    path = copy_fixture("interrupted-load", tmp_path / "index")
    checkpoint = (path / CHECKPOINT_FILE_NAME).read_bytes()
    index = verosim.Index.open(path)
    assert "resume from the start" in caplog.text
    if has_stale_checkpoint:  # As after a kill between the commit and the deletion.
        (path / CHECKPOINT_FILE_NAME).write_bytes(checkpoint)
    assert index.load(write_load_input(tmp_path / "input.jsonl"), resume=True, memory="1MB").added == 1000
    assert (len(index), index.search("only0").ids, list_unreferenced_files(path)) == (1005, ["d0"], [])


def test_failed_upgrade_keeps_the_files_of_an_interrupted_load(tmp_path):
    files = read_index_files(path := copy_fixture("interrupted-load", tmp_path / "index"))
    with pytest.raises(KeyboardInterrupt):
        verosim.upgrade_index(path, progress=interrupt)
    assert read_index_files(path) == files


def test_upgrade_keeps_file_origins_across_a_failed_attempt(tmp_path, monkeypatch):
    path = copy_fixture("full", tmp_path / "index")
    write_format_1_file(path / FILE_ORIGINS_NAME, "origins", {"id": "origin"})
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "write_manifest", interrupt)
        with pytest.raises(KeyboardInterrupt):
            verosim.upgrade_index(path)
    assert verosim.upgrade_index(path)
    assert read_origins(path) == {"id": "origin"}


def test_upgrade_accepts_an_empty_index(tmp_path):
    settings = Format1Commit(copy_fixture("full", tmp_path / "source")).manifest.settings
    (tmp_path / "index").mkdir()
    write_format_1_file(tmp_path / "index" / MANIFEST_FILE_NAME, "manifest", Manifest(0, settings))
    assert len(verosim.Index.open(tmp_path / "index")) == 0


@pytest.mark.parametrize(("name", "is_restemmed"), [("english-full", True), ("english-lean", False)])
def test_upgrade_applies_a_stemmer_change_in_the_same_pass(tmp_path, monkeypatch, name, is_restemmed):
    manifest = Format1Commit(path := copy_fixture(name, tmp_path / "index")).manifest
    manifest.settings["analyzer"]["snowball"] = "2.2"
    write_format_1_file(path / MANIFEST_FILE_NAME, "manifest", manifest)
    monkeypatch.delattr(Transaction, "reindex")
    index = verosim.Index.open(path)
    assert index.stats().generation == manifest.generation + 1
    assert index.settings.analyzer.has_stemmer_changed != is_restemmed


def test_upgrade_records_the_unicode_version_of_release_1(tmp_path):
    verosim.upgrade_index(path := copy_fixture("full", tmp_path / "index"))
    assert Directory(path).read_manifest().settings["analyzer"]["unicode"] == "16.0.0"

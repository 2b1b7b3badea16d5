"""Indexes with valid checksums and invalid contents, as a bug in a writer would produce."""

from copy import replace

import numpy as np
import pytest

import verosim
from tests.corpora import build_index
from verosim.codec.index_sort import INDEX_SORT
from verosim_storage.directory import Directory

DOCUMENTS = [{"id": f"d{i:03}", "title": "common", "text": f"w{i:03} " + "often " * (2 + i % 3)} for i in range(200)]


@pytest.fixture
def directory(tmp_path):
    index = build_index(tmp_path / "index", DOCUMENTS)
    index.check()
    return Directory(index.path)


def commit_entries(directory, *entries, **settings):
    manifest = directory.read_manifest()
    directory.write_manifest(replace(manifest, segments=entries, settings=manifest.settings | settings))


def rewrite_array(directory, name, dtype, mutate):
    (entry,) = directory.read_manifest().segments
    reader, writer = directory.open_container(entry.file), directory.create_container("segment")
    for key in reader.iter_names():
        writer.put(key, mutate(reader.read_array(key, dtype).copy()) if key == name else reader.read_array(key))
    commit_entries(directory, replace(entry, file=writer.finish()))


def assert_check_raises(directory, message):
    with pytest.raises(verosim.DamagedIndexError, match=rf"{directory.path}/\w+\.segment is corrupt: .*{message}"):
        verosim.Index.open(directory.path).check()


def add_to_item(index, delta):
    def mutate(array):
        array[index] = array[index].astype(np.result_type(array, np.int64)) + delta
        return array

    return mutate


def swap_items(first, second):
    def mutate(array):
        array[[first, second]] = array[[second, first]]
        return array

    return mutate


def replace_bytes(old, new):
    return lambda array: array.tobytes().replace(old, new, 1)


MUTATIONS = [
    ("norms/000000", "u1", add_to_item(-2, 1), "totals differ"),
    ("norms/000000", "u1", swap_items(0, 398), "not sorted by length"),
    ("block_ranges", "i8", add_to_item(-1, -1), "block ranges"),
    ("block_ratios", "f8", add_to_item(-1, -0.1), "type-token ratio"),
    ("field_norms/000000", "u1", swap_items(3, -3), "field lengths"),
    ("terms/000000", "u1", replace_bytes(b"common", b"zommon"), "terms are not sorted"),
    ("term_keys", "i8", add_to_item(3, -1 << 62), "dictionary"),
    ("postings/000000", "u4", add_to_item(0, 1), "postings list"),
    ("postings/000000", "u2", swap_items(10, 11), "postings list"),
    # The last term has one posting, its high byte, and the three bytes of a field's list.
    ("postings/000000", "u1", add_to_item(-6, 1), "postings list"),
    ("postings/000000", "u1", add_to_item(-6, 16), "postings do not match"),
    ("positions/000000", "u1", swap_items(200, 201), "postings list"),
    ("position_counts", "u1", add_to_item(0, -1), "position count"),
    ("info", "u1", replace_bytes(b'"term_count":202', b'"term_count":201'), "postings do not match"),
    ("rows", "u4", add_to_item(0, 1), "not a permutation"),
    ("row_ends", "u4", add_to_item(0, -3), "not JSON"),
    ("id_text/000000", "u1", replace_bytes(b"d003", b"d000"), "missing from the id index or is duplicated"),
    ("id_entries/000000", "u4", add_to_item(0, 1 << 20), "missing from the id index or is duplicated"),
]


@pytest.mark.parametrize(("name", "dtype", "mutate", "message"), MUTATIONS, ids=[mutation[0] for mutation in MUTATIONS])
def test_check_detects_invalid_array(directory, name, dtype, mutate, message):
    rewrite_array(directory, name, dtype, mutate)
    assert_check_raises(directory, message)


def test_check_accepts_unchanged_rewrite(directory):
    rewrite_array(directory, "norms/000000", "u1", add_to_item(0, 0))
    index = verosim.Index.open(directory.path)
    index.check()
    assert len(index) == len(DOCUMENTS)


def test_check_reports_segment_with_other_index_sort(directory):
    rewrite_array(directory, "info", "u1", replace_bytes(INDEX_SORT.encode(), b"id"))
    with pytest.raises(verosim.IndexVersionError, match=rf"\.segment: index_sort must be '{INDEX_SORT}', got 'id'"):
        verosim.Index.open(directory.path).check()


def test_check_detects_invalid_manifest(directory):
    (entry,) = directory.read_manifest().segments
    for invalid_entry, message in (
        (replace(entry, live_count=199), "totals differ"),
        (replace(entry, totals=entry.totals | {"tokens:title": 1}), "totals differ"),
        (replace(entry, shard=1), "shard index"),
    ):
        commit_entries(directory, invalid_entry)
        assert_check_raises(directory, message)
    commit_entries(directory, entry, entry)
    assert_check_raises(directory, "duplicated")
    commit_entries(directory, entry, shards=2)
    assert_check_raises(directory, "wrong shard")


def test_check_detects_unsorted_ids(tmp_path, monkeypatch):
    lexsort = np.lexsort
    with monkeypatch.context() as patch:
        patch.setattr(np, "lexsort", lambda keys: lexsort((-np.arange(len(keys[0])), *keys)))
        build_index(tmp_path, DOCUMENTS)
    assert_check_raises(Directory(tmp_path), "ids are not sorted")

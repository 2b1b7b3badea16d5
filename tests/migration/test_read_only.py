import gc
import os
import pickle
import tempfile

import pytest

import verosim
from tests.files import flip_bit, read_directory_tree
from tests.migration.upgrade_harness import UpgradeHarness, copy_fixture, summarize_contents
from tests.subprocesses import run_in_child
from verosim.migration import read_only


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


@pytest.fixture
def deny_writes(monkeypatch):
    """Permissions do not restrict root, so `os.access` is patched."""
    access = os.access
    return lambda denied: monkeypatch.setattr(
        os, "access", lambda path, mode, **options: (path, mode) != (denied, os.W_OK) and access(path, mode, **options)
    )


@pytest.fixture
def path(tmp_path, deny_writes):
    deny_writes(path := copy_fixture("full", tmp_path / "index"))
    return path


@pytest.mark.parametrize("name", ["full", "lean-sharded"])
def test_open_reads_a_temporary_copy_and_close_deletes_it(tmp_path, temporary_directory, deny_writes, caplog, name):
    harness = UpgradeHarness(tmp_path, name)
    deny_writes(harness.restore_fixture())
    with verosim.Index.open(harness.path) as index:
        assert f"`verosim upgrade {harness.path}`" in caplog.text
        assert summarize_contents(index) == harness.expected
        index.check()
        run_in_child(index.close)
        assert len(list(temporary_directory.iterdir())) == 1
    gc.collect()
    assert list(temporary_directory.iterdir()) == []
    assert read_directory_tree(harness.path) == harness.original_files


def test_writes_raise_and_name_the_upgrade_command(path):
    index = verosim.Index.open(path)
    for operation in (index.writer, index.compact, lambda: index.delete("1"), lambda: index.load(path / "input.jsonl")):
        with pytest.raises(verosim.StorageError, match=f"verosim upgrade {path}"):
            operation()


def test_backup_and_pickle_work_on_a_read_only_index(path, tmp_path):
    index = verosim.Index.open(path)
    index.backup(tmp_path / "backup")
    assert verosim.Index.open(tmp_path / "backup").delete("1") == 1
    assert pickle.loads(pickle.dumps(index)).path == index.path == path


def test_index_follows_the_commits_of_the_directory_owner(path, temporary_directory):
    index = verosim.Index.open(path)
    snapshot = index.snapshot()
    copy_fixture("french-sharded", path)
    assert index.settings.shards == 3
    verosim.upgrade_index(path)
    verosim.Index.open(path).delete("d1")
    assert ("d1" in index, "d2" in index, len(snapshot)) == (False, True, 108)
    snapshot.close()
    gc.collect()
    assert list(temporary_directory.iterdir()) == []


def test_open_retries_if_a_commit_deletes_the_files_being_converted(path, monkeypatch):
    def replace_commit_then_convert(*args):
        monkeypatch.setattr(read_only, "convert_commit", convert_commit)
        copy_fixture("french-sharded", path)
        return convert_commit(*args)

    convert_commit = read_only.convert_commit
    monkeypatch.setattr(read_only, "convert_commit", replace_commit_then_convert)
    assert verosim.Index.open(path).settings.shards == 3


def test_open_of_a_corrupt_index_leaves_no_copy(path, temporary_directory):
    flip_bit(segment := next(path.glob("*.segment")), 100)
    with pytest.raises(verosim.DamagedIndexError, match=segment.name):
        verosim.Index.open(path)
    assert list(temporary_directory.iterdir()) == []

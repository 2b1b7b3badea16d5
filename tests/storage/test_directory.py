"""Opening and creating an index at a path that has other contents."""

import os
import shutil

import lmdb
import pytest

import verosim
from tests.corpora import build_index
from tests.files import list_unreferenced_files, read_directory_tree
from verosim_storage import container
from verosim_storage.directory import MANIFEST_FILE_NAME, Directory, Manifest


@pytest.fixture
def index_path(tmp_path):
    index = build_index(tmp_path / "index", {"a": "one", "b": "two", "c": "three"})
    index.delete("c")
    return index.path


def test_open_reports_why_a_path_is_not_an_index(tmp_path):
    (tmp_path / "file").write_text("text")
    lmdb.open(str(tmp_path / "foreign")).close()
    original_tree = read_directory_tree(tmp_path)
    causes = {
        "missing": "no such directory",
        "file": "it is a file",
        "file/a": "no such directory",
        "foreign": f"has no {MANIFEST_FILE_NAME}",
    }
    for name, cause in causes.items():
        with pytest.raises(verosim.IndexNotFoundError, match=f"{tmp_path / name}: .*{cause}"):
            verosim.Index.open(tmp_path / name)
    assert read_directory_tree(tmp_path) == original_tree


@pytest.mark.parametrize("replacement", ["empty", "text", "lmdb", "segment", "missing"])
def test_invalid_manifest_raises_damaged_index_error_and_deletes_nothing(index_path, replacement):
    index, manifest_path = verosim.Index.open(index_path), index_path / MANIFEST_FILE_NAME
    manifest_path.unlink()
    if replacement == "lmdb":
        lmdb.open(str(manifest_path), subdir=False, lock=False).close()
    elif replacement == "segment":
        shutil.copy(next(index_path.glob("*.segment")), manifest_path)
    elif replacement != "missing":
        manifest_path.write_text("" if replacement == "empty" else "not an index " * 100)
    original_tree = read_directory_tree(index_path)
    operations = (lambda: verosim.Index.open(index_path), lambda: len(index), index.writer, index.compact, index.check)
    for operation in operations:
        with pytest.raises(verosim.DamagedIndexError, match=MANIFEST_FILE_NAME):
            operation()
    with pytest.raises(verosim.IndexExistsError):
        verosim.Index.create(index_path)
    assert read_directory_tree(index_path) == original_tree


@pytest.mark.parametrize("pattern", ["*.segment", "*.deletions"])
def test_open_names_a_missing_file(index_path, pattern):
    (missing_path,) = index_path.glob(pattern)
    missing_path.unlink()
    with pytest.raises(verosim.DamagedIndexError, match=f"{missing_path} is missing"):
        verosim.Index.open(index_path)


def test_open_rejects_a_newer_format_version(index_path, monkeypatch):
    directory = Directory(index_path)
    manifest = directory.read_manifest()
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        directory.write_manifest(manifest)
    with pytest.raises(verosim.IndexVersionError, match="upgrade"):
        verosim.Index.open(index_path)


def test_create_and_backup_never_overwrite_existing_files(index_path, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.tmp").write_text("notes")
    original_tree = read_directory_tree(tmp_path)
    for create in (verosim.Index.create, verosim.Index.open(index_path).backup):
        for name, cause in {"index": "already contains", "used": "not empty", "used/notes.tmp": "is a file"}.items():
            with pytest.raises(verosim.IndexExistsError, match=cause):
                create(tmp_path / name)
        with pytest.raises(verosim.StorageError, match="cannot create"):
            create(tmp_path / "used/notes.tmp/index")
    assert read_directory_tree(tmp_path) == original_tree


def test_create_with_exist_ok_opens_only_an_index_with_equal_settings(tmp_path):
    with verosim.Index.create(tmp_path / "index", exist_ok=True).writer() as writer:
        writer.add({"sku": 9, "text": "kept"}, id_field="sku")
    assert verosim.Index.create(tmp_path / "index", exist_ok=True).search("kept").ids == ["9"]
    with pytest.raises(verosim.ParameterError, match="lean False, which cannot change"):
        verosim.Index.create(tmp_path / "index", lean=True, exist_ok=True)
    with pytest.raises(verosim.IndexExistsError, match="not empty"):
        verosim.Index.create(tmp_path, exist_ok=True)


def test_compact_deletes_only_unreferenced_files_with_index_file_names(index_path):
    for name in ("notes.tmp", "old.segment", f"{'a' * 24}.segment", f"{'b' * 24}.tmp"):
        (index_path / name).write_text("text")
    verosim.Index.open(index_path).compact()
    assert list_unreferenced_files(index_path) == ["notes.tmp", "old.segment"]


def test_get_commit_token_differs_between_commits_with_equal_timestamps(tmp_path):
    directory, tokens = Directory(tmp_path), set()
    for generation in range(20):
        directory.write_manifest(Manifest(generation, {}))
        os.utime(tmp_path / MANIFEST_FILE_NAME, ns=(0, 0))
        tokens.add(directory.get_commit_token())
    assert len(tokens) == 20


def test_open_rereads_the_manifest_if_a_commit_deleted_its_files(index_path, monkeypatch):
    other_index, read_manifest = verosim.Index.open(index_path), Directory.read_manifest

    def read_stale_manifest(directory):
        monkeypatch.undo()
        manifest = read_manifest(directory)
        other_index.compact()
        return manifest

    monkeypatch.setattr(Directory, "read_manifest", read_stale_manifest)
    assert verosim.Index.open(index_path).stats().deleted == 0

import shutil

import pytest

import verosim
from tests.files import flip_bit
from verosim.cli.main import main
from verosim_storage.directory import FILE_ORIGINS_NAME


@pytest.fixture(autouse=True)
def source_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "README.md").write_text(f"from {name}")


@pytest.fixture
def index(create_index, source_directories):
    index = create_index({})
    index.load("a")
    return index


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("source", ["b", "b/*.md", "b/README.md", "b.zip"])
def test_load_rejects_different_file_with_same_id(create_index, tmp_path, source, lean):
    shutil.make_archive("b", "zip", "b")
    index = create_index({}, lean=lean)
    index.load("a")
    with pytest.raises(verosim.InputError, match=r"README\.md: its id 'README\.md' .* file_id_prefix"):
        index.load(tmp_path / source)
    assert (index.search("a").ids, index.search("b").ids) == (["README.md"], [])


def test_load_replaces_edited_file_and_accepts_moved_directory(index, tmp_path):
    (tmp_path / "a").rename("moved")
    assert index.load("moved").replaced == 1
    (tmp_path / "moved/README.md").write_text("edited")
    assert index.load(tmp_path / "moved").replaced == 1
    assert index.get("README.md") == {"id": "README.md", "text": "edited"}


def test_file_id_prefix_keeps_both_documents(index):
    assert main(["index", str(index.path), "b"]) == 1
    assert main(["index", str(index.path), "b", "--file-id-prefix", "b/"]) == 0
    assert [index.get(id)["text"] for id in ("README.md", "b/README.md")] == ["from a", "from b"]


def test_origin_changes_only_with_explicit_replacement_or_deletion(index):
    assert index.load("b", on_duplicate="skip").skipped == 1
    with pytest.raises(verosim.InputError, match="another path"):
        index.load("b")
    assert index.load("b", on_duplicate="replace").replaced == 1
    with pytest.raises(verosim.InputError, match="another path"):
        index.load("a")
    index.delete("README.md")
    assert index.load("a").added == 1


def test_origins_survive_compaction_and_backup(index):
    index.compact()
    index.backup("backup")
    with pytest.raises(verosim.InputError, match="another path"):
        verosim.Index.open("backup").load("b")


def test_check_reports_corrupt_origins(index):
    index.backup("backup")
    backup = verosim.Index.open("backup")
    flip_bit(backup.path / FILE_ORIGINS_NAME, 100)
    with pytest.raises(verosim.DamagedIndexError, match=FILE_ORIGINS_NAME):
        backup.check()

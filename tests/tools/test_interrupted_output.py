"""Every command that writes a file or a directory is killed at each of its syncs and renames in turn."""

import os
import signal
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

import verosim
from tests.files import list_unreferenced_files, read_directory_tree
from tests.subprocesses import run_in_child
from verosim.cli.main import main
from verosim_storage.directory import FILE_ORIGINS_NAME, MANIFEST_FILE_NAME


def run_until_killed(function, kill_index):
    """Run `function` in a child that gets SIGKILL before its file operation `kill_index`. Return whether it did."""

    def run_child():
        operation_indexes = count()

        def intercept(original, *arguments, **keywords):
            if next(operation_indexes) == kill_index:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments, **keywords)

        for name in ("fsync", "link", "rename", "replace", "unlink"):
            setattr(os, name, partial(intercept, getattr(os, name)))
        function()

    with suppress(ChildProcessError):
        run_in_child(run_child)
        return False
    return True


def run_command(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture
def index(create_index, tmp_path):
    index = create_index({"a": "w1", "b": "w1 w2", "deleted": "w3"})
    index.delete("deleted")
    (tmp_path / "page.md").write_text("w2")
    index.load(tmp_path / "page.md")
    return index


@pytest.mark.parametrize(
    ("command", "name"),
    [("export", "out.jsonl"), ("export", "out.jsonl.gz"), ("export-ciff", "out.ciff"), ("run", "out.txt")],
)
def test_killed_command_leaves_no_partial_file_and_retry_succeeds(index, tmp_path, command, name):
    (tmp_path / "topics.tsv").write_text("1\tw1\n2\tw2\n")
    arguments = [command, index.path, *([tmp_path / "topics.tsv", "--output"] if command == "run" else [])]
    run_command(*arguments, tmp_path / name)
    expected, retry_count = (tmp_path / name).read_bytes(), 0
    for kill_index in count():
        path = tmp_path / str(kill_index) / name
        path.parent.mkdir()
        if not run_until_killed(partial(run_command, *arguments, path), kill_index):
            break
        if not path.exists():
            run_command(*arguments, path)
            assert list(path.parent.iterdir()) == [path]
            retry_count += 1
        assert path.read_bytes() == expected != b""
    assert retry_count >= 2


@pytest.mark.parametrize("directory_exists", [False, True])
def test_killed_backup_leaves_no_index_and_retry_succeeds(index, tmp_path, directory_exists):
    retry_count = 0
    for kill_index in count():
        path = tmp_path / str(kill_index) / "backup"
        (path if directory_exists else path.parent).mkdir(parents=True)
        if not run_until_killed(partial(index.backup, path), kill_index):
            break
        if not (path / MANIFEST_FILE_NAME).exists():
            assert path.exists() == directory_exists
            with pytest.raises(verosim.IndexNotFoundError):
                verosim.Index.open(path)
            index.backup(path)
            retry_count += 1
        backup = verosim.Index.open(path)
        assert (backup.get("page.md"), len(backup)) == (index.get("page.md"), 3)
        assert (list(path.parent.iterdir()), list_unreferenced_files(path)) == ([path], [FILE_ORIGINS_NAME])
    assert retry_count >= 10


def test_backup_does_not_discard_index_that_lost_its_manifest(index, tmp_path):
    index.backup(tmp_path / "backup")
    (tmp_path / "backup" / MANIFEST_FILE_NAME).unlink()
    expected = read_directory_tree(tmp_path / "backup")
    with pytest.raises(verosim.IndexExistsError, match="not empty"):
        index.backup(tmp_path / "backup")
    assert read_directory_tree(tmp_path / "backup") == expected


@pytest.mark.parametrize("name", ["rejects.jsonl", None])
def test_killed_load_leaves_no_partial_reject_file_and_retry_succeeds(create_index, tmp_path, name):
    (tmp_path / "in.jsonl").write_text('{"id": "a", "text": "w1"}\n{broken\n')
    retry_count = 0
    for kill_index in count():
        index = create_index({"old": "w2"})
        reject_file = name and index.path / name
        load = partial(index.load, tmp_path / "in.jsonl", on_error="skip", reject_file=reject_file)
        if not run_until_killed(load, kill_index):
            break
        if not list(index.path.glob("reject*")):
            load()
            assert len(list_unreferenced_files(index.path)) == 1
            retry_count += 1
        (path,) = index.path.glob("reject*")
        assert ("a" in index, path.read_text().count("{broken")) == (True, 1)
    assert retry_count >= 5

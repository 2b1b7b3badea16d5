"""Killed processes, failing system calls and full disks."""

import errno
import io
import os
import random
import resource
import shutil
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import lmdb
import pytest

import verosim
from tests.corpora import build_index, create_documents
from tests.files import list_unreferenced_files
from tests.indexer.crash_harness import LAYOUTS, kill_writers
from tests.indexer.index_state import assert_index_matches, generate_text, matches_texts, write_json_lines
from tests.subprocesses import run_in_child
from verosim_storage.container import ContainerWriter
from verosim_storage.directory import MANIFEST_FILE_NAME

RNG = random.Random(1)
INITIAL_TEXTS = {f"d{i}": generate_text(RNG) for i in range(14)}
ADDED_TEXTS = {"d1": "w1 w1", "new": "w2"}
LOADED_TEXTS = {f"d{i}": "w3 " * 800 for i in range(10, 130)}
FILE_CALLS = [
    *((os, name) for name in ("fsync", "replace", "open", "unlink", "listdir")),
    (io, "open"),
    (lmdb, "open"),
    (ContainerWriter, "_write_pending"),
]


def add_documents(index):
    with index.writer() as writer:
        writer.add_many(create_documents(ADDED_TEXTS))


def load_documents(index):
    index.load(index.path.parent / "input.jsonl", memory="1MB")


# Each operation, with the texts that the index has after it.
OPERATIONS = {
    "commit": (lambda index: index.delete("d1"), {id: text for id, text in INITIAL_TEXTS.items() if id != "d1"}),
    "merge": (add_documents, INITIAL_TEXTS | ADDED_TEXTS),
    "compact": (verosim.Index.compact, INITIAL_TEXTS),
    "load": (load_documents, INITIAL_TEXTS | LOADED_TEXTS),
}


@pytest.fixture
def index_copies(tmp_path):
    """An infinite iterator of copies of an index with seven segments, so that one more triggers a merge."""
    build_index(tmp_path / "original", INITIAL_TEXTS, commits=7)
    write_json_lines(tmp_path / "input.jsonl", LOADED_TEXTS.items())
    return (verosim.Index.open(shutil.copytree(tmp_path / "original", tmp_path / str(i))) for i in count())


@contextmanager
def inject_failure(failpoint_index, error):
    """Raise `error` at one failpoint. There is one before each file call, and one after a rename or an LMDB write."""
    failpoint_counter, failed_calls = count(), []

    def check_failpoint(name):
        if next(failpoint_counter) == failpoint_index:
            failed_calls.append(name)
            raise error

    def add_failpoints(name, function):
        def wrapper(*args, **kwargs):
            check_failpoint(name)
            result = function(*args, **kwargs)
            if name in ("os.replace", "ContainerWriter._write_pending"):
                check_failpoint(name)
            return result

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in FILE_CALLS:
            patch.setattr(owner, name, add_failpoints(f"{owner.__name__}.{name}", getattr(owner, name)))
        yield failed_calls


def catch_error(operation, *args):
    """Return the exception, which keeps its frames alive, so that garbage collection cannot close a leaked file."""
    try:
        operation(*args)
    except (verosim.VerosimError, KeyboardInterrupt) as error:
        return error
    return None


def count_open_files(directory):
    """Count only descriptors within `directory`, since other threads open and close files elsewhere."""
    return sum(os.path.realpath(link).startswith(str(directory.resolve())) for link in Path("/dev/fd").iterdir())


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_killed_writer_loses_no_acknowledged_commit(tmp_path, layout):
    assert kill_writers(tmp_path / "index", 4, 1, layout)["acknowledged commits"] >= 4


@pytest.mark.parametrize(
    ("name", "injected_error"),
    [
        *((name, OSError(errno.ENOSPC, "No space left on device")) for name in OPERATIONS),
        ("merge", KeyboardInterrupt()),
    ],
    ids=[*OPERATIONS, "interrupted"],
)
def test_write_is_atomic_whichever_file_call_fails(index_copies, name, injected_error):
    (operation, new_texts), covered_calls = OPERATIONS[name], set()
    for failpoint_index, index in enumerate(index_copies):
        open_file_count = count_open_files(index.path)
        with inject_failure(failpoint_index, injected_error) as failed_calls:
            error = catch_error(operation, index)
        assert count_open_files(index.path) == open_file_count, failed_calls
        if isinstance(error, verosim.VerosimError):
            assert "No space left on device" in str(error)
            assert list_unreferenced_files(index.path) == [], failed_calls
        assert_index_matches(index, INITIAL_TEXTS if error and index.stats().generation == 7 else new_texts)
        index.writer(timeout=0).rollback()
        assert list_unreferenced_files(index.path) == []
        index.check()
        covered_calls.update(failed_calls)
        if not failed_calls:
            break
    assert covered_calls >= {"os.fsync", "os.replace", "os.open", "io.open", "ContainerWriter._write_pending"}
    assert index.stats().segments < 7 or name in ("commit", "load")


@pytest.mark.parametrize("method", ["create", "backup"])
def test_create_and_backup_can_be_retried_after_a_failure(create_index, tmp_path, method):
    operation, texts = partial(verosim.Index.create, analyzer=verosim.Analyzer("standard")), {}
    if method == "backup":
        operation, texts = create_index(INITIAL_TEXTS).backup, INITIAL_TEXTS
    for failpoint_index in count():
        directory, open_file_count = tmp_path / str(failpoint_index) / "copy", count_open_files(tmp_path)
        with inject_failure(failpoint_index, OSError(errno.EIO, "Input/output error")) as failed_calls:
            error = catch_error(operation, directory)
        assert count_open_files(tmp_path) == open_file_count
        if error and not (directory / MANIFEST_FILE_NAME).exists():
            operation(directory)
        assert_index_matches(verosim.Index.open(directory), texts)
        assert list_unreferenced_files(directory) == []
        if not failed_calls:
            break
    assert failpoint_index > 8


@pytest.mark.parametrize("name", OPERATIONS)
def test_write_to_a_full_disk_raises_storage_error_and_deletes_its_files(index_copies, name):
    operation, new_texts = OPERATIONS[name]
    operation(next(index_copies))  # Compiles the kernels before the file size is limited.

    def count_failures():
        for failure_count, index in enumerate(index_copies):
            resource.setrlimit(resource.RLIMIT_FSIZE, (failure_count * 3100, resource.RLIM_INFINITY))
            error = catch_error(operation, index)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            assert list_unreferenced_files(index.path) == []
            assert matches_texts(index, INITIAL_TEXTS if error else new_texts)
            if not error:
                return failure_count
            assert isinstance(error, verosim.StorageError)
            assert str(index.path) in str(error)
        return None

    assert run_in_child(count_failures) > 3


def test_writer_is_usable_after_a_failed_commit(index_copies):
    index = next(index_copies)
    with index.writer() as writer:
        writer.add({"id": "discarded", "text": "w1"})
        with inject_failure(0, OSError(errno.EIO, "Input/output error")), pytest.raises(verosim.StorageError):
            writer.commit()
        writer.add({"id": "committed", "text": "w1"})
    assert_index_matches(index, INITIAL_TEXTS | {"committed": "w1"})


@pytest.mark.parametrize("name", OPERATIONS)
def test_commit_syncs_files_then_renames_the_manifest_then_deletes(index_copies, monkeypatch, name):
    """Only in this order does a power failure leave a manifest whose files all exist."""
    index, events = next(index_copies), []
    old_names = {path.name for path in index.path.iterdir()}

    def record_calls(function_name, create_event):
        function = getattr(os, function_name)
        monkeypatch.setattr(os, function_name, lambda *args: (events.append(create_event(*args)), function(*args)))

    record_calls("fsync", lambda descriptor: os.fstat(descriptor).st_ino)
    record_calls("replace", lambda _, target: Path(target).name)
    record_calls("unlink", lambda path: "delete" if Path(path).name in old_names else None)
    OPERATIONS[name][0](index)
    monkeypatch.undo()
    rename_index, directory_inode = events.index(MANIFEST_FILE_NAME), index.path.stat().st_ino
    new_paths = [path for path in index.path.iterdir() if path.name not in old_names]
    assert new_paths
    assert {path.stat().st_ino for path in (*new_paths, index.path / MANIFEST_FILE_NAME)} <= set(events[:rename_index])
    assert events[rename_index - 1] == events[rename_index + 1] == directory_inode
    assert "delete" not in events[:rename_index]

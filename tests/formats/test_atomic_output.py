import errno
import os
from pathlib import Path

import pytest

from verosim import ParameterError, StorageError
from verosim.formats.atomic_output import open_atomic_output


@pytest.fixture(params=["hard links", "no hard links"])
def output_path(request, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", raise_permission_error)
    return tmp_path / f"[{'x' * 240}].txt"


def test_open_atomic_output_publishes_file_only_after_block_succeeds(output_path):
    with pytest.raises(KeyboardInterrupt), open_atomic_output(output_path) as file:
        file.write(b"partial")
        raise KeyboardInterrupt
    assert list(output_path.parent.iterdir()) == []
    with open_atomic_output(output_path) as file:
        file.write(b"complete")
        assert not output_path.exists()
    assert (list(output_path.parent.iterdir()), output_path.read_bytes()) == ([output_path], b"complete")


def test_open_atomic_output_keeps_file_created_during_block(output_path):
    with pytest.raises(ParameterError, match="already exists"), open_atomic_output(output_path):
        output_path.write_text("other")
    assert (list(output_path.parent.iterdir()), output_path.read_text()) == ([output_path], "other")


def test_open_atomic_output_keeps_dangling_symlink(output_path):
    output_path.symlink_to("missing")
    with pytest.raises(ParameterError, match="already exists"), open_atomic_output(output_path):
        pytest.fail("the block must not run")


def test_open_atomic_output_lets_later_of_two_concurrent_writers_succeed(output_path):
    earlier_output = open_atomic_output(output_path)
    earlier_output.__enter__().write(b"earlier")
    with open_atomic_output(output_path) as file:
        file.write(b"later")
        with pytest.raises(StorageError, match="another process"):
            earlier_output.__exit__(None, None, None)
    assert output_path.read_bytes() == b"later"


def test_open_atomic_output_keeps_old_content_until_overwrite_succeeds(output_path):
    output_path.write_text("old")
    with open_atomic_output(output_path, overwrite=True) as file:
        file.write(b"new")
        assert output_path.read_text() == "old"
    assert output_path.read_text() == "new"


def test_open_atomic_output_syncs_content_before_rename_and_directory_after(output_path, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append((os.fstat(descriptor), output_path.exists())))
    with open_atomic_output(output_path) as file:
        file.write(b"content")
    expected = [(output_path.stat().st_ino, False), (output_path.parent.stat().st_ino, True)]
    assert [(status.st_ino, exists) for status, exists in syncs] == expected
    assert syncs[0][0].st_size == len(b"content")

"""Atomicity, concurrency and the entry points of an upgrade. tests/test_format_1.py has the expected results."""

import logging
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

import verosim
from tests.files import flip_bit, list_unreferenced_files
from tests.migration.upgrade_harness import (
    UPGRADE_LAYOUTS,
    UpgradeHarness,
    copy_fixture,
    corrupt_outdated_indexes,
    kill_upgrades,
    read_index_files,
)
from tests.subprocesses import run_in_child, start_child
from verosim.adapters.index_source import open_or_create_index
from verosim.cli.main import main
from verosim.migration import conversion
from verosim_storage.write_lock import WriteLock


@pytest.fixture
def path(tmp_path):
    return copy_fixture("full", tmp_path / "index")


def test_upgrade_index_reports_progress_and_is_a_no_op_the_second_time(path, caplog):
    reports = []
    with caplog.at_level(logging.INFO, "verosim"):
        assert verosim.upgrade_index(path, progress=lambda *report: reports.append(report)) is True
    assert f"upgrading {path} (108 documents) from format 1" in caplog.text
    assert (reports[-1][0], reports[-1][1]) == (108, reports[-1][2])
    files = read_index_files(path)
    assert verosim.upgrade_index(path) is False
    assert read_index_files(path) == files
    assert list_unreferenced_files(path) == []


def test_open_logs_progress(path, caplog, monkeypatch):
    monkeypatch.setattr(conversion, "LOG_INTERVAL_SECONDS", 0)
    with caplog.at_level(logging.INFO, "verosim"):
        verosim.Index.open(path)
    assert "converted 108 of 108 documents" in caplog.text


def test_upgrade_command_prints_the_outcome(path, capsys):
    assert [main(["upgrade", str(path), "--memory", "8MB"]) for _ in range(2)] == [0, 0]
    assert capsys.readouterr().out == f"{path} now has the current format\n{path} already has the current format\n"
    assert main(["upgrade", str(path / "missing")]) == 1
    assert "no index at" in capsys.readouterr().err


@pytest.mark.parametrize(
    "open_index",
    [
        lambda path: verosim.Index.create(path, "standard", exist_ok=True),
        open_or_create_index,
        lambda path: main(["search", str(path), "all"]),
    ],
    ids=["create", "adapter", "command"],
)
def test_every_way_of_opening_upgrades(path, open_index):
    open_index(path)
    assert not verosim.upgrade_index(path)
    assert len(verosim.Index.open(path)) == 108


def test_upgrade_times_out_while_another_writer_holds_the_lock(path):
    files, lock = read_index_files(path), WriteLock(path, 0)
    with pytest.raises(verosim.LockTimeoutError, match=r"cannot upgrade from format 1: .* stop that writer"):
        verosim.upgrade_index(path, timeout=0)
    assert read_index_files(path) == files
    lock.release()
    assert verosim.upgrade_index(path, timeout=0)


def test_upgrade_waits_for_another_upgrade_beyond_the_timeout(path, caplog):
    is_converting, is_waiting = threading.Event(), threading.Event()

    def pause_upgrade(*_):
        is_converting.set()
        assert is_waiting.wait(60)

    with caplog.at_level(logging.INFO, "verosim"), ThreadPoolExecutor(1) as executor:
        caplog.handler.addFilter(detect := lambda record: "waiting" in record.msg and is_waiting.set())
        first = executor.submit(verosim.upgrade_index, path, progress=pause_upgrade)
        try:
            assert is_converting.wait(120)
            assert (verosim.upgrade_index(path, timeout=0), first.result()) == (False, True)
        finally:
            caplog.handler.removeFilter(detect)


def test_processes_that_open_at_once_upgrade_once(tmp_path):
    harness = UpgradeHarness(tmp_path, "french-sharded")
    harness.restore_fixture()
    with start_child(upgrade := lambda _: verosim.upgrade_index(harness.path)) as first, start_child(upgrade) as second:
        assert sorted([first.receive(), second.receive()]) == [False, True]
    assert not harness.verify_recovery()


@pytest.mark.parametrize("name", UPGRADE_LAYOUTS)
def test_upgrade_recovers_from_kills_at_random_times(tmp_path, name):
    assert kill_upgrades(tmp_path, name, 3, seed=1)["upgrade kills"] == 3


@pytest.mark.parametrize("name", ["full", "lean-sharded"])
def test_upgrade_recovers_from_a_kill_before_each_file_call(tmp_path, name):
    def upgrade_until_killed(call_index):
        def run_call(function, *args, **kwargs):
            if next(call_counter) == call_index:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        call_counter = count()
        for function in (os.fsync, os.replace, os.unlink):
            setattr(os, function.__name__, partial(run_call, function))
        return verosim.upgrade_index(harness.path)

    harness, outcomes = UpgradeHarness(tmp_path, name), []
    for call_index in count():
        harness.restore_fixture()
        with suppress(ChildProcessError):
            assert run_in_child(partial(upgrade_until_killed, call_index))
            break
        outcomes.append(harness.verify_recovery())
    assert min(outcomes.count(True), outcomes.count(False)) >= 3


@pytest.mark.parametrize("name", ["full", "lean-sharded"])
def test_upgrade_on_a_full_disk_leaves_only_the_old_files(tmp_path, name):
    def count_failures():
        for failure_count in count():
            resource.setrlimit(resource.RLIMIT_FSIZE, (failure_count * 3100, resource.RLIM_INFINITY))
            try:
                verosim.Index.open(harness.path)
            except verosim.StorageError as error:
                message = str(error)
            else:
                return failure_count
            assert "still in format 1" in message
            assert read_index_files(harness.path) == harness.original_files
        return None

    harness = UpgradeHarness(tmp_path, name)
    harness.restore_fixture()
    assert run_in_child(count_failures) > 3
    assert not harness.verify_recovery()


@pytest.mark.parametrize("name", UPGRADE_LAYOUTS)
def test_open_detects_corruption_and_changes_no_file(tmp_path, name):
    assert corrupt_outdated_indexes(tmp_path, name, 20, seed=1).total() == 20


def test_upgrade_detects_corruption_after_its_first_verification(tmp_path):
    path = copy_fixture("english-full", tmp_path / "index")
    files, segment = read_index_files(path), path / "deddb841d8987a9f44fe6aa3.segment"

    def corrupt_unread_segment(*_):
        if segment.read_bytes() == files[segment.relative_to(path)]:
            flip_bit(segment, 9000)

    with pytest.raises(verosim.DamagedIndexError, match=segment.name):
        verosim.upgrade_index(path, memory="1MB", progress=corrupt_unread_segment)
    assert read_index_files(path).keys() == files.keys()


@pytest.mark.parametrize("pattern", ["*.segment", "*.deletions"])
def test_open_names_a_missing_file(path, pattern):
    (missing_path := next(path.glob(pattern))).unlink()
    with pytest.raises(verosim.DamagedIndexError, match=f"{missing_path} is missing"):
        verosim.Index.open(path)

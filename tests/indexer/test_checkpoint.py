"""Resuming an interrupted load."""

import gc
import os
import random
import signal
import time
from itertools import count

import pytest

import verosim
from tests.files import flip_bit, list_unreferenced_files
from tests.indexer.index_state import assert_index_matches, generate_text, write_json_lines
from tests.subprocesses import run_in_child, start_child
from verosim.indexer import config, documents_writer, merge_policy
from verosim.indexer.checkpoint import CHECKPOINT_FILE_NAME, read_checkpoint
from verosim.indexer.merge_scheduler import ScheduledTransaction
from verosim.indexer.segment_merger import merge_segments
from verosim_storage.directory import Directory

RNG = random.Random(4)
RECORDS = [(f"d{RNG.randrange(5000)}", generate_text(RNG, 40)) for _ in range(8000)]
INITIAL_TEXTS = {"d1": "w1", "old": "w3"}


@pytest.fixture
def source(tmp_path):
    return write_json_lines(tmp_path / "a.jsonl", [b"{broken", *RECORDS, b"{broken"])


def load_source(index, source, **options):
    return index.load(source, **{"memory": "1MB", "on_error": "skip"} | options)


def list_checkpoint_segments(index):
    checkpoint = read_checkpoint(Directory(index.path))
    return [index.path / file.name for file, _ in checkpoint.segments] if checkpoint else []


def interrupt_load(index, source, record_limit, signal_number=signal.SIGKILL, **options):
    """Signal a child's load once it has read `record_limit` records, and return the checkpoint's segment paths."""

    def on_progress(record_count, *_):
        if record_count > record_limit:
            signal.raise_signal(signal_number)

    def run_load():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            load_source(index, source, progress=on_progress, **options)

    if signal_number == signal.SIGKILL:
        with pytest.raises(ChildProcessError, match="-9"):
            run_in_child(run_load)
    else:
        run_in_child(run_load)
    return list_checkpoint_segments(index)


def assert_resume_completes(index, source, initial_texts=INITIAL_TEXTS, **options):
    summary = load_source(index, source, resume=True, **options)
    texts = initial_texts | dict(RECORDS)
    assert (summary.read, summary.added, summary.rejected) == (8002, len(texts) - len(initial_texts), 2)
    assert len(summary.reject_file.read_text().splitlines()) == 2
    assert set(list_unreferenced_files(index.path)) <= {summary.reject_file.name}
    assert_index_matches(index, texts)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
@pytest.mark.parametrize("shards", [1, 2])
def test_resume_reuses_the_checkpointed_segments(create_index, source, monkeypatch, signal_number, shards):
    index = create_index(INITIAL_TEXTS, shards=shards)
    first_paths = interrupt_load(index, source, 3500, signal_number)
    second_paths = interrupt_load(index, source, 6500, signal_number, resume=True)
    assert set() < set(first_paths) < set(second_paths)
    assert_index_matches(index, INITIAL_TEXTS)
    index.delete("old")
    extensions, create_container = [], Directory.create_container
    monkeypatch.setattr(
        Directory, "create_container", lambda *args: extensions.append(args[1]) or create_container(*args)
    )
    monkeypatch.setattr(ScheduledTransaction, "run_due_merges", lambda _: None)
    assert_resume_completes(index, source, {"d1": "w1"}, memory="1GB")
    assert extensions.count("segment") == shards
    assert all(path.exists() for path in second_paths)


@pytest.mark.parametrize("kill_time", ["before", "after"])
def test_resume_completes_a_load_killed_before_or_after_a_merge(create_index, tmp_path, monkeypatch, kill_time):
    texts = {str(i): f"w{i % 12} w1 " * 30 for i in range(12_000)}
    index, source, merge_counter = create_index({}), write_json_lines(tmp_path / "b.jsonl", texts.items()), count(1)

    monkeypatch.setattr(merge_policy, "MAX_SEGMENT_DOCS", 5000)

    def kill_at_second_merge(*args):
        if next(merge_counter) == 2:
            if kill_time == "after":
                merge_segments(*args)
            signal.raise_signal(signal.SIGKILL)
        return merge_segments(*args)

    with monkeypatch.context() as patch, pytest.raises(ChildProcessError, match="-9"):
        patch.setattr(documents_writer, "merge_segments", kill_at_second_merge)
        run_in_child(lambda: load_source(index, source))
    segment_paths = list_checkpoint_segments(index)
    assert load_source(index, source, resume=True).added == len(texts)
    assert any(path.exists() for path in segment_paths)
    assert list_unreferenced_files(index.path) == []
    assert_index_matches(index, texts)


def test_resume_restarts_a_load_killed_before_its_first_flush(create_index, source, tmp_path):
    index = create_index(INITIAL_TEXTS)
    assert interrupt_load(index, source, 300, reject_file=tmp_path / "rejects") == []
    assert_resume_completes(index, source, reject_file=tmp_path / "rejects")


def test_resume_raises_if_the_input_or_its_options_changed(create_index, source):
    index = create_index(INITIAL_TEXTS)
    segment_paths, status = interrupt_load(index, source, 5000), source.stat()
    with pytest.raises(verosim.InputError, match="changed"):
        load_source(index, source, resume=True, on_duplicate="skip")
    write_json_lines(source, [b"{broken", *reversed(RECORDS), b"{broken"])
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))
    with pytest.raises(verosim.InputError, match="changed"):
        load_source(index, source, resume=True)
    assert segment_paths
    assert all(path.exists() for path in segment_paths)
    load_source(index, source)
    assert_index_matches(index, INITIAL_TEXTS | dict(reversed(RECORDS)))


@pytest.mark.parametrize("corruption", ["corrupt checkpoint", "corrupt segment", "missing segment"])
def test_resume_restarts_a_load_with_a_corrupt_or_missing_file(create_index, source, corruption):
    index = create_index(INITIAL_TEXTS)
    segment_path = interrupt_load(index, source, 5000)[-1]
    if corruption == "missing segment":
        segment_path.unlink()
    else:
        flip_bit(index.path / CHECKPOINT_FILE_NAME if corruption == "corrupt checkpoint" else segment_path, 9000)
    assert_resume_completes(index, source)


def test_compact_discards_an_interrupted_load(create_index, source):
    index = create_index(INITIAL_TEXTS)
    assert interrupt_load(index, source, 5000)
    index.compact()
    assert list_unreferenced_files(index.path) == []


def test_threaded_load_resumes_after_two_sigints_at_random_times(create_index, source, monkeypatch):
    monkeypatch.setattr(config, "MEMORY_PER_THREAD", 1)
    rng, start_time = random.Random(5), time.perf_counter()
    load_source(create_index(INITIAL_TEXTS), source, threads=3)
    duration = time.perf_counter() - start_time

    def load_and_resume(send):
        def handle_sigint(*_):
            if is_loading:
                raise KeyboardInterrupt

        is_loading = False
        gc.freeze()
        signal.signal(signal.SIGINT, handle_sigint)
        try:
            is_loading = True
            send(None)
            load_source(index, source, threads=3)
            is_loading = False
        except KeyboardInterrupt:
            is_loading = False
        gc.collect()  # Releases the write lock if the second signal interrupted its release.
        assert len(index) in (len(INITIAL_TEXTS), len(INITIAL_TEXTS | dict(RECORDS)))
        load_source(index, source, threads=3, resume=True, timeout=5)

    for _ in range(5):
        index = create_index(INITIAL_TEXTS)
        with start_child(load_and_resume) as child:
            child.receive()
            for max_delay in (duration, 0.002):
                time.sleep(rng.uniform(0, max_delay))
                os.kill(child.process.pid, signal.SIGINT)
            child.receive()
        assert_index_matches(index, INITIAL_TEXTS | dict(RECORDS))

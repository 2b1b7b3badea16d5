import errno
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import verosim
from tests.corpora import build_index, get_ids_and_scores
from tests.files import flip_bit, list_unreferenced_files
from tests.indexer.index_state import assert_index_matches, export_documents, generate_text
from tests.subprocesses import TIMEOUT_SECONDS, run_in_child, run_python, start_child
from verosim.indexer import merge_scheduler
from verosim.indexer.background_merge import BackgroundMerge
from verosim.indexer.config import MemoryBudget
from verosim.indexer.merge_policy import MERGE_FACTOR
from verosim.indexer.transaction import Transaction
from verosim.reader.reader_manager import ReaderManager
from verosim_storage import container, write_lock
from verosim_storage.directory import Directory


@pytest.fixture(autouse=True)
def merge_in_background(monkeypatch):
    """Every merge is a background merge, and none commits on its own during a test."""
    monkeypatch.setattr(merge_scheduler, "MAX_INLINE_MERGE_SIZE", 0)
    monkeypatch.setattr(merge_scheduler, "MIN_IDLE_SECONDS", TIMEOUT_SECONDS)
    yield
    for scheduler in list(merge_scheduler._schedulers.values()):
        scheduler.cancel_merges()
    join_merge_threads()


@pytest.fixture
def run_next_merge(monkeypatch):
    """Start no thread, so that the test decides when each merge runs."""
    monkeypatch.setattr(merge_scheduler.MergeScheduler, "_start_thread", lambda _: True)
    return lambda index: merge_scheduler.get_merge_scheduler(index.path)._run_next_merge()


@pytest.fixture
def merge_gate(monkeypatch):
    """An event that merges wait for."""
    gate, write_segment = threading.Event(), BackgroundMerge.write_segment
    monkeypatch.setattr(BackgroundMerge, "write_segment", lambda merge: gate.wait() and write_segment(merge))
    yield gate
    gate.set()


def list_merge_threads():
    return [thread for thread in threading.enumerate() if thread.name == "verosim-merge"]


def join_merge_threads():
    for thread in list_merge_threads():
        thread.join(TIMEOUT_SECONDS)
    assert list_merge_threads() == []


def commit_changes(index, changes, **options):
    """`changes` has texts by id, with None for a deletion."""
    with index.writer(**options) as writer:
        writer.delete([id for id, text in changes.items() if text is None])
        writer.add_many({"id": id, "text": text} for id, text in changes.items() if text is not None)


def apply_changes(texts, changes):
    return {id: text for id, text in (texts | changes).items() if text is not None}


def fill_tier(index, prefix="d"):
    """Commit enough segments to make one merge due, and return their texts."""
    texts = {}
    for i in range(MERGE_FACTOR):
        changes = {f"{prefix}{i}-{j}": f"w{i} w{j} w1" for j in range(3)}
        commit_changes(index, changes)
        texts |= changes
    return texts


def assert_final_state(path, texts, segment_count=None):
    index = verosim.Index.open(path)
    assert_index_matches(index, texts)
    assert segment_count in (None, index.stats().segments)
    assert list_unreferenced_files(path) == []
    index.check()


@pytest.fixture
def index(tmp_path):
    return verosim.Index.create(tmp_path / "index", "standard")


def test_commit_and_search_do_not_wait_for_a_running_merge(index, merge_gate):
    texts = fill_tier(index)
    commit_changes(index, {"new": "w2"}, timeout=0)
    assert_index_matches(index, texts := texts | {"new": "w2"})
    assert (index.stats().segments, len(list_merge_threads())) == (MERGE_FACTOR + 1, 1)
    merge_gate.set()
    index.close()
    assert list_merge_threads() == []
    assert_final_state(index.path, texts, 2)
    assert [document["id"] for document in export_documents(verosim.Index.open(index.path))] == list(texts)


def test_merge_commits_on_its_own_in_an_idle_process_and_its_thread_ends(index, monkeypatch):
    monkeypatch.setattr(merge_scheduler, "MIN_IDLE_SECONDS", 0.01)
    texts = fill_tier(index)
    join_merge_threads()
    assert_final_state(index.path, texts, 1)


def commit_without_scheduler(path, action):
    """Commit as another process would, but without merging."""
    with closing(Transaction(ReaderManager(Directory(path)), MemoryBudget.parse("1MB", 1), 0)) as transaction:
        transaction.run_due_merges = lambda: None
        action(transaction)
        transaction.commit()


@pytest.mark.parametrize("is_merge_finished", [False, True])
def test_merge_applies_the_deletions_of_any_writer(index, run_next_merge, is_merge_finished, caplog):
    texts = fill_tier(index)
    snapshot, snapshot_texts = index.snapshot(), texts
    commit_changes(index, changes := {"d0-0": None, "d3-1": "w8 w8"})
    assert not is_merge_finished or run_next_merge(index)
    commit_without_scheduler(index.path, lambda transaction: transaction.update_documents(["d5-2"], []))
    index.close()
    assert_final_state(index.path, apply_changes(texts, changes | {"d5-2": None}), 2)
    assert (verosim.Index.open(index.path).stats().deleted, caplog.text) == (3, "")
    assert_index_matches(snapshot, snapshot_texts)


@pytest.mark.parametrize("is_merge_finished", [False, True])
@pytest.mark.parametrize("change", ["compact", "reindex", "delete a source"])
def test_merge_is_cancelled_when_a_source_is_removed(index, run_next_merge, is_merge_finished, change, caplog):
    texts, deleted_ids = fill_tier(index), ["d2-0", "d2-1", "d2-2"] * (change == "delete a source")
    assert not is_merge_finished or run_next_merge(index)
    actions = {
        "compact": Transaction.force_merge,
        "reindex": lambda transaction: transaction.reindex(transaction.settings),
        "delete a source": lambda transaction: transaction.update_documents(deleted_ids, []),
    }
    commit_without_scheduler(index.path, actions[change])
    generation = index.stats().generation
    index.close()
    assert_final_state(index.path, apply_changes(texts, dict.fromkeys(deleted_ids)), 7 if deleted_ids else 1)
    assert (verosim.Index.open(index.path).stats().generation, caplog.text) == (generation, "")


def test_merge_is_cancelled_when_the_settings_change(index, run_next_merge):
    texts = fill_tier(index)
    assert run_next_merge(index)
    old_names = list_unreferenced_files(index.path)
    index.update_schema({"text": verosim.TextField(), "year": verosim.NumberField()})
    assert not any((index.path / name).exists() for name in old_names)
    index.close()
    assert_final_state(index.path, texts, 1)


def test_merge_is_cancelled_when_an_earlier_commit_is_restored(index, run_next_merge):
    commit_changes(index, texts := {"a": "w1", "b": "w2", "c": "w3"})
    manifest = Directory(index.path).read_manifest()
    index.delete(["a", "b"])
    assert run_next_merge(index)
    Directory(index.path).write_manifest(manifest)
    index.close()
    assert_final_state(index.path, texts, 1)


def test_directory_can_be_copied_or_deleted_after_a_commit(index, tmp_path, run_next_merge, caplog):
    texts, paths = fill_tier(index), set(index.path.iterdir())
    assert run_next_merge(index)
    assert set(index.path.iterdir()) == paths
    copy = verosim.Index.open(shutil.copytree(index.path, tmp_path / "copy"))
    copy.writer().rollback()
    assert_final_state(copy.path, texts, MERGE_FACTOR)
    fill_tier(index, "e")
    for path in index.path.iterdir():
        path.unlink()
    assert run_next_merge(index)
    index.close()
    assert (list(index.path.iterdir()), caplog.text) == ([], "")


def test_close_leaves_the_merges_to_an_open_writer(index, run_next_merge, monkeypatch):
    monkeypatch.setattr(merge_scheduler, "LOCK_TIMEOUT_SECONDS", float("inf"))
    texts = fill_tier(index)
    assert run_next_merge(index)
    with verosim.Index.open(index.path).writer() as writer:
        index.close()
        writer.delete("d0-0")
    assert_final_state(index.path, apply_changes(texts, {"d0-0": None}), 1)


def test_close_cancels_the_merges_while_another_process_has_the_write_lock(index, monkeypatch):
    monkeypatch.setattr(merge_scheduler, "LOCK_TIMEOUT_SECONDS", 0.02)
    texts, lock = fill_tier(index), write_lock.WriteLock(index.path, 0)
    index.close()
    lock.release()
    assert_final_state(index.path, texts, MERGE_FACTOR)


def test_writer_does_not_time_out_while_a_merge_commits(index, monkeypatch):
    lock, sleep = write_lock.WriteLock(index.path, 0, is_merge=True), write_lock.time.sleep
    monkeypatch.setattr(write_lock.time, "sleep", lambda seconds: lock.release() or sleep(seconds))
    with index.writer(timeout=0):
        assert not lock.is_held
        with pytest.raises(verosim.LockTimeoutError):
            index.writer(timeout=0)


def test_keyboard_interrupt_cancels_the_merges(index, run_next_merge):
    texts = fill_tier(index)
    with pytest.raises(KeyboardInterrupt), index:
        raise KeyboardInterrupt
    assert_final_state(index.path, texts, MERGE_FACTOR)


def test_failed_merge_is_logged_and_retried_only_after_a_delay(index, run_next_merge, monkeypatch, caplog):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    texts = fill_tier(index)
    with monkeypatch.context() as patch:
        patch.setattr(container.os, "fsync", raise_disk_full)
        assert run_next_merge(index)
    assert "No space left on device" in caplog.text
    index.delete("d0-0")
    assert not run_next_merge(index)
    assert_final_state(index.path, texts := apply_changes(texts, {"d0-0": None}), MERGE_FACTOR)
    monotonic = merge_scheduler.time.monotonic
    monkeypatch.setattr(merge_scheduler.time, "monotonic", lambda: monotonic() + merge_scheduler.RETRY_SECONDS)
    index.delete("d0-1")
    index.close()
    assert_final_state(index.path, apply_changes(texts, {"d0-1": None}), 1)


def test_corrupt_segment_is_logged_and_the_others_merge_without_it(index, run_next_merge, monkeypatch, caplog):
    monkeypatch.setattr(container, "MAX_UNMAPPED_SIZE", 0)
    monkeypatch.setattr(container, "TREE_CHECK_INTERVAL_SECONDS", -1)  # Every read of the segment fails.
    fill_tier(index)
    corrupt_file = Directory(index.path).read_manifest().segments[0].file
    flip_bit(index.path / corrupt_file.name, (index.path / corrupt_file.name).read_bytes().index(b"d0-1"))
    assert run_next_merge(index)
    commit_changes(index, {"new": "w1"})
    index.close()
    (record,) = caplog.records
    assert f"{corrupt_file.name} is corrupt" in record.message
    entries = Directory(index.path).read_manifest().segments
    assert (entries[0].file, [entry.live_count for entry in entries]) == (corrupt_file, [3, 22])


def test_commits_faster_than_merges_keep_the_segment_count_bounded(index, run_next_merge, monkeypatch):
    monkeypatch.setattr(merge_scheduler, "MAX_PENDING_MERGES", 2)
    for i in range(60):
        commit_changes(index, {str(i): "w1"})
        assert index.stats().segments < 4 * MERGE_FACTOR
    index.close()
    assert_final_state(index.path, dict.fromkeys(map(str, range(60)), "w1"))


def test_fork_finishes_the_merges_and_the_child_can_merge(index):
    def fill_and_close():
        with index:
            return fill_tier(index, "child")

    texts = fill_tier(index)
    texts |= run_in_child(fill_and_close)
    assert list_merge_threads() == []
    assert index.stats().segments <= 2
    assert_final_state(index.path, texts)


EXIT_PROGRAM = """
import sys, verosim
from verosim.indexer import merge_scheduler
merge_scheduler.MAX_INLINE_MERGE_SIZE, merge_scheduler.MIN_IDLE_SECONDS = 0, 1000
verosim.Index.open(sys.argv[1]).delete(["a", "b"])
writer = verosim.Index.open(sys.argv[1]).writer() if sys.argv[2] == "True" else None
"""


@pytest.mark.parametrize("has_open_writer", [False, True])
def test_exit_without_close_finishes_the_merges_unless_a_writer_is_open(index, has_open_writer):
    commit_changes(index, {"a": "w1", "b": "w2", "c": "w3"})
    run_python(EXIT_PROGRAM, index.path, str(has_open_writer), timeout=10 * TIMEOUT_SECONDS)
    assert index.stats().deleted == 2 * has_open_writer
    assert_final_state(index.path, {"c": "w3"}, 1)


@pytest.mark.parametrize("step", ["write_segment", "apply_result"])
def test_kill_during_a_merge_leaves_a_valid_index_and_the_next_writer_deletes_its_files(index, step):
    def merge_until_step(send):
        def run_and_block(merge, *arguments):
            run_step(merge, *arguments)
            send(None)
            threading.Event().wait()

        run_step = getattr(BackgroundMerge, step)
        setattr(BackgroundMerge, step, run_and_block)
        send(fill_tier(index))
        index.close()

    with start_child(merge_until_step) as child:
        (texts,) = filter(None, [child.receive(), child.receive()])
        if step == "write_segment":
            index.writer(timeout=0).rollback()
            assert len(list_unreferenced_files(index.path)) == 2
    assert list_unreferenced_files(index.path)
    index.writer(timeout=0).rollback()
    assert_final_state(index.path, texts, MERGE_FACTOR)


WORDS = ["the", "of", "run", "runs", "running", "Runner", "heat", "heated", "heats", "flow", "flows", "é"]
SEARCHES = [
    ("running heat", {}),
    ("flow run", {"field_weights": {"title": 3, "text": 1}}),
    ('"heat flow" runn* title:flows', {"syntax": "simple"}),
    ('"the heat of"', {"syntax": "simple"}),
]


def generate_document(rng, id):
    def generate_words():
        return " ".join(rng.choices(WORDS, k=rng.randrange(8)))

    text = [generate_words(), generate_words()] if rng.random() < 0.3 else generate_words()
    return {"id": id, "text": text} | ({"title": generate_words()} if rng.random() < 0.5 else {})


@pytest.mark.parametrize("layout", [{}, {"lean": True}, {"shards": 2}], ids=["full", "lean", "sharded"])
def test_interleaved_merges_and_writes_equal_a_fresh_index(tmp_path, run_next_merge, layout, caplog):
    rng, documents, is_lean = random.Random(1), {}, "lean" in layout
    index, merge_count = verosim.Index.create(tmp_path / "index", **layout), 0
    for step in range(1, 91):
        with index.writer() as writer:
            for id in rng.sample([f"d{i}" for i in range(150)], rng.randint(3, 9)):
                if rng.random() < 0.2:
                    assert writer.delete(id) == bool(documents.pop(id, None))
                else:
                    documents[id] = generate_document(rng, id)
                    writer.add(documents[id])
            merge_count += rng.random() < 0.4 and run_next_merge(index)
        if step % 15 == 0:
            expected = build_index(tmp_path / str(step), [*documents.values()], analyzer="english", lean=is_lean)
            for query, options in SEARCHES[: 1 if is_lean else None]:
                actual_hits, expected_hits = (i.search(query, 200, **options) for i in (index, expected))
                assert get_ids_and_scores(actual_hits) == get_ids_and_scores(expected_hits)
            assert is_lean or {document["id"]: document for document in export_documents(index)} == documents
            index.check()
    index.close()
    assert (merge_count > 5, list_unreferenced_files(index.path), caplog.text) == (True, [], "")


def write_random_changes(path, prefix, send=None):
    """Change only the ids with `prefix`, verify them after each commit, and return their texts."""
    rng, texts = random.Random(prefix), {}
    with verosim.Index.open(path) as index:
        for _ in range(50):
            ids = rng.sample([f"{prefix}{i}" for i in range(60)], 5)
            changes = {id: generate_text(rng) if rng.random() < 0.8 else None for id in ids}
            commit_changes(index, changes)
            texts = apply_changes(texts, changes)
            assert {id for id in index.search("w0", 1000, rank_all=True).ids if id[0] == prefix} == texts.keys()
    return texts


def test_merges_in_two_processes_with_concurrent_writers_equal_the_reference(index, monkeypatch, caplog):
    monkeypatch.setattr(merge_scheduler, "MIN_IDLE_SECONDS", 0.002)
    monkeypatch.setattr(merge_scheduler, "COPY_BYTES_PER_SECOND", float("inf"))
    with start_child(partial(write_random_changes, index.path, "a")) as child:
        with ThreadPoolExecutor(2) as executor:
            first, second = executor.map(partial(write_random_changes, index.path), "bc")
        texts = first | second | child.receive()
    join_merge_threads()
    assert (index.stats().segments < 4 * MERGE_FACTOR, caplog.text) == (True, "")
    assert_final_state(index.path, texts)

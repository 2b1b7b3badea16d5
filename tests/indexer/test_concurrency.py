"""One index shared by several threads, processes or users."""

import os
import pickle
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import verosim
from tests.corpora import build_index, generate_zipf_texts, get_ids_and_scores
from tests.files import list_unreferenced_files, read_directory_tree
from tests.indexer.index_state import assert_index_matches
from tests.subprocesses import FORK, run_in_child, start_child

NOBODY_UID = 65534
COMMIT_COUNT = 15


def increment_counters(index, *_):
    """Read, modify and write under the write lock. Every commit keeps the two counters equal."""
    for _ in range(COMMIT_COUNT):
        with index.writer() as writer:
            count = index.get("a")["count"] + 1
            writer.add({"id": "a", "text": "w1", "count": count})
            writer.add_many([{"id": "b", "text": "w1", "count": count}, {"id": count, "text": "w2"}])


def create_counters():
    return [{"id": id, "text": "w1", "count": 0} for id in "ab"]


def list_deleted_mappings(directory):
    maps = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[-2] for line in maps if str(directory) in line and line.endswith("(deleted)")}


def test_writer_threads_are_serialized_and_readers_see_only_complete_commits(create_index):
    index = create_index(create_counters())

    def poll_counters(reader, writers):
        last_count = 0
        while last_count < 2 * COMMIT_COUNT and not any(future.done() and future.exception() for future in writers):
            first, second = (hit.document["count"] for hit in reader.search("w1"))
            assert first == second >= last_count
            last_count = first
            if reader is not index:
                reader.check()
        return last_count

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(increment_counters, handle) for handle in (index, verosim.Index.open(index.path))]
        readers = [pool.submit(poll_counters, handle, writers) for handle in (index, verosim.Index.open(index.path))]
    assert [future.result() for future in writers + readers] == [None, None, 2 * COMMIT_COUNT, 2 * COMMIT_COUNT]


def test_writer_is_thread_safe(create_index):
    index, ids = create_index({}), [str(i) for i in range(400)]

    def add_document(id):
        writer.add({"id": id, "text": "w1"})
        if id.endswith("00"):
            writer.commit()

    with index.writer(memory="1MB") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(add_document, ids))
    assert_index_matches(index, dict.fromkeys(ids, "w1"))


def test_writer_processes_are_serialized(create_index):
    index = create_index(create_counters())
    with ExitStack() as stack:
        children = [stack.enter_context(start_child(partial(increment_counters, index))) for _ in range(3)]
        increment_counters(index)
        for child in children:
            child.receive()
    assert (index.get("b")["count"], len(index), list_unreferenced_files(index.path)) == (
        4 * COMMIT_COUNT,
        4 * COMMIT_COUNT + 2,
        [],
    )


def test_search_is_identical_after_fork_pickle_and_reopen(create_index):
    index = create_index(generate_zipf_texts(9000))
    expected = get_ids_and_scores(index.search("w1 w20", 30))
    assert run_in_child(lambda: (get_ids_and_scores(index.search("w1 w20", 30)), index.close())[0]) == expected
    assert get_ids_and_scores(pickle.loads(pickle.dumps(index)).search("w1 w20", 30)) == expected
    with verosim.Index.open(index.path) as second:
        assert get_ids_and_scores(second.search("w1 w20", 30)) == expected
    with ProcessPoolExecutor(2, FORK) as pool:
        scores = list(pool.map(verosim.Index.score, [index] * 3, ["w1 w20"] * 3, [expected[0]] * 3))
    assert [array.tolist() for array in scores] == [expected[1]] * 3
    assert get_ids_and_scores(index.search("w1 w20", 30)) == expected


def test_forked_child_cannot_use_or_roll_back_the_parent_writer(create_index):
    index, texts = create_index({"a": "w1"}), {str(i): "w2 " * 30 for i in range(600)}

    def use_parent_writer():
        for operation in (writer.commit, lambda: writer.add({"id": "b", "text": "w1"})):
            with pytest.raises(verosim.ClosedError):
                operation()
        writer.rollback()
        with pytest.raises(verosim.LockTimeoutError):
            index.writer(timeout=0)
        return index.search("w1 w2").ids

    with index.writer(memory="1MB") as writer:
        writer.add_many({"id": id, "text": text} for id, text in texts.items())
        assert run_in_child(use_parent_writer) == ["a"]
    assert_index_matches(index, texts | {"a": "w1"})


def test_read_only_directory_allows_reads_and_reports_why_writes_fail():
    def read_and_try_delete():
        if os.geteuid() == 0:  # Permission bits do not apply to root.
            os.setuid(NOBODY_UID)
        index = verosim.Index.open(directory)
        assert_index_matches(index, texts)
        index.check()
        with pytest.raises(verosim.StorageError) as error:
            index.delete("a")
        return str(error.value)

    # Other users cannot access pytest's temporary directories.
    directory, texts = Path(tempfile.mkdtemp()), {"a": "w1", "b": "w1 w2"}
    try:
        assert_index_matches(owner_index := build_index(directory, texts), texts)
        owner_index.check()
        for path in (*directory.iterdir(), directory):
            path.chmod(0o555)
        original_tree = read_directory_tree(directory)
        assert run_in_child(read_and_try_delete) == f"cannot write to {directory}: Permission denied"
        assert read_directory_tree(directory) == original_tree
    finally:
        directory.chmod(0o700)
        shutil.rmtree(directory)


def test_results_and_snapshot_outlive_compact_close_and_directory_removal(tmp_path):
    texts = generate_zipf_texts(9000)
    index = build_index(tmp_path / "index", texts, commits=2)
    results, snapshot = index.search("w1 w20"), index.snapshot()
    index.delete(results.ids)
    index.compact()
    assert not set(results.ids) & set(index.search("w1 w20").ids)
    index.close()
    shutil.rmtree(index.path)
    assert [hit.document["text"] for hit in results] == [texts[id] for id in results.ids]
    assert results[0].explain().score == results.scores[0]
    assert get_ids_and_scores(snapshot.search("w1 w20")) == get_ids_and_scores(results)
    snapshot.close()
    for operation in (index.writer, index.check, partial(len, index), partial(len, snapshot)):
        with pytest.raises(verosim.ClosedError):
            operation()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_idle_index_maps_at_most_one_old_commit_until_its_next_call(create_index):
    index = create_index(texts := generate_zipf_texts(9000))
    idle_index = verosim.Index.open(index.path)
    idle_index.search("w1")
    for id in list(texts)[:3]:
        index.search("w1")
        index.delete(id)
        index.compact()
    assert len(list_deleted_mappings(index.path)) == 1
    idle_index.search("w1")
    assert list_deleted_mappings(index.path) == set()

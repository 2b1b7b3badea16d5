from functools import partial

import verosim
from tests.files import list_unreferenced_files
from tests.indexer.crash_harness import apply_step, run_commit_loop
from tests.indexer.index_state import assert_index_matches, export_documents
from tests.subprocesses import start_child


def test_backup_during_writes_contains_one_commit(create_index, tmp_path):
    index, backups = create_index({}), []
    with start_child(partial(run_commit_loop, index.path, 0)) as child:
        child.receive()
        for i in range(8):
            child.receive()
            index.backup(tmp_path / f"backup-{i}")
            backups.append(verosim.Index.open(tmp_path / f"backup-{i}"))
    texts, step = {}, 0
    for backup in backups:
        (marker,) = (document["id"] for document in export_documents(backup) if document["id"].startswith("step"))
        while marker not in texts:
            texts, step = apply_step(texts, step), step + 1
        assert_index_matches(backup, texts)
        backup.check()
        assert list_unreferenced_files(backup.path) == []


def test_snapshot_backup_succeeds_after_file_deletion_and_is_writable(create_index, tmp_path):
    index = create_index({"a": "w1", "b": "w2"})
    snapshot = index.snapshot()
    index.delete(["a", "b"])
    snapshot.backup(tmp_path / "backup")
    backup = verosim.Index.open(tmp_path / "backup")
    assert backup.delete("a") == 1
    assert_index_matches(backup, {"b": "w2"})

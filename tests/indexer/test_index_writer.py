import resource
import shutil

import pytest

import verosim
from tests.corpora import MODELS, build_index, create_documents, generate_zipf_texts, get_ids_and_scores
from tests.files import get_directory_size, list_unreferenced_files
from tests.indexer.index_state import assert_index_matches
from tests.subprocesses import run_in_child

DOCUMENTS = [{"id": f"d{i}", "text": "w1 " * 30} for i in range(600)]


def test_add_replaces_the_document_with_the_same_id(create_index):
    index = create_index([{"id": "a", "text": "w0"}, {"id": "a", "text": "w1"}])
    assert_index_matches(index, {"a": "w1"})
    with index.writer() as writer:
        writer.add({"id": "a", "text": "w2"})
    assert_index_matches(index, {"a": "w2"})


def test_delete_matches_ids_exactly(create_index):
    index = create_index(dict.fromkeys(["test-1", "test_1", "Test-1", "test-10", "7"], "w1"))
    assert index.delete("test-1") == index.delete(7) == 1
    assert index.delete(["test", "", "test_1\0", "\ud800", "x" * 100_000]) == index.delete([]) == 0
    assert_index_matches(index, dict.fromkeys(["test_1", "Test-1", "test-10"], "w1"))


@pytest.mark.parametrize("lean", [False, True])
def test_scores_exclude_deleted_documents_before_and_after_compact(create_index, lean):
    texts = generate_zipf_texts(3000)
    deleted_ids = list(texts)[::3]
    index = create_index(texts, commits=2, lean=lean)
    rebuilt = create_index({id: texts[id] for id in texts.keys() - deleted_ids}, lean=lean)
    index.delete(deleted_ids)
    for deleted_count in (1000, 0):
        assert (index.stats().deleted, bool(index.stats().dead_bytes)) == (deleted_count, bool(deleted_count))
        for model in MODELS:
            expected = get_ids_and_scores(rebuilt.search("w1 w30 w400", 50, model=model))
            assert get_ids_and_scores(index.search("w1 w30 w400", 50, model=model)) == expected
        index.compact(memory="1MB")


def test_writer_publishes_changes_on_commit_and_discards_them_on_exception(create_index):
    index = create_index({"a": "w1"})
    with pytest.raises(ZeroDivisionError), index.writer(memory="1MB") as writer:
        writer.add({"id": "b", "text": "w2"})
        writer.commit()
        writer.add_many(DOCUMENTS)
        writer.delete("a")
        assert_index_matches(index, {"a": "w1", "b": "w2"})
        raise ZeroDivisionError
    assert_index_matches(index, {"a": "w1", "b": "w2"})
    assert list_unreferenced_files(index.path) == []
    for operation in (writer.commit, lambda: writer.add(DOCUMENTS[0]), lambda: writer.delete("a")):
        with pytest.raises(verosim.ClosedError):
            operation()


def test_writer_flushes_a_full_buffer_without_committing(create_index):
    index = create_index({})
    with index.writer(memory="1MB") as writer:
        for document in DOCUMENTS * 2:
            writer.add(document)
        assert list_unreferenced_files(index.path)
        assert len(index) == 0
    assert len(index) == len(DOCUMENTS)


@pytest.mark.parametrize("method", ["commit", "rollback", "add", "delete"])
def test_add_many_rejects_an_iterable_that_reenters_the_writer(create_index, method):
    def generate_documents():
        yield from DOCUMENTS
        getattr(writer, method)(*{"add": [DOCUMENTS[0]], "delete": ["a"]}.get(method, []))

    index = create_index({"a": "w1"})
    with index.writer(memory="1MB") as writer, pytest.raises(verosim.ParameterError, match="add_many"):
        writer.add_many(generate_documents())
    assert_index_matches(index, {"a": "w1"})


def test_commit_raises_if_the_index_was_replaced(create_index):
    stale_index = create_index({"a": "w1"})
    writer = stale_index.writer()
    writer.add({"id": "b", "text": "w2"})
    shutil.rmtree(stale_index.path)
    build_index(stale_index.path, {"c": "w3"})
    with pytest.raises(verosim.StorageError, match="deleted or replaced"):
        writer.commit()
    assert_index_matches(stale_index, {"c": "w3"})


def test_delete_rejects_empty_missing_or_conflicting_arguments(create_index):
    index = create_index({"a": "w1"})
    for arguments in ({"where": {}}, {}, {"ids": "a", "where": {"id": "a"}}):
        with pytest.raises(verosim.VerosimError):
            index.delete(**arguments)
    assert len(index) == 1


def test_disk_usage_stays_bounded_with_an_idle_reader(create_index):
    index, sizes = create_index({f"d{i}": "first" for i in range(7)}), []
    idle_index = verosim.Index.open(index.path)
    first_results = idle_index.search("first")
    for commit in range(1000):
        with index.writer() as writer:
            writer.add({"id": f"d{commit % 7}", "text": f"turn{commit}"})
        sizes.append(get_directory_size(index.path))
    assert max(sizes) <= 1.1 * max(sizes[:50])
    assert (idle_index.search("first turn992").ids, idle_index.search("turn993").ids) == ([], ["d6"])
    assert [hit.document["text"] for hit in first_results] == ["first"] * 7


def test_commit_to_many_shards_needs_few_file_descriptors(create_index):
    index = create_index({}, shards=100)

    def add_documents():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        with index.writer() as writer:
            writer.add_many(create_documents(dict.fromkeys(map(str, range(500)), "w1")))

    run_in_child(add_documents)
    assert len(index) == 500


def test_alternating_delete_by_filter_and_add_many_keeps_few_files(create_index):
    index = create_index([{"id": f"{source}-old", "text": "old", "source": source} for source in range(150)])
    max_file_count = 0
    with index.writer() as writer:
        for source in range(150):
            assert writer.delete(where={"source": source}) == 1
            writer.add_many({"id": f"{source}-{chunk}", "text": "new", "source": source} for chunk in range(3))
            max_file_count = max(max_file_count, len(list(index.path.glob("*.segment"))))
        assert index.search("old").total == 150
    assert max_file_count <= 20
    assert (index.search("old").total, index.search("new").total) == (0, 450)

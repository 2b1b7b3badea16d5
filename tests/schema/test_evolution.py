"""`Index.update_schema`, and reopening an index that has a schema."""

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from verosim import Index, InputError, KeywordField, NumberField, ParameterError, TextField
from verosim.analysis import analyzer

DOCUMENTS = [
    {"id": "a", "title": "running dogs", "text": "cats", "notes": "walking", "price": 1},
    {"id": "b", "title": "cats", "text": "dog runs far", "meta": [{"summary": "walks"}], "price": "cheap"},
    {"id": "c", "title": "dog", "notes": "dogs walking"},
]


def list_segment_files(index):
    return [entry.file.name for entry in index._get_searcher().commit.manifest.segments]


@pytest.mark.parametrize("shards", [1, 3])
def test_update_schema_equals_new_index_with_that_schema(create_index, tmp_path, shards):
    fields = {"title": TextField(weight=2), "text": TextField()}
    changes = {"notes": TextField("standard"), "meta.summary": TextField(), "text": KeywordField()}
    index = create_index(DOCUMENTS, analyzer="english", fields=fields, commits=2, shards=shards)
    index.delete("c")
    other_handle, snapshot, generation = Index.open(index.path), index.snapshot(), index.stats().generation
    index.update_schema(changes)
    expected = create_index(DOCUMENTS[:2], analyzer="english", fields=fields | changes)
    index.backup(tmp_path / "backup")
    assert index.stats().generation == generation + 1
    assert (snapshot.schema, snapshot.search("walking").ids) == (fields, [])
    for actual in (index, other_handle, Index.open(tmp_path / "backup")):
        assert actual.schema == fields | changes
        for query in ("walking", "dogs", "far"):
            assert get_ids_and_scores(actual.search(query)) == get_ids_and_scores(expected.search(query))


def test_update_schema_keeps_searching_default_fields_that_have_text(create_index):
    index = create_index(DOCUMENTS)
    index.update_schema({"notes": TextField()})
    assert index.stats().text_fields == ("title", "text", "notes")
    assert sorted(index.search("far walking").ids) == ["a", "b", "c"]


def test_update_schema_keeps_searching_a_default_field_of_only_stop_words(create_index):
    index = create_index([{"id": "a", "title": "The Who", "text": "band"}])
    index.update_schema({"notes": TextField()})
    assert index.stats().text_fields == ("title", "text", "notes")
    assert index.search("who").ids == ["a"]


@pytest.mark.parametrize("settings", [{"text_fields": ["title", "text"]}, {"fields": {"title": TextField()}}])
def test_update_schema_keeps_segments_if_only_weights_change(create_index, settings):
    index = create_index(DOCUMENTS, **settings)
    files, expected = list_segment_files(index), index.search("dog", field_weights={"title": 3})
    index.update_schema({"title": TextField(weight=3)})
    assert list_segment_files(index) == files
    assert get_ids_and_scores(Index.open(index.path).search("dog")) == get_ids_and_scores(expected)


def test_update_schema_with_wrong_stored_type_leaves_index_unchanged(create_index):
    index = create_index(DOCUMENTS, commits=2)
    stats, files = index.stats(), sorted(index.path.iterdir())
    with pytest.raises(InputError, match="document 'b': field 'price' must be a number, got 'cheap'"):
        index.update_schema({"notes": TextField(), "price": NumberField()})
    assert (index.stats(), sorted(index.path.iterdir()), index.schema) == (stats, files, {})


def test_update_schema_converts_cells_that_were_loaded_as_text(create_index, tmp_path):
    (tmp_path / "in.csv").write_text("id,text,price\na,x,9.5\nb,x,\n")
    index = create_index([])
    index.load(tmp_path / "in.csv")
    index.update_schema({"price": NumberField()})
    assert list(map(index.get, "ab")) == [{"id": "a", "text": "x", "price": 9.5}, {"id": "b", "text": "x"}]
    index.export(tmp_path / "out.jsonl")
    assert create_index([], fields=index.schema).load(tmp_path / "out.jsonl").rejected == 0


def test_writer_uses_schema_that_changed_between_its_transactions(create_index):
    index = create_index(DOCUMENTS[:1])
    with index.writer() as writer:
        writer.add(DOCUMENTS[2])
        with pytest.raises(verosim.LockTimeoutError):
            Index.open(index.path).update_schema({"notes": TextField()}, timeout=0)
        writer.commit()
        Index.open(index.path).update_schema({"notes": TextField(), "price": NumberField()})
        with pytest.raises(InputError, match="field 'price'"):
            writer.add(DOCUMENTS[1])
        writer.add_many([{"id": "d", "notes": "walking"}])
    assert sorted(index.search("walking").ids) == ["a", "c", "d"]


def test_update_schema_of_lean_index_rejects_reindexing(create_index):
    with pytest.raises(verosim.UnsupportedError, match="lean"):
        create_index(DOCUMENTS, text_fields=["title"], lean=True).update_schema({"notes": TextField()})


def test_create_with_exist_ok_names_update_schema_if_fields_differ(tmp_path):
    fields = {"title": TextField("standard"), "text": TextField(), "price": NumberField()}
    Index.create(tmp_path, fields=fields)
    assert Index.create(tmp_path, fields=dict(reversed(fields.items())), exist_ok=True).schema == fields
    with pytest.raises(ParameterError, match=r"'price'.*update_schema"):
        Index.create(tmp_path, fields=fields | {"price": KeywordField()}, exist_ok=True)


def test_open_reindexes_if_stemmer_of_one_field_changed(create_index, monkeypatch):
    index = create_index(DOCUMENTS, fields={"title": TextField("english"), "text": TextField()})
    files = list_segment_files(index)
    monkeypatch.setattr(analyzer, "SNOWBALL_RELEASE", "99.0")
    reopened = Index.open(index.path)
    assert list_segment_files(reopened) != files
    assert not reopened.settings.needs_reindexing
    assert reopened.search("run").ids == ["a"]

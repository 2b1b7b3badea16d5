import io
import json
import lzma
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import verosim
from tests.corpora import get_ids_and_scores

DOCUMENT = {"id": "a", "text": "word", "price": "12345678901234567.890"}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_export_compresses_by_suffix_and_keeps_decimal_digits(create_index, tmp_path, suffix):
    path, copy = tmp_path / f"out.jsonl.{suffix}", create_index({})
    create_index([DOCUMENT | {"price": Decimal(DOCUMENT["price"])}]).export(path)
    copy.load(path)
    assert not path.read_bytes().startswith(b"{")
    assert copy.get("a") == DOCUMENT


def test_export_round_trip_keeps_documents_and_scores(create_index, tmp_path):
    documents = [
        {"id": "a\n b", "title": "Órgãos", "text": 'line\r\nbreak \u2028 "one"', "nested": {"list": [1, 2.5, None]}},
        {"_id": 7, "contents": "one 中文", "large": 2**62},
        {"id": "deleted", "text": "one"},
    ]
    (tmp_path / "a.json").write_bytes(json.dumps(documents, indent=2).replace("\n", "\r\n").encode())
    index, copy = create_index({}, shards=2), create_index({})
    index.load(tmp_path / "a.json")
    index.delete("deleted")
    assert index.export(tmp_path / "out.jsonl") == len((tmp_path / "out.jsonl").read_bytes().splitlines()) == 2
    copy.load(tmp_path / "out.jsonl")
    assert [copy.get("a\n b"), copy.get(7)] == documents[:2]
    assert get_ids_and_scores(copy.search("one órgãos")) == get_ids_and_scores(index.search("one órgãos"))


def test_export_rejects_invalid_target_without_writing(create_index, tmp_path):
    index, target = create_index({"a": "w1"}), tmp_path / "out.jsonl"
    with pytest.raises(verosim.UnsupportedError, match="lean"):
        create_index({"a": "w1"}, lean=True).export(target)
    assert not target.exists()
    target.write_text("existing")
    for invalid_target, message in (
        (target, "already exists"),
        (io.StringIO(), "binary"),
        (tmp_path / "no/out", "No such file"),
    ):
        with pytest.raises(verosim.VerosimError, match=message):
            index.export(invalid_target)
    assert target.read_text() == "existing"


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.md", "out.html", "out.zip"])
def test_export_rejects_name_that_would_load_as_another_format(create_index, tmp_path, name):
    with pytest.raises(verosim.ParameterError, match="JSON Lines"):
        create_index([DOCUMENT]).export(tmp_path / name)


def export_bytes(index):
    index.export(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"sku": "A1", "id": "row-7"}, {"id_field": "sku"}),
        ({"sku": 7}, {"id_field": "sku"}),
        ({"sku": "True", "id": True}, {"id_field": "sku"}),
        ({"sku": "A1", "id": {"nested": 1}}, {"id_field": "sku"}),
        ({"sku": "A1", "id": ""}, {"id_field": "sku"}),
        ({"docno": "A1", "_id": "other"}, {"id_field": "docno"}),
        ({"ID": "A1", "id": "other"}, {"id_field": "ID"}),
        ({}, {"generate_ids": True}),
        ({"_id": ""}, {"generate_ids": True}),
        ({"id": "row-7"}, {"id_field": "sku", "generate_ids": True}),
    ],
)
def test_export_round_trip_keeps_id_and_document(create_index, tmp_path, fields, options):
    index, loaded, added = create_index({"ordinary": "other"}), create_index({}), create_index({})
    with index.writer() as writer:
        writer.add_many([fields | {"text": "word"}], **options)
    (document_id,) = index.search("word").ids
    assert index.get(document_id).items() >= fields.items()
    index.export(tmp_path / "out.jsonl")
    loaded.load(tmp_path / "out.jsonl")
    with added.writer() as writer:
        writer.add_many(map(json.loads, export_bytes(index).splitlines()))
    for copy in (loaded, added):
        assert (len(copy), copy.get(document_id), copy.fields()) == (2, index.get(document_id), index.fields())
        assert export_bytes(copy) == export_bytes(index)


def test_export_keeps_json_text_and_adds_id_only_where_needed(create_index, tmp_path):
    ordinary = b'{ "sku": 7, "_id": "7", "text": "a", "price": 1.10 }\n'
    fields = b'"sku":"A1","id":"row-7","text":"a","price":0.12345678901234567890}\n'
    (tmp_path / "in.jsonl").write_bytes(ordinary + b"{" + fields)
    index, copy = create_index({}), create_index({})
    index.load(tmp_path / "in.jsonl", id_field="sku")
    index.export(tmp_path / "out.jsonl")
    copy.load(tmp_path / "out.jsonl")
    assert export_bytes(index) == export_bytes(copy) == ordinary + b'{"_verosim_id":"A1",' + fields
    copy.load(tmp_path / "out.jsonl", id_field="id", on_error="skip")
    assert copy.get("row-7") == copy.get("A1") == index.get("A1")


def test_export_round_trip_keeps_user_field_with_reserved_name(create_index, tmp_path):
    index, copy = create_index([{"_verosim_id": ["a", ["own", 1]], "id": "a", "text": "word"}]), create_index({})
    index.export(tmp_path / "out.jsonl")
    copy.load(tmp_path / "out.jsonl")
    assert copy.get("a") == index.get("a") == {"_verosim_id": ["own", 1], "id": "a", "text": "word"}


def test_export_of_format_1_index_keeps_every_id(create_index, tmp_path):
    fixtures, copy = Path(__file__).parent.parent / "format_1", create_index({})
    expected = json.loads(lzma.decompress((fixtures / "french-sharded.json.xz").read_bytes()))["documents"]
    verosim.Index.open(shutil.copytree(fixtures / "french-sharded", tmp_path / "old")).export(tmp_path / "out.jsonl")
    copy.load(tmp_path / "out.jsonl")
    assert expected["A1"]["id"] == "row-7"
    assert (len(copy), {id: copy.get(id) for id in expected}) == (len(expected), expected)

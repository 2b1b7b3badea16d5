import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from verosim.errors import InputError
from verosim.ingest import read_object_batches
from verosim.schema.document_batch import join_batches, select_rows, slice_documents
from verosim.schema.document_parser import (
    DocumentParser,
    ParserOptions,
    get_field_text,
    get_searched_values,
    parse_document,
    parse_stored_documents,
)
from verosim.schema.limits import TOO_DEEP
from verosim.schema.records import RawBatch


def decode_stored(batch):
    return list(map(json.loads, slice_documents(batch.stored, batch.stored_ends)))


def parse_objects(documents, **options):
    return join_batches(list(read_object_batches(documents, ParserOptions(**options))))


def test_batch_mappings_converts_numpy_values():
    document = {"id": np.int64(3), "text": np.str_("x"), "v": np.array([1, np.nan]), "date": np.datetime64(0, "ns")}
    assert decode_stored(parse_objects([document])) == [
        {"id": 3, "text": "x", "v": [1.0, None], "date": "1970-01-01T00:00:00"}
    ]


def test_batch_mappings_copies_reused_dict():
    def documents():
        document = {"text": "x", "seen": []}
        for index in range(3):
            document["id"] = index
            document["seen"].append(index)
            yield document

    batch = parse_objects(documents())
    assert (batch.ids, batch.fields["seen"]) == (["0", "1", "2"], [[0], [0, 1], [0, 1, 2]])


@pytest.mark.parametrize(
    ("extra", "expected_reason"),
    [({"x": object()}, "type object"), ({"x": b"1"}, "bytes"), ({"x": {1: 2}}, "name"), ({"x": "\ud800"}, "surrogate")],
)
def test_parse_batch_identifies_document_without_json_form(extra, expected_reason):
    with pytest.raises(InputError, match=f"document 2 .*'invalid'.*{expected_reason}"):
        parse_objects([{"id": "a", "text": ""}, {"id": "invalid", "text": "", **extra}])


def test_parse_batch_accepts_nesting_only_up_to_limit():
    value = []
    for _ in range(98):
        value = [value]
    assert parse_objects([{"id": "a", "text": "", "x": value}]).ids == ["a"]
    with pytest.raises(InputError, match="100 levels"):
        parse_objects([{"id": "a", "text": "", "x": [value]}])


def test_parse_batch_rejects_only_the_documents_that_are_nested_too_deeply():
    values = [json.loads('[{"a":' * count + "1" + "}]" * count) for count in (49, 50)]
    values = [[values[0]], values[1], "[{" * 200, [[]] * 200]
    documents = [{"id": str(row), "text": "", "x": value} for row, value in enumerate(values)]
    raw = RawBatch.from_documents(documents, range(4), [], "")
    batch = DocumentParser(ParserOptions(on_error="skip")).parse_batch(raw)
    assert (batch.ids, [record.reason for record in batch.rejected]) == (["0", "2", "3"], [TOO_DEEP])


def test_parse_batch_matches_field_names_case_insensitively():
    documents = [{"ID": "a", "Text": "x", "TITLE": "t"}, {"_id": "b", "text": ["y", 2]}]
    batch = parse_objects(documents)
    assert (batch.ids, batch.texts) == (["a", "b"], {"title": [b"t", b""], "text": [b"x", b"y\xff2"]})
    assert get_searched_values(documents[0], None) == {"title": "t", "text": "x"}


def test_get_field_text_joins_tokens_with_nul():
    assert get_field_text(["New York", "x"], True) == "New York\0x"
    assert get_field_text(" a\tb ", True) == "a\0b"
    with pytest.raises(InputError, match="NUL"):
        parse_objects([{"id": "a", "text": ["a\0b"]}], pretokenized=True)


def test_parse_batch_creates_columns_only_for_small_unsearched_fields():
    documents = [{"key": "a", "text": "x", "year": 1, "raw": "r" * 20_000}, {"key": "b", "text": "y"}]
    batch = parse_objects(documents, id_field="key")
    assert batch.fields == {"key": None, "text": None, "raw": None, "year": [1, None]}
    reparsed = parse_stored_documents(batch.ids, slice_documents(batch.stored, batch.stored_ends), ParserOptions())
    assert (reparsed.fields, reparsed.texts) == (batch.fields, batch.texts)
    lean = parse_objects(documents, id_field="key", store=False)
    assert (lean.stored, lean.fields) == (b"", dict.fromkeys(batch.fields))


def test_join_batches_and_select_rows_keep_columns_aligned():
    documents = [{"id": "a", "text": "x"}, {"id": "b", "title": "t", "text": "y", "year": 1}]
    batch = select_rows(join_batches([parse_objects([document]) for document in documents]), [1, 0])
    assert (decode_stored(batch), batch.fields["year"]) == (documents[::-1], [1, None])
    assert list(batch.texts.items()) == [("title", [b"t", b""]), ("text", [b"y", b"x"])]


@pytest.mark.parametrize("options", [{}, {"store": False}, {"pretokenized": True}, {"id_field": "year"}])
def test_parse_document_matches_read_object_batches(options):
    document = {"id": "a", "Title": "t", "text": ["x y", 2], "year": 1, "tags": [0.5, {"a": None}]}
    actual, expected = parse_document(document, ParserOptions(**options)), parse_objects([document], **options)
    assert actual.stored_ends.tolist() == expected.stored_ends.tolist()
    assert vars(actual) | {"stored_ends": None} == vars(expected) | {"stored_ends": None}


@pytest.mark.parametrize("fields", [{"year": 1}, {"price": 1.5, "tags": ["a", {"b": None}]}])
def test_writer_add_calls_at_most_three_schema_modules(create_index, fields):
    paths = set()
    with create_index({}).writer() as writer:
        writer.commit()  # The next `add` also begins a transaction.
        sys.setprofile(lambda frame, *_: paths.add(Path(frame.f_code.co_filename)))
        try:
            writer.add({"key": "a", "text": "x", **fields}, id_field="key")
        finally:
            sys.setprofile(None)
    modules = {path.parts[-2:] for path in paths if path.parts[-3:-1] in [("verosim", "schema"), ("verosim", "ingest")]}
    assert {package for package, _ in modules} == {"schema"}
    assert len(modules) <= 3


def test_importing_core_modules_does_not_import_ingest():
    program = "import sys, verosim.index, verosim.indexer.transaction; assert 'verosim.ingest' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)

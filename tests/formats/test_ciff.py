import io

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory, proto

from verosim.errors import InputError, ParameterError
from verosim.formats.ciff import CiffHeader, read_ciff, write_ciff

INT32_MAX = 2**31 - 1
HEADER = CiffHeader(3, 3, 9, INT32_MAX, 2**40, 2.5, "a tést")
POSTINGS_LISTS = [("", [0], [1]), ("café", [0, 200, INT32_MAX - 1], [1, 300, INT32_MAX]), ("none", [], [])]
DOC_RECORDS = [(0, "a", 0), (200, "é", 7), (INT32_MAX - 1, "c", INT32_MAX)]
SCHEMA = {
    "Header": "int32 version, int32 num_postings_lists, int32 num_docs, int32 total_postings_lists, int32 total_docs, "
    "int64 total_terms_in_collection, double average_doclength, string description",
    "Posting": "int32 docid, int32 tf, string unknown_field",
    "PostingsList": "string term, int64 df, int64 cf, Posting postings, double unknown_field",
    "DocRecord": "int32 docid, string collection_docid, int32 doclength",
}


@pytest.fixture(scope="module")
def encode_with_protobuf():
    """Return a CIFF encoder that uses the reference protobuf library."""
    file = descriptor_pb2.FileDescriptorProto(name="ciff.proto", syntax="proto3")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_number, (field_type, field) in enumerate(map(str.split, fields.split(", ")), 1):
            type_arguments = (
                {"type_name": field_type, "label": "LABEL_REPEATED"}
                if field_type in SCHEMA
                else {"type": f"TYPE_{field_type.upper()}"}
            )
            message.field.add(name=field, number=field_number, **type_arguments)
    classes = message_factory.GetMessages([file])

    def encode_ciff(header=HEADER, lists=POSTINGS_LISTS, records=DOC_RECORDS, has_unknown_fields=False):
        messages = [classes["Header"](version=1, **header._asdict())]
        for term, docs, tfs in lists:
            gaps = np.diff(docs, prepend=0).tolist()
            postings = [
                {"docid": gap, "tf": tf, "unknown_field": "x" * has_unknown_fields}
                for gap, tf in zip(gaps, tfs, strict=False)
            ]
            messages.append(
                classes["PostingsList"](
                    term=term, df=len(docs), cf=sum(tfs), postings=postings, unknown_field=int(has_unknown_fields)
                )
            )
        messages += [
            classes["DocRecord"](docid=doc_id, collection_docid=external_id, doclength=length)
            for doc_id, external_id, length in records
        ]
        out = io.BytesIO()
        for message in messages:
            proto.serialize_length_prefixed(message, out)
        return out.getvalue()

    return encode_ciff


def read_contents(path):
    with read_ciff(path) as ciff:
        lists = [(term, docs.tolist(), tfs.tolist()) for term, docs, tfs in ciff.postings_lists()]
        return ciff.header, lists, list(ciff.doc_records())


@pytest.mark.parametrize("name", ["index.ciff", "index.ciff.gz"])
def test_write_ciff_and_read_ciff_round_trip(tmp_path, name):
    write_ciff(tmp_path / name, HEADER, POSTINGS_LISTS, DOC_RECORDS)
    assert read_contents(tmp_path / name) == (HEADER, POSTINGS_LISTS, DOC_RECORDS)


def test_write_ciff_matches_protobuf_bytes(tmp_path, encode_with_protobuf):
    write_ciff(tmp_path / "ciff", HEADER, POSTINGS_LISTS, DOC_RECORDS)
    assert (tmp_path / "ciff").read_bytes() == encode_with_protobuf()


def test_read_ciff_skips_unknown_fields_and_unread_postings(tmp_path, encode_with_protobuf):
    (tmp_path / "ciff").write_bytes(encode_with_protobuf(has_unknown_fields=True))
    assert read_contents(tmp_path / "ciff") == (HEADER, POSTINGS_LISTS, DOC_RECORDS)
    with read_ciff(tmp_path / "ciff") as ciff:
        assert list(ciff.doc_records()) == DOC_RECORDS


def test_anserini_export_round_trips_byte_for_byte(data_directory, tmp_path):
    sample_path = data_directory / "formats/ciff/toy-complete-20200309.ciff"
    header, lists, records = read_contents(sample_path)
    assert ("text", [0, 1, 2], [1, 1, 3]) in lists
    assert records == [(0, "WSJ_1", 6), (1, "TREC_DOC_1", 4), (2, "DOC222", 6)]
    write_ciff(tmp_path / "ciff", header, lists, records)
    assert (tmp_path / "ciff").read_bytes() == sample_path.read_bytes()


@pytest.mark.parametrize("name", ["index.ciff", "index.ciff.gz"])
def test_read_ciff_rejects_truncation_and_trailing_bytes(tmp_path, name):
    path = tmp_path / name
    write_ciff(path, HEADER, POSTINGS_LISTS, DOC_RECORDS)
    content = path.read_bytes()
    for corrupt_content in [*(content[:size] for size in range(len(content))), content + b"\1"]:
        path.write_bytes(corrupt_content)
        with pytest.raises(InputError, match=name):
            read_contents(path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"lists": [("t", [3, 3], [1, 1])] * 3}, "not strictly increasing"),
        ({"lists": [("t", [-1], [1])] * 3}, "not strictly increasing"),
        ({"lists": [("t", [INT32_MAX], [1])] * 3}, "not below the header's total_docs"),
        ({"lists": [("t", [1], [0])] * 3}, "term frequency"),
        ({"lists": [("t", [1, 2], [1])] * 3}, "differs from its df"),
        ({"records": [(0, "a", 1)] * 3}, "record 2.* not strictly increasing"),
        ({"records": [(0, "a", -1)]}, "length that is negative"),
        ({"header": HEADER._replace(num_docs=-1)}, "negative"),
        ({"header": HEADER._replace(num_docs=INT32_MAX)}, "is truncated|must declare"),
    ],
)
def test_read_ciff_and_write_ciff_reject_inconsistent_index(tmp_path, encode_with_protobuf, overrides, message):
    (tmp_path / "input").write_bytes(encode_with_protobuf(**overrides))
    with pytest.raises(InputError, match=message):
        read_contents(tmp_path / "input")
    with pytest.raises(ParameterError, match=message):
        write_ciff(
            tmp_path / "output",
            *{"header": HEADER, "lists": POSTINGS_LISTS, "records": DOC_RECORDS, **overrides}.values(),
        )
    assert not (tmp_path / "output").exists()


def test_read_ciff_rejects_oversized_message_before_reading_it(tmp_path):
    (tmp_path / "ciff").write_bytes(b"\xff\xff\xff\xff\x07")
    with pytest.raises(InputError, match="above the limit"):
        read_contents(tmp_path / "ciff")


def test_write_ciff_does_not_overwrite_existing_file(tmp_path):
    (tmp_path / "ciff").write_text("existing")
    with pytest.raises(ParameterError, match="already exists"):
        write_ciff(tmp_path / "ciff", HEADER, POSTINGS_LISTS, DOC_RECORDS)
    assert (tmp_path / "ciff").read_text() == "existing"

import json
import random

import pytest

from verosim.errors import InputError

DOCUMENTS = [{"id": "a", "text": "café"}, {"id": "b", "text": "two", "tags": [1, {"x": None}]}]
LINES = [json.dumps(document, ensure_ascii=False) for document in DOCUMENTS]


@pytest.mark.parametrize("batch_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES) + "\r",
        "\n\n  " + " \n\n".join(LINES) + "\n\n",
        json.dumps(DOCUMENTS, ensure_ascii=False),
        json.dumps(DOCUMENTS, indent=2),
        "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS),
    ],
)
def test_read_json_returns_same_documents_for_every_layout(
    write_file, read_sources, decode_stored, content, batch_bytes
):
    batch = read_sources(write_file("a.json", content), batch_bytes=batch_bytes)
    assert decode_stored(batch) == DOCUMENTS
    assert batch.texts == {"text": ["café".encode(), b"two"]}


def test_read_json_stores_lines_unchanged(write_file, read_sources):
    content = b'{"id": 7,   "text": "\\u00e9", "price": 1.10}\n'
    batch = read_sources(write_file("a.jsonl", content))
    assert (batch.stored, batch.ids) == (content, ["7"])


def test_read_json_converts_nan_to_null(write_file, read_sources, decode_stored):
    assert decode_stored(read_sources(write_file("a.jsonl", '{"id": 1, "text": NaN}'))) == [{"id": 1, "text": None}]


@pytest.mark.parametrize(
    ("line", "expected_reason"),
    [
        (b'{"id": "x", "text": "cut', "invalid JSON"),
        (b'{"id": "x"} {"id": "y"}', "invalid JSON"),
        (b"[1]", "must be a JSON object"),
        (b'{"id": "x", "text": "\xe9"}', "--encoding"),
        (b'{"id": "x", "text": "\\ud800"}', "lone surrogate"),
        (b'{"key": "x", "text": ""}', "Fields found: 'key', 'text'"),
        (b'{"id": ""}', "no id"),
        (b'{"id": 1.5}', "string or an integer"),
        (b'{"id": true}', "string or an integer"),
        (b'{"id": "a\\u0000"}', "NUL"),
        (b'{"id": "%s"}' % ("é" * 2001).encode(), "4,000 bytes"),
        (b'{"id": "x", "text": {"a": 1}}', "field 'text'"),
        (b'{"id": "x", "a": %s}' % (b"[" * 100 + b"]" * 100), "100 levels"),
        (b'{"id": "x", "a": %s}' % (b"[" * 99_999 + b"]" * 99_999), "100 levels"),
        (b'{"id": "x", "a": %s}' % (b"1" * 5000), "digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_json_raises_or_skips_invalid_line(write_file, read_sources, line, expected_reason):
    path = write_file("a.jsonl", b"\n".join([LINES[0].encode(), line, LINES[1].encode()]))
    with pytest.raises(InputError, match=rf"a\.jsonl:2: .*{expected_reason}"):
        read_sources(path)
    batch = read_sources(path, on_error="skip")
    assert (batch.ids, [rejected.line for rejected in batch.rejected]) == (["a", "b"], [2])


def test_read_json_rejects_multiline_object_when_object_count_equals_line_count(write_file, read_sources):
    path = write_file("a.jsonl", LINES[0] + '\n{"id": 1, "a": [{}\n, {}]} {"id": 2}\n')
    assert read_sources(path, on_error="skip").ids == ["a"]


def test_read_json_raises_on_truncated_array_even_when_skipping(write_file, read_sources):
    with pytest.raises(InputError, match=r"a\.json:2: .*ends inside"):
        read_sources(write_file("a.json", f"[\n{LINES[0]}"), on_error="skip")


def test_read_json_skips_oversized_line(write_file, read_sources, monkeypatch):
    for module in ("split_stream", "json_text"):
        monkeypatch.setattr(f"verosim.ingest.{module}.MAX_DOCUMENT_BYTES", 100)
    path = write_file("a.jsonl", "\n".join([LINES[0], json.dumps({"id": 1, "text": "x" * 999}), LINES[1]]))
    batch = read_sources(path, on_error="skip", batch_bytes=64)
    assert batch.ids == ["a", "b"]
    assert [(rejected.line, "limit" in rejected.reason) for rejected in batch.rejected] == [(2, True)]


FUZZ_TOKENS = [
    *b'{ } [ ] " : , "id" "text" id text 1 \xff \x00 <DOC> </DOC> <DOCNO>1</DOCNO> <TEXT> </TEXT>'.split(),
    *(b"<DOCHDR>", b"</DOCHDR>", b"<!--", b"&#0;", b"\n", b"\r", b"\t", b" ", b"id,text\n"),
]


@pytest.mark.parametrize("on_error", ["stop", "skip"])
@pytest.mark.parametrize(
    ("suffix", "template"),
    [
        ("jsonl", b'{"id": 1, "text": "%b"}\n{"id": 2, "text": "x"}\n%b'),
        ("csv", b"id,text\n1,%b\n2,x\n%b"),
        ("tsv", b"1\t%b\n2\tx\n%b"),
        ("trec", b"<DOC><DOCNO>1</DOCNO>%b</DOC>\n%b"),
        ("html", b"<p>%b</p>%b"),
        ("txt", b"%b%b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_batches_returns_documents_or_raises_input_error_for_random_bytes(
    write_file, read_sources, decode_stored, suffix, template, on_error
):
    rng, accepted_count = random.Random(0), 0
    for iteration in range(80):
        if iteration % 4:  # Random tokens alone almost never form a valid record.
            content = template % tuple(b"".join(rng.choices(FUZZ_TOKENS, k=rng.randrange(size))) for size in (4, 2))
        else:
            content = b"".join(rng.choices(FUZZ_TOKENS, k=rng.randrange(31)))
        try:
            batch = read_sources(write_file(f"a.{suffix}", content), on_error=on_error, batch_bytes=16)
        except InputError:
            continue
        assert len(decode_stored(batch)) == len(batch.ids), content
        accepted_count += bool(batch.ids)
    assert accepted_count >= 15


def test_read_json_keeps_documents_columns_and_line_numbers_across_blocks(write_file, read_sources, decode_stored):
    """The first searched field follows 10,000 records, and one value exceeds the column limit of a small block."""
    documents = [{"id": str(row), "note": "n"} | ({"text": "x" * 100} if row > 12_000 else {}) for row in range(30_000)]
    documents[25_000]["note"] = "n" * 300_000
    lines = list(map(json.dumps, documents))
    lines.insert(28_000, "{")
    batch = read_sources(write_file("a.jsonl", "\n".join(lines)), on_error="skip", batch_bytes=1 << 20)
    assert decode_stored(batch) == documents
    assert batch.fields["note"] == [document["note"] for document in documents]
    assert [record.line for record in batch.rejected] == [28_001]

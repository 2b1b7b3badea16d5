import pytest

from verosim.errors import InputError

CSV_TEXT = 'id,text\n007,"one, ""two""\nthree"\nb,four\n'


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("id,text", "ID,Text"),
        "My export, March\n\n" + CSV_TEXT + ",\n\n",
        CSV_TEXT + "id,text\n",
        'id, text\n007, "one, ""two""\nthree"\nb, four',
        'sep=;\r\nid;text;\r\n007;"one, ""two""\nthree";\r\nb;four;\r\n',
        'id\ttext\n007\t"one, ""two""\nthree"\nb\tfour\n',
    ],
)
def test_read_delimited_returns_same_documents_for_common_dialects(write_file, read_sources, content, batch_bytes):
    batch = read_sources(write_file("a.csv", content), batch_bytes=batch_bytes)
    assert (batch.ids, batch.texts) == (["007", "b"], {"text": [b'one, "two"\nthree', b"four"]})


@pytest.mark.parametrize("header", ["", "pid\ttext\n", "My passages\t\n\n"])
def test_read_delimited_keeps_literal_quotes_in_ms_marco_passages(write_file, read_sources, header):
    batch = read_sources(write_file("a.tsv", header + '0\t"Open only\n1\t"A" b\n2\ttitle\n3\t\n'))
    assert batch.texts == {"text": [b'"Open only', b'"A" b', b"title", b""]}


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.csv", 'id,text\na,"open\nb,two\n', ":2: a quote is never closed"),
        ("a.csv", 'id,text\na,"open\nb,"two"\n', ":2: a quote is not closed"),
        ("a.tsv", 'id\ttext\na\t"open\nb\tfive inches"\n', ":2: quotes enclose .*--no-quoting"),
        ("a.csv", 'id,text\na,"x\ny"\nb,one,two\n', ":4: expected 2 values"),
        ("a.csv", "id,text\na\n", ":2: expected 2 values"),
        ("a.csv", "id,text,Text\na,b,c\n", ":1: .*'text' twice"),
        ("a.csv", b"id,text\na,caf\xe9\n", ":2: .*--encoding"),
        ("a.tsv", "key\tpassage\n1\tone two three\n", ":1: .*'key', 'passage'"),
        ("a.csv", "id,words\n1,one\n", ": no field to search.*'id', 'words'"),
    ],
)
def test_read_delimited_rejects_ambiguous_input(write_file, read_sources, name, content, expected_message):
    with pytest.raises(InputError, match=name + expected_message):
        read_sources(write_file(name, content))


def test_read_delimited_resumes_after_skipped_unclosed_quote(write_file, read_sources):
    batch = read_sources(write_file("a.csv", 'id,text\na,"open\nb,two\nc,three\n'), on_error="skip", batch_bytes=4)
    assert (batch.ids, [rejected.record for rejected in batch.rejected]) == (["b", "c"], ['a,"open'])


def test_read_delimited_uses_columns_and_delimiter_options(write_file, read_sources, decode_stored):
    path = write_file("a.csv", "1:x:1998\n")
    batch = read_sources(path, delimiter=":", columns=("key", "words", "year"), id_field="key", text_fields=("words",))
    assert decode_stored(batch) == [{"key": "1", "words": "x", "year": "1998"}]
    assert batch.fields == {"key": None, "words": None, "year": ["1998"]}


def test_read_delimited_accepts_value_above_default_csv_field_limit(write_file, read_sources):
    assert len(read_sources(write_file("a.csv", "id,text\n1," + "x" * 200_000)).texts["text"][0]) == 200_000


@pytest.mark.parametrize(
    ("preamble", "expected_message"),
    [
        ("\tseveral words\n", ":1: the record has no id"),
        ("My export\n\tseveral words\n", ":2: the record has no id"),
        ("1 several words\n", ":1: no header"),
    ],
)
def test_detect_dialect_does_not_skip_malformed_first_record_as_title(
    write_file, read_sources, preamble, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        read_sources(write_file("a.tsv", preamble + "2\tsecond record\n3\tthird record\n"))

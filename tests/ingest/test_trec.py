import pytest

from verosim.errors import InputError

VALID_DOCUMENT = "<DOC>\n<DOCNO> a </DOCNO>\n<TEXT>\nx &amp; y\n</TEXT>\n</DOC>\n"


def test_read_trec_maps_elements_to_title_text_and_stored_fields(write_file, read_sources, decode_stored):
    content = "<DOC><docno>b</docno><FILEID>f1</FILEID><HL>Big</HL><TEXT><P>1 < 2<!-- no --></P></TEXT></DOC>"
    assert decode_stored(read_sources(write_file("AP880212", VALID_DOCUMENT + content))) == [
        {"id": "a", "text": "x & y"},
        {"id": "b", "title": "Big", "text": "1 < 2", "fileid": "f1"},
    ]


def test_read_trec_treats_doc_tags_in_other_letter_case_as_text(write_file, read_sources):
    assert read_sources(write_file("a.trec", VALID_DOCUMENT.replace("&amp;", "<doc>and</doc>"))).texts["text"][
        0
    ].split() == [b"x", b"and", b"y"]
    assert read_sources(write_file("b.trec", VALID_DOCUMENT.lower())).ids == ["a"]


def test_read_trec_strips_header_and_markup_of_web_page(write_file, read_sources, decode_stored):
    page = "<title>T</title><script>no</script><p>un<b>split</b></p><p>apart</p>"
    content = f"<DOC><DOCNO>w</DOCNO><DOCHDR>\nhttp://example.org/\nServer: x\n</DOCHDR>{page}</DOC>"
    assert decode_stored(read_sources(write_file("a.txt", content))) == [
        {"id": "w", "url": "http://example.org/", "title": "T", "text": "unsplit\napart"}
    ]


@pytest.mark.parametrize(
    ("invalid_record", "expected_reason"),
    [
        ("<DOC>\n<DOCNO>b</DOCNO>\ncut\n", "never closed"),
        ("<DOCNO>b</DOCNO>\n</DOC>\n", "no <DOC>"),
        ("<DOC>\nnameless\n</DOC>\n", "no <DOCNO>"),
        ("stray\n", "outside"),
    ],
)
@pytest.mark.parametrize("suffix_text", ["", VALID_DOCUMENT])
def test_read_trec_reports_line_of_malformed_document(
    write_file, read_sources, invalid_record, expected_reason, suffix_text
):
    path = write_file("a.trec", VALID_DOCUMENT + invalid_record + suffix_text)
    with pytest.raises(InputError, match=rf"a\.trec:7: .*{expected_reason}"):
        read_sources(path)
    batch = read_sources(path, on_error="skip", batch_bytes=8)
    assert (len(batch.ids), len(batch.rejected)) == (1 + bool(suffix_text), 1)


@pytest.mark.parametrize(
    ("sample", "doc_count", "rejected_count"),
    [
        ("formats/beir/corpus.jsonl", 2, 0),
        ("formats/msmarco/collection.sample.tsv", 89, 0),
        ("formats/pyserini-jsonl", 6, 0),
        ("formats/trec-sgml", 21, 0),
        ("formats/trecweb", 2, 1),
        ("formats/vaswani-trec", 11_429, 0),
        ("collections/cranfield", 1400, 0),
    ],
)
def test_read_batches_reads_real_collections(data_directory, read_sources, sample, doc_count, rejected_count):
    batch = read_sources(data_directory / sample, on_error="skip")
    assert (len(set(batch.ids)), len(batch.rejected)) == (doc_count, rejected_count)

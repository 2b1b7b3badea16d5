import gzip
import io
import sys

import pytest

from verosim.errors import InputError, ParameterError
from verosim.formats.lines import MAX_LINE_LENGTH
from verosim.formats.topics import read_topics

EXPECTED_TOPICS = {"51": "café prices", "52": "R&D, or not"}
TIPSTER_TOPICS = """<top>
<head> Tipster Topic Description
<num> Number:  051
<title> Topic:  café
  prices
<desc> Description:
What does <b>coffee</b> cost?
<narr> Narrative:
Any price < 5.
</top>
<top>
<num> Number: 052
<title> Topic: R&amp;D, or not
<desc> Description: Who pays?
<narr> Narrative: Anyone.
</top>
"""
CONTENT_BY_FORMAT = {
    "tipster": TIPSTER_TOPICS,
    "closed": "A title\n<TOP><NUM>51</NUM><TITLE>café prices</TITLE></TOP>"
    "<TOP><NUM>52</NUM><TITLE>R&D, or not</TITLE></TOP>",
    "microblog": "<top><num> Number: MB051 </num><query>café prices</query></top>"
    "<top><num>MB052<query>R&D, or not</top>",
    "clef": "<top><num>51</num><FR-title>café prices</FR-title></top><top><num>52<FR-title>R&D, or not</top>",
    "xml": '<?xml version="1.0"?>\n<t><!-- <topic> --><topic number="51"><query>café <i>prices</i></query></topic>'
    '<topic number="52"><query><![CDATA[R&D, or not]]></query></topic></t>',
    "indri": "<parameters><query><number>51</number><text>café prices</text></query>"
    "<query><number>52</number><text>R&amp;D, or not</text></query></parameters>",
    "tsv": "51\tcafé prices\n\n\t\n52\tR&D, or not\t\n",
    "titled": "Topic id and title list\n\nQuery\tNotes\tQuery ID\ncafé prices\tx\t51\nR&D, or not\t\t52",
    "csv": 'qid,query\n51,café prices\n,\n52,"R&D, or not"\n',
    "semicolons": "51;café prices\n52;R&D, or not\n",
    "quoted": '"51"\t"café prices"\n"52"\t"R&D, or not"\n',
    "spaces": "51 café prices\n52 R&D, or not\n",
    "colons": "51:café prices\n52:R&D, or not\n",
    "priorities": "51:1:café prices\n52:4:R&D, or not\n",
    "jsonl": '{"_id": 51, "text": "café prices"}\n\n{"_id": "52", "Text": "R&D, or not"}\n',
    "array": '[{"qid": 51, "query": "café prices"},\n{"qid": 52, "query": "R&D, or not"}]',
}


@pytest.fixture
def parse_topics(tmp_path):
    def parse_topics(content, name="topics", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_topics(tmp_path / name, **options)

    return parse_topics


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_read_topics_returns_same_topics_for_every_format_and_encoding(parse_topics, format_name):
    text = CONTENT_BY_FORMAT[format_name]
    assert parse_topics(text) == EXPECTED_TOPICS
    assert parse_topics("\ufeff" + text.replace("\n", "\r\n")) == EXPECTED_TOPICS
    assert parse_topics(text.encode("utf-16"), encoding="utf-16") == EXPECTED_TOPICS
    assert parse_topics(gzip.compress(text.encode()), "topics.gz") == EXPECTED_TOPICS


def test_read_topics_reads_standard_input_without_closing_it(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(CONTENT_BY_FORMAT["tsv"].encode())))
    )
    assert read_topics("-") == EXPECTED_TOPICS
    assert not sys.stdin.closed


def test_read_topics_selects_and_joins_fields_without_labels(parse_topics):
    assert parse_topics(TIPSTER_TOPICS, field="description")["51"] == "What does coffee cost?"
    assert parse_topics(TIPSTER_TOPICS, field="title+narr")["51"] == "café prices Any price < 5."
    assert parse_topics("id\tvariant\ttext\n1\tb\ta\n", field="variant") == {"1": "b"}


def test_read_topics_strips_leading_zeros_only_in_sgml(parse_topics):
    assert parse_topics("007\tbond\n") == {"007": "bond"}
    assert parse_topics("<top><num>000<title>zero</top>") == {"0": "zero"}


def test_read_topics_preserves_phrase_quotes_in_tsv(parse_topics):
    assert parse_topics('1\t"a b"\n2\t"a b" c\n3\t"""a b"" c"\n') == {"1": '"a b"', "2": '"a b" c', "3": '"a b" c'}


def test_read_topics_does_not_treat_query_with_column_names_as_header(parse_topics):
    assert parse_topics("a\tfirst\nb\tquery id\n") == {"a": "first", "b": "query id"}
    assert parse_topics("1\tfirst\n2\tquery id number\n") == {"1": "first", "2": "query id number"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("qid\tquery\n", "has no topics"),
        ("1\ta\n1\tb\n", "line 2: topic '1' already has another query"),
        ("1\ta\n2 b\n", "line 2: no .* follows the id"),
        ("1\ta\tb\n", "line 1: expected 2 columns, got 3"),
        ("1\ta\n2\t\n", "line 2: topic '2' has no 'text'"),
        ('# exported\n{"id": 1, "text": "a"}', "line 1: .*JSON"),
        ("just some words\n", "line 1: expected TREC or XML"),
        (b"1\ta\n2\tcaf\xe9\n", "line 2: invalid utf-8"),
        ("1\ta\n".encode("utf-16-le"), "line 1: invalid utf-8"),
        ("<top><num>1<title>a</top>\n<top><num>2<title>b", "line 2: <top> has no matching </top>"),
        ("<top><num>1<title>a</top>\n<top><num>2<desc>b</top>", "line 2: topic '2' has no 'title'"),
        ("<t>\n<topic></t>", "line 2: malformed XML"),
        ('\n\n<!DOCTYPE t [<!ENTITY a "b">]><t/>', "line 3: XML entities must not be declared"),
        pytest.param("\n\n" + "<a>" * 100_000, "line 3: elements nest deeper than 32", id="deep-xml"),
        pytest.param("[" * 100_000, "nests too deeply", id="deep-json"),
        pytest.param("1\t" + "a" * MAX_LINE_LENGTH, "line 1: the line exceeds", id="long-line"),
        ('{"id": 1, "text": "a"}\n{"id": 2', "line 2: "),
        ('{"id": 1, "words": "a"}', "the fields are .*words"),
    ],
)
def test_read_topics_rejects_invalid_file_with_cause(parse_topics, content, message):
    with pytest.raises(InputError, match=f"topics.*{message}"):
        parse_topics(content)


def test_read_topics_names_invalid_argument(parse_topics, tmp_path):
    with pytest.raises(InputError, match=r"no field 'summary'.*title"):
        parse_topics(TIPSTER_TOPICS, field="summary")
    with pytest.raises(ParameterError, match="unknown encoding"):
        parse_topics(TIPSTER_TOPICS, encoding="klingon")
    with pytest.raises(InputError, match="absent"):
        read_topics(tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "topic_count", "first_topic"),
    [
        ("trec-topics/topics.adhoc.51-100.txt", 50, ("51", "Airbus Subsidies")),
        ("trec-topics/topics.adhoc.401-450.txt", 50, ("401", "foreign minorities, Germany")),
        ("trec-topics/topics.terabyte04.701-750.txt", 50, ("701", "U.S. oil industry history")),
        ("trec-topics/topics.web.201-250.xml", 50, ("201", "raspberry pi")),
        ("trec-topics/topics.covid-round5.xml", 50, ("1", "coronavirus origin")),
        ("msmarco/queries.dl19.tsv", 43, ("156493", "do goldfish grow")),
    ],
)
def test_read_topics_parses_published_files(data_directory, name, topic_count, first_topic):
    topics = read_topics(data_directory / "formats" / name)
    assert (len(topics), next(iter(topics.items()))) == (topic_count, first_topic)
    if name.startswith("trec"):
        assert all(read_topics(data_directory / "formats" / name, field="desc").values())


def test_read_topics_returns_same_vaswani_topics_for_trec_and_beir(data_directory):
    trec_topics = read_topics(data_directory / "formats/vaswani-trec/query-text.trec")
    assert trec_topics == read_topics(data_directory / "collections/vaswani/queries.jsonl")

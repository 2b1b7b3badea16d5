"""Fuzz tests: on mutated input, each reader returns or raises a VerosimError, within CPU time and memory limits."""

import gzip
import random
import time
import tracemalloc
from contextlib import suppress

import pytest

from verosim import VerosimError
from verosim.formats.ciff import CiffHeader, read_ciff, write_ciff
from verosim.formats.qrels import read_qrels
from verosim.formats.runs import read_run
from verosim.formats.topics import read_topics

MUTATION_TOKENS = [bytes([byte]) for byte in b'\0\t\n\r "&,:;<>[]{}|\\\x80\xff'] + [
    b"\xff\xff\xff\x7f",
    b"<top>",
    b"1e999",
]
READERS_AND_CONTENTS = [
    (read_topics, b"<top>\n<num> Number: 051\n<title> Topic: a &amp; &#99; b\n<desc> c\n</top>\n"),
    (read_topics, b'<?xml version="1.0" encoding="UTF-8"?><t><topic number="1"><query>a</query></topic></t>'),
    (read_topics, b'{"_id": 1.0, "text": "a \\u00e9", "metadata": {"query": "b"}}\n{"_id": 2, "text": "c"}\n'),
    (read_topics, b'[{"id": 1, "text": "a"}]'),
    (read_topics, b'qid,query\n1,"a, b"\n2,c\n'),
    (read_topics, b'1\t"a ""b"""\n2\tc\n'),
    (read_topics, b"1:2:a\n2:1:b\n"),
    (read_qrels, b"1 0 a 1\n2 0 b 0\n"),
    (read_qrels, b"query-id\tcorpus-id\tscore\n1\ta\t1\n"),
    (read_run, b"1 Q0 a 1 -2.5 tag\n1 Q0 b 2 -inf tag\n"),
]


def mutate_bytes(content, generator):
    for _ in range(generator.randint(1, 4)):
        start = generator.randrange(len(content) + 1)
        end = start + generator.choice([0, 1, 1, 5, 1000])
        patch = generator.choice(
            [b"", generator.randbytes(1), generator.choice(MUTATION_TOKENS), content[start:end][:8] * 50]
        )
        content = content[:start] + patch + content[end:]
    return content


def assert_parses_within_timeout(read_file, path, contents):
    for content in contents:
        path.write_bytes(content)
        start = time.process_time()
        with suppress(VerosimError):
            read_file(path)
        assert time.process_time() - start < 2, content[:200]


def assert_mutations_parse_within_limits(read_file, path, content, mutation_count):
    path.write_bytes(content)
    read_file(path)
    generator = random.Random(0)
    tracemalloc.start()
    try:
        assert_parses_within_timeout(read_file, path, (mutate_bytes(content, generator) for _ in range(mutation_count)))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("read_file", "content"), READERS_AND_CONTENTS)
def test_text_readers_raise_only_verosim_errors_on_mutated_input(tmp_path, read_file, content):
    assert_mutations_parse_within_limits(read_file, tmp_path / "file", content, 250)
    assert_mutations_parse_within_limits(read_file, tmp_path / "file.gz", gzip.compress(content, mtime=0), 30)


@pytest.mark.parametrize("read_file", [read_topics, read_qrels, read_run])
def test_text_readers_parse_long_repetitions_within_timeout(tmp_path, read_file):
    tokens = [b"<a ", b"<", b'"', b" ", b"&a", b"0", b"\n", b",", b"<b>"]
    assert_parses_within_timeout(
        read_file,
        tmp_path / "file",
        (prefix + token * 100_000 for prefix in (b"1\t", b"<top><num>") for token in tokens),
    )


def test_read_ciff_raises_only_verosim_errors_on_mutated_input(tmp_path):
    def read_file(path):
        with read_ciff(path) as ciff:
            for _, docs, tfs in ciff.postings_lists():
                assert ((docs >= 0) & (docs < ciff.header.total_docs) & (tfs > 0)).all()
            list(ciff.doc_records())

    postings_lists = [("a", [0, 1, 500], [1, 200, 3]), ("b", [1], [1])]
    write_ciff(tmp_path / "valid", CiffHeader(2, 2, 2, 999, 9, 1.5, "x"), postings_lists, [(0, "a", 1), (1, "b", 2)])
    assert_mutations_parse_within_limits(read_file, tmp_path / "file", (tmp_path / "valid").read_bytes(), 2000)

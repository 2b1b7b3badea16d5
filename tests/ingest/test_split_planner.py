import bz2
import gzip
import io
import lzma
import pickle
import sys
import zipfile
from collections import namedtuple
from types import SimpleNamespace

import pytest
import zstandard

from verosim.errors import InputError, ParameterError
from verosim.ingest import ReadOptions, plan_splits, read_batches

LINE = b'{"id": "a", "text": "one"}\n'


def test_plan_splits_uses_relative_paths_as_ids(tmp_path, write_file, read_sources):
    for name in ("b.md", "a/z.txt", "a/page.HTML", "logo.png", ".git/config", "index/x.txt"):
        write_file(name, "<p>words</p>")
    plan = plan_splits([tmp_path], ReadOptions(), exclude=[tmp_path / "index"])
    assert [split.name for split in plan] == ["a/page.HTML", "a/z.txt", "b.md"]
    assert [skipped.path for skipped in plan.skipped] == [str(tmp_path / ".git"), str(tmp_path / "logo.png")]
    assert read_sources(tmp_path / "a").texts == {"text": [b"words", b"<p>words</p>"]}
    assert read_sources(tmp_path / "**" / "*.txt").ids == ["a/z.txt", "index/x.txt"]
    assert read_sources(tmp_path / "**").ids == ["a/page.HTML", "a/z.txt", "b.md", "index/x.txt"]


def test_plan_splits_rejects_files_with_same_id(write_file, read_sources):
    with pytest.raises(InputError, match="would have the id"):
        read_sources(write_file("a/x.md", "1").parent, write_file("b/x.md", "2").parent)


def test_plan_splits_selects_only_corpus_of_beir_directory_or_archive(tmp_path, write_file, read_sources):
    files = {"set/corpus.jsonl": LINE, "set/queries.jsonl": LINE, "set/qrels/test.tsv": b"q\td\t1\n"}
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, content in files.items():
            write_file(name, content)
            archive.writestr(name, content)
    assert read_sources(tmp_path / "set").ids == read_sources(tmp_path / "set.zip").ids == ["a"]


@pytest.mark.parametrize("source", ["absent.jsonl", "*.absent", ""])
def test_plan_splits_rejects_source_without_files(tmp_path, read_sources, source):
    with pytest.raises(InputError, match=r"no such file|no file to read"):
        read_sources(tmp_path / source)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstandard.compress)],
)
def test_read_batches_reads_all_compressed_frames_and_rejects_truncation(write_file, read_sources, suffix, compress):
    data = compress(LINE) * 2
    assert read_sources(write_file(f"a.jsonl.{suffix}", data)).ids == ["a", "a"]
    for size in (len(data) - 5, 3, 0):
        with pytest.raises(InputError, match=f"truncated.jsonl.{suffix}"):
            read_sources(write_file(f"truncated.jsonl.{suffix}", data[:size]), on_error="skip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_batches_requires_encoding_option_for_non_utf8_input(write_file, read_sources, encoding):
    path = write_file("a.csv", "id,text\n1,café\n".encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read_sources(path)
    assert read_sources(path, encoding=encoding, batch_bytes=1).texts == {"text": ["café".encode()]}


@pytest.mark.parametrize("content", [LINE, gzip.compress(LINE, mtime=0), b"id,text\na,one\n", b"a\tone\nb\ttwo\n"])
def test_read_batches_detects_format_of_standard_input(read_sources, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    assert read_sources("-").ids[0] == "a"


def test_read_batches_reads_ir_datasets_id(read_sources, monkeypatch):
    documents = [namedtuple("Doc", "doc_id text")("a", "one")]
    catalog = {"toy/set": SimpleNamespace(has_docs=lambda: True, docs_iter=lambda: documents)}
    monkeypatch.setitem(sys.modules, "ir_datasets", SimpleNamespace(load=catalog.__getitem__, __spec__=True))
    assert read_sources("toy/set").ids == read_sources("irds:toy/set").ids == ["a"]
    with pytest.raises(InputError, match="no collection"):
        read_sources("irds:toy/other")


@pytest.mark.parametrize(
    ("name", "preamble", "record", "invalid_record"),
    [
        ("a.jsonl", "\ufeff", '{"text": "words"}\n', "{\n"),
        ("a.tsv", "Report\nyear\ttext\n", '1\t"a" b\n', "1\n"),
        ("a.trec", "", "<DOC>\nwords\n</DOC>\n", "</DOC>\n"),
    ],
)
def test_plan_splits_preserves_ids_and_line_numbers(write_file, read_sources, name, preamble, record, invalid_record):
    path = write_file(name, preamble + record * 70 + invalid_record + record * 9)
    plan = plan_splits([path], ReadOptions(), split_bytes=100)
    assert len(plan) > 3
    assert len({split.fingerprint for split in pickle.loads(pickle.dumps(plan))}) == len(plan)
    unsplit, split_batch = (
        read_sources(path, generate_ids=True, on_error="skip", split_bytes=size) for size in (None, 100)
    )
    assert (len(set(unsplit.ids)), len(unsplit.rejected)) == (79, 1)
    assert (split_batch.ids, split_batch.texts, split_batch.rejected) == (unsplit.ids, unsplit.texts, unsplit.rejected)
    assert read_sources(path, on_error="skip", split_bytes=100).rejected == read_sources(path, on_error="skip").rejected


def test_read_batches_generates_distinct_ids_for_copies_of_file(write_file, read_sources, decode_stored):
    batch = read_sources(
        *(write_file(f"{directory}/x.json", '[{"text": "a"}, {"text": "a"}]') for directory in "ab"), generate_ids=True
    )
    assert len(set(batch.ids)) == 4
    assert [document["id"] for document in decode_stored(batch)] == batch.ids


def test_read_batches_joins_small_files_and_limits_batch_size(tmp_path, write_file):
    options = ReadOptions()
    for index in range(20):
        write_file(f"small/{index}.txt", "words")
    write_file("long.jsonl", LINE * 40_000)
    for source, sizes in {"small": [20], "long.jsonl": [20_000, 20_000]}.items():
        assert [len(batch.ids) for batch in read_batches(plan_splits([tmp_path / source], options), options)] == sizes


def test_read_batches_rejects_missing_text_field_unless_partial(write_file, read_sources):
    path = write_file("a.jsonl", LINE)
    with pytest.raises(InputError, match=r"'titel'.*Fields found: 'id', 'text'"):
        read_sources(path, text_fields=("titel", "text"))
    assert read_sources(path, text_fields=("title", "text"), partial=True).ids == ["a"]


@pytest.mark.parametrize(
    "options",
    [{"format": "xls"}, {"encoding": "hex"}, {"on_error": "no"}, {"text_fields": "text"}, {"delimiter": "ab"}],
)
def test_read_options_names_invalid_option(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        ReadOptions(**options)

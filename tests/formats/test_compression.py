import bz2
import gzip
import io
import lzma
import random
import sys
from compression import zstd
from types import SimpleNamespace

import numpy as np
import pytest

from verosim.errors import InputError
from verosim.formats.ciff import CiffHeader, read_ciff, write_ciff
from verosim.formats.compression import COMPRESSED_SUFFIXES, create_output, open_input
from verosim.formats.qrels import read_qrels
from verosim.formats.runs import read_run
from verosim.formats.topics import read_topics
from verosim.ingest import ReadOptions, plan_splits, read_batches


def compress_zstd(content):
    return zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": compress_zstd,
}
SKIPPABLE_ZSTD_FRAME = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
JSON_LINES = b'{"id": "1", "text": "a"}\n{"id": "2", "text": "b"}\n'


def read_document_ids(path):
    options = ReadOptions(on_error="skip")
    return [external_id for batch in read_batches(plan_splits([path], options), options) for external_id in batch.ids]


def read_ciff_ids(path):
    with read_ciff(path) as reader:
        return [record.collection_docid for record in reader.doc_records()]


@pytest.fixture(params=["documents", "topics", "qrels", "run", "ciff"])
def reader_and_content(request, tmp_path):
    """A reader, and uncompressed content in which it finds the ids 1 and 2."""
    if request.param == "ciff":
        postings_lists = [("a", np.array([0, 1]), np.array([1, 1]))]
        write_ciff(tmp_path / "sample", CiffHeader(1, 2, 1, 2, 2, 1.0), postings_lists, [(0, "1", 1), (1, "2", 1)])
        return read_ciff_ids, (tmp_path / "sample").read_bytes()
    return {
        "documents": (read_document_ids, JSON_LINES),
        "topics": (read_topics, b"1\tfirst\n2\tother\n"),
        "qrels": (read_qrels, b"1 0 a 1\n2 0 b 1\n"),
        "run": (read_run, b"1 Q0 a 1 2.5 x\n2 Q0 b 1 2.5 x\n"),
    }[request.param]


def compress_halves(content, suffix):
    middle = len(content) // 2
    return COMPRESSORS[suffix](content[:middle]), COMPRESSORS[suffix](content[middle:])


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reader_reads_every_stream_across_padding(tmp_path, reader_and_content, suffix):
    (read_ids, content), path = reader_and_content, tmp_path / f"input.jsonl.{suffix}"
    (first, second), empty = compress_halves(content, suffix), COMPRESSORS[suffix](b"")
    for separator in (b"", bytes(4), bytes(70_000), empty):
        for trailer in (b"", bytes(512), empty):
            path.write_bytes(first + separator + second + trailer)
            assert list(read_ids(path)) == ["1", "2"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reader_rejects_truncation_corruption_and_trailing_garbage(tmp_path, reader_and_content, suffix):
    (read_ids, content), path = reader_and_content, tmp_path / f"input.jsonl.{suffix}"
    first, second = compress_halves(content, suffix)
    complete = first + second
    corrupt_contents = [complete[:size] for size in range(len(complete)) if size != len(first)]
    corrupt_contents += [complete + trailer for trailer in (b"\n", b"\x1f", b"garbage" * 9, bytes(8) + b"x")]
    corrupt_contents += [first + b"X" + second[1:], b"X" + complete[1:], first + b"garbage" + second]
    corrupt_contents.append(complete[:-6] + bytes([complete[-6] ^ 1]) + complete[-5:])
    for corrupt_content in corrupt_contents:
        path.write_bytes(corrupt_content)
        with pytest.raises(InputError, match=path.name):
            read_ids(path)


def test_reader_accepts_zstd_long_window_and_skippable_frames(tmp_path, reader_and_content):
    (read_ids, content), path = reader_and_content, tmp_path / "input.jsonl.zst"
    # The frame header that `zstd --long=31` writes for a pipe, and one uncompressed block.
    frame = b"\x28\xb5\x2f\xfd\x00\xa8" + ((len(content) << 3) | 1).to_bytes(3, "little") + content
    path.write_bytes(SKIPPABLE_ZSTD_FRAME + frame + SKIPPABLE_ZSTD_FRAME)
    assert list(read_ids(path)) == ["1", "2"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_open_input_decompresses_pipe_that_delivers_short_reads(monkeypatch, suffix):
    class ShortReads(io.BytesIO):
        def readinto(self, buffer):
            return super().readinto(memoryview(buffer)[:3])

    content = random.Random(0).randbytes(70_000) + bytes(400_000)
    stdin = io.BufferedReader(ShortReads(b"".join(compress_halves(content, suffix))))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stdin))
    with open_input("-") as stream:
        assert stream.read() == content
    assert not stdin.closed


def test_reader_accepts_uncompressed_text_with_compression_suffix(tmp_path):
    (tmp_path / "input.jsonl.gz").write_bytes(JSON_LINES)
    assert read_document_ids(tmp_path / "input.jsonl.gz") == ["1", "2"]


@pytest.mark.parametrize("suffix", COMPRESSED_SUFFIXES)
@pytest.mark.parametrize("content", [b"", JSON_LINES])
def test_create_output_writes_checksummed_stream(tmp_path, suffix, content):
    path = tmp_path / f"output.jsonl{suffix}"
    with create_output(path) as file:
        file.writelines(content.splitlines(keepends=True))
    with open_input(path) as stream:
        assert stream.read() == content
    compressed = path.read_bytes()
    path.write_bytes(compressed[:-2] + bytes([compressed[-2] ^ 1]) + compressed[-1:])
    with pytest.raises(InputError, match="corrupt"):
        read_document_ids(path)

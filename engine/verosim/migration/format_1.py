"""A sequential reader of format 1, as specified in docs/index-format.md.

It shares no decoding with `codec`, which follows the current format. Files are read rather than mapped, and every read
verifies its checksums, so neither corruption nor truncation during an upgrade can reach the new index.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_64_intdigest

from verosim.arrays import I64, BoolArray
from verosim.indexer.checkpoint import CHECKPOINT_FILE_NAME, LoadCheckpoint
from verosim.migration.format_1_postings import Format1Postings, decode_format_1_postings
from verosim.tools.file_origins import Origins, read_origins
from verosim_storage.container import FOOTER, MAGIC, UNCHECKED_SIZE, FileRef
from verosim_storage.directory import FILE_ORIGINS_NAME, MANIFEST_FILE_NAME, Manifest, SegmentEntry
from verosim_storage.errors import DamagedIndexError, MissingFileError, OutdatedFormatError, translate_os_errors

CHECKSUM_BLOCK_SIZE = 1 << 16
SCAN_SIZE = 1 << 20
IDS_PER_GROUP = 16


class Format1File:
    """A container of named values. It holds no file descriptor between reads."""

    def __init__(self, path: Path, expected: FileRef | None = None) -> None:
        self.path = path
        footer = self._read_bytes(-FOOTER.size, FOOTER.size)
        self._data_size, version, checksum, magic = FOOTER.unpack(footer)
        if magic != MAGIC or self._data_size > self._size - FOOTER.size:
            raise self._create_corruption_error("it is truncated, or is not a Verosim file")
        if expected is not None and (expected.size, expected.checksum) != (self._size, checksum):
            raise self._create_corruption_error("it is not the file that the manifest references")
        trailer = self._read_bytes(self._data_size, self._size - self._data_size - UNCHECKED_SIZE)
        if xxh3_64_intdigest(trailer) != checksum or version != 1:
            raise self._create_corruption_error("checksum mismatch in the trailer")
        self._checksums = np.frombuffer(trailer, "<u8", -(-self._data_size // CHECKSUM_BLOCK_SIZE))
        contents = trailer[self._checksums.nbytes : UNCHECKED_SIZE - FOOTER.size]
        self._extents = msgspec.json.decode(contents, type=dict[str, tuple[int, int]])

    def _create_corruption_error(self, cause: str) -> DamagedIndexError:
        return DamagedIndexError(f"{self.path} is corrupt: {cause}")

    def _read_bytes(self, offset: int, size: int) -> bytes:
        """A negative `offset` is relative to the end of the file."""
        with translate_os_errors("read", self.path):
            try:
                file = self.path.open("rb")
            except FileNotFoundError:
                raise MissingFileError(f"{self.path} is missing") from None
            with file:
                self._size = file.seek(0, os.SEEK_END)
                file.seek(offset if offset >= 0 else max(self._size + offset, 0))
                data = file.read(size)
        if len(data) < size:
            raise self._create_corruption_error("it is truncated")
        return data

    def _read_verified(self, start: int, stop: int) -> memoryview:
        first = start - start % CHECKSUM_BLOCK_SIZE
        data = memoryview(self._read_bytes(first, min(stop + -stop % CHECKSUM_BLOCK_SIZE, self._data_size) - first))
        for offset in range(0, len(data), CHECKSUM_BLOCK_SIZE):
            expected = int(self._checksums[(first + offset) // CHECKSUM_BLOCK_SIZE])
            if xxh3_64_intdigest(data[offset : offset + CHECKSUM_BLOCK_SIZE]) != expected:
                raise self._create_corruption_error(f"checksum mismatch in the block at byte {first + offset:,}")
        return data[start - first : stop - first]

    def verify_checksums(self) -> None:
        for start in range(0, self._data_size, SCAN_SIZE):
            self._read_verified(start, start + SCAN_SIZE)

    def read_bytes(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        if name not in self._extents:
            raise self._create_corruption_error(f"it has no value {name!r}")
        offset, size = self._extents[name]
        return self._read_verified(offset + start, offset + (size if stop is None else stop))

    def read_array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.read_bytes(name), dtype)

    def read_json[Value](self, name: str, value_type: type[Value]) -> Value:
        return msgspec.json.decode(self.read_bytes(name), type=value_type)


class Format1Commit:
    """The latest commit of a format-1 index, with every checksum verified."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = _open_verified(path / MANIFEST_FILE_NAME).read_json("manifest", Manifest)
        for file in self.manifest.files:
            Format1File(path / file.name, file).verify_checksums()
        self.origins: Origins
        try:
            self.origins = read_origins(path)  # An interrupted upgrade may have converted them.
        except OutdatedFormatError:
            self.origins = _open_verified(path / FILE_ORIGINS_NAME).read_json("origins", dict[str, str])
        self.doc_count = sum(entry.live_count for entry in self.manifest.segments)
        self.size = sum(file.size for file in self.manifest.files)

    def list_file_names(self) -> set[str]:
        """Include the segments of an interrupted load, which release 1.0 can resume."""
        names = {file.name for file in self.manifest.files}
        with suppress(DamagedIndexError):
            checkpoint = Format1File(self.path / CHECKPOINT_FILE_NAME).read_json("journal", LoadCheckpoint)
            names.update(file.name for file, _ in checkpoint.segments)
        return names


def _open_verified(path: Path) -> Format1File:
    file = Format1File(path)
    file.verify_checksums()
    return file


class Format1Segment:
    def __init__(self, directory: Path, entry: SegmentEntry) -> None:
        self._file = file = Format1File(directory / entry.file.name, entry.file)
        self.is_live: BoolArray = np.ones(entry.doc_count, np.bool_)
        if ref := entry.live_docs_file:
            bitset = zstandard.decompress(Format1File(directory / ref.name, ref).read_bytes(entry.file.name))
            bits = np.unpackbits(np.frombuffer(bitset, np.uint8), count=entry.doc_count, bitorder="little")
            self.is_live = bits.view(np.bool_)
        group_offsets = file.read_array("id_bases", "<u4").repeat(IDS_PER_GROUP)[: entry.doc_count + 1]
        self._id_offsets = group_offsets + file.read_array("id_offsets", "<u2")
        self._id_text = bytes(file.read_bytes("id_text"))

    def read_external_ids(self, doc_ids: NDArray[Any]) -> list[str]:
        starts, ends, text = self._id_offsets[doc_ids].tolist(), self._id_offsets[doc_ids + 1].tolist(), self._id_text
        return [text[start:end].decode() for start, end in zip(starts, ends, strict=True)]

    def read_lengths(self) -> I64:
        width = self._file.read_json("facts", dict[str, Any])["length_width"]
        return self._file.read_array("lengths", f"<u{width}")[::2].astype(np.int64)

    def iter_live_documents(self, batch_bytes: int) -> Iterator[tuple[list[str], list[bytes]]]:
        """Yield the external ids and JSON of about `batch_bytes` of documents at a time, in insertion order."""
        row_doc_ids = np.empty(len(self.is_live), np.int32)
        row_doc_ids[self._file.read_array("rows", "<u4")] = np.arange(len(row_doc_ids))
        first_row = 0
        for documents in self._iter_stored_documents(batch_bytes):
            doc_ids = row_doc_ids[first_row : first_row + len(documents)]
            first_row += len(documents)
            if len(rows := np.flatnonzero(self.is_live[doc_ids])):
                yield self.read_external_ids(doc_ids[rows]), list(map(documents.__getitem__, rows.tolist()))

    def _iter_stored_documents(self, batch_bytes: int) -> Iterator[list[bytes]]:
        first_rows, chunk_indexes, ends, sizes = self._file.read_array("frames", "<u4").reshape(4, -1)
        row_ends, decompress = self._file.read_array("row_ends", "<u4"), zstandard.ZstdDecompressor().decompress
        columns = chunk_indexes, ends - sizes, ends, first_rows, np.append(first_rows[1:], len(row_ends))
        documents: list[bytes] = []
        size = 0
        for chunk_index, frames in groupby(zip(*(map(int, column) for column in columns), strict=True), itemgetter(0)):
            chunk = self._file.read_bytes(f"chunk/{chunk_index}")
            for _, start, end, first_row, stop_row in frames:
                data, offsets = decompress(chunk[start:end]), [0, *row_ends[first_row:stop_row].tolist()]
                documents += [data[offset:next_offset] for offset, next_offset in pairwise(offsets)]
                if (size := size + len(data)) >= batch_bytes:
                    yield documents
                    documents, size = [], 0
        yield documents

    def iter_postings(self, start_doc: int, stop_doc: int, batch_bytes: int) -> Iterator[Format1Postings]:
        """Yield the postings of a doc id range, from about `batch_bytes` of the file at a time."""
        blocks = self._file.read_array("term_blocks", "<u4").reshape(-1, 3)[:, :2].astype(np.int64)
        block_starts = np.append(self._file.read_array("windows", "<i8").reshape(4, -1)[0], len(self.is_live))
        cuts = np.flatnonzero(np.diff(blocks.sum(axis=1) // batch_bytes)) + 1
        for first, stop in pairwise(sorted({0, *cuts.tolist(), len(blocks) - 1})):
            entry_range, postings_range = blocks[[first, stop]].T.tolist()
            entries = np.frombuffer(self._file.read_bytes("term_text", *entry_range), np.uint8)
            postings = np.frombuffer(self._file.read_bytes("postings", *postings_range), np.uint8)
            yield decode_format_1_postings(entries, postings, block_starts, start_doc, stop_doc)

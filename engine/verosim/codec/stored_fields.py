"""Stored documents, in insertion order. A document's index in that order is its *row*.

Each loaded batch is a chunk of zstd frames with about 6 KB of JSON each, so that reading one document
decompresses little. Large chunks use a zstd dictionary that is trained on the first of them.
"""

import threading
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import replace
from functools import cached_property
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard

from verosim.arrays import I32, I64, U8, U32, Bitset
from verosim.codec.streams import DOCUMENTS, StreamReader, StreamWriter
from verosim.jit.bitsets import get_bits
from verosim_storage.container import ContainerReader, ContainerWriter

FRAME_SIZE = 6000
DICTIONARY_SIZE, TRAINING_SIZE, SAMPLE_SIZE = 16_000, 400_000, 2000
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _ZstdContexts(threading.local):
    """Each thread's contexts for one dictionary, which may be empty."""

    def __init__(self, dictionary: bytes) -> None:
        self.dictionary = dictionary
        self._data = zstandard.ZstdCompressionDict(dictionary) if dictionary else None

    @cached_property
    def compressor(self) -> zstandard.ZstdCompressor:
        return zstandard.ZstdCompressor(level=1, dict_data=self._data, write_dict_id=False)

    @cached_property
    def decompressor(self) -> zstandard.ZstdDecompressor:
        return zstandard.ZstdDecompressor(self._data)


_PLAIN_CONTEXTS = _ZstdContexts(b"")


class ChunkInfo(msgspec.Struct, array_like=True):
    row_count: int
    frame_count: int
    field_names: list[str]
    """Every top-level field of its documents, and possibly of others that were loaded with them."""
    is_training_data: bool
    """Whether its dictionary was trained on it, and so contains parts of its text."""
    dictionary_index: int = 0


class CompressedChunk(NamedTuple):
    info: ChunkInfo
    data: bytes | U8
    frame_row_counts: I64
    frame_sizes: list[int]
    row_ends: U32
    dictionary: bytes


class ChunkRange(NamedTuple):
    """A chunk, or consecutive frames of one."""

    chunk_index: int
    rows: slice
    frames: range


class _FrameTable(NamedTuple):
    """Sequences of Python integers, which are faster to index than arrays."""

    doc_rows: Sequence[int]
    row_ends: Any
    first_rows: list[int]
    offsets: Sequence[int]
    sizes: Sequence[int]
    contexts: list[_ZstdContexts]


def _train_dictionary(stored: bytes) -> _ZstdContexts:
    samples: list[Any] = [stored[start : start + SAMPLE_SIZE] for start in range(0, TRAINING_SIZE, SAMPLE_SIZE)]
    try:
        return _ZstdContexts(
            zstandard.train_dictionary(DICTIONARY_SIZE, samples, k=200, d=8, f=14, accel=4, level=1).as_bytes()
        )
    except zstandard.ZstdError:  # The samples are too uniform or too random.
        return _ZstdContexts(b"")


def confirm_field_names(names: Iterable[str], documents: Iterable[bytes]) -> set[str]:
    """Return those of the top-level `names` that one of the `documents` has, reading no more of them than needed."""
    candidates = set(names)
    unconfirmed = candidates.copy()
    for document in documents:
        unconfirmed.difference_update(_decode_object(document))
        if not unconfirmed:
            break
    return candidates - unconfirmed


class StoredFieldsWriter:
    def __init__(self, container: ContainerWriter, streams: StreamWriter) -> None:
        self._container, self._streams, self._size = container, streams, 0
        self._chunks: list[ChunkInfo] = []
        self._frames: list[I64] = []
        self._row_ends: list[U32] = []
        self._dictionary_indexes = {b"": 0}
        self._contexts, self._training_lock = _PLAIN_CONTEXTS, threading.Lock()

    def compress_chunk(self, stored: bytes, ends: I64, field_names: Iterable[str]) -> CompressedChunk:
        """Thread-safe."""
        with self._training_lock:
            if is_training_data := self._contexts is _PLAIN_CONTEXTS and len(stored) >= TRAINING_SIZE:
                self._contexts = _train_dictionary(stored)
            contexts = self._contexts
        starts = np.concatenate([[0], ends[:-1]])
        first_rows = np.concatenate([[0], np.flatnonzero(np.diff(starts // FRAME_SIZE)) + 1, [len(ends)]])
        offsets, row_counts, view = starts[first_rows[:-1]], first_rows[1:] - first_rows[:-1], memoryview(stored)
        inputs: list[Any] = [view[start:stop] for start, stop in pairwise([*offsets.tolist(), int(ends[-1])])]
        # One call, since each call releases the GIL and may wait milliseconds to reacquire it.
        output: Any = contexts.compressor.multi_compress_to_buffer(inputs)
        frames = [output[i] for i in range(len(inputs))]
        sizes = list(map(len, frames))
        info = ChunkInfo(len(ends), len(offsets), list(field_names), is_training_data)
        row_ends = (ends - offsets.repeat(row_counts)).astype(np.uint32)
        return CompressedChunk(info, b"".join(frames), row_counts, sizes, row_ends, contexts.dictionary)

    def add_chunk(self, chunk: CompressedChunk) -> None:
        sizes = np.array(chunk.frame_sizes)
        self._streams.append(DOCUMENTS, np.frombuffer(chunk.data, np.uint8), sizes.cumsum())
        self._frames.append(np.array([chunk.frame_row_counts, self._size + sizes.cumsum() - sizes, sizes]))
        index = self._dictionary_indexes.setdefault(chunk.dictionary, len(self._dictionary_indexes))
        self._chunks.append(replace(chunk.info, dictionary_index=index))
        self._row_ends.append(chunk.row_ends)
        self._size += len(chunk.data)

    def finish(self, doc_rows: I64) -> None:
        frames = np.concatenate(self._frames, axis=1)
        frames[0] = np.cumsum(frames[0]) - frames[0]
        self._container.put("frames", frames.astype(np.uint32))
        self._container.put("rows", doc_rows.astype(np.uint32))
        self._container.put("row_ends", np.concatenate(self._row_ends))
        for dictionary, index in self._dictionary_indexes.items():
            if index:
                self._container.put(f"dictionary/{index}", dictionary)
        self._container.put("chunks", msgspec.json.encode(self._chunks))


class StoredFieldsReader:
    def __init__(self, container: ContainerReader, streams: StreamReader) -> None:
        self._container, self._streams = container, streams

    @cached_property
    def doc_rows(self) -> U32:
        return self._container.read_array("rows", np.uint32)

    @cached_property
    def row_doc_ids(self) -> I32:
        doc_ids = np.empty(len(self.doc_rows), np.int32)
        doc_ids[self.doc_rows] = np.arange(len(doc_ids), dtype=np.int32)
        return doc_ids

    @cached_property
    def chunks(self) -> list[ChunkInfo]:
        return self._container.read_json("chunks", list[ChunkInfo])

    @cached_property
    def _table(self) -> _FrameTable:
        row_ends, frames = (self._container.read_array(name, np.uint32) for name in ("row_ends", "frames"))
        views = [array.data.cast("B").cast("I") for array in (self.doc_rows, row_ends, *frames.reshape(3, -1))]
        contexts = [_PLAIN_CONTEXTS]
        for index in range(1, max(chunk.dictionary_index for chunk in self.chunks) + 1):
            contexts.append(_ZstdContexts(self._container.read_array(f"dictionary/{index}").tobytes()))
        by_frame = chain.from_iterable([contexts[chunk.dictionary_index]] * chunk.frame_count for chunk in self.chunks)
        return _FrameTable(views[0], views[1], list(views[2]), views[3], views[4], list(by_frame))

    def _read_frame(self, frame: int) -> bytes:
        _, _, _, offsets, sizes, contexts = self._table
        return contexts[frame].decompressor.decompress(
            self._streams.read_item(DOCUMENTS, offsets[frame], sizes[frame]).data
        )

    def read_document(self, doc_id: int) -> bytes:
        doc_rows, row_ends, first_rows, _, _, _ = self._table
        row = doc_rows[doc_id]
        frame = bisect_right(first_rows, row) - 1
        return self._read_frame(frame)[0 if row == first_rows[frame] else row_ends[row - 1] : row_ends[row]]

    def iter_chunks(self) -> Iterator[ChunkRange]:
        row = frame = 0
        for i, chunk in enumerate(self.chunks):
            yield ChunkRange(i, slice(row, row + chunk.row_count), range(frame, frame + chunk.frame_count))
            row, frame = row + chunk.row_count, frame + chunk.frame_count

    def list_copyable_chunks(self, live_docs: Bitset) -> list[bool]:
        """Return for each chunk whether neither it nor its dictionary has text of a deleted document."""
        is_live = [bool(get_bits(live_docs, self.row_doc_ids[chunk.rows]).all()) for chunk in self.iter_chunks()]
        clean = {0} | {chunk.dictionary_index for chunk in compress(self.chunks, is_live) if chunk.is_training_data}
        return [live and chunk.dictionary_index in clean for chunk, live in zip(self.chunks, is_live, strict=True)]

    def split_chunk(self, chunk: ChunkRange, size: int) -> Iterator[ChunkRange]:
        """Yield ranges of about `size` bytes of JSON."""
        step = size // FRAME_SIZE + 1
        row_ranges = pairwise([*(self._table.first_rows[frame] for frame in chunk.frames[::step]), chunk.rows.stop])
        for frame, rows in zip(chunk.frames[::step], row_ranges, strict=True):
            yield ChunkRange(chunk.chunk_index, slice(*rows), range(frame, min(frame + step, chunk.frames.stop)))

    def read_compressed_chunk(self, chunk: ChunkRange) -> CompressedChunk:
        table, frames = self._table, slice(chunk.frames.start, chunk.frames.stop)
        stop = table.offsets[frames.stop] if frames.stop < len(table.offsets) else None
        data = self._streams.read_range(DOCUMENTS, table.offsets[frames.start], stop)
        row_ends = np.asarray(table.row_ends[chunk.rows])
        row_counts = np.diff([*table.first_rows[frames], chunk.rows.stop])
        info, dictionary = self.chunks[chunk.chunk_index], table.contexts[frames.start].dictionary
        return CompressedChunk(info, data, row_counts, list(table.sizes[frames]), row_ends, dictionary)

    def read_documents(self, chunk: ChunkRange) -> list[bytes]:
        first_rows, documents = [*self._table.first_rows[chunk.frames.start : chunk.frames.stop], chunk.rows.stop], []
        for frame, (first_row, stop_row) in zip(chunk.frames, pairwise(first_rows), strict=True):
            data = self._read_frame(frame)
            documents += [data[start:end] for start, end in pairwise([0, *self._table.row_ends[first_row:stop_row]])]
        return documents

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset().union(*(chunk.field_names for chunk in self.chunks))

    def list_docs_with_keys(self, keys: Collection[str]) -> I32:
        """Return the doc ids of the chunks that list one of the top-level `keys`."""
        has_key = [not set(keys).isdisjoint(chunk.field_names) for chunk in self.chunks]
        return self.row_doc_ids.compress(np.repeat(has_key, [chunk.row_count for chunk in self.chunks]))

    def iter_documents(self, doc_ids: I32) -> Iterator[tuple[I32, list[bytes]]]:
        """Yield batches of the distinct `doc_ids` and their JSON, in row order."""
        is_selected = np.zeros(len(self.doc_rows), np.bool_)
        is_selected[self.doc_rows[doc_ids]] = True
        for chunk in self.iter_chunks():
            chunk_doc_ids = self.row_doc_ids[chunk.rows][is_selected[chunk.rows]]
            if len(chunk_doc_ids) >= len(chunk.frames):
                yield chunk_doc_ids, list(compress(self.read_documents(chunk), is_selected[chunk.rows]))
            elif len(chunk_doc_ids):
                yield chunk_doc_ids, list(map(self.read_document, chunk_doc_ids.tolist()))

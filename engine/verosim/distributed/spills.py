"""Spill files, which pass documents from the task that reads them to the task that indexes their shard.

A spill is a temporary container of compressed chunks. Each chunk has the ids and JSON of documents of one shard.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from itertools import count, takewhile
from typing import Any, NamedTuple

import msgspec
import zstandard

from verosim.indexer.config import WriterConfig
from verosim.indexer.documents_writer import compute_shards
from verosim.schema.document_batch import DocumentBatch, RejectedRecord, slice_documents
from verosim_storage.container import ContainerWriter, FileRef
from verosim_storage.directory import Directory

COMPRESSION_LEVEL = -1
DOCUMENT_OVERHEAD_BYTES = 120
"""The memory of a document's Python objects, in addition to its JSON."""


class ChunkWriter:
    """Writes numbered sequences of values to a temporary container, which the first value creates."""

    def __init__(self, directory: Directory) -> None:
        self._directory, self._chunk_counts = directory, Counter[int]()
        self._container: ContainerWriter | None = None
        self._compress = zstandard.ZstdCompressor(COMPRESSION_LEVEL).compress

    def append_chunk(self, sequence: int, value: Any) -> None:
        self._container = self._container or self._directory.create_container("tmp")
        self._container.put(f"{sequence}/{self._chunk_counts[sequence]}", self._compress(msgspec.msgpack.encode(value)))
        self._chunk_counts[sequence] += 1

    def finish(self) -> FileRef | None:
        return self._container.finish() if self._container else None


def read_chunks[Value](directory: Directory, file: FileRef, sequence: int, value_type: type[Value]) -> Iterator[Value]:
    container = directory.open_container(file)
    for name in takewhile(set(container.iter_names()).__contains__, (f"{sequence}/{i}" for i in count())):
        yield msgspec.msgpack.decode(zstandard.decompress(container.read_array(name).data), type=value_type)


def write_rejects(writer: ChunkWriter, records: list[RejectedRecord]) -> None:
    writer.append_chunk(0, json.dumps(list(map(astuple, records))))  # msgspec rejects a file name that is not Unicode.


def read_rejects(directory: Directory, file: FileRef) -> Iterator[list[RejectedRecord]]:
    return ([RejectedRecord(*row) for row in json.loads(chunk)] for chunk in read_chunks(directory, file, 0, str))


class Spill(NamedTuple):
    file: FileRef
    shard_sizes: dict[int, int]
    """The bytes of JSON of each non-empty shard."""


def write_spill(config: WriterConfig, batches: Iterator[DocumentBatch]) -> Spill | None:
    """Consume few enough `batches` that spills can be distributed evenly among tasks. Return None at their end."""
    writer, budget, memory_bytes = ChunkWriter(config.directory), config.budget, 0
    pending_chunks: defaultdict[int, tuple[list[str], list[bytes]]] = defaultdict(lambda: ([], []))
    shard_sizes, written_sizes = Counter[int](), Counter[int]()
    for batch in batches:
        shards = compute_shards(batch.ids, config.settings.shards)
        documents = slice_documents(batch.stored, batch.stored_ends)
        for shard in set(shards.tolist()):
            rows, (pending_ids, pending_documents) = (shards == shard).nonzero()[0].tolist(), pending_chunks[shard]
            shard_documents = list(map(documents.__getitem__, rows))
            pending_ids += map(batch.ids.__getitem__, rows)
            pending_documents += shard_documents
            shard_sizes[shard] += sum(map(len, shard_documents))
            if shard_sizes[shard] - written_sizes[shard] >= budget.batch_bytes * 3 // 4:
                writer.append_chunk(shard, pending_chunks.pop(shard))
                written_sizes[shard] = shard_sizes[shard]
        memory_bytes += len(batch.stored) + DOCUMENT_OVERHEAD_BYTES * len(batch.ids)
        if memory_bytes >= budget.segment_bytes // 8:
            break
    for shard, chunk in pending_chunks.items():
        writer.append_chunk(shard, chunk)
    return Spill(file, dict(shard_sizes)) if (file := writer.finish()) else None

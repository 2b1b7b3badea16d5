"""Imports a CIFF file into a lean index.

The file has its postings before its document records, and may be a pipe. It is therefore spooled to temporary files,
from which the postings are transposed into term vectors for as many documents at a time as the memory budget allows.
"""

import logging
from array import array
from collections.abc import Iterator
from itertools import pairwise
from os import PathLike
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from verosim.arrays import I32, I64
from verosim.errors import InputError, UnsupportedError
from verosim.formats.ciff import CiffReader, PostingsList, read_ciff
from verosim.indexer.config import DuplicatePolicy
from verosim.indexer.documents_writer import ShardedBatch, compute_shards, write_segments
from verosim.indexer.segment_writer import TermVectorBatch
from verosim.indexer.transaction import Transaction
from verosim.jit.compiler import kernel
from verosim.schema.limits import MAX_ID_BYTES
from verosim_storage.errors import translate_os_errors

MAX_DOCUMENT_LENGTH = 1 << 24
MAX_TERM_LENGTH = 8000
# Memory estimates: bytes per token, the overhead of a document in tokens, and that of a postings list in postings.
BYTES_PER_TOKEN, DOCUMENT_OVERHEAD, LIST_OVERHEAD = 80, 32, 32

logger = logging.getLogger("verosim")


def import_ciff(transaction: Transaction, source: str | PathLike[str], policy: DuplicatePolicy) -> int:
    settings, path, budget = transaction.settings, transaction.directory.path, transaction.config.budget
    if not settings.lean:
        raise UnsupportedError("a CIFF file has no text or positions, so it needs an index created with lean=True")
    with translate_os_errors("write in", path), TemporaryFile(dir=path) as postings, TemporaryFile(dir=path) as ids:
        spool = _CiffSpool(postings, ids, str(source))
        with read_ciff(source) as ciff:
            spool.write_postings(ciff, budget.batch_bytes // 4)
            spool.write_records(ciff)
        batches = spool.iter_batches(budget.segment_bytes // BYTES_PER_TOKEN, settings.shards)
        segments = write_segments(transaction.config, batches, policy)
    transaction.add_segments(segments, policy)
    transaction.commit()
    if ciff.header.num_postings_lists < ciff.header.total_postings_lists:
        logger.warning(
            f"{source} has only a subset of its collection's terms; the default model and absolute discounting need "
            "all, so search with another, such as dirichlet or bm25"
        )
    return ciff.header.num_docs


@kernel
def scatter_postings(
    ends: I64, rows: I32, frequencies: I32, first_term_id: int, cursors: I64, tokens: I32, used_terms: I64
) -> int:
    """Write each term's id once per occurrence at the cursors of its rows, and skip rows with a negative cursor.

    The written terms get ids from `first_term_id`, and are listed in `used_terms`. Return their count.
    """
    used_count = start = 0
    for term in range(len(ends)):
        is_used = False
        for i in range(start, ends[term]):
            cursor = cursors[rows[i]]
            if cursor >= 0:
                for token in range(cursor, cursor + frequencies[i]):
                    tokens[token] = first_term_id + used_count
                cursors[rows[i]], is_used = cursor + frequencies[i], True
        used_terms[used_count], start = term, ends[term]
        used_count += is_used
    return used_count


class _CiffSpool:
    """A row is the index of a document record. Postings without a record share the row after the last."""

    def __init__(self, postings_file: IO[bytes], ids_file: IO[bytes], source: str) -> None:
        self._postings_file, self._ids_file, self._source, self._chunk_count = postings_file, ids_file, source, 0

    def write_postings(self, ciff: CiffReader, max_chunk_size: int) -> None:
        chunk, chunk_size, invalid_count = [], 0, 0
        for postings in ciff.postings_lists():
            if not postings.term or "\0" in postings.term or len(postings.term) > MAX_TERM_LENGTH:
                invalid_count += 1
                continue
            chunk.append(postings)
            chunk_size += len(postings.docs) + len(postings.term) + LIST_OVERHEAD
            if chunk_size > max_chunk_size:
                self._write_chunk(chunk)
                chunk, chunk_size = [], 0
        if chunk:
            self._write_chunk(chunk)
        if invalid_count:
            logger.warning(f"{self._source}: skipped {invalid_count:,} terms that are empty, too long or contain NUL")

    def _write_chunk(self, chunk: list[PostingsList]) -> None:
        np.save(self._postings_file, np.frombuffer("\0".join(postings.term for postings in chunk).encode(), np.uint8))
        np.save(self._postings_file, np.cumsum([len(postings.docs) for postings in chunk]))
        np.save(self._postings_file, np.concatenate([postings.docs for postings in chunk], dtype=np.int32))
        np.save(self._postings_file, np.concatenate([postings.tfs for postings in chunk], dtype=np.int32))
        self._chunk_count += 1

    def write_records(self, ciff: CiffReader) -> None:
        doc_ids, lengths, id_offsets = array("q"), array("q"), array("q", [0])
        for doc_id, external_id, length in ciff.doc_records():
            encoded_id = external_id.encode()
            if not 0 < len(encoded_id) <= MAX_ID_BYTES or 0 in encoded_id:
                raise InputError(
                    f"{self._source}: the id of document {doc_id} must have 1 to {MAX_ID_BYTES:,} bytes and no NUL"
                )
            doc_ids.append(doc_id)
            lengths.append(length)
            id_offsets.append(id_offsets[-1] + self._ids_file.write(encoded_id + b"\0"))
        self._doc_ids, self._lengths, self._id_offsets = np.asarray(doc_ids), np.asarray(lengths), id_offsets
        self._token_counts = self._count_tokens()

    def _read_chunks(self) -> Iterator[tuple[list[bytes], I64, I32, I32]]:
        """Yield each chunk's terms, the ends of their postings, and the postings' rows and frequencies."""
        doc_ids, row_count = self._doc_ids, len(self._doc_ids)
        self._postings_file.seek(0)
        for _ in range(self._chunk_count):
            terms, ends, rows, frequencies = (np.load(self._postings_file) for _ in range(4))
            if row_count and doc_ids[-1] != row_count - 1:  # The doc ids have gaps, so they differ from the rows.
                indexes = np.minimum(doc_ids.searchsorted(rows), row_count - 1)
                rows = np.where(doc_ids[indexes] == rows, indexes, row_count).astype(np.int32)
            yield terms.tobytes().split(b"\0"), ends, np.minimum(rows, row_count), frequencies

    def _count_tokens(self) -> I64:
        token_counts = np.zeros(len(self._doc_ids) + 1, np.int64)
        for _, _, rows, frequencies in self._read_chunks():
            np.add.at(token_counts, rows, frequencies.astype(np.int64))
        if token_counts[-1]:
            logger.warning(f"{self._source}: skipped the postings of documents that have no record")
        if (is_too_long := np.maximum(token_counts[:-1], self._lengths) > MAX_DOCUMENT_LENGTH).any():
            doc_id = self._doc_ids[is_too_long.argmax()]
            raise InputError(f"{self._source}: document {doc_id} exceeds the limit of {MAX_DOCUMENT_LENGTH:,} tokens")
        return token_counts[:-1]

    def iter_batches(self, max_tokens: int, shard_count: int) -> Iterator[ShardedBatch]:
        boundaries = np.flatnonzero(np.diff((self._token_counts + DOCUMENT_OVERHEAD).cumsum() // max_tokens)) + 1
        for start, stop in pairwise([0, *boundaries.tolist(), len(self._doc_ids)] if len(self._doc_ids) else []):
            batch = self._read_term_vectors(start, stop)
            yield [(0, batch)] if shard_count == 1 else list(_split_by_shard(batch, shard_count))

    def _read_term_vectors(self, start: int, stop: int) -> TermVectorBatch:
        ends, cursors = self._token_counts[start:stop].cumsum(), np.full(len(self._doc_ids) + 1, -1)
        cursors[start:stop] = ends - self._token_counts[start:stop]
        tokens, terms = np.zeros(ends[-1], np.int32), [b""]
        for chunk_terms, list_ends, rows, frequencies in self._read_chunks():
            used_terms = np.empty(len(list_ends), np.int64)
            used_count = scatter_postings(list_ends, rows, frequencies, len(terms), cursors, tokens, used_terms)
            terms += map(chunk_terms.__getitem__, used_terms[:used_count].tolist())
        self._ids_file.seek(self._id_offsets[start])
        ids = self._ids_file.read(self._id_offsets[stop] - self._id_offsets[start] - 1).decode().split("\0")
        return TermVectorBatch(ids, b"\0".join([*terms, b""]), tokens, ends, self._lengths[start:stop])


def _split_by_shard(batch: TermVectorBatch, shard_count: int) -> Iterator[tuple[int, TermVectorBatch]]:
    shards, terms = compute_shards(batch.ids, shard_count), batch.packed_terms.split(b"\0")
    sizes = np.diff(batch.ends, prepend=0)
    for shard in np.unique(shards).tolist():
        mask = shards == shard
        used_terms, tokens = np.unique(batch.tokens[mask.repeat(sizes)], return_inverse=True)
        ids = [batch.ids[row] for row in np.flatnonzero(mask).tolist()]
        packed = b"".join(terms[term] + b"\0" for term in used_terms.tolist())
        yield shard, TermVectorBatch(ids, packed, tokens.astype(np.int32), sizes[mask].cumsum(), batch.lengths[mask])

"""Buffers analyzed documents in memory, and flushes them as one segment."""

from concurrent.futures import Executor
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from verosim.analysis.analyzer import STOP_WORD_PREFIX
from verosim.arrays import I32, I64
from verosim.codec.doc_values.segment_columns import PreparedColumns, prepare_columns
from verosim.codec.segment import END_POSITION, LENGTH, DocumentLengths, SegmentCore, SegmentSerializer, sort_ids
from verosim.codec.stored_fields import CompressedChunk
from verosim.codec.term_encoder import EncodedTerms, SegmentLayout, encode_terms
from verosim.indexer.config import WriterConfig
from verosim.indexer.inverter import ForwardIndex, InvertedIndex, compute_norms, invert_documents, read_term_range
from verosim.indexer.term_hash import TermHash
from verosim.indexer.vocabulary import Vocabulary, build_vocabulary
from verosim.schema.document_batch import DocumentBatch

# Memory at the peak of a flush.
BYTES_PER_TOKEN, BYTES_PER_WORD, BYTES_PER_DOCUMENT, BYTES_PER_FIELD, BYTES_PER_ID_BYTE = 10, 170, 130, 48, 3
MAX_INVERTER_THREADS = 4
"""Each thread has a state for every term."""


class TermVectorBatch(NamedTuple):
    """Documents that are already terms, without order, as in a CIFF file."""

    ids: list[str]
    packed_terms: bytes
    tokens: I32
    ends: I64
    lengths: I64
    """A length may exceed the token count if the source lists only some terms."""


class AnalyzedBatch(NamedTuple):
    doc_count: int
    packed_ids: bytes
    fields: list[str]
    tokens: I32
    ends: I64
    """The end in `tokens` of each field of each document, or of each document if `fields` is empty."""
    min_lengths: I64 | None = None
    chunk: CompressedChunk | None = None
    columns: PreparedColumns | None = None


class SegmentWriter:
    def __init__(self, config: WriterConfig) -> None:
        self._settings, self._range_size = config.settings, 2 * config.budget.batch_bytes
        self._analyzers = list(dict.fromkeys(map(config.settings.get_analyzer, config.settings.searched_fields)))
        self._term_hashes = [TermHash(analyzer, config.settings.lean) for analyzer in self._analyzers]
        self._batches: list[AnalyzedBatch] = []
        self._batch_bytes = self._inversion_bytes = 0
        self.submitted_doc_count = 0
        self.serializer = SegmentSerializer(config.directory.create_container("segment"), config.settings)

    @property
    def memory_bytes(self) -> int:
        # The columns are written and released before the tokens are inverted.
        column_bytes = max(self.serializer.doc_values.memory_bytes - self._inversion_bytes, 0)
        word_count = sum(term_hash.word_count for term_hash in self._term_hashes)
        return self._batch_bytes + column_bytes + BYTES_PER_WORD * word_count

    def analyze_batch(self, batch: DocumentBatch | TermVectorBatch) -> AnalyzedBatch:
        """Analyze and compress. Thread-safe."""
        doc_count, packed_ids = len(batch.ids), "\0".join([*batch.ids, ""]).encode()
        if isinstance(batch, TermVectorBatch):
            # As in analysis, so that no term is taken for a stop word.
            terms = batch.packed_terms.replace(STOP_WORD_PREFIX.encode(), "\ufffd".encode())
            tokens = batch.tokens + np.int32(self._term_hashes[0].add_terms(terms))
            return AnalyzedBatch(
                doc_count, packed_ids, [], tokens * np.int32(len(self._term_hashes)), batch.ends, batch.lengths
            )
        fields = [name for name in self._settings.searched_fields if name in batch.texts]
        columns = [batch.texts[name] for name in fields] or [[b""] * doc_count]
        if len(self._term_hashes) > 1 and fields:
            tokens, ends = self._analyze_by_field(fields, columns)
        else:
            tokens, ends = self._term_hashes[0].add_texts(_interleave_texts(columns))
        if self._settings.lean:
            return AnalyzedBatch(doc_count, packed_ids, [], tokens, ends[len(columns) - 1 :: len(columns)].copy())
        chunk = self.serializer.stored_fields.compress_chunk(batch.stored, batch.stored_ends, batch.fields)
        doc_values = prepare_columns(self._settings, batch)
        return AnalyzedBatch(doc_count, packed_ids, fields, tokens, ends, chunk=chunk, columns=doc_values)

    def _analyze_by_field(self, fields: list[str], columns: list[list[bytes]]) -> tuple[I32, I64]:
        """Analyze each field with its own analyzer, and interleave the tokens by document."""
        indexes = [self._analyzers.index(self._settings.get_analyzer(field)) for field in fields]
        by_field = [self._term_hashes[index].add_texts(texts) for index, texts in zip(indexes, columns, strict=True)]
        counts = np.stack([np.diff(ends, prepend=0) for _, ends in by_field], axis=1)
        ends = counts.cumsum().reshape(counts.shape)
        tokens = np.empty(ends[-1, -1], np.int32)
        for i, (index, (word_ids, field_ends)) in enumerate(zip(indexes, by_field, strict=True)):
            targets = (ends[:, i] - field_ends).repeat(counts[:, i]) + np.arange(len(word_ids))
            tokens[targets] = word_ids * len(self._term_hashes) + index
        return tokens, ends.reshape(-1)

    def add_batch(self, batch: AnalyzedBatch) -> None:
        """Batches are added in input order."""
        self._batches.append(batch._replace(chunk=None, columns=None))
        self._batch_bytes += BYTES_PER_TOKEN * len(batch.tokens) + BYTES_PER_ID_BYTE * len(batch.packed_ids)
        self._batch_bytes += BYTES_PER_DOCUMENT * batch.doc_count + BYTES_PER_FIELD * len(batch.ends)
        self._inversion_bytes += BYTES_PER_TOKEN * len(batch.tokens) - batch.tokens.nbytes
        if batch.chunk is not None and batch.columns is not None:
            self.serializer.stored_fields.add_chunk(batch.chunk)
            self.serializer.doc_values.add_batch(batch.columns)

    def flush(self, executor: Executor, thread_count: int, keep_first: bool) -> SegmentCore:
        """Write the segment, releasing each buffer as early as possible to keep the peak within the budget."""
        batches, serializer = self._batches, self.serializer
        thread_count = min(thread_count, MAX_INVERTER_THREADS, len(batches))
        sorted_ids = executor.submit(sort_ids, [batch.packed_ids for batch in batches])
        vocabulary = build_vocabulary(self._term_hashes, executor)
        fields = [name for name in self._settings.searched_fields if any(name in batch.fields for batch in batches)]
        lengths = _compute_lengths(batches, vocabulary.counted_terms, fields, executor, thread_count)
        rows, layout = serializer.write_documents(sorted_ids.result(), lengths, keep_first, executor)
        forward = ForwardIndex(word_infos=vocabulary.word_infos)
        forward.addresses = _get_token_addresses(batches, lengths.position_counts)[rows]
        forward.token_counts = lengths.position_counts[rows]
        # Kernels read the tokens by address, so a thread that outlives an interruption must keep them alive.
        vars(forward)["token_arrays"] = [batch.tokens for batch in batches]
        del lengths, sorted_ids
        inverted = invert_documents(forward, vocabulary, not self._settings.lean, executor, thread_count)
        batches.clear()
        del vars(forward)["token_arrays"]
        is_used = inverted.term_offsets[1:] > inverted.term_offsets[:-1]
        encode = partial(_encode_range, layout, vocabulary, inverted)
        for encoded in executor.map(
            encode, _split_terms(inverted, np.flatnonzero(is_used), self._range_size), buffersize=2 * thread_count
        ):
            serializer.write_terms(encoded)
        words = vocabulary.words._replace(term_indexes=(is_used.cumsum() - 1)[vocabulary.words.term_indexes])
        return serializer.finish(words, fields, bool(is_used[vocabulary.boundary_term_id]))


def _interleave_texts(columns: list[list[bytes]]) -> list[bytes]:
    """Order the texts by document. `zip` would allocate a tuple for each, which triggers garbage collections."""
    if len(columns) == 1:
        return columns[0]
    texts = [b""] * (len(columns) * len(columns[0]))
    for index, column in enumerate(columns):
        texts[index :: len(columns)] = column
    return texts


def _split_terms(inverted: InvertedIndex, term_ids: I64, range_size: int) -> list[I64]:
    """Partition `term_ids` into ranges with about `range_size` bytes of occurrences."""
    ranges = (4 * inverted.term_offsets[term_ids] + 16 * term_ids) // range_size
    bounds = [0, *(np.flatnonzero(ranges[1:] != ranges[:-1]) + 1).tolist(), len(term_ids)]
    return [term_ids[start:stop] for start, stop in pairwise(bounds) if start < stop]


def _encode_range(
    layout: SegmentLayout, vocabulary: Vocabulary, inverted: InvertedIndex, term_ids: I64
) -> EncodedTerms:
    return encode_terms(layout, read_term_range(inverted, vocabulary, layout, term_ids))


def _compute_lengths(
    batches: list[AnalyzedBatch], term_ids: I32, fields: list[str], executor: Executor, thread_count: int
) -> DocumentLengths:
    def process_partition(partition: int) -> list[DocumentLengths]:
        last_seen, serial, results = np.zeros(len(term_ids), np.int32), 1, []
        for batch in batches[len(batches) * partition // thread_count : len(batches) * (partition + 1) // thread_count]:
            counts, distinct_counts = np.empty(3 * len(batch.ends), np.int64), np.empty(batch.doc_count, np.int64)
            compute_norms(batch.tokens, batch.ends, term_ids, last_seen, serial, counts, distinct_counts)
            serial += len(batch.ends)
            by_field = counts.reshape(batch.doc_count, -1, 3)
            lengths, position_counts = by_field[:, :, LENGTH].sum(axis=1), by_field[:, :, END_POSITION].sum(axis=1)
            if batch.min_lengths is not None:
                lengths = np.maximum(lengths, batch.min_lengths)
            field_norms = np.zeros((batch.doc_count, len(fields) if len(fields) > 1 else 0, 3), np.int32)
            if len(fields) > 1 and batch.fields:
                field_norms[:, [fields.index(name) for name in batch.fields]] = by_field
                field_norms[:, :, END_POSITION] = field_norms[:, :, END_POSITION].cumsum(axis=1)
            results.append(DocumentLengths(position_counts, lengths, distinct_counts, field_norms))
        return results

    by_batch = chain.from_iterable(executor.map(process_partition, range(thread_count)))
    return DocumentLengths(*map(np.concatenate, zip(*by_batch, strict=True)))


def _get_token_addresses(batches: list[AnalyzedBatch], token_counts: I64) -> I64:
    """Return the address of each row's tokens."""
    batch_starts = np.cumsum([0, *(len(batch.tokens) for batch in batches[:-1])])
    bases = np.array([batch.tokens.ctypes.data for batch in batches]) - 4 * batch_starts
    addresses: I64 = bases.repeat([batch.doc_count for batch in batches]) + 4 * (token_counts.cumsum() - token_counts)
    return addresses

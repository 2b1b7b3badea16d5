"""The Python side of the MaxScore kernels, and the per-thread buffers that they work in."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verosim.arrays import EMPTY_F64, EMPTY_I64, F64, I32, I64, Bitset
from verosim.codec.postings import ComputedPostings, PostingsReader, create_postings_reader
from verosim.errors import QueryError
from verosim.jit.intrinsics import PADDING
from verosim.reader.index_reader import IndexReader
from verosim.search.maxscore import query_loop
from verosim.search.maxscore.block_scorer import MAX_TERMS, create_block_scorer
from verosim.search.maxscore.mixtures import create_mixture_state
from verosim.search.maxscore.query_terms import ClauseFields, create_query_terms
from verosim.search.maxscore.top_k import create_top_k_queue
from verosim.search.top_docs import TopDocs
from verosim.similarity.block_bounds import BlockBounds

NO_FIELDS = ClauseFields()


class TermBatch(NamedTuple):
    """Queries that are weighted sums of terms. `QueryTerms` describes the arrays."""

    packed_terms: bytes
    clause_ends: I64
    max_clause_count: int
    weights: F64 = EMPTY_F64
    statistics: F64 = EMPTY_F64
    computed_lists: Sequence[ComputedPostings] = ()
    fields: ClauseFields | None = None
    bounds: BlockBounds | None = None
    """The block bounds of a mixture, for a batch that is searched without a scorer."""


class MaxScoreRunner:
    """Calls the kernels. Buffers grow on demand and shrink after a very large query, and results are copies."""

    def __init__(self) -> None:
        self._max_terms = self._max_segments = self._max_blocks = self._max_k = -1
        self._max_queries = self._max_hits = self._max_id_size = -1
        self.state = query_loop.MaxScoreState(priority_starts=np.empty(query_loop.PRIORITY_COUNT + 2, np.int32))
        self._hits = query_loop.HitBuffer()
        self._doc_ids = np.empty(0, np.int32)

    def _reserve_terms(self, reader: IndexReader, term_count: int) -> query_loop.MaxScoreState:
        state, is_oversized = self.state, self._max_terms > 1024 and term_count < 256
        if (
            term_count > self._max_terms
            or len(reader.segments) > self._max_segments
            or reader.block_count > self._max_blocks
            or is_oversized
        ):
            if term_count > MAX_TERMS:
                raise QueryError(f"the query expands to more than {MAX_TERMS:,} terms")
            # Each capacity is invalidated while its arrays are replaced, in case of an interruption.
            terms = min(max(2 * term_count, 64, 0 if is_oversized else self._max_terms), MAX_TERMS)
            self._max_terms = -1
            segments, blocks = 2 * len(reader.segments) + 16, reader.block_count * 5 // 4 + 64
            postings = create_postings_reader(terms * segments, terms * (blocks + segments))
            state.query = create_query_terms(terms, blocks, postings)
            state.block_scorer, state.upper_bounds = create_block_scorer(terms, blocks), np.empty(blocks)
            state.mixtures = create_mixture_state(blocks)
            state.max_frequencies, state.priorities, state.block_order = np.empty((3, blocks), np.int32)
            self._max_segments, self._max_blocks, self._max_terms = segments, blocks, terms
        return state

    def _reserve_hits(self, k: int, query_count: int, id_size: int) -> query_loop.HitBuffer:
        hits, hit_count = self._hits, k * query_count
        if k > self._max_k or self._max_k > 1 << 16 > k:
            self._max_k = -1
            self.state.queue, self._max_k = create_top_k_queue(k), k
        if query_count > self._max_queries:
            self._max_queries, hits.ends = -1, np.zeros(2 * query_count + 2, np.int64)
            self._ends, self._max_queries = hits.ends.data, query_count
        if hit_count > self._max_hits or id_size > self._max_id_size or self._max_hits > 1 << 20 > hit_count:
            self._max_hits, hits.packed_ids = -1, np.empty(id_size + PADDING, np.uint8)
            hits.scores, hits.doc_ids = np.empty(hit_count), np.empty(hit_count, np.int32)
            self._packed_ids, self._max_id_size, self._max_hits = hits.packed_ids.data, id_size, hit_count
        return hits

    def get_postings_reader(self, reader: IndexReader, term_count: int) -> PostingsReader:
        return self._reserve_terms(reader, term_count).query.postings

    def get_doc_id_buffer(self, reader: IndexReader) -> I32:
        """Return scratch space for all doc ids of `reader`."""
        if len(self._doc_ids) < reader.max_doc:
            self._doc_ids = np.empty(reader.max_doc * 5 // 4, np.int32)
        return self._doc_ids

    def _copy_hits(self, query_count: int, id_table: NDArray[np.object_] | None = None) -> list[TopDocs]:
        hit_count, id_size = self._ends[2 * query_count], self._ends[2 * query_count + 1]
        packed_ids, scores = self._packed_ids[:id_size].tobytes(), self._hits.scores[:hit_count].copy()
        if query_count == 1:
            return [TopDocs(packed_ids, scores)]
        ends = self._ends[: 2 * query_count + 2].tolist()
        ids = None if id_table is None else id_table.take(self._hits.doc_ids[:hit_count]).tolist()
        return [
            TopDocs(packed_ids[id_start:id_stop], scores[start:stop], None, None, ids[start:stop] if ids else None)
            for (start, stop), (id_start, id_stop) in zip(pairwise(ends[::2]), pairwise(ends[1::2]), strict=True)
        ]

    def search_batch(
        self,
        reader: IndexReader,
        bounds: BlockBounds,
        batch: TermBatch,
        accepted_docs: Bitset | None,
        k: int,
        rank_all: bool,
        with_doc_ids: bool = False,
        id_table: NDArray[np.object_] | None = None,
    ) -> list[TopDocs]:
        """`with_doc_ids` applies to a batch of one query, and `id_table`, which decodes the ids, to a larger one."""
        k, accepted = min(k, reader.live_count) or 1, EMPTY_I64 if accepted_docs is None else accepted_docs
        query_count = len(batch.clause_ends)
        hits = self._reserve_hits(k, query_count, query_count * reader.get_max_packed_id_size(k))
        self._run_query_loop(reader, bounds, batch, hits, accepted, k, rank_all)
        results = self._copy_hits(query_count, id_table)
        if with_doc_ids:
            results[0].doc_ids = hits.doc_ids[: len(results[0].scores)].copy()
        return results

    def score_documents(self, reader: IndexReader, bounds: BlockBounds, batch: TermBatch, doc_ids: I32) -> F64:
        """`batch` has one query."""
        hits = query_loop.HitBuffer(doc_ids=np.ascontiguousarray(doc_ids, np.int32), scores=np.empty(len(doc_ids)))
        self._run_query_loop(reader, bounds, batch, hits, EMPTY_I64, 0, False)
        return hits.scores

    def _run_query_loop(
        self,
        reader: IndexReader,
        bounds: BlockBounds,
        batch: TermBatch,
        hits: query_loop.HitBuffer,
        accepted: Bitset,
        k: int,
        rank_all: bool,
    ) -> None:
        terms, ends, max_clause_count, weights, statistics, computed, fields, _ = batch
        state, arrays, fields = self._reserve_terms(reader, max_clause_count), reader.arrays, fields or NO_FIELDS
        if computed:
            state.query.computed_lists = list(computed)
        query_loop.search_batch(
            state, hits, arrays, bounds, terms, ends, weights, statistics, fields, len(computed), accepted, k, rank_all
        )
        if computed:
            state.query.computed_lists = []

    def select_top_k(self, reader: IndexReader, doc_ids: I32, scores: F64, k: int) -> TopDocs:
        k = min(k, len(doc_ids)) or 1
        hits = self._reserve_hits(k, 1, reader.get_max_packed_id_size(k))
        query_loop.select_hits(self.state.queue, hits, reader.arrays, doc_ids, scores, k)
        return self._copy_hits(1)[0]


class _ThreadRunner(threading.local):
    """Holds the runner instead of being it, since attributes of thread-local objects are slow."""

    def __init__(self) -> None:
        self.runner = MaxScoreRunner()


_thread_state = _ThreadRunner()


def get_thread_runner() -> MaxScoreRunner:
    return _thread_state.runner

"""Keeps one live document for each external id."""

import numpy as np

from verosim.arrays import Bitset
from verosim.codec.id_index import find_segment_doc, read_segment_id
from verosim.codec.segment_arrays import ReaderArrays
from verosim.indexer.config import DuplicatePolicy, create_duplicate_error
from verosim.jit.bitsets import get_bit, list_doc_ids, set_bit
from verosim.jit.compiler import kernel
from verosim.jit.intrinsics import shift_right
from verosim.jit.strings import hash_string
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader


@kernel
def _find_superseded_docs(
    reader: ReaderArrays, first_new: int, keep_first: bool, bloom_filter: Bitset, out: Bitset
) -> None:
    """`bloom_filter` saves most ids a lookup in every earlier new segment."""
    for i in range(first_new, len(reader.doc_bases)):
        segment = reader.segments[i]
        for doc_id in range(64 * len(segment.live_docs)):
            if not get_bit(segment.live_docs, doc_id):
                continue
            external_id = read_segment_id(segment.core, doc_id)
            hash_code = hash_string(external_id)
            bit = shift_right(hash_code, 24) & (64 * len(bloom_filter) - 1)
            for earlier in range(i if get_bit(bloom_filter, bit) else first_new):
                duplicate = find_segment_doc(reader.segments[earlier], external_id, hash_code)
                if duplicate >= 0:
                    set_bit(out, reader.doc_bases[i] + doc_id if keep_first else reader.doc_bases[earlier] + duplicate)
            set_bit(bloom_filter, bit)


def deduplicate_segments(
    old: list[SegmentReader], new: list[SegmentReader], policy: DuplicatePolicy, memory_bytes: int
) -> list[SegmentReader]:
    """Return the old and the new segments of one shard, with their superseded documents deleted."""
    if len(old) + len(new) < 2:
        return old + new
    reader, word_count = IndexReader(old + new), max(1, min(sum(s.entry.live_count for s in new), memory_bytes // 16))
    superseded, bloom_filter = reader.create_empty_bitset(), np.zeros(1 << (word_count.bit_length() - 1), np.int64)
    _find_superseded_docs(reader.arrays, len(old), policy != "replace", bloom_filter, superseded)
    doc_ids = list_doc_ids(superseded)
    if policy == "fail" and len(doc_ids):
        raise create_duplicate_error(reader.read_external_ids(doc_ids[:1])[0])
    return reader.apply_deletions(doc_ids)

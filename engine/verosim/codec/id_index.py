"""A segment's external ids: their text in doc id order, and a hash table from external id to doc id.

Each group of 16 doc ids has a 32-bit offset into the text, and the 16-bit end of each id relative to that. A bucket has
its start among the entries, which are 12 bits of the hash above 20 bits of doc id.
"""

import numpy as np

from verosim.arrays import I32, I64, U8, U32, Bytes
from verosim.codec.segment_arrays import (
    BLOCK_BITS,
    DOC_ID_BITS,
    MAX_SEGMENT_DOCS,
    LiveSegmentArrays,
    ReaderArrays,
    SegmentArrays,
)
from verosim.codec.streams import ID_BUCKETS, ID_ENTRIES, ID_GROUPS, ID_TEXT, StreamWriter, load_item
from verosim.jit.bitsets import get_bit
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import PADDING, get_address, prefetch, shift_right, view_u16, view_u32
from verosim.jit.strings import append_bytes, append_terminated, compare_strings, hash_string, read_string

GROUP_SIZE = 16
GROUP_BYTES = 4 + 2 * GROUP_SIZE


def get_bucket_count(doc_count: int) -> int:
    return doc_count // GROUP_SIZE + 1


@inline_kernel
def _get_bucket(hash_code: int, bucket_count: int) -> int:
    return (shift_right(hash_code, 32) * bucket_count) >> 32


@inline_kernel
def _get_fingerprint(hash_code: int) -> int:
    return (hash_code >> DOC_ID_BITS) & 0xFFF


@kernel
def _build_index(packed: Bytes, offsets: I64, rows: I64, text: U8, hashes: I64, buckets: U32, entries: U32) -> None:
    size, bucket_count = 0, len(buckets) - 1
    for doc_id in range(len(rows)):
        external_id = packed[offsets[rows[doc_id]] : offsets[rows[doc_id] + 1] - 1]
        size = append_bytes(text, size, external_id)
        hashes[doc_id] = hash_string(external_id)
        buckets[_get_bucket(hashes[doc_id], bucket_count)] += 1
    for bucket in range(bucket_count):
        buckets[bucket + 1] += buckets[bucket]
    for doc_id in range(len(rows)):
        bucket = _get_bucket(hashes[doc_id], bucket_count)
        buckets[bucket] -= 1
        entries[buckets[bucket]] = (_get_fingerprint(hashes[doc_id]) << DOC_ID_BITS) | doc_id


def write_ids(streams: StreamWriter, packed: bytes, packed_offsets: I64, rows: I64) -> None:
    """Write packed external ids, of which doc id d has the one at index `rows[d]`."""
    sizes = np.zeros((-(-len(rows) // GROUP_SIZE), GROUP_SIZE), np.uint16)
    sizes.reshape(-1)[: len(rows)] = (packed_offsets[1:] - packed_offsets[:-1] - 1)[rows]
    groups = np.empty(len(sizes), [("offset", "<u4"), ("ends", "<u2", GROUP_SIZE)])
    groups["ends"] = ends = sizes.cumsum(axis=1, dtype=np.uint16)
    group_ends = ends[:, -1].cumsum(dtype=np.int64)
    groups["offset"], text = group_ends - ends[:, -1], np.empty(group_ends[-1] + PADDING, np.uint8)
    buckets, entries = np.zeros(get_bucket_count(len(rows)) + 1, np.uint32), np.empty(len(rows), np.uint32)
    _build_index(packed, packed_offsets, rows, text, np.empty(len(rows), np.int64), buckets, entries)
    streams.append_rows(ID_GROUPS, groups, 1024)
    streams.append(ID_TEXT, text[: group_ends[-1]], group_ends)
    streams.append(ID_BUCKETS, buckets)
    streams.append(ID_ENTRIES, entries, 4 * buckets.astype(np.int64))


@inline_kernel
def _get_group_address(segment: SegmentArrays, doc_id: int) -> int:
    return get_address(load_item(segment.streams, ID_GROUPS, GROUP_BYTES * (doc_id >> 4), GROUP_BYTES))


@internal_kernel
def read_segment_id(segment: SegmentArrays, doc_id: int) -> U8:
    address, index = _get_group_address(segment, doc_id), doc_id & 15
    bounds = view_u16(address + 2 + 2 * index, 2)
    start = bounds[0] * (index > 0)
    return load_item(segment.streams, ID_TEXT, view_u32(address, 1)[0] + start, bounds[1] - start)


@inline_kernel
def prefetch_external_id(reader: ReaderArrays, doc_id: int) -> None:
    segment_index = reader.segment_lookup[doc_id >> BLOCK_BITS]
    address = _get_group_address(reader.segments[segment_index].core, doc_id - reader.doc_bases[segment_index])
    prefetch(address)
    prefetch(address + 4 + 2 * (doc_id & 15))


@inline_kernel
def read_external_id(reader: ReaderArrays, doc_id: int) -> U8:
    segment_index = reader.segment_lookup[doc_id >> BLOCK_BITS]
    return read_segment_id(reader.segments[segment_index].core, doc_id - reader.doc_bases[segment_index])


@internal_kernel
def find_segment_doc(segment: LiveSegmentArrays, external_id: U8, hash_code: int) -> int:
    """Return the live doc id with this external id and hash, or -1."""
    core = segment.core
    bucket = view_u32(
        get_address(load_item(core.streams, ID_BUCKETS, 4 * _get_bucket(hash_code, core.id_bucket_count), 8)), 2
    )
    if bucket[0] == bucket[1]:
        return -1
    entry_count = bucket[1] - bucket[0]
    entries = view_u32(get_address(load_item(core.streams, ID_ENTRIES, 4 * bucket[0], 4 * entry_count)), entry_count)
    for i in range(len(entries)):
        doc_id = entries[i] & (MAX_SEGMENT_DOCS - 1)
        is_candidate = (entries[i] >> DOC_ID_BITS) == _get_fingerprint(hash_code) and get_bit(segment.live_docs, doc_id)
        if is_candidate and compare_strings(read_segment_id(core, doc_id), external_id) == 0:
            return int(doc_id)
    return -1


@kernel
def lookup_doc_ids(reader: ReaderArrays, packed_ids: Bytes, out: I32) -> None:
    """Write the live doc id of each packed external id, or -1."""
    offset = 0
    for i in range(len(out)):
        external_id = read_string(packed_ids, offset)
        offset += len(external_id) + 1
        out[i], hash_code = -1, hash_string(external_id)
        for segment_index in range(len(reader.doc_bases)):
            doc_id = find_segment_doc(reader.segments[segment_index], external_id, hash_code)
            if doc_id >= 0:
                out[i] = reader.doc_bases[segment_index] + doc_id
                break


@kernel
def copy_external_ids(reader: ReaderArrays, doc_ids: I32, out: U8) -> int:
    """Pack the external ids of `doc_ids` into `out`, and return their size."""
    size = 0
    for i in range(len(doc_ids)):
        size = append_terminated(out, size, read_external_id(reader, doc_ids[i]))
    return size

"""The kernel view of a segment and of an index reader."""

from verosim.arrays import F64, I32, I64, U8, U16, U32, Bitset
from verosim.codec.streams import FIELD_NORMS, NORMS, StreamArrays, load_item
from verosim.jit.compiler import inline_kernel
from verosim.jit.intrinsics import load_word
from verosim.jit.structs import Struct

DOC_ID_BITS = 20
MAX_SEGMENT_DOCS = 1 << DOC_ID_BITS
BLOCK_BITS = 12
MAX_BLOCK_SIZE = 1 << BLOCK_BITS
"""A block is a doc id range with its own score bounds. It starts at a multiple of 64 and crosses none of 4,096."""
MAX_BLOCKS = 1024
ALL_FIELDS, ABSENT_FIELD = -1, -2
"""In place of a segment's field index: all of its text, which is also its only field; and a field that it lacks."""


class DictionaryArrays(Struct):
    stream: int
    block_keys: I64
    block_offsets: U32


class SegmentArrays(Struct):
    streams: StreamArrays
    block_count: int
    block_starts: I64
    block_lookup: U16
    """The block of each 64 doc ids."""
    position_widths: U8
    norm_width: int
    field_count: int
    field_norm_width: int
    id_bucket_count: int
    terms: DictionaryArrays
    words: DictionaryArrays


class LiveSegmentArrays(Struct):
    """A segment with the live docs of one commit."""

    core: SegmentArrays
    deleted_count: int
    live_docs: Bitset
    deleted_statistics: I64
    """By postings offset, the lazily computed contribution of deleted documents to a frequent list's statistics."""


class ReaderArrays(Struct):
    """An index reader. Doc ids and blocks are numbered across segments, and each doc base is a multiple of 4,096."""

    segments: list[LiveSegmentArrays]
    doc_bases: I64
    block_bases: I64
    segment_lookup: I32
    """The segment of each 4,096 doc ids."""
    segment_fields: I64
    """For each *field id* of the reader, the field's index in each segment. Field id 0 is all fields together."""
    block_segments: I64
    block_starts: I64
    block_sizes: I64
    min_lengths: I64
    max_lengths: I64
    min_type_token_ratios: F64
    max_type_token_ratios: F64


@inline_kernel
def read_packed_uint(data: U8, width: int, index: int) -> int:
    """Read an item of an array of unsigned integers of `width` bytes."""
    return load_word(data, index * width) & ((1 << (8 * width)) - 1)


@inline_kernel
def find_block(reader: ReaderArrays, doc_id: int) -> int:
    segment_index = reader.segment_lookup[doc_id >> BLOCK_BITS]
    local_block = reader.segments[segment_index].core.block_lookup[(doc_id - reader.doc_bases[segment_index]) >> 6]
    return int(reader.block_bases[segment_index] + local_block)


@inline_kernel
def load_block_norms(segment: SegmentArrays, start_doc: int, doc_count: int) -> U8:
    return load_item(segment.streams, NORMS, 2 * segment.norm_width * start_doc, 2 * segment.norm_width * doc_count)


@inline_kernel
def read_norms(segment: SegmentArrays, block_norms: U8, index: int) -> tuple[int, int]:
    """Return the length and the number of distinct terms of the document at `index` in its block."""
    width = segment.norm_width
    return read_packed_uint(block_norms, width, 2 * index), read_packed_uint(block_norms, width, 2 * index + 1)


@inline_kernel
def _load_field_norms(segment: SegmentArrays, doc_id: int) -> U8:
    size = 3 * segment.field_count * segment.field_norm_width
    return load_item(segment.streams, FIELD_NORMS, doc_id * size, size)


@inline_kernel
def read_field_norms(segment: SegmentArrays, doc_id: int, field: int) -> tuple[int, int]:
    """Return a document's length and number of distinct terms in a field."""
    if field == ABSENT_FIELD:
        return 0, 0
    if field == ALL_FIELDS:
        return read_norms(segment, load_block_norms(segment, doc_id, 1), 0)
    norms, width = _load_field_norms(segment, doc_id), segment.field_norm_width
    return read_packed_uint(norms, width, 3 * field), read_packed_uint(norms, width, 3 * field + 1)


@inline_kernel
def read_field_range(segment: SegmentArrays, doc_id: int, field: int) -> tuple[int, int]:
    """Return the first position of a field in a document, and the position after its last."""
    if field < 0:
        return 0, (1 << 32) * (field == ALL_FIELDS)
    norms, width = _load_field_norms(segment, doc_id), segment.field_norm_width
    return read_packed_uint(norms, width, 3 * field - 1) if field else 0, read_packed_uint(norms, width, 3 * field + 2)

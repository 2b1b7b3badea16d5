"""The subset of the protobuf wire format that CIFF uses. All reads are bounds-checked; error codes are negative."""

from verosim.arrays import I64, U8
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.varints import write_varint

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MALFORMED, UNSORTED, OUT_OF_RANGE, INVALID_FREQUENCY, COUNT_MISMATCH = range(-5, 0)
INT32_MAX = (1 << 31) - 1
MAX_POSTING_BYTES = 14

_POSTING_TAG = (4 << 3) | DELIMITED
_GAP_TAG = (1 << 3) | VARINT
_FREQUENCY_TAG = (2 << 3) | VARINT


@inline_kernel
def _read_varint(message: bytes, offset: int, end: int) -> tuple[int, int]:
    """Return the varint at `offset` and the offset after it, which is MALFORMED if the varint is unterminated."""
    value = shift = 0
    while offset < end and shift < 64:
        byte = message[offset]
        value |= (byte & 0x7F) << shift
        offset += 1
        if byte < 0x80:
            return value, offset
        shift += 7
    return 0, MALFORMED


@internal_kernel
def _read_field(message: bytes, offset: int, end: int) -> tuple[int, int, int]:
    """Return a field's tag, its value (varint) or size (other types), and the offset after it or MALFORMED."""
    tag, offset = _read_varint(message, offset, end)
    wire_type = tag & 7
    if offset < 0 or tag < 8:
        return 0, 0, MALFORMED
    if wire_type == VARINT:
        value, offset = _read_varint(message, offset, end)
        return tag, value, offset
    if wire_type == DELIMITED:
        size, offset = _read_varint(message, offset, end)
    else:
        size = 8 if wire_type == FIXED64 else 4 if wire_type == FIXED32 else -1
    if offset < 0 or size < 0 or size > end - offset:
        return 0, 0, MALFORMED
    return tag, size, offset + size


@kernel
def scan_fields(message: bytes, wire_types: bytes, values: I64, end_offsets: I64) -> bool:
    """Store the value or size and the end offset of fields 1 to `len(wire_types)`. Return False if malformed."""
    for field_index in range(len(wire_types)):
        values[field_index] = end_offsets[field_index] = 0
    offset = 0
    while offset < len(message):
        tag, value, offset = _read_field(message, offset, len(message))
        if offset < 0:
            return False
        field_index = (tag >> 3) - 1
        if field_index < len(wire_types):
            if (tag & 7) != wire_types[field_index]:
                return False
            values[field_index] = value
            end_offsets[field_index] = offset
    return True


@kernel
def decode_postings(message: bytes, doc_count: int, doc_ids: I64, frequencies: I64) -> int:
    """Decode exactly `len(doc_ids)` postings from a PostingsList message. Return 0 or an error code."""
    offset = posting_count = doc_id = 0
    while offset < len(message):
        tag, size, offset = _read_field(message, offset, len(message))
        if offset < 0:
            return MALFORMED
        if tag != _POSTING_TAG:
            continue
        gap = frequency = 0
        field_offset = offset - size
        while field_offset < offset:
            tag, value, field_offset = _read_field(message, field_offset, offset)
            if field_offset < 0:
                return MALFORMED
            if tag == _GAP_TAG:
                gap = value
            elif tag == _FREQUENCY_TAG:
                frequency = value
        if posting_count == len(doc_ids):
            return COUNT_MISMATCH
        if gap < min(posting_count, 1):
            return UNSORTED
        if gap >= doc_count - doc_id:
            return OUT_OF_RANGE
        if not 0 < frequency <= INT32_MAX:
            return INVALID_FREQUENCY
        doc_id += gap
        doc_ids[posting_count] = doc_id
        frequencies[posting_count] = frequency
        posting_count += 1
    return 0 if posting_count == len(doc_ids) else COUNT_MISMATCH


@kernel
def encode_varint(value: int, out: U8) -> int:
    """Write `value` at the start of `out` and return its size."""
    return write_varint(out, 0, value)


@kernel
def encode_postings(doc_ids: I64, frequencies: I64, doc_count: int, out: U8) -> int:
    """Write at most MAX_POSTING_BYTES per posting. Return the total size or an error code."""
    offset = previous_doc_id = 0
    for index in range(len(doc_ids)):
        doc_id, frequency = doc_ids[index], frequencies[index]
        if doc_id < previous_doc_id + min(index, 1):
            return UNSORTED
        if doc_id >= doc_count:
            return OUT_OF_RANGE
        if not 0 < frequency <= INT32_MAX:
            return INVALID_FREQUENCY
        end = offset + 2
        if doc_id:
            out[end] = _GAP_TAG
            end = write_varint(out, end + 1, doc_id - previous_doc_id)
        out[end] = _FREQUENCY_TAG
        end = write_varint(out, end + 1, frequency)
        out[offset] = _POSTING_TAG
        out[offset + 1] = end - offset - 2
        offset, previous_doc_id = end, doc_id
    return offset

"""Which form of its term each occurrence is: an index per occurrence, in position order, in as few bits as possible."""

from verosim.arrays import U8
from verosim.codec.segment_arrays import SegmentArrays, read_packed_uint
from verosim.codec.streams import FORMS, load_item
from verosim.codec.term_dictionary import TermsEnum
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import load_word, shift_right, store_word


@inline_kernel
def get_form_bits(form_code: int) -> int:
    bits = 0
    while (1 << bits) < (form_code >> 1):
        bits += 1
    return bits


@internal_kernel
def encode_forms(form_indexes: U8, width: int, form_code: int, out: U8) -> int:
    """Bit-pack integers of `width` bytes, and return their size. May overwrite eight more bytes."""
    bits, buffer, buffered_bits, size = get_form_bits(form_code), 0, 0, 0
    for i in range(len(form_indexes) // width):
        buffer |= read_packed_uint(form_indexes, width, i) << buffered_bits
        buffered_bits += bits
        if buffered_bits >= 32:
            store_word(out, size, buffer)
            buffer, buffered_bits, size = shift_right(buffer, 32), buffered_bits - 32, size + 4
    store_word(out, size, buffer)
    return size + (buffered_bits + 7) // 8


@inline_kernel
def load_forms(terms: TermsEnum, segment: SegmentArrays) -> U8:
    """A term with one form has no data, and `read_form` masks whatever it reads from this placeholder."""
    size = terms.forms_size
    return load_item(segment.streams, FORMS, terms.forms_offset, size) if size else terms.term_buffer


@inline_kernel
def read_form(forms: U8, bits: int, occurrence: int) -> int:
    return shift_right(load_word(forms, (occurrence * bits) >> 3), (occurrence * bits) & 7) & ((1 << bits) - 1)

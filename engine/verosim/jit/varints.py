"""Variable-length unsigned integers: seven bits a byte, least significant first."""

from verosim.arrays import U8
from verosim.jit.compiler import inline_kernel


@inline_kernel
def write_varint(out: U8, offset: int, value: int) -> int:
    while value > 127:
        out[offset] = (value & 127) | 128
        value >>= 7
        offset += 1
    out[offset] = value
    return offset + 1


@inline_kernel
def read_varint(data: U8, offset: int) -> tuple[int, int]:
    value = shift = 0
    while data[offset] > 127:
        value |= (data[offset] & 127) << shift
        shift += 7
        offset += 1
    return value | (data[offset] << shift), offset + 1

"""Deduplicates the strings of a batch, and classifies the common forms as `classify_value` does, without the GIL.

A timestamp `YYYY-MM-DD[(T| )hh:mm:ss[.f{1,6}][Z|±hh:mm]]` needs no text: its instant and its *style* determine it.
"""

from datetime import datetime, timedelta

from verosim.arrays import I32, I64, U8, Bytes
from verosim.jit.compiler import inline_kernel, internal_kernel, kernel
from verosim.jit.intrinsics import float_to_bits, load_word, shift_right
from verosim.jit.strings import CASE_BITS, append_terminated, compare_strings, hash_string, read_string
from verosim.schema.values import ValueKind

UNCLASSIFIED = 0
DATE, TEXT, TEXT_WITH_NUMERAL = int(ValueKind.DATE), int(ValueKind.TEXT), int(ValueKind.TEXT_WITH_NUMERAL)
NUMERIC_TEXT, THREE_DECIMALS = int(ValueKind.NUMERIC_TEXT), int(ValueKind.THREE_DECIMALS)

# The bits of a style. Bits 4 to 6 are the number of fraction digits, and those from 10 the zone's offset in minutes.
IS_INEXACT, IS_TIMESTAMP, HAS_TIME, HAS_SPACE = 1, 2, 4, 8
HAS_Z, HAS_PLUS_OFFSET, HAS_MINUS_OFFSET = 128, 256, 512
FRACTION_SHIFT, OFFSET_SHIFT = 4, 10

MAX_EXACT_DIGITS = 15
"""A decimal with at most this many digits is the shortest form of its nearest float."""
MAX_RESERVED_WORD_SIZE = len("infinity")
"""Placeholders and infinities are this short. Those that start with a letter start with i, n, t or u."""
MONTH_NAMES = (b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec")
MONTH_PREFIXES = tuple(int.from_bytes(name, "little") for name in MONTH_NAMES)
SPACE, PLUS, COMMA, MINUS, DOT, ZERO, COLON, UNDERSCORE, UPPER_T, UPPER_Z = b" +,-.0:_TZ"
LOWER_A, LOWER_E, LOWER_I, LOWER_N, LOWER_T, LOWER_U, LOWER_Z = b"aeintuz"
NAIVE_EPOCH = datetime(1970, 1, 1)


@inline_kernel
def _is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@inline_kernel
def _is_letter(byte: int) -> bool:
    return LOWER_A <= (byte | 32) <= LOWER_Z


@internal_kernel
def _parse_digits(string: U8, start: int, count: int) -> int:
    """Return -1 unless `count` digits are at `start`."""
    number = 0
    for i in range(start, start + count):
        if i >= len(string) or not _is_digit(string[i]):
            return -1
        number = 10 * number + string[i] - ZERO
    return number


@internal_kernel
def _count_digits(string: U8, start: int) -> int:
    stop = start
    while stop < len(string) and _is_digit(string[stop]):
        stop += 1
    return stop - start


@internal_kernel
def _count_days(year: int, month: int) -> int:
    """Return the days from 1970 to the start of a month from 1 to 13, in years that begin in March."""
    year -= month < 3
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 - 719_468


@internal_kernel
def _parse_clock(string: U8, start: int) -> int:
    """Return the minutes of `hh:mm` at `start`, or -1."""
    hours, minutes = _parse_digits(string, start, 2), _parse_digits(string, start + 3, 2)
    return 60 * hours + minutes if 0 <= hours < 24 and 0 <= minutes < 60 and string[start + 2] == COLON else -1


@inline_kernel
def _parse_zone(zone: U8) -> tuple[int, int]:
    """Return the offset in minutes and the style's bits, which are -1 for another form."""
    if len(zone) == 0:
        return 0, 0
    if len(zone) == 1 and zone[0] == UPPER_Z:
        return 0, HAS_Z
    minutes = _parse_clock(zone, 1) if len(zone) == 6 else -1
    if minutes >= 0 and zone[0] == PLUS:
        return minutes, HAS_PLUS_OFFSET | (minutes << OFFSET_SHIFT)
    return -minutes, HAS_MINUS_OFFSET | (minutes << OFFSET_SHIFT) if minutes >= 0 and zone[0] == MINUS else -1


@internal_kernel
def _parse_timestamp(string: U8) -> tuple[int, int]:
    """Return the microseconds since 1970 and the style, which is zero for another form."""
    if len(string) < 10 or string[4] != MINUS or string[7] != MINUS:
        return 0, 0
    year, month, day = _parse_digits(string, 0, 4), _parse_digits(string, 5, 2), _parse_digits(string, 8, 2)
    days = _count_days(year, month) + day - 1
    if year < 1 or not 1 <= month <= 12 or day < 1 or days >= _count_days(year + month // 12, month % 12 + 1):
        return 0, 0
    if len(string) == 10:
        return days * 86_400_000_000, IS_TIMESTAMP
    minutes, seconds = _parse_clock(string, 11), _parse_digits(string, 17, 2)
    if minutes < 0 or not 0 <= seconds < 60 or string[16] != COLON or (string[10] != UPPER_T and string[10] != SPACE):
        return 0, 0
    digit_count = min(_count_digits(string, 20), 6) if len(string) > 20 and string[19] == DOT else 0
    microseconds = _parse_digits(string, 20, digit_count)
    for _ in range(6 - digit_count):
        microseconds *= 10
    offset, style = _parse_zone(string[20 + digit_count if digit_count else 19 :])
    if style < 0:
        return 0, 0
    style |= IS_TIMESTAMP | HAS_TIME | (HAS_SPACE * (string[10] == SPACE)) | (digit_count << FRACTION_SHIFT)
    return ((1440 * days + minutes - offset) * 60 + seconds) * 1_000_000 + microseconds, style


def format_timestamp(microseconds: int, style: int) -> str:
    """The inverse of `_parse_timestamp`."""
    minutes, digit_count = style >> OFFSET_SHIFT, (style >> FRACTION_SHIFT) & 7
    offset = -minutes if style & HAS_MINUS_OFFSET else minutes
    local_time = NAIVE_EPOCH + timedelta(0, 60 * offset, microseconds)
    text = local_time.isoformat(" " if style & HAS_SPACE else "T", "microseconds")
    text = text[: 20 + digit_count if digit_count else 19 if style & HAS_TIME else 10]
    if style & (HAS_PLUS_OFFSET | HAS_MINUS_OFFSET):
        return f"{text}{'-' if style & HAS_MINUS_OFFSET else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}Z" if style & HAS_Z else text


@internal_kernel
def _parse_decimal(string: U8) -> tuple[int, int]:
    """Return the kind and the key of `[-]digits[.digits]`."""
    start = int(len(string) > 0 and string[0] == MINUS)
    integer_size = _count_digits(string, start)
    point = start + integer_size
    fraction_size = _count_digits(string, point + 1) if point < len(string) and string[point] == DOT else 0
    size = point + fraction_size + (fraction_size > 0)
    if integer_size == 0 or size != len(string) or integer_size + fraction_size > MAX_EXACT_DIGITS:
        return UNCLASSIFIED, 0
    scale = 1
    for _ in range(fraction_size):
        scale *= 10
    mantissa = _parse_digits(string, start, integer_size) * scale + _parse_digits(string, point + 1, fraction_size)
    key = float_to_bits(mantissa / scale)
    is_ambiguous = fraction_size == 3 and integer_size <= 3 and string[start] != ZERO
    return THREE_DECIMALS if is_ambiguous else NUMERIC_TEXT, -key if start else key


@inline_kernel
def _starts_with_month(string: U8) -> bool:
    prefix, is_found = (load_word(string, 0) | CASE_BITS) & 0xFFFFFF, False
    for month in MONTH_PREFIXES:
        is_found |= month == prefix
    return is_found


@inline_kernel
def _may_be_reserved_word(string: U8) -> bool:
    initial = string[0] | 32
    is_long = len(string) > MAX_RESERVED_WORD_SIZE and _is_letter(string[len(string) - 1])
    return not is_long and ((initial == LOWER_I) | (initial == LOWER_N) | (initial == LOWER_T) | (initial == LOWER_U))


@internal_kernel
def _classify_text(string: U8) -> int:
    """Return the kind of a string whose first token rules out every form of number, date and placeholder."""
    has_digit, is_ascii = False, True
    for i in range(len(string)):
        has_digit |= _is_digit(string[i])
        is_ascii &= string[i] < 128
    token_size = letter_count = exponent_count = 0
    while token_size < len(string) and (_is_letter(string[token_size]) or _is_digit(string[token_size])):
        letter_count += _is_letter(string[token_size])
        exponent_count += (string[token_size] | 32) == LOWER_E
        token_size += 1
    if letter_count == 0:
        return UNCLASSIFIED
    if not has_digit:
        return TEXT if is_ascii and not _may_be_reserved_word(string) else UNCLASSIFIED
    if letter_count < token_size:
        return UNCLASSIFIED if letter_count == exponent_count == 1 and _is_digit(string[0]) else TEXT_WITH_NUMERAL
    separator = string[token_size]
    if token_size <= 2:  # The token can precede a currency symbol.
        is_text = (separator == SPACE) | (separator == MINUS) | (separator == DOT) | (separator == UNDERSCORE)
    else:  # The token can name a month or a weekday.
        is_text = separator < 128 and separator != COMMA and not _starts_with_month(string)
    return TEXT_WITH_NUMERAL if is_text else UNCLASSIFIED


@kernel
def encode_strings(
    packed: Bytes, should_classify: bool, table: I32, codes: I32, attributes: I64, text: U8
) -> tuple[int, int]:
    """Give each packed string the code of its distinct value, and return the number of values and the size of `text`.

    `attributes` receives five items for each value: the index and offset of its first occurrence, its kind, its key and
    its style. `table` is an empty hash table whose size is a power of two above the number of strings.
    """
    offset = value_count = text_size = 0
    for i in range(len(codes)):
        string = read_string(packed, offset)
        slot = shift_right(hash_string(string), 32) & (len(table) - 1)
        while table[slot] and compare_strings(read_string(packed, attributes[5 * table[slot] - 4]), string):
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            kind = key = style = 0
            if should_classify:
                key, style = _parse_timestamp(string)
                kind, key = (DATE, key) if style else _parse_decimal(string)
                kind = kind if kind else _classify_text(string)
            row = attributes[5 * value_count :]
            row[0], row[1], row[2], row[3], row[4] = i, offset, kind, key, style
            text_size = append_terminated(text, text_size, string[: 0 if style else len(string)])
            value_count += 1
            table[slot] = value_count
        codes[i] = table[slot] - 1
        offset += len(string) + 1
    return value_count, text_size


@kernel
def copy_strings(packed: Bytes, offsets: I64, indexes: I64, out: U8) -> None:
    """Pack the strings with the given `indexes` into `out`."""
    size = 0
    for i in range(len(indexes)):
        size = append_terminated(out, size, packed[offsets[indexes[i]] : offsets[indexes[i] + 1] - 1])

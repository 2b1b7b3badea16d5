"""A Levenshtein automaton over code points, simulated by a band of the edit distance matrix.

The distance is the optimal string alignment distance: insertions, deletions, substitutions and transpositions. The
automaton holds a *path*, with a matrix row for each of its characters, so strings with a common prefix share rows.
"""

import numpy as np

from verosim.analysis.tokenizer import decode_utf8
from verosim.arrays import I32, U8
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import measure_common_prefix
from verosim.jit.structs import Struct

MAX_EDITS = 2
CODE_POINT, END_OFFSET, MIN_COST, DISTANCE, BAND = range(5)
"""The columns of a row: its character, the path's size in bytes, the band's minimum and the path's distance."""
ROW_SIZE = BAND + 2 * MAX_EDITS + 3
"""Cell c of row r compares r characters of the path with `r + c - max_edits - 1` of the pattern. The first and the last
cell are sentinels."""
NO_CHARACTER = 1 << 30
MAX_LOOKAHEAD = 1
"""A longer seek target rarely skips more entries, and each character costs a row."""


class Automaton(Struct):
    """Accepts the strings within `max_edits` of the pattern or, if `is_prefix`, those that start with such a string."""

    pattern: I32
    pattern_length: int
    max_edits: int
    is_prefix: int
    rows: I32
    path: U8
    depth: int


def create_automaton(max_pattern_length: int) -> Automaton:
    height = max_pattern_length + MAX_EDITS + 2
    rows, path = np.empty(height * ROW_SIZE, np.int32), np.empty(4 * height + PADDING, np.uint8)
    return Automaton(pattern=np.empty(max_pattern_length, np.int32), rows=rows, path=path)


@internal_kernel
def set_pattern(automaton: Automaton, pattern: U8, max_edits: int, is_prefix: bool) -> None:
    length = offset = 0
    while offset < len(pattern):
        automaton.pattern[length], size = decode_utf8(pattern, offset)
        length, offset = length + 1, offset + size
    automaton.pattern_length, automaton.max_edits, automaton.is_prefix = length, max_edits, is_prefix
    row = automaton.rows
    row[CODE_POINT], row[END_OFFSET], row[MIN_COST], row[DISTANCE] = NO_CHARACTER, 0, 0, length
    for cell in range(2 * max_edits + 3):
        column = cell - max_edits - 1
        row[BAND + cell] = column if 0 <= column <= length else max_edits + 1


@inline_kernel
def _get_row(automaton: Automaton) -> I32:
    return automaton.rows[ROW_SIZE * automaton.depth :]


@inline_kernel
def get_path(automaton: Automaton) -> U8:
    return automaton.path[: _get_row(automaton)[END_OFFSET]]


@inline_kernel
def is_dead_state(automaton: Automaton) -> bool:
    """Return whether no further character can bring the path within `max_edits`."""
    return bool(_get_row(automaton)[MIN_COST] > automaton.max_edits)


@inline_kernel
def _encode_utf8(out: U8, offset: int, code_point: int) -> int:
    if code_point < 0x80:
        out[offset] = code_point
        return offset + 1
    size = 2 + (code_point >= 0x800) + (code_point >= 0x10000)
    out[offset] = (0xF00 >> size) | (code_point >> (6 * (size - 1)))
    for i in range(1, size):
        out[offset + i] = 0x80 | ((code_point >> (6 * (size - 1 - i))) & 63)
    return offset + size


@internal_kernel
def _push_character(automaton: Automaton, code_point: int) -> None:
    pattern, length, max_edits = automaton.pattern, automaton.pattern_length, automaton.max_edits
    previous, depth = _get_row(automaton), automaton.depth + 1
    row, min_cost = previous[ROW_SIZE:], max_edits + 1
    distance = previous[DISTANCE] if automaton.is_prefix else max_edits + 1
    row[BAND] = row[BAND + 2 * max_edits + 2] = max_edits + 1
    for cell in range(BAND + 1, BAND + 2 * max_edits + 2):
        column, cost = depth + cell - BAND - max_edits - 1, max_edits + 1
        if column == 0:
            cost = depth
        elif 0 < column <= length:
            cost = min(previous[cell + 1] + 1, row[cell - 1] + 1, previous[cell] + (pattern[column - 1] != code_point))
            if column > 1 and pattern[column - 2] == code_point and pattern[column - 1] == previous[CODE_POINT]:
                cost = min(cost, automaton.rows[ROW_SIZE * (depth - 2) + cell] + 1)
        row[cell], min_cost = cost, min(min_cost, cost)
        if column == length:
            distance = min(distance, cost)
    row[CODE_POINT], row[END_OFFSET] = code_point, _encode_utf8(automaton.path, previous[END_OFFSET], code_point)
    row[MIN_COST], row[DISTANCE], automaton.depth = min_cost, distance, depth


@inline_kernel
def measure_distance(automaton: Automaton, string: U8) -> int:
    """Follow `string` to its end or a dead state. Return its distance, or more than `max_edits` if it is rejected."""
    shared_size = measure_common_prefix(get_path(automaton), string)
    while _get_row(automaton)[END_OFFSET] > shared_size:
        automaton.depth -= 1
    while not is_dead_state(automaton) and _get_row(automaton)[END_OFFSET] < len(string):
        _push_character(automaton, decode_utf8(string, _get_row(automaton)[END_OFFSET])[0])
    return int(_get_row(automaton)[DISTANCE])


@inline_kernel
def _find_next_character(automaton: Automaton, min_code_point: int) -> int:
    """Return the least character from `min_code_point` on that does not lead to a dead state, or `NO_CHARACTER`."""
    row, max_edits, code_point = _get_row(automaton), automaton.max_edits, NO_CHARACTER
    if row[MIN_COST] < max_edits:
        return min_code_point
    for cell in range(1, 2 * max_edits + 2):  # No edit is left, so the character must continue an alignment.
        column = automaton.depth + cell - max_edits - 1
        is_aligned = row[BAND + cell] <= max_edits and column < automaton.pattern_length
        if is_aligned and automaton.pattern[column] >= min_code_point:
            code_point = min(code_point, automaton.pattern[column])
    return code_point


@inline_kernel
def _extend_path(automaton: Automaton, max_length: int) -> None:
    """Once no edit is left, append up to `max_length` characters of the least suffix that is accepted."""
    for _ in range(max_length):
        row = _get_row(automaton)
        if row[MIN_COST] < automaton.max_edits or row[DISTANCE] <= automaton.max_edits:
            return
        _push_character(automaton, _find_next_character(automaton, 0))


@internal_kernel
def reset_path(automaton: Automaton) -> None:
    """Make the path a lower bound of the accepted strings."""
    automaton.depth = 0
    _extend_path(automaton, automaton.pattern_length)


@internal_kernel
def skip_dead_state(automaton: Automaton) -> bool:
    """Make the path a lower bound of the accepted strings after a dead state, and return whether there are any."""
    while automaton.depth:
        min_code_point = _get_row(automaton)[CODE_POINT] + 1
        automaton.depth -= 1
        code_point = _find_next_character(automaton, min_code_point)
        if code_point != NO_CHARACTER:
            _push_character(automaton, code_point)
            _extend_path(automaton, MAX_LOOKAHEAD)
            return True
    return False

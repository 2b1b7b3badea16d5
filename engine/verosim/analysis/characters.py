"""The class of each Unicode character, which determines token boundaries.

The tables ship with the package and an index records which one it uses, so Python's own Unicode version never changes
an index's terms. `tools/generate_character_classes.py` generates them.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from verosim.arrays import U8
from verosim_storage.errors import IndexVersionError

UNICODE_VERSION = "17.0.0"
"""The version that new indexes use."""
SEPARATOR, LETTER, DIGIT, GRAM, MARK, APOSTROPHE = range(6)
"""A GRAM belongs to a script written without spaces. A MARK has the class of the preceding character."""
UNASSIGNED = 8
"""A flag in the table files."""


@cache
def _read_table(unicode_version: str) -> tuple[U8, list[int]]:
    path = Path(__file__).with_name("unicode_tables") / f"{unicode_version}.json"
    if not path.is_file():
        raise IndexVersionError(f"the index uses Unicode {unicode_version}, which needs a later release of Verosim")
    table = msgspec.json.decode(path.read_bytes())
    return np.array(table["classes"], np.uint8), table["lengths"]


@cache
def load_character_classes(unicode_version: str) -> U8:
    """Return the class of every code point."""
    classes, run_lengths = _read_table(unicode_version)
    return np.repeat(classes % UNASSIGNED, run_lengths).astype(np.uint8, copy=False)


@cache
def _load_unassigned_flags(unicode_version: str) -> U8:
    classes, run_lengths = _read_table(unicode_version)
    return np.repeat(classes & UNASSIGNED, run_lengths)


def transform_assigned(text: str, transform: Callable[[str], str], unicode_version: str) -> str:
    """Apply `transform` to the runs of characters that are assigned in `unicode_version`, and copy the others.

    Unicode's stability policy fixes normalization and case folding for assigned characters only.
    """
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    substrings, start = [], 0
    for index in np.flatnonzero(_load_unassigned_flags(unicode_version)[code_points]).tolist():
        substrings += [transform(text[start:index]), text[index]]
        start = index + 1
    return "".join([*substrings, transform(text[start:])])

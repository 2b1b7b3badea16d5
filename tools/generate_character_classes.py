"""Print the character class table of the running Python's Unicode version, as run lengths in JSON.

    python tools/generate_character_classes.py > engine/verosim/analysis/unicode_tables/VERSION.json

A released table is part of the index format and never changes. Only the standard library is imported, so that any
Python can generate its own table.
"""

import json
import re
import sys
import unicodedata
from itertools import groupby

# The values in verosim.analysis.characters.
SEPARATOR, LETTER, DIGIT, GRAM, MARK, APOSTROPHE = range(6)
UNASSIGNED = 8
INVISIBLE = re.compile("[\u00ad\u034f\u061c\u0640\u180b-\u180f\u200c-\u200f\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")
UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "HANGUL"),
    *("THAI", "LAO", "KHMER", "MYANMAR"),
)


def classify_character(character):
    """Classify by the NFKC form, so that composed, decomposed and full-width text has the same token boundaries."""
    if character == "’":
        return APOSTROPHE
    if INVISIBLE.match(character):
        return MARK
    original_category = unicodedata.category(character)
    if original_category == "Cn":
        return UNASSIGNED | classify_unassigned(ord(character))
    normalized = unicodedata.normalize("NFKC", character)
    if original_category[0] not in "LMN" and len(normalized) > 1:  # ™ is a symbol, although it normalizes to TM.
        return SEPARATOR
    category, name = unicodedata.category(normalized[0]), unicodedata.name(normalized[0], "")
    if category[0] == "M" or name.startswith(("HANGUL JUNGSEONG", "HANGUL JONGSEONG")):
        return MARK
    if category == "Nd":
        return DIGIT
    if category[0] in "LN":
        return GRAM if name.startswith(UNSPACED_SCRIPTS) else LETTER
    return SEPARATOR


def classify_unassigned(code_point):
    """Use the class that is typical of the range, so that characters of later Unicode versions are searchable."""
    if 0x20000 <= code_point < 0x3FFFE:
        return GRAM
    is_letter = code_point < 0x2000 or 0xA000 <= code_point < 0xD800 or 0x10000 <= code_point < 0x1CC00
    return LETTER if is_letter else SEPARATOR


def generate_table():
    classes = map(classify_character, map(chr, range(sys.maxunicode + 1)))
    runs = [(character_class, len(list(run))) for character_class, run in groupby(classes)]
    return {"classes": [run[0] for run in runs], "lengths": [run[1] for run in runs]}


if __name__ == "__main__":
    print(json.dumps(generate_table(), separators=(",", ":")))

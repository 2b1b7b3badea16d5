"""Formatting of untrusted text for terminal output."""

import re
from collections.abc import Sequence

CONTROL_CHARS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def sanitize_text(text: str) -> str:
    """Replace each character that a terminal interprets or XML forbids by a space, which preserves offsets."""
    return CONTROL_CHARS.sub(" ", text)


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format each row as a line of left-aligned, sanitized cells."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, map(sanitize_text, row), widths, strict=True)).rstrip() for row in rows]

"""Reads relevance judgments (qrels) in TREC's four-column or BEIR's three-column format."""

from contextlib import suppress

from verosim.formats.delimited import PairFormat, read_pairs
from verosim.formats.lines import PathArgument, format_excerpt

type Qrels = dict[str, dict[str, int]]

MAX_GRADE = 9999  # trec_eval allocates a counter for every grade up to the highest.


def read_qrels(path: PathArgument, *, encoding: str = "utf-8") -> Qrels:
    """Return the relevance grades by topic id and document id."""
    description = "qrels as 'topic iteration document grade' or 'topic document grade'"
    grade_columns = ("relevance", "rel", "score", "label", "grade", "judgment")
    indexes = {4: (0, 2, 3), 3: (0, 1, 2)}
    pair_format = PairFormat(description, grade_columns, indexes, _parse_grade, allows_identical_duplicates=True)
    return read_pairs(path, encoding, pair_format)


def _parse_grade(cell: str) -> int:
    with suppress(ValueError):
        if (grade := float(cell)).is_integer() and abs(grade) <= MAX_GRADE:
            return int(grade)
    raise ValueError(f"the grade must be an integer from -{MAX_GRADE} to {MAX_GRADE}, got {format_excerpt(cell)}")

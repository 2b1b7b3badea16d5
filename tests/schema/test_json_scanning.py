import random
from itertools import accumulate

import pytest

from verosim.schema.document_batch import compute_end_offsets
from verosim.schema.json_scanning import find_bracket_rows, find_line_ends


@pytest.mark.parametrize("newline_weight", [0, 1, 1000])
def test_find_line_ends_matches_split(newline_weight):
    rng = random.Random(0)
    for size in [*range(100), 5000]:
        data = bytes(rng.choices(b"\n\x8aa", [newline_weight, 50, 50], k=size))
        assert find_line_ends(data).tolist() == list(accumulate(len(line) + 1 for line in data.split(b"\n")[:-1]))


@pytest.mark.parametrize("max_count", [0, 5, 20])
def test_find_bracket_rows_matches_count(max_count):
    rng = random.Random(0)
    for row_count in range(50):
        texts = [bytes(rng.choices(b"[]{}a\xdb\xfb", k=rng.randrange(100))) for _ in range(row_count)]
        expected = [row for row, text in enumerate(texts) if text.count(b"[") + text.count(b"{") > max_count]
        assert find_bracket_rows(b"".join(texts), compute_end_offsets(texts), max_count) == expected

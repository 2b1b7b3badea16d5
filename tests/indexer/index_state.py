"""Generates input, and compares an index with the texts that it should contain."""

import io
import json

import verosim
from tests.reference import ReferenceScorer, assert_ranking_equals

WORDS = [f"w{rank}" for rank in range(12)]
MODEL = verosim.Dirichlet(10)


def generate_text(rng, length_limit=12):
    return " ".join(rng.choices(WORDS, k=rng.randrange(length_limit)))


def write_json_lines(path, records):
    """Write a line for each (id, text) pair. A `bytes` record is written unchanged."""
    lines = (
        record if isinstance(record, bytes) else json.dumps({"id": record[0], "text": record[1]}).encode()
        for record in records
    )
    path.write_bytes(b"\n".join([*lines, b""]))
    return path


def export_documents(index):
    stream = io.BytesIO()
    index.export(stream)
    return [json.loads(line) for line in stream.getvalue().splitlines()]


def assert_index_matches(index, texts):
    assert len(index) == len(texts)
    query, k = "w0 w1 w1 w2 w3 w5 w8 w11", len(texts) + 1
    expected = ReferenceScorer(texts).scores(query, MODEL, rank_all=True)
    assert_ranking_equals(index.search(query, k, model=MODEL, rank_all=True), expected, k)
    if not index.settings.lean:
        exported_texts = [(document["id"], document["text"]) for document in export_documents(index)]
        assert sorted(exported_texts) == sorted(texts.items())


def matches_texts(index, texts):
    try:
        assert_index_matches(index, texts)
    except AssertionError, KeyError:
        return False
    return True

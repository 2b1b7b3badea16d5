"""Documents with fields and repeated ids, and functions that compare indexes of them."""

import io
import json
import random

from tests.corpora import generate_zipf_queries, generate_zipf_texts, get_ids_and_scores
from verosim_storage.directory import Directory

QUERIES = [*generate_zipf_queries(12), "", "nonsense"]


def generate_documents(count, seed=0):
    rng = random.Random(seed)
    return [
        {
            "id": f"d{rng.randrange(2 * count)}",
            "title": " ".join(f"w{rng.randrange(40)}" for _ in range(rng.randrange(4))),
            "text": text[:9000],
            "lang": rng.choice(["en", "es", "pt"]),
            "serial": serial,
            **({"year": rng.randrange(1980, 2020)} if rng.random() < 0.9 else {}),
            "weight": rng.random(),
        }
        for serial, text in enumerate(generate_zipf_texts(count, seed).values())
    ]


def write_json_lines(path, records):
    path.write_text("".join(f"{record if isinstance(record, str) else json.dumps(record)}\n" for record in records))
    return path


def get_rankings(index, queries=QUERIES, k=25, **options):
    return [get_ids_and_scores(results) for results in index.search_many(queries, k, **options)]


def dump_index(index):
    """Return the document count, the exported documents and the full rankings."""
    stream = io.BytesIO()
    if not index.settings.lean:
        index.export(stream)
    return len(index), sorted(stream.getvalue().splitlines()), get_rankings(index, k=10_000, rank_all=True)


def list_unreferenced_files(index):
    """Return the index files that the last commit does not reference."""
    referenced = {file.name for file in Directory(index.path).read_manifest().files}
    return {
        path.name for path in index.path.iterdir() if path.suffix in (".segment", ".deletions", ".tmp")
    } - referenced

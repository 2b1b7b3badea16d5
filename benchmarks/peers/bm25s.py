"""bm25s, with its numba backend."""

from pathlib import Path
from typing import Any

import bm25s
import Stemmer

from benchmarks.inputs.files import read_texts
from benchmarks.peers import STOP_WORDS
from benchmarks.tasks import Engine, Task

STEMMER = Stemmer.Stemmer("english")


def build_index(corpus: Path, directory: Path, layout: str, thread_count: int) -> None:
    model = bm25s.BM25(k1=0.9, b=0.4)
    model.index(_tokenize_texts(read_texts(corpus)), show_progress=False)
    model.save(directory)


def create_engines(directory: Path, k: int) -> dict[str, Engine]:
    model = bm25s.BM25.load(directory, override_params={"backend": "numba"})
    depth = min(k, model.scores["num_docs"])

    def count_hits(queries: list[str]) -> int:
        return model.retrieve(
            _tokenize_texts(queries, return_ids=False), k=depth, n_threads=1, show_progress=False
        ).scores.size

    return {"bm25s": lambda queries: Task(lambda: count_hits(queries))}


def _tokenize_texts(texts: list[str], **options: bool) -> Any:
    return bm25s.tokenize(texts, stopwords=STOP_WORDS, stemmer=STEMMER, show_progress=False, **options)

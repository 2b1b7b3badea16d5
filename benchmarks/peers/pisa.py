"""PISA, through pyterrier-pisa."""

from copy import copy
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas
import pyterrier_pisa

from benchmarks.inputs.files import read_documents
from benchmarks.peers import strip_operators
from benchmarks.tasks import Engine, Task

ALGORITHMS = ("maxscore", "block_max_maxscore", "block_max_wand")


def build_index(corpus: Path, directory: Path, layout: str, thread_count: int) -> None:
    index = pyterrier_pisa.PisaIndex(str(directory), text_field="text", stops="lucene", threads=thread_count)
    index.index({"docno": document["id"], "text": document["contents"]} for document in read_documents(corpus))
    for model in ("dirichlet", "bm25"):
        _open_retrievers(directory, model)


def create_engines(directory: Path, model: str, k: int) -> dict[str, Engine]:
    """Create an engine for each algorithm, and for BM25 also one with quantized scores."""
    return {
        f"PISA {algorithm}{suffix}": partial(_create_task, retriever, algorithm, k)
        for suffix, retriever in _open_retrievers(directory, model).items()
        for algorithm in ALGORITHMS
    }


@lru_cache(2)
def _open_retrievers(directory: Path, model: str) -> dict[str, Any]:
    """Open the index once per scorer. A scorer's first retriever also compresses the index."""
    index = pyterrier_pisa.PisaIndex(str(directory), stops="lucene", threads=1)
    if model == "dirichlet":
        return {"": index.qld(mu=1000)}
    return {"": index.bm25(k1=0.9, b=0.4), " quantized": index.bm25(k1=0.9, b=0.4, precompute_impact=True)}


def _create_task(base_retriever: Any, algorithm: str, k: int, queries: list[str]) -> Task:
    retriever = copy(base_retriever)
    retriever.query_algorithm, retriever.num_results = pyterrier_pisa.PisaQueryAlgorithm(algorithm), k
    frame = pandas.DataFrame({"qid": map(str, range(len(queries))), "query": map(strip_operators, queries)})
    return Task(lambda: len(retriever.transform(frame)))

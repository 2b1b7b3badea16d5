"""Print the ranking quality tables of docs/models.md.

    VEROSIM_TEST_DATA=DIRECTORY python benchmarks/quality.py

DIRECTORY/collections contains the four collections in BEIR's layout.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import verosim
from verosim.arrays import F64
from verosim.evaluation.measures import RunEvaluator
from verosim.evaluation.tuning import apply_setting, expand_grid, format_setting
from verosim.evaluation.workload import Workload
from verosim.formats.qrels import read_qrels
from verosim.formats.topics import read_topics

COLLECTIONS = ("cranfield", "vaswani", "cacm", "scifact")
AP, NDCG = range(2)
ACCURATE = {"preset": "accurate"}
SYSTEMS: dict[str, dict[str, Any]] = {
    "`dirichlet:mu=1000`": {"model": "dirichlet:mu=1000"},
    "`bm25:k1=1.2,b=0.75`": {"model": "bm25:k1=1.2,b=0.75"},
    "default": {},
    "default, `sdm`": {"dependence": "sdm"},
    "default, `rm3`": {"feedback": "rm3"},
    "`accurate` without rescoring": ACCURATE | {"rescoring": "context:opening=0,support=0"},
    "`accurate`": ACCURATE,
}
MU_FACTORS = (2, 3, 4, 5, 6, 8)
ACCURATE_GRID = {
    "term_weights.power": (0, 0.5),
    "feedback.temperature": (1, 2),
    "rescoring.opening": (0, 0.5, 1),
    "rescoring.support": (0, 0.5, 1),
}


@dataclass
class Collection:
    index: verosim.Index
    workload: Workload

    def compute_measures(self, **options: Any) -> F64:
        """Return MAP and nDCG@10 at depth 1000."""
        rankings = self.workload.retrieve(self.index, options, k=1000, threads=1)
        evaluator = RunEvaluator(self.workload.qrels, ["AP", "nDCG@10"])
        scores = evaluator.score_rankings({topic: hits.ids for topic, hits in rankings.items()})
        return np.array([by_topic.mean() for by_topic in scores.values()])


def load_collection(source: Path, directory: Path, analyzer: str = "english", qrels: str = "test.tsv") -> Collection:
    index = verosim.Index.create(directory, analyzer, text_fields=["title", "text"])
    index.load(source / "corpus.jsonl.gz")
    return Collection(index, Workload(read_topics(source / "queries.jsonl"), read_qrels(source / "qrels" / qrels)))


def format_row(name: str, values: F64) -> str:
    cells = (" / ".join(f"{value:.4f}".lstrip("0") for value in pair) for pair in [*values, values.mean(axis=0)])
    return f"| {name} | {' | '.join(cells)} |"


def format_held_out_row(name: str, trials: dict[str, list[F64]], measure_index: int) -> Iterator[str]:
    """Evaluate each collection with the setting that is best on the other three."""
    settings, values = list(trials), np.array(list(trials.values()))
    best_indexes = [
        np.delete(values[:, :, measure_index], held_out_index, axis=1).mean(axis=1).argmax()
        for held_out_index in range(len(COLLECTIONS))
    ]
    yield format_row(f"{name}, held out", values[best_indexes, range(len(COLLECTIONS))])
    for collection, setting_index in zip(COLLECTIONS, best_indexes, strict=True):
        print(f"{name} without {collection}: {settings[setting_index]}", file=sys.stderr)
    print(f"{name} on all: {settings[values[:, :, measure_index].mean(axis=1).argmax()]}", file=sys.stderr)


def generate_table(collections: list[Collection]) -> Iterator[str]:
    yield f"| MAP / nDCG@10 | {' | '.join(COLLECTIONS)} | mean |"
    yield "|---" * (len(COLLECTIONS) + 2) + "|"
    for name, options in SYSTEMS.items():
        yield format_row(name, np.array([collection.compute_measures(**options) for collection in collections]))
    by_length = {
        f"mu = {factor} mean lengths": [
            collection.compute_measures(
                model=verosim.Dirichlet(factor * collection.index.stats().mean_length, background="documents")
            )
            for collection in collections
        ]
        for factor in MU_FACTORS
    }
    yield from format_held_out_row("default", by_length, NDCG)
    by_setting = {
        format_setting(setting): [
            collection.compute_measures(**apply_setting(ACCURATE, setting)) for collection in collections
        ]
        for setting in expand_grid(ACCURATE_GRID)
    }
    yield from format_held_out_row("`accurate`", by_setting, AP)


def main() -> None:
    if "VEROSIM_TEST_DATA" not in os.environ:
        sys.exit(__doc__)
    sources = Path(os.environ["VEROSIM_TEST_DATA"], "collections")
    with TemporaryDirectory() as directory:
        for line in generate_table([load_collection(sources / name, Path(directory, name)) for name in COLLECTIONS]):
            print(line, flush=True)


if __name__ == "__main__":
    main()

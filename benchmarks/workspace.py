"""The work directory: corpora, queries and indexes, each built on first use and then reused."""

from functools import cached_property
from pathlib import Path
from random import Random

from benchmarks.inputs.catalog import write_catalog
from benchmarks.inputs.debian import build_passages
from benchmarks.inputs.derived_corpora import CORPUS_GENERATORS, add_filter_fields
from benchmarks.inputs.files import (
    FORMAT_WRITERS,
    create_atomically,
    read_documents,
    read_texts,
    remove_path,
    write_texts,
)
from benchmarks.inputs.queries import read_queries, sample_queries
from benchmarks.loads import THREAD_COUNT, build_peer_command, create_load_task
from benchmarks.processes import run_command
from benchmarks.tasks import VEROSIM
from verosim import Index

FIELDS_SUFFIX = "-fields"


def list_search_peers(corpus_name: str) -> list[str]:
    """Omit bm25s on x10, where it needs about 14 GB to index and visits every document for each query."""
    return ["lucene", "pisa", "tantivy"] + ["bm25s"] * (corpus_name != "x10")


class Workspace:
    def __init__(self, corpus_directory: Path, directory: Path, seed: int = 0, rebuild: bool = False) -> None:
        self._corpus_directory, self.directory, self.seed = corpus_directory.resolve(), directory.resolve(), seed
        self.directory.mkdir(parents=True, exist_ok=True)
        marker_path = self.directory / "corpus.txt"
        if marker_path.exists() and (indexed_corpus := marker_path.read_text()) != str(self._corpus_directory):
            raise ValueError(
                f"{self.directory} has indexes of {indexed_corpus}; use another work directory for {corpus_directory}"
            )
        marker_path.write_text(str(self._corpus_directory))
        if rebuild:
            remove_path(self.directory / "indexes" / VEROSIM)

    def get_corpus(self, name: str, format: str = "jsonl") -> Path:
        """Return the file of `passages`, `catalog` or a derived corpus. The suffix `-fields` adds filter fields."""
        provided_path = self._corpus_directory / f"{name}.{format}"
        if provided_path.name == "passages.jsonl" and not provided_path.exists():
            build_passages(provided_path)
        if provided_path.exists():
            return provided_path
        if not (derived_path := self.directory / "corpora" / provided_path.name).exists():
            with create_atomically(derived_path) as partial_path:
                if format != "jsonl":
                    FORMAT_WRITERS[format](partial_path, read_documents(self.get_corpus(name)))
                elif name == "catalog":
                    write_catalog(partial_path, read_documents(self.get_corpus("passages")))
                elif name.endswith(FIELDS_SUFFIX):
                    add_filter_fields(self.get_corpus(name.removesuffix(FIELDS_SUFFIX)), partial_path)
                else:
                    texts = read_texts(self.get_corpus("passages"))
                    write_texts(partial_path, CORPUS_GENERATORS[name](texts, Random(0)))
        return derived_path

    @cached_property
    def query_sets(self) -> dict[str, list[str]]:
        """The sampled query sets, and the shuffled `questions` if the corpus directory has questions.tsv."""
        query_sets = sample_queries(self.get_corpus("passages"), self.seed)
        if (path := self._corpus_directory / "questions.tsv").exists():
            query_sets["questions"] = read_queries(path)
            Random(self.seed).shuffle(query_sets["questions"])
        return query_sets

    @property
    def default_queries(self) -> list[str]:
        return self.query_sets.get("questions", self.query_sets["keywords"])

    def get_index_directory(self, corpus_name: str) -> Path:
        """Return the directory of Verosim's full index of a corpus, which is not compacted."""
        if not (directory := self.directory / "indexes" / VEROSIM / corpus_name).exists():
            with create_atomically(directory) as partial_path:
                create_load_task(partial_path, self.get_corpus(corpus_name)).run()
        return directory

    def open_index(self, corpus_name: str) -> Index:
        return Index.open(self.get_index_directory(corpus_name))

    def copy_index(self, corpus_name: str, output_directory: Path) -> Index:
        """Return a copy that the caller may modify."""
        remove_path(output_directory)
        self.open_index(corpus_name).backup(output_directory)
        return Index.open(output_directory)

    def get_peer_index(self, peer: str, corpus_name: str, layout: str = "lean") -> Path:
        if not (directory := self.directory / "indexes" / peer / f"{corpus_name}-{layout}").exists():
            # tantivy is fastest with one segment, which one thread produces unless the corpus exceeds its heap.
            thread_count = 1 if peer == "tantivy" and corpus_name != "x10" else THREAD_COUNT
            with create_atomically(directory) as partial_path:
                run_command(build_peer_command(peer, partial_path, self.get_corpus(corpus_name), layout, thread_count))
        return directory

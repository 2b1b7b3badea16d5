"""Resolves a collection to its document sources, topics and qrels."""

from pathlib import Path
from typing import Any, NamedTuple

from verosim.errors import InputError
from verosim.evaluation.suite import IR_DATASETS_PREFIX, Collection
from verosim.evaluation.workload import Workload
from verosim.formats.delimited import normalize_column_name
from verosim.formats.qrels import Qrels, read_qrels
from verosim.formats.topics import read_topics, select_queries
from verosim.ingest.datasets import load_dataset


class Dataset(NamedTuple):
    document_sources: list[str]
    workload: Workload
    split: str | None
    notes: list[str]


def open_dataset(collection: Collection) -> Dataset:
    source, field, encoding = collection.source or "", collection.field, collection.encoding
    document_sources = [collection.documents] if isinstance(collection.documents, str) else collection.documents or []
    topics_path, qrels_path, split, is_beir = collection.topics, collection.qrels, None, False
    if source.startswith(IR_DATASETS_PREFIX):
        if collection.split:
            raise InputError(f"{source}: with ir_datasets the split is part of the id, as in irds:beir/scifact/test")
        document_sources, is_beir = document_sources or [source], source.startswith(f"{IR_DATASETS_PREFIX}beir/")
    elif source:
        directory, is_beir = Path(source), True
        document_sources = document_sources or [_find_beir_file(directory, "corpus.jsonl")]
        topics_path = topics_path or _find_beir_file(directory, "queries.jsonl")
        if not qrels_path:
            # BEIR reports MS MARCO on its dev split, and all other collections on test.
            split = collection.split or ("dev" if directory.name.casefold() == "msmarco" else "test")
            qrels_path = _find_beir_file(directory, f"qrels/{split}.tsv")
    topics = read_topics(topics_path, field=field, encoding=encoding) if topics_path else _load_topics(source, field)
    qrels = read_qrels(qrels_path, encoding=encoding) if qrels_path else _load_qrels(source)
    ignore_identical_ids, notes = _resolve_identical_ids(collection.ignore_identical_ids, is_beir, qrels)
    if missing_count := len(qrels.keys() - topics.keys()):
        notes.insert(0, f"Judged topics without a query, which score 0: {missing_count:,}.")
    try:
        return Dataset(document_sources, Workload(topics, qrels, ignore_identical_ids), split, notes)
    except InputError as error:
        raise InputError(f"{collection.name}: {error}") from None


def _resolve_identical_ids(requested: bool | None, is_beir: bool, qrels: Qrels) -> tuple[bool, list[str]]:
    """Return whether to drop a hit whose id equals the topic id, and notes for the results.

    BEIR's rule removes a query that is itself in the corpus. A relevant document with its topic's id shows that the
    two id spaces only overlap by coincidence, so the rule is then disabled by default.
    """
    topic_count = sum(grades.get(topic_id, 0) > 0 for topic_id, grades in qrels.items())
    is_enabled = is_beir if requested is None else requested
    if not (is_enabled and topic_count):
        return is_enabled, []
    effect = "ignore_identical_ids drops those hits" if requested else "ignore_identical_ids is therefore disabled"
    return bool(requested), [f"Topics whose id equals that of a relevant document: {topic_count:,}; {effect}."]


def _find_beir_file(directory: Path, name: str) -> str:
    for suffix in ("", ".gz", ".zst", ".bz2", ".xz"):
        if (path := directory / f"{name}{suffix}").is_file():
            return str(path)
    siblings = sorted(sibling.name for sibling in path.parent.glob("*"))[:10]
    raise InputError(f"{directory} is not a BEIR directory with {name}" + (f"; found {siblings}" if siblings else ""))


def _load_records(source: str, entity_type: str) -> list[Any]:
    """Load the `queries` or `qrels` of an ir_datasets id."""
    if (dataset := load_dataset(source.removeprefix(IR_DATASETS_PREFIX))) is None:
        raise InputError(f"{source}: ir_datasets has no such id")
    if not dataset.has(entity_type):
        raise InputError(f"{source} has no {entity_type}; specify one of its splits, such as {source}/test")
    try:
        return list(getattr(dataset, f"{entity_type}_iter")())
    except (OSError, RuntimeError) as error:
        raise InputError(f"{source}: ir_datasets could not load the {entity_type}: {error}") from error


def _load_topics(source: str, field: str | None) -> dict[str, str]:
    records = []
    for record_number, query in enumerate(_load_records(source, "queries"), 1):
        fields = {normalize_column_name(key): value for key, value in query._asdict().items() if isinstance(value, str)}
        if field is None and hasattr(query, "default_text"):
            fields["text"] = query.default_text()
        records.append((record_number, fields))
    return select_queries(source, records, field)


def _load_qrels(source: str) -> Qrels:
    qrels: Qrels = {}
    for judgment in _load_records(source, "qrels"):
        qrels.setdefault(judgment.query_id, {})[judgment.doc_id] = int(judgment.relevance)
    return qrels

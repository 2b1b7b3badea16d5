"""Corpus files: JSON Lines with an `id` and `contents`, and the same documents in other formats."""

import csv
import html
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
lazy import pyarrow.parquet


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def measure_size_mb(path: Path) -> float:
    """Return the size of a file, or of all files under a directory."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


@contextmanager
def create_atomically(output_path: Path) -> Iterator[Path]:
    """Yield a path for a new file or directory, and rename it to `output_path` if the block succeeds."""
    partial_path = output_path.with_name(f"partial-{output_path.name}")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    remove_path(partial_path)
    yield partial_path
    partial_path.replace(output_path)


def read_documents(corpus: Path) -> Iterator[dict[str, str]]:
    with corpus.open("rb") as file:
        yield from map(msgspec.json.decode, file)


def read_texts(corpus: Path) -> list[str]:
    return [document["contents"] for document in read_documents(corpus)]


def write_texts(output_path: Path, texts: Iterable[str]) -> None:
    encode_json = json.JSONEncoder(ensure_ascii=False).encode
    with output_path.open("w", encoding="utf-8") as file:
        file.writelines(f'{{"id": "p{i}", "contents": {encode_json(text)}}}\n' for i, text in enumerate(texts))


def write_csv(output_path: Path, documents: Iterable[dict[str, str]]) -> None:
    with output_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "contents"])
        writer.writeheader()
        writer.writerows(documents)


def write_parquet(output_path: Path, documents: Iterable[dict[str, str]]) -> None:
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(documents)), output_path)


def write_trec(output_path: Path, documents: Iterable[dict[str, str]]) -> None:
    with output_path.open("w", encoding="utf-8") as file:
        for document in documents:
            text = html.escape(document["contents"], quote=False)
            file.write(f"<DOC>\n<DOCNO> {document['id']} </DOCNO>\n<TEXT>\n{text}\n</TEXT>\n</DOC>\n")


FORMAT_WRITERS = {"csv": write_csv, "parquet": write_parquet, "trec": write_trec}

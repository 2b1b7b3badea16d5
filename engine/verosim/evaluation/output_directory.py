"""Locks a benchmark's output directory, and builds or reuses the indexes in it."""

import hashlib
import logging
import shutil
import tempfile
import time
from contextlib import AbstractContextManager, suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from filelock import FileLock, Timeout

from verosim.errors import ParameterError, VerosimError
from verosim.evaluation.suite import IR_DATASETS_PREFIX, Collection, sanitize_file_name
from verosim.formats.compression import create_read_error
from verosim.index import Index
from verosim.schema.schema_file import read_schema
from verosim.version import __version__

_MARKER_FILE_NAME = ".verosim-bench"


@dataclass(frozen=True)
class IndexBuild:
    """The inputs and statistics of an index build. Field names are the keys of `build.json`."""

    inputs: dict[str, str]
    """The XXH3-128 digest of each document file."""
    settings: dict[str, Any]
    documents: int
    tokens: int
    rejected: int
    size_bytes: int
    load_seconds: float
    load_threads: int
    default_model: str
    reused: bool = False


def lock_output_directory(directory: Path) -> AbstractContextManager[object]:
    """Lock `directory`, which must be new, empty or an earlier benchmark's, so that its content can be replaced."""
    marker_path = directory / _MARKER_FILE_NAME
    if directory.exists() and not marker_path.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ParameterError(f"output must be a new or empty directory, or an earlier benchmark's, got {directory}")
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.touch()
    try:
        return FileLock(directory / f"{_MARKER_FILE_NAME}.lock").acquire(timeout=0)
    except Timeout:
        raise ParameterError(f"another benchmark is writing to {directory}") from None


def get_index_path(output_directory: Path, collection: Collection) -> Path:
    return output_directory / "indexes" / sanitize_file_name(collection.name) / "index"


def ensure_index(output_directory: Path, collection: Collection, sources: list[str], threads: int) -> IndexBuild:
    """Build the collection's index, unless the existing one has the same documents, settings and Verosim version."""
    if parents := [source for source in sources if output_directory.resolve().is_relative_to(source)]:
        raise ParameterError(f"output must be outside the document directory {parents[0]}, got {output_directory}")
    index_path = get_index_path(output_directory, collection)
    build_path = index_path.with_name("build.json")
    digests = _digest_sources(sources)
    options: dict[str, Any] = {name: getattr(collection, name) for name in ("analyzer", "text_fields", "lean")}
    settings = {**options, "verosim": __version__}
    if collection.schema is not None:
        options["fields"] = read_schema(collection.schema)
        settings["fields"] = {path: field.to_json() for path, field in options["fields"].items()}
    with suppress(FileNotFoundError, msgspec.DecodeError, VerosimError):
        build = msgspec.json.decode(build_path.read_bytes(), type=IndexBuild)
        if (list(build.inputs.items()), build.settings) == (list(digests.items()), settings):
            with Index.open(index_path) as index:
                stats = index.stats()
            if (stats.documents, stats.tokens, stats.live_bytes) == (build.documents, build.tokens, build.size_bytes):
                return replace(build, reused=True)

    logging.getLogger("verosim").info("indexing %r", collection.name)
    build_path.unlink(missing_ok=True)  # It is written last, so an interrupted build is never reused.
    if index_path.exists():
        shutil.rmtree(index_path)
    index_path.parent.mkdir(parents=True, exist_ok=True)
    _warm_up_kernels(options)
    with Index.create(index_path, **options) as index:
        start_time = time.perf_counter()
        summary = index.load(*sources, threads=threads)
        load_seconds = time.perf_counter() - start_time
        stats = index.stats()
    build = IndexBuild(
        inputs=digests,
        settings=settings,
        documents=stats.documents,
        tokens=stats.tokens,
        rejected=summary.rejected,
        size_bytes=stats.live_bytes,
        load_seconds=load_seconds,
        load_threads=threads,
        default_model=stats.default_model,
    )
    build_path.write_bytes(msgspec.json.encode(build))
    return build


def _digest_sources(sources: list[str]) -> dict[str, str]:
    """Return the digest of every file, in load order. An ir_datasets id is immutable, so its digest is empty."""
    digests = {}
    for source in sources:
        if source.startswith(IR_DATASETS_PREFIX):
            digests[source] = ""
        elif Path(source).is_dir():
            digests |= {str(path): _digest_file(path) for path in sorted(Path(source).rglob("*")) if path.is_file()}
        else:
            digests[source] = _digest_file(Path(source))
    return digests


def _digest_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise create_read_error(path, error) from None


def _warm_up_kernels(options: dict[str, Any]) -> None:
    """Index one document, so that the first collection's load time excludes JIT compilation."""
    with tempfile.TemporaryDirectory() as directory:
        sample_path = Path(directory, "sample.jsonl")
        with Index.create(Path(directory, "index"), **options) as index:
            fields = dict.fromkeys(index.settings.text_fields or ["text"], "sample words, café")
            sample_path.write_bytes(msgspec.json.encode({**fields, "id": "1"}) + b"\n")
            index.load(sample_path)

"""The bulk loader: loads files in one commit, with progress reports, a reject file and checkpoints."""

import json
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import replace
from dataclasses import asdict, dataclass
from itertools import count, islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal, TypedDict

from xxhash import xxh3_128_hexdigest

from verosim.codec.segment import SegmentCore
from verosim.errors import InputError, ParameterError
from verosim.formats.atomic_output import PARTIAL_SUFFIX, open_atomic_output
from verosim.indexer.checkpoint import LoadCheckpoint, read_checkpoint, write_checkpoint
from verosim.indexer.config import DuplicatePolicy
from verosim.indexer.transaction import Transaction
from verosim.ingest import ReadOptions, SkippedFile, Split, plan_splits, read_batches
from verosim.reader.reader_manager import IndexStatistics
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.document_batch import DocumentBatch, RejectedRecord
from verosim_storage.directory import Directory
from verosim_storage.errors import DamagedIndexError, translate_os_errors

type ProgressCallback = Callable[[int, int, int | None], None]
"""Receives the number of records read, the number of bytes read, and the total size if it is known."""


class FileOptions(TypedDict, total=False):
    """How to read the files; see docs/formats.md."""

    id_field: str | None
    format: str | None
    encoding: str
    generate_ids: bool
    on_error: Literal["stop", "skip"]
    delimiter: str | None
    columns: tuple[str, ...] | None
    quoting: bool | None


@dataclass(frozen=True)
class LoadSummary:
    """`read` is the sum of `added`, `replaced`, `skipped` and `rejected`."""

    analyzer: str
    fields: tuple[str, ...]
    read: int
    added: int
    replaced: int
    skipped: int
    """Records whose id was in use, under `on_duplicate="skip"`."""
    rejected: int
    reject_file: Path | None
    passed_over: tuple[SkippedFile, ...]
    """Files in the source directories that contain no documents."""
    wordless: int
    """Documents in the index, from any load, whose searched fields have no term, so that no query matches them."""
    seconds: float

    def __str__(self) -> str:
        counts = [f"{self.added:,} added", f"{self.replaced:,} replaced", f"{self.rejected:,} rejected"]
        counts += [f"{self.skipped:,} skipped as duplicates"] * bool(self.skipped)
        lines = [
            f"read {self.read:,} record{'s' * (self.read != 1)} in {self.seconds:.1f} s: {', '.join(counts)}",
            f"analyzer: {self.analyzer}; searched fields: {', '.join(self.fields) or 'none'}",
        ]
        lines += [f"documents with no word to search: {self.wordless:,}"] * bool(self.wordless)
        lines += [f"rejected records are in {self.reject_file}"] * bool(self.reject_file)
        lines += [f"skipped {path}: {reason}" for path, reason in self.passed_over[:10]]
        return "\n".join(lines + [f"skipped {len(self.passed_over) - 10:,} more"] * (len(self.passed_over) > 10))


class LoadProgress:
    """Counts records, and buffers rejected ones in an anonymous file, so that a killed load leaves no file."""

    def __init__(self, reject_file: Path, total_bytes: int | None, callback: ProgressCallback | None) -> None:
        self._reject_file, self._total_bytes, self._callback = reject_file, total_bytes, callback
        self.valid_count = self.rejected_count = self._byte_count = 0
        self.searched_fields: set[str] = set()
        self._reject_buffer: IO[bytes] | None = None

    def add_records(self, valid_count: int, byte_count: int, rejected: Sequence[RejectedRecord] = ()) -> None:
        self.valid_count += valid_count
        self.rejected_count += len(rejected)
        self._byte_count += byte_count
        if rejected:
            with translate_os_errors("write", self._reject_file):
                self._reject_buffer = self._reject_buffer or TemporaryFile(dir=self._reject_file.parent)  # noqa: SIM115
                self._reject_buffer.write("".join(f"{json.dumps(asdict(record))}\n" for record in rejected).encode())
        if self._callback:
            self._callback(self.valid_count + self.rejected_count, self._byte_count, self._total_bytes)

    def track_batches(self, batches: Iterator[DocumentBatch]) -> Generator[DocumentBatch]:
        """Closing the generator closes the input, which a traceback would otherwise keep open."""
        try:
            for batch in batches:
                self.searched_fields.update(batch.texts)
                self.add_records(len(batch.ids), batch.consumed_bytes, batch.rejected)
                yield batch
        finally:
            if isinstance(batches, Generator):
                batches.close()

    def write_reject_file(self, outputs: ExitStack) -> None:
        """Write the file durably. It gets its final name when `outputs` closes without an error."""
        if self._reject_buffer:
            file = outputs.enter_context(open_atomic_output(self._reject_file))
            with translate_os_errors("write", self._reject_file):
                self._reject_buffer.seek(0)
                shutil.copyfileobj(self._reject_buffer, file)
                file.flush()
                os.fsync(file.fileno())  # A full disk must fail the load before it commits.

    def close(self) -> None:
        with suppress(OSError):  # Closing retries a failed write.
            if self._reject_buffer:
                self._reject_buffer.close()


@dataclass(frozen=True)
class LoadRequest:
    sources: Sequence[str | PathLike[str]]
    options: ReadOptions
    policy: DuplicatePolicy
    resume: bool
    reject_file: Path | None
    progress: ProgressCallback | None


type Loader = Callable[[Transaction, LoadRequest, list[Split], LoadProgress], None]
"""Adds the documents of the splits to the transaction."""


def run_load(
    transaction: Transaction, request: LoadRequest, loader: Loader, split_bytes: int | None = None
) -> LoadSummary:
    start_time, initial_count, directory = time.perf_counter(), transaction.live_count, transaction.directory
    reject_file, commit_token = _resolve_reject_file(request.reject_file, directory.path), directory.get_commit_token()
    plan = plan_splits(request.sources, request.options, split_bytes=split_bytes, exclude=[directory.path, reject_file])
    sizes = [split.size for split in plan]
    progress = LoadProgress(reject_file, None if None in sizes else sum(filter(None, sizes)), request.progress)

    def finish_outputs() -> None:
        progress.write_reject_file(outputs)
        transaction.delete_checkpoint()

    # The reject file is renamed after the commit, so that a load killed before it can be retried with the same name.
    with closing(progress), ExitStack() as outputs:
        try:
            loader(transaction, request, plan, progress)
            with _delete_checkpoint_on_error(transaction):
                transaction.commit(before_manifest=finish_outputs)
        except BaseException:
            if directory.get_commit_token() != commit_token:
                outputs.close()
            raise
    collection = IndexStatistics(segment.entry for segment in transaction.segments).get_field()
    added_count = collection.doc_count - initial_count
    return LoadSummary(
        analyzer=", ".join(dict.fromkeys(analyzer.name for analyzer in transaction.settings.field_analyzers.values())),
        fields=tuple(name for name in transaction.settings.searched_fields if name in progress.searched_fields),
        read=progress.valid_count + progress.rejected_count,
        added=added_count,
        replaced=progress.valid_count - added_count if request.policy == "replace" else 0,
        skipped=progress.valid_count - added_count if request.policy != "replace" else 0,
        rejected=progress.rejected_count,
        reject_file=reject_file if progress.rejected_count else None,
        passed_over=tuple(plan.skipped),
        wordless=collection.doc_count - collection.nonempty_count,
        seconds=time.perf_counter() - start_time,
    )


def _resolve_reject_file(path: Path | None, index_directory: Path) -> Path:
    if path is None:
        with suppress(OSError):  # Default names are not reused, so no retry removes the file of a killed load.
            for stale_path in index_directory.glob(f".rejected-*{PARTIAL_SUFFIX}"):
                stale_path.unlink()
        candidates = (index_directory / f"rejected-{time.strftime('%Y%m%d-%H%M%S')}-{i}.jsonl" for i in count(1))
        return next(candidate for candidate in candidates if not candidate.exists())
    with translate_os_errors("write", path):
        if path.exists(follow_symlinks=False):
            raise ParameterError(f"{path} already exists; remove it or choose another reject_file (--reject-file)")
        if not path.parent.is_dir():
            raise ParameterError(f"cannot write the reject file {path}: there is no directory {path.parent}")
    return path


@contextmanager
def _delete_checkpoint_on_error(transaction: Transaction) -> Iterator[None]:
    """Only an interrupted load is resumable: an error would recur, and a full disk needs the space."""
    try:
        yield
    except Exception:
        transaction.delete_checkpoint()
        raise


def _open_checkpoint_segments(directory: Directory, checkpoint: LoadCheckpoint) -> list[SegmentReader]:
    """Return no segments if any is missing or corrupt."""
    try:
        containers = [(directory.open_container(file), shard) for file, shard in checkpoint.segments]
        for container, _ in containers:
            container.verify_checksums()
    except DamagedIndexError:
        return []
    return [SegmentReader.from_new_segment(SegmentCore(container), shard) for container, shard in containers]


def load_locally(transaction: Transaction, request: LoadRequest, splits: list[Split], progress: LoadProgress) -> None:
    """Read and index in this process, and write a checkpoint after each flush."""
    directory, policy, fingerprints = transaction.directory, request.policy, [split.fingerprint for split in splits]
    description = ascii((fingerprints, replace(request.options, batch_bytes=1), policy))
    start = LoadCheckpoint(xxh3_128_hexdigest(description.encode()), request.options.batch_bytes, 0, [])
    resumed_segments: list[SegmentReader] = []
    if request.resume and (checkpoint := read_checkpoint(directory)):
        if checkpoint.fingerprint != start.fingerprint:
            raise InputError("the input or its options have changed since the interrupted load; load it without resume")
        resumed_segments = _open_checkpoint_segments(directory, checkpoint)
        start = checkpoint if resumed_segments else start
    if not resumed_segments:
        transaction.delete_checkpoint()
        transaction.delete_unreferenced_files()

    def save_checkpoint(batch_count: int, segments: list[SegmentReader]) -> None:
        files = start.segments + [(segment.entry.file, segment.entry.shard) for segment in segments]
        write_checkpoint(directory, replace(start, batch_count=start.batch_count + batch_count, segments=files))

    batches = progress.track_batches(read_batches(splits, replace(request.options, batch_bytes=start.batch_bytes)))
    with _delete_checkpoint_on_error(transaction), closing(batches):
        on_flush = None if None in fingerprints else save_checkpoint
        new_segments = transaction.write_batches(islice(batches, start.batch_count, None), policy, on_flush)
        transaction.add_segments(resumed_segments + new_segments, policy)

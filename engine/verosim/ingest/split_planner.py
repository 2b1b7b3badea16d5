"""Expands source arguments into a list of splits, and divides large files at record boundaries."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath

from verosim.errors import InputError, ParameterError
from verosim.ingest import detection
from verosim.ingest.batch_reader import translate_read_errors
from verosim.ingest.datasets import is_dataset, require_dataset
from verosim.ingest.delimited import DEFAULT_DELIMITERS, MAX_HEADER_LINES, detect_dialect
from verosim.ingest.json_text import is_line_oriented
from verosim.ingest.options import ReadOptions
from verosim.ingest.partitions import assign_partitions
from verosim.ingest.split_stream import PARQUET_MAGIC, SplitOpener, SplitStream, count_lines
from verosim.ingest.splits import DATASET, STDIN, SkippedFile, Split, SplitPlan
from verosim.ingest.tables import open_parquet
from verosim.ingest.trec import detect_closing_tag
from verosim.schema.limits import MAX_DOCUMENT_BYTES
from verosim.schema.records import RecordError


def _split_file(split: Split, options: ReadOptions, split_bytes: int) -> list[Split]:
    """Return splits of about `split_bytes`, or `[split]` if record boundaries cannot be found without parsing."""
    if split.size is None or split.size <= split_bytes or split.member is not None:
        return [split]
    with Path(split.path).open("rb") as file:
        if split.format == "parquet":
            return _split_row_groups(split, split.size, split_bytes) if file.read(4) == PARQUET_MAGIC else [split]
        stream = SplitStream(file, split, options)
        terminator = _detect_record_terminator(stream, options) if stream.is_splittable else None
        if terminator is None:
            return [split]
        offsets = [0, *_find_split_offsets(stream, terminator, split.size, split_bytes), split.size]
    splits = []
    line_count = 0
    for start, stop in pairwise(offsets):
        # A generated id contains its line number. Counting once here saves each reader a count from offset 0.
        lines_before = line_count if options.generate_ids or not start else None
        splits.append(replace(split, start=start, stop=stop, size=stop - start, lines_before=lines_before))
        if options.generate_ids:
            line_count += count_lines(split.path, start, stop)
    return splits


_WILDCARD = re.compile(r"[*?[]")
_BEIR_CORPUS = re.compile(r"corpus\.jsonl(\.\w+)?")
_BEIR_OTHER_ENTRIES = re.compile(r"queries\.jsonl(\.\w+)?|qrels")
_NOT_THE_CORPUS = "not the corpus of this BEIR directory"


def plan_splits(
    sources: Sequence[str | os.PathLike[str]],
    options: ReadOptions,
    *,
    split_bytes: int | None = None,
    exclude: Sequence[Path] = (),
) -> SplitPlan:
    """Expand files, globs, directories, zip archives, "-" and ir_datasets ids, in argument order and then by name."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if not sources or not all(isinstance(source, str | os.PathLike) and os.fspath(source) for source in sources):
        raise ParameterError(f"sources must be one or more paths, got {sources!r:.100}")
    if split_bytes is not None and split_bytes < 1:
        raise ParameterError(f"split_bytes must be positive, got {split_bytes}")
    with SplitOpener() as opener:
        planner = _SplitPlanner(options, opener, split_bytes, {Path(path).resolve() for path in exclude})
        for source in [os.fspath(source) for source in sources]:
            with translate_read_errors(source, options):
                planner.add_source(source)
    planner.plan[:] = assign_partitions(planner.plan)
    return planner.plan


@dataclass
class _SplitPlanner:
    _options: ReadOptions
    _opener: SplitOpener
    _split_bytes: int | None
    _excluded: set[Path]
    _sources_by_id: dict[str, str] = field(default_factory=dict)
    plan: SplitPlan = field(default_factory=SplitPlan)

    def add_source(self, source: str) -> None:
        split_count, skipped_count = len(self.plan), len(self.plan.skipped)
        path = Path(source) if Path(source).exists() else Path(os.path.expanduser(source))  # noqa: PTH111
        if source == STDIN:
            self.plan.append(Split(STDIN, "", self._options.format))
        elif path.exists():
            self._add_explicit_path(path)
        elif _WILDCARD.search(source):
            self._add_matches(path)
        elif source.startswith(f"{DATASET}:") or (
            not path.is_absolute() and detection.detect_format_by_name(source) is None and is_dataset(source)
        ):
            name = source.removeprefix(f"{DATASET}:")
            require_dataset(name)
            self.plan.append(Split(name, name, DATASET))
        else:
            hint = "" if path.suffix or path.is_absolute() else f" (for an ir_datasets id, write {DATASET}:{source})"
            raise InputError(f"{source}: no such file or directory{hint}")
        if len(self.plan) == split_count:
            skipped = self.plan.skipped[skipped_count:]
            hint = f"; skipped {len(skipped)}, such as {skipped[0].path} ({skipped[0].reason})" if skipped else ""
            raise InputError(f"{source}: found no file to read{hint}")

    def _add_explicit_path(self, path: Path) -> None:
        if self._is_excluded(path):
            return
        if path.is_dir():
            for file in self._walk_files(path, frozenset(), None):
                self._add_file(file, file.relative_to(path).as_posix(), is_explicit=False)
        else:
            self._add_file(path, path.name if path.is_absolute() else path.as_posix(), is_explicit=True)

    def _add_matches(self, pattern: Path) -> None:
        root = Path(*takewhile(lambda component: not _WILDCARD.search(component), pattern.parts))
        # Unlike Path.glob, this omits hidden files as a shell does.
        matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
        visited: set[Path] = set()
        for match in matches:
            if match not in visited and not self._is_excluded(match):
                for file in self._walk_files(match, frozenset(), visited) if match.is_dir() else [match]:
                    self._add_file(file, file.relative_to(root).as_posix(), is_explicit=False)

    def _is_excluded(self, path: Path) -> bool:
        if not self._excluded:
            return False
        resolved = path.resolve()
        return not self._excluded.isdisjoint((resolved, *resolved.parents))

    def _walk_files(self, directory: Path, ancestors: frozenset[Path], visited: set[Path] | None) -> Iterator[Path]:
        """Yield the files under `directory`, and add every entry to `visited`, whether it is read or not."""
        resolved = directory.resolve()
        if resolved in ancestors:
            self._skip_file(directory, "a symbolic link to an ancestor directory")
            return
        names = sorted(entry.name for entry in directory.iterdir())
        corpus = _find_beir_corpus(names)
        for name in names:
            path = directory / name
            if visited is not None:
                visited.update(path.rglob("*") if corpus and name != corpus else (), [path])
            if resolved / name in self._excluded or (path.is_symlink() and self._is_excluded(path)):
                continue
            if _is_hidden(name):
                self._skip_file(path, "hidden")
            elif corpus and name != corpus:
                self._skip_file(path, _NOT_THE_CORPUS)
            elif path.is_dir():
                yield from self._walk_files(path, ancestors | {resolved}, visited)
            else:
                yield path

    def _skip_file(self, path: Path | str, reason: str) -> None:
        self.plan.skipped.append(SkippedFile(str(path), reason))

    def _add_file(self, path: Path, name: str, *, is_explicit: bool) -> None:
        if not is_explicit and not path.is_file():
            self._skip_file(path, "not a regular file")
            return
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            self.plan.append(Split(str(path.absolute()), "", self._options.format))
            return
        split = Split(os.path.abspath(path), name, None, status.st_size, status.st_mtime_ns)  # noqa: PTH100
        if path.suffix.lower() == ".zip":
            with translate_read_errors(split.source, self._options):
                self._add_members(split, "" if is_explicit else f"{name}/")
        else:
            self._add_split(split, is_explicit=is_explicit)

    def _add_members(self, archive: Split, prefix: str) -> None:
        infos = self._opener.open_archive(archive.path).infolist()
        members = {info.filename: info for info in infos if not info.is_dir()}
        entries: dict[PurePosixPath, set[str]] = {}
        for path in map(PurePosixPath, members):
            for entry in (path, *path.parents[:-1]):
                entries.setdefault(entry.parent, set()).add(entry.name)
        corpora = {parent: corpus for parent, names in entries.items() if (corpus := _find_beir_corpus(sorted(names)))}
        for member in sorted(members, key=PurePosixPath):
            path = PurePosixPath(member)
            split = replace(archive, name=prefix + member, member=member, size=members[member].compress_size)
            if any(map(_is_hidden, path.parts)):
                self._skip_file(split.source, "hidden")
            elif any(directory in corpora and directory / corpora[directory] != path for directory in path.parents):
                self._skip_file(split.source, _NOT_THE_CORPUS)
            else:
                self._add_split(split, is_explicit=False)

    def _add_split(self, split: Split, *, is_explicit: bool) -> None:
        options = self._options
        with translate_read_errors(split.source, options):
            format = options.format or self._detect_format(split, is_explicit=is_explicit)
            if format is None:
                return
            if format in detection.WHOLE_FILE_FORMATS:
                split = replace(split, name=options.file_id_prefix + split.name)
                if (other_source := self._sources_by_id.setdefault(split.name, split.source)) != split.source:
                    raise InputError(
                        f"{split.source}: would have the id {split.name!r}, as {other_source} has; load "
                        "a directory that contains both, or load each with a new file_id_prefix (--file-id-prefix)"
                    )
            split = replace(split, format=format)
            self.plan += _split_file(split, options, self._split_bytes) if self._split_bytes else [split]

    def _detect_format(self, split: Split, *, is_explicit: bool) -> str | None:
        """Return the file's format, or None if the file is skipped."""
        format = detection.detect_format_by_name(split.name)
        if format not in (None, "text", "trec"):
            return format
        with self._opener.open(split) as file:
            stream = SplitStream(file, split, self._options)
        if not is_explicit and detection.is_topics_file(stream):
            self._skip_file(split.source, "TREC topics, not documents")
            return None
        if format is None or (format == "text" and stream.head.strip()):
            format = detection.detect_format_by_content(stream, self._options, is_explicit=is_explicit) or format
        if format is None and is_explicit:
            detection.check_is_text(stream, self._options)
            raise RecordError(detection.UNKNOWN_FORMAT)
        if format is None:
            self._skip_file(split.source, "unknown format; the format option (--format) reads every file")
        return format


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _find_beir_corpus(names: list[str]) -> str | None:
    """Return the corpus file if `names` are the entries of a BEIR directory."""
    return next(filter(_BEIR_CORPUS.fullmatch, names), None) if any(map(_BEIR_OTHER_ENTRIES.fullmatch, names)) else None


def _detect_record_terminator(stream: SplitStream, options: ReadOptions) -> bytes | None:
    """Return the suffix of a line that ends a record, or None if the file is not splittable."""
    format = stream.split.format
    if format in ("trec", "trecweb"):
        return detect_closing_tag(stream.head)
    if format in DEFAULT_DELIMITERS:
        return None if detect_dialect(stream.head, DEFAULT_DELIMITERS[format], options).is_quoted else b""
    return b"" if format in ("json", "jsonl") and is_line_oriented(stream.head) else None


def _find_split_offsets(stream: SplitStream, terminator: bytes, size: int, split_bytes: int) -> Iterator[int]:
    file = stream.file
    # The first split must contain the header and any lines before it.
    header_lines = stream.head.split(b"\n")[:MAX_HEADER_LINES] if stream.split.format in DEFAULT_DELIMITERS else []
    file.seek(max(split_bytes, len(b"\n".join(header_lines))))
    while line := file.readline(MAX_DOCUMENT_BYTES):
        if line.endswith(b"\n") and line.rstrip().endswith(terminator) and file.tell() < size:
            yield file.tell()
            file.seek(file.tell() + split_bytes)


def _split_row_groups(split: Split, size: int, split_bytes: int) -> list[Split]:
    with open_parquet(split.path) as file:
        group_count = file.num_row_groups
    split_count = min(group_count, -(-size // split_bytes))
    if split_count <= 1:
        return [split]
    return [
        replace(split, start=start, stop=stop, size=size * stop // group_count - size * start // group_count)
        for start, stop in pairwise(group_count * index // split_count for index in range(split_count + 1))
    ]

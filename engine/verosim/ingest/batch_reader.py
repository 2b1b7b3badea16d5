"""Dispatches splits and Python objects to the reader of their format, and parses the records into batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from xxhash import xxh3_64_hexdigest

from verosim.errors import InputError
from verosim.formats.compression import READ_ERRORS
from verosim.ingest.datasets import read_dataset_documents
from verosim.ingest.delimited import DEFAULT_DELIMITERS, read_delimited
from verosim.ingest.detection import UNKNOWN_FORMAT, WHOLE_FILE_FORMATS, check_is_text, detect_format_by_content
from verosim.ingest.json_text import read_json
from verosim.ingest.options import ReadOptions
from verosim.ingest.partitions import add_partition_fields
from verosim.ingest.split_stream import PARQUET_MAGIC, SplitOpener, SplitStream, count_lines
from verosim.ingest.splits import DATASET, Split
from verosim.ingest.tables import read_parquet, read_table
from verosim.ingest.trec import read_trec
from verosim.ingest.whole_file import read_whole_file
from verosim.schema.document_batch import DocumentBatch, compute_end_offsets, rebatch
from verosim.schema.document_parser import (
    DocumentParser,
    ParserOptions,
    batch_mappings,
    check_text_fields,
    finish_batch,
)
from verosim.schema.records import RawBatch, RecordError


def read_batches(splits: Sequence[Split], options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the documents of `splits`. The batch boundaries are deterministic."""
    return _finish_batches(_parse_splits(splits, options), options)


def read_object_batches(documents: Any, options: ParserOptions) -> Iterator[DocumentBatch]:
    """Yield the documents of an iterable of mappings, or of a pandas, Polars or Arrow table."""
    return _finish_batches(_parse_objects(documents, options), options)


@contextmanager
def translate_read_errors(
    source: str, options: ReadOptions, get_line_offset: Callable[[], int] = int
) -> Iterator[None]:
    """Convert a read error to an `InputError` that names `source` and, if known, the line."""
    try:
        yield
    except RecordError as error:
        location = source if error.line is None else f"{source}:{error.line + get_line_offset()}"
        raise InputError(f"{location}: {error}") from error.__cause__
    except UnicodeError as error:
        raise InputError(f"{source}: {options.decode_error_message}") from error
    except READ_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{error.filename or source}: {error.strerror}") from error
        raise InputError(f"{source}: the file is corrupt or truncated: {error}") from error


def _finish_batches(batches: Iterator[DocumentBatch], options: ParserOptions) -> Iterator[DocumentBatch]:
    for batch in rebatch(batches, options.batch_bytes):
        yield finish_batch(batch, options)


def _parse_objects(documents: Any, options: ParserOptions) -> Iterator[DocumentBatch]:
    is_iterable = hasattr(documents, "__iter__") or hasattr(documents, "__getitem__")
    if isinstance(documents, Mapping | str | bytes) or not is_iterable:
        raise InputError(f"documents must be an iterable of mappings or a table, got {type(documents).__name__}")
    parser = DocumentParser(options)
    batches = read_table(documents, options) or batch_mappings(documents, options.batch_bytes, options.schema)
    yield from map(parser.parse_batch, batches)
    parser.check_fields(require_all=not options.partial)


def _parse_splits(splits: Iterable[Split], options: ReadOptions) -> Iterator[DocumentBatch]:
    field_names: set[str] = set()
    sources = []
    with SplitOpener() as opener:
        for split in splits:
            parser, reported_bytes = _create_parser(split, options), 0
            with translate_read_errors(split.source, options, parser.get_line_offset):
                for raw, consumed_bytes in _read_split(split, options, opener):
                    if split.partition:
                        add_partition_fields(raw, split.partition, options.schema)
                    batch = parser.parse_batch(raw)
                    batch.consumed_bytes, reported_bytes = consumed_bytes - reported_bytes, consumed_bytes
                    yield batch
                parser.check_fields()
            if (remaining_bytes := (split.size or 0) - reported_bytes) > 0:
                yield DocumentBatch([], {}, {}, b"", compute_end_offsets([]), consumed_bytes=remaining_bytes)
            field_names |= parser.field_names
            sources.append(split.source)
    if field_names and options.text_fields and not options.partial:
        with translate_read_errors(sources[0] + " and the other files" * (len(set(sources)) > 1), options):
            check_text_fields(field_names, options)


def _create_parser(split: Split, options: ReadOptions) -> DocumentParser:
    parser = DocumentParser(options, split.source, requires_text=not split.start)
    if split.lines_before is None:
        parser.get_line_offset = cache(partial(count_lines, split.path, 0, split.start))
    else:
        parser.get_line_offset = partial(int, split.lines_before)
    if options.generate_ids and split.fingerprint:  # The path distinguishes files; a stream has only its content.
        file_name = Path(split.source).name.encode(errors="replace").decode()
        parser.id_prefix = f"{file_name}-{xxh3_64_hexdigest(split.source.encode(errors='backslashreplace'))[:12]}"
    return parser


def _read_split(split: Split, options: ReadOptions, opener: SplitOpener) -> Iterator[tuple[RawBatch, int]]:
    """Yield each batch with the number of bytes of `split` consumed so far."""
    if split.format == DATASET:
        yield from ((raw, 0) for raw in batch_mappings(read_dataset_documents(split.path), options.batch_bytes))
        return
    with opener.open(split) as file, ExitStack() as stack:
        is_regular_file = split.size is not None and split.member is None
        if split.format == "parquet" and is_regular_file and file.peek(4).startswith(PARQUET_MAGIC):
            parquet: str | IO[bytes] = split.path
        else:
            stream = SplitStream(file, split, options)
            format = split.format or detect_format_by_content(stream, options, is_explicit=True)
            if format != "parquet":
                check_is_text(stream, options)
                yield from ((raw, stream.consumed_bytes) for raw in _read_text(stream, options, format))
                return
            # Parquet's footer is read first, so a stream that cannot seek is copied to a temporary file.
            parquet = stack.enter_context(TemporaryFile())
            parquet.writelines(iter(partial(stream.read, 1 << 22), b""))
        for raw, fraction in read_parquet(parquet, split, options):
            yield raw, int(fraction * (split.size or 0))


def _read_text(stream: SplitStream, options: ReadOptions, format: str | None) -> Iterator[RawBatch]:
    if format is None:
        raise RecordError(UNKNOWN_FORMAT)
    if format in WHOLE_FILE_FORMATS:
        return iter([read_whole_file(stream, options, format)])
    if format in DEFAULT_DELIMITERS:
        return read_delimited(stream, options, format)
    return read_json(stream, options) if format in ("json", "jsonl") else read_trec(stream, options)

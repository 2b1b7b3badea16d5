"""The commands that add documents: `index` and `import-ciff`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from verosim.cli import options
from verosim.cli.options import WRITER_OPTIONS, Subparsers, add_command, select_options
from verosim.cli.output import format_count, print_json, show_progress
from verosim.errors import ParameterError
from verosim.terminal import sanitize_text
from verosim_storage.errors import IndexNotFoundError, StorageError
lazy from verosim.index import Index
lazy from verosim.schema.schema_file import read_schema
lazy from verosim_storage.directory import Directory

FILE_OPTIONS = ("id_field", "format", "encoding", "generate_ids", "on_error", "delimiter", "columns", "quoting")
LOAD_OPTIONS = ("file_id_prefix", "on_duplicate", "resume", "reject_file", "cluster", "workers")


def register_commands(commands: Subparsers) -> None:
    parser = add_command(
        commands,
        "index",
        load_documents,
        "idx corpus.jsonl.gz",
        "idx products.csv --schema schema.toml",
        "idx notes/ --analyzer spanish --fold-accents",
        "idx 'dump/*.csv' --id-field sku --text-fields name,description --on-error skip",
        "/shared/idx '/shared/dump/*.jsonl' --shards 16 --cluster tcp://head:8786",
    )
    parser.add_argument("sources", metavar="FILE", nargs="+", help="files, directories, globs, - or irds:ID")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")

    group = parser.add_argument_group("fixed when the index is created")
    options.add_analyzer_options(group)
    group.add_argument("--text-fields", metavar="A,B", type=_split_names, help="the fields to search")
    group.add_argument("--schema", metavar="FILE", help="field declarations in TOML; update-schema changes them")
    group.add_argument("--lean", action="store_true", help="store only ids, frequencies and lengths")
    group.add_argument("--shards", type=int, metavar="N", help="(default: 1)")

    group = parser.add_argument_group("reading")
    group.add_argument("--id-field", metavar="NAME")
    group.add_argument("--generate-ids", action="store_true", help="generate a stable id for each record without one")
    group.add_argument("--file-id-prefix", metavar="TEXT", default="", help="for ids of text, Markdown and HTML files")
    group.add_argument("--format", help="jsonl, json, csv, tsv, parquet, trec, trecweb, text, markdown or html")
    group.add_argument("--encoding", default="utf-8", help="(default: utf-8)")
    group.add_argument("--delimiter", metavar="CHARACTER", help="the column delimiter of a table")
    group.add_argument("--columns", metavar="A,B", type=_split_names, help="column names for a table without a header")
    group.add_argument("--quoting", action=argparse.BooleanOptionalAction, help="whether a table's cells may be quoted")
    group.add_argument("--on-error", choices=("stop", "skip"), default="stop", help="on a bad record (default: stop)")
    group.add_argument("--reject-file", metavar="FILE", help="for skipped records (default: in the index directory)")

    group = parser.add_argument_group("writing")
    group.add_argument(
        "--on-duplicate", choices=("replace", "skip", "fail"), help="(default: replace, except another file's document)"
    )
    group.add_argument("--resume", action="store_true", help="continue an interrupted load")
    options.add_writer_options(group)
    options.add_cluster_options(parser)

    parser = add_command(commands, "import-ciff", import_ciff, "idx robust04.ciff.gz --analyzer lucene-english")
    parser.add_argument("source", metavar="FILE", help="may be compressed, or - for standard input")
    options.add_analyzer_options(parser.add_argument_group("query analysis (required for a new index)"))
    parser.add_argument("--shards", type=int, metavar="N", help="of a new index (default: 1)")
    options.add_writer_options(parser)


def load_documents(arguments: argparse.Namespace) -> None:
    """Load documents, creating the index if it does not exist."""
    load_options = select_options(arguments, *FILE_OPTIONS, *LOAD_OPTIONS, *WRITER_OPTIONS)
    if arguments.cluster is not None:
        del arguments.resume  # Otherwise `main` would suggest --resume after an interrupt.
    settings = select_options(arguments, "text_fields", "shards") | {"lean": arguments.lean or None}
    settings["fields"] = None if arguments.schema is None else read_schema(arguments.schema)
    with (
        _open_or_create_index(arguments.index, analyzer=options.create_analyzer(arguments), **settings) as index,
        show_progress() as progress,
    ):
        summary = index.load(arguments.sources, progress=progress, **load_options)
    if arguments.json:
        print_json(summary)
    else:
        print(*map(sanitize_text, str(summary).split("\n")), sep="\n")


def import_ciff(arguments: argparse.Namespace) -> None:
    """Load a CIFF file into a lean index, creating it if it does not exist."""
    analyzer = options.create_analyzer(arguments)
    with _open_or_create_index(arguments.index, analyzer=analyzer, lean=True, shards=arguments.shards) as index:
        if analyzer is None and not index.stats().generation:
            raise ParameterError(
                "--analyzer must name the analyzer that produced the file's terms: lucene-english for Anserini's "
                "exports, or pretokenized for queries that consist of terms"
            )
        doc_count = index.import_ciff(arguments.source, **select_options(arguments, *WRITER_OPTIONS))
    print(f"imported {format_count(doc_count, 'document')}; the index contains {len(index):,}")


@contextmanager
def _open_or_create_index(path: str, **settings: Any) -> Iterator[Index]:
    """Open or create the index at `path`. An existing index must match each of the `settings` that is not None."""
    settings, path_existed = {name: value for name, value in settings.items() if value is not None}, Path(path).exists()
    try:
        index, is_new = Index.open(path), False
    except IndexNotFoundError:
        index, is_new = Index.create(path, **settings), True
    index.settings.require_same_values(**settings)
    try:
        yield index
    except Exception:
        # A remaining empty index would force these settings on the next attempt.
        with suppress(OSError, StorageError):
            if is_new and Directory(index.path).delete_if_unused() and not path_existed:
                index.path.rmdir()
        raise


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))

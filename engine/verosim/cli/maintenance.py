"""The commands that maintain, verify and export an index."""

import argparse
import sys
from dataclasses import asdict

from verosim.cli import options
from verosim.cli.options import WRITER_OPTIONS, Subparsers, add_command, select_options
from verosim.cli.output import format_count, print_json, print_rows, show_progress
lazy from verosim import warming
lazy from verosim.index import upgrade_index
lazy from verosim.schema.schema_file import read_schema


def register_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "stats", print_stats, "idx", "idx --json")
    parser.add_argument("--json", action="store_true")
    options.add_cluster_options(parser)

    examples = ("idx doc-1 doc-2", """idx --where '{"year": {"lt": 1990}}'""")
    parser = add_command(commands, "delete", delete_documents, *examples)
    parser.add_argument("ids", metavar="ID", nargs="*")
    options.add_filter_option(parser)
    options.add_writer_options(parser)

    parser = add_command(commands, "update-schema", update_schema, "idx --schema schema.toml")
    parser.add_argument("--schema", metavar="FILE", required=True, help="the new or changed declarations, in TOML")
    options.add_writer_options(parser)

    options.add_writer_options(add_command(commands, "compact", compact_index, "idx"))
    options.add_writer_options(add_command(commands, "upgrade", upgrade_format, "idx", "idx --memory 256MB"))
    options.add_cluster_options(add_command(commands, "check", check_index, "idx"))

    parser = add_command(commands, "backup", create_backup, "idx backups/monday")
    parser.add_argument("target", metavar="DIRECTORY", help="new or empty")
    options.add_cluster_options(parser)

    examples = ("idx documents.jsonl", "idx documents.jsonl.gz")
    parser = add_command(commands, "export", export_documents, *examples, "idx | head")
    parser.add_argument("target", metavar="FILE", nargs="?", default="-", help="a new file (default: standard output)")
    options.add_cluster_options(parser)

    parser = add_command(commands, "export-ciff", export_ciff, "idx index.ciff.gz")
    parser.add_argument("target", metavar="FILE", help="a new file, compressed if its name ends in .gz")

    add_command(commands, "warm", compile_kernels, "", index=False)


def print_stats(arguments: argparse.Namespace) -> None:
    """Show an index's size and settings."""
    with options.open_index(arguments) as index:
        stats = index.stats()
    if arguments.json:
        print_json(stats)
    else:
        values = {name.replace("_", " "): value for name, value in asdict(stats).items() if name != "schema"}
        values |= {f"field {path}": field for path, field in stats.schema.items()}
        print_rows((name, _format_statistic(value)) for name, value in values.items())


def _format_statistic(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {option}".removeprefix("type ") for name, option in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{round(value, 1):,}"
    return ", ".join(value) if isinstance(value, tuple) else str(value)


def delete_documents(arguments: argparse.Namespace) -> None:
    """Delete documents by id or by filter."""
    with options.open_index(arguments) as index, index.writer(**select_options(arguments, *WRITER_OPTIONS)) as writer:
        doc_count = writer.delete(arguments.ids or None, where=options.parse_filter_option(arguments))
    print(f"deleted {format_count(doc_count, 'document')}")


def update_schema(arguments: argparse.Namespace) -> None:
    """Add or change field declarations, and re-index the stored documents."""
    with options.open_index(arguments) as index:
        index.update_schema(read_schema(arguments.schema), **select_options(arguments, *WRITER_OPTIONS))
        print(f"the schema declares {format_count(len(index.schema), 'field')}")


def compact_index(arguments: argparse.Namespace) -> None:
    """Reclaim the space of deleted documents, and merge small segments."""
    index = options.open_index(arguments)
    initial_stats = index.stats()
    index.compact(**select_options(arguments, *WRITER_OPTIONS))
    for label, stats in (("before", initial_stats), ("after", index.stats())):
        print(f"{label}: {stats.live_bytes + stats.dead_bytes:,} bytes in {stats.segments:,} segments")


def upgrade_format(arguments: argparse.Namespace) -> None:
    """Convert an index of an earlier release to the current format.

    Earlier releases cannot open the result, so back up the directory first. A failure leaves the index unchanged.
    """
    with show_progress() as progress:
        was_outdated = upgrade_index(arguments.index, progress=progress, **select_options(arguments, *WRITER_OPTIONS))
    print(f"{arguments.index} {'now' if was_outdated else 'already'} has the current format")


def check_index(arguments: argparse.Namespace) -> None:
    """Verify every checksum and invariant."""
    with options.open_index(arguments) as index:
        index.check()
        print(f"{index.path} is valid: {len(index):,} documents")


def create_backup(arguments: argparse.Namespace) -> None:
    """Copy the latest commit without blocking writers."""
    with options.open_index(arguments) as index:
        index.backup(arguments.target)
    print(f"backed up to {arguments.target}")


def export_documents(arguments: argparse.Namespace) -> None:
    """Write the documents as JSON Lines."""
    with options.open_index(arguments) as index:
        doc_count = index.export(sys.stdout.buffer if arguments.target == "-" else arguments.target)
    print(f"exported {format_count(doc_count, 'document')}", file=sys.stderr)


def export_ciff(arguments: argparse.Namespace) -> None:
    """Write the live documents' postings as CIFF."""
    doc_count = options.open_index(arguments).export_ciff(arguments.target)
    print(f"exported {format_count(doc_count, 'document')}")


def compile_kernels(_: argparse.Namespace) -> None:
    """Compile every kernel ahead of time, for example when building a container image."""
    warming.compile_kernels()
    print("every kernel is compiled")

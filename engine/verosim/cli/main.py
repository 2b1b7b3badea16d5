"""The entry point: builds the parser, runs one command and reports its errors."""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from verosim.cli import evaluation, indexing, inspection, maintenance, search, serve
from verosim.errors import VerosimError
from verosim.terminal import sanitize_text
from verosim.version import __version__

EXAMPLES = """examples:
  verosim index idx corpus.jsonl.gz
  verosim search idx 'heat transfer in boundary layers'
  verosim run idx topics.tsv > run.txt
  verosim COMMAND --help"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="verosim",
        description="Search by exact query likelihood.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"verosim {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # These modules import the engine lazily, so that `--help` loads neither NumPy nor numba.
    for module in (indexing, search, serve, maintenance, inspection, evaluation):
        module.register_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments, logger, log_handler = build_parser().parse_args(argv), logging.getLogger("verosim"), _StderrHandler()
    logger.addHandler(log_handler)
    logger.setLevel(logging.INFO)
    try:
        arguments.action(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (VerosimError, OSError) as error:
        _print_message(str(error))
        return 1
    except KeyboardInterrupt:
        _print_message("interrupted" + "; continue with --resume" * hasattr(arguments, "resume"))
        return 130
    finally:
        logger.removeHandler(log_handler)
    return 0


def run_process() -> int:
    """Run `main` with process-wide settings for standard output and garbage collection."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Importing numba creates many long-lived objects; collections during the import or at exit would free none.
    # A load must still collect soon enough to stay within its memory budget.
    gc.set_threshold(400_000 if sys.argv[1:2] in (["search"], ["run"]) else 100_000, 50, 100)
    exit_status = main()
    gc.freeze()
    return exit_status


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_message(record.getMessage())


def _print_message(message: str) -> None:
    print("verosim:", "\n".join(map(sanitize_text, message.split("\n"))), file=sys.stderr)

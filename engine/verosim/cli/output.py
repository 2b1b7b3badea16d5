"""Output as tables, JSON and progress bars."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
lazy import json

lazy import msgspec
lazy from rich import progress
lazy from rich.console import Console

from verosim.terminal import align_columns
lazy from verosim.indexer.bulk_loader import ProgressCallback


def print_json(value: Any) -> None:
    """Print one line of ASCII JSON, in which −∞ is null."""
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))))


def print_rows(rows: Iterable[Iterable[object]]) -> None:
    print(*align_columns([tuple(map(str, row)) for row in rows]), sep="\n")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def show_progress() -> Iterator[ProgressCallback | None]:
    """Show a load's throughput and remaining time, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda record_count, completed_bytes, total_bytes: bar.update(
            task, description=f"{record_count:,} records", completed=completed_bytes, total=total_bytes
        )

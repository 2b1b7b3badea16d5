"""Creates the result tables that both the terminal and the HTML report show."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from statistics import fmean
from typing import NamedTuple

import rich.box
import rich.console
import rich.table
from rich.text import Text

from verosim.evaluation.comparison import SIGNIFICANCE_TESTS, MeasureResult, MeasureResults
from verosim.evaluation.measures import is_count
from verosim.terminal import sanitize_text
lazy from verosim.evaluation.results import BenchResult, CollectionResult
lazy from verosim.evaluation.suite import Suite
lazy from verosim.evaluation.tuning import TuningResult, format_setting

SIGNIFICANCE_LEVEL = 0.05


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: Sequence[str] = ()


def create_quality_table(title: str, results: MeasureResults, test: str, notes: Iterable[str]) -> TextTable:
    baseline = next(iter(results))
    rows = [[system, *starmap(_format_mean, by_measure.items())] for system, by_measure in results.items()]
    if count_measures := list(filter(is_count, results[baseline])):
        notes = [f"Summed over the topics: {', '.join(count_measures)}.", *notes]
    legend = (
        f"+ and - mark a mean above or below that of {baseline} at p < {SIGNIFICANCE_LEVEL} "
        f"({SIGNIFICANCE_TESTS[test]}, Holm's correction)."
    )
    return TextTable(title, ["system", *results[baseline]], rows, [legend, *notes] if len(rows) > 1 else list(notes))


def create_significance_table(results: MeasureResults) -> TextTable:
    baseline, *systems = results
    rows = []
    for system in systems:
        for measure, result in results[system].items():
            difference = f"{result.difference:+{get_number_format(measure)}}"
            p_values = f"{result.p_value:.2g}", f"{result.corrected_p_value:.2g}"
            rows.append([f"{system}: {measure}", difference, str(result.wins), str(result.losses), *p_values])
    return TextTable(f"Against {baseline}", ["system", "difference", "wins", "losses", "p", "corrected p"], rows)


def create_tuning_tables(tuning: TuningResult) -> list[TextTable]:
    format_spec = get_number_format(tuning.measure)
    trial_rows = [[format_setting(trial.setting), f"{trial.mean:{format_spec}}"] for trial in tuning.trials]
    fold_rows = [
        [format_setting(fold.setting), str(len(fold.topics)), f"{fold.mean:{format_spec}}"] for fold in tuning.folds
    ]
    notes = [
        f"Cross-validated {tuning.measure}, the value to report: {tuning.cross_validated:{format_spec}}",
        f"Best on all topics, the setting to use: {format_setting(tuning.best_options)}",
    ]
    return [
        TextTable("All topics", ["setting", tuning.measure], trial_rows),
        TextTable("Folds", ["chosen on the other folds", "topics", tuning.measure], fold_rows, notes),
    ]


def create_collection_tables(suite: Suite, collection: CollectionResult) -> list[TextTable]:
    notes, latency_rows = [], []
    for system in collection.systems:
        latency_rows.append([system.name, *(f"{milliseconds:.3f}" for milliseconds in vars(system.latency).values())])
        if system.tuning:
            setting = format_setting(system.tuning.best.setting)
            notes.append(f"{system.name} is cross-validated over {suite.folds} folds; best on all topics: {setting}.")
    quality_title = f"{collection.name}: quality over {len(collection.topics):,} topics"
    latency_title = f"{collection.name}: milliseconds per query for the top {suite.latency_k}"
    return [
        create_quality_table(quality_title, collection.outcomes, suite.test, notes + collection.notes),
        TextTable(latency_title, ["system", "mean", "p50", "p95", "p99"], latency_rows),
    ]


def create_overview_tables(result: BenchResult) -> list[TextTable]:
    collections, measures = result.collections, list(dict.fromkeys(result.suite.measures))
    mean_rows, index_rows = [], []
    for system in result.suite.systems if len(collections) > 1 else ():
        means = [fmean(collection.outcomes[system.name][name].mean for collection in collections) for name in measures]
        mean_rows.append([system.name, *(f"{mean:.4f}" for mean in means)])
    for collection in collections:
        build = collection.build
        sizes = f"{build.documents:,}", f"{build.tokens:,}", f"{build.size_bytes / 1e6:,.1f}"
        index_rows.append([collection.name, *sizes, f"{build.load_seconds:,.2f}", "earlier" if build.reused else "now"])
    return [
        TextTable(f"Mean over {len(collections)} collections", ["system", *measures], mean_rows),
        TextTable("Indexes", ["collection", "documents", "tokens", "MB", "load seconds", "built"], index_rows),
    ]


def _format_mean(measure: str, result: MeasureResult) -> str:
    is_significant = result.corrected_p_value is not None and result.corrected_p_value < SIGNIFICANCE_LEVEL
    marker = ("+" if (result.difference or 0) > 0 else "-") if is_significant else ""
    return f"{result.mean:{get_number_format(measure)}}{marker}"


def get_number_format(measure: str) -> str:
    return ".0f" if is_count(measure) else ".4f"


def print_tables(tables: Iterable[TextTable]) -> None:
    """Print the tables that have rows, without interpreting their text as markup."""
    console = rich.console.Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # Piped output is not wrapped.
    for table in tables:
        if not table.rows:
            continue
        rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in table.header:
            rich_table.add_column(Text(sanitize_text(name)), overflow="fold")
        for row in table.rows:
            rich_table.add_row(*(Text(sanitize_text(cell)) for cell in row))
        console.print(Text(sanitize_text(table.title), style="bold"), rich_table)
        for note in table.notes:
            console.print(Text(sanitize_text(note), style="dim"))
        console.print()

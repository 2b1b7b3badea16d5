"""Markdown for measurements: the floor report, and the generated blocks of the docs."""

import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from benchmarks.measurements import Environment, Measurement

SUMMARY_PATTERNS = {
    "catalog": ["*"],
    "features": ["phrases*", "required words*", "filter matching *%", "documents", "documents and snippets"],
    "expansion": ["*"],
    "interfaces": ["*, k = 10", "`verosim *", "first load *"],
    "loading": ["load *", "index size, *, full", "index size, *, against Lucene"],
    "updates": ["commit *, mean", "search after *, k = 10", "first search *"],
    "scalability": ["`*", "search through the server"],
    "cluster": ["* on two workers*", "*, peak memory of worker 1 of 2"],
}
"""For each section except `search`, the names of the measurements that docs/performance.md lists."""
HEADLINE_CORPORA = {"x10": "9 million", "passages": "900,000", "small": "5,000"}
SIZING_CLUSTERS = {"100 M passages": (100, 8), "1 B passages": (1000, 64)}
"""Millions of passages, and the worker count."""


def format_number(value: float, significant_digits: int = 3) -> str:
    return f"{value:,.{max(0, significant_digits - 1 - math.floor(math.log10(value)))}f}"


def format_table(header: Sequence[str], alignments: str, rows: Iterable[Sequence[str]]) -> str:
    """Format a table with aligned columns. `alignments` has `<` or `>` for each column."""
    rows = list(rows)
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + "-:"[align == ">"] for align, width in zip(alignments, widths, strict=True)]
    template = "| " + " | ".join(f"{{:{align}{width}}}" for align, width in zip(alignments, widths, strict=True)) + " |"
    return "\n".join(template.format(*cells) for cells in (header, rule, *rows))


def _format_cells(row: Measurement) -> list[str]:
    value, baseline_value = (
        f"{format_number(value)} {row.unit}" if value else "" for value in (row.value, row.baseline_value)
    )
    return [row.name, value, row.baseline or "", baseline_value, f"{format_number(row.ratio)}×" if row.ratio else ""]


def _format_floor(row: Measurement) -> str:
    limits, unit = {"≥": row.floor.min, "≤": row.floor.max}, "×" if row.ratio else f" {row.unit}"
    return " ".join(f"{operator} {limit:g}{unit}" for operator, limit in limits.items() if math.isfinite(limit))


def format_floor_report(measurements: list[Measurement]) -> str:
    header = ["section", "measurement", "Verosim", "baseline", "", "ratio", "floor", ""]
    rows = ([row.section, *_format_cells(row), _format_floor(row), "MISSED" * row.misses_floor] for row in measurements)
    miss_count = sum(row.misses_floor for row in measurements)
    return f"{format_table(header, '<<><>>><', rows)}\n\n{miss_count} of {len(measurements)} measurements miss a floor."


def pivot_search_measurements(measurements: list[Measurement]) -> tuple[dict[str, dict[str, Measurement]], list[str]]:
    """Return the `search` section by "corpus, query set" and then by "model, k", and the list of the latter keys."""
    rows: dict[str, dict[str, Measurement]] = {}
    for row in measurements:
        if row.section == "search":
            corpus, query_set, column = row.name.split(", ", 2)
            rows.setdefault(f"{corpus}, {query_set}", {})[column] = row
    return rows, list(dict.fromkeys(column for cells in rows.values() for column in cells))


def generate_blocks(measurements: list[Measurement]) -> dict[str, str]:
    """Return the Markdown of each generated block of the docs, by block name."""
    environments = list(dict.fromkeys(row.environment for row in measurements))
    by_name = {row.name: row for row in measurements}
    blocks = {
        "environments": _format_environments(environments),
        "search": _format_search_table(measurements, environments),
        "headlines": _format_headlines(by_name),
        "sizing": _format_sizing_table(by_name),
    }
    for section, patterns in SUMMARY_PATTERNS.items():
        rows = [
            [*_format_cells(row), _format_run_numbers([row], environments)]
            for row in measurements
            if row.section == section and any(fnmatchcase(row.name, pattern) for pattern in patterns)
        ]
        header = ["", "Verosim", "baseline", "", "ratio", "run"]
        blocks[section] = format_table(header, "<><>>>", rows) if rows else "No figures are recorded yet."
    return blocks


def _format_run_numbers(rows: Iterable[Measurement], environments: list[Environment]) -> str:
    return ", ".join(map(str, sorted({environments.index(row.environment) + 1 for row in rows})))


def _format_environments(environments: list[Environment]) -> str:
    rows = (
        [
            str(run_number),
            environment.release + (f" ({environment.commit})" if environment.commit else ""),
            environment.python,
            environment.hardware,
            ", ".join(environment.peers),
            f"{environment.passage_count:,}",
            str(environment.seed),
        ]
        for run_number, environment in enumerate(environments, 1)
    )
    return format_table(["run", "release", "Python", "hardware", "peers", "passages", "seed"], "><<<<>>", rows)


def _format_search_table(measurements: list[Measurement], environments: list[Environment]) -> str:
    def format_cell(row: Measurement | None) -> str:
        return f"{row.value:,.0f} / {format_number(row.baseline_value)} {row.baseline.split()[0]}" if row else ""

    grid, columns = pivot_search_measurements(measurements)
    rows = (
        [name, *map(format_cell, map(cells.get, columns)), _format_run_numbers(cells.values(), environments)]
        for name, cells in grid.items()
    )
    return format_table(["corpus, queries", *columns, "run"], "<" * (len(columns) + 1) + ">", rows)


def _format_headlines(by_name: dict[str, Measurement]) -> str:
    environments: dict[str, None] = {}

    def format_headline(name: str) -> str:
        row = by_name[name]
        environments[f"release {row.environment.release} on Python {row.environment.python}"] = None
        return f"{row.ratio:.2f}×" if row.ratio and row.unit != "s" else f"{format_number(row.value, 2)} s"

    columns = [f"{model}, k = {k}" for model in ("Dirichlet", "BM25") for k in (10, 1000)]
    rows = (
        [size, *(format_headline(f"{corpus}, questions, {column}") for column in columns)]
        for corpus, size in HEADLINE_CORPORA.items()
    )
    return f"""{format_table(["passages", *columns], "<>>>>", rows)}

- Loading runs at {format_headline("load passages, full")} tantivy's speed.
- On a catalog, a plain query runs at {format_headline("two fields")} tantivy's speed, field weights at \
{format_headline("field weights")}, facets at {format_headline("facets")} and a sort at \
{format_headline("sort by price")}.
- A full index is {format_headline("index size, passages, full")} the size of tantivy's, and a lean index \
{format_headline("index size, passages, lean, against Lucene")} that of Lucene's.
- A `verosim search` process takes {format_headline("`verosim search` process, passages")}, mostly to import numba.
- The first load and search take {format_headline("first load and search, including compilation")}, mostly to compile \
kernels.

Measured with {" and ".join(environments)}."""


def _format_sizing_table(by_name: dict[str, Measurement]) -> str:
    """Extrapolate linearly from the costs per million passages."""
    full, lean = by_name["index size, passages, full"], by_name["index size, passages, lean, against the input"]
    load, search = by_name["load on two workers"], by_name["batch on two workers, k = 10"]
    full_gb, lean_gb = (1e3 * row.value / row.environment.passage_count for row in (full, lean))
    load_seconds = 1e6 * lean.baseline_value / lean.environment.passage_count / load.baseline_value
    query_seconds = 1e6 / (10 * search.environment.passage_count) / search.baseline_value

    def format_column(millions: int, worker_count: int) -> list[str]:
        return [
            f"{format_number(millions * full_gb, 2)} GB",
            f"{format_number(millions * lean_gb, 2)} GB",
            str(worker_count),
            f"{format_number(millions * load_seconds / worker_count / 60, 2)} minutes",
            f"{round(worker_count / (millions * query_seconds), -2):,.0f}",
        ]

    labels = [
        "disk, full index",
        "disk, lean index; also the memory that caches plain searches",
        "single-threaded workers, one shard each",
        "load time",
        "queries per second in a batch, k = 10",
    ]
    columns = [format_column(*cluster) for cluster in SIZING_CLUSTERS.values()]
    return format_table(["", *SIZING_CLUSTERS], "<>>", zip(labels, *columns, strict=True))

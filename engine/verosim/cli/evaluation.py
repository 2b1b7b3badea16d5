"""The commands that measure ranking quality: `eval`, `tune` and `bench`."""

import argparse
import os
from copy import replace
from pathlib import Path

lazy import msgspec

from verosim.cli import options
from verosim.cli.options import Subparsers, add_command, select_options
from verosim.errors import ParameterError
lazy from verosim.evaluation import tables
lazy from verosim.evaluation.bench import bench
lazy from verosim.evaluation.comparison import evaluate
lazy from verosim.evaluation.measures import DEFAULT_MEASURES
lazy from verosim.evaluation.suite import read_suite
lazy from verosim.evaluation.tuning import tune
lazy from verosim.evaluation.workload import Workload
lazy from verosim.formats.qrels import read_qrels
lazy from verosim.formats.topics import read_topics


def register_commands(commands: Subparsers) -> None:
    examples = ["qrels.txt run.txt", "qrels.txt old.txt new.txt -m AP -m P@5"]
    parser = add_command(commands, "eval", evaluate_runs, *examples, index=False)
    parser.add_argument("qrels", metavar="QRELS", help="relevance judgments, in TREC or BEIR format")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="TREC runs; - is standard input")
    parser.add_argument("-m", "--measure", action="append", help="repeatable (default: nDCG@10 AP RR@10 P@10 R@1000)")
    parser.add_argument("--test", choices=("t", "randomization"), default="t", help="the paired test (default: t)")
    parser.add_argument("--encoding", default="utf-8", help="of the files (default: utf-8)")
    parser.add_argument("--per-query", action="store_true", help="also print each topic's values")
    parser.add_argument("--json", action="store_true", help="print the full result as JSON")

    examples = [
        "idx topics.txt qrels.txt --model dirichlet --grid mu=100,300,1000,3000",
        "idx topics.txt qrels.txt --model bm25 --feedback rm3 --grid b=0.4,0.75 --grid feedback.terms=10,30",
    ]
    parser = add_command(commands, "tune", tune_parameters, *examples)
    parser.add_argument("topics", metavar="TOPICS")
    parser.add_argument("qrels", metavar="QRELS")
    parser.add_argument(
        "--grid",
        metavar="NAME=A,B,...",
        action="append",
        required=True,
        help="candidate values for a model parameter, or for feedback.NAME or dependence.NAME; repeatable",
    )
    options.add_ranking_options(parser)
    options.add_cluster_options(parser)
    parser.add_argument("-m", "--measure", default="AP", help="the measure to maximize (default: AP)")
    parser.add_argument("--folds", type=int, default=5, help="(default: 5)")
    options.add_topic_options(parser)
    parser.add_argument("--ignore-identical-ids", action="store_true", help="drop a hit whose id equals the query's")
    parser.add_argument("--json", action="store_true", help="print the full result as JSON")

    examples = ["suite.toml", "beir/scifact beir/nfcorpus -o results", "irds:vaswani"]
    parser = add_command(commands, "bench", run_suite, *examples, index=False)
    parser.add_argument(
        "sources", metavar="SOURCE", nargs="+", help="a TOML suite or a results.json; or BEIR directories and irds:IDs"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="bench-results", help="the output directory (default: bench-results)"
    )
    parser.add_argument("--split", help="the qrels split of BEIR directories (default: test; dev for msmarco)")
    parser.add_argument("--analyzer", help="the analyzer for every collection (default: english)")
    parser.add_argument("--schema", metavar="FILE", type=os.path.abspath, help="the schema for every collection")
    parser.add_argument("--threads", type=int, default=1, help="for loading and runs; latency uses one (default: 1)")


def evaluate_runs(arguments: argparse.Namespace) -> None:
    """Score runs against judgments, and test each against the first."""
    measures, evaluation_options = arguments.measure or DEFAULT_MEASURES, select_options(arguments, "test", "encoding")
    result = evaluate(arguments.qrels, *arguments.runs, measures=measures, **evaluation_options)
    if arguments.json:
        print(msgspec.json.encode(result).decode())
        return
    per_query_tables = []
    for run_name, outcomes in result.outcomes.items() if arguments.per_query else ():
        formats = {measure: tables.get_number_format(measure) for measure in outcomes}
        rows = [
            [topic_id, *(format(outcome.per_query[i], formats[measure]) for measure, outcome in outcomes.items())]
            for i, topic_id in enumerate(result.topics)
        ]
        per_query_tables.append(tables.TextTable(run_name, ["topic", *outcomes], rows))
    notes = [
        f"Judged topics that {run_name} lacks, which score 0: {topic_count:,}."
        for run_name, topic_count in result.unanswered.items()
        if topic_count
    ]
    title = f"Mean over {len(result.topics):,} judged topics"
    quality_table = tables.create_quality_table(title, result.outcomes, result.test, notes)
    tables.print_tables([*per_query_tables, quality_table, tables.create_significance_table(result.outcomes)])


def tune_parameters(arguments: argparse.Namespace) -> None:
    """Run a grid search on one index, and select parameters by cross-validation."""
    grid = _parse_grid(arguments.grid)
    topics = read_topics(arguments.topics, field=arguments.field, encoding=arguments.encoding)
    qrels = read_qrels(arguments.qrels, encoding=arguments.encoding)
    tuning_options = select_options(arguments, "measure", "folds", "k", "threads")
    with options.open_index(arguments) as index:
        workload = Workload(topics, qrels, arguments.ignore_identical_ids)
        result = tune(index, workload, grid, **tuning_options, **options.parse_ranking_options(arguments))
    if arguments.json:
        print(msgspec.json.encode(result).decode())
    else:
        tables.print_tables(tables.create_tuning_tables(result))


def _parse_grid(axes: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, _, values_text = axis.partition("=")
        values = [value.strip() for value in values_text.split(",")]
        if not name.strip() or not all(values) or "=" in values_text:
            raise ParameterError(f"--grid must be one name and its values, as in mu=100,500, got {axis!r}")
        grid.setdefault(name.strip(), []).extend(values)
    return grid


def run_suite(arguments: argparse.Namespace) -> None:
    """Index collections, run systems on them, and report quality, significance, speed and size."""
    suite = read_suite(*arguments.sources)
    overrides = {name: value for name in ("split", "analyzer", "schema") if (value := getattr(arguments, name))}
    suite.collections = [replace(collection, **overrides) for collection in suite.collections]
    result = bench(suite, arguments.output, threads=arguments.threads)
    for collection in result.collections:
        tables.print_tables(tables.create_collection_tables(result.suite, collection))
    tables.print_tables(tables.create_overview_tables(result))
    print(f"Wrote {arguments.output / 'report.html'}, with results.json and the runs in the same directory.")

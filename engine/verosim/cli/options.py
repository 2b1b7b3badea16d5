"""Declares commands, and declares and parses the options that several commands have in common."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any

from verosim.errors import ParameterError, QueryError
lazy from verosim.analysis.analyzer import Analyzer
lazy from verosim.formats.lines import read_lines
lazy from verosim.index import Index

RANKING_OPTIONS = {
    "model": ("SPEC", "such as dirichlet:mu=1000, jelinek-mercer:weight=0.4 or bm25:k1=0.9,b=0.4 (default: auto)"),
    "syntax": ("NAME", "plain (default), simple or indri"),
    "feedback": ("SPEC", "expand the query from its top hits: rm3, or rm3:documents=10,terms=10,query_weight=0.5"),
    "dependence": ("SPEC", "score the proximity of query terms: sdm"),
    "term_weights": ("SPEC", "boost terms that recur within documents: burstiness"),
    "rescoring": ("SPEC", "rescore the top hits by early matches and by their nearest neighbours: context"),
    "preset": ("NAME", "accurate: the best ranking, with higher latency"),
    "prior": ("NAME", "uniform (default), length, or a numeric field"),
}
WRITER_OPTIONS = ("threads", "memory", "timeout")

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    commands: Subparsers, name: str, action: Callable[[argparse.Namespace], None], *examples: str, index: bool = True
) -> argparse.ArgumentParser:
    """Add a command whose help is the docstring of `action` and `examples`. `index` adds the INDEX argument."""
    description = action.__doc__ or ""
    parser = commands.add_parser(
        name,
        help=description.partition("\n")[0],
        description=description,
        epilog="examples:\n" + "\n".join(f"  verosim {name} {example}".rstrip() for example in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(action=action)
    if index:
        parser.add_argument("index", metavar="INDEX", help="the index directory")
    return parser


def select_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def open_index(arguments: argparse.Namespace) -> Index:
    cluster_options = select_options(arguments, "cluster", "workers") if "cluster" in arguments else {}
    return Index.open(arguments.index, **cluster_options)


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    """Add `--cluster` and `--workers`. The command must close its index, which stops local workers."""
    group = parser.add_argument_group("on a Dask cluster")
    group.add_argument("--cluster", metavar="ADDRESS", help="a scheduler's address, or local to start local workers")
    group.add_argument("--workers", type=int, metavar="N", help="with --cluster local (default: one per CPU)")


def add_filter_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--where", metavar="JSON", help="""a filter, such as '{"year": {"gte": 1990}}'""")


def parse_filter_option(arguments: argparse.Namespace) -> Any:
    try:
        return None if arguments.where is None else json.loads(arguments.where)
    except (ValueError, RecursionError) as error:
        message = f"""--where must be JSON, such as '{{"lang": "es"}}', got {arguments.where!r:.80}: {error}"""
        raise QueryError(message) from None


def add_ranking_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("ranking")
    for name, (metavar, help_text) in RANKING_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=help_text)
    group.add_argument("--field-weights", metavar="F=W,…", help="mix the fields' language models, as in title=3,text=1")
    group.add_argument("--rank-all", action="store_true", help="also rank documents that contain no query term")
    add_filter_option(group)


def parse_ranking_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `Index.search` that the command line sets."""
    options = select_options(arguments, *RANKING_OPTIONS, "rank_all") | {"where": parse_filter_option(arguments)}
    if text := arguments.field_weights:
        try:
            pairs = (pair.split("=") for pair in text.split(","))
            options["field_weights"] = {field.strip(): float(weight) for field, weight in pairs}
        except ValueError:
            raise ParameterError(f"--field-weights must have the form title=3,text=1, got {text!r}") from None
    return {name: value for name, value in options.items() if value is not None and value is not False}


def add_topic_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--field", help="the topic fields to use as the query, such as title+desc")
    parser.add_argument("--encoding", default="utf-8", help="of the input files (default: utf-8)")
    parser.add_argument("-k", type=int, default=1000, help="hits per topic (default: 1000)")
    parser.add_argument("--threads", type=int, default=1, help="(default: 1)")


def add_analyzer_options(group: argparse._ActionsContainer) -> None:
    analyzers = "english (default), another language, standard, lucene-english or pretokenized"
    group.add_argument("--analyzer", metavar="NAME", help=analyzers)
    group.add_argument("--stop-words", metavar="FILE", help="a stop list to use instead of the analyzer's, or 'none'")
    group.add_argument("--stemmer", metavar="NAME", help="krovetz, porter, a language, or none")
    group.add_argument("--fold-accents", action="store_true", help="index órgão and orgao as the same term")


def create_analyzer(arguments: argparse.Namespace) -> Analyzer | None:
    """Return None if no analyzer option is set."""
    if not (arguments.analyzer or arguments.stop_words or arguments.stemmer or arguments.fold_accents):
        return None
    stop_words: list[str] | None = None
    if arguments.stop_words:
        encoding = getattr(arguments, "encoding", "utf-8")
        lines = () if arguments.stop_words == "none" else read_lines(arguments.stop_words, encoding, 1 << 24)
        # Comments start with # or, in Snowball's lists, with |.
        stop_words = [word for _, line in lines for word in re.findall(r'[^\s,;"]+', re.split("[#|]", line)[0])]
    name = arguments.analyzer or "english"
    return Analyzer(name, stop_words=stop_words, stemmer=arguments.stemmer, fold_accents=arguments.fold_accents)


def add_writer_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="(default: one per CPU)")
    parser.add_argument("--memory", default="1GB", metavar="SIZE", help="(default: 1GB)")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for the write lock (default: 60)")

"""The commands that inspect analysis, terms and postings, and estimate model parameters."""

import argparse
from collections.abc import Iterable, Sequence

from verosim.cli import options
from verosim.cli.options import Subparsers, add_command
from verosim.cli.output import print_json, print_rows
from verosim.errors import ParameterError
lazy from verosim.analysis.analyzer import Analyzer
lazy from verosim.analysis.tokenizer import list_tokens
lazy from verosim.similarity.models import Dirichlet


def register_commands(commands: Subparsers) -> None:
    examples = ["'Os órgãos' --analyzer portuguese", "'Running shoes' --index idx"]
    parser = add_command(commands, "analyze", analyze_text, *examples, index=False)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--index", metavar="INDEX", help="use this index's analyzer")
    parser.add_argument("--field", metavar="NAME", help="with --index, use this field's analyzer")
    options.add_analyzer_options(parser)
    parser.add_argument("--json", action="store_true")

    examples = ["idx --order df -n 20", "idx --prefix aero", "idx --document doc-1"]
    parser = add_command(commands, "terms", print_terms, *examples)
    parser.add_argument("--prefix", default="", help="only terms with this prefix")
    parser.add_argument("--document", metavar="ID", help="print this document's term vector")
    parser.add_argument("--order", choices=("term", "df", "cf"), default="term", help="(default: term)")
    parser.add_argument("-n", type=int, dest="limit", metavar="N", help="only the first N")
    parser.add_argument("--json", action="store_true")
    options.add_cluster_options(parser)

    parser = add_command(commands, "postings", print_postings, "idx turbulence", "idx turbul --term --positions --json")
    parser.add_argument("word", metavar="WORD")
    parser.add_argument("--term", action="store_true", help="WORD is a term already, so do not analyze it")
    parser.add_argument("--field", metavar="NAME", help="only in this field, with its analyzer")
    parser.add_argument("--positions", action="store_true")
    parser.add_argument("--json", action="store_true")
    options.add_cluster_options(parser)

    parser = add_command(commands, "estimate", estimate_model, "idx", "idx 'heat transfer in boundary layers'")
    parser.add_argument("query", metavar="QUERY", nargs="?")
    parser.add_argument("--mu", type=float, help="use this value for QUERY instead of an estimate")
    parser.add_argument("--background", choices=("collection", "documents"), default="collection")
    parser.add_argument("--iterations", type=int, default=10, metavar="N", help="of EM (default: 10)")
    options.add_cluster_options(parser)


def analyze_text(arguments: argparse.Namespace) -> None:
    """Show the terms that an analyzer produces for a text."""
    analyzer, text = options.create_analyzer(arguments), arguments.text
    if arguments.index and analyzer:
        raise ParameterError("--index cannot be combined with --analyzer, --stop-words, --stemmer or --fold-accents")
    if arguments.index:
        analyzer = options.open_index(arguments).settings.resolve_analyzer(arguments.field)
    elif arguments.field:
        raise ParameterError("--field needs --index")
    tokens = list_tokens(analyzer or Analyzer(), text)
    if arguments.json:
        print_json([token._asdict() for token in tokens])
    else:
        rows = [(token.position, token.term, text[token.start : token.end]) for token in tokens]
        print_rows([("position", "term", "text"), *rows])


def print_terms(arguments: argparse.Namespace) -> None:
    """List an index's terms with their statistics, or one document's term vector."""
    has_listing_options = arguments.prefix or arguments.order != "term" or arguments.limit is not None
    if arguments.document is not None and has_listing_options:
        raise ParameterError("--document cannot be combined with --prefix, --order or -n")
    with options.open_index(arguments) as index:
        if arguments.document is None:
            terms = index.terms(arguments.prefix, order=arguments.order, limit=arguments.limit)
            _print_records(("term", "df", "cf"), terms, arguments.json)
        else:
            _print_records(("term", "tf"), index.term_vector(arguments.document).items(), arguments.json)


def print_postings(arguments: argparse.Namespace) -> None:
    """List the documents that contain a word."""
    with options.open_index(arguments) as index:
        postings = index.postings(
            arguments.word, positions=arguments.positions, analyze=not arguments.term, field=arguments.field
        )
    _print_records(("id", "tf", "positions")[: 2 + arguments.positions], postings, arguments.json)


def _print_records(header: Sequence[str], rows: Iterable[Sequence[object]], as_json: bool) -> None:
    if as_json:
        print_json([dict(zip(header, row, strict=False)) for row in rows])
    else:
        print_rows(map(_format_cell, row[: len(header)]) for row in (header, *rows))


def _format_cell(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def estimate_model(arguments: argparse.Namespace) -> None:
    """Estimate mu by leave-one-out, and a query's two-stage weight by EM.

    The output is a value for --model.
    """
    query, background = arguments.query, arguments.background
    if query is None and arguments.mu is not None:
        raise ParameterError("--mu requires QUERY: without one, mu is the only parameter to estimate")
    with options.open_index(arguments) as index, index.snapshot() as snapshot:
        mu = snapshot.estimate_mu(background=background) if arguments.mu is None else arguments.mu
        if query is None:
            print(Dirichlet(mu, background=background))
        else:
            print(snapshot.estimate_two_stage(query, mu, background=background, iterations=arguments.iterations))

"""The commands that run queries: `search` and `run`."""

import argparse
import sys
from contextlib import nullcontext
from itertools import batched, cycle
from pathlib import Path

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from verosim.cli import options
from verosim.cli.options import Subparsers, add_command
from verosim.cli.output import format_count, print_json, print_rows
from verosim.errors import QueryError
from verosim.terminal import sanitize_text
lazy from verosim.formats.compression import create_output
lazy from verosim.formats.runs import write_run
lazy from verosim.formats.topics import read_topics
lazy from verosim.highlight.snippets import Snippet
lazy from verosim.index import Snapshot
lazy from verosim.search.presentation import create_results_view
lazy from verosim.search.results import Results

MAX_HITS_PER_BATCH = 1 << 21


def register_commands(commands: Subparsers) -> None:
    parser = add_command(
        commands,
        "search",
        search_index,
        "idx 'heat transfer in boundary layers'",
        """idx '+"shock wave" -nozzle' --syntax simple --where '{"year": {"gte": 1990}}' --facet author""",
        "idx 'revenue down' --model jelinek-mercer:weight=0.5 --explain",
        "idx turbulence --sort year --descending --json",
    )
    parser.add_argument("query_words", metavar="QUERY", nargs="+")
    parser.add_argument("-k", type=int, default=10, help="hits to show (default: 10)")
    parser.add_argument("--offset", type=int, default=0, metavar="N", help="hits to skip")
    parser.add_argument("--sort", metavar="FIELD", help="sort by a field instead of by score")
    parser.add_argument("--descending", action="store_true", help="with --sort, use descending order")
    options.add_ranking_options(parser)
    options.add_cluster_options(parser)
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON object, with the documents")
    group.add_argument("--snippet-size", type=int, default=160, metavar="N", help="characters (default: 160; 0: none)")
    group.add_argument("--count", action="store_true", help="print the exact number of hits")
    group.add_argument("--facet", action="append", default=[], metavar="FIELD", help="count its values; repeatable")
    group.add_argument("--posterior", action="store_true", help="print each hit's P(d|q)")
    group.add_argument("--explain", action="store_true", help="print each term's contribution to each score")

    parser = add_command(
        commands,
        "run",
        search_topics,
        "idx queries.tsv > run.txt",
        "idx queries.tsv --output run.txt.gz",
        "idx topics.401-450.txt --field title+desc --model dirichlet:mu=1000 --feedback rm3",
    )
    parser.add_argument("topics", metavar="TOPICS", help="TREC or XML topics, TSV or JSON Lines")
    parser.add_argument("--tag", default="verosim", help="the run's name (default: verosim)")
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="a new file (default: standard output)")
    options.add_topic_options(parser)
    options.add_ranking_options(parser)
    options.add_cluster_options(parser)


def search_index(arguments: argparse.Namespace) -> None:
    """Search an index."""
    query, sort = " ".join(arguments.query_words), arguments.sort and "-" * arguments.descending + arguments.sort
    with options.open_index(arguments) as index:
        ranking_options, has_documents = options.parse_ranking_options(arguments), not index.settings.lean
        results = index.search(query, arguments.k, offset=arguments.offset, sort=sort, **ranking_options)
        snippet_size = arguments.snippet_size * has_documents
        if arguments.json:
            flags = {"total": arguments.count, "posteriors": arguments.posterior, "explain": arguments.explain}
            view = create_results_view(
                results, query, documents=has_documents, snippet_size=snippet_size, facets=arguments.facet, **flags
            )
            print_json(view)
        else:
            _print_results(results, snippet_size, arguments)


def _print_results(results: Results, snippet_size: int, arguments: argparse.Namespace) -> None:
    hit_count, facets = results.collect_counts(arguments.count, arguments.facet)
    _print_hits(results, results.snippets(snippet_size) if snippet_size else [], arguments)
    if arguments.count:
        print(f"\n{format_count(hit_count, 'hit')} in total")
    for field, values in facets.items():
        print()
        print_rows([(field, "hits"), *((value, f"{count:,}") for value, count in values)])
    if arguments.explain:
        print(f"\nquery: {sanitize_text(str(results.query))}", *(f"\n{hit.explain()}" for hit in results), sep="\n")


def _print_hits(results: Results, snippets: list[Snippet], arguments: argparse.Namespace) -> None:
    if not results:
        print("no hits", file=sys.stderr)
        return
    columns = {"rank": [str(hit.rank) for hit in results], "id": results.ids}
    columns["score"] = [f"{score:.4f}" for score in results.scores]
    if arguments.posterior:
        columns["P(d|q)"] = [f"{posterior:.4g}" for posterior in results.posteriors]
    if (field := arguments.sort) and field != "id" and all(field in document for document in results.documents):
        # The trailing space keeps a field named rank or score from replacing that column.
        columns[f"{field} "] = [f"{document[field]!s:.40}" for document in results.documents]
    if sys.stdout.isatty():
        _print_styled_table(columns, snippets)
    else:
        columns |= {"snippet": [snippet.text for snippet in snippets]} if snippets else {}
        print_rows([columns.keys(), *zip(*columns.values(), strict=True)])


def _print_styled_table(columns: dict[str, list[str]], snippets: list[Snippet]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    texts = {name: [Text(sanitize_text(cell)) for cell in column] for name, column in columns.items()}
    if snippets:
        styled_snippets = (
            zip(map(sanitize_text, snippet.split_text()), cycle(["", "bold yellow"])) for snippet in snippets
        )
        texts["snippet"] = [Text.assemble(*fragments) for fragments in styled_snippets]
    for name in texts:
        table.add_column(Text(name), justify="left" if name in ("id", "snippet") else "right", overflow="fold")
    for row in zip(*texts.values(), strict=True):
        table.add_row(*row)
    Console().print(table)


def search_topics(arguments: argparse.Namespace) -> None:
    """Search for each topic, and write a TREC run."""
    topics = read_topics(arguments.topics, field=arguments.field, encoding=arguments.encoding)
    batch_size = max(1, MAX_HITS_PER_BATCH // max(arguments.k, 1))
    output = nullcontext(sys.stdout.buffer) if arguments.output == "-" else create_output(Path(arguments.output))
    with options.open_index(arguments) as index, index.snapshot() as snapshot, output as stream:
        for batch in map(dict, batched(topics.items(), batch_size, strict=False)):
            write_run(stream, batch, _search_batch(snapshot, batch, arguments), arguments.tag)


def _search_batch(snapshot: Snapshot, topics: dict[str, str], arguments: argparse.Namespace) -> list[Results]:
    ranking_options = options.parse_ranking_options(arguments)
    try:
        return snapshot.search_many(topics.values(), arguments.k, threads=arguments.threads, **ranking_options)
    except QueryError:
        snapshot.search("", 1, **ranking_options)  # An error in the options must not be attributed to a topic.
        for topic_id, query in topics.items():
            try:
                snapshot.search(query, 1, **ranking_options)
            except QueryError as error:
                raise QueryError(f"{arguments.topics}: topic {topic_id}: {error}") from None
        raise

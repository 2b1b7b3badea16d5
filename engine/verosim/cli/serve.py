"""The `serve` command."""

import argparse
from functools import partial

from verosim.cli import options
from verosim.cli.options import Subparsers, add_command
lazy from verosim.server import create_app
lazy from verosim.server.http_server import create_listener, list_allowed_hosts, run_server


def register_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "serve", serve_index, "idx", "idx --port 9000 --facet author --facet year")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=8000, help="0 selects any free port (default: 8000)")
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="also accept this Host header, as from a proxy, or '*' for any; repeatable",
    )
    facets = parser.add_mutually_exclusive_group()
    facets.add_argument(
        "--facet", action="append", metavar="FIELD", help="a facet of the page; repeatable (default: automatic)"
    )
    facets.add_argument("--no-facets", dest="facet", action="store_const", const=[], help="show no facets on the page")
    parser.add_argument("--title", default="Verosim", help="the page's heading (default: Verosim)")
    parser.add_argument(
        "--timeout",
        type=float,
        default=argparse.SUPPRESS,
        metavar="SECONDS",
        help="cancel a request that takes longer; 0 sets no limit (default: 30)",
    )
    options.add_cluster_options(parser)


def serve_index(arguments: argparse.Namespace) -> None:
    """Serve a search page and a read-only JSON API."""
    # Resolving the lazy import first reports a missing extra before the index is opened.
    build_app = partial(create_app, facets=arguments.facet, title=arguments.title)
    if "timeout" in arguments:  # Importing the default for `--help` would load the server.
        build_app = partial(build_app, timeout=arguments.timeout or None)
    with options.open_index(arguments) as index, create_listener(arguments.host, arguments.port) as listener:
        hosts = list_allowed_hosts(listener, arguments.host, arguments.allow_host)
        run_server(build_app(index, hosts=hosts), listener)

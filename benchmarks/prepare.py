"""Build in advance the corpora and indexes that the benchmarks otherwise build on demand. Nothing is timed."""

import argparse
from pathlib import Path

from benchmarks.inputs.files import FORMAT_WRITERS
from benchmarks.workspace import Workspace, list_search_peers

TARGETS = ("peers", "verosim", "x10-peers", "x10-verosim")
SEARCH_CORPORA = ("small", "passages", "articles")
EXTRA_PEER_INDEXES = (
    ("lucene", "passages", "full"),
    ("lucene", "passages", "vectors"),
    ("tantivy", "passages", "full"),
    ("tantivy", "passages-fields", "fields"),
    ("tantivy", "catalog", "catalog"),
)


def build_target(workspace: Workspace, target: str) -> None:
    is_x10 = target.startswith("x10")
    corpora = ("x10",) if is_x10 else SEARCH_CORPORA
    if target.endswith("verosim"):
        for name in (*corpora, *(["x10-fields"] if is_x10 else ["passages-fields", "catalog"])):
            print(workspace.get_index_directory(name), flush=True)
    else:
        for name in corpora:
            for peer in list_search_peers(name):
                print(workspace.get_peer_index(peer, name), flush=True)
    if target == "peers":
        for index in EXTRA_PEER_INDEXES:
            print(workspace.get_peer_index(*index), flush=True)
        for corpus in (("cyrillic",), ("chinese",), *(("passages", format) for format in FORMAT_WRITERS)):
            print(workspace.get_corpus(*corpus), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--rebuild", action="store_true", help="rebuild Verosim's indexes, and keep the peers'")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.corpus_directory, arguments.work_directory, rebuild=arguments.rebuild)
    for target in arguments.only:
        build_target(workspace, target)

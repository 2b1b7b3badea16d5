"""Build a peer's index in a separate process: python -m benchmarks.peers PEER CORPUS DIRECTORY LAYOUT THREADS."""

import sys
from importlib import import_module
from pathlib import Path

peer, corpus, directory, layout, thread_count = sys.argv[1:]
Path(directory).mkdir()
import_module(f"benchmarks.peers.{peer}").build_index(Path(corpus), Path(directory), layout, int(thread_count))

"""The unit of timed work, and the tasks that run queries on Verosim."""

from collections.abc import Callable, Sized
from typing import Any, NamedTuple

lazy from verosim import Index, Results  # A peer's timed indexing process imports this module.

VEROSIM = "verosim"
MODELS = {"dirichlet": "dirichlet:mu=1000", "bm25": "bm25:k1=0.9,b=0.4"}


class Task(NamedTuple):
    run: Callable[[], Any]
    """One timed pass. A pass over queries returns its hit count."""
    setup: Callable[[], object] = lambda: None
    """Called before each pass, and not timed."""


type Engine = Callable[[list[Any]], Task]
"""Creates the task that runs a list of queries."""
type ResultReader = Callable[[Results], Sized]


def create_engine(search: Callable[[Any], Sized]) -> Engine:
    """Create an engine that calls `search`, which returns the hits, once per query."""
    return lambda queries: Task(lambda: sum(len(search(query)) for query in queries))


def read_ids(results: Results) -> list[str]:
    """Decode the ids, which are lazy. The scores are already an array."""
    return results.ids


def create_batch_engine(index: Index, k: int, read_results: ResultReader = read_ids, **options: Any) -> Engine:
    options = {"model": MODELS["dirichlet"]} | options
    return lambda queries: Task(lambda: sum(map(len, map(read_results, index.search_many(queries, k, **options)))))


def create_single_query_engine(index: Index, k: int, read_results: ResultReader = read_ids, **options: Any) -> Engine:
    options = {"model": MODELS["dirichlet"]} | options
    return create_engine(lambda query: read_results(index.search(query, k, **options)))

"""Application workloads on a multi-field catalog against tantivy-py, and the load of a full index.

A search workload runs one top-10 call at a time on one thread, with a different query and filter value in each call.
"""

import json
import sys
from collections.abc import Callable, Sized
from copy import replace
from datetime import timedelta
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import pytest
from tantivy import FieldType, Occur, Order, Query

from benchmarks.first_use import FIRST_USE_OPTIONS
from benchmarks.inputs.catalog import DAY_COUNT, START_DATE, TENANT_COUNT
from benchmarks.loads import compare_load_with_tantivy, create_load_task
from benchmarks.measurements import Recorder
from benchmarks.peers import STOP_WORDS
from benchmarks.peers.tantivy import CATALOG_TEXT_FIELDS, TantivySearcher
from benchmarks.processes import run_command
from benchmarks.tasks import VEROSIM, create_engine
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace

QUERY_COUNT = 300
SLICES_PER_PASS = 3
"""Long passes have more distinct filter values, which limits the benefit of either engine's caches."""
FACET_FIELDS = ("category", "tags")
WORKLOAD_NAMES = (
    "two_fields", "field_weights", "one_field", "boolean", "prefix", "fuzzy", "total", "facets", "sort_by_price",
    "tenant_filter", "price_range", "date_range", "browse_category_by_date",
)  # fmt: skip


class SearchWorkload(NamedTuple):
    inputs: list[Any]
    search_verosim: Callable[[Any], Sized]
    search_tantivy: Callable[[Any], Sized]


@pytest.fixture(scope="module")
def workloads(workspace: Workspace) -> dict[str, SearchWorkload]:
    index = workspace.open_index("catalog")
    peer = TantivySearcher(workspace.get_peer_index("tantivy", "catalog", "catalog"), CATALOG_TEXT_FIELDS)
    schema, rng = peer.schema, Random(workspace.seed)
    candidates = [text for text in workspace.query_sets["keywords"] if set(text.split()).isdisjoint(STOP_WORDS)]
    texts = rng.sample(candidates, min(QUERY_COUNT, len(candidates)))
    words = [max(text.split(), key=len) for text in texts]
    boolean_queries = [
        f"+({' '.join(text.split()[:2])}) +{word} -{rng.choice(words)}"
        for text, word in zip(texts, words[1:], strict=False)
    ]
    tenants = [(text, f"u{rng.randrange(TENANT_COUNT)}") for text in texts]
    price_ranges = [(text, min_price := rng.uniform(5, 60), min_price * 1.5) for text in texts]
    start_dates = [START_DATE + timedelta(days=rng.randrange(DAY_COUNT - 90)) for _ in texts]
    date_ranges = [(text, start, start + timedelta(days=90)) for text, start in zip(texts, start_dates, strict=True)]
    categories = [f"c{rng.randrange(30)}" for _ in texts]
    aggregations = {field: {"terms": {"field": field, "size": 10}} for field in FACET_FIELDS}

    def search_peer_fields(create_query: Callable[[str], Query]) -> Sized:
        return peer.search(Query.boolean_query([(Occur.Should, create_query(field)) for field in CATALOG_TEXT_FIELDS]))

    def search_with_total(text: str) -> Sized:
        results = index.search(text)
        return results.ids[: results.total]

    def search_with_facets(text: str) -> Sized:
        results = index.search(text)
        for field in FACET_FIELDS:
            results.facets(field)
        return results.ids

    def search_peer_with_facets(text: str) -> Sized:
        peer.searcher.aggregate(query := peer.parse_query(text), aggregations)
        return peer.search(query)

    def create_range_workload(ranges: list[Any], field: str, field_type: FieldType) -> SearchWorkload:
        return SearchWorkload(
            ranges,
            lambda query: index.search(query[0], where={field: {"gte": query[1], "lte": query[2]}}).ids,
            lambda query: peer.search_filtered(query[0], Query.range_query(schema, field, field_type, *query[1:])),
        )

    return {
        "two_fields": SearchWorkload(
            texts, lambda text: index.search(text).ids, lambda text: peer.search(peer.parse_query(text))
        ),
        "field_weights": SearchWorkload(
            texts,
            lambda text: index.search(text, field_weights={"title": 3}).ids,
            lambda text: peer.search(peer.parse_query(text, field_boosts={"title": 3.0})),
        ),
        "one_field": SearchWorkload(
            texts,
            lambda text: index.search(f"title:({text})", syntax="simple").ids,
            lambda text: peer.search(peer.index.parse_query(text, ["title"])),
        ),
        "boolean": SearchWorkload(
            boolean_queries,
            lambda text: index.search(text, syntax="simple").ids,
            lambda text: peer.search(peer.parse_query(text)),
        ),
        "prefix": SearchWorkload(
            [word[:3] for word in words],
            lambda prefix: index.search(f"{prefix}*", syntax="simple").ids,
            lambda prefix: search_peer_fields(lambda field: Query.regex_query(schema, field, f"{prefix}.*")),
        ),
        "fuzzy": SearchWorkload(
            [word[:2] + word[3:] for word in words],
            lambda typo: index.search(f"{typo}~1", syntax="simple").ids,
            lambda typo: search_peer_fields(lambda field: Query.fuzzy_term_query(schema, field, typo, 1)),
        ),
        "total": SearchWorkload(texts, search_with_total, lambda text: peer.search(peer.parse_query(text), count=True)),
        "facets": SearchWorkload(texts, search_with_facets, search_peer_with_facets),
        "sort_by_price": SearchWorkload(
            texts,
            lambda text: index.search(text, sort="-price").ids,
            lambda text: peer.search(peer.parse_query(text), order_by_field="price", order=Order.Desc),
        ),
        "tenant_filter": SearchWorkload(
            tenants,
            lambda query: index.search(query[0], where={"tenant": query[1]}).ids,
            lambda query: peer.search_filtered(query[0], Query.term_query(schema, "tenant", query[1], "basic")),
        ),
        "price_range": create_range_workload(price_ranges, "price", FieldType.Float),
        "date_range": create_range_workload(date_ranges, "date", FieldType.Date),
        "browse_category_by_date": SearchWorkload(
            categories,
            lambda category: index.search("", rank_all=True, where={"category": category}, sort="-date").ids,
            lambda category: peer.search(
                Query.term_query(schema, "category", category, "basic"), order_by_field="date", order=Order.Desc
            ),
        ),
    }


@pytest.mark.parametrize("name", WORKLOAD_NAMES)
def test_search(workloads: dict[str, SearchWorkload], timer: InterleavedTimer, recorder: Recorder, name: str) -> None:
    inputs, search_verosim, search_tantivy = workloads[name]
    engines = {VEROSIM: create_engine(search_verosim), "tantivy": create_engine(search_tantivy)}
    if name == "field_weights":
        engines["plain query"] = create_engine(workloads["two_fields"].search_verosim)
    rates = timer.measure_throughput(inputs, engines, slices_per_pass=SLICES_PER_PASS)
    recorder.record_ratio(name.replace("_", " "), rates, "tantivy")
    if name == "field_weights":
        latencies = {engine: 1e6 / rate for engine, rate in rates.items()}
        recorder.record_ratio("field weights, against a plain query", latencies, "plain query", "µs")


@pytest.mark.parametrize("name", FIRST_USE_OPTIONS)
def test_first_use(workspace: Workspace, recorder: Recorder, temp_directory: Path, name: str) -> None:
    command = sys.executable, "-m", "benchmarks.first_use", workspace.get_index_directory("catalog"), name
    output_path, samples = temp_directory / "seconds.json", []
    for _ in range(4):  # The first process may compile kernels.
        run_command(command, output_path)
        samples.append(json.loads(output_path.read_text()))
    first, warm = map(min, zip(*samples, strict=True))
    milliseconds = {VEROSIM: 1000 * first, "ten warm calls plus 5 ms": 10_000 * warm + 5}
    recorder.record_ratio(f"first {name} in a process", milliseconds, "ten warm calls plus 5 ms", "ms")


@pytest.mark.parametrize("corpus_name", ["catalog", "passages"])
def test_load(
    workspace: Workspace, timer: InterleavedTimer, recorder: Recorder, temp_directory: Path, corpus_name: str
) -> None:
    create_load_task(temp_directory / "warmup", workspace.get_corpus("small")).run()
    layout = "catalog" if corpus_name == "catalog" else "full"
    rates, sizes = compare_load_with_tantivy(timer, temp_directory, workspace.get_corpus(corpus_name), layout)
    recorder = replace(recorder, section="loading")
    recorder.record_ratio(f"load {corpus_name}, full", rates, "tantivy", "MB/s")
    recorder.record_ratio(f"index size, {corpus_name}, full", sizes, "tantivy", "MB")

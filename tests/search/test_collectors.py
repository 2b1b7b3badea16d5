from collections import Counter

import pytest

from verosim.search import shard_searcher
from verosim.search.matching.matcher import Matcher

DOCUMENTS = [
    {"id": str(i), "text": "heat transfer" if i % 3 else "transfer heat", "year": 2000 + i % 2, "kind": "ab"[i < 4]}
    for i in range(12)
]


@pytest.mark.parametrize("query", ["heat transfer", '+"heat transfer" -flow'])
def test_several_collectors_in_one_pass_match_the_query_once(create_index, monkeypatch, query):
    where = {"id": list(map(str, range(10)))}
    results, other_results = create_index(DOCUMENTS).search_many([query] * 2, 20, syntax="simple", where=where)
    expected_facets = {
        field: Counter(document[field] for document in results.documents).most_common() for field in ("year", "kind")
    }
    call_counts = Counter()

    def count_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: call_counts.update([name]) or function(*args))

    count_calls(Matcher, "match_node")
    count_calls(shard_searcher, "create_scorer")
    count_calls(shard_searcher, "evaluate_filter")
    assert results.collect_counts(True, []) == (len(results), {})
    single_collector_counts = call_counts.copy()
    assert call_counts["create_scorer"] == call_counts["evaluate_filter"] == 1
    call_counts.clear()
    total, facets = other_results.collect_counts(True, expected_facets)
    assert other_results.facets("year") == facets["year"]
    assert call_counts == single_collector_counts
    assert total == len(results)
    assert {field: dict(counts) for field, counts in facets.items()} == {
        field: dict(counts) for field, counts in expected_facets.items()
    }

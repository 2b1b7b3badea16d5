"""A cluster validates filters, sorts and priors as a single index does."""

import pytest

import verosim
from tests.corpora import build_index, get_ids_and_scores


def test_search_validates_only_documents_in_filter_scope(client, tmp_path):
    documents = [{"id": f"a{n}", "text": "x", "tenant": "a", "day": f"2024-01-0{n}", "links": n} for n in range(1, 7)]
    documents += [{"id": f"b{n}", "text": "x", "day": f"0{n}/02/2024", "links": -n, "salary": 1} for n in range(1, 7)]
    local = build_index(tmp_path / "index", documents, shards=3)
    recent = {"day": {"gte": "2024-01-04"}}
    with verosim.Index.open(local.path, cluster=client) as index:
        options = {"where": {"tenant": "a", **recent}, "sort": "-day", "prior": "links"}
        assert index.search("x", **options).ids == ["a6", "a5", "a4"]
        assert get_ids_and_scores(index.search("x", **options)) == get_ids_and_scores(local.search("x", **options))
        for options, message in (
            ({"where": recent}, "'01/02/2024'.* in document 'b1'"),
            ({"prior": "links"}, "got -1 in document 'b1'"),
            ({"where": {"tenant": "a", "salry": 1}}, "the fields are day, id, links, tenant, text$"),
        ):
            with pytest.raises(verosim.QueryError, match=message):
                index.search("x", **options)

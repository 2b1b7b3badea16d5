import re
from unittest.mock import patch

from verosim import DateField, KeywordField, NumberField
from verosim.search.results import Results
from verosim.server.field_selection import select_fields


def test_select_fields_returns_categorical_facets_and_numeric_sorts(sample_index):
    assert select_fields(sample_index, None) == (("source.kind", "tags", "year"), ("rating", "year"))


def test_select_fields_selects_sorts_by_declared_type(create_index):
    fields = {"released": DateField("%d/%m/%Y"), "version": KeywordField(), "price": NumberField()}
    documents = [{"id": "a", "text": "word", "released": "01/02/2024", "version": "1.10", "price": 3}]
    assert select_fields(create_index(documents, fields=fields), None).sorts == ("price", "released")


def test_select_fields_keeps_facet_that_is_constant_in_sample(create_index):
    documents = [{"id": f"{i:03}", "text": "word", "group": i // 250} for i in range(400)]
    assert select_fields(create_index(documents), None).facets == ("group",)


def test_select_fields_skips_long_values_and_unfilterable_names(create_index):
    documents = [{"notes": kind * 100, "or": kind, "a": {"": kind}, "": {"b": kind}, "kind": kind} for kind in "xyxyxy"]
    index = create_index([{"id": i, "text": "word", **fields} for i, fields in enumerate(documents)])
    assert select_fields(index, None).facets == ("a.", "kind")
    for value, count in index.search("", rank_all=True).facets("a."):  # An empty nested key is filterable.
        assert index.search("", rank_all=True, where={"a.": value}).total == count


def test_facets_are_selected_again_after_commit(create_index, start_server):
    index = create_index([])
    client = start_server(index)
    assert "No documents" in client.get("/").text
    with index.writer() as writer:
        writer.add_many({"id": i, "text": "word", "odd": i % 2 == 1} for i in range(6))
    assert client.get("/api/stats").json()["facets"] == ["odd"]


def test_page_collects_hit_count_and_facets_in_one_pass(client):
    with patch.object(Results, "collect_counts", autospec=True, side_effect=Results.collect_counts) as collect_counts:
        assert client.get("/?q=ocean").text.count("<section>") == 3
    assert collect_counts.call_count == 1


def test_page_omits_configured_facet_after_its_documents_are_deleted(create_index, start_server):
    index = create_index([{"id": "a", "text": "word", "author": "x"}, {"id": "b", "text": "word", "topic": "y"}])
    client = start_server(index, facets=["author", "topic"])
    index.delete("a")
    html = client.get("/?q=word").text
    assert re.findall("<h2.*?>(.*?)</h2>", html) == ["1 hit", "topic"]

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI

import verosim
from tests.corpora import build_index
from tests.server.corpus import DOCUMENTS
from tests.server.live_server import serve_app
from verosim.search.options import SearchOptions
from verosim.search.results import Results
from verosim.server import create_app


def parse_hits(response):
    assert response.status_code == 200, response.text
    return [(hit["id"], hit["score"]) for hit in response.json()["hits"]]


def list_hits(results):
    return [(hit.id, hit.score) for hit in results]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 7, "offset": 5, "model": "bm25:k1=1.2"},
        {"syntax": "simple", "query": '+"ocean wind" -salt sto*'},
        {"syntax": "indri", "query": "#combine(#uw4(ocean wind) heat)"},
        {"where": {"year": {"gte": 2002}, "source.kind": "book"}, "sort": "-year"},
        {"field_weights": {"title": 3}, "prior": "length"},
        {"feedback": "rm3:terms=3", "dependence": "sdm"},
        {"term_weights": "burstiness", "rescoring": "context:documents=20"},
        {"preset": "accurate", "rank_all": True, "k": 100},
    ],
)
def test_search_get_and_post_match_index_search(client, sample_index, options):
    parameters = {"query": "ocean wind"} | options
    url_parameters = {
        name: json.dumps(value) if isinstance(value, dict) else value for name, value in parameters.items()
    }
    expected_hits = list_hits(sample_index.search(**parameters))
    assert expected_hits
    assert parse_hits(client.post("/api/search", json=parameters)) == expected_hits
    assert parse_hits(client.get("/api/search", params=url_parameters)) == expected_hits


def test_search_omits_unrequested_fields(client):
    body = client.get("/api/search?q=ocean").json()
    assert list(body) == ["query", "model", "hits"]
    assert list(body["hits"][0]) == ["rank", "id", "score"]


def test_search_optional_fields_match_results(client, sample_index):
    flags = dict.fromkeys(["total", "documents", "snippets", "posteriors", "explain"], True)
    parameters = {"q": "ocean heat", "offset": 2, "facets": ["tags", "year"], "facet_limit": 2, "snippet_size": 30}
    body = client.get("/api/search", params=parameters | flags).json()
    results = sample_index.search("ocean heat", offset=2)
    assert body["total"] == results.total
    for field in ("tags", "year"):
        assert [(facet["value"], facet["count"]) for facet in body["facets"][field]] == results.facets(field, 2)
    for hit_json, hit in zip(body["hits"], results, strict=True):
        assert (hit_json["rank"], hit_json["document"], hit_json["posterior"]) == (
            hit.rank,
            hit.document,
            hit.posterior,
        )
        assert hit_json["snippet"]["html"] == hit.snippet(30).html
        assert hit_json["explanation"] == json.loads(json.dumps(hit.explain().to_dict()))


def test_search_encodes_negative_infinity_as_null(client):
    parameters = {"query": "ocean wind ice", "model": "maximum-likelihood", "rank_all": True, "k": 50, "explain": True}
    response = client.post("/api/search", json=parameters)
    last = response.json()["hits"][-1]
    assert (last["score"], last["explanation"]["score"]) == (None, None)
    assert "Infinity" not in response.text


def test_similar_explain_score_and_stats_match_index_methods(client, sample_index):
    assert parse_hits(client.get("/api/similar?id=d3&terms=2&k=4")) == list_hits(
        sample_index.more_like_this("d3", 4, terms=2)
    )
    assert client.get("/api/explain?q=ice&id=d3").json()["score"] == sample_index.explain("ice", "d3").score
    assert (
        client.get("/api/score?q=ice&ids=d3&ids=d1").json()["scores"]
        == sample_index.score("ice", ["d3", "d1"]).tolist()
    )
    stats = client.get("/api/stats").json()
    assert (stats["index"]["documents"], stats["fields"], stats["limits"]["k"]) == (60, sample_index.fields(), 1000)


def test_document_accepts_ids_with_special_characters(create_index, start_server):
    ids = ["../a/b", "a b+c&d=%41#?", "..", "órgão", "line\nbreak"]
    client = start_server(create_index(dict.fromkeys(ids, "word")))
    assert [client.get("/api/document", params={"id": id}).json()["id"] for id in ids] == ids


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/api/search", 400, "query"),
        ("/api/search?q=a&k=ten", 400, "k: Expected `int`"),
        ("/api/search?q=a&k=1&k=2", 400, "duplicate parameter 'k'"),
        ("/api/search?q=a&snipets=true", 400, "did you mean 'snippets'"),
        ("/api/search?q=a&model=dirichlet:mu=-1", 400, "mu must be"),
        ("/api/search?q=a&where={", 400, "where is not valid JSON"),
        ('/api/search?q=a&where={"yaer":1}', 400, "did you mean 'year'"),
        ("/api/search?q=%23nope(a)&syntax=indri", 400, "unknown operator"),
        ("/api/search?q=%ff", 400, "UTF-8"),
        ("/api/search?q=ice&facets=text", 400, "searched text"),
        ("/api/search?q=ice&model=bm25&posteriors=true", 422, "needs a likelihood"),
        ("/api/document?id=none", 404, "no document has the id"),
        ("/api/similar?id=a%00b", 404, "no document has the id"),
        ("/api/nothing", 404, "/docs"),
        ("/static/%2e%2e/app.py", 404, "not found"),
    ],
)
def test_invalid_request_returns_status_and_json_error(client, url, status, message):
    response = client.get(url)
    assert (response.status_code, list(response.json())) == (status, ["error", "message"])
    assert message in response.json()["message"]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"query": 1}', b'{"query": "\\ud800"}', b'{"query": "\xff"}', b'{"query": "a", "k": 1e999}']
)
def test_search_returns_400_for_malformed_body(client, body):
    assert client.post("/api/search", content=body).status_code == 400


@pytest.mark.parametrize("method", ["PUT", "DELETE", "PATCH"])
def test_write_methods_return_405(client, method):
    response = client.request(method, "/api/document?id=d1")
    assert (response.status_code, response.json()["error"]) == (405, "RequestError")


def test_lean_index_supports_ranking_and_returns_422_for_stored_fields(create_index, start_server):
    index = create_index(DOCUMENTS, lean=True)
    client = start_server(index)
    assert parse_hits(client.get("/api/search?q=ice&total=true&explain=true")) == list_hits(index.search("ice"))
    assert client.get("/api/stats").json()["index"]["lean"]
    unsupported_options = (
        "documents=true",
        "snippets=true",
        "facets=year",
        "sort=year",
        'where={"year":1}',
        "feedback=rm3",
    )
    for url in ("document?id=d1", "similar?id=d1", *(f"search?q=ice&{option}" for option in unsupported_options)):
        response = client.get(f"/api/{url}")
        assert (response.status_code, "a lean index" in response.json()["message"]) == (422, True), url


def test_search_reads_one_commit_and_next_request_reads_latest(create_index, start_server, monkeypatch):
    index = create_index([{"id": id, "text": "word", "kind": "old"} for id in "ab"])
    client, create_snippets = start_server(index), Results.snippets

    def commit_and_create_snippets(*arguments, **options):
        verosim.Index.open(index.path).delete("a")
        return create_snippets(*arguments, **options)

    monkeypatch.setattr(Results, "snippets", commit_and_create_snippets)
    body = client.get("/api/search?q=word&snippets=true&documents=true&total=true&facets=kind").json()
    assert [hit["document"]["id"] for hit in body["hits"]] == ["a", "b"]
    assert (body["total"], body["facets"]["kind"][0]["count"]) == (2, 2)
    assert client.get("/api/search?q=word&total=true").json()["total"] == 1


def test_concurrent_searches_return_independent_results(client, sample_index):
    queries = [document["text"] for document in DOCUMENTS]
    with ThreadPoolExecutor(6) as pool:
        rankings = list(pool.map(lambda query: parse_hits(client.get("/api/search", params={"q": query})), queries))
    assert rankings == [list_hits(sample_index.search(query)) for query in queries]


@pytest.mark.parametrize("url", ["/api/search?q=word", "/?q=word"])
def test_storage_error_path_is_logged_but_not_returned(tmp_path, start_server, error_log, url):
    index = build_index(tmp_path / "private-directory", {"a": "word"})
    client = start_server(index)
    index.path.rename(tmp_path / "moved")
    response = client.get(url)
    assert response.status_code == 500
    assert "the index" in response.text
    assert "private-directory" not in response.text
    assert "private-directory" in error_log.text


def test_openapi_document_is_complete_and_includes_limits(client):
    response = client.get("/openapi.json")
    paths, schemas = response.json()["paths"], response.json()["components"]["schemas"]
    assert set(paths) == {f"/api/{name}" for name in ("search", "similar", "explain", "score", "document", "stats")}
    assert set(re.findall(r'#/components/schemas/(\w+)"', response.text)) <= set(schemas)
    assert set(SearchOptions.__annotations__) <= set(schemas["SearchParameters"]["properties"])
    assert schemas["SearchParameters"]["properties"]["k"]["maximum"] == 1000
    url_parameters = {parameter["name"]: parameter for parameter in paths["/api/search"]["get"]["parameters"]}
    assert (url_parameters["sort"]["schema"]["maxLength"], "-year" in url_parameters["sort"]["description"]) == (
        256,
        True,
    )
    assert set(url_parameters) == set(schemas["SearchParameters"]["properties"])


def test_create_app_can_be_mounted_under_path_prefix(sample_index):
    parent_app = FastAPI()
    parent_app.mount("/search", create_app(sample_index))
    with serve_app(parent_app) as client:
        for path in ("", "docs", "openapi.json", "static/page.css", "swagger/swagger-ui.css", "api/search?q=ice"):
            assert client.get(f"/search/{path}").status_code == 200, path
        assert client.get("/search/?form=&q=ice", follow_redirects=True).url.path == "/search/"
        assert client.get("/search/openapi.json").json()["servers"] == [{"url": "/search"}]

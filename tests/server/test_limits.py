import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from verosim.server import executor, request_parser
from verosim.server.errors import RequestError
from verosim.server.limits import LIMITS

PARAMETER_FACTORIES = {
    "k": lambda size: {"k": size},
    "offset": lambda size: {"offset": size},
    "explained_hits": lambda size: {"k": size, "explain": True},
    "query_characters": lambda size: {"query": ("ice " * size)[:size]},
    "wildcards": lambda size: {"query": "ic* " * (size - 1) + "wind~", "syntax": "simple"},
    "name_characters": lambda size: {"model": "bm25".ljust(size)},
    "nesting": lambda size: {"where": reduce(lambda child, _: {"not": child}, range(size - 2), {"year": 2000})},
    "filter_conditions": lambda size: {"where": {"or": [{"year": year} for year in range(size)]}},
    "facets": lambda size: {"facets": ["year"] * size},
    "facet_values": lambda size: {"facet_limit": size},
    "snippet_characters": lambda size: {"snippet_size": size},
    "feedback_documents": lambda size: {"feedback": f"rm3:documents={size}"},
    "rescored_documents": lambda size: {"rescoring": f"context:documents={size}"},
    "expansion_terms": lambda size: {"feedback": f"rm3:terms={size}"},
}


def send_raw_request(client, request):
    """Send raw bytes to the test server, and return the start of its response."""
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(4096)


@pytest.mark.parametrize("name", PARAMETER_FACTORIES)
def test_search_accepts_value_at_limit_and_rejects_larger_value(client, name):
    limit = getattr(LIMITS, name)
    at_limit, over_limit = (
        client.post("/api/search", json={"query": "ice"} | PARAMETER_FACTORIES[name](size))
        for size in (limit, limit + 1)
    )
    assert (at_limit.status_code, over_limit.status_code) == (200, 400), at_limit.text
    assert str(limit) in over_limit.json()["message"]


def test_search_rejects_json_nested_beyond_recursion_limit(client):
    assert "nested" in client.post("/api/search", content=b"[" * 200_000).json()["message"]


def test_search_returns_413_for_oversized_chunked_or_declared_body(client):
    body = b'{"query": "ice"}'.ljust(LIMITS.body_bytes)
    assert client.post("/api/search", content=body).status_code == 200
    assert client.post("/api/search", content=iter([body, b" "])).status_code == 413
    oversized_request = b"POST /api/search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
    assert send_raw_request(client, oversized_request).startswith(b"HTTP/1.1 413")


def test_search_returns_408_on_body_timeout(client, monkeypatch):
    monkeypatch.setattr(request_parser, "LIMITS", LIMITS._replace(body_seconds=0.05))
    request = b"POST /api/search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
    assert send_raw_request(client, request).startswith(b"HTTP/1.1 408")


def test_server_rejects_oversized_url_and_headers(client):
    assert client.get("/api/search", params={"q": "a" * LIMITS.url_bytes}).status_code == 414
    assert send_raw_request(client, b"GET / HTTP/1.1\r\nLong: ".ljust(LIMITS.head_bytes + 1, b"a")).startswith(
        b"HTTP/1.1 431"
    )


def test_run_task_rejects_requests_over_limit_and_recovers(monkeypatch):
    monkeypatch.setattr(executor, "LIMITS", LIMITS._replace(requests_in_progress=1))
    request_executor, release = executor.RequestExecutor(None), threading.Event()
    receive = asyncio.Queue().get  # The client never disconnects.

    async def exceed_request_limit():
        first_task = asyncio.create_task(request_executor.run_task(lambda: release.wait(30), receive))
        await asyncio.sleep(0)
        with pytest.raises(RequestError, match="busy"):
            await request_executor.run_task(int, receive)
        release.set()
        return await first_task, await request_executor.run_task(int, receive)

    with ThreadPoolExecutor(1) as thread_pool:  # Playwright may be running an event loop in the main thread.
        assert thread_pool.submit(asyncio.run, exceed_request_limit()).result() == (True, 0)


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST.", "127.0.0.1", "[::1]:8000"])
def test_middleware_accepts_loopback_hosts(client, host):
    assert client.get("/api/stats", headers={"host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["other.test", "localhost.other.test", "127.0.0.1.other.test", "localhost:1@a.test", ""]
)
@pytest.mark.parametrize("url", ["/", "/api/document?id=d1", "/openapi.json"])
def test_middleware_returns_421_for_unknown_host(client, host, url):
    response = client.get(url, headers={"host": host})
    assert (response.status_code, "--allow-host" in response.json()["message"]) == (421, True)


def test_middleware_accepts_configured_hosts(sample_index, start_server):
    restricted_client = start_server(sample_index, hosts=["Search.test:443"])
    unrestricted_client = start_server(sample_index, hosts=["*"])
    assert restricted_client.get("/api/stats", headers={"host": "search.test"}).status_code == 200
    assert restricted_client.get("/api/stats", headers={"host": "other.test"}).status_code == 421
    assert unrestricted_client.get("/api/stats", headers={"host": "other.test"}).status_code == 200


@pytest.mark.parametrize("url", ["/", "/api/stats", "/docs", "/nothing"])
def test_middleware_sets_security_headers_and_no_cors_headers(client, url):
    headers = client.get(url, headers={"origin": "http://other.test"}).headers
    assert "access-control-allow-origin" not in headers
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["content-security-policy"]

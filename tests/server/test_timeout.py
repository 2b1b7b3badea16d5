"""Requests that time out or lose their client stop using a worker thread."""

import socket
import threading
from types import SimpleNamespace

import pytest

from verosim.cancellation import SearchCancelledError
from verosim.errors import ParameterError
from verosim.search.matching.matcher import Matcher
from verosim.server import create_app

TIMEOUT_SECONDS = 60


@pytest.fixture
def blocking_search(monkeypatch):
    """Make a search for `ic*` repeat a real step of the engine until the engine cancels it."""
    events = SimpleNamespace(started=threading.Event(), cancelled=threading.Event(), finished=threading.Event())
    count_feature = Matcher.count_feature

    def repeat_count(matcher, feature, *arguments):
        try:
            while str(feature) == "ic*" and not events.finished.wait(0.005):
                events.started.set()
                count_feature(matcher, feature, *arguments)
        except SearchCancelledError:
            events.cancelled.set()
            raise
        return count_feature(matcher, feature, *arguments)

    monkeypatch.setattr(Matcher, "count_feature", repeat_count)
    yield events
    events.finished.set()


@pytest.mark.parametrize("url", ["/api/search?q=ic*&syntax=simple", "/?q=ic*"])
def test_timeout_returns_504_and_cancels_the_search(sample_index, start_server, blocking_search, url):
    response = start_server(sample_index, timeout=0.5).get(url)
    assert (response.status_code, "timeout of 0.5 seconds" in response.text) == (504, True)
    assert blocking_search.cancelled.wait(TIMEOUT_SECONDS)


BODY = b'{"query": "ic*", "syntax": "simple"}'


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /?q=ic* HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"POST /api/search HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY),
    ],
    ids=["GET", "POST"],
)
def test_client_disconnect_cancels_the_search(sample_index, start_server, blocking_search, request_bytes, error_log):
    client = start_server(sample_index, timeout=None)
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(request_bytes)
        assert blocking_search.started.wait(TIMEOUT_SECONDS)
    assert blocking_search.cancelled.wait(TIMEOUT_SECONDS)
    assert client.get("/api/search?q=win*&syntax=simple").json()["hits"]
    assert error_log.records == []


def test_stats_reports_the_default_timeout(client):
    assert client.get("/api/stats").json()["limits"]["timeout_seconds"] == 30


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "10", True])
def test_create_app_rejects_an_invalid_timeout(sample_index, timeout):
    with pytest.raises(ParameterError, match="timeout must be"):
        create_app(sample_index, timeout=timeout)

"""Top-10 search through each framework's adapter, and through the HTTP server."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sized
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode

from benchmarks.processes import VEROSIM_COMMAND
from verosim import Index
lazy from verosim.adapters import haystack, langchain, llamaindex, pyterrier

K = 10
LOOPBACK_ADDRESS = "127.0.0.1"

type Client = Callable[[str], Sized]


def create_haystack_client(index: Index) -> Client:
    os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
    retriever = haystack.VerosimRetriever(haystack.VerosimDocumentStore(index), top_k=K)
    return lambda query: retriever.run(query)["documents"]


CLIENT_FACTORIES: dict[str, Callable[[Index], Client]] = {
    "LangChain": lambda index: langchain.VerosimRetriever(index=index, k=K).invoke,
    "LlamaIndex": lambda index: llamaindex.VerosimRetriever(index, K).retrieve,
    "Haystack": create_haystack_client,
    "PyTerrier": lambda index: pyterrier.VerosimRetriever(index, num_results=K, metadata=["contents"]).search,
}


@contextmanager
def start_server(index: Index) -> Iterator[Client]:
    """Start `verosim serve` on a free loopback port, and yield a client with one connection to it."""
    command = [*VEROSIM_COMMAND, "serve", index.path, "--host", LOOPBACK_ADDRESS, "--port", "0", "--no-facets"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ports = (match[1] for line in server.stderr or () if (match := re.search(r"http://[\d.]+:(\d+)", line)))
            if (port := next(ports, None)) is None:
                raise RuntimeError(f"the server exited with status {server.wait()} before printing its address")
            with closing(HTTPConnection(LOOPBACK_ADDRESS, int(port), timeout=120)) as connection:
                yield partial(_request_hits, connection)
        finally:
            server.terminate()


def _request_hits(connection: HTTPConnection, query: str) -> Sized:
    connection.request("GET", f"/api/search?{urlencode({'query': query, 'k': K, 'documents': 'true'})}")
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"the response status must be 200, got {response.status}: {response.read().decode()}")
    return json.load(response)["hits"]

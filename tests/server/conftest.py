import logging
from contextlib import ExitStack

import pytest

from tests.corpora import build_index
from tests.server.corpus import DOCUMENTS
from tests.server.live_server import serve_app
from verosim.server import create_app


@pytest.fixture(scope="session")
def sample_index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("server") / "index", DOCUMENTS, commits=2, analyzer="english")


@pytest.fixture(scope="module")
def client(sample_index):
    with serve_app(create_app(sample_index)) as client:
        yield client


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda index, **options: stack.enter_context(serve_app(create_app(index, **options)))


@pytest.fixture
def error_log(caplog):
    """`caplog` at level ERROR.

    pytest also attaches its handler to Dask's logger, where a running cluster's `silence_logs` sets it to CRITICAL.
    """
    caplog.set_level(logging.ERROR)
    return caplog

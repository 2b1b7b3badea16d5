import os

import pytest
import pytest_socket

# The frameworks read these as they are imported.
os.environ["LANGSMITH_TRACING"] = os.environ["LANGSMITH_TRACING_V2"] = "false"


@pytest.fixture(autouse=True)
def disable_network():
    """Allow only Unix sockets, which event loops need."""
    pytest_socket.disable_socket(allow_unix_socket=True)
    yield
    pytest_socket.enable_socket()

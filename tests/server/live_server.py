"""Runs a real HTTP server for tests."""

import threading
from contextlib import contextmanager

import httpx

from verosim.server.http_server import create_listener, create_server


@contextmanager
def serve_app(app):
    """Run `app` on a free loopback port, configured as by `verosim serve`, and yield a client."""
    with create_listener("127.0.0.1", 0) as listener:
        server, url = create_server(app), f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()

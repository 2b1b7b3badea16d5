"""Runs the application under uvicorn."""

import logging
import socket
from contextlib import suppress
from ipaddress import ip_address

from starlette.types import ASGIApp

from verosim.errors import ParameterError
from verosim.extras import require_extra
from verosim.server.errors import RequestError, create_error_response
from verosim.server.limits import LIMITS
from verosim.specs import validate_integer

with require_extra("serve", "serving an index"):
    import uvicorn
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def create_listener(host: str, port: int) -> socket.socket:
    port = validate_integer("port", port, 0, 65_535)
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ParameterError(f"cannot listen on {host!r}, port {port}: {cause}") from None
    # Connections inherit this option. Nagle's algorithm would delay a body until its headers are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_loopback(listener: socket.socket) -> bool:
    address = ip_address(listener.getsockname()[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def list_allowed_hosts(listener: socket.socket, host: str, extra_hosts: list[str]) -> list[str]:
    """Add the machine's hostname for a non-loopback listener, which is also exposed to DNS rebinding."""
    return [host, *extra_hosts] if _is_loopback(listener) else [host, socket.gethostname(), *extra_hosts]


class _HeaderLimitProtocol(HttpToolsProtocol):
    """Limits the size of the headers, which uvicorn's httptools protocol buffers without bound."""

    _buffered_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > LIMITS.head_bytes and not self.transport.is_closing():
            error = RequestError(431, f"the headers must be at most {LIMITS.head_bytes:,} bytes")
            head = b"HTTP/1.1 431 Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n"
            self.transport.write(head + create_error_response(error).body)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._buffered_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes = 0
        super().on_body(body)


def create_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=_HeaderLimitProtocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` until the process is interrupted."""
    host, port = listener.getsockname()[:2]
    url, logger = f"http://{f'[{host}]' if ':' in host else host}:{port}", logging.getLogger("verosim")
    if not _is_loopback(listener):
        logger.warning("there is no authentication: anyone who can reach this port can read every document")
    with suppress(KeyboardInterrupt):
        server = create_server(app)
        logger.info("serving %s, with the API's docs at %s/docs; press Ctrl-C to stop", url, url)
        server.run([listener])

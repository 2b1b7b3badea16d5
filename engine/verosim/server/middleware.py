"""Validates each request's Host header and URL length, and adds security headers to each response."""

import re
from collections.abc import Sequence
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from verosim.server.errors import RequestError, create_error_response
from verosim.server.limits import LIMITS

HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]{0,5})?")
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


def _parse_hostname(host: str) -> str:
    """Return `host` without its port, or an empty string if it is malformed."""
    match = HOST_PATTERN.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


class SecurityMiddleware:
    """Prevents DNS rebinding: a site that resolves its hostname to this machine still sends that name as the Host.

    An IP address cannot be rebound, so every address is allowed.
    """

    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self.app, self._allows_any_host = app, "*" in hosts
        self._hostnames = {"localhost", "127.0.0.1", *filter(None, map(_parse_hostname, hosts))}

    def _is_allowed_host(self, host: str) -> bool:
        if self._allows_any_host or (hostname := _parse_hostname(host)) in self._hostnames:
            return True
        try:
            ip_address(hostname)
        except ValueError:
            return False
        return True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
                MutableHeaders(scope=message).setdefault("content-security-policy", CONTENT_SECURITY_POLICY)
            await send(message)

        app, host = self.app, ",".join(Headers(scope=scope).getlist("host"))
        if not self._is_allowed_host(host):
            error = RequestError(421, f"the host {host!r:.100} is not allowed; add it with --allow-host")
            app = create_error_response(error)
        elif len(scope["path"]) + len(scope["query_string"]) > LIMITS.url_bytes:
            error = RequestError(414, f"the URL must be at most {LIMITS.url_bytes:,} bytes; use POST")
            app = create_error_response(error)
        return await app(scope, receive, send_with_headers)

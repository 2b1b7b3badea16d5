"""Runs searches in a thread pool, so that a slow request does not block the event loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any

from starlette.types import Receive

from verosim.cancellation import cancellation_predicate
from verosim.server.errors import RequestError
from verosim.server.limits import LIMITS

CLIENT_CLOSED_REQUEST = 499
"""Visible only to middleware and access logs."""


class RequestExecutor:
    """The pool is small because each thread has scratch buffers. `timeout` is in seconds, or None for no limit."""

    def __init__(self, timeout: float | None) -> None:
        self._pool = ThreadPoolExecutor(min((os.process_cpu_count() or 1) + 2, 32), "verosim-serve")
        self._timeout, self._active_count = timeout, 0

    async def run_task[T](self, task: Callable[[], T], receive: Receive) -> T:
        """Run `task` until it returns, the timeout expires, or `receive` reports that the client has disconnected."""
        if self._active_count >= LIMITS.requests_in_progress:
            raise RequestError(503, f"the server is busy with {LIMITS.requests_in_progress} requests; retry later")
        cancelled, context = threading.Event(), Context()
        context.run(cancellation_predicate.set, cancelled.is_set)
        result = asyncio.get_running_loop().run_in_executor(self._pool, context.run, task)
        disconnect = asyncio.create_task(_wait_for_disconnect(receive))
        self._active_count += 1
        try:
            pending: list[asyncio.Future[Any]] = [result, disconnect]
            await asyncio.wait(pending, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
            if result.done():
                return result.result()
            if disconnect.done():
                raise RequestError(CLIENT_CLOSED_REQUEST, "the client disconnected") from disconnect.exception()
            raise RequestError(
                504,
                f"the request exceeded the timeout of {self._timeout:g} seconds and was cancelled; "
                "simplify the query, or start the server with a larger --timeout",
            )
        finally:
            self._active_count -= 1
            disconnect.cancel()
            result.cancel()  # A queued task never starts.
            cancelled.set()  # A running task stops at its next cancellation check.


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
